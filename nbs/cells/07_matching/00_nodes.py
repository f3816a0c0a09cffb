# %% [markdown]
# # Which predicted cell is which true cell?
#
# Scoring starts by pairing predicted with true nodes: one to one, in the same frame, and no further apart than the *reach*. Of all such
# pairings we take one with the most pairs and, among those, the largest
#
# $$\sum_{\text{pairs}} \frac{1}{1 + d}$$
#
# where $d$ is the distance in micrometres. The answer must not depend on how the nodes happen to be ordered or numbered.

# %%
#| default_exp cells.matching.nodes

# %%
#| exporti
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellmri.base.errors import InputError
from cellmri.base.limits import MATCH_PAIRS
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage

REACH_UM = 7.0

# %% [markdown]
# ## Pairs within reach
#
# Treating the frame as a fourth, very long axis lets one tree query serve the whole movie. The pairs are then sorted by where their nodes are,
# so that every later tie is broken by geometry and never by id.
#
# Geometry cannot separate two nodes at the very same spot, as rounding to voxels can produce. Those are told apart by a hash of where their
# relatives are, which also gives an exact copy of a node the slightest edge over its twin.


# %%
#| exporti
@dataclass(frozen=True)
class Pairs:
    """Rows of predicted and true nodes within reach of each other, in an order that ignores ids."""

    pred: Ints
    truth: Ints
    closeness: Floats


def _points(lineage: Lineage, reach_um: float) -> Floats:
    return np.column_stack([lineage.frames * 64.0 * reach_um, lineage.positions])


def _tree(points: Floats) -> KDTree:
    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def _within_reach(tree: KDTree, places: Floats, reach_um: float) -> tuple[Ints, Ints, Floats]:
    """Rows of the tree, rows of `places`, and their distances. A place whose nearest few are all in reach asks for twice as many."""
    asking, count, found = np.arange(len(places)), 4, list[tuple[Ints, Ints, Floats]]()
    while len(asking) or not found:
        distances, nearest = tree.query(places[asking], count, distance_upper_bound=reach_um * (1 + 1e-9))
        crowded = distances[:, -1] <= reach_um
        rows, columns = np.nonzero((distances <= reach_um) & ~crowded[:, None])
        found.append((nearest[rows, columns], asking[rows], distances[rows, columns]))
        asking, count = asking[crowded], 2 * count
    in_tree, in_places, apart = map(np.concatenate, zip(*found, strict=True))
    return in_tree, in_places, apart


