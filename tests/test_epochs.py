"""Epochs, and several recordings with a break between them."""

from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat, savemat

from nica_lightning import NonlinearICA, load
from nica_lightning._support.errors import NicaError
from nica_lightning._support.paths import expanded, short_names
from nica_lightning.cli import main
from nica_lightning.data.table import Table
from nica_lightning.io.signals import read_channels, write_channels
from nica_lightning.metrics.mcc import mcc

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
NAMES = ["Fz", "Cz", "Pz", "Oz"]
LINEAR = {"max_depth": 0, "random_state": 0}


@pytest.fixture(autouse=True)
def quiet_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        yield


@pytest.fixture(scope="module")
def raw():
    rng = np.random.default_rng(0)
    values = 1e-5 * rng.normal(size=(4, 4)) @ rng.laplace(size=(4, 3000))
    return mne.io.RawArray(values, mne.create_info(NAMES, 100, "eeg"), verbose="error")


@pytest.fixture
def epochs(raw):
    events = np.column_stack([np.arange(20, 2900, 100), np.zeros(29, int), 1 + np.arange(29) % 2])
    facts = pd.DataFrame({"answer": np.arange(29)})
    kinds = {"left": 1, "right": 2}
    return mne.Epochs(raw, events, kinds, -0.2, 0.79, None, metadata=facts, preload=True)


@pytest.fixture(scope="module")
def continuous(raw):
    return NonlinearICA(**LINEAR).fit(raw)


@pytest.fixture
def runs(raw):
    return [raw.copy().crop(start, start + 10 - 0.01) for start in (0, 10, 20)]


def test_every_form_gives_the_continuous_sources_and_comes_back_as_it_was(
    raw, epochs, runs, continuous
):
    arrays = [run.get_data().T for run in runs]
    for given in (epochs, epochs.get_data(), runs, arrays):
        ica = NonlinearICA(**LINEAR).fit(given)
        rows = raw if hasattr(ica, "feature_names_in_") else raw.get_data().T
        assert mcc(ica.transform(rows), continuous.transform(raw)) > 0.995
        cleaned = ica.clean(given, "s1")
        assert type(cleaned) is type(given)
        assert len(cleaned) == len(given)
        before, after = ica.transform(given), ica.transform(cleaned)
        assert after[:, 1:] == pytest.approx(before[:, 1:], abs=1e-6)
        assert np.ptp(after[:, 0]) < 1e-6


def test_an_array_of_epochs_keeps_its_shape_and_may_have_a_label_for_each(epochs):
    x = epochs.get_data()
    ica = NonlinearICA(**LINEAR).fit(x, condition=epochs.events[:, 2])
    assert ica.summary_["dynamics"] == ["labels"]
    assert ica.reconstruct(x) == pytest.approx(x, abs=1e-12)
    assert ica.transform(x)[100:200] == pytest.approx(ica.transform(x[1].T))


def with_samples_beside(name):
    variables = loadmat(name)
    variables["data"].astype("<f4").ravel(order="F").tofile(Path(name).with_suffix(".fdt"))
    variables = {key: value for key, value in variables.items() if not key.startswith("__")}
    savemat(name, variables | {"data": Path(name).with_suffix(".fdt").name})


@pytest.mark.parametrize("name", ["a-epo.fif", "a.set", "beside.set"])
def test_an_epoched_file_is_cleaned_in_its_own_format(name, epochs, continuous):
    epochs.save(name) if name.endswith("fif") else epochs.export(name)
    if name == "beside.set":
        with_samples_beside(name)
    continuous.save("run")
    main(["clean", "run", name, "--drop", "s1", "--output", "out/"])
    read = mne.read_epochs if name.endswith("fif") else mne.read_epochs_eeglab
    before, after = read(name), read(f"out/{name}")
    assert after.get_data() == pytest.approx(continuous.clean(epochs, "s1").get_data(), abs=1e-10)
    assert np.array_equal(after.events, before.events)
    assert (after.event_id, after.tmin) == (before.event_id, before.tmin)
    assert before.metadata is None or after.metadata.equals(before.metadata)
    data = Table(name)
    data.setup()
    assert data.observations.breaks.tolist() == list(range(100, 2900, 100))
    assert data.observations.labels[100] == (1, -0.2)


