# %% [markdown]
# # The lineage score
#
# This is the score of the Biohub cell-tracking competition, count for count. Its idea is that truth is sparse: a predicted edge is wrong only
# if truth *says* that one of its ends has another partner. What truth does not mention costs nothing, apart from a small charge on the number of nodes.
# That makes it blind to tracks on the background. So when truth is complete, a score leads with the [dense figures](07_matching/02_dense.ipynb), and
# comparisons go by those.

# %%
#| default_exp cells.metric

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import writing
from cellmri.base.tables import write_table
from cellmri.base.workers import progress
from cellmri.cells.formats import read_lineage, read_videos
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, Voxel, checked_voxel
from cellmri.cells.matching.alignment import misalignment
from cellmri.cells.matching.dense import (
    DENSE_COUNTS,
    DENSE_FIGURES,
    dense_counts,
    dense_figures,
    dense_sums,
    edge_keys,
    ratio,
)
from cellmri.cells.matching.divisions import DivisionAudit, audit_divisions
from cellmri.cells.matching.nodes import REACH_UM, Pairs, matches, nearby_pairs
from cellmri.cells.movies import placed
from cellmri.evidence.provenance import Grade, read_origin
from cellmri.evidence.verdict import Difference, Statistic, paired_bootstrap

Rules = Literal["local", "component"]
Videos = Lineage | Mapping[str, Lineage]  # One video, or several by name.
COUNTS = [f"{what}_{outcome}" for what in ("edge", "division") for outcome in ("tp", "fp", "fn")]
Row = dict[str, object]  # The counts of one video.

# %% [markdown]
# ## Edges
#
# A repeated edge counts once. The `local` rules also ignore an edge that does not lead to the very next frame, and all but the first two
# children of a node. So a tracker has to fill a gap with nodes of its own making.


# %%
#| exporti
def without_repeats(lineage: Lineage) -> Lineage:
    first = np.unique(edge_keys(lineage.edges, len(lineage)), return_index=True)[1]
    return lineage if len(first) == len(lineage.edges) else lineage.keep_edges(np.sort(first))


def counted_edges(pred: Lineage, rules: Rules) -> Flags:
    if rules == "component":
        return np.ones(len(pred.edges), dtype=bool)
    sources, targets = pred.edges.T
    counted: Flags = pred.frames[targets] - pred.frames[sources] == 1
    crowded = np.flatnonzero(counted & (pred.child_counts[sources] > 2))
    crowded = crowded[np.argsort(sources[crowded], kind="stable")]
    counted[crowded[2:][sources[crowded[2:]] == sources[crowded[:-2]]]] = False
    return counted


@dataclass(frozen=True)
class Audit:
    """Everything that scoring one video decides: each node's match, each predicted edge's fate, and the divisions."""

    pred: Lineage
    truth: Lineage
    match: Ints
    true_edges: Flags
    false_edges: Flags
    divisions: DivisionAudit
    pairs: Pairs
    rules: Rules
    reach_um: float

    @property
    def counts(self) -> tuple[int, ...]:
        found = int(self.true_edges.sum())
        return found, int(self.false_edges.sum()), len(self.truth.edges) - found, *self.divisions.counts


def audit(pred: Lineage, truth: Lineage, reach_um: float = REACH_UM, rules: Rules = "local") -> Audit:
    if rules not in ("local", "component"):
        raise InputError(f"There is no rule set '{rules}'. {did_you_mean(rules, ['local', 'component'])}")
    pred, truth = without_repeats(pred), without_repeats(truth)
    pairs = nearby_pairs(pred, truth, reach_um)
    match, counted = matches(pairs, len(pred)), counted_edges(pred, rules)
    ends = match[pred.edges]
    true = counted & (ends >= 0).all(axis=1)
    true[true] = np.isin(edge_keys(ends[true], len(truth)), edge_keys(truth.edges, len(truth)))
    # The appended zero is what an unmatched end, -1, looks up.
    contradicted = np.append(truth.child_counts, 0)[ends[:, 0]] + np.append(truth.parent_counts, 0)[ends[:, 1]] > 0
    divisions = audit_divisions(pred, truth, pairs, match, rules)
    return Audit(pred, truth, match, true, counted & ~true & contradicted, divisions, pairs, rules, reach_um)


