# %% [markdown]
# # Joining a hospital's tables to its images
#
# Outside a competition, the images come from the PACS, the reports from another system, and the expert reads from somebody's spreadsheet. What ties them
# together is the *accession number*, which names an order and not a study: one order for both knees gives two studies under one number. Joined carelessly,
# the left knee's report labels the right knee, and nothing downstream can notice. So a row joins exactly one study, or is left out with its reason.

# %%
#| default_exp knee.data.joins

# %%
#| exporti
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cellmri.base.columns import choices
from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.tables import name_key, read_table, refuse_rows
from cellmri.knee.data.study_tables import (
    Worklist,
    about_rows,
    label_columns,
)
from cellmri.knee.findings import FINDINGS
from cellmri.knee.io.headers import accession_key, pseudonym
from cellmri.knee.preprocess.cache import Prepared
from cellmri.knee.reports.texts import ID_NAMES, TEXT_NAMES, column_named, plain_text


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
from tempfile import mkdtemp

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
