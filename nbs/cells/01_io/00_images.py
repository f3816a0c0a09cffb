# %% [markdown]
# # What image files say about themselves
#
# zarr and tifffile read the pixels. Here we find out which axis is which, and how large a voxel is. Where a file does not say, we leave the
# size out rather than assume one.

# %%
#| default_exp cells.io.images

# %%
#| exporti
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from zarr.codecs import BloscCodec

from cellmri.base.errors import InputError, first_few, warn
from cellmri.cells.lineage import Voxel, micrometres_in, seconds_in


# %%
#| exporti
@dataclass(frozen=True)
class Source:
    """An array on disk: a letter and a length for each axis, how to index it, and what it states of its place and pace."""

    axes: str
    shape: tuple[int, ...]
    index: Callable[[tuple[Any, ...]], Any]
    sizes_um: Mapping[str, float]
    origin_um: Mapping[str, float] = field(default_factory=dict)
    interval_s: float | None = None


_UNNAMED = {2: "yx", 3: "tyx", 4: "tzyx", 5: "tczyx"}

# %% [markdown]
# ## OME-Zarr
#
# Version 0.5 keeps its metadata under `ome`, and earlier ones at the top. A level's scale and translation come first, and then those of the
# whole image. The competition's stores give a scale without a unit, meaning micrometres. But writers fill in 1 when they
# know nothing, so a scale of all ones with no unit says nothing.


# %%
#| exporti
def _ome_geometry(
    image: Mapping[str, Any], level: int, axes: str, units: Sequence[str | None]
) -> tuple[dict[str, float], dict[str, float], float | None]:
    """A level's voxel and the place of its first voxel, in µm by axis, and the seconds between frames."""
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for holder in (image["datasets"][level], image):
        for step in holder.get("coordinateTransformations", []):
            scale, shift = scale * step.get("scale", 1), shift * step.get("scale", 1) + step.get("translation", 0)
    space = [at for at, axis in enumerate(axes) if axis in "zyx"]
    default = "um" if (scale[space] != 1).any() and not level else None
    if level and _ome_geometry(image, 0, axes, units)[0]:
        default = "um"
    factors = {at: factor for at in space if (factor := micrometres_in(units[at] or default))}
    sizes, origin = (
        {axes[at]: float(values[at]) * factor for at, factor in factors.items()} for values in (scale, shift)
    )
    interval = float(scale[axes.index("t")]) * (seconds_in(units[axes.index("t")]) or 0) if "t" in axes else 0
    return sizes, origin, interval or None


def refuse_level(path: Path, level: int, levels: int) -> None:
    if not 0 <= level < levels:
        raise InputError(
            f"{path} has no level {level}: it offers {levels}, counted from 0. Levels are those of an OME-Zarr pyramid."
        )


# %% [markdown]
# Opening a store reads its metadata and no pixels. Axes are known by their type where it is given, and by their names otherwise. A store converted by
# bioformats2raw keeps its first image one group down, and a bare array has only its number of dimensions to go by.


# %%
#| exporti
def zarr_source(path: Path, level: int = 0) -> Source:
    try:
        root: Any = zarr.open(path, mode="r")
        if isinstance(root, zarr.Group) and "bioformats2raw.layout" in root.attrs.get("ome", root.attrs):  # type: ignore[operator]
            root = root["0"]
        attributes: Any = root.attrs.get("ome", root.attrs)
        if "multiscales" not in attributes:
            refuse_level(path, level, 1)
            array: Any = root if isinstance(root, zarr.Array) else root["0"]
            return Source(_UNNAMED[array.ndim], array.shape, array.__getitem__, {})
        image = attributes["multiscales"][0]
        refuse_level(path, level, len(image["datasets"]))
        array = root[image["datasets"][level]["path"]]
        listed = [
            {"name": axis} if isinstance(axis, str) else axis for axis in image.get("axes") or _UNNAMED[array.ndim]
        ]
        axes = "".join(
            {"time": "t", "channel": "c"}.get(axis.get("type", ""), axis["name"][0].lower()) for axis in listed
        )
        geometry = _ome_geometry(image, level, axes, [axis.get("unit") for axis in listed])
        return Source(axes, array.shape, array.__getitem__, *geometry)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable OME-Zarr image ({error!r}). Export it again.") from None


# %% [markdown]
# Writing asks for one frame at a time, so a simulated movie never has to fit in memory.


