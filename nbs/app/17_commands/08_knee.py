# %% [markdown]
# # Commands for knee MRI
#
# Look at a folder, train and score on it, and predict another.

# %%
#| default_exp app.commands.knee

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.knee_reports import join_options, with_joins
from cellmri.app.commands.options import (
    EXISTING,
    NEW,
    device_option,
    findings_option,
    oof_options,
    options,
    recipe_options,
    scheduler_option,
    trust_option,
)


def _sides(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return {study: side for study, _, side in (entry.rpartition("=") for entry in given)}


def _shares(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[Path, float]:
    parts = ([entry, "0.5"] if Path(entry).exists() or "=" not in entry else entry.rsplit("=", 1) for entry in given)
    return {Path(EXISTING.convert(run, option, context)): click.FLOAT(share, option, context) for run, share in parts}


side_option = click.option(
    "--side",
    "sides",
    multiple=True,
    callback=_sides,
    metavar="[STUDY=]left|right",
    help="Overrule the side of one study (by UID or folder name), or of all. Repeatable.",
)


label_options = options(
    findings_option,
    click.option(
        "--labels", type=EXISTING, multiple=True, metavar="FILE.csv", help="Readings or weak labels to mix in."
    ),
)


@click.group("knee")
def knee() -> None:
    """Findings in knee MRI. For research, not for patient care."""


# %% [markdown]
# ## Look first
#
# A wrong side swaps medial and lateral, and nothing later would complain. So `inspect` gives the evidence for each side and role, and draws the studies.


# %%
#| exporti
@knee.command("inspect")
@click.argument("dicom_dir", type=EXISTING)
@click.option("--table", type=NEW, metavar="FILE.csv", help="Write a row for each stack.")
@click.option(
    "--sheets", type=NEW, metavar="DIR", help="For the pictures. Default: contact-sheets, here or beside the table."
)
@click.option("--no-sheets", is_flag=True, help="Draw no contact sheets.")
@side_option
@recipe_options
def _inspect(dicom_dir: Path, table: Path | None, sheets: Path | None, no_sheets: bool, **given: Any) -> None:
    """List studies and stacks with their roles and sides, say what was left out, and draw contact sheets."""
    from cellmri.knee.inspection import inspect

    sheets = None if no_sheets else sheets or (table.parent if table else Path()) / "contact-sheets"
    click.echo(inspect(dicom_dir, table=table, sheets=sheets, **given))


# %% [markdown]
# ## Train and score
#
# The command first says what it will do and what that will cost. `--check` stops there, and lists every row that would be left out.


# %%
#| exporti
@knee.command("oof")
@oof_options
@label_options
@join_options
@click.option("--check", is_flag=True, help="Only list the cohort and all that is left out. Trains nothing.")
def _oof(data: Path, out: Path, check: bool, **given: Any) -> None:
    """Train and score out of fold. DATA is the competition's folder, or studies (DICOM, NIfTI, .npy, PNG or JPEG) with one
    table, or a PACS export with --reports and --expert.

    The default recipe trains a head on a frozen, pretrained encoder, and needs no GPU.
    """
    from cellmri.app.knee_oof import check_cohort, knee_oof

    click.echo((check_cohort if check else knee_oof)(data, out, **with_joins(given)))


# %% [markdown]
# ## Predict
#
# One model, or one blend, writes its table once. With a budget or specialists, prediction goes in stages: the model's own table reaches the disk
# first, so running out of time still leaves a valid submission.


# %%
#| exporti
@knee.command("predict")
@click.argument("dicom_dir", type=EXISTING)
@click.option("--model", type=EXISTING, required=True, metavar="RUN", help="A `knee oof` run, or a blend of them.")
@click.option("--out", type=NEW, required=True, metavar="FILE.csv", help="The submission.")
@trust_option
@click.option("--ensemble", is_flag=True, help="Average the fold models' logits, in place of the final model.")
@click.option("--mirror", is_flag=True, help="Average each knee with its anatomical mirror image.")
@click.option("--fallback", is_flag=True, help="Give unreadable studies the training rates, and list them.")
@click.option("--ids", type=EXISTING, metavar="FILE.csv", help="The studies to predict, by UID or folder name.")
@click.option("--findings", type=EXISTING, metavar="FILE", help="Write only these findings, in this order.")
@device_option
@click.option("--metadata", type=EXISTING, metavar="FILE.csv", help="Columns that a blend's corrections need, by id.")
@click.option(
    "--knockout", "knockouts", multiple=True, metavar="PART", help="Switch off a part of the model. Repeatable."
)
@click.option(
    "--specialist",
    "specialists",
    multiple=True,
    callback=_shares,
    metavar="RUN[=SHARE]",
    help="Mix another run into the findings that it has, by default at 0.5. Repeatable.",
)
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Write the model's own table first, and add the rest while time lasts.",
)
@side_option
@scheduler_option
def _predict(dicom_dir: Path, model: Path, out: Path, budget: float | None, **given: Any) -> None:
    """Write a probability for every study and finding, or fail naming the studies that cannot be read."""
    from cellmri.knee.budget import predict

    click.echo(f"{predict(dicom_dir, model, out, budget_s=budget, **given)}\nWrote {out}")


# %%
from click.testing import CliRunner

from cellmri.knee.phantom import example_knee

shown = CliRunner().invoke(knee, ["inspect", str(example_knee()), "--no-sheets", "--side", "left"]).output
assert "set by the user" in shown
print(shown)
