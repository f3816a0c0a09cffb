# %% [markdown]
# # Fitting a fold
#
# One function fits a model, whether for a fold, for the final model or for an inner split. It is given the training cases and builds
# everything from them alone: the targets and their calibration, the choice of epoch, and the record of what it has seen.

# %%
#| default_exp knee.fitting

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import nn

from cellmri.base.errors import InputError
from cellmri.base.training import pick_device
from cellmri.evidence.folds import check_coverage
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import Exposure, Origin, Provenance
from cellmri.knee.cohorts import Cohort, fitted_recipe, recognisable
from cellmri.knee.data.boxes import usual_regions
from cellmri.knee.external import Fold, with_outside
from cellmri.knee.labels.targets import Targets, replace_cells
from cellmri.knee.model.encoders import SmallEncoder
from cellmri.knee.model.features import weights_hash
from cellmri.knee.model.network import KneeModel, ModelConfig, Predictor
from cellmri.knee.preprocess.cache import StoredViews
from cellmri.knee.recipes import KneeRecipe, loss_terms, seeded
from cellmri.knee.stages import distilled, ingredients, soup_of, soup_stages, starting_point
from cellmri.knee.supervision import fold_targets
from cellmri.knee.train.initialisation import Start
from cellmri.knee.train.loop import train
from cellmri.knee.train.losses import TrainingSet, masked_bce
from cellmri.knee.train.site_effects import SiteLoss

# %% [markdown]
# ## What is taught
#
# The training cases' experts calibrate the weak labels. Their own rows are then left out, so that they stay a reference, unless
# `data.experts = train` puts their answers in place of the weak ones. A study with nothing to teach is not shown at all.


# %%
#| exporti
def _targets(cohort: Cohort, recipe: KneeRecipe, cases: pd.DataFrame) -> Targets:
    expert = cohort.expert[cohort.expert.index.isin(cases["study"])]
    targets = fold_targets(cohort.weak.targets, expert, cases, recipe.targets, cohort.data.name)
    if recipe.data.experts == "train":
        targets = replace_cells(targets, Targets.of(expert, Provenance("expert labels")))
    teaching = targets.value.index[(targets.mask & (targets.weight > 0)).any(axis=1)]
    taught = teaching if recipe.data.experts == "train" else teaching.difference(expert.index)
    if taught.empty:
        raise InputError(
            f"None of the {len(cases):,} training studies has a label to learn from. Add reports or labels, "
            "or set data.experts = train to learn from the expert rows."
        )
    return targets.select(taught.sort_values())


def _training_set(cohort: Cohort, recipe: KneeRecipe, targets: Targets) -> TrainingSet:
    studies, prevalence = cohort.studies.loc[targets.value.index], targets.labels.mean().fillna(0.5)
    findings, boxes = tuple(targets.value.columns), cohort.boxes[cohort.boxes["study"].isin(studies.index)]
    regions = usual_regions(boxes[boxes["study"].map(studies["side"]) != "unknown"], findings)
    plan = ModelConfig(findings, recipe.views, recipe.model, tuple(prevalence), regions)
    return TrainingSet(plan, targets, studies, StoredViews(studies["digest"].to_dict()), cohort.data, boxes)


def first_training_set(cohort: Cohort, recipe: KneeRecipe, split: pd.DataFrame) -> TrainingSet:
    cases = split[split["fold"] != split["fold"].min()].drop(columns="fold")
    return _training_set(cohort, recipe, _targets(cohort, recipe, cases))


def check_parts(cohort: Cohort, recipe: KneeRecipe, split: pd.DataFrame) -> None:
    """Build the first fold's parts and loss terms, so that what they object to is said before a run is claimed."""
    training_set = first_training_set(cohort, recipe, split)
    KneeModel(training_set.plan, SmallEncoder())
    loss_terms(recipe, training_set)


# %% [markdown]
# ## Choosing the epoch
#
# Keeping the epoch that scores best on the held-out fold is the commonest leak there is. By default the epoch is fixed beforehand. With
# `train.inner_share`, that share of the *training* patients is set aside, a first model finds the epoch at which their loss is lowest, and
# the model that is kept is trained again on all the training cases, along the same schedule, up to that epoch.


