# %% [markdown]
# # A tissue that moves and divides
#
# No public 3D movie comes with a complete, checked lineage, so we make our own. This notebook moves the cells, the next one photographs them,
# and the third writes the files. The aim is not realism for its own sake, but to hold each thing that breaks trackers on real embryos:
#
# - the tissue *flows*, and each cell also wanders and is jostled by its neighbours;
# - cells *divide*, and the sisters land about as far apart as strangers do;
# - cells enter and leave the field of view;
# - the stage *jumps* between some frames, and some frames are exact *repeats*.

# %%
#| default_exp cells.simulation.tissue

# %%
#| exporti
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, as_zyx


# %%
#| exporti
@dataclass(frozen=True)
class Tissue:
    """How simulated cells behave. Lengths are in µm, and speeds in µm a frame along each axis."""

    spacing_um: float = 10.0
    flow_um: float = 1.2
    wander_um: float = 1.0
    cycle_frames: float = 32.0
    sisters_um: float = 9.0
    jump_um: float = 5.0
    jump_share: float = 0.12
    repeat_share: float = 0.04


# %% [markdown]
# ## Flow and jostling
#
# Cells live in a box that is a little larger than the field of view and wraps around, so the flow never empties it. The flow is a sum of shear
# waves, $v(x, t) = \sum_k a_k \sin(k \cdot x + \phi_k + \omega_k t)$ with $a_k \perp k$, which bends the tissue without compressing it.


# %%
#| exporti
@dataclass(frozen=True)
class _Flow:
    waves: Floats
    amplitudes: Floats
    phases: Floats
    rates: Floats

    @classmethod
    def draw(cls, box: Floats, speed_um: float, rng: np.random.Generator, count: int = 6) -> "_Flow":
        waves = 2 * np.pi * rng.integers(-1, 2, (count, len(box))) / box
        along = waves / np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), 1e-12)
        amplitudes = rng.normal(size=waves.shape)
        amplitudes -= along * (amplitudes * along).sum(axis=1, keepdims=True)
        amplitudes *= speed_um * np.sqrt(2 * len(box) / (amplitudes**2).sum())
        return cls(waves, amplitudes, rng.uniform(0, 2 * np.pi, count), rng.normal(0, 0.1, count))

    def at(self, positions: Floats, t: int) -> Floats:
        return np.asarray(np.sin(positions @ self.waves.T + self.phases + self.rates * t) @ self.amplitudes)


def _jostled(positions: Floats, box: Floats, room_um: float) -> Floats:
    """Cells that are closer than `room_um` each give way by a part of the overlap."""
    first, second = KDTree(positions % box, boxsize=box).query_pairs(room_um, output_type="ndarray").T
    apart = (positions[second] - positions[first] + box / 2) % box - box / 2
    distance = np.maximum(np.linalg.norm(apart, axis=1, keepdims=True), 1e-9)
    push, moved = 0.3 * (room_um - distance) * apart / distance, positions.copy()
    np.add.at(moved, second, push)
    np.add.at(moved, first, -push)
    return moved


def directions(count: int, ndim: int, rng: np.random.Generator) -> Floats:
    drawn = rng.normal(size=(count, ndim))
    return np.asarray(drawn / np.linalg.norm(drawn, axis=1, keepdims=True))


# %% [markdown]
# ## One step
#
# A cell whose clock has run out is replaced by two. To make room for them the whole tissue swells at the rate at which it grows, and cells
# that are pushed out of the box are gone. A cell that the flow carries around the edge comes back as a stranger.


# %%
#| exporti
@dataclass(frozen=True)
class _Cells:
    """One frame. `parents` are rows of the frame before, or -1; `clocks` count the frames to the next division."""

    positions: Floats
    velocities: Floats
    clocks: Floats
    parents: Ints

    def __getitem__(self, rows: Ints | Flags) -> "_Cells":
        return _Cells(self.positions[rows], self.velocities[rows], self.clocks[rows], self.parents[rows])


def _cycles(count: int, tissue: Tissue, rng: np.random.Generator) -> Floats:
    return tissue.cycle_frames * rng.lognormal(0, 0.2, count)


def _first_cells(tissue: Tissue, box: Floats, rng: np.random.Generator) -> _Cells:
    count = max(1, round(np.prod(box / tissue.spacing_um)))
    positions = rng.uniform(0, box, (count, len(box)))
    for _ in range(8):
        positions = _jostled(positions, box, 0.85 * tissue.spacing_um) % box
    left = np.log2(1 + rng.uniform(size=count))  # A growing population has more young cells than old ones.
    return _Cells(positions, np.zeros_like(positions), left * _cycles(count, tissue, rng), np.full(count, -1))


