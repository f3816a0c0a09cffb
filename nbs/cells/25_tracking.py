# %% [markdown]
# # A preview before the long run
#
# A terabyte movie takes hours, and a wrong channel or voxel should not take hours to find. A *part* of a movie (some frames, a region, a
# coarser level) is itself a movie, which remembers where it lies in the whole. Its tracks come back in the whole movie's coordinates, and
# its timing gives a forecast for the rest.

# %%
#| default_exp cells.tracking

# %%
#| exporti
import hashlib
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint
from cellmri.base.workers import cores
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.drift import neighbourhood_of
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import corrected
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.movies import Movie, Region, in_image, in_world
from cellmri.cells.nets.outputs import NetworkOutput
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.proofreading import Curation, constraints_on, solve_curated
from cellmri.cells.recipes import Tracker

# %% [markdown]
# ## Parts
#
# Ranges are written as in Python, `START:STOP` with the stop left out, and either end may be empty. A region is in voxels of the finest
# level, whichever level is read.


# %%
#| exporti
def _span(text: str, size: int, what: str) -> range:
    if not (found := re.fullmatch(r"\s*([0-9]*)\s*:\s*([0-9]*)\s*", text)):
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
    level, texts = level or whole, (region or ":,:").split(",")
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
    time = (
        f"{seconds / 3600:.1f} h"
        if seconds > 5400
        else f"{seconds / 60:.0f} min"
        if seconds > 90
        else f"{seconds:.0f} s"
    )
    return f"Forecast for the whole movie, from {part.share:.1%} of it: about {cells:,.0f} detections, {time} and {memory / 1e9:.1f} GB of memory."


# %%
assert "about 750 detections, 75 s" in forecast(part, detect_s=8, link_s=2, detections=100, tile=320)

# %% [markdown]
# ## From a tracker to a result you can proofread
#
# Scoring a fold needs only nodes and edges. A person needs more: coordinates that agree with her viewer, a mark on everything that was
# guessed, her own corrections honoured, and hours of detection that survive a power cut. This is that last mile, and what `cells track`
# and `cells link` call.

# %% [markdown]
# ## With corrections
#
# Verified cells may add detections, so events are priced afresh. Those that were on offer before keep their price, with all that the
# networks had said about them.


# %%
#| exporti
def _repriced(before: Events | None, detections: Detections, tracker: Tracker) -> Events:
    events = corrected(event_costs(detections, tracker.recipe.link), tracker.weights)
    if before is None or not tracker.checkpoints:
        return events
    known = pd.MultiIndex.from_arrays(before.rows.T).get_indexer(pd.MultiIndex.from_arrays(events.rows.T))
    return replace(events, costs=np.where(known >= 0, before.costs[known], events.costs))


def _curated(tracker: Tracker, evidence: Detections | NetworkOutput, keep: Curation) -> Lineage:
    if isinstance(evidence, NetworkOutput):
        before, found = tracker.solve(evidence).events, evidence.above(tracker.recipe.infer.threshold).detections
    else:
        before, found = None, evidence
    limits = constraints_on(found, keep, _reach_um(found))
    if not len(limits.detections):
        return tracker.link(found)
    return solve_curated(_repriced(before, limits.detections, tracker), limits, tracker.recipe.link)


def _reach_um(found: Detections) -> float:
    """How far a person's click may be from the detection that it means: a third of the spacing of the cells."""
    return float(np.median(neighbourhood_of(found, remove_drift=False).spacing)) / 3 if len(found) else 1.0


def _check_keeping(tracker: Tracker) -> None:
    if tracker.recipe.linker != "events" or tracker.recipe.repair.steps or tracker.policies:
        raise InputError(
            "--keep needs the `events` linker with no repairs or policies after it, since those could undo a verified link."
        )


# %%
#| export
def link_curated(tracker: Tracker, detections: Detections, keep: Curation) -> Lineage:
    """`tracker.link`, with verified links fixed and rejected ones forbidden."""
    _check_keeping(tracker)
    return _curated(tracker, detections, keep)


# %% [markdown]
# ## A movie, or a part of one
#
# Finished frames are kept under a name made from everything that could change them, so a run with other settings, or on another movie, never picks them up.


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
    return fingerprint([movie.name, movie.shape, movie.voxel_um, movie.origin_um, part.start, pixels, detector])[:16]


# %%
#| export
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
    evidence = tracker.evidence(part.movie, folder)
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
# A preview of the later frames and the right half of a simulated movie. Its cells lie where the whole movie has them.

# %%
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.simulate import Simulation, simulate_video

movie, truth = simulate_video(Simulation(shape=(8, 1, 100, 160)), np.random.default_rng(0))
preview = track_movie(Tracker(), movie, frames="4:", region=":,80:")
assert preview.frames.min() == 4 and preview.positions[:, 2].min() >= 79 * movie.voxel_um[2]
assert (match_nodes(preview, truth, reach_um=3) >= 0).mean() > 0.8
