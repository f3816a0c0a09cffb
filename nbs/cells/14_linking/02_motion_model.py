# %% [markdown]
# # How cells move
#
# Once drift is gone, a cell's step has three parts. The tissue around it flows. The cell keeps some of its own last step, or, if that step was
# mostly detection error, takes some of it back. The rest is noise:
#
# $$x_{t+1} - x_t = a\,\underbrace{\bar u}_\text{neighbours' step} + b\,\underbrace{(u_{t-1} - \bar u_{t-1})}_\text{own last step} + \varepsilon$$
#
# We fit $a$, $b$ and the size of $\varepsilon$ to the movie at hand. In an epithelium $a$ comes out near 1, and in a dish of strangers near 0.

# %%
#| default_exp cells.linking.motion_model

# %%
#| exporti
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, logit

from cellmri.cells.lineage import Floats, Ints
from cellmri.cells.linking.drift import Assignment, Neighbourhood

TAILS = 4.0  # Student's degrees of freedom.

# %% [markdown]
# ## Noise with heavy tails
#
# Cells lurch. Under a Gaussian, one step of five standard deviations would break a track, so $\varepsilon$ follows Student's $t$, with a scale for
# each axis. Its fit is a mean square in which outliers count less. No axis may be much tighter than the others, nor than
# rounding allows: whole-voxel coordinates mostly repeat along z, which would make any change of plane look impossible.


# %%
#| exporti
def student_cost(squares: Floats, scales: Floats) -> Floats:
    """The negative log density under Student's t with a scale for each axis, of residuals whose squared lengths are `squares` in those scales."""
    ndim = len(scales)
    constant = gammaln(TAILS / 2) - gammaln((TAILS + ndim) / 2) + ndim / 2 * np.log(TAILS * np.pi)
    return np.asarray(constant + np.log(scales).sum() + (TAILS + ndim) / 2 * np.log(1 + squares / TAILS))


def _weights(residuals: Floats, scales: Floats) -> Floats:
    return np.asarray((TAILS + residuals.shape[1]) / (TAILS + np.square(residuals) @ scales**-2))


def fit_scales(residuals: Floats, guess: Floats, strength: float = 3) -> Floats:
    """A scale for each axis, pulled toward `guess` as if `strength` more residuals had that size."""
    scales, squares = guess, np.square(residuals.T, order="C")
    for _ in range(8):
        total = squares @ ((TAILS + len(squares)) / (TAILS + scales**-2 @ squares))
        scales = np.sqrt((total + strength * guess**2) / (len(residuals) + strength))
        scales = np.maximum(scales, scales.max() / 3)
    return scales


# %%
rng = np.random.default_rng(0)
lurching = rng.multivariate_normal([0, 0], np.diag([4, 1]), 5000) / np.sqrt(rng.chisquare(TAILS, (5000, 1)) / TAILS)
assert np.allclose(fit_scales(lurching, np.ones(2)), [2, 1], rtol=0.05)

# %% [markdown]
# ## The fit
#
# Frames differ in *pace*: a repeated frame has none, and a wave of divisions has plenty. And uncertainty grows across a gap of $\Delta$ frames as
# $\Delta^\gamma$, where $\gamma$ is 0 if the noise is all detection error, ½ for a random walk and 1 for a cell on its way somewhere.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Motion:
    """For each detection, the expected step of its tissue and of its own, and the `pace` that multiplies `scales`."""

    flow: Floats
    own: Floats
    scales: Floats
    pace: Floats
    growth: float


def neighbourly(values: Floats, weights: Floats, neighbours: Ints) -> Floats:
    """The weighted mean of (N, d) values over each detection's neighbours, pulled a little toward zero."""
    shares = np.where(neighbours >= 0, weights[neighbours], 0.0)
    sums = shares[:, None] @ np.column_stack([values, np.ones(len(values))]).take(neighbours, axis=0)
    return np.asarray(sums[:, 0, :-1] / (sums[:, 0, -1:] + 0.5))


def _paces(cells: Neighbourhood, sources: Ints, sizes: Floats) -> Floats:
    """Each detection's frame's typical residual, over the movie's. Frames with few links stay near 1."""
    frames = pd.Series(sizes).groupby(cells.frames[sources])
    usual, links = np.median(sizes) if len(sizes) else 0.0, frames.size()
    pace = (frames.median().to_numpy() / (usual or 1.0) * links.to_numpy() + 10) / (links.to_numpy() + 10)
    return np.asarray(np.append(pace, 1.0)[links.index.get_indexer(cells.frames)].clip(0.5, 3))


