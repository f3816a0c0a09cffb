# %% [markdown]
# # The cohort and its folds
#
# A *cohort* is what an experiment runs on: the rows of the worklist whose images could be read, with their views and their labels.
# It is gathered once, before any training, so every complaint about the data comes at the start, and every fold sees the same studies.

# %%
#| default_exp knee.cohorts

# %%
#| exporti
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.base.files import atomic, fingerprint, read_record, write_record
from cellmri.base.tables import write_table
from cellmri.evidence.cases.copies import copy_groups, list_copies, warn_of_copies
from cellmri.evidence.cases.pseudonyms import pseudonyms, spelt_as, tokens, without_key
from cellmri.evidence.folds import assign_folds, tied_groups
from cellmri.evidence.reference import Reference
from cellmri.knee.data.boxes import no_boxes, read_boxes
from cellmri.knee.data.joins import join_tables, uids_of
from cellmri.knee.data.study_tables import Worklist, find_table, read_worklist
from cellmri.knee.findings import Finding, load_findings
from cellmri.knee.io.headers import pseudonym
from cellmri.knee.nlp.lexicon import detect_language
from cellmri.knee.preprocess.cache import Prepared, StoredViews, fitted_views, match, prepare
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.supervision import WeakLabels, load_weak_labels, weak_labels
from cellmri.knee.train.site_effects import SiteSource, sites_of

# %% [markdown]
# Labels come in two kinds. *Weak* labels are plentiful and teach the model. *Expert* labels are few, and are kept apart as the reference:
# in a table with reports, they are the rows whose label cells are filled. A table with labels alone has only the one kind, which serves as both.


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Studies ready to train on. `studies` describes each one, and `excluded` says why other rows are not among them."""

    data: Path
    studies: pd.DataFrame
    weak: WeakLabels
    expert: pd.DataFrame
    excluded: Mapping[str, str]
    weak_kind: str | None = None
    boxes: pd.DataFrame = field(default_factory=no_boxes)

    @property
    def views(self) -> StoredViews:
        return StoredViews(self.studies["digest"].to_dict())

    @property
    def metadata(self) -> pd.DataFrame:
        """What a score may be broken down by, as text."""
        about = self.studies.filter(["site", "scanner", "field_tesla", "language", "side", "age", "sex"])
        return about.astype(object).fillna("").astype(str)

    @property
    def references(self) -> dict[str, Reference]:
        """What predictions are scored on: `truth`, and `reported` beside it if the truth is the experts'."""
        weak = self.weak.reference.reindex(self.studies.index)
        given = [(self.expert, "expert"), (weak, self.weak_kind)]
        labelled = [(labels.dropna(how="all", axis=1), kind) for labels, kind in given if labels.notna().any(axis=None)]
        return {
            name: Reference(labels, kind, name, self.studies["patient"], self.metadata)
            for name, (labels, kind) in zip(("truth", "reported"), labelled, strict=False)
        }

    @property
    def _simulated(self) -> bool:
        """The phantom says what it is in its scanners' names."""
        return any("SIMULATED" in name for name in self.studies["scanner"])

    @property
    def hashes(self) -> dict[str, str]:
        """What identifies the cohort, wherever its files lie."""
        labels = [self.weak.hash, self.expert.sort_index().to_csv()] + [self.boxes.to_csv()] * (len(self.boxes) > 0)
        studies = self.studies.filter(regex="^(?!~|age$|sex$)").sort_index()  # Those only describe a study.
        return {"studies": fingerprint(without_key(studies.to_csv())), "labels": fingerprint(labels)}

    def named_as(self, patients: Iterable[str]) -> "Cohort":
        """With its patients under the names that a stored run already has for them."""
        return replace(self, studies=self.studies.assign(patient=spelt_as(self.studies["patient"], patients)))

    def __repr__(self) -> str:
        return (
            f"{len(self.studies):,} studies of {self.studies['patient'].nunique():,} patients, {len(self.expert):,} with "
            f"expert labels; {len(self.excluded):,} left out. Findings: {', '.join(self.expert.columns)}."
        )


# %% [markdown]
# ## Who counts as one patient
#
# Two studies are kept together if they share a patient id, in the headers or in the table, or if they have the same report: one dictation
# is often filed under both knees, and a report in training gives away its twin's labels. So are
# [copies of one study](../evidence/00_cases/01_copies.ipynb), which the run lists in `cohort/copies.csv`. An empty id or report joins nobody. Patients
# who are joined in this way count as one, under a pseudonym.


