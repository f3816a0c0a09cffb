# %% [markdown]
# # From a centre map to detections
#
# The U-Net runs over the movie two frames at a time and one tile at a time, and all that is kept of each pass is the peaks and their features. So
# the memory needed for images depends neither on the length of the movie nor on the size of a frame.

# %%
#| default_exp cells.nets.peaks

# %%
#| exporti
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy.ndimage import map_coordinates, maximum_filter
from scipy.special import logit
from torch import Tensor

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.training import mixed_precision, on_each_core
from cellmri.base.workers import read_ahead
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Floats, Ints, Lineage
from cellmri.cells.movies import Image
from cellmri.cells.nets.settings import InferSettings
from cellmri.cells.nets.tiles import Grid, tiles, within
from cellmri.cells.nets.unet import UNet, compressed, unviewed, viewed
from cellmri.cells.nuclei.outlines import RAYS, cast_rays

# %% [markdown]
# ## Peaks
#
# A peak is the highest voxel of its window, and higher than the voxel before it on each axis, so a plateau gives one peak and not many.
# A parabola through its logit $l_0$ and those on either side puts the centre between voxels:
#
# $$\delta = \frac{l_{-} - l_{+}}{2\,(l_{-} - 2\,l_0 + l_{+})}$$


# %%
#| exporti
def find_peaks(logits: Image, floor: float, radius: Ints) -> tuple[Ints, Floats]:
    """The voxels of the peaks above `floor`, and each one's offset from its voxel."""
    voxels = np.argwhere((logits > floor) & (logits == maximum_filter(logits, 2 * radius + 1, mode="nearest")))
    steps, last = np.eye(3, dtype=int)[:, None], np.array(logits.shape) - 1
    below, above = (logits[tuple((voxels + side * steps).clip(0, last).T)] for side in (-1, 1))
    height = logits[tuple(voxels.T)][:, None]
    offsets = (below - above) / np.minimum(2 * (below - 2 * height + above), -1e-6)
    offsets = np.where((voxels > 0) & (voxels < last), offsets.clip(-0.5, 0.5), 0)
    first = ((below < height) | (voxels == 0)).all(axis=1)
    return voxels[first], offsets[first]


# %%
y, x = np.mgrid[:9, :9]
voxels, offsets = find_peaks(5 - ((y - 3.3) ** 2 + (x - 5.5) ** 2)[None], 0, np.array([0, 1, 1]))
assert np.allclose(voxels + offsets, [[0, 3.3, 5.5]])

# %% [markdown]
# ## One tile
#
# Centre logits are averaged over the views and over the members of an ensemble. Features cannot be averaged, since those of a turned image are
# other features. Each view's are kept, to be scored apart. The brightness of the image joins them: it is the plainest clue to identity, and a
# network that was taught only to find centres has every reason to forget it.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Peaks:
    """Detections, whose scores are logits, and their `embeddings`: (detections, networks, views, features)."""

    detections: Detections
    embeddings: NDArray[np.float16]


BRIGHTNESS_FEATURES = 2


