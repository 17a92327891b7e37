"""In its own format, a recording changes only in the fitted channels' samples.

The inputs are made, and the outputs read, by other code than the package's.
"""

import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from made_files import Signal, write_brainvision, write_edf
from scipy.io import loadmat, savemat

from nica_lightning._support.errors import NicaWarning
from nica_lightning.io.signals import eeglab, read_channels, stream, write_channels

mne, edfio = pytest.importorskip("mne"), pytest.importorskip("edfio")
soundfile, h5py = pytest.importorskip("soundfile"), pytest.importorskip("h5py")
from made_eeg import made_eeg  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
few = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
generators = st.integers(0, 999).map(np.random.default_rng)
# Nothing changes; the new values fit the input's range; they are far outside it.
gains = st.sampled_from([1, -0.5, 300])


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(stream, "PIECE_VALUES", 300)


def scaled(source, target, gain, **options):
    """Write `source` again with its first channel times `gain`."""
    found = read_channels(source, **options)
    found = found.at_rate_of(first := found.names[:1])
    write_channels(found.with_values(first, gain * found.table[first].to_numpy()), target)
    return target


def read(path):
    return mne.io.read_raw(path, verbose="error")


@few
@given(
    generators,
    gains,
    st.sampled_from([".edf", ".bdf"]),
    st.sampled_from([(0.5, 50), (2, 401), (0.1, 7)]),
    st.lists(st.sampled_from([0, 0, 0.25, 100]), min_size=1, max_size=5),
    st.sampled_from([(-3276.8, 3276.7), (500, -500)]),
)
def test_edf_and_bdf(tmp_path, rng, gain, suffix, record, pauses, physical):
    (seconds, samples), count = record, len(pauses)
    signals = [
        Signal(name, rng.integers(-30000, 30000, (count, size)), unit, physical)
        for name, size, unit in [("Cz", samples, "µV"), ("SpO2", 1, "%"), ("ECG", 500, "mV")]
    ]
    onsets = 0.125 + np.cumsum([0, *pauses[1:]]) + seconds * np.arange(count)
    events = [(onsets[-1] + 0.01, 0.02, "Augen geöffnet".encode("latin-1"))]
    source = write_edf(tmp_path / f"a{suffix}", signals, seconds, onsets, events)
    target = scaled(source, tmp_path / f"b{suffix}", gain)
    old, new = (np.frombuffer(path.read_bytes(), np.uint8) for path in (source, target))
    may_differ = np.zeros(len(old), dtype=bool)
    may_differ[1280:].reshape(count, -1)[:, : samples * (3 if suffix == ".bdf" else 2)] = gain != 1
    may_differ[672:680] = may_differ[704:712] = gain == 300  # The physical range of Cz.
    assert len(old) == len(new) and (old == new)[~may_differ].all()
    only = {"include": ["Cz"], "encoding": "latin-1", "verbose": "error"}
    old, new = (mne.io.read_raw(path, **only).get_data() for path in (source, target))
    np.testing.assert_allclose(new, gain * old, rtol=0, atol=1e-7 * max(gain, 1))


@few
@given(
    generators,
    gains,
    st.sampled_from([("i2", 0), ("i2", 1), ("i4", 0), ("f4", 0), ("f4", 1), ("f8", 0)]),
    st.sampled_from(["utf-8", "cp1252"]),
)
def test_brainvision(tmp_path, rng, gain, storage, encoding):
    stored = (3000 * rng.normal(size=(250, 3))).astype(storage[0])
    markers = ["New Segment,,1,1,0,20200101100000250000", r"Comment,zu\1 müde,7,30,2"]
    markers += ["New Segment,,101,1,0,20200101100100250000", "Bad Interval,,200,9,0"]
    source = write_brainvision(tmp_path / "a.vhdr", stored, markers, storage[1], encoding)
    target = scaled(source, tmp_path / "b.vhdr", gain)
    for suffix in (".vhdr", ".vmrk", ".eeg")[: 3 if gain == 1 else 2]:
        expected = source.with_suffix(suffix).read_bytes()
        if suffix != ".eeg":
            expected = expected.replace(b"=a.", b"=b.")
            expected = expected.replace(b"INT_16", b"IEEE_FLOAT_32" if gain == 300 else b"INT_16")
        assert target.with_suffix(suffix).read_bytes() == expected
    raw = mne.io.read_raw(target, overrides={"marker_fname": False}, verbose="error")
    steps = raw.get_data().T / 0.5e-6
    np.testing.assert_allclose(steps[:, 1:], stored[:, 1:], rtol=1e-14)
    np.testing.assert_allclose(steps[:, 0], gain * stored[:, 0].astype(float), atol=0.51)


