# %% [markdown]
# # Label images
#
# A segmenter such as Cellpose or StarDist writes a *label image*, in which the voxels of each cell hold its number and the background holds 0. Other things
# look much the same: a threshold, a pixel classifier's classes, or the microscope's own image. Here we tell them apart, and measure each cell.

# %%
#| default_exp cells.io.labels

# %%
#| exporti
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellmri.base.errors import InputError
from cellmri.cells.lineage import Floats, Ints, Voxel

Labels = NDArray[np.integer]

# %% [markdown]
# ## What kind of image is it?
#
# The likeliest mistake is to pass the microscope's own image, whose grey values would make thousands of "cells" in the middle of the field. It is easily
# told: in a label image, most neighbouring voxels that are both labelled have the same label.


# %%
#| exporti
def whole_labels(image: NDArray[Any]) -> Labels:
    """The same labels as whole numbers."""
    left, right = image[..., :-1], image[..., 1:]
    touching = np.count_nonzero(both := (left != 0) & (right != 0))
    scattered = touching > 100 and np.count_nonzero(both & (left != right)) > touching / 2
    if scattered or image.min() < 0 or (image.dtype.kind == "f" and (image != np.rint(image)).any()):
        raise InputError("it holds grey values, not a number for each cell. Use `cells track` for such a movie.")
    return image if image.dtype.kind in "iu" else image.astype(np.int64)


def pieces_of(image: NDArray[Any]) -> Labels:
    """A number for each connected piece of one value, in the order of their first voxels."""
    from skimage.measure import label

    return np.asarray(label(image))  # type: ignore[no-untyped-call]


# %% [markdown]
# A threshold gives all cells one value. ilastik's *Simple Segmentation* numbers classes from 1, so that not even the background is 0. In both, a value names
# a class and not a cell, and the cells are its connected pieces. Of two classes, the background is the one that holds most of the image's edge. With
# more, we cannot know which are the cells.


# %%
#| exporti
def foreground_class(frames: Sequence[Labels]) -> int | None:
    """The one value that all cells share in some frames of a movie, or None if each cell has a value of its own."""
    values = np.unique(np.concatenate([pd.unique(frame.ravel()) for frame in frames]))
    if len(classes := values[values != 0]) < 2:
        return int(classes[0]) if len(classes) else None
    if len(values) == 2:
        rim = np.concatenate([part.ravel() for frame in frames for part in (frame[:, [0, -1]], frame[..., [0, -1]])])
        return int(min(values, key=lambda value: np.count_nonzero(rim == value)))
    if len(classes) <= 6 and np.median([pieces_of(frame).max() for frame in frames]) > 3 * len(classes):
        raise InputError(
            f"it holds {len(classes)} classes in many pieces, not a number for each cell. "
            "Export the cells' class alone, or its objects (in ilastik, Object Identities)."
        )
    return None


# %%
frame = np.zeros((1, 20, 20), dtype=np.uint16)
frame[0, 2:5, 2:6], frame[0, 10:15, 10:15] = 7, 300
assert foreground_class([frame]) is None
assert foreground_class([255 * (frame > 0)]) == 255 and foreground_class([2 - (frame > 0)]) == 1

# %% [markdown]
# ## Measuring
#
# A cell stands at the mean of its voxels. Its *elongation* is the ratio of the longest axis to the shortest, for the ellipsoid with the same second
# moments. These are the definitions of scikit-image's `regionprops`. We sum over all cells at once, since linking needs them for every cell of a long movie.


# %%
#| exporti
def centroids(labels: NDArray[Any]) -> tuple[Ints, Floats]:
    """The labels of one (z, y, x) frame, and the centre of each in voxels."""
    where = np.nonzero(labels := whole_labels(labels))
    cell, names = pd.factorize(labels[where], sort=True)
    return names.astype(np.int64), _means(cell, where)


def _means(cell: Ints, columns: Sequence[NDArray[Any]]) -> Floats:
    return np.column_stack([np.bincount(cell, column) for column in columns]) / np.bincount(cell)[:, None]


