"""Scoring a program's bridges on its test cases."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from hsidsl.runtime import data
from hsidsl.runtime.bridges.setup import Setup
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation import cautions
from hsidsl.runtime.evaluation.baselines import baselines
from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.evaluation.estimates import plain
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.options import refuse_bad_sizes
from hsidsl.runtime.evaluation.rollouts import rollout
from hsidsl.runtime.evaluation.trial import Trial
from hsidsl.runtime.inference.bridge import TrainedBridge
from hsidsl.runtime.progress import stage
from hsidsl.runtime.runs import Run, Trained


@dataclass(frozen=True)
class Evaluation:
    findings: list[Findings]
    dataset: data.Dataset
    records: dict[str, Trained]  # by task
    metrics: dict[str, Any]
    warnings: list[str]


@torch.no_grad()
def evaluate_bridges(
    setup: Setup, run: Run, bridges: Sequence[TrainedBridge], options: Namespace
) -> Evaluation:
    """Every rank calls it, scores its share of the cases, and gets the same figures."""
    for trained in bridges:
        refuse_bad_sizes(options, trained.grid.size * trained.target.channels)
        for sampler in options.sampler or ():
            trained.simulator.sampler(sampler)
    trained_on = run.digest(setup.task_of(bridges[0].name))
    dataset = data.load_as_trained(setup.coupling, setup.grid, bridges[0].device, trained_on)
    if not len(dataset.test):
        raise UserError('there are no test cases: give `split` a third share, or add `test = file("…")`')
    records = {
        task: run.load(task, setup.settings(task)) for task in (setup.task_of(each.name) for each in bridges)
    }
    for task, record in records.items():
        if record.digest != dataset.digest:
            raise UserError(
                f"the training data or its split has changed since `{task}` was trained, so the test cases "
                "may have been trained on. Restore it, or train again with another --run. To score other "
                'cases, name them with `test = file("…")`.'
            )
    dataset, warnings = _unseen(dataset) if setup.coupling.pairing == "paired" else (dataset, [])

    def cases(trained: TrainedBridge) -> Cases:
        transforms = records[setup.task_of(trained.name)].choices["transforms"]
        return Cases(dataset, trained.simulator.bridge.given, options.seed, transforms)

    findings = [_examine(setup, Trial(trained, cases(trained), options)) for trained in bridges]
    metrics = {
        found.name: plain(found.metrics) | {"training": records[setup.task_of(found.name)].summary}
        for found in findings
    }
    warnings += cautions.about(findings)
    whole = {"bridges": metrics, "split": dataset.split, "test_data": dataset.test.digest}
    return Evaluation(findings, dataset, records, whole, warnings)


def _unseen(dataset: data.Dataset) -> tuple[data.Dataset, list[str]]:
    """A file's copy in a folder, or a test file cut from the training file, would flatter every figure."""
    test, count = dataset.test.without_copies_of(dataset.train, dataset.validation), len(dataset.test)
    if len(test) == count:
        return dataset, []
    copies = f"{count - len(test):,} of the {count:,} test cases are copies of training or validation cases"
    if not len(test):
        return dataset, [f"{copies}, so these figures say nothing about new cases"]
    return replace(dataset, test=test), [f"{copies}, and are left out"]


def _examine(setup: Setup, trial: Trial) -> Findings:
    trained, cases, options = trial.trained, trial.cases, trial.options
    conditional = bool(cases.source) and trained.simulator.bridge.type == "conditional"
    paired = conditional and setup.coupling.pairing == "paired"
    found = Findings(trained.name, cases, paired, failures=dict(trial.quantities.failures))
    if paired:
        predictors = baselines(cases, evolving=bool(setup.coupling.lag))
        with stage(f"{trained.name}: scoring the mean and the baselines"):
            found.baselines = trial.point_errors(predictors)
        if mean := found.baselines.pop("mean", None):
            found.mean = mean | {"evaluations": 1 if setup.training.objective == "target" else 2}
    else:
        found.baselines = trial.law_baselines()

    samplers = (
        dict.fromkeys(options.sampler or trained.simulator.bridge.samplers) if options.cases != 0 else {}
    )
    for place, sampler in enumerate(samplers):
        try:
            with stage(f"{trained.name}: scoring sampler `{sampler}`"):
                drawn = trial.paired(sampler, main=not place) if paired else trial.unpaired(sampler)
            found.drawn[sampler] = drawn
        except UserError as error:  # one sampler that diverges should not hide the others
            found.failures[f"sampler `{sampler}`"] = str(error)

    if found.drawn and cases.grid.regular and not cases.target.spaces.copies:
        found.theory = trial.theory()
    if paired and found.drawn and setup.coupling.lag and cases.sides[0] == "x0":
        sampler, drawn = next(iter(found.drawn.items()))
        try:
            found.rollout = rollout(trial, sampler, drawn.metrics["evaluations"], predictors)
        except UserError as error:
            found.failures["the rollout"] = str(error)
    return found
