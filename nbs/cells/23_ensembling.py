# %% [markdown]
# # Blending two trackers
#
# Two seeds of one network make different mistakes. Finished lineages cannot be averaged, so we blend what comes before them, the candidates,
# and run the graph stages once on the result. The first tracker is the *anchor*, and the second has the weight $\alpha$:
#
# $$\operatorname{logit} p = (1 - \alpha)\operatorname{logit} p_A + \alpha \operatorname{logit} p_B$$

# %%
#| default_exp cells.ensembling

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cellmri.base.errors import InputError, first_few
from cellmri.base.workers import progress
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.errors.taxonomy import blamed_cells, found_edges
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, sketch
from cellmri.cells.matching.nodes import REACH_UM, match_nodes
from cellmri.cells.metric import (
    COUNTS,
    Audit,
    Rules,
    Score,
    Videos,
    audit,
    by_name,
    count_row,
    score_difference,
)
from cellmri.cells.repair.edits import cell_spacing_um, link_probabilities, unused_ids
from cellmri.cells.repair.pipeline import STOCK_SPACING_UM
from cellmri.cells.trials import FINER_UNITS, first_stage, unit_notes, video_cases
from cellmri.evidence.crossfit import cross_fit, leave_folds_out
from cellmri.evidence.folds import Round, assign_folds, role_unit
from cellmri.evidence.verdict import Verdict, judge

NEVER = 1e-4  # Probabilities are kept this far from 0 and 1.


# %%
#| exporti
@dataclass(frozen=True)
class TrackerBlend:
    """`weight` is the second tracker's. `merge` is in cell spacings, and `absent` in logits."""

    weight: float = 0.5
    gate: Literal["none", "low-margin", "consensus"] = "none"
    max_margin: float = 0.35
    merge: float = 0.4
    absent: float = 2.0


# %% [markdown]
# ## Detections
#
# Detections that match are one cell, placed at their weighted mean. A tracker's lowest score stands for its threshold. Where it has no
# detection, we know only that its logit was below that, and take it to be `absent` below. A cell is kept if its blended logit reaches the
# blended threshold, so with no weight on the second tracker, the anchor's cells come back exactly.


# %%
#| exporti
def _logits(chances: Floats) -> Floats:
    return np.asarray(logit(np.clip(chances, NEVER, 1 - NEVER)))


def _detection_logits(member: Lineage, rows: Ints, absent: float) -> tuple[Floats, float]:
    """The logit at each of these rows, where -1 is no detection, and the member's threshold."""
    scores = member.node_data.get("score", np.ones(len(member)))
    if not ((scores >= 0) & (scores <= 1)).all():
        raise InputError("Blending needs detection scores between 0 and 1. Rescale them.")
    logits = _logits(scores)
    threshold = float(logits.min()) if len(logits) else 0.0
    return np.append(logits, threshold - absent)[rows], threshold


def _merged_cells(a: Lineage, b: Lineage, blend: TrackerBlend) -> tuple[Lineage, Ints, Flags]:
    """All cells, the anchor's first; the row there of each of `b`'s; and which to keep."""
    spacing = cell_spacing_um(a) or cell_spacing_um(b) or STOCK_SPACING_UM
    row_of_b = match_nodes(b, a, blend.merge * spacing)
    new = row_of_b < 0
    row_of_b[new] = len(a) + np.arange(new.sum())
    positions = np.concatenate([a.positions, b.positions[new]])
    positions[row_of_b] += blend.weight * (b.positions - positions[row_of_b])
    in_a, in_b = np.full((2, len(positions)), -1)
    in_a[: len(a)], in_b[row_of_b] = np.arange(len(a)), np.arange(len(b))
    (of_a, floor_a), (of_b, floor_b) = (
        _detection_logits(a, in_a, blend.absent),
        _detection_logits(b, in_b, blend.absent),
    )
    keep = (1 - blend.weight) * (of_a - floor_a) + blend.weight * (of_b - floor_b) >= 0
    ids, frames = np.concatenate([a.ids, unused_ids(int(new.sum()), a)]), np.concatenate([a.frames, b.frames[new]])
    scores = expit((1 - blend.weight) * of_a + blend.weight * of_b)
    return Lineage(ids, frames, positions, a.edges[:0], a.voxel_um, node_data={"score": scores}), row_of_b, keep


