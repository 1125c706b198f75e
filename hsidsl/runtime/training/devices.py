"""Choosing the device, and saying what to do when its memory runs out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hsidsl.runtime.errors import UserError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """CUDA when there is one. Under `torchrun`, "cuda" is the GPU of this rank."""
    kind, _, number = str(name or ("cuda" if torch.cuda.is_available() else "cpu")).lower().partition(":")
    if kind not in ("cpu", "cuda") or not (number.isdecimal() or not number):
        raise UserError(f"unknown device `{name}`: choose cpu, cuda, or one GPU such as cuda:1")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"device `{name}` needs a GPU, and torch {torch.__version__} finds none. Use --device cpu."
        )
    if number and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise UserError(f"ranks cannot share `{name}`. Use --device cuda, which gives each a GPU of its own.")
    index, count = int(number or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise UserError(
            f"there is no GPU {index}: this process sees {count}. Check --device, CUDA_VISIBLE_DEVICES and "
            "torchrun's --nproc-per-node."
        )
    return torch.device("cuda", index)


@contextmanager
def out_of_memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # The CPU's allocator raises a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UserError(f"out of memory. {advice}") from error
        raise
