# %% [markdown]
# # Cross-fitting a second-stage model
#
# A threshold, a blend weight and an edit policy are *second-stage models*: they are fitted to the out-of-fold predictions of the first stage.
# Scored on the cases that they were fitted to, they look better than they are. So each is fitted once for each fold, on the other folds, and
# applied to the fold that was left out. One function does that for both tasks, and keeps the record from which the result gets its grade.

# %%
#| default_exp evidence.crossfit

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from cellmri.base.workers import progress
from cellmri.evidence.cases.groups import Groups, groups_of
from cellmri.evidence.folds import Round, assign_folds
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Exposure, Origin, Provenance
from cellmri.evidence.reference import Reference
from cellmri.evidence.scores import split_groups

Folds = int | str | Path | None
Fitted = TypeVar("Fitted")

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
# ## Fitting, and its record
#
# Each [round](01_folds.ipynb) gives some cases to the fit and keeps others for evaluation. The record is made from the very round that the fit is handed, so
# the two cannot disagree. The origin has two kinds of part. Each round adds one for its second-stage model, which has seen the labels of other folds,
# through first-stage models that did train on this one. And the first stage keeps its own parts, so a leak there stays visible.


# %%
#| exporti
@dataclass(frozen=True)
class CrossFit(Generic[Fitted]):
    """What each round fitted, what each of those has seen, and the origin of their predictions."""

    fitted: list[Fitted]
    provenances: list[Provenance]
    origin: Origin


def leave_folds_out(cases: pd.DataFrame, folds: pd.Series) -> list[Round]:
    """A round for each fold, in order, that chooses on all the others."""
    return [Round(cases[:0], cases[folds != fold], cases[folds == fold]) for fold in sorted(set(folds))]


def cross_fit(
    name: str,
    fit: Callable[[Round], Fitted],
    rounds: Sequence[Round],
    unit: str,
    first_stage: Sequence[tuple[Provenance, Groups]],
    dataset: str,
    labels: str = "truth",
    also: Callable[[Round], Sequence[Exposure]] = lambda roles: (),
) -> CrossFit[Fitted]:
    """Fit once for each round. `first_stage` pairs each model with what it predicted; `also` names other labels that a fit reads.

    A round that evaluates nothing makes the model to deploy, and has no part in the origin.
    """
    models = tuple({model.hash: model for model, _ in first_stage}.values())
    fitted, provenances, parts = [], [], []
    for roles in progress(rounds, f"Fitting {name}"):
        uses = [Exposure.to(roles.fit, "calibration", dataset, labels)] if len(roles.fit) else []
        uses += [Exposure.to(roles.calibration, "selection", dataset, labels)] if len(roles.calibration) else []
        fitted.append(fit(roles))
        provenances.append(Provenance(name, (*uses, *also(roles)), fitted_on=models if uses else ()))
        parts += [(provenances[-1], groups_of(roles.evaluation))] if len(roles.evaluation) else []
    return CrossFit(fitted, provenances, Origin(unit, (*parts, *first_stage)))


# %% [markdown]
# ## Prediction tables as the first stage
#
# A table may not know the reference's unit: an import has only its own ids. It is then judged by those.


# %%
#| exporti
def parts_by(predictions: Predictions, unit: str) -> tuple[tuple[Provenance, Groups], ...]:
    """A table's parts, ready to be graded by `unit`."""
    unknown = Provenance(predictions.name, basis="unknown"), {unit: tuple(predictions.values.index.astype(str))}

    def knowing(groups: Groups) -> Groups:
        *coarser, ids = groups.items()
        return groups if unit in groups else dict([*coarser, (unit, ()), ids])

    return tuple((model, knowing(groups)) for model, groups in predictions.origin.parts or [unknown])


def cross_fit_tables(
    name: str,
    fit: Callable[[Round], Fitted],
    rounds: Sequence[Round],
    tables: Sequence[Predictions],
    reference: Reference,
    also: Callable[[Round], Sequence[Exposure]] = lambda roles: (),
) -> CrossFit[Fitted]:
    """`cross_fit` over the cases of a reference."""
    unit = str(cases_of(reference).columns[-1 if any(split_groups(table, reference) for table in tables) else 0])
    parts = [part for table in tables for part in parts_by(table, unit)]
    return cross_fit(name, fit, rounds, unit, parts, Path(reference.name).name, reference.kind or "reference", also)


# %% [markdown]
# Two folds of a sealed model, and for each the mean score of the other as its threshold. Had that been chosen on all four cases, the grade would say so.

# %%
panel = Reference(pd.DataFrame({"tear": [1, 0, 1, 0]}, index=pd.Index(list("abcd"), name="study")))
cases = cases_of(panel)
models = [Provenance("model", (Exposure.to(seen, "training", "toy", "truth"),)) for seen in (cases[2:], cases[:2])]
origin = Origin.of("study", list(zip(models, (cases[:2], cases[2:]), strict=True)))
sealed = Predictions(panel.labels.assign(tear=[0.9, 0.3, 0.7, 0.1]), origin=origin)


def threshold(roles):
    return sealed.values["tear"][roles.calibration.index].mean()


rounds = leave_folds_out(cases, outer_folds(panel, [sealed]))
honest = cross_fit_tables("threshold", threshold, rounds, [sealed], panel)
leaky = cross_fit_tables("threshold", threshold, [replace(one, calibration=cases) for one in rounds], [sealed], panel)
assert np.allclose(honest.fitted, [0.4, 0.6])
assert (honest.origin.grade.level, leaky.origin.grade.level) == ("cross-fitted", "seen")
print(honest.origin.grade, leaky.origin.grade, sep="\n")
