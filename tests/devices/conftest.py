import pytest
import torch
from devices.stand_in import stand_in

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=CUDA)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda", 0)
    else:
        with stand_in() as device:
            yield device
