# %% [markdown]
# # Tools for changing a lineage
#
# Repairs and policies all do the same three things: look for partners a frame or two ahead, choose among them one to one, and return a
# new lineage. None of them changes its input, and columns that the user's own tracker wrote stay with the nodes and edges that survive.

# %%
#| default_exp cells.repair.edits

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.tables import integers, numbers, read_table
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.matching.dense import edge_keys
from cellmri.cells.matching.divisions import Lookup
from cellmri.cells.matching.nodes import Pairs, assign, nearby_pairs
from cellmri.cells.metric import without_repeats

Center = Callable[[Ints, Floats], Floats]
"""How much the image looks like a cell's centre, from 0 to 1, at some frames and (z, y, x) positions in µm."""

# %% [markdown]
# ## Looking ahead
#
# Finding pairs within reach, and the largest and then cheapest one-to-one choice among them, is what the score's matching already does.
# By reusing it we also inherit its promise that ties are broken by geometry and never by id.


# %%
#| exporti
def lengths(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.norm(vectors, axis=-1), dtype=np.float64)


def spans(lineage: Lineage, pairs: Ints) -> Floats:
    """The distance in µm within each pair of rows."""
    return lengths(lineage.positions[pairs[:, 1]] - lineage.positions[pairs[:, 0]])


def pairs_ahead(lineage: Lineage, sources: Flags, targets: Flags, frames: int, reach_um: float) -> Ints:
    """(source, target) rows, where the target is `frames` later and within reach. In time order."""
    early, late = lineage.keep_nodes(sources), lineage.keep_nodes(targets)
    found = nearby_pairs(replace(early, frames=early.frames + frames), late, reach_um)
    return np.column_stack([np.flatnonzero(sources)[found.pred], np.flatnonzero(targets)[found.truth]])


def cheapest_pairing(pairs: Ints, costs: Floats) -> Ints:
    """As many pairs as can be had one to one and, among such choices, the cheapest. Cheapest first."""
    if not len(pairs):
        return pairs
    chosen = assign(Pairs(pairs[:, 0], pairs[:, 1], (costs.max() - costs) / (np.ptp(costs) + 1)))
    return pairs[chosen][np.argsort(costs[chosen], kind="stable")]


def cell_spacing_um(lineage: Lineage) -> float | None:
    """The median distance from a cell to its nearest neighbour; None if no frame has two cells."""
    crowds = [lineage.positions[rows] for rows in rows_by_frame(lineage.frames).values() if len(rows) > 1]
    nearest = [KDTree(crowd).query(crowd, k=2)[0][:, 1] for crowd in crowds]
    return (float(np.median(np.concatenate(nearest))) or None) if nearest else None


# %% [markdown]
# The cell at 0 would like the one at 1. But that would leave the cell at 3 with nothing in reach.

# %%
from cellmri.cells.lineage import sketch

loose = sketch("0:0", "0:3", "1:1", "1:-2")
near = pairs_ahead(loose, loose.frames == 0, loose.frames == 1, frames=1, reach_um=4)
assert len(near) == 3 and sorted(cheapest_pairing(near, spans(loose, near)).tolist()) == [[0, 3], [1, 2]]

# %% [markdown]
# ## New edges and nodes
#
# What is new has no value in the existing columns: NaN where the column can hold it, and otherwise zero or empty text.


# %%
#| exporti
def rows_in(known: Ints, wanted: Ints) -> Ints:
    """Where each wanted value first appears among the known ones, or -1."""
    values, first = np.unique(known, return_index=True)
    found: Ints = np.append(first, -1)[pd.Index(values).get_indexer(wanted)]
    return found


def _taken(values: NDArray[Any], rows: Ints) -> NDArray[Any]:
    """Those rows of a column, and a blank for -1."""
    blank = np.zeros((1, *values.shape[1:]), dtype=values.dtype)
    return np.concatenate([values, blank + np.nan if values.dtype.kind == "f" else blank])[rows]


def with_edges(lineage: Lineage, edges: Ints) -> Lineage:
    """The same nodes with these edges, as rows."""
    old = rows_in(edge_keys(lineage.edges, len(lineage)), edge_keys(edges, len(lineage)))
    data = {name: _taken(values, old) for name, values in lineage.edge_data.items()}
    return replace(lineage, edges=edges, edge_data=data)


