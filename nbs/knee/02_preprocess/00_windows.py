# %% [markdown]
# # Windows of one stack
#
# Preprocessing turns a study's stacks into the model's input. It cuts windows from one stack, finds the joint for close-ups, gathers a study's windows
# into its *views*, chooses the settings that suit a data set, and keeps the result in a cache.
#
# A network can only learn from the evidence that preprocessing keeps, and real stacks have 11 to 320 slices of 0.14 to
# 1.2 mm pixels, in any direction. This notebook cuts one stack into **windows**: three slices each, cropped in
# millimetres, turned to look like a right knee, and each with a *frame* that says where it lies in the patient.

# %%
#| default_exp knee.preprocess.windows

# %%
#| exporti
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field
from scipy import sparse

from cellmri.base.errors import InputError
from cellmri.knee.io.series import PLANES, Side
from cellmri.knee.io.stacks import Stack


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a stack is cropped and sampled."""

    crop_mm: Annotated[float, Field(gt=0)] = 140.0
    pixels: Annotated[int, Field(ge=16, le=2048)] = 224
    slab_mm: Annotated[float, Field(ge=0)] = 3.5  # thinner slices are averaged to about this
    span: tuple[float, float] = (0.05, 0.95)  # the shares of a stack's depth between which windows are centred
    windows: Annotated[int, Field(ge=1)] = 12  # at most, for each stack
    neighbours: Literal["adjacent", "sampled"] = "adjacent"

    def __post_init__(self) -> None:
        if not 0 <= self.span[0] <= self.span[1] <= 1:
            raise InputError(f"views.span is {self.span}. Give two rising shares of the depth, such as 0.05, 0.95.")

    @property
    def mm_per_pixel(self) -> float:
        return self.crop_mm / self.pixels


# %% [markdown]
# ## One canonical side
#
# Each plane has one way up: the directions in the patient along which slices, rows and columns should run. For a left knee
# $x$ is negated, and that single sign gives the right mirror for every plane. It reverses the *columns* of coronal and
# axial stacks, but the *slice order* of sagittal ones, where flipping columns would turn the knee back to front. Stacks
# are only flipped and transposed, never re-sliced, so an oblique stack keeps the angle its technologist chose.

# %%
#| exporti
_CANONICAL = {  # toward the next slice, row and column, in a right knee
    "sagittal": [(1, 0, 0), (0, 0, -1), (0, 1, 0)],
    "coronal": [(0, 1, 0), (0, 0, -1), (1, 0, 0)],
    "axial": [(0, 0, 1), (0, 1, 0), (1, 0, 0)],
}


def _orientation(stack: Stack, side: Side) -> tuple[list[int], list[int]]:
    """Which of the stack's axes serve as slice, row and column, and whether each runs forward (1) or back (-1)."""
    wanted = np.array(_CANONICAL[stack.plane]) * [-1 if side == "left" else 1, 1, 1]
    cosines = wanted @ (stack.steps_mm / stack.spacing_mm[:, None]).T
    axes = [0, 1, 2] if abs(cosines[1, 1] * cosines[2, 2]) >= abs(cosines[1, 2] * cosines[2, 1]) else [0, 2, 1]
    return axes, [1 if cosines[row, axis] > 0 else -1 for row, axis in enumerate(axes)]


# %% [markdown]
# ## Depth
#
# Thin slices are noisy and many, so runs of them are averaged into slabs of about `slab_mm`. The run length comes from the
# measured step and not from the thickness tag, which overlapping reconstructions get wrong. Windows are then centred at
# evenly spaced depths within `span`. A short stack gives fewer windows rather than repeated ones.
#
# "Three slices" can mean two things. `adjacent` takes each centre's true neighbours, which shows a thin structure in its
# own context; `sampled` takes the neighbouring centres, which reaches further. At the end of a stack, and beside a missing
# slice, the centre stands in for the neighbour that is not there.


# %%
#| exporti
def _slabs(depths_mm: NDArray[np.float64], step_mm: float, slab_mm: float) -> tuple[list[NDArray[np.intp]], float]:
    """The slices in each slab, for rising depths, and the step between slabs."""
    run = max(1, round(slab_mm / step_mm + 1e-3))
    slab = np.round((depths_mm - depths_mm[0]) / step_mm) // run if run > 1 else np.arange(len(depths_mm))
    return np.split(np.arange(len(depths_mm)), np.flatnonzero(np.diff(slab)) + 1), run * step_mm


