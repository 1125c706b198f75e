"""Conditions on trained bridges, against exact posteriors and against diffusion posterior sampling.

python benchmarks/readings.py [LAW ...] [--peers]
"""

from argparse import Namespace
from dataclasses import replace

import torch
from exact_answers import trained
from harness import main, parser_of
from reading_peers import crps, timed, tuned_dps
from reading_problems import LAWS, asked
from torch import Tensor

from hsidsl.runtime.report import Table

LEVELS = torch.linspace(0.01, 0.99, 50, dtype=torch.float64)


def distance(draws: Tensor, exact: Tensor) -> float:
    """Between each point's two laws, in the posterior's spread or, if more, a tenth of the field's size."""
    unit = exact.var(1).mean(1, keepdim=True).sqrt().clamp_min(0.1 * exact.std())
    return float(((draws.quantile(LEVELS, 1) - exact.quantile(LEVELS, 1)).abs().mean(0) / unit).mean())


def row(name: str, question: str, bridge, options: Namespace) -> list:
    law, cases, draws = LAWS[name], options.cases, options.draws
    conditions = law.questions[question]
    bridge.questions = replace(bridge.questions, conditions=conditions)
    x0, given = asked(law, conditions, cases, options.seed)
    each = [{key: values[case] for key, values in given.items()} for case in range(cases)]
    exact = torch.stack([law.posterior(x0[case], conditions, each[case], 1000) for case in range(cases)])
    inputs = x0.numpy() if law.source else None
    _, plain = timed(lambda: bridge.sample(inputs, draws=draws if law.source else cases * draws).samples)
    found, seconds = timed(lambda: torch.tensor(bridge.sample(inputs, draws=draws, given=given).samples))
    found, exact = (exact[:, :1] + law.difference(x.double(), exact[:, :1]) for x in (found, exact))
    spread = float((found.var(1).mean() / exact.var(1).mean()).sqrt()) if exact.var(1).mean() > 1e-9 else None
    figures = [
        name,
        question,
        distance(found, exact),
        distance(exact[:, :draws], exact),
        spread,
        seconds / plain,
    ]
    if not options.peers or law.period:
        return figures + [None] * 3 * options.peers

    def read(fields: Tensor) -> Tensor:
        parts = [one.observe(None, fields.flatten(0, 1)) for one in conditions.values()]
        return torch.cat([part.reshape(*fields.shape[:2], -1) for part in parts], 2)

    shape = (*bridge.grid.shape, bridge.target.channels)
    seen = bridge.source.standardise(x0[..., None]) if law.source else torch.empty(cases, *shape[:-1], 0)
    values = torch.cat([part.reshape(cases, -1) for part in given.values()], 1)
    peer = tuned_dps(bridge, seen, read, values, exact[:, -1].view(cases, *shape), draws, seconds).flatten(2)
    # Each of many exact draws stands for the truth in turn.
    scores = [
        sum(crps(x, truth) for truth in exact[:, -100:].unbind(1)) for x in (found, peer, exact[:, :900])
    ]
    return [*figures, distance(peer, exact), *(spread and score / scores[2] for score in scores[:2])]


def measure(options: Namespace) -> list[Table]:
    rows = []
    for name in options.laws or LAWS:
        law, (x0, x1), folder = LAWS[name], LAWS[name].pairs(20_000, 0), options.runs / name
        folder.mkdir(exist_ok=True)
        arrays = {"u": x1.numpy()} | ({"a": x0.numpy()} if law.source else {})
        bridge = trained(folder, f"{law.spec}\ntraining {{ minutes = {law.minutes} }}", **arrays)()
        for question in law.questions:
            rows.append(row(name, question, bridge, options))
            print(rows[-1], flush=True)
    header = ["law", "given", "distance", "of exact draws", "spread", "time"]
    header += ["DPS's distance", "CRPS", "DPS's CRPS"] * options.peers
    return [
        Table(header, rows, "Spread and CRPS are over the exact posterior's, and time over plain draws'.")
    ]


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("laws", nargs="*", metavar="LAW", help=", ".join(LAWS))
    parser.add_argument("--cases", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--draws", type=int, default=64, help="for each case (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="of the cases (default: %(default)s)")
    parser.add_argument("--peers", action="store_true", help="also tune diffusion posterior sampling")
    if unknown := set(parser.parse_args().laws) - set(LAWS):
        parser.error(f"there is no law {', '.join(unknown)}. Choose from {', '.join(LAWS)}.")
    main(parser, measure)