def _growth(residuals: Floats, sources: Ints, targets: Ints, count: int) -> float:
    following = np.full(count, -1)
    following[sources] = np.arange(len(sources))
    chained = following[targets] >= 0
    if chained.sum() < 20 or not (single := np.linalg.norm(residuals[chained], axis=1).mean()):
        return 0.5
    double = np.linalg.norm(residuals[chained] + residuals[following[targets[chained]]], axis=1).mean()
    return float(np.log2(np.clip(double / single, 2**0.25, 2)))


def _lattice(cells: Neighbourhood) -> Floats:
    """Along each axis, the step between coordinates if they are whole voxels, and otherwise zero."""
    gaps = [np.diff(np.unique(along)) for along in cells.detections.positions[:, cells.axes].T]
    steps = [along.min() if len(along) >= 4 and np.median(along) < 1.5 * along.min() else 0.0 for along in gaps]
    return np.asarray(np.minimum(steps, np.median(cells.spacing) / 3))


def fit_motion(cells: Neighbourhood, assignment: Assignment) -> Motion:
    sources, targets = assignment.steps(cells.frames)
    steps, trust = np.zeros_like(cells.places), np.zeros(len(cells))
    steps[sources] = cells.places[targets] - cells.places[sources]
    spacing = np.median(cells.spacing)
    guess, floor = np.full(cells.ndim, spacing / 10), spacing / 100
    trust[sources] = _weights(steps[sources], fit_scales(steps[sources], guess)).clip(max=1)

    flow, own = neighbourly(steps, trust, cells.neighbours), np.zeros_like(steps)
    own[targets] = ((steps - flow) * trust[:, None])[sources]
    predictors = np.stack([flow[sources], own[sources]], axis=-1)
    weighted = (trust[sources, None, None] * predictors).reshape(-1, 2).T
    normal = weighted @ predictors.reshape(-1, 2) + 10 * guess[0] ** 2 * np.eye(2)
    a, b = np.linalg.solve(normal, weighted @ steps[sources].ravel())

    residuals = (steps - a * flow - b * own)[sources]
    pace = _paces(cells, sources, np.linalg.norm(residuals, axis=1))
    moved = np.linalg.norm(steps[sources], axis=1) > floor / 100  # A repeated frame says nothing about the noise.
    scales = np.maximum(
        fit_scales((residuals / pace[sources, None])[moved], guess), (0.35 * _lattice(cells)).clip(floor)
    )
    return Motion(a * flow, b * own, scales, pace, _growth((steps - a * flow)[sources], sources, targets, len(cells)))


# %% [markdown]
# In the **real** worm embryo, neighbours move together. The fit learns that from nearest neighbours alone, and what it leaves is smaller than the steps.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.detections import Detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.linking.drift import mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
cells = neighbourhood_of(Detections.from_arrays(truth.frames, truth.positions))
motion = fit_motion(cells, mutual_nearest_neighbours(cells))
sources, targets = truth.edges[truth.child_counts[truth.edges[:, 0]] == 1].T
steps, expected = cells.places[targets] - cells.places[sources], (motion.flow + motion.own)[sources]
assert np.abs(steps - expected).mean() < np.abs(steps).mean()

shown = truth.frames[sources] == int(0.9 * truth.frames.max())
with figure(size=(6, 4)) as (drawn, axes):
    for arrows, name, colour in ((steps, "true step", "grey"), (expected, "expected step", "C1")):
        start = cells.places[sources[shown], :0:-1].T
        axes.quiver(*start, *arrows[shown, :0:-1].T, color=colour, label=name, angles="xy", scale_units="xy", scale=0.4)
    axes.set(xlabel="x (µm)", ylabel="y (µm)", aspect="equal", title="One frame's steps, 2.5 times enlarged")
    drawn.legend(loc="outside lower center", ncols=2)
drawn

# %% [markdown]
# ## The shape of a division
#
# A mother's daughters land on either side of where she would have gone. So a division has two independent parts: the *midpoint* of the
# daughters, which moves much like a cell, and the distance between the *sisters*. That distance is log-normal. In an embryo it shrinks
# with the cells, and in a dish it does not, so it gets a slope on the log of the spacing.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Divisions:
    """`sisters` is the typical distance for each detection as a mother, and `spread` the deviation of its log."""

    midpoint_scales: Floats
    sisters: Floats
    spread: float


