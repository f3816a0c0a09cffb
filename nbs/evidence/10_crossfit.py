# %% [markdown]
# # Fitting a light step on other folds
#
# A threshold, a blend weight and a correction are all fitted to out-of-fold predictions. Scored on the cases that they were fitted to, they look
# better than they are. So each is fitted once for each fold, on the other folds, and applied to the fold that was left out. This notebook supplies
# those folds, and the record from which the result gets its grade.

# %%
#| default_exp evidence.crossfit

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import betaincinv
from sklearn.metrics import roc_curve

from cellmri.base.errors import InputError
from cellmri.evidence.auc import is_soft
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.provenance import Exposure, Groups, Origin, Provenance, Use, groups_of
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import Summary, context, split_groups

Folds = int | str | Path | None

# %% [markdown]
# ## Which folds
#
# If the tables were made with the same folds, and those keep the reference's groups whole, we use them. Otherwise the groups are dealt afresh.


# %%
#| exporti
def cases_of(reference: Reference) -> pd.DataFrame:
    """The labelled cases, indexed by id, with a column for their group (if they are grouped) and one for the id."""
    ids, groups = reference.labels.index, reference.grouping
    return pd.DataFrame({groups.name: groups, ids.name or "case": ids.astype(str)}, index=ids).rename_axis(None)


def restricted(reference: Reference, ids: pd.Index) -> Reference:
    """The same reference, with the labels of these cases only."""
    return replace(reference, labels=reference.labels.loc[ids])


def outer_folds(reference: Reference, tables: Sequence[Predictions], folds: Folds = None) -> pd.Series:
    """The fold of each labelled case. `folds` is their number or a CSV file; by default the tables' own, or five."""
    cases, groups = cases_of(reference), reference.grouping
    if folds is None:
        own = pd.DataFrame({at: table.folds for at, table in enumerate(tables) if table.folds is not None})
        own = own.reindex(groups.index)
        if own.shape[1] and own.notna().all(axis=None):
            first = own.iloc[:, 0].astype(int).rename("fold")
            if 1 < first.nunique() == len(own.drop_duplicates()) and first.groupby(groups).nunique().max() == 1:
                return first
        folds = max(2, min(5, groups.nunique()))
    return assign_folds(cases, str(groups.name), folds, np.random.default_rng(0))["fold"].set_axis(groups.index)


# %% [markdown]
# ## The record
#
# The result has two kinds of part. Each table that went into it keeps its own parts, so a leak in any of them stays visible. And each fold adds one for the
# step itself, which has seen the labels of the other folds, through models that did train on this one.


# %%
#| exporti
def parts_by(predictions: Predictions, unit: str) -> tuple[tuple[Provenance, Groups], ...]:
    """A table's parts, ready to be graded by `unit`. One that does not know the unit is judged by its own ids."""
    unknown = Provenance(predictions.name, basis="unknown"), {unit: tuple(predictions.values.index.astype(str))}

    def knowing(groups: Groups) -> Groups:
        *coarser, ids = groups.items()
        return groups if unit in groups else dict([*coarser, (unit, ()), ids])

    return tuple((model, knowing(groups)) for model, groups in predictions.origin.parts or [unknown])


def exposure_to(reference: Reference, how: Use) -> Exposure:
    return Exposure.to(cases_of(reference), how, Path(reference.name).name, reference.kind or "reference")


def cross_fitted(
    reference: Reference, folds: pd.Series, steps: Mapping[int, Provenance], tables: Sequence[Predictions]
) -> Origin:
    """The origin of what `steps[fold]` makes of these tables in each fold. A step with no exposure was not fitted."""
    cases = cases_of(reference)
    unit = str(cases.columns[-1 if any(split_groups(table, reference) for table in tables) else 0])
    inherited = [part for table in tables for part in parts_by(table, unit)]
    models = tuple({model.hash: model for model, _ in inherited}.values())
    own = [
        (replace(step, fitted_on=models if step.exposures else ()), groups_of(cases[folds == fold]))
        for fold, step in sorted(steps.items())
    ]
    return Origin(unit, (*own, *inherited))


# %% [markdown]
# Two folds of a sealed model, and a threshold for each that was chosen on the other. Had it been chosen on all four cases, the grade would say so.

