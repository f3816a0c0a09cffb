# %% [markdown]
# # Two filters, fast
#
# Finding nuclei is mostly blurring, at several scales, and then looking for the highest voxel of each neighbourhood. SciPy has both filters, but it
# works through an image one line at a time, in double precision. These give its results several times sooner.

# %%
#| default_exp cells.nuclei.filters

# %%
#| exporti
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cellmri.base.compiled import compiled
from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.movies import Image

_BLOCK = 16  # Lines of the result that one matrix product gives.
_CACHED = 262_144  # Voxels that stay in the processor's cache from the blur along y to that along x.

# %% [markdown]
# ## A blur is a matrix product
#
# Along one axis, blurring multiplies the image by a matrix whose rows are shifted copies of a Gaussian. Processors are built for matrix products. The
# matrix is zero beyond four sigmas from its diagonal, so we cut it into blocks of rows, and keep only the columns that each block needs. Beyond the edge of
# the image, its last voxel repeats.


# %%
#| exporti
@lru_cache(maxsize=64)
def _blocks(size: int, sigma: float) -> list[tuple[slice, slice, Image]]:
    """The rows, the columns and the weights of each block."""
    reach, blocks = int(4 * sigma + 0.5), []
    bell = gaussian_filter1d(np.arange(-reach, reach + 1) == 0, max(sigma, 0.1), output=float, mode="constant")
    for start in range(0, size, _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, size))[:, None]
        columns = (rows + np.arange(-reach, reach + 1)).clip(0, size - 1)
        first, last = columns[0, 0], columns[-1, -1]
        weights = np.zeros((len(rows), last + 1 - first))
        np.add.at(weights, (rows - start, columns - first), bell)
        blocks.append((slice(start, start + _BLOCK), slice(first, last + 1), weights.astype(np.float32)))
    return blocks


def _down_columns(matrix: Image, sigma: float, out: Image) -> Image:
    for rows, columns, weights in _blocks(matrix.shape[-2], sigma):
        np.matmul(weights, matrix[..., columns, :], out=out[..., rows, :])
    return out


def blurred(image: Image, sigmas: Floats | Sequence[float]) -> Image:
    """A (z, y, x) image under a Gaussian whose `sigmas` are in voxels."""
    (deep, down, across), result = map(float, sigmas), np.empty(image.shape, dtype=np.float32)
    if deep:
        image = _down_columns(image.reshape(len(image), -1), deep, result.reshape(len(image), -1)).reshape(image.shape)
    halfway = np.empty((max(1, _CACHED // image[0].size), *image.shape[1:]), dtype=np.float32)
    for start in range(0, len(image), len(halfway)):
        planes, out = image[start : start + len(halfway)], result[start : start + len(halfway)]
        lines = _down_columns(planes, down, halfway[: len(planes)]).reshape(-1, image.shape[2])
        _down_columns(lines.T, across, out.reshape(lines.shape).T)
    return result


# %% [markdown]
# ## The highest of 27
#
# A peak is a voxel that none of its 26 neighbours exceeds. Nearly every voxel is too faint, or has a higher one beside it in its own line, so few need the
# whole comparison.


# %%
#| exporti
@compiled
def _mark_peaks(image: Image, floor: np.float32, marks: Flags) -> None:
    deep, down, across = image.shape
    for z, y in np.ndindex(deep, down):
        line = image[z, y]
        for x in range(across):
            left, right = max(x - 1, 0), min(x + 1, across - 1)
            if line[x] > floor and line[x] >= line[left] and line[x] >= line[right]:
                highest = line[x]
                for k in range(max(z - 1, 0), min(z + 2, deep)):
                    for j in range(max(y - 1, 0), min(y + 2, down)):
                        highest = max(highest, image[k, j, left], image[k, j, x], image[k, j, right])
                marks[z, y, x] = line[x] == highest


def peaks_above(image: Image, floor: float) -> Ints:
    """The flat indices of the peaks that are higher than `floor`."""
    marks = np.zeros(image.shape, dtype=bool)
    _mark_peaks(np.ascontiguousarray(image, dtype=np.float32), np.float32(floor), marks)
    return np.flatnonzero(marks)


# %% [markdown]
# This chapter follows one **real** light-sheet movie of a fly embryo (Amat et al. 2014): a single layer of tall nuclei, over a hazy yolk. On it, both
# filters agree with SciPy's. The [benchmark](../../benchmarks/speed_tracking.ipynb) has what they save.

# %%
from scipy.ndimage import gaussian_filter, maximum_filter

from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly

image = example_fly().frame(15)
for sigmas in [(0, 0.3, 40), (1.5, 3, 3)]:
    smooth = blurred(image, sigmas)
    assert np.allclose(smooth, gaussian_filter(image, sigmas, mode="nearest"), rtol=1e-5)
peaks = peaks_above(smooth, 0)
assert np.array_equal(peaks, np.flatnonzero(smooth == maximum_filter(smooth, 3)))

z, y, x = np.unravel_index(peaks, smooth.shape)
y, x = y[(z >= 8) & (z < 14)], x[(z >= 8) & (z < 14)]
with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, pixels, title in zip(
        panels, (image, smooth), ("Plane 11", "Blurred, with the peaks near it"), strict=True
    ):
        axes.imshow(pixels[11], cmap="gray")
        axes.set(xlabel="x (pixels)", title=title)
    panels[1].plot(x, y, ".", color="orange")
    panels[0].set(ylabel="y (pixels)")
drawn
