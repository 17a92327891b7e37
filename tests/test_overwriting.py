"""`--output` never lands on a run's own files, wherever the run has moved."""

import pytest

from nica_lightning._support.errors import NicaError
from nica_lightning.cli.overwriting import require_safe

SPEC = {"class_path": "table", "init_args": {"path": "/gone/project/rows.csv"}}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    (tmp_path / "run/checkpoints/best.ckpt").touch()
    return tmp_path / "run"


@pytest.mark.parametrize("name", ["data.parquet", "loadings.csv", "rows.csv", "../rows.csv"])
def test_a_moved_runs_files_are_kept(run, name):
    (run / name).touch()
    (run.parent / "link.csv").symlink_to(run / name)
    for output in (run / name, run.parent / "link.csv"):
        for given in (run, run / "checkpoints/best.ckpt"):
            with pytest.raises(NicaError, match="would overwrite"):
                require_safe(str(output), str(given), SPEC)


def test_an_earlier_output_may_be_written_again(run):
    (run / "cleaned.csv").touch()
    assert require_safe(str(run / "cleaned.csv"), str(run), SPEC) is None
