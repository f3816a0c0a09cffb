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
#| default_exp cells.blobs

# %%
#| exporti
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates, maximum_filter
from scipy.spatial import KDTree

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.workers import map_tasks
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.movies import Image, Movie, Region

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
def _merged(blobs: Blobs, response: Image, pitch: Floats) -> Blobs:
    blobs = blobs[np.argsort(-blobs.responses, kind="stable")]
    pairs = KDTree(blobs.places).query_pairs(REACH * blobs.sigmas.max(initial=0), output_type="ndarray")
    strong, weak = pairs[np.lexsort(pairs.T[::-1])].T
    start, span = blobs.places[strong], blobs.places[weak] - blobs.places[strong]
    between = (start + np.linspace(0.2, 0.8, 5)[:, None, None] * span) / pitch
    lowest = map_coordinates(response, np.moveaxis(between, -1, 0), order=1, mode="nearest").min(axis=0)
    same = (np.linalg.norm(span, axis=1) < 1.5 * blobs.sigmas[strong]) | (lowest > DIP * blobs.responses[weak])
    owner = np.arange(len(blobs))
    for first, second in zip(strong[same].tolist(), weak[same].tolist(), strict=True):
        if owner[first] == first and owner[second] == second:
            owner[second] = first
    totals = np.zeros((len(blobs), 4))
    np.add.at(totals, owner, np.column_stack([blobs.places, np.ones(len(blobs))]) * blobs.responses[:, None] ** 2)
    kept = owner == np.arange(len(blobs))
    return replace(blobs[kept], places=totals[kept, :3] / totals[kept, 3:])


def find_blobs(
    image: Image, voxel_um: Floats, sigmas_um: Floats, factors: Ints, noise: float, faintest: float
) -> Blobs:
    """The blobs at some scales, which are `STEP` apart, in an image binned by `factors`.

    A blob responds more than `faintest`, and more than pixel noise of the size `noise` would.
    """
    image, pitch = binned(image, factors), voxel_um * factors
    widths = np.outer(np.append(sigmas_um, sigmas_um[-1] * STEP) / STEP**0.5, (np.array(image.shape) > 1) / pitch)
    blurred = (gaussian_filter(image, width, mode="nearest") for width in widths)
    responses = np.stack([sharper - softer for sharper, softer in pairwise(blurred)]) / np.float32(np.log(STEP))
    best = responses.max(axis=0)
    peaks = np.argwhere((best > faintest) & (best == maximum_filter(best, np.minimum(image.shape, 3))))
    heights, scales = best[tuple(peaks.T)].astype(float), responses[:, *peaks.T].argmax(axis=0)
    inset = np.minimum(peaks, np.array(image.shape) - 1 - peaks)
    gains = np.array([noise_gain(narrow, wide, inset) for narrow, wide in pairwise(widths)])
    clear = heights > noise * gains[scales, np.arange(len(peaks))] / np.log(STEP) / np.sqrt(factors.prod())
    centres, round_enough = _refine(best, peaks)
    blobs = Blobs(centres * pitch, sigmas_um[scales], heights)[round_enough & clear]
    blobs = _merged(blobs, best, pitch)
    return replace(blobs, places=blobs.places + (factors - 1) / 2 * voxel_um)


# %% [markdown]
# Two discs, of radius 4 and 9 µm, in noise half as strong as they are.

# %%
from cellmri.base.figures import figure

y, x = np.mgrid[:80, :140] * 0.5
discs = (np.hypot(y - 20.2, x - 15.3) < 4) | (np.hypot(y - 19, x - 48) < 9)
image = (discs + np.random.default_rng(0).normal(0, 0.5, discs.shape)).astype(np.float32)[None]
scales = 2.2 * STEP ** np.arange(7)
blobs = find_blobs(image, np.array([1, 0.5, 0.5]), scales, np.ones(3, int), 5 * pixel_noise(image), faintest=0.2)
blobs = blobs[np.argsort(blobs.sigmas)]
assert np.allclose(blobs.places[:, 1:], [(20.2, 15.3), (19, 48)], atol=0.5)
assert np.allclose(blobs.sigmas * 2**0.5, [4, 9], rtol=0.13)

