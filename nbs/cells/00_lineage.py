# %% [markdown]
# # Lineages
#
# A *node* is one cell in one frame. An *edge* leads from a node to the same cell later on, or to one of its *daughters*. A node with two
# children is a *fork*, and the whole graph is a *lineage*.
#
# We keep it as a few arrays, because every later step is arithmetic over all nodes or all edges. Positions are always z, y, x in
# micrometres, with z = 0 in a 2D movie. Edges hold row numbers; ids exist for the files.

# %%
#| default_exp cells.lineage

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from itertools import pairwise
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cellmri.base.errors import InputError, first_few
from cellmri.base.figures import PALETTE

if TYPE_CHECKING:
    import networkx as nx

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Voxel = tuple[float, float, float]

# %% [markdown]
# Other people's trackers produce merges, third children and edges that skip frames, and we must be able to score them. So a `Lineage` refuses
# only what no reading could make sense of.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Lineage:
    """Nodes (`ids`, `frames`, `positions` in µm as z, y, x) and `edges` as (parent, child) row numbers.

    `voxel_um` is the movie's voxel, where known. `estimated_nodes` is how many nodes a complete annotation would have.
    `node_data` and `edge_data` hold further columns, one value for each node or edge.
    `origin_um` is where the movie's first voxel lies, in these same coordinates, and `interval_s` the time between frames, where known.
    The `unit` is "pixel" for a movie that was tracked without a calibration; then every µm here is a pixel.
    """

    ids: Ints
    frames: Ints
    positions: Floats
    edges: Ints
    voxel_um: Voxel | None = None
    estimated_nodes: float | None = None
    node_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    edge_data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    origin_um: Voxel | None = None
    unit: str = "micrometer"
    interval_s: float | None = None

    @classmethod
    def from_ids(cls, ids: ArrayLike, frames: ArrayLike, positions: ArrayLike, edges: ArrayLike) -> "Lineage":
        """A checked lineage from (N, 2) or (N, 3) positions and (parent id, child id) pairs."""
        index, pairs = pd.Index(np.asarray(ids, dtype=np.int64)), np.asarray(edges, dtype=np.int64).reshape(-1, 2)
        if index.has_duplicates:
            raise InputError(
                f"The node id {first_few(index[index.duplicated()].unique())} is repeated. Give each node its own."
            )
        rows = index.get_indexer(pairs.ravel()).reshape(-1, 2).astype(np.int64)
        if (rows < 0).any():
            raise InputError(
                f"An edge refers to the absent node {first_few(np.unique(pairs[rows < 0]))}. Add it, or remove the edge."
            )
        lineage = cls(index.to_numpy(copy=True), np.asarray(frames, dtype=np.int64), as_zyx(positions), rows)
        _check(lineage)
        return lineage

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} nodes in {len(np.unique(self.frames))} frames, {len(self.edges):,} edges"
        return f"Lineage({sizes}, {np.count_nonzero(self.child_counts >= 2):,} divisions)"

    def _repr_html_(self) -> str:
        return lineage_html(self)

    @cached_property
    def child_counts(self) -> Ints:
        return np.bincount(self.edges[:, 0], minlength=len(self))

    @cached_property
    def parent_counts(self) -> Ints:
        return np.bincount(self.edges[:, 1], minlength=len(self))

    @cached_property
    def parents(self) -> Ints:
        """The row of each node's (first) parent, or -1."""
        parents = np.full(len(self), -1)
        parents[self.edges[::-1, 1]] = self.edges[::-1, 0]
        return parents

    @cached_property
    def components(self) -> Ints:
        """A number for each node, shared by all the nodes of its family tree."""
        return np.asarray(connected_components(_adjacency(self), directed=False)[1], dtype=np.int64)

    def keep_nodes(self, keep: Flags) -> "Lineage":
        """Only the flagged nodes, and the edges among them."""
        rest = self.keep_edges(keep[self.edges[:, 0]] & keep[self.edges[:, 1]])
        nodes = replace(rest, ids=self.ids[keep], frames=self.frames[keep], positions=self.positions[keep])
        data = {name: values[keep] for name, values in self.node_data.items()}
        return replace(nodes, edges=(np.cumsum(keep) - 1)[rest.edges], node_data=data)

    def keep_edges(self, keep: Flags | Ints) -> "Lineage":
        """All nodes, and only the flagged or listed edges."""
        return replace(
            self, edges=self.edges[keep], edge_data={name: values[keep] for name, values in self.edge_data.items()}
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each node: `id, t, z, y, x, parent`, its `node_data`, and the `edge_data` of the link to it as `link_...`."""
        return _as_frame(self)

    def to_networkx(self) -> "nx.DiGraph":
        """A graph over node ids, with `t`, `z`, `y`, `x` and `node_data` on each node, and `edge_data` on each edge."""
        return _as_graph(self)


# %% [markdown]
# Most people want it as a table, and some as a graph. A table has one `parent` column, so of two parents it shows the first.


# %%
#| exporti
def _as_frame(lineage: Lineage) -> pd.DataFrame:
    z, y, x = lineage.positions.T
    parents = np.where(lineage.parents < 0, -1, lineage.ids[lineage.parents])
    table = pd.DataFrame({"id": lineage.ids, "t": lineage.frames, "z": z, "y": y, "x": x, "parent": parents})
    table = table.assign(**{name: values for name, values in lineage.node_data.items() if name not in table})
    for name, values in lineage.edge_data.items():
        table[f"link_{name}"] = pd.Series(values).groupby(lineage.edges[:, 1]).first()
    return table.assign(unit=lineage.unit) if lineage.voxel_um or lineage.unit == "pixel" else table


def _as_graph(lineage: Lineage) -> "nx.DiGraph":
    import networkx as nx

    graph, ids = nx.DiGraph(unit=lineage.unit), lineage.ids.tolist()
    for node, t, (z, y, x) in zip(ids, lineage.frames.tolist(), lineage.positions.tolist(), strict=True):
        graph.add_node(node, t=t, z=z, y=y, x=x)
    graph.add_edges_from(edges := list(map(tuple, lineage.ids[lineage.edges].tolist())))
    for name, values in lineage.node_data.items():
        nx.set_node_attributes(graph, dict(zip(ids, values.tolist(), strict=True)), name)
    for name, values in lineage.edge_data.items():
        nx.set_edge_attributes(graph, dict(zip(edges, values.tolist(), strict=True)), name)
    return graph


# %% [markdown]
# What is refused is a repeated id, an edge to an absent node, a coordinate that is not finite, and a cycle. Edges that all lead forward in time cannot
# loop, so the search for cycles runs only when some edge does not.


# %%
#| exporti
def as_zyx(positions: ArrayLike) -> Floats:
    """(N, 3) positions from (N, 3), (N, 2) or none at all."""
    given = np.asarray(positions, dtype=np.float64)
    if given.size and (given.ndim != 2 or given.shape[1] not in (2, 3)):
        raise InputError(f"Positions must have the shape (N, 3) for z, y, x or (N, 2) for y, x, not {given.shape}.")
    return np.pad(given, ((0, 0), (3 - given.shape[1], 0))) if given.size else np.zeros((0, 3))


def forward_in_time(ids: ArrayLike, frames: ArrayLike, edges: ArrayLike) -> Ints:
    """Pairs of ids from a graph that has no direction, each with its earlier node first."""
    pairs, time = np.asarray(edges, dtype=np.int64).reshape(-1, 2), pd.Series(frames, np.asarray(ids, dtype=np.int64))
    ends = time[~time.index.duplicated()].reindex(pairs.ravel()).to_numpy().reshape(-1, 2)
    return np.where(ends[:, :1] > ends[:, 1:], pairs[:, ::-1], pairs)


def detected_nodes(lineage: Lineage) -> Flags:
    """The nodes whose `status`, if they have one, is not `interpolated`."""
    return np.asarray(lineage.node_data.get("status", np.full(len(lineage), "")) != "interpolated")


def _adjacency(lineage: Lineage) -> csr_array:
    return csr_array((np.ones(len(lineage.edges)), tuple(lineage.edges.T)), shape=(len(lineage), len(lineage)))


def _check(lineage: Lineage) -> None:
    if not len(lineage.frames) == len(lineage.positions) == len(lineage):
        raise InputError("A lineage needs one frame and one position for each id.")
    if len(lost := lineage.ids[~np.isfinite(lineage.positions).all(axis=1)]):
        raise InputError(f"Node {first_few(lost)} has a coordinate that is NaN or infinite. Correct or remove it.")
    sources, targets = lineage.edges.T
    if (lineage.frames[targets] <= lineage.frames[sources]).any():  # Edges that all lead forward cannot loop.
        ring = connected_components(_adjacency(lineage), connection="strong")[1]
        if len(looping := np.unique(lineage.ids[sources[ring[sources] == ring[targets]]])):
            raise InputError(
                f"Node {first_few(looping)} is its own ancestor: the edges form a cycle. Remove one of them."
            )


# %% [markdown]
# ## Lineages from a sketch
#
# Examples and tests need many tiny lineages. `sketch` draws them from paths: each node is written `frame:x`, and two paths that
# mention the same node share it.


# %%
#| exporti
def sketch(*paths: str) -> Lineage:
    """A lineage along the x axis from paths such as "0:10 1:10 2:4"."""
    ids = {name: number for number, name in enumerate(dict.fromkeys(" ".join(paths).split()))}
    edges = [(ids[parent], ids[child]) for path in paths for parent, child in pairwise(path.split())]
    places = [name.split(":") for name in ids]
    return Lineage.from_ids(list(ids.values()), [int(t) for t, _ in places], [(0, float(x)) for _, x in places], edges)


# %% [markdown]
# A cell at x = 20 divides after frame 1, and a second cell stays at x = 60. Cutting away the first two frames leaves the two daughters, unrelated.

# %%
import networkx as nx

family = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30", "0:60 1:60")
assert family.child_counts.tolist() == [1, 2, 1, 0, 1, 0, 1, 0]
assert len(set(family.components)) == 2 and nx.is_forest(family.to_networkx())
assert len(family.keep_nodes(family.frames >= 2).edges) == 2
family.to_frame()

# %% [markdown]
# ## Frames and tracks
#
# Work that goes frame by frame looks up each frame's rows. A *track* is one cell from its birth to its division: it carries on along an edge that is the only
# way out of one node and the only way into the next.


# %%
#| exporti
def rows_by_frame(frames: Ints) -> dict[int, Ints]:
    """The rows of each frame that has any, in time order."""
    order = np.argsort(frames, kind="stable")
    present, starts = np.unique(frames[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=False))


def tracks_of(lineage: Lineage, across_gaps: bool = True) -> tuple[Ints, dict[int, list[int]]]:
    """Each node's track, numbered from 1, and the parent tracks of those that have any."""
    sources, targets = lineage.edges.T
    steps = lineage.frames[targets] - lineage.frames[sources]
    if len(backward := lineage.ids[targets[steps < 1]]):
        raise InputError(f"Node {first_few(backward)} is no later than its parent, so it fits no track. Correct it.")
    onward = (lineage.child_counts[sources] == 1) & (lineage.parent_counts[targets] == 1) & (across_gaps | (steps == 1))
    tracks = lineage.keep_edges(onward).components + 1
    parents: dict[int, list[int]] = {}
    for mother, daughter in np.unique(tracks[lineage.edges[~onward]], axis=0).tolist():
        parents.setdefault(daughter, []).append(mother)
    return tracks, parents


# %%
family = sketch("0:20 1:20 2:10 4:10", "1:20 2:30")
tracks, parents = tracks_of(family)
assert tracks.tolist() == [1, 1, 2, 2, 3] and parents == {2: [1], 3: [1]}
assert tracks_of(family, across_gaps=False)[1] == {2: [1], 3: [2], 4: [1]}

# %% [markdown]
# ## Micrometres
#
# Light-sheet voxels are often four or five times deeper than they are wide. A tracker that measures distance in voxels therefore links
# the wrong cells, without any sign of trouble. So inside cellmri everything is in micrometres, and a size comes from the file or from the
# user, never from a guess. Files spell their units in many ways.

# %%
#| exporti
_SPELLINGS = {
    1e-4: ("angstrom", "å"),
    1e-3: ("nm", "nanometer", "nanometre"),
    1.0: ("um", "μm", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1e3: ("mm", "millimeter", "millimetre"),
    1e4: ("cm", "centimeter", "centimetre"),
    1e6: ("m", "meter", "metre"),
}


# %%
#| exporti
def micrometres_in(unit: str | None) -> float | None:
    """How many µm make one `unit`; None for pixels, for a printer's inches, and for anything that is not a length."""
    name = (unit or "").strip().casefold().removesuffix("s")
    return next((size for size, names in _SPELLINGS.items() if name in names), None)


def seconds_in(unit: str | None) -> float | None:
    lengths = {
        1e-3: ("m", "msec", "millisecond"),
        1.0: ("", "sec", "second"),
        60.0: ("min", "minute"),
        3600.0: ("h", "hr", "hour"),
    }
    name = (unit or "unstated").strip().casefold().removesuffix("s")
    return next((length for length, names in lengths.items() if name in names), None)


def checked_voxel(sizes: Sequence[float]) -> Voxel:
    """A voxel as z, y, x, from three sizes or from the two of a pixel."""
    if len(sizes) not in (2, 3) or not all(isfinite(size) and size > 0 for size in sizes):
        raise InputError(f"A voxel size is three positive numbers in µm (Z Y X), not {' '.join(map(str, sizes))}.")
    z, y, x = (1.0, *sizes)[-3:]
    return float(z), float(y), float(x)


def missing_voxel(path: str | Path, why: str) -> InputError:
    return InputError(f"{path} has no voxel size: {why}. Give it in µm with --voxel Z Y X (in 2D, any Z will do).")


def length_symbol(unit: str) -> str:
    return "px" if unit == "pixel" else "µm"


# %% [markdown]
# The micro sign and the Greek letter look alike, and ImageJ writes the former as an escape code.

# %%
assert [micrometres_in(unit) for unit in ("µm", "μm", r"\u00B5m", "Microns", "nm")] == [1, 1, 1, 1, 0.001]
assert micrometres_in("pixel") is None and micrometres_in("inch") is None
assert [seconds_in(unit) for unit in ("ms", "s", "Minutes", "frame", None)] == [0.001, 1, 60, None, None]
assert checked_voxel([0.5, 0.5]) == (1, 0.5, 0.5)

# %% [markdown]
# ## How a lineage shows itself
#
# In a notebook, the value of a cell should answer the first question that one would ask of it. For a lineage that is its shape: do cells
# last, and do they divide at a believable pace? We draw its largest trees as SVG, which takes milliseconds and stays sharp at any size.

# %%
#| exporti


_TREES, _MOST_NODES, _WIDTH, _HEIGHT = 16, 50_000, 520, 120

# %% [markdown]
# Leaves stand side by side in the order of a walk through each tree, and a mother stands midway between her daughters.


# %%
#| exporti
def tree_columns(lineage: Lineage) -> Floats:
    leaves, start = (lineage.child_counts == 0).astype(float), np.zeros(len(lineage))
    by_frame = list(rows_by_frame(lineage.frames).values())
    for rows in reversed(by_frame):
        rows = rows[lineage.parents[rows] >= 0]
        np.add.at(leaves, lineage.parents[rows], leaves[rows])
    # By parent: the columns that its children have used so far. Roots share the parent -1.
    taken: dict[int, float] = {}
    for row in np.argsort(lineage.frames, kind="stable").tolist():
        parent = int(lineage.parents[row])
        start[row] = taken.get(parent, start[parent] if parent >= 0 else 0.0)
        taken[parent] = start[row] + leaves[row] + (parent < 0)
    return np.asarray(start + leaves / 2)


# %%
#| exporti
def _trees_svg(lineage: Lineage) -> str:
    """Time runs down. The edges of a track that neither divides nor ends are drawn as one line."""
    columns = tree_columns(lineage)
    x = 30 + columns * _WIDTH / (columns.max() + 0.5)
    first, last = lineage.frames.min(), lineage.frames.max()
    y = 8 + (lineage.frames - first) * _HEIGHT / max(last - first, 1)
    runs: dict[tuple[int, int], float] = {}
    strokes = dict.fromkeys(lineage.components.tolist(), "")
    for parent, child in lineage.edges[np.argsort(lineage.frames[lineage.edges[:, 0]], kind="stable")].tolist():
        tree, top = lineage.components[child], runs.pop((parent, round(x[child])), y[parent])
        if lineage.child_counts[parent] > 1:
            strokes[tree] += f"M{x[parent]:.0f} {y[parent]:.0f}H{x[child]:.0f}"
        if lineage.child_counts[child] == 1:
            runs[child, round(x[child])] = top
        else:
            strokes[tree] += f"M{x[child]:.0f} {top:.0f}V{y[child]:.0f}"
    paths = "".join(
        f'<path d="{d}" fill="none" stroke="{PALETTE[tree % len(PALETTE)]}"/>' for tree, d in strokes.items()
    )
    ticks = "".join(
        f'<text x="0" y="{at}" font-size="11" fill="grey">{t}</text>' for t, at in ((first, 12), (last, _HEIGHT + 10))
    )
    return f'<svg width="{_WIDTH + 40}" height="{_HEIGHT + 16}" stroke-width="1.5" role="img">{paths}{ticks}</svg>'


def lineage_html(lineage: Lineage) -> str:
    title = f"<p><strong>{escape(repr(lineage))}</strong>"
    if not len(lineage.edges):
        return f"{title}</p>"
    sizes = np.bincount(lineage.components)
    largest = np.argsort(-sizes, kind="stable")[:_TREES]
    largest = largest[(np.cumsum(sizes[largest]) <= _MOST_NODES) & (sizes[largest] > 1)]
    depth, height, width = np.ptp(lineage.positions, axis=0)
    facts = f"Family trees: {len(sizes):,}, within {depth:.0f} × {height:.0f} × {width:.0f} {length_symbol(lineage.unit)} (z, y, x)."
    if not len(largest):
        return f"{title}<br>{facts}</p>"
    picture = _trees_svg(lineage.keep_nodes(np.isin(lineage.components, largest)))
    return f"{title}<br>{facts} The largest, by frame:</p>{picture}"


# %% [markdown]
# Here is the **real** lineage that these chapters carry: a *C. elegans* embryo from 4 to 168 cells (Cao, Wong, Zhao and Yan 2019). Each of the four founder
# cells has its tree, and cousins divide almost in step.

# %%
from cellmri.base.datasets import find_dataset

shown = sketch("0:20 1:20 2:20 3:10 4:10", "2:20 3:30 4:30", "1:60 2:60 3:60")
assert lineage_html(shown).count("V") == 4  # A mother, two daughters and a bystander.
if worm := find_dataset("worm"):
    nodes = pd.read_csv(worm / "truth.csv")
    links = nodes.loc[nodes["parent"] >= 0, ["parent", "id"]]
    shown = Lineage.from_ids(nodes["id"], nodes["t"], nodes[["z", "y", "x"]], links)
shown
