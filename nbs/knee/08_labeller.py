# %% [markdown]
# # Reading reports
#
# `read_reports` is the way in to the last three chapters, and `cellmri knee read` is one call of it. It loads the reports, hands them to a reader, lays
# the user's corrections over the result, scores the reader on whatever has been checked, and writes the table with its page.

# %%
#| default_exp knee.labeller

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from cellmri.base.columns import id_column as id_column_of
from cellmri.base.columns import reading
from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.files import is_ours, write_text, writing
from cellmri.base.plugins import named_function
from cellmri.base.tables import read_table, refuse_rows, write_table
from cellmri.base.workers import progress
from cellmri.knee.findings import Finding, load_findings
from cellmri.knee.reports import review
from cellmri.knee.reports.page import readings_html, readings_page
from cellmri.knee.reports.readings import COLUMNS, STATES, Reading, as_table, state_counts, warn_of_failures
from cellmri.knee.reports.rules import read_with_rules
from cellmri.knee.reports.texts import Reports, by_study, report_table

Reader = Callable[[str, Sequence[Finding]], Mapping[str, Any]]

# %% [markdown]
# ## A reader of your own
#
# Any function of a report and the findings will do, if it returns a state, a probability and the evidence by finding name. What it leaves out has failed.


# %%
#| exporti
def read_with_function(
    reports: "pd.Series[str]",
    reader: Reader,
    findings: Sequence[Finding],
) -> pd.DataFrame:
    """The readings that your own function gives, checked."""
    readings, absent = {}, Reading("failed", np.nan, "The reader gave no answer.")
    for study, report in progress(list(reports.fillna("").items()), "Reading reports"):
        try:
            given = reader(report, findings)
            own = TypeAdapter(dict[str, Reading]).validate_python({f.name: given.get(f.name, absent) for f in findings})
            if any(r.state not in STATES or not (r.state == "failed" or 0 <= r.probability <= 1) for r in own.values()):
                raise ValueError(f"a state must be one of {', '.join(STATES)}, with a probability from 0 to 1")
        except Exception as error:
            cause = f"The reader failed with {type(error).__name__}: {' '.join(str(error).split())}"
            own = {finding.name: absent._replace(evidence=cause) for finding in findings}
        readings[str(study)] = own
    return as_table(readings)