def _triplets(depths_mm: NDArray[np.float64], step_mm: float, settings: Sampling) -> NDArray[np.int64]:
    """(window, 3) indices of slabs at these rising depths."""
    shares = np.linspace(*settings.span, settings.windows) if settings.windows > 1 else np.mean([settings.span], axis=1)
    nudge = 0.01 * step_mm  # off the exact ties, which rounding would decide
    targets = depths_mm[0] + shares * np.ptp(depths_mm) - nudge
    centres = np.unique(np.abs(depths_mm - targets[:, None]).argmin(axis=1))
    if settings.neighbours == "sampled":
        return np.lib.stride_tricks.sliding_window_view(np.pad(centres, 1, mode="edge"), 3).astype(np.int64)
    around = (centres[:, None] + [-1, 0, 1]).clip(0, len(depths_mm) - 1)
    touching = np.abs(depths_mm[around] - depths_mm[centres, None]) < 1.75 * step_mm
    return np.where(touching, around, centres[:, None]).astype(np.int64)


# %%
from dataclasses import replace

depths = np.array([0.0, 4, 8, 12, 16, 20, 28])
three = Sampling(windows=3, span=(0, 1))
assert _triplets(depths, 4, three).tolist() == [[0, 0, 1], [2, 3, 4], [6, 6, 6]]
assert _triplets(depths, 4, replace(three, neighbours="sampled")).tolist() == [[0, 0, 3], [0, 3, 6], [3, 6, 6]]
assert [len(slab) for slab in _slabs(np.arange(12) * 0.7, 0.7, slab_mm=3.5)[0]] == [5, 5, 2]

# %% [markdown]
# ## The crop
#
# A crop of $F$ mm on $N$ pixels has $F / N$ mm a pixel, whatever the scanner's grid. Resampling is one sparse matrix for
# rows and one for columns, with a triangular kernel that widens when the image shrinks, so that fine detail is averaged
# and not aliased. Intensities are windowed between the 0.5th and 99.5th percentiles of each stack. A field smaller than
# the crop is padded with black *after* that, so padding cannot shift the window.


# %%
#| exporti
@lru_cache(maxsize=256)
def _resampler(size: int, centre: float, scale: float, pixels: int, sign: int) -> tuple[sparse.csr_array, slice]:
    """Weights from `size` source pixels to those output pixels that lie in the field, and which those are.

    With a `sign` of -1 the source runs backward.
    """
    at = centre + (np.arange(pixels) - (pixels - 1) / 2) * scale
    first, last = np.searchsorted(at, [-0.5 - 1e-6, size - 0.5 + 1e-6])
    at, reach = at[first:last, None], max(scale, 1)
    taps = np.ceil(at - reach).astype(np.int32) + np.arange(int(2 * reach) + 1, dtype=np.int32)
    weights = (1 - np.abs(at - taps) / reach).clip(0) * ((taps >= 0) & (taps < size))
    weights, used = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), weights > 0
    starts = np.append(0, used.sum(axis=1).cumsum())
    return sparse.csr_array((weights[used], taps[used], starts), shape=(len(at), size))[:, ::sign], slice(first, last)


def _resampled(
    stack: Stack, slab: NDArray[np.intp], down: sparse.csr_array, across: sparse.csr_array
) -> NDArray[np.float32]:
    """(column, row) of one slab, in the stack's own directions. One at a time stays in the processor's cache."""
    rows = down @ (stack._slice_at(slab[0]) if len(slab) == 1 else stack.read(slab).mean(axis=0))
    turned, strip = np.empty(rows.shape[::-1], dtype=np.float32), 16 if rows.shape[1] % 256 == 0 else 56
    for top in range(0, len(rows), strip):  # Transposing in strips is two to three times as fast.
        turned[:, top : top + strip] = rows[top : top + strip].T
    values: NDArray[np.float32] = across @ turned
    return np.negative(values, out=values) if stack.header.inverted else values


def _windowed(images: list[NDArray[np.float32]]) -> Iterator[NDArray[np.uint8]]:
    """Overwrites `images`. The percentiles come from an even sample of about 100,000 pixels."""
    size = images[0].size
    step = len(images) * size // 100_000 | 1
    sample = np.concatenate([image.ravel()[-number * size % step :: step] for number, image in enumerate(images)])
    first, last = (round(share * (len(sample) - 1)) for share in (0.005, 0.995))
    sample.partition(last)  # One rank at a time is several times as fast as both together.
    high = sample[last]
    sample[: last + 1].partition(first)
    low = sample[first]
    for image in images:
        image.clip(low, high, out=image)
        image -= low
        image *= 255 / (high - low or 1)
        yield np.rint(image, out=image).astype(np.uint8)


