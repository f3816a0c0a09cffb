# %% [markdown]
# # NIfTI, arrays and pictures
#
# Public data sets seldom come as DICOM. Whatever the format, a series becomes the same `Stack`, so no later step asks where it came from.
# What differs is how much is known. A NIfTI affine places every voxel in the patient, and dcm2niix's sidecar keeps the timing. An array or a picture
# has neither, and its stack says so: `has_geometry` is false.

# %%
#| default_exp knee.io.volumes

# %%
#| exporti
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cellmri.base.errors import InputError
from cellmri.base.limits import FILE_SLICES, READ_VOXELS, SLICE_PIXELS
from cellmri.knee.io.headers import Encoding, Header, Slice, Unreadable, header_from
from cellmri.knee.io.names import MASK_WORDS, OTHER_FORMATS, PICTURES, NamedSeries, split_suffix
from cellmri.knee.io.series import LABEL_MASK, PLANES, Plane, named_plane
from cellmri.knee.io.stacks import Stack, looks_like_mask, stack_on_grid

# %% [markdown]
# ## Pixels
#
# Arrays are mapped, and never unpickled. A compressed volume cannot be read a slice at a time, so the last few are remembered for as long as their
# files do not change.


# %%
#| exporti
@contextmanager
def _reading(file: Path, study: str) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except InputError as error:
        raise Unreadable(file, str(error), study) from None
    except PermissionError:
        raise Unreadable(file, "permission to read the file was denied. Change its permissions.", study) from None
    except Exception as error:  # a parser fed arbitrary bytes fails in arbitrary ways
        cause = f"the file is truncated, damaged or not a {split_suffix(file.name)[1]} file. Copy or export it again."
        raise Unreadable(file, cause, study) from error


def _mapped(file: Path) -> NDArray[Any]:
    with file.open("rb") as stream:
        start = stream.read(512)
    if start.startswith(b"\x80") or b"'|O'" in start.partition(b"\n")[0]:
        raise InputError("it holds pickled objects, which are never loaded. Save one array of numbers with numpy.save.")
    array: NDArray[Any] = np.load(file, mmap_mode="r", allow_pickle=False)
    return array


def _nifti(file: Path) -> Any:
    import nibabel  # Slow to import.

    return nibabel.load(file)


@lru_cache(maxsize=4)
def _volume(file: Path, number: int, stamp: tuple[int, int]) -> NDArray[Any]:
    stored = _nifti(file).dataobj
    volume = stored[(slice(None),) * 3 + np.unravel_index(number, stored.shape[3:])] if stored.ndim > 3 else stored
    return np.atleast_3d(np.asarray(volume))


def _picture(file: Path) -> NDArray[Any]:
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
        return np.asarray(upright if upright.mode[0] in "IF" else upright.convert("L"))


def load_slice(one: Slice) -> NDArray[np.float32]:
    """The (row, column) pixels of a slice that is not DICOM. What is not a number becomes zero."""
    how = dict(one.encoding.options)
    with _reading(one.file, one.header.study):
        if one.encoding.syntax == "nifti":
            status = one.file.stat()
            volume = _volume(one.file, one.header.time_point, (status.st_size, status.st_ctime_ns))
            stored = volume.transpose(how["axes"])[one.frame]
        elif one.encoding.syntax == "npy":
            stored = _mapped(one.file).reshape(how["shape"]).transpose(how["axes"])[one.frame]
        else:
            stored = _picture(one.file)
        values = np.array(np.abs(stored) if stored.dtype.kind == "c" else stored, dtype=np.float32, order="C")
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


# %% [markdown]
# ## Arrays and pictures
#
# These have no geometry. The plane comes from the name, if at all, and the stack gets [nominal positions](04_stacks.ipynb).


# %%
#| exporti
def _stack(
    parts: list[tuple[Path, int]],
    header: Header,
    encoding: Encoding,
    grid_mm: NDArray[Any] | None,
    flagged: bool | None,
) -> Stack:
    """`parts` has each slice's file and frame. `grid_mm` has the first voxel's position, then the three steps."""
    FILE_SLICES.check(len(parts), "it")
    SLICE_PIXELS.check(header.shape[0] * header.shape[1], "it")
    slices = [Slice(file, frame, "", k, (), (), (), 1, 0, header, encoding) for k, (file, frame) in enumerate(parts)]
    return replace(stack_on_grid(slices, grid_mm, flagged), load=load_slice)


def _slice_axis(shape: tuple[int, ...]) -> int:
    """Slices come first, as in MRNet, unless the last axis is much the shortest."""
    return 2 if 2 * shape[2] <= min(shape[:2]) else 0