def fit_divisions(cells: Neighbourhood, motion: Motion, assignment: Assignment) -> Divisions:
    rows = assignment.rows[assignment.is_division]
    mothers, first, second = rows[(cells.frames[rows[:, 1:]] - cells.frames[rows[:, :1]] == 1).all(axis=1)].T
    spacing = np.median(cells.spacing)
    midpoints = (cells.places[first] + cells.places[second]) / 2 - (cells.places + motion.flow)[mothers]
    scales = fit_scales(midpoints, np.hypot(motion.scales, spacing / 20), strength=5)

    design = np.column_stack([np.ones(len(cells)), np.log(cells.spacing / spacing)])
    apart = np.linalg.norm(cells.places[first] - cells.places[second], axis=1).clip(spacing / 20)
    guess, strength = np.array([np.log(0.6), 0.5]), np.diag([2.0, 0.5])
    known, logs = design[mothers], np.log(apart / spacing)
    line = np.linalg.solve(known.T @ known + strength, known.T @ logs + strength @ guess)
    spread = np.sqrt((np.square(logs - known @ line).sum() + 3 * 0.6**2) / (len(logs) + 3))
    return Divisions(scales, spacing * np.exp(design @ line), max(float(spread), 0.1))


# %% [markdown]
# ## Rates
#
# Besides moving, cells divide, get missed, enter and leave; and detectors see things that are not there. An assignment lets us count all these.
# Each estimate starts from a mild guess and moves toward the count, so a movie of three cells is tracked with common sense, and one of
# thousands with its own statistics.
#
# All rates are for one cell in one frame. The odds that a detection is false depend on its normal score, through a logistic fit.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Rates:
    """Chances for a cell in a frame, and the log odds that each detection is real."""

    miss: float
    divide: float
    appear: float
    end: float
    real_log_odds: Floats


def _real_log_odds(normal_scores: Floats, false: Floats | None = None) -> Floats:
    design, guess = np.column_stack([np.ones(len(normal_scores)), normal_scores]), np.array([-logit(0.05), 1.0])
    if false is None:
        return np.asarray(design @ guess).clip(-4, 9)
    line = guess
    for _ in range(8):  # Newton's method, with a Gaussian prior around the guess.
        real = expit(design @ line)
        curvature = design.T @ (design * (real * (1 - real))[:, None]) + 2 * np.eye(2)
        line = line + np.linalg.solve(curvature, design.T @ (1 - false - real) - 2 * (line - guess)).clip(-1, 1)
    return np.asarray(design @ line).clip(-4, 9)


def guess_rates(cells: Neighbourhood) -> Rates:
    return Rates(0.05, 0.02, 0.005, 0.005, _real_log_odds(cells.normal_scores))


def fit_rates(cells: Neighbourhood, assignment: Assignment, interior: Floats) -> Rates:
    """`interior` is (N, 2): how sure we are that a cell was in view a frame earlier, and will be a frame later."""
    false = np.bincount(assignment.rows[assignment.is_false, 0], minlength=len(cells)).astype(float)
    sources, targets = assignment.edges.T
    missed = (cells.frames[targets] - cells.frames[sources] - 1).sum()
    orphan, childless = (np.bincount(ends, minlength=len(cells)) == 0 for ends in (targets, sources))
    watched = (interior > 0.99) & (false == 0)[:, None]
    guess = guess_rates(cells)

    def rate(count: float, chances: float, guessed: float) -> float:
        return float((count + 2) / (chances + 2 / guessed))

    return Rates(
        miss=rate(missed, missed + len(sources), guess.miss),
        divide=rate(assignment.is_division.sum(), (~assignment.is_false).sum(), guess.divide),
        appear=rate(orphan[watched[:, 0]].sum(), watched[:, 0].sum(), guess.appear),
        end=rate(childless[watched[:, 1]].sum(), watched[:, 1].sum(), guess.end),
        real_log_odds=_real_log_odds(cells.normal_scores, false),
    )


# %% [markdown]
# Given the worm's true divisions, the fit follows the sisters' distance down as the cells shrink.

# %%
daughters = np.flatnonzero((truth.parents >= 0) & (truth.child_counts[truth.parents] == 2))
first, second = daughters[np.argsort(truth.parents[daughters])].reshape(-1, 2).T
mothers, apart = truth.parents[first], np.linalg.norm(cells.places[first] - cells.places[second], axis=1)
divisions = fit_divisions(cells, motion, Assignment(np.column_stack([mothers, first, second])))
assert abs(np.log(apart / divisions.sisters[mothers]).mean()) < 0.1

with figure(size=(5, 3)) as (drawn, axes):
    axes.plot(cells.spacing[mothers], apart, ".", color="grey", label="true divisions")
    axes.plot(
        np.sort(cells.spacing[mothers]), divisions.sisters[mothers][cells.spacing[mothers].argsort()], label="fit"
    )
    axes.set(xlabel="spacing of cells (µm)", ylabel="distance between sisters (µm)")
    axes.legend()
drawn
