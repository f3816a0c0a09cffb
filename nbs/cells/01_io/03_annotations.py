# %% [markdown]
# # Mastodon projects
#
# Mastodon is where many biologists annotate. A library reads its spots and links. But spots are in the *viewer's* world, which
# BigDataViewer makes from the image by a calibration and perhaps a registration for each frame. To put them back on the image we must
# undo that.

# %%
#| default_exp cells.io.annotations

# %%
#| exporti
import os
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from mastodon_reader import MastodonReader

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.tables import integers, numbers, read_table
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, Voxel, checked_voxel, micrometres_in, missing_voxel

# %% [markdown]
# ## From the world to voxels
#
# The project names its BigDataViewer XML, and holds a backup of it. There, each frame of each *setup* (a channel or view) has a list of
# affine maps in x, y, z order, of which the last is applied first. We undo those of the first setup.


# %%
#| exporti
def _viewer_xml(path: Path, named: str) -> ElementTree.Element | None:
    # Mastodon writes the path as if the project were a folder.
    beside = Path(os.path.normpath(path.absolute() / named))
    if beside.suffix == ".xml" and beside.is_file():
        return ElementTree.parse(beside).getroot()
    with ZipFile(path) as project:
        backed_up = "dataset.xml.backup" in project.namelist()
        return ElementTree.fromstring(project.read("dataset.xml.backup")) if backed_up else None


def _affines(viewer: ElementTree.Element, path: Path) -> Floats:
    """A 4 by 4 map from voxels to the world for each frame."""
    by_setup: dict[int, dict[int, Floats]] = {}
    for view in viewer.iter("ViewRegistration"):
        steps = [
            np.array([*(affine.text or "").split(), 0, 0, 0, 1], dtype=float).reshape(4, 4)
            for affine in view.iter("affine")
        ]
        by_setup.setdefault(int(view.attrib["setup"]), {})[int(view.attrib["timepoint"])] = reduce(
            np.matmul, steps, np.eye(4)
        )
    first = by_setup.pop(min(by_setup))
    if any(not np.allclose(affine, first.get(t, affine)) for setup in by_setup.values() for t, affine in setup.items()):
        warn(f"{path} has views that are registered differently. Its spots are placed on the first.")
    return np.array([first[t] for t in sorted(first)])


def _to_voxels(world: Floats, frames: Ints, affines: Floats) -> Floats:
    inverse = np.linalg.inv(affines)[frames.clip(max=len(affines) - 1)]
    return np.asarray(np.einsum("nij,nj->ni", inverse[:, :3, :3], world[:, ::-1]) + inverse[:, :3, 3])[:, ::-1]


# %% [markdown]
# ## From voxels to micrometres
#
# If the XML gives its voxel in a unit of length, that settles it. Often it says only "1 by 1 by 5 pixels", and then the movie's voxel is
# needed. A voxel with three equal sides, which that movie cannot have, is taken as the width of one such pixel.


# %%
#| exporti
def _voxel(viewer: ElementTree.Element, unit: str, given: Voxel | None, path: Path) -> Voxel:
    stated = np.array((viewer.findtext(".//voxelSize/size") or "1 1 1").split(), dtype=float)[::-1]
    if factor := micrometres_in(viewer.findtext(".//voxelSize/unit")):
        return checked_voxel((stated * factor).tolist())
    if given is None:
        raise missing_voxel(path, f"its spots are in the unit '{unit}'")
    return checked_voxel((stated / stated[2] * given[2]).tolist()) if len(set(given)) == 1 else given


