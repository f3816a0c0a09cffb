# %% [markdown]
# # The stages of a fit
#
# A fold may run the training loop several times: to pretrain an encoder, to train a teacher, to tune its heads, for each student, and for
# each ingredient of a soup. It is always the same loop on the same model, and always on that fold's training cases. Each stage keeps its own
# checkpoint, so an interrupted fold resumes where it was, and each names the earlier ones as its parents, so the grade of the last speaks for
# them all.
#
# $$\text{outside studies} \to \text{start} \to (\text{teacher} \to \text{targets})^\text{rounds} \to \text{fits} \to \text{soup}$$

# %%
#| default_exp knee.stages

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import expit
from torch import nn

from cellmri.base.errors import InputError
from cellmri.base.files import fingerprint
from cellmri.base.training import pick_device
from cellmri.evidence.provenance import Exposure, Provenance
from cellmri.knee.cohorts import Cohort, training_images
from cellmri.knee.data.boxes import usual_regions
from cellmri.knee.external import Fold, outside_studies, pretraining_studies, unlabelled_studies
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.features import weights_hash
from cellmri.knee.model.network import ModelConfig, Predictor
from cellmri.knee.preprocess.cache import StoredViews, match, prepare
from cellmri.knee.recipes import KneeRecipe, seeded
from cellmri.knee.train.distillation import (
    flag_leak,
    has_models,
    ignorant_teacher,
    isotonic,
    mixed,
    on_our_findings,
    shared_findings,
    source_hash,
    source_models,
    table_teacher,
    teachable,
)
from cellmri.knee.train.initialisation import ContrastiveLoss, Start, bare
from cellmri.knee.train.loop import train
from cellmri.knee.train.losses import TrainingSet
from cellmri.knee.train.site_effects import SiteSettings
from cellmri.knee.train.soups import check_ingredients, soup

Teach = Callable[[Fold, Targets, Start], Predictor]


def stage(fold: Fold, name: str, **changes: Any) -> Fold:
    """A stage of a fold, with its own name, checkpoints and changes to the recipe."""
    checkpoints = fold.checkpoints and fold.checkpoints / name.replace(" ", "_")
    return replace(fold, name=f"{fold.name} {name}", checkpoints=checkpoints, recipe=replace(fold.recipe, **changes))


def _borrowed(fold: Fold, path: str, setting: str) -> list[Predictor]:
    return [Predictor.load(folder, pick_device(fold.device)) for folder in source_models(path, fold.held_out, setting)]


# %% [markdown]
# ## The start
#
# Training begins from random weights or from another run's, and self-supervised epochs may then go over the encoder.


# %%
#| exporti
def _initial_start(fold: Fold) -> Start:
    settings = fold.recipe.start
    seed = fold.recipe.seed if settings.seed is None else settings.seed
    if not settings.run:
        return Start(seed)
    source_model = _borrowed(fold, settings.run, "start.run")[0]
    return Start(seed, source_model.network, settings.parts, (source_model.provenance,))


def starting_point(fold: Fold, plan: ModelConfig) -> Start:
    """The recipe's start for this fold, after any self-supervised epochs."""
    start, epochs = _initial_start(fold), fold.recipe.start.self_supervised_epochs
    if not epochs:
        return start
    studies, first = pretraining_studies(fold), start(bare(plan))
    nothing = Targets.of(pd.DataFrame(index=studies.index, columns=list(plan.findings)))
    encoded, _ = train(
        TrainingSet(first.plan, nothing, studies, StoredViews(studies["digest"].to_dict()), fold.cohort.data),
        lambda training_set: nn.ModuleDict({"contrast": ContrastiveLoss(first)}),
        replace(fold.recipe.train, epochs=epochs, horizon=None),
        seed=start.seed,
        state_file=fold.checkpoints and fold.checkpoints / "self_supervised.safetensors",
        device=pick_device(fold.device),
        start=lambda plan: first,
        cached=False,
    )
    cases = studies.reset_index()[[*fold.cases.columns, *studies.filter(regex="^~")]].fillna("")
    used = Exposure.to(cases, "pretraining", fold.cohort.data.name, "no")
    return Start(start.seed, encoded, parents=(Provenance("self-supervised encoder", (used,), start.parents),))


