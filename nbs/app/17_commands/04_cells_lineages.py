# %% [markdown]
# # Commands for looking, proofreading and measuring
#
# These work on any tracker's lineage, and need no truth.

# %%
#| default_exp app.commands.cells_lineages

# %%
#| exporti
from pathlib import Path
from typing import Any

import click

from cellmri.app.commands.movie_options import POSITIVE, movie_options, tag_option
from cellmri.app.commands.options import EXISTING, NEW, check_picture, options, save_picture
from cellmri.base.errors import InputError

# %% [markdown]
# ## Do the annotations line up?
#
# A wrong voxel or origin is plain in a picture, and hard to tell from a poor score. `show` reads the pair through the same `Video` as training does,
# so what it draws is what would be learned from.


# %%
#| exporti
@click.command("show")
@click.argument("movie", type=EXISTING)
@click.argument("lineage", type=EXISTING)
@click.option("--out", type=NEW, required=True, metavar="FILE.png")
@click.option("--frame", type=click.IntRange(min=0), metavar="T", help="By default, the one with the most cells.")
@movie_options
@tag_option
def _show(movie: Path, lineage: Path, out: Path, frame: int | None, voxel: Any, **reading: Any) -> None:
    """Draw annotations over sections of the image, to see whether they line up."""
    from cellmri.cells.dataset import Video
    from cellmri.cells.plots import plot_alignment

    check_picture(out)
    video = Video(movie.stem, "", movie, lineage, voxel, **reading)
    if frame is not None and frame >= len(opened := video.movie()):
        raise InputError(f"{movie} has no frame {frame}: it has {len(opened)}, counted from 0.")
    save_picture(plot_alignment(video.truth(), video.movie(), t=frame), out)
    click.echo(f"Wrote {out}")


# %% [markdown]
# ## What to proofread first
#
# The table of events has a `verdict` column, which you fill in and hand back through `--keep`. Beside it goes a page with pictures of the most doubtful.


# %%
#| exporti
_images_options = options(
    click.option("--movie", type=EXISTING, help="The movie that was tracked."),
    click.option("--masks", type=EXISTING, help="The label images that were linked."),
    movie_options,
)


@click.command("review")
@click.argument("lineage", type=EXISTING)
@click.option(
    "--out",
    type=NEW,
    metavar="FILE.csv",
    help="Write every event, with a `verdict` column for --keep; and pictures, as FILE.html.",
)
@click.option("--top", type=click.IntRange(min=0), default=15, show_default=True, metavar="N", help="Events to print.")
@_images_options
def _review(**given: Any) -> None:
    """Rank a lineage's links, divisions and loose ends, the most doubtful first."""
    from cellmri.cells.proofreading.review import review

    click.echo(review(**given))


# %% [markdown]
# ## What to publish
#
# Cycle lengths and speeds need the time between frames, and it is never guessed.
# `--tag` selects from the truth if there is one, and otherwise from the lineage itself.


# %%
#| exporti
@click.command("measure")
@click.argument("lineage", type=EXISTING)
@click.option("--out", type=NEW, metavar="DIR", help="Write the tables and the figures.")
@click.option(
    "--interval",
    "interval_s",
    type=POSITIVE,
    metavar="SECONDS",
    help="The time between frames, unless the movie states it.",
)
@click.option("--truth", type=EXISTING, help="Also count the annotated tracks that were reproduced without error.")
@click.option(
    "--reach", "reach_um", type=POSITIVE, default=7.0, show_default=True, metavar="UM", help="For matching truth."
)
@click.option("--colour", metavar="COLUMN", help="Colour the trees by this column of cells.csv, such as size.")
@_images_options
@tag_option
def _measure(**given: Any) -> None:
    """Cell counts, cycles, generations and speeds; and with masks, sizes, shapes and intensities along the tracks."""
    from cellmri.cells.measures.measure import measure

    click.echo(measure(**given))


COMMANDS = (_show, _review, _measure)

# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
table = Path(scratch.name, "cell.csv")
table.write_text("id,t,y,x,parent\n1,0,0,0,\n2,1,0,3,1\n")
shown = CliRunner().invoke(_measure, [str(table), "--interval", "90"]).output
assert "2 µm/min" in shown
print(shown)
