"""The processes that `torchrun` started. Alone, a process is rank 0 of 1 and nothing is connected."""

import gc
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from hsidsl.runtime.errors import UserError

T = TypeVar("T")

# The others wait while the first rank generates a data set.
PATIENCE = timedelta(hours=6)


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def size() -> int:
    return distributed.get_world_size() if _joined() else 1


def share(count: int) -> range:
    """This rank's part of `count` items: contiguous, in rank order, and empty if there are too few."""
    return range(count * rank() // size(), count * (rank() + 1) // size())


def gather(value: T) -> list[T]:
    """Every rank's value in rank order, on every rank. Tensors in it should be on the CPU."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def together(action: Callable[[], T]) -> list[T]:
    """Gather the results of `action`. A UserError on any rank is raised on all, so none is left waiting."""
    if size() == 1:
        return [action()]
    outcome: Any
    try:
        outcome = action()
    except UserError as error:
        outcome = error
    outcomes = gather(outcome)
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            raise outcome
    return outcomes


def on_first(action: Callable[[], T]) -> T:
    """Run `action` on rank 0 alone, and give every rank its result or its UserError."""
    first: Any = together(action if rank() == 0 else lambda: None)[0]
    return first


@contextmanager
def connected(device: torch.device) -> Iterator[None]:
    """Join the other ranks, if a launcher started any."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or _joined():
        yield
        return
    # Imported later, this would keep the group as a default argument, and its threads would outlive Python.
    import torch.distributed.nn  # noqa: F401

    # Decisions travel over gloo even beside NCCL, so that agreeing on them never waits for the GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    try:
        yield
    except BaseException as error:
        _clear_frames(error)
        raise
    finally:
        # DDP must be freed before the group is. If DDP is the group's last owner, it waits for gloo's threads
        # while holding the GIL that they need, and the process never exits.
        gc.collect()
        distributed.destroy_process_group()


def _clear_frames(error: BaseException | None) -> None:
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
