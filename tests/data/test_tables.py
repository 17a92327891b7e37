import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.table import Table
from nica_lightning.io.tables import (
    limits,
    match_columns,
    read_matching,
    read_table,
    text,
    write_table,
)
from nica_lightning.io.tables.cells import to_number

# Every notice must be expected: a clean file gives none.
pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "date,a,b\n2024-01-02,1234.5,-2.25\n2024-01-03,0.125,\n2024-01-15,2.5,7\n"
VALUES = [[1234.5, -2.25], [0.125, np.nan], [2.5, 7]]
DATES = list(pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-15"]))
GERMAN = "date;a;b\n02.01.2024;1.234,5;-2,25\n03.01.2024;0,125;\n15.01.2024;2,5;7\n"


@pytest.fixture
def file(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


def assert_clean(table):
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.columns == ["a", "b"]
    assert list(table.labels) == DATES
    assert table.labels.name == "date"


def dated(*dates):
    return (
        CLEAN.replace("2024-01-02", dates[0])
        .replace("2024-01-03", dates[1])
        .replace("2024-01-15", dates[2])
    )


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",\n", ",NA\n").replace(",", "   "),
    "German": GERMAN,
    "spaces in thousands": GERMAN.replace("1.234", "1\u00a0234"),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "accounting": CLEAN.replace("1234.5,-2.25", '"$1,234.50",($2.25)'),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
    "spreadsheet error": CLEAN.replace(",\n", ",#DIV/0!\n"),
    "month first": dated("1/2/24", "1/3/24", "1/15/24"),
    "day first": dated("02/01/2024", "03/01/2024", "15/01/2024"),
    "month names": dated("2 Jan 2024", "03-Jan-24", '"January 15, 2024"'),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table_agree(file, content):
    assert_clean(read_table(file(content)))


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Report, 2024\n\n" + CLEAN, "1 line.* above"),
        ("Report,,\nRows,3,\n,,\n" + CLEAN, "2 line.* above"),
        ("sep=;\n" + GERMAN, "above"),
        (CLEAN.replace("b\n", "b\n,mV,mV\n"), "extra header row 'mV, mV'"),
        (CLEAN + "\nTotal,1237.125,4.75\n", "'Total' below"),
        (CLEAN + ",,\nSource: the lab\n", "'Source: the lab' below"),
        (CLEAN.replace("25\n", "25\n,,\n", 1), "1 row.* no label and no numbers"),
        (CLEAN.replace("\n", ",ok\n").replace("b,ok", "b,note"), "text column.* 'note'"),
        (CLEAN.replace("b\n", "b,c\n"), "empty column.* 'c'"),
        (dated("45293", "45294", "45306"), "'date' labels the rows"),
        (dated("20240102", "20240103", "20240115"), "'date' labels the rows"),
    ],
)
def test_whatever_is_skipped_is_named(file, content, notice):
    with pytest.warns(NicaWarning, match=notice):
        assert_clean(read_table(file(content)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of numbers"),
        (CLEAN.replace("1234.5", "about 3"), "row 1, column 'a': 'about 3' is not a number"),
        (CLEAN.replace("0.125", '"0,125"'), "row 2, column 'a': '0,125' is not a number"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "more cells than"),
        (CLEAN + "2024-01-16,1,2,3\n2024-01-17,1,2\n", "row 4: more cells than"),
        (CLEAN + "2024-01-16,1,2,3,4,5\n2024-01-17,1,2\n", "too many cells"),
        (CLEAN + '2024-01-16,"1,2\n', "unclosed quote"),
    ],
)
def test_a_faulty_file_names_its_fault(file, content, message):
    with pytest.raises(NicaError, match=message):
        read_table(file(content))


def test_unreadable_sources(tmp_path, file):
    (tmp_path / "latin.csv").write_bytes("é,b\n1,2\n".encode("latin-1"))
    np.save(tmp_path / "pickle.npy", np.array([[{}]]), allow_pickle=True)
    for source, message in [
        (tmp_path / "absent.csv", "no file"),
        (tmp_path, "is a folder"),
        (tmp_path / "latin.csv", "not UTF-8"),
        (tmp_path / "pickle.npy", "never loaded"),
        (file(CLEAN, "t.xls"), "Save it as"),
        (file(CLEAN, "t.xlsx"), "not a readable Excel"),
        (file(CLEAN, "t.parquet"), "not a readable Parquet"),
        (np.zeros(3), r"shape \(3,\)"),
        (np.ones((3, 2)) * 1j, "Complex"),
    ]:
        with pytest.raises(NicaError, match=message):
            read_table(source)


def test_an_ambiguous_decimal_mark_is_never_guessed(file):
    path = file("a;b\n1,234;5\n7,500;9\n")
    with pytest.raises(NicaError, match=r"'1,234'.*--data.decimal"):
        read_table(path)
    assert read_table(path, decimal=",").values[0, 0] == 1.234
    assert read_table(path, decimal=".").values[0, 0] == 1234
    # The option is for doubt only, so a run can transform a file in the other convention.
    assert_clean(read_table(file(CLEAN), decimal=","))


