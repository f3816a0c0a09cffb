# %% [markdown]
# # Proposing edits
#
# An *operator* lists the edits that might mend a lineage, with features for each, and later selects among them by their scores. Two are built in, edge
# replacement and division recovery, and you can write your own.
#
# ## Replacing edges
#
# Rebuilding every link could break as much as it mends. This policy may do one thing only: move the far end of an existing link to another
# node in the same frame. It cannot add a node, make a division, take a target that already has a parent, or use the target that another
# replacement has just set free.

# %%
#| default_exp cells.proposals.operators

# %%
#| exporti
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit

from cellmri.base.errors import InputError, first_few
from cellmri.base.plugins import call_with, frozen_name, named_function
from cellmri.base.settings import Positive, Weight
from cellmri.cells.lineage import Floats, Ints
from cellmri.cells.linking.anchor_ilp import sibling_pairs
from cellmri.cells.proposals.features import LONGEST, Scorer, Surroundings, fit_classifier, fit_ranker
from cellmri.cells.repair.edits import cell_spacing_um, lengths
from cellmri.cells.repair.pipeline import STOCK_SPACING_UM, scaled
from cellmri.cells.repair.steps import RelinkSettings, motion_costs

Neighbours = Annotated[int, Field(ge=1, le=20)]
Thresholds = dict[str, float]
_FEATURES = [
    *("probability", "distance", "residual", "rank", "group_size", "source_children", "target_parents"),
    *("source_density", "target_density", "time", "is_current", "target_future", "target_detected"),
]

# %% [markdown]
# ### Groups
#
# A source's group is its current target and the nearest nodes in the next frame. The claims on targets are *frozen* as the tracker left them,
# so only groups with an unclaimed target have anything to decide, and only those are listed.
#
# Each row also has an *anchor penalty*: how much worse the motion relink thinks it is than the current link, $\Delta A = \max(0,\, c_{ij} -
# c_{ia})$, in µm for cells of the stock size.


# %%
#| exporti
def _groups(around: Surroundings, neighbours: int, reach: float) -> Ints:
    lineage, child = around.lineage, around.child
    movable = (child >= 0) & (lineage.parent_counts[child] == 1) & (lineage.frames[child] == lineage.frames + 1)
    near = around.nearest(np.flatnonzero(movable), 1, neighbours, reach)
    sources = np.unique(near[lineage.parent_counts[near[:, 1]] == 0, 0])
    current = np.column_stack([sources, child[sources]])
    return np.unique(np.concatenate([current, near[np.isin(near[:, 0], sources)]]), axis=0)


def _anchor_penalties(around: Surroundings, pairs: Ints) -> Floats:
    lineage, current = around.lineage, np.column_stack([pairs[:, 0], around.child[pairs[:, 0]]])
    scale = (cell_spacing_um(lineage) or STOCK_SPACING_UM) / STOCK_SPACING_UM
    new, old = (
        motion_costs(lineage, links, lineage.parents, around.probability(links), scaled(RelinkSettings(), scale))
        for links in (pairs, current)
    )
    return np.maximum(0, new - old) / scale


# %% [markdown]
# ### The policy
#
# The ranker's favourite replaces the current target if it is unclaimed, leads by a margin $\Delta s = s_{ir} - s_{ia}$, and does not cost too
# much of an anchor penalty. Calibration picks that margin and that penalty. If two sources want one target, the larger margin has it.


