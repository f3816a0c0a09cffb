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
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from html import escape

import numpy as np
import pandas as pd

from cellmri.base.errors import first_few
from cellmri.base.tables import name_key
from cellmri.evidence.auc import MACRO, auc_statistic, auc_table, is_soft, macro_auc
from cellmri.evidence.comparison import Arm, Verdicts, differences, noise_note, pair_up
from cellmri.evidence.ledger import Choice, consult, looks_note, panel_of
from cellmri.evidence.mistakes import mistakes
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.provenance import Grade, worst
from cellmri.evidence.readers import is_reader, matched_sensitivity, reader_points
from cellmri.evidence.reference import Reference, graded, scores_for, unscored
from cellmri.evidence.verdict import Statistic, Verdict, judge

# %% [markdown]
# ## When the interval is too narrow
#
# A bootstrap can only reshuffle what it was given. With nine positives it has not seen the hard tenth; near an AUC of 1 it has seen almost no
# errors, and at 1 its interval has no width at all. The [coverage benchmark](../benchmarks/auc_intervals.ipynb) measures how much is lost in each case.
# What counts is the number of *groups* with a positive: two knees of one patient are not two pieces of evidence.

# %%
#| exporti
_FEW_CASES, _FEW_GROUPS, _NEAR_ONE = 20, 30, 0.97
_ONE_POINT = (
    "A table of yes and no is one operating point. Its AUC is the mean of sensitivity and specificity, not a curve's."
)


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
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A result's `table`, with its title, references, grades and ledger counts (`context`) above and its `notes` below."""

    table: pd.DataFrame
    context: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return self.table.reset_index()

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
    grade = worst(graded(table, reference).grade for table in scored)
    return title, f"Reference: {reference}", grade_note(grade), looks_note(consult(reference, *scored))


def split_groups(predictions: Predictions, reference: Reference) -> list[str]:
    """A warning if a table's folds divide a group of the reference, such as a site. A divided patient also changes the grade."""
    folds, groups = predictions.folds, reference.grouping
    if folds is None:
        return []
    spread = folds.reindex(groups.index).groupby(groups).nunique()
    if not (spread > 1).any():
        return []
    divided = f"{(spread > 1).sum():,} of {len(spread):,} groups"
    return [f"Warning: the folds of {predictions.name} divide {divided}, so it is not held out by {groups.name}."]


# %% [markdown]
# ## Names of groups
#
# Scores are broken down by columns that people typed. A field strength of `3.0` is the same as one of `3`, and `Leeds` as `LEEDS`.

# %%
#| exporti
MISSING = "(missing)"


def tags(column: pd.Series) -> pd.Series:
    """A metadata column as names of groups."""

    def tag(cell: str) -> str:
        if re.fullmatch(r"[0-9]+[.,][0-9]+", cell):
            return cell.replace(",", ".").rstrip("0").rstrip(".")
        name = " ".join(cell.casefold().split()).rstrip(".")
        return MISSING if name in ("", "nan", "na", "n/a", "none") else name

    return column.astype(object).fillna("").astype(str).str.normalize("NFKC").str.strip().map(tag)


# %% [markdown]
# ## One table
#
# `score_predictions` is what `cellmri auc` prints. Its `to_frame` repeats the context in every row, so that a saved table keeps it too.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class AucScore:
    """The AUCs of one prediction table, with all that is needed to read them. `looks` is the ledger's count; `more` holds analyses that were asked for."""

    table: pd.DataFrame
    name: str
    reference: Reference
    grade: Grade
    looks: int | None
    notes: tuple[str, ...]
    more: tuple[Summary, ...] = ()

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
        return "\n\n".join(map(str, [self._summary(), *self.more]))

    def _repr_html_(self) -> str:
        return "".join(part._repr_html_() for part in (self._summary(), *self.more))


def score_predictions(
    predictions: Predictions, reference: Reference, rng: np.random.Generator | None = None, resamples: int = 5000
) -> AucScore:
    """AUC by finding and macro, with intervals over the reference's groups; SoftAUC if its labels are soft."""
    predictions, groups = graded(predictions, reference), reference.grouping
    table = auc_table(scores_for(predictions, reference), reference.labels, groups, rng, resamples)
    method = f"95% intervals from {resamples:,} resamples by {groups.name} (n = {groups.nunique():,})."
    left_out, doubts = unscored(predictions, reference), cautions(table["auc"], table["lost"], reference, resamples)
    notes = (
        *mistakes(predictions, reference),
        *[_ONE_POINT] * is_reader(predictions),
        method,
        *left_out,
        *doubts,
        *split_groups(predictions, reference),
    )
    return AucScore(table, predictions.name, reference, predictions.grade, consult(reference, predictions), notes)


# %% [markdown]
# One network of the [sample](07_sample.ipynb), with all that should be said about its score.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.sample import sample

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

panel, (baseline, candidate, students) = sample("models/model_1", "models/model_2", "readers/medical_students")
score = score_predictions(baseline, panel)
assert score.looks == 1 and any("AUC near 1" in note for note in score.notes)
score

# %% [markdown]
# ## Tables as arms
#
# A side is one table, or one for each seed. Its folds come from its record or its `fold` column, and give its [training noise](11_comparison.ipynb). Against a
# [reader](13_readers.ipynb) the score is the sensitivity at the reader's number of calls. Two readers have no curve between them, and are compared by
# balanced accuracy.

# %%
#| exporti
Seeds = Predictions | Sequence[Predictions]


