"""Pauses, channels that are no EEG, further formats, and files that are whole or absent."""

import numpy as np
import pandas as pd
import pytest
from made_files import Signal, write_brainvision, write_edf
from scipy.io import savemat
from scipy.sparse import csc_array

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.table import Table
from nica_lightning.io.signals import Channels, read_channels, write_channels
from nica_lightning.io.signals.filtering import highpassed

mne, soundfile = pytest.importorskip("mne"), pytest.importorskip("soundfile")
pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
NOISE = np.random.default_rng(0).integers(-99, 99, (8, 6, 200))
"""For each channel, six records."""
JUMPS = np.array([0, 0, 9000, 9000, 9000, -9000])[:, None]
SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 2))


def eeg(offsets=0):
    return [Signal(name, NOISE[j, :, :100] + offsets) for j, name in enumerate(["Cz", "Pz"])]


def paused(path):
    """100 Hz, with the offsets jumping at breaks before the rows 200 and 500."""
    if path.stem == "status":
        bits = np.full((6, 100), 0x900005 - 2**24)
        bits[[0, 2, 5]] += 2**16
        whole = (-(2**23), 2**23 - 1)
        return write_edf(path, [*eeg(JUMPS), Signal("Status", bits, "Boolean", whole, whole)])
    if path.suffix in (".edf", ".bdf"):
        events = [(13.25, 0.5, b"BAD_move"), (5, 0, "geöffnet".encode("latin-1"))]
        return write_edf(path, eeg(JUMPS), 1, [0.25, 1.25, 12.25, 13.25, 14.25, 15.75], events)
    stored = np.column_stack([each.digital.ravel() for each in eeg(JUMPS)]).astype("i2")
    starts = {1: "00250000", 201: "12250000", 501: "15750000"}
    markers = [f"New Segment,,{at},1,0,202001011000{time}" for at, time in starts.items()]
    return write_brainvision(path, stored, [*markers, "Comment,müde,9,1,0"], encoding="cp1252")


@pytest.mark.parametrize(
    "name, times",
    [*((f"a.{kind}", [12, 15.5]) for kind in ("edf", "bdf", "vhdr")), ("status.bdf", [2, 5])],
)
def test_a_pause_is_a_break_with_true_times_that_no_filter_crosses(name, times, tmp_path):
    data = Table(str(paused(tmp_path / name)), highpass=1)
    with pytest.warns(NicaWarning, match="2 pause"):
        data.setup()
    rows = data.observations
    assert rows.breaks.tolist() == [200, 500] and rows.labels[rows.breaks].tolist() == times
    assert np.abs(rows.values).max() < np.ptp(rows.recorded) / 50
    assert Table(data.path, skip_rows=200).read().breaks.tolist() == [300]


@pytest.mark.parametrize("suffix", [".edf", ".fif", ".set", ".vhdr"])
@pytest.mark.parametrize("name", ["a.bdf", "status.bdf"])
def test_a_break_is_still_one_in_another_format(name, suffix, tmp_path):
    write_channels(read_channels(paused(tmp_path / name)), tmp_path / f"b{suffix}")
    assert sorted(read_channels(tmp_path / f"b{suffix}").pauses) == [200, 500]


def test_events_after_a_pause_lie_on_their_own_samples(tmp_path):
    path = paused(tmp_path / "a.edf")
    assert np.flatnonzero(Table(str(path)).read().marked_bad).tolist() == list(range(300, 350))
    raw = read_channels(path).raw
    assert (raw.annotations[0]["onset"], raw.annotations[0]["description"]) == (
        pytest.approx(1.99, abs=0.005),
        "geöffnet",
    )
    assert raw.info["meas_date"].microsecond == 250_000


def test_an_edf_that_was_never_closed_is_read_and_written_with_its_count(tmp_path):
    path = write_edf(tmp_path / "a.edf", eeg(), count=-1)
    path.write_bytes(path.read_bytes().replace(b"3276.7  ", b"3276,7\0\0") + b"part")
    found = read_channels(path)
    np.testing.assert_allclose(found.table.T, mne.io.read_raw(path, verbose="error").get_data())
    write_channels(found, tmp_path / "b.edf")
    assert (tmp_path / "b.edf").read_bytes() == path.read_bytes()[:-4].replace(b"-1  ", b"6   ", 1)