# %%
#| exporti
@dataclass(frozen=True)
class EdgeReplacement:
    """Which targets are on offer (`reach` is in cell spacings), and the thresholds that calibration may choose from."""

    neighbours: Neighbours = 4
    reach: Positive = 1.5
    margins: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0, 4.0)
    penalties: tuple[float, ...] = (1.0, 2.0, 4.0, 8.0, 16.0)

    def propose(self, around: Surroundings) -> pd.DataFrame:
        """A `redirect` edit for each row of each group, with its features."""
        pairs, lineage = _groups(around, self.neighbours, self.reach), around.lineage
        sources, targets = pairs.T
        residuals = pd.Series(around.residual(pairs))
        columns = {
            "kind": "redirect",
            "source": lineage.ids[sources],
            "target": lineage.ids[targets],
            "other": lineage.ids[around.child[sources]],
            "anchor_penalty": _anchor_penalties(around, pairs),
            "probability": around.probability(pairs),
            "distance": around.distance(pairs),
            "residual": residuals,
            "rank": residuals.round(9).groupby(sources).rank(method="min"),
            "group_size": np.bincount(sources)[sources],
            "source_children": lineage.child_counts[sources],
            "target_parents": lineage.parent_counts[targets],
            "source_density": around.density[sources],
            "target_density": around.density[targets],
            "time": around.time[sources],
            "is_current": targets == around.child[sources],
            "target_future": around.future[targets],
            "target_detected": around.detected[targets],
        }
        return pd.DataFrame(columns)

    def fit(self, deltas: pd.DataFrame) -> Scorer | None:
        """From the groups in which truth names a right answer; None if there is none."""
        known = deltas[deltas.groupby(["video", "source"])["true_edge"].transform("any").astype(bool)]
        groups = known.groupby(["video", "source"], sort=False).ngroup().to_numpy()
        return fit_ranker(known[_FEATURES], known["true_edge"].to_numpy(), groups) if len(known) else None

    def grid(self) -> list[Thresholds]:
        """Most cautious first."""
        choices = product(sorted(self.margins, reverse=True), sorted(self.penalties))
        return [{"min_margin": margin, "max_penalty": penalty} for margin, penalty in choices]

    def select(self, proposals: pd.DataFrame, scores: Floats, thresholds: Thresholds) -> Ints:
        """The positions of the rows to carry out, surest first."""
        sources, targets = proposals["source"].to_numpy(), proposals["target"].to_numpy()
        group = np.unique(sources, return_inverse=True)[1]
        margins = scores - np.bincount(group, scores * proposals["is_current"].to_numpy())[group]
        ranked = np.argsort(-margins, kind="stable")
        favourites = ranked[np.sort(np.unique(sources[ranked], return_index=True)[1])]
        allowed = (proposals["target_parents"].to_numpy() == 0) & (margins >= thresholds["min_margin"])
        allowed &= proposals["anchor_penalty"].to_numpy() <= thresholds["max_penalty"]
        wanted: Ints = favourites[allowed[favourites]]
        return wanted[np.sort(np.unique(targets[wanted], return_index=True)[1])]


# %% [markdown]
# The cell at 20 is linked to the one at 28, though a free node at 21 is nearer. The cell at 31 would then like to have the one at 28, but
# that claim is frozen.

# %%
from cellmri.cells.lineage import sketch

policy = EdgeReplacement()
proposals = policy.propose(Surroundings(sketch("0:20 1:28", "0:31 1:38", "1:21")))
by_distance = -10 * proposals["distance"].to_numpy()
chosen = proposals.iloc[policy.select(proposals, by_distance, {"min_margin": 1, "max_penalty": 1})]
assert chosen[["source", "target", "other"]].to_numpy().tolist() == [[0, 4, 1]]
assert not len(policy.select(proposals, by_distance, {"min_margin": 10, "max_penalty": 1}))

# %% [markdown]
# ## Recovering divisions
#
# When a tracker misses a division, at least one daughter starts a track from nowhere. This policy looks behind each such start for a mother,
# and judges the three cells as one *event*. If the mother's track runs on into the other daughter, the edit is a **fork alone**. If her track
# ends, or one of the three was missed for a frame, it is a **bridge with a fork**. That adds more edges and so risks more, which is why it is
# scored and never applied by a fixed distance.

# %% [markdown]
# ### Events
#
# An event is a row (mother, first daughter, second daughter). The second never has a parent, and the first has none or is already the
# mother's only child. So no node ever gets two parents or three children.


# %%
#| exporti
def _events(around: Surroundings, neighbours: int, reach: float, bridges: bool) -> Ints:
    lineage, child = around.lineage, around.child
    starts = np.flatnonzero(lineage.parent_counts == 0)
    behind = [around.nearest(starts, -frames, neighbours, reach) for frames in ((1, 2) if bridges else (1,))]
    daughters, mothers = np.concatenate(behind).T
    runs_on = (child[mothers] >= 0) & (lineage.frames[child[mothers]] == lineage.frames[mothers] + 1)
    forks = np.column_stack([mothers, child[mothers], daughters])[runs_on]
    ended = np.flatnonzero((lineage.child_counts[mothers] == 0) & bridges)
    ended = ended[
        np.lexsort([around.distance(np.column_stack([mothers, daughters])[ended]), lineage.frames[daughters[ended]]])
    ]
    first, second = ended[sibling_pairs(mothers[ended])].T
    return np.concatenate([forks, np.column_stack([mothers[first], daughters[first], daughters[second]])])


def _bridge_places(around: Surroundings, events: Ints) -> Floats:
    """Where the cell in the frame after the mother's would be, had it been missed: with the late daughter, or still with the mother."""
    lineage, scene, (mothers, first, second) = around.lineage, around.scene, events.T
    stand_in = np.where(lineage.frames[first] - lineage.frames[mothers] == 2, mothers, second)
    places: Floats = lineage.positions[stand_in]
    places[:, scene.axes] = scene.places[stand_in] + scene.drift_at(lineage.frames[mothers] + 1)
    return places


