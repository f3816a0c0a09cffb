# %% [markdown]
# # Arrays on disk
#
# Libraries read the pixels. Our part is to find out which axis is which, how large a voxel is, and how many stage positions share the file. Every
# format is described in the same way, as a `Source`. What a file does not say is left out, so that the user can be asked for it.

# %%
#| default_exp cells.io.images

# %%
#| exporti
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cellmri.base.errors import InputError, first_few
from cellmri.cells.lineage import Voxel, micrometres_in, seconds_in

Index = tuple[Any, ...]
Position = int | str | None


# %%
#| exporti
@dataclass(frozen=True)
class Source:
    """An array on disk: a letter and a length for each axis, how to index it, and what it states of its place and pace.

    The letters are t, c, z, y, x, p for stage positions, and ? for an axis that the file does not name.
    """

    axes: str
    shape: tuple[int, ...]
    index: Callable[[Index], Any]
    sizes_um: Mapping[str, float] = field(default_factory=dict)
    origin_um: Mapping[str, float] = field(default_factory=dict)
    interval_s: float | None = None
    files: tuple[Path, ...] = ()


def axis_letters(names: Sequence[str | None]) -> str:
    known = {"time": "t", "frame": "t", "channel": "c", "ch": "c", "position": "p"} | {one: one for one in "ptczyx"}
    return "".join(known.get(str(name).lower(), "?") for name in names)


# %% [markdown]
# ## Several movies in one file
#
# A microscope that visits several stage positions saves them together. They are different specimens, so taking the first would lose the rest in silence.
# One is chosen by its name, or by its number from 0.


# %%
#| exporti
def chosen_position(path: Path, names: Sequence[str], position: Position) -> int:
    if str(position) in names:
        return list(names).index(str(position))
    if (position is None and len(names) == 1) or (str(position).isdecimal() and int(str(position)) < len(names)):
        return int(position or 0)
    listed = first_few((name if name == str(at) else f"{at} ({name})" for at, name in enumerate(names)), 24)
    raise InputError(f"{path} holds {len(names)} image(s) or stage positions. Choose one with --position: {listed}.")


# %% [markdown]
# Many readers hand out one plane, or one file, at a time. `assembled` indexes such pieces as one array, and asks only for those that are wanted.


# %%
#| exporti
def assembled(outer: Sequence[int], piece: Callable[[Index, Index], Any]) -> Callable[[Index], Any]:
    """`piece` takes a whole number for each of the `outer` axes, and an index into the remaining ones."""

    def index(wanted: Index) -> Any:
        for at, part in enumerate(wanted[: len(outer)]):
            if isinstance(part, slice):
                return np.stack([index((*wanted[:at], one, *wanted[at + 1 :])) for one in range(outer[at])[part]])
        return piece(wanted[: len(outer)], wanted[len(outer) :])

    return index


# %%
pixels = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
by_plane = assembled((2, 3), lambda plane, within: pixels[plane][within])
assert np.array_equal(by_plane(np.s_[1, 1:, :, :2]), pixels[1, 1:, :, :2])
assert chosen_position(Path("plate.zarr"), ["A/1/0", "B/1/0"], "B/1/0") == 1

# %% [markdown]
# ## OME-Zarr
#
# Version 0.5 keeps its metadata under `ome`, and earlier ones at the top. A level's scale and translation come first, and then those of the
# whole image. The competition's stores give a scale without a unit, meaning micrometres. But writers fill in 1 when they
# know nothing, so an axis whose finest scale is 1 and has no unit is not calibrated.


# %%
#| exporti
def _ome(node: Any) -> Any:
    return node.attrs.get("ome", node.attrs)


def _transform(image: Mapping[str, Any], level: int, ndim: int) -> tuple[Any, Any]:
    scale, shift = np.ones(ndim), np.zeros(ndim)
    for holder in (image["datasets"][level], image):
        for step in holder.get("coordinateTransformations", []):
            scale, shift = scale * step.get("scale", 1), shift * step.get("scale", 1) + step.get("translation", 0)
    return scale, shift


def _multiscale(group: Any, level: int, path: Path) -> Source:
    image = _ome(group)["multiscales"][0]
    refuse_level(path, level, len(image["datasets"]))
    array = group[image["datasets"][level]["path"]]
    named = image.get("axes") or ("tczyx" if array.ndim == 5 else "?" * array.ndim)  # Before 0.3, always these five.
    listed = [{"name": axis} if isinstance(axis, str) else axis for axis in named]
    axes = axis_letters([axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in listed])
    (scale, shift), finest = _transform(image, level, len(axes)), _transform(image, 0, len(axes))[0]
    sizes, origin, interval = {}, {}, 0.0
    for at, (axis, about) in enumerate(zip(axes, listed, strict=True)):
        if axis in "zyx" and (factor := micrometres_in(about.get("unit") or ("um" if finest[at] != 1 else None))):
            sizes[axis], origin[axis] = float(scale[at]) * factor, float(shift[at]) * factor
        elif axis == "t":
            interval = float(scale[at]) * (seconds_in(about.get("unit")) or 0)
    return Source(axes, array.shape, array.__getitem__, sizes, origin, interval or None)


def refuse_level(path: Path, level: int, levels: int) -> None:
    if not 0 <= level < levels:
        raise InputError(
            f"{path} has no level {level}: it offers {levels}, counted from 0. Levels are those of an OME-Zarr pyramid."
        )


