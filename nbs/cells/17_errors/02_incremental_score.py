# %% [markdown]
# # The score after one edit
#
# Scoring a video afresh for each of a hundred thousand candidate edits would take hours. This notebook gets the exact same counts from the edit's
# neighbourhood alone, in two steps: the matching, and then the counts.
#
# An edge edit leaves the matching of predicted to true nodes alone. A node edit does not: a new node may take a true cell from its neighbour, who
# then takes another. But matching never crosses frames, so one frame is all that has to be done again, once as a whole and once for each division window
# that the node can reach.

# %%
#| default_exp cells.errors.incremental_score

# %%
#| exporti
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.matching.divisions import Window, is_invalid, nominated_forks, pair_off, qualifies, true_sides
from cellmri.cells.matching.nodes import Pairs, assign, nearby_pairs
from cellmri.cells.metric import Audit, Rules, audit
from cellmri.cells.repair.edits import NEW, Edit, children_and_parents, edited

# %% [markdown]
# ## Twins
#
# There is one exception to all this. Two nodes at the very same spot are told apart by their relatives, up to twelve steps away, so near such
# twins even an edge can change the matching. They are rare, and we simply mark where local reasoning stops.


# %%
#| exporti
def _twinned(keys: Floats) -> Flags:
    """Which columns of sorted keys equal a neighbour."""
    same = (keys[:, 1:] == keys[:, :-1]).all(axis=0)
    return np.asarray(np.append(same, False) | np.append(False, same))[: keys.shape[1]]


def _near_twins(pred: Lineage, truth: Lineage, pairs: Pairs) -> set[int]:
    keys = np.vstack([*pred.positions[pairs.pred].T, *truth.positions[pairs.truth].T, truth.frames[pairs.truth]])
    near = np.isin(np.arange(len(pred)), pairs.pred[_twinned(keys)])
    for _ in range(12 if near.any() else 0):
        near[pred.edges[near[pred.edges].any(axis=1)]] = True
    return set(np.flatnonzero(near).tolist())


# %% [markdown]
# ## One frame again


# %%
#| exporti
@dataclass(frozen=True)
class Rematch:
    """The nodes whose match changes, with their new match or -1, and the windows that change, by number."""

    matches: dict[int, int]
    windows: dict[int, Window]


def _subset(pairs: Pairs, rows: Flags | Ints) -> Pairs:
    return Pairs(pairs.pred[rows], pairs.truth[rows], pairs.closeness[rows])


def _matched(pairs: Pairs) -> dict[int, int]:
    chosen = assign(pairs)
    return dict(zip(pairs.pred[chosen].tolist(), pairs.truth[chosen].tolist(), strict=True))


# %% [markdown]
# Nodes are matched within a frame, so a node that comes or goes can disturb only its own frame, and nothing at all if no annotated cell is within
# reach. Otherwise we solve that frame's assignment again, and rebuild the windows of the true divisions that hold one of the cells it reaches.


