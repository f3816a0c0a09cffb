# %% [markdown]
# # A score with its context
#
# A number gets copied into a slide, and its caveats stay behind. So a score here is one object that prints all of them: the reference and
# its kind, the grade, the unit of resampling, how often that reference has been consulted, and any reason to doubt the interval.

# %%
#| default_exp evidence.scores

# %%
#| exporti
import re
from dataclasses import dataclass, replace
from html import escape

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellmri.base.errors import first_few
from cellmri.base.tables import name_key
from cellmri.evidence.auc import MACRO, Floats, auc_difference, auc_table, is_soft, soft_auc
from cellmri.evidence.ledger import consult, looks_note
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.provenance import Grade, worst
from cellmri.evidence.reference import Reference, scores_for, unscored
from cellmri.evidence.verdict import Difference, Verdict, judge

# %% [markdown]
# ## When the interval is too narrow
#
# A bootstrap can only reshuffle what it was given. With nine positives it has not seen the hard tenth; near an AUC of 1 it has seen almost no
# errors, and at 1 its interval has no width at all. The [coverage benchmark](../benchmarks/auc_intervals.ipynb) measures how much is lost in each case.
# What counts is the number of *groups* with a positive: two knees of one patient are not two pieces of evidence.

# %%
#| exporti
_FEW_CASES, _FEW_GROUPS, _NEAR_ONE = 20, 30, 0.97


def cautions(aucs: pd.Series, lost: pd.Series, reference: Reference, resamples: int) -> list[str]:
    """What a reader should know about undefined scores and intervals. `aucs` and `lost` are indexed by finding."""
    labels, groups, notes = reference.labels, reference.grouping, []
    defined = [finding for finding in labels if np.isfinite(aucs[finding])]
    if undefined := [finding for finding in labels if finding not in defined]:
        notes += [f"Undefined for want of both classes, and left out of the macro: {counted(undefined, 'finding')}."]
    if losing := [f"{finding} {lost[finding]:,}" for finding in [*defined, MACRO] if defined and lost[finding]]:
        notes += [f"Of {resamples:,} resamples, those that lost a class were left out: {first_few(losing, 13)}."]
    positives, negatives = (side[defined].groupby(groups).max().sum() for side in (labels, 1 - labels))
    narrow = {
        f"few positives (in under {_FEW_CASES} groups)": positives.index[positives < _FEW_CASES],
        f"few negatives (in under {_FEW_CASES} groups)": negatives.index[negatives < _FEW_CASES],
        "an AUC near 1": [finding for finding in defined if aucs[finding] > _NEAR_ONE],
        "an AUC near 0": [finding for finding in defined if aucs[finding] < 1 - _NEAR_ONE],
        f"few groups (under {_FEW_GROUPS})": [f"{groups.nunique()} by {groups.name}"]
        * (groups.nunique() < _FEW_GROUPS),
    }
    return notes + [
        f"Warning: intervals are too narrow with {cause}: {first_few(found, 12)}."
        for cause, found in narrow.items()
        if len(found)
    ]


