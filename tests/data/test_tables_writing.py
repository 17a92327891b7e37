import csv
import gc
import tempfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError
from nica_lightning.io.tables import read_table, write_table
from nica_lightning.io.tables.cells import escape, unescape

pytestmark = pytest.mark.filterwarnings("error")

SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]
FORMULAS = ["=1+1", "+A1", "-B2", "@SUM(A1)", "'=x", "a;=b"]
INDEXES = {
    "none": None,
    "dates": pd.date_range("2024-01-01", periods=6, name="Date"),
    "times": pd.date_range("2024-01-01", periods=6, freq="90min", name="when"),
    "numbers": pd.Index(range(10, 16), name="id"),
    "text": pd.Index([*FORMULAS[:4], 'a,"b"', "Total"], name="=label"),
}


def values(columns):
    x = np.random.default_rng(0).laplace(size=(6, columns))
    x[[0, 2, 5]] = np.nan
    return x


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_sources_read_back_with_their_gaps_in_place(tmp_path, suffix, index, k):
    frame = pd.DataFrame(values(k), index, [f"s{i + 1}" for i in range(k)])
    write_table(frame, tmp_path / f"sources{suffix}")
    table = read_table(tmp_path / f"sources{suffix}")
    np.testing.assert_allclose(table.values, frame, rtol=1e-15)
    assert table.columns == list(frame.columns)
    if index is None:
        assert table.labels is None
    else:
        assert (table.labels.name, list(table.labels)) == (index.name, list(index))


@pytest.mark.parametrize("gaps", [0, 1])
@pytest.mark.parametrize(
    "names", [FORMULAS, ["400", "413", "-5"], ["NA", "null"], ["a,b", "c\nd", 'é"'], ["# a", "b"]]
)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_awkward_names_read_back(tmp_path, suffix, names, gaps):
    frame = pd.DataFrame(values(len(names))[1 - gaps : 5], columns=names)
    write_table(frame, tmp_path / f"t{suffix}")
    table = read_table(tmp_path / f"t{suffix}")
    assert table.columns == names
    np.testing.assert_allclose(table.values, frame, rtol=1e-15)


def test_no_cell_is_a_formula_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame(np.full((6, 6), -1.5), pd.Index(FORMULAS, name="=i"), FORMULAS)
    write_table(frame, tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert not any(cell[0] in "=+-@" for cell in header + [row[0] for row in rows])
    assert {cell for row in rows for cell in row[1:]} == {"-1.5"}
    write_table(frame, tmp_path / "t.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows
    assert {cell.data_type for cell in [*header, *(row[0] for row in rows)]} == {"s"}
    assert {cell.value for row in rows for cell in row[1:]} == {-1.5}


@given(st.text("'=+-@\t 1a"))
def test_escaping_is_undone(text):
    assert unescape(escape(text)) == text


def test_a_plain_table_is_plain_text(tmp_path):
    frame = pd.DataFrame({"s1": [-0.5, np.nan], "ok": [True, False]}, INDEXES["dates"][:2])
    write_table(frame, tmp_path / "new" / "t.CSV")
    expected = "Date,s1,ok\n2024-01-01,-0.5,true\n2024-01-02,,false\n"
    assert (tmp_path / "new" / "t.CSV").read_text() == expected


def test_a_failure_leaves_the_old_file_alone(tmp_path):
    write_table(pd.DataFrame(values(2), INDEXES["dates"]), tmp_path / "t.npy")
    with pytest.raises(NicaError, match="numbers only"):
        write_table(pd.DataFrame({"a": ["text"]}), tmp_path / "t.npy")
    with pytest.raises(NicaError, match=r"end its name in \.csv"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.doc")
    with pytest.raises(NicaError, match="Cannot write"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.npy" / "t.csv")
    np.testing.assert_array_equal(read_table(tmp_path / "t.npy").values, values(2))
    assert [path.name for path in tmp_path.iterdir()] == ["t.npy"]


def test_a_full_temporary_disk_is_a_message_and_never_a_broken_workbook(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame, outcomes = pd.DataFrame(np.ones((200, 3)) / 3), set()
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for most in range(8000, 40_000, 1500):
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, before[1]))
        try:
            write_table(frame, tmp_path / "t.xlsx")
            outcomes.add(len(pd.read_excel(tmp_path / "t.xlsx")))
        except NicaError as error:
            outcomes.add("set TMPDIR" in str(error))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        gc.collect(0)
    assert outcomes == {True, 200}
