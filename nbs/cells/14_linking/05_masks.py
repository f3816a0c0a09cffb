# %% [markdown]
# # What masks know
#
# A mask is more than a point with a [size](04_size_and_age.ipynb). It covers ground, so we can ask how well it lies on a mask of the next frame. It has a
# shape. And a movie of masks shows its own faults: where the segmenter missed a cell there is a hole, and where it did not there is none. So we need not
# invent a cell, or drop one, on suspicion alone.

# %%
#| default_exp cells.linking.masks

# %%
#| exporti
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, logit

from cellmri.base.workers import progress
from cellmri.cells.lineage import Flags, Floats, Ints, rows_by_frame
from cellmri.cells.linking.events import Events
from cellmri.cells.movies import Movie

_SAMPLES = 300  # Voxels of a typical mask that are followed into the next frame.
_MOSTLY = 0.6  # A mask lies in another, or in the background, if this share of it does.
_BARRED, _UNSIGNED = 30.0, 1.0  # In nats: for what cannot have happened, and for a fault that left no sign.
_ERRS = 0.005  # A segmenter errs if it is caught at it in this share of its masks.

# %% [markdown]
# ## Overlap, once the flow is removed
#
# Each mask is carried to where the motion model expects it, with the stage's drift and the flow of the tissue around it, and we count what it lands on.
# Two frames are in memory at a time. The result is a sparse matrix of shares, with a last column for the background.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class MaskEvents(Events):
    """Events that know their masks' `overlaps`."""

    overlaps: csr_array


def _with_overlaps(events: Events, overlaps: csr_array) -> MaskEvents:
    return MaskEvents(**{one.name: getattr(events, one.name) for one in fields(Events)}, overlaps=overlaps)


