# %% [markdown]
# # Commands that score lineages, and learn from them
#
# `score` works on anyone's lineages. `train` learns from annotations, `oof` finds out what they are worth, and `replay` tries other settings on its result.

# %%
#| default_exp app.commands.cells_score

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.movie_options import POSITIVE, movie_options, tag_option, voxel_option
from cellmri.app.commands.options import EXISTING, NEW, oof_options, options, recipe_options

# %% [markdown]
# ## Anyone's lineages
#
# A score comes with its grade, which is read from the record beside the prediction.

# %%
#| exporti
_dense_option = click.option("--dense", is_flag=True, help="The truth holds every cell.")
score_options = options(
    click.option(
        "--reach", type=POSITIVE, default=7.0, show_default=True, metavar="UM", help="How far apart a match may be."
    ),
    _dense_option,
    click.option("--rules", type=click.Choice(["local", "component"]), default="local", show_default=True),
)


@click.command("score")
@click.argument("pred", type=EXISTING)
@click.argument("truth", type=EXISTING)
@voxel_option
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
# ## Learning from annotations
#
# With `--fold`, each job of a scheduler can run one fold. A call that finds the run finished prints its result.


# %%
#| exporti
@click.command("train")
@click.argument("data", type=EXISTING)
@click.option("--out", type=NEW, required=True, metavar="RUN", help="The run folder. A rerun resumes it.")
@recipe_options
@_dense_option
@movie_options
@tag_option
@click.option("--device", metavar="N|cpu", help="A GPU's number, or cpu. Default: the first GPU, if there is one.")
def _train(data: Path, out: Path, device: str | None, **given: Any) -> None:
    """Fit one tracker on all annotated videos, with no folds. One movie is enough."""
    from cellmri.app.cells_oof import train

    run = train(data, out, devices=[device] if device else [], say=click.echo, **given)
    click.echo(
        f"{run}\nTrack with: cellmri cells track MOVIE --model {out} --out FILE. For a held-out score, use `cells oof`."
    )


@click.command("oof")
@oof_options
@_dense_option
@movie_options
@tag_option
def _oof(data: Path, out: Path, **given: Any) -> None:
    """Fit a tracker on annotated videos, score it on cells that it never saw, and write report.html."""
    from cellmri.app.cells_oof import cells_oof
    from cellmri.cells.results.reports import against_unfitted, headline

    run = cells_oof(data, out, say=click.echo, **given)
    if run.run.finished:
        click.echo(f"{headline(run)}\n\n{against_unfitted(run)}\n\nReport: {out / 'report.html'}")
    else:
        click.echo(f"Fold {given['fold']} is done. The report follows when all folds are.")


# %% [markdown]
# `replay` prints the score after each graph stage, and the paired difference from the run itself. A finished run never changes, so
# lineages are written only to `--out`, outside it.


# %%
#| exporti
@click.command("replay")
@click.argument("run", type=EXISTING)
@click.option("--set", "overrides", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting.")
@click.option("--out", type=NEW, metavar="FOLDER", help="Also write the lineages.")
def _replay(**given: Any) -> None:
    """Run the graph stages of a run again with other settings, without the networks, and score each stage."""
    from cellmri.cells.results.replay import replay

    click.echo(replay(**given))


COMMANDS = [_score, _train, _oof, _replay]

# %%
from click.testing import CliRunner

from cellmri.base.datasets import find_dataset

if worm := find_dataset("worm"):
    shown = CliRunner().invoke(_score, [str(worm / "sparse.csv"), str(worm / "truth.csv"), "--dense"]).output
    assert "973 nodes predicted, 4,805 true" in shown
    print(shown)
