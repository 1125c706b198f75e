"""Whether the noise of a valid covariance can be drawn on the spec's own grid."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from hsidsl import limits
from hsidsl.checks.analysis import first
from hsidsl.checks.calculus import limit
from hsidsl.checks.findings import Failure, Finding, Rule, refutations
from hsidsl.checks.floats import Computed, computed
from hsidsl.checks.lattice import Lattice
from hsidsl.checks.periodic_kernels import periods
from hsidsl.model import Axis, Coupling, Covariance, Process, Program, Space
from hsidsl.model.covariance import Part
from hsidsl.model.named_spaces import spaces_in_use

RULES = (
    Rule(
        "noise_drawable",
        "The noise can be drawn on this grid, and for a process it moves every direction.",
        "Its size must fit into floating point, and a kernel must die away within a distance that the grid "
        "can be padded by. A process is steered through its noise, which float32 loses in a direction that "
        "has under 1e-12 of the largest variance. This rule is reported only when it fails.",
        "Use `matern(…)` or a spectrum, with a length that the grid resolves.",
    ),
)
# As the runtime's noise has them.
KERNEL_TAIL, LARGEST_EMBEDDING, LARGEST_CONDITION = 1e-4, 2**28, 1e6
MESH_MODES = {2: 48, 3: 14}
WIDEST_WINDOW = {1: 400, 2: 70, 3: 16}  # points along an axis, less one


def judge(program: Program) -> Iterator[Finding]:
    covariance, process, spaces = program.one(Covariance), program.one(Process), spaces_in_use(program)
    if not (covariance and (program.one(Coupling) or (process and process.equation))):
        return
    for space in spaces:
        terms = [Term(part, _axes(space), bool(periods(part, spaces))) for part in covariance.parts]
        tests = [term.out_of_range for term in terms] + [term.too_far for term in terms if not space.sphere]
        tests.append(partial(_lacks_a_direction, terms, bool(process)))
        yield from refutations(
            "noise_drawable", covariance, covariance.parts[0].formula.span, partial(first, tests)
        )


def _axes(space: Space) -> tuple[Axis, ...]:
    if not space.mesh:
        return space.axes
    return (Axis(MESH_MODES[space.dimension], "neumann", "left", space.axes[0].length),) * space.dimension


def _cells(axis: Axis) -> int:
    return max(axis.size - (axis.points == "nodes"), 1)


class Term:
    """One part of the covariance on a grid, in that part's own units of length."""

    def __init__(self, part: Part, axes: tuple[Axis, ...], periodic: bool) -> None:
        self.part, self.axes, self.periodic = part, part.measured(axes), periodic
        self.spacings = [float(axis.length) / _cells(axis) for axis in self.axes]
        self.cell = math.prod(float(axis.length) / _cells(axis) for axis in axes)
        formula, plain = part.formula, computed(part.formula.expr)
        assert formula.variable is not None
        at_zero = plain(0.0) if math.isfinite(plain(0.0)) else limit(formula.expr, formula.variable, 0, 1)
        start = math.nan if at_zero is None else float(at_zero)
        self.function: Computed = lambda value: plain(value) if value else start

    def eigenvalues(self) -> list[float]:
        """Of a spectrum, from the grid's first mode to its last."""
        lattice = Lattice(self.axes)
        steps, lowest = [float(spacing) for spacing in lattice.spacings], lattice.lowest
        modes = (
            [max(round(top * n / 16), low) for top, low in zip(lattice.highest, lowest, strict=True)]
            for n in range(17)
        )
        return [self.function(math.hypot(*map(float.__mul__, steps, map(float, mode)))) for mode in modes]

    def out_of_range(self) -> Failure | None:
        if self.part.form == "kernel":
            variance = self.function(0.0)
        elif all(map(math.isfinite, values := self.eigenvalues())):
            variance = max(values) / self.cell / math.prod(map(_cells, self.axes))
        elif any(map(math.isnan, values)):
            return Failure("the spectrum overflows in floating point at some modes of this grid")
        else:
            variance = math.inf
        least, most = limits.FLOAT64 if self.part.formula.proportional else limits.SCALES
        if least <= variance <= most:
            return None
        message = f"on this grid the noise's variance is about {variance:.1g}, beyond {least:g} to {most:g}"
        return Failure(
            message, help="write `∝` for `=` to scale it to 1, and give lengths in the space's units"
        )

    def too_far(self) -> Failure | None:
        if self.part.form != "kernel" or self.periodic:
            return None
        distances = (min(self.spacings) * 10 ** (n / 50) for n in range(450, -1, -1))
        felt = (far for far in distances if abs(self.function(far)) > KERNEL_TAIL * self.function(0.0))
        reach, values = 1.3 * next(felt, min(self.spacings)), 1
        for axis, spacing in zip(self.axes, self.spacings, strict=True):
            size = axis.size + (axis.basis != "fourier") * math.ceil(reach / spacing)
            values *= 2 * size * math.ceil(reach / (size * spacing))
        if values <= LARGEST_EMBEDDING:
            return None
        where = f"{reach / min(self.spacings):.2g} cells away, which is too far to pad this grid by"
        cure = "shorten its length, or use `matern(…)` or a spectrum, which need no padding"
        return Failure(f"the kernel is still above {KERNEL_TAIL:g} of k(0) {where}", help=cure)

    def variances(self) -> tuple[float, float]:
        """Along the roughest pattern of values and along a smooth one, each of unit length."""
        if self.part.form == "spectrum":
            return (values := self.eigenvalues())[-1] / self.cell, max(values) / self.cell
        if self.periodic:
            ends = [self._periodic_ends(a.size, h) for a, h in zip(self.axes, self.spacings, strict=True)]
            return math.prod(rough for rough, _ in ends), math.prod(smooth for _, smooth in ends)
        return self._along(_roughest), self._along(lambda axis, m, n: 1 - n / (m + 1))

    def _periodic_ends(self, size: int, spacing: float) -> tuple[float, float]:
        values = [self.function(n * spacing) / self.function(0.0) for n in range(size)]
        waves = (math.cos(2 * math.pi * (size // 2 * n % size) / size) for n in range(size))
        return math.fsum(map(float.__mul__, values, waves)), math.fsum(values)

    def _along(self, correlation: Callable[[Axis, int, int], float]) -> float:
        """For a pattern on m + 1 points of each axis, given by its correlation with itself n points on."""
        lines, widest = [], WIDEST_WINDOW[len(self.axes)]
        for axis, spacing in zip(self.axes, self.spacings, strict=True):
            m = widest if axis.basis == "fourier" else min(axis.size - 1, widest)
            lines.append([((1 + (n > 0)) * correlation(axis, m, n), n * spacing) for n in range(m + 1)])
        pairs = (zip(*point, strict=True) for point in itertools.product(*lines))
        return math.fsum(math.prod(weights) * self.function(math.hypot(*offset)) for weights, offset in pairs)


def _roughest(axis: Axis, m: int, n: int) -> float:
    """Of the shortest wave that fits, under a binomial window."""
    turns = axis.size // 2 * n % axis.size / axis.size if axis.basis == "fourier" else n % 2 / 2
    return math.cos(2 * math.pi * turns) * (math.comb(2 * m, m + n) / math.comb(2 * m, m))


def _lacks_a_direction(terms: list[Term], steered: bool) -> Failure | None:
    spectra = [term for term in terms if term.part.form == "spectrum"]
    walled = [a for term in spectra for a in term.axes if a.basis == "dirichlet" and a.points != "centres"]
    if any(_cells(axis) < 2 for axis in walled):
        return Failure("a Dirichlet side has no point between its walls", help="give it more points")
    if not steered:
        return None
    if walled and spectra == terms:
        message = "a Dirichlet basis has no noise at the walls, so a process cannot be steered there"
        return Failure(message, help="give the box `points = centres`")
    rough, smooth = map(sum, zip(*(term.variances() for term in terms), strict=True))
    if rough * LARGEST_CONDITION**2 < smooth:
        message = "the noise is too smooth to steer a process by: it leaves this grid's finest detail still"
        return Failure(
            message, help="use a rougher covariance, as in C = rbf(0.1) + matern(0.1)/100, or fewer points"
        )
    return None
