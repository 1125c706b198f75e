"""The stated limits on a spec. Past one, the compiler refuses at once instead of hanging."""

from hsidsl.diagnostics import Span, SpecError, fault

CHARACTERS = 100_000
BLOCKS = 100
BASES = 20
NESTING = 50
DEFINITIONS = 500
DIGITS = 400
EXPONENT = 1_000
DEGREE_UNDER_ROOT = 20
NODES = 5_000
OPERATIONS = 20_000

STATED = {
    "Characters in a file": CHARACTERS,
    "Blocks in a spec": BLOCKS,
    "Files, or blocks, in a chain of `extends`": BASES,
    "Nesting of brackets, and of a formula with its names expanded": NESTING,
    "Depth of operations and names that refer to one another": DEFINITIONS,
    "Digits of an exact number, above or below the bar": DIGITS,
    "Size of an exponent": EXPONENT,
    "Degree of a part with radicals, inside a root of a power or of an `exp`": DEGREE_UNDER_ROOT,
    "Parts of a formula with its names expanded": NODES,
    "Operations and list items, over a whole spec with its names expanded": OPERATIONS,
}


def exceeded(what: str, limit: int, span: Span | None) -> SpecError:
    return fault("limit", f"{what}: the limit is {limit:,}", span)
