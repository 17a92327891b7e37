import os
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.blobs import Blobs, draw_blob
from nica_lightning.data.celeba import CelebA
from nica_lightning.data.celeba import datamodule as celeba
from nica_lightning.data.images import Images
from nica_lightning.io.images import cache as image_cache
from nica_lightning.io.images.cache import cached_images
from nica_lightning.io.images.decoding import Framing
from nica_lightning.report.images import grid, labelled_rows, write_images


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NICA_CACHE_DIR", str(folder))
    return folder / "images"


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def refuse(folder):
        raise RuntimeError("Too many users have\nviewed this file")

    monkeypatch.setattr(celeba, "download", refuse)


def save(path, colour, mode="RGB", size=(20, 12), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)


def loaded(data):
    data.prepare_data()
    data.setup()
    return data


def test_a_mixed_folder(tmp_path):
    save(tmp_path / "a.PNG", (10, 20, 30))
    save(tmp_path / "b/grey.JPG", 77, "L", (9, 300))
    save(tmp_path / "b/c/clear.png", (0, 0, 0, 0), "RGBA")
    save(tmp_path / "deep.png", 257 * 100, "I;16")
    save(tmp_path / "float.tif", 0.2, "F")
    save(tmp_path / ".hidden/d.png", 0)
    (tmp_path / "._a.PNG").write_text("resource fork")
    (tmp_path / "notes.txt").write_text("stray")
    (tmp_path / "text.jpg").write_text("no image")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "b/grey.JPG").read_bytes()[:-20])
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    for _ in ("decoded", "cached"):
        with pytest.warns(NicaWarning, match=r"3 of 8 .*cut\.jpg.*gone\.png.*text\.jpg"):
            found = loaded(Images(str(tmp_path), image_size=8)).observations
        assert isinstance(found.values, np.memmap)
        assert dict(zip(found.labels, found.values[:, :, 4, 4].tolist(), strict=True)) == {
            "a.PNG": [10, 20, 30],
            "b/c/clear.png": [255] * 3,
            "b/grey.JPG": [77] * 3,
            "deep.png": [100] * 3,
            "float.tif": [51] * 3,
        }


