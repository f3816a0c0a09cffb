# %% [markdown]
# # Prediction tables
#
# A prediction table has an id in its first column, and then one column for each finding. The classic way to ruin a score is to pair two
# such tables by position after one of them was sorted. So nothing here is ever matched by position: rows meet by id, and columns by name.

# %%
#| default_exp evidence.predictions

# %%
#| exporti
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.columns import id_column, role_of
from cellmri.base.errors import InputError, first_few
from cellmri.base.files import fingerprint
from cellmri.base.runs import open_run
from cellmri.base.tables import LABEL_WORDS, name_key, numbers, read_table, refuse_rows, write_table
from cellmri.evidence.provenance import Grade, Origin, Provenance, read_origin, rewritten, write_origin

# %% [markdown]
# ## Aligning
#
# Each fault is reported with its count and its first few offenders: one missing id is a lost file, and all of them is the wrong table.


# %%
#| exporti
def counted(offenders: Iterable[object], noun: str) -> str:
    """'2 ids (a, b)'."""
    names = list(offenders)
    return f"{len(names):,} {noun}{'' if len(names) == 1 else 's'} ({first_few(names)})"


def refuse_repeats(table: pd.DataFrame, name: str) -> None:
    if len(repeated := table.index[table.index.duplicated()].unique()):
        raise InputError(f"{name} repeats {counted(repeated, 'id')}. Keep one row a case, with its id in column one.")


def align(values: pd.DataFrame, ids: pd.Index, findings: Sequence[str], name: str = "The predictions") -> pd.DataFrame:
    """The rows `ids` and the columns `findings` of a table, in that order and spelling. Every one must hold a number."""
    refuse_repeats(values, name)
    spelling = {name_key(str(column)): column for column in values.columns}
    if missing := [finding for finding in findings if name_key(str(finding)) not in spelling]:
        raise InputError(
            f"{name} lacks {counted(missing, 'column')}; it has {first_few(values.columns, 12)}. "
            "Rename or add columns, or choose some with --finding."
        )
    if len(absent := ids.difference(values.index, sort=False)):
        raise InputError(
            f"{name} lacks {counted(absent, 'id')} of the {len(ids):,} needed; its own begin {first_few(values.index[:3])}. "
            "Predict those cases, or check that the ids are spelt alike."
        )
    table = values.loc[ids, [spelling[name_key(str(finding))] for finding in findings]].astype(float)
    table = table.set_axis(list(findings), axis=1)
    if bad := [f"{table.index[row]} {table.columns[at]}" for row, at in np.argwhere(~np.isfinite(table.to_numpy()))]:
        raise InputError(f"{name} is empty, NaN or infinite in {counted(bad, 'cell')}. Give every cell a number.")
    return table


# %%
theirs = pd.DataFrame({"BAKER’S": [0.9, 0.2], "acl": [0.1, 0.8]}, index=["007", "003"])
ours = align(theirs, pd.Index(["003", "007"]), ["ACL", "Baker's"])
assert ours.loc["007", "Baker's"] == 0.9
ours

# %% [markdown]
# ## Predictions know where they came from
#
# The numbers travel with their origin, which gives the grade of any score made from them, and their folds. A table from elsewhere has
# no record, so its grade is `unknown`. Its owner may vouch that it is held out, which makes it `declared`; a recorded leak cannot be vouched away.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Predictions:
    """Scores indexed by id, with one column for each finding. Higher means more likely."""

    values: pd.DataFrame
    name: str = "predictions"
    origin: Origin = Origin("case", ())

    def __post_init__(self) -> None:
        align(self.values, self.values.index, list(self.values.columns), self.name)

    @property
    def grade(self) -> Grade:
        return self.origin.grade

    @property
    def hash(self) -> str:
        """The same for the same numbers, whatever the order of rows and columns."""
        table = self.values.rename(columns=name_key).sort_index().sort_index(axis=1)
        return fingerprint([table.index.tolist(), table.columns.tolist(), table.to_numpy(float).tolist()])

    @property
    def folds(self) -> "pd.Series | None":
        """The fold of each id, if several models each predicted their own cases."""
        fold_of: dict[str, int] = {}
        for fold, (_, groups) in enumerate(self.origin.parts):
            fold_of = dict.fromkeys(list(groups.values())[-1], fold) | fold_of
        folds = pd.Series(fold_of, name="fold", dtype=float).reindex(self.values.index)
        return folds.astype(int) if folds.notna().all() and folds.nunique() > 1 else None

    def declared(self, folds: "pd.Series | None" = None) -> "Predictions":
        """The same table with the user's word that it is held out, in `folds` if given. Records stay as they are."""
        recorded = any(model.basis == "recorded" for model, _ in self.origin.parts)
        origin = self.origin if recorded else _unrecorded(self.values, self.folds if folds is None else folds)
        return replace(self, origin=replace(origin, parts=tuple((_vouched(model), ids) for model, ids in origin.parts)))


# %%
#| exporti
def _vouched(model: Provenance) -> Provenance:
    return rewritten(model, lambda node: replace(node, basis="declared") if node.basis == "unknown" else node)


def _unrecorded(values: pd.DataFrame, folds: "pd.Series | None") -> Origin:
    unit, model = str(values.index.name or "case"), Provenance("imported", basis="unknown")
    parts = [values] if folds is None else [part for _, part in values.groupby(folds)]
    return Origin.of(unit, [(model, pd.DataFrame({unit: part.index})) for part in parts])


# %%
imported = Predictions(ours.rename_axis("study"))
assert imported.grade.level == "unknown" and imported.folds is None
vouched = imported.declared(folds=pd.Series({"003": 4, "007": 2}))
assert vouched.grade.level == "declared" and vouched.folds.to_dict() == {"003": 1, "007": 0}