# %%
#| exporti
class Rematcher:
    """Says what adding or dropping a node does to the matching. A new node has the row after the last."""

    def __init__(self, base: Audit, reach_um: float, rules: Rules) -> None:
        self.base, self.reach_um = base, reach_um
        self.pairs = base.pairs
        self.near_twins = _near_twins(base.pred, base.truth, self.pairs)
        self.pairs_in = rows_by_frame(base.truth.frames[self.pairs.truth])
        self.truth_in = rows_by_frame(base.truth.frames)
        self.sides = list(true_sides(base.truth, rules).values())
        self.windows_with: dict[int, list[int]] = defaultdict(list)
        for number, (nodes, *_) in enumerate(self.sides):
            for node in nodes:
                self.windows_with[node].append(number)

    def after(self, edit: Edit) -> Rematch | None:
        """None if the edit makes twins."""
        pred, nowhere = self.base.pred, np.zeros(0, dtype=np.int64)
        node = len(pred) if edit.dropped is None else edit.dropped
        frame = edit.node[0] if edit.node else int(pred.frames[node])
        old = _subset(self.pairs, self.pairs_in.get(frame, nowhere))
        new = self._with_node(old, *edit.node) if edit.node else _subset(old, old.pred != node)
        if new is None:
            return None
        reached = [*old.truth[old.pred == node].tolist(), *new.truth[new.pred == node].tolist()]
        if not reached:
            return Rematch({}, {})
        now, everyone = _matched(new), np.unique(old.pred)
        before = dict(zip(everyone.tolist(), self.base.match[everyone].tolist(), strict=True))
        moved = {row: now.get(row, -1) for row in {*before, node} if now.get(row, -1) != before.get(row, -1)}
        numbers = {number for cell in reached for number in self.windows_with.get(cell, ())}
        return Rematch(moved, {number: self._window(number, frame, new) for number in numbers})

    def _with_node(self, pairs: Pairs, frame: int, place: Floats) -> Pairs | None:
        """The frame's pairs with those of the new node, in the order that scoring would give them."""
        pred, truth = self.base.pred, self.base.truth
        cells, no_edges = self.truth_in.get(frame, pairs.truth), pred.edges[:0]
        here = Lineage(cells, truth.frames[cells], truth.positions[cells], no_edges)
        own = nearby_pairs(Lineage(np.array([0]), np.array([frame]), place[None], no_edges), here, self.reach_um)
        both = Pairs(
            np.append(pairs.pred, own.pred + len(pred)),
            np.append(pairs.truth, cells[own.truth]),
            np.append(pairs.closeness, own.closeness),
        )
        places = np.concatenate([pred.positions[pairs.pred], np.tile(place, (len(own.pred), 1))])
        keys = np.vstack([*places.T, *truth.positions[both.truth].T])
        order = np.lexsort(keys)
        return None if (both.pred[order][_twinned(keys[:, order])] == len(pred)).any() else _subset(both, order)

    def _window(self, number: int, frame: int, pairs: Pairs) -> Window:
        old, (nodes, *true_sides) = self.base.divisions.windows[number], self.sides[number]
        now = _matched(_subset(pairs, np.isin(pairs.truth, nodes)))
        before, one, other = (
            frozenset(row for row in side if self.base.pred.frames[row] != frame)
            | {row for row, cell in now.items() if cell in cells}
            for side, cells in zip((old.parent_side, *old.daughter_sides), true_sides, strict=True)
        )
        return Window(old.divider, before, (one, other))


# %% [markdown]
# The prediction at 4 holds the true cell at 6. A new node at 7 takes it over, and the old one falls back on the true cell at 0.

# %%
from cellmri.cells.lineage import sketch

base = audit(sketch("0:4"), sketch("0:0", "0:6"))
assert base.match.tolist() == [1]
assert Rematcher(base, 7.0, "local").after(Edit(node=(0, np.array([0, 0, 7.0])))).matches == {0: 0, 1: 1}

# %% [markdown]
# ## Recounting around one edit
#
# Almost everything that the score decides, it
# decides from a node's near relatives. So we make the edit in place, recount what it can have touched, and undo it.
#
# | Count | Depends on | So we revisit |
# |---|---|---|
# | A node's edges | Its children, and the matches of both ends | The sources of changed edges; rematched nodes and their parents |
# | Whether a fork is liable | Its parents, children and grandchildren | Changed nodes, their parents and their grandparents |
# | A division's candidate forks | Under `local`, the forks at its parent side; under `component`, whole family trees | The windows that those touch |
# | The pairing of divisions with forks | All divisions that share a candidate | That cluster |
#
# The rules themselves are not written again: they are the scorer's own functions.

# %%
#| exporti
_UNCHANGED = Rematch({}, {})
_NO_FORKS: frozenset[int] = frozenset()

# %% [markdown]
# ## Pairing divisions with forks
#
# When some divisions get other candidates, only those that compete with them, directly or through others, can be paired differently. Usually any two of
# them want either the same forks or wholly different ones, and then the pairs can be counted without being found.


