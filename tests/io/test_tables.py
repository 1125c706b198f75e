import numpy as np
import pandas
import pytest
from data.samples import box, couple, noise, values

from hsidsl.runtime.errors import UserError
from hsidsl.runtime.fields import Field
from hsidsl.runtime.fields.records import find_files, records
from hsidsl.runtime.io import Coordinate, Labels, write_arrays
from hsidsl.runtime.programs.given import read_given

NAN = np.nan


@pytest.fixture
def table(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def read(path, key="*"):
    return [(record.array.whole(), record.array.labels) for record in records((path,), key)][0]


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1234.5,2\n-0.25,4\n",
        "\ufeffa;b\r\n1234,5;2\r\n−0,25;4\r\n;\r\n",
        "a\tb\n1.234,5\t2\n-0,25\t4".encode("utf-16"),
        "a\tb\n1234.5\t2\n-0.25\t4".encode("utf-16-le"),
        "é;b\n1\xa0234,5;2\n-0,25;4".encode("cp1252"),
        'a,b\r"1,234.50",2\r(0.25),4',
        "sep=|\na|b\n1'234.5|2\n0.25-|4",
        "Run of 3 May, wet\n\nTitle,\na,b\n1234.5,2\n\n-25%,4\nTotal,6\nSource: a rig\n",
        "Station:,north\nfirst,second\n1234.5,2\n-.25,4.",
        "a,b\nm,m/s\n1.2345D3,2\na,b\n-0.25,4",
        "a,b,\n1234.5,2,\n-0.25,4,\n",
        "a,b\n1234.5,2,\n-0.25,4,\n",
        "# a b\n  1234.5   2 # first\n -0.25\t4\n",
        ",a,b\n0,1234.5,2\n1,-0.25,4",
        ",0,1\n0,1234.5,2\n1,-0.25,4",
        '"a" "b"\n"1" 1234.5 2\n"2" -0.25 4',
        'case,a,remark,b\n7,1234.5,"wet;\ncold",2\n9,-0.25,run #3,4',
        "date,1,2\n2024-01-01,1234.5,2\n2024-01-02,-0.25,4",
        "1234,5 2\n-0,25 4",
        "[[1234.5, 2],\n [-0.25, 4]]",
        "(1234.5, 2)\n(-0.25, 4)",
        "1234.5,2\n-0.25,4",
    ],
)
def test_a_table_is_read_however_it_was_saved(table, content):
    assert read(table(content))[0].tolist() == [[1234.5, 2], [-0.25, 4]]
    found, several = read_given(str(table(content, "given.txt")), (2,))
    assert found.tolist() == [[1234.5, 2], [-0.25, 4]] and several


@pytest.mark.parametrize(
    "content, expected",
    [
        ("y\n#N/A\n1\n#DIV/0!\nNA\n-\n2", [NAN, 1, NAN, NAN, NAN, 2]),
        ("x,y\n1,\n2,3", [NAN, 3]),
        ("y\n0,5\n2\n-1,25", [0.5, 2, -1.25]),
        ("y\n1 234,5\n2", [1234.5, 2]),
        ("y\n(1.25)\n2", [-1.25, 2]),
        ("x;y\n0,5;1.234\n1;2", [1234, 2]),
        ("x;y\n0.5;1.234\n1;2", [1.234, 2]),
        ("x,y\n1,1.234\n1,2.345", [1.234, 2.345]),
        ('y\n1\n""\n\n2', [1, NAN, 2]),
        ("x,y\n-,-\n1,2", [2]),
        ("2m_wind,y\n1,2", [2]),
        ("y\nTRUE\nfalse", [1, 0]),
    ],
)
def test_cells_give_their_values(table, content, expected):
    assert np.array_equal(read(table(content), "y")[0], expected, equal_nan=True)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("x;y\n1;1.234\n2;5.678", r"`1.234` in column `y` on line 2 .* may be 1.234 or 1234"),
        ('x,y\n1,"1,234"\n2,5', "may be 1.234 or 1234"),
        ("x;y\n1;0.5\n2;0,5", "line 3 .* decimal mark"),
        ("y\n(1.25)\n-2", "may be negative"),
        ("y\n(1.25)\n(2)", "may be negative"),
        ("x,y\n1,1.2x\n2,3\n3,4", "`1.2x` in column `y` on line 2"),
        ("x,y\n1,2\n2,3\n3,<0.1\n4,1", "`<0.1` in column `y` on line 4"),
        ("x,y\n1,$2\n2,$3", "text and not numbers, such as `\\$2` on line 2"),
        ("x,y\n1,2\n3,4\n5", "line 4 .* has 1 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5", "2 names, and its rows have 4 cells"),
        ("y,y\n1,2", "several columns"),
        ("0,1,2\n0.5,1.5,2.5", "may be its header"),
        (",".join(f"y{i}" for i in range(10) if i != 4) + "\n" + ",".join("1" * 9), "between `y3` and `y5`"),
        ("x,y\n", "no rows of numbers"),
        ("date,y\n01/02/2024,1\n01/03/2024,2", "day or its month first"),
        (b"PK\x03\x04\x14", "workbook"),
    ],
)
def test_what_is_unclear_is_named(table, content, cause):
    with pytest.raises(UserError, match=cause):
        read(table(content), "y")


