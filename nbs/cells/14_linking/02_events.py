# %% [markdown]
# # Events and their costs
#
# Now we can put a cost on everything that might have happened. A cost is a negative log probability, so costs add up and the cheapest consistent
# assignment is the likeliest. Every density is divided by the density $\rho$ of detections nearby, which leaves the costs without units:
#
# | Event | Cost |
# |---|---|
# | continue, missing $g$ frames | $-\log\big(p_\text{miss}^g \; f(\text{residual}) / \rho\big)$ |
# | divide | $-\log\big(p_\text{divide} \; p_\text{miss}^g \; f_\text{mid}(\text{midpoint}) \; f_\text{sisters}(\text{distance}) / \rho^2\big)$ |
# | appear, end | $-\log p_\text{appear}$, $-\log p_\text{end}$ |
# | be a false detection | the log odds of being real |

# %%
#| default_exp cells.linking.events

# %%
#| exporti
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, ndtr

from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.linking.drift import Assignment, Neighbourhood
from cellmri.cells.linking.motion_model import (
    TAILS,
    Divisions,
    Motion,
    Rates,
    fit_divisions,
    fit_motion,
    fit_rates,
    guess_rates,
    negative_log_likelihood,
)


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Events(Assignment):
    """Candidate events with their `costs`, and for each detection the cost of having no parent and no child.

    The rest is what the costs were computed from. `forecast[i, n]` is where `i` is expected n + 1 frames on.
    """

    costs: Floats
    appear: Floats
    end: Floats
    cells: Neighbourhood
    motion: Motion
    divisions: Divisions
    rates: Rates
    forecast: Floats
    assignment: Assignment

    @property
    def detections(self) -> Detections:
        return self.cells.detections

    def relieved(self, appear: Floats, end: Floats) -> Floats:
        """For each event, the sum of these charges over the appearances and ends that it makes unnecessary."""
        sources, first, second = self.rows.T
        return np.asarray(end[sources] + appear[np.where(first < 0, sources, first)] + appear[second] * (second >= 0))

    @cached_property
    def net_costs(self) -> Floats:
        return self.costs - self.relieved(self.appear, self.end)

    @property
    def constraints(self) -> Ints:
        """Constraint `i` is on where detection `i` goes, and `N + i` on where it came from. A false detection uses both."""
        sources, first, second = self.rows.T
        count = len(self.cells)
        return np.column_stack(
            [sources, count + np.where(first < 0, sources, first), np.where(second < 0, -1, count + second)]
        )

    def __getitem__(self, keep: Flags | Ints) -> "Events":
        return replace(self, rows=self.rows[keep], costs=self.costs[keep])


# %% [markdown]
# ## Entering and leaving
#
# A cell in the first frame needs no explanation, and neither does one that the stage has just carried into view. The field is taken to be the box
# around all detections. A cell is *interior* if it was surely in that box a frame earlier, or surely will be a frame later.


# %%
#| exporti
def _interior(cells: Neighbourhood, motion: Motion) -> Floats:
    seen = cells.places + cells.drift
    low, high, chances = seen.min(axis=0), seen.max(axis=0), []
    for direction, last in ((-1, cells.frames.min()), (1, cells.frames.max())):
        there = cells.places + direction * motion.flow + cells.drift_at(cells.frames + direction)
        margin = np.minimum(there - low, high - there) / (1.5 * motion.scales)
        chances.append(ndtr(margin).prod(axis=1) * (cells.frames != last))
    return np.column_stack(chances)


def _unexplained(cells: Neighbourhood, rates: Rates, interior: Floats) -> tuple[Floats, Floats]:
    """The cost of appearing and of ending. Near either end of the movie, a few misses are explanation enough."""
    elapsed = np.column_stack([cells.frames - cells.frames.min(), cells.frames.max() - cells.frames])
    chances = np.array([rates.appear, rates.end]) + rates.miss**elapsed + (1 - interior) / 4
    appear, end = -np.log(chances.clip(max=1)).T
    return appear, end


# %% [markdown]
# ## Links
#
# Each detection is carried forward by the flow, a frame at a time, and offered the nearest detections there.


# %%
#| exporti
def _look_ahead(cells: Neighbourhood, motion: Motion, counts: list[int]) -> tuple[Floats, Floats, list[Ints]]:
    """For each number of frames ahead: the expected place, the factor on its uncertainty, and the nearest detections."""
    place, paces = cells.places + motion.flow + motion.own, motion.pace**2
    forecast, widths, nearest = [], [], []
    for ahead, count in enumerate(counts, start=1):
        rows = cells.index.nearest(cells.frames + ahead, place, count)[0]
        forecast.append(place)
        widths.append(np.sqrt(paces / ahead) * ahead**motion.growth)
        nearest.append(rows)
        place = place + np.where(rows[:, :1] >= 0, motion.flow[rows[:, 0]], motion.flow)
        paces = paces + np.where(rows[:, 0] >= 0, motion.pace[rows[:, 0]] ** 2, 1.0)
    return np.stack(forecast, axis=1), np.stack(widths, axis=1), nearest


