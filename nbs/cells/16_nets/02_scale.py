# %% [markdown]
# # How large is a cell, and is the truth on it?
#
# The networks' grid should put a few voxels across a cell. A blob detector could measure that for bright nuclei, but a cell may as well be a dark space
# between membranes, or a shadow with a halo. The annotations say where to look. Whatever a cell looks like, the image changes in some consistent way as one
# moves out from its centre, and the distance over which it does is the scale.

# %%
#| default_exp cells.nets.scale

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.ndimage import map_coordinates

from cellmri.base.errors import InputError, first_few
from cellmri.cells.lineage import Flags, Floats, Lineage, Voxel
from cellmri.cells.movies import Movie
from cellmri.cells.repair.edits import cell_spacing_um

_RADII = np.arange(160)  # In pixels, as are the scales.
_SCALES = 1.2 * 2 ** (np.arange(46) / 8)
_RAYS = np.exp(2j * np.pi * np.arange(16) / 16)
_UNITS = "Truth is read in µm unless it has a scale of its own: check its units, the order of its axes, and the movie's voxel size."

# %% [markdown]
# ## Profiles and their contrast
#
# A *profile* $f(r)$ is the mean brightness at distance $r$ from an annotated centre. Its contrast at the scale $\sigma$ is its inner part minus its outer part,
#
# $$c(\sigma) = \frac{\sum_r g f}{\sum_r g} - \frac{\sum_r g\, r^2 f}{\sum_r g\, r^2} \qquad g = e^{-r^2 / 2\sigma^2}$$
#
# which is the scale-normalised second derivative of a Gaussian. For a disc, bright or dark, $|c|$ is largest when $\sigma$ is the radius. Along z the
# same is measured apart, since cells are often blurred or squashed that way.


# %%
#| exporti
@cache
def _weights() -> tuple[Floats, Floats]:
    inner = np.exp(-np.square(_RADII / _SCALES[:, None]) / 2) * np.where(_RADII, 1, 0.5)
    outer = inner * _RADII**2
    return inner / inner.sum(axis=1, keepdims=True), outer / outer.sum(axis=1, keepdims=True)


def _contrasts(profiles: Floats) -> Floats:
    """From (..., radii) to (..., scales)."""
    return np.asarray(profiles @ np.subtract(*_weights()).T)


def _in_plane(movie: Movie, t: int, position: Floats, shifts: Floats) -> Floats:
    """(shifts, rays, radii) brightness around a place that is shifted by each of some complex numbers, in pixels."""
    z, y, x = position / movie.voxel_um
    points = shifts[:, None, None] + _RAYS[:, None] * _RADII
    rows, columns = y + points.imag * movie.voxel_um[2] / movie.voxel_um[1], x + points.real
    plane = int(np.clip(round(z), 0, movie.shape[1] - 1))
    top, left = (max(0, int(along.min())) for along in (rows, columns))
    region = np.s_[plane : plane + 1, top : int(rows.max()) + 2, left : int(columns.max()) + 2]
    image = movie.frame(t, region)[0]
    return np.asarray(map_coordinates(image, [rows - top, columns - left], order=1, mode="nearest"))


def _along_z(movie: Movie, t: int, position: Floats) -> Floats:
    y, x = np.rint(position / movie.voxel_um)[1:].astype(int).clip(0, np.array(movie.shape[2:]) - 1)
    column = movie.frame(t, np.s_[:, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]).mean(axis=(1, 2))
    depths = position[0] + np.outer([1, -1], _RADII) * movie.voxel_um[2]
    return np.asarray(np.interp(depths / movie.voxel_um[0], np.arange(len(column)), column).mean(axis=0))


# %% [markdown]
# ## The scale
#
# We take the median contrast over a sample of annotations, and its first clear peak. Later peaks belong to the tissue or the whole embryo. Cells do not
# overlap, so the usual distance between annotations bounds the search.