@few
@given(generators, gains, st.sampled_from(["short", "int", "single", "double"]), st.booleans())
def test_fif(tmp_path, rng, gain, precision, dated):
    info = mne.create_info(["Cz", "Pz", "STI 014"], 200.5, ["eeg", "eeg", "stim"])
    for channel in info["chs"][:2]:
        channel["cal"], channel["range"] = 3.1e-7, 0.3
    values = np.vstack([1e-4 * rng.normal(size=(2, 500)), rng.integers(0, 255, 500)])
    raw = mne.io.RawArray(values, info, first_samp=77, verbose="error")
    raw.set_meas_date(datetime(2020, 1, 1, 0, 0, 0, 250_000, UTC) if dated else None)
    raw.set_annotations(mne.Annotations([0.5011], [0.1], ["a: b"], ch_names=[["Pz"]]))
    raw.set_eeg_reference(projection=True, verbose="error").info["bads"] = ["Pz"]
    raw.save(tmp_path / "a.fif", fmt=precision, overwrite=True, verbose="error")
    old, new = read(tmp_path / "a.fif"), read(scaled(tmp_path / "a.fif", tmp_path / "b.fif", gain))
    assert new.orig_format == ("double" if (precision, gain) == ("short", 300) else precision)
    assert (new.first_samp, new.annotations) == (77, old.annotations)
    for key in ("sfreq", "meas_date", "bads", "projs"):
        assert new.info[key] == old.info[key]
    np.testing.assert_allclose(new.get_data()[1:], old.get_data()[1:], rtol=1e-15)
    tolerance = {"atol": 0, "rtol": 1e-15} if gain == 1 else {"atol": 5e-8, "rtol": 1e-6}
    np.testing.assert_allclose(new.get_data()[0], gain * old.get_data()[0], **tolerance)


def test_a_split_fif_is_read_whole_and_its_parts_are_kept(tmp_path):
    info = mne.create_info(8, 1000.0, "eeg")
    raw = mne.io.RawArray(np.random.default_rng(0).normal(size=(8, 9000)), info, verbose="error")
    assert len(raw.save(tmp_path / "a.fif", split_size=2**20 + 2**17, verbose="error")) > 1
    found = read_channels(tmp_path / "a.fif")
    write_channels(found, tmp_path / "b.fif")
    assert (read(tmp_path / "b.fif").get_data() == read(tmp_path / "a.fif").get_data()).all()
    with pytest.raises(ValueError, match=r"overwrite the input's a-1\.fif"):
        write_channels(found, tmp_path / "a-1.fif")


def assert_same(old, new):
    """Of what `loadmat` gives: equal in class, shape and value, at every depth."""
    assert (type(old), np.shape(old)) == (type(new), np.shape(new))
    if isinstance(old, np.ndarray) and old.dtype.names:
        assert old.dtype.names == new.dtype.names
        for name in old.dtype.names:
            assert_same(old[name], new[name])
    elif isinstance(old, np.ndarray) and old.dtype == object:
        for pair in zip(old.flat, new.flat, strict=True):
            assert_same(*pair)
    elif old is not None:
        assert old.dtype == new.dtype and (old == new).all()


