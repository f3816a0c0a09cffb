# %% [markdown]
# # Knockouts
#
# Does a trained model use a part? Switch the part off, with the same weights, and score again. That takes no training, and it answers only that
# question. A model can lean on a part and still be no better than one trained without it, which takes a second run and `cellmri compare`.

# %%
#| default_exp knee.analysis.ablation

# %%
#| exporti
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pandas as pd
from torch import nn

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.training import pick_device
from cellmri.evidence.auc import MACRO
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import read_reference
from cellmri.evidence.repeats import seed_difference
from cellmri.evidence.scores import Summary, context
from cellmri.knee.fitting import held_out_logits, joined
from cellmri.knee.model.heads import GRID_KNOCKOUTS, GridReadout
from cellmri.knee.model.network import ROUTES, KneeModel, ModelSettings
from cellmri.knee.runs import KneeRun

# %% [markdown]
# ## Taking a part out
#
# Any lens, mixer or route can go, and any readout but the last one left. The [grid](../16_model/08_heads.ipynb) also has four parts of its own.


# %%
#| exporti
def removable(model: ModelSettings) -> list[str]:
    readouts = model.readouts if len(model.readouts) > 1 else ()
    within_grid = [f"grid.{name}" for name in GRID_KNOCKOUTS if "grid" in model.readouts]
    return [*model.lenses, *model.mixers, *model.routes, *readouts, *within_grid]


def _unwrapped(pooling: nn.Module, routes: Sequence[str], parts: Sequence[str]) -> nn.Module:
    """The pooling without some of its routes, which are listed from the innermost."""
    if not routes:
        return pooling
    pooling.inner = inner = _unwrapped(pooling.get_submodule("inner"), routes[:-1], parts)
    return inner if routes[-1] in parts else pooling


def knocked_out(network: KneeModel, parts: Sequence[str]) -> KneeModel:
    """A copy of a model that skips these parts."""
    model = network.plan.model
    for part in parts:
        if part not in removable(model):
            raise InputError(f"This model has no part '{part}' to knock out. {did_you_mean(part, removable(model))}")
    if set(model.readouts) <= set(parts):
        raise InputError("Knocking out every readout leaves no logits. Keep one.")
    if not parts:
        return network
    network = deepcopy(network)
    network.mixers = nn.Sequential(
        *(mixer for name, mixer in zip(model.mixers, network.mixers, strict=True) if name not in parts)
    )
    network.pooling = _unwrapped(network.pooling, [name for name in ROUTES if name in model.routes], parts)
    network.lenses, network.readouts = (
        nn.ModuleDict({name: part for name, part in table.items() if name not in parts})
        for table in (network.lenses, network.readouts)
    )
    for readout in network.readouts.values():
        if isinstance(readout, GridReadout):
            readout.knocked_out = {name for name in GRID_KNOCKOUTS if f"grid.{name}" in parts}
    return network


# %% [markdown]
# ## Out of fold
#
# Each fold's model predicts its held-out studies again without the part, and the change is paired over the same patients.


# %%
#| exporti
def _without(run: KneeRun, part: str, device: str | None) -> Predictions:
    folds = {}
    for fold in run.folds:
        whole = run.predictor(fold, str(pick_device(device)))
        lessened = replace(whole, network=knocked_out(whole.network, [part]))
        folds[fold] = whole.provenance, held_out_logits(lessened, run.cohort, run.split, fold)
    return joined(run.split, run.run.identity["unit"], folds, f"without {part}")


# %%
#| exporti
def score_knockouts(
    run: str | Path, parts: Sequence[str] = (), *, truth: str | Path | None = None, device: str | None = None
) -> Summary:
    """The change in out-of-fold macro AUC when each part of a finished run's models is switched off; by default, every part."""
    knee, reference = KneeRun(run), read_reference(truth or run)
    if not (parts := parts or removable(knee.recipe.model)):
        raise InputError(f"{run}: its model has no part that can be knocked out.")
    whole, lessened = knee.out_of_fold(), {part: _without(knee, part, device) for part in parts}
    changes = {part: seed_difference(whole, one, reference).table.loc[MACRO] for part, one in lessened.items()}
    table = pd.DataFrame(changes).T[["estimate", "low", "high"]].rename(columns={"estimate": "delta"})
    note = "95% intervals, paired. A loss shows that the model uses the part, not that the part made it better."
    return Summary(table, context("Macro AUC without each part, minus with it", reference, whole), (note,))


# %% [markdown]
# How far each knockout moves the logits of a grid model with random weights, on the **real** knee.

# %%
import torch

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.network import ModelConfig
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import ViewSettings, study_views

torch.manual_seed(0)
model = ModelSettings(encoder="small", width=8, mixers=("norm",), routes=("anatomy",), readouts=("linear", "grid"))
network = KneeModel(ModelConfig(("ACL", "Effusion"), ViewSettings(pixels=32, windows=4), model, (0.2, 0.4)))
for weights in network.parameters():
    nn.init.normal_(weights, std=0.3)
knee = {"real": study_views(read_studies(example_knee()).studies[0], network.plan.views)}
before = network.logits(knee)
moved = {part: (knocked_out(network, [part]).logits(knee) - before).abs().max(axis=None) for part in removable(model)}
assert min(moved.values()) > 0 and network.logits(knee).equals(before)

with figure(size=(5, 2.8)) as (drawn, axes):
    axes.barh(list(moved), list(moved.values()))
    axes.set(xlabel="largest change of a logit")
drawn
