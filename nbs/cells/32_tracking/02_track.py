# %% [markdown]
# # `track`
#
# From a movie to a lineage, in one call. [Tracking one movie](01_one_movie.ipynb) does the work. What is left is to choose the tracker, to settle everything
# that can be wrong with the arguments before hours are spent, and to hand back a result that can draw and save itself.

# %%
#| default_exp cells.tracking.track

# %%
#| exporti
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import atomic, fingerprint, writing
from cellmri.base.settings import load_settings
from cellmri.base.workers import map_tasks, on_cluster
from cellmri.cells.formats import output_format, video_name, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.masks import check_masks_name, write_masks
from cellmri.cells.movies import Movie, open_movies
from cellmri.cells.nuclei.watershed import grown_masks
from cellmri.cells.proofreading.constraints import Curation, read_curation
from cellmri.cells.recipes import DEFAULT_RECIPE, UNSTATED, Tracker, cell_recipe
from cellmri.cells.runs import CellRun
from cellmri.cells.tracking.one_movie import track_movie
from cellmri.cells.tracking.previews import parsed_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Which tracker
#
# With a `model`, the recipe is the run's own, and overrides change it for this call only.

# %%
#| exporti
Name = str | Path


def chosen_tracker(
    model: Name | CellRun | Tracker | None,
    ensemble: bool,
    recipe: str | None,
    settings: Name | None,
    overrides: Sequence[str],
    **parts: dict[str, Any],
) -> Tracker:
    """`parts` are further changes to parts of the recipe, such as `link={"solver": "pulp"}`. None changes nothing."""
    if model is None and ensemble:
        raise InputError("--ensemble needs a run: give it with --model.")
    if model is not None and (recipe or settings):
        raise InputError("A --model brings its own recipe. Change single settings with --set.")
    if model is None:
        tracker = Tracker(cell_recipe(recipe or DEFAULT_RECIPE, settings, overrides))
    elif isinstance(model, Tracker) and not overrides:
        tracker = model
    elif isinstance(model, str | Path | CellRun):
        run = model if isinstance(model, CellRun) else CellRun(model)
        own = load_settings(UNSTATED, "cells", run.run.recipe, run.run.path / "settings.ini", overrides)
        tracker = replace(run.ensemble() if ensemble else run.tracker(), recipe=own)
    else:
        raise InputError(
            f"A model is a run or its folder, or a Tracker with no overrides; not a {type(model).__name__}."
        )
    changed = {
        name: replace(getattr(tracker.recipe, name), **{key: value for key, value in part.items() if value is not None})
        for name, part in parts.items()
    }
    return replace(tracker, recipe=replace(tracker.recipe, **changed))


# %% [markdown]
# ## What comes back
#
# `Tracks` is a `Lineage` that remembers its movie, so it can draw itself. A lineage without one link is no result: it means a wrong channel, unit or
# time axis far more often than an empty dish, and it is never written in silence.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Tracks(Lineage):
    """A lineage, with the `movie` that it came from and the detections that were `dropped` as false, where there are such."""

    movie: Movie | None = None
    dropped: pd.DataFrame = field(default_factory=pd.DataFrame)

    def plot(self, t: int | None = None, **options: Any) -> "Figure":
        """The tracks over frame `t`, by default the middle one. The options are those of `plot_tracks`."""
        from cellmri.cells.plots import plot_tracks

        return plot_tracks(self, self.movie, t=t, **options)

    def save(self, path: Name, format: str | None = None, *, overwrite: bool = False) -> None:
        """Write in the format that the name suggests, or in `format`."""
        with writing(path, inputs=self.movie.files if self.movie else (), overwrite=overwrite):
            name = self.movie.name if self.movie else video_name(Path(path))
            write_lineages({name: self}, path, format, shapes={name: self.movie.shape} if self.movie else {})


# %%
#| exporti
class TracksByMovie(dict[str, Tracks]):
    """The result for a folder of movies."""

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {tracks}" for name, tracks in self.items())

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([tracks.to_frame().assign(video=name) for name, tracks in self.items()], ignore_index=True)


def as_tracks(lineage: Lineage, **more: Any) -> Tracks:
    return Tracks(**{one.name: getattr(lineage, one.name) for one in fields(Lineage)}, **more)


