# %% [markdown]
# # Correcting finished predictions
#
# A model trained on reports picks up the reporters' habits. Three corrections try to take them out afterwards. Each can just as well remove something real, so
# each has a `strength`, and is judged like any other change: fitted on other folds, and scored against a reference that does not share the habit.
#
# All three have `fit`, which returns a fitted copy, and `apply`. They take scores from 0 to 1, and metadata as text, both indexed by id.

# %%
#| default_exp evidence.corrections

# %%
#| exporti
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cellmri.base.errors import InputError, warn
from cellmri.base.tables import name_key
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.predictions import align, counted
from cellmri.evidence.reference import Reference, metadata_column
from cellmri.evidence.scores import tags

Curve = tuple[list[float], list[float]]  # Scores, and the share of cases below each.
Effects = dict[str, dict[str, float]]  # Column -> tag -> effect.
_POOLED, _SMALLEST_GROUP = "", 10

# %% [markdown]
# ## Partial rank mapping
#
# If one site's scores all run high, move each case part of the way to the pooled score that has the same percentile. With $F_g$ the
# distribution of scores in its group, and $F$ that of everyone,
#
# $$s' = (1 - \lambda)\, s + \lambda\, F^{-1}(F_g(s))$$
#
# At $\lambda = 1$ all groups look alike, including those that truly have more disease. The *inductive* form keeps the distributions of the
# fitting cases, so each new case is mapped alone. The *transductive* form takes them from the cohort being predicted. Cases with no tag are a
# group of their own, and a group that is unknown, or has under ten cases, is left as it is.


# %%
#| exporti
def _curve(scores: pd.Series) -> Curve:
    values, counts = np.unique(scores, return_counts=True)
    knots = np.unique(np.linspace(0, len(values) - 1, 101).round().astype(int))
    return values[knots].tolist(), ((counts.cumsum() - counts / 2) / counts.sum())[knots].tolist()


def _curves(scores: pd.DataFrame, groups: pd.Series) -> dict[str, dict[str, Curve]]:
    large = {str(tag): part for tag, part in scores.groupby(groups) if len(part) >= _SMALLEST_GROUP}
    return {tag: {name: _curve(part[name]) for name in part} for tag, part in (large | {_POOLED: scores}).items()}


def _tags(metadata: pd.DataFrame, column: str, ids: pd.Index) -> pd.Series:
    return tags(metadata_column(metadata, column, ids, "The table of cases"))


def _check_strength(strength: float, lowest: float = 0) -> None:
    if not lowest <= strength <= 1:
        raise InputError(f"A correction's strength must be from {lowest:g} to 1, not {strength:g}.")


