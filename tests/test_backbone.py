import json
import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from tiny_backbone import save_backbone
from torchvision.transforms.functional import normalize

from nica_lightning import load
from nica_lightning._support.errors import NicaError
from nica_lightning._support.team import Team
from nica_lightning.data.blobs import Blobs
from nica_lightning.fitted import checkpoint, migrations
from nica_lightning.fitted.vae import pretrained
from nica_lightning.fitted.vae.backbone import Backbone
from nica_lightning.fitted.vae.pretrained import Features
from nica_lightning.models.vae import VAE
from nica_lightning.training.fit import fit

transformers = pytest.importorskip("transformers")
IMAGES = np.random.default_rng(0).integers(0, 256, (10, 3, 16, 16), np.uint8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NICA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/features"


@pytest.fixture
def folder(tmp_path):
    return save_backbone(tmp_path / "tiny")


@pytest.fixture
def seen(monkeypatch):
    """The number of images in each call of a backbone."""
    counts, call = [], Backbone.__call__
    monkeypatch.setattr(Backbone, "__call__", lambda b, x: counts.append(len(x)) or call(b, x))
    return counts


def test_features_are_the_class_token_and_the_mean_patch(folder):
    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": [2, 2, 2]}')
    x = torch.from_numpy(IMAGES)
    h = transformers.AutoModel.from_pretrained(folder)((x / 255 - 0.5) / 2).last_hidden_state
    expected = torch.cat([h[:, 0], h[:, 1:].mean(1)], 1)
    torch.testing.assert_close(Backbone(str(folder), size=16)(x), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"image_processor_type": "ViTImageProcessor", "do_normalize": False}, lambda x: x / 255),
        ({"image_processor_type": "MobileViTImageProcessor"}, lambda x: x.flip(1) / 255),
    ],
    ids=["not normalised", "blue first"],
)
def test_a_backbone_sees_what_its_own_processor_gives(settings, expected, folder):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    x, network = torch.from_numpy(IMAGES), transformers.AutoModel.from_pretrained(folder)
    found = Backbone(str(folder), size=16)(x)[:, :8]
    torch.testing.assert_close(
        found, network(expected(x)).last_hidden_state[:, 0], atol=1e-4, rtol=0
    )

    # A release fitted its weights to standardised pixels, and its checkpoints keep those.
    stored = {"name": str(folder), "revision": None, "size": 16}
    header = {
        "format": 3,
        "model": {"class_path": "vae", "init_args": {}},
        "structure": {"backbone": stored},
    }
    migrations.checkpoint({"nica": header, "state_dict": {}})
    standardised = normalize(x / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    then = network(standardised).last_hidden_state[:, 0]
    torch.testing.assert_close(Backbone(**stored)(x)[:, :8], then, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_other_architectures_take_grey_images_of_another_size(tmp_path, kind):
    backbone = Backbone(str(save_backbone(tmp_path / kind, kind)))
    assert backbone(torch.from_numpy(IMAGES[:, :1, :13, :13])).shape == (10, 16)


def test_ranks_share_the_work_and_no_block_is_computed_twice(folder, cache, seen, monkeypatch):
    monkeypatch.setattr(pretrained, "_BLOCK", 3)
    features = Features(Backbone(str(folder)), IMAGES, torch.device("cpu"))
    other = {
        1: features.backbone(torch.tensor(IMAGES[3:6])),
        3: features.backbone(torch.tensor(IMAGES[9:])),
    }
    sent = iter([set(), [other[1].numpy()], [other[3].numpy()]])
    seen.clear()
    # The second rank is on another machine, so its blocks reach this one's cache by the team alone.
    features.share_out(Team(0, 2, gather=lambda own: [own, next(sent)]))
    features.share_out(Team())
    assert seen == [3, 3]
    rows = np.array([0, 4, 5, 9])
    found = features.of(rows)
    assert sum(seen) == 6

    damaged = features._path(3)
    contents = bytearray(damaged.read_bytes())
    contents[250] ^= 1
    damaged.write_bytes(contents)
    np.testing.assert_array_equal(features.of(rows), found)
    assert sum(seen) == 9
    np.testing.assert_allclose(found, features.backbone(torch.tensor(IMAGES[rows])), atol=1e-5)


def test_a_run_names_its_backbone_and_encodes_each_image_once(folder, tmp_path, seen):
    def model():
        return VAE(n_components=3, free_latents=2, widths=[4], flip=True, backbone=str(folder))

    first, data, run = model(), Blobs(200, 16), tmp_path / "run"
    summary = fit(first, data, run_dir=run, seed=0, max_epochs=2).summary
    fit(model(), data, init_from=run, seed=0, max_epochs=1)
    assert sum(seen) == 200
    assert (summary["backbone"], summary["refined_sources"], summary["n_sources"]) == (
        str(folder),
        3,
        5,
    )
    assert "The features, PCA + FastICA" in summary["scores"]
    pickle.dumps(first)

    contents, images = checkpoint.read(run), np.array(data.observations.values)
    assert contents["nica"]["structure"]["pretrained"]["backbone"]["revision"] == (
        Backbone(str(folder)).revision
    )
    assert not any("backbone" in name for name in contents["state_dict"])
    sources = load(run).transform(images)
    np.testing.assert_allclose(sources, pd.read_csv(run / "sources.csv"), atol=2e-3)
    # The first sources are linear in the features alone.
    features = np.c_[Backbone(str(folder))(torch.tensor(images)).double(), np.ones(200)]
    given = first.in_chunks(first.to_sources, images)[:, :3]
    np.testing.assert_allclose(features @ np.linalg.lstsq(features, given)[0], given, atol=1e-3)
    assert load(run).reconstruct(images[:2], drop=["s1"]).shape == (2, 3, 16, 16)

    save_backbone(folder, seed=1)
    with pytest.raises(NicaError, match="has changed since the fit"):
        load(run).transform(images)
    shutil.rmtree(folder)
    assert load(run).sample(2).shape == (2, 3, 16, 16)


def test_a_name_is_pinned_to_its_commit_and_only_weights_are_fetched(folder, monkeypatch):
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        assert all(pattern.endswith((".json", ".safetensors*")) for pattern in allow_patterns)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    Backbone(**Backbone("lab/model").identity())(torch.from_numpy(IMAGES))
    assert asked == [("lab/model", None), ("lab/model", folder.name)]


def test_a_backbones_own_code_and_pickles_are_never_run(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(NicaError, match="no code of its own"):
        Backbone(str(folder))(torch.from_numpy(IMAGES))
    assert not (tmp_path / "ran").exists()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(NicaError, match="safetensors"):
        Backbone(str(folder))


def test_a_missing_extra_gives_the_install_command(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(NicaError, match=r'transformers.*pip install "\.\[pretrained\]"$'):
        Backbone(str(folder))(torch.from_numpy(IMAGES))