def _offers(nearest: list[Ints]) -> Ints:
    targets = np.concatenate(nearest, axis=1)
    sources, columns = np.nonzero(targets >= 0)
    return np.column_stack([sources, targets[sources, columns], np.full(len(sources), -1)])


def _residuals(known: Events, sources: Ints, targets: Ints, missed: Ints) -> Floats:
    expected = known.forecast.reshape(-1, known.cells.ndim).take(sources * known.forecast.shape[1] + missed, axis=0)
    return np.asarray(known.cells.places.take(targets, axis=0) - expected)


def _link_costs(rows: Ints, known: Events, widths: Floats) -> Floats:
    cells, (sources, targets, _) = known.cells, rows.T
    missed = cells.frames[targets] - cells.frames[sources] - 1
    residuals, width = _residuals(known, sources, targets, missed), widths[sources, missed]
    motion = negative_log_likelihood(residuals / width[:, None], known.motion.scales) + cells.ndim * np.log(width)
    return np.asarray(motion + cells.log_density[targets] - missed * np.log(known.rates.miss))


# %% [markdown]
# ## Divisions
#
# Any two of a mother's near successors may be her daughters. She or either daughter may have been missed once, so successors come from
# two frames. Most such pairs are absurd, being off centre or the wrong distance apart, and only the likeliest few get a cost.
#
# The sisters' density is that of their distance $s$, spread over a sphere of area $A_d\,s^{d-1}$; and it counts twice, since the daughters have no order.


# %%
#| exporti
def _pairs(mothers: Ints, known: Events, nearest: list[Ints], count: int) -> Ints:
    """The likeliest pairs of daughters for each of some mothers, by a rough form of their cost."""
    cells, shape, daughters = known.cells, known.divisions, np.hstack([rows[mothers] for rows in nearest])
    sisters = shape.sisters[mothers]
    late = np.repeat(np.arange(len(nearest)), [rows.shape[1] for rows in nearest])
    offsets = (cells.places.take(daughters, axis=0) - known.forecast[mothers][:, late]).T / sisters
    offsets = np.where(daughters.T >= 0, offsets, np.nan).astype(np.float32, order="C")  # (axes, daughters, mothers)
    first, second = np.triu_indices(len(late), 1)
    one, other = offsets[:, first], offsets[:, second]
    off_centre = np.square(one + other).sum(axis=0) / np.square(
        2 * shape.midpoint_scales.mean() / sisters, dtype=np.float32
    )
    off_length = np.square(np.log(np.square(one - other).sum(axis=0).clip(1e-3)) / (2 * shape.spread))
    roughly = (TAILS + off_centre) * (TAILS + off_length)
    roughly[(late[first] | late[second]) > 0] *= 2
    roughly, each = np.nan_to_num(roughly.T.copy(), copy=False, nan=np.inf, posinf=np.inf), np.arange(len(mothers))
    best = np.empty((len(mothers), count), dtype=np.int64)
    for column in best.T:  # For so few, this is quicker than sorting.
        cheapest = roughly.argmin(axis=1)
        column[:] = np.where(roughly[each, cheapest] < np.inf, cheapest, -1)
        roughly[each, cheapest] = np.inf
    rows, pairs = np.nonzero(best >= 0)[0], best[best >= 0]
    return np.column_stack([mothers[rows], daughters[rows, first[pairs]], daughters[rows, second[pairs]]])


def division_geometry(rows: Ints, known: Events) -> tuple[Floats, Floats, Ints]:
    """For each division: the midpoint's residual, the vector between the sisters, and the frames missed before each."""
    cells, (mothers, *daughters) = known.cells, rows.T
    missed = [cells.frames[daughter] - cells.frames[mothers] - 1 for daughter in daughters]
    first, second = (_residuals(known, mothers, *daughter) for daughter in zip(daughters, missed, strict=True))
    return (first + second) / 2, second - first, np.array(missed).T


def _division_costs(rows: Ints, known: Events) -> Floats:
    cells, shape, ndim = known.cells, known.divisions, known.cells.ndim
    midpoints, sisters, missed = division_geometry(rows, known)
    width = (1 + missed.mean(axis=1)) ** known.motion.growth
    apart = np.sqrt(np.square(sisters) @ np.ones(ndim)).clip(shape.sisters[rows[:, 0]] / 20)
    distance = negative_log_likelihood(np.log(apart / shape.sisters[rows[:, 0]])[:, None], np.array([shape.spread]))
    sphere = ndim / 2 * np.log(np.pi) - gammaln(ndim / 2) + ndim * np.log(apart)
    chance = np.log(known.rates.divide) + missed.max(axis=1) * np.log(known.rates.miss)
    crowd = cells.log_density[rows[:, 1]] + cells.log_density[rows[:, 2]]
    centred = negative_log_likelihood(midpoints / width[:, None], shape.midpoint_scales) + ndim * np.log(width)
    return np.asarray(centred + distance + sphere + crowd - chance)


