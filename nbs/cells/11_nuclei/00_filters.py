# %% [markdown]
# # Two filters, fast
#
# Finding nuclei is mostly blurring, at several scales, and then looking for the highest voxel of each neighbourhood. SciPy has both filters, but it
# works through an image one line at a time, in double precision. These give its results several times sooner, and need nothing but NumPy.

# %%
#| default_exp cells.nuclei.filters

# %%
#| exporti
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cellmri.cells.lineage import Floats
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
# The maximum over a cube is the maximum along z, then y, then x. Each of those is two comparisons of the image with a shifted view of itself.


# %%
#| exporti
def highest_around(image: Image) -> Image:
    """For each voxel, the highest of itself and its neighbours."""
    for axis in np.flatnonzero(np.greater(image.shape, 1)).tolist():
        before = image.swapaxes(0, axis)
        after = np.empty_like(before)
        after[0] = before[0]
        np.maximum(before[1:], before[:-1], out=after[1:])
        np.maximum(after[:-1], before[1:], out=after[:-1])
        image = after.swapaxes(0, axis)
    return image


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
assert np.array_equal(highest_around(smooth), maximum_filter(smooth, 3))

_, y, x = np.nonzero((smooth == highest_around(smooth))[8:14])
with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, pixels, title in zip(
        panels, (image, smooth), ("Plane 11", "Blurred, with the peaks near it"), strict=True
    ):
        axes.imshow(pixels[11], cmap="gray")
        axes.set(xlabel="x (pixels)", title=title)
    panels[1].plot(x, y, ".", color="orange")
    panels[0].set(ylabel="y (pixels)")
drawn
