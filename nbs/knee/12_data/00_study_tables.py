# %% [markdown]
# # Study tables
#
# A *worklist* has a row for each study, with its report, its labels, or both. The competition's `train.csv` is one, and so is a
# spreadsheet with an id and a single column of 0 and 1. The findings are whatever label columns it has.

# %%
#| default_exp knee.data.study_tables

# %%
#| exporti
import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cellmri.base.columns import choices, find_column, role_of
from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.tables import LABEL_WORDS, label_values, name_key, numbers, read_table, refuse_rows
from cellmri.knee.dicom import study_column
from cellmri.knee.findings import FINDINGS
from cellmri.knee.reports.texts import ID_NAMES, TEXT_NAMES, column_named, load_reports

# %% [markdown]
# ## Which table
#
# `train.csv` if there is one, and otherwise the only table in the folder that is not known to be something else. MRNet has a file for each finding instead,
# such as `train-acl.csv`, with an id and a label in each row and no header. Those are joined into one table, and the folder stands for it.

# %%
#| exporti
_OTHER_TABLES = (
    "train_series",
    "test_series",
    "test",
    "sample_submission",
    "sides",
    "folds",
    "stacks",
    "boxes",
    "series",
)


def _label_files(folder: Path) -> list[Path]:
    """MRNet's tables, one a finding with no header, in a folder or beside a split's own folder."""
    files = [*folder.glob("*.csv"), *folder.absolute().parent.glob(f"{glob.escape(folder.absolute().name)}[-_]*.csv")]
    return sorted(file for file in files if re.match(rb"(\xef\xbb\xbf)?\w*\d[,;][01]\s", _start_of(file)))


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(200)


def _joined_label_files(folder: Path) -> pd.DataFrame:
    parts = []
    for file in _label_files(folder):
        finding = re.sub(r"^(train|valid|val|test)[-_]", "", file.stem)
        cells = [re.split("[,;]", line.strip()) for line in file.read_text("utf-8-sig", "replace").splitlines()]
        if bad := [row for row, pair in enumerate(cells, 1) if pair != [""] and pair[1:] not in (["0"], ["1"], [""])]:
            raise InputError(f"{file}: row {first_few(bad)} is not an id and a label of 0 or 1. Correct or remove it.")
        parts += [(pair[0], finding, pair[1]) for pair in cells if pair != [""]]
    long = pd.DataFrame(parts, columns=["study", "finding", "label"]).drop_duplicates()
    if len(twice := long["study"][long.duplicated(["study", "finding"])]):
        raise InputError(f"{folder}: the label files disagree about {first_few(twice)}. Give each study one label.")
    table = long.pivot(index="study", columns="finding", values="label").fillna("").reset_index()
    table.attrs["path"] = str(folder)
    return table.set_axis(table.index + 1)


def find_table(folder: Path, name: str = "") -> Path:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the studies and their table.")
    if name or (folder / "train.csv").exists():
        return folder / (name or "train.csv")
    visible = [file for file in sorted(folder.glob("[!.~]*")) if file.stem not in _OTHER_TABLES]
    tables = [file for file in visible if file.suffix.lower() in (".csv", ".tsv", ".xlsx")]
    if (label_files := _label_files(folder)) and set(tables) <= set(label_files):
        return folder
    if not tables:
        raise InputError(
            f"{folder} has no table. Add a CSV file with a row for each study: its id, and a report or labels."
        )
    if len(tables) > 1:
        names = first_few(file.name for file in tables)
        raise InputError(f"{folder} has several tables ({names}). Name the one to use with the setting data.table.")
    return tables[0]


def read_ids(path: Path) -> tuple[pd.DataFrame, str]:
    """A table with one row for each study, and the name of its column of ids."""
    table = _joined_label_files(path) if path.is_dir() else read_table(path)
    if table.shape[1] == 1:  # with one column, only its name tells the header from a title above it
        table = read_table(path, [cell for cell in table.iloc[:9, 0] if name_key(cell) in map(name_key, ID_NAMES)][:1])
    table = table.drop_duplicates()
    if table.empty:
        raise InputError(f"{path} has a header but no studies. Give a row for each.")
    ids = ("study" not in choices()["columns"] and column_named(table, ID_NAMES)) or study_column(table)
    refuse_rows(table, ids, table[ids] == "", "a study's id")
    refuse_rows(table, ids, table[ids].duplicated(keep=False), "the id of one row only")
    return table, ids


# %% [markdown]
# ## Which columns are findings
#
# A column is a finding if it has the name of one of the twelve, or if at least half of what is written in it is a label. The rest of
# such a column is then held to the rule, so a stray `2` is an error with a row number, and not a finding that silently went away.
# A label is a number from 0 to 1, or a word such as `Y` or `negative`. Age and sex are kept for the
# report's subgroups. Dates and names are dropped here: nothing downstream can leak what it was never given.
#
# Where a grade becomes a disease is a clinical choice, so it is asked for: the finding `kl_grade>=2` is 1 where the column `kl_grade` is at least 2.

# %%
#| exporti
_DEMOGRAPHICS = {
    "age": ("age", "PatientAge", "patient age", "age years"),
    "sex": ("sex", "gender", "PatientSex", "patient sex"),
}
_NEVER_FINDINGS = (
    *ID_NAMES,
    *TEXT_NAMES,
    *_DEMOGRAPHICS["age"],
    *_DEMOGRAPHICS["sex"],
    "group",
    "fold",
    "side",
    "index",
)
_CUT = re.compile(r"(?P<column>.+?)\s*>=\s*(?P<grade>\d+(\.\d+)?)")


