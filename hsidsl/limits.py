"""The stated limits on a spec. Past one, the compiler refuses at once instead of hanging."""

from hsidsl.diagnostics import Span, SpecError, fault

CHARACTERS = 100_000  # in one file
BLOCKS = 100
BASES = 20  # files or blocks in a chain of `extends`
NESTING = 50  # brackets, and the depth of a formula once its names are expanded
DEFINITIONS = 200  # depth of operations and names that refer to one another
DIGITS = 400  # above or below the bar of an exact number
EXPONENT = 1_000
NODES = 5_000  # in one expanded formula
OPERATIONS = 20_000  # to expand all of a spec's formulas


def exceeded(what: str, limit: int, span: Span | None) -> SpecError:
    return fault("limit", f"{what}: the limit is {limit:,}", span)
