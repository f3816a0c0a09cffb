# %% [markdown]
# # Augmentation that keeps the anatomy
#
# The usual horizontal flip is wrong for knees. In a coronal slice it swaps medial with lateral and keeps the labels; in a
# sagittal one it puts the kneecap behind the joint. The rule here is that **pixels never move without their frame**.
# Whatever is done to a window is also done to its centre, height and width, so every token still knows which anatomy it shows.

# %%
#| default_exp knee.model.augment

# %%
#| exporti
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from cellmri.knee.model.tokens import Batch


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    """The largest random change of each kind. Each stack of each study draws its own."""

    shift: Annotated[float, Field(ge=0, lt=0.5)] = 0.05  # as a share of the crop
    turn_degrees: Annotated[float, Field(ge=0)] = 8.0
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0.08
    contrast: Annotated[float, Field(ge=0, lt=1)] = 0.2
    mirror: bool = False  # show half of the studies as the other knee
    keep: Annotated[float, Field(gt=0, le=1)] = 1.0  # the share of a study's windows that one step shows
    copies: Annotated[int, Field(ge=1)] = (
        1  # with frozen blocks: the versions of a study that are kept, the plain one first
    )


# %% [markdown]
# ## The anatomical mirror
#
# The mirror image of a knee is the same knee on the other leg. For a window that is seen from the front or from above, that
# reverses the columns, and its width vector with them. For a sagittal window the picture is unchanged, and only the order of
# its three slices reverses. The same function serves for training and for averaging at prediction.


# %%
#| exporti
def mirrored(batch: Batch, studies: Tensor | None = None) -> Batch:
    """The batch with every study, or those marked in `studies`, shown as the other knee."""
    chosen = batch.mask if studies is None else batch.mask & studies[:, None]
    normal = torch.linalg.cross(batch.frames_mm[..., 1, :], batch.frames_mm[..., 2, :])
    sagittal = normal.abs().argmax(dim=-1) == 0
    pixels, frames = batch.pixels.clone(), batch.frames_mm.clone()
    slices = pixels.shape[1] == 3  # six channels are contrasts, and keep their order
    for flipped, axis in ((chosen & sagittal & slices, 1), (chosen & ~sagittal, 3)):
        pixels[flipped[batch.mask]] = pixels[flipped[batch.mask]].flip(axis)
    frames[..., 2, :] *= torch.where(chosen & ~sagittal, -1, 1)[..., None]
    return replace(batch, pixels=pixels, frames_mm=frames)


# %% [markdown]
# ## Turning, zooming and shifting
#
# A new window samples the old one at $A\,\mathbf q + \mathbf t$, where $\mathbf q$ runs from $-1$ to $1$ across and down. So its
# width and height are the old ones combined by the columns of $A$, and its centre has moved by half of $\mathbf t$ along them.


# %%
#| exporti
def thinned(batch: Batch, keep: float, rng: np.random.Generator) -> Batch:
    """The batch with a random share of each study's windows."""
    if keep == 1:
        return batch
    lots = torch.from_numpy(rng.random(batch.mask.shape, dtype=np.float32)).to(batch.mask.device) + ~batch.mask
    return batch.only(lots.argsort(dim=1).argsort(dim=1) < keep * batch.mask.sum(dim=1, keepdim=True))


def augmented(batch: Batch, settings: AugmentSettings, rng: np.random.Generator) -> Batch:
    """A randomly changed copy of a batch, whose frames still say where its pixels are."""
    batch = thinned(batch, settings.keep, rng)
    draws = torch.from_numpy(rng.uniform(-1, 1, (len(batch.mask), int(batch.role.max()) + 1, 6))).to(batch.pixels)
    turn, zoom, across, down, gain, gamma = draws.take_along_dim(batch.role[..., None], dim=1).unbind(-1)
    angle, scale = turn * np.radians(settings.turn_degrees), 1 + zoom * settings.zoom
    cos, sin = scale * angle.cos(), scale * angle.sin()
    theta = torch.stack([cos, -sin, 2 * settings.shift * across, sin, cos, 2 * settings.shift * down], dim=-1)
    theta = theta.reshape(*batch.mask.shape, 2, 3)

    grid = affine_grid(theta[batch.mask], list(batch.pixels.shape), align_corners=False)
    pixels = grid_sample(batch.pixels, grid, align_corners=False)
    gain, gamma = (settings.contrast * draw[batch.mask][:, None, None, None] for draw in (gain, gamma))
    pixels = pixels * (1 + gain + 2 * gamma * (1 - pixels))  # a gain, and a bend that moves the middle greys

    width, height, moved = (theta.mT @ batch.frames_mm[..., [2, 1], :]).unbind(-2)
    frames = torch.stack([batch.frames_mm[..., 0, :] + moved / 2, height, width], dim=-2)
    batch = replace(batch, pixels=pixels, frames_mm=frames)
    if not settings.mirror:
        return batch
    return mirrored(batch, torch.from_numpy(rng.random(len(batch.mask)) < 0.5).to(batch.mask))


# %% [markdown]
# The test is a bright spot on the medial side of a coronal window. However hard the picture is turned and mirrored, the
# brightest token is still at the spot's position in the knee.

# %%
from cellmri.base.figures import figure
from cellmri.knee.model.tokens import tokenise

picture = torch.full((1, 3, 100, 100), 0.2)
picture[..., 39:42, 74:77] = 1
frame = torch.tensor([[[[0.0, 0, 0], [0, 0, -100], [100, 0, 0]]]])
plain = Batch(("a",), picture, torch.tensor([[True]]), torch.tensor([[0]]), frame)
hard, rng = AugmentSettings(shift=0.1, turn_degrees=30, zoom=0.2, mirror=True), np.random.default_rng(2)

with figure(1, 5, (10, 2.3)) as (drawn, panels):
    for panel, batch in zip(panels, [plain, *(augmented(plain, hard, rng) for _ in range(4))], strict=True):
        tokens = tokenise(batch.pixels.permute(0, 2, 3, 1), batch)
        spot = tokens.position_mm[tokens.features[..., 0] > 0.6].mean(dim=0)
        assert torch.allclose(spot, torch.tensor([25.5, 0, 9.5]), atol=1)
        panel.imshow(batch.pixels[0, 0], cmap="gray", vmin=0, vmax=1)
        panel.set(title=f"{spot[0]:.0f} mm medial")
        panel.axis("off")
drawn
