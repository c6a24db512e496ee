import os

import pytest
import torch
from hypothesis import HealthCheck, settings

# The same few cases at each run, unless HYPOTHESIS_EXAMPLES asks for a search.
examples = os.environ.get("HYPOTHESIS_EXAMPLES")
settings.register_profile(
    "lanefuse",
    max_examples=int(examples or 40),
    derandomize=not examples,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("lanefuse")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
