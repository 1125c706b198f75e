"""Scores of each quantity: its error, its coverage, and the reliability of its probabilities."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.cases import Cases, Chunk
from hsidsl.runtime.evaluation.estimates import ratio
from hsidsl.runtime.evaluation.scores import Channel, Sums, calibration, ensemble_sums
from hsidsl.runtime.inference.ensembles import Ensembles
from hsidsl.runtime.inference.quantities import Quantity, member_ends

APART = 8  # the most numbers of a quantity that are scored one by one. More are scored together
BINS = 5  # of the probabilities, equally wide


class QuantityScores:
    """Of the quantities that depend on what the bridge draws. The truth goes into the same formula."""

    def __init__(self, bridge: Ensembles, cases: Cases) -> None:
        self.bridge, self.simulator, self.cases = bridge, bridge.simulator, cases
        self.quantities: dict[str, Quantity] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.failures: dict[str, str] = {}
        for name, quantity in bridge.on(cases.grid).questions.quantities.items():
            chunk = cases.chunk(torch.arange(1))
            truth = cases.for_model.truth(chunk.indices)[:, None]
            try:
                ends = member_ends(self.simulator, cases.shown(chunk)[:, None], truth)
                self.shapes[name] = quantity.of(ends).shape[2:]
            except UserError as error:
                self.failures[f"scoring `{name}`"] = str(error)
            else:
                self.quantities |= {name: quantity} if quantity.reads(cases.sides[1]) else {}

    def sums(self, chunk: Chunk, samples: Tensor) -> dict[str, Sums]:
        """For draws in the model's units. They get the truth's gaps, so that both mean the same points."""
        if not self.quantities:
            return {}
        truth = self.cases.for_model.truth(chunk.indices)[:, None]
        members = torch.cat([truth, samples.masked_fill(truth.isnan(), math.nan)], 1)
        ends = member_ends(self.simulator, self.cases.shown(chunk)[:, None], members)
        placed = self.bridge.on(chunk.grid).questions.quantities
        return {
            f"quantity {name}": _sums(one, placed[name].of(ends)) for name, one in self.quantities.items()
        }

    def metrics(self, sums: dict[str, Sums], paired: bool) -> dict[str, Any]:
        """By name. Each number of a short list has its own, such as `centre[0]`."""
        found = {}
        for name, quantity in self.quantities.items():
            own = sums[f"quantity {name}"]
            count = own["points"].shape[1]
            for entry, index in zip(range(count), np.ndindex(self.shapes[name]), strict=False):
                label = f"{name}{list(index)}" if count > 1 else name
                found[label] = _scores({key: x[:, entry] for key, x in own.items()}, quantity, paired)
        return found


def _sums(quantity: Quantity, values: Tensor) -> Sums:
    """From (case, truth and draws, …) to sums that are (case, entry, …)."""
    flat = values.reshape(*values.shape[:2], -1).double()
    flat = flat[:, :, None] if flat.shape[-1] <= APART else flat[..., None]  # (case, member, point, entry)
    truth, draws = flat[:, 0].where(flat[:, 0].isfinite(), math.nan), flat[:, 1:]
    scored = ~truth.isnan()

    def total(x: Tensor) -> Tensor:
        return x.where(scored.view(*scored.shape, *[1] * (x.ndim - 3)), 0).sum(1, dtype=torch.float64).cpu()

    sums = ensemble_sums(draws, truth) | {
        "truth": total(torch.stack([truth, truth.square()], -1)),
        "draws": total(torch.stack([draws.mean(1), draws.square().mean(1)], -1)),
        "undefined": total((~draws.isfinite()).double().mean(1)),
    }
    if not quantity.events_in_words:
        return sums
    chance, happened = quantity.events(draws).mean(1), quantity.events(truth)
    # Less what the chance's own sampling error adds, as the fair CRPS does.
    brier = (chance - happened).square() - chance * (1 - chance) / max(draws.shape[1] - 1, 1)
    places, terms = (chance * BINS).floor().clamp_max(BINS - 1), (torch.ones_like(chance), chance, happened)
    bins = [torch.stack([total(term * (places == place)) for term in terms], -1) for place in range(BINS)]
    return sums | {"brier": total(brier), "bins": torch.stack(bins, -2)}


def _scores(sums: Sums, quantity: Quantity, paired: bool) -> dict[str, Any]:
    points = sums["points"]
    scores: dict[str, Any] = {"undefined": float(sums["undefined"].sum() / points.sum())}
    for kind in ("truth", "draws"):
        mean, square = (sums[kind].sum(0) / points.sum()).tolist()
        scores[kind] = {"mean": mean, "std": math.sqrt(max(square - mean**2, 0))}
    if paired:
        scores["rmse"] = ratio(sums["squared"], points).map(math.sqrt)
        scores |= calibration({key: x[:, None] for key, x in sums.items()}, [Channel("")])[""]
    return scores | ({"events": dict(_events(sums, quantity, paired))} if "bins" in sums else {})


def _events(sums: Sums, quantity: Quantity, paired: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    points = sums["points"]
    for place, event in enumerate(quantity.events_in_words):
        counts, chances, outcomes = sums["bins"][:, place].unbind(-1)  # each (case, bin)
        frequency = ratio(outcomes.sum(1), points, share=True)
        scores: dict[str, Any] = {"frequency": frequency, "probability": ratio(chances.sum(1), points, True)}
        if paired:
            brier, guessing = (
                ratio(sums["brier"][:, place], points, True),
                frequency.value * (1 - frequency.value),
            )
            scores |= {"brier": brier, "brier_skill": 1 - brier.value / guessing if guessing else math.nan}
            scores["reliability"] = {
                f"{at / BINS:.0%} to {(at + 1) / BINS:.0%}": {
                    "count": int(counts[:, at].sum()),
                    "probability": ratio(chances[:, at], counts[:, at], share=True),
                    "frequency": ratio(outcomes[:, at], counts[:, at], share=True),
                }
                for at in range(BINS)
                if counts[:, at].any()
            }
        yield event, scores
