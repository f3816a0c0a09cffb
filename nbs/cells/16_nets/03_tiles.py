# %% [markdown]
# # The movie as a network sees it
#
# A network learns what a cell looks like at one size in voxels, and at one brightness. So every movie is first put on the model's own
# *grid*, whatever its voxel, and scaled by its own quantiles. Nothing is converted in advance: a `Grid` reads just the region that is asked for.

# %%
#| default_exp cells.nets.tiles

# %%
#| exporti
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np

from cellmri.cells.lineage import Floats, Ints, Voxel
from cellmri.cells.movies import Image, Movie

# %% [markdown]
# ## Resampling
#
# Grid point $i$ lies at $i\,s$ micrometres. Along each axis it is a weighted mean of the voxels under a triangle as wide as the coarser of the two
# spacings. That interpolates where the movie is coarse, and averages the noise away where it is fine. The weights depend only on $i$, so
# regions that are read apart fit together exactly. Beyond the movie's edge, the last grid point repeats.


# %%
#| exporti
def _resampler(points: Ints, ratio: float, size: int) -> tuple[Image, slice]:
    """The weights of some grid points, `ratio` voxels apart, over the slice of voxels that they need."""
    centres, width = np.minimum(points * ratio, size - 1), max(ratio, 1.0)
    needed = slice(max(0, int(centres[0] - width)), min(size, int(centres[-1] + width) + 1))
    weights = np.maximum(0, 1 - np.abs(np.arange(needed.start, needed.stop) - centres[:, None]) / width)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), needed


@dataclass(frozen=True, eq=False)
class Grid:
    """A movie on voxels of `step_um` (z, y, x)."""

    movie: Movie
    step_um: Voxel

    @cached_property
    def shape(self) -> Ints:
        lengths = (np.array(self.movie.shape[1:]) - 1) * self.movie.voxel_um
        return np.asarray(np.floor(lengths / self.step_um + 0.5) + 1, dtype=np.int64)

    def _resampled(self, t: int, start: Ints, stop: Ints) -> Image:
        ratios, sizes = np.divide(self.step_um, self.movie.voxel_um), self.movie.shape[1:]
        points = [np.arange(start[axis], stop[axis]).clip(0, self.shape[axis] - 1) for axis in range(3)]
        (along_z, z), (along_y, y), (along_x, x) = map(_resampler, points, ratios, sizes)
        return np.tensordot(along_z, along_y @ (self.movie.frame(t, (z, y, x)) @ along_x.T), axes=1)

    @cached_property
    def levels(self) -> tuple[float, float]:
        """What counts as dark and as bright, from the middle of a few frames."""
        size = np.minimum(self.shape, 128 if self.movie.ndim == 3 else 1024)
        start, frames = (self.shape - size) // 2, np.unique(np.linspace(0, len(self.movie) - 1, 5).astype(int))
        samples = np.stack([self._resampled(t, start, start + size) for t in frames.tolist()])
        dark, bright = np.quantile(samples, [0.01, 0.995]).tolist()
        if bright - dark <= 1e-4 * abs(bright):  # A few cells on an even background, or nothing at all.
            bright = float(samples.max())
        return dark, bright if bright - dark > 1e-4 * abs(bright) else dark + max(1.0, abs(dark))

    def read(self, t: int, start: Ints, stop: Ints) -> Image:
        """A box of grid points in frame `t`, with dark at 0 and bright at 1."""
        dark, bright = self.levels
        return (self._resampled(t, start, stop) - np.float32(dark)) / np.float32(bright - dark)


# %% [markdown]
# One scene, photographed with two very different voxels and gains, comes out the same.


# %%
def photographed(voxel, gain):
    z, y, x = np.meshgrid(*(np.arange(0, 24.01, size) for size in voxel), indexing="ij")
    return Movie.from_array(gain * np.exp(-((z - 12) ** 2 + (y - 8) ** 2 + (x - 15) ** 2) / 50)[None] + 100, voxel)


