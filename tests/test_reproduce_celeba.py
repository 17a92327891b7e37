import numpy as np
import pandas as pd
import pytest
from PIL import Image

from nica_lightning._support.errors import NicaError
from nica_lightning.cli import main
from nica_lightning.experiments import celeba
from nica_lightning.fitted import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::nica_lightning._support.errors.NicaWarning")


@pytest.fixture
def root(tmp_path):
    """CelebA's layout, with noise in which every other image is paler."""
    images = tmp_path / "celeba/img_align_celeba"
    images.mkdir(parents=True)
    rng, lines = np.random.default_rng(0), ["40", "Pale"]
    for i in range(1, 41):
        pixels = rng.integers(100, size=(22, 18, 3)) + 150 * (i % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{i:06d}.jpg")
        lines.append(f"{i:06d}.jpg {1 if i % 2 else -1}")
    (tmp_path / "celeba/list_attr_celeba.txt").write_text("\n".join(lines))
    return tmp_path


def test_the_quick_form_resumes_and_its_runs_can_be_used(root, monkeypatch, capsys):
    output, scored, score = root / "out", [], celeba.score_vae
    command = ["reproduce", "celeba", "--quick", "--data", str(root), "--output", str(output)]

    def stop_once(model, faces):
        scored.append(model)
        if len(scored) == 2:
            raise InterruptedError
        return score(model, faces)

    monkeypatch.setattr(celeba, "score_vae", stop_once)
    with pytest.raises(InterruptedError):
        celeba.run(output, quick=True, data=str(root))
    main(command)
    assert len(scored) == 5
    assert "| paper | gaussian | latents |" in capsys.readouterr().out
    results = pd.read_csv(output / "results.csv")
    assert results["sources"].tolist() == ["PCA", "PCA + FastICA", *["latents"] * 4]
    assert results["auc"][0] == 1
    assert results["mse"][0] < results["mse"][2:].min()
    assert len(list(output.glob("*/figures/traversals.png"))) == 4

    (run,) = output.glob("paper-gaussian-*")
    assert checkpoint.read(run / "checkpoints/last.ckpt")["global_step"] == 1
    assert pd.read_csv(run / "attributes.csv")["auc"][0] == pytest.approx(results["auc"][3])
    images = root / "celeba/img_align_celeba"
    main(["transform", str(run), str(images), "--output", str(root / "s.csv")])
    pd.testing.assert_frame_equal(pd.read_csv(root / "s.csv"), pd.read_csv(run / "sources.csv"))
    main(["sample", str(run), "--n", "3", "--output", str(root / "new")])
    assert [Image.open(path).size for path in (root / "new").iterdir()] == [(16, 16)] * 3


def test_it_needs_the_attributes(root):
    (root / "celeba/list_attr_celeba.txt").unlink()
    with pytest.raises(NicaError, match="list_attr_celeba"):
        celeba.run(root / "out", quick=True, data=str(root))
