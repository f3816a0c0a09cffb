# %% [markdown]
# # TIFF
#
# A TIFF is a list of planes, and each program has its own way to say how they make a movie. tifffile knows those ways, and presents each image as a
# *series* with named axes. We add the calibration, and check that the planes which the header promises are really there.

# %%
#| default_exp cells.io.tiff

# %%
#| exporti
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cellmri.base.errors import InputError, first_few, warn
from cellmri.cells.io.images import Index, Position, Source, assembled, chosen_position
from cellmri.cells.lineage import micrometres_in, seconds_in

_LETTERS = {"T": "t", "Z": "z", "C": "c", "S": "c", "Y": "y", "X": "x", "R": "p", "P": "p", "M": "p"}

# %% [markdown]
# ## Calibration
#
# OME-TIFF states sizes with their units, for each image. ImageJ states a unit, pixels per unit and a slice spacing, which it leaves out when it is 1.
# Zeiss's LSM gives metres. A bare resolution tag, usually 72 dots an inch, is about printing.


# %%
#| exporti
def _calibration(tiff: Any, image: int) -> tuple[dict[str, float], float | None]:
    """The voxel in µm by axis, and the seconds between frames."""
    stated: dict[str, tuple[Any, Any]] = {}
    if tiff.is_ome and (images := ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")):
        about = images[min(image, len(images) - 1)].get
        stated = {
            axis.lower(): (about(f"PhysicalSize{axis}"), about(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"
        }
        stated["t"] = about("TimeIncrement"), about("TimeIncrementUnit", "s")
    elif tiff.is_imagej:
        info, per_unit = tiff.imagej_metadata, tiff.pages.first.get_resolution()
        sizes = info.get("spacing", 1), 1 / (per_unit[1] or np.inf), 1 / (per_unit[0] or np.inf)
        stated = {
            axis: (size, info.get(f"{axis}unit", info.get("unit"))) for axis, size in zip("zyx", sizes, strict=True)
        }
        stated["t"] = info.get("finterval"), info.get("tunit", "s")
    elif tiff.is_lsm:
        stated = {axis: (tiff.lsm_metadata[f"VoxelSize{axis.upper()}"], "m") for axis in "zyx"}
        stated["t"] = tiff.lsm_metadata["TimeIntervall"], "s"
    interval, unit = stated.pop("t", (0, None))
    sizes_um = {axis: abs(float(size or 0)) * (micrometres_in(unit) or 0) for axis, (size, unit) in stated.items()}
    return {axis: size for axis, size in sizes_um.items() if size}, float(interval or 0) * (
        seconds_in(unit) or 0
    ) or None


# %% [markdown]
# ## One image in many files
#
# An OME-TIFF may be spread over files that name each other. Each may carry the whole description, or only point to a master or a companion file that does.


# %%
#| exporti
def _opened(path: Path) -> Any:
    import tifffile

    tiff: Any = tifffile.TiffFile(path)
    if tiff.is_ome and (pointer := ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")) is not None:
        master = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
        if master.is_file():
            tiff.close()
            if master.suffix.lower() in (".tif", ".tiff"):
                return tifffile.TiffFile(master)
            return tifffile.TiffFile(path, omexml=master.read_text(encoding="utf-8"))
    return tiff


def _members(tiff: Any, path: Path) -> tuple[Path, ...]:
    named = ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}UUID[@FileName]") if tiff.is_ome else []
    others = {path.with_name(Path(one.attrib["FileName"]).name) for one in named}
    return tuple(sorted({path, *filter(Path.is_file, others)}))


def tiff_members(path: Path) -> tuple[Path, ...]:
    """A file, and those that it shares its images with."""
    with _opened(path) as tiff:
        return _members(tiff, path)


@lru_cache(4)  # Listing the planes of a long movie takes seconds, so it is not done for every frame.
def _pixels(path: Path, image: int, changed_ns: int) -> Any:
    import zarr

    return zarr.open_array(_opened(path).series[image].aszarr(level=0), mode="r")


# %% [markdown]
# ## An acquisition that stopped early
#
# The header is written first, and says how long the movie was meant to be. If the last frames never came, the whole ones are read and the loss is named. Planes
# that are missing from the middle would be read as black, so they are refused.


# %%
#| exporti
def _whole_frames(path: Path, axes: str, shape: tuple[int, ...], present: list[bool]) -> tuple[int, ...]:
    """The shape without the unfinished frames at the end. `present` has a flag for each plane that was promised."""
    if all(present):
        return shape
    outer = next(shape[:count] for count in range(len(shape) + 1) if prod(shape[:count]) == len(present))
    if "t" in axes[: len(outer)]:
        at = axes.index("t")
        whole: Any = np.moveaxis(np.reshape(present, outer), at, 0).reshape(shape[at], -1).all(axis=1)
        if (count := int(whole.sum())) and whole[:count].all():
            warn(f"{path} was cut short: it holds {count} whole frames of the {shape[at]} that its header announces.")
            return (*shape[:at], count, *shape[at + 1 :])
        absent = f"frame {first_few(np.flatnonzero(~whole))}"
    else:
        absent = f"{present.count(False)} of its {len(present)} planes"
    raise InputError(f"{path} is incomplete: it lacks {absent}. Copy it again, with every file that belongs to it.")


def _stopped_early(tiff: Any) -> bool:
    """A sound hyperstack of over 4 GB also lists just one plane, and tifffile finds the rest behind it."""
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    return bool(promised > len(tiff.pages) and (len(tiff.pages) > 1 or tiff.series[0].kind != "imagej"))


def _unfinished_hyperstack(tiff: Any, path: Path) -> tuple[str, tuple[int, ...], Any]:
    """ImageJ's planes come by channel, then slice, then frame."""
    import tifffile

    outer = tuple(int(tiff.imagej_metadata.get(name, 1)) for name in ("frames", "slices", "channels"))
    present = (np.arange(min(prod(outer), 10**8)) < len(tiff.pages)).tolist()
    shape = _whole_frames(path, "tzcyx", (*outer, *tiff.pages.first.shape), present)
    return (
        "tzcyx",
        shape,
        assembled(
            outer, lambda plane, within: tifffile.imread(path, key=int(np.ravel_multi_index(plane, outer)))[within]
        ),
    )


# %% [markdown]
# ## Axes
#
# Axes that the file does not name stay unnamed. Given three or four planes and no names, tifffile itself stores them as the colours of one picture, so that
# label is not believed. A script that appends frame after frame leaves a series for each, and those make one more unnamed axis.


# %%
#| exporti
def tiff_source(path: Path, position: Position = None) -> Source:
    def pixels(image: int) -> Any:
        return _pixels(path.absolute(), image, path.stat().st_ctime_ns)

    with _opened(path) as tiff:
        found = [at for at, one in enumerate(tiff.series) if not at or not one.keyframe.is_reduced]
        appended = len(found) > 1 and {(one.kind, one.shape) for one in tiff.series} == {
            ("shaped", tiff.series[0].shape)
        }
        axes = "".join(_LETTERS.get(axis, "?") for axis in tiff.series[0].axes)
        names = [tiff.series[at].name or str(at) for at in found]
        image = 0 if appended or "p" in axes else found[chosen_position(path, names, position)]
        series, index = tiff.series[image], lambda wanted: pixels(image)[wanted]
        axes, shape = "".join(_LETTERS.get(axis, "?") for axis in series.axes), series.shape
        if series.kind == "shaped" and series.axes.endswith("SYX") and set(axes[:-3]) <= {"?"}:
            axes = axes.replace("c", "?")
        if appended:
            axes, shape = f"?{axes}", (len(found), *shape)
            index = assembled(shape[:1], lambda outer, within: pixels(outer[0])[within])
        elif series.kind in ("ome", "mmstack"):
            shape = _whole_frames(path, axes, shape, [page is not None for page in series])
        elif _stopped_early(tiff):
            axes, shape, index = _unfinished_hyperstack(tiff, path)
        sizes, interval = _calibration(tiff, image)
        return Source(axes, shape, index, sizes, {}, interval, _members(tiff, path))


def tiff_part(path: Path, wanted: Index) -> Any:
    """From one file among many, which is not kept open."""
    import tifffile
    import zarr

    with tifffile.imread(path, aszarr=True, level=0) as store:
        return zarr.open_array(store, mode="r")[wanted]


# %% [markdown]
# The **real** worm embryo (Cao et al. 2019) is an ImageJ hyperstack, which states everything. The same pixels saved bare state nothing.

# %%
from tempfile import TemporaryDirectory

import pandas as pd
import tifffile

from cellmri.base.datasets import find_dataset

scratch, worm = TemporaryDirectory(), find_dataset("worm")
bare = Path(scratch.name, "bare.tif")
tifffile.imwrite(bare, np.zeros((2, 62, 108, 144), np.uint8), resolution=(72, 72), resolutionunit="inch")
sources = {path.name: tiff_source(path) for path in ([worm / "movie.tif", bare] if worm else [bare])}
assert sources["bare.tif"].axes == "??yx" and sources["bare.tif"].sizes_um == {}
pd.DataFrame(map(vars, sources.values()), index=list(sources))[["axes", "shape", "sizes_um", "interval_s"]]
