# %% [markdown]
# # Weak supervision
#
# This notebook gathers a run's sources of labels, and gives each fold its targets. The sources are reports, and tables that somebody else made.
#
# Label tables get shared, and they carry two traps. Their authors often paste the experts' answers over the expert rows, after which the table
# scores a perfect AUC and any calibration concludes that it needs none. And they often write 0.5 for "no answer".

# %%
#| default_exp knee.supervision

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from cellmri.base.columns import id_column
from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import atomic, fingerprint
from cellmri.base.plugins import named_function
from cellmri.base.tables import label_values, name_key, numbers, read_table, refuse_rows, write_table
from cellmri.evidence.provenance import Exposure, Origin, Provenance, read_origin, write_origin
from cellmri.evidence.reference import read_reference
from cellmri.knee.findings import Finding, load_findings, own_terms
from cellmri.knee.labeller import read_with_function
from cellmri.knee.labels.calibration import cells_of, fit_calibration
from cellmri.knee.labels.targets import LITERAL, StateMap, Targets, mix_targets, replace_cells, to_targets
from cellmri.knee.nlp.lexicon import detect_language
from cellmri.knee.reports.readings import load_readings, warn_of_failures, wide
from cellmri.knee.reports.review import load_corrections
from cellmri.knee.reports.rules import read_with_rules

# %% [markdown]
# ## Our own tables
#
# Targets are saved with one row a cell, so that value, mask and weight stay apart, and with a sidecar that keeps their provenance.


# %%
#| exporti
def write_targets(targets: Targets, path: str | Path) -> None:
    """Write `study, finding, value, mask, weight` and, if known, `state`."""
    frames = {
        "value": targets.value,
        "mask": targets.mask.astype(int),
        "weight": targets.weight,
        "state": targets.state,
    }
    cells = pd.MultiIndex.from_product([targets.value.index, targets.value.columns], names=["study", "finding"])
    columns = {name: frame.to_numpy().ravel() for name, frame in frames.items() if frame is not None}
    write_table(pd.DataFrame(columns, index=cells).reset_index(), path)
    write_origin(Origin.of("study", [(targets.provenance, pd.DataFrame({"study": targets.value.index}))]), path)


# %%
#| exporti
def _saved_targets(path: Path) -> Targets:
    table = read_table(path, ["study", "finding", "value", "mask", "weight"], ["state"])
    value, mask, weight = (numbers(table, column) for column in ("value", "mask", "weight"))
    refuse_rows(table, "finding", table.duplicated(["study", "finding"]), "given once for each study")
    refuse_rows(table, "value", (value < 0) | (value > 1), "from 0 to 1")
    refuse_rows(table, "mask", ~np.isin(mask, (0, 1)), "0 or 1")
    refuse_rows(table, "weight", weight < 0, "0 or more")
    table = table.assign(value=value, mask=mask, weight=weight)
    state = wide(table, "state").fillna("failed") if "state" in table else None
    return Targets(wide(table, "value").fillna(0), wide(table, "mask") == 1, wide(table, "weight").fillna(0), state)


def _labels(path: Path, findings: Sequence[str] | None) -> pd.DataFrame:
    """Named findings are held to be labels, so that one bad cell is an error and not a column that went away."""
    if not findings:
        return read_reference(path).labels.rename_axis("study")
    table = read_table(path, optional=findings).drop_duplicates()
    ids = id_column(table)
    refuse_rows(table, ids, (table[ids] == "") | table[ids].duplicated(keep=False), "the id of one row only")
    labels = {name: label_values(table, name) for name in findings if name in table}
    return pd.DataFrame(labels, index=pd.Index(table[ids], name="study"))


def _label_table(path: Path, findings: Sequence[str] | None, missing: float | None) -> Targets:
    labels = _labels(path, findings)
    if missing is None and (halves := (labels == 0.5).sum().sum() / max(labels.count().sum(), 1)) > 0.1:
        warn(
            f"{path}: {halves:.0%} of the labels are exactly 0.5. If that means 'no answer', set targets.missing = 0.5."
        )
    return Targets.of(labels if missing is None else labels.mask(labels == missing))


