# %% [markdown]
# # A table of readings
#
# Every reader, whether of rules or a model, turns reports into *readings*: one row for each study and finding, with a state, a probability and the words
# that it rests on. Later steps treat the six states differently.
#
# | State | The report says that the finding is… |
# |---|---|
# | `positive` | present, and over the rubric's threshold |
# | `mild` | present, but under it |
# | `uncertain` | possible |
# | `negative` | absent |
# | `unmentioned` | (nothing) |
# | `failed` | (we could not read it) |

# %%
#| default_exp knee.reports.readings

# %%
#| exporti
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellmri.base.errors import first_few, warn
from cellmri.base.tables import name_key, numbers, read_table, refuse_rows
from cellmri.evidence.predictions import counted

STATES = ("positive", "mild", "uncertain", "negative", "unmentioned", "failed")
COLUMNS = ("study", "finding", "state", "probability", "evidence")


# %%
#| exporti
class Reading(NamedTuple):
    """What a reader made of one finding. The probability is NaN, and the evidence is the cause, if it failed."""

    state: str
    probability: float
    evidence: str
    doubt: str = ""  # why the parse may be wrong


# %%
#| exporti
def as_table(readings: Mapping[str, Mapping[str, Reading]]) -> pd.DataFrame:
    rows = [(study, finding, *reading) for study, own in readings.items() for finding, reading in own.items()]
    return pd.DataFrame(rows, columns=[*COLUMNS, "doubt"])


def wide(readings: pd.DataFrame, column: str) -> pd.DataFrame:
    """One column of a long table as studies by findings, both in their order of appearance."""
    table = readings.pivot(index="study", columns="finding", values=column)
    return table.loc[readings["study"].unique(), readings["finding"].unique()].rename_axis(columns=None)


def warn_of_failures(readings: pd.DataFrame) -> None:
    """Say which studies have failed readings, once for each of the first five causes."""
    failed = readings[readings["state"] == "failed"]
    for cause, studies in list(failed.groupby("evidence", sort=False)["study"].unique().items())[:5]:
        warn(f"Readings failed for {counted(studies, 'report')}, and teach nothing. {cause}")


# %% [markdown]
# ## Reading it back
#
# People correct such tables by hand, and mostly they change the state and leave the probability. Since training uses the probability, that would undo the
# correction in silence. So where the two contradict each other, the state wins.

# %%
#| exporti
CERTAIN = {"positive": 0.98, "mild": 0.2, "uncertain": 0.5, "negative": 0.02, "unmentioned": 0.06, "failed": np.nan}


def load_readings(path: str | Path) -> pd.DataFrame:
    """A table that `knee read` wrote, or that someone has corrected since."""
    table = read_table(path, COLUMNS[:4], COLUMNS[4:])
    table["state"] = table["state"].str.lower()
    table["finding"] = table["finding"].groupby(table["finding"].map(name_key)).transform("first")
    probability = numbers(table, "probability", blank=True)
    refuse_rows(table, "state", ~table["state"].isin(STATES), f"one of {', '.join(STATES)}")
    refuse_rows(table, "finding", table.duplicated(["study", "finding"]), "given once for each study")
    failed = (table["state"] == "failed").to_numpy()
    refuse_rows(table, "probability", ~failed & ~((probability >= 0) & (probability <= 1)), "from 0 to 1")
    denied = table["state"].isin(["negative", "unmentioned"])
    edited = ((table["state"] == "positive") & (probability < 0.5)) | (denied & (probability > 0.5))
    if edited.any():
        warn(
            f"{path}: in row {first_few(table.index[edited])} the probability contradicts the state, which is followed."
        )
    table = table.assign(probability=np.where(failed | edited, table["state"].map(CERTAIN), probability))
    return table.reindex(columns=list(COLUMNS), fill_value="").reset_index(drop=True)


# %% [markdown]
# ## States by finding, language or site
#
# With no experts at all, the counts already show a language that the reader handles badly, or a site that never mentions synovitis.


# %%
#| exporti
def state_counts(readings: pd.DataFrame, by: "pd.Series[str] | None" = None) -> pd.DataFrame:
    """How many cells have each state, by finding or by a property of the study, such as its language or site."""
    groups = readings["finding"] if by is None else readings["study"].map(by).replace("", None).fillna("unknown")
    counts = pd.crosstab(groups.rename("finding" if by is None else by.name), readings["state"].rename(None))
    return counts.reindex(index=groups.unique(), columns=list(STATES), fill_value=0).rename_axis(columns=None)


# %%
readings = as_table(
    {
        "a": {"Effusion": Reading("mild", 0.23, "Small effusion."), "ACL": Reading("unmentioned", 0.06, "")},
        "b": {"Effusion": Reading("negative", 0.04, "Kein Erguss."), "ACL": Reading("negative", 0.04, "VKB intakt.")},
    }
)
counts = state_counts(readings, pd.Series({"a": "en", "b": "de"}, name="language"))
assert counts.loc["de", "negative"] == 2 and wide(readings, "state").loc["a", "Effusion"] == "mild"
counts