# %% [markdown]
# ## Reading and writing
#
# Out-of-fold tables often carry more than findings. A `fold` column is read as the folds, and a column of words, such as a site, is left
# aside, unless they are a reader's yes and no. A run folder stands for its `oof/predictions.csv`.


# %%
#| exporti
_ABOUT_THE_CASE = ("group", "fold", "age", "sex", "gender", "patientage", "patientsex")


def _words(cells: pd.Series) -> bool:
    """Whether a column is text: something is written there, and nothing that starts like a number."""
    filled = cells[~cells.str.lower().isin(["", "nan", "na", "inf", "-inf"])]
    return len(filled) > 0 and not filled.str.fullmatch(r"[-+−]?[0-9.,]+([eE][-+]?[0-9]+)?%?").any()


def _calls(cells: pd.Series) -> pd.Series:
    """Yes and no as 1 and 0, if the column holds nothing else."""
    words = cells.str.lower()
    return words.map(LABEL_WORDS).fillna("") if words.isin(["", *LABEL_WORDS]).all() else cells


def is_finding(column: str) -> bool:
    """Whether a column of this name can be a finding, and not something about the case."""
    return role_of(column) not in ("study", "patient", "site") and name_key(column) not in _ABOUT_THE_CASE


def _holds_ids(frame: pd.DataFrame) -> bool:
    """Whether an index without a name is the ids, and not row numbers beside a column of them."""
    if not pd.api.types.is_integer_dtype(frame.index):
        return True
    first = frame.iloc[:, :1]
    counts_cases = all(map(pd.api.types.is_integer_dtype, first.dtypes)) and (first > 1).any(axis=None)
    words = first.select_dtypes(exclude=["number", "bool"]).astype(str).map(str.lower)
    names_cases = counts_cases or not words.isin(list(LABEL_WORDS)).all(axis=None)
    return not names_cases and not any(role_of(str(column)) in ("id", "study") for column in frame)


def read_by_id(source: str | Path | pd.DataFrame, name: str | None = None) -> tuple[pd.DataFrame, pd.Index]:
    """A table of text without its column of ids, and those ids. A DataFrame may have them in its index."""
    if isinstance(source, pd.DataFrame) and source.index.names == [None] and _holds_ids(source):
        source = source.rename_axis("case")
    table = read_table(source)
    path = table.attrs["path"] = name or table.attrs["path"]
    if table.shape[1] > 2 and table.columns[0] == "index" and _words(table.iloc[:, 1]):
        table = table.drop(columns="index")  # pandas saved the index of a shuffled table.
    if table.empty or table.shape[1] < 2:
        raise InputError(f"{path} needs a column of ids, at least one more column, and a row for each case.")
    table = table[[column := id_column(table), *table.columns.drop(column)]]
    if len(table) > 2 and pd.to_numeric(table.iloc[:, 0].str.replace(",", "."), errors="coerce").between(0, 1).all():
        raise InputError(f"{path}: its first column, '{table.columns[0]}', holds scores or labels. Put the ids first.")
    refuse_rows(table, table.columns[0], table.iloc[:, 0] == "", "an id")
    refuse_repeats(table.set_index(table.columns[0]), str(path))
    return table.drop(columns=table.columns[0]), pd.Index(table.iloc[:, 0])


def oof_file(path: str | Path, name: str) -> Path:
    """A file as it is, or the table `name` of a run folder."""
    if not Path(path).is_dir():
        return Path(path)
    file = open_run(path).path / "oof" / name
    if not file.exists():
        raise InputError(f"{path} has no oof/{name}. Give a finished knee or blend run, or a CSV file.")
    return file


# %%
#| export
def read_predictions(source: str | Path | pd.DataFrame, name: str | None = None) -> Predictions:
    """A prediction table, or a run's out-of-fold one, with the origin that its sidecar gives."""
    file = source if isinstance(source, pd.DataFrame) else oof_file(source, "predictions.csv")
    name = name or ("predictions" if isinstance(source, pd.DataFrame) else str(source))
    table, ids = read_by_id(file, name if file is source else None)
    table = table.assign(**{column: _calls(table[column]) for column in table})
    fold = [column for column in table if name_key(column) == "fold"]
    findings = [column for column in table if column not in fold and is_finding(column) and not _words(table[column])]
    if not findings:
        raise InputError(f"{name} has no column of numbers. After the id, give one column of scores for each finding.")
    values = pd.DataFrame({finding: numbers(table, finding, blank=True) for finding in findings}, index=ids)
    origin = read_origin(file, str(ids.name)) if isinstance(file, Path) else Origin(str(ids.name), ())
    if fold and not origin.parts:
        origin = _unrecorded(values, table[fold[0]].set_axis(ids))
    return Predictions(values, name, origin)


def write_predictions(predictions: Predictions, path: str | Path) -> None:
    """Write the table, and beside it the sidecar that keeps its origin."""
    write_table(predictions.values.rename_axis(predictions.values.index.name or "id").reset_index(), path)
    write_origin(predictions.origin, path)


# %% [markdown]
# One model's predictions for real electrocardiograms. They come from elsewhere, so we vouch for them, and that survives a trip to disk.

# %%
from tempfile import TemporaryDirectory

from cellmri.base.datasets import find_dataset

folder, scratch = find_dataset("ecg-bank"), TemporaryDirectory()
vouched = read_predictions(next(folder.rglob("model_1.csv")) if folder else ours).declared()
write_predictions(vouched, Path(scratch.name) / "mine.csv")
again = read_predictions(Path(scratch.name) / "mine.csv")
assert again.hash == vouched.hash and again.grade == vouched.grade
print(again.grade)
again.values.head().round(3)