# %%
#| exporti
def _index(sets: Iterable[Iterable[int]]) -> dict[int, list[int]]:
    """For each member, the numbers of the sets that hold it."""
    holders = defaultdict(list)
    for number, members in enumerate(sets):
        for member in members:
            holders[member].append(number)
    return dict(holders)


class _Pairing:
    def __init__(self, candidates: list[set[int]], paired: list[int], nodes: int) -> None:
        self.candidates = [frozenset(forks) for forks in candidates]
        self.paired, self.nodes, self.wanted_by = [fork >= 0 for fork in paired], nodes, _index(candidates)

    def gained(self, offers: Mapping[int, frozenset[int]]) -> int:
        """How many more divisions are paired, if these have these candidates."""
        waiting = [number for number, forks in offers.items() if forks != self.candidates[number]]
        if not waiting:
            return 0
        cluster: dict[int, frozenset[int]] = {}
        seen: set[int] = set()
        while waiting:
            if (number := waiting.pop()) not in cluster:
                cluster[number] = forks = offers.get(number, self.candidates[number])
                for fork in (forks | self.candidates[number]) - seen:
                    waiting += self.wanted_by.get(fork, ())
                    seen.add(fork)
        rivals = Counter(cluster.values())
        if sum(map(len, rivals)) == len(_NO_FORKS.union(*rivals)):  # No fork is in two different offers.
            now = sum(min(len(forks), divisions) for forks, divisions in rivals.items())
        else:
            now = int((pair_off(cluster.values(), self.nodes) >= 0).sum())
        return now - sum(self.paired[number] for number in cluster)


# %% [markdown]
# ## The edited graph
#
# The graph is held as lists that can be changed and changed back. It has one spare row, the last, for a new node.


# %%
#| exporti
class _Graph:
    def __init__(self, pred: Lineage, match: list[int]) -> None:
        self.children, self.parents = children_and_parents(pred.edges, len(pred) + 1)
        self.frames: list[int] = [*pred.frames.tolist(), 0]
        self.parent_counts, self.match = np.append(pred.parent_counts, 0), np.array([*match, -1])
        self._saved: list[tuple[int, list[int], list[int], int]] = []

    def make(self, edit: Edit, touched: set[int], rematch: Rematch) -> None:
        self._saved = [(node, self.children[node], self.parents[node], self.match[node]) for node in touched]
        for source, target in edit.cut:
            self.children[source] = [child for child in self.children[source] if child != target]
            self.parents[target] = [parent for parent in self.parents[target] if parent != source]
        for source, target in edit.joined:
            self.children[source] = [*self.children[source], target]
            self.parents[target] = [*self.parents[target], source]
        for node in touched:
            self.parent_counts[node] = len(self.parents[node])
        for node, cell in rematch.matches.items():
            self.match[node] = cell
        self.frames[-1] = edit.node[0] if edit.node else 0

    def undo(self) -> None:
        for node, children, parents, cell in self._saved:
            self.children[node], self.parents[node] = children, parents
            self.parent_counts[node], self.match[node] = len(parents), cell

    def with_parents(self, nodes: set[int]) -> set[int]:
        return nodes.union(*[self.parents[node] for node in nodes])


# %% [markdown]
# ## Family trees
#
# The `component` rules ask which tree a node is in. A new edge just merges two labels. After a cut we walk the part that came off, and give
# it a label of its own. A window that lies within one tree has that tree's forks, so its nodes are looked at again only if a cut reaches them
# or they are matched anew.


