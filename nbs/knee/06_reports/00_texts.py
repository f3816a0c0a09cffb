# %% [markdown]
# # A table of reports
#
# Reports come as a spreadsheet from the radiology system, as a competition's `train.csv`, or as whatever a notebook already holds. Everything after this
# notebook takes one form: a Series of texts, indexed by study.

# %%
#| default_exp knee.reports.texts

# %%
#| exporti
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from cellmri.base.columns import find_column
from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import name_key, read_table, refuse_rows

# %% [markdown]
# ## Two columns
#
# The two columns are found by their usual names. An empty report is kept, because its study must still get a row that says why it has no labels.

# %%
#| exporti
ID_NAMES = (
    "StudyInstanceUID",
    "study instance uid",
    "study uid",
    "study",
    "study id",
    "id",
    "accession number",
    "accession",
    "AccessionNumber",
    "accession no",
)
TEXT_NAMES = ("Report", "reports", "report text", "text")


_LINE_BREAKS = r"\r\n?|_x000D_\n?|<br ?/?>|\\\.br\\"  # as Windows, Excel, HTML and HL7 write them


def plain_text(reports: "pd.Series[str]") -> "pd.Series[str]":
    return reports.str.replace(_LINE_BREAKS, "\n", regex=True)


def column_named(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    spelling = {name_key(str(column)): str(column) for column in table}
    return next((spelling[name_key(name)] for name in names if name_key(name) in spelling), None)


# %% [markdown]
# ## One form
#
# A list's texts are numbered from 0. A DataFrame with no column of ids is identified by its index. A row that is repeated exactly is dropped, but two
# different reports under one id are an error, since either might be the right one.

# %%
#| exporti
Reports: TypeAlias = "str | Path | pd.DataFrame | pd.Series[str] | Sequence[str]"


def report_table(reports: Reports, columns: Sequence[str | None] = ()) -> pd.DataFrame:
    """Whatever holds the reports, as a table of text."""
    if isinstance(reports, str | Path):
        if not os.path.exists(reports):  # noqa: PTH110 (Path.exists raises on a text too long for a name)
            raise InputError(f"There is no file {str(reports)[:200]!r}. To read one report's text, put it in a list.")
        path = Path(reports)
        return read_table(path / "train.csv" if path.is_dir() else path, [name for name in columns if name])
    if isinstance(reports, list | tuple | np.ndarray | pd.Series) and np.ndim(reports) == 1:
        texts = pd.Series(reports, dtype=object)
        if texts.dropna().map(lambda text: isinstance(text, str)).all():
            reports = pd.DataFrame({"study": texts.index.astype(str), "Report": texts.to_numpy()})
    if not isinstance(reports, pd.DataFrame):
        raise InputError(
            f"Reports are a path, a DataFrame, or a Series or list of texts, not this {type(reports).__name__}."
        )
    named = columns[0] if columns else None
    if not (named or find_column(reports.rename(columns=str), "study") or column_named(reports, ID_NAMES)):
        reports = reports.reset_index(drop=True).assign(study=reports.index.astype(str))
    return read_table(reports, [name for name in columns if name])


def by_study(table: pd.DataFrame, id_column: str | None = None, text_column: str | None = None) -> pd.DataFrame:
    """A table of reports indexed by study, with their texts in the column `report`."""
    source, text = table.attrs["path"], text_column or column_named(table, TEXT_NAMES)
    ids = id_column or find_column(table, "study") or column_named(table, ID_NAMES) or str(table.columns[0])
    if text is None or text == ids:
        raise InputError(
            f"{source} needs a column of ids and one called Report; it has {first_few(table.columns, 15)}. "
            "Rename them, or name them with --id-column and --text-column."
        )
    if table.empty:
        raise InputError(f"{source} has a header but no reports. Give a row for each study.")
    refuse_rows(table, ids, table[ids] == "", "a study's id")
    table = table.drop_duplicates([ids, text])
    refuse_rows(table, ids, table[ids].duplicated(keep=False), "the id of one report only")
    return table.assign(report=plain_text(table[text])).set_axis(pd.Index(table[ids], name="study"))


def load_reports(reports: Reports, id_column: str | None = None, text_column: str | None = None) -> "pd.Series[str]":
    """The report of each study, by id."""
    return by_study(report_table(reports, [id_column, text_column]), id_column, text_column)["report"]


# %% [markdown]
# These are **real** notes on lumbar MRI, as radiologists typed them. Some studies have none.

# %%
from cellmri.base.datasets import find_dataset

assert load_reports(["No tear.", "Effusion."]).to_dict() == {"0": "No tear.", "1": "Effusion."}
spine = find_dataset("spine-about")
notes = load_reports(spine / "notes.xlsx", "Patient ID", "Clinician's Notes") if spine else load_reports(["No tear."])
print(f"{len(notes)} studies, {(notes == '').sum()} without a note")
notes.head().to_frame()
