# %% [markdown]
# # Linking
#
# Start from nearest neighbours; estimate the cost of every event from that assignment; choose the cheapest consistent set; and repeat. Links, gaps,
# divisions and false detections compete in one programme, so a division is never an afterthought that has to undo a link.

# %%
#| default_exp cells.linking.linker

# %%
#| exporti
import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import csr_array

from cellmri.base.errors import warn
from cellmri.base.workers import progress
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.linking.drift import Assignment, Neighbourhood, mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.linking.events import Events, candidate_events
from cellmri.cells.linking.masks import mask_overlaps, with_masks
from cellmri.cells.linking.size_and_age import refractory_fines, with_appearance
from cellmri.cells.linking.solver import Solver, constraint_matrix, solve_packing, touching


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class LinkSettings:
    """How detections are linked. None of these is a length, so none depends on the specimen or the unit."""

    max_gap: Annotated[int, Field(ge=0, le=20)] = 3  # Frames in a row in which a cell may be missed.
    neighbours: Annotated[int, Field(ge=1, le=20)] = 4  # Successors, and pairs of daughters, on offer to each cell.
    divisions: bool = True
    remove_drift: bool = True
    appearance: bool = True  # Use the detections' size, intensity and masks, where they have them.
    refractory: bool = True  # A cell that has just been born does not divide.
    keep_all: bool = False  # Treat no detection as false.
    rounds: Annotated[int, Field(ge=0)] = 2  # Times that the movie's statistics are re-estimated.
    solver: Solver = "highs"
    time_limit_s: Annotated[float, Field(gt=0)] = 300.0  # For each programme.


# %%
#| exporti
def cheapest(events: Events, settings: LinkSettings, surcharge: Floats | float = 0.0, rough: bool = False) -> Flags:
    """Which events make up the cheapest consistent set, with `surcharge` added to their costs."""
    return solve_packing(
        np.where(events.is_false & settings.keep_all, 0.0, events.net_costs + surcharge),
        constraint_matrix(events.constraints, 2 * len(events.cells)),
        solver="highs" if rough else settings.solver,
        time_limit_s=settings.time_limit_s,
        promising=events.is_false | (events.costs + surcharge < 5),
        rough=rough,
    ).chosen


def choose(events: Events, settings: LinkSettings) -> Events:
    """The cheapest set. Divisions that then turn out to come too soon are fined, and the events around them chosen again."""
    chosen, fines = cheapest(events, settings), np.zeros(len(events.costs))
    for _ in range(4 * settings.refractory):
        new = refractory_fines(replace(events, assignment=Assignment(events.rows[chosen])))
        if not (fined := chosen & (new > 0)).any():
            break
        usage, fines = constraint_matrix(events.constraints, 2 * len(events.cells)), fines + new
        near = ~touching(usage, chosen & ~touching(usage, touching(usage, fined)))
        chosen[near] = cheapest(events[near], settings, fines[near])
    return events[chosen]


def event_costs(detections: Detections, settings: LinkSettings) -> Events:
    """The candidate events of at least one detection, with costs from the movie's own statistics."""
    cells = neighbourhood_of(detections, settings.remove_drift)
    if (stride := np.gcd.reduce(np.diff(np.unique(cells.frames)))) > 1:
        warn(
            f"Only one frame in {stride} has detections. If t is a time, replace it by the frame's number: 0, 1, 2 and so on."
        )

    def offered(assignment: Assignment, counted: bool) -> Events:
        events = candidate_events(cells, assignment, settings.max_gap, settings.neighbours, settings.divisions, counted)
        return with_appearance(events) if settings.appearance else events

    events = offered(mutual_nearest_neighbours(cells), counted=False)
    if masks := detections.outlines if settings.appearance else None:
        events = with_masks(events, overlaps := mask_overlaps(events, masks), masks)
    for done in progress(range(settings.rounds + bool(masks)), "Linking"):
        assignment = Assignment(events.rows[cheapest(events, settings, rough=True)])
        del events  # Of a million detections, they fill a gigabyte.
        events = offered(assignment, counted=True)
        if masks and done == 1:  # Nearest neighbours gave only a rough flow to carry the masks by.
            overlaps = mask_overlaps(events, masks)
        events = with_masks(events, overlaps, masks) if masks else events
    return events


