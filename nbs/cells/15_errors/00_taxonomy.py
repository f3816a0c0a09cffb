# %% [markdown]
# # The anatomy of errors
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
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cellmri.base.errors import InputError
from cellmri.base.figures import PALETTE, figure
from cellmri.base.workers import progress
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, Voxel, sketch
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
from cellmri.cells.movies import Movie
from cellmri.cells.repair.edits import cell_spacing_um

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
#| export
@dataclass(frozen=True, repr=False)
class Anatomy:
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

    def __repr__(self) -> str:
        lines = [repr(self.score)]
        for what, misses in (("edges", self.missed_edges), ("divisions", self.missed_divisions)):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in misses["reason"].value_counts().items())
            lines.append(f"Missed {what}: {reasons or 'none'}")
        return "\n".join(lines)


def dissect(
    pred: Videos,
    truth: Videos,
    *,
    embryos: Mapping[str, str] | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> Anatomy:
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
    return Anatomy(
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
anatomy = dissect(attempts, dict.fromkeys(attempts, truth))
assert anatomy.missed_divisions["reason"].tolist() == list(attempts)
assert anatomy.table()[list(EDGE_REASONS)].sum(axis=1).tolist() == anatomy.score.counts["edge_fn"].tolist()
anatomy

# %% [markdown]
# ## Looking at errors
#
# Two pictures. The first shows where the errors are and of what kind. The second shows the worst of them as they happened, because a table cannot tell you
# that the "missed" cell was dying, or that the annotation is wrong.

# %%
#| exporti


_TRUTH, _PRED = "#00c389", "#ff7f27"
_REASON_COLOURS = [PALETTE[number] for number in (0, 1, 2, 4, 9, 7)]

# %% [markdown]
# ## By video or embryo
#
# A node ratio below one raises the adjusted Jaccard above the raw one, so the two are drawn together.


# %%
#| export
def plot_anatomy(anatomy: Anatomy, by: str = "video", *, most: int = 30) -> Figure:
    """Node ratio, raw and adjusted edge Jaccard, and misses by reason, for the `most` lowest-scoring videos or embryos."""
    whole = anatomy.table(by)
    table = whole.sort_values("score", kind="stable").head(most).sort_index().set_index(by)
    rows = np.arange(len(table))
    with figure(1, 4, (12, 2.6 + 0.24 * len(table)), sharey=True, width_ratios=[2, 2, 3, 3]) as (drawn, axes):
        nodes, jaccard, edges, divisions = axes
        nodes.axvline(1, color="0.8", zorder=0)
        nodes.scatter(table["node_ratio"], rows, color="0.3")
        known = table["node_ratio"].notna().any()
        nodes.set(xlabel="predicted / estimated nodes" if known else "truth gives no cell count")
        jaccard.scatter(table["edge_jaccard"], rows, label="raw")
        jaccard.scatter(table["adjusted_edge_jaccard"], rows, marker="|", s=140, label="adjusted")
        jaccard.set(xlabel="edge Jaccard")
        for panel, reasons, what in ((edges, EDGE_REASONS, "edges"), (divisions, DIVISION_REASONS, "divisions")):
            counts = table[list(reasons)]
            for reason, colour in zip(reasons, _REASON_COLOURS, strict=False):
                panel.barh(
                    rows,
                    counts[reason],
                    left=counts.cumsum(axis=1)[reason] - counts[reason],
                    color=colour,
                    label=reason,
                )
            panel.set(xlabel=f"missed {what}", xlim=(0, 1.05 * max(1, counts.sum(axis=1).max())))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        for panel in (jaccard, edges, divisions):
            panel.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")
        label = by if len(table) == len(whole) else f"{by} (the worst {len(table)} of {len(whole)})"
        nodes.set(yticks=rows, yticklabels=table.index, ylabel=label, ylim=(len(table) - 0.4, -0.6))
    return drawn


# %%

true = sketch("0:20 1:20 2:20 3:10 4:10", "2:20 3:30 4:30")
pred = {"fish_1": sketch("0:21 1:21 2:21 3:11 4:11", "3:31 4:31"), "fish_2": sketch("0:21 1:21", "3:11 4:11")}
truth = dict.fromkeys(pred, true)
anatomy = dissect(pred, truth, dense=True)
plot_anatomy(anatomy)

# %% [markdown]
# ## The gallery
#
# Each incident gets a row of crops, from two frames before to two after. A crop is the brightest voxel through a slab around the cell. Each
# node has a tail that leads back to where its parent was, so a division is two tails from one point, and a missed link is a true tail with no
# predicted one on it.


# %%
#| exporti
def _draw_image(panel: Any, movie: Movie, t: int, centre: Floats, half_um: float, origin_um: Voxel) -> None:
    voxel, size = np.array(movie.voxel_um), np.array(movie.shape[1:])
    low = np.floor((centre - origin_um - half_um) / voxel).astype(int).clip(0, size)
    high = (np.ceil((centre - origin_um + half_um) / voxel).astype(int) + 1).clip(0, size)
    if movie.ndim == 2:
        low[0], high[0] = 0, 1
    if 0 <= t < len(movie) and (high > low).all():
        z, y, x = map(slice, low, high)
        (_, top, left), (_, bottom, right) = (np.array([low, high]) - 0.5) * voxel + origin_um
        panel.imshow(movie.frame(t, (z, y, x)).max(axis=0), cmap="gray", extent=(left, right, bottom, top))


def _draw_nodes(panel: Any, lineage: Lineage, t: int, centre: Floats, half_um: float, is_truth: bool) -> None:
    near = np.abs(lineage.positions - centre).max(axis=1) <= half_um
    shown, arriving = near & (lineage.frames == t), lineage.frames[lineage.edges[:, 1]] == t
    tails = lineage.positions[lineage.edges[arriving & near[lineage.edges].any(axis=1)]][..., :0:-1]
    colour, (x, y) = _TRUTH if is_truth else _PRED, lineage.positions[shown, :0:-1].T
    panel.add_collection(LineCollection(list(tails), colors=colour, linewidths=3 if is_truth else 1.3))
    panel.scatter(
        x, y, s=110 if is_truth else 14, facecolors="none" if is_truth else colour, edgecolors=colour, zorder=3
    )


def _caption(incident: Any) -> str:
    names = {
        "division_fn": "missed division",
        "division_fp": "false fork",
        "edge_fn": "missed edge",
        "edge_fp": "false edge",
    }
    counts = {name: getattr(incident, column) for column, name in names.items()}
    errors = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    return "\n".join([str(incident.video), f"true cell {incident.cell}", *errors, f"loss {incident.loss:.2g}"])


# %%
#| export
def plot_gallery(
    anatomy: Anatomy,
    pred: Mapping[str, Lineage],
    truth: Mapping[str, Lineage],
    movies: Mapping[str, Movie] | None = None,
    *,
    count: int = 6,
) -> Figure:
    """The `count` worst incidents over time, with truth and prediction drawn on the movie if there is one."""
    worst = anatomy.incidents.head(count)
    if worst.empty:
        raise InputError("There is no error to show: the prediction agrees with all of truth.")
    spacing = {name: cell_spacing_um(pred.get(name, truth[name])) for name in set(worst["video"])}
    with figure(len(worst), 5, (10.5, 0.5 + 1.9 * len(worst)), squeeze=False) as (drawn, axes):
        for row, incident in zip(axes, worst.itertuples(), strict=True):
            centre, name = np.array([incident.z, incident.y, incident.x]), incident.video
            half_um, movie = max(1.3 * (spacing[name] or 0), 2 * anatomy.score.reach_um), (movies or {}).get(name)
            for panel, t in zip(row, range(incident.t - 2, incident.t + 3), strict=True):
                if movie is not None:
                    _draw_image(panel, movie, t, centre, half_um, truth[name].origin_um or movie.origin_um)
                _draw_nodes(panel, truth[name], t, centre, half_um, is_truth=True)
                _draw_nodes(panel, pred.get(name, sketch()), t, centre, half_um, is_truth=False)
                panel.set(xlim=centre[2] + [-half_um, half_um], ylim=centre[1] + [half_um, -half_um], aspect=1)
                panel.set(xticks=[], yticks=[], facecolor="0.1", visible=t >= 0)
                panel.set_title(f"frame {t}" + f", {2 * half_um:.3g} µm wide" * (t == incident.t), fontsize="small")
            row[max(0, 2 - incident.t)].set_ylabel(
                _caption(incident), rotation=0, ha="right", va="center", fontsize="small"
            )
        keys = [Line2D([], [], color=_TRUTH, marker="o", mfc="none", ms=10), Line2D([], [], color=_PRED, marker=".")]
        drawn.legend(keys, ["truth", "prediction"], loc="outside upper center", ncols=2)
    return drawn


# %%
gallery = plot_gallery(anatomy, pred, truth, count=1)
assert "fish_2" in gallery.axes[0].get_ylabel() and "4 missed edges" in gallery.axes[0].get_ylabel()
gallery
