"""Choosing the device, setting the CPU up for speed, and saying what to do when memory runs out."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the numbers of two options of glibc's allocator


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


def sent(values: Tensor, device: torch.device) -> Tensor:
    """From the CPU, without waiting for the device to finish its earlier work."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


@contextmanager
def fast_cpu() -> Iterator[None]:
    # Decaying moments and averages become denormal, which slows a CPU down many times.
    torch.set_flush_denormal(True)
    # Or each step hands its tensors' pages back to the system, and spends a sixth of its time on page faults.
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((TRIM_THRESHOLD, 2**30), (MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def out_of_memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # The CPU's allocator raises a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UserError(f"out of memory. {advice}") from error
        raise