def _brightness(images: Tensor, flat: bool) -> Tensor:
    window = (1 if flat else 3, 3, 3)
    around = torch.nn.functional.avg_pool3d(
        torch.nn.functional.pad(images, [side // 2 for side in window[::-1] for _ in "ab"], "replicate"), window, 1
    )
    return compressed(torch.stack([images[0], around[0]], dim=-1))


# %% [markdown]
# A view is the image turned or mirrored in its plane. Its logits are turned back, to be averaged. Its features are needed only at the peaks, so it is
# the peaks' coordinates that are turned instead.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class _Map:
    """Features (frames, z, y, x, features) as they lie in one view. Few voxels are read, so the map is never turned back."""

    features: Tensor
    view: int

    def at(self, frame: int, voxels: Ints) -> Tensor:
        z, y, x = torch.from_numpy(voxels).T
        rows, columns = self.features.shape[2:4]
        place = unviewed(torch.arange(rows * columns).view(rows, columns), self.view)[y, x]
        return self.features[frame, z, place // columns, place % columns].float()


_TOGETHER = {"cuda": 4}  # Views in one batch. The first four have one shape, and so have the last. A CPU gains nothing.


def _each_view(unet: UNet, images: Tensor, count: int, together: int) -> Iterator[tuple[int, Tensor, Tensor]]:
    for first in range(0, count, together):
        views = range(first, min(first + together, count))
        with mixed_precision(images.device):
            logits, features = unet(torch.cat([viewed(images, view) for view in views]))
        yield from zip(views, logits, features, strict=True)


@torch.inference_mode()
def _encode(unets: Sequence[UNet], pixels: Image, settings: InferSettings) -> tuple[Image, list[_Map]]:
    """Mean logits (frames, z, y, x), and the maps of brightness, then of each network's views."""
    device = next(unets[0].parameters()).device
    images = torch.from_numpy(pixels).to(device)[None]
    total, maps = torch.zeros_like(images[0]), [_Map(_brightness(images, unets[0].pool[0] == 1), 0)]
    averaged = settings.detection_views or (8 if unets[0].pool[0] == 1 else 1)
    views, together = max(averaged, settings.association_views), _TOGETHER.get(device.type, 1)
    for unet in unets:
        for view, logits, features in _each_view(unet, images, views, together):
            if view < averaged:
                total += unviewed(logits.float(), view)
            if view < settings.association_views:
                maps.append(_Map(features, view))
    return (total / (len(unets) * averaged)).cpu().numpy(), maps


def _embeddings(maps: Sequence[_Map], frame: int, voxels: Ints) -> NDArray[np.float16]:
    brightness, *features = (view.at(frame, voxels) for view in maps)
    return torch.stack([torch.cat([view, brightness], dim=1) for view in features], dim=1).half().cpu().numpy()


# %% [markdown]
# ## Size and contrast
#
# A dozen annotated divisions cannot teach a network that daughters are smaller than their mother, and alike. The linker
# [knows that already](../14_linking/04_size_and_age.ipynb), if it is told each cell's size and contrast. So every peak gets an
# [outline](../11_nuclei/04_outlines.ipynb), in the negative of the image if it is darker than its surroundings.


# %%
#| exporti
MEASURES = ("size", "intensity")
_CELL_STEPS = 4.5  # A cell's width on the grid.


def _measures(image: Image, places: Floats) -> Floats:
    """For each place, in voxels: the area of its outline in the plane, and its contrast."""
    around = np.moveaxis(places[:, None] + 0.7 * _CELL_STEPS * RAYS, -1, 0)
    centres, rings = (map_coordinates(image, points, order=1, mode="nearest") for points in (places.T, around))
    measures, is_bright = np.zeros((len(places), 2)), centres > rings.mean(axis=1)
    for sign, rows in ((1, is_bright), (-1, ~is_bright)):
        if rows.any():
            radii, light, background = cast_rays(sign * image, np.ones(3), places[rows], _CELL_STEPS)
            measures[rows] = np.column_stack([np.pi * np.square(radii).mean(axis=1), light - background])
    return measures


# %%
discs = np.hstack([sign * (np.hypot(y - 4, x - 4) <= radius) for sign, radius in ((3.0, 1.5), (-1.0, 2.5))])[None]
measures = _measures(discs, np.array([[0, 4.0, 4], [0, 4, 13]]))
assert np.allclose(measures, [[9, 3], [21, 1]], rtol=0.15)

# %% [markdown]
# ## The whole movie
#
# Each tile is read with a margin as wide as the network can see, plus the peak window, and keeps only the peaks in its own core. The result is
# the same as for the whole frame at once. Frames go in pairs; the last of an odd number looks back at the one before it.
#
# A nucleus that is mostly outside the movie still makes the last voxel the highest around. So the network is shown a little beyond each side, where the
# edge repeats as it did in training. That nucleus then peaks out there, and is left out.
#
# Training learns nothing from cells that are far from every annotation. Given the truth as `around`, we read only the tiles within five nuclei and four
# frames of an annotated cell, which is as far as a link, a gap or a competitor for either can reach.


# %%
#| exporti
def _windows(frames: int, size: int) -> Iterator[tuple[list[int], int]]:
    """The frames of each pass, and the first of them that is new."""
    for first in range(0, frames, size):
        start = max(0, min(first, frames - size))
        yield [min(start + offset, frames - 1) for offset in range(size)], first


def _peak_radius(grid: Grid, settings: InferSettings) -> Ints:
    across = np.full(3, 3.0) if settings.peak_um is None else np.rint(settings.peak_um / np.array(grid.step_um))
    return np.where(grid.shape > 1, np.maximum(1, across // 2), 0).astype(np.int64)


Tile = tuple[Ints, Ints, Ints, Ints]  # The start and stop of its core, and of what is read for it.
NEAR_STEPS, NEAR_FRAMES = 20, 4


def _tiles_of(unet: UNet, grid: Grid, settings: InferSettings) -> list[Tile]:
    shape, border = grid.shape + 2 * unet.border, unet.border
    margin, end = (-(-size // unet.stride) * unet.stride for size in (unet.halo + _peak_radius(grid, settings), shape))
    return [
        (start - border, stop - border, np.maximum(start - margin, 0) - border, np.minimum(stop + margin, end) - border)
        for start, stop in tiles(shape, settings.tile_voxels, unet.stride)
    ]


def _near(every: list[Tile], grid: Grid, frames: list[int], truth: Lineage) -> list[Tile]:
    soon = (truth.frames >= frames[0] - NEAR_FRAMES) & (truth.frames <= frames[-1] + NEAR_FRAMES)
    places = truth.positions[soon] / grid.step_um
    return [tile for tile in every if len(within(places, tile[0] - NEAR_STEPS, tile[1] + NEAR_STEPS))]


# %% [markdown]
# A pass gives each peak's voxel, its offset within the voxel, its logit, its measures and its embeddings. They can be saved as they are, which is how an
# interrupted movie resumes.


# %%
#| exporti
_PASS = ("places", "offsets", "scores", "measures", "embeddings")


def _window_peaks(
    unets: Sequence[UNet],
    grid: Grid,
    settings: InferSettings,
    frames: list[int],
    first: int,
    parts: Iterable[tuple[Tile, Image]],
) -> dict[str, NDArray[Any]]:
    radius, border = _peak_radius(grid, settings), unets[0].border
    last = (np.array(grid.movie.shape[1:]) - 1) * grid.movie.voxel_um / grid.step_um
    found: dict[str, list[NDArray[Any]]] = {name: [] for name in _PASS}
    for (start, stop, low, _), pixels in parts:
        logits, maps = _encode(unets, pixels, settings)
        if not np.isfinite(logits).all():
            raise InputError(f"The network's output for frame {first} of {grid.movie.name} is not finite. Train again.")
        for t in range(first, frames[-1] + 1):
            heights = logits[frames.index(t)][tuple(map(slice, grid.shape + border - low))]
            voxels, shifts = find_peaks(heights, logit(settings.floor), radius)
            blank = np.ptp(pixels[frames.index(t)]) < 1e-4  # Such a frame holds no cell, and no network has met one.
            inside = ((np.abs(voxels + shifts + low - last / 2) <= last / 2 + 0.1) | (border == 0)).all(axis=1)
            own = np.intersect1d(within(voxels + low, start, stop), np.flatnonzero(inside & ~blank))
            found["places"].append(np.column_stack([np.full(len(own), t), voxels[own] + low]))
            found["offsets"].append(shifts[own])
            found["scores"].append(heights[tuple(voxels[own].T)])
            found["measures"].append(_measures(pixels[frames.index(t)], voxels[own] + shifts[own]))
            found["embeddings"].append(_embeddings(maps, frames.index(t), voxels[own]))
    return {name: np.ascontiguousarray(np.concatenate(parts)) for name, parts in found.items()}


# %% [markdown]
# Passes do not depend on each other, so on a processor each core takes one of its own. A GPU takes them in turn, and the next tile is read while it works
# on this one.


# %%
#| exporti
def detect(
    unets: Sequence[UNet],
    grid: Grid,
    settings: InferSettings,
    scratch: Path | None = None,
    around: Lineage | None = None,
) -> Peaks:
    """The peaks of one or more trained U-Nets, ordered by frame and voxel. Finished frames are kept in `scratch`, if given."""
    passes, device = list(_windows(len(grid.movie), 2 if unets[0].attention else 1)), next(unets[0].parameters()).device
    kept = {first: file for _, first in passes if scratch and (file := scratch / f"{first}.peaks.safetensors").exists()}
    every = _tiles_of(unets[0], grid, settings)
    needed = {first: every if around is None else _near(every, grid, frames, around) for frames, first in passes}

    def read(frames: list[int], tile: Tile) -> Image:
        return np.stack([grid.read(t, *tile[2:]) for t in frames])

    wanted = ((frames, tile) for frames, first in passes if first not in kept for tile in needed[first])
    ahead = read_ahead(lambda part: read(*part), wanted)

    def one_pass(task: tuple[list[int], int]) -> dict[str, NDArray[Any]]:
        frames, first = task
        if first in kept:
            return load_file(kept[first])
        pixels = (read(frames, tile) for tile in needed[first]) if device.type == "cpu" else ahead
        peaks = _window_peaks(unets, grid, settings, frames, first, zip(needed[first], pixels, strict=False))
        if scratch:
            with atomic(scratch / f"{first}.peaks.safetensors", internal=True) as draft:
                save_file(peaks, draft)
        return peaks

    windows = on_each_core(one_pass, [task for task in passes if needed[task[1]]], "Detecting", device, spread=True)
    where, offsets, scores, measures, embeddings = (np.concatenate([one[name] for one in windows]) for name in _PASS)
    order, positions = np.lexsort(where.T[::-1]), (where[:, 1:] + offsets) * grid.step_um
    positions = positions.clip(0, (np.array(grid.movie.shape[1:]) - 1) * grid.movie.voxel_um)
    features = dict(zip(MEASURES, measures.T * [[grid.step_um[1] * grid.step_um[2]], [1]], strict=True))
    found, seen = (
        Detections(where[:, 0], positions, scores.astype(float), grid.movie.voxel_um, features),
        embeddings[order],
    )
    return Peaks(found[order], seen.reshape(len(seen), len(unets), settings.association_views, seen.shape[-1]))


# %% [markdown]
# An untrained network finds peaks all over a noisy image, which makes it a stern test of the seams.

# %%
from dataclasses import replace

from cellmri.cells.movies import Movie

torch.manual_seed(0)
unet = UNet((4, 8), features=4, ndim=2, temporal=True, border=2).eval()
grid = Grid(Movie.from_array(np.random.default_rng(0).random((3, 70, 90)), (1, 1)), (1, 1, 1))
at_once = InferSettings(floor=0.01, threshold=0.01)
whole, tiled = (detect([unet], grid, replace(at_once, tile_voxels=size)) for size in (10**6, 600))
assert len(whole.detections) > 500 and np.allclose(whole.detections.positions, tiled.detections.positions, atol=0.01)
whole.detections

# %% [markdown]
# With a scratch folder, a second call does not look at the frames that the first one finished.

# %%
from tempfile import TemporaryDirectory

with TemporaryDirectory() as folder:
    detect([unet], grid, at_once, Path(folder))
    blank = Grid(Movie.from_array(np.zeros((3, 70, 90)), (1, 1)), (1, 1, 1))
    assert np.allclose(
        detect([unet], blank, at_once, Path(folder)).detections.positions, whole.detections.positions, atol=0.01
    )