# %% [markdown]
# ## Copied answers
#
# No reader agrees with a panel everywhere. If every shared cell is within 0.05 of the expert's answer (which allows for smoothed labels), and there
# are enough cells of both classes to rule out luck, we take them to be copies.


# %%
#| exporti
def copies_experts(targets: Targets, expert: pd.DataFrame) -> bool:
    """Whether a table's expert rows equal the experts' answers."""
    cells = cells_of(targets, expert).dropna()
    enough = len(cells) >= 20 and cells["expert"].round().value_counts().reindex([0, 1], fill_value=0).min() >= 3
    return bool(enough and ((cells["value"] - cells["expert"]).abs() <= 0.05 + 1e-9).all())


# %% [markdown]
# The copied cells are masked, since they say nothing about the table's own quality. And its author had the answers in hand, so the table counts as having
# seen those studies: scores on them are graded `seen`. Any other table of bare labels with no record is taken on the user's word that each row
# was made from its own study, and scores are at best `declared`.


# %%
#| exporti
def _spelt_as(targets: Targets, findings: Sequence[str], path: Path) -> Targets:
    spelling = {name_key(finding): finding for finding in findings}
    names = {column: spelling.get(name_key(column), column) for column in targets.value}
    lacking = [finding for finding in findings if finding not in names.values()]
    if len(lacking) == len(findings) or targets.value.empty:
        raise InputError(f"{path} has no labels for any of {first_few(findings)}. Check its rows and their names.")
    others = [name for name in names.values() if name not in findings]
    if lacking and others:
        warn(f"{path} has nothing for {first_few(lacking)}, and its {first_few(others)} is not used. Is one misspelt?")
    value, mask, weight = (frame.rename(columns=names) for frame in (targets.value, targets.mask, targets.weight))
    state = None if targets.state is None else targets.state.rename(columns=names)
    return Targets(value, mask, weight, state).select(value.index, findings)


def _by_uid(targets: Targets, uids: Mapping[str, str], path: Path) -> Targets:
    targets = targets.select([study for study in targets.value.index if study in uids])
    if targets.value.empty or targets.value.rename(index=uids).index.has_duplicates:
        raise InputError(f"{path} must name each study once, by its UID or by the id that joined it to its images.")
    value, mask, weight = (frame.rename(index=uids) for frame in (targets.value, targets.mask, targets.weight))
    return Targets(value, mask, weight, None if targets.state is None else targets.state.rename(index=uids))


# %%
#| exporti
def import_targets(
    path: str | Path,
    findings: Sequence[str] | None = None,
    expert: pd.DataFrame | None = None,
    states: StateMap | None = None,
    missing: float | None = None,
    uids: Mapping[str, str] | None = None,
) -> Targets:
    """Targets from a table of readings, of corrections, of saved targets, or of labels (an id, then a column for each finding).

    With `uids`, rows take the study UID of their id, and those that have none are dropped.
    """
    path = Path(path)
    columns = set(map(name_key, read_table(path).columns))
    if {"finding", "mask"} <= columns:
        targets = _saved_targets(path)
    elif "finding" in columns:
        targets = to_targets(load_readings(path) if "probability" in columns else load_corrections(path), states)
    else:
        targets = _label_table(path, findings, missing)
    targets = _spelt_as(targets, findings or list(targets.value), path)
    targets = targets if uids is None else _by_uid(targets, uids, path)
    parents = tuple(made for made, _ in read_origin(path).parts)
    basis: Literal["recorded", "declared"] = "recorded" if parents or targets.state is not None else "declared"
    provenance = Provenance(path.name, parents=parents, basis=basis)
    if expert is not None and targets.state is None and copies_experts(targets, expert):
        copied = expert.reindex_like(targets.value).notna()
        warn(
            f"{path}: its {copied.any(axis=1).sum()} expert rows equal the experts' answers, so they were probably copied. "
            "They are masked, and scores on those studies are graded 'seen'."
        )
        seen = Exposure.to(pd.DataFrame({"study": copied.index[copied.any(axis=1)]}), "selection", path.name, "expert")
        targets, provenance = replace(targets, mask=targets.mask & ~copied), replace(provenance, exposures=(seen,))
    return replace(targets, provenance=provenance)


