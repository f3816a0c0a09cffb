# %% [markdown]
# # The reference
#
# "AUC 0.93" means little until we say against what. Agreement with labels taken from reports also rewards copying the reporters' habits.
# An expert panel is the real target, but small. An external panel has other patients and other definitions. So labels carry their *kind*,
# and every score prints it. They also carry the groups, such as patients, within which cases are not independent.

# %%
#| default_exp evidence.reference

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.columns import find_column
from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.base.files import read_record, sha256, write_record
from cellmri.base.tables import label_values, name_key, write_table
from cellmri.evidence.cases.groups import about_people
from cellmri.evidence.cases.pseudonyms import pseudonyms
from cellmri.evidence.predictions import Predictions, align, counted, is_finding, oof_file, read_by_id, refuse_repeats
from cellmri.evidence.provenance import Exposure, Origin, Provenance

KINDS = ("expert", "report-derived", "external")

# %% [markdown]
# A label is 0 or 1, or a probability between them. An empty label is masked: that case takes no part in that finding's score. A case
# with no label at all needs no prediction, so a table of 4,407 studies of which experts read 58 is a reference of 58.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Reference:
    """Labels indexed by id, NaN where masked. `groups` is named after its unit; `metadata` holds other columns, as text."""

    labels: pd.DataFrame
    kind: str | None = None
    name: str = "truth"
    groups: "pd.Series | None" = None
    metadata: pd.DataFrame = field(default_factory=pd.DataFrame)

    def __post_init__(self) -> None:
        if self.kind not in (None, *KINDS):
            raise InputError(f"'{self.kind}' is not a kind of reference. {did_you_mean(str(self.kind), KINDS)}")
        object.__setattr__(self, "labels", checked_labels(self.labels, self.name))

    @property
    def grouping(self) -> pd.Series:
        """The group of each labelled case. A case with no group is its own."""
        return grouping(self.labels.index, self.groups)

    def column(self, name: str) -> pd.Series:
        """A column of the metadata, such as the site, for each labelled case."""
        return metadata_column(self.metadata, name, self.labels.index, self.name)

    def __str__(self) -> str:
        return f"{self.name} ({f'{self.kind} labels' if self.kind else 'kind of labels not stated'})"


# %%
#| exporti
def checked_labels(labels: pd.DataFrame, name: str = "The reference") -> pd.DataFrame:
    """The cases that have any label, in the order of their ids, so that no result depends on the order of rows."""
    refuse_repeats(labels, name)
    labels = labels.astype(float).dropna(how="all").sort_index()
    if labels.empty:
        raise InputError(f"{name} holds no labels. After the id, give a column of 0 and 1 for each finding.")
    if bad := [f"{labels.index[row]} {labels.columns[at]}" for row, at in np.argwhere((labels < 0) | (labels > 1))]:
        raise InputError(f"{name} is outside 0 to 1 in {counted(bad, 'cell')}. Leave unknown labels empty.")
    return labels


def grouping(ids: pd.Index, groups: "pd.Series | None") -> pd.Series:
    own = pd.Series(ids.astype(str), index=ids, name=ids.name or "case")
    if groups is None:
        return own
    if len(absent := ids.difference(groups.index)):
        raise InputError(f"No group is given for {counted(absent, 'id')}. Index the groups by id.")
    given = groups.loc[ids].rename(groups.name or "group")
    return given.astype(str).where(given.notna() & (given != ""), "case " + own)


def metadata_column(metadata: pd.DataFrame, name: str, ids: pd.Index, source: str) -> pd.Series:
    spelling = {name_key(column): column for column in metadata.columns}
    if name_key(name) not in spelling:
        choices = did_you_mean(name, metadata.columns) if spelling else "Add it, or give --metadata."
        raise InputError(f"{source} has no metadata column '{name}'. {choices}")
    if len(absent := ids.difference(metadata.index)):
        raise InputError(
            f"{source} gives no '{name}' for {counted(absent, 'id')}. Add their rows; a cell may be empty."
        )
    return metadata.loc[ids, spelling[name_key(name)]].fillna("").astype(str).rename(name)


