"""Whatever passes `check` compiles, trains and draws finite values. The benchmark of this name tries 500."""

import re

import pytest
from random_specs import exercise
from spec_generator import drafted

from hsidsl.model.kinds import CONSTRUCTORS, SCHEMAS
from hsidsl.syntax.spelling import ascii_name


@pytest.mark.parametrize("seed", [3, 46, 55, 80, 193])
def test_a_random_spec_runs(seed, tmp_path):
    exercise(drafted(seed), tmp_path)


def test_the_random_specs_use_every_block_and_key():
    text = "\n".join(drafted(seed).text for seed in range(300))
    words = set(map(ascii_name, re.findall(r"[^\W\d]\w*'?", text)))
    # The other built-in problems take the same keys, and take long to solve.
    calls = CONSTRUCTORS.keys() - {"darcy_2d", "navier_stokes", "kolmogorov"}
    keys = {key for schema in (*SCHEMAS, *CONSTRUCTORS.values()) for key in schema.keys()}  # noqa: SIM118
    assert {*calls, *keys, *(schema.kind for schema in SCHEMAS)} - words == set()
