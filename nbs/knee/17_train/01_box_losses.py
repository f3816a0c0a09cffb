# %% [markdown]
# # Losses from boxes
#
# A box around a lesion or a structure says far more than a label for the whole study. Three loss terms learn from boxes: where a lesion is, where to
# attend, and where each region lies.
#
# ## The masked spatial loss
#
# No box can mean three things. Nobody looked; somebody looked, and the lesion cannot be seen in these images; or there is no lesion. Only the last is
# a negative. Treating all three alike teaches the model to copy the annotation's gaps. So each cell $r$ of each study $i$ has a mask $m$ that says
# whether anything is *known* there, apart from its target $a$:
#
# $$\mathcal L = \frac{\sum_{i,c,r} m_{i,c,r}\;\ell(\hat e_{i,c,r}, a_{i,c,r})}{\sum_{i,c,r} m_{i,c,r}},$$
#
# and with nothing known the loss is zero. It teaches the [lesion head's](../16_model/08_heads.ipynb) map. A model without that head gets one here, for
# training only, and the boxes then shape its features and cost nothing in prediction.

# %%
#| default_exp knee.train.box_losses

# %%
#| exporti
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cellmri.base.errors import InputError
from cellmri.knee.data.boxes import CORNERS, EVERY_ROLE, NO_ROLE, corners_of
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.heads import LesionReadout
from cellmri.knee.model.network import Output
from cellmri.knee.model.pooling import served
from cellmri.knee.model.region_pooling import coverage, normals, thickness_mm
from cellmri.knee.model.tokens import Batch, Tokens
from cellmri.knee.train.losses import FindingLoss, TrainingSet, masked_bce


@dataclass(frozen=True)
class SpatialSettings:
    """In a recipe, these are the keys `spatial.*`."""

    weight: Annotated[float, Field(gt=0)] = 10.0
    positive_weight: Annotated[float, Field(gt=0)] = 10.0  # of a lesion's cells, which are one in hundreds


# %% [markdown]
# ## What a label says of every cell
#
# A study is a *reliable negative* if its target is at most 0.1 because the finding was denied. A report's silence is not enough.


# %%
#| exporti
def reliably_negative(targets: Targets) -> pd.DataFrame:
    low = targets.mask & (targets.weight > 0) & (targets.value <= 0.1)
    return low if targets.state is None else low & (targets.state != "unmentioned")


# %% [markdown]
# ## What a row says
#
# | The study has | Its cells are |
# |---|---|
# | no row for the finding | masked, unless it is a reliable negative |
# | a `negative` row | negative, in the row's series |
# | an `invisible` row | masked, in the row's series, whatever the label |
# | a box | positive where the window's middle slice cuts it, masked where the window only grazes it, and negative in the rest of the row's series |
# | a citation | as a box, on the cited slice alone |
# | a box, but a target under 0.5 | masked in the box, which shows something below the threshold |


# %%
#| exporti
class _Rows(NamedTuple):
    """Lesion rows, each field (row, ...) for one study or (study, row, ...) for a batch."""

    corners_mm: Tensor
    finding: Tensor  # one-hot, and all zero for padding
    role: Tensor
    cited: Tensor
    invisible: Tensor
    positive: Tensor  # a box that the study's target agrees with


def _rows(boxes: pd.DataFrame, targets: Targets, study: str) -> _Rows:
    denied = (targets.labels.loc[study] < 0.5)[boxes["finding"]].to_numpy(bool)
    columns = (
        corners_of(boxes).astype(np.float32),
        (boxes["finding"].to_numpy(str)[:, None] == targets.value.columns.to_numpy(str)).astype(np.float32),
        boxes["role"].to_numpy(np.int64),
        boxes["cited"].to_numpy(bool),
        (boxes["state"] == "invisible").to_numpy(bool),
        (boxes["state"] == "present").to_numpy(bool) & ~denied,
    )
    return _Rows(*map(torch.tensor, columns))


