# %% [markdown]
# # Further heads
#
# A head turns features into logits. Beside the linear one, `model.readouts` can add three whose logits are summed with it: a map of lesions, a head for
# each compartment, and a 3D grid.
#
# ## A map of lesion evidence
#
# Attention says where a finding is judged. The `lesion` readout says where it is *seen*: a logit $e_{c,r}$ for each finding in each cell, from the
# features that the encoder has computed anyway. [Lesion boxes](../17_train/01_box_losses.ipynb) teach that map directly, which is far more than one bit a
# study.

# %%
#| default_exp knee.model.heads

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import name_key
from cellmri.knee.model.pooling import FlatAttention, LinearReadout
from cellmri.knee.model.tokens import (
    Atlas,
    Normalisation,
    PositionEmbedding,
    RoleEmbedding,
    Tokens,
    position_code,
    zero_linear,
)
from cellmri.knee.preprocess.crops import HALVES
from cellmri.knee.preprocess.views import ACQUISITION, ViewSettings

# %% [markdown]
# A lesion is small, so the map is pooled by the mean of its few highest cells, $e_c$. That is added to the other readouts' logit, less the logit of
# the finding's prevalence $\pi_c$ in training:
#
# $$z_c = z_{\text{main},c} + \lambda\,(e_c - \operatorname{logit} \pi_c), \qquad \lambda = 0.25.$$
#
# The main logit already holds the prevalence, and without the subtraction it would be counted again. The map starts at $\operatorname{logit} \pi_c$
# everywhere, so the head starts by adding nothing. This does not make the sum a calibrated probability.


# %%
#| exporti
class LesionReadout(nn.Module):
    TOP, GAIN = 3, 4
    share: Tensor
    prior: Tensor

    def __init__(self, serves: Tensor, width: int, prevalence: Sequence[float], share: float) -> None:
        super().__init__()
        self.register_buffer("share", share * serves, persistent=False)
        self.register_buffer("prior", torch.tensor(prevalence).float().logit(eps=1e-3), persistent=False)
        self.evidence = nn.Sequential(nn.Linear(width + 18, 2 * width), nn.ReLU(), zero_linear(2 * width, len(serves)))

    def forward(self, pooled: Tensor, tokens: Tokens) -> Tensor:
        placed = torch.cat([tokens.features, position_code(tokens.position_mm)], dim=-1)
        cells = self.prior + self.GAIN * self.evidence(placed).float()
        tokens.batch.notes["lesion"] = cells
        top, at = cells.masked_fill(~tokens.mask[..., None], -1e9).topk(min(self.TOP, cells.shape[1]), dim=1)
        real = tokens.mask[..., None].expand_as(cells).gather(1, at)
        logits: Tensor = self.share * ((top - self.prior) * real).sum(dim=1) / real.sum(dim=1)
        return logits


# %% [markdown]
# The head adds nothing at first, for a rare finding or a common one. Taught that one feature marks a lesion, its map lights up there alone.

# %%
from cellmri.base.figures import figure
from cellmri.knee.model.tokens import Batch, tokenise

torch.manual_seed(0)
frame, one = torch.tensor([[[[0.0, 0, 0], [0, 0, -100], [100, 0, 0]]]]), torch.ones(1, 1, dtype=torch.long)
features = torch.randn(1, 10, 10, 8)
features[0, 4:6, 7:9, 0] = 5
tokens = tokenise(features, Batch(("a",), torch.empty(0), one == 1, one, frame))
head = LesionReadout(torch.tensor([True, True]), 8, prevalence=(0.05, 0.6), share=0.25)
assert not head(None, tokens).any()
first, lesion = tokens.batch.notes["lesion"], (tokens.features[..., 0] == 5).float()

for _ in range(60):
    head(None, tokens)
    nn.functional.binary_cross_entropy_with_logits(tokens.batch.notes["lesion"][..., 0], lesion).backward()
    for weights in head.parameters():
        weights.data -= 0.5 * weights.grad
    head.zero_grad()
assert head(None, tokens)[0, 0] > 0.5

