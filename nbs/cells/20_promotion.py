# %% [markdown]
# # The gates for a change to a tracker
#
# | Gate | A change is refused if |
# |---|---|
# | 1 `gain` | the exact pooled score does not rise; |
# | 2 `embryos` | any embryo loses; |
# | 3 `spread` | one or two videos carry the gain; |
# | 4 `node adjustment` | the gain is only there because of the node count, or hides a loss of raw edge Jaccard; |
# | 5 `edits` | it makes too many edits, in number or as a share of a video's edges; |
# | 6 `replay` | the deployed path computes other features than those it was fitted on; |
# | 7 `separation` | epoch choice, fitting, calibration and evaluation were not kept apart; |
# | `bootstrap`, `signs` | the paired interval by video reaches zero, or too many videos get worse; |
# | `firing` | it fires far more often on cells that truth cannot judge. |
#
# The limits are part of the recipe, so they are written into the run before anything is fitted. With complete truth, the score is the dense one.

# %%
#| default_exp cells.promotion

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import betaincinv

from cellmri.base.errors import InputError
from cellmri.base.settings import Count, Share, Weight
from cellmri.cells.lineage import Floats
from cellmri.cells.matching.dense import ratio
from cellmri.cells.metric import COUNTS, Score, objective_sums, pooled_score
from cellmri.evidence.gates import (
    ROUNDING,
    Change,
    GateResult,
    Promotion,
    bootstrap_gate,
    gain_gate,
    no_loser_gate,
    run_gates,
    sign_gate,
    spread_gate,
)


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class GateSettings:
    """The limits of the gates."""

    min_gain: Weight = 0.0
    max_embryo_loss: Weight = 0.0
    best_videos: Count = 2  # Without these,
    min_kept_gain: Share = 0.25  # this much of the gain must be left.
    max_raw_loss: Weight = 0.002
    max_edits: Count = 2000
    max_edit_share: Share = 0.05
    replayed_videos: Annotated[int, Field(ge=1)] = 2
    max_feature_difference: Weight = 1e-6
    resamples: Annotated[int, Field(ge=100)] = 5000
    min_better_share: Share = 0.6
    max_firing_ratio: Weight = 3.0


# %% [markdown]
# ## Gates that need only two scores
#
# Deleting nodes that truth says nothing about raises the adjusted Jaccard, and tracks no cell better. So the fourth gate scores both sides
# again with no adjustment.


# %%
#| exporti
def _jaccards(score: Score, dense: bool) -> Floats:
    """Of edges and of divisions, pooled and unadjusted."""
    if dense:
        return np.asarray(score.dense[["dense_edge_jaccard", "division_f1"]].fillna(0))
    counts = score.counts[COUNTS].to_numpy(dtype=float).sum(axis=0).reshape(2, 3)
    return np.nan_to_num(ratio(counts[:, 0], counts.sum(axis=1)))


def _node_adjustment_gate(before: Score, after: Score, most_lost: float) -> GateResult:
    dense = before.is_dense and after.is_dense
    raw, divisions = (_jaccards(after, dense) - _jaccards(before, dense)).tolist()
    unadjusted = raw + 0.1 * divisions
    reason = f"This is the gain with no node adjustment. Raw edge Jaccard moves by {raw:+.4f}, and may fall by {most_lost:g}."
    return GateResult(unadjusted > ROUNDING and raw >= -most_lost, unadjusted, "> 0", reason)


def score_change(before: Score, after: Score) -> Change:
    if sorted(before.counts["video"]) != sorted(after.counts["video"]):
        raise InputError("Two scores can be paired only if they are of the same videos.")
    videos = before.counts["video"].to_numpy()
    embryos = before.counts["embryo"] if "embryo" in before.counts else [name.partition("_")[0] for name in videos]
    old, new = objective_sums(before, after)
    new = new[pd.Index(after.counts["video"]).get_indexer(videos)]
    cases = pd.DataFrame({"embryo": np.asarray(embryos), "video": videos})
    return Change(cases, lambda counts: pooled_score(counts @ old), lambda counts: pooled_score(counts @ new))


# %%
#| exporti
def judge_change(
    before: Score,
    after: Score,
    settings: GateSettings = GateSettings(),
    *,
    also: Mapping[str, GateResult] | None = None,
    seed: int = 0,
) -> Promotion:
    """The gates that two held-out scores of the same videos can answer, and `also` those that were run elsewhere."""
    change = score_change(before, after)
    first = {
        "gain": partial(gain_gate, change, settings.min_gain),
        "embryos": partial(no_loser_gate, change, "embryo", settings.max_embryo_loss),
        "spread": partial(spread_gate, change, settings.best_videos, settings.min_kept_gain),
        "node adjustment": partial(_node_adjustment_gate, before, after, settings.max_raw_loss),
    }
    stability = {
        "bootstrap": partial(bootstrap_gate, change, np.random.default_rng(seed), settings.resamples),
        "signs": partial(sign_gate, change, settings.min_better_share),
    }
    return Promotion({**run_gates(first).gates, **(also or {}), **run_gates(stability).gates})


