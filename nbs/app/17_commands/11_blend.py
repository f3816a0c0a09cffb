# %% [markdown]
# # Commands for banks and blends
#
# `bank` keeps prediction tables, `blend` combines them, and `apply` repeats a saved blend on test tables.

# %%
#| default_exp app.commands.blend

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.evidence import folds_option, reference_options
from cellmri.app.commands.options import EXISTING, NEW, check_picture, options, save_picture

_SCALES = click.Choice(["probability", "logit", "rank"])
_truth = click.option(
    "--truth", type=EXISTING, required=True, metavar="TRUTH.csv", help="The labels, or a run that has them."
)


def _by_name(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return {
        name: _SCALES.convert(scale, option, context) for name, _, scale in (text.rpartition("=") for text in texts)
    }


_mixing_options = options(
    click.option(
        "--mean",
        type=click.Choice(["probability", "logit", "standardised", "rank"]),
        help="What to average. Default: the members' common scale.",
    ),
    click.option(
        "--clip",
        type=click.FloatRange(0, 0.5, min_open=True, max_open=True),
        metavar="P",
        help="Keep probabilities this far from 0 and 1 before taking logits.",
    ),
    click.option(
        "--scale",
        "scales",
        multiple=True,
        callback=_by_name,
        metavar="[NAME=]SCALE",
        help="What a table holds, or all of them: probability, logit or rank. Repeatable.",
    ),
)

# %% [markdown]
# ## Blending
#
# Corrections run in a fixed order: decoupling, rank mapping, and then the prior, whose result is a rank.

# %%
#| exporti
_correction_options = options(
    click.option("--decouple", type=(str, float), multiple=True, metavar="A,B STRENGTH", help="Decouple findings."),
    click.option(
        "--map-ranks", type=(str, float), multiple=True, metavar="COLUMN STRENGTH", help="Map ranks by a tag."
    ),
    click.option("--transductive", is_flag=True, help="Map ranks within the cohort being predicted."),
    click.option("--subtract-prior", type=(str, float), metavar="COLUMNS STRENGTH", help="Subtract a metadata prior."),
    click.option(
        "--prior-labels", type=EXISTING, metavar="FILE.csv", help="The report labels that the prior is fitted to."
    ),
)


def _corrections(given: dict[str, Any]) -> list[Any]:
    """Takes the correction options out of `given`, and returns the corrections that they name."""
    from cellmri.evidence.corrections import Correction, Decoupling, PriorSubtraction, RankMapping

    def names(text: str) -> tuple[str, ...]:
        return tuple(name.strip() for name in text.split(","))

    decouple, ranks, transductive, prior = map(given.pop, ("decouple", "map_ranks", "transductive", "subtract_prior"))
    if (transductive and not ranks) or (given["prior_labels"] and not prior):
        raise click.UsageError("--transductive goes with --map-ranks, and --prior-labels with --subtract-prior.")
    steps: list[Correction] = [Decoupling(names(findings), strength) for findings, strength in decouple]
    steps += [RankMapping(column, strength, transductive) for column, strength in ranks]
    steps += [PriorSubtraction(names(prior[0]), prior[1])] if prior else []
    return steps


# %% [markdown]
# The other options are the keywords of [`cellmri.blend`](../11_compare.ipynb), under the same names.


# %%
#| exporti
@click.command("blend")
@click.argument("members", metavar="MEMBER...", type=EXISTING, nargs=-1, required=True)
@_truth
@click.option("--out", type=NEW, required=True, metavar="NEW_RUN", help="The run folder.")
@_mixing_options
@click.option("--budget", type=click.FloatRange(min=0), metavar="SECONDS", help="The most that one case may cost.")
@click.option("--per-finding", is_flag=True, help="Search weights for each finding.")
@click.option("--final-only", is_flag=True, help="Let members that are not held out into the search.")
@click.option("--search/--no-search", default=True, help="Without a search, the blend is the plain mean.")
@click.option("--tree", type=EXISTING, metavar="FILE.yaml", help="Your own tree of means, in place of a search.")
@_correction_options
@folds_option
@reference_options
@click.option("--report/--no-report", default=True, help="Write report.html.")
def _blend(**given: Any) -> None:
    """Blend tables, runs or whole banks. Prints the nested score beside the in-sample one and the plain mean."""
    from cellmri.app.compare import blend

    corrections = _corrections(given)
    click.echo(blend(corrections=corrections, **given))


# %% [markdown]
# A saved blend is applied as it was fitted. No labels are read, and tables are matched to members by name, never by their order.


# %%
#| exporti
@click.command("apply")
@click.argument("run", type=EXISTING)
@click.argument("tables", metavar="[NAME=]TABLE...", nargs=-1, required=True)
@click.option("--out", type=NEW, required=True, metavar="FILE.csv", help="The blended table.")
@click.option("--metadata", type=EXISTING, metavar="FILE.csv", help="The columns that the corrections need, by id.")
def _apply(run: Path, tables: tuple[str, ...], out: Path, metadata: Path | None) -> None:
    """Apply a blend to its members' test tables. A table, alone or in a folder, is known by its file's name."""
    from cellmri.app.blend import apply_to_tables

    click.echo(f"Wrote {len(apply_to_tables(run, tables, out, metadata).values):,} cases to {out}.")


# %% [markdown]
# ## The bank
#
# A member goes on the `clean` shelf if its predictions are held out, and otherwise on `final-only`.


# %%
#| exporti
@click.group("bank")
def _bank() -> None:
    """A folder of out-of-fold predictions, to blend from."""


@_bank.command("add")
@click.argument("bank", type=NEW)
@click.argument("source", metavar="TABLE_OR_RUN", type=EXISTING)
@click.option("--name", help="Default: the file's name.")
@click.option("--scale", type=_SCALES, help="What it holds. Needed unless plainly probabilities or ranks.")
@click.option("--held-out", is_flag=True, help="Vouch that a table with no record is held out (grade `declared`).")
@click.option("--folds", type=EXISTING, metavar="FILE.csv", help="Its folds (id, fold). Implies --held-out.")
@click.option("--seconds", type=float, help="The model's time for one case.")
@click.option("--decoding", type=(str, float), metavar="NAME SECONDS", help="Preparation that members can share.")
def _add(**given: Any) -> None:
    """Import a table or a run, aligned by id and by finding name. Starts the bank if there is none."""
    from cellmri.app.blend import add_to_bank

    member = add_to_bank(**given)
    shelf = "clean" if member.clean else "final-only"
    click.echo(f"Added {member.name}: {shelf}, {member.scale} scale, grade {member.predictions.grade}.")


@_bank.command("remove")
@click.argument("bank", type=EXISTING)
@click.argument("name")
def _remove(bank: Path, name: str) -> None:
    """Delete a member from the bank."""
    from cellmri.evidence.bank import remove_member

    remove_member(bank, name)


# %% [markdown]
# The shelves are scored apart: a model that saw the cases would top any joint ranking.
# On a reference, each clean member is compared with the best. Given several, `list` also says whether they rank the members alike.


# %%
#| exporti
@_bank.command("list")
@click.argument("bank", type=EXISTING)
@click.option(
    "--truth",
    "truths",
    type=(click.Choice(["expert", "report-derived", "external"]), EXISTING),
    multiple=True,
    metavar="KIND FILE.csv",
    help="Score the members on this reference. Give several for their rank agreement.",
)
def _list(bank: Path, truths: tuple[tuple[str, Path], ...]) -> None:
    """The members, with their grades, scales and costs. Clean and final-only members are scored apart."""
    from cellmri.app.blend import describe_bank

    click.echo(describe_bank(bank, truths))


# %% [markdown]
# AUC is the share of positive and negative pairs that are in the right order.
# So a candidate's worth to a blend is the pairs that it repairs, less those that it breaks.


# %%
#| exporti
@_bank.command("pairs")
@click.argument("base", type=EXISTING)
@click.argument("candidate", type=EXISTING)
@_truth
@click.option("--weight", type=click.FloatRange(0, 1), default=0.5, show_default=True, help="The candidate's share.")
@_mixing_options
@click.option("--plot", type=NEW, metavar="FILE.png", help="Draw the pairs, and the change along the weight.")
@reference_options
def _pairs(plot: Path | None, **given: Any) -> None:
    """The pairs that a candidate repairs and breaks in a base. Each is a table, a run, or a member's folder in a bank."""
    from cellmri.app.blend import changed_pairs

    check_picture(plot)
    found = changed_pairs(**given)
    click.echo(found)
    if plot:
        save_picture(found.plot(), plot)


COMMANDS = (_bank, _blend, _apply)

# %%
import os
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name
table, bank = Path(scratch.name) / "theirs.csv", Path(scratch.name) / "bank"
table.write_text("study,ACL\na,2.2\nb,-0.4\nc,0.4\n")
CliRunner().invoke(_bank, ["add", str(bank), str(table), "--scale", "logit", "--seconds", "0.3"])
shown = CliRunner().invoke(_bank, ["list", str(bank)]).output
assert "final-only" in shown
print(shown)
