"""What evaluate.py does for a program of bridges."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import torch

from hsidsl.runtime import data, ranks
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation import cautions
from hsidsl.runtime.evaluation.baselines import baselines
from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.evaluation.estimates import plain
from hsidsl.runtime.evaluation.findings import Findings
from hsidsl.runtime.evaluation.options import refuse_bad_sizes
from hsidsl.runtime.evaluation.rollouts import rollout
from hsidsl.runtime.evaluation.trial import Trial
from hsidsl.runtime.programs import BridgeProgram
from hsidsl.runtime.report import Report, Section, sections, tables
from hsidsl.runtime.runs import Run


@torch.no_grad()
def evaluate_bridges(
    program: BridgeProgram, run: Run, names: Sequence[str], device: torch.device, options: Namespace
) -> Report:
    """Every rank calls it, scores its share of the cases, and gets the same figures."""
    bridges = [program.load(run, name, device) for name in names]
    for trained in bridges:
        refuse_bad_sizes(options, program.grid.size * trained.target.channels)
        for sampler in options.sampler or ():
            trained.sampler(sampler)
    dataset = data.load(program.coupling, program.grid, device)
    if not len(dataset.test):
        raise UserError('there are no test cases: give `split` a third share, or add `test = file("…")`')
    records = {task: run.load(task, program.settings(task)) for task in map(program.task_of, names)}
    for task, record in records.items():
        if record.digest != dataset.digest:
            raise UserError(
                f"the training data or its split has changed since `{task}` was trained, so the test cases "
                "may have been trained on. Restore it, or train again with another --run. To score other "
                'cases, name them with `test = file("…")`.'
            )
    dataset, warnings = _unseen(dataset) if program.coupling.pairing == "paired" else (dataset, [])

    findings = [
        _examine(program, Trial(trained, Cases(dataset, trained.bridge.given, options.seed), options))
        for trained in bridges
    ]
    metrics = {
        found.name: plain(found.metrics) | {"training": records[program.task_of(found.name)].summary}
        for found in findings
    }
    parts = [sections.of_bridge(found) for found in findings] if ranks.rank() == 0 else []
    return Report(
        program.name,
        {"bridges": metrics, "split": dataset.split, "test_data": dataset.test.digest},
        tables.summary(findings),
        [*parts, Section("Data", [f"{dataset.split}."])],
        warnings + [warning for found in findings for warning in cautions.about(found)],
        {"evaluation": options.seed},
        dataset.digest,
        records,
    )


def _unseen(dataset: data.Dataset) -> tuple[data.Dataset, list[str]]:
    """A file's copy in a folder, or a test file cut from the training file, would flatter every figure."""
    test, count = dataset.test.without_copies_of(dataset.train, dataset.validation), len(dataset.test)
    if len(test) == count:
        return dataset, []
    copies = f"{count - len(test):,} of the {count:,} test cases are copies of training or validation cases"
    if not len(test):
        return dataset, [f"{copies}, so these figures say nothing about new cases"]
    return replace(dataset, test=test), [f"{copies}, and are left out"]


def _examine(program: BridgeProgram, trial: Trial) -> Findings:
    trained, cases, options = trial.trained, trial.cases, trial.options
    conditional = bool(cases.source) and trained.bridge.type == "conditional"
    paired = conditional and program.coupling.pairing == "paired"
    found = Findings(trained.name, cases, paired)
    if paired:
        predictors = baselines(cases, evolving=bool(program.coupling.lag))
        found.baselines = trial.point_errors(predictors)
        if mean := found.baselines.pop("mean", None):
            found.mean = mean | {"evaluations": 1 if program.training.objective == "target" else 2}
    else:
        found.baselines = trial.law_baselines()

    samplers = dict.fromkeys(options.sampler or trained.bridge.samplers) if options.cases != 0 else {}
    for place, sampler in enumerate(samplers):
        try:
            drawn = trial.paired(sampler, main=not place) if paired else trial.unpaired(sampler)
            found.drawn[sampler] = drawn
        except UserError as error:  # one sampler that diverges should not hide the others
            found.failures[f"sampler `{sampler}`"] = str(error)

    if found.drawn:
        found.theory = trial.theory()
    if paired and found.drawn and program.coupling.lag and cases.sides[0] == "x0":
        sampler, drawn = next(iter(found.drawn.items()))
        try:
            found.rollout = rollout(trial, sampler, drawn.metrics["evaluations"], predictors)
        except UserError as error:
            found.failures["the rollout"] = str(error)
    return found
