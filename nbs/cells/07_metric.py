# %% [markdown]
# # The lineage score
#
# This is the score of the Biohub cell-tracking competition, count for count. Its idea is that truth is sparse: a predicted edge is wrong only
# if truth *says* that one of its ends has another partner. What truth does not mention costs nothing, apart from a small charge on the number of nodes.

# %%
#| default_exp cells.metric

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.workers import progress
from cellmri.cells.formats import read_videos
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, checked_voxel
from cellmri.cells.matching.divisions import DivisionAudit, audit_divisions
from cellmri.cells.matching.nodes import REACH_UM, Pairs, matches, nearby_pairs
from cellmri.cells.movies import placed
from cellmri.evidence.verdict import Difference, Statistic, paired_bootstrap

Rules = Literal["local", "component"]
Videos = Lineage | Mapping[str, Lineage]  # One video, or several by name.
COUNTS = [f"{what}_{outcome}" for what in ("edge", "division") for outcome in ("tp", "fp", "fn")]
COLUMNS = ["video", *COUNTS, "nodes", "estimated_nodes"]

# %% [markdown]
# ## Edges
#
# A repeated edge counts once. The `local` rules also ignore an edge that does not lead to the very next frame, and all but the first two
# children of a node. So a tracker has to fill a gap with nodes of its own making.


# %%
#| exporti
def edge_keys(edges: Ints, nodes: int) -> Ints:
    return edges[:, 0] * nodes + edges[:, 1]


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
    return Audit(pred, truth, match, true, counted & ~true & contradicted, divisions, pairs)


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
def ratio(part: Floats, whole: Floats) -> Floats:
    """NaN where there is nothing to count."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan), dtype=np.float64)


def by_name(videos: Videos) -> Mapping[str, Lineage]:
    return {"video": videos} if isinstance(videos, Lineage) else videos


def count_row(name: str, found: Audit, dense: bool) -> tuple[object, ...]:
    """A video's values for `COLUMNS`."""
    estimate = found.truth.estimated_nodes or (len(found.truth) if dense else 0) or np.nan
    return name, *found.counts, len(found.pred), float(estimate)


def score_sums(table: pd.DataFrame) -> Floats:
    """For each video: adjusted edge TP, all edge events, division TP, all division events."""
    counts = table[COUNTS].to_numpy(dtype=float)
    excess = np.nan_to_num(table["nodes"].to_numpy(dtype=float) / table["estimated_nodes"].to_numpy(dtype=float) - 1)
    adjusted = np.maximum(0, counts[:, 0] * (1 - 0.1 * excess))
    return np.column_stack([adjusted, counts[:, :3].sum(axis=1), counts[:, 3], counts[:, 3:].sum(axis=1)])


def pooled_score(sums: Floats) -> Floats:
    """The score from (..., 4) totals of `score_sums`."""
    return ratio(sums[..., 0], sums[..., 1]) + 0.1 * np.nan_to_num(ratio(sums[..., 2], sums[..., 3]))


# %%
#| export
@dataclass(frozen=True, repr=False)
class Score:
    """`counts` has a row for each video: edge and division TP, FP and FN, `nodes`, and `estimated_nodes` (NaN if unknown)."""

    counts: pd.DataFrame
    rules: Rules = "local"
    reach_um: float = REACH_UM

    def table(self, by: str = "video") -> pd.DataFrame:
        """Counts and scores for each video, or pooled within any other column of `counts`."""
        sums = (
            pd.DataFrame(score_sums(self.counts), self.counts.index)
            .groupby(self.counts[by], sort=False)
            .sum()
            .to_numpy()
        )
        table = (
            self.counts.groupby(by, sort=False)[[*COUNTS, "nodes", "estimated_nodes"]].sum(min_count=1).reset_index()
        )
        return table.assign(
            edge_jaccard=ratio(table["edge_tp"].to_numpy(), sums[:, 1]),
            adjusted_edge_jaccard=ratio(sums[:, 0], sums[:, 1]),
            division_jaccard=ratio(sums[:, 2], sums[:, 3]),
            score=pooled_score(sums),
        )

    @property
    def total(self) -> float:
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
        return score_html(self)

    def __repr__(self) -> str:
        edges, divisions = ("/".join(map(str, self.counts[part].sum())) for part in (COUNTS[:3], COUNTS[3:]))
        lines = [
            f"Score {self.total:.4f} ({self.rules} rules, reach {self.reach_um:g} µm)",
            f"Edge Jaccard {self.edge_jaccard:.4f}, adjusted {self.adjusted_edge_jaccard:.4f} (TP/FP/FN {edges})",
            f"Division Jaccard {self.division_jaccard:.4f} (TP/FP/FN {divisions})",
        ]
        if len(unadjusted := self.counts["video"][self.counts["estimated_nodes"].isna()]):
            lines += [
                f"No node adjustment for {first_few(unadjusted, 3)}: truth gives no cell count. If it is complete, use --dense."
            ]
        return "\n".join(lines).replace("Jaccard nan", "Jaccard undefined").replace("Score nan", "Score undefined")


# %% [markdown]
# Videos are paired by name. One that has truth but no prediction is scored as an empty lineage, so leaving out a hard video cannot raise the score.