def _array_stack(file: Path, header: Header, flagged: bool | None) -> Stack:
    array = _mapped(file)
    shape = tuple(size for size in array.shape if size != 1)
    shape = (1, *shape) if len(shape) == 2 else shape
    if array.dtype.kind not in "biufc" or len(shape) != 3 or not array.size:
        raise InputError(
            f"it holds {array.dtype.name} of shape {array.shape}. Save each series as numbers of shape (slice, row, column)."
        )
    axes = (2, 0, 1) if _slice_axis(shape) else (0, 1, 2)
    count, rows, columns = (shape[axis] for axis in axes)
    encoding = Encoding("npy", 0, (("shape", shape), ("axes", axes)))
    return _stack([(file, k) for k in range(count)], header._replace(shape=(rows, columns)), encoding, None, flagged)


# %% [markdown]
# A scan saved as RGB is still grey, and is read so. Real colour is something drawn on the scan, such as an outline of the lesion, and a model must not see it.


# %%
#| exporti
def _size_and_colour(file: Path) -> tuple[tuple[int, int], bool]:
    with Image.open(file) as image:
        SLICE_PIXELS.check(image.width * image.height, "it")
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise InputError("it holds several pages. Save it as NIfTI, as .npy, or as one picture a slice.")
        if image.mode[0] in "1LIF" and "exif" not in image.info:
            return (image.height, image.width), False
        chroma = np.asarray(ImageOps.exif_transpose(image).convert("RGB").convert("YCbCr"))[..., 1:]
    return chroma.shape[:2], bool((np.abs(chroma - np.median(chroma, axis=(0, 1))) > 32).any(axis=-1).mean() > 1e-4)


def _picture_stack(files: tuple[Path, ...], header: Header, flagged: bool | None) -> Stack:
    sizes, coloured = {}, False
    for file in files:
        with _reading(file, header.study):
            sizes[file], colour = _size_and_colour(file)
        coloured |= colour
    usual = max(sizes.values(), key=list(sizes.values()).count)
    for file in (file for file in files if sizes[file] != usual):
        cause = "it has {} x {} pixels, and the other slices of its series {} x {}. ".format(*sizes[file], *usual)
        raise Unreadable(file, cause + "Give them one size, or each series a folder of its own.", header.study)
    stack = _stack(
        [(file, 0) for file in files], header._replace(shape=usual), Encoding("picture", 0, ()), None, flagged
    )
    return replace(
        stack,
        unused="in colour, so perhaps drawn on; save the scan in grey, with no marks" if coloured else stack.unused,
    )


# %% [markdown]
# ## NIfTI
#
# The affine maps voxels to RAS; negating $x$ and $y$ gives DICOM's LPS. Converters and viewers reorder the axes freely, so the slices are taken along the
# axis that was acquired: the one that the sidecar gives, or the coarsest, or the one that the name says. A file with neither an sform nor a qform, or with
# the identity for one, has no geometry. Each volume of a 4D file is a stack, as each echo or time point of a DICOM series is.
#
# The sidecar has DICOM's own keywords, with times in seconds, so it goes through the same rules for roles and sides.

# %%
#| exporti
_TO_MM = {"meter": 1000, "micron": 0.001}
_SIDECAR_NAMES = {
    "ManufacturersModelName": "ManufacturerModelName",
    "EchoNumber": "EchoNumbers",
    "BodyPart": "BodyPartExamined",
}


def _sidecar(file: Path) -> dict[str, Any]:
    """The tags in the JSON file beside a volume, as DICOM would give them."""
    path = file.with_name(split_suffix(file.name)[0] + ".json")
    try:
        given = dict(json.loads(path.read_text("utf-8-sig", "replace"), strict=False)) if path.exists() else {}
    except (ValueError, TypeError):
        raise InputError(
            "the .json sidecar beside it is not valid JSON. Convert the series again, or remove it."
        ) from None
    tags = {_SIDECAR_NAMES.get(name, name): value for name, value in given.items() if value not in (None, "")}
    for name in ("RepetitionTime", "EchoTime", "InversionTime"):
        if isinstance(tags.get(name), int | float):
            tags[name] *= 1000
    for name in ("ScanningSequence", "SequenceVariant", "ScanOptions"):
        if isinstance(tags.get(name), str):
            tags[name] = re.findall(r"[^\W_]+(?:_GEMS)?", tags[name])
    return tags | {"Spoiling": "RF"} if tags.get("SpoilingState") else tags


def _acquired_axis(steps_mm: NDArray[np.float64], tags: dict[str, Any], plane: Plane | None) -> int:
    sizes = np.linalg.norm(steps_mm, axis=1)
    if len(cosines := tags.get("ImageOrientationPatientDICOM", ())) == 6:
        return int((np.abs(steps_mm @ np.cross(cosines[:3], cosines[3:])) / sizes).argmax())
    if sizes.max() > 1.3 * np.median(sizes):
        return int(sizes.argmax())
    return int((np.abs(steps_mm[:, PLANES.index(plane)]) / sizes).argmax()) if plane else 2


