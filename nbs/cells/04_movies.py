# %% [markdown]
# # Movies
#
# A light-sheet movie can be larger than the disk of the machine that looks at it, let alone its memory. So a `Movie` holds no pixels: it knows
# its shape and its voxel, and reads one frame, or one region of a frame, when asked. Frames are always (z, y, x); a 2D movie has a single plane.

# %%
#| default_exp cells.movies

# %%
#| exporti
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
from natsort import natsorted
from numpy.typing import NDArray

from cellmri.base.errors import InputError, first_few
from cellmri.base.limits import FRAME_VOXELS, FRAMES, READ_VOXELS
from cellmri.cells.formats import video_name
from cellmri.cells.io.folders import PICTURES, TIFFS, folder_source, image_files, is_one_image
from cellmri.cells.io.images import (
    Position,
    Source,
    axis_letters,
    chosen_position,
    hdf5_source,
    npy_source,
    refuse_level,
    zarr_source,
)
from cellmri.cells.io.tiff import tiff_source
from cellmri.cells.io.vendors import czi_source, lif_source, nd2_source
from cellmri.cells.lineage import Lineage, Voxel, checked_voxel, missing_voxel

Region = tuple[slice, slice, slice]
Image = NDArray[np.float32]
WHOLE: Region = (slice(None), slice(None), slice(None))


# %%
#| exporti
@dataclass(frozen=True)
class Movie:
    """A movie of `shape` (frames, z, y, x) with voxels of `voxel_um`. `read` maps a frame and a region to pixels.

    `origin_um` is where its first voxel lies, and `interval_s` the time between frames if the file says.
    `unit` is "pixel" if it has no calibration. `files` are those that hold it, and `channels` is how many they have.
    """

    name: str
    shape: tuple[int, int, int, int]
    voxel_um: Voxel
    read: Callable[[int, Region], NDArray[Any]] = field(repr=False)
    origin_um: Voxel = (0.0, 0.0, 0.0)
    interval_s: float | None = None
    unit: str = "micrometer"
    files: tuple[Path, ...] = field(default=(), repr=False)
    channels: int = field(default=1, repr=False)

    @classmethod
    def from_array(cls, pixels: Any, voxel: Sequence[float], name: str = "movie") -> "Movie":
        """From a NumPy, Zarr or Dask array of shape (t, z, y, x) or (t, y, x)."""
        if pixels.ndim not in (3, 4):
            raise InputError(
                f"A movie has the axes (t, z, y, x) or (t, y, x), but this array's shape is {pixels.shape}."
            )
        source = Source("tzyx" if pixels.ndim == 4 else "tyx", pixels.shape, pixels.__getitem__)
        return _movie(source, Path(name), voxel, None)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        """The number of space axes: 2 or 3."""
        return 2 if self.shape[1] == 1 else 3

    def stored(self, t: int, region: Region = WHOLE) -> NDArray[Any]:
        """Frame `t` in the file's own type, as labels need."""
        if not 0 <= t < len(self):
            raise IndexError(f"{self.name} has no frame {t}.")
        spans = (range(size)[part] for size, part in zip(self.shape[1:], region, strict=True))
        READ_VOXELS.check(prod(map(len, spans)), self.name)
        return self.read(t, region)

    def frame(self, t: int, region: Region = WHOLE) -> Image:
        """Frame `t` as (z, y, x) floats. Pixels that are NaN, as registration leaves at the borders, are dark."""
        pixels = np.asarray(self.stored(t, region), dtype=np.float32)
        if not (known := np.isfinite(pixels)).all():
            pixels = np.where(known, pixels, pixels[known].min() if known.any() else np.float32(0))
        return pixels


# %% [markdown]
# ## Which axis is which
#
# A stack of planes with no names may be one volume or a flat movie, and tracking a volume from plane to plane gives a fine-looking lineage of nothing. So
# the user is asked. We go without asking only where a single reading makes sense: four axes are t, z, y, x, unless one is short enough to be channels.


# %%
#| exporti
class Unstated(InputError):
    """A file does not give its axes or its voxel."""


