# %% [markdown]
# # Learning costs from annotations
#
# The unfitted costs know only geometry. Annotations can teach more: that a cell which has just divided will not divide again, that
# neighbours divide together, that a detection right beside another is probably the same cell seen twice. So each event gets a few named
# *features*, and its cost a linear correction:
#
# $$c'_e = c_e + \theta^\top \phi(e)$$
#
# All features are ratios, so weights fitted on one specimen mean the same on another, and $\theta = 0$ is the unfitted tracker.

# %%
#| default_exp cells.linking.learned_costs

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from cellmri.base.workers import map_tasks
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.linking.events import Events, division_geometry
from cellmri.cells.linking.linker import LinkSettings, cheapest
from cellmri.cells.linking.masks import mask_features
from cellmri.cells.linking.motion_model import neighbourly
from cellmri.cells.linking.solver import constraint_matrix, touching
from cellmri.cells.matching.nodes import match_nodes

Features = dict[str, Floats]

# %% [markdown]
# ## Context
#
# Some features look beyond the event, at the assignment that the costs were estimated from. For each detection we count the frames since its
# track's last division and until its next, and turn them into a *recency* that is 1 right at a division and fades over a few frames.


# %%
#| exporti
def _recency(events: Events) -> tuple[Floats, Floats]:
    """How recently each detection's cell was born, and how soon it will divide."""
    cells, assignment = events.cells, events.assignment
    born, dividing = np.zeros(len(cells)), np.zeros(len(cells))
    born[assignment.rows[assignment.is_division, 1:]], dividing[assignment.rows[assignment.is_division, 0]] = 1, 1
    sources, targets, _ = assignment.rows[assignment.is_link].T
    by_frame = list(rows_by_frame(cells.frames[sources]).values())
    for links in by_frame:
        born[targets[links]] = 0.85 * born[sources[links]]
    for links in reversed(by_frame):
        dividing[sources[links]] = 0.85 * dividing[targets[links]]
    return born, dividing


def _around(events: Events, values: Floats) -> Floats:
    return neighbourly(values[:, None], np.ones(len(values)), events.cells.neighbours)[:, 0]


def _next_steps(events: Events) -> Floats:
    sources, targets = events.assignment.steps(events.cells.frames)
    steps = np.zeros_like(events.cells.places)
    steps[sources] = events.cells.places[targets] - events.cells.places[sources] - events.motion.flow[sources]
    return steps


# %% [markdown]
# ## The features
#
# Each kind of event has a `bias`, and its own `cost`, which lets the fit trust the geometry more or less than it trusts itself.


# %%
#| exporti
def _of_links(links: Events, born: Floats, dividing: Floats) -> Features:
    cells, (sources, targets, _) = links.cells, links.rows.T
    missed = cells.frames[targets] - cells.frames[sources] - 1
    residuals = (cells.places[targets] - links.forecast[sources, missed]) / links.motion.scales
    stride = np.log1p(np.square(residuals).sum(axis=1) / 4)
    unrest = _around(links, np.log1p(np.square(_next_steps(links) / links.motion.scales).sum(axis=1) / 4))
    return {
        "missed": missed.astype(float),
        "gap": (missed > 0).astype(float),
        "stride of a large cell": stride * np.log(cells.spacing / np.median(cells.spacing))[sources],
        "stride of a newborn": stride * born[sources] ** 4,
        "stride before dividing": stride * dividing[targets] ** 4,
        "stride amid unrest": stride * (unrest - unrest.mean())[sources],
        "change of score": np.abs(cells.normal_scores[targets] - cells.normal_scores[sources]),
    }


# %% [markdown]
# A real division leaves two sisters about a usual distance apart, on either side of their mother, and still parting. Neighbours tend to divide
# together, and a newborn cell seldom divides. Each of these is a feature, as is a low score or a crowded place for a detection that may be false.


# %%
#| exporti
def _of_divisions(forks: Events, born: Floats, dividing: Floats) -> Features:
    cells, (mothers, first, second) = forks.cells, forks.rows.T
    midpoints, sisters, missed = division_geometry(forks.rows, forks)
    usual, steps = forks.divisions.sisters[mothers], _next_steps(forks)
    apart = np.linalg.norm(sisters, axis=1).clip(usual / 20)
    axis = sisters / apart[:, None]
    return {
        "a daughter missed": (missed.sum(axis=1) == 1).astype(float),
        "mother missed": (missed.sum(axis=1) == 2).astype(float),
        "sisters apart": np.log(apart / usual).clip(-1, 1) * 2,
        "uneven halves": np.abs((midpoints * axis).sum(axis=1)) / apart * 4,
        "sisters parting": np.tanh(
            ((steps[second] - steps[first]) * axis).sum(axis=1) / forks.motion.scales.mean() / 3
        ),
        "mother newborn": born[mothers] * 2,
        "daughter about to divide": np.maximum(dividing[first], dividing[second]) * 2,
        "neighbours dividing": _around(forks, np.maximum(born, dividing) ** 2)[mothers] * 4,
        "score of mother": cells.normal_scores[mothers],
        "score of fainter daughter": np.minimum(cells.normal_scores[first], cells.normal_scores[second]),
    }


