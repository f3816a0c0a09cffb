# %% [markdown]
# # Movies
#
# A light-sheet movie can be larger than the disk of the machine that looks at it, let alone its memory. So a `Movie` holds no pixels: it knows
# its shape and its voxel, and reads one frame, or one region of a frame, when asked. Frames are always (z, y, x); a 2D movie has a single plane.

# %%
#| default_exp cells.movies

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from cellmri.base.errors import InputError, first_few
from cellmri.base.limits import FRAME_VOXELS, FRAMES, READ_VOXELS
from cellmri.cells.formats import video_name
from cellmri.cells.io.images import Source, refuse_level, tiff_folder, tiff_source, zarr_source
from cellmri.cells.lineage import Lineage, Voxel, checked_voxel, missing_voxel

Region = tuple[slice, slice, slice]
Image = NDArray[np.float32]
WHOLE: Region = (slice(None), slice(None), slice(None))


# %%
#| export
@dataclass(frozen=True)
class Movie:
    """A movie of `shape` (frames, z, y, x) with voxels of `voxel_um`. `read` maps a frame and a region to pixels.

    `origin_um` is where its first voxel lies, and `interval_s` the time between frames if the file says.
    """

    name: str
    shape: tuple[int, int, int, int]
    voxel_um: Voxel
    read: Callable[[int, Region], NDArray[Any]] = field(repr=False)
    origin_um: Voxel = (0.0, 0.0, 0.0)
    interval_s: float | None = None

    @classmethod
    def from_array(cls, pixels: Any, voxel: Sequence[float], name: str = "movie") -> "Movie":
        """From a NumPy, Zarr or Dask array of shape (t, z, y, x) or (t, y, x)."""
        if pixels.ndim not in (3, 4):
            raise InputError(
                f"A movie has the axes (t, z, y, x) or (t, y, x), but this array's shape is {pixels.shape}."
            )
        source = Source("tzyx" if pixels.ndim == 4 else "tyx", pixels.shape, pixels.__getitem__, {})
        return _movie(source, Path(name), voxel, None)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        """The number of space axes: 2 or 3."""
        return 2 if self.shape[1] == 1 else 3

    def frame(self, t: int, region: Region = WHOLE) -> Image:
        """Frame `t` as (z, y, x) floats. Pixels that are NaN, as registration leaves at the borders, are dark."""
        if not 0 <= t < len(self):
            raise IndexError(f"{self.name} has no frame {t}.")
        READ_VOXELS.check(
            prod(len(range(size)[part]) for size, part in zip(self.shape[1:], region, strict=True)), self.name
        )
        pixels = np.asarray(self.read(t, region), dtype=np.float32)
        if not (known := np.isfinite(pixels)).all():
            pixels = np.where(known, pixels, pixels[known].min() if known.any() else np.float32(0))
        return pixels


# %% [markdown]
# ## From a file's axes to ours
#
# Each kind of file is first described as a `Source`: axis letters, a shape, a way to index it, and whatever sizes it states. The rest is the same for
# all. A file with several channels needs to be told which one shows the nuclei.


# %%
#| exporti
def _movie(source: Source, path: Path, voxel: Sequence[float] | None, channel: int | None) -> Movie:
    size = dict.fromkeys("tczyx", 1) | dict(zip(source.axes, source.shape, strict=True))
    if not {"y", "x"} <= set(source.axes) <= set("tczyx") or len(set(source.axes)) < len(source.axes):
        raise InputError(f"{path} has the axes '{source.axes}', not t, c, z, y and x. Save it as OME-Zarr or OME-TIFF.")
    if 0 in source.shape:
        raise InputError(f"{path} has no pixels: its shape is {source.shape}.")
    FRAMES.check(size["t"], path)
    FRAME_VOXELS.check(prod(size[axis] for axis in "zyx"), path)
    if (channel is None and size["c"] > 1) or not 0 <= (channel or 0) < size["c"]:
        raise InputError(f"{path} has {size['c']} channel(s), counted from 0. Choose the nuclei with --channel.")
    if voxel is None:
        needed = "zyx" if size["z"] > 1 else "yx"
        if unsized := [axis for axis in needed if not source.sizes_um.get(axis)]:
            raise missing_voxel(path, f"its metadata gives no physical size for {', '.join(unsized)}")
        voxel = [source.sizes_um[axis] for axis in needed]
    space = [axis for axis in source.axes if axis in "zyx"]

    def read(t: int, region: Region) -> NDArray[Any]:
        wanted = dict(zip("tczyx", (t, channel or 0, *region), strict=True))
        try:
            pixels = np.asarray(source.index(tuple(wanted[axis] for axis in source.axes)))
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: frame {t} cannot be read ({error}). Copy or export the movie again.") from None
        pixels = pixels.transpose([space.index(axis) for axis in "zyx" if axis in space])
        return pixels if "z" in space else pixels[None]

    z, y, x = (source.origin_um.get(axis, 0.0) if size[axis] > 1 else 0.0 for axis in "zyx")
    shape = size["t"], size["z"], size["y"], size["x"]
    return Movie(video_name(path), shape, checked_voxel(voxel), read, (z, y, x), source.interval_s)


# %% [markdown]
# ## Opening
#
# A folder of TIFF files is one movie, with a file for each frame. A folder of Zarr stores is many movies.


