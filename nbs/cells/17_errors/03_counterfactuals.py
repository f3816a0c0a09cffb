# %% [markdown]
# # What would this edit be worth?
#
# One score for a whole submission says little about what to try next. The *score delta* of an edit is the exact change in every count, and in the pooled score,
# if that edit alone were made:
#
# $$\Delta S = \Delta J_\text{edge}^\text{adjusted} + 0.1\,\Delta J_\text{division}$$
#
# It is pooled over all the videos given, so the same found division is worth less in a larger data set.

# %%
#| default_exp cells.errors.counterfactuals

# %%
#| exporti
import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.workers import progress
from cellmri.cells.errors.incremental_score import Recounter
from cellmri.cells.lineage import Floats, Ints, sketch
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import (
    COUNTS,
    Rules,
    Score,
    Videos,
    by_name,
    count_row,
    pooled_score,
    score_lineages,
    score_sums,
)
from cellmri.cells.repair.edits import apply_edits, interpret

TALLIES = [*COUNTS, "nodes"]
DELTAS = [f"delta_{name}" for name in TALLIES]


# %%
#| exporti
def _rows_by_video(edits: pd.DataFrame, pred: Videos, truth: Videos) -> dict[str, Ints]:
    names = [name for name in by_name(truth) if name in by_name(pred)]
    if "video" not in edits:
        if len(names) != 1:
            raise InputError(f"There are {len(names)} videos, so the edits need a `video` column. Add it.")
        return {names[0]: np.arange(len(edits))}
    rows: dict[str, Ints] = edits.groupby(edits["video"].astype(str).to_numpy(), dropna=False).indices
    for name in sorted(map(str, rows.keys() - set(names))):
        raise InputError(f"The edits are for '{name}', which lacks a prediction or truth. {did_you_mean(name, names)}")
    return rows


def count_changes(recounter: Recounter, edits: pd.DataFrame) -> Ints:
    """For each edit of one video, the change in the six counts and in the number of nodes."""
    changes = [
        (*recounter.change(edit), (edit.node is not None) - (edit.dropped is not None))
        for edit in interpret(recounter.base.pred, edits)
    ]
    return np.array(changes, dtype=np.int64).reshape(-1, len(TALLIES))


def score_changes(base: Score, videos: Ints, changes: Ints) -> Floats:
    """The change in the pooled score for each row of `changes`, made alone in that row of `base.counts`."""
    sums, after = score_sums(base.counts), base.counts.iloc[videos].reset_index(drop=True)
    after[TALLIES] += changes
    return pooled_score(sums.sum(axis=0) + (score_sums(after) - sums[videos])) - base.total


# %%
#| exporti
def score_deltas(
    pred: Videos,
    truth: Videos,
    edits: pd.DataFrame,
    *,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> pd.DataFrame:
    """The edits, with what each would change if made alone: `delta_edge_tp` and the other counts, `delta_nodes`, `delta_score`."""
    pred, truth = by_name(pred), by_name(truth)
    rows_of = _rows_by_video(edits, pred, truth)
    changes, videos = np.zeros((len(edits), len(TALLIES)), dtype=np.int64), np.zeros(len(edits), dtype=np.int64)
    counts = []
    for number, (name, known) in enumerate(progress(truth.items(), "Scoring edits")):
        recounter = Recounter(pred.get(name, sketch()), known, reach_um, rules)
        counts.append(count_row(name, recounter.base, dense))
        if name in rows_of:
            changes[rows_of[name]], videos[rows_of[name]] = count_changes(recounter, edits.iloc[rows_of[name]]), number
    base = Score(pd.DataFrame(counts), rules, reach_um)
    return edits.assign(**dict(zip(DELTAS, changes.T, strict=True)), delta_score=score_changes(base, videos, changes))


# %% [markdown]
# Truth has one division, of which the prediction follows one daughter. It also has a stray node, number 6.

# %%
truth = sketch("0:20 1:20 2:10 3:10", "1:20 2:30 3:30")
pred = sketch("0:20 1:20 2:10 3:10", "2:30 3:30", "2:60")
edits = pd.DataFrame(
    [("fork", 1, 4), ("fork", 1, 6), ("fork", 2, 5), ("redirect", 1, 4), ("remove_node", 6, -1)],
    columns=["kind", "source", "target"],
)
deltas = score_deltas(pred, truth, edits, dense=True)
assert np.sign(deltas["delta_score"]).tolist() == [1, -1, -1, 0, 1]
deltas.round(3)

# %% [markdown]
# ## Edits do not add up
#
# Two edits can mend the same division, or spoil each other, and even distant ones share a denominator:
#
# $$\text{interaction} = \Delta S(R_1 \cup \dots \cup R_n) - \sum_k \Delta S(R_k)$$
#
# So deltas are for choosing, and a chosen set is always scored again as a whole.


# %%
#| exporti
def interaction(before: Score, after: Score, deltas: pd.DataFrame) -> pd.DataFrame:
    together = [*(after.counts[TALLIES].sum() - before.counts[TALLIES].sum()), after.total - before.total]
    table = pd.DataFrame({"together": together, "one_by_one": deltas[[*DELTAS, "delta_score"]].sum()}, dtype=float)
    return table.assign(interaction=table["together"] - table["one_by_one"]).T


# %%
#| exporti
def joint_score_delta(
    pred: Videos,
    truth: Videos,
    edits: pd.DataFrame,
    *,
    reach_um: float = REACH_UM,
    rules: Rules = "local",
    dense: bool = False,
) -> pd.DataFrame:
    """What the edits change `together`, the sum of their deltas `one_by_one`, and the `interaction`: a row each."""
    deltas = score_deltas(pred, truth, edits, reach_um=reach_um, rules=rules, dense=dense)
    pred, rows = by_name(pred), _rows_by_video(edits, pred, truth)
    changed = {**pred, **{name: apply_edits(pred[name], edits.iloc[own]) for name, own in rows.items()}}
    before, after = (score_lineages(side, truth, reach_um, rules, dense) for side in (pred, changed))
    return interaction(before, after, deltas)


# %% [markdown]
# A fork at the right frame finds the division, and so does a fork one frame early. Both together find it only once.

# %%
early = sketch("0:20 1:20 2:10 3:10", "2:30 3:30", "1:28")
competing = pd.DataFrame([("fork", 1, 4), ("bridge_fork", 0, 4)], columns=["kind", "source", "target"])
both = joint_score_delta(early, truth, competing)
assert both.loc["one_by_one", "delta_division_tp"] == 2 and both.loc["interaction", "delta_score"] < 0
both.round(3)
