# %% [markdown]
# # What a run will do, and what it will cost
#
# A run on real scans takes minutes or hours, and a wrong recipe would take weeks. So before any training we say what the model will be shown, and forecast
# the time, memory and disk. The forecast is no formula of operations: a few real steps are timed on this machine, and scaled to the run. Its
# [accuracy](../benchmarks/knee_full_size.ipynb) is measured on full-size studies.

# %%
#| default_exp knee.forecast

# %%
#| exporti
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from torch import nn
from torch.optim.adamw import adamw

from cellmri.base.errors import InputError
from cellmri.base.files import cache_folder
from cellmri.base.progress import duration
from cellmri.base.training import follower, mixed_precision, torch_threads, twin
from cellmri.knee.cohorts import Cohort
from cellmri.knee.fitting import first_training_set
from cellmri.knee.model.augment import augmented, thinned
from cellmri.knee.model.encoders import SplitEncoder
from cellmri.knee.model.features import FeatureCache
from cellmri.knee.model.network import KneeModel
from cellmri.knee.model.tokens import Batch
from cellmri.knee.preprocess.auto import describe_views
from cellmri.knee.recipes import KneeRecipe
from cellmri.knee.train.initialisation import Start
from cellmri.knee.train.loop import activation_bytes, batch_size, chunk_size, windows_shown

_KERNEL_S, _MODEL_S = 8, 1  # to start the kernels and write the report; to build and save one model
_KERNEL_BYTES = 7e8  # its libraries, and the features that it holds


# %%
#| exporti
@dataclass(frozen=True)
class Forecast:
    """What will be trained, in words, and its cost. `features` is the cache to fill first, if the folds can share one."""

    about: dict[str, str]
    features_s: float
    training_s: float
    memory_bytes: float
    cache_bytes: float
    run_bytes: float
    features: FeatureCache | None

    @property
    def seconds(self) -> float:
        return self.features_s + self.training_s

    def __repr__(self) -> str:
        once = f", of which {duration(self.features_s)} for frozen features that later runs reuse" * (
            self.features_s >= 1
        )
        cost = {
            "Time": f"about {duration(self.seconds)}{once}",
            "Memory": f"about {self.memory_bytes / 1e9:.1f} GB",
            "Disk": f"{self.run_bytes / 1e9:.2f} GB in the run, and {self.cache_bytes / 1e9:.2f} GB more in the cache",
        }
        return "\n".join(f"{name + ':':9}{text}" for name, text in (self.about | cost).items())

    def require_room(self, out: Path) -> None:
        places = {"--out": (out.absolute(), self.run_bytes), "CELLMRI_CACHE": (cache_folder(), self.cache_bytes)}
        for name, (folder, needed) in places.items():
            if needed > (free := shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free):
                raise InputError(
                    f"{folder} has {free / 1e9:.1f} GB free, and this run needs {needed / 1e9:.1f} GB there. "
                    f"Make room, or point {name} at a larger disk."
                )


# %% [markdown]
# ## Timing a step
#
# Three things take time: the frozen blocks, once for each version of a window; the pass forward and back through the rest, for each window of each step;
# and the update of the weights, once a step. On a processor we time no more pixels than 24 windows of 224 have, so that even a recipe that would take
# weeks says so within a minute.


# %%
#| exporti
def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """The mean over the turns that fit a fifth of a second, after one to warm up."""
    ends: list[float] = []
    while len(ends) < 2 or ends[-1] - ends[0] < 0.2:
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        ends.append(time.perf_counter())
    return float(np.diff(ends).mean())


def _update(model: KneeModel) -> Callable[[], None]:
    """An update that moves nothing. It uses AdamW's function, since the class takes a second to import torch's compiler."""
    weights, follow = [one for one in model.parameters() if one.grad is not None], follower(twin(model), model)
    gradients, means, squares = ([torch.zeros_like(one) for one in weights] for _ in range(3))
    steps = [one.new_zeros(()) for one in weights]
    rest: dict[str, Any] = {"lr": 0, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}

    @torch.no_grad()
    def update() -> None:
        nn.utils.clip_grad_norm_(weights, 1.0)
        adamw([*weights], gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False, **rest)
        follow(0.1)

    return update


def _timed(model: KneeModel, batch: Batch, recipe: KneeRecipe, cache: FeatureCache | None) -> tuple[float, ...]:
    """Seconds a window for the frozen blocks and for the rest, seconds an update, and the bytes of a window's features."""
    device, rng, windows = batch.mask.device, np.random.default_rng(0), len(batch.pixels)
    frozen_s, shown, augment = 0.0, batch, replace(recipe.train.augment, keep=1)
    if cache:  # The rest costs the same whatever the features are, so one window's stand for all.
        few = batch.pixels[: 4 if device.type == "cpu" else None]
        with torch_threads(1):
            frozen_s = _seconds(lambda: cache.encoder.lower(few), device) / len(few) if cache.missing() else 0.0
        shown = replace(batch, features=torch.cat([cache.encoder.lower(few[:1])] * windows), pixels=few[:0])

    def forward_and_back() -> None:
        with mixed_precision(device):
            logits = model.train()(shown if cache else augmented(shown, augment, rng)).logits
        torch.autograd.backward(logits.square().mean())

    pass_s = _seconds(forward_and_back, device)
    return frozen_s, pass_s / windows, _seconds(_update(model), device), shown.features.nbytes / windows


