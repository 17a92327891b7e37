"""Deep, huge and oddly named files; arrays and Datasets; a damaged cache."""

import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import TensorDataset

from nica_lightning import registry
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.blobs import Blobs
from nica_lightning.data.images import Images
from nica_lightning.io.images import decoding
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.input import read_for_model
from nica_lightning.io.images.ranges import eight_bits, pixel_range

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 8), np.uint8)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NICA_CACHE_DIR", str(folder))
    return folder / "images"


def loaded(root, *args, **options):
    data = Images(root, *args, **options)
    data.prepare_data()
    data.setup()
    return data


def reopened(data):
    """As a checkpoint stores it."""
    return registry.build("datamodules", registry.spec_of(data))


def write_deep_png(path, values):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">2I5B", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_few_bits_in_a_deep_file_fill_the_range(tmp_path, bits, channels):
    expected = PIXELS[:2, :channels] // np.array([1, 16], np.uint8)[:, None, None, None]
    for name, image in zip(("bright", "dark"), expected, strict=True):
        stored = (image.transpose(1, 2, 0) * ((2**bits - 1) / 255)).round()
        opaque = np.full((8, 8, channels // 4), 65535)
        write_deep_png(tmp_path / f"{name}.png", np.dstack([stored, opaque]))
    data = loaded(tmp_path, 8, min(channels, 3))
    np.testing.assert_array_equal(data.observations.values, expected)
    if bits > 8:  # Alone, the dark one would seem to have fewer bits.
        alone = reopened(data).read_input(tmp_path / "dark.png", [])
        np.testing.assert_array_equal(alone.values, expected[1:])


def test_a_hot_pixel_gets_a_notice_and_a_remedy(tmp_path):
    for i, shade in enumerate([4095, 4095, 65535]):
        Image.new("I;16", (8, 8), shade).save(tmp_path / f"{i}.tif")
    with pytest.warns(NicaWarning, match="nearly black.*pixel_range"):
        loaded(tmp_path, 8)
    assert loaded(tmp_path, 8, pixel_range=[0, 4095]).observations.values.min() == 255


@given(low=st.floats(-1e4, 0), high=st.floats(1e-3, 1e6))
def test_no_range_clips_or_is_nearly_black(low, high):
    black, white = span = pixel_range(low, high)
    assert black <= low < high <= white
    assert eight_bits(np.array([high]), span)[0] >= 31


def test_run_folders_are_not_data(tmp_path):
    for run in (tmp_path, tmp_path / "runs/first"):
        (run / "figures").mkdir(parents=True)
        (run / "checkpoints").mkdir()
        (run / "config.yaml").touch()
        Image.new("L", (8, 8)).save(run / "figures/samples.png")
    for name in ("a.png", "runs/first/grid.png", "runs/b.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    assert list(loaded(tmp_path, 8).observations.labels) == ["a.png", "runs/b.png"]


def test_a_name_that_is_not_utf8_is_spelled_out(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / os.fsdecode(b"caf\xe9.png"))
    (tmp_path / os.fsdecode(b"\xff.png")).touch()
    with pytest.warns(NicaWarning, match=r"\\xff\.png"):
        assert list(loaded(tmp_path, 8).observations.labels) == [r"caf\xe9.png"]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_strips_give_the_whole_image_upright(tmp_path, monkeypatch, suffix):
    y, x = np.mgrid[:250, :203]
    upright, exif = np.dstack([x, y, x]).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a{suffix}", exif=exif)
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", 3000)
    found = Framing(8, 3).decode(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(found, Framing(8, 3)(Image.fromarray(upright)), atol=4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_files_are_held_one_at_a_time_and_never_copied(tmp_path):
    Image.new("RGBA", (7000, 7000), (9, 9, 9, 255)).save(tmp_path / "a.png", compress_level=1)
    program = """
import re, sys, threading
from pathlib import Path
from nica_lightning.io.images.decoding import Framing
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
before, found = peak(), []
work = lambda: found.append(Framing(8, 3).decode(Path(sys.argv[1])).max())
threads = [threading.Thread(target=work) for _ in range(2)]
[t.start() for t in threads], [t.join() for t in threads]
print(peak() - before, sum(found))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.png"])
    grown, shades = map(int, printed.split())
    assert shades == 18
    assert grown < 1.9 * 4 * 7000**2


@pytest.mark.parametrize("damage", ["zeros", "bit", "notes"])
def test_a_damaged_cache_is_noticed_and_filled_again(cache, damage):
    first = np.array(Blobs(5, 8).read().values)
    (pixels,) = cache.glob("*.uint8")
    contents = bytearray(first.size if damage != "bit" else pixels.read_bytes())
    contents[-1] ^= 1
    pixels.write_bytes(contents)
    if damage == "notes":
        for notes in cache.glob("*.json"):
            notes.write_text("[1, 2]")
        np.testing.assert_array_equal(Blobs(5, 8).read().values, first)
        return
    with pytest.warns(NicaWarning, match="damaged"):
        np.testing.assert_array_equal(Blobs(5, 8).read().values, first)


FORMS = {
    "bytes": lambda x: x,
    "channels last": lambda x: x.transpose(0, 2, 3, 1),
    "column order": np.asfortranarray,
    "0 to 1": lambda x: x / 255,
    "-1 to 1": lambda x: (x / 127.5 - 1).astype(np.float32),
    "0 to 255": lambda x: x.astype(np.float16),
    "12 bits": lambda x: (x * (4095 / 255)).round().astype(">u2"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("place", ["a.npy", "a.NPZ", "array", "dataset"])
def test_every_form_of_array_gives_the_same_images(tmp_path, form, place):
    stored = FORMS[form](PIXELS)
    root = {"array": stored, "dataset": [(image, 7) for image in stored]}.get(place)
    if root is None:
        with (root := tmp_path / place).open("wb") as file:
            (np.save if place == "a.npy" else np.savez_compressed)(file, stored)
    data = loaded(root)
    assert data.observations.sources is None
    reader = reopened(data)
    for found in (data.observations, *(reader.read_input(x, []) for x in (root, stored, PIXELS))):
        np.testing.assert_array_equal(found.values, PIXELS)
    np.testing.assert_array_equal(reader.read_input(stored[2], []).values, PIXELS[2:3])
    # As `reconstruct` gives them.
    np.testing.assert_array_equal(reader.read_input(PIXELS.astype("f4"), []).values, PIXELS)


def test_dsprites_layout(tmp_path):
    masks = (PIXELS[:, 0] > 127).astype(np.uint8)
    factors = np.c_[np.ones(6), np.arange(6), np.arange(6) % 2]
    others = {"latents_classes": factors.astype(int), "metadata": np.array({"a": 1}, object)}
    np.savez_compressed(tmp_path / "d.npz", imgs=masks, latents_values=factors, **others)
    with pytest.warns(NicaWarning, match="constant factor.*number 1 of 3"):
        data = loaded(tmp_path / "d.npz")
    np.testing.assert_array_equal(data.observations.sources, factors[:, 1:])
    for found in (data.observations, reopened(data).read_input(masks, [])):
        np.testing.assert_array_equal(found.values[:, 0], 255 * masks)


def test_a_datasets_vectors_are_factors_or_attributes():
    images, factors = torch.tensor(PIXELS) / 255, torch.arange(12.0).reshape(6, 2)

    class Mine(Images):
        def source(self):
            return TensorDataset(images, factors)

    np.testing.assert_array_equal(Mine().read().sources, factors)
    found = loaded(TensorDataset(images, factors > 4), 16, 1).observations
    assert found.values.shape == (6, 1, 16, 16)
    np.testing.assert_array_equal(found.attributes, factors > 4)
    pictures = [{"image": Image.fromarray(x.transpose(1, 2, 0)), "label": 1} for x in PIXELS]
    np.testing.assert_array_equal(read_for_model(pictures, (3, 8, 8)).values, PIXELS)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS, "b": PIXELS}, "Name them `images`"),
        ({"images": PIXELS[0, 0]}, r"shape \(8, 8\)"),
        ({"images": PIXELS[:0]}, r"shape \(0, "),
        ({"images": PIXELS.astype(object)}, "is object"),
        ({"images": PIXELS * np.nan}, "NaN"),
        ({"images": PIXELS, "factors": np.ones((5, 2))}, "each of the 6 images"),
        ({"images": PIXELS, "factors": np.ones(6, object)}, "Python objects"),
        ({"images": PIXELS, "attributes": np.arange(6)}, "booleans"),
        (None, "damaged"),
    ],
)
def test_a_bad_archive_names_its_cause(tmp_path, arrays, message):
    path = tmp_path / "a.npz"
    np.savez(path, **arrays or {"images": PIXELS})
    if arrays is None:
        path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(NicaError, match=message):
        loaded(path)