# %% [markdown]
# ## All candidates
#
# The first assignment has no divisions, gaps or false detections to count, so its rates are the guesses. Costs are computed a block at a time: the
# working arrays then fit in the processor's cache, and a million detections need little more memory than the answer.


# %%
#| exporti
def _in_blocks(
    function: Callable[..., NDArray[Any]], rows: Ints, *arguments: object, size: int = 16384
) -> NDArray[Any]:
    return np.concatenate(
        [function(rows[start : start + size], *arguments) for start in range(0, len(rows) or 1, size)]
    )


def candidate_events(
    cells: Neighbourhood, assignment: Assignment, max_gap: int, neighbours: int, divide: bool, counted: bool = True
) -> Events:
    """All candidate events, with costs from what `assignment` says about this movie. Its rates are used if it was `counted`."""
    motion = fit_motion(cells, assignment)
    interior = _interior(cells, motion)
    rates = fit_rates(cells, assignment, interior) if counted else guess_rates(cells)
    counts = [neighbours + 3, neighbours + 2, *[2] * max_gap][: max_gap + 1]
    forecast, widths, nearest = _look_ahead(cells, motion, counts)
    false = np.column_stack([np.arange(len(cells)), np.full((len(cells), 2), -1)])
    shape = fit_divisions(cells, motion, assignment)
    known = Events(
        false,
        rates.real_log_odds,
        *_unexplained(cells, rates, interior),
        cells,
        motion,
        shape,
        rates,
        forecast,
        assignment,
    )

    links = _offers([nearest[0][:, :neighbours], *(rows[:, :2] for rows in nearest[1:])])
    forks = _in_blocks(_pairs, false[:, 0], known, nearest[:2], neighbours if divide else 0, size=512)
    costs = [known.costs, _in_blocks(_link_costs, links, known, widths), _in_blocks(_division_costs, forks, known)]
    return replace(known, rows=np.concatenate([false, links, forks]), costs=np.concatenate(costs))


# %% [markdown]
# Here are all candidates of one **real** worm cell that is about to divide, with their costs. Her cheapest link leads to one daughter, and
# leaves the other unexplained. Over the whole movie, true events are cheap, but so are some wrong ones: no threshold parts them, and they must compete.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.linking.drift import mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
cells = neighbourhood_of(Detections.from_arrays(truth.frames, truth.positions))
events = candidate_events(cells, mutual_nearest_neighbours(cells), max_gap=0, neighbours=4, divide=True, counted=False)
events = events[~events.is_false]
sources, first, second = events.rows.T
true = (truth.parents[first] == sources) & (truth.child_counts[sources] == 1 + events.is_division)
true &= (second < 0) | (truth.parents[second] == sources)
assert true.sum() > 0.95 * (truth.child_counts > 0).sum()

forks = np.flatnonzero(true & events.is_division)
hers, xy = sources == sources[forks[len(forks) // 2]], cells.places[:, :0:-1]
letters = dict(zip(np.setdiff1d(events.rows[hers, 1:], -1).tolist(), "abcdefgh", strict=False))
names = [" + ".join(letters[child] for child in children if child >= 0) for children in events.rows[hers, 1:]]
with figure(1, 3, (10, 3.4), width_ratios=(3, 2, 4)) as (drawn, (left, middle, right)):
    left.plot(*xy[sources[hers][0]], "k*", markersize=12)
    left.plot(*xy[list(letters)].T, "o", color="lightgrey", markersize=16)
    for row, letter in letters.items():
        left.text(*xy[row], letter, ha="center", va="center")
    left.set(xlabel="x (µm)", ylabel="y (µm)", title="A mother (star), and the next frame")
    middle.barh(names, events.costs[hers], color=np.where(true[hers], "C1", "grey"))
    middle.set(xlabel="cost (nats)", title="Her events; the true one")
    for name, rows in {"true links": true & events.is_link, "true divisions": forks, "wrong events": ~true}.items():
        right.hist(events.costs[rows], np.arange(-8, 25, 0.5), histtype="step", log=True, label=name, linewidth=1.5)
    right.set(xlabel="cost (nats)", ylabel="candidates")
    right.legend(loc="upper center", ncols=3, fontsize=8).set_bbox_to_anchor((0.5, 1.12))
drawn
