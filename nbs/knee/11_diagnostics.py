# %% [markdown]
# # Are these targets any good?
#
# Before a day of training, a minute of looking. Against the expert panel we ask about order (AUC), about level (log loss and Brier score), and about
# the cells that would do the most harm. The [counts of states](06_reports/01_readings.ipynb) need no experts at all.

# %%
#| default_exp knee.diagnostics

# %%
#| exporti
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import xlogy

from cellmri.base.figures import figure
from cellmri.evidence.auc import soft_auc
from cellmri.knee.labels.calibration import cells_of
from cellmri.knee.labels.targets import Targets

# %% [markdown]
# ## Against the experts
#
# A *confident error* is a target at least 0.9 away from the expert's answer. Masked cells are not scored, so `cells` is part of the result: a table
# can look good by saying little. Log loss clips at 0.001, or one hard 0 would make it infinite.


# %%
#| exporti
def _quality(cells: pd.DataFrame) -> dict[str, float]:
    value, expert = cells["value"], cells["expert"]
    clipped = value.clip(1e-3, 1 - 1e-3)
    return {
        "cells": len(cells),
        "auc": soft_auc(expert.to_numpy(), value.to_numpy()) if expert.nunique() > 1 else np.nan,
        "log_loss": -(xlogy(expert, clipped) + xlogy(1 - expert, 1 - clipped)).mean(),
        "brier": ((value - expert) ** 2).mean(),
        "confident_errors": int(((value - expert).abs() >= 0.9 - 1e-9).sum()),
    }


# %%
#| export
def target_quality(targets: Targets, expert: pd.DataFrame) -> pd.DataFrame:
    """For each finding and for `all`: cells scored, AUC (macro for `all`), log loss, Brier score and confident errors."""
    cells = cells_of(targets, expert).dropna()
    rows = {finding: _quality(cells[cells["finding"] == finding]) for finding in targets.value}
    macro = pd.Series([row["auc"] for row in rows.values()]).mean()
    return pd.DataFrame.from_dict(rows | {"all": _quality(cells) | {"auc": macro}}, orient="index")


def compare_targets(tables: Mapping[str, Targets], expert: pd.DataFrame) -> pd.DataFrame:
    """The row `all` of `target_quality`, for each table."""
    rows = {name: target_quality(targets, expert).loc["all"] for name, targets in tables.items()}
    return pd.DataFrame(rows).T.astype({"cells": int, "confident_errors": int})


def plot_reliability(tables: Mapping[str, Targets], expert: pd.DataFrame, bins: int = 5) -> Figure:
    """How often the experts say yes, against the target's value, over all findings. Bars are one standard error."""
    with figure(size=(4.2, 3.8)) as (drawn, axes):
        axes.plot([0, 1], [0, 1], color="0.75", linewidth=1)
        for name, targets in tables.items():
            cells = cells_of(targets, expert).dropna()
            binned = cells.groupby(np.minimum(cells["value"] * bins // 1, bins - 1))
            count, rate = binned.size(), binned["expert"].mean()
            smoothed = (rate * count + 1) / (count + 2)
            error = np.sqrt(smoothed * (1 - smoothed) / count)
            axes.errorbar(binned["value"].mean(), rate, error, marker="o", capsize=2, label=name)
        axes.set(xlabel="target value", ylabel="share positive to the experts", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        axes.legend(loc="upper left")
    return drawn


# %%
from dataclasses import replace

rng = np.random.default_rng(0)
chance = pd.DataFrame(rng.random((400, 2)), columns=["ACL", "Effusion"])
expert = (chance > rng.random(chance.shape)).astype(float)
honest, boastful = Targets.of(chance), Targets.of(chance**4 / (chance**4 + (1 - chance) ** 4))
quality = compare_targets({"honest": honest, "boastful": boastful}, expert)
assert quality["auc"].nunique() == 1 and quality["log_loss"].idxmin() == "honest"
quality.round(3)

# %% [markdown]
# The two simulated tables have the same AUC. Only the other measures, and the picture, tell them apart.

# %%
plot_reliability({"honest": honest, "boastful": boastful}, expert)

# %% [markdown]
# ## Where would training change?
#
# A cell pulls on its logit with the gradient $m\,w\,(p - q)$. The cells where that differs most between two tables are the ones to read by eye. With
# no predictions at hand, we take $p$ to be a student that has learnt the old targets exactly.


# %%
#| export
def gradient_changes(
    before: Targets, after: Targets, predictions: pd.DataFrame | None = None, top: int = 10
) -> pd.DataFrame:
    """The `top` cells whose gradient differs most between two tables of targets. A masked target shows as NaN."""
    before = before.select(after.value.index, after.value.columns)
    p = (
        before.labels.fillna(before.labels.mean()).fillna(0.5)
        if predictions is None
        else predictions.reindex_like(after.value)
    )
    old, new = (targets.mask * targets.weight * (p - targets.value) for targets in (before, after))
    frames = {"before": before.labels, "after": after.labels, "prediction": p, "change": new - old}
    cells = pd.MultiIndex.from_product([after.value.index, after.value.columns], names=["study", "finding"])
    table = pd.DataFrame({name: frame.to_numpy(float).ravel() for name, frame in frames.items()}, index=cells)
    return table.loc[table["change"].abs().nlargest(top).index].query("change != 0").reset_index()


# %%
corrected = replace(honest, value=honest.value.copy())
corrected.value.loc[7, "ACL"] = 1
changes = gradient_changes(honest, corrected)
assert changes[["study", "finding"]].to_numpy().tolist() == [[7, "ACL"]] and changes["change"][0] < 0
changes