def with_nodes(lineage: Lineage, ids: Ints, frames: Ints, positions: Floats, status: str = "interpolated") -> Lineage:
    """The same edges, and more nodes after the old ones. They get this `status`, if the lineage keeps one."""
    old = np.concatenate([np.arange(len(lineage)), np.full(len(ids), -1)])
    data = {name: _taken(values, old) for name, values in lineage.node_data.items()}
    if "status" in data:
        data["status"] = np.where(old < 0, status, data["status"])
    return replace(
        lineage,
        ids=np.concatenate([lineage.ids, ids]),
        frames=np.concatenate([lineage.frames, frames]),
        positions=np.concatenate([lineage.positions, positions]),
        node_data=data,
    )


def unused_ids(count: int, *lineages: Lineage | None) -> Ints:
    """The smallest ids, above all that are in use if there is room, that none of these lineages has."""
    used = np.concatenate([lineage.ids for lineage in lineages if lineage is not None])
    start = int(used.max(initial=-1)) + 1
    return start + np.arange(count) if start < 2**62 else np.setdiff1d(np.arange(len(used) + count), used)[:count]


# %% [markdown]
# ## Candidates
#
# A tracker's *candidates* are everything that it considered, as one more `Lineage`: each detection is a node with a `score`, and each possible
# link an edge with a `probability`. The tracker's result keeps the ids of the detections that it used, which is how later stages find that evidence
# again. Another tracker's output comes without candidates. Then its own links are the only evidence, and count as certain unless it says otherwise.


# %%
#| exporti
def link_probabilities(lineage: Lineage, pairs: Ints, candidates: Lineage | None) -> Floats:
    """The probability of a link within each pair of rows; 0 for a link that was never considered."""
    source = lineage if candidates is None else candidates
    ends = rows_in(source.ids, lineage.ids)[pairs]
    keys = np.where((ends >= 0).all(axis=1), edge_keys(ends, len(source)), -1)
    known = np.asarray(source.edge_data.get("probability", np.ones(len(source.edges))), dtype=np.float64)
    chances: Floats = _taken(known, rows_in(edge_keys(source.edges, len(source)), keys))
    return np.nan_to_num(chances)


def with_spare_detections(lineage: Lineage, candidates: Lineage | None) -> Lineage:
    """The lineage, and after it each detection that it left out, as an isolated node."""
    if candidates is None:
        return lineage
    spare = ~np.isin(candidates.ids, lineage.ids)
    both = with_nodes(lineage, candidates.ids[spare], candidates.frames[spare], candidates.positions[spare], "detected")
    for name in both.node_data.keys() & candidates.node_data.keys():
        both.node_data[name][len(lineage) :] = candidates.node_data[name][spare]
    return both


# %%
candidates = replace(sketch("0:0 1:1", "0:0 1:5"), edge_data={"probability": np.array([0.8, 0.2])})
chosen = candidates.keep_nodes(np.array([True, False, True]))
assert link_probabilities(chosen, np.array([[0, 1], [1, 0]]), candidates).tolist() == [0.2, 0]
assert with_spare_detections(chosen, candidates).ids.tolist() == [0, 2, 1]
assert np.isnan(with_edges(candidates, np.array([[0, 2], [1, 2]])).edge_data["probability"]).tolist() == [False, True]

# %% [markdown]
# A node that a repair invents says so, and is then left out of measured speeds.

# %%
seen = replace(sketch("0:0"), node_data={"status": np.array(["detected"])})
assert with_nodes(seen, np.array([7]), np.array([1]), np.zeros((1, 3))).node_data["status"].tolist() == [
    "detected",
    "interpolated",
]

# %% [markdown]
# ## Edits
#
# An *edit* is one structural change to a lineage, written as a row of a table. Nodes are named by their ids, and a cell that a kind does not
# use is empty or -1.
#
# | `kind` | Columns | What it does |
# |---|---|---|
# | `add_edge`, `remove_edge` | `source`, `target` | Adds or removes that edge. |
# | `redirect` | `source`, `target`, `other` | The edge from `source` to `other` leads to `target` instead. An only child need not be named. |
# | `fork` | `source`, `target` | A node with one child gets a second. |
# | `bridge_fork` | `source`, `target`, `other`, `z`, `y`, `x` | A fork into `target` and `other` (or the only child), through a new node if need be. |
# | `add_node` | `t`, `z`, `y`, `x`, `source`, `target` | A new node, linked from `source` and to `target` if they are given. |
# | `remove_node` | `source` | Removes the node and its edges. |
#
# Positions are in µm. With several videos, a `video` column says which each row is for.

# %%
#| exporti
KINDS = ("add_edge", "remove_edge", "redirect", "fork", "bridge_fork", "add_node", "remove_node")
NEW = -1  # In an edge, the node that the edit adds.
Edge = tuple[int, int]

