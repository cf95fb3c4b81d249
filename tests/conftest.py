import os
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True, scope="session")
def bugs_get_through():
    """Otherwise a bug in a late stage would only be noted in the result."""
    with patch("extractor.budget.debugging", return_value=True):
        yield


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the networks and samples in ../shared are not here")
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