# %%
#| exporti
def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup", ".zarray")) and ".geff" not in path.name


def is_tiff(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".tif", ".tiff") and not path.name.startswith(".")


def movie_paths(path: Path) -> dict[str, Path]:
    stores = natsorted(filter(is_zarr, path.iterdir())) if path.is_dir() and not is_zarr(path) else []
    names = [video_name(store) for store in stores]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{path} holds more than one movie called {first_few(twice)}. Rename one.")
    return {video_name(one): one for one in stores or [path]}


# %%
#| export
def open_movie(path: str | Path, voxel: Sequence[float] | None = None, channel: int | None = None) -> Movie:
    """A Zarr store, a TIFF or a folder of TIFF frames. `voxel` (z, y, x in µm) overrides the file's own."""
    path = Path(path)
    if is_zarr(path):
        return _movie(zarr_source(path), path, voxel, channel)
    if is_tiff(path):
        return _movie(tiff_source(path), path, voxel, channel)
    if path.is_dir() and (frames := natsorted(filter(is_tiff, path.iterdir()))):
        return _movie(tiff_folder(frames), path, voxel, channel)
    problem = "is not a movie" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give a Zarr store, a TIFF file or a folder of TIFF frames.")


def open_movies(path: str | Path, voxel: Sequence[float] | None = None, channel: int | None = None) -> dict[str, Movie]:
    """One movie, or each Zarr store in a folder, by name."""
    return {name: open_movie(one, voxel, channel) for name, one in movie_paths(Path(path)).items()}


# %% [markdown]
# A pyramid's coarser levels are the same movie in larger voxels. Where the user's voxel overrules the file's, or the file states none, a level's voxel grows
# from the user's by as much as its array has shrunk.


# %%
#| export
def open_level(path: str | Path, level: int, voxel: Sequence[float] | None = None, channel: int | None = None) -> Movie:
    """A level of an OME-Zarr pyramid. Level 0 is the finest, and `voxel` is that level's."""
    path = Path(path)
    finest = open_movie(path, voxel, channel)
    if not level or not is_zarr(path):
        refuse_level(path, level, 1)
        return finest
    if voxel is None:
        return _movie(zarr_source(path, level), path, None, channel)
    coarse = _movie(zarr_source(path, level), path, voxel, channel)
    factors = np.rint(np.divide(finest.shape[1:], coarse.shape[1:]))
    z, y, x = (finest.origin_um + (factors - 1) / 2 * finest.voxel_um).tolist()
    return replace(coarse, voxel_um=checked_voxel((factors * finest.voxel_um).tolist()), origin_um=(z, y, x))


# %% [markdown]
# Frames come in natural order, so `t10` follows `t2`. And a voxel size is never guessed.

# %%
from tempfile import TemporaryDirectory

import pytest
import tifffile

scratch = TemporaryDirectory()
for t in (1, 2, 10):
    tifffile.imwrite(Path(scratch.name) / f"t{t}.tif", np.full((5, 8, 8), t, dtype=np.uint16))

movie = open_movie(scratch.name, voxel=(2, 0.5, 0.5))
assert movie.shape == (3, 5, 8, 8) and [movie.frame(t).max() for t in range(3)] == [1, 2, 10]
with pytest.raises(InputError, match="no voxel size"):
    open_movie(scratch.name)

# %% [markdown]
# ## Where is zero?
#
# An OME-Zarr image may say that its first voxel lies somewhere other than at zero, and viewers such as napari draw it there. Annotations
# made in them are in those *world* coordinates, and so are the lineages that we write. Files in voxels, such as a submission, count from
# the first voxel instead.
#
# A lineage that knows where the first voxel lies in its own coordinates can be moved between the two. One that does not know is taken to be in the world.


# %%
#| exporti
def placed(lineage: Lineage, origin_um: Voxel | None) -> Lineage:
    """In coordinates whose first voxel lies at `origin_um`. Unchanged if either origin is unknown."""
    if origin_um is None or lineage.origin_um is None or origin_um == lineage.origin_um:
        return lineage
    return replace(
        lineage, positions=lineage.positions + np.subtract(origin_um, lineage.origin_um), origin_um=origin_um
    )


def in_image(lineage: Lineage, movie: Movie) -> Lineage:
    """Measured from the movie's first voxel, as everything that touches pixels expects."""
    return placed(replace(lineage, origin_um=lineage.origin_um or movie.origin_um), (0.0, 0.0, 0.0))


def in_world(lineage: Lineage, movie: Movie) -> Lineage:
    """The reverse, for a lineage that was measured from the first voxel."""
    return placed(replace(lineage, origin_um=(0.0, 0.0, 0.0)), movie.origin_um)


# %%
from cellmri.cells.lineage import sketch

movie = replace(Movie.from_array(np.zeros((2, 8, 8)), (1, 1, 1)), origin_um=(0, 0, 100))
annotated = sketch("0:103 1:104")
assert in_image(annotated, movie).positions[:, 2].tolist() == [3, 4]
assert in_image(in_image(annotated, movie), movie).positions[:, 2].tolist() == [3, 4]
assert in_world(in_image(annotated, movie), movie).positions[:, 2].tolist() == [103, 104]
