# %% [markdown]
# # A table of reports

# %%
#| default_exp knee.reports.texts

# %%
#| exporti
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import name_key, read_table, refuse_rows

# %% [markdown]
# ## Reports in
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
    spelling = {name_key(column): str(column) for column in table}
    return next((spelling[name_key(name)] for name in names if name_key(name) in spelling), None)


# %%
#| export
def load_reports(path: str | Path, id_column: str | None = None, text_column: str | None = None) -> "pd.Series[str]":
    """The report of each study, by id, from a table or from a competition folder's `train.csv`."""
    path = Path(path) / "train.csv" if Path(path).is_dir() else Path(path)
    table = read_table(path, [name for name in (id_column, text_column) if name])
    text = text_column or column_named(table, TEXT_NAMES)
    ids = id_column or column_named(table, ID_NAMES) or str(table.columns[0])
    if text is None or text == ids:
        raise InputError(
            f"{path} needs a column of ids and one called Report; it has {first_few(table.columns, 15)}. "
            "Rename them, or name them with --id-column and --text-column."
        )
    if table.empty:
        raise InputError(f"{path} has a header but no reports. Give a row for each study.")
    refuse_rows(table, ids, table[ids] == "", "a study's id")
    table = table.drop_duplicates([ids, text])
    refuse_rows(table, ids, table[ids].duplicated(keep=False), "the id of one report only")
    reports = plain_text(table[text])
    return reports.set_axis(pd.Index(table[ids], name="study")).rename("report")
