"""Every later version must open the checkpoints in fixtures/, and compute what they did."""

from pathlib import Path

import numpy as np
import pytest

from nica_lightning import load
from nica_lightning.fitted import checkpoint

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*.ckpt"))


def test_every_model_has_a_fixture_of_the_present_format():
    headers = [checkpoint.read(path)["nica"] for path in FIXTURES]
    present = [header for header in headers if header["format"] == checkpoint.FORMAT_VERSION]
    assert {header["model"]["class_path"] for header in present} == {"flow", "oct_flow", "vae"}


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_an_old_checkpoint_computes_what_it_did(path):
    fitted, then = load(path), np.load(path.with_suffix(".npz"))
    close = {"rtol": 1e-3, "atol": 1e-2} if then["rows"].ndim > 2 else {"rtol": 1e-6, "atol": 1e-6}
    np.testing.assert_allclose(fitted.transform(then["rows"]), then["sources"], **close)
    np.testing.assert_allclose(fitted.reconstruct(then["rows"], ["s1"]), then["without"], **close)
    assert np.isfinite(np.asarray(fitted.sample(2, seed=0))).all()
