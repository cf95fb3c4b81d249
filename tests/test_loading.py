import models as m
import pytest
import torch
from models import ALPHABET, randomized, words_up_to
from torch import nn

import extractor
from extractor import InputError, UnsupportedModel
from extractor.networks.calling.probing import find_convention
from extractor.networks.calling.signature import candidates
from extractor.networks.calling.vocabulary import vocabulary_of
from extractor.networks.options import ModelOptions

WORDS = words_up_to(3, least=3)
IDS = torch.tensor([[ALPHABET.index(token) for token in word] for word in WORDS])


def assert_same_function(source, logits, **options):
    assert torch.allclose(extractor.trace(source, ALPHABET, **options).scores(WORDS).float(), logits, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        m.Stock("RNN", 2),
        m.Stock("GRU", bias=False, units=4),
        m.Stock("LSTM", 3),
        m.Stock("LSTM", proj_size=2),
        m.OneHotRnn(),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_architecture_is_read_from_keys_and_shapes(model, tmp_path):
    weights = {f"module.net.{key}": value for key, value in randomized(model, 0).state_dict().items()}
    optimizer = torch.optim.Adam(model.parameters())
    model.logits(IDS).sum().backward()
    torch.save({"epoch": 3, "weights": weights, "optimizer": optimizer.state_dict()}, tmp_path / "model.pt")
    assert_same_function(tmp_path / "model.pt", model.logits(IDS))


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.upper, self.lower = nn.Linear(4, 1), nn.GRUCell(6, 4), nn.LSTMCell(3, 6)

    def forward(self, x):
        low = high = None
        for x_t in x.unbind(1):
            low = self.lower(x_t, low)
            high = self.upper(low[0], high)
        return self.last(high)


def test_cells_in_any_order():
    model = randomized(Cells(), 0)
    assert_same_function(model.state_dict(), model(nn.functional.one_hot(IDS).float()))


def test_nonlinearity_is_the_users_to_say():
    model = randomized(m.Stock("RNN", nonlinearity="relu"), 0)
    assert_same_function(model.state_dict(), model.logits(IDS), nonlinearity="relu")
    assert "tanh units" in extractor.extract(model.state_dict(), ALPHABET, method="limit").assumed
    graph = extractor.trace(model.state_dict(), ALPHABET, nonlinearity="sigmoid")
    assert set(graph.states(WORDS).flatten().tolist()) == {0, 1}


def test_accept_class_turns_the_language_round():
    weights = randomized(m.Stock("RNN", outputs=2), 3).state_dict()
    one, zero = (extractor.trace(weights, ALPHABET, accept_class=c).run(WORDS) for c in (1, 0))
    assert one == [not said for said in zero]


def test_probing_makes_no_candidate_after_the_one_that_works():
    module = extractor.RecurrentAcceptor(2).eval()
    ways = candidates(module, [vocabulary_of(ModelOptions("ab"), 2).as_ids()])
    assert str(find_convention(module, ways)) == "on ids, batch first"
    assert next(ways).layout.name == "time first"


def test_an_unusual_key_asks_for_the_class():
    with pytest.raises(UnsupportedModel, match=r"(?s)h0 is not part.*--module"):
        extractor.trace(m.Stock().state_dict() | {"h0": torch.zeros(5)}, ALPHABET)


class MakesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_no_code_from_a_checkpoint_is_run(tmp_path):
    torch.save({"model": m.Stock().state_dict(), "extra": MakesAFile(tmp_path / "made")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="could run code"):
        extractor.trace(tmp_path / "model.pt", ALPHABET)
    assert not (tmp_path / "made").exists()


def test_a_checkpoint_saved_on_cuda(shared):
    path = shared / "scoreboard/networks/des-lab/tomita3_tanh_1_10_2_gpu.pt"
    assert extractor.extract(path, "01", method="limit").machine.n_states == 32