# %% [markdown]
# ## The result
#
# In a notebook it shows the counts of states, the scores, and the reports that most need a look.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Readings:
    """The readings of some reports. `scores` has the reader's precision and recall against `corrections` and `experts`."""

    reports: "pd.Series[str]"
    table: pd.DataFrame
    scores: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    account: str = ""  # of what a model used
    files: tuple[Path, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """`study, finding, state, probability, evidence`, as in the file."""
        return self.table[list(COLUMNS)]

    @property
    def unsure(self) -> pd.DataFrame:
        """The readings in which the rules had to guess, with the reason, the least decided first."""
        return review.unsure(self.table)

    @property
    def counts(self) -> pd.DataFrame:
        """How many readings of each finding have each state, and how many are unsure."""
        doubts = (self.table["doubt"] != "").groupby(self.table["finding"]).sum()
        return state_counts(self.table).assign(unsure=doubts).rename_axis(None)

    def __repr__(self) -> str:
        parts = [self.account, "" if self.table.empty else self.counts.to_string()]
        for name, scores in self.scores.items():
            pooled = review.with_intervals(scores[scores.index.isin(["all", "sure", "unsure"])]).rename_axis(None)
            parts.append(f"Positive readings against the {name}, with 95% intervals:\n{pooled.to_string()}")
        parts += (
            ["Wrote {}. Check the readings in {}, and correct them in {}.".format(*self.files)] if self.files else []
        )
        return "\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        account = f"<pre>{escape(self.account)}</pre>" * bool(self.account)
        if self.table.empty:
            return account
        return (
            account + str(self.counts.to_html(border=0)) + readings_html(self.reports, self.table, self.scores, most=4)
        )


# %% [markdown]
# ## The steps
#
# Naming an endpoint chooses the model reader. Its options are refused with any other reader, rather than ignored. Expert labels are those of a table that
# the user names, or else the filled cells of any columns beside the reports that are named after findings, as in the competition's `train.csv`.


# %%
#| exporti
def _read(
    texts: "pd.Series[str]",
    reader: str | Reader,
    findings: Sequence[Finding],
    language: str | None,
    places: tuple[Path, Path | None],
    options: Mapping[str, Any],
) -> tuple[pd.DataFrame, str]:
    if options or reader == "model":
        from cellmri.knee.llm.job import ModelJob, run_job

        for name in set(options) - set(known := [option.name for option in fields(ModelJob)]):
            raise InputError(f"read_reports has no option '{name}'. {did_you_mean(name, known)}")
        if reader != "model":
            option = next(iter(options)).replace("_", "-").replace("parameters", "param")
            raise InputError(f"--{option} is for the model reader. Add --reader model and --endpoint URL.")
        return run_job(ModelJob(**options), texts, findings, *places, language)
    if reader == "rules":
        return read_with_rules(texts, findings, language), ""
    function = named_function(reader, {"rules": print, "model": print}, "reader") if isinstance(reader, str) else reader
    return read_with_function(texts, function, findings), ""


def _expert_labels(
    expert: str | Path | pd.DataFrame | None, studies: pd.DataFrame, names: Sequence[str]
) -> pd.DataFrame:
    if expert is None:
        return review.label_columns(studies, names, strict=False)
    table = read_table(expert).drop_duplicates()
    refuse_rows(table, ids := id_column_of(table), table[ids].duplicated(keep=False), "the id of one row only")
    labels = review.label_columns(table, names, strict=True).set_axis(pd.Index(table[ids]))
    if labels.empty or labels.index.intersection(studies.index).empty:
        raise InputError(
            f"{table.attrs['path']} labels none of these reports for {first_few(names)}. Check its ids and columns."
        )
    return labels


def _scores(table: pd.DataFrame, checked: "pd.Series[str]", labels: pd.DataFrame) -> dict[str, pd.DataFrame]:
    cells = pd.MultiIndex.from_frame(table[["study", "finding"]])
    truths = {"corrections": checked.map({"positive": 1, "mild": 0, "negative": 0, "unmentioned": 0})}
    if not labels.empty:
        truths["experts"] = pd.Series(labels.stack().reindex(cells).to_numpy(float), table.index)
    return {name: review.precision_recall(table, truth) for name, truth in truths.items() if truth.notna().any()}


# %% [markdown]
# ## The function
#
# With `out`, three files are written: the table, a page beside it, and a table of rows to check. Once that last one has been edited it is the user's. It
# is then read on every run and never written again.


# %%
#| export
def read_reports(
    reports: Reports,
    out: str | Path | None = None,
    *,
    findings: str | Path | Sequence[Finding] | None = None,
    reader: str | Reader | None = None,
    checked: str | Path | pd.DataFrame | None = None,
    expert: str | Path | pd.DataFrame | None = None,
    id_column: str | None = None,
    text_column: str | None = None,
    language: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    **model_options: Any,
) -> Readings:
    """Each finding's state, probability and evidence in each report: a table or its path, or a Series or list of texts.

    `checked` is a table of corrections, by default `NAME.corrections.csv` beside `out`. `model_options` are those of the
    command, such as `endpoint`, `model` and `unsure_only`.
    """
    out = Path(out) if out else None
    rubric = load_findings(findings) if findings is None or isinstance(findings, str | Path) else findings
    if not isinstance(rubric, Sequence) or not all(isinstance(finding, Finding) for finding in rubric):
        raise InputError("findings must be the path of a YAML file, or findings from load_findings.")
    page, to_check = (out.with_suffix(".html"), out.with_suffix(".corrections.csv")) if out else (None, None)
    if checked is None and to_check and to_check.exists() and not is_ours(to_check):
        checked = to_check
    if out and out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    inputs = [reports, findings, checked, expert, model_options.get("log")]
    with writing(out, page, inputs=inputs, overwrite=overwrite):
        with reading(sheet=sheet, encoding=encoding):
            studies = by_study(table := report_table(reports, [id_column, text_column]), id_column, text_column)
        labels = _expert_labels(expert, studies, [finding.name for finding in rubric])
        corrections = review.load_corrections(pd.DataFrame(columns=COLUMNS) if checked is None else checked)
        reader, texts = reader or ("model" if model_options.get("endpoint") else "rules"), studies["report"]
        read, account = _read(texts, reader, rubric, language, (Path(table.attrs["path"]).parent, out), model_options)
        if read.empty:
            return Readings(texts, read, account=account)
        states = review.checked_states(read, corrections)
        final, scores, files = review.corrected(read, states), _scores(read, states, labels), tuple[Path, ...]()
        if out and page and to_check:
            files = out, page, Path(checked) if isinstance(checked, str | Path) else to_check
            write_table(final[list(COLUMNS)], out)
            write_text(page, readings_page(texts, final, scores, files[2].name))
            if checked is None:
                write_table(review.checklist(final), to_check)
    warn_of_failures(final)
    if reader != "rules" and (final["state"] == "failed").all():
        raise InputError(f"Every reading failed. {final['evidence'].iloc[0]}")
    return Readings(texts, final, scores, account, files)


# %% [markdown]
# ## On real notes
#
# These are **real** notes on lumbar MRI, read for three findings that the package has never heard of. They are typed, unpunctuated and full of slips. The
# unsure readings are shown first.

# %%
from cellmri.base.datasets import find_dataset

findings = [
    Finding(name="Bulge", definition="A disc bulges.", terms="bulg*"),
    Finding(name="Herniation", definition="A disc herniates.", terms="herniat*, protrusion, extrusion"),
    Finding(
        name="Root", definition="A nerve root is compressed.", structure="nerve, root", positive="compress*, encroach*"
    ),
]
spine = find_dataset("spine-about")
notes = (
    pd.read_excel(spine / "notes.xlsx", index_col=0).iloc[:150, 0].dropna() if spine else ["Disc bulge. No herniation."]
)
readings = read_reports(notes, findings=findings)
assert readings.counts["failed"].sum() == 0 and readings.counts.loc["Bulge", "positive"] > len(notes) / 2
readings