# %% [markdown]
# ## What a row comes to
#
# Every kind comes down to the same few things: edges cut, edges joined, and at most one node added or dropped.


# %%
#| exporti
class Edit(NamedTuple):
    """In row numbers. `node` is the frame and position of a new node."""

    cut: Sequence[Edge] = ()
    joined: Sequence[Edge] = ()
    node: tuple[int, Floats] | None = None
    dropped: int | None = None


class Relatives(dict[int, list[int]]):
    """The children or parents of each node, in the order of the edges. Only the lists that are asked for are made."""

    def __init__(self, edges: Ints, nodes: int) -> None:
        self._all = Lookup(edges[:, 0], edges[:, 1], nodes)

    def __missing__(self, node: int) -> list[int]:
        self[node] = found = self._all[node] if node >= 0 else []
        return found


def children_and_parents(edges: Ints, nodes: int) -> tuple[Relatives, Relatives]:
    return Relatives(edges, nodes), Relatives(edges[:, ::-1], nodes)


# %% [markdown]
# Each row is read against the lineage as it stands. A row that makes no sense there, such as cutting an edge that does not exist, is refused with what
# to change. Guessing at its meaning would score an edit that nobody proposed.


# %%
#| exporti
class _Interpreter:
    """Turns rows into edits of one lineage, and refuses those that make no sense there."""

    def __init__(self, lineage: Lineage) -> None:
        self.frames: list[int] = lineage.frames.tolist()
        self.positions = lineage.positions
        self.children, self.parents = children_and_parents(lineage.edges, len(lineage))

    def edit(self, kind: str, source: int, target: int, other: int, t: float, place: Floats) -> Edit:
        if kind not in KINDS:
            raise InputError(f"there is no kind '{kind}'. {did_you_mean(kind, KINDS)}")
        if kind == "add_node":
            return self._add_node(source, target, t, place)
        if source < 0 or (target < 0 and kind != "remove_node"):
            raise InputError(f"{kind} needs a {'source' if source < 0 else 'target'}. Fill it in.")
        children = self.children[source]
        if kind == "remove_node":
            cut = [(source, child) for child in children] + [(parent, source) for parent in self.parents[source]]
            return Edit(cut, dropped=source)
        if kind == "add_edge":
            return Edit(joined=[self._absent(source, target)])
        if kind == "remove_edge":
            return Edit([self._present(source, target)])
        if (other < 0 or kind == "fork") and len(children) != 1:
            remedy = "Use add_edge or bridge_fork" if kind == "fork" else "Name a node as `other`"
            raise InputError(f"the source has {len(children)} children, not one. {remedy}.")
        other = children[0] if other < 0 else other
        if kind == "redirect":
            old = self._present(source, other)
            return Edit() if other == target else Edit([old], [self._absent(source, target)])
        if kind == "fork":
            return Edit(joined=[self._absent(source, target)])
        return self._bridge_fork(source, [other, target], place)

    def _present(self, source: int, target: int) -> Edge:
        if target not in self.children[source]:
            raise InputError("there is no such edge to change. Check the ids and their order.")
        return source, target

    def _absent(self, source: int, target: int) -> Edge:
        if target in self.children[source]:
            raise InputError("that edge exists already. Remove the row.")
        if self.frames[target] <= self.frames[source]:
            raise InputError("an edge must lead to a later frame. Check the ids and their order.")
        return source, target

    def _add_node(self, source: int, target: int, t: float, place: Floats) -> Edit:
        if not (t >= 0 and t % 1 == 0 and np.isfinite(place).all()):
            raise InputError("add_node needs a frame `t` and a position. Fill them in.")
        if (source >= 0 and self.frames[source] >= t) or (target >= 0 and self.frames[target] <= t):
            raise InputError("the new node must come after its source and before its target. Check `t`.")
        return Edit((), [(source, NEW)] * (source >= 0) + [(NEW, target)] * (target >= 0), (int(t), place))

    def _bridge_fork(self, mother: int, daughters: list[int], place: Floats) -> Edit:
        """A late daughter was already where she is found. If both are late, it is the mother that was missed."""
        delays = [self.frames[daughter] - self.frames[mother] for daughter in daughters]
        if not set(delays) <= {1, 2} or len(set(daughters)) < 2 or not set(self.children[mother]) <= set(daughters):
            raise InputError("a bridge needs two daughters within two frames, and no other child. Check the ids.")
        absent = [daughter for daughter in daughters if daughter not in self.children[mother]]
        late = [daughter for daughter in absent if self.frames[daughter] - self.frames[mother] == 2]
        direct = [(mother, daughter) for daughter in absent if daughter not in late]
        if not late:
            return Edit(joined=direct)
        if not np.isfinite(place).all():
            place = self.positions[late[0] if len(late) == 1 else mother]
        joined = [*direct, (mother, NEW), *((NEW, daughter) for daughter in late)]
        return Edit((), joined, (self.frames[mother] + 1, place))