def _nifti_stacks(file: Path, named: Header, flagged: bool | None) -> Iterator[Stack]:
    image, tags = _nifti(file), _sidecar(file)
    if image.get_data_dtype().names or len(image.shape) < 2:
        raise InputError("it holds colours or a single line. Save the series as a volume of grey values.")
    shape, volumes = (*image.shape, 1)[:3], int(np.prod(image.shape[3:]))
    READ_VOXELS.check(int(np.prod(shape, dtype=object)), "it")
    FILE_SLICES.check(volumes * min(shape), "it")
    grid = image.affine[:3, [3, 0, 1, 2]].T * [-1, -1, 1] * _TO_MM.get(image.header.get_xyzt_units()[0], 1)
    stated = (image.header["sform_code"] or image.header["qform_code"]) and abs(np.linalg.det(grid[1:])) > 0
    placed = stated and not np.array_equal(np.abs(image.affine), np.eye(4))
    axis = _acquired_axis(grid[1:], tags, named_plane(named.description)) if placed and shape[2] > 1 else 2
    axis = axis if placed else min((2, 0, 1), key=lambda one: shape[one])
    cosines = np.abs(grid[1:]) / np.linalg.norm(grid[1:], axis=1)[:, None] if placed else np.zeros((3, 3))
    down = cosines[:, 1 if cosines[axis].argmax() == 2 else 2]  # Rows run down the body, or backward in an axial slice.
    axes = (axis, *sorted((other for other in (2, 1, 0) if other != axis), key=lambda other: -down[other]))
    count, rows, columns = (shape[one] for one in axes)
    header = header_from({"Modality": "MR", **tags, "StudyInstanceUID": named.study, "Rows": rows, "Columns": columns})
    header = header._replace(series=named.series, description=f"{header.description} {named.description}".strip())
    header = header._replace(three_d=header.three_d if "MRAcquisitionType" in tags else named.three_d)
    parts, encoding = [(file, k) for k in range(count)], Encoding("nifti", 0, (("axes", axes),))
    for number in range(volumes):
        turned = grid[[0, *(1 + one for one in axes)]] if placed else None
        stack = _stack(parts, header._replace(time_point=number), encoding, turned, flagged)
        yield replace(stack, problems=(f"volume {number + 1} of {volumes} in a 4D file",) * (volumes > 1))


# %% [markdown]
# ## One series
#
# A segmentation often lies beside its scan, in the same format. Its name may give it away, and if not, [its pixels](04_stacks.ipynb) do.


# %%
#| exporti
def stacks_of(series: NamedSeries, flagged: bool | None = None) -> list[Stack]:
    """The stacks in the files of one series. `flagged` is as in `role_of`."""
    file, three_d = series.files[0], bool(re.search(r"\b(?:3d|space|cube|vista|vibe|dess)\b", series.words))
    header = Header(series.study, series.name, modality="", description=series.words, three_d=three_d)
    with _reading(file, series.study):
        if (suffix := split_suffix(file.name)[1]) in OTHER_FORMATS:
            raise InputError(
                f"{suffix} files are not read. Convert it to NIfTI, or to a .npy array of (slice, row, column)."
            )
        if suffix in PICTURES:
            stacks = [_picture_stack(series.files, header, flagged)]
        else:
            stacks = (
                [_array_stack(file, header, flagged)] if suffix == ".npy" else [*_nifti_stacks(file, header, flagged)]
            )
    mask = LABEL_MASK * bool(re.search(rf"\b(?:{MASK_WORDS})\b", series.words) or looks_like_mask(stacks[0]))
    return [replace(stack, unused=mask or stack.unused) for stack in stacks]


# %% [markdown]
# The three series of one **real** lumbar study, which come as one PNG each. All that is known of them is in their names.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.knee.io.names import group_files

drawn = None
if spine := find_dataset("spine-mri"):
    folder = min(spine.glob("studies/*/*space.png")).parent
    stacks = [stack for series in group_files(sorted(folder.iterdir()), folder, {}) for stack in stacks_of(series)]
    assert not any(stack.has_geometry or stack.unused for stack in stacks)
    with figure(1, len(stacks), (9, 3.6)) as (drawn, panels):
        for panel, stack in zip(panels, stacks, strict=True):
            panel.imshow(stack.pixels[0], cmap="gray")
            panel.set(title=f"{stack.header.series}\n{stack.role}")
            panel.axis("off")
drawn
