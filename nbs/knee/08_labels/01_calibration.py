# %% [markdown]
# # Calibration: spending a few expert reads well
#
# AUC cares only about the order of a table's values. Training cares about the values themselves, because the gradient of the loss at a logit is
# $p - q$: to a student that says 0.8, targets of 0.55 and 0.95 give opposite orders. A small panel of expert reads is too little to train on, but
# enough to tell what the report's words are worth. Four methods use it, and each keeps the order of what it moves.

# %%
#| default_exp knee.labels.calibration

# %%
#| exporti
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import brentq, isotonic_regression, minimize_scalar
from scipy.special import expit, logit

from cellmri.base.errors import InputError, did_you_mean
from cellmri.evidence.provenance import Exposure, Provenance
from cellmri.knee.labels.targets import Targets

Floats = NDArray[np.float64]
Method = Literal["temperature", "prevalence", "groups", "isotonic"]

# %% [markdown]
# All four work on one long table, with a row for each unmasked cell. `expert` is NaN wherever no expert spoke, so expert rows may be partly filled.
# Targets that did not come from a reader have two groups, above and below one half.


# %%
#| exporti
def _logit(values: Any) -> Floats:
    return np.asarray(logit(np.clip(values, 1e-4, 1 - 1e-4)))


def cells_of(targets: Targets, expert: pd.DataFrame | None = None) -> pd.DataFrame:
    """`study, finding, value, state, expert` for each unmasked cell, row by row."""
    value, (rows, columns) = targets.value, np.nonzero(targets.mask.to_numpy())
    state = np.where(value >= 0.5, "positive", "negative") if targets.state is None else targets.state.to_numpy()
    labels = np.full(value.shape, np.nan) if expert is None else expert.reindex_like(value).to_numpy(float)
    found = {"value": value.to_numpy(float), "state": state, "expert": labels}
    where = {"study": value.index[rows], "finding": value.columns[columns]}
    return pd.DataFrame(where | {name: array[rows, columns] for name, array in found.items()})


# %% [markdown]
# ## Temperature and prevalence
#
# The simplest map has one number, $q' = \sigma(a \operatorname{logit} q)$, chosen for the least log loss. It softens an overconfident reader.
#
# Reports also miss some findings more than others. So the second map adds a shift $\delta$ to each finding's logits, until the mean over the expert
# cases is the experts' own rate. One imaginary case that agrees with the reader keeps that rate off 0 and 1.


# %%
#| exporti
def _fit_temperature(cells: pd.DataFrame) -> pd.DataFrame:
    read = cells.dropna()
    logits, expert = _logit(read["value"]), read["expert"].to_numpy()
    best = minimize_scalar(lambda a: np.mean(np.logaddexp(0, a * logits) - expert * a * logits), bounds=(0.05, 4))
    return pd.DataFrame({"finding": cells["finding"].unique(), "slope": best.x})


def _shift_to(values: Any, mean: float) -> float:
    """The shift of the logits that brings the mean of `values` to `mean`."""
    logits, mean = _logit(values), float(np.clip(mean, 1e-3, 1 - 1e-3))
    return float(brentq(lambda shift: expit(logits + shift).mean() - mean, -20, 20))


