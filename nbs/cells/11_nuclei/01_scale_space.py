# %% [markdown]
# # Blobs of any size
#
# A nucleus is a patch brighter than its surroundings. Blur the image by $\sigma$ and by $k\sigma$, and the difference
#
# $$R_\sigma = \frac{G_{\sigma/\sqrt k} - G_{\sigma\sqrt k}}{\log k} * I \;\approx\; -\sigma^2\,\nabla^2 G_\sigma * I$$
#
# peaks at its centre. The factor $\sigma^2$ makes scales comparable: over all of them, a ball of radius $r$ in $d$ dimensions responds most at
# $\sigma = r/\sqrt d$. So a peak in space *and* scale is a blob that knows its own size.

# %%
#| default_exp cells.nuclei.scale_space

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from scipy.spatial import KDTree

from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.movies import Image
from cellmri.cells.nuclei.filters import blurred, peaks_above

STEP = 2 ** (1 / 3)  # Between neighbouring scales: k above.
REACH = 4.0  # In sigmas: how far apart two peaks of one nucleus can be.
DIP = 0.92  # Between two nuclei, the response falls below this share of the weaker peak.


# %%
#| exporti
@dataclass(frozen=True)
class Blobs:
    """Peaks: their `places` (z, y, x) and `sigmas` in µm, and their `responses`."""

    places: Floats
    sigmas: Floats
    responses: Floats

    def __len__(self) -> int:
        return len(self.sigmas)

    def __getitem__(self, keep: Flags | Ints) -> "Blobs":
        return Blobs(*(values[keep] for values in vars(self).values()))


def join_blobs(parts: Sequence[Blobs]) -> Blobs:
    nothing = Blobs(np.zeros((0, 3)), np.zeros(0), np.zeros(0))
    return Blobs(*map(np.concatenate, zip(*(vars(part).values() for part in (nothing, *parts)), strict=True)))


# %% [markdown]
# ## Work at the resolution that the blobs need
#
# A nucleus fifty pixels wide is found as well, and far sooner, in an image binned until $\sigma$ is about two pixels.


