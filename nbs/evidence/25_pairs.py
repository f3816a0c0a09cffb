# %% [markdown]
# # What does a candidate add?
#
# Neither its own AUC nor its correlation with the base says whether a model will help a blend. Pairs do. Mixed in at weight $w$, the candidate $u$ changes the
# margin of a positive $i$ over a negative $j$ to
#
# $$m_{ij}(w) = (1 - w)(b_i - b_j) + w\,(u_i - u_j)$$
#
# A pair is *repaired* if its credit $H(m_{ij})$ goes up, and *broken* if it goes down; making or undoing a tie is half of one. The change in AUC is exactly
# repaired minus broken, over all pairs.

# %%
#| default_exp evidence.pairs

# %%
#| exporti
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.figures import PALETTE, figure
from cellmri.evidence.auc import MACRO, bootstrap_aucs, with_intervals
from cellmri.evidence.bank import Member, cohort_of, default_mean
from cellmri.evidence.reference import Reference
from cellmri.evidence.scores import Summary, as_text, cautions, context, metric_of
from cellmri.evidence.trees import Mean, Operator, evaluate
from cellmri.evidence.verdict import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Counting and naming the pairs
#
# We walk through the positives, and compare each with all the negatives at once. One badly placed case is in many pairs, so as examples we
# keep only each positive's largest swing in either direction. Under soft labels a pair counts $q_i (1 - q_j)$.


# %%
#| exporti
def _changes(
    labels: pd.Series, before: pd.Series, after: pd.Series
) -> tuple[dict[str, float], list[dict[str, object]]]:
    ids = labels.dropna().index
    truth, old, new = (column[ids].to_numpy() for column in (labels, before, after))
    totals, examples = {"pairs": 0.0, "repaired": 0.0, "broken": 0.0}, []
    for at in np.flatnonzero(truth):
        weight = truth[at] * (1 - truth) * (np.arange(len(ids)) != at)
        was, now = old[at] - old, new[at] - new
        credit = weight * (np.sign(now) - np.sign(was)) / 2
        totals["pairs"] += weight.sum()
        for change, amount in (("repaired", credit.clip(min=0)), ("broken", -credit.clip(max=0))):
            if amount.any():
                totals[change] += amount.sum()
                other = (amount * np.abs(now - was)).argmax()
                pair = {"change": change, "positive": ids[at], "negative": ids[other]}
                examples.append(pair | {"before": was[other], "after": now[other], "pairs": amount.sum()})
    return totals, examples


# %% [markdown]
# ## Along the weight
#
# The curve shows the change in macro AUC at each weight, with its paired interval. Its peak was picked by looking, so it is a hint and not a score: the
# [search](26_selection.ipynb) gives an honest one.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Contribution:
    """`summary` counts pairs by finding, `examples` names some (with their margins), and `curve` follows the weight."""

    summary: Summary
    examples: pd.DataFrame
    curve: pd.DataFrame

    def __repr__(self) -> str:
        most = self.examples.groupby("change").head(5).sort_values("change", ascending=False, kind="stable")
        named = f"Positives in the most changed pairs, each with one of them:\n{as_text(most).to_string(index=False)}"
        along = f"Change in the macro along the weight:\n{as_text(self.curve.iloc[::2]).to_string()}"
        return "\n\n".join([str(self.summary), named if len(most) else "No pair changes.", along])

    def plot(self) -> "Figure":
        """Repaired and broken pairs by finding, and the change along the weight."""
        counts = self.summary.table.drop(index=MACRO).iloc[::-1]
        with figure(1, 2, size=(9, max(3.2, 1 + 0.28 * len(counts)))) as (drawn, (left, right)):
            for change, sign, colour in (("repaired", 1, PALETTE[0]), ("broken", -1, PALETTE[3])):
                left.barh(counts.index, sign * 100 * counts[change] / counts["pairs"], 0.6, color=colour, label=change)
            left.plot(100 * counts["delta"], counts.index, "ko", markersize=4, label="net")
            left.set(xlabel="pairs (% of all)", ylim=(-0.8, len(counts) - 0.2))
            left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
            right.axhline(0, color="grey", linewidth=0.8)
            right.fill_between(self.curve.index, self.curve["low"], self.curve["high"], alpha=0.25, linewidth=0)
            right.plot(self.curve["delta"])
            right.set(xlabel="weight of the candidate", ylabel="change in macro AUC (95% interval)")
        return drawn


# %%
#| exporti
def _pair_tables(labels: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Counts by finding, and the examples."""
    changes = {name: _changes(labels[name], before[name], after[name]) for name in labels}
    counts = pd.DataFrame({name: totals for name, (totals, _) in changes.items()}).T
    counts.loc[MACRO] = counts.sum()
    rows = [{"finding": name} | pair for name, (_, pairs) in changes.items() for pair in pairs]
    examples = pd.DataFrame(rows, columns=["finding", "change", "positive", "negative", "before", "after", "pairs"])
    return counts.round(1), examples.sort_values("pairs", ascending=False, kind="stable", ignore_index=True)


# %%
#| export
def contribution(
    base: Member,
    candidate: Member,
    reference: Reference,
    *,
    weight: float = 0.5,
    mean: Operator | None = None,
    clip: float | None = None,
) -> Contribution:
    """What mixing `candidate` into `base` at `weight` repairs and breaks. The `mean` is by default that of their scale."""
    if not 0 <= weight <= 1 or base.name == candidate.name:
        raise InputError("Give two members with different names, and a weight from 0 to 1.")
    cohort, operator = cohort_of([base, candidate], reference), mean or default_mean([base, candidate])
    names, shares = (base.name, candidate.name), pd.Index(np.arange(21) / 20, name="weight")
    mixes = [evaluate(Mean(operator, names, (1 - share, share), clip), cohort) for share in (*shares, weight)]
    labels, resamples = reference.labels, 1000
    found, draws, groups = bootstrap_aucs(mixes, labels, reference.grouping, None, resamples)
    gains, drawn = found - found[0], draws - draws[:, :1]

    ends = [interval(drawn[:, at, -1], groups) for at in range(len(shares))]
    curve = pd.DataFrame(ends, shares, ["low", "high"]).assign(delta=gains[:-1, -1])[["delta", "low", "high"]]
    counts, examples = _pair_tables(labels, mixes[0], mixes[-1])
    table = counts.join(with_intervals({"delta": gains[-1]}, drawn[:, -1], groups, list(labels)))
    title = (
        f"{metric_of(reference)} pairs changed by {candidate.name} at {weight:g} in a {operator} mean with {base.name}"
    )
    above = context(title, reference, base.predictions, candidate.predictions)
    notes = cautions(pd.Series(found[-1], table.index), table["lost"], reference, resamples)
    return Contribution(Summary(table.drop(columns="lost"), above, tuple(notes)), examples, curve)


# %% [markdown]
# Two networks of the [sample](07_sample.ipynb). Each repairs some of the other's pairs and breaks others, and what is left over is the whole change in AUC.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

reference, (base, candidate) = sample("models/model_1", "models/model_2")
added = contribution(Member(base), Member(candidate), reference)
counts = added.summary.table.drop(index="macro")
assert np.allclose((counts["repaired"] - counts["broken"]) / counts["pairs"], counts["delta"])
added.plot()

# %% [markdown]
# The positives that are in the most changed pairs, which are the exams to look at:

# %%
added.examples.head().round(3)
