"""A model with its optimiser and its moving average: one step, and the tensors that a resume needs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from hsidsl.runtime import ranks
from hsidsl.runtime.devices import sent
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.randomness import Draws, seed_of
from hsidsl.runtime.replay import Replay
from hsidsl.runtime.runs import Json
from hsidsl.runtime.runs.storage import completed
from hsidsl.runtime.threads import interruptible
from hsidsl.runtime.training.compiling import compiled_if_possible
from hsidsl.runtime.training.optimiser import MuonAdam
from hsidsl.runtime.training.order import Order
from hsidsl.runtime.training.plan import Plan
from hsidsl.runtime.training.task import Task


class Learner:
    def __init__(self, task: Task, plan: Plan, device: torch.device, compiles: bool = False) -> None:
        if plan.batch < ranks.size():
            raise UserError(
                f"training.batch = {plan.batch} is the batch over all ranks, and cannot be shared among "
                f"{ranks.size()}. Raise it, or start fewer ranks."
            )
        self.task, self.plan, self.device = task, plan, device
        self.key = (plan.seed, task.name)
        mine = ranks.share(plan.batch)
        self.rows, self.part = slice(mine.start, mine.stop), len(mine) / plan.batch

        self.model = self._build()
        self.compiles, self.compiled = compiles, False  # whether to try, and whether that worked
        self.forward: Callable[..., Any] | None = None  # compiling needs a batch, so the first step makes it
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        interruptible(self.model)
        self.optimiser = MuonAdam(self.model, task.matrices, task.weight_decay)
        self.best: dict[str, Tensor] = {}
        self.logged: list[str] = []
        self._weights: list[Any] = list(self.model.parameters())
        self._averages: list[Any] = list(self.average.parameters())
        # A graph reads one generator, so each step seeds that one afresh.
        self._draws = Draws([self.key], plan.batch, device, self.rows)
        self.replay = Replay(
            f"a training step of `{task.name}`", device, self._draws.generators, together=True
        )

    def step(self, step: int, rate: float) -> Tensor:
        """Returns the values that `self.logged` names, still on the device: nothing here waits for it."""
        picked, newest = self._picked(self.model, step), self.plan.ema_weight(step, self.task.half_life_share)
        return self.replay(self._learn, picked, *sent(torch.tensor([rate, newest]), self.device))

    def batch(self, model: nn.Module, step: int) -> tuple[Any, ...]:
        return self.task.complete(model, self._picked(model, step), self._draws)

    def _picked(self, model: nn.Module, step: int) -> tuple[Any, ...]:
        self._seed("dropout", step, ranks.rank())
        self._draws.generators[0].manual_seed(seed_of("train", *self.key, step))
        return self.task.batch(model, step, self._draws, Order(self.key, step, self.plan.batch, self.rows))

    def _learn(self, picked: tuple[Any, ...], rate: Tensor, newest: Tensor) -> Tensor:
        """All of a step that needs no host. `newest` is the new weights' part in the average."""
        batch = self.task.complete(self.model, picked, self._draws)
        if self.forward is None:
            alone = compiled_if_possible(self.model, batch, self.device) if self.compiles else self.model
            self.forward, self.compiled = _distributed(alone, self.device), alone is not self.model
        for weight in self._weights:  # A recording that failed may have left some.
            weight.grad = None
        loss, statistics = self.forward(*batch)
        # DDP gives each rank an equal say, and their numbers of rows may differ.
        (loss if ranks.size() == 1 else loss * (self.part * ranks.size())).backward()
        self.optimiser.step(rate)
        with torch.no_grad():
            _lerp(self._averages, self._weights, newest)
            shown = statistics.get("loss", loss).where(loss.isfinite(), loss)
            means = self._over_ranks({**statistics, "loss": shown})
            self.task.update(self.model, {name: means[name].detach() for name in statistics})
            self.logged = [name for name, value in means.items() if value.ndim == 0]
            return torch.stack([means[name] for name in self.logged])

    @torch.no_grad()
    def validate(self) -> float:
        for mine, theirs in zip(self.average.buffers(), self.model.buffers(), strict=True):
            mine.copy_(theirs)
        self._seed("validate")
        return ranks.gather(float(self.task.validate(self.average)))[0]

    def keep_as_best(self) -> None:
        self.best = {name: t.to("cpu", copy=True) for name, t in self.average.state_dict().items()}

    @torch.no_grad()
    def finish(self, steps: int) -> tuple[dict[str, Tensor], Json]:
        self.replay.takes.clear()  # Calibrating needs the graph's memory.
        self.average.load_state_dict(self.best)
        self._seed("finish")
        facts = self.task.finish(self.average, steps * self.plan.batch)
        return self.average.state_dict(), facts

    def is_finite(self) -> bool:
        return all_finite(self._weights)

    def fails_untrained(self, step: int) -> bool:
        """Whether this step's batch breaks even a new model, so that the rate is not to blame."""
        model = self._build()
        loss, _ = model(*self.batch(model, step))
        loss.backward()
        return not all_finite([loss, *(p.grad for p in model.parameters() if p.grad is not None)])

    def state(self) -> dict[str, Tensor]:
        parts = {
            "model": self.model.state_dict(),
            "average": self.average.state_dict(),
            "best": self.best,
            "task": self.task.state(),
        }
        for name, parameter in self.model.named_parameters():
            parts[f"optimiser/{name}"] = self.optimiser.state.get(parameter, {})
        return {f"{part}/{name}": t for part, tensors in parts.items() for name, t in tensors.items()}

    def restore(self, state: dict[str, Tensor], unstored: Sequence[str] = ()) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}

        model, average, best = (
            completed(part(prefix), unstored, self.model.state_dict)
            for prefix in ("model/", "average/", "best/")
        )
        shapes = [{k: t.shape for k, t in each.items()} for each in (model, self.model.state_dict())]
        if changed := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
            raise UserError(
                f"the network of `{self.task.name}` has changed since this run was trained, starting at "
                f"{changed[0]}. Undo the change, or train with another --run."
            )
        self.replay.takes.clear()  # A graph would go on with the tensors that are replaced here.
        self.model.load_state_dict(model)
        self.average.load_state_dict(average)
        self.best = {name: t.cpu() for name, t in best.items()}
        self.task.restore({name: t.to(self.device) for name, t in part("task/").items()})
        for name, p in self.model.named_parameters():
            for moment, t in part(f"optimiser/{name}/").items():
                # Fused kernels need a moment laid out in memory as its parameter is.
                like = torch.empty_like(p).copy_(t) if t.shape == p.shape else t.to(self.device)
                self.optimiser.state[p][moment] = like

    def _build(self) -> nn.Module:
        self._seed("build")
        return self.task.build().to(self.device).train()

    def _seed(self, *purpose: int | str) -> None:
        """Key the global generators too, which dropout and initialisers use, so they hold no state."""
        seed = seed_of(*self.key, *purpose)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _over_ranks(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        if ranks.size() == 1:
            return values
        packed = torch.cat([value.flatten() for value in values.values()]) * self.part
        distributed.all_reduce(packed)
        pieces = packed.split([value.numel() for value in values.values()])
        return {name: piece.view(values[name].shape) for name, piece in zip(values, pieces, strict=True)}


def all_finite(tensors: list[Tensor]) -> bool:
    return bool(torch.stack([t.isfinite().all() for t in tensors]).all())


def _lerp(starts: list[Tensor], ends: list[Tensor], weight: Tensor) -> None:
    if weight.is_cpu:
        torch._foreach_lerp_(starts, ends, weight.item())
    else:  # That takes only a Python number, which a graph would freeze.
        moves = torch._foreach_sub(ends, starts)
        torch._foreach_mul_(moves, weight)
        torch._foreach_add_(starts, moves)


def _distributed(forward: Any, device: torch.device) -> Callable[..., Any]:
    if ranks.size() == 1:
        return forward
    if device.type == "cuda":
        # A static graph lets a user's module leave parameters unused without the host waiting to hear which.
        parallel = DistributedDataParallel(forward, static_graph=True)
        parallel._set_ddp_runtime_logging_sample_rate(2**30)  # Timing itself would break a recording.
    else:
        # This also stops DDP rearranging its buckets after a process's first step. A sum's rounding depends
        # on its place in a bucket, so from three ranks on a resumed run would differ.
        parallel = DistributedDataParallel(_WithUnusedParameter(forward), find_unused_parameters=True)
    parallel.broadcast_buffers = False  # Task.update keeps them equal
    return parallel


class _WithUnusedParameter(nn.Module):
    """Or DDP would print a warning whenever a run's first step happens to use every parameter."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.unused = model, nn.Parameter(torch.zeros(1))

    def forward(self, *batch: Tensor) -> Any:
        return self.model(*batch)
