"""The report, what it is drawn from, and cleaning."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid

from nica_lightning import NonlinearICA, load
from nica_lightning.cli import main
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.fitted import inspection
from nica_lightning.metrics.mcc import correlations
from nica_lightning.report import charts, reduction
from nica_lightning.report.sources import histograms
from nica_lightning.report.verdict import nonlinearity

NAMES = ["<script>document.title='run'</script>", '=1+1" onmouseover="x', "温度 $x^$ {{7*7}}"]
FILE = "<img src=x onerror=alert(1)>&.csv"
MIXING = np.array([[2.0, 1.0, 0.0], [-1.0, 0.5, 0.0], [0.3, 0.0, 100.0]])
SOURCES = np.random.default_rng(0).gamma(2, size=(3000, 3)) * [1, -1, 1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A judged run on a table with hostile names, a gap and a wild row."""
    folder = tmp_path_factory.mktemp("report")
    labels = pd.Index([f"=<b>{i}</b>" for i in range(1500)], name="@id")
    table = pd.DataFrame(Synthetic("A", 3, 1500).read().values, labels, NAMES)
    table.iloc[5, 0], table.iloc[9, 1] = np.nan, 1e9
    table.to_csv(folder / FILE)
    fit = ["fit", "--config", "table.yaml", "--model.max_depth", "1", "--model.prior", "laplace"]
    main([*fit, "--data.path", str(folder / FILE), "--run_dir", str(folder / "run")])
    main(["stability", str(folder / "run"), "--refits", "1"])
    return folder / "run"


@pytest.fixture(scope="module")
def linear():
    return NonlinearICA(prior="learned", max_depth=0, random_state=0).fit(SOURCES @ MIXING.T)


def test_in_a_browser_every_source_comes_first_and_names_stay_text(run):
    playwright = pytest.importorskip("playwright.sync_api")
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (chromium := next(filter(None, found), None)):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((run / "report.html").as_uri())
        assert len(requests) == 1 and not errors
        assert page.title() == f"Sources of {FILE}"
        assert page.locator("script, img, [onmouseover], .x b").count() == 0
        first = page.locator("h3").first
        assert first.inner_text().startswith("Which sources can be trusted?")
        tiles = page.locator("#overview .tile").all()
        assert [tile.get_attribute("href") for tile in tiles] == ["#s1", "#s2", "#s3"]
        assert all("reliable" in tile.inner_text() for tile in tiles)
        assert tiles[-1].bounding_box()["y"] < min(350, first.bounding_box()["y"])
        assert "Did nonlinearity help? Yes." in page.inner_text("#verdict")
        assert sorted(page.locator("#s1 .name").all_inner_texts()) == sorted(NAMES)
        assert page.locator("#maps figcaption").all_inner_texts() == NAMES
        assert "=<b>0</b>" in page.inner_text("#s1") and "off the chart" in page.inner_text(
            "#sources"
        )
        assert page.locator("#stability td .badge").count() == 3
        boxes = [path.bounding_box() for path in page.locator("path").all()]
        assert len(boxes) >= 18 and min(box["width"] for box in boxes) > 100
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_report_is_rebuilt_from_the_folder_alone(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "report.html").unlink()
    main(["report", str(copy / "checkpoints" / "best.ckpt")])
    assert (copy / "report.html").read_bytes() == (run / "report.html").read_bytes()
    (copy / "stability.json").write_text("{")
    with pytest.raises(SystemExit):
        main(["report", str(copy)])
    assert "stability.json is damaged" in capsys.readouterr().err
    assert (copy / "report.html").read_bytes() == (run / "report.html").read_bytes()