# %%
#| exporti
def _first_peak(contrast: Floats) -> int:
    from scipy.signal import find_peaks  # Slow to import, and only training needs it.

    peaks = find_peaks(contrast, height=0.3 * contrast.max(), prominence=0.05 * contrast.max())[0]
    return int(peaks[0] if len(peaks) else contrast.argmax())


@dataclass(frozen=True, eq=False)
class Appearance:
    """What the image does around a sample of its annotations, which are measured from its first voxel."""

    movie: Movie
    truth: Lineage

    @cached_property
    def _sample(self) -> list[tuple[int, Floats]]:
        rows = np.lexsort([*self.truth.positions.T, self.truth.frames])
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, 60).astype(int))]
        return list(zip(self.truth.frames[rows].tolist(), self.truth.positions[rows], strict=True))

    @cached_property
    def profiles(self) -> Floats:
        return np.vstack([_in_plane(self.movie, t, place, np.zeros(1)).mean(axis=1) for t, place in self._sample])

    @cached_property
    def _peak(self) -> tuple[int, float]:
        """The cells' place among the scales, and the sign of their contrast."""
        widest = 0.6 * (cell_spacing_um(self.truth) or np.inf) / self.movie.voxel_um[2]
        contrast = np.median(_contrasts(self.profiles), axis=0)[: max(1, np.searchsorted(_SCALES, widest))]
        peak = _first_peak(np.abs(contrast))
        return peak, float(np.sign(contrast[peak]))

    @cached_property
    def diameters_um(self) -> Floats:
        """Along z, y and x."""
        (peak, sign), tallness = self._peak, 1.0
        if self.movie.ndim == 3:
            along_z = _contrasts(np.array([_along_z(self.movie, t, place) for t, place in self._sample]))
            tallness = (
                _SCALES[_first_peak((sign * np.median(along_z, axis=0))[peak : peak + 13].clip(min=0))] / _SCALES[0]
            )
        return np.asarray(2 * _SCALES[peak] * self.movie.voxel_um[2] * np.array([tallness, 1, 1]))

    @cached_property
    def distinctness(self) -> float:
        """How often an annotated place looks more like a centre than a place at its cell's edge. Chance is a half."""
        peak, sign = self._peak
        shifts, ring = np.append(0, 1.2 * _SCALES[peak] * _RAYS[1::2]), _weights()[1][peak]

        def centredness(rays: Floats) -> Floats:
            lopsidedness = np.abs(rays @ ring @ _RAYS) / len(_RAYS)
            return np.asarray(sign * _contrasts(rays.mean(axis=1))[:, peak] - lopsidedness)

        found = np.array([centredness(_in_plane(self.movie, t, place, shifts)) for t, place in self._sample])
        return float(np.mean(found[:, :1] > found[:, 1:]))


# %% [markdown]
# The grid is measured once for a whole run, which lets the folds work as an ensemble later. It takes one number from all the annotations, a size, and nothing
# about any one cell. A flat movie is cheap, and gets a finer grid.


# %%
#| exporti
def measure_step(appearances: Sequence[Appearance]) -> Voxel:
    """A voxel for the networks: z, y, x in µm."""
    across = 3.6 if appearances[0].movie.ndim == 3 else 4.5
    steps = [np.maximum(one.diameters_um / across, one.movie.voxel_um[2]) for one in appearances]
    z, y, x = (float(f"{step:.3g}") for step in np.median(steps, axis=0))
    return z, y, x


# %% [markdown]
# Two **real** movies in which cells are not bright blobs: membranes in the worm, and phase contrast on myoblasts (Ker et al. 2018). Both have dark
# centres, and the dotted line is the radius that was measured.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.movies import open_movie
from cellmri.cells.simulate import Simulation, simulate_video