# %%
import warnings
from tempfile import TemporaryDirectory

from cellmri.evidence.provenance import grade

rng = np.random.default_rng(0)
theirs = pd.DataFrame(rng.random((50, 2)), [f"s{number:02}" for number in range(50)], ["ACL", "Baker's"])
expert = (theirs[:12] > rng.random((12, 2))).astype(float)
file = Path((scratch := TemporaryDirectory()).name) / "theirs.csv"

theirs.to_csv(file, index_label="id")
assert import_targets(file, expert=expert).mask.all().all()

expert.combine_first(theirs).to_csv(file, index_label="id")
with warnings.catch_warnings(record=True) as caught:
    flagged = import_targets(file, expert=expert)
print(str(caught[0].message).replace(f"{scratch.name}/", ""))
assert flagged.mask.sum().tolist() == [38, 38]

write_targets(flagged, saved := file.with_name("targets.csv"))
again = import_targets(saved)
assert grade(again.provenance, pd.DataFrame({"study": ["s00"]}), "study").level == "seen"
assert np.allclose(again.labels, flagged.labels, equal_nan=True)

# %% [markdown]
# ## From reports to each fold's targets
#
# Training needs the steps of the last few notebooks in one order, and that order has a seam in it. Reading and mixing use no expert
# answer, so they are done once for a run. Calibration does use them, so it is done again inside every fold, on that fold's training
# studies alone. Fitted once on everybody, it would carry the held-out experts' answers into the targets.


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class TargetSettings:
    """How readings and label tables become targets. In a recipe, these are the keys `targets.*`."""

    reader: str = "rules"  # or your own, as `file.py:function`
    states: StateMap = StateMap()
    literal: bool = False  # the baseline: any mention is 1, the rest is 0, and nothing is calibrated
    shares: tuple[str, ...] = ()  # of the sources in order, such as `1:1, Effusion 1:5`
    missing: float | None = None  # the value that a label table writes for "no answer"
    calibration: Literal["none", "temperature", "prevalence", "groups", "isotonic"] = "groups"
    strength: Annotated[float, Field(ge=0)] = 15
    cap: Annotated[float, Field(ge=0, le=1)] = 0.35


# %% [markdown]
# ## Shares
#
# `1:1, Effusion 1:5` mixes two sources evenly, except for effusion, where the second counts five times as much.


# %%
#| exporti
def _shares(entries: Sequence[str], sources: int, findings: Sequence[str]) -> list[dict[str, float]]:
    spelling = {name_key(finding): finding for finding in findings}
    table = pd.DataFrame(1.0, range(sources), list(findings))
    for entry in sorted(entries, key=lambda entry: " " in entry):
        name, _, ratio = entry.rpartition(" ")
        if name and name_key(name) not in spelling:
            raise InputError(f"targets.shares: '{name}' is no finding. {did_you_mean(name, findings)}")
        shares = pd.to_numeric(pd.Series(ratio.split(":")), errors="coerce")
        if len(shares) != sources or shares.isna().any():
            example = ":".join("1" * sources)
            raise InputError(f"targets.shares: '{entry}' must give one number for each source, as in {example}.")
        for finding in [spelling[name_key(name)]] if name else findings:
            table[finding] = shares.astype(float)
    return [row.to_dict() for _, row in table.iterrows()]


# %%
assert _shares(["Baker's 0:1", "2:1"], 2, ["ACL", "Baker's"]) == [{"ACL": 2, "Baker's": 0}, {"ACL": 1, "Baker's": 1}]

