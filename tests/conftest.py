import os
from pathlib import Path

import pytest
from hypothesis import settings

for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data that may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not in ../shared/data")
    return folder


@pytest.fixture(autouse=True, scope="session")
def private_folders(tmp_path_factory):
    """Caches go to a temporary folder, and W&B stays offline."""
    for name in ("NICA_CACHE_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
