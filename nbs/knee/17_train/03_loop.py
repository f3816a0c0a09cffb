# %% [markdown]
# # Training
#
# One loop trains every knee model. It draws a batch, augments it, runs the model, adds up the loss terms and takes a step. What
# makes a result repeatable lies around that: the schedule, the averaging of weights, and being able to stop anywhere.

# %%
#| default_exp knee.train.loop

# %%
#| exporti
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import psutil
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from cellmri.base.errors import InputError
from cellmri.base.training import TrainingState, follower, mixed_precision, move_toward, twin
from cellmri.base.workers import progress, read_ahead
from cellmri.knee.model.augment import AugmentSettings, augmented, thinned
from cellmri.knee.model.features import FeatureCache
from cellmri.knee.model.network import KneeModel, ModelConfig, Standardise
from cellmri.knee.model.tokens import Batch
from cellmri.knee.train.losses import TrainingSet

Epochs = Annotated[int, BeforeValidator(lambda given: 0 if given == "auto" else given), Field(ge=0)]


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How long and how fast to train, and on which loss terms."""

    epochs: Epochs = 20  # where training stops; `auto` chooses by the number of studies
    horizon: Annotated[int, Field(ge=1)] | None = None  # where the schedule would end; by default, at `epochs`
    batch: Annotated[int, Field(ge=1)] | None = 4  # studies; `auto` chooses by how many windows a study has
    rate: Annotated[float, Field(gt=0)] = 1e-3
    encoder_rate: Annotated[float, Field(ge=0)] = 5e-5
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.999  # decay at each step
    average_last: Annotated[int, Field(ge=1)] = 5  # epochs whose moving averages are averaged
    inner_share: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # of the training groups, held back to choose the epoch
    losses: tuple[str, ...] = ("findings",)
    augment: AugmentSettings = AugmentSettings()

    def __post_init__(self) -> None:
        if self.epochs > (self.horizon or self.epochs):
            raise InputError(
                f"train.epochs is {self.epochs}, beyond train.horizon = {self.horizon}. Raise the horizon."
            )


# %% [markdown]
# ## What fits the memory
#
# A study may be one radiograph or seventy windows, so `train.batch = auto` takes as many studies as give about 64 windows a step, from two to eight, and fewer
# if an epoch would have under twenty steps. That
# depends on the data alone, and a run gives the same model on any machine. What depends on the machine is the *chunk*. We count the bytes that the backward
# pass keeps for one window, and if a step's windows would take over a third of the free memory, they go through the encoder a chunk at a time.


# %%
#| exporti
def windows_shown(training_set: TrainingSet, settings: TrainSettings) -> list[int]:
    """How many windows a step shows, for each of a few studies."""
    sample = training_set.studies.index[:: math.ceil(len(training_set.studies) / 16)]
    return [math.ceil(settings.augment.keep * len(training_set.views[study].role)) for study in sample]


def batch_size(training_set: TrainingSet, settings: TrainSettings) -> int:
    filling = round(64 / np.mean(windows_shown(training_set, settings)))
    return settings.batch or int(np.clip(min(filling, len(training_set.studies) // 20), 2, 8))


def activation_bytes(network: KneeModel) -> int:
    """What the backward pass keeps of one window's way through the encoder."""
    if not any(weights.requires_grad for weights in network.encoder.parameters()):
        return 0
    views, device, kept = network.plan.views, network.project.weight.device, dict[int, int]()

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network.encoder.eval()(torch.zeros(1, views.channel_count, views.pixels, views.pixels, device=device))
    return sum(kept.values()) - sum(
        kept.get(weights.untyped_storage().data_ptr(), 0) for weights in network.parameters()
    )


def chunk_size(network: KneeModel, windows: int) -> int | None:
    """None if a step of this many windows fits as it is."""
    device = network.project.weight.device
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    fitting = int(free / 3 / max(activation_bytes(network), 1))
    return network.plan.model.chunk or (None if windows <= fitting else int(np.clip(fitting, 1, 32)))


# %% [markdown]
# ## Batches
#
# A batch is either augmented afresh from the pixels, or taken from the [cached features](../16_model/09_features.ipynb), where each study goes through its
# versions in turn. The next batch is read while this one is in use, except for
# features on a processor, where handing them from thread to thread takes longer than reading them.


# %%
#| exporti
def batches(
    training_set: TrainingSet,
    chosen: Sequence[Sequence[str]],
    cache: FeatureCache | None,
    augment: AugmentSettings,
    epoch: int,
    rng: np.random.Generator,
    device: torch.device,
) -> Iterator[Batch]:
    if cache is None:
        for views in read_ahead(lambda studies: {study: training_set.views[study] for study in studies}, chosen):
            yield augmented(Batch.of(views, device), augment, rng)
    else:
        version = {study: (number + epoch) % cache.copies for number, study in enumerate(training_set.studies.index)}
        wanted = [{study: version[study] for study in studies} for studies in chosen]
        for batch in map(cache.batch, wanted) if device.type == "cpu" else read_ahead(cache.batch, wanted):
            yield thinned(batch, augment.keep, rng)


