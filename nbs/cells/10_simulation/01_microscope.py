# %% [markdown]
# # Photographing a lineage
#
# Given where the cells are, simulated or real, we draw the movie that a light-sheet microscope would record. Everything about a nucleus's
# look is derived from the lineage itself, so any lineage will do.

# %%
#| default_exp cells.simulation.microscope

# %%
#| exporti
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, uniform_filter

from cellmri.cells.lineage import Floats, Ints, Lineage, Voxel, rows_by_frame
from cellmri.cells.movies import Image, Movie
from cellmri.cells.simulation.tissue import directions


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class Optics:
    """How simulated nuclei look, and what the microscope does to them.

    `photons` come from a voxel of a typical nucleus at the surface, and `deep_share` of them from the deepest plane.
    `variety` is the spread of log brightness between cells, and `debris` the number of bright specks for each cell.
    Those come and go. `clutter` is the number of specks that stay where they are, and `dark` makes everything a shadow.
    """

    diameter_um: float = 6.5
    variety: float = 0.35
    photons: float = 30.0
    deep_share: float = 0.3
    axial_blur_um: float = 1.8
    haze: float = 0.8
    read_noise: float = 3.0
    debris: float = 0.15
    clutter: int = 0
    dark: bool = False


# %% [markdown]
# ## The look of a nucleus
#
# A nucleus is a soft-edged spheroid, $b \exp(-q^2 \ln 2)$, where $q$ is the squared distance from its centre in units of its radii. Size, shape
# and brightness belong to the cell and change slowly, so they say something about which cell is which.
#
# Mitosis shows. Over the last three frames the chromatin condenses into a bright plate that lies across the coming division. The daughters
# start as small bright plates and swell over the next few frames.


# %%
#| exporti
@dataclass(frozen=True)
class _Spheroids:
    """Centres, brightness, and the radius `along` and `across` each one's axis, in µm."""

    centres: Floats
    brightness: Floats
    axes: Floats
    along: Floats
    across: Floats

    def __getitem__(self, rows: Ints) -> "_Spheroids":
        return _Spheroids(*(values[rows] for values in vars(self).values()))


def _inherited(lineage: Lineage, columns: int, rng: np.random.Generator) -> Floats:
    """Standard normal traits that drift along a track, and are half redrawn at a division."""
    traits, parents = rng.normal(size=(len(lineage), columns)), lineage.parents
    for rows in rows_by_frame(lineage.frames).values():
        rows = rows[parents[rows] >= 0]
        kept = np.where(lineage.child_counts[parents[rows]] > 1, 0.7, 0.98)[:, None]
        traits[rows] = kept * traits[parents[rows]] + np.sqrt(1 - kept**2) * traits[rows]
    return traits


def _mitosis(lineage: Lineage) -> tuple[Floats, Floats]:
    """For each node: how condensed it is, from 0 to 1, and the line between the sisters of its division."""
    condensed, axes, parents = np.zeros(len(lineage)), np.zeros((len(lineage), 3)), lineage.parents
    daughters = np.flatnonzero((parents >= 0) & (lineage.child_counts[parents] == 2))
    pairs = daughters[np.argsort(parents[daughters], kind="stable")]
    pairs = pairs[np.bincount(parents[pairs], minlength=len(lineage))[parents[pairs]] == 2].reshape(-1, 2)
    between = lineage.positions[pairs[:, 0]] - lineage.positions[pairs[:, 1]]
    children = np.full(len(lineage), -1)
    children[lineage.edges[:, 0]] = lineage.edges[:, 1]
    walks: list[tuple[Ints, Ints, tuple[float, ...]]] = [(parents[pairs[:, 0]], parents, (1.0, 0.6, 0.3))]
    walks += [(sister, children, (0.9, 0.5, 0.25, 0.1)) for sister in pairs.T]
    for rows, onward, levels in walks:
        for level in levels:
            shown = (rows >= 0) & (condensed[rows] < level)
            condensed[rows[shown]], axes[rows[shown]] = level, between[shown]
            rows = np.where(rows >= 0, onward[rows], -1)
    return condensed, axes


def _nuclei(lineage: Lineage, optics: Optics, flat: bool, rng: np.random.Generator) -> _Spheroids:
    traits, (condensed, between) = _inherited(lineage, 6, rng), _mitosis(lineage)
    axes = np.where(between.any(axis=1, keepdims=True), between, traits[:, :3]) * [not flat, 1, 1]
    axes /= np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-9)
    radius, stretch = optics.diameter_um / 2 * np.exp(0.12 * traits[:, 3]), np.exp(0.15 + 0.12 * traits[:, 4])
    along = radius * (stretch * (1 - condensed) + 0.45 * condensed)
    across = radius / np.sqrt(stretch) * (1 - 0.1 * condensed)
    brightness = np.exp(optics.variety * traits[:, 5]) * (1 + 0.8 * condensed)
    return _Spheroids(lineage.positions, brightness, axes, along, across)


def _specks(count: int, field_um: Floats, optics: Optics, rng: np.random.Generator) -> _Spheroids:
    radius = optics.diameter_um * rng.uniform(0.15, 0.28, count)
    centres = rng.uniform(0, field_um, (count, 3))
    return _Spheroids(centres, rng.lognormal(0.6, 0.4, count), directions(count, 3, rng), radius, radius)


# %% [markdown]
# Each spheroid touches only a small block of voxels, so a frame is one array of blocks and one scatter.


