# %% [markdown]
# # How sure is each link?
#
# A long step is no cause for doubt if nothing else could have happened, and a short one is if a neighbour would do as well. So confidence
# has to come from the competitors. Give every consistent assignment the weight $e^{-\text{cost}/T}$. An event's *confidence* is the share of all
# that weight held by the assignments that contain it.
#
# The temperature $T$ admits that our costs are surer than they have a right to be. It was chosen on two ascidian embryos, and the
# [benchmark](../../benchmarks/untrained_tracking.ipynb) shows how well the confidences hold as probabilities on other real lineages.

# %%
#| default_exp cells.linking.confidence

# %%
#| exporti
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellmri.base.compiled import compiled
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.linking.events import Events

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
@compiled
def _exchange(weights: Floats, sides: NDArray[np.uint32], free: Floats, wanted: Floats) -> None:
    """Update `free`, the (3, E) values of mu. `wanted` is room for each constraint's sum of nu, and one more for no constraint."""
    wanted[:] = 0
    for event in range(len(weights)):
        one, two, three, weight = free[0, event], free[1, event], free[2, event], weights[event]
        wanted[sides[0, event]] += weight * two * three
        wanted[sides[1, event]] += weight * one * three
        if sides[2, event] < len(wanted) - 1:
            wanted[sides[2, event]] += weight * one * two
    for event in range(len(weights)):  # The root makes this half a step, for stability.
        one, two, three, weight = free[0, event], free[1, event], free[2, event], weights[event]
        free[0, event] = np.sqrt(one / (1 + max(wanted[sides[0, event]] - weight * two * three, 0)))
        free[1, event] = np.sqrt(two / (1 + max(wanted[sides[1, event]] - weight * one * three, 0)))
        if sides[2, event] < len(wanted) - 1:
            free[2, event] = np.sqrt(three / (1 + max(wanted[sides[2, event]] - weight * one * two, 0)))


def event_chances(net_costs: Floats, constraints: NDArray[np.integer], temperature: float = TEMPERATURE) -> Floats:
    """The confidence of each event, given its row of two or three constraints (padded with -1)."""
    chances, live = np.zeros(len(constraints)), np.flatnonzero(net_costs < 17 * temperature).astype(np.int32)
    weights, spare = np.exp((-net_costs[live] / temperature).clip(max=25)), constraints.max(initial=0) + 1
    sides = (
        constraints.take(live, axis=0).T.astype(np.uint32, order="C").clip(max=np.uint32(spare))
    )  # -1 becomes the spare.
    free, wanted = np.ones(sides.shape), np.empty(spare + 1)
    free[:2] = np.exp(np.log(weights.clip(1)) / np.where(sides[2] < spare, -3, -2))
    np.copyto(free[2], free[0], where=sides[2] < spare)
    for _ in range(4):
        for _ in range(10):
            _exchange(weights, sides, free, wanted)
        odds = weights * free.prod(axis=0)
        chances[live], going = odds / (1 + odds), np.flatnonzero(odds > 1e-4)  # The hopeless are dropped, to save time.
        live, weights, sides, free = live[going], weights[going], sides.take(going, axis=1), free.take(going, axis=1)
    return chances


# %% [markdown]
# Where the conflicts form no loop, this is exact. Two events that want one constraint share it with the assignment in which neither happens.

# %%
assert np.allclose(event_chances(-np.log([3.0, 6.0]), np.array([[0, 1, -1], [0, 2, -1]]), temperature=1), [0.3, 0.6])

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
    reliable = np.nan_to_num(events.detections.features.get("reliability", np.ones(len(events.cells))), nan=1.0)
    events, chances = events[chances > 1e-7], chances[chances > 1e-7]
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
# In the **real** worm, with one cell in fifty hidden, a low confidence is rare, and is where a wrong link is far likelier to be.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.detections import Detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.linking.linker import LinkSettings, as_lineage, choose, event_costs
from cellmri.cells.metric import audit
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
found = Detections.from_arrays(truth.frames, truth.positions)[np.random.default_rng(0).random(len(truth)) > 0.02]
events = event_costs(found, LinkSettings())
lineage = as_lineage(choose(events, LinkSettings()))
sure = marked(lineage, *chances_of(events)).edge_data["confidence"]
right = audit(lineage, truth, reach_um=2.5).true_edges
assert sure[~right].mean() < sure[right].mean() - 0.1

with figure(size=(5, 2.8)) as (drawn, axes):
    axes.hist([sure[right], sure[~right]], np.linspace(0, 1, 21), log=True, label=["right", "wrong"])
    axes.set(xlabel="confidence", ylabel="links")
    axes.legend()
drawn
