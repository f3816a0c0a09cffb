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
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, ndtr

from cellmri.base.compiled import compiled, in_ranges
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
    student_cost,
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
        return np.asarray(end[sources] + appear[np.where(self.is_false, sources, first)] + np.append(appear, 0)[second])

    @cached_property
    def net_costs(self) -> Floats:
        return self.costs - self.relieved(self.appear, self.end)

    @property
    def constraints(self) -> NDArray[np.int32]:
        """Constraint `i` is on where detection `i` goes, and `N + i` on where it came from. A false detection uses both."""
        used, count = self.rows.astype(np.int32), len(self.cells)
        np.copyto(used[:, 1], used[:, 0], where=self.is_false)
        used[:, 1] += count
        np.add(used[:, 2], count, out=used[:, 2], where=self.is_division)
        return used

    def __getitem__(self, keep: Flags | Ints) -> "Events":
        kept = np.flatnonzero(keep) if keep.dtype == bool else keep
        return replace(self, rows=self.rows.take(kept, axis=0), costs=self.costs[kept])


# %% [markdown]
# ## Entering and leaving
#
# A cell in the first frame needs no explanation, and neither does one that the stage has just carried into view. The field is taken to be the box
# around all detections. A cell is *interior* if it was surely in that box a frame earlier, or surely will be a frame later.


# %%
#| exporti
def _interior(cells: Neighbourhood, motion: Motion) -> Floats:
    seen = np.ascontiguousarray((cells.places + cells.drift).T)  # Here an axis is a row.
    low, high, chances = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True), []
    for direction, last in ((-1, cells.frames.min()), (1, cells.frames.max())):
        there = np.ascontiguousarray(
            (cells.places + direction * motion.flow + cells.drift_at(cells.frames + direction)).T
        )
        margin = np.minimum(there - low, high - there) / (1.5 * motion.scales[:, None])
        inside = np.ones_like(margin)
        inside[margin < 8] = ndtr(margin[margin < 8])
        chances.append(inside.prod(axis=0) * (cells.frames != last))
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
        rows = cells.index.nearest_rows(cells.frames + ahead, place, count)
        forecast.append(place)
        widths.append(np.sqrt(paces / ahead) * ahead**motion.growth)
        nearest.append(rows)
        place = place + motion.flow.take(np.where(rows[:, 0] >= 0, rows[:, 0], np.arange(len(rows))), axis=0)
        paces = paces + np.where(rows[:, 0] >= 0, motion.pace[rows[:, 0]] ** 2, 1.0)
    return np.stack(forecast, axis=1), np.stack(widths, axis=1), nearest


# %%
#| exporti
@compiled
def _squares(places: Floats, targets: Ints, expected: Floats, scales: Floats) -> Floats:
    """The squared distance, in `scales`, from each expected place to each of its row of `targets`."""
    squares = np.zeros(targets.shape)
    for axis in range(len(scales)):
        weight = 1 / scales[axis] ** 2
        for source in range(len(targets)):
            for column in range(targets.shape[1]):
                squares[source, column] += (
                    weight * (places[targets[source, column], axis] - expected[source, axis]) ** 2
                )
    return squares


def _links(known: Events, nearest: list[Ints], widths: Floats) -> tuple[Ints, Floats]:
    """The rows and costs of the links to these `nearest` detections, which are one array for each frame ahead."""
    cells, costs = known.cells, []
    for missed, targets in enumerate(nearest):
        width = widths[:, missed, None]
        squares = _squares(cells.places, targets, known.forecast[:, missed].copy(), known.motion.scales) / width**2
        motion = student_cost(squares, known.motion.scales) + cells.ndim * np.log(width)
        costs.append(motion + cells.log_density[targets] - missed * np.log(known.rates.miss))
    targets = np.hstack(nearest)
    rows = np.full((*targets.shape, 3), -1)
    rows[:, :, 0], rows[:, :, 1], exists = np.arange(len(cells))[:, None], targets, targets.ravel() >= 0
    return rows.reshape(-1, 3).compress(exists, axis=0), np.hstack(costs).ravel()[exists]


# %% [markdown]
# ## Divisions
#
# Any two of a mother's near successors may be her daughters. She or either daughter may have been missed once, so successors come from
# two frames. Most such pairs are absurd, being off centre or the wrong distance apart, and only the likeliest few get a cost.
#
# That choice uses a rough form of the cost below: $(\nu + m^2)(\nu + z^2)$, where $m$ is how far the midpoint is off and $z$ how far the log of the sisters'
# distance is, each in its own scale, and $\nu$ is Student's degrees of freedom. A daughter that is seen late doubles it.
#
# The sisters' density is that of their distance $s$, spread over a sphere of area $A_d\,s^{d-1}$; and it counts twice, since the daughters have no order.