# %% [markdown]
# Here a change drops a twentieth of the nodes in each of eight videos, and nothing else. The score rises everywhere, and only the fourth gate sees why.

# %%
counts = {"edge_tp": 900, "edge_fp": 40, "edge_fn": 60, "division_tp": 1, "division_fp": 1, "division_fn": 2}
videos = pd.DataFrame(
    {"video": [f"{embryo}_{field}" for embryo in "ab" for field in range(4)], **counts, "estimated_nodes": 20000}
)
promotion = judge_change(Score(videos.assign(nodes=20000)), Score(videos.assign(nodes=19000)))
assert promotion.failed == ["node adjustment"]
promotion

# %% [markdown]
# ## Gates that look at the edits
#
# With sparse truth, the score sees only the edits on annotated cells. If a policy fires on 0.2% of those and on 5% of the rest, its score
# says nothing about most of what it does. A few labelled cells give a noisy rate, so the policy has the benefit of the doubt: we compare with
# the upper 95% limit of that rate.


# %%
#| exporti
def edits_gate(videos: pd.DataFrame, settings: GateSettings) -> GateResult:
    """`videos` has the number of `edits` and of `edges` in each."""
    most, share = int(videos["edits"].max()), float((videos["edits"] / videos["edges"].clip(lower=1)).max())
    reason = f"This is the largest share of a video's edges. The most edits in one video are {most:,}, of {settings.max_edits:,} allowed."
    passed = most <= settings.max_edits and share <= settings.max_edit_share
    return GateResult(passed, share, f"<= {settings.max_edit_share:g}", reason)


def firing_gate(firing: pd.DataFrame, most: float) -> GateResult:
    """`firing` has the `cells`, `edits` and `rate` in the rows `labelled` and `unlabelled`."""
    (cells, edits, rate), (others, _, other_rate) = firing.loc[["labelled", "unlabelled"]].to_numpy(dtype=float)
    limit = betaincinv(edits + 1, cells - edits, 0.95) if edits < cells else 1.0
    reason = f"It fires on {rate:.2%} of {cells:,.0f} labelled cells (at most {limit:.2%}) and {other_rate:.2%} of {others:,.0f} others."
    return GateResult(bool(other_rate / limit <= most), float(other_rate / limit), f"<= {most:g}", reason)


# %%
broken = pd.DataFrame(
    {"cells": [5000, 200000], "edits": [10, 10000], "rate": [0.002, 0.05]}, ["labelled", "unlabelled"]
)
assert not firing_gate(broken, 3).passed

# %% [markdown]
# ## Replay
#
# Features computed in voxels for fitting and in micrometres for deployment would pass every other gate. So some videos are tracked again the
# way a user would track them, and the two tables of proposals must agree row for row, as must the edits chosen from them.


# %%
#| exporti
def _disagreement(fitted: pd.DataFrame, deployed: pd.DataFrame) -> tuple[float, str]:
    keys = ["kind", "source", "target", "other"]
    if list(fitted) != list(deployed):
        return np.inf, f"the features {', '.join(sorted(set(fitted) ^ set(deployed)))} are on one side only"
    if fitted[keys].to_numpy().tolist() != deployed[keys].to_numpy().tolist():
        return np.inf, f"the {len(fitted):,} edits in fitting are not the {len(deployed):,} in deployment"
    old, new = (table.drop(columns=keys).astype(float).reset_index(drop=True) for table in (fitted, deployed))
    gaps = (old - new).abs().fillna(np.inf).max().fillna(0.0)
    return float(gaps.max()), f"the feature `{gaps.idxmax()}` differs"


def replay_gate(tables: Mapping[str, list[tuple[pd.DataFrame, pd.DataFrame]]], path: str, most: float) -> GateResult:
    """`tables` has, for each replayed video, pairs of what fitting used and what the deployed `path` gave."""
    found = [(*_disagreement(*pair), name) for name, pairs in tables.items() for pair in pairs]
    gap, what, name = max(found, key=lambda entry: entry[0])
    agreed = f"Proposals, features and edits agree on {len(tables)} video(s), replayed through {path}."
    return GateResult(gap <= most, gap, f"<= {most:g}", agreed if gap <= most else f"In {name}, {what}.")


# %%
fitted = pd.DataFrame({"kind": ["fork"], "source": 1, "target": 2, "other": 3, "sisters": 1.0})
assert replay_gate({"a": [(fitted, fitted)]}, "itself", 1e-6).passed
assert (
    replay_gate({"a": [(fitted, fitted.assign(sisters=4.0))]}, "voxels", 1e-6).reason
    == "In a, the feature `sisters` differs."
)
