"""Signal files in and out, read again by their own libraries."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat, wavfile

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.table import Table
from nica_lightning.io.signals import Channels, read_channels, stream, write_channels
from nica_lightning.io.signals.filtering import highpassed

mne, soundfile = pytest.importorskip("mne"), pytest.importorskip("soundfile")
from made_eeg import BAD, EVENTS, RATE, SCALP, made_eeg  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
KINDS = {".edf": "EDF", ".bdf": "BDF", ".fif": "FIF", ".set": "EEGLAB", ".vhdr": "BrainVision"}
SOUND = np.random.default_rng(0).uniform(-0.9, 0.9, size=(800, 3))


def written(path):
    sound = Channels("sound", pd.DataFrame(SOUND), 8000.0)
    write_channels(read_channels(made_eeg()) if path.suffix.lower() in KINDS else sound, path)
    return path


@pytest.mark.parametrize("suffix", [*KINDS, ".fif.gz"])
def test_a_recording_comes_back_with_its_rate_units_events_and_triggers(suffix, tmp_path):
    raw, first, second = made_eeg(), tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_channels(read_channels(raw), first)
    write_channels(read_channels(first), second)
    back = mne.io.read_raw(second, verbose="error")
    assert (back.ch_names, back.info["sfreq"], back.n_times) == (raw.ch_names, RATE, raw.n_times)
    np.testing.assert_allclose(back.get_data()[:-1], raw.get_data()[:-1], atol=5e-8, rtol=0)
    np.testing.assert_allclose(back.get_data()[-1], raw.get_data()[-1], rtol=1e-6)
    events = back.annotations
    samples = ((events.onset - back.first_time) * RATE).round()
    assert samples.tolist() == sorted([*EVENTS, BAD.start])
    assert [text.rpartition("/")[2] for text in events.description] == list(
        raw.annotations.description
    )
    if suffix in (".fif", ".fif.gz", ".set"):
        assert np.allclose(back.info["chs"][0]["loc"][:3], raw.info["chs"][0]["loc"][:3], atol=5e-3)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("suffix", KINDS)
def test_triggers_references_and_bad_stretches_stay_out_and_are_named(suffix, tmp_path):
    data = Table(str(written(tmp_path / ("A.EDF" if suffix == ".edf" else f"a{suffix}"))))
    with pytest.warns(NicaWarning) as caught:
        data.setup()
    said = " ".join(str(each.message) for each in caught)
    assert "trigger channel(s) 'Status'" in said and "reference channel(s) 'VEOG'" in said
    assert "200 samples (2.0 s)" in said and ("bad channel(s) 'T7'" in said) == (suffix == ".fif")
    assert data.observations.columns == SCALP + ["T7"] * (suffix != ".fif")
    used = np.concatenate(list(data.rows.values()))
    assert sorted(set(range(3000)) - set(used)) == list(range(BAD.start, BAD.stop))


def test_names_of_the_10_20_system_place_the_channels_of_an_edf(tmp_path):
    names = {"Fp1": "EEG FP1-REF", "C3": "C3..", "F3": "F3-C3", "T7": "T3"}
    write_channels(read_channels(made_eeg().rename_channels(names)), tmp_path / "a.edf")
    places = Table(str(tmp_path / "a.edf")).read().places
    true = made_eeg().get_montage().get_positions()["ch_pos"]
    assert len(places) == 9 and "F3-C3" not in places
    for name in ("Fp1", "C3", "T7", "Oz"):
        assert np.linalg.norm((places[names.get(name, name)] - true[name])[:2]) < 0.01


def test_named_channels_and_leads_that_are_all_references_are_fitted(tmp_path):
    path = str(written(tmp_path / "a.fif"))
    rows = Table(path, "veog,T7", skip_rows=100, max_rows=50).read()
    assert rows.columns == ["VEOG", "T7"] and (rows.labels[0], len(rows.labels)) == (1, 50)
    with pytest.raises(NicaError, match=r"a\.fif has no column 'Cz'"):
        Table(path, exclude="Cz").read()
    leads = made_eeg().pick(SCALP[:3]).rename_channels(lambda name: f"ECG {name}")
    leads.save(tmp_path / "leads_raw.fif", verbose="error")
    assert len(Table(str(tmp_path / "leads_raw.fif")).read().columns) == 3


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "A.WAV"])
def test_sound_comes_back(name, tmp_path):
    found = read_channels(written(tmp_path / name))
    assert found.rate == 8000 and found.table.index[8] == 0.001
    np.testing.assert_allclose(found.table, SOUND, atol=2e-7)


@pytest.mark.parametrize("scale", [1e-6, 50])
def test_flac_neither_clips_nor_rounds_away_what_is_no_sound(scale, tmp_path):
    with pytest.warns(NicaWarning, match="divided by their peak"):
        write_channels(Channels("", pd.DataFrame(SOUND * scale), 100), tmp_path / "a.flac")
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.flac")[0], SOUND / 0.9, atol=1e-3)


def test_wav_files_agree_with_scipy(tmp_path):
    wavfile.write(tmp_path / "in.wav", 8000, (SOUND * 2**15).astype(np.int16))
    write_channels(read_channels(tmp_path / "in.wav"), tmp_path / "out.wav")
    rate, values = wavfile.read(tmp_path / "out.wav")
    assert rate == 8000 and (values == wavfile.read(tmp_path / "in.wav")[1]).all()


@pytest.mark.parametrize(
    "variables, choice, names",
    [
        ({"X": SOUND, "Fs": 250, "note": "text"}, None, ["x1", "x2", "x3"]),
        ({"run": {"data": SOUND.T, "srate": 250.0}}, None, ["x1", "x2", "x3"]),
        ({"X": SOUND, "A": np.eye(3), "fs": 250}, "X", ["x1", "x2", "x3"]),
        ({"d": SOUND.T, "labels": np.array([*"abc"], object), "fs": 250}, None, [*"abc"]),
        ({**dict(zip("abc", SOUND.T, strict=True)), "short": [1, 2], "fs": 250}, None, [*"abc"]),
    ],
)
def test_matlab_files_as_people_save_them(variables, choice, names, tmp_path):
    savemat(tmp_path / "in.mat", variables)
    found = read_channels(tmp_path / "in.mat", choice)
    assert (found.rate, list(found.table)) == (250, names)
    write_channels(Channels("", found.table, found.rate), tmp_path / "out.mat")
    assert (loadmat(tmp_path / "out.mat")["data"] == SOUND).all()
    pd.testing.assert_frame_equal(read_channels(tmp_path / "out.mat").table, found.table)


def test_a_matlab_file_with_two_matrices_asks_which(tmp_path):
    savemat(tmp_path / "in.mat", {"X": SOUND, "A": np.eye(3)})
    with pytest.raises(NicaError, match=r"'X', 'A'.*--data.sheet"):
        read_channels(tmp_path / "in.mat")


@pytest.mark.parametrize("damage", ["cut", "empty", "text", "other"])
@pytest.mark.parametrize(
    "suffix, kind", [*KINDS.items(), (".wav", "WAV"), (".flac", "FLAC"), (".mat", "MATLAB")]
)
def test_a_cut_off_or_mislabelled_file_is_refused_under_its_format(suffix, kind, damage, tmp_path):
    path = written(tmp_path / f"a{suffix}")
    if damage == "other":
        path.write_bytes(written(tmp_path / f"b.{'edf' if kind == 'BDF' else 'bdf'}").read_bytes())
    else:
        part = path.with_suffix(".eeg") if (kind, damage) == ("BrainVision", "cut") else path
        whole = part.read_bytes()
        cut = whole[: len(whole) * 3 // 5 + 1]
        part.write_bytes({"cut": cut, "empty": b"", "text": b"a,b\n1,2\n" * 99}[damage])
    with pytest.raises(NicaError, match=f"Cannot read a{suffix} as {kind}"):
        read_channels(path)


def test_limits_are_refused_and_leave_the_old_file(tmp_path, monkeypatch):
    path = written(tmp_path / "a.flac")
    before = path.read_bytes()
    for table, rate, cause in [
        (np.ones((9, 9)), 8000, "FLAC holds 8 channels"),
        (SOUND, None, "--data.rate"),
        (SOUND, 0.5, "whole number"),
        (SOUND * np.nan, 8000, "cannot hold the gaps"),
    ]:
        with pytest.raises(NicaError, match=cause):
            write_channels(Channels("", pd.DataFrame(table), rate), path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    with pytest.raises(NicaError, match=r"as EDF: the eight digits.*\.fif"):
        write_channels(Channels("", pd.DataFrame(SOUND * 1e-12), 100), tmp_path / "tesla.edf")
    monkeypatch.setattr(stream, "MOST_VALUES", 2000)
    with pytest.raises(NicaError, match="800 samples of 3 channels, past the limit"):
        write_channels(read_channels(path), tmp_path / "held_whole.mat")


def test_a_part_of_a_recording_points_to_its_header_and_is_never_overwritten(tmp_path):
    header = written(tmp_path / "a.vhdr").rename(tmp_path / "renamed.vhdr")
    with pytest.raises(NicaError, match=r"BrainVision.*a\.vhdr"):
        read_channels(tmp_path / "a.eeg")
    with pytest.raises(NicaError, match=r"overwrite the input's a\.eeg"):
        write_channels(read_channels(header), tmp_path / "a.vhdr")


@pytest.mark.parametrize("name, module", [("a.edf", "mne"), ("a.wav", "soundfile")])
def test_a_missing_extra_gives_the_install_command(name, module, tmp_path, monkeypatch):
    path = written(tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(NicaError, match=r'^[^\n]*pip install "\.\[signals\]"$'):
        Table(str(path)).read()


@pytest.mark.parametrize(
    "command",
    [
        "fit --config table.yaml --data.path recoding.edf",
        "clean run recoding.edf --output out.edf",
        "transform rum recording.edf --output out.csv",
    ],
)
def test_a_mistyped_path_is_refused_before_torch_is_imported(command, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("data: {class_path: table}")
    (tmp_path / "recording.edf").touch()
    python = [sys.executable, "-X", "importtime", "-m", "nica_lightning", *command.split()]
    done = subprocess.run(python, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "error: There is no" in done.stderr
    assert "torch" not in done.stderr
    assert "rum" in command or "Did you mean recording.edf?" in done.stderr


@given(st.floats(0.1, 20), st.floats(-1e4, 1e4))
def test_the_filter_has_a_butterworths_gain_whatever_the_offset(hertz, offset):
    wave = np.sin(2 * np.pi * hertz * np.arange(4000) / 100)[:, None]
    warped = np.tan(np.pi * hertz / 100) / np.tan(np.pi * 2 / 100)
    gain = warped**8 / (1 + warped**8)
    found = highpassed(wave + offset, 100, 2, None)
    np.testing.assert_allclose(found[500:-500], gain * wave[500:-500], atol=1e-6)


def test_the_filter_spreads_no_spike_gap_or_bad_stretch():
    x = np.column_stack([np.sin(np.arange(3000.0)), np.full(3000, 0.1)])
    hurt, bad = x.copy(), np.zeros(3000, dtype=bool)
    hurt[500, 0], hurt[900, 0], bad[2000:2200] = 1e6, np.nan, True
    hurt[bad, 0] += 1000
    found = highpassed(hurt, 100, 1, bad)
    assert found[500, 0] > 9e5 and np.isnan(found).sum() == 1 and not found[:, 1].any()
    assert np.abs(np.delete(found - x, [500, 900], axis=0)[:, 0]).max() < 0.1


@pytest.mark.parametrize("suffix", KINDS)
def test_mnes_own_trigger_channel_reaches_an_eeglab_file(suffix, tmp_path):
    raw = made_eeg().rename_channels({"Status": "STI 014"})
    write_channels(read_channels(raw), tmp_path / f"a{suffix}")
    write_channels(read_channels(tmp_path / f"a{suffix}"), tmp_path / "b.set")
    found = read_channels(tmp_path / "b.set").table["STI 014"]
    np.testing.assert_allclose(found, raw.get_data()[-1], rtol=1e-6)


def test_units_that_are_no_volts_are_kept_or_their_loss_is_named(tmp_path):
    edfio, units = pytest.importorskip("edfio"), {"Cz": "uV", "Temp": "degC", "SpO2": "%"}
    signals = [
        edfio.EdfSignal(36 + x, 100, label=name, physical_dimension=unit)
        for x, (name, unit) in zip(SOUND.T, units.items(), strict=True)
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    for source, target in [("a.edf", "b.bdf"), ("b.bdf", "c.vhdr"), ("c.vhdr", "d.edf")]:
        write_channels(read_channels(tmp_path / source), tmp_path / target)
    assert "Ch3=SpO2,,0.1,%" in (tmp_path / "c.vhdr").read_text("utf-8")
    back = edfio.read_edf(tmp_path / "d.edf").signals
    assert {signal.label: signal.physical_dimension for signal in back} == units
    np.testing.assert_allclose([signal.data for signal in back], 36 + SOUND.T, atol=1e-3)
    for name in ("e.fif", "e.set"):
        with pytest.warns(NicaWarning, match=r"units of 'Temp \(degC\)', 'SpO2 \(%\)'"):
            write_channels(read_channels(tmp_path / "a.edf"), tmp_path / name)


def test_a_matlab_files_names_keep_triggers_and_references_out(tmp_path):
    write_channels(read_channels(made_eeg()), tmp_path / "a.mat")
    with pytest.warns(NicaWarning, match="trigger channel.*'Status'.*reference channel.*'VEOG'"):
        rows = Table(str(tmp_path / "a.mat"), sheet="val").read()  # The choice for another file.
    assert rows.columns == [*SCALP, "T7"]


def test_the_advice_for_a_wide_matlab_matrix_keeps_it_wide(tmp_path):
    savemat(tmp_path / "a.mat", {"X": SOUND.T})
    with pytest.warns(NicaWarning, match="`channels` with the 800 columns' names"):
        read_channels(tmp_path / "a.mat")
    names = np.array([f"c{j}" for j in range(800)], object)
    savemat(tmp_path / "a.mat", {"X": SOUND.T, "channels": names})
    assert read_channels(tmp_path / "a.mat").table.shape == (3, 800)


@pytest.mark.parametrize("suffix", KINDS)
def test_a_name_in_capitals_is_refused_if_it_could_not_be_read_back(suffix, tmp_path):
    path = tmp_path / f"a{suffix}".upper()
    if suffix in (".set", ".vhdr"):
        with pytest.raises(NicaError, match=f"End its name in {suffix}"):
            written(path)
    else:
        assert read_channels(written(path)).table.shape == (3000, 12)


def test_only_a_recordings_own_parts_are_replaced(tmp_path):
    written(written(tmp_path / "own.vhdr"))
    (tmp_path / "keep.eeg").write_text("another recording")
    with pytest.raises(NicaError, match=r"would overwrite keep\.eeg"):
        written(tmp_path / "keep.vhdr")
    assert [path.read_text() for path in tmp_path.glob("keep.*")] == ["another recording"]
