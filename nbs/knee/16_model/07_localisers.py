# %% [markdown]
# # Choosing what to encode
#
# Two parts run before the encoder and change what it is shown: a locator, and a zoom. A recipe lists them under `model.lenses`.
#
# ## A locator for regions and side
#
# The [rule](../02_preprocess/01_crops.ipynb) finds one point. A *locator* is a very small network that runs before the encoder, on thumbnails of the whole
# views. It gives each finding's region for [ROI pooling](06_region_pooling.ipynb), and tells left from right where the headers cannot.
#
# It maps a batch to a batch. Being part of the model, it is trained inside each fold and saved with the model, and needs no
# provenance or folder of its own. The [loss term](../17_train/01_box_losses.ipynb) `locator` teaches it.

# %%
#| default_exp knee.model.localisers

# %%
#| exporti
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from cellmri.knee.model.augment import mirrored
from cellmri.knee.model.encoders import SmallEncoder, with_channels
from cellmri.knee.model.region_pooling import normals, thickness_mm
from cellmri.knee.model.tokens import Batch, Tokens, position_code, tokenise, zero_linear

Attend = Callable[[Batch], tuple[Tokens, Tensor, Tensor]]  # the network up to its tokens, pooled features and attention

# %% [markdown]
# ## The side, with no labels
#
# Every study whose headers do give the side is a training example, for we can make the views that it would have had under the wrong one. With $f$ a
# score for looking like a right knee, the side's logit is
#
# $$s = f(\text{views}) - f(\text{views under the other side}),$$
#
# which changes sign exactly when the assumption does. In prediction, a study of unknown side with $s < 0$ is turned over. Its close-ups were cut
# for the wrong side, and are dropped. A side that the headers or the user gave is never overruled.


# %%
#| exporti
def other_side(batch: Batch, studies: Tensor) -> Batch:
    """The batch as it would have been cut, had the marked studies been taken for the other knee."""
    turned = mirrored(batch, studies)
    signs = torch.where(studies[:, None], batch.frames_mm.new_tensor([-1, 1, 1]), 1)
    return replace(turned, frames_mm=turned.frames_mm * signs[:, None, None])


# %% [markdown]
# ## Regions, by vote
#
# Each token near a finding's usual region votes for that region's centre: its own position, plus a step that it reads from its pixels.
# The votes are weighed by attention. It learns to follow a knee only as far as the training boxes vary, so it refines
# `views.centre = joint` and does not replace it. The usual size is scaled by a factor that is voted on likewise.


# %%
#| exporti
class Locator(nn.Module):
    PIXELS, WIDTH, REACH_MM = 32, 16, 20.0
    usual_mm: Tensor
    whole: Tensor

    def __init__(self, usual_mm: Tensor, whole: Tensor, channels: int) -> None:
        """`whole` marks the tags of whole views."""
        super().__init__()
        self.register_buffer("usual_mm", usual_mm, persistent=False)
        self.register_buffer("whole", whole, persistent=False)
        self.encoder = with_channels(SmallEncoder((8, self.WIDTH, self.WIDTH)), channels)
        self.votes = zero_linear(self.WIDTH, 7 * len(usual_mm))
        self.expected = nn.Sequential(nn.Linear(18, 32), nn.ReLU(), nn.Linear(32, self.WIDTH))

    def _tokens(self, batch: Batch) -> Tokens:
        return tokenise(self.encoder(batch.pixels).permute(0, 2, 3, 1).float(), batch)

    def _rightness(self, tokens: Tokens) -> Tensor:
        """How well each token's features agree with what is expected at its place."""
        agreement = (tokens.features * self.expected(position_code(tokens.position_mm))).sum(dim=-1)
        rightness: Tensor = 10 * agreement.sum(dim=1) / tokens.mask.sum(dim=1).clamp(min=1)
        return rightness

    def _regions(self, tokens: Tokens) -> Tensor:
        low, high = self.usual_mm.nan_to_num(0).unbind(1)
        votes = self.votes(tokens.features).float().reshape(*tokens.mask.shape, -1, 7)
        distance = torch.cdist(tokens.position_mm, (low + high)[None] / 2) / self.REACH_MM
        scores = (votes[..., 0] - distance**2 / 2).masked_fill(~tokens.mask[..., None], -1e9)
        weights = scores.softmax(dim=1)[..., None]
        centre = (weights * (tokens.position_mm[:, :, None] + self.REACH_MM * votes[..., 1:4])).sum(dim=1)
        half = (high - low) / 2 * (0.2 * (weights * votes[..., 4:]).sum(dim=1)).exp()
        return torch.stack([centre - half, centre + half], dim=2)

    def forward(self, batch: Batch, attend: Attend) -> Batch:
        whole = self.whole[batch.role]
        small = replace(batch, pixels=adaptive_avg_pool2d(batch.pixels, self.PIXELS)).only(whole)
        given, turned = self._tokens(small), self._tokens(other_side(small, torch.ones_like(batch.sided)))
        side, regions = self._rightness(given) - self._rightness(turned), self._regions(given)
        if not self.training and (wrong := ~batch.sided & (side < 0)).any():
            regions = self._regions(turned).where(wrong[:, None, None, None], regions)
            batch = other_side(batch, wrong).only(whole | ~wrong[:, None])
        batch.notes.update(side=side, regions=regions)
        return batch


# %% [markdown]
# The **real** knee's headers give its side only by its position. Below are its views, and the same views as they would have been cut for a left
# knee: the fibula has gone to the medial side. Whatever the locator's weights, it scores the two oppositely, and hands on the same batch for both.
# How often a trained one is right is measured in the [ablation](../../benchmarks/knee_ablation.ipynb).

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.region_pooling import region_corners
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import ViewSettings, study_views

