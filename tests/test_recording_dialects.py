"""Recordings as other programs write them, at the edge of a format's rules or just past it."""

import struct

import numpy as np
import pytest
from made_files import Signal, write_brainvision, write_edf
from scipy.io import loadmat, savemat

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.io.signals import read_channels, write_channels
from nica_lightning.io.signals.events import events_of

mne, edfio = pytest.importorskip("mne"), pytest.importorskip("edfio")
soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
STORED = np.random.default_rng(0).integers(-999, 999, (400, 2), np.int16)
SOUND = STORED / 2**15


def eeg(unit="uV"):
    return [Signal(n, x.reshape(4, 100), unit) for n, x in zip(["Cz", "Pz"], STORED.T, strict=True)]


def patched(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    return path


def negated(source, target, **options):
    """Write `source` again with its first channel upside down."""
    found = read_channels(source, **options)
    first = found.names[:1]
    write_channels(found.with_values(first, -found.table[first].to_numpy()), target)
    return target


def raw_of(names):
    return mne.io.RawArray(SOUND.T, mne.create_info(names, 100, "eeg"), verbose="error")


@pytest.mark.parametrize(
    "unit, volts",
    [("UV", 1e-6), ("\xc2\xb5V", 1e-6), ("\xce\xbcV", 1e-6), ("mv", 1e-3), ("nV", 1e-9)],
)
def test_an_edfs_voltages_are_read_in_volts_however_they_are_spelt(unit, volts, tmp_path):
    found = read_channels(source := write_edf(tmp_path / "a.edf", eeg(unit)))
    np.testing.assert_allclose(found.table / volts, 0.1 * STORED, atol=1e-9)
    back = edfio.read_edf(negated(source, tmp_path / "b.edf"))
    assert not found.units and (back.signals[0].digital == -STORED[:, 0]).all()


def test_an_edf_with_decimals_in_its_digital_range_and_colons_in_its_time(tmp_path):
    path = patched(write_edf(tmp_path / "a.edf", eeg()), b"-32768  ", b"-32768.0")
    found = read_channels(patched(path, b"10.00.00", b"10:00:00"))
    np.testing.assert_allclose(found.table, 1e-7 * STORED, atol=1e-15)
    write_channels(found, tmp_path / "b.edf")
    assert found.raw.info["meas_date"].hour == 10
    assert (tmp_path / "b.edf").read_bytes() == path.read_bytes()


def test_a_pause_in_a_file_that_calls_itself_continuous(tmp_path):
    path = write_edf(tmp_path / "a.edf", eeg(), 1, [0, 1.01, 20, 21], [(20.5, 0, b"late")])
    found = read_channels(patched(path, b"EDF+D", b"EDF+C"))
    assert found.pauses == {200: 18} and events_of(found.raw) == [(250, 0, "late", ())]


def test_an_event_beside_a_pause_lies_on_its_nearest_sample(tmp_path):
    events = [(1.5, 0.5, b"a"), (1.998, 0, b"b"), (9.9, 0, b"c")]
    found = read_channels(write_edf(tmp_path / "a.edf", eeg(), 1, [0, 1, 10, 11], events))
    assert [event[:2] for event in events_of(found.raw)] == [(150, 50), (199, 0), (200, 0)]


def test_a_late_first_record_keeps_its_time_as_bdf(tmp_path):
    found = read_channels(write_edf(tmp_path / "a.edf", eeg(), 1, [5.25, 6.25, 20, 21]))
    write_channels(found, tmp_path / "b.bdf")
    start = read_channels(tmp_path / "b.bdf").raw.info["meas_date"]
    assert f"{start:%T.%f}" == "10:00:05.250000"


def test_the_amplifiers_bits_of_a_bdf_plus_are_not_lost_in_silence(tmp_path):
    whole = (-(2**23), 2**23 - 1)
    status = Signal("Status", np.full((4, 100), 0x100005), "Boolean", whole, whole)
    found = read_channels(write_edf(tmp_path / "a.bdf", [*eeg(), status], 1, range(4)))
    with pytest.warns(NicaWarning, match="the bits of 'Status'"):
        write_channels(found, tmp_path / "b.edf")


def test_names_that_a_format_cannot_hold_are_named(tmp_path):
    found = read_channels(raw_of(["Ö1", "Left mastoid electrode"]))
    with pytest.warns(NicaWarning, match="'Ö1', 'Left mastoid electrode' are changed"):
        write_channels(found, tmp_path / "a.edf")
    assert edfio.read_edf(tmp_path / "a.edf").labels == ("O1", "Left mastoid ele")
    with pytest.warns(NicaWarning, match="loses the channels' names"):
        write_channels(found, tmp_path / "a.wav")


@pytest.mark.parametrize(
    "old, new", [(b"=a.", b"=$b."), (b"=a.", b"=before."), (b"Codepage=UTF-8\n", b"")]
)
def test_brainvision_with_a_placeholder_a_stale_name_or_no_code_page(old, new, tmp_path):
    markers = ["New Segment,,1,1,0,20200000100000000000", "Comment,x,7,1,0"]  # A date with no day.
    source = patched(write_brainvision(tmp_path / "a.vhdr", STORED, markers), old, new)
    assert not read_channels(source).units
    back = mne.io.read_raw(negated(source, tmp_path / "b.vhdr"), verbose="error")
    np.testing.assert_allclose(back.get_data().T, 0.5e-6 * STORED * [-1, 1])
    assert back.annotations.onset.tolist() == [0.06]


@pytest.mark.parametrize(
    "old, new, cause",
    [
        (b"INT_16\n", b"INT_16\nUseBigEndianOrder=YES\n", "UseBigEndianOrder=YES"),
        (b"DataFormat", b"DataType=FREQUENCYDOMAIN\nDataFormat", "FREQUENCYDOMAIN"),
        (b"DataPoints=400", b"DataPoints=500", "fewer samples than its header promises"),
        (b"=a.eeg", b"=gone.dat", "there is no gone.dat"),
    ],
)
def test_brainvision_that_mne_would_misread_is_refused(old, new, cause, tmp_path):
    path = write_brainvision(tmp_path / "a.vhdr", STORED, by_channel=True)
    with pytest.raises(NicaError, match=cause):
        read_channels(patched(path, old, new))


def test_a_fif_with_active_shielding_and_a_skip_comes_back(tmp_path):
    raw = raw_of(["Cz", "Pz"]).set_annotations(mne.Annotations([2], [1], ["BAD_ACQ_SKIP"]))
    with raw.info._unlock():
        raw.info["maxshield"] = True
    raw.save(source := tmp_path / "a.fif", verbose="error")
    paths = source, negated(source, tmp_path / "b.fif")
    old, new = (mne.io.read_raw(path, allow_maxshield=True, verbose="error") for path in paths)
    assert new.info["maxshield"] and new.annotations == old.annotations


def test_events_too_late_for_fifs_precision_are_named(tmp_path):
    raw = mne.io.RawArray(SOUND.T, mne.create_info(2, 512), 512 * 36_000, verbose="error")
    raw.set_annotations(mne.Annotations([1 / 512], [0], ["late"]))
    with pytest.warns(NicaWarning, match="move by 1.0 sample"):
        write_channels(read_channels(raw), tmp_path / "a.fif")


def test_matlabs_rate_and_names_come_from_the_signals_own_struct(tmp_path):
    first = {"x": SOUND, "fs": 500, "labels": np.array(["Cz", "Pz"], object)}
    second = {"x": SOUND, "fs": 1000, "labels": np.array(["Jaw ", "Neck"]), "z": [[1 + 2j, 3]]}
    savemat(source := tmp_path / "a.mat", {"fs": 1, "eeg": first, "emg": second})
    found = read_channels(source, "emg.x")
    assert (found.rate, found.names) == (1000, ["Jaw", "Neck"])
    back = loadmat(negated(source, tmp_path / "b.mat", variable="emg.x"))["emg"][0, 0]
    assert back["z"].tolist() == [[1 + 2j, 3]] and (back["x"] == SOUND * [-1, 1]).all()


def test_vectors_that_are_passed_over_for_a_matrix_are_named(tmp_path):
    savemat(tmp_path / "a.mat", {"x": SOUND, "a": SOUND[:99, 0], "b": SOUND[:99, 1]})
    with pytest.warns(NicaWarning, match="took 'x', and not 'a', 'b'"):
        read_channels(tmp_path / "a.mat")


@pytest.mark.parametrize("container", ["RF64", "NIST", "AU", "CAF", "OGG"])
def test_another_container_under_the_name_wav(container, tmp_path):
    soundfile.write(source := tmp_path / "a.wav", SOUND, 8000, format=container)
    back = soundfile.read(negated(source, tmp_path / "b.wav"))[0]
    assert (back == soundfile.read(source)[0] * [-1, 1]).all()


@pytest.mark.parametrize("container", ["RF64", "NIST", "W64", "AU", "CAF", "VOC"])
def test_any_container_that_is_cut_off_is_refused(container, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SOUND, 8000, format=container)
    read_channels(path)
    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(NicaError, match="header promises"):
        read_channels(path)


def test_a_flac_keeps_its_id3_tag(tmp_path):
    soundfile.write(source := tmp_path / "a.flac", SOUND, 8000)
    tag = b"ID3\3\0\0\0\0\1\2" + b"TIT2\0\0\0\4\0\0\0Ann".ljust(130, b"\0")
    source.write_bytes(tag + source.read_bytes())
    target = negated(source, tmp_path / "b.flac")
    assert target.read_bytes().startswith(tag + b"fLaC")
    assert (soundfile.read(target)[0] == SOUND * [-1, 1]).all()


def test_a_wavs_cue_points_are_not_lost_in_silence(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SOUND, 8000)
    wav = path.read_bytes() + b"cue " + struct.pack("<4I4s3I", 28, 1, 1, 99, b"data", 0, 0, 99)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(wav) - 8) + wav[8:])
    with pytest.warns(NicaWarning, match="loses its markers"):
        write_channels(read_channels(path), tmp_path / "b.flac")
