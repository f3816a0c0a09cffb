# %% [markdown]
# # Scoring divisions
#
# People disagree by a frame about when a cell divided, so a division is not judged by one node. Its *window* is the true divider, its parent,
# its children and their children, and the prediction is matched afresh against that window alone. That gives a *parent side* and two
# *daughter sides*, each a set of predicted nodes. The question is whether a predicted fork joins them.
#
# There are two answers. Under `component`, the earlier rules, any fork in the same family tree will do, which let a fake fork far away earn the
# credit. Under `local`, the final rules and our default, the fork must be at the division.

# %%
#| default_exp cells.matching.divisions

# %%
#| exporti
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from cellmri.cells.lineage import Ints, Lineage
from cellmri.cells.matching.nodes import Pairs, assign


# %%
#| exporti
class Lookup:
    """The values listed under each key, for walking a few steps in a large graph without building all of it."""

    def __init__(self, keys: Ints, values: Ints, size: int) -> None:
        self.values = values[np.argsort(keys, kind="stable")]
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=size))])

    def __getitem__(self, key: int) -> list[int]:
        found: list[int] = self.values[self.starts[key] : self.starts[key + 1]].tolist()
        return found


Children = Lookup | dict[int, list[int]]


def children_of(lineage: Lineage) -> Lookup:
    return Lookup(lineage.edges[:, 0], lineage.edges[:, 1], len(lineage))


# %% [markdown]
# ## Windows
#
# All windows are matched in one call, by giving each its own copy of the nodes. The two rule sets differ on the parent side: `local` takes the
# divider and its parent, and `component` any window node that is alone in its frame.


# %%
#| exporti
@dataclass(frozen=True)
class Window:
    """A true division (its row), and the predicted nodes matched to each of its three sides."""

    divider: int
    parent_side: frozenset[int]
    daughter_sides: tuple[frozenset[int], frozenset[int]]

    @property
    def complete(self) -> bool:
        return bool(self.parent_side) and all(self.daughter_sides)


def true_sides(truth: Lineage, rules: str) -> dict[int, list[list[int]]]:
    """For each divider: the true nodes of its window, of its parent side, and of each daughter side."""
    children, parents, sides = children_of(truth), Lookup(truth.edges[:, 1], truth.edges[:, 0], len(truth)), {}
    for divider in np.flatnonzero(truth.child_counts == 2).tolist():
        before, (one, other) = [divider, *parents[divider]], ([child, *children[child]] for child in children[divider])
        window = list({*before, *one, *other})
        if rules == "component":
            crowd = Counter(truth.frames[window].tolist())
            before = [node for node in window if crowd[truth.frames[node]] == 1]
        sides[divider] = [window, before, one, other]
    return sides


def division_windows(pred: Lineage, truth: Lineage, pairs: Pairs, rules: str) -> list[Window]:
    sides, pairs_of = true_sides(truth, rules), Lookup(pairs.truth, np.arange(len(pairs.truth)), len(truth))
    listed = [(divider, pair) for divider, (window, *_) in sides.items() for node in window for pair in pairs_of[node]]
    owner, pair = np.array(sorted(listed), dtype=np.int64).reshape(-1, 2).T
    copies = Pairs(owner * len(pred) + pairs.pred[pair], owner * len(truth) + pairs.truth[pair], pairs.closeness[pair])
    chosen = assign(copies)
    matched = dict(zip(copies.truth[chosen].tolist(), pairs.pred[pair[chosen]].tolist(), strict=True))
    windows = []
    for divider, (_, *three) in sides.items():
        keys = [[divider * len(truth) + node for node in side] for side in three]
        before, one, other = (frozenset(matched[key] for key in side if key in matched) for side in keys)
        windows.append(Window(divider, before, (one, other)))
    return windows


# %% [markdown]
# ## The `local` rules
#
# A window *nominates* the forks on its parent side, or one step after it. A fork's *branch* is one child with that child's children, and a
# nominated fork *qualifies* if two different branches touch the two daughter sides.
#
# Some forks are *invalid* wherever they are: those that share a branch with another parent, and those whose branches lead into two different true families.


# %%
#| exporti
def nominated_forks(window: Window, children: Children) -> set[int]:
    near = set(window.parent_side).union(*(children[node] for node in window.parent_side))
    return {node for node in near if len(children[node]) >= 2} if window.complete else set()


def qualifies(fork: int, window: Window, children: Children) -> bool:
    one, other = window.daughter_sides
    branches = [{child, *children[child]} for child in children[fork]]
    return any(first & one and second & other for first, second in permutations(branches, 2))


def is_invalid(fork: int, parent_counts: Ints, truth: Lineage, match: Ints, children: Children) -> bool:
    families = set()
    for child in children[fork]:
        pointers = [child] if match[child] >= 0 else children[child]
        if any(parent_counts[node] > 1 for node in (child, *pointers)):
            return True
        pointed = {truth.components[match[node]] for node in pointers if match[node] >= 0}
        families |= pointed if len(pointed) == 1 else set()
    return len(families) > 1


