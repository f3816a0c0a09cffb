# %% [markdown]
# # Drift
#
# Linking turns detections into a lineage in four steps: remove the drift, learn how the cells move, put a cost on every event that might have happened, and
# choose the cheapest set of events that agree with each other. The last three repeat, since each better lineage teaches the motion better. Drift comes first.
#
# Microscope stages jump, and embryos roll. When the whole field moves by half the distance between cells, every nearest neighbour is the
# wrong one. So the common shift is measured first, from the detections alone, and all later geometry is done in the frame of the tissue.

# %%
#| default_exp cells.linking.drift

# %%
#| exporti
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cellmri.base.limits import DETECTIONS, FRAME_DETECTIONS
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, rows_by_frame
from cellmri.cells.linking.neighbours import FrameIndex

FEWEST_CELLS = 5  # With fewer, the drift cannot be told from the cells' own motion.

# %% [markdown]
# ## Spacing
#
# The one length that every movie supplies for free is the *spacing* of its cells: the mean distance to the four nearest in the same frame.
# Every other length below is a multiple of it, which is why no setting has a unit. A cell that is always alone has no spacing,
# and nothing to be confused with; it gets the size of the field.


# %%
#| exporti
def spacings(distances: Floats, positions: Floats) -> Floats:
    """Each detection's spacing, from the (N, 4 or more) distances to its neighbours."""
    known = np.isfinite(distances[:, :4])
    spacing = np.where(known, distances[:, :4], 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
    if not spacing.any():
        return np.full(len(spacing), float(np.linalg.norm(np.ptp(positions, axis=0))) or 1.0)
    typical = np.median(spacing[spacing > 0])
    return np.asarray(np.where(spacing > 0, np.maximum(spacing, typical / 10), typical))


# %% [markdown]
# ## Small shifts
#
# Pair each detection with the nearest in the next frame, shift by the median step, and repeat. The median does not mind divisions or false
# detections. What is left over, the *misfit*, tells us whether it worked.


# %%
#| exporti
def _medians(values: Floats, groups: Ints, count: int) -> Floats:
    return np.array(pd.DataFrame(values).groupby(groups).median().reindex(range(count), fill_value=0.0), dtype=float)


def _settle(
    index: FrameIndex, positions: Floats, rows: Ints, targets: Ints, trials: Ints, shifts: Floats
) -> tuple[Floats, Floats]:
    """Refine the shift of each trial, in which some `rows` move to the frames `targets`. Also each trial's misfit."""
    steps, moving = np.zeros((len(rows), positions.shape[1])), np.arange(len(rows))
    for _ in range(6):
        places = positions[rows[moving]]
        steps[moving] = positions[index.nearest_rows(targets[moving], places + shifts[trials[moving]])[:, 0]] - places
        before, shifts = shifts, _medians(steps, trials, len(shifts))
        if not len(moving := np.flatnonzero((shifts != before).any(axis=1)[trials])):
            break
    return shifts, _medians(np.linalg.norm(steps - shifts[trials], axis=1), trials, len(shifts))[:, 0]


# %% [markdown]
# ## Jumps
#
# That only finds shifts of under half a spacing. Where the misfit is suspiciously large, every pair of detections votes for its
# displacement. Wrong pairs scatter their votes and right ones agree, so the fullest bins are worth settling from. A jump is believed only if it fits
# clearly better, because in a regular tissue a shift by one whole cell fits almost as well as none. Among restless cells even the right shift leaves a large
# misfit, so there it is enough to come halfway back to the movie's usual one.


# %%
#| exporti
def _popular_shifts(before: Floats, after: Floats, bin_size: float, count: int = 6) -> Floats:
    votes = (after[None] - before[:, None]).reshape(-1, before.shape[1])
    bins = np.rint((votes - votes.min(axis=0)) / bin_size).clip(0, 2**20 - 1).astype(np.int64)
    _, members, sizes = np.unique(bins @ 2 ** (20 * np.arange(bins.shape[1])), return_inverse=True, return_counts=True)
    fullest = np.argsort(-sizes, kind="stable")[:count]
    return np.array([votes[members == popular].mean(axis=0) for popular in fullest])


def _spread_out(rows: Ints, positions: Floats, count: int) -> Ints:
    """At most `count` of the rows, from all over the field, whatever their order."""
    return rows[np.lexsort(positions[rows].T)][:: -(-len(rows) // count)]


def frame_shifts(frames: Ints, positions: Floats, index: FrameIndex, spacing: Floats) -> Floats:
    """The step of the whole field from each frame that has detections to the next such frame."""
    by_frame = rows_by_frame(frames)
    times, members = np.array(list(by_frame)), list(by_frame.values())
    shifts = np.zeros((len(times) - 1, positions.shape[1]))
    steps = [step for step in range(len(shifts)) if min(map(len, members[step : step + 2])) >= FEWEST_CELLS]
    if not steps:
        return shifts
    samples = {step: _spread_out(members[step], positions, 300) for step in steps}
    trials = np.repeat(steps, [len(sample) for sample in samples.values()])
    shifts, misfit = _settle(index, positions, np.concatenate([*samples.values()]), times[trials + 1], trials, shifts)
    usual = np.median(misfit[steps])
    for step, sample in samples.items():
        size = float(np.median(spacing[sample]))
        if misfit[step] > min(2 * usual, size / 4):
            voters = _spread_out(sample, positions, 100)
            nearby = np.unique(index.nearest_rows(np.full(len(voters), times[step + 1]), positions[voters], 500))
            starts = _popular_shifts(positions[voters], positions[nearby[nearby >= 0]], size / 2)
            rows, trials = np.tile(sample, len(starts)), np.repeat(np.arange(len(starts)), len(sample))
            jumps, fits = _settle(index, positions, rows, np.full(len(rows), times[step + 1]), trials, starts)
            halfway_to_usual = (misfit[step] + usual) / 2
            if fits.min() < np.clip(halfway_to_usual, 0.7 * misfit[step], 0.92 * misfit[step]):
                shifts[step] = jumps[fits.argmin()]
    return shifts


def varying_axes(positions: Floats) -> Flags:
    """Which of z, y and x the detections spread along. With no spread at all, x stands in."""
    spread: Flags = np.ptp(positions, axis=0) > 0
    return spread if spread.any() else np.array([False, False, True])


# %% [markdown]
# ## Drift-corrected detections
#
# To choose links we must know how cells move, and to know that we need links. So linking iterates, over two values. The `Neighbourhood` holds
# what can be measured without any link. An `Assignment` is a set of events that explains it.
#
# Only the axes along which detections spread are kept, so a dish of cells is a true 2D problem and not a flat 3D one. Detectors' scores come on any
# scale, so only their order is used: the *normal score* is the normal quantile of a score's rank.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Detections in the frame of the tissue. Arrays have a row for each detection, and a column for each varying axis."""

    detections: Detections
    axes: Flags
    places: Floats
    drift: Floats
    neighbours: Ints
    spacing: Floats
    normal_scores: Floats
    index: FrameIndex

    @property
    def frames(self) -> Ints:
        return self.detections.frames

    @cached_property
    def ndim(self) -> int:
        return int(self.axes.sum())

    @cached_property
    def log_density(self) -> Floats:
        """Of detections around each detection. The constant lies between a random scatter's and a close packing's."""
        return np.asarray(np.log(0.6) - self.ndim * np.log(self.spacing))

    def __len__(self) -> int:
        return len(self.places)

    def drift_at(self, frames: Ints) -> Floats:
        """The drift in any frames; interpolated where a frame has no detections."""
        times, rows = np.unique(self.frames, return_index=True)
        return np.column_stack([np.interp(frames, times, along) for along in self.drift[rows].T])


def neighbourhood_of(detections: Detections, remove_drift: bool = True) -> Neighbourhood:
    """Of at least one detection."""
    DETECTIONS.check(len(detections), "This video")
    FRAME_DETECTIONS.check(np.unique(detections.frames, return_counts=True)[1].max(), "This video")
    axes, frames = varying_axes(detections.positions), detections.frames
    positions = detections.positions[:, axes]
    index, drift = FrameIndex(frames, positions), np.zeros(positions.shape)
    neighbours, distances = index.nearest(frames, positions, 9)
    spacing = spacings(distances[:, 1:], positions)
    if remove_drift:
        steps = np.vstack([drift[:1], frame_shifts(frames, positions, index, spacing)])
        drift = steps.cumsum(axis=0)[np.unique(frames, return_inverse=True)[1]]
    normal_scores = ndtri((pd.Series(detections.scores).rank().to_numpy() - 0.5) / len(frames))
    places = np.ascontiguousarray(positions - drift)
    return Neighbourhood(
        detections, axes, places, drift, neighbours[:, 1:], spacing, normal_scores, index.moved(-drift)
    )


# %% [markdown]
# The **real** worm's stage stood still, so we move it ourselves: a slow creep, and a jump of several cells at three quarters of the movie. What is left
# over is the embryo's own motion.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
times = np.arange(truth.frames.max() + 1)
stage = np.outer(times, [0, 0.1, 0]) + np.outer(times >= 0.75 * len(times), [3, -9, 14])
still, moved = (
    neighbourhood_of(Detections.from_arrays(truth.frames, truth.positions + shift)).drift_at(times)
    for shift in (0, stage[truth.frames])
)
assert np.abs(np.diff(moved - still - stage, axis=0)).max() < 1

with figure(size=(6, 2.8)) as (drawn, axes):
    axes.plot(times, moved, label=list("zyx"))
    axes.set(xlabel="frame", ylabel="drift (µm)", title="Estimated drift, and the stage's (dotted)")
    axes.legend()
    axes.plot(times, stage, ":", color="grey")
drawn

# %% [markdown]
# ## Assignments
#
# An event is a row of three detections, padded with -1.
#
# | Row | Event |
# |---|---|
# | `(i, j, -1)` | `i` continues as `j`, perhaps after missing frames |
# | `(i, j, k)` | `i` divides into `j` and `k` |
# | `(i, -1, -1)` | `i` is a false detection |
#
# Appearing and ending need no rows: they are what happens to a real cell that has no parent, or no child.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Assignment:
    """Some events, as (E, 3) `rows` of detections."""

    rows: Ints

    @cached_property
    def is_false(self) -> Flags:
        return self.rows[:, 1] < 0

    @cached_property
    def is_division(self) -> Flags:
        return self.rows[:, 2] >= 0

    @property
    def is_link(self) -> Flags:
        return ~self.is_false & ~self.is_division

    @property
    def edges(self) -> Ints:
        """(parent, child) for each link and each daughter."""
        linked, forks = (self.rows.compress(kept, axis=0) for kept in (~self.is_false, self.is_division))
        return np.concatenate([linked[:, :2], forks[:, ::2]])

    def steps(self, frames: Ints) -> tuple[Ints, Ints]:
        """The sources and targets of the links that lead to the very next frame."""
        sources, targets, _ = self.rows.compress(self.is_link, axis=0).T
        direct = frames[targets] - frames[sources] == 1
        return sources[direct], targets[direct]


def mutual_nearest_neighbours(cells: Neighbourhood) -> Assignment:
    """Link the detections that are each other's nearest."""
    ahead = cells.index.nearest_rows(cells.frames + 1, cells.places)[:, 0]
    behind = cells.index.nearest_rows(cells.frames - 1, cells.places)[:, 0]
    sources = np.flatnonzero((ahead >= 0) & (behind[ahead] == np.arange(len(cells))))
    return Assignment(np.column_stack([sources, ahead[sources], np.full(len(sources), -1)]))


# %% [markdown]
# The first assignment links mutual nearest neighbours. In the worm nearly all its links are right, but it can follow only one daughter of a division.

# %%
found = Detections.from_arrays(truth.frames, truth.positions)
sources, targets = mutual_nearest_neighbours(neighbourhood_of(found)).edges.T
right = truth.parents[targets] == sources
assert right.mean() > 0.9
print(f"{right.sum():,} of {len(right):,} links are right. The lineage has {len(truth.edges):,}.")