# %% [markdown]
# ## Once for a run
#
# Most studies have no expert, so a model is also scored against what their reports say. That *reference* must not move when the
# targets do, or two runs could not be compared. It is taken from the first source, by a rule that no setting changes: 1 where the report is
# positive under the rubric, empty where it is uncertain or unread, and 0 elsewhere. The quoted evidence is dropped here, so that no word of a
# report, which may name a patient, reaches a run folder.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class WeakLabels:
    """What a run knows before any expert is consulted: uncalibrated targets, a report-derived reference, and the readings."""

    targets: Targets
    reference: pd.DataFrame
    readings: pd.DataFrame | None = None  # with each report's `language`, and without its words

    @property
    def hash(self) -> str:
        frames = (self.targets.labels, self.targets.weight, self.targets.state, self.reference)
        return fingerprint([frame.sort_index().to_csv() for frame in frames if frame is not None])

    def save(self, folder: str | Path) -> None:
        with atomic(folder) as draft:
            write_targets(self.targets, draft / "targets.csv")
            write_targets(Targets.of(self.reference), draft / "reference.csv")
            if self.readings is not None:
                write_table(self.readings, draft / "readings.csv")


def load_weak_labels(folder: str | Path) -> WeakLabels:
    """What `WeakLabels.save` wrote."""
    folder = Path(folder)
    readings, file = None, folder / "readings.csv"
    if file.exists():
        readings = load_readings(file).drop(columns="evidence").assign(language=read_table(file)["language"].to_numpy())
    return WeakLabels(import_targets(folder / "targets.csv"), import_targets(folder / "reference.csv").labels, readings)


# %%
#| exporti
def _reference(source: Targets) -> pd.DataFrame:
    if source.state is None:
        return source.labels
    return (source.state == "positive").astype(float).mask(source.state.isin(["uncertain", "failed"]))


def _literal(source: Targets) -> Targets:
    """A table that has no states is cut at one half."""
    said = source.value >= 0.5 if source.state is None else source.state.isin(["positive", "mild", "uncertain"])
    return replace(source, value=said.astype(float), weight=source.mask.astype(float))


# %%
#| export
def weak_labels(
    settings: TargetSettings,
    *,
    findings: Sequence[Finding] | Sequence[str] | None = None,
    reports: "pd.Series[str] | None" = None,
    labels: pd.DataFrame | None = None,
    tables: Sequence[str | Path] = (),
    corrections: Sequence[str | Path] = (),
    expert: pd.DataFrame | None = None,
    uids: Mapping[str, str] | None = None,
) -> WeakLabels:
    """Mix the sources: `reports`, the data's own `labels`, then `tables`. Filled cells of `corrections` replace the mixture's.

    `expert` is used only to flag a table that copies it. `uids` translates the tables' ids, such as accession numbers.
    """
    findings = findings or load_findings()
    names = [finding if isinstance(finding, str) else finding.name for finding in findings]
    states, readings, sources = LITERAL if settings.literal else settings.states, None, []
    if reports is not None:
        if settings.reader == "rules":
            readings = read_with_rules(reports, _defined(findings))
        else:
            reader = named_function(settings.reader, {"rules": read_with_rules}, "reader")
            readings = read_with_function(reports, reader, _defined(findings))
        warn_of_failures(readings)
        languages = readings["study"].map(
            reports.fillna("").map(partial(detect_language, own=own_terms(_defined(findings)))).rename(index=str)
        )
        readings = readings.drop(columns=["evidence", "doubt"]).assign(language=languages)
        sources.append(to_targets(readings, states))
    if labels is not None:
        sources.append(Targets.of(labels).select(labels.index, names))
    sources += [import_targets(table, names, expert, states, settings.missing, uids) for table in tables]
    if not sources:
        raise InputError("There is nothing to learn from. Give reports, or a table of labels.")
    mended = [import_targets(table, names, expert, states, settings.missing, uids) for table in corrections]
    for other in (*sources[1:], *mended):
        if other.value.index.intersection(sources[0].value.index).empty:
            warn(f"{other.provenance.name} shares no study with the other labels. Check that the ids are spelt alike.")
    reference = _reference(sources[0])
    sources = [_literal(source) for source in sources] if settings.literal else sources
    shares = _shares(settings.shares, len(sources), names)
    targets = mix_targets(sources, shares) if len(sources) > 1 else sources[0]
    return WeakLabels(reduce(replace_cells, mended, targets), reference, readings)