def _epochs(recipe: KneeRecipe) -> int:
    """Over all the stages of one fit. A self-supervised step is two passes."""
    distil = recipe.distil
    teachers = distil.rounds - (distil.teacher != "self") if distil.teacher and distil.control != "smoothing" else 0
    fits = (recipe.soup.fits + teachers) * (2 if recipe.train.inner_share else 1)
    return fits * recipe.train.epochs + 2 * recipe.start.self_supervised_epochs


# %% [markdown]
# ## Scaling up
#
# The work is timed as it will be done: the frozen blocks on one core, of which each takes a study, and a step on one worker's share of the cores, or on its
# GPU. Each worker adds its memory.


# %%
#| exporti
def forecast_run(
    cohort: Cohort,
    recipe: KneeRecipe,
    split: pd.DataFrame,
    folds: Sequence[int | None],
    device: torch.device,
    workers: int = 1,
) -> Forecast:
    """For training the models of these folds, where None is the final one."""
    first = first_training_set(cohort, recipe, split)
    model, size = Start(recipe.seed)(first.plan).to(device), batch_size(first, recipe.train)
    shown, cache = windows_shown(first, recipe.train), model.feature_cache(cohort.views, recipe.train.augment)
    windows, step_windows = float(np.mean(shown)) / recipe.train.augment.keep, size * max(shown)
    model.chunk = chunk_size(model, step_windows * (workers if device.type == "cpu" else 1))
    batch = Batch.of({study: first.views[study] for study in first.studies.index[:size]}, device)
    timed = min(step_windows, 24 * (224 / recipe.views.pixels) ** 2) if device.type == "cpu" else step_windows
    batch = thinned(batch, min(1, timed / len(batch.pixels)), np.random.default_rng(0))
    with torch_threads(max(1, torch.get_num_threads() // workers)) as cores:
        frozen_s, pass_s, update_s, feature_bytes = _timed(model, batch, recipe, cache)
    encoders, trainers = (cores, min(workers, cores)) if device.type == "cpu" else (1, workers)

    taught = len(first.studies) / (split["fold"] != split["fold"].min()).sum()
    studies = [taught * (split["fold"] != fold).sum() for fold in folds]
    epoch_s = sum(count * np.mean(shown) * pass_s + math.ceil(count / size) * update_s for count in studies)
    predicting_s = split["fold"].isin(folds).sum() * windows * pass_s / 3
    training_s = (_epochs(recipe) * epoch_s + predicting_s) / trainers
    to_encode = windows * len(cache.missing()) if cache else 0
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    learning = sum(tensor.nbytes for tensor in model.parameters() if tensor.requires_grad)
    activations = (model.chunk or step_windows) * activation_bytes(model) * (device.type == "cpu")
    process = psutil.Process().memory_info().rss
    return Forecast(
        _about(cohort, recipe, model, device, size, windows),
        features_s=to_encode * frozen_s / encoders,
        training_s=training_s + _KERNEL_S + _MODEL_S * len(folds) / workers,
        memory_bytes=process + workers * (_KERNEL_BYTES + 3 * weights + 4 * learning + 1.5 * activations),
        cache_bytes=to_encode * feature_bytes,
        run_bytes=(len(folds) + workers) * weights + 4 * workers * learning,
        features=None if recipe.start.run else cache,
    )


def _about(
    cohort: Cohort, recipe: KneeRecipe, model: KneeModel, device: torch.device, size: int, windows: float
) -> dict[str, str]:
    tuned = "trained from nothing" if recipe.model.encoder == "small" else "all of it tuned"
    tuned = model.encoder.about if isinstance(model.encoder, SplitEncoder) else tuned
    chunk = f", encoded {model.chunk} windows at a time" if model.chunk else ""
    return {
        "Encoder": f"{recipe.model.encoder}, {tuned}",
        "Device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"cpu (cores: {torch.get_num_threads()})",
        "Views": describe_views(recipe.views),
        "Roles": ", ".join(recipe.views.roles),
        "Slices": f"{cohort.studies['share_used'].mean():.0%} are used, and windows a study average {windows:.0f}",
        "Steps": f"{recipe.train.epochs} epochs, {size} studies a step{chunk}",
    }


# %% [markdown]
# The forecast for two folds and a final model on a few **simulated** studies. Ten times the epochs need no more disk.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
recipe = knee_recipe("knee-quick")
cohort = gather_cohort(write_phantom(Path(scratch.name) / "data", 6, test_studies=0, experts=0, pixels=32), recipe)
split, longer = split_cohort(cohort, 2), replace(recipe, train=replace(recipe.train, epochs=200))
short, long = (forecast_run(cohort, one, split, [None, 0, 1], torch.device("cpu")) for one in (recipe, longer))
assert short.run_bytes == long.run_bytes and short.about["Views"].startswith("4.12 mm a pixel")
short
