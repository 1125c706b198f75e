"""A run's folder. docs/runs.md describes the format."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path

import filelock
from torch import Tensor

from hsidsl.atomic import PARTIAL
from hsidsl.runtime import ranks
from hsidsl.runtime.console import warn
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.files import writing
from hsidsl.runtime.runs import storage
from hsidsl.runtime.runs.settings import differences
from hsidsl.runtime.runs.storage import Json

CHECKPOINTS_KEPT = 2


@dataclass(frozen=True)
class Trained:
    """A finished task."""

    weights: dict[str, Tensor]  # the best averaged model's state_dict, on the CPU
    facts: Json  # from Task.finish
    choices: Json
    digest: str
    training: Json  # batch, rate, warmup, ema_half_life, seed
    summary: Json  # steps, seconds, best_step, validation, parameters, device, ranks
    unstored: Sequence[str] = ()  # parts of the model that an earlier format left out; see storage.completed


class Run:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()

    def weights_path(self, name: str) -> Path:
        return self.path / name / "weights.safetensors"

    def log_path(self, name: str) -> Path:
        return self.path / name / "log.jsonl"

    def checkpoints(self, name: str) -> list[Path]:
        """Oldest first."""
        return sorted((self.path / name).glob(f"checkpoint-{'[0-9]' * 9}.safetensors"))

    def load(self, name: str, settings: Json) -> Trained:
        """The finished task, or a UserError if it is unfinished, damaged or trained with other settings."""
        path, checkpoints = self.weights_path(name), self.checkpoints(name)
        if not path.is_file():
            if checkpoints or self.log_path(name).exists():
                raise UserError(
                    f"`{name}` in {self.path} has not finished training. Run train.py to finish it."
                )
            raise UserError(
                f"{self.path} holds no trained `{name}`. Run train.py first, or name a run with --run."
            )
        try:
            weights, record = storage.read(path)
        except storage.Damaged as error:
            raise UserError(f"{error}. Run train.py to make it again from the last checkpoint.") from error
        if changes := differences(record["settings"], settings):
            raise UserError(
                f"`{name}` in {self.path} was trained with other settings: {'; '.join(changes)}. Compile the "
                f"spec it was trained with ({path.with_name('spec.hsi')}), or train again with another --run."
            )
        if checkpoints and checkpoints[-1] > self._checkpoint_path(name, steps := record["summary"]["steps"]):
            warn(f"the extension of `{name}` is unfinished; using its weights as of step {steps}")
        return Trained(weights, **{f.name: record[f.name] for f in fields(Trained)[1:] if f.name in record})

    def digest(self, name: str) -> str | None:
        """Of the data that the task has been trained on, if it has begun."""
        for path in [self.weights_path(name), *reversed(self.checkpoints(name))]:
            with suppress(storage.Damaged):
                if path.is_file():
                    return storage.read(path)[1]["digest"]
        return None

    def history(self, name: str) -> list[Json]:
        """One entry per step: step, seconds, rate, loss, scalar statistics, and validation where scored."""
        path = self.log_path(name)
        entries = []
        for line in path.read_bytes().splitlines() if path.is_file() else []:
            try:
                entries.append(json.loads(line))
            except ValueError:  # torn by a kill
                continue
        return entries

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be this run's only trainer. The system frees the lock when its holder dies, however it dies."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)

        def acquire() -> None:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    lock.acquire()
                except filelock.Timeout:
                    raise UserError(
                        f"another process is training {self.path}. Wait for it, or use another --run."
                    ) from None

        ranks.on_first(acquire)
        try:
            yield
        finally:
            lock.release()

    def save_checkpoint(self, name: str, step: int, tensors: dict[str, Tensor], record: Json) -> None:
        path = self._checkpoint_path(name, step)
        storage.save(path, tensors, record)
        with writing(path.parent):
            # The run's lock is held, so whatever is half written here was left by a killed trainer.
            for old in [*self.checkpoints(name)[:-CHECKPOINTS_KEPT], *path.parent.glob(f"{PARTIAL}*")]:
                shutil.rmtree(old) if old.is_dir() else old.unlink()

    def last_checkpoint(self, name: str) -> tuple[dict[str, Tensor], Json] | None:
        """The newest whole checkpoint. Damaged ones are named and set aside."""
        damaged: dict[Path, storage.Damaged] = {}
        for path in reversed(self.checkpoints(name)):
            try:
                checkpoint = storage.read(path)
            except storage.Damaged as error:
                damaged[path] = error
                continue
            for bad, reason in damaged.items():
                warn(f"{reason}; using {path.name}")
                with writing(bad):
                    bad.replace(bad.with_suffix(".damaged"))
            return checkpoint
        if damaged:
            then = "keeps its finished weights" if self.weights_path(name).is_file() else "starts afresh"
            raise UserError(
                f"{'; '.join(map(str, damaged.values()))}. No whole checkpoint is left, and nothing was "
                f"touched. Restore one from a backup, or delete {self.path / name / 'checkpoint-*'} and run "
                f"train.py again: `{name}` then {then}, and the rest of the run stays as it is."
            )
        return None

    def _checkpoint_path(self, name: str, step: int) -> Path:
        return self.path / name / f"checkpoint-{step:09d}.safetensors"