def _evident_axes(source: Source) -> str:
    axes, shape = source.axes, source.shape
    if not axes.strip("?") and len(axes) > 1 and (len(axes) == 2 or shape[-1] > 4):
        axes = axes[:-2] + "yx"
    if axes == "??yx" and not 1 < shape[1] <= 4:
        return "tzyx"
    if axes == "???yx" and 1 in shape[1:3]:
        return "tczyx" if shape[2] > 4 or shape[1:3] == (1, 1) else "tzcyx" if shape[1] > 4 else axes
    return axes


def _with_axes(source: Source, path: Path, axes: str | None) -> Source:
    if axes and (len(axes) != len(source.shape) or set(axes) - set("ptczyx")):
        raise InputError(
            f"{path} has the shape {source.shape}, so --axes needs {len(source.shape)} of the letters t, c, z, y, x and p."
        )
    named = axes or _evident_axes(source)
    FRAMES.check(source.shape[0] if named.startswith("?") else 0, path)  # No answer would make that one readable.
    long = [axis for axis, size in zip(named, source.shape, strict=True) if size > 1]
    if "?" in long or len(set(long)) < len(long) or not {"y", "x"} <= set(named):
        raise Unstated(
            f"{path} has the shape {source.shape}, and does not say what each axis is ('{named}'). Name them with --axes: "
            "t for frames, z for planes, c for channels and p for positions, as in tyx, tzyx or tcyx."
        )
    if not axes and "z" in long and "t" not in named:
        raise Unstated(
            f"{path} is labelled as one z stack ('{named}'), with nothing to track. If its slices are time points, give "
            f"--axes {named.replace('z', 't')}; if it is one frame, --axes {named}."
        )
    return replace(source, axes=named)


# %% [markdown]
# ## From a file's axes to ours
#
# From here on, every format is treated alike. A file with several channels needs to be told which one shows the cells. A voxel size comes from the
# user or from the file. With neither, the movie can still be tracked in pixels, if the user says so, and everything made from it then says "pixel".


# %%
#| exporti
def _voxel(source: Source, path: Path, deep: bool) -> Voxel:
    needed = "zyx" if deep else "yx"
    if unsized := [axis for axis in needed if not source.sizes_um.get(axis)]:
        problem = missing_voxel(path, f"its metadata gives no physical size for {', '.join(unsized)}")
        raise Unstated(f"{problem} Or work in pixels, with --pixels.")
    return checked_voxel([source.sizes_um[axis] for axis in needed])


def _movie(
    source: Source, path: Path, voxel: Sequence[float] | None, channel: int | None, position: Position = None
) -> Movie:
    # An axis of length one is indexed away, whatever it is called.
    axes = [axis if length > 1 or axis in "yx" else "?" for axis, length in zip(source.axes, source.shape, strict=True)]
    size = dict.fromkeys("ptczyx", 1) | dict(zip(axes, source.shape, strict=True))
    if 0 in source.shape:
        raise InputError(f"{path} has no pixels: its shape is {source.shape}.")
    FRAMES.check(size["t"], path)
    FRAME_VOXELS.check(prod(size[axis] for axis in "zyx"), path)
    stage = chosen_position(path, list(map(str, range(size["p"]))), position) if "p" in axes else 0
    if (channel is None and size["c"] > 1) or not 0 <= (channel or 0) < size["c"]:
        other = "" if "t" in source.axes else f" If they are frames, give --axes {source.axes.replace('c', 't')}."
        raise InputError(f"{path} has {size['c']} channel(s), counted from 0. Choose the cells' with --channel.{other}")
    voxel_um = _voxel(source, path, size["z"] > 1) if voxel is None else checked_voxel(voxel)
    space = [axis for axis in axes if axis in "zyx"]

    def read(t: int, region: Region) -> NDArray[Any]:
        wanted = dict(zip("?ptczyx", (0, stage, t, channel or 0, *region), strict=True))
        try:
            pixels = np.asarray(source.index(tuple(wanted[axis] for axis in axes)))
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: frame {t} cannot be read ({error}). Copy or export the movie again.") from None
        pixels = pixels.transpose([space.index(axis) for axis in "zyx" if axis in space])
        return pixels if "z" in space else pixels[None]

    z, y, x = (source.origin_um.get(axis, 0.0) if size[axis] > 1 else 0.0 for axis in "zyx")
    shape = size["t"], size["z"], size["y"], size["x"]
    return Movie(
        video_name(path), shape, voxel_um, read, (z, y, x), source.interval_s, files=source.files, channels=size["c"]
    )