# %% [markdown]
# ## From an assignment to a lineage
#
# A lineage has a node in every frame of a track, so gaps are filled. Between the two ends of a link, the cell moves evenly in the frame
# of the tissue, and the stage's jumps are added back. Across a division we assume as few misses as we can: the mother lasts until just
# before her first daughter is seen, and a daughter that is seen late was already about where she is found.


# %%
#| exporti
def _fill_gaps(cells: Neighbourhood, assignment: Assignment) -> tuple[Ints, Floats, Ints]:
    """The frames and positions of the new nodes, numbered on from the detections, and all edges."""
    frames: list[int] = []
    places: list[Floats] = []
    edges: list[tuple[int, int]] = []

    def extend(node: int, span: range, start: Floats, stop: Floats) -> int:
        for t in span:
            frames.append(t)
            places.append(start + (stop - start) * (t - span.start + 1) / (len(span) + 1))
            edges.append((node, node := len(cells) + len(frames) - 1))
        return node

    rows = assignment.rows[~assignment.is_false]
    direct = (cells.frames[np.where(rows < 0, rows[:, 1:2], rows)[:, 1:]] - cells.frames[rows[:, :1]] == 1).all(axis=1)
    for source, *children in rows[~direct].tolist():
        children = [child for child in children if child >= 0]
        first_seen, centre = cells.frames[children].min(), cells.places[children].mean(axis=0)
        last = extend(source, range(cells.frames[source] + 1, first_seen), cells.places[source], centre)
        for child in children:
            place = cells.places[child]
            parent = extend(last, range(first_seen, cells.frames[child]), place, place)
            edges.append((parent, child))

    times = np.array(frames, dtype=np.int64)
    positions = np.tile(cells.detections.positions[0], (len(times), 1))
    seen = cells.places + cells.drift
    filled = np.reshape(places, (-1, cells.ndim)) + cells.drift_at(times)
    positions[:, cells.axes] = filled.clip(seen.min(axis=0), seen.max(axis=0))
    return (
        times,
        positions,
        np.concatenate([Assignment(rows[direct]).edges, np.array(edges, dtype=np.int64).reshape(-1, 2)]),
    )


def as_lineage(chosen: Events) -> Lineage:
    """A detection's id is its row. Interpolated nodes have higher ids, and are marked in `node_data`."""
    found = chosen.cells.detections
    frames, positions, edges = _fill_gaps(chosen.cells, chosen)
    ids = np.arange(len(found) + len(frames))
    lineage = Lineage(
        ids,
        np.concatenate([found.frames, frames]),
        np.concatenate([found.positions, positions]),
        edges[np.lexsort(edges.T[::-1])],
        found.voxel_um,
        node_data={"status": np.where(ids < len(found), "detected", "interpolated")},
    )
    return lineage.keep_nodes(~np.isin(ids, chosen.rows[chosen.is_false, 0]))


# %% [markdown]
# The **real** worm, from its true centres, less one in fifty that we hide. The trees are the solution: two of the first four cells, through five generations.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.metric import score_lineages
from cellmri.cells.plots import plot_trees
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
found = Detections.from_arrays(truth.frames, truth.positions)[np.random.default_rng(0).random(len(truth)) > 0.02]
events = event_costs(found, LinkSettings())
lineage = as_lineage(choose(events, LinkSettings()))
score = score_lineages(lineage, truth, reach_um=2.5)
assert score.edge_jaccard > 0.9
filled = np.sum(lineage.node_data["status"] == "interpolated")
plot_trees(lineage, trees=2, title=f"Edge Jaccard {score.edge_jaccard:.3f}, with {filled} nodes interpolated")

# %% [markdown]
# ## Links with probabilities
#
# Some graph stages, and the policies that edit a finished lineage, want a probability for each link between consecutive frames. Every
# detection has one origin: a link, a division, or none. So the costs give a softmax over origins. A daughter shares her division's cost
# with her sister.


