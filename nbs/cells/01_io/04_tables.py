# %% [markdown]
# # Lineages as tables
#
# Two layouts are in use. The **plain table** has a row for each node, `id,t,z,y,x,parent`, and is what people make by hand. The
# **submission** of the Kaggle competition holds many videos, with a row for each node and each edge, in whole voxels.

# %%
#| default_exp cells.io.tables

# %%
#| exporti
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.tables import integers, numbers, read_table, refuse_rows
from cellmri.cells.lineage import Floats, Ints, Lineage, Voxel, micrometres_in, missing_voxel

_MEASURED = re.compile(r"track|label|size|elongation|intensity(_[0-9]+)?")
SUBMISSION = ["id", "dataset", "row_type", "node_id", "t", "z", "y", "x", "source_id", "target_id"]


# %%
#| exporti
@contextmanager
def blamed_on(source: object) -> Iterator[None]:
    """Put a file's name in front of a complaint about its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def cell_table(source: str | Path | pd.DataFrame, optional: Sequence[str] = ()) -> pd.DataFrame:
    """A table of places, as text."""
    if not isinstance(source, str | PathLike | pd.DataFrame):
        raise InputError(f"Cells are given as a path or a DataFrame with t, y and x, not a {type(source).__name__}.")
    return read_table(source, ["t", "y", "x"], ["z", "unit", *optional])


def require(table: pd.DataFrame, *columns: str) -> None:
    if missing := [name for name in columns if name not in table]:
        raise InputError(
            f"{table.attrs['path']} has no column {first_few(missing)}. Its columns are: {first_few(table.columns, 15)}."
        )


# %% [markdown]
# ## Places
#
# Coordinates are micrometres unless a voxel is given. That would be a trap for a table that we wrote, in micrometres, from a movie that
# needed `--voxel`: scoring it with the same flag would scale it twice. So such a table names its `unit` in a column, and a file's own scale always wins.
# So does a unit in a column's name, as in `z_um`. A depth that counts slices cannot be set against x and y without the voxel.


# %%
#| exporti
def _all_in_pixels(table: pd.DataFrame) -> bool:
    if "unit" in table and table["unit"].str.fullmatch("px|pixels?|voxels?", case=False).any():
        return True
    return "z" not in table and set(table.attrs.get("units", {}).values()) == {"px"}


def unit_of(table: pd.DataFrame, voxel: Voxel | None) -> str:
    """What its positions are in, once read."""
    return "pixel" if voxel is None and _all_in_pixels(table) else "micrometer"


def without_repeated_rows(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    if (repeated := table.duplicated(list(columns))).any():
        warn(
            f"{table.attrs['path']}: {repeated.sum():,} row(s) repeat an earlier one and are left out: row {first_few(table.index[repeated])}."
        )
    return table[~repeated]


def places(table: pd.DataFrame, voxel: Voxel | None) -> tuple[Ints, Floats]:
    """The frame and the z, y, x position in µm of each row."""
    require(table, "t", "y", "x")
    frames = integers(table, "t")
    refuse_rows(table, "t", frames < 0, "a frame number, counted from 0")
    flat = "z" not in table or (table["z"] == "").all()
    positions = np.column_stack(
        [np.zeros(len(table)) if flat else numbers(table, "z"), numbers(table, "y"), numbers(table, "x")]
    )
    if "unit" in table and (own := table["unit"].map(micrometres_in)).notna().any():
        return frames, positions * own.fillna(own.dropna().iloc[0]).to_numpy(dtype=float)[:, None]
    named = [table.attrs.get("units", {}).get(axis) for axis in "zyx"]
    if voxel is None and "px" in named[int(flat) :] and not _all_in_pixels(table):
        raise missing_voxel(table.attrs["path"], f"its {'zyx'[named.index('px', int(flat))]} counts voxels")
    return frames, positions * [
        micrometres_in(unit) or size for unit, size in zip(named, voxel or (1, 1, 1), strict=True)
    ]


# %% [markdown]
# ## The plain table
#
# One `parent` column cannot hold a merge, so writing one is refused rather than quietly dropping an edge. What a tracker says about a
# node goes in `status` and `confidence`, and what it says about the link from its parent in `link_status` and `link_confidence`.


# %%
#| exporti
def _measurements(table: pd.DataFrame) -> dict[str, NDArray[Any]]:
    """What `link` measured on masks. In another tool's table these names may hold anything, and only numbers are kept."""
    found: dict[str, NDArray[Any]] = {}
    for name in filter(_MEASURED.fullmatch, table.columns):
        with suppress(InputError):
            found[name] = integers(table, name) if name in ("track", "label") else numbers(table, name, blank=True)
    return found


