# %% [markdown]
# # Commands for scores and verdicts
#
# `auc`, `compare` and `ledger` need no images and no model: only tables, from this project or any other.

# %%
#| default_exp app.commands.evidence

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.options import EXISTING, NEW, options

reference_options = options(
    click.option(
        "--reference", type=click.Choice(["expert", "report-derived", "external"]), help="The kind of labels."
    ),
    click.option("--group-by", metavar="COLUMN", help="Keep these groups whole. Default: the patient's column."),
    click.option("--finding", "findings", multiple=True, metavar="NAME", help="Use only this finding. Repeatable."),
    click.option("--metadata", type=EXISTING, metavar="FILE.csv", help="More columns, such as patient or site, by id."),
    click.option("--held-out", is_flag=True, help="Vouch that files with no record are held out (grade `declared`)."),
)
folds_option = click.option(
    "--folds", metavar="K|FILE.csv", help="Folds for what is fitted. Default: the tables' own, or 5."
)
_report_options = options(
    click.option("--report", type=NEW, metavar="FILE.html", help="Write a report fit for a paper."),
    click.option(
        "--reader",
        "readers",
        type=EXISTING,
        multiple=True,
        metavar="FILE.csv",
        help="A reader's yes and no, as points on the report's ROC curves. Repeatable.",
    ),
)

# %% [markdown]
# ## Scoring
#
# A table from elsewhere has no record of what its model saw.
# `--held-out` is your word that it saw none of these cases, and the grade says that it is only your word.


# %%
#| exporti
@click.command("auc")
@click.argument("pred", type=EXISTING)
@click.argument("truth", type=EXISTING, required=False)
@click.option("--table", type=NEW, metavar="FILE.csv", help="Write a row for each finding, and one for the macro.")
@click.option("--site", metavar="COLUMN", help="Also give the AUC within and across the groups of this column.")
@click.option(
    "--threshold",
    metavar="RULE",
    help="Also give sensitivity, specificity and predictive values: youden, sensitivity=X or specificity=X.",
)
@folds_option
@reference_options
@_report_options
def _auc(**given: Any) -> None:
    """AUC by finding and macro, with 95% intervals. Rows are matched by id, and columns by name. A run brings its TRUTH."""
    from cellmri.app.compare import auc

    click.echo(auc(**given))


# %% [markdown]
# ## Comparing
#
# The first argument is the baseline, and the rest are candidates. A bank or a sweep alone has no baseline, and each of its members meets the best.


# %%
#| exporti
@click.command("compare")
@click.argument("a", metavar="BASE", type=EXISTING)
@click.argument("b", metavar="[CANDIDATE]...", type=EXISTING, nargs=-1)
@click.option("--truth", type=EXISTING, metavar="TRUTH.csv", help="The labels. Runs bring their own.")
@reference_options
@click.option("--sensitivity", is_flag=True, help="Also leave out each group, and split the groups in halves.")
@click.option("--experiment", metavar="NAME", help="Close this experiment of the ledger with the verdict.")
@click.option("--gates", is_flag=True, help="For tracking: also give the promotion table.")
@click.option("--table", type=NEW, metavar="FILE.csv", help="Write a row for each candidate.")
@_report_options
def _compare(a: Path, b: tuple[Path, ...], **given: Any) -> None:
    """Is each candidate better than BASE? Runs, tables or lineages, paired: better, worse, unresolved or invalid.

    The interval covers the noise of training where the runs show it, and the choice among all that was scored on these
    labels. Given only a bank or a sweep, compares each member with the best.
    """
    from cellmri.app.compare import compare

    click.echo(compare(a, b or None, **given))


# %% [markdown]
# ## The ledger
#
# The answers are required, including what you will do after each outcome. If all three are the same, the run is not worth its price.


# %%
#| exporti
@click.group("ledger")
def _ledger() -> None:
    """Experiment records, and how often each reference has been consulted. Kept in CELLMRI_LEDGER."""


@_ledger.command("open")
@click.argument("name")
@click.option("--bottleneck", required=True, help="The error that limits the model now.")
@click.option("--change", required=True, help="What changes.")
@click.option("--control", required=True, help="What it is compared with, and what stays fixed.")
@click.option("--evaluation", required=True, help="The reference, cases and score.")
@click.option("--price", required=True, help="The full cost, and what it displaces.")
@click.option("--if-better", "better", required=True, help="What you will then do.")
@click.option("--if-worse", "worse", required=True, help="What you will then do.")
@click.option("--if-unresolved", "unresolved", required=True, help="What you will then do.")
@click.option("--if-invalid", "invalid", default="Repair the comparison, and run it again.", show_default=True)
def _open(**answers: str) -> None:
    """Write an experiment's record before its run. `cellmri compare --experiment NAME` closes it."""
    from cellmri.evidence.ledger import OUTCOMES, Experiment, open_experiment

    actions = {outcome: answers.pop(outcome) for outcome in OUTCOMES}
    click.echo(open_experiment(Experiment(**answers, actions=actions)))


@_ledger.command("show")
def _show() -> None:
    """Every experiment, and the looks at each reference."""
    from cellmri.evidence.ledger import list_experiments, list_panels

    for experiment in list_experiments():
        click.echo(f"{experiment}\n")
    panels = list_panels()
    click.echo(panels.to_string(index=False) if len(panels) else "No reference has been consulted yet.")


# %% [markdown]
# ## A leaderboard's score
#
# The [two identities](../16_kaggle/00_submissions.ipynb) turn displayed scores into one finding's AUC. One score is that of a submission whose other
# columns are constant. Two are those of a submission before and after one column is inverted.


# %%
#| exporti
@click.command("probe")
@click.argument("score", type=click.FloatRange(0, 1))
@click.argument("inverted", type=click.FloatRange(0, 1), required=False)
@click.option("--columns", type=click.IntRange(1), default=12, show_default=True, metavar="N", help="Findings scored.")
@click.option("--decimals", type=click.IntRange(1), default=3, show_default=True, metavar="N", help="Of the display.")
def _probe(score: float, inverted: float | None, columns: int, decimals: int) -> None:
    """One finding's AUC, from a leaderboard's macro AUC.

    Give the SCORE of a submission whose other columns are constant. Or give any submission's SCORE, and its score
    with that one column INVERTED.
    """
    from cellmri.app.kaggle.submissions import constant_probe, inverted_probe

    step = 10**-decimals
    if inverted is None:
        click.echo(constant_probe(score, findings=columns, step=step))
    else:
        click.echo(inverted_probe(score, inverted, findings=columns, step=step))


COMMANDS = (_auc, _compare, _ledger, _probe)

# %%
import os
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
truth, pred = Path(scratch.name) / "truth.csv", Path(scratch.name) / "pred.csv"
truth.write_text("study,ACL\na,1\nb,1\nc,0\nd,0\n")
pred.write_text("id,acl\nd,0.1\nc,0.6\nb,0.4\na,0.9\n")
shown = CliRunner().invoke(_auc, [str(pred), str(truth), "--reference", "expert"]).output
assert "0.7500" in shown
print(shown.replace(f"{scratch.name}/", ""))

# %%
assert "AUC 0.8600, give or take 0.006 " in CliRunner().invoke(_probe, ["0.530"]).output
assert "AUC 0.7000, give or take 0.02 " in CliRunner().invoke(_probe, "0.90 0.80 --columns 4 --decimals 2").output
assert "imply an AUC of 5.300" in str(CliRunner().invoke(_probe, ["0.9"]).exception)
