# %% [markdown]
# # Pooling within a region
#
# A box around the anatomy tells a model where a finding lives. This page works out which tokens a box covers, and then pools over them in three ways.
#
# ## A box, as the tokens see it
#
# Every part that uses a box asks one question: how much of each token's cell lies inside it? The answer is worked out from the frames that the
# windows have *now*, after cropping, mirroring and augmentation. So a box is never transformed along with the pixels, and cannot fall out of step.

# %%
#| default_exp knee.model.region_pooling

# %%
#| exporti
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from cellmri.base.errors import InputError
from cellmri.knee.model.pooling import FlatAttention, attention_scores
from cellmri.knee.model.tokens import Batch, Tokens, zero_linear

# %% [markdown]
# ## Cells
#
# A cell is a small brick, with edges $\mathbf e_1, \mathbf e_2, \mathbf e_3$: its share of the window's height and width, and the thickness of
# the slices that it was made from. In an oblique stack the brick is tilted. We replace it by the upright one with the same spread along each
# axis, $s_a = \sqrt{\sum_k e_{k,a}^2}$. That is exact for a straight stack, and otherwise errs by a part of one cell, however large the box.
# An overlap is then a product of three lengths, at a small part of the cost of sampling points in each cell.


# %%
#| exporti
def normals(batch: Batch) -> Tensor:
    """The (study, window, 3) unit vector through each window."""
    return normalize(torch.linalg.cross(batch.frames_mm[..., 1, :], batch.frames_mm[..., 2, :]), dim=-1)


def thickness_mm(batch: Batch) -> Tensor:
    return batch.acquisition[..., 0]


