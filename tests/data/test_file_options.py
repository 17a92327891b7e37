"""Files that need an option: the message names it, and following the message opens them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.io.new_input import options_for
from nica_lightning.io.prices.reading import read_prices
from nica_lightning.io.tables import limits, read_matching, read_table, text, write_table

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped")

X = np.random.default_rng(0).laplace(size=(500, 6)).round(3)
FRAME = pd.DataFrame(X[:, :3], columns=["a °C", "b", "c"])
NAMES = list(FRAME)


def lines(rows, columns=3, separator=","):
    names = [*NAMES, "d", "e", "f"][:columns]
    return pd.DataFrame(X[rows, :columns], columns=names).to_csv(index=False, sep=separator)


def advised(path):
    """The tables that the refusal's options select."""
    with pytest.raises(NicaError) as refusal:
        read_table(path)
    found = re.findall(
        r"line (\d+) on, add --data.skip_rows (\d+) --data.max_rows (\d+)", str(refusal.value)
    )
    assert all(int(line) == int(skip) + 1 for line, skip, _ in found)
    return [read_table(path, skip_rows=int(skip), max_rows=int(most)) for _, skip, most in found]


@pytest.mark.parametrize("suffix", [".csv.gz", ".CSV.GZ", ".txt.bz2", ".csv.xz", ".zip"])
def test_compressed_text(tmp_path, suffix):
    FRAME.to_csv(path := tmp_path / f"t{suffix}", index=False, sep=";", decimal=",")
    np.testing.assert_allclose(read_table(path).values, FRAME)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(NicaError, match="not one whole table"):
        read_table(path)


@pytest.mark.parametrize("filling", [b"1,2\n", b"\n", b"1"])
def test_an_archive_keeps_to_the_limits(tmp_path, monkeypatch, filling):
    for module in (limits, text):
        monkeypatch.setattr(module, "MAX_ROWS", 1000)
    monkeypatch.setattr(text, "_LONGEST_LINE", 1000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n" + filling * 100_000))
    with pytest.raises(NicaError, match=r"more than 1,000 rows|too large"):
        read_table(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".npy"])
