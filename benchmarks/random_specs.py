"""Whatever passes `check` must run: python benchmarks/random_specs.py [--count 500] [--first 0].

Each random spec is compiled, trained for a few steps and sampled from, all in this process. A find is a
traceback, an error, a draw that is not finite, or a spec that takes too long. Times are CPU times.
"""

import argparse
import contextlib
import io
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from spec_generator import Drafted, drafted

from hsidsl import compiler, formats
from hsidsl.runtime.programs import commands
from hsidsl.runtime.programs.loading import program_in


class Refused(Exception):
    """By `check`, which is no find."""


class TooSlow(BaseException):
    """Not an Exception, so that nothing in the product can swallow it."""


def trained(draft: Drafted, folder: Path):
    if draft.prior:
        trained(draft.prior, folder / "prior")
    spec = draft.write(folder)
    if (checked := compiler.check(spec))[0] is None:
        raise Refused(next(each.message for each in checked[1].diagnostics if each.severity == "error"))
    files, findings = compiler.generate(spec, folder / "generated")
    assert files, formats.text([findings])
    compiler.write(files, folder / "generated", spec)
    program = program_in(folder / "generated")
    commands.train(program, ["--run", str(folder / "run"), "--device", "cpu"])
    return program


def exercise(draft: Drafted, folder: Path) -> None:
    """Raises unless every way of sampling gives finite draws. Where the data have gaps, so may the draws."""
    program = trained(draft, folder)
    with contextlib.chdir(folder):
        for n, options in enumerate(draft.samplings):
            commands.sample(
                program, ["--run", "run", "--device", "cpu", "--draws", "3", "--output", f"{n}.npz", *options]
            )
            drawn = {
                key: x
                for key, x in np.load(f"{n}.npz").items()
                if key.endswith(("samples", "paths", "score"))
            }
            assert drawn, "the output has no draws"
            for key, values in drawn.items():
                fine = np.isfinite(values[:, 1:] if key == "score" else values)  # X0 has no density.
                assert fine.all() or (draft.has_gaps and fine.any() and not np.isinf(values).any()), (
                    f"`{key}` is not finite"
                )


def interrupt(*_: object) -> None:
    raise TooSlow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="of specs that pass `check`")
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--patience", type=float, default=60, help="seconds that one spec may take")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, interrupt)
    counts, slowest = Counter[str](), (0.0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HSIDSL_CACHE"] = f"{scratch}/cache"
        for seed in options.seeds or range(options.first, sys.maxsize):
            if counts["ran"] + counts["finds"] == options.count:
                break
            draft, said, start = drafted(seed), io.StringIO(), time.process_time()
            try:
                signal.setitimer(signal.ITIMER_PROF, options.patience)
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
                    exercise(draft, Path(scratch, str(seed)))
                counts["ran"] += 1
            except Refused as refusal:
                counts["refused by check"] += 1
                print(f"seed {seed} is refused: {refusal}", flush=True)
            except (Exception, SystemExit, TooSlow) as error:
                counts["finds"] += 1
                cause = said.getvalue()[-600:] if isinstance(error, SystemExit) else traceback.format_exc(-4)
                print(f"seed {seed} is a find:\n{draft.text}{draft.samplings}\n{cause}", flush=True)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{dict(counts)} in {time.process_time():.0f} s; seed {slowest[1]} took {slowest[0]:.1f} s")
    raise SystemExit(bool(counts["finds"]))


if __name__ == "__main__":
    main()
