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

import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.runs import open_run
from cellmri.base.tables import write_table
from cellmri.evidence.folds import read_folds
from cellmri.evidence.predictions import Predictions, read_predictions, write_predictions
from cellmri.evidence.reference import write_reference
from cellmri.knee.cohorts import Cohort, load_cohort
from cellmri.knee.fitting import Fit, fit_model, held_out_logits, joined
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.network import Predictor
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.supervision import held_out_targets

# %% [markdown]
# A model's manifest is written last, so a folder that has one is whole. The optimiser's state is several times the size of the weights,
# and is deleted once they are safe.
#
# A fold stores its held-out logits beside its model, so gathering the folds predicts nothing again, and folds can be trained on different machines.
# `out_of_fold` joins them with each model's provenance, which is where the run's grade comes from. It returns what it reads back from `oof/`, so the
# report and a later `cellmri compare` see the same numbers. A finished run is never written to.


# %%
#| export
class KneeRun:
    """The folder that `cellmri knee oof` fills. Wherever a fold is asked for, None means the final model."""

    def __init__(self, path: str | Path) -> None:
        self.run = open_run(path, "knee")
        self.path = self.run.path

    @cached_property
    def recipe(self) -> KneeRecipe:
        return self.run.settings(KneeRecipe())

    @cached_property
    def cohort(self) -> Cohort:
        return load_cohort(self.path / "cohort", Path(self.run.data))

    @cached_property
    def split(self) -> pd.DataFrame:
        return read_folds(self.path / "folds.csv")

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.split["fold"]))

    def _step(self, fold: int | None) -> Path:
        return self.path / ("final" if fold is None else f"fold_{fold}")

    def model_folder(self, fold: int | None) -> Path:
        if not self.has_model(fold):
            raise InputError(
                f"{self._step(fold)} holds no trained model. Run the same `knee oof` command to finish it."
            )
        return max(self._step(fold).glob("ep_*/manifest.json")).parent

    def has_model(self, fold: int | None) -> bool:
        return any(self._step(fold).glob("ep_*/manifest.json"))

    def predictor(self, fold: int | None, device: str = "cpu") -> Predictor:
        return Predictor.load(self.model_folder(fold), device)

    def fit(self, fold: int | None) -> Fit:
        """Train one fold, from where it last stopped, and store its model and its held-out logits."""
        if self.run.finished and self.has_model(fold):
            raise InputError(f"{self.path} is finished, and a finished run does not change. Start another with --out.")
        step, training = self._step(fold), self.split[self.split["fold"] != fold]
        name = f"{self.path.name}/{step.name}"
        fit = fit_model(self.cohort, self.recipe, training, name=name, checkpoints=step / "checkpoints")
        folder = step / f"ep_{len(fit.history):04d}"
        write_table(fit.history, folder / "history.csv")
        if fold is not None:
            logits = held_out_logits(fit.predictor, self.cohort, self.split, fold)
            write_table(logits.rename_axis("study").reset_index(), folder / "logits.csv")
            if fit.offsets is not None:
                write_table(fit.offsets.loc[logits.index].rename_axis("study").reset_index(), folder / "offsets.csv")
        fit.predictor.save(folder)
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

    def out_of_fold(self) -> Predictions:
        """Every study's prediction by the model that did not train on it. An unfinished run stores them in `oof/`."""
        if not self.run.finished:
            folds = {fold: (self.predictor(fold).provenance, self.logits(fold)) for fold in self.folds}
            predictions = joined(self.split, self.run.identity["unit"], folds, self.path.name)
            write_predictions(predictions, self.path / "oof" / "predictions.csv")
            write_table(self.cohort.metadata.reset_index(), self.path / "oof" / "metadata.csv")
            for name, reference in self.cohort.references.items():
                write_reference(reference, self.path / "oof" / f"{name}.csv")
        stored = read_predictions(self.path)
        return Predictions(stored.values, self.path.name, stored.origin)


# %%
from tempfile import TemporaryDirectory

import pytest

with TemporaryDirectory() as folder, pytest.raises(InputError, match="is not a run folder"):
    KneeRun(folder)