def _lengths(tokens: Tokens, boxes_mm: Tensor, slices: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along each axis: what a cell and a box share, and the size of each. They broadcast to (study, token, box, 3)."""
    batch, (rows, columns) = tokens.batch, tokens.grid
    depth = normals(batch) * thickness_mm(batch)[..., None] * slices
    edges = torch.stack([depth, batch.frames_mm[..., 1, :] / rows, batch.frames_mm[..., 2, :] / columns])
    cell = tokens.spread(edges.norm(dim=0)).clamp(min=1e-3)[:, :, None]
    low, high = boxes_mm[:, None].unbind(-2)
    size = (high - low).clamp(min=1)  # a box drawn on one slice has no thickness
    apart = (tokens.position_mm[:, :, None] - (low + high) / 2).abs()
    shared = ((cell + size) / 2 - apart).minimum(cell.minimum(size)).nan_to_num(0).clamp(min=0)
    return shared * tokens.mask[..., None, None], cell, size.nan_to_num(1)


def overlap(tokens: Tokens, boxes_mm: Tensor, slices: int = 3) -> Tensor:
    """The (study, token, box) share of each cell that is inside (study, box, 2, 3) corners. A NaN box holds nothing."""
    shared, cell, _ = _lengths(tokens, boxes_mm, slices)
    return (shared / cell).prod(dim=-1)


def coverage(tokens: Tokens, boxes_mm: Tensor, slices: int = 1) -> Tensor:
    """As `overlap`, but of the smaller of the two, so that a cell which holds a whole small lesion has 1."""
    shared, cell, size = _lengths(tokens, boxes_mm, slices)
    return (shared / cell.minimum(size)).prod(dim=-1)


# %% [markdown]
# One box about the back of the medial meniscus of the **real** knee, whose slices are 8° oblique. It is given once, in patient millimetres. Here
# are the cells that it holds in the whole view, in two close-ups, and in a view that augmentation has turned and zoomed.

# %%
import numpy as np

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.augment import AugmentSettings, augmented
from cellmri.knee.model.tokens import tokenise
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import ViewSettings, study_views

[study] = read_studies(example_knee()).studies
settings = ViewSettings(pixels=128, roles=("sagittal",), kinds=("whole", "medial", "medial half"), centre="joint")
views = study_views(study, settings)
horn = torch.tensor(study.stacks[0].to_patient([6, 150, 163]) - views.centre_mm).float()
box = torch.stack([horn - 8, horn + 8])[None, None]
plain = Batch.of({"real": views})
turned = augmented(plain, AugmentSettings(shift=0.1, turn_degrees=40, zoom=0.2), np.random.default_rng(4))

with figure(1, 4, (10, 2.8)) as (drawn, panels):
    for panel, batch, tag in zip(panels, (plain, plain, plain, turned), (0, 1, 2, 0), strict=True):
        tokens = tokenise(torch.zeros(len(batch.pixels), 32, 32, 1), batch)
        held = overlap(tokens, box, slices=1)[0].reshape(-1, 32, 32) * (batch.role[0] == tag)[:, None, None]
        assert (held.flatten() @ tokens.position_mm[0] / held.sum() - horn).norm() < 4
        k = held.sum(dim=(1, 2)).argmax()
        panel.imshow(batch.pixels[k, 1], cmap="gray", extent=(0, 1, 1, 0))
        panel.contour(held[k], [0.3], colors="C1", extent=(0, 1, 1, 0), origin="upper")
        panel.set(title="augmented" if batch is turned else settings.kinds[tag], xticks=[], yticks=[], frame_on=False)
drawn

# %% [markdown]
# ## Looking in a region
#
# From study labels alone, attention has to discover both where a finding lives and what it looks like. Anatomy boxes hand it the first. There
# are two ways to use them: a hard one that confines attention to the region, and a soft one that only leans toward it.
#
# A recipe lists them under `model.routes`. Each wraps the pooling, and gives the findings that it serves another way to their pooled features. The rest
# pass through.


# %%
#| exporti
@dataclass(frozen=True)
class RoiSettings:
    """In a recipe, these are the keys `model.roi.*`."""

    findings: tuple[str, ...] = ()  # by default, all that have anatomy boxes
    margin_mm: Annotated[float, Field(ge=0)] = 0.0


@dataclass(frozen=True)
class ResidualSettings:
    """In a recipe, these are the keys `model.anatomy.*` or `model.lesion.*`."""

    findings: tuple[str, ...] = ()  # by default, all
    share: Annotated[float, Field(ge=0)] = 0.1


class Route(nn.Module):
    """A pooling around another. `serves` marks the findings that it may change."""

    serves: Tensor

    def __init__(self, inner: nn.Module, serves: Tensor) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("serves", serves, persistent=False)


def mixed(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], share: Tensor) -> tuple[Tensor, Tensor]:
    """Two poolings' features and attention, with a (study, finding) or (finding,) share of the second."""
    pooled, attention = ((1 - share[..., None]) * a + share[..., None] * b for a, b in zip(first, second, strict=True))
    return pooled, attention


# %% [markdown]
# ## ROI pooling
#
# With $o_{c,r}$ the overlap of cell $r$ with the region of finding $c$, and $a_{c,r}$ a learnt score,
#
# $$\alpha_{c,r} = \frac{o_{c,r}\,e^{a_{c,r}}}{\sum_j o_{c,j}\,e^{a_{c,j}}}, \qquad \mathbf h_c = \sum_r \alpha_{c,r}\,\mathbf v_r.$$
#
# The sum runs over every window of the study. Scores start at zero, so the route starts as an average weighted by overlap. If no window passes
# through the region, it falls back on the mean of all tokens.
#
# A new study has no boxes. So the region is never the study's own box, in training either. It is what the [locator](07_localisers.ipynb) finds if the
# model has one, and otherwise the usual region of the training studies, placed about this knee's centre.


# %%
#| exporti
def region_corners(regions_mm: Sequence[Sequence[float]]) -> Tensor:
    """(finding, 2, 3) corners, NaN for a finding that has no region."""
    return torch.tensor([list(corners) or [torch.nan] * 6 for corners in regions_mm]).float().reshape(-1, 2, 3)


class RoiPooling(Route):
    usual_mm: Tensor

    def __init__(self, inner: nn.Module, serves: Tensor, width: int, usual_mm: Tensor, margin_mm: float) -> None:
        super().__init__(inner, serves & usual_mm.isfinite().all(dim=(1, 2)))
        if not self.serves.any():
            raise InputError(
                "The route `roi` needs anatomy boxes of its findings, and no training study has one. Check boxes.tables."
            )
        self.score, self.margin_mm = zero_linear(width, len(serves)), margin_mm
        self.register_buffer("usual_mm", usual_mm, persistent=False)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        regions = tokens.batch.notes.get("regions", self.usual_mm[None]).detach()
        inside = overlap(tokens, regions + regions.new_tensor([[-self.margin_mm], [self.margin_mm]])).mT
        scores = attention_scores(self.score(tokens.features) / tokens.features.shape[-1] ** 0.5, tokens)
        weighted = (scores + inside.log()).masked_fill(inside == 0, torch.finfo(scores.dtype).min).softmax(dim=-1)
        mean = tokens.mask / tokens.mask.sum(dim=1, keepdim=True).clamp(min=1)
        attention = weighted.where(inside.any(dim=-1, keepdim=True), mean[:, None])
        return mixed(self.inner(tokens), (attention @ tokens.features, attention), self.serves.float())


# %% [markdown]
# ## The anatomy residual
#
# A hard region loses the context, and is lost if the region is wrong. The residual keeps the pooled feature $\mathbf g$, and moves it a learnt share
# of the way toward that of a second attention, $\mathbf a_c$:
#
# $$\mathbf h_c = \mathbf g + \gamma_c\,(\mathbf a_c - \mathbf g), \qquad \gamma_\text{start} = 0.1.$$
#
# Boxes [teach that attention](../17_train/01_box_losses.ipynb) where to look, and nothing needs them, or a locator, at test time.


# %%
#| exporti
class AnatomyResidual(Route):
    def __init__(self, inner: nn.Module, serves: Tensor, width: int, share: float) -> None:
        super().__init__(inner, serves)
        self.local = FlatAttention(width, len(serves))
        self.share = nn.Parameter(torch.full(serves.shape, share))

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        pooled, attention = self.local(tokens)
        tokens.batch.notes["anatomy"] = attention
        return mixed(self.inner(tokens), (pooled, attention), self.share * self.serves)


# %% [markdown]
# One coronal window, and three findings. The first has a region on the medial side. The second's lies behind the window, so it falls back on the
# mean. The third has none, and keeps the plain pooling.

# %%

from cellmri.base.figures import figure
from cellmri.knee.model.tokens import Batch, tokenise

torch.manual_seed(0)
frame, one = torch.tensor([[[[0.0, 0, 0], [0, 0, -100], [100, 0, 0]]]]), torch.ones(1, 1, dtype=torch.long)
batch = Batch(("a",), torch.empty(0), one == 1, one, frame, torch.full((1, 1, 8), 4.0))
tokens, plain = tokenise(4 * torch.randn(1, 10, 10, 8), batch), FlatAttention(8, findings=3)
usual = region_corners([(4, -20, -14, 37, 20, 13), (4, 50, -14, 37, 70, 13), ()])
roi = RoiPooling(plain, torch.ones(3, dtype=torch.bool), 8, usual, margin_mm=0)
pooled, attention = roi(tokens)

elsewhere = replace(tokens, features=tokens.features.where(tokens.position_mm[..., :1] > 0, 99))
assert torch.equal(roi(elsewhere)[0][0, 0], pooled[0, 0])
assert torch.allclose(pooled[0, 1], tokens.features[0].mean(dim=0), atol=1e-6)
assert torch.equal(pooled[0, 2], plain(tokens)[0][0, 2])

residual = AnatomyResidual(plain, torch.tensor([True, True, False]), 8, share=0.1)
moved = residual(tokens)[0] - plain(tokens)[0]
assert torch.allclose(moved[0, 0], 0.1 * (residual.local(tokens)[0] - plain(tokens)[0])[0, 0], atol=1e-5)
assert not moved[0, 2].any()

maps = [*attention[0], residual(tokens)[1][0, 0]]
with figure(1, 4, (10, 2.8), sharey=True) as (drawn, panels):
    for panel, weights, title in zip(
        panels, maps, ("a region", "an empty region", "no region", "residual"), strict=True
    ):
        panel.imshow(weights.detach().reshape(10, 10), cmap="Blues", vmin=0, vmax=0.05, extent=(-50, 50, -50, 50))
        panel.set(title=title, xlabel="mm medial")
    panels[0].set(ylabel="mm superior")
drawn

# %% [markdown]
# ## Detail and context, through a gate
#
# A [close-up](../02_preprocess/01_crops.ipynb) alone misses what lies outside it. Thrown into one bag with the whole views, its many small cells outvote
# them. The route `gate` pools the two apart, with the same pooling, and lets each finding of each study choose:
#
# $$\mathbf h_c = (1 - g_c)\,\mathbf r_c^\text{whole} + g_c\,\mathbf r_c^\text{detail}, \qquad
#   g_c = \sigma\big(b + \mathbf w_c^\top [\mathbf r_c^\text{whole}, \mathbf r_c^\text{detail}, 1]\big).$$
#
# The weights $\mathbf w$ start at zero, so the gate starts at `model.gate.share`, and with `model.gate.learn = false` it stays there. It is shut for
# a finding that it does not serve, which is how close-ups become a specialist for a few findings.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class DetailGateSettings:
    """In a recipe, these are the keys `model.gate.*`."""

    findings: tuple[str, ...] = ()  # those that may use close-ups; by default, all
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    learn: bool = True


class DetailGate(Route):
    whole: Tensor

    def __init__(
        self, inner: nn.Module, serves: Tensor, width: int, whole: Tensor, settings: DetailGateSettings
    ) -> None:
        """`whole` marks the tags of whole views."""
        super().__init__(inner, serves)
        self.register_buffer("whole", whole, persistent=False)
        self.start = math.log(settings.share / (1 - settings.share))
        self.weights = nn.Parameter(torch.zeros(len(serves), 2 * width + 1), requires_grad=settings.learn)

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        masks = tokens.mask & self.whole[tokens.role], tokens.mask & ~self.whole[tokens.role]
        context, detail = (self.inner(replace(tokens, mask=mask)) for mask in masks)
        both = nn.functional.pad(torch.cat([context[0], detail[0]], dim=-1), (0, 1), value=1)
        gate = (self.start + (both * self.weights).sum(dim=-1) / both.shape[-1] ** 0.5).sigmoid()
        has_context, has_detail = (mask.any(dim=1, keepdim=True) for mask in masks)
        return mixed(context, detail, (gate * self.serves * has_detail).where(has_context, 1))


# %% [markdown]
# One whole window and three close-ups. In one bag the close-ups take three quarters of the attention. Through the gate they take the share that
# was asked for, and none for the finding that is not served.

# %%
from cellmri.base.figures import figure
from cellmri.knee.model.pooling import FlatAttention

role = torch.tensor([[0, 1, 1, 1]])
tokens, plain = Tokens(torch.ones(1, 4, 8), torch.zeros(1, 4, 3), role, role, role >= 0), FlatAttention(8, findings=2)
gate = DetailGate(plain, torch.tensor([True, False]), 8, torch.tensor([True, False]), DetailGateSettings(share=0.2))
shares = torch.cat([plain(tokens)[1][0, :1], gate(tokens)[1][0]])[:, 1:].sum(dim=1).detach()
assert torch.allclose(shares, torch.tensor([0.75, 0.2, 0]))

with figure(size=(5.5, 2)) as (drawn, axes):
    names = ["one bag", "gate", "gate, not served"]
    axes.barh(names, 1 - shares, label="whole")
    axes.barh(names, shares, left=1 - shares, label="close-ups")
    axes.set(xlabel="share of the attention", ylim=(2.5, -0.5))
    drawn.legend(loc="outside right")
drawn
