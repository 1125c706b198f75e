"""What a reader should be told before trusting the figures."""

import math
from collections.abc import Iterator

from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.scores import Channel

FEW_CASES = 10
COVERAGE = (0.85, 0.95)
SPREAD_OVER_SKILL = (0.8, 1.25)


def about(found: Findings) -> list[str]:
    warnings = [f"{what} failed: {why}" for what, why in found.failures.items()]
    if (count := len(found.cases.data.test)) < FEW_CASES:
        warnings.append(f"the figures are rough, because the test set holds only {count}")
    for channel in found.cases.channels if found.paired else ():
        warnings += [*_of_mean(found, channel), *_of_spread(found, channel)]
    return [f"{found.name}: {warning}" for warning in warnings]


def _of_mean(found: Findings, channel: Channel) -> Iterator[str]:
    name = channel.name
    rivals = {key: row["errors"][name]["rmse"].value for key, row in found.baselines.items()}
    best = min(rivals, key=rivals.__getitem__)
    if math.isnan(rivals[best]):
        yield f"`{name}` is not scored, because each of its points is given or missing"
    elif found.mean and not (error := found.mean["errors"][name]["rmse"].value) <= rivals[best]:
        yield (
            f"the mean of `{name}` is less accurate than {best.replace('_', ' ')} "
            f"(root-mean-square errors {error:.3g} and {rivals[best]:.3g})"
        )


def _of_spread(found: Findings, channel: Channel) -> Iterator[str]:
    """Only a miss that chance does not explain is reported."""
    for sampler, metrics in found.samplers.items():
        scores = metrics["calibration"][channel.name]
        coverage, spread = scores["coverage_90"], scores["spread_over_skill"]
        narrow = coverage.high < COVERAGE[0] or spread.high < SPREAD_OVER_SKILL[0]
        if narrow or coverage.low > COVERAGE[1] or spread.low > SPREAD_OVER_SKILL[1]:
            covered = "" if math.isnan(coverage.value) else f", 90% intervals cover {coverage.value:.0%}"
            yield (
                f"the draws of `{channel.name}` from sampler `{sampler}` are too "
                f"{'narrow' if narrow else 'wide'} (spread over skill {spread.value:.2f}{covered})"
            )
