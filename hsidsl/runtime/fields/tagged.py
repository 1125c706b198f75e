"""Keeping the kinds of a protocol in a run's JSON."""

import functools
import operator
from typing import Annotated

from pydantic import Discriminator, GetPydanticSchema


def tagged(*kinds: type) -> GetPydanticSchema:
    """An annotation for a protocol, whose kinds are dataclasses told apart by their field `kind`."""
    union = Annotated[functools.reduce(operator.or_, kinds), Discriminator("kind")]  # type: ignore[valid-type]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(union))
