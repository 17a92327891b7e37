"""CelebA from a stand-in for Google Drive, from an archive, and from parquet shards."""

import hashlib
import io
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gdown
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from torchvision import datasets

from nica_lightning._support.cache import cache_dir
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.celeba import CelebA
from nica_lightning.data.celeba import archive as archives

ARCHIVE, ATTRIBUTES = "img_align_celeba.zip", "list_attr_celeba.txt"
DOWNLOAD = gdown.download
NAMES = [f"{i:06}.jpg" for i in range(1, 7)]
SHADES, PARTITIONS = [10, 20, 30, 40, 50, 60], [0, 0, 0, 0, 1, 2]
SPLIT = {"train": [0, 1, 2, 3], "val": [4], "test": [5]}


def picture(shade, size=(18, 22)):
    file = io.BytesIO()
    Image.new("L", size, shade).save(file, "JPEG")
    return file.getvalue()


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.mkdir("img_align_celeba")
        for name, shade in zip(NAMES, SHADES, strict=True):
            archive.writestr(f"img_align_celeba/{name}", picture(shade))
    return file.getvalue()


@pytest.fixture(autouse=True)
def drive(monkeypatch):
    """What Drive sends for each file. It refuses the others, as it does over its quota."""
    lines = [f"{name} {part}\n" for name, part in zip(NAMES, PARTITIONS, strict=True)]
    files = {
        ARCHIVE: zipped(),
        ATTRIBUTES: "\n".join(["6", "Hat", *(f"{name} 1" for name in NAMES)]).encode(),
        "list_eval_partition.txt": "".join(lines).encode(),
    }
    listed = [
        (name, hashlib.md5(files.get(name, b"")).hexdigest(), name)
        for *_, name in datasets.CelebA.file_list
    ]

    def download(id, output, **_):
        if id not in files:
            raise gdown.exceptions.FileURLRetrievalError("Too many users have viewed this file")
        Path(output).write_bytes(files[id])

    monkeypatch.setattr(datasets.CelebA, "file_list", listed)
    monkeypatch.setattr(gdown, "download", download)
    return files


def loaded(root, **options):
    data = CelebA(str(root), 8, **options)
    data.prepare_data()
    data.setup()
    return data


def shades(data):
    return data.observations.values[:, 0, 0, 0].tolist()


def split(data):
    return {part: rows.tolist() for part, rows in data.rows.items()}


@pytest.mark.filterwarnings("error::nica_lightning._support.errors.NicaWarning")
def test_only_the_files_that_are_used_are_downloaded(tmp_path, drive):
    for _ in ("downloaded", "found"):
        data = loaded(tmp_path / "new")
        assert (shades(data), split(data)) == (SHADES, SPLIT)
        assert data.observations.attributes["Hat"].all()
        drive.clear()


def test_a_list_that_drive_refuses_does_not_block_the_images(tmp_path, drive):
    del drive[ATTRIBUTES]
    with pytest.warns(NicaWarning, match=f"without {ATTRIBUTES}.*Too many users"):
        data = loaded(tmp_path)
    assert (shades(data), split(data), data.observations.attributes) == (SHADES, SPLIT, None)