# %% [markdown]
# ## Pooling
#
# With $N_i$ the estimated number of all nodes in video $i$,
#
# $$J_i = \frac{TP_i}{TP_i + FP_i + FN_i} \qquad r_i = \frac{\text{predicted nodes} - N_i}{N_i}
# \qquad \text{adjusted}_i = \max\big(0,\; J_i\,(1 - 0.1\,r_i)\big)$$
#
# The edge term is the mean of the adjusted values, each weighted by its denominator. The division term is one Jaccard over all videos, and
# the score is the edge term plus a tenth of the division term. Both terms are ratios of sums, so four numbers a video are all that the
# bootstrap needs to pool any resample.


# %%
#| exporti
def by_name(videos: Videos) -> Mapping[str, Lineage]:
    return {"video": videos} if isinstance(videos, Lineage) else videos


def count_row(name: str, found: Audit, dense: bool) -> Row:
    """The dense counts follow the `local` rules, whichever rules the audit was made by."""
    estimate = found.truth.estimated_nodes or (len(found.truth) if dense else 0) or np.nan
    row: Row = {"video": name, **dict(zip(COUNTS, found.counts, strict=True))}
    row |= {"nodes": len(found.pred), "estimated_nodes": float(estimate)}
    if dense:
        local = (found if found.rules == "local" else audit(found.pred, found.truth, found.reach_um)).counts
        row |= dense_counts(found.pred, found.truth, found.match, local[0], local[3])
    return row


def score_sums(table: pd.DataFrame) -> Floats:
    """For each video: adjusted edge TP, all edge events, division TP, all division events."""
    counts = table[COUNTS].to_numpy(dtype=float)
    excess = np.nan_to_num(table["nodes"].to_numpy(dtype=float) / table["estimated_nodes"].to_numpy(dtype=float) - 1)
    adjusted = np.maximum(0, counts[:, 0] * (1 - 0.1 * excess))
    return np.column_stack([adjusted, counts[:, :3].sum(axis=1), counts[:, 3], counts[:, 3:].sum(axis=1)])


def pooled_score(sums: Floats) -> Floats:
    """The score from (..., 4) totals of `score_sums`."""
    return ratio(sums[..., 0], sums[..., 1]) + 0.1 * np.nan_to_num(ratio(sums[..., 2], sums[..., 3]))


# %% [markdown]
# A `Score` keeps the counts of each video, and works out every figure from them.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Score:
    """`counts` has a row for each video: edge and division TP, FP and FN, `nodes`, `estimated_nodes` (NaN if unknown) and any dense counts."""

    counts: pd.DataFrame
    rules: Rules = "local"
    reach_um: float = REACH_UM
    notes: tuple[str, ...] = ()
    grade: Grade | None = None

    def table(self, by: str = "video") -> pd.DataFrame:
        """Counts and figures for each video, or pooled within any other column of `counts`."""
        return _pooled_table(self, self.counts[by])

    def to_frame(self) -> pd.DataFrame:
        return self.table()

    @property
    def is_dense(self) -> bool:
        return set(DENSE_COUNTS) <= set(self.counts)

    @property
    def dense(self) -> "pd.Series[float]":
        """The pooled `dense_edge_jaccard`, `node_f1`, `division_f1`, `tra`, `det` and `lnk`."""
        if not self.is_dense:
            raise InputError("Those figures need truth that holds every cell. If it does, score with dense=True.")
        return dense_figures(self.counts[["nodes", *DENSE_COUNTS]].sum().to_frame().T).iloc[0]

    @property
    def objective(self) -> float:
        """What choices and verdicts go by: the dense score if truth is complete, and otherwise `total`."""
        return float(pooled_score(objective_sums(self)[0].sum(axis=0)))

    @property
    def total(self) -> float:
        """The competition's score."""
        return float(pooled_score(score_sums(self.counts).sum(axis=0)))

    @property
    def edge_jaccard(self) -> float:
        """Pooled, and without the node adjustment."""
        return float(ratio(self.counts["edge_tp"].sum(), score_sums(self.counts)[:, 1].sum()))

    @property
    def adjusted_edge_jaccard(self) -> float:
        return float(ratio(*score_sums(self.counts).sum(axis=0)[:2]))

    @property
    def division_jaccard(self) -> float:
        return float(ratio(*score_sums(self.counts).sum(axis=0)[2:]))

    def _repr_html_(self) -> str:
        return _html(self)

    def __repr__(self) -> str:
        return "\n".join(_lines(self))


# %% [markdown]
# Two scores are compared by the dense score only if both have it.