# %%
#| exporti
def _patients(worklist: Worklist, found: Mapping[str, Prepared]) -> tuple[list[str], list[str]]:
    """Each study's patient, and the tokens of all the ids that the study gives."""
    in_headers = [one.patient for one in found.values()]
    in_table = [pseudonym(worklist.about["patient"][study]) if "patient" in worklist.about else "" for study in found]
    texts = [] if worklist.reports is None else worklist.reports[list(found)]
    reports = [" ".join(normalize("NFKC", text).casefold().split()) for text in texts]
    names = [given or read or pseudonym(study) for study, given, read in zip(found, in_table, in_headers, strict=True)]
    copies = copy_groups(one.signature for one in found.values())
    tied = tied_groups(names, in_headers, in_table, reports, [one.uid for one in found.values()], copies)
    return pseudonyms(tied), list(map(" ".join, zip(tokens(in_headers), tokens(in_table), strict=True)))


def _studies(worklist: Worklist, found: Mapping[str, Prepared], sites: SiteSource) -> pd.DataFrame:
    kept = ("side", "scanner", "field_tesla", "frequency_mhz", "share_used", "notes", "digest")
    rows = [{name: getattr(one, name) for name in kept} | {"roles": ", ".join(one.roles)} for one in found.values()]
    studies = pd.DataFrame(rows, index=pd.Index(list(found), name="study")).astype(
        {"field_tesla": float, "frequency_mhz": float}
    )
    patients, studies["~patient"] = _patients(worklist, found)
    studies.insert(0, "patient", patients)
    studies["~images"] = [one.signature for one in found.values()]
    warn_of_copies(studies["~images"], worklist.path)
    studies["language"] = "" if worklist.reports is None else worklist.reports[studies.index].map(detect_language)
    studies["site"] = sites_of(studies.join(worklist.about.filter(["site"])), sites)
    return studies.join(worklist.about.filter(["age", "sex"])).sort_index()


# %% [markdown]
# ## Gathering
#
# A row whose images are missing or unreadable is left out, with a warning that names the row and the file, and is listed in the report.


# %%
#| exporti
def _usable(
    worklist: Worklist, images: Path, prepared: Sequence[Prepared]
) -> tuple[dict[str, Prepared], dict[str, str]]:
    """The rows that have views, and the problem of each that has none."""
    found = match(worklist.about.index, prepared, worklist.path)
    failed = {study: one for study, one in found.items() if one.problem}
    lines = [f"row {worklist.about['row'][study]} ({study}): {one.complaint}" for study, one in failed.items()]
    listed = "\n  ".join(lines[:20] + [f"and {len(lines) - 20:,} more"] * (len(lines) > 20))
    if len(found) - len(failed) < 2:
        raise InputError(f"{worklist.path}: fewer than two rows have usable images in {images}.\n  {listed}".strip())
    if failed:
        warn(f"{worklist.path}: {len(failed):,} of {len(found):,} rows are left out.\n  {listed}")
    usable = {study: one for study, one in found.items() if study not in failed}
    return usable, {study: one.problem for study, one in failed.items()}


def _labels(
    worklist: Worklist, recipe: KneeRecipe, data: Path, rubric: Sequence[Finding]
) -> tuple[WeakLabels, pd.DataFrame, str | None]:
    """The weak labels, the experts', and the kind of the weak ones."""
    labelled, tables = worklist.labels.dropna(how="all"), [data / name for name in recipe.data.labels]
    reports = worklist.reports if recipe.data.reports else None
    if reports is not None and not tables and len(labelled) == len(reports) and recipe.data.experts == "reference":
        warn(
            f"{worklist.path}: every row has labels, so they are the targets. To read the reports too, set data.experts = train."
        )
        reports = None
    corrections = [data / name for name in recipe.data.corrections]
    findings, uids = rubric or worklist.findings, uids_of(worklist)
    mixed = partial(weak_labels, recipe.targets, findings=findings, corrections=corrections, uids=uids)
    if reports is None and not tables:
        return mixed(labels=labelled), labelled[:0], None
    weak = mixed(reports=reports, tables=tables, expert=labelled)
    return weak, labelled, None if reports is None else "report-derived"


def training_images(data: Path) -> Path:
    return data / "train_series" if (data / "train_series").is_dir() else data


# %% [markdown]
# A recipe may leave its [views](02_preprocess/03_auto.ipynb) and its length to the data. A head on frozen features needs a few hundred steps to settle,
# and after a few thousand studies more it starts to learn them by heart. So `train.epochs = auto` shows about 6,000 studies in all, in 6 to 16 epochs.


# %%
#| exporti
def fitted_recipe(recipe: KneeRecipe, data: str | Path) -> KneeRecipe:
    """The recipe with all that it leaves open chosen for this data."""
    images, train = training_images(Path(data)), recipe.train
    views = fitted_views(images, recipe.views)
    if not train.epochs:
        epochs = int(np.clip(round(6000 / len(prepare(images, views))), 6, 16))
        train = replace(train, epochs=min(epochs, train.horizon or epochs))
    return replace(recipe, views=views, train=train)


