# %% [markdown]
# # What a policy may look at
#
# A *policy* is a small fitted step that edits a finished lineage. It must decide without truth, from what will also be there on the day it is deployed:
# the lineage, the tracker's candidates, and perhaps a Center model. This notebook measures what both policies want to know about a node.
#
# Distances are taken in the frame of the tissue, with drift removed, and in units of the local spacing of cells. So a policy fitted on large
# early cells still makes sense among small late ones.

# %%
#| default_exp cells.proposals.features

# %%
#| exporti
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage
from cellmri.cells.linking.drift import Neighbourhood, neighbourhood_of
from cellmri.cells.repair.edits import Center, link_probabilities, rows_in, spans
from cellmri.cells.repair.steps import RelinkSettings, motion_residuals, only_children

LONGEST = 5  # Beyond this many nodes, a longer track is no better evidence.


# %%
#| exporti
def _run_lengths(step: Ints) -> Ints:
    """How many nodes, up to LONGEST, lie on the way from each node along `step`, which is -1 at the end."""
    step, reached, lengths = np.append(step, -1), np.arange(len(step)), np.zeros(len(step), dtype=np.int64)
    for _ in range(LONGEST):
        lengths += reached >= 0
        reached = step[reached]
    return lengths


# %% [markdown]
# Each measure is computed for all nodes at once, and only if a policy asks for it.
#
# | Measure | The question that it answers |
# |---|---|
# | `past`, `future` | Is this a settled track, or a flicker that may be a false detection? |
# | `density`, `time` | Is it crowded here, and how far into the movie are we? |
# | `detected` | How sure was the detector? A rank, since detectors differ in their scales. |
# | `probability` | What did the tracker itself think of this link? |
# | `distance`, `residual` | How far is the step, and how far from where the cell was heading? |


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Surroundings:
    """A lineage of at least one node, with the evidence that came with it."""

    lineage: Lineage
    candidates: Lineage | None = None
    center: Center | None = None

    @cached_property
    def scene(self) -> Neighbourhood:
        return neighbourhood_of(Detections.from_arrays(self.lineage.frames, self.lineage.positions))

    @cached_property
    def child(self) -> Ints:
        return only_children(self.lineage)

    @cached_property
    def future(self) -> Ints:
        """Nodes from here to the end of the track. A track that forks, or lasts to the last frame, counts as long."""
        ends_well = (self.lineage.child_counts > 1) | (self.lineage.frames == self.lineage.frames.max())
        return _run_lengths(np.where(ends_well, np.arange(len(self.lineage)), self.child))

    @cached_property
    def past(self) -> Ints:
        return _run_lengths(self.lineage.parents)

    @cached_property
    def density(self) -> Floats:
        """The log of how crowded each node's neighbourhood is, against the video's median."""
        return np.asarray(np.log(np.median(self.scene.spacing) / self.scene.spacing))

    @cached_property
    def time(self) -> Floats:
        frames = self.lineage.frames
        return np.asarray((frames - frames.min()) / max(1, np.ptp(frames)))

    @cached_property
    def detected(self) -> Floats:
        """The rank of each node's detection score, from 0 to 1; 0 for a node that was never detected."""
        source = self.lineage if self.candidates is None else self.candidates
        scores = np.nan_to_num(source.node_data.get("score", np.zeros(len(source))))
        ranks = np.searchsorted(np.sort(scores), scores, side="right") / len(scores)
        return np.append(ranks, 0.0)[rows_in(source.ids, self.lineage.ids)]

    def nearest(self, rows: Ints, frames: int, count: int, reach: float) -> Ints:
        """(row, neighbour) for the `count` nearest nodes `frames` later (or earlier), within `reach` spacings."""
        found, distances = self.scene.index.nearest(self.lineage.frames[rows] + frames, self.scene.places[rows], count)
        near, place = np.nonzero(distances <= reach * self.scene.spacing[rows, None])
        return np.column_stack([rows[near], found[near, place]])

    def probability(self, pairs: Ints) -> Floats:
        return link_probabilities(self.lineage, pairs, self.candidates)

    def distance(self, pairs: Ints) -> Floats:
        return spans(self._steadied, pairs) / self.scene.spacing[pairs[:, 0]]

    def residual(self, pairs: Ints) -> Floats:
        """From where each source was heading."""
        residuals = motion_residuals(self._steadied, pairs, self.lineage.parents, RelinkSettings.momentum)
        return residuals / self.scene.spacing[pairs[:, 0]]

    @cached_property
    def _steadied(self) -> Lineage:
        return replace(self.lineage, positions=self.scene.places)


# %% [markdown]
# Two cells 18 µm apart. The first lasts to the end of the movie, so its future counts as long everywhere; the second vanishes after two frames.

# %%
from cellmri.cells.lineage import sketch