# %%
#| exporti
def objective_sums(*scores: Score) -> list[Floats]:
    """For each score, four sums a video that `pooled_score` takes."""
    sums = dense_sums if all(one.is_dense for one in scores) else score_sums
    return [sums(one.counts) for one in scores]


def _pooled_table(score: Score, groups: "pd.Series[str]") -> pd.DataFrame:
    sums = pd.DataFrame(score_sums(score.counts), score.counts.index).groupby(groups, sort=False).sum().to_numpy()
    counted = [*COUNTS, "nodes", "estimated_nodes", *(DENSE_COUNTS if score.is_dense else [])]
    table = score.counts[counted].groupby(groups, sort=False).sum(min_count=1).reset_index()
    table = table.assign(
        edge_jaccard=ratio(table["edge_tp"].to_numpy(), sums[:, 1]),
        adjusted_edge_jaccard=ratio(sums[:, 0], sums[:, 1]),
        division_jaccard=ratio(sums[:, 2], sums[:, 3]),
        score=pooled_score(sums),
    )
    if not score.is_dense:
        return table
    dense = dense_figures(table).assign(dense_score=pooled_score(dense_sums(table)), true_nodes=table["true_nodes"])
    return table.drop(columns=DENSE_COUNTS).join(dense)


# %% [markdown]
# ## What a score says
#
# The figures that count every error come first, where there are any. Where there are none, the score says what it cannot see, and gives the number
# of nodes: a tracker that reports twice as many cells as the specimen has should not get away with it in silence.


# %%
#| exporti
def _lines(score: Score) -> list[str]:
    counts, nodes = score.counts, int(score.counts["nodes"].sum())
    edges, divisions = ("/".join(map(str, counts[part].sum())) for part in (COUNTS[:3], COUNTS[3:]))
    lines = [
        f"Score {score.total:.4f} ({score.rules} rules, reach {score.reach_um:g} µm)",
        f"Edge Jaccard {score.edge_jaccard:.4f}, adjusted {score.adjusted_edge_jaccard:.4f} (TP/FP/FN {edges})",
        f"Division Jaccard {score.division_jaccard:.4f} (TP/FP/FN {divisions})",
    ]
    if score.is_dense:
        jaccard, node_f1, division_f1, tra, det, lnk = score.dense
        lines[:0] = [
            f"Dense edge Jaccard {jaccard:.4f}, node F1 {node_f1:.4f}, division F1 {division_f1:.4f}",
            f"TRA {tra:.4f}, DET {det:.4f}, LNK {lnk:.4f}; {nodes:,} nodes predicted, {counts['true_nodes'].sum():,} true",
            "The competition's score, which overlooks tracks where there is no cell:",
        ]
    else:
        estimate = counts["estimated_nodes"].sum(skipna=False)
        lines += [
            f"{nodes:,} nodes predicted{f', of an estimated {estimate:,.0f}' if estimate > 0 else ''}. "
            "Sparse truth cannot see false cells, links or divisions away from its annotations."
        ]
    if len(unadjusted := counts["video"][counts["estimated_nodes"].isna()]) and not score.is_dense:
        lines += [
            f"No node adjustment for {first_few(unadjusted, 3)}: truth gives no cell count. If it is complete, use --dense."
        ]
    graded = [f"Grade: {score.grade}"] if score.grade else []
    return [
        *(re.sub(r"(Jaccard|adjusted|Score|F1|TRA|DET|LNK) nan", r"\1 undefined", line) for line in lines),
        *score.notes,
        *graded,
    ]


def summary_table(score: Score, by: str = "video") -> pd.DataFrame:
    """The few columns of `Score.table` that are worth showing."""
    figures = DENSE_FIGURES[:4] if score.is_dense else [*COUNTS, "edge_jaccard", "division_jaccard"]
    return score.table(by)[[by, "nodes", *figures, "score"]]


def _html(score: Score) -> str:
    headline, *details = map(escape, _lines(score))
    summary = f"<p><strong>{headline}</strong><br>{'<br>'.join(details)}</p>"
    if len(score.counts) < 2:
        return summary
    return summary + str(
        summary_table(score).to_html(index=False, border=0, max_rows=20, float_format="%.4f", na_rep="-")
    )


# %% [markdown]
# Videos are paired by name. One that has truth but no prediction is scored as an empty lineage, so leaving out a hard video cannot raise the score.