# %%
labels = pd.DataFrame({"ACL": [1, 0, np.nan, 0], "MCL": [0, np.nan, np.nan, 1]}, index=list("abcd"))
panel = Reference(labels, "expert", groups=pd.Series(["ann", "ann", "bob", ""], index=list("abcd"), name="patient"))
assert panel.grouping.to_dict() == {"a": "ann", "b": "ann", "d": "case d"}

# %% [markdown]
# ## Reading one
#
# Every column that holds only labels is a finding, and the rest is metadata. A column called `group`, or else the patient's under [any usual
# name](../base/05_columns.ipynb), groups the cases unless another is named. What a CSV cannot say, a sidecar does: a run's `truth.csv` remembers its
# kind, and its groups under pseudonyms.


# %%
#| exporti
def _is_labels(table: pd.DataFrame, column: str) -> bool:
    try:
        label_values(table, column)
    except InputError:
        return False
    return is_finding(column)


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.reference.json")


def _recorded(file: Path) -> tuple[str | None, "pd.Series | None"]:
    """The kind and the groups that a sidecar gives, while the file is still the one that it describes."""
    if not _sidecar(file).exists():
        return None, None
    record = read_record(_sidecar(file), "reference")
    if record["sha256"] != sha256(file):
        warn(f"{file} has changed since its kind and groups were recorded. State them with --reference and --group-by.")
        return None, None
    return record["kind"], pd.Series(record["groups"], name=record["unit"]) if record["groups"] else None


# %%
#| export
def read_reference(
    path: str | Path | pd.DataFrame,
    kind: str | None = None,
    group_by: str | None = None,
    findings: Sequence[str] = (),
    metadata: str | Path | pd.DataFrame | None = None,
    name: str | None = None,
) -> Reference:
    """A table of labels, or a run's. `findings` picks some of its columns; `metadata` is a second table, joined by id.

    A run brings its own metadata.
    """
    file = path if isinstance(path, pd.DataFrame) else oof_file(path, "truth.csv")
    name = name or (str(file) if isinstance(file, Path) else "truth")
    table, ids = read_by_id(file, name)
    spelling = {name_key(column): column for column in table}
    if missing := [finding for finding in findings if name_key(finding) not in spelling]:
        raise InputError(f"{name} lacks {counted(missing, 'column')}. {did_you_mean(missing[0], table.columns)}")
    found = [column for column in table if name_key(column) != name_key(group_by or "") and _is_labels(table, column)]
    chosen = [spelling[name_key(finding)] for finding in findings] or found or list(table.columns)
    labels = pd.DataFrame({column: label_values(table, column) for column in chosen}, index=ids)
    others = table.drop(columns=chosen).set_axis(ids)
    if metadata is None and isinstance(path, str | Path) and Path(path, "oof", "metadata.csv").is_file():
        metadata = Path(path, "oof", "metadata.csv")
    if metadata is not None:
        extra, extra_ids = read_by_id(metadata)
        if len(absent := labels.dropna(how="all").index.difference(extra_ids)):
            raise InputError(
                f"{extra.attrs['path']} lacks {counted(absent, 'id')}. Add their rows; a cell may be empty."
            )
        others = others.assign(**extra.set_axis(extra_ids).reindex(ids))
    recorded_kind, groups = _recorded(file) if isinstance(file, Path) else (None, None)
    reference = Reference(labels, kind or recorded_kind, name, groups, others)
    if group_by is None and groups is None and "group" not in map(name_key, others.columns):
        patient = find_column(others.fillna(""), "patient")
        return replace(reference, groups=reference.column(patient).rename("patient")) if patient else reference
    unit = group_by or ("group" if groups is None else None)
    return replace(reference, groups=reference.column(unit)) if unit else reference


def write_reference(reference: Reference, path: str | Path) -> None:
    """Write the labels, and beside them the sidecar that keeps their kind and groups."""
    write_table(reference.labels.rename_axis(reference.labels.index.name or "id").reset_index(), path)
    named = reference.grouping
    hidden = pseudonyms(named) if reference.groups is not None and about_people(str(named.name)) else named
    groups = {} if reference.groups is None else dict(zip(named.index, hidden, strict=True))
    record = {"sha256": sha256(path), "kind": reference.kind, "unit": reference.grouping.name, "groups": groups}
    write_record(_sidecar(Path(path)), "reference", record)


# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_KEY"] = f"{scratch.name}/key"
saved = Path(scratch.name) / "reads.csv"
saved.write_text("study,MRN,site,ACL,Effusion\ns1,ann,north,1,yes\ns2,ann,north,0,\ns3,bob,south,0,no\n")
reads = read_reference(saved, "expert")
assert list(reads.labels) == ["ACL", "Effusion"] and reads.grouping.nunique() == 2

write_reference(reads, saved := saved.with_name("truth.csv"))
assert read_reference(saved).kind == "expert"
reads.labels.assign(patient=read_reference(saved).grouping)

# %% [markdown]
# ## Folds that divide a patient
#
# A table may be vouched for in good faith, with folds that were dealt by study. The reference knows the patients, and shows that each fold's model was
# trained on other studies of the very patients that it predicts. No one's word outweighs that, so the grade is `seen`. Sites and scanners are not held to this.


# %%
#| exporti
def graded(predictions: Predictions, reference: Reference) -> Predictions:
    """The same predictions, with what the reference's groups reveal about their folds added to their origin."""
    folds, groups = predictions.folds, reference.grouping
    if folds is None or not about_people(unit := str(groups.name)):
        return predictions
    spread = folds.reindex(groups.index).groupby(groups).nunique()
    if not len(ids := groups.index[groups.isin(spread.index[spread > 1])]):
        return predictions
    *_, case = predictions.origin.parts[0][1]
    cases = pd.DataFrame({unit: pseudonyms(groups[ids]), case: ids.astype(str)})
    name = f"the folds divide {(spread > 1).sum():,} of {len(spread):,} groups by {unit}"
    leak = Origin.of(unit, [(Provenance(name, (Exposure.to(cases, "training", "", "the other folds'"),)), cases)])
    return replace(predictions, origin=Origin(unit, (*predictions.origin.parts, *leak.parts)))


# %%
by_study = Predictions(reads.labels.fillna(0)).declared(pd.Series({"s1": 0, "s2": 1, "s3": 1}))
by_patient = by_study.declared(pd.Series({"s1": 0, "s2": 0, "s3": 1}))
assert [graded(table, reads).grade.level for table in (by_study, by_patient)] == ["seen", "declared"]
print(graded(by_study, reads).grade)

# %% [markdown]
# ## Meeting the predictions
#
# Everything that the reference labels must be predicted: a model cannot raise its score by leaving out hard cases or findings. The reverse
# is only worth a note. One stray `2` would turn a finding into metadata, so a predicted column that is found there is an error.


# %%
#| exporti
def scores_for(predictions: Predictions, reference: Reference) -> pd.DataFrame:
    """The predictions, cell for cell with the reference's labels."""
    predicted = {name_key(column) for column in predictions.values if is_finding(column)}
    for column in reference.metadata:
        if name_key(column) in predicted and not _is_labels(reference.metadata, column):
            label_values(reference.metadata, column)
    return align(predictions.values, reference.labels.index, list(reference.labels), predictions.name)


def unscored(predictions: Predictions, reference: Reference) -> list[str]:
    """Notes on what the reference leaves out."""
    labels, known = reference.labels, {name_key(column) for column in (*reference.labels, *reference.metadata)}
    left_out = {
        "id": list(predictions.values.index.difference(labels.index)),
        "column": [column for column in predictions.values if name_key(column) not in known],
        "empty cell": [f"{labels.index[row]} {labels.columns[at]}" for row, at in np.argwhere(labels.isna())],
    }
    return [f"Not scored, for want of a label: {counted(found, noun)}." for noun, found in left_out.items() if found]


# %%
model = Predictions(pd.DataFrame({"ACL": 0.5, "Effusion": 0.5}, index=["s1", "s2", "s3", "s4"]))
assert unscored(model, reads) == [
    "Not scored, for want of a label: 1 id (s4).",
    "Not scored, for want of a label: 1 empty cell (s2 Effusion).",
]
