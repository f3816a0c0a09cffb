# %% [markdown]
# # A movie in many files
#
# Microscopes export a file for each frame, or for each frame, plane and channel, and say which in the name: `dish_t003_z12_ch01.tif`. Sorting such names
# and calling each a frame would track a cell from one channel into the next. So the names are read as a table, with a column for each part that varies.

# %%
#| default_exp cells.io.folders

# %%
#| exporti
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from cellmri.base.errors import InputError, first_few, warn
from cellmri.cells.io.images import Index, Position, Source, assembled, chosen_position
from cellmri.cells.io.tiff import tiff_members, tiff_part, tiff_source

TIFFS, PICTURES = (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk"), (".png", ".jpg", ".jpeg", ".bmp")
_LABELS = {
    "t": "t|tp|tm|tl|time|timepoint|frame",
    "z": "z|zs|slice|plane|pln",
    "c": "c|ch|chn|channel|w|cam",
    "p": "pos|position|xy|series|scene|well|field|fov|site|tile",
}
_CLOCK = r"\d{4}[-_]?\d\d[-_]?\d\d[-_T ]\d\d[-_.h]?\d\d(?:[-_.m]?\d\d)?|\d+d\d\dh\d\dm"

# %% [markdown]
# ## What varies in the names
#
# A name is cut into words, numbers and clock times. A part takes its axis from the word before it. Parts that always change together, as in `w1GFP` and
# `w2RFP`, are one. A lone number with no known word counts frames; any other unknown part is left for the user to name.


# %%
#| exporti
def _varying_parts(files: Sequence[Path]) -> tuple[str, list[pd.Series]]:
    """An axis letter for each part of the names that varies, and that part of every name."""
    pieces = [re.findall(rf"{_CLOCK}|\d+|[^\W\d_]+", file.stem) for file in files]
    if odd := [file.name for file, own in zip(files, pieces, strict=True) if len(own) != len(pieces[0])]:
        raise InputError(
            f"{files[0].parent}: {files[0].name} is not named like {first_few(odd, 3)}. Keep only one movie's files in the folder."
        )
    table, axes, parts = pd.DataFrame(pieces), [], list[pd.Series]()
    for at in table.columns[table.nunique() > 1]:
        word, numeric = table.iloc[0, at - 1].lower() if at else "", table[at].str.isdecimal().all()
        axis = next((axis for axis, words in _LABELS.items() if numeric and re.fullmatch(words, word)), "?")
        axis = "t" if table[at].str.fullmatch(_CLOCK).all() else axis
        twins = [n for n, part in enumerate(parts) if np.array_equal(part.factorize()[0], table[at].factorize()[0])]
        if not twins:
            axes.append(axis)
            parts.append(table[at])
        elif axes[twins[0]] == "?":
            axes[twins[0]], parts[twins[0]] = axis, table[at] if numeric else parts[twins[0]]
    counts_frames = axes.count("?") == 1 and "t" not in axes and parts[axes.index("?")].str.isdecimal().all()
    return "".join(axes).replace("?", "t" if counts_frames else "?"), parts


# %%
names = [Path(f"dish2_w{c}_t{t}.tif") for c in ("1GFP", "2RFP") for t in (1, 2, 10)]
axes, parts = _varying_parts(names)
assert axes == "ct"
pd.DataFrame(dict(zip(axes, parts, strict=True))).set_axis(map(str, names))

# %% [markdown]
# ## Holes
#
# Numbers may start anywhere and count in any step. If a few frames are absent, the later ones keep their place in time, and the holes are empty frames,
# across which cells are linked. An absent plane or channel has no such stand-in.


# %%
#| exporti
def _places(part: pd.Series, axis: str, folder: Path) -> np.ndarray:
    """Where each file lies along one axis."""
    if axis not in "tz" or not part.str.fullmatch(r"\d{1,18}").all():
        return np.asarray(pd.Index(natsorted(part.unique())).get_indexer(part))
    values = part.astype(np.int64).to_numpy()
    step = np.gcd.reduce(values - values.min()) or 1
    places = (values - values.min()) // step
    if (present := len(np.unique(places))) <= places.max():
        first = values.min() + step * np.setdiff1d(np.arange(min(places.max(), 2 * present)), places)
        hole = f"{folder}: the {'frame' if axis == 't' else 'plane'} numbered {first_few(first)} is missing"
        if axis == "z" or places.max() >= 2 * present:
            raise InputError(f"{hole}. Restore the files, or number them without gaps.")
        warn(f"{hole}. It is read as empty, so that later frames keep their time.")
    return np.asarray(places)


def _grid(files: Sequence[Path], axes: str, parts: Sequence[pd.Series]) -> tuple[str, np.ndarray]:
    """The files as an array with one axis for each letter; None in an empty frame. Parts with one letter count together."""
    folder, letters = files[0].parent, "".join(dict.fromkeys(axes))
    joined = [
        pd.concat([part for part, its in zip(parts, axes, strict=True) if its == axis], axis=1) for axis in letters
    ]
    places = [_places(own.agg("-".join, axis=1), axis, folder) for own, axis in zip(joined, letters, strict=True)]
    if np.prod([len(np.unique(along)) for along in places], dtype=float) != len(files):
        raise InputError(
            f"{folder}: its {len(files):,} files do not fill the axes '{letters}' that their names give, so some are missing "
            "or belong to another movie. Restore them, or move out the unfinished frame."
        )
    grid = np.full([along.max() + 1 for along in places], None)
    grid[tuple(places)] = files if places else files[0]
    return letters, grid


# %% [markdown]
# ## The files themselves
#
# Every header is checked at once, so that a misfit does not surface hours into the work. A palette PNG gives its numbers and not its colours, which is what a
# label image needs. A stack of planes in a file that is one frame is its depth.


# %%
#| exporti
def image_files(folder: Path) -> list[Path]:
    """The TIFF files of a folder, or else its other pictures, in natural order."""
    files = natsorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return next(filter(None, ([one for one in files if one.suffix.lower() in kind] for kind in (TIFFS, PICTURES))), [])


def is_one_image(files: Sequence[Path]) -> bool:
    """Whether the first file is a TIFF that accounts for all the others."""
    return files[0].suffix.lower() in TIFFS and set(tiff_members(files[0])) >= set(files)


def _part(path: Path, wanted: Index) -> Any:
    from PIL import Image

    if path.suffix.lower() in TIFFS:
        return tiff_part(path, wanted)
    with Image.open(path) as picture:
        return np.asarray(picture)[wanted]


def _header(path: Path) -> Source:
    from PIL import Image

    if path.suffix.lower() in TIFFS:
        return tiff_source(path)
    with Image.open(path) as picture:
        shape = (picture.height, picture.width, len(picture.getbands()))[: 2 + (len(picture.getbands()) > 1)]
    return Source("yxc"[: len(shape)], shape, lambda wanted: _part(path, wanted))


def folder_source(files: Sequence[Path], position: Position = None, axes: str | None = None) -> Source:
    """`axes` has a letter for each part of the names that varies, and then those of one file."""
    first, (named, parts) = _header(files[0]), _varying_parts(files)
    if misfits := [f"{file.name} is {shape}" for file in files if (shape := _header(file).shape) != first.shape]:
        raise InputError(
            f"{files[0].parent}: the frames differ in shape. {files[0].name} is {first.shape}, but {first_few(misfits, 3)}. "
            "Crop them alike, or move out the files that are not frames."
        )
    if not axes and ("t" in first.axes or first.axes.count("?") > 1):
        raise InputError(f"{files[0]} is a movie of its own, not one frame. Give one such file at a time.")
    own = first.axes if "z" in named + first.axes else first.axes.replace("?", "z")
    if len(axes := axes or named + own) != len(named + own) or "?" in axes[: len(named)]:
        varying = "; ".join(first_few(part.unique(), 2) for part in parts)
        raise InputError(
            f"{files[0].parent}: the names vary in {len(parts)} part(s) ({varying}), which could be frames, planes, channels or positions. "
            f"Give --axes with t, z, c or p for each part, then '{own}' for the files' own axes."
        )
    if "p" not in axes:
        chosen_position(files[0].parent, ["0"], position)
    elif "p" in axes[: len(parts)]:
        stage = pd.concat([part for part, axis in zip(parts, axes, strict=False) if axis == "p"], axis=1).agg(
            "-".join, axis=1
        )
        labels = natsorted(stage.unique())
        here = (stage == labels[chosen_position(files[0].parent, labels, position)]).to_numpy()
        files = [file for file, kept in zip(files, here, strict=True) if kept]
        parts, axes = (
            [part[here] for part, axis in zip(parts, axes, strict=False) if axis != "p"],
            axes.replace("p", ""),
        )
    letters, grid = _grid(files, axes[: len(parts)], parts)

    def piece(place: Index, within: Index) -> Any:
        return _part(file, within) if (file := grid.item(place)) else np.zeros_like(_part(files[0], within))

    shape, index = (*grid.shape, *first.shape), assembled(grid.shape, piece)
    return Source(letters + axes[len(parts) :], shape, index, first.sizes_um, {}, first.interval_s, tuple(files))


# %% [markdown]
# The **real** fly embryo (Amat et al. 2014) comes as a stack for each frame.

# %%
from tempfile import TemporaryDirectory

from PIL import Image

from cellmri.base.datasets import find_dataset

scratch, fly = TemporaryDirectory(), find_dataset("drosophila")
for name in ("t0_c0.png", "t0_c1.png", "t1_c0.png", "t1_c1.png"):
    Image.new("L", (8, 6)).save(Path(scratch.name, name))
assert folder_source(image_files(Path(scratch.name))).axes == "tcyx"

source = folder_source(image_files(fly / "frames" if fly else Path(scratch.name)))
source.axes, source.shape