def test_a_key_names_a_column_a_family_or_a_pattern(table):
    path = table("date,u_10 [K],u_2 [K],T (deg C),in_b,in_a\n12/02/2024,1,2,3,4,5\n13/02/2024,6,7,8,9,10")
    for key in ("u", "u_*"):
        found, labels = read(path, key)
        assert found.tolist() == [[2, 1], [7, 6]] and labels.axes[1].values.tolist() == [2, 10]
        assert labels.units == "K" and labels.axes[0].describe(labels.axes[0].values[0]) == "2024-02-12"
    assert read(path, "in_*")[0].tolist() == [[4, 5], [9, 10]]
    assert read(path, "in_*")[1].axes[1].values.tolist() == ["in_b", "in_a"]
    assert read(path, "T")[1].units == "deg C" and read(path, "T (deg C)")[0].tolist() == [3, 8]


def test_a_table_trains_as_its_arrays_do(tmp_path):
    x, y = noise(30).astype(float), noise(30, 12).astype(float)
    pandas.DataFrame({"x": x} | {f"y{i}": y[:, i] for i in range(12)}).to_csv(tmp_path / "a.csv")
    fields = Field("x", ("sample",)), "y"
    dataset = couple(tmp_path, box(12), *fields, split=(20, 5, 5))
    assert np.allclose(values(dataset, "x1")[..., 0], y, atol=1e-6)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    assert couple(tmp_path / "a.csv", box(12), *fields).digest == couple(tmp_path, box(12), *fields).digest
    assert find_files(tmp_path) == (tmp_path / "a.npz",)


@pytest.mark.parametrize("name", ["o.csv", "o.tsv"])
def test_results_are_a_row_for_each_case_and_draw(tmp_path, name):
    samples = noise(3, 4, 2)
    chunk = {"samples": samples, "mean": samples.mean(1), "reason": np.array(["", 'a, "b"', ""])}
    axes = {"samples": ["case", "draw", "channel"], "mean": ["case", "channel"], "reason": ["case"]}
    labels = Labels("K", auxiliary=(((0,), Coordinate("id", np.array([7, 8, 9]))),))
    write_arrays(tmp_path / name, [chunk], axes, {"channel": ["γ", "β"]}, {"mean": labels})
    written = pandas.read_csv(tmp_path / name, sep="," if name == "o.csv" else "\t")
    assert written.pop("id").tolist() == [7] * 4 + [8] * 4 + [9] * 4
    assert list(written) == ["case", "draw", "samples_γ", "samples_β", "mean_γ [K]", "mean_β [K]", "reason"]
    assert written["reason"][5] == 'a, "b"' and written.loc[6, ["case", "draw"]].tolist() == [1, 2]
    assert np.array_equal(np.float32(read(tmp_path / name, "samples_*")[0]), samples.reshape(12, 2))
    assert np.array_equal(np.float32(read(tmp_path / name, "mean_β")[0]), samples.mean(1)[:, 1].repeat(4))


@pytest.mark.parametrize(
    "content, shape, cause",
    [
        ("1\n#N/A\n2", (), "line 2 .* lacks a value"),
        ("#N/A\n1\n2", (), "line 1 .* lacks a value"),
        ("0,5", (), "may hold one or two"),
        ("0,5\n1,25", (), "may hold one or two"),
        ("(1.25)", (), "may be negative"),
        ("id_number,value\n1,2.5", (), "has 2 columns"),
        ("1,2\n3", (2,), "line 2 .* has 1 cells"),
        ("1,2,3\n4,5,6", (2,), r"has shape \(2, 3\)"),
        ("about 1.25,2\n3,4\n5,6", (2,), "`about 1.25` in column 1 on line 1"),
        ("oops,2.5\n3,4\n5,6", (2,), "is not a number"),
        ("Y\nlost\n2", (), "`lost` .* is not a number"),
        ("1,inf", (2,), "finite"),
        ("", (2,), "is empty"),
    ],
)
def test_given_values_that_are_in_doubt_are_refused(table, content, shape, cause):
    with pytest.raises(UserError, match=cause):
        read_given(str(table(content)), shape)


@pytest.mark.parametrize(
    "content", ["# lat lon\n1 2", "# value\n1\n2", "time,a,b\n0.5,1,2", "n,given_2,given_1\n9,2,1"]
)
def test_given_values_are_found_among_the_columns(table, content):
    assert read_given(str(table(content)), (2,))[0].tolist() == [[1, 2]]


@pytest.mark.parametrize("text, cause", [("(1.25)", "may be negative"), ("0,5", "decimal mark")])
def test_typed_values_that_are_in_doubt_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        read_given(text, ())
