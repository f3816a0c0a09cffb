# %% [markdown]
# # GEFF
#
# GEFF, a graph in a Zarr store, is the field's exchange format and the competition's truth. A library reads and writes it.
# What is left to us is to get the axes and the units right.

# %%
#| default_exp cells.io.geff

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic
from cellmri.base.limits import GRAPH_ROWS
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import (
    Lineage,
    Voxel,
    checked_voxel,
    forward_in_time,
    micrometres_in,
    missing_voxel,
    seconds_in,
)

if TYPE_CHECKING:
    from geff_spec import Axis, GeffMetadata

# %% [markdown]
# ## Finding the graph
#
# A graph may be a store of its own, or a group inside the store of its movie. Before version 0.3 the layout was another one, which the library no longer reads.


# %%
#| exporti
def is_geff(path: Path) -> bool:
    about = (path / marker for marker in ("zarr.json", ".zattrs"))
    return path.suffix.lower() in (".geff", ".zarr") or any(
        b'"geff_version"' in one.read_bytes() for one in about if one.is_file()
    )


def _graph_in(path: Path) -> Path:
    import zarr

    root: Any = zarr.open_group(path, mode="r")
    if "geff" not in root.attrs and "geff_version" not in root.attrs:
        inside = [name for name, group in root.groups() if {"geff", "geff_version"} & {*group.attrs}]
        if len(inside) != 1:
            raise InputError(f"it holds {len(inside)} GEFF graphs ({first_few(inside)}). Give the path of one.")
        return _graph_in(path / inside[0])
    version = str(root.attrs.get("geff", root.attrs).get("geff_version"))
    if "geff" not in root.attrs or re.match(r"v?0\.[012]\b", version):
        raise InputError(
            f"it is GEFF version {version}, which is too old to read. Export it again with geff 1.0 or later."
        )
    return path


# %% [markdown]
# ## Space
#
# An axis is calibrated if it has a unit of length, or a `scale` (the competition gives one with no unit, meaning micrometres). A scale of 1 with no unit
# is what writers put when they know nothing. A store that says nothing on any axis follows the rule for tables. Any other axis without a calibration
# needs the voxel size.


# %%
#| exporti
def _calibration(axis: "Axis") -> float | None:
    """Micrometres for each stored unit."""
    if axis.scale is not None and (axis.scaled_unit or axis.scale != 1):
        return float(axis.scale) * (micrometres_in(axis.scaled_unit or axis.unit) or 1.0)
    return micrometres_in(axis.unit)


def _scales(space: "Sequence[Axis]", voxel: Voxel | None, flat: bool, path: Path) -> list[float]:
    silent, scales = all(axis.scale is None and not axis.unit for axis in space), []
    for axis, given in zip(space, (voxel or (None,) * 3)[-len(space) :], strict=True):
        unused = flat and len(space) == 3 and axis is space[0]
        if (size := _calibration(axis) or given) is None and not (silent or unused):
            why = f"is in the unit '{axis.unit}'" if axis.unit else "has no calibration"
            raise missing_voxel(path, f"its axis {axis.name} {why}")
        scales.append(size or 1.0)
    return scales


def _axes(metadata: "GeffMetadata", columns: Mapping[str, Any], path: Path) -> "tuple[Axis, list[Axis]]":
    """The time axis, and the two or three space axes in the order z, y, x."""
    from geff_spec import Axis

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
# ## Time
#
# We count frames, but a store converted from TrackMate holds minutes or seconds. Such a store often has the frame as a property too. If not, the usual
# step between its times is one frame, provided that every step is close to a whole number of those.


# %%
#| exporti
def _frames(time: "Axis", columns: dict[str, NDArray[Any]], path: Path) -> tuple[NDArray[Any], float | None]:
    """Each node's frame, and the seconds between frames if the store says."""
    times, seconds = columns.pop(time.name), seconds_in(time.unit)
    whole = bool(np.all(times == np.rint(times)))
    if whole and (seconds is None or time.scale not in (None, 1)):
        return times, (time.scale or 0) * (seconds_in(time.scaled_unit or time.unit) or 0) or None
    distinct, which = np.unique(times, return_inverse=True)
    if counted := [name for name in columns if name.lower() == "frame"]:
        frames = columns.pop(counted[0])
    elif seconds is None:
        raise InputError(
            f"{path}: '{time.name}' holds neither whole frame numbers nor a unit of time. Give the axis its unit."
        )
    elif len(distinct) < 2:
        frames = np.zeros(len(times))
    else:
        gaps = np.diff(distinct)
        steps = gaps / (step := np.median(gaps[gaps < 1.5 * gaps.min()]))
        if np.abs(steps - np.rint(steps)).max() > 0.25 or np.median(steps) > 4:
            raise InputError(
                f"{path}: its times are uneven, so they do not tell the frames. Add a node property `frame`."
            )
        frames = np.cumsum(np.rint([distinct[0] / step, *steps]))[which]
    span = float(np.ptp(frames)) if len(frames) else 0
    return frames, float(np.ptp(times)) / span * seconds if span and seconds else None