@pytest.mark.parametrize(
    "others",
    [
        [("Oxygen", 100, "%"), ("Skin", 100, "degC"), ("Belt", 100, "")],
        [("DC1", 1, "mV"), ("DC2", 1, "mV"), ("DC3", 1, "mV")],
        [("Microphone", 200, "uV")],
        [("SpO2", 100, "uV"), ("Resp chest", 100, "mV")],
    ],
)
def test_a_channel_of_another_unit_rate_or_kind_is_not_eeg(others, tmp_path):
    more = [Signal(n, NOISE[2 + j, :, :size], unit) for j, (n, size, unit) in enumerate(others)]
    data = Table(str(write_edf(tmp_path / "a.edf", [*more, *eeg()])))
    with pytest.warns(NicaWarning, match=f"'{others[-1][0]}', of another kind, unit or rate"):
        rows = data.read()
    assert (rows.columns, rows.rate) == (["Cz", "Pz"], 100)
    np.testing.assert_allclose(rows.values[:, 0], 1e-7 * NOISE[0, :, :100].ravel(), atol=1e-15)
    data.fitted_columns = [others[0][0], "Cz", "Pz"]  # A run that has fitted it still gets it.
    assert data.read().columns == data.fitted_columns


def test_a_slow_channel_that_was_fitted_is_written_at_its_own_rate(tmp_path):
    slow = Signal("SpO2", NOISE[2, :, :3], "%")
    path = write_edf(tmp_path / "a.edf", [*eeg(), slow])
    found = read_channels(path).at_rate_of(["Cz", "SpO2"])
    theirs = mne.io.read_raw(path, preload=True, verbose="error").get_data()
    np.testing.assert_allclose(found.table.T, theirs, atol=1e-9)
    changed = found.with_values(["SpO2"], found.table[["SpO2"]].to_numpy() + 1)
    write_channels(changed, tmp_path / "b.edf")
    back = mne.io.read_raw(tmp_path / "b.edf", include=["SpO2"], verbose="error")
    np.testing.assert_allclose(back.get_data()[0], 0.1 * slow.digital.ravel() + 1, atol=1e-9)


def test_the_filtered_copy_is_the_same_mixture_even_at_a_pulse():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(3000, 3)) * [1, 1, 0.01]
    sources[[700, 701, 2100], 2] = 500
    mixing = np.array([[1, 0.3, 1], [0.5, 1, 0.01], [0.2, -1, 0.02]])
    unmixed = highpassed(sources @ mixing.T, 100, 1, None) @ np.linalg.inv(mixing).T
    np.testing.assert_allclose(unmixed, highpassed(sources, 100, 1, None), atol=1e-9)
    assert np.abs(np.delete(unmixed[:, 2], [700, 701, 2100])).max() < 0.2


@pytest.mark.parametrize(
    "variables, named",
    [
        ({"trials": NOISE[:3], "trialinfo": np.eye(4)}, "'trials', 'trialinfo'"),
        ({"a": SOUND[:, 0], "b": SOUND[:, 1], "gains": np.eye(2)}, "'gains', 'a,b'"),
        ({"trial": np.array([SOUND, SOUND[1:]], object), "info": np.eye(2)}, "'trial', 'info'"),
        ({"ecg": SOUND[:, 0], "gains": np.eye(2)}, "'gains', 'ecg'"),
        ({"leads": np.array([SOUND[:, 0], SOUND[1:, 1]], object), "a": np.eye(2)}, "'leads', 'a'"),
        ({"x": csc_array(SOUND), "info": np.eye(2)}, "'x', 'info'"),
    ],
)
def test_a_matlab_file_with_several_candidates_names_them(variables, named, tmp_path):
    savemat(tmp_path / "a.mat", variables)
    with pytest.raises(NicaError, match=f"{named}.*--data.sheet"):
        read_channels(tmp_path / "a.mat")


def test_chosen_vectors_and_trials_are_read(tmp_path):
    trials = NOISE[:3].transpose(0, 2, 1)
    savemat(tmp_path / "a.mat", {"a": SOUND[:, 0], "b": SOUND[:, 1], "trials": trials})
    assert (read_channels(tmp_path / "a.mat", "b,a").table == SOUND[:, ::-1]).all(axis=None)
    with pytest.warns(NicaWarning, match="6 trials of 200 samples in 3 channels"):
        rows = Table(str(tmp_path / "a.mat"), sheet="trials").read()
    assert (NOISE[:3].reshape(3, -1) == rows.values.T).all()
    assert rows.breaks.tolist() == [200, 400, 600, 800, 1000]


@pytest.mark.parametrize("suffix", [".ogg", ".mp3", ".aiff"])
def test_further_sound_formats_are_read(suffix, tmp_path):
    tones = 0.4 * np.sin(np.outer(np.arange(4000), [0.2, 0.3]))
    soundfile.write(tmp_path / f"a{suffix}", tones, 8000)
    rows = Table(str(tmp_path / f"a{suffix}")).read()
    assert rows.rate == 8000 and (rows.values - tones).std() < 0.05


