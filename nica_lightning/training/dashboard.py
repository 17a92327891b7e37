"""A Weights & Biases workspace for the keys that `tracking` logs."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces

from nica_lightning._support.errors import NicaError, require
from nica_lightning.training.baselines import SUMMARY_KEYS
from nica_lightning.training.phases import PHASES
from nica_lightning.training.tracking import logged_in


def workspace(project: str, entity: str) -> workspaces.Workspace:
    """The panels of all three models. W&B leaves those that a project does not log empty."""

    def lines(title: str, *keys: str) -> panels.LinePlot:
        return panels.LinePlot(title=title, x="epoch", y=list(keys))

    def picture(title: str, name: str) -> panels.MediaBrowser:
        return panels.MediaBrowser(title=title, media_keys=[f"figures/{name}"], num_columns=1)

    def bars(title: str, *keys: str, by: str | None = None) -> panels.BarPlot:
        """One bar for each run, or the mean and error of those with one value of a setting."""
        if by is None:
            return panels.BarPlot(title=title, metrics=list(keys))
        setting = panels.Config(by)
        grouping: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stderr"}
        return panels.BarPlot(title=title, metrics=list(keys), groupby=setting, **grouping)

    prior, activation = (f"model.init_args.{name}" for name in ("prior", "activation"))
    sections: dict[str, list[Any]] = {
        "Across runs": [
            bars("MCC by prior", "mcc", by=prior),
            bars("MCC by activation", "mcc", by=activation),
            bars("MCC beside the linear methods", "mcc", *SUMMARY_KEYS.values()),
            bars("DCI, MIG and TAD by prior", "dci", "mig", "tad", by=prior),
            bars("DCI, MIG and TAD by activation", "dci", "mig", "tad", by=activation),
        ],
        "Verdict": [
            bars("Reliable sources, after nica stability", "reliable_sources", "n_sources"),
            panels.WeavePanelSummaryTable(table_name="verdict"),
        ],
        "Training": [
            lines("Loss", "train_loss", "val_loss"),
            lines("Nonlinear blocks", "depth"),
            lines("Learning rate", "lr"),
            bars("Seconds in each phase", *(f"phase_seconds.{phase}" for phase in PHASES)),
            bars("Images a second", "images_per_second"),
        ],
        "Sources": [
            lines("MCC against the true sources", "val_mcc", "val_mcc_spearman"),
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
            lines("MIG and TAD of the latents", "val_mig", "val_tad"),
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
