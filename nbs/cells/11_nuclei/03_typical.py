# %% [markdown]
# # What a nucleus looks like here
#
# A blob detector usually asks how large the nuclei are. The movie can answer that itself, from a few frames.

# %%
#| default_exp cells.nuclei.typical

# %%
#| exporti
from dataclasses import dataclass
from functools import cache
from itertools import compress, pairwise

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from cellmri.cells.lineage import Floats
from cellmri.cells.movies import Image
from cellmri.cells.nuclei.filters import blurred, peaks_above
from cellmri.cells.nuclei.scale_space import STEP, binned, binning, noise_gain, pixel_noise


# %%
#| exporti
@dataclass(frozen=True)
class Nucleus:
    """A typical nucleus's width, and its length along z over that; its `response`; and the `noise` in one pixel.

    `sign` is -1 if nuclei are darker than their surroundings. `dark` is the level of no light, after that sign.
    """

    diameter_um: float
    elongation: float
    response: float
    noise: float
    sign: int = 1
    dark: float = 0.0
    saturates: bool = False  # The nuclei themselves are saturated patches.
    plausible: bool = True  # That the image shows nuclei at all.


# %% [markdown]
# ## Width
#
# Filter each plane at every scale, and take the mean square of the positive response. Less the share that noise accounts for, this says
# how much of the image's contrast lives at that scale. Texture makes a small bump, nuclei a large one, and the embryo as a whole may make
# another further on. We take the first large bump. Should the nuclei be only a shoulder on the curve, higher powers, which favour sharp
# contrast, bring them out.


# %%
#| exporti
def _some_planes(samples: list[Image], voxels: int) -> Image:
    """Evenly spread over the samples, with at most about that many voxels."""
    planes = [plane for image in samples for plane in image]
    return np.stack(planes[:: 1 + len(planes) * planes[0].size // voxels])


def _plane_response(image: Image, pixel_um: Floats, sigma_um: float) -> tuple[Image, float]:
    """Each plane's response at one scale, binned as far as that allows; and what pixel noise of size 1 would give."""
    factors = np.array([1, *binning(sigma_um, pixel_um, image.shape[1:])])
    narrow, wide = np.outer([STEP**-0.5, STEP**0.5], [0, *(sigma_um / pixel_um / factors[1:])])
    image = binned(image, factors)
    response = blurred(image, narrow) - blurred(image, wide)
    return response / np.float32(np.log(STEP)), noise_gain(narrow, wide)[0] / np.log(STEP) / np.sqrt(factors.prod())


def _contrast(planes: Image, pixel_um: Floats, sigmas_um: Floats, noise: float) -> Floats:
    """A row for each of the powers 2, 4 and 8, and a column for each scale."""
    curves = np.zeros((3, len(sigmas_um)))
    for column, sigma in enumerate(sigmas_um):
        response, gain = _plane_response(planes, pixel_um, sigma)
        squares = np.square(response.clip(min=0).ravel(), dtype=float)
        moments = np.array([squares.sum(), (fourths := np.square(squares)).sum(), fourths @ fourths]) / response.size
        of_noise = (noise * gain) ** np.array([2, 4, 8]) * [0.5, 1.5, 52.5]
        curves[:, column] = np.maximum(moments - of_noise, 0) ** [1 / 2, 1 / 4, 1 / 8]
    return curves


def _first_large_bump(curves: Floats) -> float:
    """Its place along the scales, between two if need be. With no bump, the nuclei are as fine as the pixels."""
    for curve in curves:
        bumps = 1 + np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:]))
        if len(bumps):
            at = bumps[curve[bumps] >= curve[bumps].max() / 2][0]
            before, top, after = curve[at - 1 : at + 2]
            return float(at + (after - before) / (4 * top - 2 * before - 2 * after))
    return float(curves[-1].argmax())


# %% [markdown]
# ## Length and brightness
#
# Nuclei are seldom round in a stack: the microscope smears them along z, and an epithelium stretches them. A round filter would find two
# blobs in each. So we take the strong peaks of the planes, and see over how many planes they last. A ball's response falls to half at
# about 0.85 of its radius.
#
# A typical response is the median with each peak weighted by its own square, which ignores the countless weak ones. The very brightest
# are capped, so that debris has no say.


