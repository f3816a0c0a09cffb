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
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cellmri.base.columns import choices, find_column, role_of
from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.tables import LABEL_WORDS, label_values, name_key, numbers, read_table, refuse_rows
from cellmri.knee.dicom import study_column
from cellmri.knee.findings import FINDINGS
from cellmri.knee.io.headers import accession_key, pseudonym
from cellmri.knee.preprocess.cache import Prepared
from cellmri.knee.reports.texts import ID_NAMES, TEXT_NAMES, column_named, load_reports, plain_text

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

# %% [markdown]
# ## Joining a hospital's tables to its images
#
# Outside a competition, the images come from the PACS, the reports from another system, and the expert reads from somebody's spreadsheet. What ties them
# together is the *accession number*, which names an order and not a study: one order for both knees gives two studies under one number. Joined carelessly,
# the left knee's report labels the right knee, and nothing downstream can notice. So a row joins exactly one study, or is left out with its reason.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class JoinSettings:
    """Tables that lie apart from the images, and their columns. In a recipe, these are the keys `join.*`."""

    reports: str = ""
    expert: str = ""
    id_column: str = ""  # of accession numbers or study UIDs; by default it is found by its name
    expert_id_column: str = ""  # by default as `id_column`
    text_column: str = ""
    side_column: str = ""  # left or right, in either table
    patient_column: str = ""  # in either table, for patients whose headers have no id or several
    expert_columns: tuple[str, ...] = ()  # `ACL`, or `ACL=torn ligament`; by default every column of labels


# %% [markdown]
# ## One row
#
# An id is tried as a study UID, then as an accession number, then as a folder's name. A side in the row settles an order for both knees, and catches a row
# that is about the other knee. The reasons are fixed sentences, so they can be counted and shared without naming anyone.

# %%
#| exporti
REASONS = {
    "no id": "the row has no id.",
    "rounded": "a spreadsheet has rounded the id. Export the column as text.",
    "unmatched": "no study has this accession number, UID or folder name.",
    "several": "the id fits several studies, such as both knees. Give the row a side, or a study UID.",
    "both": "the study holds both knees. Give the row a side.",
    "other": "the row is about the other knee than the images.",
    "twice": "different rows fit the same study. Keep one, or merge them.",
    "no row": "the study has no usable row in any table.",
}
_SIDES = {"l": "left", "left": "left", "lt": "left", "r": "right", "right": "right", "rt": "right"}
_SIDES |= dict.fromkeys(("", "b", "both", "bilateral", "unknown"), "")


class _Index:
    def __init__(self, studies: Sequence[Prepared]) -> None:
        self.by_key: defaultdict[tuple[str, str], list[Prepared]] = defaultdict(list)
        for one in studies:
            for key in {("uid", one.uid), ("accession", one.accession), *(("folder", name) for name in one.aliases)}:
                self.by_key[key].append(one)

    def study_of(self, given: str, side: str) -> tuple[str, str]:
        """The UID that a row means, or else the key of the reason why it means none."""
        if not given:
            return "", "no id"
        keys = [("uid", given), ("accession", accession_key(given)), ("folder", pseudonym(given))]
        if not (fitting := next((self.by_key[key] for key in keys if key in self.by_key), [])):
            return "", "rounded" if re.fullmatch(r"\d([.,]\d+)?E\+\d+", given, re.IGNORECASE) else "unmatched"
        if not (fitting := [one for one in fitting if not side or one.side in (side, "unknown")]):
            return "", "other"
        if len(fitting) > 1:
            return "", "several"
        return ("", "both") if fitting[0].both_knees and not side else (fitting[0].uid, "")


# %%
knees = [Prepared(uid, accession=accession_key("0042"), side=side) for uid, side in (("1.1", "left"), ("1.2", "right"))]
index = _Index(knees)
assert index.study_of("0042", side="") == ("", "several")
assert index.study_of("42", side="right") == index.study_of("1.2", side="") == ("1.2", "")
assert index.study_of("1.2", side="left") == ("", "other")

