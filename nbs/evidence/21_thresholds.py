# %% [markdown]
# # Sensitivity and specificity
#
# A clinical reader wants to know how many tears are missed, and how many alarms are false. That needs a threshold, and the threshold that looks best on
# the scored cases flatters both figures. So each fold is called at a threshold chosen on the other folds, and the calls are pooled.

# %%
#| default_exp evidence.thresholds

# %%
#| exporti
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from cellmri.base.errors import InputError
from cellmri.evidence.auc import is_soft
from cellmri.evidence.crossfit import Folds, cases_of, cross_fit_tables, leave_folds_out, outer_folds
from cellmri.evidence.folds import Round
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.readers import calls_of, is_reader
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import Summary, context

# %% [markdown]
# ## Choosing a threshold
#
# `youden` maximises sensitivity plus specificity. `sensitivity=0.9` takes the most specific point that reaches that sensitivity, and `specificity=0.9`
# the reverse. The threshold is put midway between the two scores that it separates, since new cases will fall in that gap.


# %%
#| exporti
def _threshold(labels: pd.Series, scores: pd.Series, rule: str) -> float:
    """Scores at or above this are called positive. NaN without both classes."""
    from sklearn.metrics import roc_curve

    if labels.nunique() < 2:
        return np.nan
    false_alarms, sensitivity, cuts = roc_curve(labels, scores, drop_intermediate=False)
    measure, _, target = rule.partition("=")
    reached = sensitivity if measure == "sensitivity" else 1 - false_alarms
    merit = sensitivity - false_alarms
    if target:
        other = 1 - false_alarms if measure == "sensitivity" else sensitivity
        merit = np.where(reached >= float(target) - 1e-12, other + 1e-9 * reached, -1)
    best = int(merit.argmax())
    return float((cuts[best] + cuts[best + 1]) / 2) if best + 1 < len(cuts) else -np.inf


# %%
truth, score = pd.Series([0, 0, 0, 1, 0, 1, 1, 1, 1]), pd.Series(range(1, 10))
assert _threshold(truth, score, "sensitivity=1") == 3.5 and _threshold(truth, score, "specificity=1") == 5.5

# %% [markdown]
# ## Intervals for a share
#
# A bootstrap of "nine of nine found" says 100% to 100%. The Clopper–Pearson interval does not, but it takes cases to be independent. So we use it with
# an *effective* number of cases: as many independent ones as would give the variance seen between groups, and never more than there are. When all calls
# agree there is no variance to go by, and each group counts once.


# %%
#| exporti
def _share(right: pd.Series, groups: pd.Series) -> dict[str, float]:
    if right.empty:
        return {"estimate": np.nan, "low": np.nan, "high": np.nan, "right": 0, "of": 0}
    share = float(right.mean())
    residuals = (right - share).groupby(groups).sum()
    variance = (residuals**2).sum() / len(right) ** 2
    cases = min(len(right), share * (1 - share) / variance) if variance > 1e-18 else len(residuals)
    low = betaincinv(share * cases, (1 - share) * cases + 1, 0.025) if share > 0 else 0
    high = betaincinv(share * cases + 1, (1 - share) * cases, 0.975) if share < 1 else 1
    return {"estimate": share, "low": low, "high": high, "right": right.sum(), "of": len(right)}


def _measures(truth: pd.Series, called: pd.Series, groups: pd.Series) -> pd.DataFrame:
    among = {"sensitivity": truth, "specificity": ~truth, "ppv": called, "npv": ~called}
    rows = {name: _share((truth == called)[chosen], groups) for name, chosen in among.items()}
    return pd.DataFrame(rows).T.astype({"right": int, "of": int})


def _own_calls(reader: Predictions, reference: Reference) -> Summary:
    """A reader has made its calls, and has no threshold to choose."""
    calls, tables = calls_of(reader, reference), {}
    for finding in reference.labels:
        labels = reference.labels[finding].dropna()
        tables[finding] = _measures(labels == 1, calls.loc[labels.index, finding], reference.grouping).assign(
            threshold=np.nan
        )
    return Summary(
        pd.concat(tables, names=["finding", "measure"]), (f"The calls of {reader.name}", f"Reference: {reference}")
    )


# %%
nine = _share(pd.Series([True] * 9), pd.Series(range(9)))
assert np.isclose(nine["low"], 0.025 ** (1 / 9)) and nine["high"] == 1


# %%
#| exporti
def operating_points(
    predictions: Predictions, reference: Reference, rule: str = "youden", *, folds: Folds = None
) -> Summary:
    """Sensitivity, specificity, PPV and NPV of each finding with 95% intervals, at thresholds chosen on other folds.

    `rule` is `youden`, `sensitivity=X` or `specificity=X`. The column `threshold` is the one for new cases, chosen on all.
    """
    if not re.fullmatch(r"youden|(sensitivity|specificity)=(0?\.[0-9]+|1(\.0*)?)", rule):
        raise InputError(
            f"'{rule}' is not a threshold rule. Give youden, or such as sensitivity=0.9 or specificity=0.95."
        )
    if is_soft(reference.labels):
        raise InputError(f"{reference.name} has labels between 0 and 1. Sensitivity needs labels of 0 or 1.")
    scores, fold_of = scores_for(predictions, reference), outer_folds(reference, [predictions], folds)

    if is_reader(predictions):
        return _own_calls(predictions, reference)

    def thresholds(roles: Round) -> pd.Series:
        known = reference.labels.loc[roles.calibration.index]
        return known.apply(
            lambda labels: _threshold(labels.dropna(), scores.loc[labels.dropna().index, labels.name], rule)
        )

    rounds = leave_folds_out(cases_of(reference), fold_of)
    chosen = cross_fit_tables("thresholds", thresholds, rounds, [predictions], reference)
    by_fold, tables, uncalled = pd.DataFrame(chosen.fitted, sorted(set(fold_of))), {}, []
    for finding in reference.labels:
        labels = reference.labels[finding].dropna()
        values, cuts = scores.loc[labels.index, finding], fold_of[labels.index].map(by_fold[finding])
        if cuts.isna().any():
            uncalled.append(finding)
            cuts = cuts[:0]
        measures = _measures(labels[cuts.index] == 1, values[cuts.index] >= cuts, reference.grouping)
        tables[finding] = measures.assign(threshold=_threshold(labels, values, rule))
    called = replace(predictions, origin=chosen.origin)
    notes = [
        f"Each of {len(rounds)} folds was called at a threshold chosen on the others; the one shown is for new cases.",
        f"95% Clopper-Pearson intervals, widened for dependence within a {reference.grouping.name}, given the thresholds.",
        "Predictive values hold only at this reference's prevalence.",
    ]
    if uncalled:
        notes += [f"Undefined, as some fold's other folds lack a class: {counted(uncalled, 'finding')}."]
    title = f"Operating points of {predictions.name} ({rule})"
    return Summary(pd.concat(tables, names=["finding", "measure"]), context(title, reference, called), tuple(notes))


# %% [markdown]
# In the [sample](07_sample.ipynb), asking for 90% sensitivity gives about that on the cases left out. It is not guaranteed to, which is the point.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

reference, (model,) = sample("models/model_1")
points = operating_points(model, reference, "sensitivity=0.9")
reached = points.table.xs("sensitivity", level="measure")
assert (reached["high"] > 0.9).all() and (reached["estimate"] < 0.9).any()
points
