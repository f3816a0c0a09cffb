# %% [markdown]
# # Commands for Kaggle
#
# `bundle` packs a model, and `check` validates a submission. Only `--upload` talks to Kaggle, through Kaggle's own client, which keeps your key.

# %%
#| default_exp app.commands.kaggle

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands import cells_track as cli_cells
from cellmri.app.commands import knee as cli_knee
from cellmri.app.commands.options import EXISTING, NEW, trust_option
from cellmri.base.errors import InputError


@click.group("kaggle")
def kaggle() -> None:
    """Submit to a code competition."""


# %% [markdown]
# Options after `--` are for the command that runs on Kaggle. That command reads them now, so a misspelling costs seconds and not a submission.


# %%
#| exporti
def _check_options(model: Path, options: tuple[str, ...]) -> None:
    from cellmri.base.runs import open_run

    command = (
        cli_cells.cells.commands["track"] if open_run(model).task == "cells" else cli_knee.knee.commands["predict"]
    )
    given = command.make_context(command.name, [".", "--out", "submission.csv", *options, "--model", str(model)]).params
    files = [
        name
        for name, value in given.items()
        if isinstance(value, Path) and str(value) not in (".", "submission.csv", str(model))
    ]
    if files:
        raise InputError(f"--{files[0]} names a file on this machine, which Kaggle will not have. Leave it out.")
    if given["ensemble"]:
        raise InputError("Put --ensemble before the `--`, so that the fold models are bundled.")


# %% [markdown]
# Whatever would stop an upload is checked before the bundle is written. The notebook is never sent for you, since Kaggle must process the data set first.


# %%
#| exporti
@kaggle.command("bundle")
@click.option("--model", type=EXISTING, required=True, metavar="RUN", help="A finished run of either task, or a blend.")
@click.option("--out", type=NEW, required=True, metavar="FOLDER", help="A new folder, or an earlier bundle to replace.")
@click.option("--owner", envvar="KAGGLE_USERNAME", show_envvar=True, metavar="NAME", help="Your Kaggle user name.")
@click.option("--name", metavar="SLUG", help="Of the data set. Default: cellmri-cells or cellmri-knee.")
@click.option("--competition", metavar="SLUG", help="Default: the Biohub or the RSNA knee competition.")
@click.option("--ensemble", is_flag=True, help="Bundle the fold models, in place of the final one.")
@click.option("--wheels", type=EXISTING, metavar="DIR", help="Take the wheels from here, and download nothing.")
@click.option("--upload", is_flag=True, help="Also create the data set on Kaggle, as a private one.")
@trust_option
@click.argument("options", nargs=-1, metavar="[-- OPTIONS OF track OR predict]")
def _bundle(model: Path, out: Path, upload: bool, **given: Any) -> None:
    """Write a data set with the package, the model and the wheels that Kaggle lacks, and a notebook that runs them."""
    from cellmri.app.kaggle.bundle import require_client, upload_bundle, upload_commands, write_bundle

    _check_options(model, given["options"])
    if upload and not given["owner"]:
        raise click.UsageError("--upload needs --owner.")
    if upload:
        require_client()
    files = list(write_bundle(model, out, **given).iterdir())
    click.echo(f"{out}: {len(files)} files, {sum(file.stat().st_size for file in files) / 1e6:.1f} MB.")
    commands = upload_commands(out)
    click.echo(
        upload_bundle(out) if upload else f"Nothing was uploaded. To create the data set:\n  {commands['create']}"
    )
    click.echo(f"When Kaggle has processed it, send the notebook:\n  {commands['push']}")


@kaggle.command("check")
@click.argument("submission", type=EXISTING)
@click.option("--data", type=EXISTING, metavar="DIR", help="The competition's folder, whose test set must be covered.")
def _check(submission: Path, data: Path | None) -> None:
    """Validate a submission of either task."""
    from cellmri.app.kaggle.submissions import check_submission

    click.echo(check_submission(submission, data))


# %% [markdown]
# A real submission to the cell-tracking competition passes.

# %%
from click.testing import CliRunner

from cellmri.base.datasets import fetch_dataset

result = CliRunner().invoke(kaggle, ["check", str(fetch_dataset("biohub") / "learned-submission.csv")])
assert result.exit_code == 0 and "is valid" in result.output
print(result.output.rpartition("/")[2])