# %% [markdown]
# ## Counting
#
# Each true division now has its candidate forks, and they are paired one to one, as many as possible. Truth is sparse, so a leftover fork is a false
# positive only where truth can tell: when it is *judged* (its match has a child), or under `local` also when it is nominated or invalid.


# %%
#| exporti
@dataclass(frozen=True)
class DivisionAudit:
    """Each window with its candidate forks and the one it was paired with (or -1), and the forks that truth can judge."""

    windows: list[Window]
    candidates: list[set[int]]
    paired: Ints
    invalid: set[int]
    liable: set[int]

    @property
    def counts(self) -> tuple[int, int, int]:
        found = int((self.paired >= 0).sum())
        return found, max(0, len(self.liable) - found), len(self.windows) - found


def _forks_in_shared_families(windows: list[Window], pred: Lineage) -> list[set[int]]:
    forks = np.flatnonzero(pred.child_counts == 2)
    forks_in, found = Lookup(pred.components[forks], forks, len(pred)), []
    for window in windows:
        families = [{pred.components[node] for node in side} for side in (window.parent_side, *window.daughter_sides)]
        found.append({fork for family in set.intersection(*families) for fork in forks_in[family]})
    return found


def pair_off(candidates: Collection[Iterable[int]], nodes: int) -> Ints:
    """A largest one-to-one choice of a fork for each division; -1 where there is none."""
    cells = np.array([(row, fork) for row, forks in enumerate(candidates) for fork in forks], dtype=np.int32).reshape(
        -1, 2
    )
    options = csr_array((np.ones(len(cells)), tuple(cells.T)), shape=(len(candidates), nodes))
    return np.asarray(maximum_bipartite_matching(options, perm_type="column"), dtype=np.int64)


def _suspects(pred: Lineage, match: Ints) -> list[int]:
    """The forks that could be invalid: those with a matched or a merged node in the next two generations."""
    near, (sources, targets) = (match >= 0) | (pred.parent_counts > 1), pred.edges.T
    for _ in range(2):
        near[sources[near[targets]]] = True
    suspects: list[int] = np.flatnonzero(near & (pred.child_counts >= 2)).tolist()
    return suspects


def audit_divisions(pred: Lineage, truth: Lineage, pairs: Pairs, match: Ints, rules: str) -> DivisionAudit:
    """Judge every division. Neither lineage may have a repeated edge."""
    windows, forks = division_windows(pred, truth, pairs, rules), np.flatnonzero(pred.child_counts >= 2).tolist()
    liable = {fork for fork in forks if match[fork] >= 0 and truth.child_counts[match[fork]] > 0}
    invalid: set[int] = set()
    if rules == "component":
        candidates = _forks_in_shared_families(windows, pred)
    else:
        children = children_of(pred)
        invalid = {
            fork for fork in _suspects(pred, match) if is_invalid(fork, pred.parent_counts, truth, match, children)
        }
        nominated = [nominated_forks(window, children) for window in windows]
        liable = liable.union(invalid, *nominated)
        candidates = [
            {fork for fork in named - invalid if qualifies(fork, window, children)}
            for window, named in zip(windows, nominated, strict=True)
        ]
    return DivisionAudit(windows, candidates, pair_off(candidates, len(pred)), invalid, liable)


# %% [markdown]
# A fork one frame early is a hit under both rule sets. Here is also the trick that ended the `component` rules: one track wanders from the
# mother through both daughters, and sprouts a fork in the middle of nowhere.

# %%
from cellmri.cells.lineage import sketch
from cellmri.cells.matching.nodes import matches, nearby_pairs

truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
early = sketch("0:20 1:18 2:10 3:10", "0:20 1:23 2:30 3:30")
fake = sketch("0:20 1:20 2:10 3:30 4:90 5:90", "4:90 5:99")


def counts(pred, rules):
    pairs = nearby_pairs(pred, truth, 7.0)
    return audit_divisions(pred, truth, pairs, matches(pairs, len(pred)), rules).counts


assert counts(early, "local") == counts(early, "component") == (1, 0, 0)
assert counts(fake, "component") == (1, 0, 0) and counts(fake, "local") == (0, 0, 1)

# %% [markdown]
# ## On the worm
#
# The [baseline tracker](../25_examples.ipynb), which links each cell to the nearest, works from a segmentation that parts sisters late. The window
# forgives one frame of that, and no more.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example

worm = example()
pred, truth = worm.baseline, worm.truth
pairs = nearby_pairs(pred, truth, worm.reach_um)
found = audit_divisions(pred, truth, pairs, matches(pairs, len(pred)), "local")
dividers, paired = np.array([window.divider for window in found.windows]), found.paired >= 0
delays = pred.frames[found.paired[paired]] - truth.frames[dividers[paired]]
assert np.abs(delays).max() <= 1 and found.counts[0] == paired.sum()
with figure(size=(5, 2.4)) as (drawn, axes):
    axes.bar(
        ["a frame early", "on time", "a frame late", "missed"], [*np.bincount(delays + 1, minlength=3), found.counts[2]]
    )
    axes.set(ylabel="true divisions")
drawn