# %%
#| exporti
def _painted(spheroids: _Spheroids, shape: tuple[int, ...], voxel: Floats, radius_um: float) -> Image:
    halves = np.where(np.array(shape) > 1, np.ceil(radius_um / voxel), 0).astype(int)
    nearest = np.rint(spheroids.centres / voxel).astype(int)
    rows = np.flatnonzero(((nearest >= -halves) & (nearest < shape + halves)).all(axis=1))
    spheroids, nearest = spheroids[rows], nearest[rows]
    block = np.stack(np.meshgrid(*(np.arange(-half, half + 1) for half in halves), indexing="ij"), -1).reshape(-1, 3)
    block = block[np.linalg.norm(block * voxel, axis=1) <= radius_um]
    offsets, centres = block * voxel, spheroids.centres - nearest * voxel
    squared = (offsets**2).sum(axis=1) - 2 * centres @ offsets.T + (centres**2).sum(axis=1, keepdims=True)
    axial = (spheroids.axes @ offsets.T - (spheroids.axes * centres).sum(axis=1, keepdims=True)) ** 2
    q = (axial / spheroids.along[:, None] ** 2 + (squared - axial) / spheroids.across[:, None] ** 2).astype(np.float32)
    light = spheroids.brightness[:, None] * np.exp2(-np.minimum(q * q, 30))
    padded = shape + 4 * halves
    strides = np.array([padded[1] * padded[2], padded[2], 1])
    places = ((nearest + 2 * halves) @ strides)[:, None] + block @ strides
    canvas = np.bincount(places.ravel(), light.ravel(), np.prod(padded)).reshape(padded)
    inside = tuple(slice(2 * half, 2 * half + size) for half, size in zip(halves, shape, strict=True))
    return canvas[inside].astype(np.float32)


# %% [markdown]
# ## The microscope
#
# The image is blurred, most of all along z, and scattered light adds a haze. Signal fades with depth (across the field, in 2D). Then come
# shot noise, the camera's own noise and its offset.
#
# Real movies add two things that fool a detector. Dirt on the coverslip stands still, so it makes the steadiest track of all. And in transmitted light or
# with labelled membranes, a cell is darker than its surroundings.


# %%
#| exporti
def _photographed(scene: Image, voxel: Floats, optics: Optics, rng: np.random.Generator) -> NDArray[np.uint16]:
    light = gaussian_filter(scene, np.array([optics.axial_blur_um, 0.5, 0.5]) / voxel, truncate=2.5)
    light += optics.haze * uniform_filter(light, 2 * np.rint(optics.diameter_um / voxel).astype(int) + 1)
    depth = np.linspace(0, 1, len(scene))[:, None, None] if len(scene) > 1 else np.linspace(0, 1, scene.shape[2])
    light = np.maximum(3 - light, 0) if optics.dark else light
    light *= (optics.photons * optics.deep_share**depth).astype(np.float32)
    light += np.sqrt(np.abs(light) + optics.read_noise**2) * rng.standard_normal(light.shape, dtype=np.float32)
    return np.asarray(np.clip(100 + 4 * light, 0, 65535), dtype=np.uint16)


def render(
    lineage: Lineage, shape: tuple[int, int, int, int], voxel_um: Voxel, optics: Optics, rng: np.random.Generator
) -> Movie:
    """A movie that is drawn a frame at a time, on demand. A frame in which nothing has moved repeats the one before."""
    voxel, space = np.array(voxel_um), shape[1:]
    nuclei, present = _nuclei(lineage, optics, space[0] == 1, rng), rows_by_frame(lineage.frames)
    rows = [present.get(t, np.zeros(0, dtype=np.int64)) for t in range(shape[0])]
    field, seed = (np.array(space) - 1) * voxel, int(rng.integers(2**63))
    dirt = _specks(optics.clutter, field, optics, np.random.default_rng([seed, shape[0]]))

    def draw(t: int) -> NDArray[np.uint16]:
        while t and len(rows[t]) and np.array_equal(lineage.positions[rows[t]], lineage.positions[rows[t - 1]]):
            t -= 1
        chance, cells = np.random.default_rng([seed, t]), nuclei[rows[t]]
        visible = ((cells.centres >= 0) & (cells.centres <= field)).all(axis=1).sum()
        specks = _specks(chance.poisson(optics.debris * visible), field, optics, chance)
        scene = _painted(cells, space, voxel, optics.diameter_um)
        scene += _painted(specks, space, voxel, optics.diameter_um / 2)
        if optics.clutter:
            scene += _painted(dirt, space, voxel, optics.diameter_um / 2)
        return _photographed(scene, voxel, optics, chance)

    return Movie("simulated", shape, voxel_um, lambda t, region: draw(t)[region])


# %% [markdown]
# One cell divides beside one that rests, with the noise turned down. The mother's last picture is brighter than her first, and narrower
# along the division.

# %%
from dataclasses import replace

from cellmri.base.figures import figure
from cellmri.cells.lineage import sketch

mother, resting = " ".join(f"{t}:{14 + t / 10}" for t in range(5)), " ".join(f"{t}:32" for t in range(8))
family = sketch(mother, "4:14.4 5:10 6:9 7:8", "4:14.4 5:19 6:20 7:21", resting)
family = replace(family, positions=family.positions + np.array([0, 8, 0]))
clear = Optics(photons=300, deep_share=1, debris=0, variety=0.1)
movie = render(family, (8, 1, 32, 80), (1, 0.5, 0.5), clear, np.random.default_rng(0))
first, last = (movie.frame(t)[0, 16, :48] - 100 for t in (0, 4))
assert last.max() > 1.3 * first.max() and (last > last.max() / 2).sum() < 0.7 * (first > first.max() / 2).sum()

with figure(2, 4, size=(8, 2.2)) as (drawn, panels):
    for t, panel in enumerate(panels.flat):
        panel.imshow(movie.frame(t)[0], cmap="gray", vmin=100, vmax=2500)
        panel.set_title(f"frame {t}")
        panel.axis("off")
drawn
