# %% [markdown]
# # From windows to tokens
#
# A study has dozens of windows and a dozen labels, and nobody says which window shows what. The model treats it as a *bag*.
# Every cell of every window's feature map becomes a **token** that carries four things: its features, its position in the
# knee, its role, and whether it is real or padding. Everything after the encoder speaks only in tokens, so a new way of
# mixing or pooling them needs no change anywhere else.

# %%
#| default_exp knee.model.tokens

# %%
#| exporti
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cellmri.knee.preprocess.views import ACQUISITION, Views

_NONE = torch.empty(0)

# %% [markdown]
# ## A batch of studies
#
# Studies differ in their number of windows, above all when a role is missing. Only real windows go through the encoder, so
# pixels are packed end to end, and `mask` says where each belongs. A batch holds no labels. It names its studies, and each
# loss term looks up whatever it needs about them.


# %%
#| exporti
@dataclass(frozen=True)
class Batch:
    studies: tuple[str, ...]
    pixels: Tensor  # (real window, 3, row, column), from 0 to 1
    mask: Tensor  # (study, window)
    role: Tensor  # (study, window)
    frames_mm: Tensor  # (study, window, 3, 3): centre, height and width in the knee frame
    acquisition: Tensor = _NONE  # (study, window, fact), as in `Views`
    sided: Tensor = _NONE  # (study,): whether its side is known
    features: Tensor = _NONE  # (real window, channel, row, column): the frozen blocks' output, in place of the pixels
    notes: dict[str, Tensor] = field(default_factory=dict)  # what one part leaves for a later part or a loss term

    def only(self, kept: Tensor) -> "Batch":
        """The batch with just the windows that are marked in a (study, window) mask."""
        kept = kept & self.mask
        order = (~kept).byte().argsort(dim=1, stable=True)[:, : int(kept.sum(dim=1).max())]
        at = torch.arange(len(kept), device=kept.device)[:, None], order
        pixels, features = (held[kept[self.mask]] if len(held) else held for held in (self.pixels, self.features))
        about = replace(self, role=self.role[at], frames_mm=self.frames_mm[at], acquisition=self.acquisition[at])
        return replace(about, pixels=pixels, features=features, mask=kept[at])

    @classmethod
    def of(cls, studies: Mapping[str, Views], device: torch.device | str = "cpu") -> "Batch":
        def padded(arrays: list[np.ndarray]) -> Tensor:
            return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True).to(device)

        views = studies.values()
        return cls(
            studies=tuple(studies),
            pixels=torch.from_numpy(np.concatenate([one.pixels for one in views])).to(device) / 255,
            mask=padded([np.ones(len(one.role), dtype=bool) for one in views]),
            role=padded([one.role for one in views]),
            frames_mm=padded([one.knee_frames_mm.astype(np.float32) for one in views]),
            acquisition=padded([one.acquisition for one in views]),
            sided=torch.tensor([one.side != "unknown" for one in views], device=device),
        )


# %% [markdown]
# ## Where a token is
#
# A window's frame is its centre $\mathbf c$, its height $\mathbf h$ and its width $\mathbf w$, as vectors. The cell that
# lies a share $u$ of the way down and $v$ across is at
#
# $$\mathbf c + (u - \tfrac12)\,\mathbf h + (v - \tfrac12)\,\mathbf w.$$
#
# Positions are in the knee frame, with $x$ medial, so the same anatomy has the same position in every plane and on both sides.


# %%
#| exporti
@dataclass(frozen=True)
class Tokens:
    """Each field is (study, token, ...). Tokens run window by window, and within a window in reading order."""

    features: Tensor
    position_mm: Tensor
    role: Tensor
    window: Tensor
    mask: Tensor
    prior: Tensor | float = 0.0  # (study, token, finding): added to each finding's attention score
    sharpness: float = 1.0  # multiplies attention scores
    encoded: Tensor = _NONE  # the features as they were before any mixer
    grid: tuple[int, int] = (1, 1)  # rows and columns of tokens in a window
    batch: Batch = field(
        default_factory=lambda: Batch((), _NONE, _NONE, _NONE, _NONE)
    )  # the windows that they came from

    def spread(self, by_window: Tensor) -> Tensor:
        """(study, window, ...) values, repeated for each token of their window."""
        return by_window.repeat_interleave(self.grid[0] * self.grid[1], dim=1)

    def by_window(self, values: Tensor) -> Tensor:
        """(study, token, ...) values as (study, window, cell, ...)."""
        return values.reshape(*self.batch.mask.shape, -1, *values.shape[2:])


