# %% [markdown]
# # A job for the model reader
#
# A model costs money, so there are steps before a full run. A *dry run* counts the calls and tokens still to do, and sends nothing. A *pilot* reads a few
# studies under each [control](04_labeller.ipynb). And the rules may go first, so that only the reports of which they are unsure are sent at all. Every
# reply goes to one log, so a later step does not pay again for an earlier one.

# %%
#| default_exp knee.llm.job

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.files import writing
from cellmri.base.tables import write_table
from cellmri.knee.dicom import read_studies
from cellmri.knee.findings import Finding
from cellmri.knee.llm.client import Endpoint, Usage
from cellmri.knee.llm.labeller import ModelReader, estimate_controls, estimate_usage, read_with_model, run_controls
from cellmri.knee.reports.readings import as_table
from cellmri.knee.reports.rules import read_with_rules

# %% [markdown]
# ## The options
#
# These are the command's options, under the same names. The key is not among them: it stays in an environment variable, because a command line is visible
# to other users and a notebook is passed on.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class ModelJob:
    """The model reader's options. `price` is that of a million input and output tokens."""

    endpoint: str = ""
    model: str = ""
    key_variable: str = "OPENAI_API_KEY"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    protocol: Any = "report"
    evidence: Any = "montages"
    images: str | Path | None = None
    calls: int = 10
    sheets: int = 10
    tile_pixels: int = 256
    concurrency: int = 4
    retries: int = 6
    corrections: int = 2
    timeout: float = 600
    log: str | Path | None = None
    controls: int | None = None
    dry_run: bool = False
    unsure_only: bool = False
    price: tuple[float, float] | None = None

    def reader(self, findings: Sequence[Finding]) -> ModelReader:
        line = Endpoint(
            self.endpoint, self.model, self.key_variable, self.parameters, self.concurrency, self.retries, self.timeout
        )
        return ModelReader(
            line, self.protocol, self.evidence, findings, self.corrections, self.calls, self.sheets, self.tile_pixels
        )

    def account(self, heading: str, usage: Usage) -> str:
        return f"{heading} {usage}." + (f" Cost: {usage.cost(*self.price):,.4f}." if self.price else "")


# %% [markdown]
# ## Only the unsure
#
# A report is sent if any of its readings is unsure or failed, and it is sent whole, with the same question as in a full run. Only those readings are then
# replaced. Where the model fails in turn, the rules' reading stands, with its doubt.


# %%
#| exporti
def _open(by_rules: pd.DataFrame) -> "pd.Series[bool]":
    return (by_rules["doubt"] != "") | (by_rules["state"] == "failed")


def _second_opinion(by_rules: pd.DataFrame, by_model: pd.DataFrame) -> pd.DataFrame:
    answers = by_rules[["study", "finding"]].merge(by_model, how="left").set_axis(by_rules.index)
    answered = answers["state"].notna() & ((answers["state"] != "failed") | (by_rules["state"] == "failed"))
    return pd.concat([answers[_open(by_rules) & answered], by_rules[~(_open(by_rules) & answered)]]).sort_index()


# %%
from cellmri.knee.findings import load_findings
from cellmri.knee.reports.readings import Reading

two = [finding for finding in load_findings() if finding.name in ("Synovitis", "Fracture")]
by_rules = read_with_rules(pd.Series({"a": "No fracture, synovitis.", "b": "No synovitis."}), two)
says_yes = as_table({"a": {finding.name: Reading("positive", 0.9, "the model") for finding in two}})
merged = _second_opinion(by_rules, says_yes)
assert merged["state"].tolist() == ["positive", "negative", "negative", "unmentioned"]
merged

# %% [markdown]
# ## Running it
#
# The log, the citations and a pilot's arms are kept beside the table of readings, under its name. The result is the readings, which are empty after a dry
# run, and an account of what was used.


# %%
#| exporti
def _ask(
    job: ModelJob, reader: ModelReader, reports: "pd.Series[str]", folder: Path, out: Path | None
) -> tuple[pd.DataFrame, str]:
    if not (log := job.log or (out and out.with_suffix(".log.jsonl"))):
        raise InputError(
            "The model reader keeps its replies in a log, so that none is paid for twice. Give out= or log=."
        )
    images = Path(job.images or folder / "train_series")
    studies = read_studies(images).studies if reader.protocol != "report" and images.exists() else []
    if job.dry_run:
        pilot = job.controls and estimate_controls(reports, reader, log, studies=studies, sample=job.controls)
        usage = pilot or estimate_usage(reports, reader, log, studies=studies)
        return as_table({}), job.account("Nothing was sent. Still to do: about", usage)
    beside = (
        out.with_suffix(".controls.csv" if job.controls else ".citations.csv")
        if out and (job.controls or studies)
        else None
    )
    with writing(beside):
        if job.controls:
            arms = run_controls(reports, reader, log, studies=studies, sample=job.controls)
            kept, readings = (
                arms.readings.drop(columns="doubt"),
                arms.readings.query("arm == 'main'").drop(columns="arm"),
            )
            changes = f"Mean change of probability under each control:\n{arms.changes.round(3).to_string()}\n\n"
            account = changes + job.account("Used:", arms.usage)
        else:
            result = read_with_model(reports, reader, log, studies=studies)
            kept, readings, account = result.citations, result.readings, job.account("Used:", result.usage)
        if beside:
            write_table(kept, beside)
    return readings, account


def run_job(
    job: ModelJob,
    reports: "pd.Series[str]",
    findings: Sequence[Finding],
    folder: Path,
    out: Path | None,
    language: str | None,
) -> tuple[pd.DataFrame, str]:
    """`folder` is where the reports came from, and `train_series` is looked for."""
    reader = job.reader(findings)
    if not job.unsure_only:
        return _ask(job, reader, reports, folder, out)
    by_rules = read_with_rules(reports, findings, language)
    sent = reports[reports.index.isin(by_rules.loc[_open(by_rules), "study"]) & (reports != "")]
    if sent.empty:
        return as_table({}) if job.dry_run else by_rules, "The rules were sure of every report. Nothing was sent."
    by_model, account = _ask(job, reader, sent, folder, out)
    account = f"The rules were unsure of {len(sent):,} of {len(reports):,} reports. {account}"
    return by_model if job.dry_run else _second_opinion(by_rules, by_model), account


# %%
from tempfile import TemporaryDirectory

job = ModelJob(endpoint="http://127.0.0.1:8000/v1", model="a-model", dry_run=True, unsure_only=True, price=(2, 10))
with TemporaryDirectory() as folder:
    reports = pd.Series({"a": "No fracture, synovitis.", "b": "No synovitis."})
    _, account = run_job(job, reports, two, Path(folder), Path(folder, "readings.csv"), None)
assert "unsure of 1 of 2" in account and "about 1 calls" in account
print(account)
