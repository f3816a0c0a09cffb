# %% [markdown]
# # Commands that make lineages
#
# `cells track` and `cells link` each declare their options, and call [the function of the same name](../../cells/32_tracking/02_track.ipynb).

# %%
#| default_exp app.commands.cells_track

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.movie_options import POSITIVE, format_option, movie_options, tag_option
from cellmri.app.commands.options import EXISTING, NEW, options, recipe_options, scheduler_option, trust_option

dense_option = click.option("--dense", is_flag=True, help="The truth holds every cell.")
output_options = options(
    click.option("--out", type=NEW, required=True, metavar="FILE", help="A name ending in .geff or .csv, or a folder."),
    format_option,
)
_keep_option = click.option(
    "--keep", type=EXISTING, metavar="CURATED", help="Verified links to fix, and rejected ones to forbid."
)
_tracker_options = options(
    click.option(
        "--model",
        type=EXISTING,
        metavar="RUN",
        help="A run of `cells train` or `cells oof`. Without one, no labels are used.",
    ),
    trust_option,
    click.option("--ensemble", is_flag=True, help="Use the run's folds together, in place of its final model."),
    recipe_options,
    click.option("--solver", type=click.Choice(["highs", "pulp"]), help="pulp is the slow, plain statement."),
    click.option("--time-limit", type=POSITIVE, metavar="SECONDS", help="For each programme. Default: 300."),
)


@click.group("cells")
def cells() -> None:
    """Track cell lineages, and score them."""


# %% [markdown]
# ## From a movie
#
# The preview's options come first in a long job: they show a wrong channel or voxel in seconds.


# %%
#| exporti
@cells.command("track")
@click.argument("movie", type=EXISTING)
@output_options
@movie_options
@click.option("--diameter", type=POSITIVE, metavar="UM", help="Of a nucleus. By default it is measured.")
@click.option("--frames", metavar="START:STOP", help="Preview: only these frames.")
@click.option("--region", metavar="Z0:Z1,Y0:Y1,X0:X1", help="Preview: only these voxels.")
@click.option("--level", type=click.IntRange(min=0), default=0, metavar="N", help="Preview: a coarser OME-Zarr level.")
@click.option(
    "--masks-out", type=NEW, metavar="FILE", help="Also outline the nuclei, numbered by track: .tif or .zarr."
)
@click.option("--plot", type=NEW, metavar="FILE.png", help="Also draw the tracks over the (first) movie.")
@_keep_option
@tag_option
@_tracker_options
@scheduler_option
def _track(movie: Path, **given: Any) -> None:
    """Find and link the nuclei of a movie, or of each Zarr store in a folder. If it is interrupted, run it again."""
    from cellmri.cells.tracking.track import track

    click.echo(track(movie, say=click.echo, **given))


# %% [markdown]
# ## From your own detections
#
# The options that say how a movie is read apply to label images too, or with `--movie` to the images that they outline.


# %%
#| exporti
@cells.command("link")
@click.argument("detections", type=EXISTING)
@output_options
@movie_options
@click.option("--movie", type=EXISTING, help="The images that the masks outline: adds each cell's intensity.")
@click.option(
    "--masks-out", type=NEW, metavar="FILE", help="Your masks with each pixel set to its track: .tif or .zarr."
)
@click.option("--keep-all", is_flag=True, default=None, help="Drop no detection as false.")
@click.option("--dropped", type=NEW, metavar="FILE.csv", help="List the detections that were dropped.")
@_keep_option
@tag_option
@_tracker_options
def _link(detections: Path, **given: Any) -> None:
    """Link your own detections: a table t,z,y,x with an optional score, or a movie of label images.

    A node's id is its place in the table, from 0. From label images, each node also keeps its `label`.
    """
    from cellmri.cells.tracking.link import link

    click.echo(link(detections, say=click.echo, **given))


# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
table, linked = Path(scratch.name, "dish.detections.csv"), Path(scratch.name, "dish.csv")
table.write_text("t,y,x\n" + "".join(f"{t},{10 + t},{x}\n" for t in range(4) for x in (10, 50)))
shown = CliRunner().invoke(cells, ["link", str(table), "--out", str(linked)]).output
assert shown == "Lineage(8 nodes in 4 frames, 6 edges, 0 divisions)\n"
print(linked.read_text())