@few
@given(generators, gains, st.booleans(), st.sampled_from(["f4", "f8", "fdt"]))
def test_eeglab(tmp_path, rng, gain, in_a_struct, storage):
    samples = (20 * rng.normal(size=(2, 400))).astype("f8" if storage == "f8" else "f4")
    events = np.rec.fromrecords(
        [("tone", 11.25, 0.0, "größer", 1.0), ("boundary", 200.5, 900.0, "", 2.0)],
        [(name, object) for name in ("type", "latency", "duration", "condition", "urevent")],
    )
    fields = {"nbchan": 2.0, "pnts": 400.0, "trials": 1.0, "srate": 100.0, "xmin": 0.0}
    fields |= {"chanlocs": np.rec.fromarrays([["Cz", "Pz"]], names="labels"), "data": samples}
    fields |= {"event": events, "urevent": events, "etc": {"empty": {}, "done": True}}
    if storage == "fdt":
        (tmp_path / "a.fdt").write_bytes(samples.tobytes("F"))
        fields |= {"data": "a.fdt", "datfile": "a.fdt"}
    savemat(tmp_path / "a.set", {"EEG": fields} if in_a_struct else fields)
    target = scaled(tmp_path / "a.set", tmp_path / "b.set", gain)
    old, new = (loadmat(path, mat_dtype=True) for path in (tmp_path / "a.set", target))
    old, new = (old["EEG"][0, 0], new["EEG"][0, 0]) if in_a_struct else (old, new)
    for name in fields.keys() - {"data", "datfile"}:
        assert_same(old[name], new[name])
    found = new["data"]
    if storage == "fdt":
        assert found == new["datfile"] == "b.fdt"
        found = np.fromfile(tmp_path / "b.fdt", "<f4").reshape(400, 2).T
    assert found.dtype == samples.dtype and (found == samples)[int(gain != 1) :].all()
    np.testing.assert_allclose(read(target).get_data()[0], 1e-6 * gain * samples[0], rtol=1e-6)
    assert read_channels(target).pauses == {200: 0}


def test_a_long_recording_goes_to_eeglab_with_an_fdt(tmp_path, monkeypatch):
    monkeypatch.setattr(eeglab, "_MOST_IN_ONE_FILE", 100)
    raw = made_eeg().crop(0, 4)
    write_channels(read_channels(raw), tmp_path / "a.set")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.fdt", "a.set"]
    np.testing.assert_allclose(read(tmp_path / "a.set").get_data(), raw.get_data(), rtol=1e-6)
    assert read(tmp_path / "a.set").annotations.onset == pytest.approx([3.07])


@few
@given(
    generators,
    gains,
    st.sampled_from(["i2", "f4", "f8"]),
    st.sampled_from([(200, 3), (3, 200), (3, 50, 4)]),
    st.booleans(),
)
def test_matlab(tmp_path, rng, gain, kind, shape, compressed):
    signals = (3000 * rng.normal(size=shape)).astype(kind)
    others = {"fs": np.uint8(250), "note": "größer", "A": np.eye(3) * 1j, "ok": np.array([True])}
    variables = {**others, "run": {"x": signals, "cells": np.array(["a", 1.5], object)}}
    savemat(tmp_path / "a.mat", variables, do_compression=compressed)
    target = scaled(tmp_path / "a.mat", tmp_path / "b.mat", gain, variable="run.x")
    old, new = loadmat(tmp_path / "a.mat"), loadmat(target)
    for name in others:
        assert_same(old[name], new[name])
    assert_same(old["run"]["cells"], new["run"]["cells"])
    found = new["run"]["x"][0, 0]
    assert found.dtype == ("f8" if (kind, gain) == ("i2", 300) else kind)
    found, signals = (np.moveaxis(x, shape.index(3), 0) for x in (found, signals))
    assert (found == signals)[int(gain != 1) :].all()
    np.testing.assert_allclose(found[0], gain * signals[0].astype(float), atol=0.51)


def test_matlabs_version_7_3(tmp_path):
    signals = np.random.default_rng(0).normal(size=(3, 200))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, value in {"x": signals, "fs": [[250.0]]}.items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with h5py.File(scaled(tmp_path / "a.mat", tmp_path / "b.mat", 2)) as file:
        assert (file["x"][()] == signals * [[2], [1], [1]]).all() and file["fs"][0, 0] == 250
    assert read_channels(tmp_path / "b.mat").rate == 250