# %%
#| exporti
def _defined(findings: Sequence[Finding] | Sequence[str]) -> list[Finding]:
    """Findings with their rubric. A bare name must be one of the twelve, and keeps its own spelling."""
    twelve = {name_key(finding.name): finding for finding in load_findings()}
    if unknown := [name for name in findings if isinstance(name, str) and name_key(name) not in twelve]:
        raise InputError(f"The reports cannot be read for {first_few(unknown)}. Give their terms with --findings FILE.")
    return [
        twelve[name_key(given)].model_copy(update={"name": given}) if isinstance(given, str) else given
        for given in findings
    ]


# %% [markdown]
# ## Inside a fold
#
# The held-out studies are cut away before anything is fitted, so there is no argument through which their answers could arrive.


# %%
#| exporti
def _fold_calibration(
    targets: Targets, expert: pd.DataFrame | None, cases: pd.DataFrame, settings: TargetSettings, dataset: str = ""
) -> Callable[[Targets], Targets]:
    own = targets.select(pd.Index(cases["study"]))
    if expert is None or expert.empty or settings.literal or settings.calibration == "none":
        return lambda unchanged: unchanged
    if not (expert.reindex_like(own.value).notna() & own.mask).any(axis=None):
        warn("No training study of a fold has both a weak label and an expert's, so its targets are not calibrated.")
        return lambda unchanged: unchanged
    return fit_calibration(own, expert, settings.calibration, settings.strength, settings.cap, cases, dataset)


# %%
#| export
def fold_targets(
    targets: Targets, expert: pd.DataFrame | None, cases: pd.DataFrame, settings: TargetSettings, dataset: str = ""
) -> Targets:
    """The targets of a fold's training `cases` (a `study` column, and coarser units), calibrated on their own experts."""
    return _fold_calibration(targets, expert, cases, settings, dataset)(targets.select(pd.Index(cases["study"])))


def held_out_targets(targets: Targets, expert: pd.DataFrame, split: pd.DataFrame, settings: TargetSettings) -> Targets:
    """Each study's targets under the calibration of the other folds: fair to score on the experts, not to train on."""
    parts = [
        _fold_calibration(targets, expert, split[split["fold"] != fold], settings)(
            targets.select(pd.Index(own["study"]))
        )
        for fold, own in split.groupby("fold")
    ]
    return mix_targets(parts).select(pd.Index(split["study"]))


# %% [markdown]
# Twelve reports say "small effusion". The experts of the training half call it positive, and the fold's targets rise. Whatever the
# experts of the other half say, nothing changes, and the grade knows it.

# %%
cases = pd.DataFrame({"study": list("abcdefghijkl")})
training, held_out = cases[:6], cases[6:]
reports = pd.Series("Small effusion.", cases["study"])
weak = weak_labels(TargetSettings(), findings=["Effusion"], reports=reports)

expert = pd.DataFrame({"Effusion": [1, 1, 1, 1, 1, 0] + [0] * 6}, cases["study"])
fitted = fold_targets(weak.targets, expert, training, TargetSettings())
other = fold_targets(weak.targets, expert.assign(Effusion=[1, 1, 1, 1, 1, 0] + [1] * 6), training, TargetSettings())
assert fitted.value.equals(other.value) and fitted.value.min(axis=None) > weak.targets.value.max(axis=None) + 0.2
assert [grade(fitted.provenance, part, "study").level for part in (held_out, training)] == ["sealed", "seen"]

with TemporaryDirectory() as workspace:
    weak.save(Path(workspace) / "labels")
    assert load_weak_labels(Path(workspace) / "labels").hash == weak.hash
fitted