# %% [markdown]
# ### Features
#
# For each daughter: the link probability $q$, the motion residual $r$, how long her track lasts and, given a Center model, its support $c$.
# For the three together: the distance between the sisters, how far their midpoint is from the mother, the density and the time. Center
# support is one feature among many, so it can tip a doubtful event, and cannot veto a clear one by itself. It must come from a Center model
# that was not trained on the video.


# %%
#| exporti
def _features(around: Surroundings, events: Ints, bridge_places: Floats, use_center: bool) -> dict[str, Any]:
    lineage, scene, mothers = around.lineage, around.scene, events[:, 0]
    off_centre = lengths(scene.places[events[:, 1:]].mean(axis=1) - scene.places[mothers]) / scene.spacing[mothers]
    features = {
        "sisters": around.distance(events[:, 1:]) * scene.spacing[events[:, 1]] / scene.spacing[mothers],
        "midpoint": off_centre,
        "density": around.density[mothers],
        "time": around.time[mothers],
        "mother_past": around.past[mothers],
        "mother_ends": lineage.child_counts[mothers] == 0,
        "mother_detected": around.detected[mothers],
    }
    for number in (1, 2):
        pairs, daughters = events[:, [0, number]], events[:, number]
        features |= {
            f"probability_{number}": around.probability(pairs),
            f"residual_{number}": around.residual(pairs),
            f"future_{number}": around.future[daughters],
            f"late_{number}": lineage.frames[daughters] - lineage.frames[mothers] - 1,
            f"detected_{number}": around.detected[daughters],
        }
    if use_center and around.center is not None:
        frames = np.column_stack([lineage.frames[events[:, 1:]], lineage.frames[mothers] + 1])
        places = np.concatenate([lineage.positions[events[:, 1:]], bridge_places[:, None]], axis=1)
        support = around.center(frames.ravel(), places.reshape(-1, 3)).reshape(-1, 3) if len(events) else frames
        features |= dict(zip(("center_1", "center_2", "center_bridge"), support.T, strict=True))
    return features


# %% [markdown]
# ### The policy
#
# Events are taken in order of probability, down to a threshold that calibration picks. A node takes part in one event at most, so two
# versions of one division are never both made.


# %%
#| exporti
def likeliest_disjoint(proposals: pd.DataFrame, scores: Floats, min_probability: float) -> Ints:
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[expit(scores[ranked]) >= min_probability]
    events, chosen = proposals[["source", "target", "other"]].to_numpy()[ranked].tolist(), []
    claimed: set[int] = set()
    for row, cells in zip(ranked.tolist(), events, strict=True):
        if claimed.isdisjoint(cells):
            claimed.update(cell for cell in cells if cell != -1)
            chosen.append(row)
    return np.array(chosen, dtype=np.int64)


# %%
#| exporti
@dataclass(frozen=True)
class DivisionRecovery:
    """Which events are on offer (lengths are in cell spacings), and the thresholds that calibration may choose from."""

    neighbours: Neighbours = 5
    reach: Positive = 1.5  # From the mother to a daughter that she does not have yet.
    min_sisters: Weight = 0.2
    min_track: Annotated[int, Field(ge=1, le=LONGEST)] = 2  # Nodes for which both daughters must last.
    bridges: bool = True
    use_center: bool = True  # If there is a Center model.
    probabilities: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

    def propose(self, around: Surroundings) -> pd.DataFrame:
        """A `fork` or `bridge_fork` edit for each event, with its features."""
        events = _events(around, self.neighbours, self.reach, self.bridges)
        lasting = around.future[events[:, 1:]].min(axis=1) >= self.min_track
        events = events[lasting & (around.distance(events[:, 1:]) >= self.min_sisters)]
        places, ids = _bridge_places(around, events), around.lineage.ids[events]
        features = _features(around, events, places, self.use_center)
        kinds = np.where(features["mother_ends"] | (features["late_2"] > 0), "bridge_fork", "fork")
        edits = {"kind": kinds, "source": ids[:, 0], "target": ids[:, 2], "other": ids[:, 1]}
        return pd.DataFrame(edits | dict(zip("zyx", places.T, strict=True)) | features)

    def fit(self, deltas: pd.DataFrame) -> Scorer | None:
        """From the events that truth can judge; None if it confirms none."""
        known, true = deltas[deltas["judged"]], deltas["delta_division_tp"][deltas["judged"]].to_numpy() > 0
        features = known.loc[:, "sisters" : "center_bridge" if "center_bridge" in known else "detected_2"]
        return fit_classifier(features, true) if true.any() else None

    def grid(self) -> list[Thresholds]:
        """Most cautious first."""
        return [{"min_probability": least} for least in sorted(self.probabilities, reverse=True)]

    def select(self, proposals: pd.DataFrame, scores: Floats, thresholds: Thresholds) -> Ints:
        """The positions of the rows to carry out, surest first."""
        return likeliest_disjoint(proposals, scores, thresholds["min_probability"])


