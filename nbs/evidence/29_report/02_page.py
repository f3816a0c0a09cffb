# %% [markdown]
# # The report
#
# A report opens on its answer: the verdict, and one plot of the findings with their intervals. What a journal asks for follows, in the order of a results
# section, and ends in the methods. It names no case. The same page serves a knee run and anyone's tables.

# %%
#| default_exp evidence.report.page

# %%
#| exporti
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from scipy.special import ndtri

from cellmri.evidence.auc import MACRO, auc_difference, auc_table, is_soft
from cellmri.evidence.calibration import are_probabilities, calibration_table
from cellmri.evidence.comparison import Verdicts
from cellmri.evidence.crossfit import Folds
from cellmri.evidence.delong import delong
from cellmri.evidence.ledger import looks_note
from cellmri.evidence.mistakes import mistakes
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.readers import is_reader
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.report.figures import Stage, plot_calibration, plot_flow, plot_intervals, plot_roc, with_interval
from cellmri.evidence.report.methods import comparison_methods, data_methods, score_methods, software
from cellmri.evidence.scores import AucScore, grade_note, metric_of
from cellmri.evidence.subgroups import FEWEST_CASES, cohort_table, groups_noun, subgroup_aucs
from cellmri.evidence.thresholds import operating_points
from cellmri.evidence.verdict import COLOURS, FEWEST_GROUPS, Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## A page of parts
#
# Figures go in as SVG whose text is still text, each with a link that saves it. Everything that a user typed is escaped on its way in.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Report:
    """A page that displays itself. `figures` holds its figures by name, and `methods` its last paragraph."""

    blocks: list[str] = field(default_factory=list)
    figures: dict[str, "Figure"] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)

    def heading(self, title: str) -> None:
        self.blocks.append(f"<h2>{escape(title)}</h2>")

    def note(self, *lines: str) -> None:
        self.blocks.append(f'<p class="note">{"<br>".join(map(escape, lines))}</p>')

    def answer(self, outcome: str, headline: str, lines: Sequence[str]) -> None:
        text = "<br>".join(escape(line) for text in lines for line in text.splitlines())
        style = f"border-left: 5px solid {COLOURS[outcome]}; padding-left: 1em"
        self.blocks.append(
            f'<div class="answer" style="{style}"><p><strong>{escape(headline)}</strong></p><p>{text}</p></div>'
        )

    def table(self, table: pd.DataFrame, folded: str = "") -> None:
        """A table of text; if `folded`, behind that title."""
        rows = table.rename_axis(index=[None] * table.index.nlevels).to_html(border=0, classes="paper", na_rep="")
        self.blocks.append(f"<details><summary>{escape(folded)}</summary>{rows}</details>" if folded else rows)

    def figure(self, name: str, drawn: "Figure", caption: str) -> None:
        from matplotlib import rc_context

        self.figures[name], file = drawn, StringIO()
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": name, "text.parse_math": False}):
            drawn.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        svg = file.getvalue()[file.getvalue().index("<svg") :]
        link = f'<a download="{name}.svg" href="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}">SVG</a>'
        self.blocks.append(f"<figure>{svg}<figcaption>{escape(caption)} {link}</figcaption></figure>")

    def _repr_html_(self) -> str:
        methods = escape(" ".join([*self.methods, software()]))
        return "\n".join([*self.blocks, f'<h2>Methods</h2><p class="methods">{methods}</p>'])


def _cells(table: pd.DataFrame, estimate: str, ends: str = "", form: str = ".3f") -> pd.Series:
    """A column of estimates with their intervals, as text."""
    rows = table[[estimate, f"{ends}low", f"{ends}high"]].to_numpy(float)
    return pd.Series([with_interval(value, low, high, form) for value, low, high in rows], table.index)