def _require_cells(found: TracksByMovie, frames: str | None) -> None:
    """One empty field among many is ordinary, and gets a warning."""
    lone = [
        name
        for name, one in found.items()
        if one.movie and len(parsed_range(frames or ":", len(one.movie), "frames")) < 2
    ]
    empty = [name for name, one in found.items() if not len(one if name in lone else one.edges)]
    message = (
        f"No cell could be followed in {first_few(empty)}. Check --channel, --axes and --voxel, or give --diameter."
    )
    if len(empty) == len(found):
        raise InputError(message)
    if empty:
        warn(message)


def given_curation(keep: Any, voxel: Sequence[float] | None, tag: str | None) -> Curation | None:
    return keep if keep is None or isinstance(keep, Curation) else read_curation(keep, voxel, tag=tag)


# %% [markdown]
# ## From a movie
#
# Each movie is a task, so a folder of them spreads over a cluster. Finished frames wait in a hidden folder beside the output, which goes only after the
# lineages are written.


# %%
#| export
def track(
    movie: Any,
    out: Name | None = None,
    *,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    diameter: float | None = None,
    frames: str | None = None,
    region: str | None = None,
    level: int = 0,
    format: str | None = None,
    plot: Name | None = None,
    masks_out: Name | None = None,
    keep: Any = None,
    tag: str | None = None,
    model: Name | CellRun | Tracker | None = None,
    ensemble: bool = False,
    recipe: str | None = None,
    settings: Name | None = None,
    overrides: Sequence[str] = (),
    solver: str | None = None,
    time_limit: float | None = None,
    overwrite: bool = False,
    say: Callable[[str], object] = print,
    **reading: Any,
) -> Tracks | TracksByMovie:
    """Find and link the nuclei of a movie: an array (t, y, x) or (t, z, y, x), a file, or a folder of Zarr stores.

    The arguments are the options of `cells track`; `reading` takes `pixels`, `axes` and `position`. With `out`, an interrupted call resumes.
    """
    movie = Path(movie).absolute() if isinstance(movie, Name) and on_cluster() else movie
    changes, blobs = {"solver": solver, "time_limit_s": time_limit}, {"diameter_um": diameter}
    tracker = chosen_tracker(model, ensemble, recipe, settings, overrides, link=changes, blobs=blobs)
    movies = open_movies(movie, voxel, channel, **reading)
    levels = open_movies(movie, voxel, channel, level=level, **reading) if level else {}
    if plot and Path(plot).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{plot}: the name of a picture must end in .png, .pdf or .svg.")
    if (curation := given_curation(keep, voxel, tag)) and len(movies) > 1:
        raise InputError("--keep corrects one movie at a time.")
    if masks_out and len(movies) > 1:
        raise InputError("--masks-out outlines one movie at a time.")
    if masks_out:
        check_masks_name(masks_out)
    hidden = Path(out).absolute().with_name(f".{Path(out).name}.frames") if out else None
    scratch = hidden / fingerprint([channel, reading])[:8] if hidden and isinstance(movie, Name) else None

    def one(name: str) -> Lineage:
        part: dict[str, Any] = {"frames": frames, "region": region, "level": levels.get(name)}
        return track_movie(tracker, movies[name], **part, keep=curation, scratch=scratch, say=say)

    with writing(out, plot, masks_out, inputs=[movie, keep, model, settings], overwrite=overwrite):
        if out:
            output_format(Path(out), len(movies), format)
        lineages = map_tasks(one, movies, "Movies" if len(movies) > 1 else None, 1, portable=True)
        found = TracksByMovie(
            {name: as_tracks(its, movie=movies[name]) for name, its in zip(movies, lineages, strict=True)}
        )
        _require_cells(found, frames)
        if out and hidden:
            write_lineages(found, out, format, shapes={name: opened.shape for name, opened in movies.items()})
            shutil.rmtree(hidden, ignore_errors=True)
        first = next(iter(found))
        if masks_out:
            write_masks(found[first], grown_masks(found[first], movies[first]), masks_out)
        if plot:
            with atomic(plot) as draft:
                found[first].plot(title=first).savefig(draft, dpi=150)
    return found if len(found) > 1 else found[first]


# %% [markdown]
# A preview of the later frames and the right half of the **real** fly. Its cells lie where the whole movie has them.

# %%
from cellmri.cells.examples import example_fly

movie = example_fly()
preview = track(movie, frames="22:28", region=":,60:")
assert preview.frames.min() == 22 and preview.positions[:, 2].min() >= 59 * movie.voxel_um[2]
preview.plot(27)