# %% [markdown]
# A daughter starts at 30 in frame 2. She may come straight from the cell in frame 1, or from the one in frame 0 across a missed detection.
# Only one of those can be chosen.

# %%
policy = DivisionRecovery()
proposals = policy.propose(Surroundings(sketch("0:20 1:20 2:10 3:10", "2:30 3:30")))
assert proposals[["kind", "source"]].to_numpy().tolist() == [["fork", 1], ["bridge_fork", 0]]
assert policy.select(proposals, 2 - proposals["midpoint"].to_numpy(), {"min_probability": 0.5}).tolist() == [0]
proposals[["kind", "source", "other", "target", "sisters", "midpoint", "late_2"]]

# %% [markdown]
# ## Your own edit proposer
#
# You have an idea of where the tracker goes wrong, but not of when to act on it. Then write only the first half: a function from a lineage to
# a table of [edits](../15_repair/00_edits.ipynb), with any further columns of numbers as features. Named in `policy.steps`, it becomes a policy like ours.
# A classifier learns which of its edits mend more errors than they make, calibration picks the threshold, and the gates decide.

# %%
#| exporti
_NODES, _PLACE = ["source", "target", "other"], list("tzyx")
_FEATURE = "feature: "  # So that no name of the user's can clash with a column of ours.


# %%
#| exporti
@dataclass(frozen=True)
class OwnProposer:
    """`function` takes a lineage, and `candidates` and `center` if it has parameters of those names."""

    function: str

    @classmethod
    def named(cls, name: str) -> "OwnProposer":
        named_function(name, {}, "edit proposer")
        return cls(frozen_name(name))

    def propose(self, around: Surroundings) -> pd.DataFrame:
        function = named_function(self.function, {}, "edit proposer")
        table = call_with(function, around.lineage, candidates=around.candidates, center=around.center)
        if not isinstance(table, pd.DataFrame) or "kind" not in table:
            raise InputError(
                f"The edit proposer {self.function} must return a DataFrame with a `kind` column. Correct it."
            )
        features = (
            table.drop(columns=["kind", *_NODES, *_PLACE], errors="ignore")
            .apply(pd.to_numeric, errors="coerce")
            .astype(float)
        )
        if len(bad := features.columns[~np.isfinite(features).all()]):
            raise InputError(
                f"The edit proposer {self.function} gives {first_few(bad)}, which is not always a finite number. Correct it."
            )
        nodes = table.reindex(columns=_NODES).fillna(-1).astype(np.int64)
        places = table[[name for name in _PLACE if name in table]]
        return pd.concat([table[["kind"]], nodes, places, features.add_prefix(_FEATURE)], axis=1)

    def fit(self, deltas: pd.DataFrame) -> Scorer | None:
        known = deltas[deltas["judged"]]
        mended = (
            known["delta_edge_tp"] + known["delta_division_tp"] - known["delta_edge_fp"] - known["delta_division_fp"]
        )
        features = known[[name for name in known if name.startswith(_FEATURE)]]
        return fit_classifier(features, mended.to_numpy() > 0) if (mended > 0).any() else None

    def grid(self) -> list[Thresholds]:
        return DivisionRecovery().grid()

    def select(self, proposals: pd.DataFrame, scores: Floats, thresholds: Thresholds) -> Ints:
        """No node takes part in two edits."""
        return likeliest_disjoint(proposals, scores, thresholds["min_probability"])


# %%
import os
from pathlib import Path
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
mine, os.environ["CELLMRI_CODE"] = Path(scratch.name, "ideas.py"), scratch.name
mine.write_text("""
import numpy as np, pandas as pd

def cut_leaps(lineage):
    sources, targets = lineage.edges.T
    length = np.linalg.norm(lineage.positions[targets] - lineage.positions[sources], axis=1)
    return pd.DataFrame({"kind": "remove_edge", "source": lineage.ids[sources], "target": lineage.ids[targets], "length": length})
""")
proposals = OwnProposer.named(f"{mine}:cut_leaps").propose(Surroundings(sketch("0:0 1:1 2:30")))
assert proposals["feature: length"].tolist() == [1, 29]
proposals