def _of_false(false: Events, born: Floats, dividing: Floats) -> Features:
    cells, rows = false.cells, false.rows[:, 0]
    nearest = cells.neighbours[rows, 0]
    room = np.linalg.norm(cells.places[nearest] - cells.places[rows], axis=1) / cells.spacing[rows]
    return {
        "score": cells.normal_scores[rows],
        "low score": np.maximum(-cells.normal_scores[rows] - 1, 0),
        "crowded": np.where(nearest < 0, 0, np.maximum(0.7 - room, 0) * 3),
    }


def _described(events: Events) -> Iterator[tuple[str, Flags, Floats]]:
    """Each feature's name, the events of its kind, and its values for those."""
    context = _recency(events)
    kinds = {
        "link": (events.is_link, _of_links),
        "division": (events.is_division, _of_divisions),
        "false": (events.is_false, _of_false),
    }
    for kind, (rows, describe) in kinds.items():
        common = {"bias": np.ones(rows.sum()), "cost": events.costs[rows] / 4}
        common |= {} if kind == "false" else mask_features(events[rows])
        for name, values in (common | describe(events[rows], *context)).items():
            yield f"{kind}: {name}", rows, values


def event_features(events: Events) -> Features:
    """Each feature for every event, zero for the events of other kinds."""
    features = {}
    for name, rows, values in _described(events):
        features[name] = np.zeros(len(rows))
        features[name][rows] = values
    return features


# %% [markdown]
# Appearing and ending have no rows, so they get one weight each, on their own cost. A network's logits join in as `extra` features, under any other name.


# %%
#| exporti
def net_features(events: Events, extra: Mapping[str, Floats]) -> Features:
    """The derivative of each event's net cost by each weight."""
    nothing = np.zeros(len(events.cells))
    unexplained = {
        "appear: cost": -events.relieved(events.appear / 4, nothing),
        "end: cost": -events.relieved(nothing, events.end / 4),
    }
    return event_features(events) | unexplained | dict(extra)


def corrected(events: Events, weights: Mapping[str, float], extra: Mapping[str, Floats] | None = None) -> Events:
    if not weights:
        return events
    change = np.zeros(len(events.costs))
    for name, rows, values in _described(events):  # Not all features at once, which would double the memory.
        change[rows] += weights.get(name, 0.0) * values
    costs = events.costs + sum((weights.get(name, 0.0) * values for name, values in (extra or {}).items()), change)
    appear, end = (1 + weights.get(f"{name}: cost", 0.0) / 4 for name in ("appear", "end"))
    return replace(events, costs=costs, appear=appear * events.appear, end=end * events.end)


# %% [markdown]
# The fit works with the derivatives and the tracker with `corrected`, so the two must agree. Here they are on the **real** worm's events.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.cells.formats import read_lineage
from cellmri.cells.linking.linker import event_costs
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("worm")
truth = read_lineage(folder / "truth.csv") if folder else simulate_video(Simulation(), np.random.default_rng(0))[1]
events, rng = (
    event_costs(Detections.from_arrays(truth.frames, truth.positions), LinkSettings()),
    np.random.default_rng(0),
)
slopes = net_features(events, {})
weights = {name: rng.normal() for name in slopes}
assert np.allclose(
    corrected(events, weights).net_costs, events.net_costs + sum(weights[name] * slopes[name] for name in slopes)
)
list(slopes)

# %% [markdown]
# ## Fitting the costs to annotations
#
# An event is never right or wrong by its own cost, only by that of its competitors. So we do not classify events. We compare two whole
# assignments: the cheapest when mistakes cost a little more, and the cheapest when they cost a little less. Where they
# differ, they differ in small separate patches, and each patch is one *contrast*: a right explanation against a plausible wrong one. If
# costs are negative log odds, the right one wins with probability
#
# $$\sigma\big(c'(\text{wrong}) - c'(\text{right})\big)$$
#
# which is a logistic regression in the weights. Cells that nobody annotated are explained alike in both assignments and cancel out, so sparse
# truth needs no special treatment. So do mistakes that no small change of costs could mend.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """How event costs are fitted to annotations."""

    rounds: Annotated[int, Field(ge=0)] = 2  # Of finding mistakes and refitting. With 0 the costs stay unfitted.
    strength: Annotated[float, Field(gt=0)] = 2.0  # Of the pull of each weight toward its prior.
    temptation: Annotated[float, Field(ge=0)] = 1.0  # The surcharge, or the discount, on a mistake, in nats.


