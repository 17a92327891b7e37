"""`nica dashboard`."""

from nica_lightning.training.dashboard import save_workspace


def create(project: str, entity: str | None) -> None:
    print(f"Dashboard: {save_workspace(project, entity)}")
