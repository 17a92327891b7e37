"""A Weights & Biases workspace for the keys that `tracking` logs."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces

from nica_lightning._support.errors import NicaError, require
from nica_lightning.training.tracking import logged_in


def workspace(project: str, entity: str) -> workspaces.Workspace:
    """The panels of all three models. W&B leaves those that a project does not log empty."""

    def lines(title: str, *keys: str) -> panels.LinePlot:
        return panels.LinePlot(title=title, x="epoch", y=list(keys))

    def picture(title: str, name: str) -> panels.MediaBrowser:
        return panels.MediaBrowser(title=title, media_keys=[f"figures/{name}"], num_columns=1)

    sections: dict[str, list[Any]] = {
        "Training": [
            lines("Loss", "train_loss", "val_loss"),
            lines("Nonlinear blocks", "depth"),
            panels.BarPlot(title="Seconds of training", metrics=["fit_seconds"]),
        ],
        "Sources": [
            lines("MCC against the true sources", "val_mcc", "val_mcc_spearman"),
            panels.BarPlot(title="Final MCC", metrics=["mcc"]),
            picture("Recovered against true sources", "recovery"),
            picture("Correlations", "correlations"),
            picture("Sources against the prior", "histograms"),
        ],
        "Orthogonality": [
            lines("C_OCT", "val_c_oct"),
            lines("Amari distance", "val_amari"),
        ],
        "Images": [
            lines("Reconstruction loss", "train_reconstruction", "val_reconstruction"),
            lines("KL divergence from the prior", "train_kl", "val_kl"),
            lines("Latents in use", "val_active_latents"),
            lines("TAD of the latents", "val_tad"),
            picture("The images at both ends of each source", "extremes"),
            picture("Reconstructions", "reconstructions"),
            picture("Traversals", "traversals"),
            picture("Samples", "samples"),
            picture("Sources that follow an attribute", "attributes"),
            panels.WeavePanelSummaryTable(table_name="attributes"),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Nonlinear ICA",
        sections=[
            workspaces.Section(name=name, panels=contents, is_open=True)
            for name, contents in sections.items()
        ],
    )


def save_workspace(project: str, entity: str | None) -> str:
    """Create the workspace on the server, and give its address."""
    try:
        require(
            logged_in(),
            "Creating a dashboard needs a W&B login. Run `wandb login` or set WANDB_API_KEY, "
            "and leave WANDB_MODE unset.",
        )
        return workspace(project, entity or wandb.Api().default_entity or "").save().url
    except NicaError:
        raise
    except Exception as error:  # The client, its service and the server each have their own kinds.
        raise NicaError(
            f"W&B did not create the dashboard: {' '.join(str(error).split())[:200]}\n"
            "Check the login and --entity, and that a run has been logged or synced to --project."
        ) from error
