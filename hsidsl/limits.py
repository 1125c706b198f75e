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

# Each is far beyond what one machine can hold or finish, so only a slip meets it.
POINTS = 2**28
BATCH = 2**20
BATCH_VALUES = 2**34
DEPTH = 1_000
WEIGHTS = 10**11
TRAINING_STEPS = 10**9
SOLVER_STEPS = 100_000
SAMPLES = 10**8
SAMPLE_VALUES = 10**11
RATE = 1

# Of a process. The runtime reads these too, since it adds steps where the spec leaves them out.
ADDED_STEPS, PATH_NUMBERS = 3_200, 500_000

# The least and the greatest size of a number other than 0.
FLOAT64, FLOAT32 = (1e-300, 1e300), (1e-37, 1e38)
SCALES = (1e-18, 1e18)  # of what is squared in float32
# Of γ at its largest. Beyond, γ/β would cross a model's noise levels at times that float64 takes for 0 or 1.
GAMMA = (1e-6, 1e3)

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
    "Points of a grid": POINTS,
    "Cases in a batch": BATCH,
    "Cases in a batch, times the grid's points and the network's `width`": BATCH_VALUES,
    "Layers of a network": DEPTH,
    "Weights that a network's keys ask for": WEIGHTS,
    "Training steps": TRAINING_STEPS,
    "Learning rate": RATE,
    "Steps of a sampler": SOLVER_STEPS,
    "Samples of a built-in problem": SAMPLES,
    "Samples of a built-in problem, times their points": SAMPLE_VALUES,
}


def exceeded(what: str, limit: int, span: Span | None) -> SpecError:
    return fault("limit", f"{what}: the limit is {limit:,}", span)