@pytest.mark.parametrize("suffix", [".ogg", ".mp3"])
def test_lossy_sound_that_is_cut_off_is_named(suffix, tmp_path):
    soundfile.write(path := tmp_path / f"a{suffix}", np.tile(SOUND, (20, 1)), 8000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.warns(NicaWarning, match="seems to be cut off"):
        read_channels(path)


def test_a_flac_whose_header_gives_no_length_is_read(tmp_path):
    soundfile.write(tmp_path / "a.flac", SOUND, 8000)
    flac = bytearray((tmp_path / "a.flac").read_bytes())
    flac[22:26] = bytes(4)  # The count of samples in its stream info.
    (tmp_path / "b.flac").write_bytes(flac)
    np.testing.assert_allclose(read_channels(tmp_path / "b.flac").table, SOUND, atol=1e-4)


def test_gdf_is_read_with_its_units_rates_and_breaks(tmp_path):
    def field(kind, *values):
        return np.array(values, kind).tobytes()

    header = b"GDF 1.25".ljust(168) + b"2020010110000000" + field("<i8", 256 * 5) + bytes(44)
    header += field("<i8", 6) + field("<u4", 1, 1, 4) + field("S16", "Cz", "Pz", "A", "B")
    header += bytes(80 * 4) + field("S8", "uV", "uV", "mV", "uV")
    header += field("<f8", *[-100] * 4, *[100] * 4) + field("<i8", *[-100] * 4, *[100] * 4)
    header += bytes(80 * 4) + field("<u4", 100, 100, 100, 50, *[3] * 4) + bytes(32 * 4)
    records = np.hstack([*NOISE[:3, :, :100], NOISE[3, :, :50]]).astype("<i2")
    events = b"\1\x64\0\0" + field("<u4", 2, 1, 301) + field("<u2", 0x7FFE, 0x7FFE)  # New segments.
    (tmp_path / "a.gdf").write_bytes(header + records.tobytes() + events)
    with pytest.warns(NicaWarning, match="'B', of another kind"):
        rows = Table(str(tmp_path / "a.gdf")).read()
    assert rows.breaks.tolist() == [300]
    assert read_channels(tmp_path / "a.gdf").units == {"A": "mV"}  # MNE leaves it unscaled.
    np.testing.assert_allclose(
        rows.values.T[:2], 1e-6 * NOISE[:2, :, :100].reshape(2, -1), atol=1e-12
    )


def test_snirf_is_read(tmp_path):
    light = 1 + SOUND[:500]
    tags = {"SubjectID": "P7", "MeasurementDate": "2020-01-01", "MeasurementTime": "10:00:00Z"}
    tags |= {"LengthUnit": "m", "TimeUnit": "s", "FrequencyUnit": "Hz"}
    fields = {f"metaDataTags/{name}": np.array([text], "S") for name, text in tags.items()}
    fields |= {"data1/dataTimeSeries": light, "data1/time": np.arange(500) / 10}
    fields |= {"probe/wavelengths": [760.0, 850], "probe/sourcePos3D": [[0.0, 0.08, 0.05]]}
    fields |= {"probe/detectorPos3D": [[0.03, 0.08, 0.05]]}
    for j in (1, 2):
        indices = {"sourceIndex": 1, "detectorIndex": 1, "wavelengthIndex": j, "dataType": 1}
        fields |= {f"data1/measurementList{j}/{name}": [i] for name, i in indices.items()}
    with pytest.importorskip("h5py").File(tmp_path / "a.snirf", "w") as file:
        file.update({f"nirs/{name}": value for name, value in fields.items()})
    rows = Table(str(tmp_path / "a.snirf")).read()
    assert rows.rate == pytest.approx(10) and (rows.values == light).all()


@pytest.mark.parametrize("suffix, kind", [(".cnt", "CNT"), (".con", "KIT")])
def test_mnes_further_formats_reach_its_readers(suffix, kind, tmp_path):
    (tmp_path / f"a{suffix}").write_text("a,b\n1,2\n")
    with pytest.raises(NicaError, match=f"Cannot read a{suffix} as .*{kind}: (?!.*attribute)"):
        read_channels(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    "suffix",
    ".edf .bdf .fif .fif.gz .set .vhdr .mat .wav .flac .aiff .csv .parquet .npy .xlsx".split(),  # noqa: SIM905
)
def test_a_disk_that_fills_at_the_very_end_gives_an_error_and_no_file(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    new = Channels("The table", pd.DataFrame(SOUND[:1000]), 100)
    write_channels(new, tmp_path / f"a{suffix}")
    is_table = suffix in (".csv", ".parquet", ".npy", ".xlsx")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for source in [new] if is_table else [new, read_channels(tmp_path / f"a{suffix}")]:
        write_channels(source, tmp_path / "whole" / f"b{suffix}")
        size = max(path.stat().st_size for path in (tmp_path / "whole").iterdir())
        resource.setrlimit(resource.RLIMIT_FSIZE, (size - 20, limits[1]))
        try:
            with pytest.raises(NicaError, match="Cannot write"):
                write_channels(source, tmp_path / "full" / f"b{suffix}")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not list((tmp_path / "full").iterdir())