# %%
panel = Reference(pd.DataFrame({"tear": [1, 0, 1, 0]}, index=pd.Index(list("abcd"), name="study")))
first, second = cases_of(panel)[:2], cases_of(panel)[2:]
models = [Provenance("model", (Exposure.to(cases, "training", "toy", "truth"),)) for cases in (second, first)]
sealed = Predictions(panel.labels * 0.8, origin=Origin.of("study", list(zip(models, (first, second), strict=True))))

folds = outer_folds(panel, [sealed])
assert folds.tolist() == [0, 0, 1, 1]
others = {fold: restricted(panel, folds.index[folds != fold]) for fold in (0, 1)}
honest = {fold: Provenance("threshold", (exposure_to(cases, "calibration"),)) for fold, cases in others.items()}
leaky = dict.fromkeys((0, 1), Provenance("threshold", (exposure_to(panel, "calibration"),)))
assert cross_fitted(panel, folds, honest, [sealed]).grade.level == "cross-fitted"
assert cross_fitted(panel, folds, leaky, [sealed]).grade.level == "seen"

# %% [markdown]
# ## Sensitivity and specificity for a paper
#
# A clinical reader wants to know how many tears are missed, and how many alarms are false. That needs a threshold, and the threshold that looks best on
# the scored cases flatters both figures. So each fold is called at a threshold chosen on the other folds, and the calls are pooled.

# %% [markdown]
# ## Choosing a threshold
#
# `youden` maximises sensitivity plus specificity. `sensitivity=0.9` takes the most specific point that reaches that sensitivity, and `specificity=0.9`
# the reverse. The threshold is put midway between the two scores that it separates, since new cases will fall in that gap.


# %%
#| exporti
def _threshold(labels: pd.Series, scores: pd.Series, rule: str) -> float:
    """Scores at or above this are called positive. NaN without both classes."""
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


# %%
nine = _share(pd.Series([True] * 9), pd.Series(range(9)))
assert np.isclose(nine["low"], 0.025 ** (1 / 9)) and nine["high"] == 1


# %%
#| export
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
    tables, uncalled = {}, []
    for finding in reference.labels:
        labels = reference.labels[finding].dropna()
        values, its_fold = scores.loc[labels.index, finding], fold_of[labels.index]
        cuts = its_fold.map({k: _threshold(labels[its_fold != k], values[its_fold != k], rule) for k in set(its_fold)})
        if cuts.isna().any():
            uncalled.append(finding)
            cuts = cuts[:0]
        measures = _measures(labels[cuts.index] == 1, values[cuts.index] >= cuts, reference.grouping)
        tables[finding] = measures.assign(threshold=_threshold(labels, values, rule))
    others = {fold: restricted(reference, fold_of.index[fold_of != fold]) for fold in set(fold_of)}
    steps = {fold: Provenance("threshold", (exposure_to(cases, "calibration"),)) for fold, cases in others.items()}
    called = replace(predictions, origin=cross_fitted(reference, fold_of, steps, [predictions]))
    notes = [
        f"Each of {len(steps)} folds was called at a threshold chosen on the others; the one shown is for new cases.",
        f"95% Clopper-Pearson intervals, widened for dependence within a {reference.grouping.name}, given the thresholds.",
        "Predictive values hold only at this reference's prevalence.",
    ]
    if uncalled:
        notes += [f"Undefined, as some fold's other folds lack a class: {counted(uncalled, 'finding')}."]
    title = f"Operating points of {predictions.name} ({rule})"
    return Summary(pd.concat(tables, names=["finding", "measure"]), context(title, reference, called), tuple(notes))


# %% [markdown]
# On 300 simulated studies, asking for 90% sensitivity gives about that on the cases left out. It is not guaranteed to, which is the point.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
labels = pd.DataFrame({"ACL": rng.random(300) < 0.25}).rename_axis("study")
model = Predictions(2 * labels + rng.normal(size=labels.shape), "model").declared()
points = operating_points(model, Reference(labels, "expert", "panel"), "sensitivity=0.9")
assert points.table.loc[("ACL", "sensitivity"), "low"] < 0.9 < points.table.loc[("ACL", "sensitivity"), "high"]
points
