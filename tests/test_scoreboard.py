"""The scoreboard resumes, writes only whole tables, and its own linear methods are right."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.baselines import gaussianised_fastica

pytest.importorskip("picard")
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    methods, pages, part, scoreboard = map(
        importlib.import_module, ("methods", "pages", "part", "scoreboard")
    )

OTHER = "Between.\n<!-- table: other -->\nkept\n<!-- end -->\n"
PAGE = f"Before.\n<!-- table: toy -->\nold\n<!-- end -->\n{OTHER}"


class Toy:
    """A board of one part, whose one task notes the seeds that it is asked for."""

    def __init__(self, folder, monkeypatch):
        self.asked, self.stop_at, self.output = [], None, folder / "results"
        self.page, self.code = folder / "benchmarks.md", folder / "code" / "task.py"
        self.page.write_text(PAGE)
        self.code.parent.mkdir()
        self.code.write_text("x = 1")
        self.tasks = {"task": part.Task(self.measure, sets=3)}
        board = {"toy": part.Part(self.tasks, self.table, {"task": part.Task(self.measure, 1)})}
        monkeypatch.setattr(scoreboard, "parts", lambda celeba: board)
        monkeypatch.setattr(scoreboard, "DOCS", folder)
        monkeypatch.setattr(scoreboard, "HERE", self.code.parent)
        monkeypatch.setattr(scoreboard, "warm_up", lambda: None)
        monkeypatch.setattr(methods, "one_thread", lambda: None)

    def measure(self, seed):
        if seed == self.stop_at:
            raise KeyboardInterrupt
        self.asked.append(seed)
        return [{"score": seed}]

    def table(self, results):
        return f"sum {results['score'].sum()}"

    def run(self, *options):
        scoreboard.main(["--output", str(self.output), *options])


@pytest.fixture
def toy(tmp_path, monkeypatch):
    return Toy(tmp_path, monkeypatch)


def test_a_stopped_run_writes_nothing_and_goes_on_where_it_was(toy, capsys):
    toy.stop_at = 1002
    with pytest.raises(KeyboardInterrupt):
        toy.run()
    toy.stop_at = None
    toy.run("--saved")
    assert "unchanged: 'task' has no saved result for seed 1002" in capsys.readouterr().out
    assert toy.page.read_text() == PAGE
    toy.run()
    assert toy.asked == [1000, 1001, 1002]
    text = toy.page.read_text()
    assert text.startswith("Before.\n<!-- table: toy -->\n") and "\nold\n" not in text
    assert text.endswith(f"{scoreboard.processor()}.*\nsum 3003\n<!-- end -->\n{OTHER}")


def test_results_of_other_code_are_not_used(toy, capsys):
    toy.run()
    [first] = toy.output.iterdir()
    toy.code.write_text("x = 2")
    toy.run()
    assert toy.asked == 2 * [1000, 1001, 1002]
    assert f"other code or another machine: {first.name}" in capsys.readouterr().out


def test_a_short_run_only_prints(toy, capsys):
    toy.run("--short")
    assert "sum 1000" in capsys.readouterr().out
    assert toy.page.read_text() == PAGE and not toy.output.exists()


def test_a_part_that_lacks_data_prints_the_rest_and_keeps_its_table(toy, tmp_path, capsys):
    toy.tasks["real"] = part.Task(toy.measure, needs=tmp_path / "absent.edf")
    toy.run()
    printed = capsys.readouterr().out
    assert "sum 3003" in printed and "absent.edf" in printed
    assert toy.page.read_text() == PAGE


def test_a_table_is_written_as_it_is(toy):
    pages.write_table(toy.page, "toy", r"| \1 |" + "\n")
    assert toy.page.read_text() == PAGE.replace("old", r"| \1 |")


@pytest.mark.parametrize("text", [OTHER, PAGE + PAGE, PAGE.replace("<!-- end -->\n", "", 1)])
def test_a_page_without_one_pair_of_markers_is_refused(toy, text):
    toy.page.write_text(text)
    with pytest.raises(ValueError, match="table: toy"):
        pages.write_table(toy.page, "toy", "new")
    assert toy.page.read_text() == text


def test_the_manual_has_a_place_for_every_part():
    for name, each in scoreboard.parts(None).items():
        assert f"<!-- table: {name} -->\n" in (scoreboard.DOCS / each.page).read_text("utf-8")


def test_the_best_of_a_line_is_bold_whoever_has_it():
    scores = {"loss": (0.5, 0.7), "tie": (0.901, 0.899), "time": (2.0, 1.0)}
    rows = [(t, m, s) for t, pair in scores.items() for m, s in zip("ab", pair, strict=True)]
    table = part.means(pd.DataFrame(rows, columns=["task", "method", "score"]), 2, ["time"])
    expected = [["0.50", "**0.70**"], ["**0.90**", "**0.90**"], ["2.00", "**1.00**"]]
    assert table.to_numpy().tolist() == expected


def test_sobi_separates_gaussian_sources_by_their_spectra_alone():
    rng = np.random.default_rng(0)
    s = np.column_stack([lfilter([1], [1, -a], rng.normal(size=20_000)) for a in (0.9, 0.3, -0.7)])
    mixing = rng.normal(size=(3, 3)) / s.std(0)
    gains = np.abs(methods.sobi(s @ mixing.T) @ mixing * s.std(0))
    np.testing.assert_allclose(gains[gains.argmax(0)], np.eye(3), atol=0.05)
    shuffled = methods.sobi(rng.permutation(s) @ mixing.T)
    assert mcc(s @ (shuffled @ mixing).T, s) < 0.95


def test_gaussianising_new_rows_agrees_with_the_package_on_known_ones():
    rng = np.random.default_rng(0)
    x = np.sinh(rng.laplace(size=(500, 3)) @ rng.normal(size=(3, 3))).round(1)
    found = methods.PEERS["Gaussianise + FastICA"](x).transform(x)
    np.testing.assert_allclose(found - found.mean(0), gaussianised_fastica(x), atol=1e-6)
