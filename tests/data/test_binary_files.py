"""A binary file is refused as such, and text in any encoding is not."""

import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nica_lightning._support.errors import NicaError
from nica_lightning.io.prices.reading import read_prices
from nica_lightning.io.tables import read_table

TABLE = "a,b\n1.5,2\n3,5\n"


def refusal(path, read=read_table, **options):
    with pytest.raises(NicaError) as caught:
        read(path, **options)
    return str(caught.value)


@given(
    dtype=st.sampled_from(["i1", "<i2", ">i2", "<u2", "<i4", "<f4", ">f4", "<f8"]),
    scale=st.sampled_from([3, 100, 3000]),
    offset=st.sampled_from([0, 2048]),
    header=st.sampled_from([b"", b"Rate 250\nChannels 3\n" * 20]),
    encoding=st.sampled_from([None, "cp1252", "latin-1", "utf-16"]),
)
def test_stored_samples_are_binary(tmp_path_factory, dtype, scale, offset, header, encoding):
    samples = np.random.default_rng(0).laplace(offset, scale, 3000).astype(np.int64).astype(dtype)
    path = tmp_path_factory.mktemp("binary") / "a.dat"
    path.write_bytes(header + samples.tobytes())
    message = refusal(path, encoding=encoding)
    assert "binary" in message and "EDF" in message and "cp1252" not in message


@pytest.mark.parametrize("read", [read_table, read_prices])
def test_binary_data_is_known_in_an_archive(tmp_path, read):
    (tmp_path / "a.h5.gz").write_bytes(gzip.compress(np.random.default_rng(0).bytes(999)))
    assert "binary" in refusal(tmp_path / "a.h5.gz", read)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "Größe"),
        ("cp1251", "Температура воздуха"),
        ("shift_jis", "気温" * 40),
        ("utf-16", "気温" * 40),
        ("utf-16-le", "Температура"),
        ("utf-16-be", "Größe"),
        ("utf-32", "Größe"),
    ],
)
def test_text_gets_advice_on_its_encoding(tmp_path, encoding, word):
    text = "name,a,b\n" + "".join(f"{word},{i * 7 % 11}.5,{i * i % 13}\n" for i in range(30))
    (path := tmp_path / "t.csv").write_text(text, encoding=encoding)
    assert "--data.encoding cp1252" in refusal(path)
    assert read_table(path, encoding=encoding).labels[0] == word


def test_the_header_of_a_binary_file_is_no_table(tmp_path):
    lines = ["record 2 250 1000", *(f"record.dat 16 200/mV 16 0 {i} 33 0 lead{i}" for i in (1, 2))]
    (tmp_path / "record.HEA").write_text("\n".join(lines))
    assert "header of WFDB" in refusal(tmp_path / "record.HEA")


@pytest.mark.parametrize("folder", ["", "My data/"])
def test_a_zip_from_macos(tmp_path, folder):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.mkdir("__MACOSX")
        archive.writestr(f"__MACOSX/{folder}._t.csv", b"\0\5\26\7")
        archive.writestr(f"{folder}.DS_Store", b"\0\0\0\1Bud1")
        archive.writestr(f"{folder}t.csv", TABLE)
    assert read_table(path).values.tolist() == [[1.5, 2], [3, 5]]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("u.csv", TABLE)
    assert f"'{folder}t.csv', 'u.csv', not one table" in refusal(path)


@pytest.mark.parametrize(
    "name", ["recording.h5", "recording.xdf", "recording.gdf", "record.dat", "record.hea"]
)
def test_the_faulty_files(shared, name):
    message = refusal(shared / "faults" / name)
    assert "binary" in message and "cp1252" not in message