def _is_about(name: str) -> bool:
    """Whether a column says who or where, and so is no finding."""
    told = choices()["columns"].values()
    return role_of(name) in ("study", "patient", "site") or name_key(name) in map(name_key, (*_NEVER_FINDINGS, *told))


def _is_finding(cells: "pd.Series[str]") -> bool:
    name, written = name_key(str(cells.name)), cells[cells != ""].str.lower()
    if name in map(name_key, FINDINGS):
        return True
    values = pd.to_numeric(written.str.replace(",", "."), errors="coerce")
    labels = values.between(0, 1) | written.isin(list(LABEL_WORDS))
    return not _is_about(str(cells.name)) and len(written) > 0 and bool(labels.mean() >= 0.5)


def _at_least(table: pd.DataFrame, cut: re.Match[str]) -> "pd.Series[str]":
    grades = pd.Series(numbers(table, column_named(table, [cut["column"]]) or "", blank=True), table.index)
    return (grades >= float(cut["grade"])).astype(int).astype(str).where(grades.notna(), "")


def _graded(table: pd.DataFrame) -> dict[str, int]:
    """The columns of small whole numbers that go past 1, each with its middle grade."""
    filled = {name: table[name][table[name] != ""] for name in table if not _is_about(name)}
    grades = {name: cells.astype(float) for name, cells in filled.items() if cells.str.fullmatch(r"\d(\.0)?").all()}
    return {name: int(values.max() + values.min() + 1) // 2 for name, values in grades.items() if values.max() > 1}


def _how_to_cut(table: pd.DataFrame) -> str:
    cuts = [f"{name}>={grade}" for name, grade in _graded(table).items()]
    return f" A column of grades needs a threshold, such as --set 'knee.data.findings={', '.join(cuts)}'." * bool(cuts)


def label_columns(table: pd.DataFrame, findings: Sequence[str]) -> pd.DataFrame:
    """The label columns; one of the twelve takes its usual spelling, and a chosen finding the user's."""
    spelling = {name_key(name): name for name in findings or FINDINGS}
    cuts = [cut for finding in findings if (cut := _CUT.fullmatch(finding)) and column_named(table, [cut["column"]])]
    table = table.assign(**{cut[0]: _at_least(table, cut) for cut in cuts})
    columns = [name for name in table if (name_key(name) in spelling if findings else _is_finding(table[name]))]
    labels = {}
    for name in columns:
        try:
            labels[spelling.get(name_key(name), name)] = label_values(table, name)
        except InputError as error:
            raise InputError(
                f"{error} If it is no finding, list those that are in data.findings.{_how_to_cut(table[[name]])}"
            ) from None
    return pd.DataFrame(labels, index=table.index, dtype=float)


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Worklist:
    """Every frame is indexed by study id. `about` has the spreadsheet `row`, and `patient`, `site`, `age` and `sex` where given."""

    path: Path
    findings: tuple[str, ...]
    labels: pd.DataFrame
    reports: "pd.Series[str] | None"
    about: pd.DataFrame


def about_rows(table: pd.DataFrame, patient_column: str = "", others: Sequence[str] = ()) -> pd.DataFrame:
    """`others` are columns that are known to hold neither the patient nor the site."""
    patient = column_named(table, [patient_column]) if patient_column else find_column(table, "patient", others)
    columns = {"patient": patient, "site": find_column(table, "site", others)}
    columns |= {name: column_named(table, spellings) for name, spellings in _DEMOGRAPHICS.items()}
    return pd.DataFrame(
        {"row": table.index} | {name: table[one] for name, one in columns.items() if one}, index=table.index
    )


def read_worklist(path: Path, findings: Sequence[str] = (), other_sources: bool = False) -> Worklist:
    """`other_sources` says that labels also come from elsewhere, so this table may hold none."""
    table, id_column = read_ids(path)
    ids = pd.Index(table[id_column], name="study")
    labels = label_columns(table.drop(columns=id_column), findings).set_axis(ids)
    text = column_named(table, TEXT_NAMES)
    reports = load_reports(path, id_column, text).loc[ids] if text and (table[text] != "").any() else None
    if reports is None and not other_sources:
        for name in sorted(set(findings) - set(labels)):
            raise InputError(f"{path} has no column for the finding '{name}'. {did_you_mean(name, table.columns)}")
        if not labels.notna().any(axis=None):
            raise InputError(
                f"{path} has neither reports nor labels in its columns {first_few(table.columns, 15)}. "
                "Add a column called Report, or a column of 0 and 1 for each finding."
                + _how_to_cut(table.drop(columns=id_column))
            )
    about = about_rows(
        table, others=[*filter(None, [text]), *(name for name in table if _is_finding(table[name]))]
    ).set_axis(ids)
    names = tuple(findings) or (FINDINGS if set(labels) in (set(), set(FINDINGS)) else tuple(labels))
    return Worklist(path, names, labels.reindex(columns=list(names)), reports, about)


# %% [markdown]
# The **real** radiographs come with an id called `image`, a patient, a side and a Kellgren-Lawrence grade.

# %%
from tempfile import mkdtemp

from cellmri.base.datasets import find_dataset

if not (folder := find_dataset("knee-xray")):
    (folder := Path(mkdtemp())).joinpath("labels.csv").write_text("image,patient,kl_grade\naL,a,0\naR,a,3\nbL,b,2\n")
worklist = read_worklist(find_table(folder), ["kl_grade>=2", "kl_grade>=3"])
assert list(worklist.about) == ["row", "patient"] and (worklist.labels.diff(axis=1).iloc[:, 1] <= 0).all()
worklist.about.join(worklist.labels).head(9)