# %% [markdown]
# ## Links, and the gate
#
# A tracker that has both ends of a link, and did not list it, votes against it. One that lacks an end abstains.
#
# Averaging can also drag down what the anchor had right. The `low-margin` gate lets the second tracker speak only about cells for which the
# anchor's best two parents are within `max_margin` of each other. The `consensus` gate asks as well that both trackers name the same best
# parent, so the second can firm up a choice and never overturn it.


# %%
#| exporti
def _favourites(edges: Ints, chances: Floats, nodes: int) -> tuple[Ints, Floats]:
    """For each node, its likeliest parent (or -1), and by how much that one leads the next."""
    links = pd.DataFrame({"target": edges[:, 1], "source": edges[:, 0], "chance": chances})[chances > 0]
    ranked = links.sort_values("chance", ascending=False, kind="stable").groupby("target")
    best, next_best = (ranked.nth(place).set_index("target").reindex(range(nodes)) for place in (0, 1))
    margins = best["chance"].fillna(0) - next_best["chance"].fillna(0)
    return best["source"].fillna(-1).to_numpy(dtype=np.int64), margins.to_numpy()


def _link_weights(edges: Ints, of_a: Floats, of_b: Floats, nodes: int, blend: TrackerBlend) -> Floats:
    (choice_a, margins), (choice_b, _) = _favourites(edges, of_a, nodes), _favourites(edges, of_b, nodes)
    is_open = np.ones(nodes, dtype=bool) if blend.gate == "none" else margins < blend.max_margin
    if blend.gate == "consensus":
        is_open &= choice_a == choice_b
    return np.asarray(blend.weight * is_open[edges[:, 1]], dtype=np.float64)


# %%
#| exporti
def blend_candidates(a: Lineage, b: Lineage, blend: TrackerBlend = TrackerBlend()) -> Lineage:
    """One video's candidates, blended from an anchor's and a second tracker's. The anchor's ids are kept."""
    if not 0 <= blend.weight <= 1 or blend.gate not in ("none", "low-margin", "consensus"):
        raise InputError(f"{blend} needs a weight from 0 to 1, and the gate none, low-margin or consensus.")
    if blend.weight == 0:
        return a
    cells, row_of_b, keep = _merged_cells(a, b, blend)
    edges = np.unique(np.concatenate([a.edges, row_of_b[b.edges]]), axis=0)
    of_a, of_b = (link_probabilities(cells, edges, member) for member in (a, replace(b, ids=cells.ids[row_of_b])))
    weights = _link_weights(edges, of_a, of_b, len(cells), blend)
    weights[~np.isin(edges, row_of_b).all(axis=1)] = 0
    weights[(edges >= len(a)).any(axis=1)] = 1
    chances = expit((1 - weights) * _logits(of_a) + weights * _logits(of_b))
    return replace(cells, edges=edges, edge_data={"probability": chances}).keep_nodes(keep)


# %% [markdown]
# Two cells each have two possible parents. The anchor is sure about the first and torn about the second, and the other tracker disagrees on both.

# %%

offers = sketch("0:0 1:5", "0:10 1:5", "0:50 1:55", "0:60 1:55")
anchor = replace(offers, edge_data={"probability": np.array([0.8, 0.2, 0.55, 0.45])})
other = replace(offers, edge_data={"probability": np.array([0.05, 0.95, 0.1, 0.9])})


def likely(**options):
    return (blend_candidates(anchor, other, TrackerBlend(**options)).edge_data["probability"] > 0.5).tolist()


assert likely() == [False, True, False, True]
assert likely(gate="low-margin") == [True, False, False, True]
assert likely(gate="consensus") == likely(weight=0) == [True, False, True, False]

