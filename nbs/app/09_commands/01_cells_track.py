# %% [markdown]
# # Commands that make lineages
#
# `track` and `link` make lineages. Each settles
# everything that can be wrong with its arguments before it starts on the work.

# %%
#| default_exp app.commands.cells_track

# %%
#| exporti
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cellmri.app.commands.options import (
    EXISTING,
    NEW,
    check_picture,
    options,
    recipe_options,
    refuse_overwriting,
    save_picture,
    scheduler_option,
    trust_option,
)
from cellmri.base.errors import first_few

if TYPE_CHECKING:
    from cellmri.cells.lineage import Lineage
    from cellmri.cells.recipes import Tracker

POSITIVE = click.FloatRange(min=0, max=1e12, min_open=True)
voxel_option = click.option(
    "--voxel",
    type=float,
    nargs=3,
    metavar="Z Y X",
    help="In µm. Overrides a movie's own; scales a table that has no unit.",
)
channel_option = click.option("--channel", type=click.IntRange(min=0), metavar="N", help="The nuclear channel, from 0.")
dense_option = click.option("--dense", is_flag=True, help="The truth holds every cell.")
format_option = click.option(
    "--format",
    type=click.Choice(["table", "geff", "kaggle", "napari", "networkx", "ctc"]),
    help="By default, as the name suggests.",
)
output_options = options(
    click.option("--out", type=NEW, required=True, metavar="FILE", help="A name ending in .geff or .csv, or a folder."),
    format_option,
)
tag_option = click.option(
    "--tag", metavar="[SET:]LABEL", help="Of a Mastodon project, use only the spots with this tag."
)
_keep_option = click.option(
    "--keep", type=EXISTING, metavar="CURATED", help="Verified links to fix, and rejected ones to forbid."
)
_tracker_options = options(
    click.option(
        "--model", type=EXISTING, metavar="RUN", help="A run of `cells oof`. Without one, no labels are used."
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
# ## Which tracker
#
# With `--model`, the recipe is the run's own, and `--set` changes it for this call only.


# %%
#| exporti
def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def chosen_tracker(
    model: Path | None,
    ensemble: bool,
    recipe: str | None,
    settings: Path | None,
    overrides: tuple[str, ...],
    solver: str | None,
    time_limit: float | None,
    diameter: float | None = None,
    keep_all: bool | None = None,
) -> "Tracker":
    from cellmri.cells.recipes import DEFAULT_RECIPE, Tracker, cell_recipe
    from cellmri.cells.runs import CellRun

    if model is None and ensemble:
        raise click.UsageError("--ensemble needs a run: give it with --model.")
    if model is None:
        tracker = Tracker(cell_recipe(recipe or DEFAULT_RECIPE, settings, overrides))
    elif recipe or settings:
        raise click.UsageError("A --model brings its own recipe. Change single settings with --set.")
    else:
        run = CellRun(model)
        own = cell_recipe(run.run.recipe, model / "settings.ini", overrides)
        tracker = replace(run.ensemble() if ensemble else run.tracker(), recipe=own)
    link = replace(tracker.recipe.link, **_given(solver=solver, time_limit_s=time_limit, keep_all=keep_all))
    blobs = replace(tracker.recipe.blobs, **_given(diameter_um=diameter))
    return replace(tracker, recipe=replace(tracker.recipe, link=link, blobs=blobs))


# %% [markdown]
# ## From a movie
#
# Each movie is a task, so a folder of them spreads over a cluster. Finished frames wait in a hidden folder beside the output, which is how an
# interrupted call resumes. That folder goes only after the lineages are written.


# %%
#| exporti
@cells.command("track")
@click.argument("movie", type=EXISTING)
@output_options
@voxel_option
@channel_option
@click.option("--diameter", type=POSITIVE, metavar="UM", help="Of a nucleus. By default it is measured.")
@click.option("--frames", metavar="START:STOP", help="Preview: only these frames.")
@click.option("--region", metavar="Z0:Z1,Y0:Y1,X0:X1", help="Preview: only these voxels.")
@click.option("--level", type=click.IntRange(min=0), default=0, metavar="N", help="Preview: a coarser OME-Zarr level.")
@click.option("--plot", type=NEW, metavar="FILE.png", help="Also draw the tracks over the (first) movie.")
@_keep_option
@tag_option
@_tracker_options
@scheduler_option
def _track(
    movie: Path,
    out: Path,
    format: str | None,
    voxel: Any,
    channel: int | None,
    frames: str | None,
    region: str | None,
    level: int,
    plot: Path | None,
    keep: Path | None,
    tag: str | None,
    **choice: Any,
) -> None:
    """Find and link the nuclei of a movie, or of each Zarr store in a folder. If it is interrupted, run it again."""
    from cellmri.base.workers import map_tasks, on_cluster
    from cellmri.cells.formats import output_format, write_lineages
    from cellmri.cells.movies import movie_paths, open_level, open_movies
    from cellmri.cells.proofreading import read_curation
    from cellmri.cells.tracking import track_movie

    movie = movie.absolute() if on_cluster() else movie
    tracker, movies = chosen_tracker(**choice), open_movies(movie, voxel, channel)
    levels = {name: open_level(path, level, voxel, channel) for name, path in movie_paths(movie).items() if level}
    refuse_overwriting(out, movie, keep)
    output_format(out, len(movies), format)
    check_picture(plot)
    if keep and len(movies) > 1:
        raise click.UsageError("--keep corrects one movie at a time.")
    curation, scratch = (
        read_curation(keep, voxel, tag=tag) if keep else None,
        out.absolute().with_name(f".{out.name}.frames"),
    )

    def track(name: str) -> "Lineage":
        part: dict[str, Any] = {"frames": frames, "region": region, "level": levels.get(name)}
        return track_movie(tracker, movies[name], **part, keep=curation, scratch=scratch, say=click.echo)

    lineages = dict(
        zip(movies, map_tasks(track, movies, "Movies" if len(movies) > 1 else None, 1, portable=True), strict=True)
    )
    click.echo("\n".join(f"{name}: {lineage}" for name, lineage in lineages.items()))
    write_lineages(lineages, out, format, shapes={name: opened.shape for name, opened in movies.items()})
    shutil.rmtree(scratch, ignore_errors=True)
    if plot:
        from cellmri.cells.plots import plot_tracks

        name = next(iter(movies))
        save_picture(plot_tracks(lineages[name], movies[name], title=name), plot)


# %% [markdown]
# ## From your own detections
#
# The linker may judge a detection false.
# Since node ids are row numbers, what it dropped is simply the rows that the lineage lacks, and the command always says so.
# Label images have an origin of their own: they are linked in the image's coordinates, and written in the world's.


# %%
#| exporti
@cells.command("link")
@click.argument("detections", type=EXISTING)
@output_options
@voxel_option
@click.option("--keep-all", is_flag=True, default=None, help="Drop no detection as false.")
@click.option("--dropped", type=NEW, metavar="FILE.csv", help="List the detections that were dropped.")
@_keep_option
@tag_option
@_tracker_options
def _link(
    detections: Path,
    out: Path,
    format: str | None,
    voxel: Any,
    dropped: Path | None,
    keep: Path | None,
    tag: str | None,
    **choice: Any,
) -> None:
    """Link your own detections: a table t,z,y,x with an optional score, or a movie of label images.

    A node's id is its place in the table, from 0. From label images, each node also keeps its `label`.
    """
    import numpy as np

    from cellmri.base.tables import read_table, write_table
    from cellmri.cells.detections import label_table, read_detections, table_detections, with_labels
    from cellmri.cells.formats import output_format, video_name, write_lineages
    from cellmri.cells.movies import in_image, in_world, is_tiff, open_movie
    from cellmri.cells.proofreading import Curation, read_curation
    from cellmri.cells.tracking import link_curated

    tracker = chosen_tracker(**choice)
    if detections.is_dir() or is_tiff(detections):
        labels = label_table(masks := open_movie(detections, voxel))
        found, shapes = table_detections(labels, masks), {video_name(detections): masks.shape}
    else:
        labels, found, shapes = None, read_detections(detections, voxel), {}
    if tracker.recipe.link.keep_all and (tracker.recipe.linker != "events" or "prune" in tracker.recipe.repair.steps):
        raise click.UsageError("--keep-all needs the `events` linker, and no `prune` among the repairs.")
    refuse_overwriting(out, detections, keep)
    refuse_overwriting(dropped, detections, out)
    output_format(out, 1, format)
    curation = read_curation(keep, voxel, tag=tag) if keep else None
    if curation and labels is not None:
        curation = Curation(in_image(curation.verified, masks), in_image(curation.rejected, masks))
    lineage = link_curated(tracker, found, curation) if curation else tracker.link(found)
    lineage = lineage if labels is None else in_world(with_labels(lineage, labels), masks)
    write_lineages({video_name(detections): lineage}, out, format, shapes=shapes)
    click.echo(lineage)
    lost = np.setdiff1d(np.arange(len(found)), lineage.ids)
    if len(lost):
        click.echo(
            f"Dropped {len(lost):,} of {len(found):,} detections as false: {first_few(lost)}. --dropped lists them; --keep-all keeps them."
        )
    if dropped:
        table = read_table(detections, ["t", "y", "x"]) if labels is None else labels
        write_table(table.iloc[lost].assign(detection=lost), dropped)


# %%
from tempfile import TemporaryDirectory

from click.testing import CliRunner

scratch = TemporaryDirectory()
table, linked = Path(scratch.name, "dish.detections.csv"), Path(scratch.name, "dish.csv")
table.write_text("t,y,x\n" + "".join(f"{t},{10 + t},{x}\n" for t in range(4) for x in (10, 50)))
shown = CliRunner().invoke(cells, ["link", str(table), "--out", str(linked)]).output
assert shown == "Lineage(8 nodes in 4 frames, 6 edges, 0 divisions)\n"
print(linked.read_text())
