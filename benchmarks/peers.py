"""The default route against its peers, on the same data, threads and seconds. Needs the `benchmarks` extra.

python benchmarks/peers.py --minutes 5 --seeds 3

Each peer's rate, then its size, is chosen on validation cases by shorter trainings. Ours are the defaults.
"""

import math
import time
from argparse import Namespace
from collections.abc import Sequence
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

from hsidsl.runtime import data
from hsidsl.runtime.errors import UserError
from hsidsl.runtime.evaluation.cases import Cases
from hsidsl.runtime.evaluation.scores import by_name, calibration, ensemble_sums, error_sums, errors
from hsidsl.runtime.report import Table

SHARES = (1 / 50, 1 / 20, 1 / 10, 1 / 5, 1 / 2, 1)  # of the peers' time, that we are given
MEMBERS = 32


@dataclass(frozen=True)
class Peer:
    title: str
    sizes: Sequence[Any]  # the rates are tried at the first
    rates: Sequence[float]


PEERS = {
    "fno": Peer(
        "neuraloperator's FNO", [(24, 16), (16, 16), (16, 32), (32, 24), (64, 16)], [3e-3, 1e-2, 3e-2]
    ),
    "published": Peer("the paper's recipe", [16, 8, 32], [3e-3, 1e-2]),
    "torchcfm": Peer("torchcfm's U-Net", [(1, 1, 2, 2), (1, 2, 3, 4)], [5e-4, 2e-3]),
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

    def published(self, width: int, rate: float, seconds: float, seed: int) -> Experiment:
        settings = [*SHORT_RECIPE, f"network.width = {width}", f"training.rate = {rate}"]
        return self.experiment(f"{self.column.spec}_paper", seconds, seed, settings)

    def mean_of(self, experiment: Experiment) -> Predictor:
        bridge = experiment.load()
        return lambda given: bridge.ensemble(given, bridge.grid, 0).mean

    def train(self, peer: str, size: Any, rate: float, seconds: float, seed: int) -> Predictor:
        if peer == "published":
            return self.mean_of(self.published(size, rate, seconds, seed))
        torch.manual_seed(seed)
        batches = peer_models.batches(self.data.train, self.cases.sides)
        method = peer_models.fno if peer == "fno" else peer_models.flow_matching
        return method(batches, size, rate, seconds, self.options.device)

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

    def _chosen(self, peer: str) -> tuple[Any, float]:
        @cache
        def trial(size: Any, rate: float) -> float:
            try:
                predict = self.train(peer, size, rate, self.options.tuning * self.seconds, seed=0)
            except UserError:  # our trainer stops when a rate makes it diverge
                return math.inf
            error = self.error(predict, self.data.validation)
            print(f"{peer}, size {size}, rate {rate}: {error:.3g}% on validation cases")
            return error

        sizes, rates = PEERS[peer].sizes, PEERS[peer].rates
        rate = min(rates, key=partial(trial, sizes[0]))
        return min(sizes, key=lambda size: trial(size, rate)), rate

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
        theirs = self.published(*self.chosen("published"), self.seconds, 0).load()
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
        labels += [PEERS[peer].title, "– our time to that error, over its time", "– its size and rate"]
    columns, ensembles = [labels], []
    for name in options.columns:
        contest, seeds = Contest(COLUMNS[name], options), range(options.seeds)
        column: list[Any] = [median(contest.ours(1, seed)[0] for seed in seeds)]
        for peer in options.peers:
            size, rate = contest.chosen(peer)
            models = (contest.train(peer, size, rate, contest.seconds, seed) for seed in seeds)
            final = [contest.error(predict, contest.data.test) for predict in models]
            share = median(map(contest.time_to_reach, final, seeds))
            column += [median(final), share if share < math.inf else "not reached", f"{size}, {rate:g}"]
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
