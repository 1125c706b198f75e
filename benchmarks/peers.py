"""The default route against its peers, on the same data, threads and seconds. Needs the `benchmarks` extra.

python benchmarks/peers.py --minutes 5 --seeds 3

A peer's settings are searched by shorter trainings, on validation cases, until no neighbour is better. Ours
are the defaults.
"""

import json
import math
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import median
from typing import Any

import peer_models
import torch
from harness import (
    COLUMNS,
    CONVENTIONS,
    HELD_OUT,
    SHORT_RECIPE,
    SPECS,
    Column,
    Experiment,
    add_columns,
    compiled,
    main,
    parser_of,
)
from peer_models import Predictor
from search import Settings, climbed, described

from hsidsl.runtime import data
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.evaluation.scores import by_name, calibration, ensemble_sums, error_sums, errors
from hsidsl.runtime.report import Table

SHARES = (1 / 50, 1 / 20, 1 / 10, 1 / 5, 1 / 3, 1 / 2, 1)  # of the peers' time, that we are given
MEMBERS = 32


LADDERS = {
    "rate": (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3),
    "batch": (1, 2, 4, 8, 16, 32),
    "width": (4, 8, 16, 32, 64),
    "modes": (4, 8, 16, 32, 64),
    "levels": (2, 3, 4, 5, 6),
    "noise": (0.03, 0.3, 3, 30, 300),
}


@dataclass(frozen=True)
class Peer:
    title: str
    model: Callable[..., Predictor] | None  # None: our own trainer
    start: Settings

    @property
    def ladders(self) -> dict[str, Sequence[Any]]:
        return {key: LADDERS[key] for key in self.start}


PEERS = {
    "fno": Peer(
        "neuraloperator's FNO", peer_models.fno, {"rate": 1e-2, "batch": 4, "width": 16, "modes": 16}
    ),
    "unet": Peer(
        "a U-Net regression", peer_models.unet, {"rate": 3e-3, "batch": 4, "width": 16, "levels": 5}
    ),
    "diffusion": Peer(
        "a plain diffusion model",
        peer_models.diffusion,
        {"rate": 3e-3, "batch": 4, "width": 16, "levels": 5, "noise": 30},
    ),
    "published": Peer("the paper's recipe", None, {"rate": 1e-2, "width": 16}),
    "torchcfm": Peer("torchcfm's U-Net", peer_models.flow_matching, {"rate": 1e-3, "batch": 4, "levels": 4}),
}