def test_a_report_of_images_shows_traversals_and_claims_no_likelihood(tmp_path):
    settings = "--data.n_samples 96 --data.image_size 16 --model.n_components 2"
    main(f"fit --config blobs.yaml {settings} --trainer.max_epochs 1 --run_dir {tmp_path}".split())
    main(["stability", str(tmp_path), "--refits", "1"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(r'id="traversals".*?src="data:image/png;base64,iVBOR', page, re.DOTALL)
    assert "no exact likelihood" in page and "Over time" not in page and "Histogram of s2" in page


@pytest.mark.parametrize(
    "summary, answer, why",
    [
        ({"depth": 1, "gain": 0.3, "helped": True}, "Yes.", "+0.300 ± 0.100"),
        ({"depth": 1, "gain": 0.1, "helped": False}, "No.", "over two standard errors"),
        ({"depth": 0, "gain": 0.3, "helped": False}, "No.", "kept a linear model"),
        ({"depth": 5, "normalised": False}, "Not measured.", "not normalised"),
        ({"depth": 1}, "Not measured.", "No rows were held out"),
        ({"depth": 1, "test_log_likelihood": 0}, "Not measured.", "nica stability"),
    ],
)
def test_nonlinearity_is_claimed_only_where_it_was_measured(summary, answer, why):
    if "gain" in summary:
        summary |= {"gain_over_linear": summary["gain"], "gain_over_linear_se": 0.1}
        summary |= {"nonlinearity_helped": summary["helped"]}
    finding = nonlinearity(summary)
    assert finding.answer == answer and why in finding.detail


def test_the_pages_loadings_are_the_mixing_matrix_in_standard_deviations(linear, tmp_path):
    x = SOURCES @ MIXING.T
    linear.save(tmp_path, x)
    table = correlations(linear.transform(x), SOURCES)
    true = np.abs(table).argmax(0)
    signs = np.sign(table[true, range(3)])[:, None]
    expected = (MIXING * SOURCES.std(0) / x.std(0)[:, None]).T[true] * signs
    for _ in ("with its files", "as a run of an earlier version"):
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        shown = np.array(re.findall(r'<span class="number">(.*?)<', page), float).reshape(3, 3)
        np.testing.assert_allclose(shown, expected, atol=0.06)
        (tmp_path / "loadings.csv").unlink(missing_ok=True)
        main(["report", str(tmp_path)])


def test_the_priors_line_follows_each_sources_own_order_and_sign(linear, monkeypatch):
    found = linear.transform(SOURCES @ MIXING.T)
    for exact in (True, False):
        if not exact:  # As for a model that can only sample.
            monkeypatch.setattr(inspection, "FittedFlow", type(None))
        for drawn in histograms(found, lambda grid: inspection.prior_density(linear.model_, grid)):
            line = np.interp((drawn.edges[1:] + drawn.edges[:-1]) / 2, drawn.grid, drawn.prior)
            assert trapezoid(drawn.prior, drawn.grid) == pytest.approx(1, abs=0.02)
            assert np.abs(line - drawn.heights) @ np.diff(drawn.edges) < 0.15


def test_a_columns_map_undoes_its_distortion():
    mixed = np.random.default_rng(0).laplace(size=(3000, 2)) @ [[1.0, 0.7], [-0.6, 1.0]]
    x = np.column_stack([np.ones(3000), np.arcsinh(2 * mixed)])
    with pytest.warns(match="Constant|vary independently"):
        ica = NonlinearICA(prior="laplace", max_depth=1, random_state=0).fit(x)
    maps = inspection.channel_maps(ica.model_, ica.transform(x))
    assert list(maps) == [1, 2]
    for values, images in maps.values():
        assert np.corrcoef(np.sinh(values), images)[0, 1] > 0.99 > np.corrcoef(values, images)[0, 1]


@given(
    st.lists(st.floats(-(2.0**40), 2.0**40, width=32) | st.just(np.nan), min_size=1, max_size=50),
    st.integers(1, 30),
)
def test_any_series_is_drawn_inside_its_chart(values, repeats):
    chart = charts.trace_chart(np.repeat([*values, 1.0], repeats), [])
    assert re.fullmatch(r"(M\d+ \d+h0(L\d+ \d+)*)+", chart.paths["trace"])
    assert max(map(int, re.findall(r"\d+", chart.paths["trace"]))) <= charts.SIZE
    assert all(0 <= at <= 100 for at, _ in chart.up)


def test_a_long_trace_keeps_its_spike_and_its_gap():
    values = np.random.default_rng(0).uniform(size=100_000)
    values[25_001], values[60_000:70_000] = 3, np.nan
    path = charts.trace_chart(values, []).paths["trace"]
    points = np.array(re.findall(r"(\d+) (\d+)", path), dtype=int)
    assert points[points[:, 1].argmin(), 0] == 250 and path.count("M") == 2 and len(points) <= 800


def test_dropping_a_source_removes_it_from_the_data_in_its_own_units(linear, tmp_path):
    x = pd.DataFrame(SOURCES @ MIXING.T, columns=["x1", "x2", "x3"])
    x.to_csv(tmp_path / "in.csv", index=False)
    linear.save(tmp_path / "run")
    name = f"s{np.abs(correlations(linear.transform(x.to_numpy()), SOURCES))[0].argmax() + 1}"
    files = [str(tmp_path / part) for part in ("run", "in.csv", "out.csv")]
    main(["reconstruct", *files[:2], "--drop", name, "--output", files[2]])
    cleaned = pd.read_csv(files[2])
    expected = np.column_stack([np.full(3000, np.median(SOURCES[:, 0])), SOURCES[:, 1:]]) @ MIXING.T
    assert list(cleaned) == list(x)
    assert (((cleaned - expected) ** 2).mean() ** 0.5 < 0.05 * x.std()).all()
    np.testing.assert_allclose(load(files[0]).reconstruct(x), x, atol=1e-8)
    with pytest.raises(ValueError, match=r"no source 's4'. Choose from s1 to s3"):
        load(files[0]).reconstruct(x, ["s4"])


def test_the_evidence_on_the_number_of_sources_is_drawn_with_the_choice_marked():
    tried = [(3, -0.001), (1, -100.0), (2, -1.0), (4, 0.0)]
    rows = [{"model": "linear", "n_components": k, "log_likelihood": nats} for k, nats in tried]
    rows.append({"model": "vae", "n_components": 2, "log_likelihood": 0.0})
    summary = {"surface": "linear", "n_sources": 3, "n_components_evidence": rows}
    (title, plane), (_, curved) = reduction.evidence_charts(summary)
    points, mark = (np.array(re.findall(r"(\d+) (\d+)", d), int) for d in plane.paths.values())
    assert title == "A plane" and list(curved.paths) == ["first", "second"]
    assert (mark[:, 0] == points[2, 0]).all() and (np.diff(points[:, 1]) < 0).all()
    assert {label: at for at, label in plane.up}["-1"] == pytest.approx(
        100 - points[1, 1] / 10, abs=0.2
    )
    assert "lower bounds" not in reduction.reduction_words(summary)
    assert "lower bounds" in reduction.reduction_words({"surface": "vae", "score_is_bound": True})


@pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")
def test_every_one_of_many_sources_has_a_tile_and_a_card(tmp_path):
    x = np.random.default_rng(0).laplace(size=(200, 52))
    NonlinearICA(prior="laplace", max_depth=0, random_state=0).fit(x).save(tmp_path, x)
    page = (tmp_path / "report.html").read_text()
    assert page.count('class="tile"') == page.count('class="source"') == 52
    assert page.index('href="#s52"') < page.index('id="verdict"') < page.index('id="s52"')