def seeds_of(side: Seeds) -> list[Predictions]:
    return [side] if isinstance(side, Predictions) else list(side)


def arm_name(seeds: Sequence[Predictions]) -> str:
    return seeds[0].name + f" (mean of {len(seeds)} seeds)" * (len(seeds) > 1)


def _arm(seeds: Sequence[Predictions], reader: Predictions | None, reference: Reference) -> Arm:
    def statistic(table: Predictions) -> Statistic:
        if reader:
            return matched_sensitivity(table, reader, reference)
        return auc_statistic([scores_for(table, reference)], reference.labels, reference.grouping)

    first, groups = seeds[0], reference.grouping
    scores, folds = [statistic(table) for table in seeds], first.folds
    fold_of_group = None if folds is None else folds[groups.index].groupby(groups).first()
    return Arm(
        arm_name(seeds), worst(table.grade for table in seeds), scores, folds=fold_of_group, trained=first is not reader
    )


def _metric(a: Predictions, b: Predictions, reference: Reference) -> tuple[str, Predictions | None, list[str]]:
    """The name of the score, the reader whose calls set it, and what to say about that."""
    readers = [table for table in (a, b) if is_reader(table)]
    if len(readers) == 1:
        said = f"{readers[0].name} is one operating point, so the other side is given as many positive calls. "
        return "sensitivity", readers[0], [f"{said}A higher sensitivity is then also a higher specificity."]
    said = "Both sides are single operating points. Balanced accuracy weighs sensitivity and specificity alike."
    return ("balanced accuracy", None, [said]) if readers else (metric_of(reference), None, [])


# %% [markdown]
# ## The verdict on two tables
#
# The verdict is on the macro. Findings are listed beneath it, but among twelve intervals one will often miss zero by chance. Tables
# with no record cannot be grounds for a decision, so the verdict is `invalid`, and says what it would be on the user's word.


# %%
#| exporti
def judge_tables(a: Sequence[Predictions], b: Sequence[Predictions], reference: Reference, choice: Choice) -> Verdict:
    """Whether the seeds `b` beat the seeds `a`, as one of the comparisons that `choice` counts."""
    (metric, reader, remarks), groups, tables = _metric(a[0], b[0], reference), reference.grouping, [*a, *b]
    first, second = _arm(a, reader, reference), _arm(b, reader, reference)
    *parts, macro = differences(first, second, groups.drop_duplicates().sort_values(), choice.candidates)
    rows = pd.DataFrame([asdict(part) | {"delta": part.delta} for part in (*parts, macro)], [*reference.labels, MACRO])
    notes = [noise_note(first, second), *remarks, f"Reference: {reference}", *choice.notes]
    notes += dict.fromkeys(
        note for table in tables for note in (*unscored(table, reference), *split_groups(table, reference))
    )
    notes += cautions(
        rows[["a", "b"]].max(axis=1).clip(upper=0 if reader else 1), rows["undefined"], reference, macro.resamples
    )
    mistake = "\n".join(note for table in (a[0], b[0]) for note in mistakes(table, reference))
    names = first.name, second.name
    verdict = judge(macro, (first.grade, second.grade), names, f"macro {metric}", mistake, notes, len(groups))
    shown = rows.drop(index=MACRO)[["a", "b", "delta", "low", "high"]].rename_axis("finding")
    shown = shown.assign(reader_specificity=reader_points(reader, reference)["specificity"]) if reader else shown
    on_their_word = worst(table.declared().grade for table in tables)
    if (vouched := judge(macro, (on_their_word, on_their_word), mismatch=mistake).outcome) != verdict.outcome:
        remedy = f"If you know that both are held out, say so with --held-out: the verdict is then '{vouched}'."
        verdict = replace(verdict, reason=f"{verdict.reason}\n{remedy}")
    return replace(verdict, parts=shown)


def compare_tables(
    sides: Sequence[Seeds],
    reference: Reference,
    *,
    experiment: str | None = None,
    against_best: bool = False,
    paid_for: Sequence[Predictions] = (),
) -> Verdicts:
    """Each side against the first, or against the best. The choice among the tables `paid_for` was nested."""
    arms = [[graded(table, reference) for table in seeds_of(side)] for side in sides]
    scores = [
        float(np.mean([macro_auc(scores_for(one, reference), reference.labels) for one in arm]))
        if arm[0].grade.held_out
        else np.nan
        for arm in (arms if against_best else [])
    ]
    hashes, nested = [[table.hash for table in arm] for arm in arms], [table.hash for table in paid_for]
    pairs = pair_up(hashes, scores, panel_of(reference), experiment, nested)
    return Verdicts([judge_tables(arms[a], arms[b], reference, choice) for a, b, choice in pairs])


def compare_predictions(a: Seeds, b: Seeds, reference: Reference) -> Verdict:
    """Whether `b` has a higher macro AUC than `a`. Each is one table, or one for each seed."""
    return compare_tables([a, b], reference)[0]


# %% [markdown]
# Two seeds of one network cannot be told apart. Against the students, the verdict is on sensitivity, and pays for the second look.

# %%
assert compare_predictions(baseline, candidate, panel).outcome == "unresolved"
verdict = compare_predictions(students, baseline, panel)
assert verdict.metric == "macro sensitivity" and verdict.difference.candidates == 2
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
assert disagreement(panel, Reference(panel.labels[::-1])) is None
assert "only one has 1 id (e826)" in disagreement(panel, Reference(panel.labels[:-1]))
