# %% [markdown]
# # Any lineage in, any lineage out
#
# Users should not have to say what format a file is in. One path may hold one video (GEFF, Mastodon, TrackMate, a plain table, a result
# of the Cell Tracking Challenge) or many (a submission, a folder), so the general reader returns a dictionary by video name, and the
# format follows from the name and the header.
#
# A folder is the hard case, because truth, detections and score tables often lie side by side. Files that can only be lineages are taken first, and
# plain tables only if there are none. Two lineages of one video are refused, since either choice would be a guess.

# %%
#| default_exp cells.formats

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from natsort import natsorted

from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.files import atomic
from cellmri.base.tables import has_columns, write_table
from cellmri.cells.io.annotations import read_mastodon, with_tag
from cellmri.cells.io.ctc import read_challenge, track_list, write_challenge
from cellmri.cells.io.geff import is_geff, read_geff, write_geff
from cellmri.cells.io.tables import (
    SUBMISSION,
    blamed_on,
    cell_table,
    from_plain,
    from_submission,
    to_plain,
    to_submission,
)
from cellmri.cells.io.trackmate import SPOT_COLUMNS, read_trackmate_table, read_trackmate_xml, write_trackmate_xml
from cellmri.cells.io.verdicts import VERDICT_COLUMNS, from_verdicts
from cellmri.cells.lineage import Lineage, Voxel, checked_voxel
from cellmri.cells.tracks import to_track_table, write_graphml

LineageLike: TypeAlias = str | PathLike[str] | pd.DataFrame | Lineage
_TABLES = (".csv", ".csv.gz", ".tsv", ".xlsx")
# How the name of each format may end. The challenge's layout is a folder.
FORMATS = {
    "table": _TABLES,
    "geff": (".geff",),
    "kaggle": _TABLES,
    "napari": _TABLES,
    "networkx": (".graphml",),
    "trackmate": (".xml",),
    "ctc": ("_RES",),
}


# %%
#| exporti
def video_name(path: Path) -> str:
    """A file's name without its role and format: `a_1.truth.csv.gz` and `a_1.ome.zarr` are both `a_1`."""
    if listing := track_list(path):
        folder = listing.absolute().parent
        return re.sub("_(GT|RES)$", "", (folder.parent if folder.name == "TRA" else folder).name)
    endings = r"(\.(truth|detections|ome))?(\.(csv|csv\.gz|tsv|xlsx|geff|geff\.zarr|mastodon|xml|zarr|tiff?|czi|nd2|lif|h5|hdf5?|npy|lsm))?$"
    return re.sub(endings, "", path.absolute().name, count=1, flags=re.IGNORECASE)


def lineage_files(folder: Path) -> dict[str, Path]:
    """The lineages in a folder, by video. Other tables are told apart by name; `NAME.truth.csv` outranks them all."""
    paths = [path for path in natsorted(folder.iterdir()) if not path.name.startswith((".", "~$"))]
    tables = [path for path in paths if path.name.lower().endswith(_TABLES)]
    found = [path for path in paths if path.name.lower().endswith((".geff", ".geff.zarr", ".mastodon", ".truth.xml"))]
    found += [path for path in tables if ".truth." in path.name.lower()]
    challenge = [path for path in paths if path.is_dir() and track_list(path)]
    found += [path for path in challenge if path.name.endswith("_GT")] or ([] if found else challenge)
    found = found or [
        path for path in tables if ".detections." not in path.name and path.stem not in ("groups", "scores")
    ]
    files = {video_name(path): path for path in found}
    if twice := [path.name for path in found if files[video_name(path)] != path]:
        raise InputError(f"{folder} holds {first_few(twice)} and another lineage of the same video. Keep one.")
    return files


# %% [markdown]
# The name's ending decides, except among tables: there, TrackMate's columns mark its spots, `row_type` marks a submission, verdicts mark a review (whose
# accepted part is the lineage), and anything else is a plain table.


