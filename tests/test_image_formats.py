"""Every frame of a file is an image, whatever its suffix, and every TIFF is read as saved."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from PIL import Image

from nica_lightning._support.errors import NicaError, NicaWarning, muted
from nica_lightning.data.images import Images
from nica_lightning.io.images import tiff
from nica_lightning.io.images.decoding import Framing
from nica_lightning.io.images.input import read_for_model
from nica_lightning.report.images import write_images

tifffile = pytest.importorskip("tifffile")
pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
PICTURE = PIXELS[0]
SHADES = [20, 120, 230]


def read(path, channels=3):
    """The images as `(n, H, W, C)`, and their labels."""
    found = read_for_model(path, (channels, 8, 8))
    return found.values.transpose(0, 2, 3, 1), list(found.labels)


def save_frames(path, images, **options):
    images[0].save(path, save_all=True, append_images=images[1:], **options)


def flat(shade, side=8):
    return Image.new("RGB", (side, side), (shade,) * 3)


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png", ".webp", ".avif", ".mpo"])
def test_every_frame_is_an_image(tmp_path, suffix):
    save_frames(path := tmp_path / f"b{suffix}", [flat(shade) for shade in SHADES])
    frames = [f"b{suffix}/{i}" for i in (1, 2, 3)]
    values, labels = read(path)
    assert labels == frames
    np.testing.assert_allclose(values.mean(axis=(1, 2, 3)), SHADES, atol=2)
    flat(0).save(tmp_path / "a.png")
    flat(255).save(tmp_path / "c.png")
    values, labels = read(tmp_path)
    assert labels == ["a.png", *frames, "c.png"]
    np.testing.assert_allclose(values.mean(axis=(1, 2, 3)), [0, *SHADES, 255], atol=2)


def test_a_stack_can_be_fitted_and_is_written_back_in_order(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS)
    found = Images(tmp_path / "a.tif", 8).read()
    write_images(found.values, tmp_path / "out", list(found.labels))
    np.testing.assert_array_equal(read(tmp_path / "out")[0], PIXELS)
    with pytest.raises(NicaError, match="is one image"):
        Images(tmp_path / "out/a.tif/01.png").read()


@given(
    kind=st.sampled_from([("u1", 255), ("u2", 4095), ("u2", 65535), ("i2", 4095), ("f4", 1)]),
    photometric=st.sampled_from(["rgb", "minisblack", "miniswhite"]),
    planar=st.booleans(),
    extra=st.sampled_from([None, "unspecified", "unassalpha"]),
    pages=st.sampled_from([1, 2]),
    options=st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd"]),
            "tile": st.sampled_from([None, (16, 16)]),
        }
    ),
)
def test_any_tiff_is_read_as_saved(
    tmp_path_factory, kind, photometric, planar, extra, pages, options
):
    dtype, white = kind
    expected = PIXELS[:pages, ..., : 3 if photometric == "rgb" else 1]
    shades = 255 - expected if photometric == "miniswhite" else expected
    stored = shades * (white / 255)
    if extra and photometric == "rgb":  # Opaque, or a band that must not show.
        band = np.full_like(stored[..., :1], white if extra == "unassalpha" else white / 9)
        stored = np.concatenate([stored, band], axis=-1)
        options = options | {"extrasamples": [extra]}
    if photometric != "rgb":
        stored = stored[..., 0]
    elif planar:
        stored = np.moveaxis(stored, -1, 1)
        options = options | {"planarconfig": "separate"}
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    stored = (stored if dtype == "f4" else stored.round()).astype(dtype)
    tifffile.imwrite(path, stored, photometric=photometric, **options)
    with muted():
        np.testing.assert_array_equal(read(path, expected.shape[-1])[0], expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [(mode, "raw") for mode in ("1", "P", "LA", "RGBA", "CMYK", "YCbCr", "LAB")]
    + [("RGB", "jpeg"), ("YCbCr", "jpeg")],
)
def test_a_page_looks_the_same_alone_and_in_a_stack(tmp_path, mode, compression):
    if (mode, compression) == ("YCbCr", "raw") and Version(Image.__version__).major < 13:
        pytest.skip("This Pillow takes such a file for truncated, and it is skipped with a warning")
    image = Image.fromarray(
        np.dstack([PICTURE // 8 + [150, 90, 40], PIXELS[1, ..., 0]]).astype("u1")
    )
    image = image.convert(mode) if mode in ("LA", "RGBA") else image.convert("RGB").convert(mode)
    options = {"compression": compression, "tiffinfo": {274: 6}}  # It lies on its side.
    image.save(tmp_path / "a.tif", **options)
    save_frames(tmp_path / "b.tif", [image, image.copy()], **options)
    alone, *pages = read(tmp_path)[0]
    np.testing.assert_allclose(pages, [alone, alone], atol=2)


@pytest.mark.parametrize(
    "options", [{"imagej": True, "truncate": True}, {"truncate": True}, {"volumetric": True}]
)
def test_a_stack_under_one_page(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, photometric="rgb", **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[0], PIXELS)


@pytest.mark.parametrize("scale", [1, 257])
def test_a_palette_may_hold_bytes(tmp_path, scale):
    palette = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", PICTURE[..., 0], colormap=palette * scale)
    np.testing.assert_array_equal(read(tmp_path)[0][0], palette.T[PICTURE[..., 0]])


def test_a_grey_png_with_opacity_keeps_all_sixteen_bits(tmp_path):
    grey = PICTURE[..., 0].astype(np.uint16) * 16
    encode = pytest.importorskip("imagecodecs").png_encode
    for name, values in (("plain", grey), ("opaque", np.dstack([grey, 0 * grey + 65_535]))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(encode(values))
    with muted():
        np.testing.assert_array_equal(read(tmp_path / "opaque")[0], read(tmp_path / "plain")[0])


def test_previews_are_no_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(PICTURE[::2, ::2], subfiletype=1)
        file.write(PICTURE)
    save_frames(tmp_path / "b.jpg", [flat(90, 16), flat(0)], format="MPO")
    values, labels = read(tmp_path)
    assert labels == ["a.tif", "b.jpg"]
    np.testing.assert_allclose(values, [PICTURE, np.full_like(PICTURE, 90)], atol=1)


@pytest.mark.parametrize("bands", [2, 3, 4, 9])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_bands_of_grey_are_named_and_read_as_colours(tmp_path, bands, scale):
    stored = np.dstack(PIXELS[:3])[..., :bands] * scale
    options = {"planarconfig": "contig", "extrasamples": ["unspecified"] * (bands - 1)}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", **options)
    with pytest.warns(NicaWarning, match=r"bands .*a\.tif"):
        values, _ = read(tmp_path / "a.tif")
    np.testing.assert_array_equal(values[0], PICTURE * (np.arange(3) < bands))


@pytest.mark.parametrize("extra", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_opacity_lays_a_tiff_on_white(tmp_path, extra, scale):
    shade = 200 if extra == "unassalpha" else 120  # 200 at an opacity of 0.6.
    stored = np.full((8, 8, 4), [shade, shade, 0, 153], np.uint8) * scale
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extrasamples=[extra])
    np.testing.assert_allclose(read(tmp_path / "a.tif")[0][0, 0, 0], [222, 222, 102], atol=1)


def test_grey_and_its_opacity_may_lie_in_planes(tmp_path):
    planes = np.stack([PICTURE[..., 0], np.full((8, 8), 255, np.uint8)])
    options = {"planarconfig": "separate", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", **options)
    np.testing.assert_array_equal(read(tmp_path / "a.tif", 1)[0][0], PICTURE[..., :1])


def test_a_stack_has_one_range_and_loses_only_its_bad_page(tmp_path):
    stack = np.array([4095, 0.8, np.nan, 2056], np.float32)[:, None, None] * np.ones((8, 8), "f4")
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack")
    for _ in ("decoded", "cached"):
        with pytest.warns(NicaWarning, match=r"1 of 4 .*a\.tif/3 \(some pixels are NaN"):
            values, labels = read(tmp_path, 1)
        assert labels == ["a.tif/1", "a.tif/2", "a.tif/4"]
        assert values[:, 0, 0, 0].tolist() == [255, 0, 128]


def test_a_stack_is_not_opened_again_for_each_page(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((40, 8, 8), np.uint16))
    openings, open_tiff = [], tifffile.TiffFile
    monkeypatch.setattr(tifffile, "TiffFile", lambda path: openings.append(path) or open_tiff(path))
    assert len(read(tmp_path)[1]) == 40
    assert len(openings) == 3  # To count the pages, to find their range, and to decode them.


def test_a_stack_that_is_cut_off_says_so(tmp_path):
    save_frames(path := tmp_path / "a.tif", [flat(shade) for shade in SHADES])
    with tifffile.TiffFile(path) as file:
        end = file.pages[2].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.warns(NicaWarning, match=r"a\.tif/3 \(the file is cut off"):
        assert read(path)[1] == ["a.tif/1", "a.tif/2"]


def test_a_page_past_the_limit_is_refused(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[:2])
    monkeypatch.setattr(tiff, "_MOST_PIXELS", 63)
    with pytest.raises(NicaError, match="past the limit of 63 pixels"):
        read(tmp_path)


def test_only_unusual_tiffs_need_the_extra(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", PICTURE * np.uint16(257))
    Image.fromarray(PICTURE).save(tmp_path / "b.tif", compression="tiff_lzw")
    monkeypatch.setitem(sys.modules, "tifffile", None)
    np.testing.assert_array_equal(read(tmp_path)[0], [PICTURE, PICTURE])
    save_frames(tmp_path / "c.tif", [flat(0), flat(9)])
    with pytest.raises(NicaError, match=r"tifffile for c\.tif.*\[tiff\]"):
        read(tmp_path)


def test_no_image_vanishes_for_its_suffix(tmp_path):
    formats = {"a.avif": "AVIF", "b.jp2": "JPEG2000", "c.tga": "TGA", "d": "JPEG", "e.png_1": "PNG"}
    for name, kind in formats.items():
        flat(90).save(tmp_path / name, kind)
    tifffile.imwrite(tmp_path / "f.btf", np.asarray(flat(90)), bigtiff=True)
    (tmp_path / "g.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(range(256)))
    (tmp_path / "h.svg").write_text("<svg/>")
    (tmp_path / "notes.txt").write_text("Taken in May")
    with pytest.warns(NicaWarning, match=r"Skipped 2 file.*: g\.heic, h\.svg\. "):
        values, labels = read(tmp_path)
    assert labels == [*formats, "f.btf"]
    np.testing.assert_allclose(values, 90, atol=2)
    with pytest.raises(NicaError, match=r"g\.heic \(not an image.*AVIF"):
        read(tmp_path / "g.heic")


def test_files_with_more_bits_than_the_fit_are_not_clipped_in_silence(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PICTURE * np.uint16(257))
    with pytest.warns(NicaWarning, match="far above 4095"):
        Images(image_size=8, pixel_range=[0, 4095]).read_input(tmp_path, [])


@pytest.mark.parametrize("name", ["planar16", "white_is_zero16", "four_bands12"])
def test_the_faulty_files(shared, name):
    with muted():
        found = read_for_model(shared / f"faults/{name}.tif", (3, 16, 16)).values[0]
    truth = Framing(16, 3).decode(shared / f"faults/{name}_truth.png")
    np.testing.assert_allclose(found, truth, atol=2)