def test_files_are_fitted_together_and_cleaned_apart(runs, capsys):
    for number, run, offset in zip((1, 2, 10), runs, (0, 0.01, -0.02), strict=True):
        stream = read_channels(run)
        write_channels(stream.with_values(NAMES, run.get_data().T + offset), f"run{number}.edf")
    names = ["run1.edf", "run2.edf", "run10.edf"]
    main(["fit", "--config=eeg.yaml", "--data.path=run*.edf", "--run_dir=run"])
    sources = pd.read_csv("run/sources.csv")
    assert sources["file"].tolist() == np.repeat(names, 1000).tolist()
    assert sources["time"][1000] == 0
    assert sources.filter(regex="^s").abs().max().max() < 15  # No filter ran across a jump.
    main(["transform", "run", *names, "--output", "all.csv"])
    pd.testing.assert_frame_equal(pd.read_csv("all.csv"), sources)
    assert load("run").transform(names).to_numpy() == pytest.approx(sources.iloc[:, 2:].to_numpy())

    main(["clean", "run", "run*.edf", "--drop", "s1", "--output", "*_clean.edf"])
    main(["clean", "run", "run2.edf", "--drop", "s1", "--output", "alone.edf"])
    assert Path("run2_clean.edf").read_bytes() == Path("alone.edf").read_bytes()
    assert [Path(path).name for path in load("run").data["init_args"]["path"]] == names
    for output, message in (("one.edf", "a file of its own"), (".", "would overwrite the input")):
        with pytest.raises(SystemExit):
            main(["clean", "run", *names, "--drop", "s1", "--output", output])
        assert message in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["clean", "run", "alone.edf", "--drop", "s1", "--output", "run10.edf"])
    assert "the run's data" in capsys.readouterr().err


def test_recordings_must_agree_in_rate_and_share_their_channels(runs):
    runs[1].info["bads"] = ["Pz"]
    with pytest.warns(UserWarning, match="Left 'Pz' out of the fit"):
        ica = NonlinearICA(**LINEAR).fit(runs)
    assert ica.feature_names_in_.tolist() == ["Fz", "Cz", "Oz"]
    with pytest.raises(NicaError, match="rate of 50 Hz"):
        ica.fit([runs[0], runs[2].resample(50)])
    with pytest.raises(NicaError, match="different columns"):
        ica.fit([np.ones((50, 3)), np.ones((50, 4))])


def test_paths_and_patterns():
    for name in ("s1/eeg.csv", "s2/eeg.csv", "a[1].csv", "a1.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert expanded("a[1].csv") == ["a[1].csv"]
    assert expanded('["a1.csv", "./a1.csv", "s*/*.csv"]') == ["a1.csv", "s1/eeg.csv", "s2/eeg.csv"]
    assert short_names(expanded("s*/*.csv")) == ["s1/eeg.csv", "s2/eeg.csv"]
    with pytest.raises(NicaError, match="no file that matches"):
        expanded("*.edf")


def test_a_share_of_the_variance_counts_as_in_mne():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 12)) * 0.7 ** np.arange(12) @ rng.laplace(size=(12, 2000))
    values[0] *= 15  # Channels of one kind share a unit, however much they differ.
    eeg = mne.io.RawArray(1e-6 * values, mne.create_info(12, 100, "eeg"))
    for share in (0.95, 0.999):
        expected = mne.preprocessing.ICA(share, method="picard").fit(eeg).n_components_
        assert NonlinearICA(share, **LINEAR).fit(eeg).n_components_ == expected


@pytest.mark.parametrize("config", ["table.yaml", "oct_table.yaml"])
@pytest.mark.parametrize(("given", "count"), [("1", 1), ("2", 2), ("0.999999", 4)])
def test_the_command_tells_a_count_from_a_share(config, given, count, raw):
    np.save("x.npy", raw.get_data().T[:300])
    options = ["--data.path=x.npy", "--model.max_depth=0", "--trainer.max_epochs=1", "--run_dir=r"]
    main(["fit", f"--config={config}", f"--model.n_components={given}", *options])
    assert pd.read_csv("r/sources.csv").shape == (300, count)


def test_shares_do_not_depend_on_units_that_differ():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(1000, 3)) @ rng.normal(size=(3, 8)) + rng.normal(0, 0.02, (1000, 8))
    z = x / x.std(0)
    plain, mixed = (
        NonlinearICA(0.99, **LINEAR).fit(each) for each in (z, z * 10.0 ** np.arange(8))
    )
    assert plain.n_components_ == mixed.n_components_ == 3
    shares = mixed.summary_["standardised_variance_ratio"]
    assert shares == pytest.approx(plain.explained_variance_ratio_, abs=0.01)
    mixed.save("run")
    assert f"{shares[0]:.1%} of the variance" in Path("run/report.html").read_text()


def test_a_clock_that_starts_again_in_each_table_is_no_signal(runs):
    tables = [np.column_stack([np.arange(1000) / 100, run.get_data().T]) for run in runs]
    ica = NonlinearICA(**LINEAR).fit(tables, condition=["a", "b", "a"])
    assert ica.n_components_ == 4
    assert np.array_equal(ica.clean(tables, "s1")[2][:, 0], tables[2][:, 0])


def test_tables_may_have_a_column_called_file(runs):
    for i, run in enumerate(runs):
        pd.DataFrame(run.get_data().T, columns=NAMES).assign(file="x").to_csv(
            f"t{i}.csv", index=False
        )
    main(["fit", "--config=table.yaml", "--data.path=t?.csv", "--model.max_depth=0", "--run_dir=r"])
    assert list(pd.read_csv("r/sources.csv"))[:3] == ["file_name", "file", "s1"]