@pytest.mark.parametrize(
    "suffix, subtype",
    [
        *((".wav", kind) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *((".flac", kind) for kind in ("PCM_16", "PCM_24")),
        *((".aiff", kind) for kind in ("PCM_16", "FLOAT", "ULAW")),
    ],
)
@settings(few, max_examples=4)
@given(generators, gains)
def test_sound(tmp_path, suffix, subtype, rng, gain):
    source = tmp_path / f"a{suffix}"
    with soundfile.SoundFile(source, "w", 8000, 2, subtype) as file:
        file.title, file.artist = "Take 1", "Ann"
        file.write(rng.uniform(-1, 1, (400, 2)))
    target = scaled(source, tmp_path / f"b{suffix}", gain)
    (old, _), (new, rate) = soundfile.read(source), soundfile.read(target)
    with soundfile.SoundFile(target) as file:
        assert (rate, file.title, file.artist) == (8000, "Take 1", "Ann")
        assert file.subtype == subtype or (gain == 300 and file.subtype in ("FLOAT", "DOUBLE"))
    assert (old == new)[:, int(gain != 1) :].all()
    expected = gain * old[:, 0]
    if suffix == ".flac" and gain == 300:
        expected /= np.abs(expected).max()
    np.testing.assert_allclose(new[:, 0], expected, atol=1e-2 if "U" in subtype else 1e-4)


def test_a_wavs_cue_points_and_a_flacs_own_tags_stay(tmp_path):
    for suffix in (".wav", ".flac"):
        with soundfile.SoundFile(tmp_path / f"a{suffix}", "w", 8000, 2) as file:
            file.title = "Ann"
            file.write(np.random.default_rng(0).uniform(-1, 1, (400, 2)))
    cue = b"cue " + struct.pack("<4I4s3I", 28, 1, 1, 99, b"data", 0, 0, 99)
    wav = (tmp_path / "a.wav").read_bytes() + cue
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(wav) - 8) + wav[8:])
    assert scaled(tmp_path / "a.wav", tmp_path / "b.wav", 0.5).read_bytes().endswith(cue)
    old, new = (soundfile.read(tmp_path / name)[0] for name in ("a.wav", "b.wav"))
    np.testing.assert_allclose(new, old * [0.5, 1], atol=2**-15)
    flac = (tmp_path / "a.flac").read_bytes()
    (tmp_path / "a.flac").write_bytes(flac.replace(b"title=Ann", b"mouse=Ann"))
    assert b"mouse=Ann" in scaled(tmp_path / "a.flac", tmp_path / "b.flac", 0.5).read_bytes()


@pytest.mark.parametrize("suffix", [".edf", ".bdf", ".fif", ".set", ".vhdr"])
@settings(few, max_examples=4)
@given(
    st.sampled_from([256, 8192, 200.5]),
    st.floats(0, 199),
    st.sampled_from(["eyes closed, resting", "größer: 1; 2", "007", "=目"]),
)
def test_in_another_format_an_event_has_its_text_at_the_nearest_sample(
    tmp_path, suffix, rate, place, text
):
    info = mne.create_info(["Cz", "Pz"], rate, "eeg")
    raw = mne.io.RawArray(np.sin(np.arange(402)).reshape(2, -1) / 1e5, info, 30, verbose="error")
    raw.set_annotations(mne.Annotations([place / rate], [0], [text]))
    write_channels(read_channels(raw), tmp_path / f"a{suffix}")
    back = read(tmp_path / f"a{suffix}")
    event = back.annotations[0]
    row = (event["onset"] - back.first_time) * rate
    assert back.info["sfreq"] == pytest.approx(rate, rel=1e-9)
    assert abs(row - place) < 0.51 and abs(row - round(row)) < 0.01
    assert event["description"].removeprefix("Comment/") == text
    np.testing.assert_allclose(back.get_data()[:, :201], raw.get_data(), atol=1e-9)


def test_between_edf_and_bdf_the_rates_pauses_and_header_stay(tmp_path):
    rng = np.random.default_rng(0)
    signals = [Signal(n, rng.integers(-99, 99, (3, k))) for n, k in [("Cz", 10), ("Temp", 3)]]
    source = write_edf(tmp_path / "a.edf", signals, 1, [0.25, 1.25, 9.25], [(9.5, 0, b"late")])
    write_channels(read_channels(source), tmp_path / "b.bdf")
    old, new = edfio.read_edf(source), edfio.read_bdf(tmp_path / "b.bdf")
    assert (new.reserved, new.starttime, new.annotations) == (
        "BDF+D",
        old.starttime,
        old.annotations,
    )
    assert new.patient.name == "Ann_Lee" and new.recording.equipment_code == "AMPLIFIER"
    for before, after in zip(old.signals, new.signals, strict=True):
        np.testing.assert_allclose(after.data, before.data, atol=1e-4)
        assert after.transducer_type == before.transducer_type
    with pytest.warns(NicaWarning, match=r"As FIF, a\.edf loses.*pauses \(7 s.*rate of 'Temp'"):
        write_channels(read_channels(source), tmp_path / "b.fif")
    assert read(tmp_path / "b.fif").annotations.onset.tolist() == pytest.approx([2, 2.3])
    assert read_channels(tmp_path / "b.fif").pauses == {20: 0}
