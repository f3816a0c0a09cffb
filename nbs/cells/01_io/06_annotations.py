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
import struct
from dataclasses import replace
from functools import reduce
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np

from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.lineage import (
    Flags,
    Floats,
    Ints,
    Lineage,
    Voxel,
    checked_voxel,
    forward_in_time,
    micrometres_in,
    missing_voxel,
)

# %% [markdown]
# ## From the world to voxels
#
# The project names its BigDataViewer XML, and holds a backup of it. There, each frame of each *setup* (a channel or view) has a list of
# affine maps in x, y, z order, of which the last is applied first. We undo those of the first setup.


# %%
#| exporti
def _viewer_xml(path: Path, named: str) -> ElementTree.Element | None:
    # Mastodon writes the path as if the project were a folder, and with the slashes of the machine that it ran on.
    written = PureWindowsPath(named)
    for place in (Path(os.path.normpath(path.absolute() / written.as_posix())), path.parent / written.name):
        if place.suffix == ".xml" and place.is_file():
            return ElementTree.parse(place).getroot()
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
    from mastodon_reader import MastodonReader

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
    if viewer is None and np.ptp(scale) and positions[:, 0].any():
        raise InputError(
            f"{path} names the dataset {about['spim_data_file_path']}, which is needed to put its spots back on the image. "
            "Copy that XML file beside the project, or give the size of one unit of its space three times, as --voxel."
        )
    edges = forward_in_time(spots.index, frames, links[["source_idx", "target_idx"]])
    with blamed_on(path):
        lineage = Lineage.from_ids(spots.index, frames, positions * scale, edges)
    tags = {f"tag:{tags['name']}": spots[f"{tags['name']}_NAME"].to_numpy(dtype=str) for tags in tag_sets}
    return replace(lineage, voxel_um=size, origin_um=size and (0, 0, 0), node_data=tags)


# %% [markdown]
# ## Only what was verified
#
# A project often holds an automatic tracking, of which a person has checked and tagged a part. Only that part is truth.


# %%
#| exporti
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
from IPython.display import display

from cellmri.base.datasets import find_dataset

if folder := find_dataset("drosophila"):
    fly = read_mastodon(folder / "tgmm-mini.mastodon", (2.03, 0.406, 0.406))
    assert len(fly) == 3087 and 25 < fly.positions[:, 0].max() / 2.03 < 29
    display(fly)