# %% [markdown]
# ## Is a second tracker worth blending?
#
# Its own score does not say. What counts is whether it is right where the anchor is wrong. Every true edge and division falls in one of four boxes:
#
# | Anchor | Other | |
# |---|---|---|
# | right | right | Safe agreement |
# | right | wrong | What a blend can damage |
# | wrong | right | What a blend can recover |
# | wrong | wrong | Beyond any choice between the two |

# %%
#| exporti
BOXES = ["both_right", "only_anchor", "only_other", "both_wrong"]

# %% [markdown]
# ## The selector oracle
#
# Imagine a selector that knows the truth, and takes the better tracker's answer for each event. It finds whatever either finds, and makes a
# false edge or fork only at a cell where both do. It keeps the better tracker's node counts, so the node adjustment adds nothing. Its
# *uplift* is
#
# $$U = S_\text{oracle} - \max(S_A, S_B)$$
#
# If that is near zero, no selector is worth building. If it is large and a fixed blend still fails, the fault is in the selector or in the
# calibration after it.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Complementarity:
    """The four-way `table`, for edges and for divisions, and the scores of both trackers and of the oracle."""

    table: pd.DataFrame
    anchor: Score
    other: Score
    oracle: Score

    @property
    def uplift(self) -> float:
        return self.oracle.total - max(self.anchor.total, self.other.total)

    def __repr__(self) -> str:
        scores = f"Anchor {self.anchor.total:.4f}, other {self.other.total:.4f}, oracle {self.oracle.total:.4f}"
        return f"{self.table.to_string()}\n{scores}: an uplift of {self.uplift:+.4f}"


# %%
#| exporti
def _boxes(a: Flags, b: Flags) -> Ints:
    return np.bincount(2 * ~a + ~b, minlength=4)


def _one_video(a: Audit, b: Audit) -> tuple[Ints, list[int]]:
    """The four boxes for edges and for divisions, and the oracle's six counts."""
    boxes = np.array([_boxes(found_edges(a), found_edges(b)), _boxes(a.divisions.paired >= 0, b.divisions.paired >= 0)])
    counts = []
    for box, of_a, of_b in zip(boxes, blamed_cells(a), blamed_cells(b), strict=True):
        at_each_cell = [np.bincount(cells + 1, minlength=len(a.truth) + 1) for cells in (of_a, of_b)]
        counts += [int(box[:3].sum()), int(np.minimum(*at_each_cell).sum()), int(box[3])]
    return boxes, counts


