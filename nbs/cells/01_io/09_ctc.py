# %% [markdown]
# # The Cell Tracking Challenge layout
#
# The field's benchmark stores a lineage as a folder: a label image for each frame, in which a cell keeps its number for as long as it is
# seen without a break, and a text file with a line for each such track.
#
# | | Label images | Tracks: label, first frame, last frame, parent or 0 |
# |---|---|---|
# | A result, `01_RES/` | `mask000.tif`, ... | `res_track.txt` |
# | Truth, `01_GT/TRA/` | `man_track000.tif`, ... | `man_track.txt` |
#
# A cell that is missed for a frame comes back as a new track, whose parent has that one child.

# %%
#| default_exp cells.io.ctc

# %%
#| exporti
import re
import struct
from collections.abc import Callable
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import atomic
from cellmri.base.limits import READ_VOXELS
from cellmri.cells.io.labels import centroids
from cellmri.cells.io.tables import blamed_on
from cellmri.cells.io.tiff import tiff_source
from cellmri.cells.lineage import Floats, Ints, Lineage, Voxel, checked_voxel, missing_voxel, tracks_of

_LISTS = ("res_track.txt", "man_track.txt", "TRA/man_track.txt")
_MOST_VOXELS = 2**33  # In one frame: 16 GB of labels.

# %% [markdown]
# ## From points to masks
#
# A lineage that was not made from masks has no outlines. Then each cell becomes a ball about its nearest voxel. The ball stops short of half way to the
# next cell,
#
# $$r_i = \min\left(r,\ \tfrac12 \min_{j \ne i} \lVert x_i - x_j \rVert\right),$$
#
# so no two overlap, and each one's centre of mass is where it was drawn, unless the border of the image cuts it. These are markers, not outlines.


# %%
#| exporti
def neighbour_distances(positions: Floats) -> Floats:
    """From each point to the nearest other; infinite for a point alone."""
    return np.asarray(KDTree(positions).query(positions, k=2)[0][:, 1])


def draw_balls(names: Ints, centres: Ints, shape: tuple[int, ...], voxel_um: Voxel, radius_um: float) -> NDArray[Any]:
    """A label image with a ball of each name about its centre (z, y, x in whole voxels, all different)."""
    labels = np.zeros(shape, dtype=np.uint16)
    radii = np.minimum(radius_um, 0.499 * neighbour_distances(centres * np.array(voxel_um)))
    for name, centre, radius in zip(names, centres, radii, strict=True):
        reach = (radius / np.array(voxel_um)).astype(int)
        box = tuple(map(slice, np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, shape)))
        steps = zip(np.ogrid[box], centre, voxel_um, strict=True)
        labels[box][sum(((grid - at) * size) ** 2 for grid, at, size in steps) <= radius**2] = name
    return labels


# %%
from cellmri.base.figures import figure

points = np.array([[0, 12, 12], [0, 12, 21], [0, 14, 45]])
drawn_labels = draw_balls(np.array([1, 2, 3]), points, (1, 26, 60), (1, 1, 1), radius_um=8)
assert np.array_equal(centroids(drawn_labels)[1], points)

with figure(size=(4.5, 2.2)) as (drawn, axes):
    axes.imshow(np.ma.masked_equal(drawn_labels[0], 0), cmap="viridis")
    axes.set(xlabel="x (µm)", ylabel="y (µm)")
drawn

# %% [markdown]
# ## Reading
#
# The frame of an image is the number in its name. The challenge's own images state no voxel size, which its web site lists instead.


# %%
#| exporti
def track_list(path: Path) -> Path | None:
    """The text file of tracks that a path is, or holds."""
    files = [path] if path.name in _LISTS else [path / name for name in _LISTS]
    return next(filter(Path.is_file, files), None)