def test_ambiguous_dates_stay_text(file):
    path = file("day,a\n01/02/2024,1.5\n01/03/2024,2\n")
    with pytest.warns(NicaWarning, match=r"--data.dayfirst"):
        assert read_table(path).labels[0] == "01/02/2024"
    assert read_table(path, dayfirst=True).labels[0] == pd.Timestamp("2024-02-01")
    assert read_table(path, dayfirst=False).labels[0] == pd.Timestamp("2024-01-02")


@given(st.integers(-(10**12), 10**12))
def test_grouped_numbers_keep_their_value(cents):
    english = f"{cents / 100:,.2f}"
    assert to_number(english, ".") == cents / 100
    assert to_number(english.translate(str.maketrans(",.", ".,")) + " €", ",") == cents / 100


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_numpy_text_reads_back(tmp_path, separator):
    x = np.random.default_rng(0).laplace(size=(30, 3))
    x[0, 1:] = x[7] = x[-1] = np.nan
    np.savetxt(tmp_path / "x.dat", x, delimiter=separator)
    table = read_table(tmp_path / "x.dat")
    np.testing.assert_allclose(table.values, x, rtol=1e-15)
    assert (table.columns, table.labels) == (["x1", "x2", "x3"], None)
    np.savetxt(tmp_path / "x.dat", x, delimiter=separator, header=separator.join("abc"))
    assert read_table(tmp_path / "x.dat").columns == ["a", "b", "c"]


@pytest.mark.parametrize("header", ["0,1,2", "400,410,420", "time,7203,6758"])
def test_a_header_of_numbers(file, header):
    path = file(header + "\n0.5,0.1,0.3\n0.7,0.2,0.1\n")
    with pytest.warns(NicaWarning, match="taken for the header"):
        assert read_table(path).columns == header.split(",")
    assert read_table(path, header=True).values.shape == (2, 3)


def test_a_first_row_of_data_is_kept(file):
    assert len(read_table(file("0,0,0\n0.5,0.1,0.3\n0.7,0.2,0.1\n")).values) == 3
    assert len(read_table(file("0,1,2\n0.5,0.1,0.3\n0.7,0.2,0.1\n"), header=False).values) == 3


@pytest.mark.parametrize("content", [",a,b\n0,1.5,2\n1,3,4\n", '"a" "b"\n"0" 1.5 2\n"1" 3 4\n'])
def test_row_names_of_pandas_and_r_are_labels(file, content):
    table = read_table(file(content))
    assert (table.columns, list(table.labels)) == (["a", "b"], [0, 1])


@pytest.mark.parametrize("separator", ["\t", ";", ", "])
def test_spaces_in_names_and_labels_do_not_separate(file, separator):
    table = read_table(file("id|Ch 1|Ch 2\nTrial 101|1|2\nTrial 102|3|1\n".replace("|", separator)))
    assert (table.columns, table.labels[0]) == (["Ch 1", "Ch 2"], "Trial 101")


def test_a_title_over_a_whitespace_table_is_no_header(file):
    with pytest.warns(NicaWarning, match="above the table"):
        table = read_table(file("My ECG, second run of 3\n1,5 2,5 3\n4,5 1 0,25\n"))
    assert table.values.tolist() == [[1.5, 2.5, 3], [4.5, 1, 0.25]]


def test_a_long_run_of_gaps_at_the_top(file):
    table = read_table(file("s1,s2\n" + ",\n" * 500 + "1.5,2\n"))
    assert (table.columns, table.values[500].tolist()) == (["s1", "s2"], [1.5, 2])


def test_a_header_of_uneven_wavelengths(file):
    with pytest.warns(NicaWarning, match="taken for the header"):
        table = read_table(file("1.1,2,4,8,9,12,13,17\n" + "3,1,4,1,5,9,2,6\n" * 2))
    assert table.columns[0] == "1.1"


def test_a_signal_beside_sensors_named_like_sources_is_no_label(file):
    table = read_table(file("ref,s1,s2\n0.5,1,2\n0.1,3,1\n0.7,2,2\n"))
    assert table.columns == ["ref", "s1", "s2"]


def test_text_labels_stay_as_written(file):
    table = read_table(file('id,a\nNA,1\nx7,2\n007,3\n"two\nlines",4\nlast,\n'))
    assert list(table.labels) == ["NA", "x7", "007", "two\nlines", "last"]


def test_repeated_names_are_told_apart(file):
    with pytest.warns(NicaWarning, match="'a' repeats"):
        assert read_table(file("a,a\n1,2\n3,5\n")).columns == ["a", "a (2)"]