# %%
#| exporti
def _inner_loss(inner: TrainingSet, network: KneeModel) -> dict[str, float]:
    targets = inner.targets
    frames = (network.logits(inner.views), targets.value, targets.weight.where(targets.mask, 0))
    return {"inner loss": masked_bce(*(torch.tensor(frame.to_numpy(float)) for frame in frames)).item()}


def _inner_split(training_set: TrainingSet, share: float, seed: int) -> tuple[Targets, Targets]:
    patients = training_set.studies["patient"]
    shuffled = np.random.default_rng(seed).permutation(sorted(set(patients)))
    if len(shuffled) < 2:
        raise InputError("An inner split needs at least two training patients. Set train.inner_share = 0.")
    aside = patients.isin(shuffled[: max(1, round(share * len(shuffled)))])
    return training_set.targets.select(patients.index[~aside]), training_set.targets.select(patients.index[aside])


def _provenance(name: str, cohort: Cohort, recipe: KneeRecipe, cases: pd.DataFrame, targets: Targets) -> Provenance:
    taught = cases[cases["study"].isin(targets.value.index)]
    uses = [Exposure.to(recognisable(taught, cohort.studies), "training", cohort.data.name, targets.provenance.name)]
    if recipe.train.inner_share:
        uses.append(replace(uses[0], how="epoch choice"))
    if len(boxed := taught[taught["study"].isin(cohort.boxes["study"])]):
        uses.append(Exposure.to(boxed, "training", cohort.data.name, "boxes"))
    if recipe.model.encoder != "small":
        uses.append(Exposure("pretraining", Path(recipe.model.encoder).name, "outside"))
    return Provenance(name, tuple(uses), parents=(targets.provenance,))


# %%
#| exporti
class Fit(NamedTuple):
    """A trained model, its losses by epoch, and those of the inner split if one chose the epoch.

    `offsets` are the training-only site offsets of every study, if the recipe has any.
    """

    predictor: Predictor
    history: pd.DataFrame
    inner_history: pd.DataFrame | None = None
    offsets: pd.DataFrame | None = None


# %%
#| exporti
def _fit(fold: Fold, targets: Targets, start: Start) -> Fit:
    """One stage: a model trained on these targets, from this start."""
    cohort, recipe, checkpoints = fold.cohort, fold.recipe, fold.checkpoints
    training_set, settings = _training_set(cohort, recipe, targets), recipe.train
    inner_history, terms, hashes = None, nn.ModuleDict(), list[str]()

    def build_terms(taught: TrainingSet) -> nn.ModuleDict:
        terms.update(dict(loss_terms(recipe, taught).items()))
        return terms

    def started(plan: ModelConfig) -> KneeModel:
        hashes.append(weights_hash(network := start(plan)))
        return network

    run = partial(train, build_terms=build_terms, seed=recipe.seed, device=pick_device(fold.device), start=started)
    if settings.inner_share:
        rest, aside = (
            _training_set(cohort, recipe, part)
            for part in _inner_split(training_set, settings.inner_share, recipe.seed)
        )
        state = checkpoints and checkpoints / "inner.safetensors"
        _, inner_history = run(rest, settings=settings, state_file=state, watch=partial(_inner_loss, aside))
        best = int(inner_history["inner loss"].argmin()) + 1
        settings = replace(settings, epochs=best, horizon=settings.horizon or settings.epochs)
    network, history = run(
        training_set, settings=settings, state_file=checkpoints and checkpoints / "state.safetensors"
    )
    provenance = _provenance(fold.name, cohort, recipe, fold.cases, targets)
    provenance = replace(provenance, parents=(*provenance.parents, *start.parents))
    offsets = next((term.offsets(cohort.studies) for term in terms.values() if isinstance(term, SiteLoss)), None)
    return Fit(Predictor(network, provenance, hashes[-1]), history, inner_history, offsets)


