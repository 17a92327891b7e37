"""What `clean` must leave alone in a table, and the options for reading its input."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_runs import nica

from nica_lightning import NonlinearICA, load

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
N = 400
X = pd.DataFrame(np.random.default_rng(0).laplace(size=(N, 2)) @ [[2, 1], [1, -1]], None, [*"ab"])
QUICK = [
    "--model.prior",
    "laplace",
    "--model.max_depth",
    0,
    "--trainer.enable_progress_bar",
    "false",
]
TEXTS = {
    "timestamp": [str(1_700_000_000_123_456_789 + i) for i in range(N)],
    "zip": "00123",
    "phone": "+4912345",
    "share": ["4%", "-3%"] * (N // 2),
    "seconds": "1700000000.123456789",
    "note": "NA x",
}
NUMBERS = {"id": str(2**53 + 1), "price": "1.50", "count": ["7", "NA"] * (N // 2)}


def fit(path, run, *more):
    nica(["fit", "--config", "table.yaml", *QUICK, "--data.path", path, "--run_dir", run, *more])
    return run


def text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    X.assign(a=X["a"].mask(X.index % 50 == 0, -9999)).to_csv(
        folder / "own.csv", index=False, encoding="utf-16"
    )
    return fit(folder / "own.csv", folder / "run", "--data.encoding", "utf-16")


def clean(run, source, name):
    nica(["clean", run, source, "--drop", "s1", "--output", source.with_name(name)])
    return source.with_name(name)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_the_other_columns_of_a_text_file_keep_their_text(run, name, tmp_path):
    given = X.assign(**TEXTS, **NUMBERS)
    given.to_csv(tmp_path / name, index=False)
    others = [*TEXTS, *NUMBERS]
    assert text(clean(run, tmp_path / name, "out.csv"))[others].equals(given[others])
    typed = pd.read_parquet(clean(run, tmp_path / name, "out.parquet"))
    assert (typed[[*TEXTS]] == given[[*TEXTS]]).all(axis=None)
    assert typed[[*NUMBERS]].astype(object).iloc[0].tolist() == [2**53 + 1, 1.5, 7]
    book = pd.read_excel(clean(run, tmp_path / name, "out.xlsx"), dtype=object)
    assert book[others].iloc[0].tolist() == [*given[[*TEXTS, "id"]].iloc[0], 1.5, 7]


def test_kept_cells_stay_in_their_rows_under_a_title_and_with_a_decimal_comma(run, tmp_path):
    lines = [f"{i + 1:02}.01.2024;{i},5;-{i},25;00{i};{i},10" for i in range(30)]
    lines = ["Report", "", "day;a;b;zip;price", *lines[:9], ";;;;", *lines[9:], "Total;1;1;1;1"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    found = text(clean(run, tmp_path / "in.csv", "out.csv"))[["day", "zip", "price"]]
    assert found.values.tolist() == [
        [f"{i + 1:02}.01.2024", f"00{i}", f"{i}.10"] for i in range(30)
    ]


def test_the_other_columns_of_a_parquet_file_keep_their_types(run, tmp_path):
    others = {
        "label": pa.array(["x"] * N),
        "id": pa.array([2**53 + 1, None] * (N // 2)),
        "flag": pa.array([True, False] * (N // 2)),
        "kind": pa.array(["1", "2"] * (N // 2)).dictionary_encode(),
        "zip": pa.array(["00123"] * N),
        "money": pa.array([Decimal("1.10")] * N),
        "small": pa.array([0.1] * N, pa.float32()),
    }
    pq.write_table(pa.table({**X.to_dict("list"), **others}), tmp_path / "in.parquet")
    found = pq.read_table(clean(run, tmp_path / "in.parquet", "out.parquet"))
    for name, column in others.items():
        assert repr(found[name].to_pylist()) == repr(column.to_pylist())
    assert pa.types.is_dictionary(found["kind"].type) and found["small"].type == pa.float32()


def test_a_missing_value_code_stays(run):
    own = run.with_name("own.csv")
    given = pd.read_csv(own, encoding="utf-16")
    ica = NonlinearICA(prior="laplace", max_depth=0, random_state=0).fit(given)
    from_file = pd.read_csv(clean(run, own, "out.csv"))
    for found in (from_file, load(run).clean(given, ["s1"]), ica.clean(given, ["s1"])):
        assert np.array_equal(found == -9999, given == -9999) and (given == -9999).any(axis=None)
        assert (found["a"] != given["a"]).mean() > 0.95


def test_a_frame_in_another_letter_case_or_without_rows_is_cleaned(run):
    fitted = load(run)
    upper = fitted.clean(X.rename(columns=str.upper), ["s1"])
    assert upper.equals(fitted.clean(X, ["s1"]).rename(columns=str.upper))
    assert fitted.clean(X.rename(columns=" {}".format), ["s1"]).shape == (N, 2)
    assert fitted.clean(X[:0], ["s1"]).shape == fitted.reconstruct(X[:0], ["s1"]).shape == (0, 2)


@pytest.mark.parametrize("command", ["transform", "reconstruct"])
def test_a_rate_that_is_given_reaches_the_output(run, command, tmp_path):
    soundfile = pytest.importorskip("soundfile")
    X.to_csv(tmp_path / "in.csv", index=False)
    nica([command, run, tmp_path / "in.csv", "--output", tmp_path / "x.wav", "--data.rate", 100])
    assert soundfile.info(tmp_path / "x.wav").samplerate == 100


def test_one_option_leaves_the_others_on_the_runs_own_file(run, tmp_path):
    output = ["--output", tmp_path / "s.csv"]
    assert "10 rows" in nica(
        ["transform", run, run.with_name("own.csv"), *output, "--data.max_rows", 10]
    )


def test_an_option_that_prices_do_not_have_is_refused(tmp_path, capsys):
    prices, run = tmp_path / "prices.csv", tmp_path / "run"
    np.exp(X.cumsum() / 100).set_axis(pd.bdate_range("2020", periods=N, name="Date")).to_csv(prices)
    nica(["fit", "--config", "stocks.yaml", *QUICK, "--data.path", prices, "--run_dir", run])
    for flag, value in (("--data.header", "true"), ("--data.rate", 1)):
        capsys.readouterr()
        with pytest.raises(SystemExit):
            nica(["transform", run, prices, "--output", tmp_path / "s.csv", flag, value])
        said = capsys.readouterr().err
        assert said.startswith(f"error: {flag} does not apply") and said.count("\n") == 1


def test_rank_that_is_lost_to_rounding_stays_lost_after_a_highpass(tmp_path):
    x = np.random.default_rng(0).laplace(size=(1000, 4))
    np.save(tmp_path / "x.npy", (x - x.mean(1, keepdims=True)).round(3))
    run = fit(tmp_path / "x.npy", tmp_path / "run", "--data.highpass", 1, "--data.rate", 100)
    assert load(run).transform(tmp_path / "x.npy").shape[1] == 3


def test_scoring_a_wide_run_does_not_advise_what_it_has(tmp_path, capsys):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", X @ rng.normal(size=(2, 30)) + 0.1 * rng.normal(size=(N, 30)))
    run = fit(tmp_path / "x.npy", tmp_path / "run", "--model.n_components", 2)
    nica(["test", "--ckpt_path", run])
    assert "n_components" not in capsys.readouterr().err
