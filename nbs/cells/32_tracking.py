# %% [markdown]
# # `track` and `link`
#
# Scoring a fold needs only nodes and edges. A person needs more: a preview before the long run, coordinates that agree with her viewer, her own
# corrections honoured, and hours of detection that survive a power cut. This page adds those to a [`Tracker`](26_recipes.ipynb), and ends with the two
# functions behind `cellmri.track` and `cellmri.link`.

# %%
#| default_exp cells.tracking

# %%
#| exporti
import hashlib
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import atomic, data_files, fingerprint, writing
from cellmri.base.progress import duration
from cellmri.base.settings import load_settings
from cellmri.base.tables import write_table
from cellmri.base.workers import cores, map_tasks, on_cluster
from cellmri.cells.detections import Detections, detect_labels, detection_table, read_detections
from cellmri.cells.formats import output_format, video_name, write_lineages
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.drift import neighbourhood_of
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import corrected
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.masks import check_masks_name, open_masks, with_measurements, write_masks, write_outlined_challenge
from cellmri.cells.movies import Movie, Region, in_image, in_world, is_movie, open_movie, open_movies
from cellmri.cells.nets.outputs import NetworkOutput
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.nuclei.watershed import grown_masks
from cellmri.cells.proofreading import Curation, constraints_on, read_curation, solve_curated
from cellmri.cells.recipes import DEFAULT_RECIPE, UNSTATED, Evidence, Tracker, cell_recipe
from cellmri.cells.runs import CellRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Name = str | Path

# %% [markdown]
# ## Previews
#
# A terabyte movie takes hours, and a wrong channel or voxel should not take hours to find. A *part* of a movie (some frames, a region, a
# coarser level) is itself a movie, which remembers where it lies in the whole. Its tracks come back in the whole movie's coordinates, and
# its timing gives a forecast for the rest.
#
# Ranges are written as in Python, `START:STOP` with the stop left out, and either end may be empty. A region is in voxels of the finest
# level, whichever level is read.


# %%
#| exporti
def _span(text: str, size: int, what: str) -> range:
    if not (found := re.fullmatch(r"\s*([0-9]*)\s*:\s*([0-9]*)\s*", str(text))):
        raise InputError(f"'{text}' is not a range of {what}. Write START:STOP, such as 0:10; the stop is left out.")
    span = range(size)[slice(*(int(end) if end else None for end in found.groups()))]
    if not span:
        raise InputError(f"The range {text} holds none of the movie's {size} {what}, which are counted from 0.")
    return span


@dataclass(frozen=True)
class Part:
    """Some of a `whole` movie, as a `movie` of its own that starts at the frame `start`."""

    movie: Movie
    whole: Movie
    start: int

    @property
    def share(self) -> float:
        """Of the whole movie's space and time."""
        volumes = [np.prod(np.multiply(one.shape, (1, *one.voxel_um))) for one in (self.movie, self.whole)]
        return float(min(volumes[0] / volumes[1], 1))

    def restored(self, lineage: Lineage) -> Lineage:
        """A lineage of the part, in the world, as one of the whole movie."""
        return replace(
            lineage, frames=lineage.frames + self.start, voxel_um=self.whole.voxel_um, origin_um=self.whole.origin_um
        )

    def holds(self, lineage: Lineage) -> Lineage:
        """The reverse: what the part shows of a lineage of the whole, measured from the whole movie's first voxel."""
        positions = lineage.positions + np.subtract(self.whole.origin_um, self.movie.origin_um)
        moved = replace(lineage, frames=lineage.frames - self.start, positions=positions, origin_um=(0.0, 0.0, 0.0))
        indices = np.column_stack([moved.frames, np.rint(positions / self.movie.voxel_um)])
        return moved.keep_nodes(np.asarray(((indices >= 0) & (indices < self.movie.shape)).all(axis=1)))


