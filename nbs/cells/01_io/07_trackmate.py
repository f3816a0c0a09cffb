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
from scipy.spatial import KDTree

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic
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
    rows_by_frame,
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

# %% [markdown]
# ## Writing a session
#
# TrackMate opens a session, and Mastodon imports one. Its reader wants every feature declared, a name on every spot and track, and the list of tracks
# that passed the filters. A TrackMate *track* is a whole family tree. Positions count from the image's first voxel. A spot's radius is that of its mask,
# or else a third of the way to the usual neighbour.


# %%
#| exporti
_DIMENSIONS = {"POSITION_T": "TIME", "RADIUS": "LENGTH", "QUALITY": "QUALITY", "LINK_COST": "COST"}
_DIMENSIONS |= dict.fromkeys(SPOT_COLUMNS[2:], "POSITION")


def _child(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _radii(lineage: Lineage) -> Floats:
    rows = max(rows_by_frame(lineage.frames).values(), key=len, default=lineage.frames[:0])
    places, ndim = lineage.positions[rows], 3 if lineage.positions[:, 0].any() else 2
    usual = np.median(KDTree(places).query(places, k=2)[0][:, 1]) / 3 if len(rows) > 1 else 1.0
    sizes = lineage.node_data.get("size", np.full(len(lineage), np.nan))
    return np.asarray(np.nan_to_num((sizes / (np.pi if ndim == 2 else 4 * np.pi / 3)) ** (1 / ndim), nan=usual))


def _spot_features(lineage: Lineage) -> pd.DataFrame:
    spots = pd.DataFrame(lineage.positions - (lineage.origin_um or 0), columns=list(SPOT_COLUMNS[2:]))
    spots = spots.assign(
        FRAME=lineage.frames, POSITION_T=lineage.frames * (lineage.interval_s or 1.0), RADIUS=_radii(lineage)
    )
    return spots.assign(QUALITY=np.nan_to_num(lineage.node_data.get("confidence", 1.0)), VISIBILITY=1)


def _model(root: ElementTree.Element, lineage: Lineage) -> None:
    units = "pixel" if lineage.unit == "pixel" else "micron", "sec" if lineage.interval_s else "frame"
    model, spots = _child(root, "Model", spatialunits=units[0], timeunits=units[1]), _spot_features(lineage)
    fits = len(lineage) and 0 <= lineage.ids.min() <= lineage.ids.max() < 2**31  # Its ids are Java's integers.
    ids, declared = lineage.ids if fits else np.arange(len(lineage)), _child(model, "FeatureDeclarations")
    for kind, names in {
        "Spot": list(spots),
        "Edge": [*_ENDS, "LINK_COST"],
        "Track": ["TRACK_ID", "TRACK_INDEX"],
    }.items():
        features = _child(declared, f"{kind}Features")
        for name in names:
            about = {"dimension": _DIMENSIONS.get(name, "NONE"), "isint": str(name not in _DIMENSIONS).lower()}
            _child(features, "Feature", feature=name, name=name, shortname=name, **about)
    every = _child(model, "AllSpots", nspots=len(lineage))
    for t, rows in rows_by_frame(lineage.frames).items():
        frame = _child(every, "SpotsInFrame", frame=t)
        for row, spot in zip(rows, spots.iloc[rows].to_dict("records"), strict=True):
            _child(frame, "Spot", ID=ids[row], name=f"ID{lineage.ids[row]}", **spot)
    tracks, kept = _child(model, "AllTracks"), _child(model, "FilteredTracks")
    doubts = 1 - np.nan_to_num(lineage.edge_data.get("confidence", np.ones(len(lineage.edges))))
    for number, edges in enumerate(rows_by_frame(lineage.components[lineage.edges[:, 0]]).values()):
        track = _child(tracks, "Track", name=f"Track_{number}", TRACK_ID=number, TRACK_INDEX=number)
        _child(kept, "TrackID", TRACK_ID=number)
        for (source, target), doubt in zip(ids[lineage.edges[edges]], doubts[edges], strict=True):
            _child(track, "Edge", SPOT_SOURCE_ID=source, SPOT_TARGET_ID=target, LINK_COST=doubt)


def write_trackmate_xml(lineage: Lineage, path: Path, shape: tuple[int, ...] | None, image: Path | None = None) -> None:
    """`shape` is the movie's (frames, z, y, x), and `image` its file."""
    root, voxel = ElementTree.Element("TrackMate", version="7.11.1"), lineage.voxel_um or (1.0, 1.0, 1.0)
    _model(root, lineage)
    far = (lineage.positions - (lineage.origin_um or 0)).max(axis=0, initial=0) / voxel
    frames, depth, height, width = shape or (lineage.frames.max(initial=0) + 1, *(np.ceil(far).astype(int) + 1))
    settings = _child(root, "Settings")
    about: dict[str, object] = {
        "filename": image.name if image else "",
        "folder": image.absolute().parent if image else "",
    }
    about |= {
        "width": width,
        "height": height,
        "nslices": depth,
        "nframes": frames,
        "timeinterval": lineage.interval_s or 1.0,
    }
    _child(settings, "ImageData", **about, pixelwidth=voxel[2], pixelheight=voxel[1], voxeldepth=voxel[0])
    ends = {"xend": width - 1, "yend": height - 1, "zend": depth - 1, "tend": frames - 1}
    _child(settings, "BasicSettings", **{f"{axis}start": 0 for axis in "xyzt"}, **ends)
    _child(settings, "DetectorSettings", DETECTOR_NAME="MANUAL_DETECTOR", RADIUS=1.0)
    _child(settings, "InitialSpotFilter", feature="QUALITY", value=0.0, isabove="true")
    _child(settings, "SpotFilterCollection")
    _child(settings, "TrackerSettings", TRACKER_NAME="MANUAL_TRACKER")
    _child(settings, "TrackFilterCollection")
    analyzers = _child(settings, "AnalyzerCollection")
    for kind in ("Spot", "Edge", "Track"):
        _child(analyzers, f"{kind}Analyzers")
    _child(root, "GUIState", state="ConfigureViews")
    ElementTree.indent(root)
    with atomic(path) as draft:
        ElementTree.ElementTree(root).write(draft, encoding="UTF-8", xml_declaration=True)


# %%
write_trackmate_xml(dish, saved := Path(scratch.name) / "again.xml", shape=None)
again = read_trackmate_xml(saved, voxel=None)
assert np.array_equal(again.positions, dish.positions) and np.array_equal(again.edges, dish.edges)
print(*(line.strip() for line in saved.read_text().splitlines() if "<Edge " in line), sep="\n")
