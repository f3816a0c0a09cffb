# %% [markdown]
# # DeLong's test
#
# Journals ask for it by name. It needs no resampling: an AUC is a mean over pairs, so its variance follows from each case's *placement*, the share of the
# other class that it is ordered rightly against. For two models on the same cases, the placements are subtracted first (DeLong, DeLong and Clarke-Pearson
# 1988).

# %%
#| default_exp evidence.delong

# %%
#| exporti
import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from cellmri.evidence.auc import is_soft
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference, scores_for

# %% [markdown]
# ## Placements
#
# A case's rank among all, less its rank in its own class, is the number of the other class below it, with half for each tie.


# %%
#| exporti
def _placements(positive: pd.Series, scores: pd.Series) -> pd.Series:
    below = scores.rank() - scores.groupby(positive).rank()
    return (below / (~positive).sum()).where(positive, 1 - below / positive.sum())


# %%
assert _placements(pd.Series([True, True, False, False]), pd.Series([0.9, 0.4, 0.6, 0.1])).tolist() == [1, 0.5, 0.5, 1]

# %% [markdown]
# ## Two knees of one patient
#
# The original test takes cases to be independent. Obuchowski's form (1997) sums the centred placements within each group first: $u_g$ over its positives,
# divided by $n_+$, and $v_g$ over its negatives, divided by $n_-$. With $G_+$ groups that hold a positive, $G_-$ that hold a negative and $G$ in all,
#
# $$\operatorname{Var} = \frac{G_+}{G_+ - 1}\sum u_g^2 + \frac{G_-}{G_- - 1}\sum v_g^2 + \frac{2G}{G - 1}\sum u_g v_g$$
#
# With one case a group the last term vanishes, and this is DeLong's. Like the bootstrap over cases, it knows nothing of training or choosing, so it
# stands beside the verdict and never decides it.


# %%
#| exporti
def _mean_and_error(placements: pd.Series, positive: pd.Series, groups: pd.Series) -> tuple[float, float]:
    mean = float(placements[positive].mean())
    u, v = (((placements - mean)[side] / side.sum()).groupby(groups).sum() for side in (positive, ~positive))
    if min(len(u), len(v)) < 2:
        return mean, np.nan
    count = groups.nunique()
    variance = (
        sum(len(own) / (len(own) - 1) * (own**2).sum() for own in (u, v)) + 2 * count / (count - 1) * (u * v).sum()
    )
    return mean, float(np.sqrt(max(variance, 0)))


def delong(a: Predictions | None, b: Predictions, reference: Reference) -> pd.DataFrame:
    """By finding, the AUC of `b` minus that of `a` (or of chance): `delta`, `error`, a 95% interval, and the two-sided `p`.

    Findings with soft labels, or without both classes, have none.
    """
    first, second, rows = scores_for(a, reference) if a else None, scores_for(b, reference), []
    for finding in reference.labels:
        labels = reference.labels[finding].dropna()
        if is_soft(labels) or labels.nunique() < 2:
            rows.append((np.nan, np.nan))
            continue
        positive, ids = labels == 1, labels.index
        base = 0.5 if first is None else _placements(positive, first.loc[ids, finding])
        rows.append(
            _mean_and_error(_placements(positive, second.loc[ids, finding]) - base, positive, reference.grouping[ids])
        )
    table = pd.DataFrame(rows, reference.labels.columns.rename("finding"), ["delta", "error"])
    delta, margin = table["delta"], ndtri(0.975) * table["error"]
    return table.assign(low=delta - margin, high=delta + margin, p=2 * ndtr(-(delta / table["error"]).abs()))


# %% [markdown]
# Two networks of the [sample](07_sample.ipynb). DeLong's intervals are symmetric. The bootstrap's lean to one side, as they should this close to an AUC of 1.
# The [benchmark](../benchmarks/verdicts.ipynb) checks the test against another implementation.

# %%
from cellmri.base.figures import figure
from cellmri.evidence.auc import auc_difference
from cellmri.evidence.sample import sample

reference, (first, second) = sample("models/model_1", "models/model_date_order")
tables = {
    "DeLong": delong(first, second, reference),
    "bootstrap": auc_difference(first.values, second.values, reference.labels).drop("macro"),
}
assert np.allclose(tables["DeLong"]["delta"], tables["bootstrap"]["delta"])
with figure(size=(6, 3)) as (drawn, axes):
    for at, (name, table) in enumerate(tables.items()):
        axes.hlines(np.arange(6) + 0.25 * at, table["low"], table["high"], f"C{at}", label=name)
    axes.axvline(0, color="black", linewidth=1)
    axes.set(xlabel="difference in AUC (95% interval)", yticks=np.arange(6) + 0.12, yticklabels=table.index)
    axes.legend()
drawn
