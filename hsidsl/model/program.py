"""The typed program: everything that the checker and the code generator read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationInfo

from hsidsl.diagnostics import Diagnostic, SpecError
from hsidsl.model.schema import Block
from hsidsl.model.scope import Scope

B = TypeVar("B", bound=Block)


@dataclass
class Program:
    """A spec's valid blocks, with defaults filled in. A block that has a fault is left out."""

    name: str
    folder: Path  # of the spec file
    family: str  # "bridge" or "process": which kind of program the blocks describe
    scope: Scope  # its top level
    blocks: list[Block] = field(default_factory=list)
    declared: frozenset[str] = frozenset()  # the kinds that the spec has, valid or not
    names: dict[str, list[str]] = field(default_factory=dict)  # of each kind's blocks, likewise

    def all(self, kind: type[B]) -> list[B]:
        """The blocks of a kind, the default one first."""
        found = [block for block in self.blocks if isinstance(block, kind)]
        return sorted(found, key=lambda block: not block.default)

    def one(self, kind: type[B]) -> B | None:
        return next(iter(self.all(kind)), None)

    def require(self, *kinds: type[Block]) -> tuple[Any, ...]:
        """The default block of each kind, or a fault for each kind that the spec lacks."""
        blocks = tuple(self.one(kind) for kind in kinds)
        faults = [
            Diagnostic(
                "missing_block", f"to compile, the spec needs a `{kind.kind}`", help=f"add {kind.example()}"
            )
            for kind, block in zip(kinds, blocks, strict=True)
            if block is None
        ]
        if faults:
            raise SpecError(*faults)
        return blocks


def program_of(info: ValidationInfo) -> Program:
    """The blocks that were read before this one."""
    assert isinstance(info.context, Program)
    return info.context
