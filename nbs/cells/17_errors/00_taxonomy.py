# %% [markdown]
# # A taxonomy of errors
#
# A score says how much is wrong. What to do about it depends on *why*: a missed edge between two cells that were both detected calls for a
# better linker, and one with an undetected end for a better detector. So every miss that the score counts gets exactly one reason. Nothing
# here knows which tracker made the lineage.

# %%
#| default_exp cells.errors.taxonomy

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellmri.base.workers import progress
from cellmri.cells.lineage import Flags, Ints, Lineage, sketch
from cellmri.cells.matching.dense import edge_keys
from cellmri.cells.matching.divisions import Lookup, Window, children_of, nominated_forks
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import (
    Audit,
    Rules,
    Score,
    Videos,
    audit,
    by_name,
    pooled_score,
    score_lineages,
    score_sums,
)

EDGE_REASONS = ("both_matched", "source_unmatched", "target_unmatched", "both_unmatched")
DIVISION_REASONS = (
    "connected_without_fork",
    "stages_disconnected",
    "missing_pre_stage",
    "missing_daughter_lineage",
    "fork_assignment_conflict",
    "no_matched_nodes",
)

# %% [markdown]
# ## Missed edges
#
# A true edge's reason is which of its ends have a predicted node matched to them.


# %%
#| exporti
def found_edges(found: Audit) -> Flags:
    """Which of truth's edges the prediction has."""
    hits = found.match[found.pred.edges[found.true_edges]]
    return np.isin(edge_keys(found.truth.edges, len(found.truth)), edge_keys(hits, len(found.truth)))


def partners(found: Audit) -> Ints:
    """For each true node, the row of its predicted node, or -1."""
    partner = np.full(len(found.truth), -1)
    partner[found.match[found.match >= 0]] = np.flatnonzero(found.match >= 0)
    return partner


def _places(lineage: Lineage, rows: Ints) -> dict[str, object]:
    return {"t": lineage.frames[rows], **dict(zip("zyx", lineage.positions[rows].T, strict=True))}


def _missed_edges(found: Audit) -> pd.DataFrame:
    truth, missed = found.truth, found.truth.edges[~found_edges(found)]
    ends = partners(found)[missed]
    ids, predicted = truth.ids[missed], np.append(found.pred.ids, -1)[ends]
    columns = {"reason": np.array(EDGE_REASONS)[(ends < 0) @ [1, 2]], "source": ids[:, 0], "target": ids[:, 1]}
    matched = {"predicted_source": predicted[:, 0], "predicted_target": predicted[:, 1]}
    return pd.DataFrame(columns | matched | _places(truth, missed[:, 0]))


# %% [markdown]
# ## Missed divisions
#
# A division has three *stages*: the mother before it, and each daughter's lineage after. The first class that fits, from the top, is the reason.
#
# | Class | Under `component` | Under `local` | What could help |
# |---|---|---|---|
# | `no_matched_nodes` | No stage has a matched node. | The same. | Nothing safe |
# | `missing_pre_stage` | The mother has none. | The same. | The detector |
# | `missing_daughter_lineage` | A daughter has none. | The same. | The detector |
# | `fork_assignment_conflict` | A tree holds all stages, but its forks are taken. | The fork here is taken, invalid or astray. | Joint assignment |
# | `connected_without_fork` | A tree holds all stages, and has no fork. | The mother's track runs on into a daughter. | One more edge |
# | `stages_disconnected` | No tree holds all stages. | The mother's track reaches neither daughter. | A bridge and a fork |
#
# The `local` rules give no credit for connections elsewhere in the movie, so there we look only three steps on from the mother, which is as
# far as the window goes. The classes are drawn so that each keeps its remedy. That makes one difference: a track that follows one daughter
# and loses the other is `connected_without_fork` under `local`, and `stages_disconnected` under `component`.


# %%
#| exporti
def _local_reason(window: Window, children: Lookup) -> str:
    if nominated_forks(window, children):
        return "fork_assignment_conflict"
    reached = set(window.parent_side)
    for _ in range(3):
        reached = reached.union(*(children[node] for node in reached))
    return "connected_without_fork" if any(reached & side for side in window.daughter_sides) else "stages_disconnected"


