"""`clean`, the high-pass, and rows that differ from the fitted ones."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_files import Signal, write_edf
from small_runs import nica

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.fitted import reading, references
from nica_lightning.io.signals import stream
from nica_lightning.metrics.mcc import correlations, mcc

mne, soundfile = pytest.importorskip("mne"), pytest.importorskip("soundfile")
from made_eeg import BAD, BLINK_LOADINGS, BLINKS, BRAIN, SCALP, made_eeg  # noqa: E402

QUICK = ["fit", "--config", "table.yaml", "--model.prior", "laplace"]
QUICK += ["--trainer.enable_progress_bar", "false"]
RNG = np.random.default_rng(0)
SOURCES, MIXING = RNG.laplace(size=(2000, 2)), np.array([[3, 1], [1, -1], [2, 0.5], [-1, 1.0]])
NOISY = SOURCES @ MIXING.T + 0.2 * RNG.normal(size=(2000, 4)) + [10, 20, 30, 40]
BENT = np.arcsinh(2 * SOURCES @ MIXING[:2].T)


def fit(path, run, *more):
    nica([*QUICK, "--data.path", path, "--run_dir", run, *more])
    return run


@pytest.fixture(scope="module")
def eeg(tmp_path_factory):
    """A folder with `in_raw.fif`, whose channels drift, and its `run`."""
    folder, raw = tmp_path_factory.mktemp("eeg"), made_eeg()
    raw[:9] = raw.get_data()[:9] + 1e-4 * np.outer(np.arange(9), np.linspace(1, 2, 3000))
    raw.save(folder / "in_raw.fif", fmt="double", verbose="error")
    fit(folder / "in_raw.fif", folder / "run", "--data.highpass", 0.3, "--model.max_depth", 0)
    return folder


@pytest.fixture(scope="module")
def reduced():
    return NonlinearICA(2, prior="laplace", max_depth=0, random_state=0).fit(NOISY)


def read(path):
    return mne.io.read_raw(path, verbose="error")


def test_blinks_go_and_all_else_stays(eeg):
    clean = ["clean", eeg / "run", eeg / "in_raw.fif", "--output", eeg / "out.fif"]
    said = nica([*clean, "--drop_like", "veog"])
    assert re.search(r"Like 'VEOG': dropped s\d \(r = -(0\.9\d|1\.00)\)\. The next, s\d", said)
    before, after = read(eeg / "in_raw.fif"), read(eeg / "out.fif")
    assert (after.get_data()[9:] == before.get_data()[9:]).all()
    assert after.annotations == before.annotations and after.info["bads"] == ["T7"]
    assert after.get_montage() == before.get_montage() and after.first_samp == 250
    fast = np.delete(np.diff(after.get_data()[:9].T - BRAIN, axis=0), range(1499, 1700), axis=0)
    blinks = np.outer(np.diff(BLINKS), BLINK_LOADINGS)
    assert np.linalg.norm(fast) < 0.2 * np.linalg.norm(blinks)
    nica(clean)
    assert (read(eeg / "out.fif").get_data() == before.get_data()).all()


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_python_drops_like_a_channel_in_silence(eeg, capsys):
    fitted, raw = load(eeg / "run"), read(eeg / "in_raw.fif")
    (blink,) = fitted.likenesses(fitted.read_whole(raw), "veog")[0].followers
    assert abs(np.corrcoef(fitted.transform(raw).iloc[:1400, blink], BLINKS[:1400])[0, 1]) > 0.9
    expected = fitted.clean(raw, blink).get_data()
    assert (fitted.clean(raw, drop_like=["VEOG"]).get_data() == expected).all()
    frame = pd.DataFrame(raw.get_data().T[:1400], columns=raw.ch_names)
    assert fitted.clean(frame, drop_like="VEOG").equals(fitted.clean(frame, blink))
    with pytest.warns(NicaWarning, match="No source follows 'T7'"):
        assert (fitted.clean(raw, drop_like="T7").get_data() == raw.get_data()).all()
    assert not capsys.readouterr().out


def test_a_reference_at_another_rate_is_followed(eeg, tmp_path):
    scalp = np.rint(1e7 * (BRAIN + np.outer(BLINKS, BLINK_LOADINGS))).T.reshape(9, 30, -1)
    for eye in (BLINKS[::4], BLINKS.repeat(3)):
        signals = [*map(Signal, SCALP, scalp), Signal("EOG", np.rint(99 * eye).reshape(30, -1))]
        source = write_edf(tmp_path / "in.edf", signals)
        said = nica(
            ["clean", eeg / "run", source, "--drop_like=EOG", "--output", tmp_path / "a.edf"]
        )
        assert re.search(r"dropped s\d \(r = .(0\.9|1\.0)", said)


@pytest.mark.parametrize(
    "command, suffix",
    [
        ("transform", ".parquet"),
        ("reconstruct --drop s1", ".npy"),
        ("clean --drop_like VEOG", ".csv"),
    ],
)
def test_pieces_give_what_the_whole_does(command, suffix, eeg, tmp_path, monkeypatch):
    raw = read(eeg / "in_raw.fif")
    mne.concatenate_raws([raw.copy() for _ in range(3)]).save(tmp_path / "in.fif", verbose="error")
    (name, *options), results = command.split(), []
    for output in (tmp_path / f"whole{suffix}", tmp_path / f"pieces{suffix}"):
        nica([name, eeg / "run", tmp_path / "in.fif", *options, "--output", output])
        load_table = {".parquet": pd.read_parquet, ".npy": np.load, ".csv": pd.read_csv}[suffix]
        results.append(np.array(load_table(output)))
        monkeypatch.setattr(stream, "PIECE_VALUES", 12 * 700)
        monkeypatch.setattr(reading, "EXCERPT_VALUES", 12 * 4000)
    difference = results[1] - results[0]
    if name == "clean":  # The sources' median is now that of an excerpt.
        assert np.abs(difference).max() < 0.1 * results[0][:, 1:10].std()
        difference -= difference[0]
    assert len(difference) == 9000 and (np.abs(difference) <= 1e-7 * results[0].std(0)).all()


def test_what_cannot_be_dropped_is_named(eeg, capsys):
    clean = ["clean", eeg / "run", eeg / "in_raw.fif", "--output", eeg / "other.edf"]
    nica([*clean, "--drop_like", "T7"])
    assert "No source follows 'T7'" in capsys.readouterr().err
    for more, cause in [
        (["--drop_like", "EOG"], "no channel 'EOG'. It has 'Fp1'"),
        (["--drop", "s1", "--drop", "s10"], "no source 's10'"),
        (["--output", eeg / "in_raw.fif"], "would overwrite the input"),
        (["--output", eeg / "out.mp3"], ".csv"),
    ]:
        with pytest.raises(SystemExit):
            nica([*clean, *more])
        assert cause in capsys.readouterr().err


def test_sources_keep_the_recordings_clock_and_the_report_shows_it(eeg):
    nica(["transform", eeg / "run", eeg / "in_raw.fif", "--output", eeg / "sources.fif"])
    raw, table = read(eeg / "sources.fif"), pd.read_csv(eeg / "run/sources.csv", index_col="time")
    assert raw.annotations == read(eeg / "in_raw.fif").annotations and table.index[-1] == 29.99
    np.testing.assert_allclose(raw.get_data().T, table, atol=1e-4)
    page = (eeg / "run/report.html").read_text(encoding="utf-8")
    assert page.count('class="scalp"') == page.count(">Zoom<") == page.count("dB by Hz") == 9
    assert ">20 s<" in page and "at 100 Hz" in page and "high-passed at 0.3 Hz" in page
    assert re.search(r"Strongest at <bdi>Fp[12]</bdi>, <bdi>Fp[12]</bdi>", page)
    nica(["report", eeg / "run"])
    assert (eeg / "run/report.html").read_text(encoding="utf-8") == page


@pytest.mark.parametrize("depth", [0, 1])
def test_after_a_highpass_no_offset_changes_the_answer(depth, tmp_path):
    np.save(tmp_path / "x.npy", BENT + np.linspace(0, 9, 2000)[:, None])
    options = ["--data.highpass", 0.5, "--data.rate", 100, "--model.max_depth", depth]
    fitted = load(fit(tmp_path / "x.npy", tmp_path / "run", *options))
    assert fitted.model.summary()["depth"] == depth
    assert mcc(fitted.transform(BENT + 500).to_numpy(), SOURCES) > (0.95 if depth else 0.7)
    offsets = np.array([400, -300])
    cleaned = fitted.clean(BENT, ["s1"])
    np.testing.assert_allclose(fitted.clean(BENT + offsets, ["s1"]) - offsets, cleaned, atol=1e-8)
    assert fitted.transform(cleaned)["s1"].std() < 0.15 * fitted.transform(BENT)["s1"].std()
    with pytest.warns(NicaWarning, match="rebuilds the high-passed copy"):
        assert fitted.reconstruct(BENT + offsets).mean().abs().max() < 0.01


@pytest.mark.parametrize(
    "options, cause", [([], "--data.rate"), (["--data.rate", 2], "below half the rate")]
)
def test_a_highpass_needs_a_rate_above_twice_its_own(options, cause, tmp_path, capsys):
    np.save(tmp_path / "x.npy", BENT)
    with pytest.raises(SystemExit):
        fit(tmp_path / "x.npy", tmp_path / "run", "--data.highpass", 1, *options)
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_mixed_sound_becomes_one_wav_of_sources(tmp_path):
    soundfile.write(tmp_path / "in.wav", SOURCES @ MIXING[:2].T / 40, 8000)
    run = fit(tmp_path / "in.wav", tmp_path / "run", "--model.max_depth", 0)
    nica(["transform", run, tmp_path / "in.wav", "--output", tmp_path / "a.wav"])
    nica(["predict", "--ckpt_path", run, "--output", tmp_path / "b.flac"])
    for name in ("a.wav", "b.flac"):
        sources, rate = soundfile.read(tmp_path / name)
        assert rate == 8000 and mcc(sources, SOURCES) > 0.995
        np.testing.assert_allclose(np.abs(sources).max(0), 0.9, atol=1e-6)


def test_clean_keeps_the_noise_that_reconstruct_loses(reduced):
    assert (reduced.clean(NOISY) == NOISY).all()
    assert (reduced.reconstruct(NOISY) - NOISY).std() > 0.1
    j = int(np.abs(correlations(reduced.transform(NOISY), SOURCES))[0].argmax())
    removed = NOISY - reduced.clean(NOISY, [j])
    assert np.linalg.matrix_rank(removed, tol=1e-6) == 1
    assert (removed - np.outer(SOURCES[:, 0], MIXING[:, 0])).std() < 0.06 * removed.std()
    assert (reduced.clean(NOISY, f"s{j + 1}") == NOISY - removed).all()
    for wrong in (2, -1, True, "s0", 0.0):
        with pytest.raises(NicaError, match="There is no source"):
            reduced.clean(NOISY, [wrong])


def test_a_tables_other_columns_stay_and_can_be_the_reference(tmp_path):
    days = pd.date_range("2020-01-01", periods=2000, name="day")
    table = pd.DataFrame(NOISY, days, [*"abcd"]).assign(site="=x", count=7, eye=SOURCES[:, 1])
    table = table[["count", "a", "site", "b", "c", "eye", "d"]]
    table.iloc[5, 1] = np.nan
    table.to_parquet(tmp_path / "in.parquet")
    options = ["--data.columns", "d,c,b,a", "--model.n_components", 2, "--model.max_depth", 0]
    run = fit(tmp_path / "in.parquet", tmp_path / "run", *options)
    output = ["--output", tmp_path / "out.parquet"]
    nica(["clean", run, tmp_path / "in.parquet", "--drop_like", "eye", *output])
    cleaned = pd.read_parquet(tmp_path / "out.parquet").set_index("day")
    assert list(cleaned) == list(table) and cleaned["count"].dtype.kind == "i"
    assert (cleaned[["count", "site", "eye"]] == table[["count", "site", "eye"]]).all(axis=None)
    assert cleaned.isna().equals(table.isna())
    assert abs(cleaned["b"].corr(table["eye"])) < 0.1 < 0.6 < abs(table["b"].corr(table["eye"]))
    pd.testing.assert_frame_equal(load(run).clean(table), table)


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_a_column_that_was_constant_is_named_and_passed_through(tmp_path):
    x = pd.DataFrame({"a": BENT[:, 0], "valve": 2.5, "b": BENT[:, 1]})
    ica = NonlinearICA(prior="laplace", max_depth=1, random_state=0).fit(x)
    ica.save(tmp_path)
    later = x.assign(valve=np.arange(2000.0))
    for model in (ica, load(tmp_path)):
        for method in (model.reconstruct, model.clean):
            with pytest.warns(NicaWarning, match="'valve' were constant"):
                assert (method(later, ["s1"])["valve"] == later["valve"]).all()


def test_a_mask_is_a_gap(reduced, tmp_path):
    coded = NOISY.copy()
    coded[::7, 2] = -9999
    masked = np.ma.masked_equal(coded, -9999)
    with pytest.warns(NicaWarning, match="286 cell.* are gaps"):
        ica = NonlinearICA(2, prior="laplace", max_depth=0, random_state=0).fit(masked)
    ica.save(tmp_path)
    for sources in (ica.transform(masked), load(tmp_path).transform(masked).to_numpy()):
        assert mcc(sources, ica.transform(NOISY)) > 0.99
    assert np.isnan(reduced.inverse_transform(np.ma.masked_less([[1.0, -1.0]], 0))).all()


@pytest.mark.filterwarnings("error::nica_lightning._support.errors.NicaWarning")
def test_rows_far_outside_the_fitted_range_are_named_and_others_are_not(reduced, tmp_path):
    reduced.save(tmp_path)
    fresh = np.random.default_rng(1).laplace(size=(50_000, 2)) @ MIXING.T + [10, 20, 30, 40]
    reduced.transform(fresh)
    fresh[8, 1] = 1000
    for use in (reduced.transform, reduced.score_samples, reduced.clean, load(tmp_path).transform):
        with pytest.warns(NicaWarning, match=r"1 of 50,000 rows lie far.*Row 9 has 1000 in 'x2'"):
            use(fresh)
    with pytest.warns(NicaWarning, match="far outside the fitted range, in 'x4'"):
        reduced.transform(NOISY + np.array([0, 0, 0, 15]))


def test_a_run_of_the_first_release_cleans_and_notices_an_offset():
    fitted = load(Path(__file__).parent / "fixtures/v0_1/finished/flow")
    rows = fitted.sample(50, seed=0)
    np.testing.assert_allclose(fitted.clean(rows, "s1"), fitted.reconstruct(rows, "s1"), atol=1e-7)
    with pytest.warns(NicaWarning, match="50 of 50 rows lie far outside"):
        fitted.transform(rows + 100)


def test_unfiltered_rows_through_a_model_of_filtered_ones(shared, tmp_path, capsys):
    run = fit(shared / "awkward/filtered.csv", tmp_path / "run", "--model.max_depth", 1)
    for name, warned in (("filtered", False), ("unfiltered", True)):
        nica(["transform", run, shared / f"awkward/{name}.csv", "--output", tmp_path / "s.csv"])
        assert ("2,000 of 2,000 rows lie far outside" in capsys.readouterr().err) == warned


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_the_estimator_takes_and_gives_a_raw(tmp_path):
    raw = made_eeg()
    before = raw.get_data()
    ica = NonlinearICA(prior="laplace", max_depth=0, random_state=0).fit(raw)
    assert list(ica.feature_names_in_) == SCALP
    sources = np.delete(ica.transform(raw), BAD, axis=0)
    blink = np.abs(correlations(sources, np.delete(BLINKS, BAD)[:, None]))[0]
    cleaned = ica.clean(raw.copy().reorder_channels(raw.ch_names[::-1]), [blink.argmax()])
    left = np.delete(cleaned.get_data(SCALP).T - BRAIN, BAD, axis=0)
    assert blink.max() > 0.99 and left.std(0).max() < 0.05 * before[0].std()
    assert cleaned.annotations == raw.annotations and (raw.get_data() == before).all()
    ica.save(tmp_path, raw)
    assert (
        load(tmp_path).clean(raw, [blink.argmax()]).get_data(SCALP) == cleaned.get_data(SCALP)
    ).all()
    assert json.loads((tmp_path / "summary.json").read_text())["rate"] == 100


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=8))
def test_a_source_is_dropped_only_with_every_stronger_one(values):
    sizes = np.abs(values)
    dropped = references.strongest(np.array(values))
    assert all(sizes[j] >= max(np.delete(sizes, dropped), default=0) for j in dropped)
    assert set(np.flatnonzero(sizes >= 0.4)) <= set(dropped) <= set(np.flatnonzero(sizes >= 0.2))


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_a_code_that_the_fit_found_is_a_gap_in_new_rows_and_for_the_filter(tmp_path):
    coded = BENT.copy()
    coded[::9, 1] = -9999
    np.save(tmp_path / "x.npy", coded)
    options = ["--data.highpass", 0.5, "--data.rate", 100, "--model.max_depth", 0]
    fitted = load(fit(tmp_path / "x.npy", tmp_path / "run", *options))
    ica = NonlinearICA(prior="laplace", max_depth=0, random_state=0).fit(coded)
    for model in (fitted, ica):
        sources, whole = (
            np.array(model.transform(coded[:900])),
            np.array(model.transform(BENT[:900])),
        )
        assert np.abs(sources[::9]).max() < np.abs(whole).max()
        others = np.arange(900) % 9 > 0
        assert np.std((sources - whole)[others]) < 0.1 * whole.std()


def test_new_input_is_read_by_its_own_options_and_not_cut_by_the_runs(tmp_path):
    text = pd.DataFrame(BENT, columns=["ä", "b"]).to_csv(index=False)
    (tmp_path / "own.csv").write_text(text, encoding="utf-8")
    (tmp_path / "plain.csv").write_text(text, encoding="utf-8")
    (tmp_path / "excel.csv").write_text(text, encoding="cp1252")
    options = ["--data.max_rows", 500, "--model.max_depth", 0]
    run, output = fit(tmp_path / "own.csv", tmp_path / "run", *options), tmp_path / "out.csv"
    for name, more in (("plain", []), ("excel", ["--data.encoding", "cp1252"])):
        nica(["clean", run, tmp_path / f"{name}.csv", "--output", output, *more])
        np.testing.assert_allclose(pd.read_csv(output)[["ä", "b"]], BENT)


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_one_source_goes_to_mne_too(tmp_path):
    raw = made_eeg().pick(SCALP)
    ours = NonlinearICA(1, prior="laplace", max_depth=0, random_state=0).fit(raw)
    ours.to_mne(raw.info).save(tmp_path / "one-ica.fif")
    theirs = mne.preprocessing.read_ica(tmp_path / "one-ica.fif").apply(raw.copy(), exclude=[0])
    np.testing.assert_allclose(theirs.get_data(), ours.clean(raw, [0]).get_data(), atol=1e-9)
