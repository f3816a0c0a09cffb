# %% [markdown]
# # Matched students
#
# A table of targets can agree better with the experts and still teach no better. The test is to train on it. Two students get the same network, folds,
# seed and number of steps, and differ only in their targets. Their difference is then paired, case by case, on every reference there is.
#
# One reference is not enough. A large one made from reports favours the student whose targets came from the same reports, and the experts' is small.
# A gain that shows on both is worth having.

# %%
#| default_exp knee.analysis.students

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from cellmri.base.errors import InputError, warn
from cellmri.base.files import fingerprint
from cellmri.base.runs import claim_run, finish_run, open_run
from cellmri.base.settings import settings_text
from cellmri.base.tables import write_table
from cellmri.base.workers import progress
from cellmri.evidence.cases.pseudonyms import without_key
from cellmri.evidence.reference import Reference, read_reference, write_reference
from cellmri.evidence.scores import compare_predictions
from cellmri.evidence.verdict import Verdict
from cellmri.knee.cohorts import Cohort, save_cohort
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## Two recipes that differ in one thing
#
# Both students come from one recipe. Only the source of their targets, and whether those are calibrated, is changed.


# %%
#| exporti
def taught_by(recipe: KneeRecipe, targets: str) -> KneeRecipe:
    """`recipe` with these targets: `literal`, `calibrated`, a file, or one of the two words, a colon and a file."""
    way, _, file = targets.partition(":")
    if way not in ("literal", "calibrated"):
        way, file = "", targets
    if file and not Path(file).is_file():
        raise InputError(f"{file} is no file. Give literal, calibrated, or a table of targets, labels or readings.")
    data = replace(recipe.data, reports=False, labels=(str(Path(file).absolute()),)) if file else recipe.data
    method = "groups" if recipe.targets.calibration == "none" else recipe.targets.calibration
    changed = replace(recipe.targets, literal=way == "literal", calibration=method if way == "calibrated" else "none")
    return replace(recipe, data=data, targets=changed)


# %%
from cellmri.base.settings import flatten

first, second = (flatten(taught_by(KneeRecipe(), targets)) for targets in ("literal", "calibrated"))
assert {key for key in first if first[key] != second[key]} == {"targets.literal", "targets.calibration"}

# %% [markdown]
# ## The same budget
#
# A study with no target is not trained on. If one table covers more studies, its student would take more steps, and a gain could be due to either.
# So both are taught on the studies that both tables cover.


# %%
#| exporti
def equalised(cohorts: Sequence[Cohort]) -> list[Cohort]:
    tables = [cohort.weak.targets.select(cohort.studies.index) for cohort in cohorts]
    covered = pd.concat([(table.mask & (table.weight > 0)).any(axis=1) for table in tables], axis=1)
    common = covered.index[covered.all(axis=1)]
    if common.empty:
        raise InputError("No study has targets in both tables. Check that they use the ids of the data's table.")
    if uneven := int(covered.any(axis=1).sum()) - len(common):
        warn(f"{uneven:,} studies have targets in only one of the tables, so neither student is taught on them.")
    return [replace(one, weak=replace(one.weak, targets=one.weak.targets.select(common))) for one in cohorts]


def references_of(cohorts: Mapping[str, Cohort], truths: Sequence[str | Path]) -> dict[str, Reference]:
    """The experts, each table's own labels, and any others given. Equal references count once."""
    first = next(iter(cohorts.values()))
    given: dict[str, tuple[pd.DataFrame, str | None]] = {"the experts": (first.expert, "expert")}
    for name, cohort in cohorts.items():
        source = "the reports" if cohort.weak.readings is not None else f"the labels of {name}"
        given[source] = cohort.weak.reference, cohort.weak_kind
    for truth in truths:
        extra = read_reference(truth, findings=list(first.expert.columns))
        if extra.labels.index.intersection(first.studies.index).empty:
            raise InputError(f"{truth} labels none of the studies. Check that it uses the ids of the data's table.")
        given[Path(truth).name] = extra.labels, extra.kind
    references: dict[str, Reference] = {}
    for name, (labels, kind) in given.items():
        labels = labels.reindex(first.studies.index).dropna(how="all").dropna(how="all", axis=1)
        if not labels.empty and not any(labels.sort_index().equals(other.labels) for other in references.values()):
            references[name] = Reference(labels, kind, name, first.studies["patient"])
    return references


# %% [markdown]
# ## On disk
#
# The folder holds two ordinary knee runs, `a` and `b`, so either student can go on to predict or to be blended.


# %%
#| exporti
def lay_out(folder: Path, cohort: Cohort, recipe: KneeRecipe, split: pd.DataFrame, unit: str) -> None:
    """Make an untrained run of one student."""
    identity = cohort.hashes | {"folds": fingerprint(without_key(split.to_csv())), "unit": unit}
    with claim_run(folder, "knee", "student", settings_text(recipe, "knee", "student"), cohort.data, identity):
        if not (folder / "folds.csv").exists():
            save_cohort(cohort, folder / "cohort")
            write_table(split, folder / "folds.csv")


def store_references(folder: Path, references: Mapping[str, Reference]) -> None:
    for number, reference in enumerate(references.values()):
        write_reference(reference, folder / "references" / f"{number}.csv")


# %%
#| exporti
class MatchedStudents:
    """The folder that `cellmri knee students` fills."""

    def __init__(self, path: str | Path) -> None:
        self.run = open_run(path, "students")
        self.names: list[str] = list(self.run.identity["targets"])

    @property
    def students(self) -> tuple[KneeRun, KneeRun]:
        return KneeRun(self.run.path / "a"), KneeRun(self.run.path / "b")

    def train(self) -> None:
        """Fit each fold of each student that is not done yet."""
        for student in self.students:
            for fold in progress([fold for fold in student.folds if not student.has_model(fold)], "Folds"):
                student.fit(fold)
            if not student.run.finished:
                student.out_of_fold()
                finish_run(student.run)

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """Whether B's student beats A's, on each reference."""
        a, b = (replace(one.out_of_fold(), name=name) for one, name in zip(self.students, self.names, strict=True))
        verdicts = {}
        for number, name in enumerate(self.run.identity["references"]):
            reference = read_reference(self.run.path / "references" / f"{number}.csv")
            verdicts[name] = compare_predictions(a, b, replace(reference, name=name))
        return verdicts

    def summary(self) -> pd.DataFrame:
        """A row for each reference: both scores, their difference with its 95% interval, and the verdict."""
        rows = {}
        for name, verdict in self.verdicts.items():
            if found := verdict.difference:
                scores = {"A": found.a, "B": found.b, "B - A": found.delta, "low": found.low, "high": found.high}
                rows[name] = scores | {"groups": found.groups, "verdict": verdict.outcome}
        return pd.DataFrame.from_dict(rows, orient="index").round(4)