def _fit_prevalence(cells: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for finding, own in cells.dropna().groupby("finding", sort=False):
        rate = (own["expert"].sum() + own["value"].mean()) / (len(own) + 1)
        rows.append({"finding": finding, "cases": len(own), "rate": rate, "shift": _shift_to(own["value"], rate)})
    return pd.DataFrame(rows)


# %% [markdown]
# ## Report groups
#
# Neither map can tell a hedged tear from a small effusion that happened to get the same value. Their *states* can. But nine expert cases cannot say
# how often "small effusion" means effusion. So the rate of finding $c$ in group $g$ is pulled toward the group's rate over all findings, as if
# $\kappa = 15$ more cases had been read:
#
# $$\hat\pi_{c,g} = \frac{k_{c,g} + \kappa\,\pi_g}{n_{c,g} + \kappa}$$
#
# The group's logits are then shifted until their mean is that rate, and no value may move by more than a cap. A shift keeps the order within the
# group, which setting them all to $\hat\pi$ would lose. A group with under five expert cells over all findings has no pooled rate worth the name, and
# is left alone.


# %%
#| export
def shrunk_rate(positives: float, cases: float, pooled: float, strength: float = 15) -> float:
    """The expert-positive rate of one finding in one report group, pulled toward the group's pooled rate."""
    return (positives + strength * pooled) / (cases + strength) if cases + strength else pooled


# %%
#| exporti
def _fit_groups(cells: pd.DataFrame, strength: float) -> pd.DataFrame:
    answers = cells.groupby("state")["expert"]
    pooled, rows = answers.mean()[answers.count() >= 5], []
    for (finding, state), own in cells[cells["state"].isin(pooled.index)].groupby(["finding", "state"], sort=False):
        positives, cases = own["expert"].sum(), own["expert"].count()
        rate = shrunk_rate(positives, cases, pooled[state], strength)
        counts = {"finding": finding, "state": state, "positives": positives, "cases": cases}
        rows.append(counts | {"before": own["value"].mean(), "rate": rate, "shift": _shift_to(own["value"], rate)})
    return pd.DataFrame(rows, columns=["finding", "state", "positives", "cases", "before", "rate", "shift"])


# %%
assert shrunk_rate(0, 0, pooled=0.25) == 0.25
assert round(shrunk_rate(900, 1000, pooled=0.25), 2) == 0.89

# %% [markdown]
# ## Isotonic
#
# With hundreds of expert cases, each finding can have the best rising curve there is. With dozens it overfits, and its flat steps tie values that
# differed. A finding whose expert cases are all of one class is left alone.


# %%
#| exporti
def _fit_isotonic(cells: pd.DataFrame) -> pd.DataFrame:
    curves = [pd.DataFrame(columns=["finding", "value", "rate"])]
    for finding, own in cells.dropna().groupby("finding", sort=False):
        if own["expert"].nunique() > 1:
            steps = own.groupby("value")["expert"].agg(["mean", "size"])
            rate = np.clip(isotonic_regression(steps["mean"], weights=steps["size"]).x, 0.01, 0.99)
            curves.append(pd.DataFrame({"finding": finding, "value": steps.index, "rate": rate}))
    return pd.concat(curves[1:] or curves, ignore_index=True)


# %% [markdown]
# ## Fit, then apply
#
# Expert cases that have shaped the targets can no longer test what is trained on them. So a calibration remembers whom it saw, and hands that on to
# the targets. Fit it inside each fold, on that fold's training studies, and the scores stay sealed.


# %%
#| export
@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted map. Call it on targets to move their values; masks and weights stay as they are."""

    method: Method
    table: pd.DataFrame
    cap: float
    provenance: Provenance = field(repr=False)

    def __call__(self, targets: Targets) -> Targets:
        cells = cells_of(targets)
        moved = cells["value"].copy()
        keys = ["finding", "state"] if self.method == "groups" else ["finding"]
        for key, fitted in self.table.groupby(keys):
            rows = (cells[keys] == list(key)).all(axis=1)
            moved[rows] = self._move(cells.loc[rows, "value"].to_numpy(), fitted)
        value = targets.value.to_numpy(float, copy=True)
        value[targets.mask.to_numpy()] = moved
        return replace(
            targets,
            value=pd.DataFrame(value, targets.value.index, targets.value.columns),
            provenance=Provenance("calibrated targets", parents=(targets.provenance, self.provenance)),
        )

    def _move(self, values: Floats, fitted: pd.DataFrame) -> Floats:
        if self.method == "isotonic":
            return np.asarray(np.interp(values, fitted["value"], fitted["rate"]))
        row = fitted.iloc[0]
        moved = expit(row.get("slope", 1) * _logit(values) + row.get("shift", 0))
        return np.asarray(np.clip(moved, values - self.cap, values + self.cap) if self.method == "groups" else moved)


def fit_calibration(
    targets: Targets,
    expert: pd.DataFrame,
    method: Method = "groups",
    strength: float = 15,
    cap: float = 0.35,
    cases: pd.DataFrame | None = None,
    dataset: str = "",
) -> Calibration:
    """Fit on the expert labels of the studies in `targets`. `cases` gives each `study` its patient, for the provenance."""
    fits: Mapping[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
        "temperature": _fit_temperature,
        "prevalence": _fit_prevalence,
        "groups": lambda cells: _fit_groups(cells, strength),
        "isotonic": _fit_isotonic,
    }
    if method not in fits:
        raise InputError(f"There is no calibration '{method}'. {did_you_mean(method, fits)}")
    cells = cells_of(targets, expert)
    if not len(seen := cells.dropna()["study"].unique()):
        raise InputError(
            "No study has both a target and an expert label, so nothing can be calibrated. Check their ids."
        )
    exposed = pd.DataFrame({"study": seen}) if cases is None else cases[cases["study"].isin(seen)]
    provenance = Provenance(f"{method} calibration", (Exposure.to(exposed, "calibration", dataset, "expert"),))
    return Calibration(method, fits[method](cells), cap, provenance)


# %% [markdown]
# A simulated reader gives about 0.75 both to firm findings, which are real nine times in ten, and to mild ones, which are real three times in ten.
# Only the groups can pull them apart.

# %%
from cellmri.base.figures import figure

rng = np.random.default_rng(0)
state = pd.DataFrame(rng.choice(["positive", "mild", "negative"], (2000, 3)), columns=["ACL", "MCL", "Effusion"])
rates = {"positive": 0.9, "mild": 0.3, "negative": 0.05}
truth = (state.map(rates.get) > rng.random(state.shape)).astype(float)
said = expit(logit(state.map({"positive": 0.77, "mild": 0.73, "negative": 0.02}.get)) + rng.normal(0, 0.4, state.shape))
raw = replace(Targets.of(said), state=state)

losses = {}
with figure(1, 4, size=(10, 2.7), sharex=True, sharey=True) as (drawn, axes):
    for method, panel in zip(["temperature", "prevalence", "groups", "isotonic"], axes, strict=True):
        q = fit_calibration(raw, truth[:60], method, cap=0.5)(raw).value
        losses[method] = -np.log(q.where(truth == 1, 1 - q))[60:].mean().mean()
        for group in rates:
            panel.scatter(said["MCL"][state["MCL"] == group], q["MCL"][state["MCL"] == group], s=4, label=group)
        panel.set(title=f"{method}: log loss {losses[method]:.3f}", xlabel="the reader's value")
    axes[0].set(ylabel="calibrated value")
    axes[0].legend(markerscale=3)
assert min(losses, key=losses.get) == "groups"
drawn