# %% [markdown]
# ## Reading
#
# The size of a store is checked from its metadata before anything is loaded. A property that some nodes lack is left out, unless it is a coordinate:
# then the store is refused. In an undirected graph, the earlier end of an edge is the parent.


# %%
#| exporti
def _loaded(path: Path) -> Any:
    import zarr
    from geff.core_io import read_to_memory

    try:
        store = _graph_in(path)
        for part in ("nodes", "edges"):
            GRAPH_ROWS.check(zarr.open_array(store / part / "ids", mode="r").shape[0], "it")
        return read_to_memory(store)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable GEFF store: {error}. Export or copy it again.") from None


def read_geff(path: Path, voxel: Voxel | None) -> Lineage:
    graph = _loaded(path)
    columns, extra = _complete(graph["node_props"]), graph["metadata"].extra
    ours, (time, space) = extra.get("cellmri", {}), _axes(graph["metadata"], columns, path)
    if gaps := [axis.name for axis in (time, *space) if axis.name not in columns]:
        raise InputError(f"{path}: some nodes have no value for {gaps[0]}. Correct or remove them.")
    frames, interval_s = _frames(time, columns, path)
    stored = np.column_stack([columns.pop(axis.name) for axis in space]).astype(float)
    in_pixels = bool(ours) and space[-1].unit == "pixel"
    recorded = None if in_pixels and voxel else ours.get("voxel_um")
    scales = _scales(space, recorded or voxel, not stored[:, 0].any(), path)
    offsets = [(axis.offset or 0) * (micrometres_in(axis.scaled_unit or axis.unit) or 1) for axis in space]
    edges = (
        graph["edge_ids"]
        if graph["metadata"].directed
        else forward_in_time(graph["node_ids"], frames, graph["edge_ids"])
    )
    with blamed_on(path):
        lineage = Lineage.from_ids(graph["node_ids"], frames, stored * scales + offsets, edges)
    own = scales if any(axis.scale and (axis.scale != 1 or axis.scaled_unit) for axis in space) else recorded
    in_voxels = any(scale != 1 and not micrometres_in(axis.unit) for axis, scale in zip(space, scales, strict=True))
    origin = ours.get("origin_um") or ((0, 0, 0) if in_voxels and not any(offsets) else None)
    return replace(
        lineage,
        origin_um=(origin[0], origin[1], origin[2]) if origin else None,
        voxel_um=checked_voxel(own) if own else voxel,
        estimated_nodes=extra.get("estimated_number_of_nodes"),
        node_data=columns,
        edge_data=_complete(graph["edge_props"]),
        unit="pixel" if in_pixels and not voxel else "micrometer",
        interval_s=interval_s or ours.get("interval_s"),
    )


# %% [markdown]
# ## Writing GEFF
#
# We write micrometres (or pixels) and say so, which other tools read correctly whether or not they apply `scale`. The simulator asks for whole voxels
# with a scale instead, to look like the competition.


# %%
#| exporti
def write_geff(lineage: Lineage, path: Path, in_voxels: bool = False) -> None:
    from geff.core_io import write_arrays
    from geff_spec import Axis, GeffMetadata

    names = "zyx" if lineage.positions[:, 0].any() else "yx"
    positions, axes = lineage.positions, [Axis(name=name, type="space", unit=lineage.unit) for name in names]
    if in_voxels and lineage.voxel_um:
        positions = np.rint(positions / lineage.voxel_um).astype(np.int64)
        axes = [Axis(name=name, type="space", scale=lineage.voxel_um["zyx".index(name)]) for name in names]
    voxel_um = lineage.voxel_um or ((1, 1, 1) if lineage.unit == "pixel" else None)
    ours = {"version": 1, "voxel_um": voxel_um, "origin_um": lineage.origin_um, "interval_s": lineage.interval_s}
    extra: dict[str, Any] = {"cellmri": ours}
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

# %% [markdown]
# This is what other tools will find in the store.

# %%
import pandas as pd
from geff_spec import Axis, GeffMetadata

write_geff(family, store)
pd.DataFrame(axis.model_dump() for axis in GeffMetadata.read(store).axes)[["name", "type", "unit", "min", "max"]]
