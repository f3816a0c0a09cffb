# %% [markdown]
# # TrackMate
#
# Many biologists annotate in Fiji's TrackMate, which saves in three ways: the whole session as XML, bare tracks as a simpler XML, and tables
# of spots and edges. All three give positions in the image's calibrated unit, which is "pixel" when nobody calibrated it.

# %%
#| default_exp cells.io.trackmate

# %%
#| exporti
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import integers, numbers, read_table
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import (
    Floats,
    Ints,
    Lineage,
    Voxel,
    checked_voxel,
    forward_in_time,
    micrometres_in,
    missing_voxel,
)

SPOT_COLUMNS = ("ID", "FRAME", "POSITION_Z", "POSITION_Y", "POSITION_X")
_ENDS = ("SPOT_SOURCE_ID", "SPOT_TARGET_ID")

# %% [markdown]
# ## From spots and edges
#
# Whatever the file, we first gather its spots as a table of text, so a bad number gets the same message as in any other table. TrackMate's
# graph has no direction, and an edge drawn by hand may point backwards; it is turned around.


# %%
#| exporti
def _scale(unit: str | None, voxel: Voxel | None, path: Path) -> Floats:
    """Micrometres for each stored unit. A file that names no unit follows the rule for tables."""
    if (size := micrometres_in(unit) or voxel) is None and unit:
        raise missing_voxel(path, f"its spots are in the unit '{unit}'")
    return np.ones(3) * (size or 1)


def _lineage(spots: pd.DataFrame, pairs: Ints, scale: Floats) -> Lineage:
    ids, frames = integers(spots, "ID"), integers(spots, "FRAME")
    positions = np.column_stack([numbers(spots, name) for name in SPOT_COLUMNS[2:]]) * scale
    with blamed_on(spots.attrs["path"]):
        return Lineage.from_ids(ids, frames, positions, forward_in_time(ids, frames, pairs))


def _pairs(edges: pd.DataFrame) -> Ints:
    return np.column_stack([integers(edges, end) for end in _ENDS])


def _by_track(spots: pd.DataFrame) -> Ints:
    """Edges from track numbers alone, which do not say who descends from whom once a track has split."""
    order = pd.DataFrame({name: integers(spots, name, blank=-1) for name in ("TRACK_ID", "FRAME", "ID")})
    order = order[order["TRACK_ID"] >= 0].sort_values(["TRACK_ID", "FRAME"])
    if len(split := order["TRACK_ID"][order.duplicated(["TRACK_ID", "FRAME"])].unique()):
        raise InputError(
            f"{spots.attrs['path']}: track {first_few(split)} divides, and spots alone do not say how. "
            "Give the session's XML file, or export the edges too, as NAME_edges.csv beside NAME_spots.csv."
        )
    ids, tracks = order["ID"].to_numpy(), order["TRACK_ID"].to_numpy()
    return np.asarray(np.column_stack([ids[:-1], ids[1:]])[tracks[:-1] == tracks[1:]])


# %% [markdown]
# ## XML
#
# A session also holds what its filters rejected: spots that are not visible, and tracks that are not listed as kept. Both are left out.


# %%
#| exporti
def _table(elements: Iterable[ElementTree.Element], columns: Sequence[str], path: Path) -> pd.DataFrame:
    table = pd.DataFrame([[one.get(name, "") for name in columns] for one in elements], columns=columns, dtype=str)
    table.attrs["path"] = str(path)
    return table.set_axis(table.index + 1)


def _session(model: ElementTree.Element, image: ElementTree.Element | None, path: Path, voxel: Voxel | None) -> Lineage:
    kept = {track.get("TRACK_ID") for track in model.iterfind("FilteredTracks/TrackID")}
    rejected = [track for track in model.iter("Track") if track.get("TRACK_ID") not in kept]
    hidden = {spot.get("ID") for spot in model.iter("Spot") if spot.get("VISIBILITY") in ("0", "0.0")}
    if model.find("FilteredTracks") is not None:
        hidden |= {edge.get(end) for track in rejected for edge in track for end in _ENDS}
    spots = _table((spot for spot in model.iter("Spot") if spot.get("ID") not in hidden), SPOT_COLUMNS, path)
    edges = _table((edge for edge in model.iter("Edge") if not hidden & {*map(edge.get, _ENDS)}), _ENDS, path)

    unit, sizes = model.get("spatialunits"), ("voxeldepth", "pixelheight", "pixelwidth")
    scale = _scale(unit, voxel, path)
    if image is not None and all(map(image.get, sizes)):
        with blamed_on(path):
            stored = checked_voxel([numbers(_table([image], sizes, path), size)[0] or 1 for size in sizes])
        # An uncalibrated image may still have been given an aspect ratio, which the positions include.
        voxel, scale = (checked_voxel(list(scale * stored)), scale) if micrometres_in(unit) else (voxel, scale / stored)
    return replace(_lineage(spots, _pairs(edges), scale), voxel_um=voxel)


