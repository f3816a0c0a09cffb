# %% [markdown]
# # Linking
#
# Start from nearest neighbours; estimate the cost of every event from that assignment; choose the cheapest consistent set; and repeat. Links, gaps,
# divisions and false detections compete in one programme, so a division is never an afterthought that has to undo a link.

# %%
#| default_exp cells.linking.linker

# %%
#| exporti
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from cellmri.base.errors import warn
from cellmri.base.workers import progress
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage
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
    costs = events.net_costs + surcharge
    return solve_packing(
        np.where(events.is_false, 0.0, costs) if settings.keep_all else costs,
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
        first_seen = min(int(cells.frames[child]) for child in children)
        centre = (cells.places[children[0]] + cells.places[children[-1]]) / 2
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
