import pytest
import torch
from devices.stand_in import stand_in


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """The stand-in, and then a real GPU."""
    if request.param == "cuda":
        yield torch.device("cuda", 0)
    else:
        with stand_in() as device:
            yield device


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
