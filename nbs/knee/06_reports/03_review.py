# %% [markdown]
# # Checking the reader
#
# No reader should be trusted on a hospital's reports until somebody has checked it on them. An hour is enough, if it is spent on the right rows, if the
# corrections are kept, and if they are turned into a figure with an honest interval.

# %%
#| default_exp knee.reports.review

# %%
#| exporti
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import first_few, warn
from cellmri.base.files import fingerprint
from cellmri.base.tables import LABEL_WORDS, label_values, name_key, read_table, refuse_rows
from cellmri.knee.reports.readings import CERTAIN, STATES

_KEY = ["study", "finding"]

# %% [markdown]
# ## What to check
#
# The unsure readings come first, the nearest to one half at the top. But errors among the sure ones would never be found that way, so fifty of those
# follow, drawn by the hash of their ids: at random, and the same on every run. The checker fills in `state`, also where the reader was right.


# %%
#| exporti
def unsure(readings: pd.DataFrame) -> pd.DataFrame:
    """The readings that carry a doubt, the least decided first."""
    rows = readings[readings["doubt"] != ""]
    return rows.sort_values("probability", key=lambda probability: (probability - 0.5).abs(), kind="stable")


def checklist(readings: pd.DataFrame, sample: int = 50) -> pd.DataFrame:
    sure = readings[(readings["doubt"] == "") & ~readings["state"].isin(["unmentioned", "failed"])]
    drawn = sure.iloc[np.argsort([fingerprint(list(key)) for key in sure[_KEY].to_numpy()])[:sample]]
    rows = pd.concat([unsure(readings), drawn]).rename(columns={"state": "read as"})
    return rows.assign(state="")[[*_KEY, "state", "read as", "evidence", "doubt"]]


# %% [markdown]
# ## Corrections
#
# Corrections live in a table of their own, which cellmri reads and never rewrites, so they outlast any rerun and any change of reader. A row needs only
# `study`, `finding` and `state`. Rows whose state is empty have not been checked yet.


# %%
#| exporti
def load_corrections(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    """The checked rows of a table: `study, finding, state, probability`."""
    table = read_table(source, [*_KEY, "state"])
    as_labels = {
        word: "positive" if value == "1" else "negative" for word, value in (LABEL_WORDS | {"1": "1", "0": "0"}).items()
    }
    table = table.assign(state=table["state"].str.lower().replace(as_labels)).query("state != ''")
    table["finding"] = table["finding"].groupby(table["finding"].map(name_key)).transform("first")
    table = table.drop_duplicates([*_KEY, "state"])
    refuse_rows(table, "state", ~table["state"].isin(STATES), f"empty or one of {', '.join(STATES)}")
    refuse_rows(table, "state", table.duplicated(_KEY, keep=False), "the same wherever a study and finding recur")
    return table[[*_KEY, "state"]].assign(probability=table["state"].map(CERTAIN))


def checked_states(readings: pd.DataFrame, corrections: pd.DataFrame) -> "pd.Series[str]":
    """The corrected state of each reading, or "" if it was not checked."""
    given = {(study, name_key(finding)): state for study, finding, state in corrections[[*_KEY, "state"]].to_numpy()}
    states = [given.pop((study, name_key(finding)), "") for study, finding in readings[_KEY].to_numpy()]
    if given:
        warn(f"The corrections of {first_few(' / '.join(key) for key in given)} fit no reading. Check their spelling.")
    return pd.Series(states, readings.index, dtype=str)


def corrected(readings: pd.DataFrame, states: "pd.Series[str]") -> pd.DataFrame:
    checked = states != ""
    verdict = pd.Series(np.where(states == readings["state"], "(confirmed) ", "(corrected) "), readings.index)
    return readings.assign(
        state=readings["state"].mask(checked, states),
        probability=readings["probability"].mask(checked, states.map(CERTAIN)),
        evidence=readings["evidence"].mask(checked, (verdict + readings["evidence"]).str.strip()),
        doubt=readings["doubt"].mask(checked, ""),
    )


# %% [markdown]
# ## Precision and recall
#
# The reader is scored as it read, before any correction. A reading counts as a call only if it is `positive`. The intervals are Wilson's, at 95%, which stay
# sensible for nine cases or none wrong. Rows for all findings together treat the cells of one report as independent, and so are somewhat too narrow.
#
# The truth is either the checked states, or expert labels. Experts read the images, so their figures also hold the report's own errors.


# %%
#| exporti
def _share(name: str, hits: int, cases: int) -> dict[str, float]:
    if not cases:
        return {name: np.nan, f"{name}_low": np.nan, f"{name}_high": np.nan}
    from scipy.stats import binomtest

    low, high = binomtest(hits, cases).proportion_ci(method="wilson")
    return {name: hits / cases, f"{name}_low": low, f"{name}_high": high}


def precision_recall(readings: pd.DataFrame, truth: "pd.Series[float]") -> pd.DataFrame:
    """For all readings, the sure, the unsure and each finding. `truth` is 1, 0 or NaN for each row."""
    known = readings.assign(real=truth >= 0.5, called=readings["state"] == "positive")[truth.notna()]
    groups = {"all": known, "sure": known[known["doubt"] == ""], "unsure": known[known["doubt"] != ""]}
    rows = []
    for name, own in [*groups.items(), *known.groupby("finding", sort=False)]:
        hits, called, real = (int(column.sum()) for column in (own["real"] & own["called"], own["called"], own["real"]))
        rows.append(
            {"readings": name, "cells": len(own)} | _share("precision", hits, called) | _share("recall", hits, real)
        )
    return pd.DataFrame(rows).set_index("readings").query("cells > 0")


def with_intervals(scores: pd.DataFrame) -> pd.DataFrame:
    """The same as text."""
    shown = scores[["cells"]].copy()
    for name in ("precision", "recall"):
        rows = scores[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        shown[name] = [
            "-" if np.isnan(share) else f"{share:.2f} ({low:.2f} to {high:.2f})" for share, low, high in rows
        ]
    return shown


def label_columns(table: pd.DataFrame, findings: Sequence[str], strict: bool) -> pd.DataFrame:
    """The labels in a table's columns that are named after findings. Unless `strict`, other contents are passed over."""
    spelling = {name_key(finding): finding for finding in findings}
    words = {"", "0", "1", "0.0", "1.0", *LABEL_WORDS}
    named = [name for name in table if name_key(name) in spelling and (strict or set(table[name].str.lower()) <= words)]
    return pd.DataFrame({spelling[name_key(name)]: label_values(table, name) for name in named}, table.index)


# %% [markdown]
# In these invented reports the second comma does not continue the denial, as it happens. The reader guessed that it did, said that it was guessing, and
# is corrected.

# %%
from cellmri.knee.findings import load_findings
from cellmri.knee.reports.rules import read_with_rules

reports = pd.Series({"a": "Marked synovitis.", "b": "No fracture, synovitis.", "c": "No synovitis."})
readings = read_with_rules(reports, [finding for finding in load_findings() if finding.name == "Synovitis"])
to_check = checklist(readings)
assert to_check["study"].iloc[0] == "b"

filled = to_check.assign(state=to_check["study"].map({"a": "positive", "b": "positive", "c": "negative"}))
states = checked_states(readings, load_corrections(filled))
scores = precision_recall(readings, states.map({"positive": 1, "negative": 0}))
assert scores.loc["all", "recall"] == 0.5 and corrected(readings, states)["probability"].tolist() == [0.98, 0.98, 0.02]
with_intervals(scores)