with figure(size=(4.5, 2.8)) as (drawn, axes):
    axes.imshow(image[0], cmap="gray", extent=(0, 70, 40, 0))
    for (_, y, x), radius in zip(blobs.places, blobs.sigmas * 2**0.5, strict=True):
        turn = np.linspace(0, 2 * np.pi)
        axes.plot(x + radius * np.cos(turn), y + radius * np.sin(turn), color="orange")
    axes.set(xlabel="x (µm)", ylabel="y (µm)")
drawn

# %% [markdown]
# ## What a nucleus looks like here
#
# A blob detector usually asks how large the nuclei are. The movie can answer that itself, from a few frames.


# %%
#| exporti
@dataclass(frozen=True)
class Nucleus:
    """A typical nucleus's width, and its length along z over that; its `response`; and the `noise` in one pixel."""

    diameter_um: float
    elongation: float
    response: float
    noise: float


# %% [markdown]
# ## Width
#
# Filter each plane at every scale, and take the mean square of the positive response. Less the share that noise accounts for, this says
# how much of the image's contrast lives at that scale. Texture makes a small bump, nuclei a large one, and the embryo as a whole may make
# another further on. We take the first large bump. Should the nuclei be only a shoulder on the curve, higher powers, which favour sharp
# contrast, bring them out.


# %%
#| exporti
def _plane_response(image: Image, pixel_um: Floats, sigma_um: float) -> tuple[Image, float]:
    """Each plane's response at one scale, binned as far as that allows; and what pixel noise of size 1 would give."""
    factors = np.array([1, *binning(sigma_um, pixel_um, image.shape[1:])])
    narrow, wide = np.outer([STEP**-0.5, STEP**0.5], [0, *(sigma_um / pixel_um / factors[1:])])
    image = binned(image, factors)
    response = gaussian_filter(image, narrow, mode="nearest") - gaussian_filter(image, wide, mode="nearest")
    return response / np.float32(np.log(STEP)), noise_gain(narrow, wide)[0] / np.log(STEP) / np.sqrt(factors.prod())


def _contrast(planes: Image, pixel_um: Floats, sigmas_um: Floats, noise: float) -> Floats:
    """A row for each of the powers 2, 4 and 8, and a column for each scale."""
    curves = np.zeros((3, len(sigmas_um)))
    for column, sigma in enumerate(sigmas_um):
        response, gain = _plane_response(planes, pixel_um, sigma)
        squares = np.square(response[response > 0], dtype=float)
        moments = np.array([np.sum(squares**power) for power in (1, 2, 4)]) / response.size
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
    z, y, x = np.nonzero((response > 0) & (response == maximum_filter(response, 3)))
    heights, planes = response[z, y, x].astype(float), np.arange(len(response))[:, None]
    low = response[:, y, x] < heights / 2
    above = np.where(low & (planes > z), planes, len(response)).min(axis=0)
    return heights, above - np.where(low & (planes < z), planes, -1).max(axis=0) - 1.0