def _sampled(labels: Ints, names: Ints) -> tuple[Ints, Ints]:
    """Some voxels of the named masks, as (N, 3) indices; and the place of each one's name."""
    flat = np.flatnonzero(labels)
    flat = flat[:: max(1, len(flat) // (_SAMPLES * len(names))) | 1]  # An odd step does not keep to the same columns.
    owners = pd.Index(names).get_indexer(labels.ravel()[flat])
    return np.column_stack(np.unravel_index(flat[owners >= 0], labels.shape)), owners[owners >= 0]


def mask_overlaps(events: Events, masks: Movie) -> csr_array:
    """The share of each detection's mask that lands on each detection of the next frame, or (column N) on none."""
    cells, features, count = events.cells, events.detections.features, len(events.cells)
    steps = np.zeros((count, 3))
    steps[:, cells.axes] = events.forecast[:, 0] - cells.places + cells.drift_at(cells.frames + 1) - cells.drift
    steps, names = np.rint(steps / masks.voxel_um).astype(np.int64), np.nan_to_num(features["label"]).astype(np.int64)
    by_frame = {
        t: rows
        for t, rows in rows_by_frame(np.nan_to_num(features["mask_frame"], nan=-1).astype(np.int64)).items()
        if t >= 0
    }
    blocks, held = [np.zeros((3, 0))], (-1, np.zeros(0, dtype=np.int64))
    for t, rows in progress([(t, rows) for t, rows in by_frame.items() if t + 1 < len(masks)], "Overlaps"):
        voxels, owners = _sampled(held[1] if held[0] == t else masks.stored(t), names[rows])
        held, successors = (t + 1, masks.stored(t + 1)), by_frame.get(t + 1, rows[:0])
        landed = (voxels + steps[rows[owners]]).clip(0, np.array(masks.shape[1:]) - 1)
        targets = np.append(successors, count)[pd.Index(names[successors]).get_indexer(held[1][tuple(landed.T)])]
        pairs, votes = np.unique(owners * (count + 1) + targets, return_counts=True)
        sources, targets = np.divmod(pairs, count + 1)
        blocks.append(np.array([rows[sources], targets, votes / np.bincount(owners)[sources]]))
    sources, targets, shares = np.concatenate(blocks, axis=1)
    return csr_array((shares, (sources.astype(np.int64), targets.astype(np.int64))), shape=(count, count + 1))


def event_overlaps(events: Events) -> Floats:
    """Intersection over union, of the carried mask and its successor or both daughters. NaN across a gap, and without masks."""
    (sources, first, second), frames = events.rows.T, events.cells.frames
    if not isinstance(events, MaskEvents) or not len(sources):
        return np.full(len(sources), np.nan)
    sizes = np.append(events.detections.features["size"], 0)  # The extra entry is for the row -1.
    landed = sum(events.overlaps[sources, child.clip(0)] * (child >= 0) for child in (first, second))
    common = np.minimum(landed * sizes[sources], after := sizes[first] + sizes[second])
    direct = (first >= 0) & (frames[first] == frames[sources] + 1) & ((second < 0) | (frames[second] == frames[first]))
    return np.where(direct, common / (sizes[sources] + after - common), np.nan)


# %% [markdown]
# How much an overlap says differs by specimen. Cells in a sheet hardly move, and daughters fill their mother's place. Loose nuclei may move by their own
# width, and their daughters fly apart. So it is learnt from the movie, for links and for divisions apart: a logistic regression tells the events of the
# current assignment from their plausible rivals. With both classes weighted equally, its logit is the log of a likelihood ratio. Distance has already
# said much of the same, so this counts only as far as overlap is dependable here: in full if every link overlaps by half, and not at all if only every
# other does.


# %%
#| exporti
def _logits(columns: list[Floats], outcomes: NDArray[Any], weights: NDArray[Any]) -> Floats:
    """Of a weighted logistic regression, whose slopes are pulled toward zero so that a few cases teach little."""
    design, pull = np.column_stack([np.ones(len(outcomes)), *columns]), np.diag([1e-3] + [2.0] * len(columns))
    line = np.zeros(design.shape[1])
    for _ in range(12):
        chances = expit(design @ line)
        curvature = design.T @ (design * (weights * chances * (1 - chances))[:, None]) + pull
        line += np.linalg.solve(curvature, design.T @ (weights * (outcomes - chances)) - pull @ line).clip(-2, 2)
    return np.asarray(design @ line)


def _in_assignment(events: Events) -> Flags:
    chosen = np.full((len(events.cells), 2), -2)
    chosen[events.assignment.rows[:, 0]] = np.sort(events.assignment.rows[:, 1:])
    return np.asarray((chosen[events.rows[:, 0]] == np.sort(events.rows[:, 1:])).all(axis=1))


def _overlap_costs(events: Events) -> Floats:
    overlaps, chosen, costs = event_overlaps(events), _in_assignment(events), np.zeros(len(events.rows))
    steps = overlaps[chosen & events.is_link & ~np.isnan(overlaps)]
    trust = max(0, 2 * np.count_nonzero(steps > 0.5) / (len(steps) + 1) - 1)
    for kind in (events.is_link, events.is_division):
        rows = kind & ~np.isnan(overlaps)
        rivals = ~chosen[rows] * expit(3 - events.costs[rows])
        if rivals.sum() > 0:
            weights = chosen[rows] + rivals * chosen[rows].sum() / rivals.sum()
            costs[rows] = -trust * _logits([4 * overlaps[rows]], chosen[rows] * 1.0, weights)
    return costs


# %% [markdown]
# ## Which cells divide
#
# In skin, a cell that is about to divide is large and still growing. A nucleus in mitosis is small, bright and long. We assume neither, and regress the
# assignment's divisions on each mask's size, shape and intensity among those of its frame, and on its last change of size. The odds of dividing then move
# by half of what that predicts, since the regression has learnt from our own guesses.


# %%
#| exporti
def _standing(values: Floats, frames: Ints) -> Floats:
    """In robust standard deviations from the median of the frame; 0 where unknown."""
    series = pd.Series(values).replace([np.inf, -np.inf], np.nan)
    series -= series.groupby(frames).transform("median")
    return np.asarray((series / max(0.02, 1.48 * series.abs().median())).clip(-3, 3).fillna(0))


def mask_traits(events: Events) -> dict[str, Floats]:
    """For each detection."""
    features, frames, known = events.detections.features, events.cells.frames, events.assignment
    logs = {
        name: np.log(np.where(values > 0, values, np.nan))
        for name, values in features.items()
        if name.startswith(("size", "elongation", "intensity"))
    }
    sources, targets = known.steps(frames)
    logs["growth"] = np.full(len(frames), np.nan)
    logs["growth"][targets] = logs["size"][targets] - logs["size"][sources]
    return {name: _standing(values, frames) for name, values in logs.items()}


def _mother_costs(events: Events) -> Floats:
    known, count = events.assignment, len(events.cells)
    divides, lasts = (
        np.bincount(known.rows[kind, 0], minlength=count) * 1.0 for kind in (known.is_division, ~known.is_false)
    )
    if not 0 < divides.sum() < lasts.sum():
        return np.zeros(len(events.rows))
    odds = _logits(list(mask_traits(events).values()), divides, lasts) - logit(divides.sum() / lasts.sum())
    return np.asarray(-0.5 * odds[events.rows[:, 0]] * events.is_division)


# %% [markdown]
# ## Where the segmenter errs
#
# | Fault | What the masks show | What becomes possible |
# |---|---|---|
# | A missed cell | A mask lands on background, away from the edge of the field | A link across the gap |
# | Two cells as one | Two masks land in one that is as large as both | A link across the gap |
# | One cell as two | Two masks come from one, and land in one again | Dropping a piece. They are not daughters |
# | A speck | A mask has under a fifth of the usual size | Dropping it |
#
# Without such a sign, a mask is neither dropped nor bridged. But a segmenter that is often caught has other faults too, and then any mask may be, for a
# small fine.


# %%
#| exporti
def _faults(events: Events, overlaps: csr_array, masks: Movie) -> tuple[Flags, Ints, Flags]:
    """For each detection: whether it is lost in the next frame, the mask that it rejoins if it is a piece (or -1), and whether it is a speck."""
    found, count = events.detections, len(events.cells)
    sizes, pairs = found.features["size"], overlaps.tocoo()
    host = np.full(count, -1)
    host[pairs.row[pairs.data > _MOSTLY]] = pairs.col[pairs.data > _MOSTLY]
    guests = pd.Series(sizes).groupby(host)
    as_large = np.abs(np.log(guests.transform("sum") / np.append(sizes, np.nan)[host])) < 0.15
    merged = np.asarray(as_large & (guests.transform("size") > 1))
    flat, field = found.positions[:, 1:], (np.array(masks.shape[2:]) - 1) * masks.voxel_um[1:]
    inside = np.minimum(flat, field - flat).min(axis=1) > 1.2 * sizes ** (1 / masks.ndim)

    source, covering = (
        np.full(count + 1, -1),
        pairs.data * sizes[pairs.row] > _MOSTLY * np.append(sizes, np.inf)[pairs.col],
    )
    source[pairs.col[covering]] = pairs.row[covering]
    piece = (
        merged & (source[:-1] >= 0) & pd.DataFrame({"from": source[:-1], "to": host}).duplicated(keep=False).to_numpy()
    )
    speck = sizes < pd.Series(sizes).groupby(found.frames).transform("median").to_numpy() / 5
    return (merged & ~piece) | ((host == count) & inside), np.where(piece, host, -1), speck


def _fault_costs(events: Events, overlaps: csr_array, masks: Movie) -> Floats:
    lost, rejoins, speck = _faults(events, overlaps, masks)
    (sources, first, second), frames, known = events.rows.T, events.cells.frames, events.assignment
    costs = _BARRED * (events.is_division & (rejoins[first] >= 0) & (rejoins[first] == rejoins[second]))
    doubtful = speck | (rejoins >= 0)
    bridged = known.edges[np.diff(frames[known.edges], axis=1)[:, 0] > 1, 0]
    errs = doubtful.sum() + lost[bridged].sum() > max(_ERRS * len(frames), 5)
    gap = ~events.is_false & (np.maximum(frames[first], np.where(second < 0, 0, frames[second])) > frames[sources] + 1)
    return np.asarray(
        costs + (_UNSIGNED if errs else _BARRED) * ((gap & ~lost[sources]) | (events.is_false & ~doubtful[sources]))
    )


def with_masks(events: Events, overlaps: csr_array, masks: Movie) -> Events:
    """With all that the masks say. `overlaps` are those of `mask_overlaps`."""
    events = _with_overlaps(events, overlaps)
    return replace(
        events,
        costs=events.costs + _overlap_costs(events) + _mother_costs(events) + _fault_costs(events, overlaps, masks),
    )


# %% [markdown]
# ## With annotations
#
# [Fitting](10_learned_costs.ipynb) may weigh the same evidence anew. Without masks there are no such features.


# %%
#| exporti
def mask_features(events: Events) -> dict[str, Floats]:
    """For some links, or some divisions."""
    names = ("overlap", "mask size", "mask elongation", "mask growth", "change of size", "change of shape")
    if not isinstance(events, MaskEvents):
        return {}
    (sources, first, second), traits, features = events.rows.T, mask_traits(events), events.detections.features
    sizes, shapes = np.append(features["size"], 0), np.log(features["elongation"])
    changes = (
        np.log((sizes[first] + sizes[second]) / sizes[sources]),
        shapes[first] - shapes[np.where(second < 0, sources, second)],
    )
    own = (traits[name][sources] / 2 for name in ("size", "elongation", "growth"))
    columns = [4 * (event_overlaps(events) - 0.5), *own, *(3 * np.abs(change).clip(max=1) for change in changes)]
    return {name: np.nan_to_num(values) for name, values in zip(names, columns, strict=True)}


# %% [markdown]
# In the **real** skin (Yamamoto et al. 2022), starting from the naive assignment. A true link overlaps far better than its rivals, and the cost that the
# movie teaches follows that. The [benchmark](../../benchmarks/linking_masks.ipynb) has what it all is worth.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.detections import detect_labels
from cellmri.cells.linking.drift import mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.linking.events import candidate_events
from cellmri.cells.movies import open_movie

skin, tiles = find_dataset("epidermis"), np.arange(1, 65).reshape(8, 8).repeat(9, 0).repeat(9, 1)
masks = (
    open_movie(skin / "masks.tif") if skin else open_movie(np.stack([np.roll(tiles, t, 0) for t in range(4)]), (1, 1))
)
cells = neighbourhood_of(detect_labels(masks))
events = candidate_events(cells, mutual_nearest_neighbours(cells), max_gap=1, neighbours=4, divide=True, counted=False)
events = _with_overlaps(events, mask_overlaps(events, masks))
links = pd.DataFrame(
    {"overlap": event_overlaps(events), "cost": _overlap_costs(events), "chosen": _in_assignment(events)}
)
links = links[events.is_link].dropna().sort_values("overlap")
assert links["cost"].iloc[0] > 0 > links["cost"].iloc[-1]

with figure(1, 2, (9, 3)) as (drawn, (counts, costs)):
    groups = [links["overlap"][links["chosen"] == flag] for flag in (True, False)]
    counts.hist(groups, 25, label=["mutual nearest neighbours", "other links on offer"], log=True)
    counts.set(xlabel="intersection over union", ylabel="links")
    counts.legend()
    costs.plot(links["overlap"], links["cost"])
    costs.set(xlabel="intersection over union", ylabel="cost (nats)")
drawn