# %% [markdown]
# ## A teacher's soft labels
#
# A teacher predicts the fold's own training studies. It has seen them, so its soft labels are in-sample; that does not matter to the fold's
# score, which only needs the *held-out* studies to be unseen by everyone. A teacher from another run is shown the views that it was trained
# on.
#
# Tuning spends the training fold's expert cases to move the teacher's heads toward the experts' definitions, which its soft labels then spread
# over the studies that have only a report.


# %%
#| exporti
def _as_seen_by(fold: Fold, plan: ModelConfig) -> Fold:
    """The fold with the teacher's views and model, and without the studies that those views cannot show."""
    recipe, cohort = replace(fold.recipe, views=plan.views, model=plan.model), fold.cohort
    if plan.views != fold.recipe.views:
        found = match(cohort.studies.index, prepare(training_images(cohort.data), plan.views))
        cohort = replace(cohort, studies=cohort.studies.assign(digest=[one.digest for one in found.values()]))
    shown = cohort.studies.loc[fold.cases["study"], "digest"].to_numpy() != ""
    if not shown.any():
        raise InputError(
            f"No training study has the teacher's roles ({', '.join(plan.views.roles)}). Choose another teacher."
        )
    return replace(fold, recipe=recipe, cohort=cohort, cases=fold.cases[shown])


def _tuned(fold: Fold, teacher: Predictor, teach: Teach) -> Predictor:
    findings, expert = pd.Index(teacher.network.plan.findings), fold.cohort.expert
    names = shared_findings(expert.columns, findings, "The expert labels")
    expert = expert[expert.index.isin(fold.cases["study"])][list(names)].rename(columns=names).dropna(how="all")
    if expert.empty:
        raise InputError(f"No training study of {fold.name} has expert labels to tune on. Set distil.tune_epochs = 0.")
    epochs = fold.recipe.distil.tune_epochs
    settings = replace(
        fold.recipe.train, epochs=epochs, horizon=None, average_last=1, inner_share=0, losses=("findings",)
    )
    start = Start(fold.recipe.seed, teacher.network, "all", (teacher.provenance,), heads_only=True)
    targets = Targets.of(expert, Provenance("expert")).select(expert.index, findings)
    return teach(stage(fold, "tuned", train=settings, sites=SiteSettings()), targets, start)


def _soft_labels(
    fold: Fold, teachers: Sequence[Predictor], targets: Targets, teach: Teach
) -> tuple[pd.DataFrame, Provenance]:
    fold = _as_seen_by(fold, teachers[0].network.plan)
    if fold.recipe.distil.tune_epochs:
        teachers = [_tuned(stage(fold, str(at)), teacher, teach) for at, teacher in enumerate(teachers, 1)]
    studies = targets.value.index.intersection(fold.cases["study"])
    views = StoredViews(fold.cohort.studies["digest"][studies].to_dict())
    soft_labels = expit(sum(teacher.network.logits(views) for teacher in teachers) / len(teachers))
    source = Provenance("teacher", parents=tuple(teacher.provenance for teacher in teachers))
    return on_our_findings(soft_labels, targets.value.columns, f"distil.teacher = {fold.recipe.distil.teacher}"), source


# %% [markdown]
# ## Rounds
#
# The first round's teacher is the one that the recipe names, and each later one is trained on the round before. An expert's own answer is
# never mixed, nor is an outside study's.


# %%
#| exporti
def _open_cells(fold: Fold, targets: Targets) -> pd.DataFrame:
    cells = teachable(targets, fold.recipe.distil.cells) & fold.cohort.expert.reindex_like(targets.value).isna()
    cells.loc[~cells.index.isin(fold.cohort.weak.targets.value.index)] = False
    if not cells.any(axis=None):
        raise InputError("No target is open to the teacher: each is mentioned, or an expert's. Set distil.cells = all.")
    return cells