# %%
#| exporti
def read_videos(
    path: Path, voxel: Voxel | None, voxel_of: Mapping[str, Voxel | None]
) -> tuple[dict[str, Lineage], bool]:
    """The lineages at a path, and whether it is a collection that names its videos."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if is_geff(path):
        return {video_name(path): read_geff(path, voxel)}, False
    if path.suffix.lower() == ".mastodon":
        return {video_name(path): read_mastodon(path, voxel)}, False
    if path.suffix.lower() == ".xml":
        return {video_name(path): read_trackmate_xml(path, voxel)}, False
    if listing := track_list(path):
        return {video_name(path): read_challenge(listing, voxel)}, False
    if path.is_dir():
        if not (files := lineage_files(path)):
            raise InputError(f"{path} holds no lineage: no .geff, .mastodon, .csv, .truth.xml or res_track.txt file.")
        return {
            name: found for file in files.values() for name, found in read_videos(file, voxel, voxel_of)[0].items()
        }, True
    if has_columns(path, SPOT_COLUMNS) and not any(
        has_columns(path, [name]) for name in ("parent", "parent_id", "mother")
    ):
        return {video_name(path): read_trackmate_table(path, voxel)}, False
    return _from_table(path, video_name(path), voxel, voxel_of)


def _from_table(
    source: Path | pd.DataFrame, name: str, voxel: Voxel | None, voxel_of: Mapping[str, Voxel | None]
) -> tuple[dict[str, Lineage], bool]:
    table = cell_table(
        source, [*SUBMISSION, *VERDICT_COLUMNS, "status", "confidence", "link_status", "link_confidence"]
    )
    if "verdict" in table and "parent_t" in table:
        return {name: from_verdicts(table, voxel)[0]}, False
    if "row_type" in table:
        return from_submission(table, voxel_of, voxel), True
    return {name: from_plain(table if "id" in table else table.rename(columns={"node_id": "id"}), voxel)}, False


# %%
#| export
def read_lineages(source: LineageLike, voxel: Sequence[float] | None = None) -> dict[str, Lineage]:
    """Every video in a file, folder or DataFrame. `voxel` (z, y, x in µm) applies only to those with no scale of their own."""
    size = None if voxel is None else checked_voxel(voxel)
    if isinstance(source, Lineage):
        return {"lineage": source}
    if isinstance(source, pd.DataFrame):
        return _from_table(source, "lineage", size, {})[0]
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"A lineage is a path, a Lineage or a DataFrame with id, t, y, x and parent, not a {type(source).__name__}."
        )
    return read_videos(Path(source), size, {})[0]


def read_lineage(source: LineageLike, voxel: Sequence[float] | None = None, *, tag: str | None = None) -> Lineage:
    """The one lineage in a GEFF store, Mastodon project, TrackMate file, challenge folder, table or DataFrame.

    With a `tag`, only the spots of a Mastodon project that carry it.
    """
    videos = read_lineages(source, voxel)
    if len(videos) != 1:
        name = "The table" if isinstance(source, pd.DataFrame) else source
        raise InputError(f"{name} holds {len(videos)} videos ({first_few(videos)}), but one is needed here.")
    [lineage] = videos.values()
    return with_tag(lineage, tag) if tag else lineage


# %% [markdown]
# ## Writing
#
# `x.geff` is GEFF and `x.csv` a plain table. Several videos go into one submission if the name ends in `.csv`, and otherwise into a folder with
# a file each. The format is settled before any work is done, so that an hour of tracking does not end in a complaint about a file name.


# %%
#| exporti
def output_format(path: Path, videos: int, format: str | None) -> tuple[str, bool]:
    """The format to write, and whether `path` is a folder of such files."""
    if format is not None and format not in FORMATS:
        raise InputError(f"There is no format '{format}'. {did_you_mean(format, FORMATS)}")
    fitting = [name for name, endings in FORMATS.items() if path.name.lower().endswith(endings)]
    format = format or ("kaggle" if "kaggle" in fitting and videos != 1 else next(iter(fitting), "geff"))
    if format == "ctc" or (not path.suffix and format != "kaggle"):
        return format, format != "ctc" or videos != 1
    if format not in fitting:
        raise InputError(
            f"{path}: the name must end in .geff for GEFF, in .xml for TrackMate, in .graphml for networkx, or in .csv for a table or a submission."
        )
    if videos != 1 and format != "kaggle":
        raise InputError(f"{path} cannot hold {videos} videos. Use --format kaggle with a .csv name, or name a folder.")
    return format, False


def _write(lineage: Lineage, path: Path, format: str, shape: tuple[int, ...] | None, image: Path | None) -> None:
    with blamed_on(path.name):
        if format == "geff":
            write_geff(lineage, path)
        elif format == "networkx":
            write_graphml(lineage, path)
        elif format == "trackmate":
            write_trackmate_xml(lineage, path, shape, image)
        elif format == "ctc":
            write_challenge(lineage, path, shape)
        else:
            write_table(to_track_table(lineage) if format == "napari" else to_plain(lineage), path)


# %%
#| export
def write_lineages(
    videos: Lineage | Mapping[str, Lineage],
    path: str | Path,
    format: str | None = None,
    *,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    images: Mapping[str, Path] | None = None,
) -> None:
    """Write one lineage, or several by video name; by default in the format that the name suggests.

    The formats are `table`, `geff`, `kaggle`, `napari`, `networkx`, `trackmate` and `ctc`. The last two take each movie's shape from `shapes`,
    and TrackMate its file from `images`.
    """
    path, shapes, images = Path(path), shapes or {}, images or {}
    videos = {video_name(path): videos} if isinstance(videos, Lineage) else videos
    format, is_folder = output_format(path, len(videos), format)
    if format == "kaggle":
        with blamed_on(path.name):
            return write_table(to_submission(videos), path)
    if not is_folder:
        [(name, lineage)] = videos.items()
        return _write(lineage, path, format, shapes.get(name), images.get(name))
    if unsafe := [name for name in videos if Path(name).name != name]:
        raise InputError(f"The video name {first_few(unsafe)} cannot be a file name. Rename it, or write a submission.")
    with atomic(path) as draft:
        draft.mkdir()
        for name, lineage in videos.items():
            _write(lineage, draft / f"{name}{FORMATS[format][0]}", format, shapes.get(name), images.get(name))


# %% [markdown]
# Around four formats, and back to where we began.

# %%
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np

from cellmri.cells.lineage import sketch

scratch, voxel = TemporaryDirectory(), (2.0, 0.5, 0.5)
carried = family = replace(sketch("0:20 1:20.5 2:10", "1:20.5 2:30"), voxel_um=voxel)
for name, kind in [("a.csv", "table"), ("a.geff", "geff"), ("b.csv", "napari"), ("a.csv.gz", "kaggle")]:
    write_lineages(carried, Path(scratch.name) / name, kind)
    carried = read_lineage(Path(scratch.name) / name, voxel)
assert np.array_equal(carried.positions, family.positions) and np.array_equal(carried.edges, family.edges)