def part_of(whole: Movie, frames: str | None = None, region: str | None = None, level: Movie | None = None) -> Part:
    """`region` is `Z0:Z1,Y0:Y1,X0:X1`, or just the last two. `level` is the same movie in larger voxels."""
    level, texts = level or whole, str(region or ":,:").split(",")
    if len(texts) not in (2, 3):
        raise InputError(f"'{region}' is not a region. Write Z0:Z1,Y0:Y1,X0:X1 in voxels, such as :,0:256,0:256.")
    times, spans = _span(frames or ":", len(whole), "frames"), []
    for axis, text in enumerate([":", *texts][-3:]):
        fine, shrink = (
            _span(text, whole.shape[1 + axis], f"voxels along {'zyx'[axis]}"),
            level.shape[1 + axis] / whole.shape[1 + axis],
        )
        spans.append(range(int(fine.start * shrink), min(int(np.ceil(fine.stop * shrink)), level.shape[1 + axis])))

    def read(t: int, wanted: Region) -> np.ndarray:
        z, y, x = (slice(span[part].start, span[part].stop) for span, part in zip(spans, wanted, strict=True))
        return level.read(times[t], (z, y, x))

    z, y, x = (level.origin_um + np.multiply([span.start for span in spans], level.voxel_um)).tolist()
    shape = len(times), len(spans[0]), len(spans[1]), len(spans[2])
    return Part(replace(level, shape=shape, read=read, origin_um=(z, y, x)), whole, times.start)


# %%
pixels = np.arange(4 * 6 * 8 * 10).reshape(4, 6, 8, 10)
part = part_of(Movie.from_array(pixels, (2, 0.5, 0.5)), "1:3", "2:,:,4:8")
assert np.array_equal(part.movie.frame(0), pixels[1, 2:, :, 4:8]) and part.movie.origin_um == (4, 0, 2)
assert np.isclose(part.share, 2 / 4 * 4 / 6 * 4 / 10)

# %% [markdown]
# ## The forecast
#
# Detection time grows with voxels, and linking time and memory with detections. Image memory does not grow with the movie: it is some
# fifteen copies of one tile for each core. The forecast is only as good as the part is typical.

# %%
#| exporti
_BYTES_A_DETECTION, _COPIES_OF_A_TILE, _BYTES_AT_REST = 4000, 15, 4e8


def forecast(part: Part, detect_s: float, link_s: float, detections: int, tile: int) -> str:
    voxels = np.prod(part.whole.shape, dtype=float) / np.prod(part.movie.shape, dtype=float)
    seconds, cells = detect_s * voxels + link_s / part.share, detections / part.share
    tile_bytes = 4 * min(np.prod(part.whole.shape[1:], dtype=float), (1.3 * tile) ** 3)
    memory = _BYTES_AT_REST + max(_COPIES_OF_A_TILE * tile_bytes * cores(), _BYTES_A_DETECTION * cells)
    needs = f"{cells:,.0f} detections, {duration(seconds)} and {memory / 1e9:.1f} GB of memory"
    return f"Forecast for the whole movie, from {part.share:.1%} of it: about {needs}."


# %%
assert "about 750 detections, 75 s" in forecast(part, detect_s=8, link_s=2, detections=100, tile=320)

# %% [markdown]
# ## With corrections
#
# Verified cells may add detections, so costs are computed afresh. Events that were candidates before keep their cost, with all that the
# networks had said about them.


# %%
#| exporti
def _recosted(before: Events | None, detections: Detections, tracker: Tracker) -> Events:
    events = corrected(event_costs(detections, tracker.recipe.link), tracker.weights)
    if before is None or not tracker.checkpoints:
        return events
    known = pd.MultiIndex.from_arrays(before.rows.T).get_indexer(pd.MultiIndex.from_arrays(events.rows.T))
    return replace(events, costs=np.where(known >= 0, before.costs[known], events.costs))


def _curated(tracker: Tracker, evidence: Evidence, keep: Curation) -> Lineage:
    if isinstance(evidence, NetworkOutput):
        before, found = tracker.solve(evidence).events, evidence.above(tracker.recipe.infer.threshold).detections
    else:
        before, found = None, evidence
    limits = constraints_on(found, keep, _reach_um(found))
    if not len(limits.detections):
        return tracker.link(found)
    return solve_curated(_recosted(before, limits.detections, tracker), limits, tracker.recipe.link)


def _reach_um(found: Detections) -> float:
    """How far a person's click may be from the detection that it means: a third of the spacing of the cells."""
    return float(np.median(neighbourhood_of(found, remove_drift=False).spacing)) / 3 if len(found) else 1.0


def _check_keeping(tracker: Tracker) -> None:
    if tracker.recipe.linker != "events" or tracker.recipe.repair.steps or tracker.policies:
        raise InputError(
            "--keep needs the `events` linker with no repairs or policies after it, since those could undo a verified link."
        )


# %%
#| exporti
def link_curated(tracker: Tracker, detections: Detections, keep: Curation) -> Lineage:
    """`tracker.link`, with verified links fixed and rejected ones forbidden."""
    _check_keeping(tracker)
    return _curated(tracker, detections, keep)


