# %% [markdown]
# # Size, brightness and age
#
# Geometry cannot tell a division from a neighbour that comes close. The cells can. A cell looks much the same from one frame to the next. Two daughters
# look like each other, and are smaller than their mother was. And a cell that has just been born does not divide again.
#
# The `size` and `intensity` of a detection may come from our blobs or from the user's masks; the mechanism is the same, and detections without them are
# left as they are.

# %%
#| default_exp cells.linking.size_and_age

# %%
#| exporti
from dataclasses import replace

import numpy as np

from cellmri.cells.lineage import Floats, Ints, rows_by_frame
from cellmri.cells.linking.events import Events
from cellmri.cells.linking.motion_model import TAILS

_DAUGHTER = {"size": np.log(0.55), "intensity": 0.0}  # The guess for a daughter's log measure, less her mother's.
_GUESSED = 8  # The guesses count as this many divisions.
_FINE = 8.0  # In nats, for a division that comes too soon.

# %% [markdown]
# ## Evidence is a ratio
#
# All measures are logarithms, so only ratios matter. A difference $d$ speaks for an event by how much likelier it is under that event than between two
# cells that merely happen to be neighbours:
#
# $$\Delta c = -\log \frac{f_\text{event}(d)}{f_\text{neighbours}(d)}$$
#
# Both densities are Student's $t$, fitted to the movie's current assignment. If all its cells are alike, the two agree, and the measure says nothing.


# %%
#| exporti
def _fitted(values: Floats, guess: tuple[float, float], strength: float) -> tuple[float, float]:
    """The centre and scale of a Student's t, pulled toward the `guess` as if by `strength` values."""
    values, (centre, scale) = values[np.isfinite(values)], guess
    for _ in range(8):
        weights = (TAILS + 1) / (TAILS + np.square((values - centre) / scale))
        centre = (weights @ values + strength * guess[0]) / (weights.sum() + strength)
        variance = (weights @ np.square(values - centre) + strength * guess[1] ** 2) / (len(values) + strength)
        scale = max(np.sqrt(variance), 0.04)
    return centre, scale


def _cost(values: Floats, event: tuple[float, float], otherwise: tuple[float, float]) -> Floats:
    """Zero where a value is unknown."""
    own, other = (
        np.log(scale) + (TAILS + 1) / 2 * np.log1p(np.square((values - centre) / scale) / TAILS)
        for centre, scale in (event, otherwise)
    )
    return np.asarray(np.nan_to_num(own - other))


# %% [markdown]
# ## What each event is asked
#
# A link is asked how much the cell changed. A likeness speaks for it, but a change at most halves its odds: a nucleus that enters mitosis changes beyond
# recognition.
#
# A division is asked four things: how alike the sisters are; how they compare with their mother's last few frames; how the
# mother had just changed, since chromatin condenses before it parts; and how the daughters change next. For the last two the guess is an ordinary step,
# so they count only as far as this movie's own divisions teach.


# %%
#| exporti
def _measure_costs(events: Events, logs: Floats, daughter: float) -> Floats:
    logs, known = np.append(logs, np.nan), events.assignment  # The extra entry is for the row -1.
    sources, targets, _ = known.rows[known.is_link].T
    before, after = np.full((2, len(logs)), -1)
    before[targets], after[sources] = sources, targets
    strangers = _fitted((logs[events.cells.neighbours[:, :4]] - logs[:-1, None]).ravel()[:400_000], (0, 0.3), 5)
    step = _fitted(logs[targets] - logs[sources], (0, strangers[1] / 2), 5)
    step = step[0], min(step[1], strangers[1])
    low, middle, high = np.sort([logs, logs[before], logs[before[before]]], axis=0)  # NaN comes last.
    lately = np.where(np.isnan(high), (low + np.fmax(low, middle)) / 2, middle)  # The median of those that are known.

    def of_divisions(rows: Ints) -> list[Floats]:
        mothers, first, second = rows.T
        growth = (logs[after[first]] - logs[first] + logs[after[second]] - logs[second]) / 2
        pair = (logs[first] + logs[second]) / 2
        return [logs[first] - logs[second], pair - lately[mothers], logs[mothers] - logs[before[mothers]], growth]

    wide = max(strangers[1], 0.25)
    guesses = [(0.0, 0.7 * strangers[1]), (daughter, wide), step, (step[0], 0.7 * step[1])]
    otherwise = [(0.0, strangers[1]), (0.0, wide), *guesses[2:]]
    seen, offered = of_divisions(known.rows[known.is_division]), of_divisions(events.rows[events.is_division])
    fits = [_fitted(values, guess, _GUESSED) for values, guess in zip(seen, guesses, strict=True)]
    fits[0], fits[1] = (0.0, fits[0][1]), (min(fits[1][0], daughter / 2) if daughter else fits[1][0], fits[1][1])
    costs, links = np.zeros(len(events.rows)), events.rows[events.is_link]
    costs[events.is_link] = _cost(logs[links[:, 1]] - logs[links[:, 0]], step, strangers).clip(max=np.log(2))
    costs[events.is_division] = sum(map(_cost, offered, fits, otherwise))
    return costs