# %% [markdown]
# ## What truth says about an event
#
# Detections are matched to truth more strictly than the score matches them: within 0.4 of the usual distance between cells. With a longer reach, a
# cell that the detector missed is matched to its neighbour, and the fit is taught to jump there and back.
#
# A detection's true origin is its nearest ancestor that was detected, so a link across a missed cell can be right. An event's *loss* is -1 for each right
# edge, those that fill a gap included, and +1 for each that truth contradicts. A division counts once more, being rare and scored apart.


# %%
#| exporti
def match_detections(detections: Detections, truth: Lineage, reach_um: float) -> Ints:
    """The row of truth that each detection stands for, or -1."""
    alone = Lineage(
        np.arange(len(detections)), detections.frames, detections.positions, np.zeros((0, 2), dtype=np.int64)
    )
    return match_nodes(alone, truth, reach_um)


def _true_origins(match: Ints, truth: Lineage) -> Ints:
    detection, above = np.full(len(truth) + 1, -1), np.full(len(truth) + 1, -1)  # The extra entry is for row -1.
    detection[match[match >= 0]] = np.flatnonzero(match >= 0)
    for rows in rows_by_frame(truth.frames).values():
        parents = truth.parents[rows]
        above[rows] = np.where(detection[parents] >= 0, detection[parents], above[parents])
    return above[match]


def event_losses(events: Events, truth: Lineage, reach_um: float, dense: bool) -> Floats:
    cells = events.cells
    match = match_detections(cells.detections, truth, min(reach_um, 0.4 * float(np.median(cells.spacing))))
    origin, (sources, first, second) = _true_origins(match, truth), events.rows.T
    heirs = np.bincount(origin[origin >= 0], minlength=len(origin))

    def edge_losses(targets: Ints) -> Floats:
        judged = dense | (origin[targets] >= 0) | (heirs[sources] > 0)
        return np.where(
            targets < 0,
            0.0,
            np.where(origin[targets] == sources, cells.frames[sources] - cells.frames[targets], judged),
        )

    edges = edge_losses(first), edge_losses(second)
    fork = np.where(np.maximum(*edges) < 0, -1.0, np.maximum(*edges) > 0) * events.is_division
    return np.asarray(edges[0] + edges[1] + fork + 0.1 * events.is_false * (match[sources] >= 0))


# %% [markdown]
# ## Training examples
#
# Only the events near annotations can take part in a contrast. The rest are fixed as the right assignment has them and then forgotten, so that a
# sparsely annotated video takes little memory, and little time to solve again.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class TrainingExample:
    """The events of one video that truth bears on, with their features (a column for each name) and losses."""

    events: Events
    names: tuple[str, ...]
    features: NDArray[np.float32]
    losses: Floats


def training_example(
    events: Events,
    losses: Floats,
    settings: LinkSettings,
    extra: Mapping[str, Floats] | None = None,
    prior: Mapping[str, float] | None = None,
) -> TrainingExample:
    """`extra` holds further features of the events, and `prior` the weights that some features start from."""
    features, usage = net_features(events, extra or {}), constraint_matrix(events.constraints, 2 * len(events.cells))
    expected = sum(weight * features[name] for name, weight in (prior or {}).items())
    right = cheapest(events, settings, 30 * losses + expected, rough=True)
    near = touching(usage, touching(usage, losses != 0))
    near &= ~touching(usage, right & ~near)
    columns = np.column_stack([values[near].astype(np.float32) for values in features.values()])
    return TrainingExample(events[near], tuple(features), columns, losses[near])


def _contrasts(weights: Floats, settings: LinkSettings, temptation: float, example: TrainingExample) -> Floats:
    """A row for each patch: wrong minus right, in unfitted cost and then in each feature."""
    events = example.events
    right, wrong = (
        cheapest(events, settings, example.features @ weights + nats * example.losses, rough=True)
        for nats in (temptation, -temptation)
    )
    differing = np.flatnonzero(wrong != right)
    usage = constraint_matrix(events.constraints[differing], 2 * len(events.cells))
    count, patch = connected_components(usage.T @ usage, directed=False)
    signs = csr_array((np.where(wrong[differing], 1.0, -1.0), (patch, differing)), shape=(count, len(wrong)))
    contrasts = np.column_stack([signs @ events.net_costs, signs @ example.features])
    return np.asarray(contrasts[signs @ example.losses > 0])