@torch.no_grad()
def _measure_features(network: KneeModel, training_set: TrainingSet, cache: FeatureCache | None) -> None:
    """On up to 64 training studies, unless the model started from one that has been measured."""
    if isinstance(network.standardise, Standardise) and not network.standardise.spread.any():
        sample, device = (
            training_set.studies.index[:: math.ceil(len(training_set.studies) / 64)],
            network.project.weight.device,
        )
        plain = (cache.batch({one: 0}) if cache else Batch.of({one: training_set.views[one]}, device) for one in sample)
        network.eval()
        network.standardise.measure(torch.cat([network.maps(network.inputs(batch)) for batch in plain]))


# %% [markdown]
# ## The horizon is not the last epoch
#
# The learning rate warms up over the first tenth of the *horizon*, and then falls along a cosine. Stopping at epoch 19 of a 30-epoch
# horizon is a different experiment from a 19-epoch schedule, because every step is taken at another rate, so the two are separate
# settings.


# %%
#| exporti
def _rate_share(done: float) -> float:
    """The share of the peak learning rate, when this share of the horizon is done."""
    return done / 0.1 if done < 0.1 else (1 + math.cos(math.pi * (done - 0.1) / 0.9)) / 2


# %%
from cellmri.base.figures import figure

epochs = np.linspace(0, 19, 200)
with figure(size=(5.5, 2.6)) as (drawn, axes):
    for horizon in (19, 30):
        axes.plot(epochs, [_rate_share(epoch / horizon) for epoch in epochs], label=f"horizon {horizon}")
    axes.set(xlabel="epoch", ylabel="share of the peak rate")
    axes.legend()
assert _rate_share(1) == 0 and _rate_share(19 / 30) > 0.35
drawn

# %% [markdown]
# ## Two averages
#
# A run that stops early ends on noisy weights. So we keep an exponential moving average, $\bar\theta \leftarrow d\,\bar\theta + (1 - d)\,\theta$,
# whose decay is capped at $(1 + t) / (10 + t)$ so that the random start is soon forgotten. The model that is kept is the plain
# mean of that average at the ends of the last few epochs.
#
# ## The loop
#
# The loop is given the training studies and nothing else. It can be asked to `watch` something after each epoch, which is how an
# epoch is chosen on an inner split; it has no argument through which the fold being scored could reach it. Its [state](../../base/14_training.ipynb) is
# saved after each epoch, and each epoch seeds its own random numbers.


# %%
#| exporti
def train(
    training_set: TrainingSet,
    build_terms: Callable[[TrainingSet], nn.ModuleDict],
    settings: TrainSettings,
    *,
    seed: int,
    state_file: Path | None,
    device: torch.device,
    start: Callable[[ModelConfig], KneeModel] = KneeModel,
    watch: Callable[[KneeModel], Mapping[str, float]] = lambda network: {},
    cached: bool = True,
) -> tuple[KneeModel, pd.DataFrame]:
    """The averaged model, and a row of mean losses for each epoch. Resumes from `state_file` if that exists.

    A loss term that needs the pixels must turn `cached` off.
    """
    torch.manual_seed(seed)
    network, terms = start(training_set.plan).to(device), build_terms(training_set)
    if cache := network.feature_cache(training_set.views, settings.augment) if cached else None:
        cache.fill()
    _measure_features(network, training_set, cache)
    studies, size = training_set.studies.index.to_numpy(), batch_size(training_set, settings)
    steps, network.chunk = (
        math.ceil(len(studies) / size),
        chunk_size(network, size * max(windows_shown(training_set, settings))),
    )
    ema, late = twin(network), twin(network)
    modules = nn.ModuleDict({"chain": network, "ema": ema, "late": late, "losses": terms}).to(device)
    head = [weights for name, weights in network.named_parameters() if not name.startswith("encoder.")]
    state = TrainingState(modules, [network.encoder.parameters(), [*head, *terms.parameters()]], settings.weight_decay)
    state.resume(state_file)
    follow = follower(ema, network)

    for epoch in progress(range(len(state.history), settings.epochs), "Epochs"):
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(rng.integers(2**31))
        network.train()
        totals = torch.zeros(len(terms), device=device)
        chosen = [part.tolist() for part in np.array_split(rng.permutation(studies), steps)]
        drawn = batches(training_set, chosen, cache, settings.augment, epoch, rng, device)
        for step, batch in enumerate(progress(drawn, f"Epoch {epoch + 1}", steps), start=epoch * steps):
            with mixed_precision(device):
                output = network(batch)
                losses = torch.stack([term(output, batch) for term in terms.values()])
            share = _rate_share((step + 0.5) / (steps * (settings.horizon or settings.epochs)))
            state.step(losses.sum(), (share * settings.encoder_rate, share * settings.rate))
            follow(1 - min(settings.ema, (1 + step) / (10 + step)))
            totals += losses.detach() / steps
        if not totals.isfinite().all():
            raise InputError(
                f"The loss stopped being finite in epoch {epoch + 1}. Lower train.rate and train.encoder_rate."
            )
        move_toward(late, ema, 1 / max(1, epoch + 1 - max(0, settings.epochs - settings.average_last)))
        state.history.append({"epoch": epoch + 1, **dict(zip(terms, totals.tolist(), strict=True)), **watch(ema)})
        if state_file:
            state.save(state_file)
    return late.eval(), pd.DataFrame(state.history)