def _bare_tracks(root: ElementTree.Element, path: Path, voxel: Voxel | None) -> Lineage:
    spots = _table(root.iterfind("particle/detection"), list("tzyx"), path).set_axis(SPOT_COLUMNS[1:], axis=1)
    spots["TRACK_ID"] = [
        str(n) for n, track in enumerate(root.iterfind("particle")) for _ in track.iterfind("detection")
    ]
    spots["ID"] = spots.index.astype(str)
    return replace(_lineage(spots, _by_track(spots), _scale(root.get("spaceUnits"), voxel, path)), voxel_um=voxel)


def read_trackmate_xml(path: Path, voxel: Voxel | None) -> Lineage:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}. Save it again from TrackMate.") from None
    if root.tag == "Tracks":
        return _bare_tracks(root, path, voxel)
    if (model := root.find("Model")) is None:
        raise InputError(
            f"{path} is not a TrackMate file: it has no Model. Give the file that TrackMate's Save writes."
        )
    return _session(model, root.find("Settings/ImageData"), path, voxel)


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
session = Path(scratch.name) / "dish.xml"
session.write_text("""<TrackMate><Model spatialunits="nm">
  <AllSpots>
    <Spot ID="5" FRAME="0" POSITION_X="2000" POSITION_Y="0" POSITION_Z="0"/>
    <Spot ID="6" FRAME="1" POSITION_X="3000" POSITION_Y="0" POSITION_Z="0"/>
    <Spot ID="7" FRAME="1" POSITION_X="9000" POSITION_Y="0" POSITION_Z="0" VISIBILITY="0"/>
  </AllSpots>
  <AllTracks><Track TRACK_ID="0"><Edge SPOT_SOURCE_ID="6" SPOT_TARGET_ID="5"/></Track></AllTracks>
</Model></TrackMate>""")
dish = read_trackmate_xml(session, voxel=None)
assert dish.ids[dish.edges].tolist() == [[5, 6]] and dish.positions[:, 2].tolist() == [2, 3]

# %% [markdown]
# ## Tables
#
# Since version 7, the header is followed by two rows of longer names and one of units. The table of edges is found by its name, which is
# that of the spots with `edges` (or, in older versions, `Links`) in place of `spots`.


# %%
#| exporti
def _rows(path: Path, required: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table's data, and the rows that describe its columns."""
    table = read_table(path, required, ["TRACK_ID"])
    described = (~table[required[0]].head(3).str.contains("[0-9]")).cummin().sum()
    return table.iloc[described:], table.iloc[:described]


def read_trackmate_table(path: Path, voxel: Voxel | None) -> Lineage:
    spots, about = _rows(path, SPOT_COLUMNS)
    unit = next((cell.strip("()") for cell in about["POSITION_X"] if cell.startswith("(")), None)
    wanted = {re.sub("(all)?spots(?!.*spots)", word, path.name.lower()) for word in ("edges", "links")} - {
        path.name.lower()
    }
    if beside := [file for file in sorted(path.parent.iterdir()) if file.name.lower() in wanted]:
        pairs = _pairs(_rows(beside[0], _ENDS)[0])
    else:
        pairs = _by_track(spots if "TRACK_ID" in spots else spots.assign(TRACK_ID=""))
    return replace(_lineage(spots, pairs, _scale(unit, voxel, path)), voxel_um=voxel)


# %%
table = Path(scratch.name) / "dish_spots.csv"
table.write_text("""ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,FRAME
Spot ID,Track ID,X,Y,Z,Frame
Spot ID,Track ID,X,Y,Z,Frame
,,(pixel),(pixel),(pixel),
5,0,20,0,0,0
6,0,10,0,0,1
7,0,30,0,0,1
""")
table.with_name("dish_edges.csv").write_text("SPOT_SOURCE_ID,SPOT_TARGET_ID\n5,6\n5,7\n")
dish = read_trackmate_table(table, voxel=(1, 0.5, 0.5))
assert dish.child_counts.tolist() == [2, 0, 0] and dish.positions[:, 2].tolist() == [10, 5, 15]
dish
