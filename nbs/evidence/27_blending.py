# %% [markdown]
# # Blending, with an honest score
#
# A search over enough members finds a gain in anything, even in noise. So the score that we report is *nested*: the whole search, and every
# correction, is repeated for each fold on the other folds alone, and each case is predicted by the blend that never saw it. The blend that is
# saved comes from one more search, on all the cases. Its own score is shown too, as `in-sample`, so that the optimism can be read off.

# %%
#| default_exp evidence.blending

# %%
#| exporti
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few, warn
from cellmri.evidence.auc import bootstrap_aucs
from cellmri.evidence.bank import Member, cohort_of, default_mean, duplicates, joint_cost
from cellmri.evidence.corrections import Correction, PriorSubtraction
from cellmri.evidence.crossfit import Folds, cases_of, cross_fit_tables, leave_folds_out, outer_folds, restricted
from cellmri.evidence.folds import Round
from cellmri.evidence.ledger import consult
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Exposure, Provenance
from cellmri.evidence.reference import Reference, graded, scores_for
from cellmri.evidence.scores import Summary, compare_tables, context, metric_of, split_groups
from cellmri.evidence.selection import Composition, Search, Searcher, Source, warn_of_cohort
from cellmri.evidence.trees import Mean, evaluate, means_in
from cellmri.evidence.verdict import Verdict, interval

# %% [markdown]
# ## Who takes part
#
# A member that trained on the scored cases would win any search. So final-only members stay out unless they are asked for, or there are no
# others; the result is then final-only too. A tree that the user wrote is taken at its word.


# %%
#| exporti
def _eligible(members: Sequence[Member], final_only: bool) -> tuple[list[Member], list[str]]:
    repeats = duplicates(members)
    distinct = [member for member in members if member.name not in repeats]
    notes = [f"Left out: {name}, a duplicate of {original}." for name, original in repeats.items()]
    apart = [member.name for member in distinct if not member.clean]
    if apart and not final_only and len(apart) < len(distinct):
        notes += [
            f"Left out as final-only: {first_few(apart)}. --final-only lets them in, and makes the blend final-only."
        ]
        return [member for member in distinct if member.clean], notes
    return distinct, notes


def _named_in(tree: Mean, members: Sequence[Member], reference: Reference) -> tuple[list[Member], list[str]]:
    evaluate(tree, cohort_of(members, reference))
    used = tree.coefficients(list(reference.labels)).any(axis=1)
    named = [member for member in members if used.get(member.name, False)]
    notes = [f"Warning: {name} is a duplicate of {original}." for name, original in duplicates(named).items()]
    unused = [member.name for member in members if member not in named]
    return named, notes + [f"Not in the tree: {first_few(unused)}."] * bool(unused)


def plain_mean(members: Sequence[Member], search: Search, final_only: bool) -> Mean:
    """Equal weights on every member that a search could use."""
    eligible, notes = _eligible(members, final_only)
    for note in notes:
        warn(note)
    return Mean(search.mean or default_mean(eligible), tuple(member.name for member in eligible), clip=search.clip)


def _evened(members: Sequence[Member], like: Mean, findings: Sequence[str]) -> Mean:
    """Equal weights on the members of a written tree, each in the findings that it serves there."""
    if not like.weights and len(means_in(like)) == 1:
        return like
    serves = like.coefficients(findings).loc[[member.name for member in members]] > 0
    weights = tuple(row.astype(float).to_dict() for _, row in serves.iterrows())
    return Mean("rank" if like.scale == "rank" else "probability", tuple(serves.index), weights)


# %% [markdown]
# ## One fit
#
# A fit sees the labels of its own cases only. The report labels behind a metadata prior are cut likewise, by id and by group.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class _Fit:
    composition: Composition
    uncorrected: pd.DataFrame
    values: pd.DataFrame