def _most_within_reach(lineage: Lineage, reach_um: float) -> int:
    """A quick upper bound on the nodes near any one point: a ball touches eight cubes of its own width at most."""
    cubes = np.column_stack([lineage.frames, lineage.positions // (2 * reach_um)]).astype(np.int64)
    return 8 * int(np.bincount(cubes @ [1, 73856093, 19349663, 83492791] % (len(lineage) + 1)).max(initial=0))


# %%
#| exporti
def _surroundings(lineage: Lineage, generations: int = 12) -> Floats:
    """A number that depends only on the places of a node, its ancestors and its descendants."""
    mark, (sources, targets) = np.zeros(len(lineage), dtype=np.uint64), lineage.edges.T
    for column in (lineage.frames, *lineage.positions.T):
        mark = (mark ^ (mark >> 29) ^ (column + 0.0).view(np.uint64)) * 0x9E3779B97F4A7C15
    for _ in range(generations):
        mixed = (mark ^ (mark >> 29)) * 0x9E3779B97F4A7C15
        np.add.at(mark, sources, mixed[targets] * 3)
        np.add.at(mark, targets, mixed[sources] * 5)
    return (mark >> 12).astype(float)


def _sorted_columns(keys: Floats) -> Ints:
    """`np.lexsort(keys)`, but the last two keys settle most columns, and only the rest are sorted by all."""
    order = np.argsort(keys[-1] + 1j * keys[-2], kind="stable")
    tied = np.flatnonzero((np.diff(keys[-2:].take(order, axis=1)) == 0).all(axis=0))
    places = np.flatnonzero(np.bincount(np.append(tied, tied + 1)))
    order[places] = order[places][np.lexsort(keys[:, order[places]])]
    return order


def nearby_pairs(pred: Lineage, truth: Lineage, reach_um: float) -> Pairs:
    if not 0 < reach_um < np.inf:
        raise InputError(f"The reach must be a positive distance in µm, not {reach_um}.")
    tree, places = _tree(_points(pred, reach_um)), _points(truth, reach_um)
    if len(truth) * _most_within_reach(pred, reach_um) > MATCH_PAIRS.most:
        MATCH_PAIRS.check(_tree(places).count_neighbors(tree, reach_um), "This video")
    p, t, distances = _within_reach(tree, places, reach_um)
    closeness = 1 / (1 + distances)
    keys = np.vstack([*pred.positions[p].T, *truth.positions[t].T, truth.frames[t]])
    order = _sorted_columns(keys)
    if (np.diff(keys.take(order, axis=1)) == 0).all(axis=0).any():
        of_pred, of_truth = _surroundings(pred)[p], _surroundings(truth)[t]
        order, closeness = np.lexsort(np.vstack([of_pred, of_truth, keys])), closeness + 1e-10 * (of_pred == of_truth)
    return Pairs(p[order], t[order], closeness[order])


# %% [markdown]
# ## The assignment
#
# If every true node simply takes its nearest prediction and no two want the same one, nothing can be better. That settles nearly everything.
# Only the clusters with a quarrel go to the Hungarian method, where a constant added to each pair makes one more pair worth more than any gain in closeness.


# %%
#| exporti
def _by_first_mention(values: Ints) -> Ints:
    """Renumber from 0, in the order of first appearance."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def assign(pairs: Pairs) -> Flags:
    """Which pairs are in the best one-to-one matching."""
    chosen = np.zeros(len(pairs.pred), dtype=bool)
    if not len(chosen):
        return chosen
    pred, truth = _by_first_mention(pairs.pred), _by_first_mention(pairs.truth)
    closest_first = np.argsort(-pairs.closeness, kind="stable")
    chosen[closest_first[np.unique(truth[closest_first], return_index=True)[1]]] = True
    contested = chosen & (np.bincount(pred[chosen], minlength=pred.max() + 1)[pred] > 1)
    if contested.any():
        from scipy.optimize import linear_sum_assignment  # Slow to import, and often not needed.

        size = truth.max() + pred.max() + 2
        graph = csr_array((np.ones(len(pred)), (truth, truth.max() + 1 + pred)), shape=(size, size))
        cluster = connected_components(graph, directed=False)[1][truth]
        open_pairs = np.flatnonzero(np.isin(cluster, cluster[contested]))
        open_pairs = open_pairs[np.argsort(cluster[open_pairs], kind="stable")]
        for members in np.split(open_pairs, np.flatnonzero(np.diff(cluster[open_pairs])) + 1):
            rows, columns = (np.unique(side[members], return_inverse=True)[1] for side in (truth, pred))
            worth, taken = np.zeros((2, rows.max() + 1, columns.max() + 1))
            worth[rows, columns] = min(worth.shape) + pairs.closeness[members]
            taken[linear_sum_assignment(worth, maximize=True)] = 1
            chosen[members] = taken[rows, columns] == 1
    return chosen


def matches(pairs: Pairs, nodes: int) -> Ints:
    chosen, match = assign(pairs), np.full(nodes, -1)
    match[pairs.pred[chosen]] = pairs.truth[chosen]
    return match


# %%
#| exporti
def match_nodes(pred: Lineage, truth: Lineage, reach_um: float = REACH_UM) -> Ints:
    """For each predicted node, the row of its match in `truth`, or -1."""
    return matches(nearby_pairs(pred, truth, reach_um), len(pred))


# %% [markdown]
# The prediction at 5 is nearest to the true cell at 6. But only it can reach the true cell at 0, so it gives way to the one at 12.

# %%
from cellmri.cells.lineage import sketch

assert match_nodes(sketch("0:5", "0:12", "1:6"), sketch("0:0", "0:6")).tolist() == [0, 1, -1]

# %% [markdown]
# ## On the worm
#
# These are the cells of one frame of the [real worm](../25_examples.ipynb), seen from above, with each centroid of a segmentation joined to the
# nucleus that it stands for. On the right is how the share of matched nuclei grows with the reach. It should level off well before the reach gets
# to the distance between neighbours, or a wrong cell could pass for the right one.

# %%
from cellmri.base.figures import PALETTE, figure
from cellmri.cells.examples import example

worm = example()
pred, truth = (side.keep_nodes(side.frames == 12) for side in (worm.baseline, worm.truth))
match, reaches = match_nodes(pred, truth, worm.reach_um), np.linspace(0.25, 5, 20)
shares = [(match_nodes(worm.baseline, worm.truth, reach) >= 0).sum() / len(worm.truth) for reach in reaches]
assert shares == sorted(shares) and shares[-1] > 0.8
with figure(1, 2, (9, 3.4), width_ratios=(3, 2)) as (drawn, (cells, curve)):
    cells.plot(*truth.positions[:, :0:-1].T, "o", fillstyle="none", markersize=9, label="true nucleus")
    cells.plot(*pred.positions[match >= 0, :0:-1].T, ".", label="matched centroid")
    cells.plot(*pred.positions[match < 0, :0:-1].T, "x", color=PALETTE[3], label="unmatched centroid")
    cells.plot(
        *np.stack([pred.positions[match >= 0], truth.positions[match[match >= 0]]]).transpose(2, 0, 1)[:0:-1], "k"
    )
    cells.set(xlabel="x (µm)", ylabel="y (µm)", aspect="equal")
    curve.plot(reaches, shares)
    curve.axvline(worm.reach_um, color="grey", linestyle=":")
    curve.set(xlabel="reach (µm)", ylabel="share of true nodes matched", ylim=(0, 1))
    drawn.legend(loc="outside upper center", ncols=3)
drawn
