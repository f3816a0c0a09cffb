# %% [markdown]
# # Tracking one movie
#
# A movie is seldom tracked once. It is tried on a [part](00_previews.ipynb), interrupted, and tracked again with a morning's corrections. One function does
# all three, so that they can be combined.

# %%
#| default_exp cells.tracking.one_movie

# %%
#| exporti
import hashlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellmri.base.compiled import timed_when_warm
from cellmri.base.errors import InputError
from cellmri.base.files import data_files, fingerprint
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking.drift import neighbourhood_of
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.learned_costs import corrected
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.movies import Movie, in_image, in_world
from cellmri.cells.nets.outputs import NetworkOutput
from cellmri.cells.nets.settings import read_manifest
from cellmri.cells.proofreading.constraints import Curation, constraints_on, solve_curated
from cellmri.cells.recipes import Evidence, Tracker
from cellmri.cells.tracking.previews import (
    Part,
    forecast,
    part_of,
)

if TYPE_CHECKING:
    pass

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
    evidence, detect_s = timed_when_warm(lambda: tracker.evidence(part.movie, folder, say=say))

    def linked() -> Lineage:
        if keep is None:
            return tracker.solve(evidence).with_confidence()
        shown = (part.holds(in_image(cells, movie)) for cells in (keep.verified, keep.rejected))
        return _curated(tracker, evidence, Curation(*shown))

    lineage, link_s = timed_when_warm(linked)
    if (frames or region or level) and not resumed:
        say(forecast(part, detect_s, link_s, len(lineage), tracker.recipe.blobs.tile))
    return part.restored(in_world(lineage, part.movie))


# %% [markdown]
# Six frames of the **real** fly (Amat et al. 2014), twice. The second call finds the frames that the first finished, and gives the same lineage.

# %%
from tempfile import TemporaryDirectory

from cellmri.cells.examples import example_fly

with TemporaryDirectory() as scratch:
    first, again = (track_movie(Tracker(), example_fly(), frames="2:8", scratch=Path(scratch)) for _ in range(2))
assert first.to_frame().equals(again.to_frame())
again