def distilled(fold: Fold, original: Targets, start: Start, teach: Teach) -> tuple[Fold, Targets]:
    """The fold and the targets that the last student is trained with."""
    settings, schedule, targets = fold.recipe.distil, fold.recipe.train, original
    if not settings.teacher:
        return fold, original
    if settings.control == "budget":
        fits = settings.rounds + (settings.teacher == "self")
        longer = replace(schedule, epochs=fits * schedule.epochs, horizon=schedule.horizon and fits * schedule.horizon)
        return replace(fold, recipe=replace(fold.recipe, train=longer)), original
    cells = _open_cells(fold, original)
    for number in range(1, settings.rounds + 1):
        this = stage(fold, f"teacher {number}")
        if settings.control == "smoothing":
            soft_labels, source = ignorant_teacher(original), Provenance("smoothing")
        elif number > 1 or settings.teacher == "self":
            soft_labels, source = _soft_labels(this, [teach(this, targets, start)], original, teach)
        elif has_models(settings.teacher):
            soft_labels, source = _soft_labels(
                this, _borrowed(fold, settings.teacher, "distil.teacher"), original, teach
            )
        else:
            soft_labels, source = _table_soft_labels(fold, cells.index[cells.any(axis=1)], cells.columns)
        if settings.isotonic and settings.control == "off":
            soft_labels = isotonic(soft_labels, original, fold.cohort.studies["patient"])
        targets = mixed(
            original if settings.original == "fixed" else targets, soft_labels, source, settings.share, cells
        )
    return fold, targets


def _table_soft_labels(fold: Fold, studies: pd.Index, findings: pd.Index) -> tuple[pd.DataFrame, Provenance]:
    settings = fold.recipe.distil
    if settings.tune_epochs:
        raise InputError(f"distil.teacher: {settings.teacher} is a table, which has no heads to tune. Name its run.")
    soft_labels, source = table_teacher(settings.teacher, studies, findings)
    flag_leak(source, fold.held_out, f"distil.teacher = {settings.teacher}")
    return soft_labels, source


# %% [markdown]
# ## The soup
#
# Ingredients from other runs are checked against the start before anything is trained.


# %%
#| exporti
def ingredients(fold: Fold, start: Start, plan: ModelConfig) -> list[Predictor]:
    """The models of `soup.runs` for this fold."""
    others = [_borrowed(fold, run, "soup.runs")[0] for run in fold.recipe.soup.runs]
    if others:
        first = start(plan)
        check_ingredients([Predictor(first, Provenance("this recipe"), weights_hash(first)), *others])
    return others


def soup_stages(fold: Fold) -> list[Fold]:
    """One stage for each fit of the soup. They differ in the order and the augmentation of the studies."""
    return [
        fold,
        *(stage(fold, f"fit {at + 1}", seed=fold.recipe.seed + 1000 * at) for at in range(1, fold.recipe.soup.fits)),
    ]


def soup_of(fold: Fold, start: Start, models: Sequence[Predictor]) -> Predictor:
    """The mean of these models, with `soup.start_share` of their start."""
    share = fold.recipe.soup.start_share
    if not share:
        return soup(models, name=f"{fold.name} soup") if len(models) > 1 else models[0]
    first = Predictor(start(models[0].network.plan), start.parents[0])
    return soup([*models, first], [(1 - share) / len(models)] * len(models) + [share], name=f"{fold.name} soup")


# %% [markdown]
# ## Before a run starts
#
# Everything that a recipe borrows is looked at once, for every fold, before the run folder is claimed. So a teacher with other folds stops
# the command at once, and a leaky one is flagged on the terminal. The hashes join the run's identity: a rerun with a retrained teacher is
# another experiment.


