"""Training one task into a run: starting, resuming, extending, or finding that it is done."""

import math
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from hsidsl.runtime import ranks
from hsidsl.runtime.console import clock, say, warn
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.progress import stage
from hsidsl.runtime.runs import Json, Run, storage
from hsidsl.runtime.runs.origin import keep_origin
from hsidsl.runtime.runs.settings import differences
from hsidsl.runtime.training import logs
from hsidsl.runtime.training.learner import Learner
from hsidsl.runtime.training.loop import Loop, Position
from hsidsl.runtime.training.plan import DEFAULTED, Plan
from hsidsl.runtime.training.task import Task, Training

COMPILE_MINUTES, COMPILE_STEPS = 2, 5000  # shorter runs would not win back the time that compiling takes


def train_task(
    task: Task,
    training: Training,
    run: Run,
    device: torch.device,
    source: Path | None = None,
    tensorboard: bool = False,
) -> None:
    """The caller holds `run.locked()`. `source` is the generated folder, whose spec is copied."""
    state, stored, finished = ranks.on_first(lambda: _open(run, task.name))
    # Defaults can depend on the device, and a run keeps those that it began with.
    defaults = stored["defaults"] if stored else {key: getattr(task.defaults, key) for key in DEFAULTED}
    plan = Plan.of(training, defaults)
    position = Position(**stored["position"]) if stored else Position()
    if stored:
        _refuse_changes(stored, task, plan, run)
        task.choices = stored["choices"]
    if source:
        ranks.on_first(lambda: keep_origin(source, run.path / task.name))
    ranks.on_first(lambda: task.keep_inputs(run.path / task.name))
    if finished and plan.share(position.step, position.seconds) >= 1:
        say(f"{task.name}: already trained for {position.step} steps. Raise steps or minutes to go on.")
        return
    if stored and not state:
        raise UserError(
            f"`{task.name}` in {run.path} cannot be extended, because its last checkpoint is gone. "
            "Train with another --run."
        )

    with stage(f"{task.name}: preparing the model"):
        learner = Learner(task, plan, device, task.compiles and _compiling_pays(plan, device))
    if stored:
        learner.restore(state, stored.get("unstored", ()))
        state.clear()
    parameters = sum(p.numel() for p in learner.model.parameters())
    where = f"{device.type}{f' × {ranks.size()}' if ranks.size() > 1 else ''}"
    start = f"resuming at step {position.step}" if stored else "training"
    say(f"{task.name}: {start} on {where}, {parameters:,} parameters, batch {plan.batch}")

    def record() -> Json:
        return {
            "settings": task.settings,
            "digest": task.digest,
            "choices": task.choices,
            "training": plan.settings(),
            "defaults": defaults,
            "position": asdict(position),
            "log_bytes": run.log_path(task.name).stat().st_size,
        }

    def save() -> None:
        tensors = learner.state()
        ranks.on_first(lambda: run.save_checkpoint(task.name, position.step, tensors, record()))

    with ExitStack() as stack:
        watchers: list[logs.Watcher] = []

        def begin() -> None:
            log = run.log_path(task.name)
            outlets = [logs.json_lines(log, stored["log_bytes"] if stored else 0), logs.progress(task.name)]
            if tensorboard:
                outlets.append(logs.tensorboard(log.with_name("tensorboard"), position.step))
            watchers.extend(map(stack.enter_context, outlets))

        ranks.on_first(begin)
        Loop(learner, position, save, watchers).run()

    if position.validation is None:
        raise UserError(
            f"{task.name}: the validation score was never finite, so no weights can be chosen. Look for "
            "huge values in the validation data, or lower training.rate and train with another --run."
        )
    say(f"{task.name}: finishing the best weights")
    with stage(f"{task.name}: calibrating"):
        weights, facts = learner.finish(position.step)
    summary = {
        "steps": position.step,
        "seconds": position.seconds,
        "best_step": position.best_step,
        "validation": position.validation,
        "parameters": parameters,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "ranks": ranks.size(),
        "compiled": learner.compiled,
        "graphed": learner.replay.replays > 0,
    }
    path = run.weights_path(task.name)
    ranks.on_first(lambda: storage.save(path, weights, record() | {"facts": facts, "summary": summary}))
    say(
        f"{task.name}: {position.step} steps in {clock(position.seconds)}; the best validation score, "
        f"{position.validation:.4g} at step {position.best_step}, is saved in {path}"
    )


def _open(run: Run, name: str) -> tuple[dict[str, Tensor], Json | None, bool]:
    """The tensors to resume from, the newest record, and whether the weights file is that record's."""
    state, stored = run.last_checkpoint(name) or ({}, None)
    path = run.weights_path(name)
    if not path.is_file():
        return state, stored, False
    try:
        _, final = storage.read(path)
    except storage.Damaged as error:
        if not stored:
            raise UserError(f"{error}, and no checkpoint is left. Train with another --run.") from error
        warn(f"{error}; making it again from the last checkpoint")
        return state, stored, False
    if stored and stored["position"]["step"] > final["position"]["step"]:
        return state, stored, False
    if stored and stored["position"]["step"] < final["position"]["step"]:
        state = {}
    return state, final, True


def _refuse_changes(stored: Json, task: Task, plan: Plan, run: Run) -> None:
    changes = differences(stored["settings"], task.settings)
    changes += differences({"training": stored["training"]}, {"training": plan.settings()})
    if stored["digest"] != task.digest:
        changes.append("the data have changed")
    if changes:
        raise UserError(
            f"`{task.name}` in {run.path} was trained differently: {'; '.join(changes)}. "
            "Nothing was touched. Undo the change to resume, or train afresh with another --run."
        )


def _compiling_pays(plan: Plan, device: torch.device) -> bool:
    short = (plan.minutes or math.inf) < COMPILE_MINUTES or (plan.steps or math.inf) < COMPILE_STEPS
    return device.type == "cuda" and not short