@dataclass(frozen=True, eq=False)
class _Fitter:
    members: Sequence[Member]
    reference: Reference
    choose: Callable[[pd.DataFrame], Mean] | Mean
    corrections: Sequence[Correction] = ()
    reports: Reference | None = None

    def fit(self, roles: Round) -> _Fit:
        """Fit on one round's cases, and predict the whole cohort."""
        ids, reports = roles.calibration.index, self._reports(roles)
        tree = self.choose if isinstance(self.choose, Mean) else self.choose(self.reference.labels.loc[ids])
        values = uncorrected = evaluate(tree, cohort_of(self.members, self.reference))
        fitted = []
        for correction in self.corrections:
            fitted.append(correction.fit(values.loc[ids], restricted(self.reference, ids), reports))
            values = fitted[-1].apply(values, self.reference.metadata)
        used = tree.coefficients(list(values)).any(axis=1)
        sources = {member.name: Source(member.scale, member.cost) for member in self.members if used.get(member.name)}
        composition = Composition(tree, tuple(values), sources, tuple(fitted))
        return _Fit(composition, uncorrected, values)

    def _reports(self, roles: Round) -> Reference | None:
        if self.reports is None or not any(isinstance(step, PriorSubtraction) for step in self.corrections):
            return None
        groups, left_out = self.reports.grouping, roles.evaluation.index
        barred = {*groups[groups.index.isin(left_out)], *self.reference.grouping[left_out]}
        return restricted(self.reports, groups.index[~groups.isin(barred)])

    def _reports_read(self, roles: Round) -> list[Exposure]:
        if (reports := self._reports(roles)) is None:
            return []
        cases = cases_of(replace(reports, labels=reports.labels.rename_axis(self.reference.labels.index.name)))
        return [Exposure.to(cases, "calibration", Path(reports.name).name, reports.kind or "reference")]

    def nested(self, folds: pd.Series, name: str) -> tuple[Predictions, dict[int, _Fit], _Fit, Provenance]:
        """Each case as predicted by the fit that left out its fold; those fits; and the fit on all cases, with its record."""
        cases = cases_of(self.reference)
        rounds = [*leave_folds_out(cases, folds), Round(cases[:0], cases, cases[:0])]
        if isinstance(self.choose, Mean) and not self.corrections:  # A tree as written reads no label.
            rounds = [replace(roles, calibration=cases[:0]) for roles in rounds]
        tables = [member.predictions for member in self.members]
        found = cross_fit_tables("blend", self.fit, rounds, tables, self.reference, self._reports_read)
        fits = dict(zip(sorted(set(folds)), found.fitted, strict=False))
        values = pd.concat([fit.values[folds == fold] for fold, fit in fits.items()]).loc[folds.index]
        deployed = replace(found.provenances[-1], fitted_on=())
        return Predictions(values, name, found.origin), fits, found.fitted[-1], deployed


# %% [markdown]
# ## The result
#
# The yardstick is the plain mean of everything eligible, which has nothing to overfit. If the search cannot beat it, and the budget allows
# it, use the plain mean.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """A `composition` for new cases, its out-of-fold `predictions`, their `scores`, and the `verdict` against the plain mean."""

    composition: Composition
    predictions: Predictions
    scores: Summary
    verdict: Verdict
    folds: pd.Series
    by_fold: dict[int, Composition]
    provenance: Provenance

    def __repr__(self) -> str:
        return f"{self.composition}\n\n{self.scores}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{self.verdict._repr_html_()}{self.scores._repr_html_()}<pre>{escape(str(self.composition))}</pre>"

    def to_frame(self) -> pd.DataFrame:
        """The nested, in-sample and plain scores, each with its interval and its gain over the plain mean."""
        return self.scores.to_frame()


# %%
#| exporti
def _side_by_side(rows: dict[str, pd.DataFrame], reference: Reference) -> pd.DataFrame:
    """Macro AUCs with intervals, and each one's paired `gain` over the plain mean."""
    found, draws, groups = bootstrap_aucs(list(rows.values()), reference.labels, reference.grouping, None, 2000)
    macro, drawn, plain = found[:, -1], draws[:, :, -1].T, list(rows).index("plain mean")
    table = [
        (score, *interval(its, groups), score - macro[plain], *interval(its - drawn[plain], groups))
        for score, its in zip(macro, drawn, strict=True)
    ]
    return pd.DataFrame(table, pd.Index(rows, name="score"), ["auc", "low", "high", "gain", "gain_low", "gain_high"])