# %%
#| exporti
class _Trees:
    def __init__(self, base: Audit, graph: _Graph) -> None:
        self.graph, self.windows = graph, base.divisions.windows
        self.label: list[int] = [*base.pred.components.tolist(), len(base.pred)]
        self.windows_in = _index({self.label[node] for node in window.parent_side} for window in self.windows)
        self.forks_in: dict[int, set[int]] = defaultdict(set)
        for fork in np.flatnonzero(base.pred.child_counts == 2).tolist():
            self.forks_in[self.label[fork]].add(fork)
        self.nodes = [window.parent_side.union(*window.daughter_sides) for window in self.windows]
        self.home: dict[int, int] = {}
        for number, window in enumerate(self.windows):
            if window.complete and len(trees := {self.label[node] for node in self.nodes[number]}) == 1:
                self.home[number] = trees.pop()

    def _walk(self, start: int, walked: dict[int, int]) -> None:
        children, parents, waiting = self.graph.children, self.graph.parents, [start]
        for node in waiting:
            if node not in walked:
                walked[node] = -1 - start
                waiting += children[node]
                waiting += parents[node]

    def candidates(self, edit: Edit, ends: set[int], changed: Mapping[int, Window]) -> dict[int, frozenset[int]]:
        """The forks on offer to each division that the edit, now made, may have touched."""
        touched = {self.label[end] for end in ends}
        numbers = {number for tree in touched for number in self.windows_in.get(tree, ())}.union(changed)
        if not numbers:
            return {}
        walked: dict[int, int] = {}
        for loose_end in [end for edge in edit.cut for end in edge][1:]:
            self._walk(loose_end, walked)
        # An edit's new edges all hang together, so the trees that they join become one.
        joined = {self.label[end] for edge in edit.joined for end in edge if end not in walked}
        merged = dict.fromkeys(joined, min(joined, default=0))

        def tree_of(node: int) -> int:
            return walked[node] if node in walked else merged.get(self.label[node], self.label[node])

        found: dict[int, list[int]] = {tree: [] for tree in touched.union(walked.values())}
        for node in ends.union(*[self.forks_in[tree] for tree in touched]):
            if len(self.graph.children[node]) == 2:
                found[tree_of(node)].append(node)
        forks_in, offers = {tree: frozenset(forks) for tree, forks in found.items()}, {}
        for number in numbers:
            if number in self.home and number not in changed and walked.keys().isdisjoint(self.nodes[number]):
                offers[number] = forks_in[merged.get(self.home[number], self.home[number])]
                continue
            window = changed.get(number, self.windows[number])
            shared = set(map(tree_of, window.parent_side))
            for side in window.daughter_sides:
                shared.intersection_update(map(tree_of, side))
            offers[number] = _NO_FORKS.union(*[forks_in.get(tree, self.forks_in[tree]) for tree in shared])
        return offers


# %% [markdown]
# ## The recount
#
# The counts before any edit are stored by node, so that those of a few nodes can be counted again and compared.


# %%
#| exporti
class _LocalCounts:
    """A video's counts by node, and what they come to around some nodes of the edited graph."""

    def __init__(self, pred: Lineage, truth: Lineage, reach_um: float, rules: Rules) -> None:
        self.base = base = audit(pred, truth, reach_um, rules)
        self.reach_um, self.rules, self.counts = reach_um, rules, base.counts
        self.graph, self.rematcher = _Graph(base.pred, base.match.tolist()), Rematcher(base, reach_um, rules)
        self.true_children, self.true_parents = children_and_parents(base.truth.edges, len(truth))
        self.true_from, self.false_from = (
            np.bincount(base.pred.edges[fate, 0], minlength=len(pred) + 1).tolist()
            for fate in (base.true_edges, base.false_edges)
        )
        self.windows = base.divisions.windows
        self.pairing = _Pairing(base.divisions.candidates, base.divisions.paired.tolist(), len(pred) + 1)
        self.windows_from = _index(window.parent_side for window in self.windows)
        self.trees = _Trees(base, self.graph)

    def _edges(self, sources: set[int]) -> tuple[int, int]:
        """The change in true and in false edges from these nodes."""
        graph, true, false = self.graph, 0, 0
        for source in sources:
            counted, expected = graph.children[source], self.true_children[graph.match[source]]
            if self.rules == "local":
                counted = [child for child in counted if graph.frames[child] == graph.frames[source] + 1][:2]
            for child in counted:
                if (cell := int(graph.match[child])) in expected:
                    true += 1
                elif expected or self.true_parents[cell]:
                    false += 1
            true, false = true - self.true_from[source], false - self.false_from[source]
        return true, false

    def _is_judged(self, node: int) -> bool:
        return len(self.graph.children[node]) > 1 and bool(self.true_children[self.graph.match[node]])

    def _is_invalid(self, node: int) -> bool:
        graph = self.graph
        is_fork = len(graph.children[node]) > 1
        return is_fork and is_invalid(node, graph.parent_counts, self.base.truth, graph.match, graph.children)

    def _local_divisions(self, forks: set[int], ends: set[int], changed: Mapping[int, Window]) -> tuple[int, int]:
        """The change in paired divisions and in liable forks."""
        children = self.graph.children
        for number, window in changed.items():
            forks = forks | nominated_forks(window, children) | nominated_forks(self.windows[number], children)
        if not forks and not changed:
            return 0, 0
        numbers = {n for node in self.graph.with_parents(forks) | ends for n in self.windows_from.get(node, ())}
        nominated, offers = set(), {}
        for number in numbers.union(changed):
            window = changed.get(number, self.windows[number])
            named = nominated_forks(window, children)
            offers[number] = frozenset(
                fork for fork in named if qualifies(fork, window, children) and not self._is_invalid(fork)
            )
            nominated |= named
        liable = sum(fork in nominated or self._is_judged(fork) or self._is_invalid(fork) for fork in forks)
        return self.pairing.gained(offers), liable - len(forks & self.base.divisions.liable)