def _listed_parents(listing: Path) -> dict[int, int]:
    parents = {}
    for number, line in enumerate(listing.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if found := re.fullmatch(r"\s*([0-9]{1,18})\s+[0-9]+\s+[0-9]+\s+([0-9]{1,18})\s*", line):
            parents[int(found[1])] = int(found[2])
        elif line.strip():
            raise InputError(f"{listing}: line {number} is not four whole numbers (label, first, last, parent).")
    return parents


def _markers(folder: Path, voxel: Voxel | None) -> tuple[pd.DataFrame, Voxel]:
    """The frame, label and centre in voxels of every marker, in order of frame; and the voxel."""
    import tifffile

    named = (re.fullmatch(r"(?:mask|man_track)([0-9]+)\.tiff?", path.name, re.I) for path in folder.iterdir())
    if not (files := dict(sorted((int(found[1]), folder / found[0]) for found in named if found))):
        raise InputError(f"{folder} has a list of tracks but no label images (mask000.tif or man_track000.tif).")
    rows = []
    for t, file in files.items():
        try:
            source = tiff_source(file)
            READ_VOXELS.check(prod(source.shape), "it")
            names, centres = centroids(tifffile.imread(file).reshape(-1, *source.shape[-2:]))
        except (ValueError, RuntimeError, LookupError, struct.error) as error:
            raise InputError(f"{file} is not a readable label image: {error}") from None
        rows.append(pd.DataFrame(centres, columns=list("zyx")).assign(t=t, label=names))
    sizes = [source.sizes_um.get(axis, 0) for axis in "zyx"[-len(source.shape) :]]
    if (voxel := checked_voxel(sizes) if all(sizes) else voxel) is None:
        raise missing_voxel(folder, "its label images state none")
    return pd.concat(rows, ignore_index=True), voxel


def read_challenge(listing: Path, voxel: Voxel | None) -> Lineage:
    parents, (nodes, voxel) = _listed_parents(listing), _markers(listing.parent, voxel)
    tracks = nodes.groupby("label").indices
    if odd := sorted(tracks.keys() ^ (parents.keys() | set(parents.values()) - {0})):
        raise InputError(
            f"{listing} and the label images beside it disagree about the track {first_few(odd)}. Copy the whole folder again."
        )
    edges = [np.column_stack([rows[:-1], rows[1:]]) for rows in tracks.values()]
    edges += [np.array([[tracks[parent][-1], tracks[label][0]]]) for label, parent in parents.items() if parent]
    with blamed_on(listing):
        lineage = Lineage.from_ids(
            nodes.index, nodes["t"], nodes[list("zyx")].to_numpy() * voxel, np.vstack(edges) if edges else []
        )
    return replace(lineage, voxel_um=voxel, origin_um=(0, 0, 0), node_data={"label": nodes["label"].to_numpy()})


# %% [markdown]
# ## Writing
#
# The challenge counts a cell as found if its mask covers more than half of the true marker, so a single voxel will not do. We draw
# balls as wide as the usual distance between neighbouring cells allows. The images should have the movie's shape; without
# the movie they just hold the cells, which is enough to carry a lineage but not for the challenge's own scorer.


# %%
#| exporti
def _whole_voxels(lineage: Lineage, voxel: Voxel, shape: tuple[int, ...]) -> Ints:
    """A refined position can lie just outside the image, and is moved in."""
    nearest = np.rint(lineage.positions / voxel).astype(np.int64)
    centres: Ints = np.clip(nearest, 0, np.array(shape[1:]) - 1)
    outside = (np.abs(nearest - centres) > 2).any(axis=1) | (lineage.frames < 0) | (lineage.frames >= shape[0])
    if outside.any():
        raise InputError(
            f"Node {first_few(lineage.ids[outside])} lies outside the image, whose voxels count from 0. Check the units."
        )
    if (shared := pd.DataFrame(centres).assign(t=lineage.frames).duplicated()).any():
        raise InputError(
            f"Node {first_few(lineage.ids[shared])} shares a voxel with another. Remove one, or write GEFF."
        )
    return centres


def track_lines(lineage: Lineage) -> tuple[Ints, str]:
    tracks, parents = tracks_of(lineage, across_gaps=False)
    if len(merged := lineage.ids[lineage.parent_counts > 1]):
        raise InputError(
            f"Node {first_few(merged)} has two parents, which this layout cannot hold. Write GEFF instead."
        )
    if tracks.max(initial=0) >= 2**16:
        raise InputError(f"{tracks.max():,} tracks do not fit this layout's 16-bit images. Write GEFF instead.")
    spans = pd.Series(lineage.frames).groupby(tracks).agg(["min", "max"]).itertuples()
    return tracks, "".join(f"{label} {first} {last} {parents.get(label, [0])[0]}\n" for label, first, last in spans)


def _enclosing_shape(lineage: Lineage, voxel: Voxel, radius_um: float) -> tuple[int, ...]:
    far = lineage.positions.max(axis=0, initial=0)
    extent = np.ceil((far + radius_um * (far > 0)) / voxel) + 1
    if extent.prod() > _MOST_VOXELS:
        raise InputError(f"An image that holds these cells would be {extent.tolist()} voxels. Check the units.")
    warn("The label images only just hold the cells. Give --movie to make them the size of the movie.")
    return (int(lineage.frames.max(initial=0)) + 1, *extent.astype(int).tolist())


def _balls(
    lineage: Lineage, tracks: Ints, voxel: Voxel, shape: tuple[int, ...] | None
) -> tuple[int, Callable[[int], NDArray[Any]]]:
    """The number of frames, and a function that draws one."""
    lineage = replace(lineage, positions=lineage.positions - (lineage.origin_um or 0))
    frames = pd.Series(lineage.frames).groupby(lineage.frames).indices
    apart = np.concatenate([[], *(neighbour_distances(lineage.positions[rows]) for rows in frames.values())])
    radius_um = float(np.median(apart[apart < np.inf])) / 2 if (apart < np.inf).any() else 5 * voxel[2]
    size = shape or _enclosing_shape(lineage, voxel, radius_um)
    centres = _whole_voxels(lineage, voxel, size)
    return size[0], lambda t: draw_balls(tracks[rows := frames.get(t, [])], centres[rows], size[1:], voxel, radius_um)


def write_challenge(lineage: Lineage, folder: Path, shape: tuple[int, ...] | None) -> None:
    """With a ball for each cell. `shape` is the movie's: frames, z, y, x."""
    if (voxel := lineage.voxel_um) is None:
        raise missing_voxel("The lineage", "label images are in voxels")
    tracks, lines = track_lines(lineage)
    write_layout(folder, lines, *_balls(lineage, tracks, voxel, shape), None if lineage.unit == "pixel" else voxel)


def write_layout(
    folder: Path, lines: str, count: int, draw: Callable[[int], NDArray[Any]], voxel: Voxel | None
) -> None:
    import tifffile

    depth, height, width = voxel or (1, 1, 1)
    about = {"axes": "ZYX", "unit": "um" if voxel else "pixel", "spacing": depth}
    with atomic(folder) as draft:
        draft.mkdir()
        (draft / "res_track.txt").write_text(lines)
        for t in range(count):
            file = draft / f"mask{t:0{max(3, len(str(count - 1)))}}.tif"
            tifffile.imwrite(
                file, draw(t), imagej=True, resolution=(1 / width, 1 / height), metadata=about, compression="zlib"
            )


# %% [markdown]
# A division and a missed frame make four tracks, and come back as the same graph.

# %%
from tempfile import TemporaryDirectory

from cellmri.cells.lineage import sketch

scratch = TemporaryDirectory()
result = Path(scratch.name) / "01_RES"
family = replace(sketch("0:20 1:20 2:10 4:10", "1:20 2:30"), voxel_um=(1, 0.5, 0.5))
write_challenge(family, result, shape=(5, 1, 1, 90))

again = read_challenge(track_list(result), voxel=None)
assert again.positions[again.edges, 2].tolist() == [[20, 20], [20, 10], [10, 10], [20, 30]]
print((result / "res_track.txt").read_text())