def test_a_part_of_a_file_past_the_limit_opens(tmp_path, monkeypatch, suffix):
    write_table(FRAME, path := tmp_path / f"t{suffix}")
    monkeypatch.setattr(limits, "MAX_ROWS", 50)
    with pytest.raises(NicaError, match=r"--data.max_rows 50$"):
        read_table(path)
    np.testing.assert_allclose(read_table(path, max_rows=50).values, FRAME[:50])
    start = 10 if suffix in (".parquet", ".npy") else 9  # Their header is no line.
    np.testing.assert_allclose(
        read_table(path, skip_rows=10, max_rows=30).values, FRAME[start:][:30]
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excels_encodings(tmp_path, encoding):
    FRAME.to_csv(path := tmp_path / "t.txt", index=False, sep="\t", encoding=encoding)
    with pytest.raises(NicaError, match=f"--data.encoding.* {encoding}"):
        read_table(path)
    assert read_table(path, encoding=encoding).columns == NAMES
    with pytest.raises(NicaError, match="is not latin-99 text"):
        read_table(path, encoding="latin-99")


@pytest.mark.parametrize("between", ["", "\n", "\nYearly figures\n", ",,\nPart two,,\n,,\n"])
@pytest.mark.parametrize(("first", "columns"), [(240, 3), (450, 3), (450, 2), (450, 6), (240, 4)])
def test_a_second_table(tmp_path, first, columns, between):
    content = "Monthly\n" + lines(slice(first)) + between + lines(slice(first, None), columns)
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    upper, lower = advised(tmp_path / "t.csv")
    np.testing.assert_allclose(upper.values, X[:first, :3])
    np.testing.assert_allclose(lower.values, X[first:, :columns])


def test_a_first_table_is_not_lost_among_the_titles(tmp_path):
    content = lines(slice(100), 2) + lines(slice(100, 300), 6)
    (tmp_path / "t.csv").write_text(content, encoding="utf-8")
    with pytest.warns(
        NicaWarning, match=r"(?s)another table above.*skip_rows 0 --data.max_rows 100"
    ):
        assert read_table(tmp_path / "t.csv").values.shape == (200, 6)
    assert read_table(tmp_path / "t.csv", max_rows=100).values.shape == (100, 2)


def test_prices_under_a_preamble(tmp_path):
    prices = 50 + FRAME.set_axis(pd.date_range("2020", periods=500, name="Date"))
    (tmp_path / "p.csv").write_text("Rows,1,2,3\nDays,3,4,5\n" + prices.to_csv(), encoding="utf-8")
    with pytest.raises(NicaError, match=r"--data.skip_rows 2 "):
        read_prices(tmp_path / "p.csv")
    np.testing.assert_allclose(read_prices(tmp_path / "p.csv", skip_rows=2), prices)


def test_utf_16_without_its_mark_is_refused_for_its_encoding(tmp_path):
    (tmp_path / "t.txt").write_text("a,b\n1,2\n3,5\n", encoding="utf-16-le")
    for encoding in (None, "cp1252"):
        with pytest.raises(NicaError, match="Name its encoding"):
            read_table(tmp_path / "t.txt", encoding=encoding)
    assert read_table(tmp_path / "t.txt", encoding="utf-16-le").columns == ["a", "b"]


def test_a_second_table_in_a_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME[:60].to_excel(book, index=False, startrow=1, startcol=1)
        FRAME[60:90].to_excel(book, index=False, startrow=65, startcol=1)
    upper, lower = advised(tmp_path / "t.xlsx")
    np.testing.assert_allclose(np.vstack([upper.values, lower.values]), FRAME[:90])


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(
    "preamble",
    ["Samples|500|500\nUnit|V|A\nStart|0|0\nStep|1|1\n", "Setting|12\n" * 450, "A remark\n" * 450],
    ids=["numbers", "many settings", "many remarks"],
)
def test_a_preamble(tmp_path, preamble, separator):
    content = preamble.replace("|", separator) + lines(slice(None), 3, separator)
    (tmp_path / "t.txt").write_text(content, encoding="utf-8")
    table = advised(tmp_path / "t.txt")[-1]
    assert table.columns == NAMES
    np.testing.assert_allclose(table.values, FRAME)


@pytest.mark.filterwarnings("ignore:.*left out the")
@pytest.mark.parametrize(("name", "rows"), [("labview.lvm", 600), ("stacked_tables.csv", 240)])
def test_the_awkward_files(shared, name, rows):
    assert advised(shared / "awkward" / name)[0].values.shape == (rows, 3)


@pytest.mark.parametrize("given", [[-200, "ERR"], "-200.0,ERR", "[-2e2, ERR]"])
def test_na_values_are_numbers_or_words(tmp_path, given):
    (tmp_path / "t.csv").write_text("a;b\nERR;ERR\n-200,0;1,5\n3;-200\n-20;2\n")
    expected = [[np.nan, np.nan], [np.nan, 1.5], [3, np.nan], [-20, 2]]
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv", na_values=given).values, expected)


def test_a_row_of_words_for_gaps_is_no_second_table(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + ("1,2\n" * 9 + "ERR,ERR\n") * 3)
    with pytest.raises(NicaError, match=r"'ERR' is not a number.*--data.na_values"):
        read_table(tmp_path / "t.csv")


def test_the_callers_array_is_left_alone_and_its_mask_is_a_gap():
    x = np.ma.masked_equal([[1, -200], [7, 2], [3, 4]], 7)
    np.testing.assert_array_equal(
        read_table(x, na_values=-200).values[:2], [[1, np.nan], [np.nan, 2]]
    )
    plain = np.array([[1, -200.0], [3, 4]])
    assert np.isnan(read_table(plain, na_values=-200).values[0, 1]) and plain[0, 1] == -200


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_three_columns_of_a_wide_file(tmp_path, suffix):
    wide = pd.DataFrame(np.tile(X[:30], 250)).add_prefix("c")
    write_table(wide, path := tmp_path / f"t{suffix}")
    np.testing.assert_allclose(read_table(path, "c1499,C0,c7").values, X[:30, [5, 0, 1]])


def test_options_of_the_runs_file_cut_no_other_file(tmp_path):
    options = {"encoding": "utf-16", "skip_rows": 1, "max_rows": 100, "na_values": -200}
    own, alike, plain = (tmp_path / name for name in ("own.csv", "alike.csv", "plain.csv"))
    for path in (own, alike):
        path.write_text("Title\n" + lines(slice(None)), encoding="utf-16")
    write_table(FRAME, plain)

    def chosen(path):
        return options_for(path, str(own), options, lambda p, **o: read_matching(p, NAMES, **o))

    assert chosen(plain) == chosen(FRAME) == {"na_values": -200}
    for path in (own, alike):
        with pytest.warns(NicaWarning, match="Only a part.*--data.max_rows 100"):
            assert chosen(path) == options
