# %% [markdown]
# # Repairs
#
# A repair is a function from lineage to lineage. It needs no movie and no truth, so it works on any tracker's output. Each is a guess about a common
# mistake, and the [next notebook](02_pipeline.ipynb) shows on a real movie what each guess is worth.
#
# ## Relinking by motion
#
# A link model that sees two frames knows nothing of momentum. This repair throws away every link and makes them again, frame by frame,
# expecting each cell to keep half of its last step:
#
# $$\hat x_i = x_i + 0.5\,(x_i - x_{\text{parent}(i)}) \qquad
# c_{ij} = \lVert x_j - \hat x_i \rVert + 0.05\,\lVert x_j - x_i \rVert - 1.0\,p_{ij}$$
#
# Cells are paired one to one within 6 µm, and those left over within 10 µm. One to one means that **no fork survives**: in the `anchor`
# recipe, every division in the result was made by a later stage.

# %%
#| default_exp cells.repair.steps

# %%
#| exporti
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellmri.base.settings import Count, Positive, Share, Weight
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.linking.drift import FEWEST_CELLS
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.repair.edits import (
    Center,
    cheapest_pairing,
    lengths,
    link_probabilities,
    pairs_ahead,
    spans,
    unused_ids,
    with_edges,
    with_nodes,
    with_spare_detections,
)


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class RelinkSettings:
    """`probability_um` is the detour that a certain link is worth."""

    momentum: Weight = 0.5
    raw_weight: Weight = 0.05
    probability_um: Weight = 1.0
    tight_um: Positive = 6.0
    loose_um: Positive = 10.0


# %%
#| exporti
def motion_residuals(lineage: Lineage, pairs: Ints, parents: Ints, momentum: float) -> Floats:
    """How far, in µm, each target is from where its source was heading."""
    sources, targets = pairs.T
    here = lineage.positions[sources]
    before = np.where(parents[sources, None] >= 0, lineage.positions[parents[sources]], here)
    return lengths(lineage.positions[targets] - here - momentum * (here - before))


def motion_costs(lineage: Lineage, pairs: Ints, parents: Ints, chances: Floats, settings: RelinkSettings) -> Floats:
    residuals = motion_residuals(lineage, pairs, parents, settings.momentum)
    return residuals + settings.raw_weight * spans(lineage, pairs) - settings.probability_um * chances


# %%
#| exporti
def relink(
    lineage: Lineage, settings: RelinkSettings = RelinkSettings(), *, candidates: Lineage | None = None
) -> Lineage:
    """Replace every link by a one-to-one assignment on motion, distance and link probability."""
    everyone = np.ones(len(lineage), dtype=bool)
    pairs = pairs_ahead(lineage, everyone, everyone, 1, max(settings.tight_um, settings.loose_um))
    chances, raw = link_probabilities(lineage, pairs, candidates), spans(lineage, pairs)
    parents, has_child = np.full(len(lineage), -1), ~everyone
    for rows in rows_by_frame(lineage.frames[pairs[:, 0]]).values():
        step = pairs[rows]
        costs = motion_costs(lineage, step, parents, chances[rows], settings)
        for gate_um in (settings.tight_um, settings.loose_um):
            free = (raw[rows] <= gate_um) & ~has_child[step[:, 0]] & (parents[step[:, 1]] < 0)
            sources, targets = cheapest_pairing(step[free], costs[free]).T
            parents[targets], has_child[sources] = sources, True
    children = np.flatnonzero(parents >= 0)
    return with_edges(lineage, np.column_stack([parents[children], children]))


# %% [markdown]
# Two cells pass each other, and a tracker that goes by distance has made them bounce. Momentum carries them through, although
# the tracker's own links count as certain.

# %%
from cellmri.cells.lineage import sketch


def steps(lineage):
    return sorted(lineage.positions[lineage.edges, 2].tolist())


bounced = sketch("0:0 1:5.5 2:4", "0:13 1:7.5 2:9")
assert steps(relink(bounced)) == steps(sketch("0:0 1:5.5 2:9", "0:13 1:7.5 2:4"))
assert relink(sketch("0:20 1:17", "0:20 1:24")).child_counts.max() == 1

# %% [markdown]
# ## Filling skips
#
# Many trackers bridge a missed detection with one link across the gap. The score, and most analyses of speed or cycle length, need a node in every frame.
# Putting them on the straight line between the ends adds no claim that the tracker had not made.