[study] = read_studies(example_knee()).studies
views = study_views(study, ViewSettings(pixels=96, windows=5, span=(0.13, 0.87), roles=("sagittal",)))
right = replace(Batch.of({"real": views}), sided=torch.tensor([False]))
wrong = replace(other_side(right, torch.tensor([True])), notes={})

locator = Locator(region_corners([(4, -20, -9, 40, 32, 11)]), torch.tensor([True]), channels=3).eval()
one, other = locator(right, None), locator(wrong, None)
assert one.notes["side"] == -other.notes["side"] != 0
assert torch.equal(one.pixels, other.pixels) and torch.equal(one.notes["regions"], other.notes["regions"])

with figure(2, 5, (9, 4.2)) as (drawn, panels):
    for row, batch, name in zip(panels, (right, wrong), ("as a right knee", "as a left knee"), strict=True):
        for panel, k in zip(row, batch.frames_mm[0, :, 0, 0].argsort(), strict=True):
            panel.imshow(batch.pixels[k, 1], cmap="gray")
            panel.set(title=f"{batch.frames_mm[0, k, 0, 0]:+.0f} mm medial", xticks=[], yticks=[], frame_on=False)
        row[0].set(ylabel=name)
drawn

# %% [markdown]
# ## Zooming where attention points
#
# Close-ups of every region at every depth multiply the encoder's work, and most show nothing. `zoom` first reads the whole views, without
# gradients. For each finding that it serves, it then keeps the few close-ups that hold most of that attention, and only those are encoded.
#
# The close-ups are [regional views](../02_preprocess/01_crops.ipynb), cut from the original pixels when the study was prepared, so a zoom shows detail
# that the whole view had lost. The selector is the model itself. A fold's selector has therefore seen that fold's training studies and no others, and no
# table of chosen windows can be carried from one fold into the next.


# %%
#| exporti
@dataclass(frozen=True)
class ZoomSettings:
    """In a recipe, these are the keys `model.zoom.*`."""

    findings: tuple[str, ...] = ()  # those that choose; by default, all
    windows: Annotated[int, Field(ge=1)] = 6  # kept for each


# %% [markdown]
# A close-up's claim on a token falls off as a bell, from its centre toward its edges and across its three slices. That is in patient millimetres, so
# attention on a sagittal window can call for a coronal close-up.


# %%
#| exporti
def _claims(batch: Batch, tokens: Tokens) -> Tensor:
    """(study, token, window): how centrally each window shows each token's place."""
    centre, height, width = batch.frames_mm.unbind(-2)
    edges = torch.stack([height, width, normals(batch) * 4 * thickness_mm(batch)[..., None]], dim=-2)
    axes = edges / edges.square().sum(dim=-1, keepdim=True).clamp(min=1e-6)
    shares = ((tokens.position_mm[:, :, None, None] - centre[:, None, :, None]) * axes[:, None]).sum(dim=-1)
    return (-8 * shares.square().sum(dim=-1)).exp()


class Zoom(nn.Module):
    serves: Tensor
    optional: Tensor

    def __init__(self, serves: Tensor, optional: Tensor, windows: int) -> None:
        """`optional` marks the tags of the close-ups to choose from."""
        super().__init__()
        self.register_buffer("serves", serves, persistent=False)
        self.register_buffer("optional", optional, persistent=False)
        self.windows = windows

    @torch.no_grad()
    def forward(self, batch: Batch, attend: Attend) -> Batch:
        optional = self.optional[batch.role] & batch.mask
        if not (batch.mask & ~optional).any(dim=1).all():
            return batch  # a training step has drawn only close-ups of some study, which leaves nothing to choose by
        tokens, _, attention = attend(batch.only(~optional))
        torch.clear_autocast_cache()  # or the second pass would reuse half-precision weights that carry no gradient
        held = (attention[:, self.serves] @ _claims(batch, tokens)).masked_fill(~optional[:, None], -1)
        best = held.topk(min(self.windows, held.shape[-1]), dim=-1).indices.flatten(1)
        return batch.only((~optional).scatter(1, best, True))


# %% [markdown]
# We stand in for a trained model with attention on the kneecap of the **real** knee. Of the eighteen close-ups on offer, the lens keeps two of the kneecap.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import ViewSettings, study_views

[study] = read_studies(example_knee()).studies
settings = ViewSettings(pixels=96, windows=3, roles=("sagittal",), kinds=("whole", "medial", "lateral", "patella"))
views = study_views(study, settings)
kneecap = torch.tensor(study.stacks[0].to_patient([12, 90, 65]) - views.centre_mm).float()


def on_the_kneecap(batch):
    tokens = tokenise(torch.zeros(len(batch.pixels), 12, 12, 1), batch)
    return tokens, None, (-(tokens.position_mm - kneecap).norm(dim=-1) / 3).softmax(dim=-1)[:, None]


offered = Batch.of({"real": views})
kept = Zoom(torch.tensor([True]), torch.tensor([False, True, True, True]), windows=2)(offered, on_the_kneecap)
assert (offered.role > 0).sum() == 18 and kept.role.tolist() == [[0, 0, 0, 3, 3]]

with figure(1, 3, (8, 3)) as (drawn, panels):
    for panel, k, title in zip(
        panels, (1, 3, 4), ("attention on a whole view", "first zoom", "second zoom"), strict=True
    ):
        panel.imshow(kept.pixels[k, 1], cmap="gray", extent=(0, 1, 1, 0))
        panel.set(title=title, xticks=[], yticks=[], frame_on=False)
    panels[0].contour(
        on_the_kneecap(kept.only(kept.role == 0))[2].reshape(3, 12, 12)[1],
        [0.05],
        colors="C1",
        extent=(0, 1, 1, 0),
        origin="upper",
    )
drawn