# %%
#| exporti
def _node_rows(lineage: Lineage, edits: pd.DataFrame, column: str) -> list[int]:
    ids = edits[column].fillna(-1).to_numpy(dtype=np.int64) if column in edits else np.full(len(edits), -1)
    rows = np.where(ids == -1, -1, rows_in(lineage.ids, ids))
    if len(absent := np.unique(ids[(rows < 0) & (ids != -1)])):
        raise InputError(f"The edits name the node {first_few(absent)}, which is not in the lineage. Check the ids.")
    return list(rows.tolist())


def interpret(lineage: Lineage, edits: pd.DataFrame) -> list[Edit]:
    """Each row as an edit of `lineage`, which has no repeated edge."""
    if "kind" not in edits:
        raise InputError(f"A table of edits needs a column `kind`, with one of: {', '.join(KINDS)}.")
    nodes = [_node_rows(lineage, edits, column) for column in ("source", "target", "other")]
    places = edits.reindex(columns=list("tzyx")).to_numpy(dtype=float, copy=True)
    if not lineage.positions[:, 0].any():
        places[:, 1] = np.nan_to_num(places[:, 1])
    interpreter, found = _Interpreter(lineage), []
    try:
        for row in zip(edits["kind"].tolist(), *nodes, places[:, 0].tolist(), places[:, 1:], strict=True):
            found.append(interpreter.edit(*row))
    except InputError as error:
        raise InputError(f"The edit in row {edits.index[len(found)]} cannot be made: {error}") from None
    return found


# %% [markdown]
# ## Making edits
#
# All rows refer to the lineage as it was, so their order does not matter, and no edit can build on another. New edges come after the old.


# %%
#| exporti
def edited(lineage: Lineage, edits: Sequence[Edit], candidates: Lineage | None = None) -> Lineage:
    nodes: list[tuple[int, Floats]] = []
    joined: list[list[int]] = []
    for edit in edits:
        joined += [[len(lineage) + len(nodes) if end == NEW else end for end in edge] for edge in edit.joined]
        nodes += [edit.node] if edit.node else []
    frames, positions = np.array([t for t, _ in nodes], dtype=np.int64), np.reshape([at for _, at in nodes], (-1, 3))
    larger = with_nodes(lineage, unused_ids(len(nodes), lineage, candidates), frames, positions)
    cut = np.array([edge for edit in edits for edge in edit.cut], dtype=np.int64).reshape(-1, 2)
    kept = lineage.edges[~np.isin(edge_keys(lineage.edges, len(lineage)), edge_keys(cut, len(lineage)))]
    linked = with_edges(larger, np.concatenate([kept, np.array(joined, dtype=np.int64).reshape(-1, 2)]))
    dropped = [edit.dropped for edit in edits if edit.dropped is not None]
    return without_repeats(linked).keep_nodes(~np.isin(np.arange(len(linked)), dropped))


# %%
#| exporti
def apply_edits(lineage: Lineage, edits: pd.DataFrame, *, candidates: Lineage | None = None) -> Lineage:
    """The lineage with all the edits made. New nodes get ids that neither it nor its `candidates` use."""
    lineage = without_repeats(lineage)
    return edited(lineage, interpret(lineage, edits), candidates)


def read_edits(path: str | Path) -> pd.DataFrame:
    """A table of edits, indexed by its row numbers in the file."""
    table = read_table(path, ["kind"], ["video", "source", "target", "other", *"tzyx"])
    ids = {name: integers(table, name, blank=-1) for name in ("source", "target", "other") if name in table}
    places = {name: numbers(table, name, blank=True) for name in "tzyx" if name in table}
    return table.assign(kind=table["kind"].str.lower(), **ids, **places)


# %% [markdown]
# The second daughter, node 4, is first seen a frame late. One edit bridges the gap and makes the fork.

# %%
lineage = sketch("0:20 1:20 2:10 3:10", "3:30 4:30")
mended = apply_edits(lineage, pd.DataFrame([{"kind": "bridge_fork", "source": 1, "target": 4}]))
assert mended.child_counts[1] == 2 and (mended.frames[-1], mended.positions[-1, 2]) == (2, 30)
mended
