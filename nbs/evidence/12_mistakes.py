# %% [markdown]
# # Inverted and swapped columns
#
# An AUC of 0.002 is no bad model. It is an excellent one with its labels the wrong way round, or the probability of "normal" saved in place of "abnormal".
# Likewise, two findings that are predicted better by *each other's* columns have had their headers exchanged. Any model would beat such a table, so
# the mistake is named, and a comparison that has one is `invalid`.

# %%
#| default_exp evidence.mistakes

# %%
#| exporti
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from cellmri.base.errors import first_few
from cellmri.evidence.delong import delong
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference, scores_for

# %% [markdown]
# ## Every column against every finding
#
# The AUC is linear in the ranks of the scores, so one ranking of the table gives a finding's AUC for all columns. A soft label counts as the nearer
# class. Beside it goes the standard error of an AUC by chance, $\sqrt{(n + 1) / 12\,n_+ n_-}$, widened as if the cases of one group were copies.


# %%
#| exporti
def crossed_aucs(scores: pd.DataFrame, reference: Reference) -> tuple[pd.DataFrame, pd.Series]:
    """The AUC of each finding (rows) by each column of scores, and each finding's standard error by chance."""
    rows, errors, group_size = {}, {}, len(scores) / reference.grouping.nunique()
    for finding in reference.labels:
        positive = reference.labels[finding].dropna() >= 0.5
        if pairs := positive.sum() * (~positive).sum():
            ranks = scores.loc[positive.index].rank()[positive]
            rows[finding] = (ranks.mean() - (len(ranks) + 1) / 2) / (~positive).sum()
            errors[finding] = np.sqrt(group_size * (len(positive) + 1) / (12 * pairs))
    return pd.DataFrame(rows, scores.columns).T[list(rows)], pd.Series(errors, dtype=float)


# %% [markdown]
# ## Beyond chance
#
# A model that has learned nothing must not be accused. So a finding is inverted only if its AUC is under 0.4, and further below a half than chance would
# put any of the findings once in 200 tables. For swaps we find the best one-to-one match of columns to findings, whichever way up. A cycle in it counts
# if each of its findings is clearly predicted by its new column, and together they gain beyond doubt by DeLong's test: related findings predict each
# other too, but not better than themselves.


# %%
#| exporti
def _gain_in_errors(scores: pd.DataFrame, columns: pd.Series, reference: Reference) -> float:
    """What some findings gain by these other columns, in standard errors of the sum."""
    moved = scores[list(columns)].set_axis(columns.index, axis=1)
    gains = delong(
        Predictions(scores), Predictions(moved), replace(reference, labels=reference.labels[columns.index].round())
    )
    return float(gains["delta"].sum() / max(np.hypot.reduce(gains["error"].to_numpy()), 1e-9))


def mistakes(predictions: Predictions, reference: Reference) -> list[str]:
    """A line for each sign that columns of the predictions or of the labels are inverted or swapped."""
    from scipy.optimize import linear_sum_assignment

    scores = scores_for(predictions, reference)
    crossed, error = crossed_aucs(scores, reference)
    if crossed.empty:
        return []
    own, upright = pd.Series(np.diag(crossed), crossed.index), 0.5 + np.abs(crossed.to_numpy() - 0.5)
    rows, best = linear_sum_assignment(upright, maximize=True)
    moved, cycle = crossed.to_numpy()[rows, best], connected_components(np.eye(len(rows))[best], directed=False)[1]
    table = pd.DataFrame({"own": own, "moved": moved, "column": crossed.columns[best], "error": error})
    found, swapped = [], list[str]()
    for _, ring in table.groupby(cycle):
        clear = ring["moved"] > np.maximum(ring["own"], 0.5 + 2.5 * ring["error"])
        if clear.all() and _gain_in_errors(scores, ring["column"], reference) > 3.5:
            swapped += list(ring.index)
            each = [
                f"{name} scores {one['own']:.2f}, but {one['moved']:.2f} by the column {one['column']}"
                for name, one in ring.iterrows()
            ]
            found += [
                f"Columns look swapped in {predictions.name} or in {Path(reference.name).name}: {'; '.join(each)}. Check the headers."
            ]
    inverted = own[(own < 0.4) & (own < 0.5 + ndtri(0.005 / len(own)) * error) & ~own.index.isin(swapped)]
    if len(inverted):
        named = first_few(
            [f"{finding} (AUC {auc:.3f}, or {1 - auc:.3f} if turned)" for finding, auc in inverted.items()], 12
        )
        found += [
            f"Far below chance, so probably inverted, in {predictions.name} or in {Path(reference.name).name}: {named}. "
            "A label of 1, and a higher score, must both mean that the finding is present."
        ]
    return found


# %% [markdown]
# A network of the [sample](07_sample.ipynb), as published and then spoilt: the two bundle branch blocks exchanged, and one column turned.

# %%
from seaborn import heatmap

from cellmri.base.figures import figure
from cellmri.evidence.sample import sample

reference, (model,) = sample("models/model_1")
spoilt = Predictions(
    model.values.rename(columns={"RBBB": "LBBB", "LBBB": "RBBB"}).assign(AF=1 - model.values["AF"]), "spoilt"
)
assert not mistakes(model, reference) and len(mistakes(spoilt, reference)) == 2
print(*mistakes(spoilt, reference), sep="\n")
with figure(1, 2, size=(8.5, 3.2)) as (drawn, panels):
    for panel, table in zip(panels, (model, spoilt), strict=True):
        crossed, _ = crossed_aucs(scores_for(table, reference), reference)
        heatmap(crossed, vmin=0, vmax=1, cmap="RdBu", annot=True, fmt=".2f", cbar=False, ax=panel)
        panel.set(title=table.name, xlabel="column of scores", ylabel="finding")
        panel.tick_params(rotation=0, length=0)
drawn