def tokenise(maps: Tensor, batch: Batch) -> Tokens:
    """Tokens from the (real window, row, column, feature) maps of a batch."""
    rows, columns = maps.shape[1:3]
    if maps.shape[0] == batch.mask.numel():  # Nothing is padding.
        features = maps.reshape(*batch.mask.shape, *maps.shape[1:])
    else:
        features = maps.new_zeros(*batch.mask.shape, *maps.shape[1:])
        features[batch.mask] = maps
    u, v = ((torch.arange(size, device=maps.device) + 0.5) / size - 0.5 for size in (rows, columns))
    centre, height, width = batch.frames_mm[:, :, None, None].unbind(-2)
    position = centre + u[:, None, None] * height + v[:, None] * width
    window = torch.arange(batch.mask.shape[1], device=maps.device).expand_as(batch.mask)
    tags = (tag.repeat_interleave(rows * columns, dim=1) for tag in (batch.role, window, batch.mask))
    features, (role, window, mask) = features.flatten(1, 3), tags
    return Tokens(
        features, position.flatten(1, 3), role, window, mask, encoded=features, grid=(rows, columns), batch=batch
    )


# %% [markdown]
# ## Token layers
#
# A recipe lists layers that map tokens to tokens under `model.mixers`. The first brings every token's features to one scale, so that a large bright
# lesion does not drown a small one. The next two add what the encoder cannot know. A tear of the medial meniscus looks just like
# one of the lateral; only its position tells them apart. Position enters as sines and cosines of each coordinate, at
# wavelengths from a whole knee down to a ligament. Both embeddings start at zero, so a role that training never met
# adds nothing.


# %%
#| exporti
class Normalisation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tokens) -> Tokens:
        return replace(tokens, features=self.norm(tokens.features))


class RoleEmbedding(nn.Module):
    def __init__(self, width: int, roles: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(roles, width))

    def forward(self, tokens: Tokens) -> Tokens:
        one_hot = nn.functional.one_hot(tokens.role, len(self.table)).to(self.table.dtype)
        return replace(tokens, features=tokens.features + one_hot @ self.table)


def position_code(position_mm: Tensor) -> Tensor:
    """(..., 3) millimetres as (..., 18) sines and cosines."""
    angles = (position_mm[..., None] * (2 * torch.pi / position_mm.new_tensor([240, 120, 60]))).flatten(-2)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


class PositionEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(18, width))

    def forward(self, tokens: Tokens) -> Tokens:
        return replace(tokens, features=tokens.features + position_code(tokens.position_mm) @ self.table)


# %% [markdown]
# Two studies, of two windows and of one, with 2 by 2 feature maps. The windows are coronal and 100 mm wide, so the first
# token of each is 25 mm lateral and 25 mm up; the second study's missing window is masked.

# %%
frame = torch.tensor([[0.0, 0, 0], [0, 0, -100], [100, 0, 0]])
mask = torch.tensor([[True, True], [True, False]])
batch = Batch(("a", "b"), torch.rand(3, 3, 8, 8), mask, torch.zeros(2, 2, dtype=torch.long), frame.expand(2, 2, 3, 3))
tokens = tokenise(torch.rand(3, 2, 2, 16), batch)
assert tokens.features.shape == (2, 8, 16) and tokens.mask.sum(dim=1).tolist() == [8, 4]
assert tokens.position_mm[0, :4].tolist() == [[-25, 0, 25], [25, 0, 25], [-25, 0, -25], [25, 0, -25]]

# %% [markdown]
# ## An atlas of where to look
#
# Embeddings alone are slow to find a small structure from study labels. Attention moves toward whatever varies with the label, and a large
# effusion that merely accompanies a meniscal tear varies more than the tear's few tokens do. So each finding also gets a free number for
# every 12 mm cell of the knee frame, which is added to the attention score of the tokens in that cell. Adam scales each cell's step by its own
# noise, so a small place that agrees with the label every time rises faster than a large one that agrees now and then.


# %%
#| exporti
class Atlas(nn.Module):
    CELL_MM, CELLS = 12, 14
    GAIN = 10  # one cell in thousands needs a score of several units to stand out

    def __init__(self, findings: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(self.CELLS**3, findings))

    def forward(self, tokens: Tokens) -> Tokens:
        x, y, z = (tokens.position_mm / self.CELL_MM + self.CELLS / 2).long().clamp(0, self.CELLS - 1).unbind(-1)
        looked_up = nn.functional.embedding((x * self.CELLS + y) * self.CELLS + z, self.table)
        return replace(tokens, prior=tokens.prior + self.GAIN * looked_up)


# %% [markdown]
# What one study teaches about a place holds for that place in every study, and nowhere else.

# %%
atlas = Atlas(findings=1)
atlas(tokens).prior[0, 0].backward()
atlas.table.data += atlas.table.grad
assert (atlas(tokens).prior[1, :4, 0] > 0).tolist() == [True, False, False, False]

