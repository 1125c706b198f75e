"""torch.compile where it works, and the plain model where it does not. It fuses kernels within the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hsidsl.runtime import ranks
from hsidsl.runtime.console import warn
from hsidsl.runtime.progress import stage


@stage("compiling")
def compiled_if_possible(
    model: nn.Module, batch: Sequence[Tensor], device: torch.device
) -> Callable[..., Any]:
    """Tries both passes on `batch`, and leaves no trace of that in the model or the random numbers.

    Each pass compiles only when it first runs. A failure within a real step would come too late: it would
    leave half a gradient behind, and the other ranks waiting for the rest.
    """
    buffers = [buffer.clone() for buffer in model.buffers()]
    cause = None
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            forward = torch.compile(model, dynamic=False)
            forward(*batch)[0].backward()
    except Exception as error:  # of many types; one that is the model's own comes again without compiling
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
    model.zero_grad()
    with torch.no_grad():
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)
    if causes := [each for each in ranks.gather(cause) if each]:
        warn(f"torch.compile failed, so training goes on uncompiled: {causes[0]}")
        return model
    return forward