# %%
#| exporti
def fill_skips(lineage: Lineage) -> Lineage:
    """Replace each link that skips frames by a chain of interpolated nodes."""
    steps = np.diff(lineage.frames[lineage.edges]).ravel()
    skips, steps, kept = lineage.edges[steps > 1], steps[steps > 1], lineage.edges[steps <= 1]
    link = np.repeat(np.arange(len(skips)), steps - 1)
    ahead = 1 + np.arange(len(link)) - np.searchsorted(link, link)
    (sources, targets), rows = skips[link].T, len(lineage) + np.arange(len(link))
    places = lineage.positions[sources] + (ahead / steps[link])[:, None] * (
        lineage.positions[targets] - lineage.positions[sources]
    )
    filled = with_nodes(lineage, unused_ids(len(link), lineage), lineage.frames[sources] + ahead, places)
    into, out_of = np.column_stack([np.where(ahead == 1, sources, rows - 1), rows]), np.column_stack([rows, targets])
    return with_edges(filled, np.concatenate([kept, into, out_of[ahead == steps[link] - 1]]))


# %%
assert steps(fill_skips(sketch("0:0 3:6 4:7", "0:0 2:-4"))) == steps(sketch("0:0 1:2 2:4 3:6 4:7", "0:0 1:-2 2:-4"))

# %% [markdown]
# ## Closing gaps
#
# When the detector misses a cell for one frame, its track ends at $t$ and another starts at $t + 2$. The score ignores an edge that skips
# a frame, so joining them takes a node in between. An isolated node near the midpoint is probably the missing cell, and so is a detection
# there that the tracker left out. Failing both, we add a node at the midpoint.
#
# An added node is a guess, so their number is capped, and the shortest gaps go first. If a Center model is at hand, it must confirm a
# guess across a long gap. It is not asked about short gaps: the cell was missed because it is faint, so a veto there removes good repairs.
#
# Where cells really do leave and arrive, some end lies near some start by chance. Pairs that are four or five frames apart show how often. With
# `min_excess`, gaps are closed only if they are that many times as common, so a lineage that has no gaps is left alone.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class GapSettings:
    """A new node across `confirm_um` or more needs a Center score of `center_score`, if there is a Center model."""

    reach_um: Positive = 12.0
    reuse_um: Positive = 3.2
    max_new: Count = 2000
    max_new_share: Share = 0.05
    confirm_um: Weight = 8.0
    center_score: Share = 0.2
    min_excess: Weight = 0.0


# %%
#| exporti
def _isolated_near(lineage: Lineage, frames: Ints, positions: Floats, reach_um: float) -> Ints:
    """For each place, the row of an isolated node of its own within reach, or -1."""
    isolated = (lineage.parent_counts == 0) & (lineage.child_counts == 0)
    places = Lineage.from_ids(np.arange(len(frames)), frames, positions, [])
    return np.append(np.flatnonzero(isolated), -1)[match_nodes(places, lineage.keep_nodes(isolated), reach_um)]


def _allowed(lineage: Lineage, gaps: Ints, new: Flags, settings: GapSettings, center: Center | None) -> Flags:
    """Which of the gaps that need a new node may have one."""
    allowed, doubtful = new.copy(), new & (spans(lineage, gaps) >= settings.confirm_um)
    if center is not None and doubtful.any():
        support = center(lineage.frames[gaps[doubtful, 0]] + 1, lineage.positions[gaps[doubtful]].mean(axis=1))
        allowed[doubtful] = support >= settings.center_score
    return allowed & (np.cumsum(allowed) <= min(settings.max_new, settings.max_new_share * len(lineage)))


# %%
#| exporti
def close_gaps(
    lineage: Lineage,
    settings: GapSettings = GapSettings(),
    *,
    candidates: Lineage | None = None,
    center: Center | None = None,
) -> Lineage:
    """Join tracks that end to tracks that start two frames later, through a reused or a new node."""
    has_parent, has_child = lineage.parent_counts > 0, lineage.child_counts > 0

    def paired(frames: int) -> Ints:
        pairs = pairs_ahead(lineage, has_parent & ~has_child, has_child & ~has_parent, frames, settings.reach_um)
        return cheapest_pairing(pairs, spans(lineage, pairs))

    gaps = paired(2)
    if settings.min_excess and len(gaps) < settings.min_excess * (1 + (len(paired(4)) + len(paired(5))) / 2):
        return lineage
    frames, midpoints = lineage.frames[gaps[:, 0]] + 1, lineage.positions[gaps].mean(axis=1)

    pool = with_spare_detections(lineage, candidates)
    between = _isolated_near(pool, frames, midpoints, settings.reuse_um)
    new = _allowed(lineage, gaps, between < 0, settings, center)
    between[new] = len(pool) + np.arange(new.sum())
    pool = with_nodes(pool, unused_ids(int(new.sum()), pool), frames[new], midpoints[new])

    paths = np.column_stack([gaps[:, 0], between, gaps[:, 1]])[between >= 0]
    joined = with_edges(pool, np.concatenate([pool.edges, paths[:, :2], paths[:, 1:]]))
    return joined.keep_nodes((np.arange(len(joined)) < len(lineage)) | (joined.parent_counts > 0))