# %% [markdown]
# ## Resuming
#
# Finished frames are kept under a name made from everything that could change them, so a run with other settings, or on another movie, never picks them up.
# That includes the size, times and inode of each of the movie's files: an edit to any frame is noticed without reading a terabyte, and detection starts again.


# %%
#| exporti
def _scratch_name(tracker: Tracker, part: Part) -> str:
    movie, corner = part.movie, (slice(64), slice(512), slice(512))
    pixels = [
        hashlib.sha256(movie.frame(t, corner).tobytes()).hexdigest() for t in (0, len(movie) // 2, len(movie) - 1)
    ]
    detector = [
        asdict(tracker.recipe.blobs),
        asdict(tracker.recipe.infer),
        [read_manifest(path)["sha256"] for path in tracker.checkpoints],
    ]
    states = (file.stat() for path in movie.files for file in (data_files(path) if path.is_dir() else [path]))
    stamps = [(state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    geometry = [movie.shape, movie.voxel_um, movie.origin_um, part.start]
    return fingerprint([movie.name, geometry, pixels, stamps, detector])[:16]


# %%
#| exporti
def track_movie(
    tracker: Tracker,
    movie: Movie,
    *,
    frames: str | None = None,
    region: str | None = None,
    level: Movie | None = None,
    keep: Curation | None = None,
    scratch: Path | None = None,
    say: Callable[[str], object] = print,
) -> Lineage:
    """`tracker.track` with a preview (`frames` "0:10", `region` "Z0:Z1,Y0:Y1,X0:X1", a coarser `level`) or with corrections.

    With a `scratch` folder, a call that was interrupted resumes from the frames that it finished.
    """
    part = part_of(movie, frames, region, level)
    if keep is not None:
        _check_keeping(tracker)
    folder = scratch / _scratch_name(tracker, part) if scratch else None
    resumed = bool(folder and any(folder.glob("[0-9]*")))
    if resumed:
        say(f"Resuming {movie.name} from the frames that were finished.")
    started = time.perf_counter()
    evidence = tracker.evidence(part.movie, folder, say=say)
    detected = time.perf_counter()
    if keep is None:
        lineage = tracker.solve(evidence).with_confidence()
    else:
        lineage = _curated(
            tracker,
            evidence,
            Curation(*(part.holds(in_image(cells, movie)) for cells in (keep.verified, keep.rejected))),
        )
    if (frames or region or level) and not resumed:
        say(forecast(part, detected - started, time.perf_counter() - detected, len(lineage), tracker.recipe.blobs.tile))
    return part.restored(in_world(lineage, part.movie))


# %% [markdown]
# ## Which tracker
#
# With a `model`, the recipe is the run's own, and overrides change it for this call only.


# %%
#| exporti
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


def _tracks(lineage: Lineage, **more: Any) -> Tracks:
    return Tracks(**{one.name: getattr(lineage, one.name) for one in fields(Lineage)}, **more)


def _require_cells(found: TracksByMovie, frames: str | None) -> None:
    """One empty field among many is ordinary, and gets a warning."""
    lone = [
        name for name, one in found.items() if one.movie and len(_span(frames or ":", len(one.movie), "frames")) < 2
    ]
    empty = [name for name, one in found.items() if not len(one if name in lone else one.edges)]
    message = (
        f"No cell could be followed in {first_few(empty)}. Check --channel, --axes and --voxel, or give --diameter."
    )
    if len(empty) == len(found):
        raise InputError(message)
    if empty:
        warn(message)


def _curation(keep: Any, voxel: Sequence[float] | None, tag: str | None) -> Curation | None:
    return keep if keep is None or isinstance(keep, Curation) else read_curation(keep, voxel, tag=tag)


# %% [markdown]
# ## From a movie
#
# Each movie is a task, so a folder of them spreads over a cluster. Finished frames wait in a hidden folder beside the output, which goes only after the
# lineages are written. Everything that can be wrong with the arguments is settled before the work starts.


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
    if (curation := _curation(keep, voxel, tag)) and len(movies) > 1:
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
            {name: _tracks(its, movie=movies[name]) for name, its in zip(movies, lineages, strict=True)}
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
from cellmri.base.datasets import find_dataset
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("drosophila")
movie = folder and open_movie(folder / "frames", voxel=(2.03, 0.406, 0.406))
movie = movie or simulate_video(Simulation(), np.random.default_rng(0))[0]
preview = track(movie, frames="22:28", region=":,60:")
assert preview.frames.min() == 22 and preview.positions[:, 2].min() >= 59 * movie.voxel_um[2]
preview.plot(27)

# %% [markdown]
# ## From your own detections
#
# The linker may judge a detection false. Since node ids are row numbers, what it dropped is simply the rows that the lineage lacks, and `link` always says so.
# Label images have an origin of their own: they are linked in the image's coordinates, and returned in the world's.


# %%
#| exporti
def _linked(tracker: Tracker, found: Detections, curation: Curation | None, name: str) -> Lineage:
    if tracker.recipe.link.keep_all and (tracker.recipe.linker != "events" or "prune" in tracker.recipe.repair.steps):
        raise InputError("--keep-all needs the `events` linker, and no `prune` among the repairs.")
    if curation and found.outlines:
        curation = Curation(in_image(curation.verified, found.outlines), in_image(curation.rejected, found.outlines))
    lineage = link_curated(tracker, found, curation) if curation else tracker.link(found)
    if not len(lineage.edges) and len(np.unique(found.frames)) > 1:
        raise InputError(
            f"{name}: none of the {len(found):,} detections could be linked to another. "
            "Check that t counts frames (0, 1, 2 and so on), and that the coordinates are in one unit."
        )
    return with_measurements(lineage, found) if found.outlines else replace(lineage, unit=found.unit)


def _dropped(source: Any, found: Detections, lineage: Lineage) -> pd.DataFrame:
    """The user's own rows, where there is a table of them."""
    lost = np.setdiff1d(np.arange(len(found)), lineage.ids)
    own = len(lost) and not found.outlines and isinstance(source, Name | pd.DataFrame)
    return (detection_table(source) if own else found.to_frame()).iloc[lost].assign(detection=lost)


# %%
#| export
def link(
    detections: Any,
    out: Name | None = None,
    *,
    movie: Any = None,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    keep_all: bool | None = None,
    format: str | None = None,
    dropped: Name | None = None,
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
) -> Tracks:
    """Link your own detections: a table `t,z,y,x` with an optional `score`, or label images, as a file, a DataFrame or an array.

    The arguments are the options of `cells link`; `reading` takes `pixels`, `axes` and `position`. A node's id is its row in the table.
    """
    if not isinstance(detections, Name | Detections) and not hasattr(detections, "shape"):
        raise InputError(f"Detections are a file, a DataFrame or an array, not a {type(detections).__name__}.")
    changes = {"solver": solver, "time_limit_s": time_limit, "keep_all": keep_all}
    tracker = chosen_tracker(model, ensemble, recipe, settings, overrides, link=changes)
    name = video_name(Path(detections)) if isinstance(detections, Name) else "detections"
    are_masks = is_movie(detections) and len(getattr(detections, "shape", ())) != 2
    shown: Movie | None
    with writing(out, dropped, masks_out, inputs=[detections, movie, keep, model, settings], overwrite=overwrite):
        format = output_format(Path(out), 1, format)[0] if out else None
        if masks_out and not are_masks:
            raise InputError(f"--masks-out paints label images, but {name} is a table.")
        if masks_out:
            check_masks_name(masks_out)
        if are_masks:
            masks, channels = open_masks(detections, movie, voxel, channel, **reading)
            found, shown = detect_labels(masks, channels), (channels or [masks])[0]
        else:
            found = read_detections(detections, voxel)
            found = replace(found, unit="pixel") if reading.get("pixels") else found
            shown = None if movie is None else open_movie(movie, voxel, channel, **reading)
        lineage = _linked(tracker, found, _curation(keep, voxel, tag), name)
        tracks = _tracks(lineage, movie=shown, dropped=_dropped(detections, found, lineage))
        if out and found.outlines and format == "ctc":
            write_outlined_challenge(tracks, found.outlines, Path(out))
        elif out:
            write_lineages({name: tracks}, out, format, shapes={name: shown.shape} if shown else {})
        if masks_out:
            write_masks(tracks, found.outlines, masks_out)
        if dropped:
            write_table(tracks.dropped, dropped)
    if len(lost := tracks.dropped["detection"]):
        how = "--dropped lists them; --keep-all keeps them."
        say(f"Dropped {len(lost):,} of {len(found):,} detections as false: {first_few(lost)}. {how}")
    return tracks


# %%
cells = preview.to_frame().query("status == 'detected'")[["t", "z", "y", "x"]]
linked = link(cells, keep_all=True)
assert set(range(len(cells))) <= set(linked.ids)
linked
