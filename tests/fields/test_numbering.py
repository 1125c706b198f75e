import pytest

from hsidsl.runtime.fields.numbering import order_of


@pytest.mark.parametrize(
    "names",
    [
        "run_9 run_10 run_100",
        "run-1 run-2 run-10",
        "t_0.05.npy t_0.1.npy t_0.15.npy t_1.npy",
        "t_-1.5 t_-0.25 t_0 t_0.5",
        "x-2 x-0.5 x+0.25 x+1",
        "-2 -1 0 1",
        "nu_5e-4 nu_1e-3 nu_2.5e-2",
        "case1.1 case1.2 case1.9 case1.10",
        "v1.2.9 v1.2.10 v1.10.0",
        "30-12-2001 31-12-2001 01-01-2002",
        "12.31.2001 01.01.2002 01.13.2002",
        "01-02-2002 02-02-2002 01-03-2002",
        "2001-12-31 2002-01-01 2002-01-02",
        "a_2 a_10 b_1",
    ],
)
def test_names_are_ordered_by_their_numbers(names):
    backwards = names.split()[::-1]
    assert [backwards[index] for index in order_of(backwards)] == names.split()