folders = {name: folder for name in ("worm", "myoblasts") if (folder := find_dataset(name))}
seen = {name: Appearance(open_movie(at / "movie.tif"), read_lineage(at / "sparse.csv")) for name, at in folders.items()}
seen["simulated nuclei"] = Appearance(*simulate_video(Simulation(shape=(3, 1, 96, 96)), np.random.default_rng(0)))
with figure(1, len(seen), (3.2 * len(seen), 2.6), squeeze=False) as (drawn, panels):
    for axes, (name, one) in zip(panels[0], seen.items(), strict=True):
        distances, radius = _RADII * one.movie.voxel_um[2], one.diameters_um[2] / 2
        axes.plot(distances[distances < 4 * radius], np.median(one.profiles, axis=0)[distances < 4 * radius])
        axes.axvline(radius, color="grey", linestyle=":")
        axes.set(title=name, xlabel="distance from the centre (µm)", ylabel="median brightness")
assert all(one.distinctness > 0.75 for one in seen.values())
drawn

# %% [markdown]
# ## Does the truth belong to this movie?
#
# Annotations in voxels that are read as micrometres, or with two axes swapped, train without complaint and give a model that finds nothing. So we
# check the truth against the image before any training. A centre may lie up to a voxel beyond the edge, as rounding leaves it. If the truth would fit
# were it counted in voxels, we say so.


# %%
#| exporti
def _outside(positions: Floats, movie: Movie) -> Flags:
    voxels = positions / movie.voxel_um
    return np.asarray(((voxels < -1) | (voxels > movie.shape[1:])).any(axis=1))


def check_inside(truth: Lineage, movie: Movie) -> None:
    if len(late := truth.ids[(truth.frames < 0) | (truth.frames >= len(movie))]):
        raise InputError(
            f"The truth of {movie.name} lies outside the movie: node {first_few(late)} is not in frames 0 to {len(movie) - 1}. "
            "Count frames from 0, and check that the two files belong together."
        )
    if (outside := _outside(truth.positions, movie)).any():
        field = " x ".join(f"{length:.4g}" for length in np.multiply(movie.shape[1:], movie.voxel_um)[-movie.ndim :])
        in_voxels = outside.mean() > 0.05 and not _outside(truth.positions * movie.voxel_um, movie).any()
        voxel = " ".join(f"{size:g}" for size in movie.voxel_um)
        remedy = (
            f"It would fit if it were in voxels, so the units differ: give --voxel {voxel}." if in_voxels else _UNITS
        )
        raise InputError(
            f"The truth of {movie.name} lies outside the image ({field} µm) at node {first_few(truth.ids[outside])}. {remedy}"
        )


# %% [markdown]
# Truth in too large a unit shrinks into a corner and stays inside the image, so the bounds are not enough. But then the annotated places are like any others
# nearby. A true centre has the cells' contrast, and its surroundings are about the same on opposite sides. We stop unless the annotated places beat those
# beside them on that clearly more often than chance has it.


# %%
#| exporti
def check_on_cells(seen: Appearance) -> None:
    if len(seen.truth) < 20:
        return
    if (np.abs(seen.truth.positions) < 3 * np.array(seen.movie.voxel_um)).all():
        raise InputError(
            f"The truth of {seen.movie.name} all lies in one corner of the image, so the units differ. {_UNITS}"
        )
    if seen.distinctness < 2 / 3:
        raise InputError(
            f"The truth of {seen.movie.name} does not lie on its cells: the annotated places stand out from those beside them only "
            f"{seen.distinctness:.0%} of the time, so the units may differ. {_UNITS} If the image holds masks, name it NAME.detections.tif."
        )


# %%
from dataclasses import replace

shrunk = {
    name: replace(one, truth=replace(one.truth, positions=one.truth.positions * 0.4)) for name, one in seen.items()
}
assert all(one.distinctness < 2 / 3 for one in shrunk.values())
for name in seen:
    print(f"{name}: {seen[name].distinctness:.0%} as annotated, {shrunk[name].distinctness:.0%} in the wrong unit")