with figure(1, 2, (6, 2.7), sharey=True) as (drawn, panels):
    for panel, cells, title in zip(
        panels, (first, tokens.batch.notes["lesion"]), ("at the start", "taught"), strict=True
    ):
        shown = panel.imshow(
            cells[0, :, 0].sigmoid().detach().reshape(10, 10), "Blues", vmin=0, vmax=1, extent=(-50, 50, -50, 50)
        )
        panel.set(title=title, xlabel="mm medial")
    drawn.colorbar(shown, label="probability of a lesion")
drawn

# %% [markdown]
# ## One compartment at a time
#
# Medial arthritis is common and often comes with lateral, so a model that sees the whole knee learns to call the lateral side from the medial one.
# The readout `compartments` cannot. It reads the [halves](../02_preprocess/01_crops.ipynb) one at a time, the lateral one mirrored, with one set of
# weights for each pair of findings called `Medial X` and `Lateral X`. The rarer side also learns from the commoner side's cases.


# %%
#| exporti
@dataclass(frozen=True)
class CompartmentSettings:
    """In a recipe, these are the keys `model.compartments.*`."""

    findings: tuple[str, ...] = ()  # by default, every pair
    share: Annotated[float, Field(gt=0, le=1)] = 1.0  # of their logit; at 1, nothing else has a say


def _pairs(findings: Sequence[str]) -> Tensor:
    """(half, pair, finding): 1 where a finding is that half of that pair."""
    keys = [name_key(name) for name in findings]
    shared = [key.removeprefix("medial ") for key in keys if key.startswith("medial ")]
    shared = [name for name in shared if f"lateral {name}" in keys]
    if not shared:
        raise InputError(
            f"The readout `compartments` needs findings called Medial X and Lateral X, and has {first_few(findings, 12)}. "
            "Rename them, or drop it from model.readouts."
        )
    return torch.tensor(
        [[[key == f"{half} {name}" for key in keys] for name in shared] for half in ("medial", "lateral")]
    ).float()


# %% [markdown]
# The head starts again from the encoder's own features, since a mixer may have carried news from the other side. It has a few layers of its own,
# in which lateral positions are folded onto medial ones. Its logit then takes `share` of the place of the other readouts'. A study that lacks a half
# keeps theirs.