around = Surroundings(sketch("0:0 1:2 2:4 3:6", "0:20 1:20"))
assert around.past.tolist() == [1, 2, 3, 4, 1, 2] and around.future.tolist() == [5, 5, 5, 5, 2, 1]
assert around.nearest(np.array([0]), frames=1, count=2, reach=0.5).tolist() == [[0, 1]]
assert np.allclose(around.distance(np.array([[1, 2]])), 2 / 18) and np.allclose(
    around.residual(np.array([[1, 2]])), 1 / 18
)

# %% [markdown]
# ## Scoring proposals
#
# A policy has tens or hundreds of labelled cases to learn from, and must be stored as plain numbers. So its scorer is modest: a quadratic in
# the standardised features $z$,
#
# $$h(z) = w_0 + \sum_a w_a z_a + \sum_{a \le b} w_{ab}\,z_a z_b$$
#
# with the products shrunk harder than the rest, so that with few cases it is nearly linear. There are two ways to fit it.

# %%
#| exporti
Loss = Callable[[Floats], tuple[float, Floats]]  # From scores to a loss and its slope at each score.


# %%
#| exporti
@dataclass(frozen=True)
class Scorer:
    features: tuple[str, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    weights: tuple[float, ...] = ()

    def terms(self, table: pd.DataFrame) -> Floats:
        """Features are clipped, so that a parabola is never followed far beyond the data."""
        z = ((table[list(self.features)].to_numpy(dtype=float) - self.centres) / self.spreads).clip(-4, 4)
        first, second = np.triu_indices(len(self.features))
        return np.column_stack([np.ones(len(z)), z, z[:, first] * z[:, second]])

    def __call__(self, table: pd.DataFrame) -> Floats:
        return np.asarray(self.terms(table) @ np.array(self.weights))


def _fit(table: pd.DataFrame, loss: Loss) -> Scorer:
    spreads = table.std(ddof=0)
    scorer = Scorer(tuple(table.columns), tuple(table.mean()), tuple(spreads.where(spreads > 1e-9, 1.0)))
    terms = scorer.terms(table)
    shrinkage = np.where(np.arange(terms.shape[1]) <= len(scorer.features), 0.3, 10.0)

    def objective(weights: Floats) -> tuple[float, Floats]:
        value, slopes = loss(terms @ weights)
        return value + float(shrinkage @ weights**2) / 2, slopes @ terms + shrinkage * weights

    best = minimize(objective, np.zeros(len(shrinkage)), jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return replace(scorer, weights=tuple(best.x.tolist()))


# %% [markdown]
# ### Is this event real?
#
# For a proposed division, $P(y = 1 \mid z) = \sigma(h(z))$, fitted by the logistic loss.


# %%
#| exporti
def fit_classifier(table: pd.DataFrame, true: Flags) -> Scorer:
    def loss(scores: Floats) -> tuple[float, Floats]:
        return float(np.logaddexp(0, scores).sum() - scores[true].sum()), expit(scores) - true

    return _fit(table, loss)


# %% [markdown]
# ### Which of these is the one?
#
# For a source $i$ and its group $G_i$ of possible targets, only the order within the group matters. A mother has two right answers, and either will do:
#
# $$\mathcal L_i = \log \sum_{j \in G_i} e^{s_{ij}} - \log \sum_{j \in G_i,\; y_{ij} = 1} e^{s_{ij}}$$


# %%
#| exporti
def fit_ranker(table: pd.DataFrame, true: Flags, groups: Ints) -> Scorer:
    """`groups` counts up from 0, and each has a true row."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))

    def loss(scores: Floats) -> tuple[float, Floats]:
        right = np.where(true, scores, -np.inf)
        of_all, of_right = np.logaddexp.reduceat(scores, starts), np.logaddexp.reduceat(right, starts)
        return float((of_all - of_right).sum()), np.exp(scores - of_all[groups]) - np.exp(right - of_right[groups])

    return _fit(table, loss)


# %% [markdown]
# Sisters are neither very close nor very far apart, which no straight line could learn. And the ranker learns to prefer the nearest of three.

# %%
rng = np.random.default_rng(0)
cases = pd.DataFrame({"distance": rng.uniform(0, 2, 600)})
sisters = fit_classifier(cases, (cases["distance"] - 1).abs().to_numpy() < 0.3)
assert (sisters(pd.DataFrame({"distance": [0.2, 1.0, 1.8]})) > 0).tolist() == [False, True, False]

groups = np.arange(600) // 3
nearest = (cases["distance"] == cases["distance"].groupby(groups).transform("min")).to_numpy()
assert (np.diff(fit_ranker(cases, nearest, groups)(pd.DataFrame({"distance": [0.2, 0.8, 1.4]}))) < 0).all()

# %%
from cellmri.base.figures import figure

distances = pd.DataFrame({"distance": np.linspace(0, 2, 50)})
with figure(size=(4.5, 2.4)) as (drawn, axes):
    axes.plot(distances["distance"], sisters(distances))
    axes.set(xlabel="distance between sisters (cell spacings)", ylabel="fitted log odds")
drawn