def metric_of(reference: Reference) -> str:
    return "SoftAUC" if is_soft(reference.labels) else "AUC"


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A table for reading: four decimals, whole counts, and `undefined` for NaN."""

    def cells(column: pd.Series) -> pd.Series:
        if not pd.api.types.is_float_dtype(column):
            return column
        form = "{:.10g}" if column.name in ("positives", "negatives", "pairs", "repaired", "broken") else "{:.4f}"
        return column.map(lambda value: "undefined" if np.isnan(value) else form.format(round(value, 4)))

    return table.apply(cells).rename_axis(index=[None] * table.index.nlevels)


# %% [markdown]
# ## A table that keeps its context
#
# Every analysis in the notebooks that follow returns a `Summary`: a DataFrame under the lines that say what it was measured on. Making one
# enters the look in the ledger.


# %%
#| export
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A result's `table`, with its title, references, grades and ledger counts (`context`) above and its `notes` below."""

    table: pd.DataFrame
    context: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "\n".join([*self.context, "", as_text(self.table).to_string(), "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        first, last = ("<br>".join(map(escape, lines)) for lines in (self.context, self.notes))
        return f"<p>{first}</p>{as_text(self.table).to_html(border=0)}<p>{last}</p>"


# %%
#| exporti
def grade_note(grade: Grade) -> str:
    return f"Grade: {grade}" + ("" if grade.held_out else "; final-only, so not a held-out score")


def context(title: str, reference: Reference, *scored: Predictions) -> tuple[str, ...]:
    """The lines above a result. Of several tables' grades, the worst is the result's."""
    grade = worst(table.grade for table in scored)
    return title, f"Reference: {reference}", grade_note(grade), looks_note(consult(reference, *scored))


def split_groups(predictions: Predictions, reference: Reference) -> list[str]:
    """A warning if a table's folds put one of the reference's groups on both sides of a split."""
    folds, groups = predictions.folds, reference.grouping
    if folds is None:
        return []
    spread = folds.reindex(groups.index).groupby(groups).nunique()
    if not (spread > 1).any():
        return []
    divided = counted(spread.index[spread > 1], str(groups.name))
    return [f"Warning: the folds of {predictions.name} divide {divided}, so it is not held out by {groups.name}."]


# %% [markdown]
# ## One table
#
# `score_predictions` is what `cellmri auc` prints. Its `to_frame` repeats the context in every row, so that a saved table keeps it too.


# %%
#| export
@dataclass(frozen=True, eq=False, repr=False)
class AucScore:
    """The AUCs of one prediction table, with all that is needed to read them. `looks` is the ledger's count."""

    table: pd.DataFrame
    name: str
    reference: Reference
    grade: Grade
    looks: int | None
    notes: tuple[str, ...]

    @property
    def macro(self) -> float:
        return float(self.table.loc[MACRO, "auc"])

    def to_frame(self) -> pd.DataFrame:
        """The table with its context in every row, to be saved. An undefined AUC is NaN, and `defined` is false."""
        context = {"metric": metric_of(self.reference), "reference": self.reference.kind or "not stated"}
        context |= {"grade": str(replace(self.grade, chain=())), "unit": str(self.reference.grouping.name)}
        return self.table.assign(defined=self.table["auc"].notna(), **context, looks=self.looks).reset_index()

    def _summary(self) -> Summary:
        above = f"{metric_of(self.reference)} of {self.name}", f"Reference: {self.reference}"
        shown = as_text(self.table.drop(columns="lost").round({"positives": 1, "negatives": 1}))
        shown.loc[MACRO, ["positives", "negatives"]] = ""
        return Summary(shown, (*above, grade_note(self.grade), looks_note(self.looks)), self.notes)

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def score_predictions(
    predictions: Predictions, reference: Reference, rng: np.random.Generator | None = None, resamples: int = 5000
) -> AucScore:
    """AUC by finding and macro, with intervals over the reference's groups; SoftAUC if its labels are soft."""
    groups = reference.grouping
    table = auc_table(scores_for(predictions, reference), reference.labels, groups, rng, resamples)
    method = f"95% intervals from {resamples:,} resamples by {groups.name} (n = {groups.nunique():,})."
    left_out, doubts = unscored(predictions, reference), cautions(table["auc"], table["lost"], reference, resamples)
    notes = (method, *left_out, *doubts, *split_groups(predictions, reference))
    return AucScore(table, predictions.name, reference, predictions.grade, consult(reference, predictions), notes)


# %% [markdown]
# A simulated panel of 58 studies, one finding of which has nine positives.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
ids = pd.Index([f"s{number:02}" for number in range(58)], name="study")
labels = pd.DataFrame({"Effusion": np.arange(58) % 2, "MCL": np.arange(58) < 9}, index=ids).astype(float)
panel = Reference(labels, "expert", "panel")
baseline = Predictions(labels + rng.normal(size=labels.shape), "baseline")
score = score_predictions(baseline, panel)
assert score.looks == 1 and any("few positives" in note and "MCL" in note for note in score.notes)
score

# %% [markdown]
# ## Two tables
#
# The verdict is on the macro AUC. Findings are listed beneath it, but among twelve intervals one will often miss zero by chance. Tables
# with no record cannot be grounds for a decision, so the verdict is `invalid`, and says what it would be on the user's word.


# %%
#| export
def compare_predictions(
    a: Predictions, b: Predictions, reference: Reference, rng: np.random.Generator | None = None, resamples: int = 5000
) -> Verdict:
    """Whether `b` has a higher macro AUC than `a`, by a paired bootstrap over the reference's groups."""
    groups = reference.grouping
    table = auc_difference(scores_for(a, reference), scores_for(b, reference), reference.labels, groups, rng, resamples)
    macro = table.loc[MACRO]
    ends = {key: float(macro[key]) for key in ("a", "b", "low", "high")}
    difference = Difference(
        **ends, groups=groups.nunique(), unit=str(groups.name), resamples=resamples, undefined=int(macro["lost"])
    )
    notes = [
        *as_text(table.drop(index=MACRO, columns="lost")).to_string().splitlines(),
        f"Reference: {reference}",
        looks_note(consult(reference, a, b)),
        *dict.fromkeys([*unscored(a, reference), *unscored(b, reference)]),
        *cautions(table[["a", "b"]].max(axis=1), table["lost"], reference, resamples),
        *split_groups(a, reference),
        *split_groups(b, reference),
    ]
    verdict = judge(difference, (a.grade, b.grade), (a.name, b.name), f"macro {metric_of(reference)}", notes=notes)
    vouched = judge(difference, (a.declared().grade, b.declared().grade)).outcome
    if vouched != verdict.outcome:
        remedy = f"If you know that both are held out, say so with --held-out: the verdict is then '{vouched}'."
        return replace(verdict, reason=f"{verdict.reason}\n{remedy}")
    return verdict


# %%
candidate = Predictions(baseline.values + 0.5 * labels, "candidate")
assert compare_predictions(baseline, candidate, panel).outcome == "invalid"
verdict = compare_predictions(baseline.declared(), candidate.declared(), panel)
assert verdict.outcome == "better"
print(verdict)

# %% [markdown]
# ## Two runs
#
# Each run keeps the labels that it was scored on. If they differ, as they do when the experiment changed the labels, each model would be
# marked by its own teacher. That is no comparison, and one fixed reference has to be named instead.


# %%
#| exporti
def disagreement(first: Reference, second: Reference) -> str | None:
    """Why two references are not the same labels, if they are not."""
    a, b = (reference.labels.rename(columns=name_key).sort_index(axis=1) for reference in (first, second))
    if len(cases := a.index.symmetric_difference(b.index)):
        cause = f"only one has {counted(cases, 'id')}"
    elif len(findings := a.columns.symmetric_difference(b.columns)):
        cause = f"only one has {counted(findings, 'finding')}"
    elif len(changed := a.index[~np.isclose(a, b, equal_nan=True).all(axis=1)]):
        cause = f"their labels differ for {counted(changed, 'id')}"
    else:
        return None
    return f"The two were scored on different references: {cause}. Name one for both with --truth."


# %%
assert disagreement(panel, Reference(labels[::-1])) is None
assert "only one has 1 id (s57)" in disagreement(panel, Reference(labels[:-1]))

# %% [markdown]
# ## Pooled and within-site AUC
#
# Radiologists at one hospital mention a mild finding that those at another pass over. Let a report record a finding with probability $a_s$
# when it is absent and $b_s$ when it is present. A case with disease probability $\eta$ is then reported with probability
#
# $$a_s + (b_s - a_s)\,\eta$$
#
# Within a site this keeps the order of cases. Across sites it need not.

# %%
#| exporti


MISSING = "(missing)"


# %%
#| export
def report_probability(disease: ArrayLike, *, if_absent: ArrayLike, if_present: ArrayLike) -> Floats:
    """The chance that a report records a finding, given the chance of disease and a site's two reporting rates."""
    disease = np.asarray(disease, dtype=float)
    return np.asarray(np.multiply(if_absent, 1 - disease) + np.multiply(if_present, disease))


# %% [markdown]
# The sicker of these two patients is at the more reticent site, and is the less likely to be reported. A model that recognises the scanner
# can learn that, and a reference made from reports will reward it.

# %%
sicker = report_probability(0.70, if_absent=0.05, if_present=0.55)
healthier = report_probability(0.40, if_absent=0.20, if_present=0.95)
assert np.allclose([sicker, healthier], [0.40, 0.50])

# %% [markdown]
# ## Taking the pooled score apart
#
# Every pair has its positive at some site $s$ and its negative at some site $t$. With $\pi^+_s$ and $\pi^-_t$ the sites' shares of the
# positives and negatives,
#
# $$\text{AUC}_\text{pooled} = \sum_{s,t} \pi^+_s \pi^-_t A_{s,t}$$
#
# A case whose site is not known goes to a site of its own. A field strength of `3.0` is the same as one of `3`, and `Leeds` as `LEEDS`.


# %%
#| exporti
def tags(column: pd.Series) -> pd.Series:
    """A metadata column as names of groups."""

    def tag(cell: str) -> str:
        if re.fullmatch(r"[0-9]+[.,][0-9]+", cell):
            return cell.replace(",", ".").rstrip("0").rstrip(".")
        name = " ".join(cell.casefold().split()).rstrip(".")
        return MISSING if name in ("", "nan", "na", "n/a", "none") else name

    return column.astype(object).fillna("").astype(str).str.normalize("NFKC").str.strip().map(tag)


def _site_pairs(labels: pd.Series, scores: pd.Series, sites: pd.Series) -> pd.DataFrame:
    """One finding's `share` of all pairs and `auc`, by the site of the positive and of the negative."""
    known = labels.notna()
    site, names = pd.factorize(sites[known], sort=True)
    truth, level = labels[known].to_numpy(), np.unique(scores[known], return_inverse=True)[1]
    own = np.diag(np.bincount(site, truth * (1 - truth)))  # A soft label is not paired with itself.
    pairs = np.outer(np.bincount(site, truth), np.bincount(site, 1 - truth)) - own
    wins = -own / 2
    for at in range(len(names)):
        negatives = np.bincount(level, (1 - truth) * (site == at))
        wins[:, at] += np.bincount(site, truth * (negatives.cumsum() - negatives / 2)[level])
    index = pd.MultiIndex.from_product([names, names], names=["positive", "negative"])
    table = pd.DataFrame({"share": pairs.ravel(), "auc": wins.ravel()}, index=index)[pairs.ravel() > 1e-9]
    return table.assign(share=table["share"] / table["share"].sum(), auc=table["auc"] / table["share"])


# %%
#| export
def site_pairs(predictions: Predictions, reference: Reference, site: str = "site") -> Summary:
    """`share` of pairs and `auc` by finding, site of the positive and site of the negative. `site` names a metadata column."""
    scores, labels, sites = scores_for(predictions, reference), reference.labels, tags(reference.column(site))
    found = {name: _site_pairs(labels[name], scores[name], sites) for name in labels if labels[name].notna().any()}
    title = f"{metric_of(reference)} of {predictions.name}, by the {site} of the positive and of the negative"
    return Summary(pd.concat(found, names=["finding"]), context(title, reference, predictions))


# %% [markdown]
# Keeping only $s = t$ gives the within-site AUC. It needs a weighting of the sites, so we give both usual ones: by their pairs, which lets large sites
# dominate, and equally. Neither is "the right score". A model that knows which clinic has the sicker patients loses by it too.


# %%
#| export
def within_site_auc(predictions: Predictions, reference: Reference, site: str = "site") -> Summary:
    """By finding and macro: `pooled` AUC, `within` sites (by pairs), `within_equal` (each site alike) and `across` sites."""
    found, scores, rows = site_pairs(predictions, reference, site), scores_for(predictions, reference), {}
    pairs = found.table.reset_index()
    for finding, labels in reference.labels.items():
        cells = pairs[pairs["finding"] == finding]
        same, other = (cells[(cells["positive"] == cells["negative"]) == equal] for equal in (True, False))
        rows[finding] = {
            "pooled": soft_auc(labels, scores[finding]),
            "within": np.average(same["auc"], weights=same["share"]) if len(same) else np.nan,
            "within_equal": same["auc"].mean(),
            "across": np.average(other["auc"], weights=other["share"]) if len(other) else np.nan,
            "share_within": same["share"].sum() if len(cells) else np.nan,
        }
    table = pd.DataFrame(rows).T
    table.loc[MACRO] = table[table["pooled"].notna()].mean(skipna=False)
    names = sorted(set(tags(reference.column(site))))
    notes = (f"{counted(names, 'group')}. A group without both classes has no AUC of its own, and counts only across.",)
    title = f"{metric_of(reference)} of {predictions.name}, pooled and within {site}"
    return Summary(table.rename_axis("finding"), (title, *found.context[1:]), notes)


# %% [markdown]
# Here are 2,000 simulated cases from the two sites above, scored against their reports. One model sees only the disease. The other also adds an
# offset for the site, which raises the pooled score and cannot change the order within a site.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
disease, eager = rng.beta(1, 2, 2000), rng.random(2000) < 0.5
chance = report_probability(disease, if_absent=np.where(eager, 0.20, 0.05), if_present=np.where(eager, 0.95, 0.55))
sites = pd.DataFrame({"site": np.where(eager, "eager", "reticent")})
reports = Reference(pd.DataFrame({"PF OA": rng.random(2000) < chance}), "report-derived", "reports", metadata=sites)
honest = Predictions(pd.DataFrame({"PF OA": disease}), "disease only")
shortcut = Predictions(pd.DataFrame({"PF OA": disease + 0.4 * eager}), "disease and site")

before, after = (within_site_auc(model, reports).table.loc["macro"] for model in (honest, shortcut))
assert after["pooled"] > before["pooled"] + 0.03 and np.isclose(after["within"], before["within"])
within_site_auc(shortcut, reports)

# %% [markdown]
# The decomposition shows where the gain comes from, and adds up to the pooled score.

# %%
parts = site_pairs(shortcut, reports)
assert np.isclose(parts.table["share"] @ parts.table["auc"], after["pooled"])
parts