# %% [markdown]
# ## One table
#
# Rows that say the same thing about the same study count once. If they differ, as a report and its addendum do, we cannot tell which holds.


# %%
#| exporti
class LeftOut(NamedTuple):
    """A row or a study that joins nothing. Its `id` is for the user's eyes, and is never stored."""

    place: str
    id: str
    reason: str


def _ids(table: pd.DataFrame, chosen: str) -> "pd.Series[str]":
    """The chosen column; or the first that is filled, row by row, of those with a usual name."""
    usual = [column for name in ID_NAMES if (column := column_named(table, [name]))]
    chosen = chosen or column_named(table, [choices()["columns"].get("study", "")]) or ""
    columns = [chosen] if chosen else sorted(usual, key=lambda name: not re.search("uid|acc", name_key(name)))
    if not columns:
        raise InputError(
            f"{table.attrs['path']} has no column called Accession or StudyInstanceUID; it has "
            f"{first_few(table.columns, 15)}. Name the one to join by with --id-column or --expert-id-column."
        )
    ids = table[columns[0]]
    for column in (name for name in columns[1:] if re.search("uid|acc", name_key(name))):
        ids = ids.where(ids != "", table[column])
    return ids


def _sides(table: pd.DataFrame, chosen: str) -> "pd.Series[str]":
    if not (column := column_named(table, [chosen] if chosen else ["side", "laterality"])):
        return pd.Series("", table.index)
    sides = table[column].str.lower().map(_SIDES)
    refuse_rows(table, column, sides.isna(), "left, right, both or empty")
    return sides


def _joined(
    name: str, content: pd.DataFrame, ids: "pd.Series[str]", sides: "pd.Series[str]", index: _Index
) -> tuple["pd.Series[str]", list[LeftOut]]:
    """The study of each row that joins one, and the rows that do not."""
    rows = pd.DataFrame(map(index.study_of, ids, sides), ids.index, ["study", "reason"])
    distinct = rows[(rows["reason"] == "") & ~content.assign(study=rows["study"]).duplicated()]["study"]
    rows.loc[rows["study"].isin(distinct[distinct.duplicated()]), "reason"] = "twice"
    reasons = rows["reason"][rows["reason"] != ""]
    left_out = [LeftOut(f"{name} row {row}", ids[row], REASONS[reason]) for row, reason in reasons.items()]
    return distinct[~distinct.duplicated(keep=False)], left_out


# %% [markdown]
# ## Both tables
#
# The result is an ordinary worklist, indexed by study UID. A study needs a report or an expert read, not both.


# %%
#| exporti
def _report_rows(path: Path, settings: JoinSettings) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[str]"]:
    table = read_table(path, [name for name in (settings.id_column, settings.text_column) if name])
    if not (text := settings.text_column or column_named(table, TEXT_NAMES)):
        raise InputError(f"{path} has no column called Report, only {first_few(table.columns, 15)}. Use --text-column.")
    return table, plain_text(table[text]).to_frame("report"), _ids(table, settings.id_column)


def _expert_rows(
    path: Path, settings: JoinSettings, findings: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame, "pd.Series[str]"]:
    pairs = (entry.partition("=") for entry in settings.expert_columns)
    columns = {(column or finding).strip(): finding.strip() for finding, _, column in pairs}
    table = read_table(path, [*columns, *filter(None, [settings.expert_id_column])], [settings.id_column])
    ids = _ids(table, settings.expert_id_column or (settings.id_column if settings.id_column in table else ""))
    chosen = table[list(columns)].rename(columns=columns) if columns else table.drop(columns=ids.name)
    labels = label_columns(chosen, findings or list(columns.values()))
    if not labels.notna().any(axis=None):
        raise InputError(
            f"{path} has no labels{f' for {first_few(findings)}' * bool(findings)} in its columns "
            f"{first_few(table.columns, 15)}. Choose them with --expert-column FINDING=COLUMN."
        )
    return table, labels, ids