# %%
#| exporti
def complementarity(
    anchor: Videos,
    other: Videos,
    truth: Videos,
    *,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> Complementarity:
    """Where two trackers' lineages are right and wrong, and what a perfect choice between them would score."""
    boxes, rows, oracle_counts = np.zeros((2, 4), dtype=np.int64), [], []
    for name, known in by_name(truth).items():
        a, b = (audit(by_name(side).get(name, sketch()), known, reach_um, rules) for side in (anchor, other))
        own_boxes, counts = _one_video(a, b)
        boxes += own_boxes
        oracle_counts.append(counts)
        rows.append((count_row(name, a, dense), count_row(name, b, dense)))
    first, second = (Score(pd.DataFrame(side), rules, reach_um) for side in zip(*rows, strict=True))
    oracle = (
        max(first, second, key=lambda score: score.total).counts[["video", *COUNTS, "nodes", "estimated_nodes"]].copy()
    )
    oracle[COUNTS] = oracle_counts
    return Complementarity(
        pd.DataFrame(boxes, ["edges", "divisions"], BOXES), first, second, Score(oracle, rules, reach_um)
    )


# %% [markdown]
# Each of two trackers breaks the same track, in different places. Between them they have all of it. A tracker has nothing to offer its own copy.

# %%
truth = sketch("0:0 1:0 2:0 3:0 4:0")
one, another = sketch("0:0 1:0", "2:0 3:0 4:0"), sketch("0:0 1:0 2:0 3:0", "4:0")
found = complementarity(one, another, truth)
assert found.table.loc["edges"].tolist() == [2, 1, 1, 0] and found.uplift == 0.25
assert complementarity(one, one, truth).uplift == 0
found

# %% [markdown]
# ## The fixed gain and the joint gain
#
# A tracker and its graph settings $\theta$ are one model: the thresholds were tuned to its logits. A blend has other logits, so judging it
# under the anchor's settings $\theta_A^*$ answers a narrow question. The wider one lets the settings move too:
#
# $$\Delta_\text{fixed} = S(g_{\alpha_0}, \theta_A^*) - S(f_A, \theta_A^*) \qquad\qquad
# \Delta_\text{joint} = \max_{\alpha, \theta} S(g_\alpha, \theta) - \max_\theta S(f_A, \theta)$$
#
# A maximum over many settings is biased upward, and more so for the blend, which has more of them. So every maximum is taken on calibration
# groups and reported on others, in rotation.

# %%
#| exporti
GraphStages = Callable[[Lineage], Lineage]


def blends_of(weights: Sequence[float]) -> tuple[TrackerBlend, ...]:
    """Each weight with no gate, and the first with each gate."""
    return *map(TrackerBlend, weights), TrackerBlend(weights[0], "low-margin"), TrackerBlend(weights[0], "consensus")


BLENDS = blends_of((0.5, 0.25))


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class BlendStudy:
    """Both held-out gains, what each fold chose, and the score of every setting on all videos, which is not held out."""

    complementarity: Complementarity
    fixed: Verdict
    joint: Verdict
    choices: pd.DataFrame
    grid: pd.DataFrame

    def __repr__(self) -> str:
        choices = f"Chosen without each fold:\n{self.choices.to_string(index=False)}"
        return "\n\n".join([repr(self.complementarity), str(self.fixed), str(self.joint), choices])


# %% [markdown]
# ## The search
#
# Each video is tracked once for each blend and each graph setting. After that, a choice is only arithmetic on counts. The anchor alone is the
# blend of weight zero, and it comes first, so it wins ties.


# %%
#| exporti
def _label(blend: TrackerBlend) -> str:
    gate = "" if blend.gate == "none" else f", {blend.gate} under {blend.max_margin:g}"
    return f"weight {blend.weight:g}{gate}"


def _best(counts: pd.DataFrame) -> tuple[int, str]:
    totals = {key: Score(own).objective for key, own in counts.groupby(["blend", "graph"], sort=False)}
    best: tuple[int, str] = max(totals, key=lambda key: np.nan_to_num(totals[key]))
    return best


def _choose(counts: pd.DataFrame, roles: Round) -> list[tuple[str, int, int, str]]:
    """For one fold, the blend and graph settings of the three contestants, chosen on the other folds."""
    calibration = counts[counts["case"].isin(roles.calibration.index)]
    fold = int(counts["fold"][counts["case"].isin(roles.evaluation.index)].iloc[0])
    _, tuned = _best(calibration[calibration["blend"] == 0])
    return [("anchor", fold, 0, tuned), ("fixed", fold, 1, tuned), ("joint", fold, *_best(calibration))]


def _in_step(anchor: Sequence[HeldOutVideo], other: Sequence[HeldOutVideo]) -> list[HeldOutVideo]:
    named = {video.name: video for video in other}
    if unpaired := sorted(named.keys() ^ {video.name for video in anchor}):
        raise InputError(f"Only one of the two trackers has {first_few(unpaired)}. Run both on the same videos.")
    return [named[video.name] for video in anchor]


# %%
#| exporti
def study_blend(
    anchor: Sequence[HeldOutVideo],
    other: Sequence[HeldOutVideo],
    graphs: Mapping[str, GraphStages],
    blends: Sequence[TrackerBlend] = BLENDS,
    *,
    group_by: str | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    dataset: str = "cells",
    seed: int = 0,
) -> BlendStudy:
    """Search `blends` and `graphs` (named functions from candidates to a lineage) together. The first blend is the fixed one."""
    other, cases, tried = _in_step(anchor, other), video_cases(anchor), [TrackerBlend(0), *blends]
    if not graphs or not blends:
        raise InputError("A blend study needs at least one blend and one graph setting.")
    unit = role_unit(cases, group_by, FINER_UNITS, ("calibration", "evaluation"))
    split = assign_folds(cases, unit, min(6, cases[unit].nunique()), np.random.default_rng(seed))
    rows = []
    for (case, fold), a, b in progress(zip(split["fold"].items(), anchor, other, strict=True), "Blending", len(anchor)):
        for number, blend in enumerate(tried):
            candidates = blend_candidates(a.candidates or a.lineage, b.candidates or b.lineage, blend)
            for name, stages in graphs.items():
                found = audit(stages(candidates), a.truth, reach_um, rules)
                rows.append(
                    {"blend": number, "graph": name, "fold": fold, "case": case} | count_row(a.name, found, dense)
                )
    counts = pd.DataFrame(rows)
    rounds, trackers = leave_folds_out(cases, split["fold"]), first_stage(anchor, cases)
    alone, both = (
        cross_fit("graph settings", partial(_choose, counts), rounds, unit, members, dataset)
        for members in (trackers, trackers + first_stage(other, cases))
    )
    choices = pd.DataFrame(chain(*both.fitted), columns=["contestant", "fold", "blend", "graph"])
    scores = {name: Score(own.merge(counts), rules, reach_um) for name, own in choices.groupby("contestant")}
    grades = alone.origin.grade, both.origin.grade

    def verdict(contestant: str, name: str) -> Verdict:
        gain = score_difference(scores["anchor"], scores[contestant], seed=seed)
        return judge(gain, grades, ("the calibrated anchor", name), notes=unit_notes(cases, unit))

    lineages = [{video.name: video.lineage for video in member} for member in (anchor, other)]
    truth, labels = {video.name: video.truth for video in anchor}, dict(enumerate(map(_label, tried)))
    totals = counts.groupby(["blend", "graph"]).apply(lambda own: Score(own).objective)
    return BlendStudy(
        complementarity(lineages[0], lineages[1], truth, reach_um=reach_um, rules=rules, dense=dense),
        verdict("fixed", f"the fixed blend ({labels[1]})"),
        verdict("joint", "the jointly calibrated blend"),
        choices.assign(blend=choices["blend"].map(labels)),
        totals.unstack()[list(graphs)].rename(index=labels),
    )


# %% [markdown]
# A case in which the two answers differ, on the **real** worm's cells with **simulated** link probabilities. Both trackers see the same evidence through
# noise of their own, and the second is far too timid: its logits are all 6 lower. Under the anchor's threshold the blend loses most links. With a
# threshold of its own, it wins.

# %%
from cellmri.cells.examples import undivided_videos
from cellmri.cells.repair.edits import pairs_ahead


def above(least, candidates):
    return candidates.keep_edges(candidates.edge_data["probability"] > least)


def noisy(video, offset, rng):
    everyone = np.ones(len(video.truth), dtype=bool)
    pairs = pairs_ahead(video.truth, everyone, everyone, 1, 6)
    logits = np.where(video.truth.parents[pairs[:, 1]] == pairs[:, 0], 2, -2) + rng.normal(offset, 1.5, len(pairs))
    candidates = replace(video.truth, edges=pairs, edge_data={"probability": expit(logits)})
    return replace(video, candidates=candidates, lineage=above(expit(offset), candidates))


rng, videos = np.random.default_rng(0), undivided_videos()
first, second = ([noisy(video, offset, rng) for video in videos] for offset in (0, -6))
graphs = {f"above {least}": partial(above, least) for least in (0.5, 0.05)}
study = study_blend(first, second, graphs, [TrackerBlend(0.5)], reach_um=1)
assert (study.fixed.outcome, study.joint.outcome) == ("worse", "better") and study.complementarity.uplift > 0
study.grid.round(3)