def with_appearance(events: Events) -> Events:
    """With the evidence of each detection's `size` and `intensity`, where it has them."""
    costs = events.costs
    for name, daughter in _DAUGHTER.items():
        if (values := events.detections.features.get(name)) is not None:
            costs = costs + _measure_costs(events, np.log(np.where(values > 0, values, np.nan)), daughter)
    return replace(events, costs=costs)


# %% [markdown]
# ## No second division so soon
#
# How soon is too soon depends on the specimen and the frame rate. We take a fifth of the population's doubling time, and at most seven frames, since a few
# cells may cycle quickly among many that rest.


# %%
#| exporti
def _ages(events: Events, divisions: Ints) -> tuple[Floats, Floats]:
    """For each detection, the frames since the last of these divisions in its line and until the next; or inf."""
    frames, (sources, targets) = events.cells.frames, events.assignment.edges.T
    since, until = np.full((2, len(frames)), np.inf)
    is_mother = np.isin(sources, divisions[:, 0])
    by_frame = list(rows_by_frame(frames[sources]).values())
    for edges in by_frame:
        earlier = np.where(is_mother[edges], 0, since[sources[edges]])
        since[targets[edges]] = earlier + frames[targets[edges]] - frames[sources[edges]]
    divides = np.isin(targets, divisions[:, 0])
    for edges in reversed(by_frame):
        later = np.where(divides[edges], 0, until[targets[edges]])
        np.minimum.at(until, sources[edges], later + frames[targets[edges]] - frames[sources[edges]])
    return since, until


def shortest_cycle(events: Events) -> float:
    """In frames."""
    return float(min(np.log(2) / events.rates.divide / 5, 7))


# %% [markdown]
# Of two divisions that come too close, the cheaper one is believed. Any other division that near to it, earlier or later in its line, then pays a fine, and the
# [linker](08_linker.ipynb) chooses again around it.


# %%
#| exporti
def refractory_fines(events: Events) -> Floats:
    """For each event, given the divisions of `events.assignment`."""
    forks, limit = events[events.is_division], shortest_cycle(events)
    divisions = events.assignment.rows[events.assignment.is_division]
    cheapest = np.full(len(events.cells), np.inf)
    np.minimum.at(cheapest, forks.rows[:, 0], forks.net_costs)
    parent, frames = np.full(len(events.cells), -1), events.cells.frames
    parent[events.assignment.edges[:, 1]] = events.assignment.edges[:, 0]
    mothers, believed = divisions[:, 0], np.isin(np.arange(len(frames)), divisions[:, 0])
    ancestors = parent[mothers]
    while (near := (ancestors >= 0) & (frames[mothers] - frames[ancestors] < limit)).any():
        mothers, ancestors = mothers[near], ancestors[near]
        dearer = np.where(cheapest[mothers] < cheapest[ancestors], ancestors, mothers)
        believed[dearer[np.isin(ancestors, divisions[:, 0])]] = False
        ancestors = parent[ancestors]
    too_soon = (np.minimum(*_ages(events, divisions[believed[divisions[:, 0]]])) < limit) & ~believed
    return np.asarray(_FINE * (events.is_division & too_soon[events.rows[:, 0]]))


# %% [markdown]
# **Real** masks of mouse skin (Yamamoto et al. 2022), whose cells touch and jostle. The plot shows what size alone adds to the cost of each candidate
# division: it favours those that are true.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.blobs import detect_blobs
from cellmri.cells.detections import detect_labels
from cellmri.cells.formats import read_lineage
from cellmri.cells.linking.drift import mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.linking.events import candidate_events
from cellmri.cells.linking.learned_costs import match_detections
from cellmri.cells.movies import open_movie
from cellmri.cells.simulate import Simulation, simulate_video

if folder := find_dataset("epidermis"):
    found = detect_labels(open_movie(folder / "masks.tif", (1, 1, 1), axes="tyx"))
    truth = read_lineage(folder / "truth.csv")
else:
    movie, truth = simulate_video(Simulation(shape=(20, 1, 200, 200)), np.random.default_rng(0))
    found = detect_blobs(movie)
cells = neighbourhood_of(found)
events = candidate_events(cells, mutual_nearest_neighbours(cells), max_gap=0, neighbours=4, divide=True, counted=False)
change = (with_appearance(events).costs - events.costs)[events.is_division]
match = match_detections(found, truth, 2)[events.rows[events.is_division]]
true = (match >= 0).all(axis=1) & (truth.parents[match[:, 1:]] == match[:, :1]).all(axis=1)
assert change[true].mean() < change[~true].mean() - 0.5

with figure(size=(5.5, 2.8)) as (drawn, axes):
    axes.hist([change[true], change[~true]], 25, density=True, label=["true divisions", "other candidates"])
    axes.set(xlabel="change of cost (nats)", ylabel="density")
    axes.legend()
drawn
