# %% [markdown]
# # The `anchor` programme
#
# The `anchor` recipe keeps the links whose probability is above one half, and then chooses among them so that no cell has two parents or three children:
#
# $$\min \; -\sum_{\text{links}} p \;+\; 0.1\,\#\text{appearances} \;+\; 0.1\,\#\text{disappearances} \;+\; 1.0\,\#\text{divisions}$$
#
# A detection may also be left out, at no cost. Unlike in the `events` recipe, a division has no evidence of its own here: it is two links and a flat fee.

# %%
#| default_exp cells.linking.anchor_ilp

# %%
#| exporti
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.settings import Share, Weight
from cellmri.cells.lineage import Ints, Lineage
from cellmri.cells.linking.solver import Solver, constraint_matrix, solve_packing


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class IlpSettings:
    min_probability: Share = 0.5
    appearance: Weight = 0.1
    disappearance: Weight = 0.1
    division: Weight = 1.0


# %% [markdown]
# ## As a packing of events
#
# Start from every detection standing alone, paying $a + d$ to appear and disappear. Each event then uses constraints and earns those fees back:
#
# | Event | Constraints | Cost |
# |---|---|---|
# | link $i \to j$ | out of $i$, into $j$ | $-p_{ij} - a - d$ |
# | division $i \to j, k$ | out of $i$, into $j$ and $k$ | $v - p_{ij} - p_{ik} - 2a - d$ |
# | leaving out $i$ | into and out of $i$ | $-a - d$ |
#
# A division can beat its own better link only if the weaker one has $p + a > v$. With the stock values that takes two links above 0.9, so few need listing.


# %%
#| exporti
def sibling_pairs(sources: Ints) -> Ints:
    """Every two positions in `sources` that hold the same value."""
    links = pd.DataFrame({"source": sources, "row": np.arange(len(sources))})
    pairs: Ints = links.merge(links, on="source")[["row_x", "row_y"]].to_numpy(dtype=np.int64)
    return pairs[pairs[:, 0] < pairs[:, 1]]


# %%
#| exporti
def select_links(
    candidates: Lineage, settings: IlpSettings = IlpSettings(), *, solver: Solver = "highs", time_limit_s: float = 600.0
) -> Lineage:
    """The cheapest lineage among next-frame links with a `probability`. Detections that get no link are left out."""
    if "probability" not in candidates.edge_data:
        raise InputError("The candidate links have no probabilities. Give them as edge_data['probability'].")
    next_frame = np.diff(candidates.frames[candidates.edges]).ravel() == 1
    likely = candidates.keep_edges(next_frame & (candidates.edge_data["probability"] > settings.min_probability))
    nodes, fees, chances = len(likely), settings.appearance + settings.disappearance, likely.edge_data["probability"]
    out_of, into = likely.edges[:, 0], nodes + likely.edges[:, 1]

    second_child = settings.division - settings.appearance
    strong = np.flatnonzero(chances > second_child)
    one, other = strong[sibling_pairs(out_of[strong])].T
    linked = np.unique(likely.edges)
    constraints = [
        np.column_stack([out_of, into, np.full(len(into), -1)]),
        np.column_stack([out_of[one], into[one], into[other]]),
        np.column_stack([linked, nodes + linked, np.full(len(linked), -1)]),
    ]
    costs = [-chances - fees, second_child - chances[one] - chances[other] - fees, np.full(len(linked), -fees)]
    usage = constraint_matrix(np.concatenate(constraints), 2 * nodes)
    chosen = solve_packing(np.concatenate(costs), usage, solver=solver, time_limit_s=time_limit_s).chosen

    links, divisions, _ = np.split(chosen, [len(into), len(into) + len(one)])
    links[one[divisions]] = links[other[divisions]] = True
    lineage = likely.keep_edges(links)
    return lineage.keep_nodes(lineage.parent_counts + lineage.child_counts > 0)


# %% [markdown]
# Two sure links make a division. With one of them at 0.85 the fee is not worth paying, and the second daughter starts a track of her own, or
# is left out if she has no other link.

# %%
from dataclasses import replace

from cellmri.cells.lineage import sketch


def chosen(*chances):
    offers = sketch("0:20 1:17 2:17", "0:20 1:24 2:24")
    return select_links(replace(offers, edge_data={"probability": np.array(chances)}))


assert chosen(0.99, 0.9, 0.95, 0.9).child_counts.tolist() == [2, 1, 0, 1, 0]
assert chosen(0.99, 0.9, 0.85, 0.9).child_counts.tolist() == [1, 1, 0, 1, 0]
assert chosen(0.99, 0.9, 0.85, 0.5).ids.tolist() == [0, 1, 2]
chosen(0.99, 0.9, 0.95, 0.9)
