"""Each kind that came with format 3 holds what it is there for, which training might have left out."""

import base64
import io
import json

import numpy as np
import pytest
import safetensors
from runs.kinds import STORED


class Weights:
    """As the file has them, with no migration."""

    def __init__(self, name):
        with safetensors.safe_open(STORED / "format-3" / name / "forward/weights.safetensors", "np") as file:
            record = json.loads(file.metadata()["record"])
            self.tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        self.settings, self.choices, self.facts = record["settings"], record["choices"], record["facts"]

    @property
    def target(self):
        return self.facts["sides"]["x1"]

    @property
    def grid(self):
        return self.target["grid"]

    @property
    def labels(self):
        return self.target["layouts"][0]["labels"]

    @property
    def laws(self):
        return np.load(io.BytesIO(base64.b64decode(self.facts["invariants"]["x1"])))

    @property
    def transforms(self):
        return [one for side in self.choices["transforms"].values() for own in side.values() for one in own]

    @property
    def routes(self):
        found = np.isfinite(self.tensors["statistics.route_evidence"])
        return {key: set(self.tensors[f"statistics.route_{key}"][found]) for key in ("labels", "ends")}

    def uses(self, name):
        return self.tensors[f"regression.{name}"].any()


HOLDS = {
    "mesh": lambda run: run.grid["shared"] and np.isfinite(run.laws["fixed"]).any(),
    "mesh_cells": lambda run: run.grid["centred"],
    "meshes": lambda run: len(run.grid["makes"]) == 2 and run.facts["remeshing"] and run.laws["fixed"] == 0,
    "cloud": lambda run: run.grid["dimension"] == 3 and run.grid["keys"] == ["xyz", None],
    "globe": lambda run: run.grid["radius"] and run.grid["axes"][0]["places"],
    "stretched": lambda run: run.grid["axes"][0]["places"],
    "named_spaces": lambda run: run.uses("crossing.patterns"),
    "smaller_space": lambda run: any(key.startswith("denoiser.network.network.") for key in run.tensors),
    "table": lambda run: run.choices["perceptron"] and run.labels["units"] == "m",
    "emulator": lambda run: run.choices["centres"] and run.uses("emulator.patterns"),
    "to_parameters": lambda run: run.uses("emulator.directions") and run.uses("emulator.patterns"),
    "transforms": lambda run: (
        {one["warp"]["name"] for one in run.transforms if one["kind"] == "shaped"} == {"none", "log", "asinh"}
        and any(one["kind"] == "angle" for one in run.transforms)
        and any(one.get("lower") and one["lower"]["gap"] and one["upper"] for one in run.transforms)
        and run.facts["smearings"]
    ),
    "warped_prior": lambda run: run.facts["means"],
    "invariant": lambda run: run.choices["stepping"] and run.laws["totals.source"].any(),
    "certain_step": lambda run: run.facts["stepping"]["amplitudes"] and run.facts["stepping"]["steady"],
    "drifting": lambda run: run.choices["drifting"] and run.uses("remoteness.growth"),
    "labelled": lambda run: run.labels["units"] and run.labels["channels"] and run.target["clock"]["dated"],
    "views": lambda run: len(run.facts["views"]) > 1,
    "band_limited": lambda run: run.choices["smooth"] and not run.facts["invariants"],
    "event": lambda run: run.settings["above"] and len(run.routes["ends"]) > 1,
    "inertia": lambda run: run.settings["process"]["parameters"] and len(run.settings["times"]) == 2,
    "routes": lambda run: len(run.routes["labels"]) == 2,
    "open_steps": lambda run: run.choices["steps"] == 102,  # the first from 100 with a step at 1/3
}


@pytest.mark.parametrize("name", HOLDS)
def test_a_kind_holds_what_it_is_for(name):
    assert HOLDS[name](Weights(name))