# %%
#| exporti
def anchored(recipe: KneeRecipe) -> KneeRecipe:
    """The recipe with absolute paths, so that it means the same in any folder and on any worker."""

    def absolute(path: str) -> str:
        if path and not Path(path).exists():
            raise InputError(
                f"The recipe names {path}, which does not exist. Paths are relative to the current folder."
            )
        return str(Path(path).absolute()) if path else ""

    teacher, start = recipe.distil.teacher, recipe.start
    return replace(
        recipe,
        distil=replace(recipe.distil, teacher=teacher if teacher == "self" else absolute(teacher)),
        start=replace(start, run=absolute(start.run), unlabelled=absolute(start.unlabelled)),
        outside=replace(recipe.outside, data=absolute(recipe.outside.data)),
        soup=replace(recipe.soup, runs=tuple(map(absolute, recipe.soup.runs))),
    )


def _check_sources(fold: Fold) -> None:
    recipe, findings = fold.recipe, fold.cohort.weak.targets.value.columns
    regions = usual_regions(fold.cohort.boxes, list(findings))
    plan = ModelConfig(tuple(findings), recipe.views, recipe.model, (0.5,) * len(findings), regions)
    if recipe.start.run:
        _initial_start(fold)(plan)
    if not recipe.start.self_supervised_epochs:
        ingredients(fold, _initial_start(fold), plan)
    if recipe.distil.teacher not in ("", "self") and recipe.distil.control == "off":
        if has_models(recipe.distil.teacher):
            theirs = _borrowed(fold, recipe.distil.teacher, "distil.teacher")[0].network.plan.findings
            on_our_findings(pd.DataFrame(columns=list(theirs)), findings, f"distil.teacher = {recipe.distil.teacher}")
        else:
            _table_soft_labels(fold, pd.Index(fold.cases["study"]), findings)


def check_borrowing(cohort: Cohort, recipe: KneeRecipe, split: pd.DataFrame) -> dict[str, str]:
    """Raise or warn as the folds would. Returns the hashes of what is borrowed."""
    folds = [
        Fold(cohort, seeded(recipe, k), split[split["fold"] != k].drop(columns="fold"), device="cpu")
        for k in sorted(set(split["fold"]))
    ]
    for fold in folds:
        _check_sources(fold)
    source_runs = [
        path for path in (recipe.distil.teacher, recipe.start.run, *recipe.soup.runs) if path not in ("", "self")
    ]
    hashes, added = [source_hash(path) for path in source_runs], {}
    if recipe.outside.data:
        added[recipe.outside.data], targets = outside_studies(recipe, cohort.weak.targets.value.columns)
        hashes.append(fingerprint(targets.labels.to_csv()))
    if recipe.start.unlabelled:
        added[recipe.start.unlabelled] = unlabelled_studies(recipe)
    for source, studies in added.items():
        hashes.append(fingerprint(sorted(studies["digest"])))
        for fold in folds:
            fold.admitted(studies, source)
    return {"teacher, start or outside data": fingerprint(hashes)} if hashes else {}


# %% [markdown]
# Two rounds on a few **simulated** studies teach nothing, but show the ancestry: the student, its teacher and that teacher's teacher are all
# sealed from the held-out fold.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.provenance import grade, to_json
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
recipe = knee_recipe(
    "knee-quick",
    overrides=[f"knee-quick.{key}" for key in ("train.epochs=1", "distil.teacher=self", "distil.rounds=2")],
)
cohort = gather_cohort(write_phantom(Path(scratch.name) / "data", 4, test_studies=0, experts=0, pixels=32), recipe)
split = split_cohort(cohort, 2)
student = fit_model(cohort, recipe, split[split["fold"] != 0], name="fold 0").predictor.provenance
trained = [node["name"] for node in to_json(student)["nodes"].values() if node["exposures"]]
assert trained == ["fold 0", "fold 0 teacher 2", "fold 0 teacher 1"]
assert grade(student, split[split["fold"] == 0], "patient").level == "sealed"
trained