# %%
#| exporti
def score_lineages(
    pred: Videos,
    truth: Videos,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> Score:
    """Score one lineage, or several by video name. `dense` says that truth holds every cell."""
    pred, truth = by_name(pred), by_name(truth)
    if missed := [name for name in truth if name not in pred]:
        warn(f"There is no prediction for {first_few(missed)}: everything there counts as missed.")
    if extra := [name for name in pred if name not in truth]:
        warn(f"There is no truth for {first_few(extra)}: that prediction is ignored.")
    if not truth:
        raise InputError("The truth holds no video, so there is nothing to score against.")
    rows = []
    for name, known in progress(truth.items(), "Scoring"):
        guess = pred[name] if name in pred else Lineage.from_ids([], [], [], [])
        rows.append(count_row(name, audit(guess, known, reach_um, rules), dense))
    return Score(pd.DataFrame(rows), rules, reach_um)


# %% [markdown]
# Truth has one dividing cell. The prediction follows one daughter and loses the other, then jumps to a cell that nobody annotated. It also
# tracks a second cell, of which truth says nothing.

# %%
from cellmri.cells.lineage import sketch

truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
pred = sketch("0:21 1:21 2:11 3:50", "0:80 1:80 2:80 3:80")
assert score_lineages(pred, truth).counts[COUNTS].to_numpy().tolist() == [[2, 1, 3, 0, 0, 1]]
assert score_lineages(truth, truth, dense=True).total == 1.1
score_lineages(pred, truth)

# %% [markdown]
# ## Scoring files and tables
#
# Videos are paired by name, except that a single lineage may be called anything. A submission is in voxels and does not say how large
# they are, so without `voxel` it takes the scale of the truth that it is scored against.


# %%
#| exporti
Lineages: TypeAlias = str | Path | pd.DataFrame | Videos


def read_both(
    pred: Lineages, truth: Lineages, voxel: Sequence[float] | None = None
) -> tuple[dict[str, Lineage], dict[str, Lineage]]:
    """Predicted and true lineages, under the same video names."""
    given = None if voxel is None else checked_voxel(voxel)
    known, truth_is_named = _videos_in(truth, given, {})
    if not known:
        raise InputError(f"{truth} holds no video, so there is nothing to score against.")
    guessed, pred_is_named = _videos_in(pred, given, {name: lineage.voxel_um for name, lineage in known.items()})
    if len(guessed) == len(known) == 1 and not (pred_is_named and truth_is_named):
        guessed = dict(zip(known, guessed.values(), strict=True))
    origins = {name: lineage.origin_um for name, lineage in known.items()}
    return {name: placed(lineage, origins.get(name)) for name, lineage in guessed.items()}, known


def _videos_in(
    given: Lineages, voxel: Voxel | None, voxel_of: Mapping[str, Voxel | None]
) -> tuple[dict[str, Lineage], bool]:
    if isinstance(given, str | Path):
        return read_videos(Path(given), voxel, voxel_of)
    videos = given if isinstance(given, Mapping) else {"video": given}
    read = {name: one if isinstance(one, Lineage) else read_lineage(one, voxel) for name, one in videos.items()}
    return read, videos is given


# %% [markdown]
# A low score is not always the tracker's fault. Links that skip frames are never counted as found, so a truth that has some cannot even agree with
# itself. And the two files may [not line up](07_matching/03_alignment.ipynb). Either is said beside the score.


# %%
#| exporti
def _skips(videos: Mapping[str, Lineage]) -> int:
    return sum(int((np.diff(one.frames[one.edges]) != 1).sum()) for one in videos.values())


def likely_causes(pred: Mapping[str, Lineage], truth: Mapping[str, Lineage], scored: Score) -> tuple[str, ...]:
    notes, table = [], scored.table()
    if scored.rules == "local" or scored.is_dense:
        for side, videos, fate in (
            ("truth", truth, "each counts as missed"),
            ("prediction", pred, "none counts as found"),
        ):
            if count := _skips(videos):
                notes += [
                    f"The {side} has {count:,} link(s) that skip frames or do not lead to the next frame, and {fate}. Fill each gap with nodes."
                ]
    worst = table[table["video"].isin(pred) & (table["edge_jaccard"] < 1)].nsmallest(3, "edge_jaccard")["video"]
    for name in worst:
        if cause := misalignment(pred[name], truth[name], scored.reach_um):
            return *notes, cause if len(truth) == 1 else f"{name}: {cause}"
    return tuple(notes)


# %%
#| export
def score(
    pred: Lineages,
    truth: Lineages,
    voxel: Sequence[float] | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    *,
    tag: str | None = None,
    table: str | Path | None = None,
    overwrite: bool = False,
) -> Score:
    """Score lineages against truth. Each side is a file, a folder, a DataFrame, a `Lineage`, or a dict of those by video.

    `dense` says that truth holds every cell, and `tag` selects spots of a Mastodon project. `table` is a file for each video's figures.
    """
    with writing(table, inputs=[pred, truth], overwrite=overwrite):
        guessed, known = read_both(pred, truth, voxel)
        known = {name: with_tag(lineage, tag) if tag else lineage for name, lineage in known.items()}
        scored = score_lineages(guessed, known, reach_um, rules, dense)
        if table:
            write_table(scored.table(), table)
    grade = read_origin(pred, "video").grade if isinstance(pred, str | Path) else None
    return replace(scored, notes=likely_causes(guessed, known, scored), grade=grade)


# %% [markdown]
# ## On the worm
#
# Here is the [baseline tracker](25_examples.ipynb) on the real worm, and the same with a dozen specks of debris tracked through every frame. Against
# a fifth of the families, the debris costs nothing. Against the complete truth, it shows.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example

worm = example()
clean, frames = worm.baseline, len(worm.movie)
specks = len(clean) + np.arange(12 * frames)
with_debris = Lineage.from_ids(
    np.concatenate([clean.ids, specks]),
    np.concatenate([clean.frames, np.arange(12 * frames) // 12]),
    np.concatenate([clean.positions, np.tile([[0, -10, 6.0 * speck] for speck in range(12)], (frames, 1))]),
    np.concatenate([clean.edges, np.column_stack([specks[:-12], specks[12:]])]),
)
sparse = worm.truth.keep_nodes(worm.truth.components % 5 == 0)
figures = pd.DataFrame(
    {
        name: {"sparse edge Jaccard": score(pred, sparse, reach_um=2.5).edge_jaccard}
        | dict(score(pred, worm.truth, reach_um=2.5, dense=True).dense)
        for name, pred in {"baseline": clean, "with debris": with_debris}.items()
    }
)
lost = figures["baseline"] - figures["with debris"]
assert lost["sparse edge Jaccard"] == 0 and lost["dense_edge_jaccard"] > 0.05
with figure(size=(6, 2.8)) as (drawn, axes):
    figures.rename(lambda name: name.replace("_", " "))[::-1].plot.barh(ax=axes, xlim=(0, 1), legend=False)
    drawn.legend(loc="outside upper center", ncols=2)
drawn

# %%
score(with_debris, worm.truth, reach_um=2.5, dense=True)

# %% [markdown]
# ## The paired difference
#
# The pooled score is not a mean over videos: long videos weigh more, and divisions are pooled apart. So each resample of groups is pooled
# afresh, exactly as the score itself is.


# %%
#| exporti
def score_difference(a: Score, b: Score, by: str = "video", seed: int = 0) -> Difference:
    """The pooled `objective` of `b` minus that of `a`, on the same videos, with an interval from resampling the column `by`."""
    if sorted(a.counts["video"]) != sorted(b.counts["video"]):
        raise InputError("Two scores can be paired only if they are of the same videos.")

    def statistic(counts: pd.DataFrame, sums: Floats) -> Statistic:
        of_groups = pd.DataFrame(sums, counts.index).groupby(counts[by]).sum().to_numpy()
        return lambda drawn: pooled_score(drawn @ of_groups)

    first, second = map(statistic, (a.counts, b.counts), objective_sums(a, b))
    return paired_bootstrap(first, second, a.counts[by].nunique(), by, np.random.default_rng(seed))


# %% [markdown]
# In eight toy videos one tracker finds the division in two, and the other in all.

# %%
whole, lost = sketch("0:20 1:20 2:10", "1:20 2:30"), sketch("0:20 1:20 2:10", "2:30")
truth = dict.fromkeys("abcdefgh", whole)
old = score_lineages(truth | dict.fromkeys("abcdef", lost), truth)
gain = score_difference(old, score_lineages(truth, truth))
assert np.isclose(gain.delta, 6 / 24 + 0.1 * 6 / 8) and 0 < gain.low < gain.delta < gain.high
print(gain)
