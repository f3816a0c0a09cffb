# %% [markdown]
# # AUC, and how sure we are of it
#
# Take one positive case and one negative. The area under the ROC curve is the chance that the positive has the higher score, with half
# credit for a tie. Writing $H$ for that credit,
#
# $$\text{AUC} = \frac{1}{n_+ n_-} \sum_{i \in +} \sum_{j \in -} H(s_i - s_j)$$
#
# With no positives or no negatives there are no pairs. The AUC is then undefined, and we return NaN rather than a polite 0.5.

# %%
#| default_exp evidence.auc

# %%
#| exporti
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from cellmri.base.errors import InputError
from cellmri.evidence.predictions import align
from cellmri.evidence.reference import checked_labels, grouping
from cellmri.evidence.verdict import Statistic, interval, resample

Floats = NDArray[np.float64]
MACRO = "macro"


# %%
#| exporti
def _unmasked(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    if isinstance(labels, pd.Series) and isinstance(scores, pd.Series):
        scores = align(scores.to_frame("score"), labels.dropna().index, ["score"])["score"].reindex(labels.index)
    truth, values = np.asarray(labels, dtype=float), np.asarray(scores, dtype=float)
    if truth.ndim != 1 or truth.shape != values.shape:
        raise InputError(f"Give one label and one score a case, not shapes {truth.shape} and {values.shape}.")
    truth, values = truth[~np.isnan(truth)], values[~np.isnan(truth)]
    if np.isnan(values).any() or ((truth < 0) | (truth > 1)).any():
        raise InputError("Labels must be from 0 to 1, or NaN where unknown, and each labelled case needs a score.")
    return truth, values


def is_soft(labels: ArrayLike) -> bool:
    """Whether any label lies strictly between 0 and 1."""
    values = np.asarray(labels, dtype=float)
    return bool(((values > 0) & (values < 1)).any())


def pair_share(positives: Floats, negatives: Floats) -> float:
    """The AUC of two sets of scores. Binary search counts the negatives below, and not above, each positive."""
    positives, negatives = np.sort(positives), np.sort(negatives)
    twice = negatives.searchsorted(positives, "left").sum() + negatives.searchsorted(positives, "right").sum()
    return float(twice / (2 * len(positives) * len(negatives))) if len(positives) and len(negatives) else np.nan


# %%
#| exporti
def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The AUC of one finding. Labels are 0, 1, or NaN where masked."""
    truth, values = _unmasked(labels, scores)
    if is_soft(truth):
        raise InputError("Some labels are between 0 and 1. Threshold them, or use soft_auc.")
    return pair_share(values[truth == 1], values[truth == 0])


# %%
assert auc([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1]) == 0.75
assert auc([1, 0, np.nan], [0.5, 0.5, 0.9]) == 0.5
assert np.isnan(auc([0, 0], [0.1, 0.9]))

# %% [markdown]
# Here are the pairs of one finding in the [sample](07_sample.ipynb), with both classes sorted by score. Each cell is one pair, shaded if it is in the right
# order. The edge of the shading is the ROC curve, and the AUC is the shaded share. We draw only the 40 highest negatives, since nearly all the other
# pairs are right.

# %%
from cellmri.base.figures import figure
from cellmri.evidence.sample import sample

reference, (first, second) = sample("models/model_1", "models/model_date_order")
truth, scores = reference.labels["1dAVb"], first.values["1dAVb"]
positives, negatives = (np.sort(scores[truth == label])[::-1] for label in (1, 0))
credit = (np.sign(positives[:, None] - negatives) + 1) / 2
assert np.isclose(credit.mean(), auc(truth, scores))
with figure(size=(5.5, 3.8)) as (drawn, axes):
    axes.pcolormesh(credit[:, :40], cmap="Blues", vmin=-0.1, vmax=2, edgecolors="white", linewidth=0.4)
    axes.set(xlabel=f"negatives, highest first (of {len(negatives)})", ylabel="positives, highest first", aspect=1)
    axes.set_title(f"{(1 - credit).sum():g} of {credit.size:,} pairs are wrong: AUC {credit.mean():.4f}")
drawn

# %% [markdown]
# ## Soft labels
#
# A label read from a report is a probability $q$. Instead of thresholding it, SoftAUC lets each pair of different cases count as much as it
# is likely to be a positive and a negative:
#
# $$\text{SoftAUC} = \frac{\sum_{i \ne j} q_i (1 - q_j)\, H(s_i - s_j)}{\sum_{i \ne j} q_i (1 - q_j)}$$
#
# On labels of 0 and 1 this is the AUC. On soft ones even a perfect order stays below 1, so the two are not on one scale.


# %%
#| exporti
def soft_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """SoftAUC of one finding. Labels are probabilities, or NaN where masked."""
    truth, values = _unmasked(labels, scores)
    if not is_soft(truth):
        return pair_share(values[truth == 1], values[truth == 0])
    level = np.unique(values, return_inverse=True)[1]
    positive, negative, own = np.bincount(level, truth), np.bincount(level, 1 - truth), truth @ (1 - truth)
    wins, pairs = positive @ (negative.cumsum() - negative / 2) - own / 2, positive.sum() * negative.sum() - own
    return float(wins / pairs) if len(truth) > 1 else np.nan


def macro_auc(scores: pd.DataFrame, labels: pd.DataFrame) -> float:
    """The mean AUC of the findings that have one; SoftAUC where labels are soft. Both tables are indexed by id."""
    labels = checked_labels(labels)
    values = align(scores, labels.index, list(labels)).to_numpy()
    return float(pd.Series(map(soft_auc, labels.to_numpy().T, values.T)).mean())


# %%
assert np.isclose(soft_auc([0.9, 0.2], [2, 1]), 0.9 * 0.8 / (0.9 * 0.8 + 0.2 * 0.1))

# %% [markdown]
# ## Thousands of resamples, one sort
#
# A resample never changes the order of the scores; it changes how many times each group counts. So we sort once. The ROC curve is then a
# staircase, with one step for each run of positives that no negative separates. Two sparse matrices say how much of each step's positives
# belong to each group, and how much of the negatives that are passed on the way up to it. For a whole batch of counts $w$,
#
# $$\text{wins} = \sum_\text{steps} (Pw) \cdot \operatorname{cumsum}(Nw)$$
#
# A negative is entered in two halves, at the first step that reaches it and at the first that exceeds it, which gives ties their half credit.
# Under soft labels, the pairs that a case makes with its own copies are taken out again.


# %%
#| exporti
class _Staircase:
    """One finding's AUC as a function of (groups, resamples) counts."""

    def __init__(self, labels: Floats, scores: Floats, group: NDArray[np.intp], groups: int) -> None:
        up, down, soft = labels > 0, labels < 1, is_soft(labels)
        negatives = np.sort(scores[down])
        height = negatives.searchsorted(scores[up], "left") + negatives.searchsorted(scores[up], "right")
        _, first, step = np.unique(height, return_index=True, return_inverse=True)
        levels = scores[up][first]
        halves = np.concatenate([levels.searchsorted(scores[down], "left"), levels.searchsorted(scores[down], "right")])
        self.exact = np.float64 if soft or len(labels) > 2**20 else np.float32  # Sums of halves need few bits.
        self.positive = csr_array((labels[up], (step, group[up])), (len(levels), groups), self.exact)
        passed = np.tile(1 - labels[down], 2) / 2, (halves, np.tile(group[down], 2))
        self.negative = csr_array(passed, (len(levels) + 1, groups), self.exact)
        self.own = np.bincount(group, np.nan_to_num(labels * (1 - labels)), groups) if soft else None

    def __call__(self, counts: NDArray[np.float32]) -> Floats:
        positive, below = self.positive @ counts, np.cumsum(self.negative @ counts, axis=0)
        own = 0 if self.own is None else self.own @ counts**2
        wins = np.einsum("sr,sr->r", positive, below[:-1], dtype=float) - own / 2
        pairs = positive.sum(axis=0, dtype=float) * below[-1] - own
        return np.asarray(wins / np.where(pairs > 1e-9, pairs, np.nan))


def auc_statistic(tables: Sequence[pd.DataFrame], labels: pd.DataFrame, groups: pd.Series) -> Statistic:
    """From (resamples, groups) counts to (resamples, tables, findings + 1) AUCs. The last is the macro."""
    group, names = pd.factorize(groups, sort=True)
    stairs = [
        _Staircase(truth, scores, group, len(names))
        for table in tables
        for truth, scores in zip(
            labels.to_numpy().T, align(table, labels.index, list(labels)).to_numpy().T, strict=True
        )
    ]

    def per_finding(counts: Floats) -> Floats:
        by_group = np.ascontiguousarray(counts.T, dtype=np.float32)
        return np.transpose([stair(by_group) for stair in stairs]).reshape(len(counts), len(tables), -1)

    defined = np.isfinite(per_finding(np.ones((1, len(names))))[0, 0])

    def statistic(counts: Floats) -> Floats:
        found = per_finding(counts)
        return np.dstack([found, found[..., defined].mean(axis=2) if defined.any() else found[..., 0]])

    return statistic


# %% [markdown]
# ## Intervals
#
# A resample may draw no positive of a rare finding. It is then left out of that finding's interval and of the macro's, and counted under
# `lost`: averaging the remaining findings instead would be a different score. A finding that is undefined on the full data is in no macro.


# %%
#| exporti
def bootstrap_aucs(
    tables: Sequence[pd.DataFrame],
    labels: pd.DataFrame,
    groups: "pd.Series | None",
    rng: np.random.Generator | None,
    resamples: int,
) -> tuple[Floats, Floats, int]:
    """(tables, findings + 1) AUCs, the same on each shared resample, and the number of groups."""
    labels = checked_labels(labels)
    if MACRO in labels:
        raise InputError(f"A finding cannot be called '{MACRO}', which names their mean. Rename the column.")
    groups = grouping(labels.index, groups)
    statistic, count = auc_statistic(tables, labels, groups), groups.nunique()
    draws = resample(statistic, count, rng or np.random.default_rng(0), resamples)
    return statistic(np.ones((1, count)))[0], draws, count


def with_intervals(columns: dict[str, Floats], draws: Floats, groups: int, findings: Sequence[str]) -> pd.DataFrame:
    low, high = np.transpose([interval(column, groups) for column in draws.T])
    table = columns | {"low": low, "high": high, "lost": np.isnan(draws).sum(axis=0)}
    return pd.DataFrame(table, index=pd.Index([*findings, MACRO], name="finding"))


# %%
#| exporti
def auc_table(
    scores: pd.DataFrame,
    labels: pd.DataFrame,
    groups: "pd.Series | None" = None,
    rng: np.random.Generator | None = None,
    resamples: int = 5000,
) -> pd.DataFrame:
    """A row for each finding and for `macro`: `auc`, its 95% interval, `lost` resamples, `positives` and `negatives`."""
    (found,), draws, count = bootstrap_aucs([scores], labels, groups, rng, resamples)
    table = with_intervals({"auc": found}, draws[:, 0], count, list(labels))
    return table.assign(positives=labels.astype(float).sum(), negatives=(1 - labels.astype(float)).sum())


def auc_difference(
    a: pd.DataFrame,
    b: pd.DataFrame,
    labels: pd.DataFrame,
    groups: "pd.Series | None" = None,
    rng: np.random.Generator | None = None,
    resamples: int = 5000,
) -> pd.DataFrame:
    """A row for each finding and for `macro`: the AUCs `a` and `b`, and `delta` = b - a with its paired 95% interval."""
    (first, second), draws, count = bootstrap_aucs([a, b], labels, groups, rng, resamples)
    columns = {"a": first, "b": second, "delta": second - first}
    return with_intervals(columns, draws[:, 1] - draws[:, 0], count, list(labels))


# %% [markdown]
# The sample's findings have 13 to 37 positives each, so a resample hardly ever loses one.

# %%
table = auc_table(first.values, reference.labels)
assert np.isclose(table.loc["macro", "auc"], macro_auc(first.values, reference.labels))
table.round(4)

# %% [markdown]
# These are the resamples behind such intervals, for two networks. On the left each has its own spread. On the right is their difference on the same
# resamples, which is what a comparison reads. The lumps are one exam with AF that the second network ranks low, drawn never, once or twice.

# %%
_, draws, _ = bootstrap_aucs([first.values, second.values], reference.labels, None, None, 5000)
gain = auc_difference(first.values, second.values, reference.labels).loc["macro"]
assert gain["low"] < gain["delta"] < gain["high"]
with figure(1, 2, size=(8.5, 2.8)) as (drawn, (apart, paired)):
    apart.hist(draws[:, :, -1], 60, histtype="step", label=[first.name, second.name])
    apart.set(xlabel="macro AUC", ylabel="resamples")
    apart.legend(loc="upper left")
    paired.hist(draws[:, 1, -1] - draws[:, 0, -1], 60, color="0.6")
    paired.axvspan(gain["low"], gain["high"], color="C2", alpha=0.2)
    for panel in (apart, paired):
        panel.locator_params(axis="x", nbins=4)
    paired.axvline(0, color="black", linewidth=1)
    paired.set(xlabel="second minus first, and its 95% interval")
drawn
