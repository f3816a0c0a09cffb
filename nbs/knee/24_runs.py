# %% [markdown]
# # A knee run on disk
#
# | In the run folder | Holds |
# |---|---|
# | `cohort/`, `folds.csv` | the studies, their labels and their folds |
# | `fold_K/ep_NNNN/` | the model that stopped at epoch NNNN, its manifest, its losses, and its held-out `logits.csv` |
# | `final/ep_NNNN/` | the model trained on every fold |
# | `oof/` | `predictions.csv`; `truth.csv`, and `reported.csv` if the truth is the experts'; each with its sidecar; `metadata.csv` |
#
# The run notebooks call `KneeRun` and show what it returns, so the same calls reopen a run in JupyterLab.

# %%
#| default_exp knee.runs

# %%
#| exporti
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.runs import open_run
from cellmri.base.tables import write_table
from cellmri.evidence.predictions import Predictions, read_predictions, write_predictions
from cellmri.evidence.reference import write_reference
from cellmri.evidence.scores import score_predictions
from cellmri.knee.cohorts import Cohort, load_cohort
from cellmri.knee.fitting import Fit, fit_model, held_out_logits, joined
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.network import Predictor, load_provenance
from cellmri.knee.recipes import KneeRecipe, seeded
from cellmri.knee.supervision import held_out_targets

# %% [markdown]
# A model's manifest is written last, so a folder that has one is whole. The optimiser's state is several times the size of the weights,
# and is deleted once they are safe.
#
# A fold stores its held-out logits beside its model, so gathering the folds predicts nothing again, and folds can be trained on different machines.
# `gather` joins them with each model's provenance, which is where the run's grade comes from. `out_of_fold` returns what it reads back from `oof/`, so the
# report and a later `cellmri compare` see the same numbers. A finished run is never written to.


# %%
#| exporti
class KneeRun:
    """The folder that `cellmri knee oof` fills. Wherever a fold is asked for, None means the final model."""

    def __init__(self, path: str | Path) -> None:
        self.run = open_run(path, "knee")
        self.path, self._gathered = self.run.path, False

    @cached_property
    def recipe(self) -> KneeRecipe:
        return self.run.settings(KneeRecipe(seed_each_fold=False))  # As it was in a run that does not state it.

    @cached_property
    def cohort(self) -> Cohort:
        return load_cohort(self.path / "cohort", Path(self.run.data))

    @property
    def split(self) -> pd.DataFrame:
        return self.run.split

    @property
    def folds(self) -> list[int]:
        return self.run.folds

    @cached_property
    def scores(self) -> list[Any]:
        """The held-out AUCs on each reference: the experts' and the reports', which need not agree."""
        return [score_predictions(self.out_of_fold(), reference) for reference in self.cohort.references.values()]

    def to_frame(self) -> pd.DataFrame:
        """A row for each reference and finding."""
        return pd.concat([scores.to_frame() for scores in self.scores], ignore_index=True)

    def __repr__(self) -> str:
        if not self.run.finished:
            done = ", ".join(f"Fold {fold} is done" for fold in self.folds if self.has_model(fold)) or "No fold is done"
            return f"{self.cohort}\n{done}. The report is written when every fold is."
        return "\n\n".join([str(self.cohort), *map(str, self.scores), f"Report: {self.path / 'report.html'}"])

    def model_folder(self, fold: int | None) -> Path:
        if not self.has_model(fold):
            raise InputError(
                f"{self.run.step(fold).folder} holds no trained model. Run the same `knee oof` command to finish it."
            )
        return max(self.run.step(fold).folder.glob("ep_*/manifest.json")).parent

    def has_model(self, fold: int | None) -> bool:
        return any(self.run.step(fold).folder.glob("ep_*/manifest.json"))

    def predictor(self, fold: int | None, device: str = "cpu") -> Predictor:
        return Predictor.load(self.model_folder(fold), device)

    def fit(self, fold: int | None) -> Fit:
        """Train one fold, from where it last stopped, and store its model and its held-out logits."""
        self.run.require_open()
        step, training = self.run.step(fold).folder, self.split[self.split["fold"] != fold]
        name = f"{self.path.name}/{step.name}"
        fit = fit_model(self.cohort, seeded(self.recipe, fold), training, name=name, checkpoints=step / "checkpoints")
        folder = step / f"ep_{len(fit.history):04d}"
        write_table(fit.history, folder / "history.csv")
        if fold is not None:
            logits = held_out_logits(fit.predictor, self.cohort, self.split, fold)
            write_table(logits.rename_axis("study").reset_index(), folder / "logits.csv")
            if fit.offsets is not None:
                write_table(fit.offsets.loc[logits.index].rename_axis("study").reset_index(), folder / "offsets.csv")
        fit.predictor.save(folder)
        self._gathered = False
        shutil.rmtree(step / "checkpoints")
        return fit

    def logits(self, fold: int) -> pd.DataFrame:
        """What a fold's model gave its held-out studies."""
        return read_predictions(self.model_folder(fold) / "logits.csv").values

    def offsets(self) -> pd.DataFrame | None:
        """The site offsets that each study's own fold would have added to its logits in training, if the recipe has any."""
        files = [self.model_folder(fold) / "offsets.csv" for fold in self.folds]
        return pd.concat(read_predictions(file).values for file in files) if files[0].exists() else None

    def held_out_targets(self) -> Targets:
        """Every study's targets as the other folds' experts would calibrate them."""
        return held_out_targets(self.cohort.weak.targets, self.cohort.expert, self.split, self.recipe.targets)

    def gather(self) -> None:
        """Join the folds into `oof/`."""
        self.run.require_open()
        folds = {fold: (load_provenance(self.model_folder(fold)), self.logits(fold)) for fold in self.folds}
        predictions = joined(self.split, self.run.identity["unit"], folds, self.path.name, self.cohort)
        write_predictions(predictions, self.path / "oof" / "predictions.csv")
        write_table(self.cohort.metadata.reset_index(), self.path / "oof" / "metadata.csv")
        for name, reference in self.cohort.references.items():
            write_reference(reference, self.path / "oof" / f"{name}.csv")

    def out_of_fold(self) -> Predictions:
        """Every study's prediction by the model that did not train on it."""
        if not (self._gathered or self.run.finished):
            self.gather()
            self._gathered = True
        stored = read_predictions(self.path)
        return Predictions(stored.values, self.path.name, stored.origin)


# %% [markdown]
# A run of two folds, on a few **simulated** studies, filled by hand as the run notebooks would fill it.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.base.runs import claim_run
from cellmri.base.settings import settings_text
from cellmri.knee.cohorts import gather_cohort, save_cohort, split_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

folder = Path((scratch := TemporaryDirectory()).name)
os.environ["CELLMRI_CACHE"] = str(folder / "cache")
recipe = knee_recipe("knee-quick", overrides=["knee-quick.train.epochs=1"])
cohort = gather_cohort(write_phantom(folder / "data", 4, test_studies=0, experts=0, pixels=32), recipe)
with claim_run(folder / "run", "knee", "mine", settings_text(recipe, "knee", "mine"), cohort.data, {"unit": "patient"}):
    save_cohort(cohort, folder / "run" / "cohort")
    write_table(split_cohort(cohort, 2), folder / "run" / "folds.csv")
    run = KneeRun(folder / "run")
    for fold in run.folds:
        run.fit(fold)
    assert run.out_of_fold().grade.level == "sealed"
sorted(path.relative_to(run.path).as_posix() for path in run.path.glob("fold_0/*/*"))