# %% [markdown]
# Putting it together: order the slices, group them into slabs, choose the triplets, and resample only the slabs that some triplet uses. Turning the
# image to its standard orientation is folded into the two matrices. Each window keeps its centre and its two edges in millimetres, so anything drawn on
# it can be placed in the patient.


# %%
#| exporti
class Windows(NamedTuple):
    """The windows of one stack; the fields are those of `Views`."""

    slabs: NDArray[np.uint8]
    windows: NDArray[np.int64]
    frames_mm: NDArray[np.float64]
    slices: frozenset[int]  # those of the stack that were read
    thickness_mm: float  # the step between slabs


def stack_windows(stack: Stack, settings: Sampling, centre_mm: NDArray[np.float64] | None = None) -> Windows:
    """The windows of one stack, cropped about a point in the patient, or else about the middle of its field."""
    axes, signs = _orientation(stack, stack.side)
    order = np.arange(stack.shape[0])[:: signs[0]]
    depths = signs[0] * stack.depths_mm[order]
    members, step = _slabs(depths, stack.spacing_mm[0], settings.slab_mm)
    triplets = _triplets(np.array([depths[slab].mean() for slab in members]), step, settings)
    used, windows = np.unique(triplets, return_inverse=True)

    middle = (np.array(stack.shape) - 1) / 2
    centre = middle if centre_mm is None else stack.to_index(centre_mm)
    turned_centre = middle[axes] + signs * (centre - middle)[axes]
    scales = settings.mm_per_pixel / stack.spacing_mm[axes]
    (down, rows), (across, columns) = (
        _resampler(stack.shape[axes[i]], turned_centre[i], round(scales[i], 6), settings.pixels, signs[i])
        for i in (1, 2)
    )
    slabs = np.zeros((len(used), settings.pixels, settings.pixels), dtype=np.uint8)
    if down.shape[0] and across.shape[0]:
        weights = {axes[1]: down, axes[2]: across}
        images = [_resampled(stack, order[members[k]], weights[1], weights[2]) for k in used]
        for slab, grey in zip(slabs, _windowed(images), strict=True):
            slab[rows, columns] = grey.T if axes[1] == 1 else grey

    centres = stack.to_patient([(order[members[k]].mean(), *centre[1:]) for k in triplets[:, 1]])
    edges = [signs[i] * stack.steps_mm[axes[i]] * scales[i] * settings.pixels for i in (1, 2)]
    frames = np.array([(at, *edges) for at in centres])
    read = frozenset(int(number) for k in used for number in order[members[k]])
    return Windows(slabs, windows.reshape(-1, 3), frames, read, step)


# %% [markdown]
# A close-up needs the span of depth around a point, and anything that maps a window back to the patient needs its pixels' places.


# %%
#| exporti
def span_about(stack: Stack, point_mm: NDArray[np.float64], depth_mm: float) -> tuple[float, float] | None:
    """The `span` that covers this depth about a point, or None if the stack does not reach it."""
    sign = _orientation(stack, stack.side)[1][0]
    depths = sign * (stack.depths_mm - point_mm @ stack.steps_mm[0] / stack.spacing_mm[0])
    if np.abs(depths).min() > (depth_mm + stack.spacing_mm[0]) / 2:
        return None
    first, last = ((np.array([-depth_mm, depth_mm]) / 2 - depths.min()) / (np.ptp(depths) or 1)).clip(0, 1)
    return float(first), float(last)


def frame_points(frames_mm: NDArray[np.float64], pixels: int) -> NDArray[np.float64]:
    """The (window, row, column, 3) position of every pixel of some frames."""
    shares = (np.arange(pixels) + 0.5) / pixels - 0.5
    centre, height, width = np.moveaxis(frames_mm[:, None, None], -2, 0)
    return np.asarray(centre + shares[:, None, None] * height + shares[:, None] * width)


# %% [markdown]
# A **real**, oblique knee, whole and then close up about one point. Both frames know where that point is.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks
from cellmri.knee.phantom import example_knee

stack = read_stacks(example_knee())[2]
point = stack.to_patient((np.array(stack.shape) - 1) * [0.5, 0.55, 0.35])
whole = stack_windows(stack, Sampling(crop_mm=200, windows=1))
close = stack_windows(stack, Sampling(crop_mm=60, windows=1), centre_mm=point)
assert np.linalg.norm(close.frames_mm[0, 0] - point) < stack.spacing_mm[0]
assert not whole.slabs[:, 0].any()  # the field is smaller than 200 mm, so it is padded

with figure(1, 2, (6, 3.3)) as (drawn, panels):
    for panel, cut, title in zip(panels, (whole, close), ("200 mm", "60 mm"), strict=True):
        centre, *edges = cut.frames_mm[0]
        down, across = (point - centre) @ np.linalg.pinv(edges)
        panel.imshow(cut.slabs[1], cmap="gray", extent=(-0.5, 0.5, 0.5, -0.5))
        panel.plot(across, down, "r+")
        panel.set(title=title)
        panel.axis("off")