# %%
#| exporti
@dataclass(frozen=True)
class RankMapping:
    """Move the scores of each group of a metadata `column`, such as site or field strength, toward the pooled distribution."""

    column: str
    strength: float = 0.35
    transductive: bool = False
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict, repr=False)
    kind: Literal["rank mapping"] = field(default="rank mapping", repr=False)

    def fit(self, scores: pd.DataFrame, reference: Reference, reports: Reference | None = None) -> "RankMapping":
        _check_strength(self.strength)
        return replace(self, curves={} if self.transductive else _curves(scores, tags(reference.column(self.column))))

    def apply(self, scores: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
        groups, mapped = _tags(metadata, self.column, scores.index), scores.copy()
        curves = _curves(scores, groups) if self.transductive else self.curves
        if unknown := sorted(set(groups) - set(curves)):
            warn(f"Rank mapping by {self.column} leaves {counted(unknown, 'group')} as it is: too few cases were seen.")
        for tag in set(groups) & set(curves):
            for finding in scores:
                percentile = np.interp(scores.loc[groups == tag, finding], *curves[tag][finding])
                mapped.loc[groups == tag, finding] = np.interp(percentile, *curves[_POOLED][finding][::-1])
        return scores + self.strength * (mapped - scores)

    def __str__(self) -> str:
        return f"{'trans' if self.transductive else 'in'}ductive rank mapping by {self.column}, at {self.strength:g}"


# %% [markdown]
# In this simulation the model adds an offset for the field strength, which has nothing to do with the disease.

# %%
from cellmri.base.figures import figure

rng = np.random.default_rng(0)
disease, tesla = rng.normal(size=1500), rng.choice(["1.5", "3", ""], 1500)
cases, habit = pd.DataFrame({"field": tesla}), 1.5 * (tesla == "3")
experts = Reference(pd.DataFrame({"OA": disease > 0.5}), "expert", metadata=cases)
scores = pd.DataFrame({"OA": expit(disease + rng.normal(0, 0.6, 1500) + habit)})

mapping = RankMapping("field", 0.5).fit(scores, experts)
assert macro_auc(mapping.apply(scores, cases), experts.labels) > macro_auc(scores, experts.labels) + 0.02
assert mapping.apply(scores[:3], cases).equals(mapping.apply(scores, cases)[:3])

with figure(1, 2, size=(8, 2.6), sharey=True) as (drawn, panels):
    for panel, (name, table) in zip(
        panels, {"as predicted": scores, "mapped half way": mapping.apply(scores, cases)}.items(), strict=True
    ):
        panel.hist([table["OA"][tesla == field] for field in ("1.5", "3")], 20, histtype="step", label=["1.5 T", "3 T"])
        panel.set(title=name, xlabel="score")
    panels[0].set(ylabel="studies")
    panels[0].legend(loc="upper left")
drawn

# %% [markdown]
# ## Subtracting a metadata prior
#
# Whatever of the *report* labels can be predicted from metadata alone is a candidate for habit. We fit that prior $m$ by ridge regression on
# the tags, and take a little of its rank $\rho$ from the model's:
#
# $$s' = \rho(s) - \alpha\,\rho(m)$$
#
# The sign check guards against a prior that is real case mix. On the reference, subtracting must raise the AUC *and* adding must lower it. If
# not, nothing is subtracted.


# %%
#| exporti
def fit_effects(labels: pd.Series, columns: pd.DataFrame) -> Effects:
    """What each tag adds to the rate of one finding, shrunk as if by ten average cases."""
    from sklearn.linear_model import Ridge

    known, effects = labels.dropna(), {str(column): dict[str, float]() for column in columns}
    dummies = pd.concat({name: pd.get_dummies(columns.loc[known.index, name]) for name in columns}, axis=1)
    if len(known):
        fitted = Ridge(alpha=10).fit(dummies.to_numpy(float), known).coef_
        for (column, tag), effect in zip(dummies.columns, fitted, strict=True):
            effects[column][tag] = float(effect)
    return effects


def prior_of(effects: Effects, metadata: pd.DataFrame, ids: pd.Index) -> pd.Series:
    """The sum of each case's effects. A tag that was never seen has none."""
    return sum(_tags(metadata, column, ids).map(known).astype(float).fillna(0) for column, known in effects.items())


# %%
#| exporti
@dataclass(frozen=True)
class PriorSubtraction:
    """Subtract the rank of a predictor of the `reports` labels that sees only these metadata `columns`.

    After fitting, `check` holds the macro AUC with the prior added, left out and subtracted.
    """

    columns: tuple[str, ...]
    strength: float = 0.1
    effects: dict[str, Effects] = field(default_factory=dict, repr=False)
    check: tuple[float, ...] = field(default=(), repr=False)
    kind: Literal["prior subtraction"] = field(default="prior subtraction", repr=False)

    @property
    def passed(self) -> bool:
        return bool(self.check) and self.check[0] < self.check[1] < self.check[2]

    def fit(self, scores: pd.DataFrame, reference: Reference, reports: Reference | None = None) -> "PriorSubtraction":
        _check_strength(self.strength)
        if reports is None:
            raise InputError(
                "A metadata prior is fitted to the labels that the models were trained on. Give --prior-labels."
            )
        columns = pd.DataFrame({column: tags(reports.column(column)) for column in self.columns})
        labels = reports.labels.rename(columns=name_key)
        if absent := [finding for finding in scores if name_key(finding) not in labels]:
            raise InputError(f"{reports.name} lacks {counted(absent, 'column')}. The prior needs every finding.")
        fitted = replace(self, effects={name: fit_effects(labels[name_key(name)], columns) for name in scores})
        tries = (fitted._shifted(scores, reference.metadata, sign) for sign in (1, 0, -1))
        return replace(fitted, check=tuple(macro_auc(shifted, reference.labels) for shifted in tries))

    def apply(self, scores: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
        return self._shifted(scores, metadata, -1 if self.passed else 0)

    def _shifted(self, scores: pd.DataFrame, metadata: pd.DataFrame, sign: int) -> pd.DataFrame:
        prior = pd.DataFrame({name: prior_of(self.effects[name], metadata, scores.index) for name in scores})
        shift = sign * self.strength * (prior.rank() - 0.5 - len(prior) / 2) / len(prior)
        return (scores.rank(pct=True) + shift + self.strength / 2) / (1 + self.strength)

    def __str__(self) -> str:
        named = f"subtraction of a prior from {', '.join(self.columns)}, at {self.strength:g}"
        if not self.check:
            return named
        outcome = "passed" if self.passed else "failed, so nothing is subtracted"
        return f"{named}; sign check {outcome} " + "(added {:.4f}, without {:.4f}, subtracted {:.4f})".format(
            *self.check
        )


# %%
reports = Reference(pd.DataFrame({"OA": disease + habit > 1}), "report-derived", metadata=cases)
prior = PriorSubtraction(("field",), 0.2)
assert prior.fit(scores, experts, reports).passed
print(prior.fit(scores, experts, reports))

# Where the 3 T patients really are sicker, the check refuses.
assert not prior.fit(scores, replace(reports, kind="expert"), reports).passed

# %% [markdown]
# ## Decoupling findings
#
# A report that says "osteoarthritis" marks every compartment, so a model learns to call the lateral one whenever it sees the medial. We regress each finding's
# logit on the others', and remove a share of what they explain:
#
# $$z_c' = z_c - \lambda \sum_{d \ne c} \beta_{cd}\,(z_d - \bar z_d)$$
#
# Two findings lose nearly all their correlation at $\lambda = 0.5$. A negative strength couples them further, which is the control that a
# true gain should fail.


# %%
#| exporti
@dataclass(frozen=True)
class Decoupling:
    """Weaken the correlation among some `findings`. Other findings are untouched."""

    findings: tuple[str, ...]
    strength: float = 0.2
    slopes: list[list[float]] = field(default_factory=list, repr=False)
    centre: list[float] = field(default_factory=list, repr=False)
    kind: Literal["decoupling"] = field(default="decoupling", repr=False)

    def fit(self, scores: pd.DataFrame, reference: Reference, reports: Reference | None = None) -> "Decoupling":
        _check_strength(self.strength, lowest=-1)
        if len(self.findings) < 2 or len(set(map(name_key, self.findings))) < len(self.findings):
            raise InputError(f"Decoupling needs two or more different findings, not {', '.join(self.findings)}.")
        logits = self._logits(scores)
        centred, slopes = (logits - logits.mean()).to_numpy(), np.zeros((len(self.findings),) * 2)
        for at, others in enumerate(~np.eye(len(slopes), dtype=bool)):
            slopes[others, at] = np.linalg.lstsq(centred[:, others], centred[:, at])[0]
        spelling = {name_key(finding): finding for finding in scores}
        findings = tuple(spelling[name_key(finding)] for finding in self.findings)
        return replace(self, findings=findings, slopes=slopes.tolist(), centre=logits.mean().tolist())

    def apply(self, scores: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
        logits = self._logits(scores)
        explained = (logits.to_numpy() - self.centre) @ np.array(self.slopes)
        return scores.assign(**expit(logits - self.strength * explained))

    def _logits(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Scores are squeezed, not clipped, away from 0 and 1, so that no two become tied."""
        return logit(1e-4 + (1 - 2e-4) * align(scores, scores.index, self.findings, "The blend"))

    def __str__(self) -> str:
        return f"decoupling of {', '.join(self.findings)}, at {self.strength:g}"


Correction = RankMapping | PriorSubtraction | Decoupling

# %%
both = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["Medial OA", "Lateral OA"])
knees = Reference(both > 0.5, "expert")
coupled = expit(both + 0.6 * both.to_numpy()[:, ::-1] + rng.normal(0, 0.3, both.shape))
control, same, better = (
    macro_auc(Decoupling(tuple(both), strength).fit(coupled, knees).apply(coupled, cases), knees.labels)
    for strength in (-0.2, 0, 0.2)
)
assert control < same < better and same == macro_auc(coupled, knees.labels)