# %%
#| exporti
def binning(sigma_um: float, voxel_um: Floats, shape: Sequence[int]) -> Ints:
    return np.asarray(np.clip(sigma_um / voxel_um // 1.75, 1, np.maximum(np.array(shape) // 4, 1)), dtype=np.int64)


def binned(image: Image, factors: Ints) -> Image:
    """Means of blocks. What is left over at the far edges is dropped."""
    for axis, factor in enumerate(factors.tolist()):
        if factor > 1:
            along = image.swapaxes(0, axis)
            whole = len(along) // factor * factor
            image = (
                sum((along[start:whole:factor] for start in range(1, factor)), along[:whole:factor])
                / np.float32(factor)
            ).swapaxes(0, axis)
    return image


# %% [markdown]
# ## What noise alone would give
#
# Second differences between neighbouring pixels are nearly all noise. From their size, and the weights of the filter, follows the response
# that an empty image would show. It is larger at the edges, where the last pixel stands in for all those beyond.


# %%
#| exporti
def pixel_noise(image: Image) -> float:
    """The standard deviation of white noise. Padding and clipped areas, which have none, are left out."""
    bends = np.abs(np.diff(image, 2, axis=2).ravel()[:: 1 + image.size // 200_000])
    flat = np.mean(bends == 0) if len(bends) else 1.0
    return float(np.median(bends[bends > 0] if flat > 0.3 else bends)) / (0.6745 * 6**0.5) if flat < 1 else 0.0


def noise_gain(narrow: Floats, wide: Floats, inset: Ints | None = None) -> Floats:
    """The norm of a difference of two Gaussians (sigmas in pixels), at (N, 3) places that far from the image's edges, or well inside."""
    sums = np.ones((3, 1 if inset is None else len(inset)))
    for axis, sigmas in enumerate(zip(narrow, wide, strict=True)):
        reach = int(4 * sigmas[1] + 1)
        a, b = (gaussian_filter1d(np.eye(2 * reach + 1), max(sigma, 1e-3), axis=0, mode="nearest") for sigma in sigmas)
        rows = [reach] if inset is None else inset[:, axis].clip(max=reach)
        sums *= np.array([a * a, a * b, b * b]).sum(axis=2)[:, rows]
    return np.asarray(np.sqrt(sums[0] - 2 * sums[1] + sums[2]))


# %% [markdown]
# ## Peaks
#
# A parabola through a peak and its two neighbours places it between voxels. The same second differences tell a blob from a ridge, such as the rim of
# an embryo, which is curved in one direction only.


# %%
#| exporti
def _refine(response: Image, peaks: Ints) -> tuple[Floats, Flags]:
    """Positions in voxels, and whether each peak is round enough within its plane."""
    last = np.array(response.shape) - 1

    def at(step: Ints) -> Floats:
        return np.asarray(response[tuple(np.clip(peaks + step, 0, last).T)], dtype=float)

    z, y, x = np.eye(3, dtype=np.int64)
    slopes = np.column_stack([(at(step) - at(-step)) / 2 for step in (z, y, x)])
    bends = np.column_stack([2 * at(0 * z) - at(step) - at(-step) for step in (z, y, x)])
    twist = (at(y + x) + at(-y - x) - at(y - x) - at(x - y)) / 4
    round_enough = bends[:, 1] * bends[:, 2] - twist**2 >= 0.05 * (bends[:, 1] + bends[:, 2]) ** 2
    inside = (peaks > 0) & (peaks < last) & (bends > 0)
    return peaks.astype(float) + np.divide(slopes, bends, out=np.zeros_like(slopes), where=inside), round_enough


# %% [markdown]
# A long nucleus has a peak near each end, and so do two nuclei that touch. The difference is in between: two nuclei have a waist, where
# the response dips. So, strongest first, a peak absorbs the weaker ones that lie inside it, or that are near and not parted from it by a
# dip. It then moves to their common centre.


# %%
#| exporti
def _merged(blobs: Blobs, response: Image, pitch: Floats, dip: float) -> Blobs:
    blobs = blobs[np.argsort(-blobs.responses, kind="stable")]
    pairs = KDTree(blobs.places).query_pairs(REACH * blobs.sigmas.max(initial=0), output_type="ndarray")
    strong, weak = pairs[np.lexsort(pairs.T[::-1])].T
    start, span = blobs.places[strong], blobs.places[weak] - blobs.places[strong]
    between = (start + np.linspace(0.2, 0.8, 5)[:, None, None] * span) / pitch
    lowest = map_coordinates(response, np.moveaxis(between, -1, 0), order=1, mode="nearest").min(axis=0)
    same = (np.linalg.norm(span, axis=1) < 1.5 * blobs.sigmas[strong]) | (lowest > dip * blobs.responses[weak])
    owner = np.arange(len(blobs))
    for first, second in zip(strong[same].tolist(), weak[same].tolist(), strict=True):
        if owner[first] == first and owner[second] == second:
            owner[second] = first
    totals = np.zeros((len(blobs), 4))
    np.add.at(totals, owner, np.column_stack([blobs.places, np.ones(len(blobs))]) * blobs.responses[:, None] ** 2)
    kept = owner == np.arange(len(blobs))
    return replace(blobs[kept], places=totals[kept, :3] / totals[kept, 3:])


def find_blobs(
    image: Image, voxel_um: Floats, sigmas_um: Floats, factors: Ints, noise: float, faintest: float, strict: bool = True
) -> Blobs:
    """The blobs at some scales, which are `STEP` apart, in an image binned by `factors`.

    A blob responds more than `faintest`, and more than pixel noise of the size `noise` would. If it is not `strict`, its shape is left to a
    later step: it need not be round, the least dip parts it from another, and it may clear the noise at any of the scales.
    """
    image, pitch = binned(image, factors), voxel_um * factors
    widths = np.outer(np.append(sigmas_um, sigmas_um[-1] * STEP) / STEP**0.5, (np.array(image.shape) > 1) / pitch)
    responses = [blurred(image, width) for width in widths]
    for sharper, softer in pairwise(responses):
        sharper -= softer
    best = np.maximum(responses[0], responses[-2], out=responses.pop())
    for response in responses[1:-1]:
        np.maximum(best, response, out=best)
    best /= np.float32(np.log(STEP))
    places = peaks_above(best, faintest)
    peaks, at_peaks = (
        np.column_stack(np.unravel_index(places, best.shape)),
        np.array([one.take(places) for one in responses]),
    )
    heights, scales = best.take(places).astype(float), at_peaks.argmax(axis=0)
    inset = np.minimum(peaks, np.array(image.shape) - 1 - peaks)
    gains = np.array([noise_gain(narrow, wide, inset) for narrow, wide in pairwise(widths)])
    clear = at_peaks > noise * gains / np.sqrt(factors.prod())
    centres, round_enough = _refine(best, peaks)
    kept = round_enough & clear[scales, np.arange(len(peaks))] if strict else clear.any(axis=0)
    blobs = _merged(Blobs(centres * pitch, sigmas_um[scales], heights)[kept], best, pitch, DIP if strict else 0.99)
    return replace(blobs, places=blobs.places + (factors - 1) / 2 * voxel_um)


# %% [markdown]
# In the **real** fly, each circle is a peak at its own scale. The filter finds every nucleus, and about as many ripples in the haze, which [a later
# page](05_background.ipynb) removes.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly

movie = example_fly()
image, voxel = movie.frame(15), np.array(movie.voxel_um)
squeezed, scales = voxel / (2.3, 1, 1), 1.1 * STEP ** np.arange(3)
blobs = find_blobs(image, squeezed, scales, np.ones(3, int), 4.5 * pixel_noise(image), faintest=0.01 * image.std())
assert len(blobs) > 50

centres, turn = blobs.places / squeezed, np.linspace(0, 2 * np.pi)
with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, z in zip(panels, (10, 19), strict=True):
        axes.imshow(image[z], cmap="gray", vmin=image.min(), vmax=image.max())
        near = np.abs(centres[:, 0] - z) < 2.5
        for (_, y, x), radius in zip(centres[near], blobs.sigmas[near] * 2**0.5 / voxel[2], strict=True):
            axes.plot(x + radius * np.cos(turn), y + radius * np.sin(turn), color="orange", linewidth=0.8)
        axes.set(xlabel="x (pixels)", title=f"Plane {z}", xlim=(0, image.shape[2] - 1), ylim=(image.shape[1] - 1, 0))
    panels[0].set(ylabel="y (pixels)")
drawn