# %% [markdown]
# ## What a window knows of the others
#
# The encoder reads each window alone. It cannot know that the bright line it sees goes on in the next window, or that its stack was acquired
# with a long echo. Two mixers add that, and both begin by changing nothing, so a model that has them starts as the model that has not.
#
# ### A transformer over windows
#
# Each window is summed up as the mean $\bar{\mathbf h}_w$ of its tokens, two transformer layers let those summaries read each other, and the result
# is added back to the window's tokens:
#
# $$\mathbf h_j \leftarrow \mathbf h_j + W\,\mathrm{Transformer}(\bar{\mathbf h})_{w(j)}, \qquad W_\text{start} = 0.$$
#
# Without the zero, a random transformer would scramble good pretrained features before it had learnt anything. List `transformer` after `role`
# and `position` in `model.mixers`, since those are all that it knows of order.


# %%
#| exporti
def zero_linear(given: int, made: int) -> nn.Linear:
    layer = nn.Linear(given, made)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


class WindowTransformer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        heads = math.gcd(width, 4)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.out = nn.Sequential(nn.LayerNorm(width), zero_linear(width, width))

    def forward(self, tokens: Tokens) -> Tokens:
        windows = tokens.by_window(tokens.features).mean(dim=2)
        for layer in self.layers:
            windows = layer(windows, src_key_padding_mask=~tokens.batch.mask)
        return replace(tokens, features=tokens.features + tokens.spread(self.out(windows)))


# %% [markdown]
# ## How it was acquired
#
# A role's name puts a 20 ms and a 60 ms echo in one class. The `acquisition` mixer gives the quantities themselves: slice thickness, the three
# timings, tilt, and three flags. Each comes with a flag that says whether it is known. In training, each fact of each stack is hidden at random
# (`model.acquisition_dropout`), exactly as a silent header would hide it, so the model cannot come to depend on any.
#
# The scanner, its field strength and the patient's sex are left out on purpose. They tell the site, and so how findings get reported.


# %%
#| exporti
class AcquisitionEmbedding(nn.Module):
    TYPICAL = (3.5, 35, 2500, 160, 10, 1, 1, 1)

    def __init__(self, width: int, roles: int, dropout: float) -> None:
        super().__init__()
        self.roles, self.dropout = roles, dropout
        self.embed = nn.Sequential(nn.Linear(2 * len(ACQUISITION), width), nn.ReLU(), zero_linear(width, width))

    def code(self, facts: Tensor, role: Tensor) -> Tensor:
        """(study, window, 2 * fact): each fact on a common scale, and whether it is known."""
        known = facts.isfinite()
        if self.training:
            lots = torch.rand(len(facts), self.roles, facts.shape[-1], device=facts.device)
            known &= lots.take_along_dim(role[..., None] % self.roles, dim=1) >= self.dropout
        scaled = (facts.clamp(min=0) / facts.new_tensor(self.TYPICAL)).log1p()
        return torch.cat([scaled.where(known, 0), known], dim=-1)

    def forward(self, tokens: Tokens) -> Tokens:
        embedded = self.embed(self.code(tokens.batch.acquisition, tokens.batch.role))
        return replace(tokens, features=tokens.features + tokens.spread(embedded))


# %% [markdown]
# Six windows, of which the last is padding. We nudge each one and see whose features move. At the start the transformer passes every window
# through untouched. Once $W$ has left zero, each real window reaches all the others, and padding reaches none.

# %%
from cellmri.base.figures import figure

torch.manual_seed(0)
facts, role = torch.tensor([3, 35, 2500, torch.nan, 8, 1, 1, 0]).expand(1, 6, 8), torch.arange(6)[None]
batch = Batch(("a",), torch.empty(0), role < 5, role, torch.zeros(1, 6, 3, 3), facts)
tokens, transformer = tokenise(torch.randn(5, 1, 1, 8), batch), WindowTransformer(8, dropout=0)
acquisition = AcquisitionEmbedding(8, roles=6, dropout=0.3)
assert torch.equal(acquisition(transformer(tokens)).features, tokens.features)


def influence():
    nudged = (replace(tokens, features=tokens.features + torch.randn(8) * (role == k)[..., None]) for k in range(6))
    moved = [transformer(one).features - transformer(tokens).features for one in nudged]
    return torch.cat(moved).norm(dim=-1)[:, :5].detach()


before = influence()
nn.init.normal_(transformer.out[1].weight, std=0.3)
after = influence()
assert (before > 0).sum() == 5 and (after[:5] > 0).all() and not after[5].any()
with figure(1, 3, (10, 2.9)) as (drawn, panels):
    for panel, moved, title in zip(panels, (before, after), ("at the start", "with W off zero"), strict=False):
        panel.imshow(moved.sqrt(), cmap="Blues")
        panel.set(title=title, xlabel="window that moves", ylabel="window nudged")
    panels[2].imshow(acquisition.code(facts, role)[0, :, 8:], cmap="Blues")
    panels[2].set(title="facts shown in one training step", ylabel="stack")
    panels[2].set_xticks(range(8), ACQUISITION, rotation=60, ha="right")
drawn