# %% [markdown]
# ## Finding the reader
#
# The name's ending decides. A folder of images is one movie, and a folder of Zarr stores is many. An array in memory is taken as its maker would expect:
# t, y, x or t, z, y, x, or by its `dims` if it is an xarray.


# %%
#| exporti
_READERS: dict[str, Callable[[Path, Position], Source]] = {
    **dict.fromkeys(TIFFS, tiff_source),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5_source),
    ".npy": npy_source,
    ".czi": czi_source,
    ".nd2": nd2_source,
    ".lif": lif_source,
}


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup", ".zarray")) and ".geff" not in path.name


def is_tiff(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in TIFFS and not path.name.startswith(".")


def _is_array(source: object) -> bool:
    return hasattr(source, "dtype") and getattr(source, "ndim", 0) > 2


def is_movie(source: object) -> bool:
    """Whether this is a movie, an array of images, or a path to one movie."""
    if not isinstance(source, str | PathLike):
        return isinstance(source, Movie) or _is_array(source)
    if (path := Path(source)).is_dir():
        return is_zarr(path) or bool(image_files(path))
    return path.is_file() and path.suffix.lower() in _READERS and not path.name.startswith(".")


def _on_disk(path: Path, position: Position, axes: str | None, level: int) -> tuple[Source, str | None]:
    """The file's description, and the `axes` that are still to be applied to it."""
    if is_zarr(path):
        return zarr_source(path, position, level), axes
    if not path.exists() or not (is_movie(path) or path.suffix.lower() in (*PICTURES, ".ome")):
        raise InputError(
            f"{path} {'is not a movie' if path.exists() else 'does not exist'}. "
            "Give a Zarr store, a TIFF, CZI, ND2, LIF, HDF5 or .npy file, or a folder of TIFF or PNG frames."
        )
    if not is_movie(path):
        raise InputError(f"{path} is only part of a movie. Give its folder.")
    refuse_level(path, level, 1)
    try:
        if not path.is_dir():
            return _READERS[path.suffix.lower()](path, position), axes
        if is_one_image(files := image_files(path)):
            return tiff_source(files[0], position), axes
        return folder_source(files, position, axes), None
    except InputError:
        raise
    except (OSError, ValueError, LookupError, RuntimeError, EOFError, struct.error, ParseError) as error:
        raise InputError(f"{path} is not a readable movie: {error}. Copy or export it again.") from None


def _described(source: Any, position: Position, axes: str | None, level: int) -> tuple[Source, Path]:
    axes = axes and axes.lower()
    if isinstance(source, str | PathLike):
        found, axes = _on_disk(path := Path(source), position, axes, level)
        return replace(_with_axes(found, path, axes), files=found.files or (path,)), path
    if not _is_array(source):
        shape = f" of shape {source.shape}" if hasattr(source, "shape") else ""
        raise InputError(
            f"A movie is a path, or an array of shape (t, y, x) or (t, z, y, x), not a {type(source).__name__}{shape}."
        )
    usual = {3: "tyx", 4: "tzyx" if source.shape[-1] > 4 else ""}.get(source.ndim) or "?" * source.ndim
    own = axis_letters(getattr(source, "dims", ["?"]))
    return _with_axes(
        Source(usual if "?" in own else own, source.shape, source.__getitem__), Path("movie"), axes
    ), Path("movie")


# %% [markdown]
# ## Opening
#
# A pyramid's coarser levels are the same movie in larger voxels. Where the user's voxel overrules the file's, a level's voxel grows
# from the user's by as much as its array has shrunk.


# %%
#| export
def open_movie(
    source: Any,
    voxel: Sequence[float] | None = None,
    channel: int | None = None,
    *,
    position: int | str | None = None,
    axes: str | None = None,
    pixels: bool = False,
    level: int = 0,
) -> Movie:
    """A movie from an array, a Zarr store, a TIFF, CZI, ND2, LIF, HDF5 or .npy file, or a folder of TIFF or PNG files.

    `voxel` (z, y, x in µm) overrides the file's own; with `pixels` there is none. `position` chooses among the file's stage positions or
    images, `axes` (such as "tzyx") names its axes, and `level` is that of an OME-Zarr pyramid, where 0 is the finest.
    """
    if isinstance(source, Movie):
        return source if voxel is None else replace(source, voxel_um=checked_voxel(voxel), unit="micrometer")
    if pixels and voxel is not None:
        raise InputError("--pixels means that there is no voxel size. Give it or --voxel, not both.")
    voxel = (1, 1, 1) if pixels else voxel
    movie = finest = _movie(*_described(source, position, axes, 0), voxel, channel, position)
    if pixels:
        movie = finest = replace(finest, origin_um=(0.0, 0.0, 0.0), unit="pixel")
    if level:
        movie = _movie(*_described(source, position, axes, level), voxel, channel, position)
    if level and voxel is not None:
        factors = np.rint(np.divide(finest.shape[1:], movie.shape[1:]))
        z, y, x = (finest.origin_um + (factors - 1) / 2 * finest.voxel_um).tolist()
        voxel_um = checked_voxel((factors * finest.voxel_um).tolist())
        movie = replace(movie, voxel_um=voxel_um, origin_um=(z, y, x), unit=finest.unit)
    return movie


# %%
#| exporti
def movie_paths(path: Path) -> dict[str, Path]:
    stores = natsorted(filter(is_zarr, path.iterdir())) if path.is_dir() and not is_zarr(path) else []
    names = [video_name(store) for store in stores]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{path} holds more than one movie called {first_few(twice)}. Rename one.")
    return {video_name(one): one for one in stores or [path]}


def open_movies(
    source: Any, voxel: Sequence[float] | None = None, channel: int | None = None, **options: Any
) -> dict[str, Movie]:
    """One movie, or each Zarr store in a folder, by name. The options are those of `open_movie`."""
    sources = movie_paths(Path(source)).values() if isinstance(source, str | PathLike) else [source]
    return {movie.name: movie for movie in (open_movie(one, voxel, channel, **options) for one in sources)}


# %% [markdown]
# The **real** worm embryo (Cao et al. 2019) states its axes, its voxel and its pace. Of its 95 frames we read one plane of three.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure

worm = find_dataset("worm")
movie = (
    open_movie(worm / "movie.tif") if worm else open_movie(np.random.default_rng(0).random((9, 8, 20, 30)), (1, 1, 1))
)
middle = movie.shape[1] // 2
extent = 0, movie.shape[3] * movie.voxel_um[2], movie.shape[2] * movie.voxel_um[1], 0
with figure(1, 3, (10, 2.8), sharey=True) as (drawn, panels):
    for axes, t in zip(panels, (0, len(movie) // 2, len(movie) - 1), strict=True):
        axes.imshow(movie.frame(t, np.s_[middle : middle + 1, :, :])[0], cmap="gray", extent=extent)
        axes.set(title=f"frame {t}", xlabel="x (µm)")
    panels[0].set(ylabel="y (µm)")
print(movie)
drawn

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
    """The reverse, for a lineage that was measured from the first voxel. It also takes the movie's unit and pace."""
    own = replace(
        lineage, origin_um=(0.0, 0.0, 0.0), unit=movie.unit, interval_s=movie.interval_s or lineage.interval_s
    )
    return placed(own, movie.origin_um)


# %%
from cellmri.cells.lineage import sketch

movie = replace(Movie.from_array(np.zeros((2, 8, 8)), (1, 1, 1)), origin_um=(0, 0, 100))
annotated = sketch("0:103 1:104")
assert in_image(annotated, movie).positions[:, 2].tolist() == [3, 4]
assert in_image(in_image(annotated, movie), movie).positions[:, 2].tolist() == [3, 4]
assert in_world(in_image(annotated, movie), movie).positions[:, 2].tolist() == [103, 104]
