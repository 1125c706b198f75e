"""Sampling as one differentiable function with no branches, which `bridge.module()` and an export need.

Code that skips work where no case needs it asks `some` or `rows_where`, and is right if none is skipped.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
T = TypeVar("T")

_TRACING = ContextVar("tracing", default=False)
_DIFFERENTIATING = ContextVar("differentiating", default=False)


@contextmanager
def every_branch() -> Iterator[None]:
    token = _TRACING.set(True)
    try:
        yield
    finally:
        _TRACING.reset(token)


def is_tracing() -> bool:
    return torch.compiler.is_compiling() or _TRACING.get()


def some(flags: Tensor) -> bool:
    return is_tracing() or bool(flags.any())


def rows_where(flags: Tensor) -> Tensor:
    return torch.arange(len(flags), device=flags.device) if is_tracing() else flags.nonzero()[:, 0]


def gradients_on_request(function: Callable[P, T]) -> Callable[P, T]:
    """As `torch.no_grad()`, unless the caller is within `differentiating`."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with torch.set_grad_enabled(torch.is_grad_enabled() and _DIFFERENTIATING.get()):
            return function(*arguments, **keywords)

    return call


class _Undetached(torch.overrides.TorchFunctionMode):
    """Training keeps one part's loss from moving another. A derivative by the inputs passes through all."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.detach:
            return arguments[0]
        # Of an exact 0, such as a certain value's variance, a root's slope would be NaN.
        if function is Tensor.sqrt and arguments[0].requires_grad:
            zero = arguments[0] == 0
            return arguments[0].masked_fill(zero, 1).sqrt().masked_fill(zero, 0)
        return function(*arguments, **keywords or {})


@contextmanager
def differentiating() -> Iterator[None]:
    token = _DIFFERENTIATING.set(True)
    try:
        with _Undetached():
            yield
    finally:
        _DIFFERENTIATING.reset(token)