def _remarks(fitted: bool, members: Sequence[Member], reference: Reference) -> list[str]:
    remarks = ["gain is over the plain mean, paired. These 95% intervals are over cases alone."]
    if fitted:
        remarks += ["Report the nested score. The in-sample one was fitted to these cases, and is optimistic."]
    if np.isfinite(seconds := joint_cost(member.cost for member in members)):
        remarks += [f"The plain mean would cost {seconds:.3g} s a case."]
    return remarks + [note for member in members for note in split_groups(member.predictions, reference)]


def _check_inputs(members: Sequence[Member], reference: Reference) -> None:
    if not members:
        raise InputError("There is nothing to blend. Give prediction tables, runs, or a bank that has members.")
    if twice := [name for name, count in Counter(member.name for member in members).items() if count > 1]:
        raise InputError(f"More than one member is called {first_few(twice)}. Rename the files, or add them to a bank.")
    if not (reference.labels.nunique() > 1).any():
        raise InputError(f"No finding of {reference.name} has both classes, so no blend can be scored.")


# %%
#| exporti
def blend(
    members: Sequence[Member],
    reference: Reference,
    how: Search | Mean | None = None,
    *,
    corrections: Sequence[Correction] = (),
    reports: Reference | None = None,
    folds: Folds = None,
    final_only: bool = False,
) -> Blend:
    """Search the members for a blend, or take the given tree, and score it out of fold.

    `reports` are the labels that a `PriorSubtraction` is fitted to. `final_only` lets such members into the search.
    """
    _check_inputs(members, reference)
    how, members = how or Search(), [replace(one, predictions=graded(one.predictions, reference)) for one in members]
    members, notes = _named_in(how, members, reference) if isinstance(how, Mean) else _eligible(members, final_only)
    fold_of = outer_folds(reference, [member.predictions for member in members], folds)
    choose: Callable[[pd.DataFrame], Mean] | Mean
    if isinstance(how, Mean):
        choose, plain, others = how, _evened(members, how, list(reference.labels)), {}
    else:
        for member in members:
            scores_for(member.predictions, reference)
        searcher = Searcher(members, reference.labels, how)
        choose, plain = searcher.best, Mean(searcher.mean, tuple(member.name for member in members), clip=how.clip)
        alone, *_ = _Fitter(members, reference, partial(searcher.best, alone=True)).nested(fold_of, "best member")
        others = {"best member, nested": alone.values}
        consult(reference, *(member.predictions for member in members))

    fitter = _Fitter(members, reference, choose, corrections, reports)
    nested, fits, final, provenance = fitter.nested(fold_of, "blend")
    baseline, *_ = _Fitter(members, reference, plain).nested(fold_of, "plain mean")
    warn_of_cohort(final.composition, len(fold_of))

    rows = (
        {"nested": nested.values, "in-sample": final.values} if provenance.exposures else {"as written": nested.values}
    )
    if corrections:
        rows["uncorrected, nested"] = pd.concat([fit.uncorrected[fold_of == fold] for fold, fit in fits.items()])
    table = _side_by_side(rows | {"plain mean": baseline.values} | others, reference)
    (verdict,) = compare_tables([baseline, nested], reference, paid_for=[member.predictions for member in members])
    title = f"Macro {metric_of(reference)} of a blend from {len(members)} members, in {len(fits)} folds by {reference.grouping.name}"
    scores = Summary(
        table, context(title, reference, nested), (*_remarks(bool(provenance.exposures), members, reference), *notes)
    )
    by_fold = {fold: fit.composition for fold, fit in fits.items()}
    return Blend(final.composition, nested, scores, verdict, fold_of, by_fold, provenance)


# %% [markdown]
# Twenty members of pure noise. The search believes that it has found something, and the nested score says that it has not.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
labels = pd.DataFrame({"ACL": rng.random(200) < 0.3}).rename_axis("study")
noise = [Member(Predictions(0 * labels + rng.random(labels.shape), f"noise {at}").declared()) for at in range(20)]
found = blend(noise, Reference(labels, "expert", "panel"))
table = found.scores.table
assert table.loc["nested", "low"] < 0.5 < table.loc["in-sample", "low"]
found.scores