# %%
#| exporti
def link_candidates(events: Events) -> Lineage:
    """All detections, with their `score`, and all links on offer to the next frame, with their `probability`."""
    found, keys, odds = events.cells.detections, [], []
    for children in events.rows.T[1:]:
        direct = (children >= 0) & (found.frames[children] - found.frames[events.rows[:, 0]] == 1)
        keys.append(events.rows[direct, 0] * len(found) + children[direct])
        odds.append(np.exp(-events.costs[direct] / (1 + events.is_division[direct])))
    pairs, pair = np.unique(np.concatenate(keys), return_inverse=True)
    edges, weights = np.column_stack(np.divmod(pairs, len(found))), np.bincount(pair, np.concatenate(odds), len(pairs))
    totals = np.bincount(edges[:, 1], weights, len(found)) + np.exp(-events.appear) + events.rates.miss
    scores, chances = {"score": found.scores}, {"probability": weights / totals[edges[:, 1]]}
    return Lineage(np.arange(len(found)), found.frames, found.positions, edges, found.voxel_um, None, scores, chances)


# %%
candidates = link_candidates(events)
likely = candidates.edges[candidates.edge_data["probability"] > 0.9]
chosen = set(map(tuple, lineage.ids[lineage.edges]))
assert np.mean([tuple(link) in chosen for link in likely]) > 0.98

# %% [markdown]
# ## How sure is each link?
#
# A long step is no cause for doubt if nothing else could have happened, and a short one is if a neighbour would do as well. So confidence
# has to come from the competitors. Give every consistent assignment the weight $e^{-\text{cost}/T}$. An event's *confidence* is the share of all
# that weight held by the assignments that contain it.
#
# The temperature $T$ admits that our costs are surer than they have a right to be. It was chosen on two ascidian embryos, and the
# [benchmark](../../benchmarks/untrained_tracking.ipynb) shows how well the confidences hold as probabilities on other real lineages.

# %%
#| exporti


TEMPERATURE = 2.0  # At which the expected number of wrong links about equalled the real one, in two ascidian embryos.

# %% [markdown]
# ## Passing messages
#
# There are far too many assignments to list, but belief propagation estimates the shares from local messages. An event tells each of its
# constraints how much it wants it, given what its other constraints have to offer. A constraint tells each event how free it is, given what the competitors
# want:
#
# $$\nu_{e \to s} = e^{-c_e/T} \prod_{s' \ne s} \mu_{s' \to e} \qquad \mu_{s \to e} = \Big(1 + \sum_{e' \ne e} \nu_{e' \to s}\Big)^{-1}$$


# %%
#| exporti
def event_chances(net_costs: Floats, constraints: NDArray[np.integer], temperature: float = TEMPERATURE) -> Floats:
    """The confidence of each event, given its row of constraints (padded with -1)."""
    chances, live = np.zeros(len(constraints)), np.flatnonzero(net_costs < 17 * temperature).astype(np.int32)
    weights, spare = np.exp((-net_costs[live] / temperature).clip(max=25)), constraints.max(initial=0) + 1
    sides = [np.where(side[live] < 0, spare, side[live]).astype(np.int32) for side in constraints.T]
    start = weights.clip(1) ** (-1 / sum((side < spare).astype(np.float32) for side in sides))
    free = [np.where(side == spare, 1.0, start) for side in sides]
    del start
    for sweep in range(1, 41):  # One side at a time and in place, to save memory.
        odds = math.prod(free, start=weights)
        wanted = np.zeros(spare + 1)
        for side, its in zip(sides, free, strict=True):
            wanted[:-1] += np.bincount(side, odds / its, spare + 1)[:-1]
        for side, its in zip(sides, free, strict=True):
            its /= 1 + (wanted[side] - odds / its).clip(0)
            np.sqrt(its, out=its)  # Half a step, for stability.
        if sweep % 10 == 0:
            odds = math.prod(free, start=weights)
            chances[live], going = odds / (1 + odds), odds > 1e-4  # The hopeless are dropped, to save time.
            live, weights = live[going], weights[going]
            sides, free = [side[going] for side in sides], [its[going] for its in free]
    return chances