# %% [markdown]
# `change` makes the edit, counts the touched nodes again, subtracts what was stored for them, and
# undoes the edit. Truth is fixed, so each hit gained is a miss lost. Where the matching cannot be settled locally, the whole video
# is scored afresh: that is slow, but the answer stays exact.


# %%
#| exporti
class Recounter(_LocalCounts):
    """The change that any one edit makes to the six counts of a video."""

    def change(self, edit: Edit) -> tuple[int, ...]:
        rematch = _UNCHANGED if edit.node is None and edit.dropped is None else self.rematcher.after(edit)
        ends = {end for edge in (*edit.cut, *edit.joined) for end in edge}
        if rematch is None or not self.rematcher.near_twins.isdisjoint([*ends, edit.dropped]):
            afresh = audit(edited(self.base.pred, [edit]), self.base.truth, self.reach_um, self.rules).counts
            return tuple(after - before for after, before in zip(afresh, self.counts, strict=True))
        if edit.node:
            row = {end: len(self.base.pred) if end == NEW else end for end in ends}
            edit, ends = edit._replace(joined=[(row[a], row[b]) for a, b in edit.joined]), set(row.values())
        graph, touched = self.graph, ends.union(rematch.matches)
        sources = graph.with_parents(touched)
        near = graph.with_parents(sources)
        forks = {node for node in near if len(graph.children[node]) > 1}
        graph.make(edit, touched, rematch)
        try:
            true, false = self._edges(sources if rematch.matches else ends)
            forks |= {node for node in ends if len(graph.children[node]) > 1}
            if self.rules == "local":
                found, liable = self._local_divisions(forks, ends, rematch.windows)
            else:
                found = self.pairing.gained(self.trees.candidates(edit, ends, rematch.windows))
                liable = sum(map(self._is_judged, forks)) - len(forks & self.base.divisions.liable)
        finally:
            graph.undo()
        false_forks = max(0, len(self.base.divisions.liable) + liable - self.counts[3] - found)
        return true, false, -true, found, false_forks - self.counts[4], -found


# %% [markdown]
# Joining the lost daughter turns a missed edge and a missed division into hits. Joining a stranger makes a false edge and a false fork.

# %%
from cellmri.cells.metric import COUNTS

truth = sketch("0:20 1:20 2:10", "1:20 2:30")
recounter = Recounter(sketch("0:20 1:20 2:10", "2:30", "2:60"), truth, 7.0, "local")
assert recounter.change(Edit(joined=[(1, 3)])) == (1, 0, -1, 1, 0, -1)
assert recounter.change(Edit(joined=[(1, 4)])) == (0, 1, 0, 0, 1, 0)
dict(zip(COUNTS, recounter.change(Edit(joined=[(1, 3)])), strict=True))