fine, coarse = (Grid(photographed(*camera), (1.5, 1.5, 1.5)) for camera in [((1, 0.25, 0.25), 9), ((2, 1, 1), 700)])
origin = np.zeros(3, dtype=int)
whole = fine.read(0, origin, fine.shape)
assert np.abs(whole - coarse.read(0, origin, coarse.shape)).max() < 0.03
assert np.allclose(whole[3:9, 3:9, 3:9], fine.read(0, origin + 3, origin + 9), atol=1e-4)

# %% [markdown]
# ## Tiles
#
# A frame that is too large for memory is cut into tiles. They are as near to cubes as the frame allows, and start on multiples of a network's
# stride, so that its pooling falls in the same places as it would on the whole frame.


# %%
#| exporti
def tiles(shape: Ints, voxels: int, stride: Ints) -> Iterator[tuple[Ints, Ints]]:
    """The start and stop of boxes of about `voxels` that cover `shape`, itself rounded up to the stride."""
    size = shape = -(-shape // stride) * stride
    while size.prod() > voxels and (size > stride).any():
        halved = np.arange(3) == np.argmax(size * (size > stride))
        size = np.where(halved, -(-size // (2 * stride)) * stride, size)
    for start in product(*map(range, [0, 0, 0], shape, size)):
        yield np.array(start), np.minimum(start + size, shape)


def within(points: Floats | Ints, start: Ints, stop: Ints) -> Ints:
    """The rows of the points that lie in a box."""
    return np.flatnonzero(((points >= start) & (points < stop)).all(axis=1))


# %%
covered = np.zeros((12, 100, 52), dtype=int)
for start, stop in tiles(np.array([10, 99, 50]), 8000, np.array([4, 4, 4])):
    assert (stop - start).prod() <= 8000 and not (start % 4).any()
    covered[tuple(map(slice, start, stop))] += 1
assert (covered == 1).all()

# %% [markdown]
# ## Crops for training
#
# Training asks for small crops around the same few tracks, again and again. They are cut from cached blocks, so the U-Nets' training reads only
# the parts of a movie that hold annotations, and memory stays bounded.

# %%
#| exporti
Cropper = Callable[[Grid, int, Ints, Ints], Image]


def cropper(cache_mb: int, ndim: int) -> Cropper:
    """A function like `Grid.read`, which keeps the blocks that it has used last."""
    side = np.array([64, 64, 64] if ndim == 3 else [1, 256, 256])

    @lru_cache(maxsize=max(8, cache_mb * 2**20 // (4 * int(side.prod()))))
    def block(grid: Grid, t: int, index: tuple[int, ...]) -> Image:
        return grid.read(t, np.array(index) * side, np.minimum((np.array(index) + 1) * side, grid.shape))

    def crop(grid: Grid, t: int, start: Ints, stop: Ints) -> Image:
        first, last = start.clip(0, grid.shape - 1), (stop - 1).clip(0, grid.shape - 1)
        inside = np.empty(last + 1 - first, dtype=np.float32)
        for index in product(*map(range, first // side, last // side + 1)):
            corner = index * side
            low, high = np.maximum(first, corner), np.minimum(last + 1, corner + side)
            part = block(grid, t, index)[tuple(map(slice, low - corner, high - corner))]
            inside[tuple(map(slice, low - first, high - first))] = part
        return inside[np.ix_(*(np.arange(start[a], stop[a]).clip(first[a], last[a]) - first[a] for a in range(3)))]

    return crop


# %%
detailed, start, stop = Grid(fine.movie, (2, 0.25, 0.25)), np.array([-2, 50, 60]), np.array([5, 70, 110])
assert np.allclose(cropper(10, 3)(detailed, 0, start, stop), detailed.read(0, start, stop), atol=1e-4)

# %% [markdown]
# A plane of the [real worm](../25_examples.ipynb) as recorded, and on the grid that its annotations call for. The membranes survive with a fiftieth of
# the voxels.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example

movie = example().movie
grid = Grid(movie, (1.36, 1.36, 1.36))
views = {"recorded": movie.frame(12), "on the grid": grid.read(12, 0 * grid.shape, grid.shape)}
with figure(1, 2, (7, 2.8)) as (drawn, panels):
    for axes, (title, volume) in zip(panels, views.items(), strict=True):
        axes.imshow(volume[len(volume) // 2], cmap="gray")
        axes.set(title=title, xlabel="x (voxels)")
drawn