# %% [markdown]
# Where the conflicts form no loop, this is exact. Two events that want one constraint share it with the assignment in which neither happens.

# %%
assert np.allclose(event_chances(-np.log([3.0, 6.0]), np.array([[0, 1], [0, 2]]), temperature=1), [0.3, 0.6])

# %% [markdown]
# ## Marking a lineage
#
# A link may be part of several events, alone or in a division, and its confidence is their sum. The edges that fill a gap share the
# confidence of the link across it. Detections that bring a `reliability`, as our blobs do, pass that doubt on to their links.


# %%
#| exporti
def detected_ends(lineage: Lineage, detected: Flags) -> tuple[Ints, Ints]:
    """For each node, itself if it was detected, and otherwise the nearest detected node above it and below it (or -1)."""
    above, below = (np.where(detected, np.arange(len(lineage)), -1) for _ in range(2))
    filled = np.flatnonzero(~detected & (lineage.parents >= 0))
    child = np.full(len(lineage), -1)
    child[lineage.edges[:, 0]] = lineage.edges[:, 1]
    by_frame = [filled[rows] for rows in rows_by_frame(lineage.frames[filled]).values()]
    for rows in by_frame:
        above[rows] = above[lineage.parents[rows]]
    for rows in reversed(by_frame):
        below[rows] = np.where(child[rows] >= 0, below[child[rows]], -1)
    return above, below


def chances_of(events: Events) -> tuple[pd.Series, Floats]:
    """The confidence of each link on offer, by (parent, child), and that each detection is real."""
    chances = event_chances(events.net_costs, events.constraints.astype(np.int32))
    events, chances = events[chances > 1e-7], chances[chances > 1e-7]
    reliable = np.nan_to_num(events.detections.features.get("reliability", np.ones(len(events.cells))), nan=1.0)
    shares = np.concatenate([chances[~events.is_false], chances[events.is_division]])
    false = np.bincount(events.rows[events.is_false, 0], chances[events.is_false], len(events.cells))
    count = len(reliable)
    summed = csr_array((shares, tuple(events.edges.T.astype(np.int32))), shape=(count, count)).tocoo()
    pairs = pd.MultiIndex([np.arange(count)] * 2, [summed.row, summed.col], verify_integrity=False)
    links = pd.Series(summed.data * reliable[summed.row] * reliable[summed.col], pairs)
    return links.clip(upper=1), reliable * (1 - false.astype(float))


def marked(lineage: Lineage, links: pd.Series, real: Floats) -> Lineage:
    """With a `status` and a `confidence` on every node and edge. An id below `len(real)` is a detection's row."""
    detected = lineage.ids < len(real)
    above, below = detected_ends(lineage, detected)
    sources, targets = lineage.edges.T
    ids = np.append(lineage.ids, -1)
    spans = pd.MultiIndex.from_arrays([ids[above[sources]], ids[below[targets]]])
    sure = np.append(links.to_numpy(), 0.0)[links.index.get_indexer(spans)] if len(links) else np.zeros(len(spans))
    nodes = np.append(real, 0.0)[lineage.ids.clip(max=len(real))]
    nodes[targets[~detected[targets]]] = sure[~detected[targets]]
    kinds = np.array(["interpolated", "detected"])
    return replace(
        lineage,
        node_data={**lineage.node_data, "status": kinds[detected * 1], "confidence": nodes},
        edge_data={
            **lineage.edge_data,
            "status": kinds[(detected[sources] & detected[targets]) * 1],
            "confidence": sure,
        },
    )


# %% [markdown]
# In the worm, a low confidence is rare, and is where a wrong link is far likelier to be.

# %%
from cellmri.cells.metric import audit

sure = marked(lineage, *chances_of(events)).edge_data["confidence"]
right = audit(lineage, truth, reach_um=2.5).true_edges
assert sure[~right].mean() < sure[right].mean() - 0.1

with figure(size=(5, 2.8)) as (drawn, axes):
    axes.hist([sure[right], sure[~right]], np.linspace(0, 1, 21), log=True, label=["right", "wrong"])
    axes.set(xlabel="confidence", ylabel="links")
    axes.legend()
drawn