# %% [markdown]
# Three tracks each lack frame 2. The first has a stray node near its midpoint, the second has a short gap, and the third a long one. A Center
# model that sees nothing anywhere stops only the third.

# %%
broken = sketch("0:0 1:0", "2:4", "3:4 4:4", "0:50 1:50", "3:52 4:52", "0:90 1:90", "3:100 4:100")
generous = replace(GapSettings(), max_new_share=1)


def in_frame_two(lineage):
    return lineage.positions[(lineage.frames == 2) & (lineage.parent_counts == 1), 2].tolist()


assert in_frame_two(close_gaps(broken, generous)) == [4, 51, 95]
assert in_frame_two(close_gaps(broken, generous, center=lambda frames, _: np.zeros(len(frames)))) == [4, 51]
assert in_frame_two(close_gaps(broken)) == [4]  # 5% of thirteen nodes is less than one.

# %% [markdown]
# ## Pruning
#
# Noise is rarely detected in the same place for long, so a small family tree is probably false. One with a fork is spared, because divisions
# are rare and precious.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class PruneSettings:
    min_nodes: Count = 6


def prune(lineage: Lineage, settings: PruneSettings = PruneSettings()) -> Lineage:
    """Remove the connected components that are small and have no fork."""
    family = lineage.components
    large = np.bincount(family)[family] >= settings.min_nodes
    return lineage.keep_nodes(large | np.isin(family, family[lineage.child_counts >= 2]))


# %%
assert len(prune(sketch("0:0 1:0 2:0 3:0 4:0 5:0", "0:20 1:20 2:20 3:20 4:20", "0:50 1:47", "0:50 1:53"))) == 6 + 3

# %% [markdown]
# ## Safe division
#
# A track that starts right beside another cell's step may be its second daughter. The gates are tight and the number is capped, since a false
# fork costs an edge as well as a division. That makes the repair safe, and also timid: real sisters are often further apart than it allows.


# %%
#| exporti
def only_children(lineage: Lineage) -> Ints:
    """The row of each node's child if it has exactly one, and otherwise -1."""
    children = np.full(len(lineage), -1)
    children[lineage.edges[:, 0]] = lineage.edges[:, 1]
    return np.where(lineage.child_counts == 1, children, -1)


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class SafeDivisionSettings:
    """`reach_um` is from the mother to the adopted daughter; `max_share` is of all edges."""

    reach_um: Positive = 4.7
    sisters_um: Positive = 8.5
    max_share: Share = 0.004


def add_safe_divisions(lineage: Lineage, settings: SafeDivisionSettings = SafeDivisionSettings()) -> Lineage:
    """Let nodes with one child adopt a parentless node in that child's frame, nearest first."""
    child = only_children(lineage)
    mothers = (child >= 0) & (lineage.frames[child] == lineage.frames + 1)
    pairs = pairs_ahead(lineage, mothers, lineage.parent_counts == 0, 1, settings.reach_um)
    pairs = pairs[spans(lineage, np.column_stack([child[pairs[:, 0]], pairs[:, 1]])) <= settings.sisters_um]
    adopted = cheapest_pairing(pairs, spans(lineage, pairs))[: int(settings.max_share * len(lineage.edges))]
    return with_edges(lineage, np.concatenate([lineage.edges, adopted]))


# %%
orphans = sketch("0:20 1:17", "1:24", "0:60 1:55", "1:64")
assert add_safe_divisions(orphans, SafeDivisionSettings(max_share=1)).child_counts.tolist() == [2, 0, 0, 1, 0, 0]

# %% [markdown]
# ## Smoothing
#
# Detection jitters, and cells mostly do not. We fit a line to each node and its neighbours along the track, two either side, and move the
# node most of the way to it:
#
# $$x' = 0.8\,\Big(\bar x - \bar\tau\,\frac{\operatorname{cov}(\tau, x)}{\operatorname{var}(\tau)}\Big) + 0.2\,x$$
#
# where $\tau$ is time counted from the node. A window never crosses a fork, because daughters leap apart.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class SmoothSettings:
    frames: Count = 2
    weight: Share = 0.8


# %%
#| exporti
def _windows(lineage: Lineage, frames: int) -> Ints:
    """For each node, its own row and those of its neighbours along an unbranched track; -1 past the ends."""
    sources, targets = lineage.edges.T
    plain = (lineage.child_counts[sources] == 1) & (lineage.parent_counts[targets] == 1)
    columns = [np.arange(len(lineage))]
    for start, end in ((sources, targets), (targets, sources)):
        step, reached = np.full(len(lineage) + 1, -1), columns[0]
        step[start[plain]] = end[plain]
        for _ in range(frames):
            reached = step[reached]
            columns.append(reached)
    return np.column_stack(columns)