def _speaks_of(rows: _Rows, batch: Batch, roles: int) -> Tensor:
    """(study, window, row): whether a row says anything about a window."""
    series = (rows.role[:, None] == EVERY_ROLE) | (rows.role[:, None] == batch.role[..., None] % roles)
    offset = rows.corners_mm.mean(dim=2)[:, None] - batch.frames_mm[:, :, :1]
    on_slice = (offset * normals(batch)[:, :, None]).sum(dim=-1).abs() <= thickness_mm(batch)[..., None] / 2
    return series & (on_slice | ~rows.cited[:, None])


# %%
#| exporti
class SpatialLoss(nn.Module):
    COVERED = 0.1  # a lesion on the corner of eight cells gives each an eighth

    def __init__(self, training_set: TrainingSet, settings: SpatialSettings) -> None:
        super().__init__()
        plan, boxes = training_set.plan, training_set.boxes
        targets = training_set.targets.select(training_set.studies.index, plan.findings)
        lesions = boxes[(boxes["kind"] == "lesion") & (boxes["role"] != NO_ROLE)]
        if not (lesions["state"] == "present").any():
            raise InputError(
                "The loss `spatial` needs lesion boxes on a series that the views show, and no training study has one. Check boxes.tables."
            )
        by_study = dict(list(lesions.groupby("study")))
        self.rows = {study: _rows(by_study.get(study, lesions[:0]), targets, study) for study in targets.value.index}
        self.studies, self.negative = targets.value.index, torch.tensor(reliably_negative(targets).to_numpy())
        self.roles, self.settings = len(plan.views.roles), settings
        every = torch.ones(len(plan.findings), dtype=torch.bool)
        self.head = (
            None if "lesion" in plan.model.readouts else LesionReadout(every, plan.model.width, plan.prevalence, 0)
        )

    def cells(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The (study, token, finding) target and mask."""
        studies, device = tokens.batch.studies, tokens.mask.device
        fields = zip(*(self.rows[study] for study in studies), strict=True)
        rows = _Rows(*(pad_sequence(list(field), batch_first=True).to(device) for field in fields))
        speaks = tokens.spread(_speaks_of(rows, tokens.batch, self.roles))

        def any_row(marked: Tensor) -> Tensor:
            return marked.float() @ rows.finding > 0

        target = any_row(speaks & rows.positive[:, None] & (coverage(tokens, rows.corners_mm) >= self.COVERED))
        doubtful = any_row(coverage(tokens, rows.corners_mm, slices=3) > 0) | any_row(speaks & rows.invisible[:, None])
        negative = self.negative[[self.studies.get_loc(study) for study in studies]].to(device)
        return target, (target | (any_row(speaks) | negative[:, None]) & ~doubtful) & tokens.mask[..., None]

    def forward(self, output: Output, batch: Batch) -> Tensor:
        if self.head is not None:
            self.head(output.pooled, output.tokens)
        cells, (target, known) = output.tokens.batch.notes["lesion"], self.cells(output.tokens)
        losses = nn.functional.softplus(cells.where(~target, -cells)) * torch.where(
            target, self.settings.positive_weight, 1
        )
        return self.settings.weight * (losses * known).sum() / known.sum().clamp(min=1)


# %% [markdown]
# Four studies, each of one coronal window and with the same positive label. Only their rows differ. Below is the gradient that each cell gets:
# up in red, down in blue, and none at all where the annotation is missing or the lesion is invisible.

# %%
from pathlib import Path

from cellmri.base.figures import figure
from cellmri.knee.model.network import ModelConfig, ModelSettings
from cellmri.knee.model.tokens import tokenise
from cellmri.knee.preprocess.views import ViewSettings

names = ("present", "negative", "invisible", "missing")
boxes = pd.DataFrame([(12, -5, -14, 31, 5, 2), [np.nan] * 6, [np.nan] * 6], columns=CORNERS)
boxes = boxes.assign(study=names[:3], state=names[:3], finding="tear", kind="lesion", cited=False, role=EVERY_ROLE)
labels = pd.DataFrame({"tear": 1.0}, names)
plan = ModelConfig(("tear",), ViewSettings(), ModelSettings(readouts=("linear", "lesion")), (0.3,))
loss = SpatialLoss(TrainingSet(plan, Targets.of(labels), labels, {}, Path(), boxes), SpatialSettings())

frames, one = torch.tensor([[0.0, 0, 0], [0, 0, -100], [100, 0, 0]]).expand(4, 1, 3, 3), torch.ones(4, 1).long()
evidence = torch.zeros(4, 100, 1, requires_grad=True)
batch = Batch(names, torch.empty(0), one == 1, one, frames, torch.full((4, 1, 8), 4.0), notes={"lesion": evidence})
loss(Output(None, None, None, tokenise(torch.zeros(4, 10, 10, 1), batch)), batch).backward()
present, negative, invisible, missing = pulls = -evidence.grad.sign().reshape(4, 10, 10)
assert (
    set(present.unique().tolist()) == {-1, 0, 1}
    and (negative == -1).all()
    and not invisible.any()
    and not missing.any()
)

with figure(1, 4, (9, 3), sharey=True) as (drawn, panels):
    for panel, pull, name in zip(panels, pulls, names, strict=True):
        panel.imshow(pull, cmap="RdBu_r", vmin=-1.5, vmax=1.5, extent=(-50, 50, -50, 50))
        panel.set(title=name, xlabel="mm medial")
drawn

# %% [markdown]
# ## Teaching where to look
#
# Anatomy boxes teach two parts: an attention, and the [locator](../16_model/07_localisers.ipynb). A study or a finding without a box is masked in both,
# so a few annotated studies are enough to start.


# %%
#| exporti
@dataclass(frozen=True)
class GuidanceSettings:
    """The weights in the loss `anatomy`. In a recipe, these are the keys `guidance.*`."""

    mass: Annotated[float, Field(ge=0)] = 0.1
    region: Annotated[float, Field(ge=0)] = 0.5
    negatives: Annotated[float, Field(ge=0)] = 0.1


def _anatomy(training_set: TrainingSet) -> Tensor:
    """(study, finding, 2, 3) corners around all the anatomy boxes of each, NaN where there is none."""
    boxes = training_set.boxes[training_set.boxes["kind"] == "anatomy"]
    hulls = boxes.groupby(["study", "finding"]).agg({name: name[2:] for name in CORNERS})
    hulls = hulls.reindex(pd.MultiIndex.from_product([training_set.studies.index, training_set.plan.findings]))
    return torch.tensor(corners_of(hulls)).float().reshape(len(training_set.studies), -1, 2, 3)


def _mean(losses: Tensor, known: Tensor) -> Tensor:
    return losses.where(known, 0).sum() / known.sum().clamp(min=1)


# %% [markdown]
# ## Attention
#
# The term `anatomy` teaches the attention $\beta$ of the [anatomy residual](../16_model/06_region_pooling.ipynb), or the pooling's own if the model has
# none. It has three parts, of which the last two use a training-only logit $t_r$ for each token.
#
# | Part | Loss | Says |
# |---|---|---|
# | mass | $-\log \sum_{r \in R} \beta_r$ | look inside the region $R$, anywhere in it |
# | region | BCE of $\sum_{r \in R} \beta_r t_r \big/ \sum_{r \in R} \beta_r$ | the region alone must give the study's label |
# | negatives | BCE of the same ratio over each window, against 0 | no window of a reliable negative shows the finding |
#
# A positive study's windows get no such target, since most of them are healthy. A region that no window passes through teaches nothing.


# %%
#| exporti
class AnatomyLoss(FindingLoss):
    def __init__(self, training_set: TrainingSet, settings: GuidanceSettings) -> None:
        super().__init__(training_set)
        plan, self.settings, self.regions_mm = training_set.plan, settings, _anatomy(training_set)
        if self.regions_mm.isnan().all():
            raise InputError(
                "The loss `anatomy` needs boxes of the kind anatomy, and no training study has one. Check boxes.tables."
            )
        self.serves = served(plan.findings, plan.model.anatomy.findings, "model.anatomy.findings")
        self.regions_mm[:, ~self.serves] = torch.nan
        self.negative = (
            torch.tensor(reliably_negative(training_set.targets)[list(plan.findings)].to_numpy()) & self.serves
        )
        self.logit = nn.Linear(plan.model.width, len(plan.findings))

    def forward(self, output: Output, batch: Batch) -> Tensor:
        tokens, rows = output.tokens, [self.studies.get_loc(study) for study in batch.studies]
        regions, value, weight, negative = (
            table[rows].to(tokens.mask.device) for table in (self.regions_mm, self.value, self.weight, self.negative)
        )
        attention = tokens.batch.notes.get("anatomy", output.attention).mT.clamp(min=1e-12)
        votes, inside = attention * self.logit(tokens.features), coverage(tokens, regions, slices=3) >= 0.25
        mass, seen = (attention * inside).sum(dim=1).clamp(min=1e-12), inside.any(dim=1)
        region = masked_bce((votes * inside).sum(dim=1) / mass, value, weight * seen)
        windows = tokens.by_window(votes).sum(dim=2) / tokens.by_window(attention).sum(dim=2)
        negatives = _mean(nn.functional.softplus(windows), negative[:, None] & tokens.batch.mask[..., None])
        weights = self.settings
        return weights.mass * _mean(-mass.log(), seen) + weights.region * region + weights.negatives * negatives


# %% [markdown]
# ## The locator
#
# The term `locator` is the error of the region's corners, in centimetres, plus the log loss of the side. Studies of unknown side teach neither.


# %%
#| exporti
class LocatorLoss(nn.Module):
    def __init__(self, training_set: TrainingSet) -> None:
        super().__init__()
        self.studies, self.regions_mm = training_set.studies.index, _anatomy(training_set)

    def forward(self, output: Output, batch: Batch) -> Tensor:
        found, side = (output.tokens.batch.notes[name] for name in ("regions", "side"))
        true = self.regions_mm[[self.studies.get_loc(study) for study in batch.studies]].to(found)
        errors = nn.functional.smooth_l1_loss(found / 10, true.nan_to_num(0) / 10, reduction="none", beta=0.2)
        known = true.isfinite() & batch.sided[:, None, None, None]
        return _mean(errors, known) + _mean(nn.functional.softplus(-side), batch.sided)


# %% [markdown]
# Free attention over one window, taught by the mass alone. It gathers in the box of the study that has one, and the other study's is left alone.

# %%
from pathlib import Path

from cellmri.base.figures import figure
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.network import ModelConfig, ModelSettings
from cellmri.knee.model.tokens import tokenise
from cellmri.knee.preprocess.views import ViewSettings

names = ("with a box", "without")
boxes = pd.DataFrame([(0, -20, -10, 40, 30, 10)], columns=CORNERS).assign(
    study=names[0], finding="tear", kind="anatomy"
)
labels, plan = (
    pd.DataFrame({"tear": 1.0}, names),
    ModelConfig(("tear",), ViewSettings(), ModelSettings(width=4), (0.3,)),
)
loss = AnatomyLoss(TrainingSet(plan, Targets.of(labels), labels, {}, Path(), boxes), GuidanceSettings(1, 0, 0))

frames, one = torch.tensor([[0.0, 0, 0], [0, 0, -100], [100, 0, 0]]).expand(2, 1, 3, 3), torch.ones(2, 1).long()
batch = Batch(names, torch.empty(0), one == 1, one, frames, torch.full((2, 1, 8), 4.0))
tokens, scores = tokenise(torch.zeros(2, 10, 10, 4), batch), torch.zeros(2, 1, 100, requires_grad=True)
for _ in range(20):
    scores.data -= 5 * torch.autograd.grad(loss(Output(None, None, scores.softmax(dim=-1), tokens), batch), scores)[0]
attention = scores.softmax(dim=-1).detach().reshape(2, 10, 10)
assert attention[0, 4:6, 5:9].sum() > 0.8 and not scores[1].any()

with figure(1, 2, (5.5, 2.8), sharey=True) as (drawn, panels):
    for panel, weights, name in zip(panels, attention, names, strict=True):
        panel.imshow(weights, cmap="Blues", vmin=0, vmax=0.12, extent=(-50, 50, -50, 50))
        panel.set(title=name, xlabel="mm medial")
drawn
