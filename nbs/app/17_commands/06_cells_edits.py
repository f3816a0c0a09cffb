# %% [markdown]
# # Commands for mending lineages
#
# `repair` and `explain` work on any tracker's output. `policy` and `blend` take finished runs, because they need predictions that are known to be held out.

# %%
#| default_exp app.commands.cells_edits

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.cells_score import score_options
from cellmri.app.commands.cells_track import output_options
from cellmri.app.commands.movie_options import movie_options, tag_option, voxel_option
from cellmri.app.commands.options import EXISTING, NEW, recipe_options, trust_option

_group_option = click.option(
    "--group-by", metavar="UNIT", help="Split the roles by this. Default: the coarsest that will do."
)

# %% [markdown]
# ## Fixed repairs
#
# The lineage is summed up after each step, so a step that does harm shows.


# %%
#| exporti
@click.command("repair")
@click.argument("lineage", type=EXISTING)
@output_options
@voxel_option
@recipe_options
@click.option(
    "--steps", metavar="A,B", help="Of fill, gaps, relink, prune, divisions, smooth and your file.py:function."
)
def _repair(**given: Any) -> None:
    """Mend anyone's lineages, and say what each step changed. By default gaps are closed, and nothing is removed."""
    from cellmri.app.cells_repair import cells_repair

    click.echo(cells_repair(**given))


# %% [markdown]
# ## Errors
#
# `explain` takes the options of `score`, so that the errors which it lists are the ones that the score counted.


# %%
#| exporti
@click.command("explain")
@click.argument("pred", type=EXISTING)
@click.argument("truth", type=EXISTING)
@click.option("--out", type=NEW, required=True, metavar="DIR", help="For report.html and the tables.")
@click.option("--movie", type=EXISTING, help="Draw the gallery on this movie, or on the Zarr stores in this folder.")
@movie_options
@tag_option
@score_options
@click.option("--worst", type=click.IntRange(0, 50), default=6, show_default=True, help="Errors in the gallery.")
@click.option("--cell", type=int, metavar="ID", help="Show the events that competed for this predicted node.")
@click.option("--video", metavar="NAME", help="The video that holds --cell.")
@click.option("--edits", type=EXISTING, metavar="FILE.csv", help="Score each edit in this table, and all together.")
@trust_option
def _explain(pred: Path, truth: Path, out: Path, reach: float, **given: Any) -> None:
    """Give every missed edge and division a reason, and show the worst errors. PRED is a lineage, a folder or a run."""
    from cellmri.app.cells_explain import cells_explain

    click.echo(f"{cells_explain(pred, truth, out, reach_um=reach, **given)}\n\nReport: {out / 'report.html'}")


# %% [markdown]
# ## Learned repairs, and blends
#
# `policy` leaves the run as it is, and writes a new one with the same trackers and whatever passed the gates. `blend` only measures: settings are chosen
# on some groups and scored on others.


# %%
#| exporti
@click.command("policy")
@click.argument("run", type=EXISTING)
@click.option("--out", type=NEW, required=True, metavar="NEW_RUN", help="The same trackers, and what was promoted.")
@recipe_options
@_group_option
@trust_option
def _policy(run: Path, out: Path, **given: Any) -> None:
    """Fit edge replacement and division recovery on a run's held-out lineages, and keep those that pass every gate."""
    from cellmri.app.cells_policy import cells_policy
    from cellmri.base.files import read_record

    new = cells_policy(run, out, **given)
    for verdict in read_record(out / "verdicts.json", "verdicts")["policies"]:
        click.echo(f"{verdict}\n")
    click.echo(f"{new.score()}\nGrade: {new.origin.grade}\n\nReport: {out / 'report.html'}")


@click.command("blend")
@click.argument("anchor", type=EXISTING)
@click.argument("other", type=EXISTING)
@click.option(
    "--search", multiple=True, metavar="KEY=A|B", help="A graph setting to search. Default: ilp.min_probability."
)
@click.option(
    "--weight", "weights", multiple=True, type=click.FloatRange(0, 1, min_open=True), help="Of OTHER. Repeatable."
)
@_group_option
@trust_option
def _blend(**given: Any) -> None:
    """Would blending two runs help? Their complementarity, and the held-out gain with fixed and with searched settings."""
    from cellmri.app.cells_policy import blend_runs

    click.echo(blend_runs(**given))


COMMANDS = (_repair, _explain, _policy, _blend)

# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
table = Path(scratch.name, "dish.csv")
table.write_text("id,t,y,x,parent\n0,0,0,0,\n1,1,0,1,0\n2,4,0,4,1\n")
shown = CliRunner().invoke(_repair, [str(table), "--out", str(table.with_name("mended.csv"))]).output
assert "fill: Lineage(5 nodes" in shown
print(shown)