def _divided(cells: _Cells, tissue: Tissue, rng: np.random.Generator) -> _Cells:
    mothers = np.flatnonzero(cells.clocks <= 1)
    rows = np.concatenate([np.arange(len(cells.clocks)), mothers])
    daughters = np.concatenate([mothers, len(cells.clocks) + np.arange(len(mothers))])
    half = directions(len(mothers), cells.positions.shape[1], rng) * tissue.sisters_um / 2
    half *= rng.lognormal(0, 0.15, (len(mothers), 1))
    positions, clocks = cells.positions[rows], cells.clocks[rows] - 1
    positions[daughters] += np.concatenate([half, -half])
    clocks[daughters] = _cycles(len(daughters), tissue, rng)
    return _Cells(positions, cells.velocities[rows], clocks, rows)


def _moved(cells: _Cells, drift: Floats, tissue: Tissue, box: Floats, rng: np.random.Generator) -> _Cells:
    velocities = 0.5 * cells.velocities + rng.normal(0, tissue.wander_um * np.sqrt(0.75), cells.positions.shape)
    positions = _jostled(cells.positions + drift + velocities, box, 0.85 * tissue.spacing_um)
    wrapped = (positions // box != 0).any(axis=1)
    positions = box / 2 + (positions % box - box / 2) * 2 ** (1 / (len(box) * tissue.cycle_frames))
    moved = _Cells(positions, velocities, cells.clocks, np.where(wrapped, -1, cells.parents))
    return moved[(positions // box == 0).all(axis=1)]


# %%
#| exporti
def grow_tissue(tissue: Tissue, frames: int, field_um: Floats, rng: np.random.Generator) -> Lineage:
    """Every cell in and around a field of view that reaches from 0 to `field_um` (two or three lengths)."""
    margin = 0.8 * tissue.spacing_um
    box = field_um + 2 * margin
    flow, history = _Flow.draw(box, tissue.flow_um, rng), [_first_cells(tissue, box, rng)]
    for t in range(1, frames):
        cells = history[-1]
        if rng.uniform() < tissue.repeat_share:
            history.append(_Cells(cells.positions, cells.velocities, cells.clocks, np.arange(len(cells.clocks))))
            continue
        cells = _divided(cells, tissue, rng)
        jump = directions(1, len(box), rng) * tissue.jump_um * rng.uniform(0.6, 1.4)
        drift = flow.at(cells.positions, t) + jump * (rng.uniform() < tissue.jump_share)
        history.append(_moved(cells, drift, tissue, box, rng))
    sizes = [len(cells.clocks) for cells in history]
    times, starts = np.repeat(np.arange(frames), sizes), np.cumsum([0, *sizes])
    parents = np.concatenate([cells.parents for cells in history])
    children = np.flatnonzero(parents >= 0)
    edges = np.column_stack([starts[times[children] - 1] + parents[children], children])
    positions = as_zyx(np.concatenate([cells.positions for cells in history]) - margin)
    return Lineage(np.arange(len(times)), times, positions, edges)


# %% [markdown]
# In a flat tissue, the number of cells holds steady while they divide, and the mean step shows the jumps and the repeats.

# %%
from cellmri.base.figures import figure

sheet = grow_tissue(Tissue(), 40, np.array([120.0, 120.0]), np.random.default_rng(3))
counts = np.bincount(sheet.frames)
steps, when = np.diff(sheet.positions[sheet.edges], axis=1)[:, 0], sheet.frames[sheet.edges[:, 1]]
shifts = np.array([np.linalg.norm(steps[when == t].mean(axis=0)) for t in range(1, 40)])
assert 0.8 < counts[-1] / counts[0] < 1.2 and (sheet.child_counts == 2).sum() > 100
assert shifts.min() == 0 and shifts.max() > 3

with figure(1, 2, size=(8, 3.2)) as (drawn, (tracks, stage)):
    for ends in sheet.positions[sheet.edges[when <= 6]]:
        tracks.plot(ends[:, 2], ends[:, 1], color="C0", linewidth=0.7)
    tracks.set(xlabel="x (µm)", ylabel="y (µm)", aspect="equal", title="The first six steps")
    stage.bar(range(1, 40), shifts)
    stage.set(xlabel="frame", ylabel="mean step (µm)", title="Jumps and repeats")
drawn