def read_mastodon(path: Path, voxel: Voxel | None) -> Lineage:
    """Each tag set becomes a column `tag:NAME` of `node_data`. A link drawn backwards in time is turned around."""
    try:
        reader = MastodonReader(str(path))
        about, (spots, links) = reader.read_metadata(), reader.read_tables()
        with ZipFile(path) as project:
            tag_sets = reader.read_tags(spots, links) if "tags.raw" in project.namelist() else []
        frames, positions = spots["t"].to_numpy(np.int64), spots[["z", "y", "x"]].to_numpy(float)
        if (viewer := _viewer_xml(path, about["spim_data_file_path"])) is not None:
            positions = _to_voxels(positions, frames, _affines(viewer, path))
    except (BadZipFile, KeyError, IndexError, ValueError, RuntimeError, struct.error, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not a readable Mastodon project: {error}. Save it again from Mastodon.") from None
    unit, size = about["space unit"], None if viewer is None else _voxel(viewer, about["space unit"], voxel, path)
    if (scale := size or micrometres_in(unit) or voxel) is None:
        raise missing_voxel(path, f"its spots are in the unit '{unit}'")
    edges = links[["source_idx", "target_idx"]].to_numpy(np.int64)
    edges = np.where((frames[edges[:, 0]] > frames[edges[:, 1]])[:, None], edges[:, ::-1], edges)
    with blamed_on(path):
        lineage = Lineage.from_ids(spots.index, frames, positions * scale, edges)
    tags = {f"tag:{tags['name']}": spots[f"{tags['name']}_NAME"].to_numpy(dtype=str) for tags in tag_sets}
    return replace(lineage, voxel_um=size, origin_um=size and (0, 0, 0), node_data=tags)


# %% [markdown]
# ## Only what was verified
#
# A project often holds an automatic tracking, of which a person has checked and tagged a part. Only that part is truth.


# %%
#| export
def with_tag(lineage: Lineage, tag: str) -> Lineage:
    """The nodes that carry a tag, given as `LABEL` or `SET:LABEL`, and the edges among them."""
    choices: dict[str, Flags] = {}
    for column, labels in lineage.node_data.items():
        for label in set(labels.tolist()) - {""} if column.startswith("tag:") else ():
            choices[f"{column.removeprefix('tag:')}:{label}"] = labels == label
            choices[label] = choices.get(label, False) | (labels == label)
    if tag not in choices:
        raise InputError(
            f"No spot has the tag '{tag}'. {did_you_mean(tag, sorted(choices)) if choices else 'This lineage has no tags.'}"
        )
    return lineage.keep_nodes(choices[tag])


# %% [markdown]
# The real fly project is calibrated as 1 by 1 by 5 pixels. With the movie's voxel, its spots come to lie within the image's 29 planes.

# %%
from cellmri.base.datasets import fetch_dataset

fly = read_mastodon(fetch_dataset("drosophila") / "tgmm-mini.mastodon", (2.03, 0.406, 0.406))
assert len(fly) == 3087 and 25 < fly.positions[:, 0].max() / 2.03 < 29
fly

# %% [markdown]
# ## TrackMate
#
# Many biologists annotate in Fiji's TrackMate, which saves in three ways: the whole session as XML, bare tracks as a simpler XML, and tables
# of spots and edges. All three give positions in the image's calibrated unit, which is "pixel" when nobody calibrated it.

# %%
#| exporti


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
    time = dict(zip(ids.tolist(), frames.tolist(), strict=True))
    forward = [sorted(pair, key=lambda spot: time.get(spot, 0)) for pair in pairs.tolist()]
    with blamed_on(spots.attrs["path"]):
        return Lineage.from_ids(ids, frames, positions, forward)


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
import pytest

table = Path(scratch.name) / "dish_spots.csv"
table.write_text("""ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,FRAME
Spot ID,Track ID,X,Y,Z,Frame
Spot ID,Track ID,X,Y,Z,Frame
,,(pixel),(pixel),(pixel),
5,0,20,0,0,0
6,0,10,0,0,1
7,0,30,0,0,1
""")
with pytest.raises(InputError, match="track 0 divides"):
    read_trackmate_table(table, voxel=(1, 0.5, 0.5))

table.with_name("dish_edges.csv").write_text("SPOT_SOURCE_ID,SPOT_TARGET_ID\n5,6\n5,7\n")
dish = read_trackmate_table(table, voxel=(1, 0.5, 0.5))
assert dish.child_counts.tolist() == [2, 0, 0] and dish.positions[:, 2].tolist() == [10, 5, 15]
dish
