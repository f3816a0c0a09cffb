# %% [markdown]
# # Where training starts
#
# By default the encoder starts from its published weights, and the rest from random ones. A *start* can replace either: an encoder that has
# learnt other labels, one that has learnt from unlabelled slices, or a whole model to be fine-tuned. It carries the provenance of those
# weights into whatever is trained from it.

# %%
#| default_exp knee.train.initialisation

# %%
#| exporti
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from cellmri.base.errors import InputError, first_few
from cellmri.base.settings import flatten
from cellmri.evidence.provenance import Provenance
from cellmri.knee.model.augment import AugmentSettings, augmented
from cellmri.knee.model.network import KneeModel, ModelConfig, Output
from cellmri.knee.model.tokens import Batch


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class StartSettings:
    """The first weights. In a recipe, these are the keys `start.*`."""

    run: str = ""  # a knee run, trained on any findings, or one of its models (RUN/final)
    parts: Literal["encoder", "all"] = "encoder"  # what is taken from it
    seed: Annotated[int, Field(ge=0)] | None = None  # of the random weights; by default the recipe's
    self_supervised_epochs: Annotated[int, Field(ge=0)] = 0
    unlabelled: str = ""  # a folder of further DICOM studies for those epochs

    def __post_init__(self) -> None:
        if self.unlabelled and not self.self_supervised_epochs:
            raise InputError("start.unlabelled has no effect. Set start.self_supervised_epochs too.")
        if self.parts == "all" and (self.self_supervised_epochs or not self.run):
            raise InputError("start.parts = all needs start.run, and cannot be combined with self-supervision.")


# %% [markdown]
# ## Building the first model
#
# With `heads_only`, everything but the readouts is frozen, batch-norm statistics included. That is how a few dozen expert cases can tune a
# teacher without undoing it.


# %%
#| exporti
def _stay_in_eval(module: nn.Module, inputs: object) -> None:
    module.eval()


@dataclass(frozen=True)
class Start:
    """Builds the model that training begins with, from a `seed` and perhaps some `parts` of a `source_model`."""

    seed: int
    source_model: KneeModel | None = None
    parts: Literal["encoder", "all"] = "encoder"
    parents: tuple[Provenance, ...] = ()
    heads_only: bool = False

    def __call__(self, plan: ModelConfig) -> KneeModel:
        torch.manual_seed(self.seed)
        if self.source_model is None:
            return KneeModel(plan)
        self._check(self.source_model.plan, plan)
        network = KneeModel(plan, deepcopy(self.source_model.encoder).cpu())
        if self.parts == "all":
            network.load_state_dict(self.source_model.state_dict())
        if self.heads_only:
            network.requires_grad_(False).readouts.requires_grad_(True)
            network.encoder.register_forward_pre_hook(_stay_in_eval)
        return network

    def _check(self, theirs: ModelConfig, ours: ModelConfig) -> None:
        if theirs.model.encoder != ours.model.encoder:
            raise InputError(f"start.run has the encoder {theirs.model.encoder}. Set model.encoder to that.")
        if theirs.model.cut != ours.model.cut:
            raise InputError(f"start.run has the encoder as {theirs.model.cut}. Set those keys of `model` alike.")
        if self.parts == "all" and (unlike := differences(theirs, ours, views=False)):
            raise InputError(
                f"start.run differs from this recipe in {unlike}. Make them alike, or set start.parts = encoder."
            )


def differences(one: ModelConfig, other: ModelConfig, views: bool = True) -> str:
    """What keeps two models' weights from meaning the same. Without `views`, they may be shown other crops of the same roles."""

    def described(plan: ModelConfig) -> dict[str, object]:
        seen = flatten(plan.views, "views.") if views else {"views.roles": plan.views.tags}
        return {"findings": plan.findings, **flatten(replace(plan.model, dropout=0, chunk=None), "model."), **seen}

    return first_few(key for key, value in described(one).items() if described(other)[key] != value)


# %%
from cellmri.knee.model.features import weights_hash
from cellmri.knee.model.network import ModelSettings
from cellmri.knee.preprocess.views import ViewSettings

plan = ModelConfig(("ACL",), ViewSettings(pixels=32), ModelSettings(encoder="small", width=16), (0.2,))
grader = Start(seed=1)(replace(plan, findings=("Kellgren-Lawrence 2", "Kellgren-Lawrence 3"), prevalence=(0.4, 0.2)))
borrowed = Start(seed=0, source_model=grader)(plan)
assert weights_hash(borrowed.encoder) == weights_hash(grader.encoder) != weights_hash(Start(seed=0)(plan).encoder)
assert differences(grader.plan, plan) == "findings"

# %% [markdown]
# ## Learning without labels
#
# Two distorted copies of one window should be more alike than any other window in the batch. With $a_i$ and $b_j$ the unit-length features of
# the copies, the contrastive loss is the cross-entropy of picking the right partner:
#
# $$\mathcal L = -\frac1n \sum_i \log \frac{\exp(a_i \cdot b_i / T)}{\sum_j \exp(a_i \cdot b_j / T)}$$
#
# It is one more loss term, run by the same loop. The model that it trains has no token layers, since a token's role and position would give its
# partner away. Only the encoder is kept.

# %%
#| exporti
_STRONG = AugmentSettings(shift=0.12, turn_degrees=12, zoom=0.2, contrast=0.4)


def bare(plan: ModelConfig) -> ModelConfig:
    return replace(
        plan, model=replace(plan.model, lenses=(), mixers=(), routes=(), pooling="flat", readouts=("linear",))
    )


class ContrastiveLoss(nn.Module):
    def __init__(self, network: KneeModel, temperature: float = 0.2) -> None:
        super().__init__()
        width = network.plan.model.width
        self.read = network.forward  # Holding the network itself would make its weights this term's too.
        self.temperature = temperature
        self.head = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def _windows(self, output: Output, batch: Batch) -> Tensor:
        by_window = output.tokens.by_window(output.tokens.features).mean(dim=2)[batch.mask]
        return normalize(self.head(by_window - by_window.mean(dim=0)).float(), dim=-1)

    def forward(self, output: Output, batch: Batch) -> Tensor:
        copy = augmented(batch, _STRONG, np.random.default_rng(int(torch.randint(2**31, ()))))
        likeness = self._windows(output, batch) @ self._windows(self.read(copy), copy).T / self.temperature
        partners = torch.arange(len(likeness), device=likeness.device)
        return (cross_entropy(likeness, partners) + cross_entropy(likeness.T, partners)) / 2


# %% [markdown]
# On eight windows of a real knee, a few steps teach the encoder to tell them apart. Guessing would score $\log 8 = 2.08$.

# %%
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import study_views

[study] = read_studies(example_knee()).studies
batch = Batch.of({"real": study_views(study, replace(plan.views, windows=8))})
network = Start(seed=0)(bare(plan))
loss, losses = ContrastiveLoss(network), []
optimiser = torch.optim.Adam([*network.parameters(), *loss.parameters()], 0.003)
for _ in range(40):
    optimiser.zero_grad()
    value = loss(network(batch), batch)
    value.backward()
    optimiser.step()
    losses.append(value.item())
assert np.mean(losses[-10:]) < 0.6 * np.mean(losses[:3])
f"from {np.mean(losses[:3]):.2f} to {np.mean(losses[-10:]):.2f}"