# %%
#| export
def gather_cohort(data: str | Path, recipe: KneeRecipe, *, findings: str | Path | None = None) -> Cohort:
    """Read a competition folder, or a folder of studies with one table, and prepare every study's views.

    `findings` is a file of the findings to learn, with their rubric.
    """
    data, rubric = Path(data), load_findings(findings) if findings else ()
    if rubric and recipe.data.findings:
        raise InputError(f"Both {findings} and the setting data.findings list the findings. Keep one of them.")
    names = [finding.name for finding in rubric] or recipe.data.findings
    images, join = training_images(data), recipe.join
    unjoined: Mapping[str, str] = {}

    def prepared_studies() -> list[Prepared]:
        return prepare(images, fitted_views(images, recipe.views))

    if join.reports or join.expert:
        join = replace(join, reports="train.csv") if not join.reports and (data / "train.csv").exists() else join
        worklist, unjoined = join_tables(prepared_studies, join, data, names)
    else:
        worklist = read_worklist(find_table(data, recipe.data.table), names, bool(recipe.data.labels))
    weak, expert, kind = _labels(worklist, recipe, data, rubric)
    prepared = [one for one in prepared_studies() if f"study {one.uid}" not in unjoined]
    usable, excluded = _usable(worklist, images, prepared)
    excluded = {**unjoined, **excluded}
    studies = _studies(worklist, usable, recipe.data.sites)
    known = [*worklist.labels, *(finding.name for finding in load_findings())]
    boxes = read_boxes(data, recipe.boxes, usable, list(weak.targets.value), known)
    return Cohort(data, studies, weak, expert[expert.index.isin(studies.index)], excluded, kind, boxes)


def split_cohort(
    cohort: Cohort, folds: int | str | Path = 5, *, group_by: str = "patient", seed: int = 0
) -> pd.DataFrame:
    """A row for each study, with its units and its `fold`. `folds` is their number, or a table of study and fold."""
    units = [unit for unit in ("site", "scanner", "patient", "study") if unit in cohort.studies.reset_index()]
    if group_by not in units:
        raise InputError(f"Studies cannot be grouped by '{group_by}'. {did_you_mean(group_by, units)}")
    cases = cohort.studies.reset_index()[[unit for unit in units if unit in (group_by, "patient", "study")]]
    # Our patients are pseudonyms, so a column of that name in the user's file of folds must not be matched to them.
    renamed = {} if str(folds).lstrip("-").isdigit() else {"patient": "patient (or shared report)"}
    copies = copy_groups(cohort.studies.get("~images", ())) if group_by == "study" else []
    split = assign_folds(
        cases.rename(columns=renamed), renamed.get(group_by, group_by), folds, np.random.default_rng(seed), copies
    )
    return split.set_axis([*cases.columns, "fold"], axis=1)


# %% [markdown]
# A run keeps its cohort, so that each fold's notebook starts from it without reading a header or a report again.


# %%
#| exporti
def recognisable(cases: pd.DataFrame, studies: pd.DataFrame) -> pd.DataFrame:
    """A table of cases with the columns by which a grade knows them under other ids too."""
    return cases.join(studies.filter(regex="^~"), on="study")


def save_cohort(cohort: Cohort, folder: Path) -> None:
    with atomic(folder) as draft:
        cohort.weak.save(draft / "labels")
        cohort.studies.to_parquet(draft / "studies.parquet")
        write_table(list_copies(cohort.studies["~images"]), draft / "copies.csv")
        cohort.expert.to_parquet(draft / "expert.parquet")
        cohort.boxes.to_parquet(draft / "boxes.parquet")
        write_record(draft / "cohort.json", "knee cohort", {"excluded": cohort.excluded, "weak_kind": cohort.weak_kind})


def load_cohort(folder: Path, data: Path) -> Cohort:
    record = read_record(folder / "cohort.json", "knee cohort")
    studies, expert, boxes = (pd.read_parquet(folder / f"{name}.parquet") for name in ("studies", "expert", "boxes"))
    return Cohort(
        data, studies, load_weak_labels(folder / "labels"), expert, record["excluded"], record["weak_kind"], boxes
    )


# %% [markdown]
# In this **simulated** folder we give the first two studies one report, and add a row that has no images.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
data = write_phantom(Path(scratch.name) / "phantom", studies=5, test_studies=0, experts=2, pixels=32)
table = pd.read_csv(data / "train.csv")
table.loc[1, "Report"] = table.loc[0, "Report"]
table.loc[5, ["StudyInstanceUID", "Report"]] = ["1.2.3", "No effusion."]
table.to_csv(data / "train.csv", index=False)

cohort = gather_cohort(data, knee_recipe("knee-quick"))
assert list(cohort.excluded) == ["1.2.3"]
split = split_cohort(cohort, 2).set_index("study")
assert split.loc[table["StudyInstanceUID"][:2], "patient"].nunique() == 1
assert [reference.kind for reference in cohort.references.values()] == ["expert", "report-derived"]
cohort