def _component_reason(window: Window, pred: Lineage, forks: set[int]) -> str:
    families = [{pred.components[node] for node in side} for side in (window.parent_side, *window.daughter_sides)]
    if not set.intersection(*families):
        return "stages_disconnected"
    return "fork_assignment_conflict" if forks else "connected_without_fork"


def _missed_divisions(found: Audit, rules: Rules) -> pd.DataFrame:
    divisions, children, reasons = found.divisions, children_of(found.pred), {}
    for number in np.flatnonzero(divisions.paired < 0):
        window = divisions.windows[number]
        if not window.parent_side:
            reason = "missing_pre_stage" if any(window.daughter_sides) else "no_matched_nodes"
        elif not window.complete:
            reason = "missing_daughter_lineage"
        elif rules == "local":
            reason = _local_reason(window, children)
        else:
            reason = _component_reason(window, found.pred, divisions.candidates[number])
        reasons[window.divider] = reason
    rows = np.array(list(reasons), dtype=np.int64)
    ids = {"mother": found.truth.ids[rows], "predicted_mother": np.append(found.pred.ids, -1)[partners(found)[rows]]}
    return pd.DataFrame({"reason": np.array(list(reasons.values()), dtype=str)} | ids | _places(found.truth, rows))


# %% [markdown]
# ## Incidents
#
# One mishap leaves several marks. A cell that is lost for five frames misses six edges, and a wrong link is both a false edge and a missed
# one. To find the worst mishaps, we charge each error to a true cell, and join the cells along missed edges into *incidents*. An incident's
# `loss` is what the pooled score would gain if its errors were put right.


# %%
#| exporti
def blamed_cells(found: Audit) -> tuple[Ints, Ints]:
    """The true cell whose future each false edge gets wrong, and the match (or -1) of each fork that is liable and unpaired."""
    truth, (sources, targets) = found.truth, found.match[found.pred.edges[found.false_edges]].T
    has_child = np.append(truth.child_counts, 0)[sources] > 0
    forks = sorted(found.divisions.liable - set(found.divisions.paired.tolist()))
    return np.where(has_child, sources, truth.parents[targets]), found.match[forks[: found.counts[4]]]


def _incidents(found: Audit) -> pd.DataFrame:
    truth, missed = found.truth, ~found_edges(found)
    false_edges, false_forks = blamed_cells(found)
    dividers = np.array([window.divider for window in found.divisions.windows], dtype=np.int64)
    charged = {
        "division_fn": dividers[found.divisions.paired < 0],
        "division_fp": false_forks[false_forks >= 0],
        "edge_fp": false_edges,
        "edge_fn": truth.edges[missed, 0],
    }
    cells, incident = np.concatenate(list(charged.values())), truth.keep_edges(missed).components
    numbers, first = np.unique(incident[cells], return_index=True)  # So an incident is placed at its gravest error.
    counts = {name: np.bincount(incident[rows], minlength=len(truth))[numbers] for name, rows in charged.items()}
    return pd.DataFrame({"cell": truth.ids[cells[first]]} | _places(truth, cells[first]) | counts)


def _losses(incidents: pd.DataFrame, score: Score) -> pd.Series:
    rows = pd.Index(score.counts["video"]).get_indexer(incidents["video"])
    sums, mended = score_sums(score.counts), score.counts.iloc[rows].set_axis(incidents.index)
    for what in ("edge", "division"):
        mended[f"{what}_tp"] += incidents[f"{what}_fn"]
        mended[[f"{what}_fp", f"{what}_fn"]] -= incidents[[f"{what}_fp", f"{what}_fn"]]
    return pd.Series(pooled_score(sums.sum(axis=0) + score_sums(mended) - sums[rows]) - score.total, incidents.index)


