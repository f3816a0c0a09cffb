# %% [markdown]
# # A methods paragraph from the record
#
# Methods sections are written months later, from memory. Here every clause comes from what was computed: the reference, the folds, the grade and the
# ledger. What the record cannot know, such as how the patients were recruited, is left to the author.

# %%
#| default_exp evidence.report.methods

# %%
#| exporti
from collections.abc import Sequence
from importlib.metadata import version

from cellmri.evidence.auc import is_soft
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import worst
from cellmri.evidence.reference import Reference, graded
from cellmri.evidence.subgroups import groups_noun
from cellmri.evidence.verdict import Verdict

# %% [markdown]
# ## Data and separation
#
# The grade decides what may be claimed. A declared table is held out on its authors' word, and the paragraph says no more than that.

# %%
#| exporti
_LABELS = {"expert": "expert labels", "report-derived": "labels derived from reports", "external": "external labels"}
_SEPARATION = {
    "sealed": "No model, target or calibration behind a prediction had seen its {unit}, as the recorded provenance shows.",
    "cross-fitted": "No model was trained on the {unit} that it predicted; a second stage was fitted to out-of-fold predictions of other folds.",
    "declared": "The predictions were declared to be held out; their provenance was not recorded.",
    "unknown": "Whether the predictions are held out is not known.",
    "seen": "The predictions are not held out: the scored cases were used in fitting.",
}


def data_methods(tables: Sequence[Predictions], reference: Reference) -> str:
    labels, groups, grade = (
        reference.labels,
        reference.grouping,
        worst(graded(table, reference).grade for table in tables),
    )
    grouped = f" of {groups.nunique():,} {groups_noun(reference)}" * (groups.nunique() < len(labels))
    kind = _LABELS.get(reference.kind or "", "the reference labels")
    said = [
        f"{', '.join(map(str, labels))} {'was' if labels.shape[1] == 1 else 'were'} scored on {len(labels):,} cases{grouped}, against {kind}."
    ]
    if folds := sorted({table.folds.nunique() for table in tables if table.folds is not None}):
        said += [f"Predictions were out of fold, in {' and '.join(map(str, folds))} folds."]
    return " ".join([*said, _SEPARATION[grade.level].format(unit=grade.unit)])


# %% [markdown]
# ## Statistics


# %%
#| exporti
def score_methods(reference: Reference) -> str:
    soft = " Labels between 0 and 1 weighted each pair by its chance of being a positive and a negative (SoftAUC)."
    macro = ", for each finding and as their unweighted mean (macro)" * (reference.labels.shape[1] > 1)
    clustered = reference.grouping.nunique() < len(reference.labels)
    delong = f" DeLong's method{', in the form of Obuchowski for clustered data,' * clustered} is given beside the bootstrap."
    return (
        f"Discrimination was measured by the area under the ROC curve (AUC){macro}, with 95% expanded percentile intervals from "
        f"5,000 bootstrap resamples by {reference.grouping.name}.{soft if is_soft(reference.labels) else delong}"
    )


def comparison_methods(verdict: Verdict) -> str:
    """How one verdict was reached. Its first note says which noise it covers."""
    if (found := verdict.difference) is None:
        return ""
    matched = " at the reader's number of positive calls" * verdict.metric.endswith("sensitivity")
    said = [
        f"The difference in {verdict.metric}{matched} was paired, with {found.resamples:,} resamples by {found.unit}.",
        verdict.notes[0],
    ]
    if "models of" in verdict.notes[0]:
        said += ["The folds' variance is that of a leave-one-fold-out jackknife, read with Student's t."]
    if " seeds" in verdict.notes[0]:
        said += ["The variance between seeds was added to that over cases, with Welch's degrees of freedom."]
    if found.candidates > 1:
        said += [f"Intervals were Bonferroni-adjusted for {found.candidates:,} comparisons on this reference."]
    else:
        said += ["No adjustment was made for other comparisons."]
    return " ".join(said)


def software() -> str:
    return f"Analyses used cellmri {version('cellmri')}."


# %% [markdown]
# For two networks of the [sample](../07_sample.ipynb):

# %%
import os
from tempfile import TemporaryDirectory

from IPython.display import Markdown

from cellmri.evidence.sample import sample
from cellmri.evidence.scores import compare_predictions

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

reference, models = sample("models/model_1", "models/model_2")
verdict = compare_predictions(*models, reference)
paragraph = " ".join(
    [data_methods(models, reference), score_methods(reference), comparison_methods(verdict), software()]
)
assert "827 cases" in paragraph and "declared to be held out" in paragraph and "not of the recipes" in paragraph
Markdown(paragraph)