# %%
#| export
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
    rows = []
    for name, known in progress(truth.items(), "Scoring"):
        guess = pred[name] if name in pred else Lineage.from_ids([], [], [], [])
        rows.append(count_row(name, audit(guess, known, reach_um, rules), dense))
    return Score(pd.DataFrame(rows, columns=COLUMNS), rules, reach_um)


# %% [markdown]
# Truth has one dividing cell. The prediction follows one daughter and loses the other, then jumps to a cell that nobody annotated. It also
# tracks a second cell, of which truth says nothing.

# %%
from cellmri.cells.lineage import sketch

truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
pred = sketch("0:21 1:21 2:11 3:50", "0:80 1:80 2:80 3:80")
score = score_lineages(pred, truth)
assert score.counts[COUNTS].to_numpy().tolist() == [[2, 1, 3, 0, 0, 1]]
assert score_lineages(truth, truth, dense=True).total == 1.1
score

# %% [markdown]
# In a notebook a score shows its headline and, for several videos, a row for each.


# %%
#| exporti
def score_html(score: Score) -> str:
    headline, *details = escape(repr(score)).splitlines()
    summary = f"<p><strong>{headline}</strong><br>{'<br>'.join(details)}</p>"
    if len(score.counts) < 2:
        return summary
    table = score.table()[["video", "nodes", "edge_jaccard", "division_jaccard", "score"]]
    return summary + str(table.to_html(index=False, border=0, max_rows=20, float_format="%.4f", na_rep="-"))


# %%
from cellmri.cells.lineage import sketch

family = sketch("0:20 1:20 2:20 3:10 4:10", "2:20 3:30 4:30", "1:60 2:60 3:60")
score = score_lineages({"<b>": family, "b": sketch("0:20 1:20")}, {"<b>": family, "b": family})
assert "&lt;b&gt;" in score_html(score)
score

# %% [markdown]
# ## Scoring files, and comparing scores
#
# Two things stand between the metric and its user: finding which predicted video belongs to which true one, and saying whether the difference
# between two scores means anything.

# %% [markdown]
# ## Files
#
# Videos are paired by name, except that a single lineage file may be called anything. A submission is in voxels and does not say how large
# they are, so without `voxel` it takes the scale of the truth that it is scored against.


# %%
#| exporti
def read_both(
    pred: str | Path, truth: str | Path, voxel: Sequence[float] | None = None
) -> tuple[dict[str, Lineage], dict[str, Lineage]]:
    """Predicted and true lineages, under the same video names."""
    given = None if voxel is None else checked_voxel(voxel)
    known, truth_is_named = read_videos(Path(truth), given, {})
    if not known:
        raise InputError(f"{truth} holds no video, so there is nothing to score against.")
    guessed, pred_is_named = read_videos(Path(pred), given, {name: lineage.voxel_um for name, lineage in known.items()})
    if len(guessed) == len(known) == 1 and not (pred_is_named and truth_is_named):
        guessed = dict(zip(known, guessed.values(), strict=True))
    origins = {name: lineage.origin_um for name, lineage in known.items()}
    return {name: placed(lineage, origins.get(name)) for name, lineage in guessed.items()}, known


# %%
#| export
def score_files(
    pred: str | Path,
    truth: str | Path,
    voxel: Sequence[float] | None = None,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
    *,
    tag: str | None = None,
) -> Score:
    """Score a file or folder of lineages against another, in any of the formats. `tag` selects spots of the truth."""
    guessed, known = read_both(pred, truth, voxel)
    known = {name: with_tag(lineage, tag) if tag else lineage for name, lineage in known.items()}
    return score_lineages(guessed, known, reach_um, rules, dense)


# %% [markdown]
# ## The paired difference
#
# The pooled score is not a mean over videos: long videos weigh more, and divisions are pooled apart. So each resample of groups is pooled
# afresh, exactly as the score itself is.


# %%
#| export
def score_difference(a: Score, b: Score, by: str = "video", seed: int = 0) -> Difference:
    """The pooled score of `b` minus that of `a`, on the same videos, with an interval from resampling the column `by`."""
    if sorted(a.counts["video"]) != sorted(b.counts["video"]):
        raise InputError("Two scores can be paired only if they are of the same videos.")

    def statistic(score: Score) -> Statistic:
        sums = pd.DataFrame(score_sums(score.counts), score.counts.index).groupby(score.counts[by]).sum().to_numpy()
        return lambda counts: pooled_score(counts @ sums)

    return paired_bootstrap(statistic(a), statistic(b), a.counts[by].nunique(), by, np.random.default_rng(seed))


# %% [markdown]
# In eight toy videos one tracker finds the division in two, and the other in all.

# %%
from cellmri.cells.lineage import sketch

whole, lost = sketch("0:20 1:20 2:10", "1:20 2:30"), sketch("0:20 1:20 2:10", "2:30")
truth = dict.fromkeys("abcdefgh", whole)
old = score_lineages(truth | dict.fromkeys("abcdef", lost), truth)
gain = score_difference(old, score_lineages(truth, truth))
assert np.isclose(gain.delta, 6 / 24 + 0.1 * 6 / 8) and 0 < gain.low < gain.delta < gain.high
print(gain)