def from_plain(table: pd.DataFrame, voxel: Voxel | None) -> Lineage:
    require(table, "id", "parent")
    table = without_repeated_rows(table, table.columns)
    ids, parents = integers(table, "id"), integers(table, "parent", blank=-1)
    frames, positions = places(table, voxel)
    with blamed_on(table.attrs["path"]):
        lineage = Lineage.from_ids(ids, frames, positions, np.column_stack([parents, ids])[parents != -1])
    of_nodes = _measurements(table) | ({"status": table["status"].to_numpy(dtype=str)} if "status" in table else {})
    of_links = {"status": table["link_status"].to_numpy(dtype=str)[parents != -1]} if "link_status" in table else {}
    if "link_confidence" in table:  # Without it, a `confidence` is another tool's, and need not be a number.
        of_links["confidence"] = numbers(table, "link_confidence", blank=True)[parents != -1]
        if "confidence" in table:
            of_nodes["confidence"] = numbers(table, "confidence", blank=True)
    unit, stated = unit_of(table, voxel), [*table.get("unit", [])[:1], *table.attrs.get("units", {}).values()]
    in_lengths = any(map(micrometres_in, stated))
    in_voxels = unit == "pixel" or (voxel is not None and not in_lengths)
    lineage = replace(lineage, node_data=of_nodes, edge_data=of_links, origin_um=(0, 0, 0) if in_voxels else None)
    return replace(lineage, voxel_um=(1, 1, 1) if unit == "pixel" else voxel, unit=unit)


def to_plain(lineage: Lineage) -> pd.DataFrame:
    if len(merged := lineage.ids[np.bincount(np.unique(lineage.edges, axis=0)[:, 1], minlength=len(lineage)) > 1]):
        raise InputError(
            f"Node {first_few(merged)} has two parents, which a plain table cannot hold. Write GEFF instead."
        )
    marks = ("status", "confidence")
    nodes = {name: values for name, values in lineage.node_data.items() if name in marks or _MEASURED.fullmatch(name)}
    links = {name: lineage.edge_data[name] for name in marks if name in lineage.edge_data}
    table = replace(lineage, node_data=nodes, edge_data=links).to_frame()
    table[["z", "y", "x"]] = table[["z", "y", "x"]].map(lambda value: float(f"{value:.12g}"))
    return table.round({"confidence": 6, "link_confidence": 6, "elongation": 4})


# %%
from cellmri.cells.lineage import sketch

family = sketch("0:20 1:20.4 2:10.6", "1:20.4 2:30")
assert to_plain(family)["parent"].tolist() == [-1, 0, 1, 1]
to_plain(family)

# %% [markdown]
# ## The submission
#
# Edges keep the order of the file, because the score keeps only the first two children of a node. Writing is the one moment at which we
# round, and we do round: truncating would move every cell by half a voxel. A video with no cells has no rows, so it cannot be told from a
# video that was forgotten; we warn.


# %%
#| exporti
def from_submission(
    table: pd.DataFrame, voxel_of: Mapping[str, Voxel | None], voxel: Voxel | None
) -> dict[str, Lineage]:
    """Each video of a submission. Its voxel is `voxel`, or failing that the one that `voxel_of` has for it."""
    require(table, *(name for name in SUBMISSION if name not in ("id", "z")))
    kind, path, videos = table["row_type"].str.lower(), table.attrs["path"], {}
    refuse_rows(table, "row_type", ~kind.isin(["node", "edge"]), "node or edge")
    refuse_rows(table, "dataset", table["dataset"] == "", "the name of a video")
    nodes, edges = table[kind == "node"], table[kind == "edge"]
    ids, (frames, positions) = integers(nodes, "node_id"), places(nodes, None)
    pairs = np.column_stack([integers(edges, "source_id"), integers(edges, "target_id")])
    node_rows, edge_rows = nodes.groupby("dataset").indices, edges.groupby("dataset").indices
    for name in table["dataset"].unique():
        if (size := voxel or voxel_of.get(name) or next(filter(None, voxel_of.values()), None)) is None:
            raise missing_voxel(path, "a submission is in voxels")
        rows = node_rows.get(name, [])
        with blamed_on(f"{path}, video {name}"):
            lineage = Lineage.from_ids(ids[rows], frames[rows], positions[rows] * size, pairs[edge_rows.get(name, [])])
        videos[name] = replace(lineage, voxel_um=size, origin_um=(0, 0, 0))
    return videos


def to_submission(videos: Mapping[str, Lineage]) -> pd.DataFrame:
    blocks = [pd.DataFrame(columns=SUBMISSION[1:])] if not videos else []
    for name, lineage in videos.items():
        if lineage.voxel_um is None:
            raise missing_voxel(name, "a submission is in voxels")
        if not len(lineage):
            warn(f"{name} has no cells, so it has no rows in the submission.")
        z, y, x = np.rint((lineage.positions - (lineage.origin_um or 0)) / lineage.voxel_um).astype(np.int64).T
        sources, targets = lineage.ids[lineage.edges].T
        blank = dict.fromkeys(SUBMISSION[1:], -1) | {"dataset": name}
        nodes = {"row_type": "node", "node_id": lineage.ids, "t": lineage.frames, "z": z, "y": y, "x": x}
        blocks += [
            pd.DataFrame(blank | rows)
            for rows in (nodes, {"row_type": "edge", "source_id": sources, "target_id": targets})
        ]
    return pd.concat(blocks, ignore_index=True).reset_index(names="id")


# %%
submission = to_submission({"fish_1": replace(family, voxel_um=(2, 0.5, 0.5))})
assert submission.columns.tolist() == SUBMISSION and submission["x"].tolist() == [40, 41, 21, 60, -1, -1, -1]
submission
