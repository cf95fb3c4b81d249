"""The order of the layers, which a state dict does not record."""

import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from models import ALPHABET, randomized
from test_cli import run
from test_loading import IDS, assert_same_function
from torch import nn

import extractor
from extractor import InputError
from extractor.networks.opening import open_network
from extractor.networks.options import ModelOptions


def chain(made=None, **layers):
    """The weights, registered in the order `made`, and the logits of the layers run in the order given."""
    model = randomized(nn.ModuleDict({name: layers[name] for name in made or layers}), 0)
    first, *_ = parts = list(layers.values())
    x = IDS if isinstance(first, nn.Embedding) else nn.functional.one_hot(IDS).float()
    for before, layer in itertools.pairwise([None, *parts]):
        x = layer(x.relu() if isinstance(before, nn.Linear) and isinstance(layer, nn.Linear) else x)
        x = x[0] if isinstance(x, tuple) else x
    return model.state_dict(), x[:, -1]


def gru(n_in=4, n_out=4):
    return nn.GRU(n_in, n_out, batch_first=True)


def two_grus():
    return chain(embedding=nn.Embedding(3, 4), encoder=gru(), decoder=gru(), fc=nn.Linear(4, 2))


def assumed(source):
    return "; ".join(open_network(source, ModelOptions(ALPHABET)).assumed)


def as_safetensors(weights, folder):
    safetensors.torch.save_file(weights, folder / "m")
    return folder / "m"


def as_npz(weights, folder):
    np.savez(folder / "m.npz", **{key: tensor.numpy() for key, tensor in weights.items()})
    return folder / "m.npz"


def as_torch(weights, folder):
    torch.save(weights, folder / "m.pt")
    return folder / "m.pt"


def through_safetensors(weights, folder):
    return as_torch(safetensors.torch.load_file(as_safetensors(weights, folder)), folder)


def sorted_npz(weights, folder):
    return as_npz(dict(sorted(weights.items())), folder)


OPEN = {
    "embedding,encoder,decoder,fc": two_grus,
    "rnn,up,down,out": lambda: chain(rnn=gru(3), up=nn.Linear(4, 4), down=nn.Linear(4, 4), out=nn.Linear(4, 1)),
    "project,rnn,out": lambda: chain(project=nn.Linear(3, 3), rnn=gru(3, 3), out=nn.Linear(3, 1)),
    "words,rnn,out": lambda: chain(words=nn.Embedding(3, 4), rnn=gru(), out=nn.Linear(4, 3, bias=False)),
    "rnn,mid,to_tokens": lambda: chain(rnn=gru(3), mid=nn.Linear(4, 5), to_tokens=nn.Linear(5, 3)),
    "emb,up,down,fc": lambda: chain(emb=nn.Embedding(3, 4), up=gru(4, 5), down=gru(5, 4), fc=nn.Linear(4, 1)),
}
SETTLED_BY_SHAPES = "emb,up,down,fc"


@pytest.mark.parametrize("save", [as_torch, as_npz])
@pytest.mark.parametrize("order", OPEN)
def test_keys_as_torch_lists_them_give_the_order(order, save, tmp_path):
    weights, logits = OPEN[order]()
    assert_same_function(save(weights, tmp_path), logits)
    source = "their shapes" if order == SETTLED_BY_SHAPES else "the order of the keys"
    assert f"the layer order {order}, from {source}" in assumed(weights)


@pytest.mark.parametrize("save", [as_safetensors, through_safetensors, sorted_npz])
@pytest.mark.parametrize("order", [order for order in OPEN if order != SETTLED_BY_SHAPES])
def test_sorted_keys_leave_the_order_to_the_user(order, save, tmp_path):
    weights, logits = OPEN[order]()
    with pytest.raises(InputError, match=f"which order.*--layer-order {order}"):
        extractor.trace(save(weights, tmp_path), ALPHABET)
    assert_same_function(save(weights, tmp_path), logits, layer_order=order)


@pytest.mark.parametrize("save", [as_torch, as_safetensors])
def test_numbers_give_the_order(save, tmp_path):
    layers = {"embed": nn.Embedding(3, 4), **{f"layer{i}": gru() for i in range(1, 12)}}
    layers |= {"fc9": nn.Linear(4, 4), "fc10": nn.Linear(4, 4), "out": nn.Linear(4, 1)}
    weights, logits = chain(sorted(layers), **layers)
    assert_same_function(save(weights, tmp_path), logits)
    assert "layer9,layer10,layer11,fc9,fc10,out, from their names" in assumed(save(weights, tmp_path))


def test_keys_that_go_against_the_numbers():
    weights, logits = chain(["rnn2", "rnn1", "fc"], rnn1=gru(3, 3), rnn2=gru(3, 3), fc=nn.Linear(3, 1))
    with pytest.raises(InputError, match="--layer-order rnn1,rnn2,fc or --layer-order rnn2,rnn1,fc"):
        extractor.trace(weights, ALPHABET)
    assert_same_function(weights, logits, layer_order=["rnn1", "rnn2"])


def test_the_order_in_which_the_head_reads_convolutions(tmp_path):
    model = randomized(nn.ModuleDict({"wide": nn.Conv1d(3, 2, 3, padding=1), "narrow": nn.Conv1d(3, 4, 1)}), 0)
    x = nn.functional.one_hot(IDS).float().transpose(1, 2)
    features = torch.cat([conv(x).tanh().amax(2) for conv in model.values()], 1)
    model["fc"] = nn.Linear(6, 1)
    path = as_safetensors(model.state_dict(), tmp_path)
    with pytest.raises(InputError, match="--layer-order wide,narrow,fc"):
        extractor.trace(path, ALPHABET)
    assert_same_function(path, model["fc"](features), layer_order="wide,narrow")
    assert_same_function(model.state_dict(), model["fc"](features))


def test_the_flag(tmp_path):
    path = as_safetensors(two_grus()[0], tmp_path)
    assert run("inspect", path).exit_code == 2
    assert run("inspect", path, "--layer-order", "encoder,decoder").exit_code == 0


@pytest.mark.parametrize(
    ("order", "cause"), [("fc,encoder", "do not fit"), ("rnn", "It has: encoder"), ("fc,fc", "once"), (3, "not 3")]
)
def test_a_wrong_order(order, cause):
    with pytest.raises(InputError, match=cause):
        extractor.trace(two_grus()[0], ALPHABET, layer_order=order)


def test_a_certificate_keeps_the_order(tmp_path):
    copy = {"weight_ih_l0": torch.tensor([[8.0]]), "weight_hh_l0": torch.zeros(1, 1)}
    flip = {"weight_ih_l0": torch.tensor([[-8.0]]), "weight_hh_l0": torch.zeros(1, 1)}
    weights = {f"{name}.{key}": value for name, layer in (("b", copy), ("a", flip)) for key, value in layer.items()}
    weights = dict(sorted((weights | {"out.weight": torch.tensor([[4.0]])}).items()))
    options = {"inputs": {"0": -1, "1": 1}, "layer_order": ("b", "a")}
    extractor.extract(weights, "01", certify=True, **options).certificate.save(tmp_path / "proof.json")
    assert extractor.check(tmp_path / "proof.json", weights).status == "equal"
    with pytest.raises(extractor.InputError, match="order"):
        extractor.trace(weights, "01", inputs=options["inputs"])
