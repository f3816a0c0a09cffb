# %% [markdown]
# # Commands that score lineages
#
# `score` works on anyone's lineages, and `oof` finds out what annotations are worth.

# %%
#| default_exp app.commands.cells_score

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.cells_track import POSITIVE, channel_option, dense_option, tag_option, voxel_option
from cellmri.app.commands.options import EXISTING, NEW, oof_options, options

# %% [markdown]
# ## Anyone's lineages
#
# A score comes with its grade, which is read from the record beside the prediction.

# %%
#| exporti
score_options = options(
    voxel_option,
    click.option(
        "--reach", type=POSITIVE, default=7.0, show_default=True, metavar="UM", help="How far apart a match may be."
    ),
    dense_option,
    click.option("--rules", type=click.Choice(["local", "component"]), default="local", show_default=True),
)


@click.command("score")
@click.argument("pred", type=EXISTING)
@click.argument("truth", type=EXISTING)
@score_options
@click.option("--table", type=NEW, metavar="FILE.csv", help="Write the counts and scores of each video.")
@tag_option
def _score(pred: Path, truth: Path, reach: float, **given: Any) -> None:
    """Score lineages against truth, which may be sparse. Each side is a file or a folder."""
    from cellmri.cells.metric import score, summary_table

    scored = score(pred, truth, reach_um=reach, **given)
    if 1 < len(scored.counts) <= 30:
        click.echo(summary_table(scored).to_string(index=False, float_format="%.4f", na_rep="-") + "\n")
    click.echo(scored)


# %% [markdown]
# ## Out of fold
#
# With `--fold`, each job of a scheduler can run one fold. A call that finds the run finished prints its result.


# %%
#| exporti
@click.command("oof")
@oof_options
@dense_option
@voxel_option
@channel_option
@tag_option
def _oof(data: Path, out: Path, **given: Any) -> None:
    """Fit a tracker on annotated videos, score it on embryos that it never saw, and write report.html."""
    from cellmri.app.cells_oof import cells_oof
    from cellmri.cells.reports import against_unfitted, headline

    run = cells_oof(data, out, say=click.echo, **given)
    if run.run.finished:
        click.echo(f"{headline(run)}\n\n{against_unfitted(run)}\n\nReport: {out / 'report.html'}")
    else:
        click.echo(f"Fold {given['fold']} is done. The report follows when all folds are.")


COMMANDS = [_score, _oof]