# %% [markdown]
# ## By video and by embryo


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class TrackingErrors:
    """A score, a row for each miss with its `reason`, and the `incidents`, worst first. Ids are truth's unless called predicted."""

    score: Score
    missed_edges: pd.DataFrame
    missed_divisions: pd.DataFrame
    incidents: pd.DataFrame

    def table(self, by: str = "video") -> pd.DataFrame:
        """For each `video` or `embryo`: the counts and scores, the `node_ratio`, and the misses for each reason."""
        table = self.score.table(by).set_index(by)
        estimated = self.score.counts.dropna(subset="estimated_nodes").groupby(by)[["nodes", "estimated_nodes"]].sum()
        table["node_ratio"] = estimated["nodes"] / estimated["estimated_nodes"]
        for misses, reasons in ((self.missed_edges, EDGE_REASONS), (self.missed_divisions, DIVISION_REASONS)):
            counted = pd.crosstab(misses[by], misses["reason"])
            table[list(reasons)] = counted.reindex(index=table.index, columns=reasons, fill_value=0).astype(int)
        return table.reset_index()

    def to_frame(self) -> pd.DataFrame:
        return self.table()

    def __repr__(self) -> str:
        lines = [repr(self.score)]
        for what, misses in (("edges", self.missed_edges), ("divisions", self.missed_divisions)):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in misses["reason"].value_counts().items())
            lines.append(f"Missed {what}: {reasons or 'none'}")
        return "\n".join(lines)


# %%
#| exporti
def classify_errors(
    pred: Videos,
    truth: Videos,
    *,
    embryos: Mapping[str, str] | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> TrackingErrors:
    """Score, and explain every miss. A video's embryo is its name up to the first underscore, unless `embryos` says otherwise."""
    pred, truth = by_name(pred), by_name(truth)
    embryo_of = {name: name.partition("_")[0] for name in truth} | dict(embryos or {})
    score = score_lineages(pred, truth, reach_um, rules, dense)
    score = replace(score, counts=score.counts.assign(embryo=score.counts["video"].map(embryo_of)))
    parts = {}
    for name, known in progress(truth.items(), "Explaining"):
        found = audit(pred.get(name, sketch()), known, reach_um, rules)
        parts[embryo_of[name], name] = _missed_edges(found), _missed_divisions(found, rules), _incidents(found)
    edges, divisions, incidents = (
        pd.concat(tables, keys=list(parts), names=["embryo", "video", "row"]).reset_index().drop(columns="row")
        for tables in zip(*parts.values(), strict=True)
    )
    incidents = incidents.assign(loss=_losses(incidents, score))
    return TrackingErrors(
        score, edges, divisions, incidents.sort_values("loss", ascending=False, kind="stable", ignore_index=True)
    )


# %% [markdown]
# One true division, and six ways to miss it, each named after its class.

# %%
truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
attempts = {
    "connected_without_fork": sketch("0:20 1:20 2:10 3:10", "2:30 3:30"),
    "stages_disconnected": sketch("0:20 1:20", "2:10 3:10", "2:30 3:30"),
    "missing_pre_stage": sketch("2:10 3:10", "2:30 3:30"),
    "missing_daughter_lineage": sketch("0:20 1:20 2:10 3:10"),
    "fork_assignment_conflict": sketch("0:20 1:20 2:10 3:10", "1:20 2:60", "2:30 3:30"),
    "no_matched_nodes": sketch("0:90 1:90"),
}
errors = classify_errors(attempts, dict.fromkeys(attempts, truth))
assert errors.missed_divisions["reason"].tolist() == list(attempts)
assert errors.table()[list(EDGE_REASONS)].sum(axis=1).tolist() == errors.score.counts["edge_fn"].tolist()
errors

# %% [markdown]
# On the [real worm](../25_examples.ipynb), most of what the baseline misses has an end that was never detected: its segmentation, not its linking, is
# what to improve.

# %%
from cellmri.cells.examples import example

worm = example()
errors = classify_errors(worm.baseline, worm.truth, reach_um=worm.reach_um, dense=True)
assert len(errors.missed_edges) == errors.score.counts["edge_fn"].sum()
errors