# %% [markdown]
# ## The regression
#
# Some contrasts cannot be won: the annotation slipped, or a false detection happened to stand where a cell was missed. A floor of 1%
# under each probability keeps those from dragging the weights about. New weights make new mistakes, so we look again and refit on all
# contrasts so far.
#
# Contrasts are picked for being hard, and a few dozen of them give a skewed view that can make the tracker worse. So below two hundred,
# the prior pulls up to five times harder. Close calls are also best explained by shrinking every cost to nothing, so the cost of links keeps its scale.
# Last, each round goes toward the fitted weights only as far as the annotated events are really tracked better for it, which may be not at all.


# %%
#| exporti
def _regress(contrasts: Floats, prior: Floats, strength: float, held: Sequence[bool]) -> Floats:
    def loss(weights: Floats) -> tuple[float, Floats]:
        wins = expit(contrasts[:, 0] + contrasts[:, 1:] @ weights)
        slope = -(wins * (1 - wins) / (wins + 0.01)) @ contrasts[:, 1:] + strength * (weights - prior)
        return -np.log(wins + 0.01).sum() + strength / 2 * np.square(weights - prior).sum(), slope

    bounds = [(weight, weight) if hold else (None, None) for weight, hold in zip(prior, held, strict=True)]
    return np.asarray(minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x)


def _loss(examples: Sequence[TrainingExample], link: LinkSettings, weights: Floats) -> float:
    return float(sum(one.losses @ cheapest(one.events, link, one.features @ weights, rough=True) for one in examples))


def _widened(example: TrainingExample, names: tuple[str, ...]) -> TrainingExample:
    columns = [example.names.index(name) if name in example.names else -1 for name in names]
    return replace(example, names=names, features=np.pad(example.features, ((0, 0), (0, 1)))[:, columns])


def fit_costs(
    examples: Sequence[TrainingExample],
    link: LinkSettings,
    settings: FitSettings,
    prior: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """A weight for each feature."""
    if not examples:
        return dict(prior or {})
    names = max((one.names for one in examples), key=len)  # Videos of masks have more features than tables have.
    examples = [one if one.names == names else _widened(one, names) for one in examples]
    weights = start = np.array([(prior or {}).get(name, 0.0) for name in names])
    contrasts: list[Floats] = []
    for _ in range(settings.rounds):
        contrasts += map_tasks(partial(_contrasts, weights, link, settings.temptation), examples, "Fitting costs")
        found = np.concatenate(contrasts)
        strength = settings.strength * np.clip(200 / (len(found) + 1), 1, 5)
        step = _regress(found, start, strength, [name == "link: cost" for name in names]) - weights
        weights = min((weights + share * step for share in (0, 0.5, 1)), key=partial(_loss, examples, link))
    return dict(zip(names, weights.tolist(), strict=True))


# %% [markdown]
# Here is a simulated movie that geometry alone gets wrong: the cells jostle and swap places. But each keeps its brightness. Annotating a third of
# them teaches the tracker to use that.

# %%
from cellmri.cells.linking.linker import as_lineage, choose
from cellmri.cells.metric import score_lineages

rng, link = np.random.default_rng(0), LinkSettings(divisions=False, max_gap=0, rounds=1)


def jostling(cells=90, frames=10):
    places = (rng.uniform(0, 100, (cells, 2)) + rng.normal(0, 2.2, (frames, cells, 2)).cumsum(axis=0)).reshape(-1, 2)
    times, ids = np.repeat(range(frames), cells), np.arange(cells * frames)
    truth = Lineage.from_ids(ids, times, places, np.column_stack([ids[:-cells], ids[cells:]]))
    return event_costs(Detections.from_arrays(times, places, ids % cells), link), truth


events, truth = jostling()
sparse = truth.keep_nodes(truth.ids % 3 == 0)
losses = event_losses(events, sparse, reach_um=0.1, dense=False)
weights = fit_costs([training_example(events, losses, link)], link, FitSettings())

events, truth = jostling()
before, after = (
    score_lineages(as_lineage(choose(costed, link)), truth, 0.1) for costed in (events, corrected(events, weights))
)
assert weights["link: change of score"] > 1 and after.edge_jaccard > before.edge_jaccard + 0.1
print(f"Edge Jaccard on a new simulated movie: {before.edge_jaccard:.2f} unfitted, {after.edge_jaccard:.2f} fitted")

# %%
from cellmri.cells.plots import plot_weights

plot_weights({name: weight for name, weight in weights.items() if name.startswith("link")})