drawn

# %% [markdown]
# ## Six contrasts in one window
#
# A radiologist sees a bright spot on one sequence and checks the same place on another. A model that encodes each stack alone can only do that
# after pooling, when the place is lost. With `views.channels = roles`, a window's channels are no longer three neighbouring slices. They are six
# fixed roles, three planes with and without fat suppression, each resampled in patient coordinates onto the window's own pixels.
#
# Another stack is read by linear interpolation, after a blur wherever it is finer than the window. Its intensities are windowed over the whole
# stack. It is black where it has no slices, and a role that the study lacks is black throughout, never filled from another.


# %%
#| exporti
CHANNEL_ROLES = tuple(f"{plane} {fat}" for fat in ("fs", "nofs") for plane in PLANES)


def _on_reference_grid(stack: Stack, frames_mm: NDArray[np.float64], settings: Sampling) -> NDArray[np.uint8]:
    """(window, row, column) greys of a stack in these frames."""
    values = -stack.pixels if stack.header.inverted else stack.pixels
    low, high = np.percentile(values.ravel()[:: values.size // 100_000 | 1], [0.5, 99.5])
    pixel_mm = np.linalg.norm(frames_mm[0, 1]) / settings.pixels
    coarser = np.array([settings.slab_mm, pixel_mm, pixel_mm]) / stack.spacing_mm
    smooth, images = scipy.ndimage.gaussian_filter(values, ((coarser - 1) / 2).clip(0)), []
    for frame in frames_mm:
        at = stack.to_index(frame_points(frame[None], settings.pixels)[0])
        covered = ((at > -0.5) & (at < np.array(stack.shape) - 0.5)).all(axis=-1)
        greys = (scipy.ndimage.map_coordinates(smooth, np.moveaxis(at, -1, 0), order=1, mode="nearest") - low) / (
            high - low or 1
        )
        images.append(255 * greys.clip(0, 1) * covered)
    return np.round(images).astype(np.uint8)


def across_roles(cut: Windows, own: Stack, others: Mapping[int, Stack], settings: Sampling) -> Windows:
    """The windows cut from `own`, with a channel for each of `CHANNEL_ROLES`. `others` are the stacks that fill those."""
    count = len(cut.windows)
    channels = np.zeros((len(CHANNEL_ROLES), count, settings.pixels, settings.pixels), dtype=np.uint8)
    for channel, role in enumerate(CHANNEL_ROLES):
        if own.role.matches(role):
            channels[channel] = cut.slabs[cut.windows[:, 1]]
        elif channel in others:
            channels[channel] = _on_reference_grid(others[channel], cut.frames_mm, settings)
    slabs = channels.reshape(-1, settings.pixels, settings.pixels)
    return cut._replace(slabs=slabs, windows=np.arange(len(slabs)).reshape(-1, count).T)


# %% [markdown]
# One sagittal window of a **simulated** knee with a Baker's cyst. The coronal and axial stacks are blurred along their own depth, and show the
# cyst in the same place. That is a convention and no registration: a patient who moved between series will not line up.

# %%
from tempfile import TemporaryDirectory

import pandas as pd

from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import write_phantom
from cellmri.knee.preprocess.views import choose_stacks

with TemporaryDirectory() as folder:
    data = write_phantom(folder, studies=1, test_studies=0, seed=5)
    [cyst] = pd.read_csv(data / "boxes.csv").query('kind == "lesion" and finding == "Baker\'s"').to_numpy()
    cyst_mm = cyst[3:].astype(float).reshape(2, 3).mean(axis=0)
    stacks = choose_stacks(read_studies(data / "train_series").studies[0].stacks, CHANNEL_ROLES)
    settings = Sampling(pixels=64, windows=1, span=span_about(stacks[0], cyst_mm, 0))
    six = across_roles(stack_windows(stacks[0], settings), stacks[0], stacks, settings)

nearest = np.linalg.norm(frame_points(six.frames_mm, 64)[0] - cyst_mm, axis=-1).argmin()
assert all(image.flat[nearest] > 180 for image in six.slabs[:3]) and not six.slabs[5].any()
with figure(1, 6, (12, 2.4)) as (drawn, panels):
    for panel, image, role in zip(panels, six.slabs, CHANNEL_ROLES, strict=True):
        panel.imshow(image, cmap="gray", vmin=0, vmax=255)
        panel.set(title=role)
        panel.axis("off")
drawn