# %%
#| exporti
def smooth(lineage: Lineage, settings: SmoothSettings = SmoothSettings()) -> Lineage:
    """Move each node toward a straight line fitted along its track."""
    window = _windows(lineage, settings.frames)
    times = lineage.frames[window] - lineage.frames[:, None]
    inside = (window >= 0) & (np.abs(times) <= settings.frames)
    share = inside / inside.sum(axis=1, keepdims=True)
    mean = (share * times).sum(axis=1, keepdims=True)
    variance = (share * (times - mean) ** 2).sum(axis=1, keepdims=True)
    influence = share * (1 - mean * (times - mean) / np.where(variance > 0, variance, 1))
    shift = np.einsum("nw,nwd->nd", influence, lineage.positions[window] - lineage.positions[:, None])
    return replace(lineage, positions=lineage.positions + settings.weight * shift)


# %% [markdown]
# Steady motion is left alone, even at the ends of a track and around a division. A spike of 5 µm shrinks to $0.8 \cdot 1 + 0.2 \cdot 5$.

# %%
steady = sketch("0:0 1:2 2:4 3:-6 4:-7 5:-8", "2:4 3:14 4:15")
assert np.allclose(smooth(steady).positions, steady.positions)
assert np.isclose(smooth(sketch("0:0 1:0 2:5 3:0 4:0")).positions[2, 2], 1.8)

# %% [markdown]
# ## Refining coordinates along tracks
#
# A detected centre is the true one plus an error $e$, and its neighbours in time know something about that error. The *bend* of a track,
# $d_t = x_{t-1} - 2x_t + x_{t+1}$, contains $-2e_t$. But it also contains real changes of course, and smoothing those away does harm. The
# best linear correction is
#
# $$x_t' = x_t + \frac{2\sigma^2}{\operatorname{var} d}\, d_t$$
#
# and the tracks themselves give $\sigma^2$, the variance of the error. Bends two frames apart share one position, so their covariance is $\sigma^2$ whether the
# cell wanders at random or steers smoothly. Each axis gets its own weight, since z is usually the noisy one. A jump of the stage bends every track alike,
# so the median bend of each frame is removed first.


# %%
#| exporti
def refine_positions(lineage: Lineage) -> Lineage:
    """Reduce the detection error of the nodes inside unbranched tracks, by as much as the tracks show to be there."""
    before, after = lineage.parents, only_children(lineage)
    inner = (before >= 0) & (after >= 0) & (lineage.child_counts[before] == 1)
    inner &= lineage.frames[after] - lineage.frames[before] == 2
    chained = inner & inner[before] & inner[after]
    if chained.sum() < 20:
        return lineage
    bends = lineage.positions[before] - 2 * lineage.positions + lineage.positions[after]
    by_frame = pd.DataFrame(bends[inner]).groupby(lineage.frames[inner])
    bends[inner] -= (by_frame.transform("median") * (by_frame.transform("count") >= FEWEST_CELLS)).to_numpy()
    limit = 2 * np.quantile(np.abs(bends[inner]), 0.9, axis=0)  # A wrong link is not detection error.
    bends = bends.clip(-limit, limit) * inner[:, None]
    error = (bends[before[chained]] * bends[after[chained]]).mean(axis=0)
    weights = (2 * error / np.maximum(np.square(bends[inner]).mean(axis=0), 1e-12)).clip(0, 1 / 3)
    return replace(lineage, positions=lineage.positions + weights * bends)


# %% [markdown]
# Simulated cells, with stage jumps, are detected with an error of 1.5 µm along z and none in the plane. The first shrinks, and the other is left alone.
# A fixed smoother damages both x and y.

# %%
from cellmri.cells.simulation.tissue import Tissue, grow_tissue

rng = np.random.default_rng(0)
true = grow_tissue(Tissue(), 30, np.array([30.0, 60.0, 60.0]), rng)
noisy = replace(true, positions=true.positions + rng.normal(size=(len(true), 3)) * [1.5, 0, 0])
versions = {"detected": noisy, "refined": refine_positions(noisy), "fixed smoother": smooth(noisy)}
errors = pd.DataFrame(
    {name: (each.positions - true.positions).std(axis=0) for name, each in versions.items()}, list("zyx")
)
assert errors.loc["z", "refined"] < 1.2 and errors.loc["x", "refined"] < 0.15 < errors.loc["x", "fixed smoother"]
errors.round(2)