def test_a_photo_is_turned_upright(tmp_path):
    upright = np.zeros((8, 8), np.uint8)
    upright[:4] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    found = Images(image_size=8, channels=1).read_input(tmp_path / "a.png", [])
    np.testing.assert_array_equal(found.values[0, 0], upright)


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each file that is decoded."""
    calls, decode = [], Framing.decode
    monkeypatch.setattr(Framing, "decode", lambda *a: calls.append(a) or decode(*a))
    return calls


def pixels_of(root):
    return loaded(Images(str(root), 8)).observations.values


def test_the_cache_is_reused_until_files_or_settings_change(tmp_path, cache, decoded):
    save(tmp_path / "a.bmp", (1, 1, 1))

    def read(size=8):
        return loaded(Images(str(tmp_path), size)).observations.values

    assert (read().max(), read().max(), len(decoded)) == (1, 1, 1)
    save(tmp_path / "a.bmp", (2, 2, 2))
    os.utime(tmp_path / "a.bmp", (1, 1))
    assert read().max() == 2
    for pixels in cache.glob("*.uint8"):
        pixels.write_bytes(b"cut")
    with pytest.warns(NicaWarning, match="damaged"):
        assert read().max() == 2
    assert read(16).shape == (1, 3, 16, 16)
    assert [path.name for path in tmp_path.iterdir()] == ["a.bmp"]


def test_nodes_share_one_entry_whatever_their_files_times(tmp_path, decoded, monkeypatch):
    """Each node has copied the same files to its own disk."""
    here, there = tmp_path / "here", tmp_path / "there"
    save(here / "a.bmp", (1, 1, 1))
    first = pixels_of(here)
    shutil.copytree(here, there)
    for root, time in [(here, 1), (there, 2), (here, 3)]:
        os.utime(root / "a.bmp", (time, time))
        assert pixels_of(root).filename == first.filename
    assert len(decoded) == 1

    monkeypatch.setattr(image_cache, "_checksum", None)  # Files with known times are not even read.
    assert pixels_of(there).filename == first.filename


def test_an_entry_stays_until_nothing_has_used_it_for_long(tmp_path, cache, decoded):
    def version(shade):
        save(tmp_path / "a.bmp", (shade,) * 3)
        os.utime(tmp_path / "a.bmp", (shade, shade))
        return pixels_of(tmp_path).filename

    used, unused = version(1), version(2)
    assert (version(1), version(2), len(decoded)) == (used, unused, 2)
    (cache / "mine.json").touch()
    for path in cache.iterdir():
        os.utime(path, (1, 1))
    version(1)
    version(3)
    assert [path.exists() for path in (used, unused, cache / "mine.json")] == [True, False, True]


def test_a_file_that_failed_is_tried_again(tmp_path, monkeypatch):
    for shade in (1, 2):
        save(tmp_path / f"{shade}.bmp", (shade,) * 3)
    open_image = Image.open

    def flaky(path, **options):
        if path.name == "1.bmp":
            raise OSError(5, "Input/output error")
        return open_image(path, **options)

    with monkeypatch.context() as patch, pytest.warns(NicaWarning, match="Input/output error"):
        patch.setattr(Image, "open", flaky)
        partial = pixels_of(tmp_path)
    assert pixels_of(tmp_path)[:, 0, 0, 0].tolist() == [1, 2]
    assert set(partial.filename.read_bytes()) == {2}  # Another job may be training on it.


def test_an_interrupted_cache_leaves_nothing(cache):
    def produce(_):
        yield np.zeros((1, 8, 8), np.uint8)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_images("name", (2, 1, 8, 8), produce)
    assert not list(cache.iterdir())


def test_caching_does_not_hold_the_images_in_memory():
    shape = (500, 3, 128, 128)
    tracemalloc.start()
    cached_images(
        "name", shape, lambda positions: (np.ones(shape[1:], np.uint8) for _ in positions)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(shape) / 10


def test_every_subfolder_is_held_out_in_part(tmp_path):
    for i in range(120):
        save(tmp_path / f"{i // 30}/{i}.bmp", 0)
    rows = loaded(Images(str(tmp_path), 8)).rows
    assert sorted(np.concatenate(list(rows.values()))) == list(range(120))
    assert set(rows["val"] // 30) == {0, 1, 2, 3}


def test_mistakes_name_their_cause(tmp_path):
    for root, message in [
        (None, "--data.root"),
        (tmp_path / "x", "exist"),
        (tmp_path, "no images"),
    ]:
        with pytest.raises(NicaError, match=message):
            loaded(Images(root))
    (tmp_path / "a.png").write_text("")
    with pytest.raises(NicaError, match=r"No image .*a\.png"):
        loaded(Images(tmp_path))
    with pytest.raises(NicaError, match="uint8"):
        Images().read_input(np.zeros((2, 5, 64, 64)), [])
    with pytest.raises(NicaError, match="image_size"):
        Images(image_size=100_000)


def faces(folder, n, size=(178, 218), suffix=".jpg"):
    for i in range(n):
        save(folder / f"{i + 1:06d}{suffix}", (i, i, i), size=size)


@pytest.mark.parametrize(
    ("images", "attributes", "partition", "suffix"),
    [
        ("celeba/img_align_celeba", "celeba", "celeba", ".txt"),
        ("CelebA/Img/img_align_celeba", "CelebA/Anno", "CelebA/Eval", ".txt"),
        ("img_align_celeba/img_align_celeba", ".", ".", ".csv"),
        (".", ".", ".", ".txt"),
    ],
)
def test_celeba_layouts(tmp_path, images, attributes, partition, suffix):
    faces(tmp_path / images, 4)
    marks = [f"{i:06d}.jpg {1 if i == 2 else -1:2d}  1" for i in range(6, 0, -1)]
    parts = [f"{i + 1:06d}.jpg {part}" for i, part in enumerate([0, 0, 1, 2, 2, 2])]
    if suffix == ".csv":
        marks = [",".join(line.split()) for line in ["image_id Hat Tie", *marks]]
        parts = [",".join(line.split()) for line in ["image_id partition", *parts]]
    else:
        marks = ["202599", "Hat Tie ", *marks]
    for folder, name, lines in [
        (attributes, "attr_celeba", marks),
        (partition, "eval_partition", parts),
    ]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"list_{name}{suffix}").write_text("\r\n".join(lines) + "\r\n")
    (tmp_path / "celeba").mkdir(exist_ok=True)  # An empty one hides nothing.
    with pytest.warns(NicaWarning, match="4 of the 6 listed images"):
        data = loaded(CelebA(str(tmp_path), 8))
    assert {k: v.tolist() for k, v in data.rows.items()} == {
        "train": [0, 1],
        "val": [2],
        "test": [3],
    }
    assert data.observations.attributes.to_dict("list") == {
        "Hat": [False, True, False, False],
        "Tie": [True] * 4,
    }


@pytest.mark.parametrize("size", [(178, 218), (89, 109), (64, 64)])
def test_the_crop_scales_with_the_frame(size):
    x, y = np.meshgrid(np.arange(178), np.arange(218))
    frame = Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)).resize(size)
    found = CelebA(image_size=37).framing(frame).astype(float)
    np.testing.assert_allclose(found[0, 0], 16.5 + 4 * np.arange(37), atol=1.6)
    np.testing.assert_allclose(found[1, :, 0], 36.5 + 4 * np.arange(37), atol=1.6)


def test_empty_partitions_come_from_the_end(tmp_path):
    faces(tmp_path / "img_align_celeba", 40, (9, 11), ".png")
    listing = tmp_path / "list_eval_partition.txt"
    listing.write_text("".join(f"{i:06d}.jpg 0\n" for i in range(1, 50)))
    with pytest.warns(NicaWarning, match="30 train, 2 validate and 8 test"):
        rows = loaded(CelebA(str(tmp_path), 8)).rows
    assert np.concatenate([rows["train"], rows["val"], rows["test"]]).tolist() == list(range(40))
    listing.write_text("000001.jpg 7\n")
    with pytest.raises(NicaError, match="list_eval_partition"):
        loaded(CelebA(str(tmp_path), 8))


def test_a_failed_download_says_where_to_get_and_put_the_files(tmp_path):
    with pytest.raises(NicaError, match=r"Too many users have viewed.*\n.*mmlab") as caught:
        loaded(CelebA(str(tmp_path)))
    assert str(tmp_path / "celeba") in str(caught.value)
    with pytest.raises(NicaError, match=r"not in \S+\.\n"):
        loaded(CelebA(str(tmp_path), download=False))


def test_a_download_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(celeba, "download", lambda folder: faces(folder / "img_align_celeba", 2))
    with pytest.warns(NicaWarning, match="validation"):
        assert len(loaded(CelebA(str(tmp_path / "new"))).observations.values) == 2


def test_blob_sources_can_be_read_off_their_images():
    found = loaded(Blobs(200, seed=3)).observations
    np.testing.assert_array_equal(found.values[7], draw_blob(found.sources[7], 32))
    red, green, blue = found.values.astype(float).swapaxes(0, 1)
    area = green.sum((1, 2))
    centre = [green.sum(axis) @ np.arange(32) / area for axis in (1, 2)]
    read = [*centre, area, red.sum((1, 2)) / area, blue.sum((1, 2)) / area]
    assert np.diag(np.corrcoef(read, found.sources.T), 5).min() > 0.9
    assert not np.array_equal(loaded(Blobs(200, seed=4)).observations.values, found.values)


def test_grids_keep_images_in_reading_order():
    images = np.arange(12.0)[:, None, None, None] * np.ones((1, 8, 8))
    assert grid(images[:5], 3)[::9, ::9, 0].tolist() == [[0, 1, 2], [3, 4, 255]]
    picture = labelled_rows(images.reshape(2, 2, 3, 1, 8, 8), ["s1", "Hat\ns2"])
    assert picture[::9, -26::9, 0].tolist() == [[3, 4, 5], [9, 10, 11]]


def test_written_images_read_back_and_nothing_is_overwritten(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 8))
    write_images(images, tmp_path / "out", ["a/x.jpg", "a/x.png"])
    found = Images(image_size=8).read_input(tmp_path / "out", [])
    np.testing.assert_array_equal(found.values, images)
    write_images(images, tmp_path / "all.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), images)
    write_images(images, tmp_path / "grid.PNG")
    assert np.asarray(Image.open(tmp_path / "grid.PNG")).shape == (8, 17, 3)
    for path, message in [("out", "not an empty folder"), ("out.csv", r"\.png")]:
        with pytest.raises(NicaError, match=message):
            write_images(images, tmp_path / path)


def test_images_are_written_to_the_home_folder_that_a_tilde_means(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_images(np.zeros((2, 3, 8, 8)), "~/grid.png")  # No shell expands --output=~/grid.png.
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "home/grid.png"]