# %%
#| exporti
class CompartmentReadout(nn.Module):
    pairs: Tensor
    share: Tensor

    def __init__(self, findings: Sequence[str], share: Tensor, width: int, views: ViewSettings) -> None:
        super().__init__()
        self.register_buffer("pairs", _pairs(findings), persistent=False)
        self.register_buffer("share", share, persistent=False)
        self.roles, self.kinds = len(views.roles), [views.kinds.index(half) for half in HALVES]
        count = self.pairs.shape[1]
        self.mixers = nn.Sequential(
            Normalisation(width), RoleEmbedding(width, self.roles), PositionEmbedding(width), Atlas(count)
        )
        self.pooling, self.readout = FlatAttention(width, count), LinearReadout(width, count, dropout=0)

    def forward(self, pooled: Tensor, tokens: Tokens) -> Tensor:
        others = tokens.batch.notes["logits"]
        change = torch.zeros_like(others)
        for kind, medial, pairs in zip(self.kinds, HALVES.values(), self.pairs, strict=True):
            mask = tokens.mask & (tokens.role // self.roles == kind)
            folded = tokens.position_mm * tokens.position_mm.new_tensor([medial, 1, 1])
            half = Tokens(
                tokens.encoded, folded, tokens.role % self.roles, tokens.window, mask, sharpness=tokens.sharpness
            )
            logits = self.readout(self.pooling(self.mixers(half))[0], half)
            change = change + ((logits[..., None] - others[:, None]) * pairs).sum(dim=1) * mask.any(dim=1, keepdim=True)
        return self.share * change


# %% [markdown]
# The two halves of a **simulated** coronal slice look alike once the lateral one is mirrored: the notch is on the left of both. Blanking the medial
# half changes the medial logits, and leaves the lateral ones as they were.

# %%
from dataclasses import replace
from tempfile import TemporaryDirectory

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.network import KneeModel, ModelConfig, ModelSettings
from cellmri.knee.model.tokens import Batch
from cellmri.knee.phantom import write_phantom
from cellmri.knee.preprocess.crops import RegionSettings
from cellmri.knee.preprocess.views import study_views

one_each = {"windows": 1, "regions": RegionSettings(windows=1), "roles": ("coronal",), "centre": "joint"}
settings = ViewSettings(pixels=48, kinds=("whole", *HALVES), **one_each)
with TemporaryDirectory() as folder:
    [study] = read_studies(write_phantom(folder, 1, test_studies=0, pixels=96, seed=5) / "train_series").studies
    batch = Batch.of({"simulated": study_views(study, settings)})

model = ModelSettings(encoder="small", width=16, readouts=("linear", "compartments"))
network = KneeModel(ModelConfig(("Medial OA", "Lateral OA"), settings, model, (0.3, 0.1))).eval()
blanked = replace(batch, pixels=batch.pixels * (batch.role[0] == 2)[:, None, None, None])
medial, lateral = (network(blanked).logits - network(batch).logits)[0].abs()
assert medial > 1e-4 and lateral < 1e-6

with figure(1, 3, (7, 2.7)) as (drawn, panels):
    for panel, window, title in zip(panels, batch.pixels, settings.kinds, strict=True):
        panel.imshow(window[1], cmap="gray")
        panel.set(title=title, xticks=[], yticks=[], frame_on=False)
drawn

# %% [markdown]
# ## A coarse 3D grid
#
# In a bag, a sagittal token and a coronal token of the same place are strangers. The readout `grid` puts them together. It drops every token into a
# coarse volume of the knee frame, where a 3D convolution can compare neighbouring places, the two kinds of contrast, and medial with lateral. Its logit
# is added to the others', and starts at zero.

# %%
#| exporti
GRID_KNOCKOUTS = ("geometry", "banks", "difference", "anchors")


@dataclass(frozen=True)
class GridSettings:
    """In a recipe, these are the keys `model.volume.*`."""

    findings: tuple[str, ...] = ()  # by default, all
    cells: Annotated[int, Field(ge=2, le=64)] = 12  # along each axis
    cell_mm: Annotated[float, Field(gt=0)] = 8.0
    width: Annotated[int, Field(ge=1)] = 16


# %% [markdown]
# ## Splatting
#
# A token is shared among the eight cells around it, by trilinear weights, and a cell holds the weighted mean of what reaches it. Slices leave gaps, and
# an empty cell must not pass for a dark one, so a last channel says how well the cell was hit. Tokens outside the volume are dropped.


# %%
#| exporti
def splat(features: Tensor, position_mm: Tensor, bank: Tensor, mask: Tensor, size: GridSettings) -> Tensor:
    """(study, x, y, z, bank, feature + 1) from (study, token, ...) fields. `bank` is 0 or 1."""
    cells, studies = size.cells, len(features)
    at = (position_mm / size.cell_mm + (cells - 1) / 2)[:, :, None]
    corner = at.floor() + at.new_tensor(list(product((0, 1), repeat=3)))
    weight = (1 - (at - corner).abs()).prod(dim=-1) * ((corner >= 0) & (corner < cells)).all(dim=-1) * mask[..., None]
    x, y, z = corner.long().clamp(0, cells - 1).unbind(-1)
    study = torch.arange(studies, device=mask.device)[:, None, None]
    index = (((study * cells + x) * cells + y) * cells + z) * 2 + bank[..., None]
    values = weight[..., None] * nn.functional.pad(features.float(), (0, 1), value=1)[:, :, None]
    sums = values.new_zeros(studies * cells**3 * 2, values.shape[-1]).index_add(
        0, index.flatten(), values.flatten(0, 2)
    )
    hits = sums[:, -1:].detach()
    return torch.cat([sums[:, :-1] / (hits + 0.01), hits.clamp(max=1)], dim=-1).reshape(
        studies, cells, cells, cells, 2, -1
    )


# %% [markdown]
# ## Reading the volume
#
# Fat-suppressed stacks fill one bank and the rest another. Beside them goes the *difference* between each cell and its mirror image in $x$, where both
# were hit. Each finding then attends over the cells, leaning toward an *anchor*: a point that starts at its usual region, if anatomy boxes gave one, and is
# learnt.
#
# Each of these can be [knocked out](../25_analysis/00_ablation.ipynb) of a trained model. Without `geometry`, every cell holds its bank's mean.


# %%
#| exporti
class GridReadout(nn.Module):
    ANCHOR_MM = 25.0
    serves: Tensor
    centres_mm: Tensor

    def __init__(self, serves: Tensor, width: int, usual_mm: Tensor, size: GridSettings) -> None:
        super().__init__()
        self.size, self.knocked_out = size, set[str]()
        steps = (torch.arange(size.cells) - (size.cells - 1) / 2) * size.cell_mm
        self.register_buffer("serves", serves, persistent=False)
        self.register_buffer("centres_mm", torch.cartesian_prod(steps, steps, steps), persistent=False)
        self.reduce, self.merge = nn.Linear(width, size.width), nn.Linear(4 * size.width + 2, size.width)
        self.convolve = nn.Conv3d(size.width, size.width, 3, padding=1)
        self.anchors = nn.Parameter(usual_mm.mean(dim=1).nan_to_num(0) / self.ANCHOR_MM)
        self.score, self.logit = nn.Linear(size.width, len(serves)), zero_linear(size.width, len(serves))

    def volume(self, tokens: Tokens) -> Tensor:
        """(study, x, y, z, channel): both banks with their hits, and both differences."""
        bank = tokens.spread(tokens.batch.acquisition[..., ACQUISITION.index("fat_suppressed")] == 0).long()
        apart = "banks" not in self.knocked_out
        banks = splat(self.reduce(tokens.features), tokens.position_mm, bank * apart, tokens.mask, self.size)
        banks = banks if apart else banks[..., [0, 0], :]
        features, hits = banks[..., :-1], banks[..., -1:]
        if "geometry" in self.knocked_out:
            total, count = (part.sum(dim=(1, 2, 3), keepdim=True) for part in (features * hits, hits))
            features = (total / count.clamp(min=1e-6)) * (hits > 0)
        difference = (features - features.flip(1)) * hits * hits.flip(1) * ("difference" not in self.knocked_out)
        return torch.cat([features, hits, difference], dim=-1).flatten(-2)

    def forward(self, pooled: Tensor, tokens: Tokens) -> Tensor:
        merged = self.merge(self.volume(tokens)).relu()
        cells = (merged + self.convolve(merged.movedim(-1, 1)).movedim(1, -1).relu()).flatten(1, 3)
        distance = (self.centres_mm[:, None] / self.ANCHOR_MM - self.anchors).square().sum(dim=-1)
        scores = self.score(cells).float() - distance / 2 * ("anchors" not in self.knocked_out)
        logits: Tensor = (scores.softmax(dim=1) * self.logit(cells)).sum(dim=1) * self.serves
        return logits


# %% [markdown]
# Splatting the **real** knee's own pixels shows what the volume holds. Cut across the sagittal slices that filled it, it shows two condyles over a plateau.
# Its only stack has no fat suppression, so the other bank stays empty.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.model.tokens import Batch, tokenise
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import ViewSettings, study_views

[study] = read_studies(example_knee()).studies
batch = Batch.of({"real": study_views(study, ViewSettings(pixels=32, windows=16, centre="joint"))})
tokens, size = tokenise(batch.pixels[:, 1, :, :, None], batch), GridSettings(cells=24, cell_mm=4, width=1)
head = GridReadout(torch.tensor([True]), 1, torch.zeros(1, 2, 3), size)
head.reduce = nn.Identity()
suppressed, other = head.volume(tokens)[0].chunk(2, dim=-1)
assert not suppressed.any() and not head(None, tokens).any()
assert torch.allclose(other[..., 2], -other[..., 2].flip(0), atol=1e-6) and other[..., 1].mean() > 0.5

with figure(1, 3, (8.5, 3), sharey=True) as (drawn, panels):
    for channel, (panel, title) in enumerate(zip(panels, ("features", "hits", "medial minus lateral"), strict=True)):
        panel.imshow(
            other[:, 13, :, channel].T, "RdBu_r" if channel == 2 else "gray", origin="lower", extent=(-48, 48, -48, 48)
        )
        panel.set(title=title, xlabel="mm medial")
    panels[0].set(ylabel="mm superior")
drawn
