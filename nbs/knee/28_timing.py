# %% [markdown]
# # What a prediction costs
#
# A network's operations are a small part of a prediction. Headers are read, pixels decoded, views cut and copied to the device, and on real studies
# the decoding is often the slowest. A faster backbone then gains nothing. So we time every stage on a few studies, from their files and with no cache.

# %%
#| default_exp knee.timing

# %%
#| exporti
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from cellmri.base.errors import InputError
from cellmri.base.training import mixed_precision, pick_device
from cellmri.knee.dicom import Study, read_studies
from cellmri.knee.model.network import KneeModel
from cellmri.knee.model.tokens import Batch
from cellmri.knee.prediction import images_of
from cellmri.knee.preprocess.views import choose_stacks, study_views
from cellmri.knee.runs import KneeRun

_PREPARING, _MODELLING = ["headers", "decoding", "views"], ["transfer", "locator", "encoder", "heads"]

# %% [markdown]
# ## The forecast
#
# Take $N$ studies that each need $t_C$ seconds of preparation and $t_G$ in the model, with $W_C$ and $W_G$ workers for the two. If preparing overlaps
# with predicting, the slower stream sets the pace:
#
# $$T \approx T_\text{startup} + \max\!\Big(\frac{N t_C}{W_C}, \frac{N t_G}{W_G}\Big) + T_\text{tail}.$$
#
# The tail is the last study on its way through both, which we take to be the slowest one seen. With no overlap the two streams add. `knee predict`
# checks every study before it predicts any, so the sum is its figure, and the maximum is the best that overlapping could do. Both assume studies like
# the sample, and workers that do not slow each other. Neither proves that a run will fit.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Timing:
    """Wall seconds to load the models, and `stages`: those of each stage for each sampled study."""

    startup_s: float
    stages: pd.DataFrame

    def forecast(self, studies: int, *, cpu_workers: int = 1, gpu_workers: int = 1) -> "pd.Series[float]":
        """Seconds for a cohort: of `preparing` and `modelling`, and in all, `overlapped` or `in turn`."""
        if min(studies, cpu_workers, gpu_workers) < 1:
            raise InputError("A forecast needs at least one study, and one worker of each kind.")
        mean, fixed = self.stages.mean(), self.startup_s + self.stages.sum(axis=1).max()
        preparing = studies * mean[_PREPARING].sum() / cpu_workers
        modelling = studies * mean[_MODELLING].sum() / gpu_workers
        totals = {"overlapped": fixed + max(preparing, modelling), "in turn": fixed + preparing + modelling}
        return pd.Series({"preparing": preparing, "modelling": modelling, **totals}, name="seconds")

    def __str__(self) -> str:
        table = pd.DataFrame({"mean": self.stages.mean(), "slowest": self.stages.max()}).round(4)
        return f"Startup: {self.startup_s:.2f} s. Wall seconds a study (n = {len(self.stages)}):\n{table}"


# %% [markdown]
# ## Stages
#
# The views of a study are cut twice. The second time its slices are already decoded, and the difference is the decoding. Inside the model, hooks time
# the encoder and the locator, and the rest is the heads. A GPU is waited for at every reading of the clock.


# %%
#| exporti
class _Clock:
    """Adds up the seconds spent in each stage."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.seconds = device, defaultdict[str, float](float)

    def tick(self, stage: str, sign: int) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds[stage] += sign * time.perf_counter()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        self.tick(stage, -1)
        yield
        self.tick(stage, 1)

    @contextmanager
    def watching(self, stage: str, module: nn.Module) -> Iterator[None]:
        with (
            module.register_forward_pre_hook(lambda *_: self.tick(stage, -1)),
            module.register_forward_hook(lambda *_: self.tick(stage, 1)),
        ):
            yield


@torch.inference_mode()
def _time_study(study: Study, networks: Sequence[KneeModel], device: torch.device) -> dict[str, float]:
    clock, study = _Clock(device), replace(study, stacks=tuple(replace(one, kept={}) for one in study.stacks))
    for stage in ("cold", "views"):
        with clock.timing(stage):
            views = study_views(study, networks[0].plan.views)
    assert views is not None
    for network in networks:
        locator = network.lenses["locator"] if "locator" in network.lenses else nn.Identity()
        with clock.timing("transfer"):
            batch = Batch.of({"": views}, device)
        with (
            clock.watching("encoder", network.encoder),
            clock.watching("locator", locator),
            clock.timing("model"),
            mixed_precision(device),
        ):
            network(batch)
    spent = clock.seconds
    spent["decoding"], spent["heads"] = (
        spent["cold"] - spent["views"],
        spent["model"] - spent["encoder"] - spent["locator"],
    )
    return {stage: max(spent[stage], 0) for stage in (*_PREPARING, *_MODELLING)}


def time_networks(folder: Path, networks: Sequence[KneeModel], sample: int, device: torch.device) -> Timing:
    started, studies = time.perf_counter(), read_studies(images_of(folder)).studies
    headers_s = (time.perf_counter() - started) / max(len(studies), 1)
    roles = networks[0].plan.views.roles
    usable = [study for study in studies if not study.unreadable and choose_stacks(study.stacks, roles)]
    if not usable or sample < 1:
        raise InputError(
            f"{folder} has no study that this model can be timed on. Check it with `cellmri knee inspect`."
        )
    chosen = [usable[k] for k in np.linspace(0, len(usable) - 1, min(sample, len(usable))).round().astype(int)]
    first, *rows = (_time_study(study, networks, device) for study in (chosen[0], *chosen))
    warm_up_s = max(sum(first.values()) - sum(rows[0].values()), 0)
    return Timing(warm_up_s, pd.DataFrame(rows, [study.id for study in chosen]).assign(headers=headers_s))


# %%
#| exporti
def time_prediction(
    folder: str | Path, model: str | Path, *, sample: int = 8, ensemble: bool = False, device: str | None = None
) -> Timing:
    """Time the models that `knee predict` would use, on `sample` studies spread over a folder."""
    started, run, place = time.perf_counter(), KneeRun(model), pick_device(device)
    folds: list[int | None] = [*run.folds] if ensemble or not run.has_model(None) else [None]
    networks = [run.predictor(fold, str(place)).network for fold in folds]
    loading_s = time.perf_counter() - started
    timing = time_networks(Path(folder), networks, sample, place)
    return replace(timing, startup_s=timing.startup_s + loading_s)


# %% [markdown]
# An **invented** example: 0.9 s of preparation and 0.25 s of model a study, for 1,300 studies on one GPU. The first three further workers help a great
# deal. After that, overlapped, the model sets the pace and more of them buy nothing.

# %%
from cellmri.base.figures import figure

timing = Timing(20, pd.DataFrame([[0.2, 0.5, 0.2, 0.01, 0, 0.2, 0.04]], columns=[*_PREPARING, *_MODELLING]))
forecasts = pd.DataFrame({workers: timing.forecast(1300, cpu_workers=workers) for workers in range(1, 9)}).T
assert np.isclose(forecasts["overlapped"][1], 20 + 1300 * 0.9 + 1.15)
assert forecasts["overlapped"][4] == forecasts["overlapped"][8] < forecasts["in turn"][8]

with figure(size=(5, 2.8)) as (drawn, axes):
    for total in ("in turn", "overlapped"):
        axes.plot(forecasts[total] / 60, marker=".", label=total)
    axes.set(xlabel="workers that prepare studies", ylabel="minutes", ylim=0)
    axes.legend()
drawn
