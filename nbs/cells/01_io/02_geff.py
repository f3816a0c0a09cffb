# %% [markdown]
# # GEFF
#
# GEFF, a graph in a Zarr store, is the field's exchange format and the competition's truth. A library reads and writes it.
# What is left to us is to get the axes and the units right.

# %%
#| default_exp cells.io.geff

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from geff.core_io import read_to_memory, write_arrays
from geff_spec import Axis, GeffMetadata
from numpy.typing import NDArray

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.limits import GRAPH_ROWS
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Lineage, Voxel, checked_voxel, micrometres_in, missing_voxel

# %% [markdown]
# ## Reading GEFF
#
# An axis has a scale of its own if it gives a `scale` (the competition does, with no unit, meaning micrometres) or a unit of length. If it has
# neither, it follows the rule for tables, except that an axis that says it is in pixels does need a voxel size.


# %%
#| exporti
def _axis_scale(axis: Axis, given: float | None, path: Path) -> float:
    """Micrometres for each stored unit."""
    if axis.scale is not None and (axis.scaled_unit or axis.scale != 1):
        return float(axis.scale) * (micrometres_in(axis.scaled_unit or axis.unit) or 1.0)
    if (size := micrometres_in(axis.unit) or given) is None and axis.unit and axis.scale is None:
        raise missing_voxel(path, f"its axis {axis.name} is in the unit '{axis.unit}'")
    return size or 1.0


def _axes(metadata: GeffMetadata, columns: Mapping[str, Any], path: Path) -> tuple[Axis, list[Axis]]:
    """The time axis, and the two or three space axes in the order z, y, x."""
    axes = metadata.axes or [Axis(name=name) for name in "tzyx" if name in columns]
    time = [axis for axis in axes if axis.type == "time" or (axis.type is None and axis.name in ("t", "time", "frame"))]
    space = [axis for axis in axes if axis not in time and axis.type != "channel"]
    if len(time) != 1 or len(space) not in (2, 3):
        raise InputError(
            f"{path} needs one time axis and two or three space axes, but has {[axis.name for axis in axes]}."
        )
    if {axis.name[-1].lower() for axis in space} <= set("zyx"):
        space.sort(key=lambda axis: axis.name[-1].lower(), reverse=True)
    return time[0], space


def _complete(properties: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """The properties that have one plain value for every node or edge."""
    plain = {
        name: held for name, held in properties.items() if held["values"].ndim == 1 and held["values"].dtype != object
    }
    return {name: held["values"] for name, held in plain.items() if not np.any(held["missing"])}


# %% [markdown]
# The size of a store is checked from its metadata before anything is loaded. A property that some nodes lack is left out, unless it is a coordinate:
# then the store is refused.


# %%
#| exporti
def read_geff(path: Path, voxel: Voxel | None) -> Lineage:
    try:
        for part in ("nodes", "edges"):
            GRAPH_ROWS.check(zarr.open_array(path / part / "ids", mode="r").shape[0], "it")
        graph = read_to_memory(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable GEFF store: {error}. Export or copy it again.") from None
    columns, extra = _complete(graph["node_props"]), graph["metadata"].extra
    time, space = _axes(graph["metadata"], columns, path)
    if gaps := [axis.name for axis in (time, *space) if axis.name not in columns]:
        raise InputError(f"{path}: some nodes have no value for {gaps[0]}. Correct or remove them.")
    frames, given = columns.pop(time.name), (voxel or (None, None, None))[-len(space) :]
    if np.any(frames != np.rint(frames)):
        raise InputError(
            f"{path}: '{time.name}' must hold whole frame numbers. Put the frame interval in the axis's scale."
        )
    scales = [_axis_scale(axis, size, path) for axis, size in zip(space, given, strict=True)]
    offsets = [(axis.offset or 0) * (micrometres_in(axis.scaled_unit or axis.unit) or 1) for axis in space]
    positions = np.column_stack([columns.pop(axis.name) for axis in space]).astype(float) * scales + offsets
    with blamed_on(path):
        lineage = Lineage.from_ids(graph["node_ids"], frames, positions, graph["edge_ids"])
    own = scales if any(axis.scale for axis in space) else extra.get("cellmri", {}).get("voxel_um")
    own_origin = extra.get("cellmri", {}).get("origin_um")
    in_voxels = any(scale != 1 and not micrometres_in(axis.unit) for axis, scale in zip(space, scales, strict=True))
    origin = own_origin or ((0, 0, 0) if in_voxels and not any(offsets) else None)
    return replace(
        lineage,
        origin_um=(origin[0], origin[1], origin[2]) if origin else None,
        voxel_um=checked_voxel(own) if own else voxel,
        estimated_nodes=extra.get("estimated_number_of_nodes"),
        node_data=columns,
        edge_data=_complete(graph["edge_props"]),
    )


# %% [markdown]
# ## Writing GEFF
#
# We write micrometres and say so, which other tools read correctly whether or not they apply `scale`. The simulator asks for whole voxels
# with a scale instead, to look like the competition.


# %%
#| exporti
def write_geff(lineage: Lineage, path: Path, in_voxels: bool = False) -> None:
    names = "zyx" if lineage.positions[:, 0].any() else "yx"
    positions, axes = lineage.positions, [Axis(name=name, type="space", unit="micrometer") for name in names]
    if in_voxels and lineage.voxel_um:
        positions = np.rint(positions / lineage.voxel_um).astype(np.int64)
        axes = [Axis(name=name, type="space", scale=lineage.voxel_um["zyx".index(name)]) for name in names]
    extra: dict[str, Any] = {"cellmri": {"version": 1, "voxel_um": lineage.voxel_um, "origin_um": lineage.origin_um}}
    extra |= {"estimated_number_of_nodes": lineage.estimated_nodes} if lineage.estimated_nodes else {}
    axes = [Axis(name="t", type="time", unit="frame"), *axes]
    metadata = GeffMetadata(directed=True, axes=axes, extra=extra, node_props_metadata={}, edge_props_metadata={})
    columns = {**lineage.node_data, "t": lineage.frames} | {name: positions[:, "zyx".index(name)] for name in names}

    def properties(data: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        return {name: {"values": values, "missing": None} for name, values in data.items()}

    ids = lineage.ids.astype(np.uint64 if (lineage.ids >= 0).all() else np.int64)
    with atomic(path) as draft:
        write_arrays(draft, ids, properties(columns), ids[lineage.edges], properties(lineage.edge_data), metadata)


# %%
from tempfile import TemporaryDirectory

from cellmri.cells.lineage import sketch

scratch = TemporaryDirectory()
store = Path(scratch.name) / "family.geff"
family = replace(sketch("0:20 1:20.5 2:10", "1:20.5 2:30"), voxel_um=(1, 0.5, 0.5))
for in_voxels in (False, True):
    write_geff(family, store, in_voxels)
    again = read_geff(store, voxel=(9, 9, 9))  # The file has its own scale, so this voxel is ignored.
    assert np.array_equal(again.positions, family.positions) and np.array_equal(again.edges, family.edges)