# %% [markdown]
# A recipe may put other [stages](21_stages.ipynb) around that one: outside studies, a borrowed start, teachers, and a soup. With none of
# them set, each line below passes its input through.


# %%
#| exporti
def fit_model(
    cohort: Cohort,
    recipe: KneeRecipe,
    cases: pd.DataFrame,
    *,
    name: str = "model",
    checkpoints: Path | None = None,
    device: str | None = None,
) -> Fit:
    """Train on `cases`, some rows of a split. With a folder for `checkpoints`, an interrupted fit resumes."""
    recipe = fitted_recipe(recipe, cohort.data)
    fold = Fold(cohort, recipe, cases.drop(columns="fold", errors="ignore"), name, checkpoints, device)
    fold, targets = with_outside(fold, _targets(cohort, recipe, fold.cases))
    plan = _training_set(fold.cohort, recipe, targets).plan
    start = starting_point(fold, plan)
    others = ingredients(fold, start, plan)
    fold, targets = distilled(fold, targets, start, lambda *stage: _fit(*stage).predictor)
    fits = [_fit(stage, targets, start) for stage in soup_stages(fold)]
    return fits[0]._replace(predictor=soup_of(fold, start, [*(fit.predictor for fit in fits), *others]))


# %% [markdown]
# ## Out of fold
#
# Each fold's model predicts its own held-out studies, and the pieces are joined with the record of which model made which.
# `cross_validate` does that in this process and stores nothing, which suits ablations. `cellmri knee oof` does the same with a
# notebook for each fold, and keeps everything.


# %%
#| exporti
def held_out_logits(predictor: Predictor, cohort: Cohort, split: pd.DataFrame, fold: int) -> pd.DataFrame:
    studies = split["study"][split["fold"] == fold]
    return predictor.network.logits(StoredViews(cohort.studies["digest"][studies].to_dict()))


def joined(
    split: pd.DataFrame,
    unit: str,
    folds: Mapping[int, tuple[Provenance, pd.DataFrame]],
    name: str,
    cohort: Cohort | None = None,
) -> Predictions:
    """Probabilities from each fold's provenance and logits."""
    check_coverage(split, {fold: logits.index for fold, (_, logits) in folds.items()})
    cases = recognisable(split, cohort.studies) if cohort else split
    origin = Origin.of(unit, [(provenance, cases[cases["fold"] == fold]) for fold, (provenance, _) in folds.items()])
    logits = pd.concat([logits for _, logits in folds.values()]).loc[split["study"]]
    return Predictions(expit(logits).rename_axis("study"), name, origin)


# %%
#| export
def cross_validate(cohort: Cohort, recipe: KneeRecipe, split: pd.DataFrame, *, unit: str = "patient") -> Predictions:
    """Out-of-fold probabilities for every study of a split, graded by `unit`."""
    folds = {}
    for fold in sorted(set(split["fold"])):
        predictor = fit_model(cohort, seeded(recipe, fold), split[split["fold"] != fold], name=f"fold {fold}").predictor
        folds[fold] = predictor.provenance, held_out_logits(predictor, cohort, split, fold)
    return joined(split, unit, folds, "out of fold", cohort)


# %% [markdown]
# A few **simulated** studies and three epochs teach nothing, but show the bookkeeping: the epoch is the inner split's best, and the
# model is sealed from the other fold and not from its own.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.provenance import grade
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
recipe = knee_recipe("knee-quick", overrides=["knee-quick.train.epochs=3", "knee-quick.train.inner_share=0.3"])
cohort = gather_cohort(write_phantom(Path(scratch.name) / "data", 8, test_studies=0, experts=0, pixels=32), recipe)
split = split_cohort(cohort, 2)
training, held_out = split[split["fold"] != 0], split[split["fold"] == 0]

fit = fit_model(cohort, recipe, training)
assert len(fit.history) == fit.inner_history["inner loss"].argmin() + 1
assert [grade(fit.predictor.provenance, cases, "patient").level for cases in (held_out, training)] == ["sealed", "seen"]
fit.inner_history.round(3)
