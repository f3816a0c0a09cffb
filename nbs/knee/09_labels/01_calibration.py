# %% [markdown]
# # Calibration: spending a few expert reads well
#
# AUC cares only about the order of a table's values. Training cares about the values themselves, because the gradient of the loss at a logit is
# $p - q$: to a student that says 0.8, targets of 0.55 and 0.95 give opposite orders. A small panel of expert reads is too little to train on, but
# enough to tell what the report's words are worth. Four methods use it, and each keeps the order of what it moves.
#
# A panel of eight is also enough to do harm. If none of its twelve denied findings happens to be real, a fitted rate of zero makes every missed finding
# infinitely surprising. So each method starts from the belief that the reader is right as it is, and moves only as far as the evidence carries it. One
# setting, `strength`, is the weight of that belief, counted in expert cases at even odds. With no experts nothing moves.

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
# ## A shift with a prior
#
# Most of the work is done by adding a shift $\delta$ to some logits $l_i$. Its prior is normal around 0, with the precision $\kappa/4$ that $\kappa$
# cases at even odds would give. The most probable shift is then where the experts' surplus of positives balances the pull of the prior:
#
# $$\sum_i \bigl(y_i - \sigma(l_i + \delta)\bigr) = \frac{\kappa}{4}\,\delta$$
#
# A prior on the logit, unlike one on the rate, is firmest where it matters. Twenty negatives say little about a rate of 4%, and move it little.


# %%
#| exporti
def _shift(logits: Floats, expert: Any, strength: float) -> float:
    precision, positives = max(strength, 0.01) / 4, float(np.sum(expert))
    return float(
        brentq(lambda shift: positives - expit(logits + shift).sum() - precision * shift, -1e9, 1e9, maxiter=500)
    )


# %%
rates = {cases: expit(logit(0.04) + _shift(np.full(cases, logit(0.04)), 0, 15)) for cases in (0, 20, 200, 2000)}
assert np.isclose(rates[0], 0.04) and rates[20] > 0.03 and rates[2000] < 0.005
pd.Series(rates, name="a rate of 4%, after this many negatives and no positive").round(4)

# %% [markdown]
# ## Temperature and prevalence
#
# The simplest map has one number, $q' = \sigma(a \operatorname{logit} q)$, chosen for the least log loss with a prior around $a = 1$. It softens an
# overconfident reader. Reports also miss some findings more than others, so the second map gives each finding a shift of its own.


# %%
#| exporti
def _fit_temperature(cells: pd.DataFrame, strength: float) -> pd.DataFrame:
    read = cells.dropna()
    logits, expert = _logit(read["value"]), read["expert"].to_numpy()

    def loss(slope: float) -> float:
        return float(
            np.sum(np.logaddexp(0, slope * logits) - expert * slope * logits) + strength / 2 * np.log(slope) ** 2
        )

    return pd.DataFrame({"finding": cells["finding"].unique(), "slope": minimize_scalar(loss, bounds=(0.05, 4)).x})


def _fit_prevalence(cells: pd.DataFrame, strength: float) -> pd.DataFrame:
    return pd.DataFrame(
        {"finding": finding, "cases": len(own), "shift": _shift(_logit(own["value"]), own["expert"], strength)}
        for finding, own in cells.dropna().groupby("finding", sort=False)
    )


# %% [markdown]
# ## Report groups
#
# Neither map can tell a hedged tear from a small effusion that happened to get the same value. Their *states* can. But nine expert cases cannot say
# how often "small effusion" means effusion. So each state $g$ first gets one shift from all findings together, and each finding $c$ adds its own on top
# of that:
#
# $$\operatorname{logit} q' = \operatorname{logit} q + \delta_g + \delta_{c,g}$$
#
# A finding that no expert has read thus follows the others. A shift keeps the order within its group, which setting the whole group to one rate would
# lose. And no value may move by more than a cap.


# %%
#| exporti
def _fit_groups(cells: pd.DataFrame, strength: float) -> pd.DataFrame:
    rows = []
    for state, group in cells.groupby("state", sort=False):
        pooled = _shift(_logit(group.dropna()["value"]), group["expert"], strength)
        for finding, own in group.groupby("finding", sort=False):
            shift = pooled + _shift(_logit(own.dropna()["value"]) + pooled, own["expert"], strength)
            counts = {"positives": own["expert"].sum(), "cases": own["expert"].count()}
            rows.append({"finding": finding, "state": state, **counts, "shift": shift})
    return pd.DataFrame(rows)


# %% [markdown]
# ## Isotonic
#
# With hundreds of expert cases, each finding can have the best rising curve there is. With dozens that curve overfits, and its flat steps tie values that
# differed. So it is averaged with the values as they were, and counts for half once there are $4\kappa$ cases. A finding whose expert cases are all of
# one class is left alone.


# %%
#| exporti
def _fit_isotonic(cells: pd.DataFrame, strength: float) -> pd.DataFrame:
    curves = [pd.DataFrame(columns=["finding", "value", "rate", "share"])]
    for finding, own in cells.dropna().groupby("finding", sort=False):
        if own["expert"].nunique() > 1:
            steps = own.groupby("value")["expert"].agg(["mean", "size"])
            rate = np.clip(isotonic_regression(steps["mean"], weights=steps["size"]).x, 0.001, 0.999)
            share = len(own) / (len(own) + 4 * strength)
            curves.append(pd.DataFrame({"finding": finding, "value": steps.index, "rate": rate, "share": share}))
    return pd.concat(curves[1:] or curves, ignore_index=True)


# %% [markdown]
# ## Fit, then apply
#
# Expert cases that have shaped the targets can no longer test what is trained on them. So a calibration remembers whom it saw, and hands that on to
# the targets. Fit it inside each fold, on that fold's training studies, and the scores stay sealed.


# %%
#| exporti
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
        row = fitted.iloc[0]
        if self.method == "isotonic":
            return np.asarray(values + row["share"] * (np.interp(values, fitted["value"], fitted["rate"]) - values))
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
    fits: Mapping[str, Callable[[pd.DataFrame, float], pd.DataFrame]] = {
        "temperature": _fit_temperature,
        "prevalence": _fit_prevalence,
        "groups": _fit_groups,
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
    return Calibration(method, fits[method](cells, strength), cap, provenance)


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