def _listing(left_out: Sequence[LeftOut]) -> str:
    lines = [f"\n  {one.place}{f' ({one.id})' * bool(one.id)}: {one.reason}" for one in left_out[:40]]
    return "".join(lines) + f"\n  and {len(left_out) - 40:,} more; --check lists them all." * (len(left_out) > 40)


# %% [markdown]
# Nothing is dropped in silence: every row and every study that stays out is given a reason. A table of which no row joins is an error, since the likely
# cause is a wrong id column.


# %%
#| exporti
def join_tables(
    find_studies: Callable[[], Sequence[Prepared]], settings: JoinSettings, data: Path, findings: Sequence[str] = ()
) -> tuple[Worklist, Mapping[str, str]]:
    """The worklist of the rows that join one study each, and the reason for every other row and study.

    The tables are checked before the images are read, which takes far longer.
    """
    read = {"reports": _report_rows(data / settings.reports, settings)} if settings.reports else {}
    read |= {"expert": _expert_rows(data / settings.expert, settings, findings)} if settings.expert else {}
    for column in filter(None, (settings.side_column, settings.patient_column)):
        if not any(column_named(table, [column]) for table, _, _ in read.values()):
            raise InputError(f"Neither table has a column '{column}'. Check its spelling.")
    studies = find_studies()
    left_out: list[LeftOut] = []
    index, joined, about = _Index(studies), {}, []
    for name, (table, content, ids) in read.items():
        uids, lost = _joined(name, content, ids, _sides(table, settings.side_column), index)
        if uids.empty:
            raise InputError(
                f"{table.attrs['path']}: no row joins a study. Is '{ids.name}' the id?{_listing(lost[:5])}"
            )
        joined[name], left_out = content.loc[uids.index].set_axis(uids), left_out + lost
        about.append(
            about_rows(table.loc[uids.index], settings.patient_column).assign(id=ids[uids.index]).set_axis(uids)
        )
    known = pd.concat(about).replace("", None).groupby(level=0).first().fillna("").rename_axis("study")
    left_out += [LeftOut(f"study {one.uid}", "", REASONS["no row"]) for one in studies if one.uid not in known.index]
    if left_out:
        warn(f"{len(known):,} studies are joined to their rows. These are left out:{_listing(left_out)}")

    labels = joined.get("expert", pd.DataFrame())
    names = tuple(findings) or tuple(labels.columns) or FINDINGS
    reports = joined["reports"]["report"].reindex(known.index, fill_value="") if "reports" in joined else None
    labels = labels.reindex(index=known.index, columns=list(names)).astype(float)
    worklist = Worklist(data / (settings.reports or settings.expert), names, labels, reports, known)
    return worklist, {one.place: one.reason for one in left_out}


def uids_of(worklist: Worklist) -> dict[str, str] | None:
    """For a joined worklist, each study's UID by itself and by its row's id, so that other tables may use either."""
    if "id" not in worklist.about:
        return None
    ids = worklist.about["id"].drop_duplicates(keep=False)
    return dict(zip(ids, ids.index, strict=True)) | {uid: uid for uid in worklist.about.index}


# %% [markdown]
# The surgeon ordered both knees, and one report covers them. The expert read each knee by itself, and wrote down the side.

# %%
import warnings

folder = Path(mkdtemp())
(folder / "reports.csv").write_text(
    "Accession,Report\n42,Effusion in the left knee only.\n43,No effusion.\n44,Normal.\n"
)
(folder / "reads.csv").write_text("Accession,Side,Fluid\n42,L,1\n42,R,0\n")
settings = JoinSettings(reports="reports.csv", expert="reads.csv", expert_columns=("Effusion=Fluid",))
studies = [*knees, Prepared("1.3", accession=accession_key("43"))]
with warnings.catch_warnings(action="ignore"):
    worklist, left_out = join_tables(lambda: studies, settings, folder)
assert worklist.labels["Effusion"].tolist()[:2] == [1, 0] and worklist.reports.tolist() == ["", "", "No effusion."]
assert left_out == {"reports row 2": REASONS["several"], "reports row 4": REASONS["unmatched"]}
pd.Series(left_out).to_frame("left out, because")