# %% [markdown]
# Opening a store reads its metadata and no pixels. A plate lists its wells and a well its fields. bioformats2raw, and people who use plain Zarr, simply put
# their images side by side in a group.


# %%
#| exporti
def _images_in(node: Any, name: str = "") -> dict[str, Any]:
    import zarr

    about = _ome(node)
    if isinstance(node, zarr.Array) or "multiscales" in about:
        return {name.strip("/") or "0": node}
    if "plate" in about or "well" in about:
        children = [one["path"] for one in (about["plate"]["wells"] if "plate" in about else about["well"]["images"])]
    else:
        children = [] if "geff" in node.attrs else sorted(node.keys(), key=lambda key: (len(key), key))
    return {key: image for child in children for key, image in _images_in(node[child], f"{name}/{child}").items()}


def zarr_source(path: Path, position: Position = None, level: int = 0) -> Source:
    import zarr

    try:
        if not (images := _images_in(zarr.open(path, mode="r"))):
            raise ValueError("it holds no array")
        image = list(images.values())[chosen_position(path, list(images), position)]
        if isinstance(image, zarr.Group):
            return _multiscale(image, level, path)
        refuse_level(path, level, 1)
        names = getattr(image.metadata, "dimension_names", None) or image.attrs.get("_ARRAY_DIMENSIONS")
        return Source(axis_letters(names or [None] * image.ndim), image.shape, image.__getitem__)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable OME-Zarr image ({error!r}). Export it again.") from None


# %% [markdown]
# Writing asks for one frame at a time, so a simulated movie never has to fit in memory.


# %%
#| exporti
def write_ome_zarr(
    path: Path,
    frames: Callable[[int], Any],
    shape: tuple[int, ...],
    voxel_um: Voxel | None,
    dtype: Any = "uint16",
    origin_um: Voxel = (0, 0, 0),
    interval_s: float | None = None,
) -> None:
    """Write (t, z, y, x) frames as the competition does: Zarr v3, array `0`, one chunk a frame."""
    import zarr
    from zarr.codecs import BloscCodec

    time, space = {"unit": "second"} if interval_s else {}, {"unit": "micrometer"} if voxel_um else {}
    axes = [{"name": "t", "type": "time", **time}, *({"name": name, "type": "space", **space} for name in "zyx")]
    steps = [{"type": "scale", "scale": [interval_s or 1.0, *(voxel_um or (1.0, 1.0, 1.0))]}]
    steps += [{"type": "translation", "translation": [0, *origin_um]}] if any(origin_um) else []
    level = {"path": "0", "coordinateTransformations": steps}
    group = zarr.create_group(
        path, attributes={"ome": {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}}
    )
    codec = BloscCodec(cname="zstd", clevel=1)
    array = group.create_array(
        "0", shape=shape, chunks=(1, *shape[1:]), dtype=dtype, compressors=codec, dimension_names=list("tzyx")
    )
    for t in range(shape[0]):
        array[t] = frames(t)


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
write_ome_zarr(store := Path(scratch.name, "movie.zarr"), pixels.__getitem__, pixels.shape, (1.5, 0.5, 0.5))
assert zarr_source(store).sizes_um == {"z": 1.5, "y": 0.5, "x": 0.5}

# %% [markdown]
# ## HDF5 and NumPy
#
# An HDF5 file may hold many arrays, which are chosen like positions. ilastik names their axes in `axistags`, and Fiji's plug-in gives the voxel
# as `element_size_um`. A `.npy` file says nothing but its shape. It is mapped, not loaded, and one that holds pickled objects is never opened.


# %%
#| exporti
def hdf5_source(path: Path, position: Position = None) -> Source:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if getattr(item, "ndim", 0) > 1 else None)
        if not names:
            raise ValueError("it holds no image")
        data = file[name := names[chosen_position(path, names, position)]]
        labels = [axis.label for axis in data.dims]
        if "axistags" in data.attrs:
            labels = [axis["key"] for axis in json.loads(data.attrs["axistags"])["axes"]]
        sizes = dict(zip("xyz", map(float, data.attrs.get("element_size_um", [])[::-1]), strict=False))
        shape = data.shape

    def index(wanted: Index) -> Any:
        with h5py.File(path, "r") as file:
            return file[name][wanted]

    return Source(axis_letters(labels), shape, index, sizes)


def npy_source(path: Path, position: Position = None) -> Source:
    chosen_position(path, ["0"], position)
    if path.name.endswith("_seg.npy"):
        raise InputError(f"{path} is a pickle of Cellpose's, which could run code. Save its masks as TIFF or PNG.")
    shape = np.load(path, mmap_mode="r").shape
    return Source("?" * len(shape), shape, lambda wanted: np.array(np.load(path, mmap_mode="r")[wanted]))


# %%
import h5py

with h5py.File(saved := Path(scratch.name, "movie.h5"), "w") as file:
    file["raw"] = pixels
    file["raw"].attrs.update(DIMENSION_LABELS=list("tzyx"), element_size_um=[1.5, 0.5, 0.5])
source = hdf5_source(saved)
assert np.array_equal(source.index(np.s_[1, :, :, :]), pixels[1])
source.axes, source.shape, source.sizes_um