def measure_nucleus(samples: list[Image], voxel_um: Floats, diameter_um: float | None = None) -> Nucleus | None:
    """From some (z, y, x) images of one shape, or None if they are blank. The width is measured unless it is given."""
    noise = float(np.median([level for level in map(pixel_noise, samples) if level] or [0.0]))
    pixel = voxel_um[1:]
    if diameter_um is None:
        planes = np.concatenate(samples)
        count = np.log((pixel * planes.shape[1:]).min() / 5 / pixel.min()) // np.log(STEP)
        sigmas = pixel.min() * STEP ** np.arange(-1, max(count, 0) + 1)
        curves = _contrast(planes[:: 1 + planes.size // 4_000_000], pixel, sigmas, noise)
        diameter_um = float(2**1.5 * sigmas[0] * STEP ** _first_large_bump(curves))
    found = [_profiles(_plane_response(image, pixel, diameter_um / 2**1.5)[0]) for image in samples]
    heights, lengths = map(np.concatenate, zip(*found, strict=True))
    if not len(heights) or heights.max() < 1e-5 * max(np.abs(image).max() for image in samples):
        return None
    response = _typical(heights)
    elongation = lengths[heights > response / 2].mean() * voxel_um[0] / (0.85 * diameter_um)
    return Nucleus(diameter_um, float(np.clip(elongation, 0.3, 4)) if len(samples[0]) > 1 else 1.0, response, noise)


# %% [markdown]
# Three dozen noisy ellipsoids, 6 µm wide and 12 µm long.

# %%
from cellmri.base.figures import figure

rng, voxel = np.random.default_rng(0), np.array([1.5, 0.5, 0.5])
grid = np.moveaxis(np.indices((20, 140, 140)), 0, -1) * voxel
centres = np.column_stack(
    [rng.uniform(9, 21, 36), 7 + 11 * np.mgrid[:6, :6].reshape(2, -1).T + rng.normal(0, 1, (36, 2))]
)
inside = sum(np.linalg.norm((grid - centre) / (6, 3, 3), axis=-1) < 1 for centre in centres)
stack = (inside + rng.normal(0, 0.4, inside.shape)).astype(np.float32)
nucleus = measure_nucleus([stack], voxel)
assert abs(nucleus.diameter_um - 6) < 0.6 and abs(nucleus.elongation - 2) < 0.3

sigmas = 0.4 * STEP ** np.arange(15)
with figure(size=(5, 2.6)) as (drawn, axes):
    axes.semilogx(2**1.5 * sigmas, _contrast(stack, voxel[1:], sigmas, nucleus.noise)[0], marker="o")
    axes.axvline(nucleus.diameter_um, color="grey", linestyle=":")
    axes.set(xlabel="diameter (µm)", ylabel="contrast", xticks=[1, 3, 6, 10, 30], xticklabels=[1, 3, 6, 10, 30])
drawn

# %% [markdown]
# ## Finding nuclei with nothing to tune
#
# Measure a typical nucleus, then search each frame at the scales around its own. A blob is kept if it stands clear of the noise, and is
# not much fainter than the typical one. The bar is low on purpose: a false blob seldom persists, so linking removes it, whereas nothing
# can bring back a nucleus that was never offered.


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class BlobSettings:
    """How nuclei are found without a trained network."""

    diameter_um: Annotated[float, Field(gt=0)] | None = None  # Of a nucleus, in the plane. By default it is measured.
    faintest: Annotated[float, Field(gt=0)] = 0.05  # The weakest response kept, as a share of a typical nucleus's.
    signal_to_noise: Annotated[float, Field(ge=0)] = 4.5
    tile: Annotated[int, Field(ge=16)] = 320  # Larger frames are searched in cubes this wide, or squares as large.


# %% [markdown]
# ## Frames of any size
#
# A frame is searched tile by tile. Each tile is read with a margin wider than the filter and keeps only the peaks in its own core, so no seam shows.


# %%
#| exporti
def _tiles(movie: Movie, tile: int, factors: Ints, margin: Ints) -> Iterator[tuple[Region, Region]]:
    """Each core with its surroundings. Both start on multiples of the binning `factors`."""
    shape, side = np.array(movie.shape[1:]), tile if movie.ndim == 3 else int(tile**1.5)
    sides, margin = -(-side // factors) * factors, -(-margin // factors) * factors
    for corner in product(*map(range, [0] * 3, shape, sides)):
        start = np.array(corner)
        z, y, x = map(slice, start.tolist(), (start + sides).tolist())
        zz, yy, xx = map(slice, np.maximum(start - margin, 0).tolist(), (start + sides + margin).tolist())
        yield (z, y, x), (zz, yy, xx)


def typical_nucleus(movie: Movie, settings: BlobSettings = BlobSettings()) -> Nucleus | None:
    """Measured in five frames from start to end; of large frames, in the busiest of a few places. None if all are blank."""
    voxel, shape = np.array(movie.voxel_um), np.array(movie.shape[1:])
    if settings.diameter_um and not voxel[1:].min() <= settings.diameter_um <= (voxel * shape)[1:].max():
        raise InputError(
            f"{movie.name}: a diameter of {settings.diameter_um:g} µm is under one pixel, or wider than the image. Check --diameter and --voxel."
        )
    size = np.minimum(shape, (48, 512, 512) if movie.ndim == 3 else 2048)
    corners = {tuple((shape - size) * (z, y, x) // 4) for z, y, x in [(2, 2, 2), *product((1, 3), repeat=3)]}
    regions = [tuple(map(slice, corner, corner + size)) for corner in sorted(corners)]
    z, y, x = max(regions, key=lambda region: float(movie.frame(len(movie) // 2, region).std()))  # type: ignore[arg-type]
    times = np.unique(np.linspace(0, len(movie) - 1, 5).round().astype(int)).tolist()
    return measure_nucleus([movie.frame(t, (z, y, x)) for t in times], voxel, settings.diameter_um)


def blobs_in_frame(movie: Movie, nucleus: Nucleus, settings: BlobSettings, t: int) -> Blobs:
    """The search runs in a space whose z is squeezed until nuclei are round."""
    squeeze = np.array([nucleus.elongation, 1, 1])
    voxel, scales = movie.voxel_um / squeeze, nucleus.diameter_um / 2**1.5 * STEP ** np.array([-1.0, 0.0, 1.0])
    factors, found = binning(scales[0], voxel, movie.shape[1:]), []
    margin = np.ceil((4.5 + REACH) * scales[-1] / voxel).astype(np.int64) + 2 * factors
    floors = settings.signal_to_noise * nucleus.noise, settings.faintest * nucleus.response
    for core, surroundings in _tiles(movie, settings.tile, factors, margin):
        blobs = find_blobs(movie.frame(t, surroundings), voxel, scales, factors, *floors)
        places = blobs.places / voxel + [part.start for part in surroundings]
        low, high = np.array([(part.start, part.stop) for part in core]).T - 0.5
        found.append(replace(blobs, places=places * movie.voxel_um)[((low <= places) & (places < high)).all(axis=1)])
    return join_blobs(found)


def _frame_table(movie: Movie, nucleus: Nucleus, settings: BlobSettings, scratch: Path | None, t: int) -> pd.DataFrame:
    if scratch and (scratch / f"{t}.parquet").exists():
        return pd.read_parquet(scratch / f"{t}.parquet")
    blobs = blobs_in_frame(movie, nucleus, settings, t)
    table = pd.DataFrame(blobs.places, columns=list("zyx")).assign(
        t=t, score=blobs.responses / (blobs.responses + nucleus.response / 4)
    )
    if scratch:
        with atomic(scratch / f"{t}.parquet", internal=True) as draft:
            table.to_parquet(draft)
    return table


# %%
#| export
def detect_blobs(movie: Movie, settings: BlobSettings = BlobSettings(), *, scratch: Path | None = None) -> Detections:
    """Bright nuclei in every frame, in µm from the first voxel. A score is 0.5 at a quarter of the typical response.

    Each finished frame is kept in the folder `scratch`, if one is given, and a second call takes it from there.
    """
    if (nucleus := typical_nucleus(movie, settings)) is None:
        return replace(Detections.from_arrays([], []), voxel_um=movie.voxel_um)
    found = pd.concat(
        map_tasks(partial(_frame_table, movie, nucleus, settings, scratch), range(len(movie)), "Detecting")
    )
    return replace(Detections.from_arrays(found["t"], found[list("zyx")], found["score"]), voxel_um=movie.voxel_um)


# %% [markdown]
# A simulated embryo, whose nuclei crowd each other and dim with depth. Nearly every blob is a nucleus, and tiles change nothing.

# %%
from cellmri.base.figures import figure
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.simulate import Simulation, simulate_video

movie, truth = simulate_video(Simulation(shape=(2, 1, 160, 200)), np.random.default_rng(0))
found = detect_blobs(movie)
matched = match_nodes(Lineage.from_ids(range(len(found)), found.frames, found.positions, []), truth, reach_um=3) >= 0
assert matched.mean() > 0.8 and matched.sum() > 0.6 * len(truth)
tiled = detect_blobs(movie, BlobSettings(tile=20))
assert np.allclose(np.sort(tiled.positions, axis=0), np.sort(found.positions, axis=0), atol=1e-3)

with figure(size=(5, 4)) as (drawn, axes):
    _, y, x = (found.positions[found.frames == 0] / movie.voxel_um).T
    axes.imshow(movie.frame(0)[0], cmap="gray")
    axes.plot(x, y, ".", color="orange", markersize=4)
    axes.set(xlabel="x (pixels)", ylabel="y (pixels)")
drawn