def _elongations(cell: Ints, where: Sequence[Ints], centres: Floats, voxel: Sequence[float]) -> Floats:
    offsets = [(along - centres[cell, axis]) * voxel[axis] for axis, along in enumerate(where)]
    moments = np.tile(np.diag(np.square(voxel) / 12), (len(centres), 1, 1))  # A voxel has a width of its own.
    for first, second in combinations_with_replacement(range(len(voxel)), 2):
        moments[:, second, first] += _means(cell, [offsets[first] * offsets[second]])[:, 0]
    spreads = np.linalg.eigvalsh(moments)
    return np.asarray(np.sqrt(spreads[:, -1] / spreads[:, 0]))


# %% [markdown]
# A label may come in several pieces. Close together they are one cell, which a neighbour cuts in two. But if a number was used twice, or a speck far away
# has it, the mean lies where there is no cell. So pieces whose centres are more than a diameter and a half from the largest do not count toward the
# cell's place and measures.


# %%
#| exporti
def _near_main_piece(labels: Labels, where: tuple[Ints, ...], cell: Ints, voxel: Sequence[float]) -> NDArray[np.bool_]:
    """For each labelled voxel."""
    piece = pieces_of(labels)[where].astype(np.int64) - 1
    owner, sizes = np.zeros(piece.max() + 1, dtype=np.int64), np.bincount(piece)
    owner[piece] = cell
    if len(owner) == cell.max() + 1:
        return np.ones(len(cell), dtype=bool)
    main, centres = pd.Series(sizes).groupby(owner).idxmax().to_numpy()[owner], _means(piece, where) * voxel
    diameters = 1.2 * (np.bincount(cell)[owner] * np.prod(voxel)) ** (1 / len(voxel))
    return np.asarray(np.linalg.norm(centres - centres[main], axis=1) <= 1.5 * diameters)[piece]


def measure_labels(labels: Labels, voxel_um: Voxel, channels: Sequence[NDArray[Any]] = ()) -> pd.DataFrame:
    """A row for each label of a (z, y, x) frame: its centre, `size`, `elongation`, mean `intensity`, and whether it is `scattered`."""
    axes = "zyx" if len(labels) > 1 else "yx"
    flat, voxel = labels.reshape(labels.shape[-len(axes) :]), voxel_um[-len(axes) :]
    brightness = ["intensity"] if len(channels) == 1 else [f"intensity_{at}" for at in range(len(channels))]
    columns = ["label", *"zyx", "size", "elongation", *brightness, "scattered"]
    where = np.nonzero(flat)
    cell, names = pd.factorize(flat[where], sort=True)
    if not len(names):
        return pd.DataFrame(columns=columns, dtype=float).astype({"label": np.int64, "scattered": bool})
    near = _near_main_piece(flat, where, cell, voxel)
    table = pd.DataFrame({"label": names.astype(np.int64), "z": 0.0, "scattered": np.bincount(cell, ~near) > 0})
    cell, where = cell[near], tuple(along[near] for along in where)
    centres = _means(cell, where)
    table[list(axes)], table["size"] = centres * voxel, np.bincount(cell) * np.prod(voxel)
    table["elongation"] = _elongations(cell, where, centres, voxel)
    for name, image in zip(brightness, channels, strict=True):
        table[name] = _means(cell, [image.reshape(flat.shape)[where]])[:, 0]
    return table[columns]


# %% [markdown]
# These are **real** masks of touching cells in the skin of a living mouse (Yamamoto et al. 2022). Our measures agree with scikit-image's.

# %%
import tifffile
from skimage.measure import regionprops_table

from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure

skin = find_dataset("epidermis")
masks = tifffile.imread(skin / "masks.tif", key=0)[None] if skin else frame
cells = measure_labels(masks, (1, 1, 1))
theirs = regionprops_table(masks[0], properties=["area", "centroid"])
assert np.allclose(cells["size"], theirs["area"]) and np.allclose(cells["x"], theirs["centroid-1"])

with figure(1, 2, (9.5, 3.9), sharey=True) as (drawn, panels):
    for axes, name in zip(panels, ("size", "elongation"), strict=True):
        painted = cells.set_index("label")[name].reindex(range(masks.max() + 1)).to_numpy()[masks[0]]
        drawn.colorbar(axes.imshow(painted, interpolation="nearest"), label=name)
        axes.set(xlabel="x (pixels)")
    panels[0].set(ylabel="y (pixels)")
drawn
