"""Modules that were written for a GPU are read on any machine, and are left as they were."""

import pytest
import torch
from elsewhere import DEVICE, elsewhere
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import extractor
from extractor.api import network_of

WORDS = ["a", "abba", "bbabaab"]
GPU = torch.device("cuda:0")
ZEROS = {
    "cuda()": lambda n: torch.zeros(1, n, 3).cuda(),
    "to": lambda n: torch.zeros(1, n, 3).to(GPU, non_blocking=True).to(device="cuda").to(0),
    "device=": lambda n: torch.zeros(1, n, 3, device=torch.cuda.current_device()),
    "type": lambda n: torch.zeros(1, n, 3).type("torch.cuda.FloatTensor").type(torch.cuda.FloatTensor),
    "FloatTensor": lambda n: torch.cuda.FloatTensor(1, n, 3).zero_(),
}
SCRIPT = """
import torch
from test_gpu_scripts import ZEROS, Net

torch.cuda.set_device(0)
torch.set_default_device("cuda")
torch.set_default_tensor_type("torch.cuda.FloatTensor")
print(torch.cuda.get_device_name(0))
unused = torch.ones(2, device="cuda")

def build():
    return torch.nn.DataParallel(Net(ZEROS["cuda()"]).cuda().to("cuda:0"))
"""


class Net(nn.Module):
    def __init__(self, zeros=None):
        super().__init__()
        torch.default_generator.manual_seed(0)
        self.embedding, self.rnn, self.head = nn.Embedding(2, 2), nn.RNN(2, 3, batch_first=True), nn.Linear(3, 1)
        self.zeros = zeros

    def forward(self, ids, lengths):
        return self.head(self.rnn(self.embedding(ids), self.zeros and self.zeros(len(ids)))[0])


class Keeping(Net):
    """With tensors that `to` does not move."""

    def __init__(self, device):
        super().__init__()
        self.to(device)
        self.device, self.state = device, {"start": [(torch.zeros(1, 1, 3).to(device).requires_grad_() * 1,)]}

    def forward(self, ids):
        start = self.state["start"][0][0].repeat(1, len(ids), 1)
        return self.head(self.rnn(self.embedding(ids.to(self.device)), start)[0])


def is_the_plain_net(model, **options):
    expected = [Net()(torch.tensor([["ab".index(token) for token in word]]), None)[0, -1] for word in WORDS]
    found = extractor.trace(model, "ab", **{"device": "cpu", **options}).scores(WORDS)
    return torch.allclose(found.float(), torch.stack(expected), atol=1e-5)


@pytest.mark.parametrize("way", ZEROS)
def test_a_forward_that_names_a_gpu(way):
    usual = torch.cuda.FloatTensor, torch.cuda.current_device
    assert is_the_plain_net(Net(ZEROS[way]))
    assert (torch.cuda.FloatTensor, torch.cuda.current_device) == usual


def test_a_gpu_that_is_named_only_on_long_words_is_no_limit_to_their_length():
    class Late(Net):
        def forward(self, ids):
            return super().forward(ids.cuda() if ids.shape[1] > 100 else ids, None)

    network = network_of(Late(), "ab", {"device": "cpu"})
    assert not network.convention.names_a_gpu and network.longest_within(200) == 200


def test_a_script_for_a_gpu(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert is_the_plain_net(nn.DataParallel(Net()).state_dict(), module=f"{tmp_path}/script.py:build")
    assert torch.zeros(1).is_cpu


def test_a_module_that_is_on_a_gpu_stays_there():
    with elsewhere():
        model, start = Keeping(DEVICE), torch.zeros(1, 1, 3).to(DEVICE)
        assert is_the_plain_net(model) and is_the_plain_net(model.state_dict(), module=Net)
        assert is_the_plain_net(Net(lambda n: start.repeat(1, n, 1)))
        assert model.device == model.head.weight.device == model.state["start"][0][0].device == DEVICE


def test_data_parallel_around_a_module_or_a_part_of_it():
    inner = Net()
    inner.head = nn.DataParallel(inner.head)
    outer = nn.DataParallel(inner)
    outer.device_ids = inner.head.device_ids = [0, 1]  # as with two GPUs
    assert is_the_plain_net(outer) and is_the_plain_net(outer, forward=lambda model, ids: model.module(ids, None))
    assert outer.device_ids == inner.head.device_ids == [0, 1]


def test_distributed_data_parallel_needs_no_process_group(tmp_path):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        model = DistributedDataParallel(Net())
        torch.save(model, tmp_path / "whole.pt")
    finally:
        distributed.destroy_process_group()
    assert is_the_plain_net(model) and is_the_plain_net(tmp_path / "whole.pt", trust=True)


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_modules_on_cuda(device):
    start = torch.zeros(1, 1, 3, device=GPU)
    models = [Net(zeros).cuda() for zeros in (*ZEROS.values(), lambda n: start.repeat(1, n, 1))]
    for model in *models, Keeping(GPU), nn.DataParallel(Net().cuda()):
        assert is_the_plain_net(model, device=device) and all(weight.is_cuda for weight in model.parameters())