# %%
#| exporti
def write_ome_zarr(path: Path, frames: Callable[[int], Any], shape: tuple[int, ...], voxel_um: Voxel) -> None:
    """Write (t, z, y, x) uint16 frames as the competition does: Zarr v3, array `0`, one chunk a frame."""
    axes = [{"name": "t", "type": "time"}, *({"name": name, "type": "space", "unit": "micrometer"} for name in "zyx")]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0, *voxel_um]}]}
    group = zarr.create_group(
        path, attributes={"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
    )
    codec = BloscCodec(cname="zstd", clevel=1)
    array = group.create_array(
        "0", shape=shape, chunks=(1, *shape[1:]), dtype="uint16", compressors=codec, dimension_names=list("tzyx")
    )
    for t in range(shape[0]):
        array[t] = frames(t)


# %% [markdown]
# ## TIFF
#
# OME-TIFF states sizes with their units. ImageJ states a unit, pixels per unit and a slice spacing, which it leaves out when it is 1. A
# bare resolution tag, usually 72 dots an inch, is about printing.


# %%
#| exporti
def _ome_pixels(tiff: Any) -> Any:
    images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    return (images[0] if isinstance(images, list) else images)["Pixels"]


def _tiff_sizes(tiff: Any) -> dict[str, float]:
    if tiff.is_ome:
        pixels = _ome_pixels(tiff)
        stated = {
            axis: (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"
        }
    elif tiff.is_imagej:
        info, per_unit = tiff.imagej_metadata, tiff.pages.first.get_resolution()
        sizes = info.get("spacing", 1), 1 / (per_unit[1] or np.inf), 1 / (per_unit[0] or np.inf)
        stated = {
            axis: (size, info.get(f"{axis.lower()}unit", info.get("unit")))
            for axis, size in zip("ZYX", sizes, strict=True)
        }
    else:
        stated = {}
    return {
        axis.lower(): abs(size) * factor
        for axis, (size, unit) in stated.items()
        if size and (factor := micrometres_in(unit))
    }


def _tiff_interval(path: Path) -> float | None:
    with tifffile.TiffFile(path) as tiff:
        if tiff.is_ome:
            pixels = _ome_pixels(tiff)
            interval, unit = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
        else:
            info = tiff.imagej_metadata or {}
            interval, unit = info.get("finterval"), info.get("tunit", "s")
    return (interval or 0) * (seconds_in(unit) or 0) or None


# %% [markdown]
# A TIFF need not say what its axes are. Those that it leaves unnamed are marked `?`, and are then given the names that are still free: time first for a
# movie, depth for a single frame. Pixels are read through a Zarr view of the file, so asking for one frame does not load the others.


# %%
#| exporti
def _describe(path: Path) -> tuple[str, tuple[int, ...], dict[str, float]]:
    """The axes (`?` where the file names none), shape and voxel sizes of a TIFF."""
    try:
        with tifffile.TiffFile(path) as tiff:
            series = tiff.series[0]
            letters = {"T": "t", "Z": "z", "C": "c", "S": "c", "Y": "y", "X": "x"}
            axes = "".join(letters.get(axis, "?") for axis in series.axes)
            # Given three or four planes and no names, tifffile itself stores them as the colours of one picture.
            if series.kind == "shaped" and series.axes.endswith("SYX") and set(axes[:-3]) <= {"?"}:
                axes = axes.replace("c", "?")
            if (
                series.kind == "shaped"
                and len(tiff.series) > 1
                and {part.shape for part in tiff.series} == {series.shape}
            ):
                raise InputError(f"it holds {len(tiff.series)} separate images, not one stack")
            return axes, series.shape, _tiff_sizes(tiff)
    except (OSError, ValueError, IndexError, KeyError, struct.error) as error:
        raise InputError(f"{path} is not a readable TIFF movie or frame: {error}. Export it again.") from None


def _tiff_part(path: Path, index: tuple[Any, ...]) -> Any:
    with tifffile.imread(path, aszarr=True, level=0) as store:
        return zarr.open_array(store, mode="r")[index]


def _named(axes: str, names: str) -> str:
    """Give the unnamed axes the first of `names` that are still free."""
    for name in names:
        axes = axes if name in axes else axes.replace("?", name, 1)
    return axes


# %% [markdown]
# A movie comes either as one file, or as a folder with a file for each frame. ImageJ often calls time points slices; that cannot be told from a true z
# stack, so it gets a warning rather than a guess.


# %%
#| exporti
def tiff_source(path: Path) -> Source:
    axes, shape, sizes = _describe(path)
    axes = _named(axes, "tzc")
    if "t" not in axes and "z" in axes:
        warn(
            f"{path} is labelled as one z stack, so it is read as a single frame. If the slices are time points, relabel them."
        )
    return Source(axes, shape, lambda index: _tiff_part(path, index), sizes, interval_s=_tiff_interval(path))


def tiff_folder(frames: Sequence[Path]) -> Source:
    """A file for each frame. Every header is checked now, so that a misfit does not surface hours into the work."""
    described = [_describe(frame) for frame in frames]
    axes, shape, sizes = described[0]
    if misfits := [
        f"{frame.name} is {other}" for frame, (_, other, _) in zip(frames, described, strict=True) if other != shape
    ]:
        raise InputError(
            f"{frames[0].parent}: the frames differ in shape. {frames[0].name} is {shape}, but {first_few(misfits, 3)}. "
            "Crop them alike, or move out the files that are not frames."
        )
    if "t" in axes or axes.count("?") > 1:
        if len(frames) == 1:
            return tiff_source(frames[0])
        raise InputError(f"{frames[0]} is a movie of its own, not one frame. Give one such file at a time.")
    return Source(
        "t" + _named(axes, "z"), (len(frames), *shape), lambda index: _tiff_part(frames[index[0]], index[1:]), sizes
    )


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
file, pixels = Path(scratch.name) / "movie.tif", np.zeros((2, 5, 8, 8), dtype=np.uint16)
tifffile.imwrite(
    file, pixels, imagej=True, resolution=(2, 2), metadata={"axes": "TZYX", "unit": "micron", "spacing": 1.5}
)
assert tiff_source(file).sizes_um == {"z": 1.5, "y": 0.5, "x": 0.5}

tifffile.imwrite(file, pixels, resolution=(72, 72), resolutionunit="inch")
assert tiff_source(file).sizes_um == {} and tiff_source(file).axes == "tzyx"

write_ome_zarr(file.with_suffix(".zarr"), pixels.__getitem__, pixels.shape, (1.5, 0.5, 0.5))
assert zarr_source(file.with_suffix(".zarr")).sizes_um == {"z": 1.5, "y": 0.5, "x": 0.5}