class Contest:
    """One task. Every method's point prediction is scored by the same code on the same cases."""

    def __init__(self, column: Column, options: Namespace) -> None:
        self.column, self.options, self.seconds = column, options, 60 * options.minutes
        settings = [*column.data(options.pairs), *options.set]
        program = compiled(SPECS / f"{column.spec}.hsi", options.runs / "data" / column.spec, settings)
        self.data = data.load(program.coupling, program.grid, options.device)
        self.cases = Cases(self.data, program.bridges[column.bridge].given, seed=0)
        self.ours, self.chosen = cache(self._ours), cache(self._chosen)

    def experiment(self, spec: str, seconds: float, seed: int, settings: Sequence[str] = ()) -> Experiment:
        budget = [f"training.minutes = {seconds / 60:.6f}", f"training.seed = {seed}"]
        settings = [*self.column.data(self.options.pairs), *settings, *budget]
        return Experiment(spec, self.column.bridge, settings, self.options)

    def published(self, seconds: float, seed: int, width: int, rate: float) -> Experiment:
        settings = [*SHORT_RECIPE, f"network.width = {width}", f"training.rate = {rate}"]
        return self.experiment(f"{self.column.spec}_paper", seconds, seed, settings)

    def mean_of(self, experiment: Experiment) -> Predictor:
        bridge = experiment.load()
        return lambda given: bridge.ensemble(given, bridge.grid, 0).mean

    @torch.no_grad()
    def error(self, predict: Predictor, pairs: data.Pairs) -> float:
        """In %. A model that diverged has an infinite one."""
        chunks = []
        for indices in torch.arange(min(len(pairs), self.options.scored)).split(16):
            given, truth = (pairs.take(indices, side) for side in self.cases.sides)
            chunks.append({"all": error_sums(predict(given)[:, None], truth, self.cases.channels)})
        (scores,) = errors(by_name(chunks)["all"], self.cases.channels).values()
        error = 100 * scores[self.column.convention].value
        return math.inf if math.isnan(error) else error

    def train(self, peer: str, seconds: float, seed: int, **settings: Any) -> Predictor:
        if not (model := PEERS[peer].model):
            return self.mean_of(self.published(seconds, seed, **settings))
        torch.manual_seed(seed)
        batches = peer_models.batches(self.data.train, self.cases.sides, settings.pop("batch"))
        task = peer_models.Task(seconds, self.options.device, self.column.problem == "navier_stokes")
        return model(batches, task, **settings)

    def measured(self, peer: str, part: str, seconds: float, seed: int, **settings: Any) -> float:
        """The error on a `part` of the data. It is kept under `--runs`, so that a long search can resume."""
        name = f"{self.column.title}, {peer}, {part}, {seconds:g} s, seed {seed}, {settings}"
        kept = self.options.runs / "peers.json"
        if name not in (errors := json.loads(kept.read_text()) if kept.exists() else {}):
            try:
                errors[name] = self.error(
                    self.train(peer, seconds, seed, **settings), getattr(self.data, part)
                )
            except UserError:  # our trainer stops when a rate makes it diverge
                errors[name] = math.inf
            kept.write_text(json.dumps(errors, indent=0))
            print(f"{name}: {errors[name]:.3g}%", flush=True)
        return errors[name]

    def _chosen(self, peer: str) -> Settings:
        trial = partial(self.measured, peer, "validation", self.options.tuning * self.seconds, 0)
        return climbed(trial, PEERS[peer].ladders, PEERS[peer].start)

    def _ours(self, share: float, seed: int) -> tuple[float, float]:
        """The error and the seconds of a whole training, since one cut short has not let its rate decay."""
        experiment = self.experiment(self.column.spec, share * self.seconds, seed)
        return self.error(self.mean_of(experiment), self.data.test), experiment.seconds

    def time_to_reach(self, error: float, seed: int) -> float:
        """As a share of the peer's time: the first of our ever longer trainings that is as accurate."""
        for share in SHARES:
            ours, seconds = self.ours(share, seed)
            if ours <= error:
                return seconds / self.seconds
        return math.inf

    def ensembles(self) -> list[list[Any]]:
        """Seconds a case and CRPS, from the first seed's models."""
        ours = self.experiment(self.column.spec, self.seconds, 0).load()
        theirs = self.published(self.seconds, 0, **self.chosen("published")).load()
        chunk, rows = self.cases.chunk(torch.arange(self.options.cases)), []
        for label, bridge, sampler in (
            ("hsidsl", ours, "ensemble"),
            ("our model, the paper's SDE", ours, "sde"),
            ("the paper's recipe and SDE", theirs, "sde"),
        ):
            bridge.ensemble(chunk.given[:1], bridge.grid, 1, sampler)  # warms the kernels up
            started = time.perf_counter()
            drawn = bridge.ensemble(chunk.given, bridge.grid, MEMBERS, sampler)
            samples = drawn.samples.cpu()  # waits for a GPU
            seconds = (time.perf_counter() - started) / len(samples)
            (scores,) = calibration(ensemble_sums(samples, chunk.scored.cpu()), self.cases.channels).values()
            slower = seconds / rows[0][3] if rows else 1.0
            rows.append([self.column.title, label, drawn.evaluations, seconds, slower, scores["crps"].value])
        return rows


def compare(options: Namespace) -> list[Table]:
    labels = ["hsidsl"]
    for peer in options.peers:
        labels += [PEERS[peer].title, "– our time to that error, over its time", "– its settings"]
        labels += ["– at twice the width, since short trials favour small models"] * (
            "width" in PEERS[peer].start
        )
    columns, ensembles = [labels], []
    for name in options.columns:
        contest, seeds = Contest(COLUMNS[name], options), range(options.seeds)
        column: list[Any] = [median(contest.ours(1, seed)[0] for seed in seeds)]
        for peer in options.peers:
            settings = contest.chosen(peer)
            final = [contest.measured(peer, "test", contest.seconds, seed, **settings) for seed in seeds]
            share = median(map(contest.time_to_reach, final, seeds))
            column += [
                median(final),
                share if share < math.inf else "not reached",
                described(settings, PEERS[peer].ladders),
            ]
            if "width" in settings:
                wider = settings | {"width": 2 * settings["width"]}
                column.append(contest.measured(peer, "test", contest.seconds, 0, **wider))
        columns.append(column)
        ensembles += contest.ensembles() if "published" in options.peers and options.cases else []

    caption = (
        f"The conditional mean's error on {options.scored} test cases. {CONVENTIONS} Regenerated data: "
        f"{options.pairs:,} pairs, {options.minutes:g} minutes each, median of {options.seeds} seeds. "
        f"Peers are tuned by trials of {options.tuning:g} of that time. Our times include calibrating."
    )
    header = ["", *(COLUMNS[name].title for name in options.columns)]
    tables = [Table(header, list(zip(*columns, strict=True)), caption)]
    if ensembles:
        header = ["task", "sampler", "evaluations a draw", "seconds a case", "times ours", "CRPS"]
        tables.append(Table(header, ensembles, f"{MEMBERS} members for {options.cases} test cases."))
    return tables


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="of each training (default: %(default)s)")
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--tuning", type=float, default=0.25, help="a trial's share of --minutes")
    parser.add_argument("--scored", type=int, default=HELD_OUT, help="cases for each error, at most")
    parser.add_argument("--cases", type=int, default=4, help="to time ensembles on (0: none)")
    add_columns(parser)
    main(parser, compare)