def _signed(table: pd.DataFrame) -> str:
    """The format for differences: a decimal more where they are very small."""
    return "+.4f" if (table["high"] - table["low"]).median() < 0.02 else "+.3f"


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several models' tables as one, with a finding's rows together."""
    first, *others = tables.values()
    tables = {name[0] if name[:3] in ("A: ", "B: ") else name: table for name, table in tables.items()}
    return pd.concat(tables).swaplevel().loc[list(first.index)] if others else first


def _findings(table: pd.DataFrame) -> pd.DataFrame:
    """The mean of one finding is that finding, so it is not shown twice."""
    return table.drop(index=MACRO) if len(table) == 2 else table


# %% [markdown]
# ## The cohort, and discrimination
#
# A table knows only which of its cases have labels. A run knows the stages before that, and passes them in. DeLong's intervals stand beside the
# bootstrap's, and both are over cases alone, so that they can be read against each other and against other papers. They may be narrower than the
# verdict's, and the page says why.


# %%
#| exporti
def _cohort(page: Report, table: Predictions, reference: Reference, earlier: Sequence[Stage]) -> None:
    groups, unlabelled = reference.grouping, len(table.values) - len(reference.labels)
    grouped = f", of {groups.nunique():,} {groups_noun(reference)}" * (groups.nunique() < len(groups))
    scored = Stage(f"{len(groups):,} scored{grouped}", {"no reference label": unlabelled} if unlabelled else {})
    page.heading("Cohort")
    page.figure(
        "flow",
        plot_flow([*(earlier or [Stage(f"{len(table.values):,} cases predicted")]), scored]),
        "The flow of cases.",
    )
    page.table(cohort_table(reference))
    page.note(f"Counts are of scored cases. Categories with fewer than {FEWEST_CASES} are pooled.")


def _discrimination(
    page: Report, models: Sequence[Predictions], readers: Sequence[Predictions], reference: Reference
) -> None:
    page.heading("Discrimination")
    page.figure(
        "roc", plot_roc([*models, *readers], reference), "ROC curves." + " A reader is one point." * bool(readers)
    )
    tables, hard = {}, not is_soft(reference.labels)
    for model in models:
        found, test = (
            auc_table(scores_for(model, reference), reference.labels, reference.grouping),
            delong(None, model, reference),
        )
        columns = {f"{metric_of(reference)} (bootstrap)": _cells(found, "auc")}
        columns |= {"AUC (DeLong)": _cells((test + 0.5).clip(0, 1), "delta")} if hard else {}
        tables[model.name] = _findings(pd.DataFrame(columns).loc[found.index])
    if tables:
        page.table(_stacked(tables))
    if len(models) == 2:
        a, b = (scores_for(model, reference) for model in models)
        found, test = (
            auc_difference(a, b, reference.labels, reference.grouping),
            delong(models[0], models[1], reference),
        )
        columns = {"B − A (bootstrap)": _cells(found, "delta", form=_signed(found))}
        if hard:
            columns["B − A (DeLong)"] = _cells(test, "delta", form=_signed(found))
            columns["DeLong's p"] = test["p"].map(lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}", "ignore")
        page.table(_findings(pd.DataFrame(columns).loc[found.index]))
    page.note(
        "These 95% intervals and tests are over cases alone, for these predictions: they allow for neither training nor choosing."
    )


# %% [markdown]
# ## Thresholds, calibration and subgroups
#
# A section that does not apply says why, so that its absence is not taken for an oversight.


# %%
#| exporti
def _thresholds(
    page: Report,
    models: Sequence[Predictions],
    readers: Sequence[Predictions],
    reference: Reference,
    rule: str,
    folds: Folds,
) -> None:
    page.heading("Sensitivity and specificity")
    if is_soft(reference.labels) or reference.grouping.nunique() < 2:
        return page.note("These need labels of 0 or 1, and at least two groups.")
    tables, names = {}, {"sensitivity": "sensitivity", "specificity": "specificity", "ppv": "PPV", "npv": "NPV"}
    for model in [*models, *readers]:
        found = operating_points(model, reference, rule, folds=folds).table
        shown = (
            _cells(found, "estimate", form=".2f")
            .unstack()
            .loc[list(reference.labels), list(names)]
            .rename(columns=names)
        )
        thresholds = found["threshold"].groupby("finding").first().map("{:.3g}".format, "ignore")
        tables[model.name] = shown.assign(threshold=thresholds).rename_axis(columns=None)
    page.table(_stacked(tables))
    how = "the highest Youden index" if rule == "youden" else f"a {rule.replace('=', ' of ')}"
    page.note(
        "Each fold was called at a threshold from the other folds; the one shown is for new cases. PPV and NPV hold at this prevalence only."
    )
    page.methods.append(
        f"Thresholds were chosen for {how} on the other folds and applied to each fold in turn; sensitivity, specificity and "
        "predictive values have Clopper-Pearson intervals on an effective number of independent cases."
    )


# %% [markdown]
# Only probabilities have a calibration, so logits, ranks and a reader's calls are passed over. The mean probability stands beside the prevalence, since a
# slope of 1 says nothing of a model that is too high everywhere.


# %%
#| exporti
def _calibration(page: Report, models: Sequence[Predictions], reference: Reference) -> None:
    page.heading("Calibration")
    if not (models := [model for model in models if are_probabilities(model)]):
        return page.note("The scores are not probabilities, so they have no calibration.")
    tables = {}
    for model in models:
        found = calibration_table(model, reference)
        shares = {"prevalence": found["prevalence"], "mean probability": found["mean"]}
        shown = {
            "Brier score": _cells(found, "brier", "brier_"),
            "calibration slope": _cells(found, "slope", "slope_", ".2f"),
        }
        tables[model.name] = pd.DataFrame(shares).map("{:.3f}".format).assign(**shown)
    caption = (
        "On the diagonal, a probability means what it says. Bars are 95% intervals. A slope under 1 is overconfidence."
    )
    page.figure("calibration", plot_calibration(models, reference), caption)
    page.table(_stacked(tables))
    page.methods.append(
        "Calibration was measured by the Brier score and by the slope of a logistic regression of the labels on the logits, with cluster-robust intervals."
    )


# %% [markdown]
# Subgroups are plotted by their macro, and each finding's figures are folded away beneath, where they can be found for a supplement. Both kinds of report
# then share these sections, in this order.


# %%
#| exporti
def _subgroups(page: Report, models: Sequence[Predictions], reference: Reference) -> None:
    page.heading("Subgroups")
    tables = {model.name: table for model in models if len(table := subgroup_aucs(model, reference))}
    if not tables:
        return page.note(
            "No column beside the labels, such as age, sex or site, divides the cases into large enough subgroups."
        )
    count, macros = reference.labels.shape[1], {}
    for name, table in tables.items():
        macro = table.xs(MACRO, level="finding").reset_index().rename(columns={"auc": "estimate"})
        fewer = macro["findings"].map(lambda defined: f", {defined} findings" * (defined < count))
        macros[name] = macro.set_axis(
            macro["by"] + ": " + macro["subgroup"].str[:36] + macro["cases"].map(" (n = {:,}".format) + fewer + ")"
        )
    label = f"{'macro ' * (count > 1)}{metric_of(reference)} (95% interval)"
    page.figure(
        "subgroups", plot_intervals(macros, label, 0.5), "Each subgroup alone. Among many, some differ by chance."
    )
    if count > 1:
        page.table(
            pd.DataFrame({name: _cells(table, "auc") for name, table in tables.items()}),
            "Each finding in each subgroup",
        )
    page.methods.append(
        "Subgroup analyses were descriptive, with 1,000 resamples each and no adjustment for their number."
    )


def _results(
    page: Report, tables: Sequence[Predictions], reference: Reference, earlier: Sequence[Stage], rule: str, folds: Folds
) -> None:
    models, readers = ([table for table in tables if is_reader(table) == wanted] for wanted in (False, True))
    _cohort(page, tables[0], reference, earlier)
    _discrimination(page, models, readers, reference)
    _thresholds(page, models, readers, reference, rule, folds)
    _calibration(page, models, reference)
    _subgroups(page, models, reference)


# %% [markdown]
# ## The report of one table
#
# With nothing to compare, the question is whether the predictions beat chance, allowing for every look at the reference. A grade's chain and some notes
# name cases, so the page gives the grade alone, and only the warnings.


# %%
#| exporti
def _caveats(notes: Sequence[str]) -> list[str]:
    return [note for note in notes if note.startswith(("Warning: intervals", "Undefined", "A table of yes"))]


def auc_report(
    score: AucScore,
    predictions: Predictions,
    *,
    readers: Sequence[Predictions] = (),
    rule: str = "youden",
    folds: Folds = None,
    earlier: Sequence[Stage] = (),
    training: str = "",
) -> Report:
    """The report of one score. A run gives the `earlier` stages of its cohort, and a sentence or more on its `training`."""
    page, reference, macro = Report(), score.reference, score.table.loc[MACRO]
    faults, enough = mistakes(predictions, reference), reference.grouping.nunique() >= FEWEST_GROUPS
    widened = ndtri(0.025 / (score.looks or 1)) / ndtri(0.025)
    lowest = macro["auc"] - widened * (macro["auc"] - macro["low"])
    outcome = "invalid" if faults or not score.grade.held_out else "better" if enough and lowest > 0.5 else "unresolved"
    said = {
        "better": "better than chance",
        "unresolved": "not shown to be better than chance",
        "invalid": "not a valid held-out score",
    }
    metric = f"{'Macro ' * (reference.labels.shape[1] > 1)}{metric_of(reference)}"
    headline = f"{metric} {with_interval(macro['auc'], macro['low'], macro['high'])}: {said[outcome]}"
    about = f"{predictions.name}, scored on {len(reference.labels):,} cases against {replace(reference, name=Path(reference.name).name)}."
    page.answer(
        outcome, headline, [*faults, about, f"{grade_note(replace(score.grade, chain=()))}. {looks_note(score.looks)}"]
    )
    table = _findings(score.table).rename(columns={"auc": "estimate"})
    caption = f"Intervals are over cases, by {reference.grouping.name}, for these predictions."
    page.figure("findings", plot_intervals({"": table}, f"{metric_of(reference)} (95% interval)", 0.5), caption)
    page.note(*_caveats(score.notes))
    page.methods.extend([training, data_methods([predictions], reference), score_methods(reference)])
    _results(page, [predictions, *readers], reference, earlier, rule, folds)
    return page


# %% [markdown]
# ## The report of a comparison
#
# One candidate is plotted finding by finding, and several by their macro. The results that follow are of the baseline and the leading candidate, each by
# its first seed.


# %%
#| exporti
def _differences(verdicts: Verdicts) -> pd.DataFrame:
    table = verdicts.to_frame().set_index("candidate")
    if len(verdicts) == 1 and len(parts := verdicts[0].parts):
        table = _findings(pd.concat([parts, table.set_axis([MACRO])]))
    elif len(verdicts) > 1:
        table = table.set_axis(table.index + ": " + table["verdict"])
    return table.rename(columns={"delta": "estimate"})


def leader(verdicts: Verdicts) -> Verdict:
    return max(verdicts, key=lambda one: (one.outcome != "invalid", one.difference.delta if one.difference else 0))


def comparison_report(
    verdicts: Verdicts, tables: Sequence[Predictions] = (), reference: Reference | None = None, rule: str = "youden"
) -> Report:
    """The report of some verdicts. `tables` are the baseline's, the `leader`'s and any readers'; tracking runs have none."""
    page, best, rows = Report(), leader(verdicts), _differences(verdicts)
    (first, second), grades = best.names, [replace(grade, chain=()) for grade in best.grades]
    found, among = best.difference, f", for the highest of {len(verdicts)} candidates" * (len(verdicts) > 1)
    scores = [f"{best.metric} {score:.3f}, " for score in (found.a, found.b)] if found else ["", ""]
    lines = [f"A is {first}: {scores[0]}{grades[0]}.", f"B is {second}: {scores[1]}{grades[1]}."]
    lines.append(best.reason if found else "The two were not scored against the same truth.")
    gain = f". B − A is {with_interval(found.delta, found.low, found.high, _signed(rows))}" if found else ""
    page.answer(best.outcome, f"Verdict: {best.outcome}{among}{gain}", lines)
    if found:
        level = "simultaneous 95% interval" if found.candidates > 1 else "95% interval"
        label = f"{best.metric.removeprefix('macro ')} minus that of A ({level})"
        page.figure("findings", plot_intervals({"": rows}, label, 0, _signed(rows)), best.notes[0])
        page.note(
            *(note for note in best.notes if note.startswith(("Adjusted", "Planned", "The candidate"))),
            *_caveats(best.notes),
        )
    if reference:
        page.methods.extend([data_methods(tables[:2], reference), score_methods(reference)])
    page.methods.append(comparison_methods(best))
    if reference:
        named = [replace(table, name=f"{side}: {table.name}") for side, table in zip("AB", tables, strict=False)]
        _results(page, [*named, *tables[2:]], reference, (), rule, None)
    return page


# %% [markdown]
# The opening of the report on one network of the [sample](../07_sample.ipynb).

# %%
import os
from tempfile import TemporaryDirectory

from IPython.display import HTML

from cellmri.evidence.sample import sample
from cellmri.evidence.scores import score_predictions

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

reference, (model, students) = sample("models/model_1", "readers/medical_students")
report = auc_report(score_predictions(model, reference), model, readers=[students])
assert list(report.figures) == ["findings", "flow", "roc", "calibration"] and "better than chance" in report.blocks[0]
HTML("".join(report.blocks[:3]))
