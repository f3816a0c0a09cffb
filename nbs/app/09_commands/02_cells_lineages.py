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

from cellmri.app.commands.movie_options import POSITIVE, channel_option, movie_options, tag_option, voxel_option
from cellmri.app.commands.options import EXISTING, NEW, check_picture, options, refuse_overwriting, save_picture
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
@voxel_option
@channel_option
@tag_option
def _show(
    movie: Path, lineage: Path, out: Path, frame: int | None, voxel: Any, channel: int | None, tag: str | None
) -> None:
    """Draw annotations over sections of the image, to see whether they line up."""
    from cellmri.cells.dataset import Video
    from cellmri.cells.plots import plot_alignment

    check_picture(out)
    video = Video(movie.stem, "", movie, lineage, voxel, channel, tag=tag)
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
    from cellmri.cells.proofreading import review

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
@click.option("--out", type=NEW, metavar="DIR", help="Write the tables and the figure.")
@click.option("--interval", type=POSITIVE, metavar="SECONDS", help="The time between frames.")
@click.option("--movie", type=EXISTING, help="Take the time between frames from its metadata.")
@click.option("--truth", type=EXISTING, help="Also count the annotated tracks that were reproduced without error.")
@click.option("--reach", type=POSITIVE, default=7.0, show_default=True, metavar="UM", help="For matching truth.")
@voxel_option
@tag_option
def _measure(
    lineage: Path,
    out: Path | None,
    interval: float | None,
    movie: Path | None,
    truth: Path | None,
    reach: float,
    voxel: Any,
    tag: str | None,
) -> None:
    """Cell counts, cycle lengths and speeds, in minutes and µm."""
    from cellmri.cells.formats import read_lineage
    from cellmri.cells.io.annotations import with_tag
    from cellmri.cells.measures import measure
    from cellmri.cells.movies import open_movie, placed

    interval = interval or (open_movie(movie, (1, 1, 1), 0).interval_s if movie else None)
    if interval is None:
        raise InputError(f"{movie or lineage} does not state the time between frames. Give it with --interval SECONDS.")
    found, known = read_lineage(lineage, voxel), read_lineage(truth, voxel) if truth else None
    if known is None:
        found = with_tag(found, tag) if tag else found
    else:
        known = placed(with_tag(known, tag) if tag else known, found.origin_um)
    measures = measure(found, interval, truth=known, reach_um=reach)
    click.echo(measures)
    if out:
        measures.write(out)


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
