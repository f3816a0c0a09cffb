# %% [markdown]
# # Neighbours in a given frame
#
# Linking asks one question about twenty times for each detection: *which cells of frame $t$ are nearest to this place?* A k-d tree answers it. Halve a
# frame's cells along their widest axis, halve each half, and go on until a *leaf* holds a few. A search descends to the leaf around its place, and visits
# another box only if that could hold something nearer than what it has.
#
# A library's tree would need a call for each frame, or time as a fourth coordinate. Ours holds a tree for every frame in one array, and answers for all
# frames in one call.

# %%
#| default_exp cells.linking.neighbours

# %%
#| exporti
from copy import copy

import numpy as np

from cellmri.base.compiled import compiled, in_ranges
from cellmri.cells.lineage import Floats, Ints

_LEAF = 16

# %% [markdown]
# ## The trees
#
# Detections are sorted by frame, and within each box along the axis that cuts it. A box is then just a range of that order, and its halves meet in the
# middle. (NumPy sorts complex numbers by their real part first, which is the box.) No two boxes have the same middle, so that is where the axis and the
# coordinate of the cut are kept.


# %%
#| exporti
def _trees(frames: Ints, points: Floats) -> tuple[Ints, Ints, Floats]:
    """The order of the rows; and at the middle of each box, the axis and the coordinate of its cut."""
    order, axes, cuts = np.argsort(frames, kind="stable"), np.zeros(len(frames), dtype=np.int64), np.zeros(len(frames))
    walls = np.append(np.unique(frames[order], return_index=True)[1], len(frames))
    while (large := np.diff(walls) > _LEAF).any():
        inside, box = points.take(order, axis=0), np.repeat(np.arange(len(large)), np.diff(walls))
        widest = (np.maximum.reduceat(inside, walls[:-1]) - np.minimum.reduceat(inside, walls[:-1])).argmax(axis=1)
        along = inside[np.arange(len(box)), widest[box]]
        within, middles = np.argsort(box + 1j * along, kind="stable"), ((walls[:-1] + walls[1:]) // 2)[large]
        order, axes[middles], cuts[middles] = order[within], widest[large], along[within[middles]]
        walls = np.sort(np.append(walls, middles))
    return order, axes, cuts


# %% [markdown]
# ## The search
#
# What takes the time in such a search is not arithmetic, but branches that the processor cannot foresee. So a candidate is one integer: the bits of its
# squared distance, which sort as the distance does, with its place in the order written over the last few. The best so far are then kept sorted by `min`
# and `max` alone. The price is that distances which agree to some nine digits or more may count as equal.


# %%
#| exporti
@compiled
def _search(
    times: Ints, points: Floats, axes: Ints, cuts: Floats, frames: Ints, places: Floats, mask: int, found: Ints
) -> None:
    """Fill each row of `found`, which starts as the bits of infinity, from the points whose time is that row's frame."""
    waiting, nearer = np.empty((64, 3), dtype=np.int64), np.empty(_LEAF + 1, dtype=np.int64)
    first = last = 0
    for query in range(len(places)):
        if not query or frames[query] != frames[query - 1]:
            first, last = int(np.searchsorted(times, frames[query])), int(np.searchsorted(times, frames[query] + 1))
        z, y, x = places[query, 0], places[query, 1], places[query, 2]
        waiting[0, 0], waiting[0, 1], waiting[0, 2], depth = first, last, 0, 1
        while depth:
            depth -= 1
            start, stop, worst = waiting[depth, 0], waiting[depth, 1], found[query, -1]
            if waiting[depth, 2] >= worst & ~mask:
                continue
            while stop - start > _LEAF:  # Down to a leaf. The far halves wait, each with its squared distance.
                middle = (start + stop) >> 1
                beyond = places[query, axes[middle]] - cuts[middle]
                waiting[depth, 0], waiting[depth, 1] = (middle, stop) if beyond < 0 else (start, middle)
                start, stop = (start, middle) if beyond < 0 else (middle, stop)
                waiting[depth, 2] = np.float64(beyond * beyond).view(np.int64)
                depth += 1
            count = 0
            for point in range(max(start, 0), stop):
                square = (points[point, 0] - z) ** 2 + (points[point, 1] - y) ** 2 + (points[point, 2] - x) ** 2
                nearer[count] = candidate = np.float64(square).view(np.int64) & ~mask | point
                count += int(0 <= candidate < worst)
            for one in range(count):
                candidate = nearer[one]
                for rank in range(found.shape[1]):
                    held = found[query, rank]
                    found[query, rank], candidate = min(held, candidate), max(held, candidate)


def _in_space(places: Floats) -> Floats:
    """Three columns, from up to three."""
    padded = np.zeros((len(places), 3))
    padded[:, : places.shape[1]] = places
    return padded


# %%
#| exporti
class FrameIndex:
    """Finds the nearest detections in a chosen frame."""

    def __init__(self, frames: Ints, positions: Floats) -> None:
        self._positions = _in_space(positions)
        self._order, self._axes, self._cuts = _trees(frames, self._positions)
        self._frames, self._points = frames[self._order].astype(np.int64), self._positions[self._order]

    def moved(self, steps: Floats) -> "FrameIndex":
        """The index of the detections after a step each, which must be the same throughout a frame."""
        index, ordered = copy(self), _in_space(steps)[self._order]
        index._positions, index._points = self._positions + _in_space(steps), self._points + ordered
        index._cuts = self._cuts + ordered[np.arange(len(ordered)), self._axes]
        return index

    def nearest_rows(self, frames: Ints, places: Floats, count: int = 1) -> Ints:
        """(N, count), nearest first; -1 where the frame runs out."""
        mask, nothing = 2 ** len(self._order).bit_length() - 1, np.float64(np.inf).view(np.int64)
        found, frames = np.full((len(places), count), nothing | mask), np.full(len(places), frames, dtype=np.int64)
        trees, wanted = (self._frames, self._points, self._axes, self._cuts), _in_space(places)
        in_ranges(lambda part: _search(*trees, frames[part], wanted[part], mask, found[part]), len(found))
        return np.asarray(np.append(self._order, -1).take(found & mask, mode="clip"))

    def nearest(self, frames: Ints, places: Floats, count: int = 1) -> tuple[Ints, Floats]:
        """Those rows, and their distances; inf where the frame runs out."""
        rows = self.nearest_rows(frames, places, count)
        offsets = np.append(self._positions, [[np.inf] * 3], axis=0).take(rows, axis=0) - _in_space(places)[:, None]
        return rows, np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))


# %% [markdown]
# This chapter follows one **real** lineage: every nucleus of a *C. elegans* embryo from 4 to 168 cells (Cao et al. 2019). Here each cell of a late frame is
# joined to the nearest in the next, and that nearest one is also found by trying them all.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
t = int(0.9 * truth.frames.max())
now, later = truth.positions[truth.frames == t], truth.positions[truth.frames == t + 1]
rows, distances = FrameIndex(truth.frames, truth.positions).nearest(np.full(len(now), t + 1), now)
assert np.allclose(distances[:, 0], np.linalg.norm(now[:, None] - later, axis=2).min(axis=1))

with figure(size=(6, 4)) as (drawn, axes):
    pairs = np.stack([now, truth.positions[rows[:, 0]]])
    axes.plot(pairs[..., 2], pairs[..., 1], color="grey", linewidth=1)
    axes.plot(now[:, 2], now[:, 1], ".", label=f"frame {t}")
    axes.plot(later[:, 2], later[:, 1], ".", label=f"frame {t + 1}")
    axes.set(xlabel="x (µm)", ylabel="y (µm)", aspect="equal", title="Each cell, and the nearest in the next frame")
    drawn.legend(loc="outside lower center", ncols=2)
drawn
