"""Format 2 to 3, for bridges."""

import math

import torch

from hsidsl.runtime.runs.migrations import from_2_fields
from hsidsl.runtime.runs.migrations.contents import Contents

CONDITIONAL_NAMES = {
    "regression": "regression.network",
    "features": "regression.features",
    "carry": "regression.linear",
    "climate": "regression.mean_field",
    "anomaly": "regression.spread",
    "variance": "regression.variance",
    "temperature": "regression.temperature",
    "running_loss": "mean_square_error",
    "doubt": "local_scale",
    "reliance": "local_scale.kriging_power",
}


def migrate(contents: Contents) -> None:
    from_2_fields.migrate(contents)
    contents.rename(CONDITIONAL_NAMES | {"climates": "mean_fields"})
    if "task/turns" in contents.tensors:
        contents.tensors["task/stopping"] = torch.tensor([math.inf, 0], dtype=torch.float64)
    contents.record["choices"]["format_2_denoiser"] = True
    contents.record["settings"]["loss"] = "as compiled"
    if "likeness" in (facts := contents.record.get("facts", {})):
        facts["case_factors"] = facts.pop("likeness")
    facts["seeded_rows"] = True
    if "persistence" in facts:
        facts["stepping"] = {"memory": math.sqrt(facts.pop("persistence")), "anchored": True}