# %%
#| exporti
@compiled
def _likeliest_pairs(
    daughters: Ints,
    on_time: int,
    places: Floats,
    forecast: Floats,
    sisters: Floats,
    midpoint: float,
    spread: float,
    forks: Ints,
) -> None:
    """Fill (mothers, count, 3) `forks`, likeliest first. The first `on_time` of each row of `daughters` are in the next frame."""
    offsets, best, last = np.zeros((daughters.shape[1], 3)), np.empty(forks.shape[1]), forks.shape[1] - 1
    centring, spacing = 1 / (2 * midpoint) ** 2, 1 / (2 * spread) ** 2
    for mother in range(len(daughters)):
        for column in range(len(offsets)):
            daughter, ahead = daughters[mother, column], int(column >= on_time)
            for axis in range(places.shape[1]):
                offsets[column, axis] = (
                    places[daughter, axis] - forecast[mother, ahead, axis] if daughter >= 0 else np.inf
                )
        best[:], usual = np.inf, sisters[mother] ** 2
        for second in range(len(offsets)):
            z, y, x, late = offsets[second, 0], offsets[second, 1], offsets[second, 2], 1 + (second >= on_time)
            for first in range(second):
                off_centre = (offsets[first, 0] + z) ** 2 + (offsets[first, 1] + y) ** 2 + (offsets[first, 2] + x) ** 2
                apart = (offsets[first, 0] - z) ** 2 + (offsets[first, 1] - y) ** 2 + (offsets[first, 2] - x) ** 2
                roughly = late * (TAILS + centring * off_centre)
                if not roughly * (TAILS + spacing * (2 * (apart - usual) / (apart + usual)) ** 2) < best[last]:
                    continue  # That fraction is less than the logarithm below, and quicker.
                roughly *= TAILS + spacing * np.log(max(apart / usual, 1e-3)) ** 2
                rank = last
                while rank >= 0 and roughly < best[rank]:
                    if rank < last:
                        best[rank + 1] = best[rank]
                        forks[mother, rank + 1, 1], forks[mother, rank + 1, 2] = (
                            forks[mother, rank, 1],
                            forks[mother, rank, 2],
                        )
                    best[rank] = roughly
                    forks[mother, rank, 1], forks[mother, rank, 2] = daughters[mother, first], daughters[mother, second]
                    rank -= 1


def _pairs(known: Events, nearest: list[Ints], count: int) -> Ints:
    """The likeliest pairs of daughters for each mother, by a rough form of their cost."""
    shape, forks = known.divisions, np.full((len(known.cells), count, 3), -1)
    forks[:, :, 0] = np.arange(len(forks))[:, None]
    daughters, places, scales = np.hstack(nearest), known.cells.places, (shape.midpoint_scales.mean(), shape.spread)

    def fill(part: slice) -> None:
        mothers = known.forecast[part], shape.sisters[part]
        _likeliest_pairs(daughters[part], nearest[0].shape[1], places, *mothers, *scales, forks[part])

    in_ranges(fill, len(forks) if count else 0)
    return forks.reshape(-1, 3).compress(forks[:, :, 2].ravel() >= 0, axis=0)


# %%
#| exporti
@compiled
def _geometry(rows: Ints, frames: Ints, places: Floats, forecast: Floats) -> tuple[Floats, Floats, Ints]:
    midpoints, sisters = np.empty((places.shape[1], len(rows))), np.empty((places.shape[1], len(rows)))
    missed = np.empty((2, len(rows)), dtype=np.int64)
    for event in range(len(rows)):
        mother, first, second = rows[event, 0], rows[event, 1], rows[event, 2]
        missed[0, event], missed[1, event] = frames[first] - frames[mother] - 1, frames[second] - frames[mother] - 1
        for axis in range(places.shape[1]):
            one = places[first, axis] - forecast[mother, missed[0, event], axis]
            other = places[second, axis] - forecast[mother, missed[1, event], axis]
            midpoints[axis, event], sisters[axis, event] = (one + other) / 2, other - one
    return midpoints.T, sisters.T, missed.T


def division_geometry(rows: Ints, known: Events) -> tuple[Floats, Floats, Ints]:
    """For each division: the midpoint's residual, the vector between the sisters, and the frames missed before each."""
    return _geometry(np.ascontiguousarray(rows), np.array(known.cells.frames), known.cells.places, known.forecast)


def _division_costs(rows: Ints, known: Events) -> Floats:
    cells, shape, ndim = known.cells, known.divisions, known.cells.ndim
    midpoints, sisters, missed = division_geometry(rows, known)
    log_width, usual = known.motion.growth * np.log(1 + missed.mean(axis=1)), shape.sisters[rows[:, 0]]
    log_apart = np.log(np.square(sisters).sum(axis=1).clip((usual / 20) ** 2)) / 2
    distance = student_cost(np.square((log_apart - np.log(usual)) / shape.spread), np.array([shape.spread]))
    sphere = ndim / 2 * np.log(np.pi) - gammaln(ndim / 2) + ndim * log_apart
    chance = np.log(known.rates.divide) + missed.max(axis=1) * np.log(known.rates.miss)
    crowd = cells.log_density[rows[:, 1]] + cells.log_density[rows[:, 2]]
    squares = np.square(midpoints) @ shape.midpoint_scales**-2 * np.exp(-2 * log_width)
    return np.asarray(
        student_cost(squares, shape.midpoint_scales) + ndim * log_width + distance + sphere + crowd - chance
    )


# %% [markdown]
# ## All candidates
#
# The first assignment has no divisions, gaps or false detections to count, so its rates are the guesses.


# %%
#| exporti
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

    links, link_costs = _links(
        known, [nearest[0][:, :neighbours].copy(), *(rows[:, :2].copy() for rows in nearest[1:])], widths
    )
    forks = _pairs(known, nearest[:2], neighbours if divide else 0)
    costs = [known.costs, link_costs, _division_costs(forks, known)]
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