def test_cells_far_below_the_first_lines(file, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_CELLS", 300)
    top = "a;b;c\n" + "7;5;\n" * 500
    np.testing.assert_array_equal(read_table(file(top + "1,5;2;3\n")).values[-1], [1.5, 2, 3])
    with pytest.raises(NicaError, match="row 501, column 'b'"):
        read_table(file(top + "1;x;3\n"))
    with pytest.raises(NicaError, match=r"(row|line) 501"):
        read_table(file(top + "1;2;3;4;5\n"))


def test_excel_with_a_title_and_margins(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [[], [None, "Report"], [], [None, "date", "a", "b"]]:
        sheet.append(row)
    sheet.append([None, datetime.datetime(2024, 1, 2), "1,234.5", -2.25])
    sheet.append([None, "2024-01-03", 0.125, "#N/A"])
    sheet.append([None, datetime.datetime(2024, 1, 15), 2.5, 7])
    sheet["D20"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(NicaWarning, match="'Report'"):
        assert_clean(read_table(tmp_path / "t.xlsx"))
    with pytest.raises(NicaError, match=r"no sheet 'Other'.*'Data'"):
        read_table(tmp_path / "t.xlsx", sheet="Other")


def test_frames_keep_every_row_and_their_index():
    frame = pd.DataFrame(VALUES, pd.Index(DATES, name="date"), ["a", "b"])
    for same in (frame, frame.reset_index(), frame.astype("Float64"), frame.astype(object)):
        assert_clean(read_table(same))
    assert read_table(frame.reindex([*DATES, pd.NaT])).values.shape == (4, 2)
    assert read_table(pd.DataFrame(VALUES, index=[5, 9, 2])).labels is None
    assert read_table(pd.DataFrame(VALUES, index=[0.5, 1, 2])).columns == ["x1", "x2"]


def test_columns_are_picked_and_left_out(file):
    path = file("t,A,b,c\n0,1,2,3\n1,4,oops,6\n2,8,7,1\n")
    assert read_table(path, columns=["c", "a"]).columns == ["c", "A"]
    for exclude in ("t, b", "[t,b]"):
        assert read_table(path, exclude=exclude).columns == ["A", "c"]
    with pytest.raises(NicaError, match=r"no column 'z'.*'t', 'A'"):
        read_table(path, exclude=["z"])
    with pytest.raises(NicaError, match="'date' holds text"):
        read_table(file(CLEAN), columns=["date", "a"])


def test_columns_are_matched_by_name_or_place(file):
    table = read_table(file("B,extra,a\n1,9,3\n4,5,6\n"))
    np.testing.assert_array_equal(match_columns(table, ["a", "b"]).values, [[3, 1], [6, 4]])
    with pytest.raises(NicaError, match=r"lacks the column.* 'c'"):
        match_columns(table, ["a", "b", "c"])
    array = read_table(np.array([[1, 2], [3, 4]]))
    for names in (["a", "b"], ["x2", "x3"]):
        with pytest.warns(NicaWarning, match=f"taken as '{names[0]}'"):
            np.testing.assert_array_equal(match_columns(array, names).values, array.values)
    with pytest.raises(NicaError, match=r"2 unnamed columns.*fitted on 3"):
        match_columns(array, ["a", "b", "c"])
    with pytest.warns(NicaWarning, match="by position"):
        assert match_columns(table, ["x1", "x2", "x3"]).values[0, 1] == 9


def test_other_columns_cannot_break_a_transform(file):
    path = file("a,b,junk\n1.5,,3\n4,,oops\n2,,5\n")
    np.testing.assert_array_equal(read_matching(path, ["b", "a"]).values[0], [np.nan, 1.5])


def test_the_datamodule_reads_new_rows_like_its_own(file):
    data = Table(str(file("0 1,500 2,250\n1 3,125 1,000\n")), exclude="x1", decimal=",")
    table = data.read()
    np.testing.assert_array_equal(table.values, [[1.5, 2.25], [3.125, 1]])
    np.testing.assert_array_equal(data.read_input(data.path, table.columns).values, table.values)
    with pytest.warns(NicaWarning, match="taken as 'x2', 'x3'"):
        again = data.read_input(table.values, table.columns)
    np.testing.assert_array_equal(again.values, table.values)
    with pytest.raises(NicaError, match=r"--data.path"):
        Table().read()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".npy"])
def test_too_many_rows_are_refused(tmp_path, monkeypatch, suffix):
    write_table(pd.DataFrame(np.ones((60, 2)), columns=["a", "b"]), tmp_path / f"t{suffix}")
    monkeypatch.setattr(limits, "MAX_ROWS", 50)
    monkeypatch.setattr(pd, "read_csv", None)
    with pytest.raises(NicaError, match="more than 50 rows"):
        read_table(tmp_path / f"t{suffix}")


def test_too_many_columns_are_refused(file):
    with pytest.raises(NicaError, match=r"101,000 columns.*transpose"):
        read_table(file((",".join(["1.5"] * 101_000) + "\n") * 3))


def test_both_foetal_ecg_files(shared):
    expected = np.loadtxt(shared / "foetal_ecg/foetal_ecg.dat")
    for name in ("foetal_ecg.dat", "foetal_ecg_cr_tabs.dat"):
        with pytest.warns(NicaWarning, match="'x1' count the rows or tell the time"):
            table = read_table(shared / "foetal_ecg" / name)
        np.testing.assert_allclose(table.values, expected[:, 1:])
        np.testing.assert_allclose(table.labels, expected[:, 0])