# %%
#| exporti
def _typical(responses: Floats) -> float:
    cap = np.sort(responses)[-min(10, len(responses) // 8 + 1)]
    return float(np.quantile(responses, 0.5, weights=np.minimum(responses, cap) ** 2, method="inverted_cdf"))


def _profiles(response: Image) -> tuple[Floats, Floats]:
    """The height of each peak, and the number of planes around it in which the response stays above half of that."""
    z, y, x = np.unravel_index(peaks_above(response, 0), response.shape)
    heights, planes = response[z, y, x].astype(float), np.arange(len(response))[:, None]
    low = response[:, y, x] < heights / 2
    above = np.where(low & (planes > z), planes, len(response)).min(axis=0)
    return heights, above - np.where(low & (planes < z), planes, -1).max(axis=0) - 1.0


def measure_nucleus(samples: list[Image], voxel_um: Floats, diameter_um: float | None = None) -> Nucleus | None:
    """From some (z, y, x) images of one shape, or None if they are blank. The width is measured unless it is given."""
    noise = float(np.median([level for level in map(pixel_noise, samples) if level] or [0.0]))
    pixel = voxel_um[1:]
    if diameter_um is None:
        planes = _some_planes(samples, 4_000_000)
        count = np.log((pixel * planes.shape[1:]).min() / 5 / pixel.min()) // np.log(STEP)
        sigmas = pixel.min() * STEP ** np.arange(-1, max(count, 0) + 1)
        curves = _contrast(planes, pixel, sigmas, noise)
        diameter_um = float(2**1.5 * sigmas[0] * STEP ** _first_large_bump(curves))
    found = [_profiles(_plane_response(image, pixel, diameter_um / 2**1.5)[0]) for image in samples]
    heights, lengths = map(np.concatenate, zip(*found, strict=True))
    if not len(heights) or heights.max() < 1e-5 * max(np.abs(image).max() for image in samples):
        return None
    response = _typical(heights)
    elongation = lengths[heights > response / 2].mean() * voxel_um[0] / (0.85 * diameter_um)
    return Nucleus(diameter_um, float(np.clip(elongation, 0.3, 4)) if len(samples[0]) > 1 else 1.0, response, noise)


# %% [markdown]
# The fly's nuclei are about 4 µm wide, and more than twice as long.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly
from cellmri.cells.movies import open_movie

movie = example_fly()
image, voxel = movie.frame(15), np.array(movie.voxel_um)
nucleus = measure_nucleus([image], voxel)
assert 3 < nucleus.diameter_um < 8

sigmas = 0.4 * STEP ** np.arange(13)
with figure(size=(5, 2.6)) as (drawn, axes):
    axes.semilogx(2**1.5 * sigmas, _contrast(image, voxel[1:], sigmas, nucleus.noise)[0], marker="o")
    axes.axvline(nucleus.diameter_um, color="grey", linestyle=":")
    axes.set(xlabel="diameter (µm)", ylabel="contrast", xticks=[1, 3, 6, 10, 20], xticklabels=[1, 3, 6, 10, 20])
    axes.set(title=f"{nucleus.diameter_um:.1f} µm wide, and {nucleus.elongation:.1f} times as long")
drawn

# %% [markdown]
# ## One bright speck has no say
#
# Contrast is a mean square, so one piece of fluorescent dirt could outweigh a thousand nuclei. We cut the field into 36 squares, and clip
# the image at twice the height that several of them reach. A square that goes beyond that and also saturates the camera holds glare, and is blanked.


# %%
#| exporti
def without_outliers(image: Image, noise: float) -> Image:
    edges = [np.linspace(0, size, min(6, size) + 1).astype(int) for size in image.shape[1:]]
    squares = [np.s_[:, y0:y1, x0:x1] for y0, y1 in pairwise(edges[0]) for x0, x1 in pairwise(edges[1])]
    level, tops = np.median(image), np.array([image[square].max() for square in squares])
    if not len(heights := np.sort(tops[tops > level + 8 * noise] - level)[::-1]):
        return image
    ceiling = level + 2 * heights[min(4, len(heights) // 3)]
    clipped: Image = np.minimum(image, ceiling)
    if np.count_nonzero(image == tops.max()) >= 4:
        for square in compress(squares, tops > ceiling):
            clipped[square] = np.median(image, axis=(1, 2), keepdims=True)
    return clipped


# %% [markdown]
# The camera adds an offset to every pixel, and the darkest part of the movie tells us about how much. Padding, which is all of one value, does not count.


# %%
#| exporti
def dark_level(samples: list[Image], voxel_um: Floats, nucleus: Nucleus) -> float:
    planes = _some_planes([image for image in samples if np.ptp(image)], 1_000_000)
    smooth = gaussian_filter(planes, (0, *(nucleus.diameter_um / 12 / voxel_um[1:])))
    padding = maximum_filter(maximum_filter(planes, (1, 5, 5)) == planes.min(), (1, 11, 11))
    return float(np.quantile(smooth[~padding] if padding.mean() < 0.5 else smooth, 0.01))


# %% [markdown]
# ## Are these nuclei at all?
#
# A blob detector finds blobs in anything: along membranes, or in the halos of phase contrast. But those are ridges, curved in one direction only, and a
# nucleus is curved in both. With $H$ the Hessian of the response in the plane, *roundness* is $4 \det H / (\operatorname{tr} H)^2$, summed above and below over
# the pixels that respond. It is 1 on top of a disc, and 0 along a line.


# %%
#| exporti
def roundness(samples: list[Image], voxel_um: Floats, nucleus: Nucleus) -> float:
    """Of the bright structures at the nucleus's scale; NaN if none stands clear of the noise."""
    response, gain = _plane_response(_some_planes(samples, 4_000_000), voxel_um[1:], nucleus.diameter_um / 2**1.5)
    z, y, x = np.nonzero(response[:, 1:-1, 1:-1] > 2 * gain * nucleus.noise)

    @cache
    def at(down: int, right: int) -> Floats:
        return np.asarray(response[z, y + 1 + down, x + 1 + right], dtype=float)

    if not (at(0, 0) > 6 * gain * nucleus.noise).any():
        return np.nan
    yy, xx = 2 * at(0, 0) - at(1, 0) - at(-1, 0), 2 * at(0, 0) - at(0, 1) - at(0, -1)
    xy, weights = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4, np.square(at(0, 0) - 2 * gain * nucleus.noise)
    return float(4 * weights @ (xx * yy - xy**2) / (weights @ (xx + yy) ** 2))


# %% [markdown]
# The negative of an image is the control. Bright nuclei are round, or at least far rounder than the gaps between them, which lets long nuclei pass. Dark
# cells must be plainly round, since the insides of cells with bright membranes are roundish too.


# %%
#| exporti
def polarity(bright: float, dark: float) -> int:
    """1, -1 or 0 for bright nuclei, dark ones or neither, from the roundness of an image and of its negative."""
    bright, dark = np.nan_to_num([bright, dark])
    if dark > max(0.7, bright + 0.15):
        return -1
    return int(bright > np.clip(2.5 * dark, 0.3, 0.65))


# %%
import pandas as pd

images = {"nuclei": (image, voxel), "their negative": (-image, voxel)}
for name, kind, size in (("worm", "membranes", None), ("myoblasts", "phase contrast", (1, 1, 1))):
    if folder := find_dataset(name):
        other = open_movie(folder / "movie.tif", size)
        images[kind] = other.frame(len(other) // 2), np.array(other.voxel_um)
rows = {
    kind: [roundness([sign * pixels], size, measure_nucleus([sign * pixels], size)) for sign in (1, -1)]
    for kind, (pixels, size) in images.items()
}
table = pd.DataFrame(rows, ["bright", "dark"]).T.assign(polarity=[polarity(*row) for row in rows.values()])
assert table["polarity"].tolist() == [1, -1, 0, 0][: len(table)]
table.round(2)