@pytest.mark.parametrize("sent", [{}, {ARCHIVE: b"<html>Quota exceeded</html>"}])
def test_a_failed_download_leaves_nothing(sent, tmp_path, drive):
    drive.clear()
    drive.update(sent)
    with pytest.raises(NicaError, match=r"downloading it failed.*\n.*Hugging Face"):
        loaded(tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_a_download_that_stalls_is_given_up_and_later_resumed(tmp_path, drive, monkeypatch):
    """The real client, against a local server that stops sending half way."""
    asked, go_on, half = [], threading.Event(), 2**19  # The client writes in pieces of that size.
    body = bytes(2 * half) + drive[ARCHIVE]
    listed = [(ARCHIVE, hashlib.md5(body).hexdigest(), ARCHIVE)]

    class Stalling(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(body) - start)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body[start:] if go_on.is_set() else body[:half])
            go_on.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{ARCHIVE}"
        monkeypatch.setattr(
            gdown, "download", lambda id, **more: DOWNLOAD(url, use_cookies=False, **more)
        )
        monkeypatch.setattr(datasets.CelebA, "file_list", listed)
        monkeypatch.setattr(archives, "_TIMEOUT", 1)
        monkeypatch.setattr(archives, "_RETRIES", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(NicaError, match="downloading it failed"):
            loaded(tmp_path / "data")
        go_on.set()
        assert not (tmp_path / "data").exists()
        with pytest.warns(NicaWarning):  # The lists are not served.
            assert shades(loaded(tmp_path / "data")) == SHADES
        server.shutdown()
    assert asked[-1] == half
    assert not [*tmp_path.rglob("*.part"), *cache_dir().rglob("*.part")]


def test_an_interrupted_unzip_of_a_download_goes_on(tmp_path, drive, monkeypatch):
    read = zipfile.ZipFile.read

    def interrupt(archive, name):
        if str(name).endswith(NAMES[3]):
            raise KeyboardInterrupt
        return read(archive, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zipfile.ZipFile, "read", interrupt)
        loaded(tmp_path)
    drive.clear()
    with pytest.warns(NicaWarning, match="lacks 3 of the images"):
        assert shades(loaded(tmp_path)) == SHADES


def beside_archive(root, images, files):
    (root / images).mkdir(parents=True)
    (root / ARCHIVE).write_bytes(zipped())
    for name, contents in zip(NAMES, files, strict=False):
        (root / images / name).write_bytes(contents)


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
@pytest.mark.parametrize("images", ["img_align_celeba", "img_align_celeba/img_align_celeba"])
def test_a_users_interrupted_unzip_is_named_or_finished(images, tmp_path):
    beside_archive(tmp_path, images, [picture(10), picture(20), picture(30)[:100]])
    with pytest.warns(NicaWarning, match="lacks 4 of the images.*unpack it again"):
        assert shades(loaded(tmp_path, download=False)) == [10, 20]
    assert shades(loaded(tmp_path)) == SHADES


@pytest.mark.filterwarnings("ignore:No images are listed")
def test_a_rescaled_subset_beside_the_archive_is_left_alone(tmp_path):
    beside_archive(tmp_path, "img_align_celeba", [picture(99, (90, 110))] * 2)
    assert shades(loaded(tmp_path)) == [99, 99]


@pytest.mark.filterwarnings("ignore:No images are listed")
def test_a_users_archive_is_unpacked_and_a_damaged_one_is_named(tmp_path, drive):
    drive.clear()
    (tmp_path / ARCHIVE).write_bytes(zipped()[:-50])
    with pytest.raises(NicaError, match=f"{ARCHIVE} is damaged"):
        loaded(tmp_path)
    (tmp_path / ARCHIVE).write_bytes(zipped())
    assert shades(loaded(tmp_path)) == SHADES


SHARDS = {
    "test-00000-of-00001": [5],
    "train-00000-of-00002": [0, 1, 2],
    "train-00001-of-00002": [3],
    "valid-00000-of-00001": [4],
}


def write_shards(folder, yes=True, no=False, names=NAMES, broken=None):
    folder.mkdir(parents=True, exist_ok=True)
    image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for shard, rows in SHARDS.items():
        files = [
            {"bytes": None if i == broken else picture(SHADES[i]), "path": names[i]} for i in rows
        ]
        columns = {
            "image": pa.array(files, image),
            "celeb_id": [1] * len(rows),
            "Hat": [yes if i in (2, 4) else no for i in rows],
        }
        parquet.write_table(pa.table(columns), folder / f"{shard}.parquet", row_group_size=2)


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("celeba/img_align+identity+attr", {}),
        ("data", {"yes": 1, "no": -1}),
        (".", {"names": [None] * 6}),
    ],
)
def test_parquet_shards(folder, options, tmp_path):
    write_shards(tmp_path / folder, **options)
    data = loaded(tmp_path)
    assert (shades(data), split(data)) == (SHADES, SPLIT)
    assert list(data.observations.attributes) == ["Hat"]
    assert np.flatnonzero(data.observations.attributes["Hat"]).tolist() == [2, 4]
    assert data.observations.labels[4] == ("valid-00000-of-00001-0" if folder == "." else NAMES[4])
    assert not list(tmp_path.rglob("*.zip"))


def test_a_missing_shard_and_a_broken_image_are_named(tmp_path):
    write_shards(tmp_path, broken=1)
    (tmp_path / "train-00001-of-00002.parquet").unlink()
    with pytest.warns(NicaWarning) as caught:
        data = loaded(tmp_path)
    subset, skipped = (str(warning.message) for warning in caught)
    assert "3 of 4 parquet shards" in subset
    assert NAMES[1] in skipped
    assert (shades(data), split(data)) == (
        [10, 30, 50, 60],
        {"train": [0, 1], "val": [2], "test": [3]},
    )
    assert data.observations.attributes["Hat"].tolist() == [False, True, True, False]


def test_shards_that_cannot_be_used_are_named(tmp_path):
    write_shards(tmp_path)
    shard = tmp_path / "valid-00000-of-00001.parquet"
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(NicaError, match=f"Cannot read .*{shard.name}.*Download it again"):
        loaded(tmp_path)
    parquet.write_table(pa.table({"text": ["a"]}), shard)
    with pytest.raises(NicaError, match="no column `image`"):
        loaded(tmp_path)
    shard.rename(tmp_path / "train-00000-of-00005.parquet")
    with pytest.raises(NicaError, match="more than one copy"):
        loaded(tmp_path)
