# %% [markdown]
# # Weight soups
#
# An ensemble of four fine-tunes costs four passes. Averaging their *weights* costs one:
#
# $$\theta = w_0\,\theta_0 + \sum_r w_r\,\theta_r$$
#
# That only means something if unit 17 plays the same part in every model, which holds when all were fine-tuned from one start $\theta_0$.
# Between unrelated models it gives noise, with no error to say so. So each model remembers a hash of the weights that it started from, and a
# soup of different starts or architectures is refused.

# %%
#| default_exp knee.train.soups

# %%
#| exporti
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from cellmri.base.errors import InputError, first_few
from cellmri.evidence.provenance import Provenance
from cellmri.knee.model.features import weights_hash
from cellmri.knee.model.network import Predictor
from cellmri.knee.train.initialisation import differences


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class SoupSettings:
    """Averaging weights. In a recipe, these are the keys `soup.*`."""

    fits: Annotated[int, Field(ge=1)] = 1  # from one start, each in its own order of studies
    runs: tuple[str, ...] = ()  # knee runs from the same start, whose models join them
    start_share: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of the start itself; needs start.parts = all


# %%
#| exporti
def check_ingredients(models: Sequence[Predictor]) -> str:
    """The start that the models share. One of them may be that start itself."""
    for model in models[1:]:
        if unlike := differences(models[0].network.plan, model.network.plan):
            raise InputError(
                f"No soup can be made of {models[0].provenance.name} and {model.provenance.name}: their architectures "
                f"differ in {unlike}. Blend their predictions instead, with `cellmri blend`."
            )
    shared = set.intersection(*({model.start, weights_hash(model.network)} for model in models)) - {""}
    if not shared:
        raise InputError(
            f"No soup can be made of {first_few(model.provenance.name for model in models)}: they started from different "
            "weights. Train them with one start.run and start.seed, or blend their predictions with `cellmri blend`."
        )
    return models[0].start if models[0].start in shared else shared.pop()


# %%
#| exporti
def soup(models: Sequence[Predictor], shares: Sequence[float] | None = None, *, name: str = "soup") -> Predictor:
    """The weighted mean of models' weights and batch-norm statistics. It has seen all that any of them has."""
    weights = np.ones(len(models)) if shares is None else np.array(shares, dtype=float)
    if weights.shape != (len(models),) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(f"A soup of {len(models)} models takes as many shares, none negative and not all zero.")
    start, network = check_ingredients(models), deepcopy(models[0].network)
    states = [model.network.state_dict() for model in models]
    for key, value in network.state_dict().items():
        if value.is_floating_point() and not all(torch.equal(value, state[key].to(value)) for state in states):
            value.copy_(
                sum(
                    float(share) * state[key].to(value)
                    for share, state in zip(weights / weights.sum(), states, strict=True)
                )
            )
    return Predictor(network, Provenance(name, parents=tuple(model.provenance for model in models)), start)


# %% [markdown]
# Here two "fine-tunes" have moved one bias by 1 and by 3. With a quarter of the start, the soup has moved it by 1.5.

# %%
from cellmri.knee.model.network import ModelConfig, ModelSettings
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.train.initialisation import Start

plan = ModelConfig(("ACL",), ViewSettings(pixels=32), ModelSettings(encoder="small", width=16), (0.2,))


def tuned(name, by, seed=0):
    network = Start(seed)(plan).requires_grad_(False)
    started = weights_hash(network)
    network.project.bias += by
    return Predictor(network, Provenance(name), started)


original = tuned("start", 0)
mean = soup([original, tuned("one", 1), tuned("three", 3)], [0.25, 0.375, 0.375])
assert np.allclose(mean.network.project.bias - original.network.project.bias, 1.5)
(mean.network.project.bias - original.network.project.bias)[:4]
