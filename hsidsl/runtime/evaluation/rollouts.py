"""How a time series' errors and spread grow when each draw is fed back in."""

import math
from functools import partial

from hsidsl.runtime.evaluation.baselines import Predictor
from hsidsl.runtime.evaluation.cases import Chunk
from hsidsl.runtime.evaluation.options import affordable
from hsidsl.runtime.evaluation.scores import Sums, by_name, calibration, ensemble_sums, error_sums, errors
from hsidsl.runtime.evaluation.trial import Metrics, Trial
from hsidsl.runtime.inference.rollouts import Rollout
from hsidsl.runtime.subsets import spread_out

MOST_STEPS = 16
DRAWS = 8


def rollout(trial: Trial, sampler: str, evaluations: int, baselines: dict[str, Predictor]) -> Metrics | None:
    """None where the test cases reach no further than one step."""
    cases, trained, horizons = trial.cases, trial.trained, trial.cases.data.test.horizons
    steps, source = min(int(horizons.max()), MOST_STEPS), cases.source
    if steps < 2 or source is None:
        return None
    starts = (horizons >= steps).nonzero()[:, 0]
    most = trial.options.cases or affordable(steps * DRAWS * evaluations * trained.grid.size, trained.device)
    chosen = starts[spread_out(len(starts), most)]

    def score(chunk: Chunk) -> dict[tuple[int, str], Sums]:
        # Regression is left out: it was fitted for one step.
        guesses = {
            name: predict(chunk.given) for name, predict in baselines.items() if "regression" not in name
        }
        static, sums = chunk.scored.isnan() & ~chunk.truth.isnan(), {}
        start = (cases.grid, DRAWS, sampler if trial.options.sampler else None, cases.seed, chunk.first)
        ensembles = Rollout(trained, cases.shown(chunk), *start, partial(cases.later, chunk))
        for step, ensemble in zip(range(1, steps + 1), ensembles, strict=False):
            truth = cases.truth(chunk.indices, step).masked_fill(static, math.nan)
            samples = cases.as_scored(ensemble, truth).samples
            for name, guess in {"average": samples.mean(1), **guesses}.items():
                sums[step, name] = error_sums(guess[:, None], truth, cases.channels)
            sums[step, "calibration"] = ensemble_sums(samples, truth)
        return sums

    by_step: dict[int, Metrics] = {step: {} for step in range(1, steps + 1)}
    for (step, name), sums in by_name(cases.each(chosen, DRAWS, score)).items():
        by_step[step][name] = (calibration if name == "calibration" else errors)(sums, cases.channels)
    return {"sampler": sampler, "cases": len(chosen), "draws": DRAWS, "steps": by_step}
