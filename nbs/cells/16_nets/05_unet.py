# %% [markdown]
# # The U-Net
#
# A U-Net turns an image into a map of cell centres, and into a few *features* at each voxel that later describe the cell there. By default it looks at one
# frame. The *temporal* U-Net of the `anchor` recipe looks at two at once. Each goes through the same convolutions, and at every stage but the finest each
# voxel may attend to itself in the other frame, so a nucleus that is faint now can borrow from a moment ago. With few annotations, that is worth less
# than seeing twice as many different crops.

# %%
#| default_exp cells.nets.unet

# %%
#| exporti
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from cellmri.cells.lineage import Ints
from cellmri.cells.nets.winograd import WIDE, convolved_relu

# %% [markdown]
# ## Attention over time
#
# At one voxel, frame $a$ takes $\sum_b \operatorname{softmax}_b(q_a \cdot k_b / \sqrt{c})\, v_b$ from the frames $b$. There is no code for
# which frame is first, so one pass serves both frames equally, and every frame of a movie is encoded only once.
#
# Between two frames the softmax is a sigmoid of $q_a \cdot (k_0 - k_1)$, and layers that follow each other can be multiplied out beforehand. That leaves
# three products of the eight, so a processor predicts that way, one plane at a time, which stays in its cache.


# %%
#| exporti
class _TimeAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def _attended(self, voxels: Tensor) -> Tensor:
        query, key, value = self.project(voxels).chunk(3, dim=-1)
        affinity = (query[:, :, None] * key[:, None]).sum(-1, keepdim=True) / key.shape[-1] ** 0.5
        borrowed = (affinity.softmax(2) * value[:, None]).sum(2)
        return cast(Tensor, voxels + self.mix(borrowed))

    def _of_a_pair(self, voxels: Tensor) -> Tensor:
        (query, key, value), (query_bias, _, value_bias) = self.project.weight.chunk(3), self.project.bias.chunk(3)
        key, attended = key / len(key) ** 0.5, torch.empty_like(voxels)
        asking, offset, lending = query.T @ key, query_bias @ key, (self.mix.weight @ value, self.mix(value_bias))
        for plane, out in zip(voxels.unbind(2), attended.unbind(2), strict=True):
            change, lent = plane[:, :1] - plane[:, 1:], functional.linear(plane, *lending)
            affinity = (plane * functional.linear(change, asking)).sum(-1) + change @ offset
            torch.add(plane, lent[:, 1:].lerp(lent[:, :1], affinity.sigmoid()[..., None]), out=out)
        return attended

    def forward(self, maps: Tensor, frames: int) -> Tensor:
        voxels = torch.unflatten(maps.movedim(1, -1), 0, (-1, frames))
        plain = maps.is_cpu and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        attend = self._of_a_pair if plain and frames == 2 else self._attended
        return attend(voxels).flatten(0, 1).movedim(-1, 1)


# %% [markdown]
# ## One layer
#
# A layer is a convolution, a batch normalisation and a ReLU. At the finest stage a map is tens of megabytes, and on a CPU getting fresh memory for it can cost
# as much as computing it. Once trained, the normalisation is a scale and a shift, so a full-precision prediction folds it into the convolution
# and makes one map, not two. A wide layer in 3D also [multiplies less](04_winograd.ipynb),
# unless there are more than two threads, which its small steps cannot keep busy.


# %%
#| exporti
class _Layer(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, deep: int) -> None:
        convolution = nn.Conv3d(inputs, outputs, (1 + 2 * deep, 3, 3), padding=(deep, 1, 1), bias=False)
        super().__init__(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))

    def forward(self, maps: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled() or torch.is_autocast_enabled(maps.device.type):
            return cast(Tensor, super().forward(maps))  # type: ignore[no-untyped-call]
        convolution, norm, _ = cast(tuple[nn.Conv3d, nn.BatchNorm3d, nn.ReLU], self)
        fused = fuse_conv_bn_eval(convolution, norm)
        wide = fused.kernel_size[0] == 3 and fused.in_channels >= WIDE and maps.dtype == torch.float32
        if wide and maps.is_cpu and torch.get_num_threads() <= 2:
            return convolved_relu(maps, fused.weight, cast(Tensor, fused.bias))
        return cast(Tensor, fused(maps)).relu_()


# %% [markdown]
# ## On the way up
#
# Each coarse voxel is narrowed to the finer stage's width, and added to the block of fine voxels that it came from. A prediction keeps nothing for
# gradients, so it adds to the blocks where they lie, and never makes the enlarged map.


# %%
#| exporti
def _merged(fine: Tensor, coarse: Tensor, narrow: nn.Conv3d, pool: tuple[int, ...]) -> Tensor:
    if torch.is_grad_enabled():
        narrowed = narrow(coarse).contiguous(memory_format=torch.channels_last_3d)  # As `fine` is.
        return functional.interpolate(narrowed, scale_factor=pool).add_(fine)
    narrowed = functional.linear(coarse.movedim(1, -1), narrow.weight.flatten(1), narrow.bias)
    batch, z, y, x, width = narrowed.shape
    blocks = fine.movedim(1, -1).view(batch, z, pool[0], y, pool[1], x, pool[2], width)
    blocks += narrowed[:, :, None, :, None, :, None]
    return fine


# %% [markdown]
# ## The network
#
# A 2D movie is a volume of one plane, with kernels that are one plane deep. Brightness enters through $\operatorname{asinh}$, which is like a
# logarithm for all but the darkest voxels: a deep, dim nucleus then differs from a shallow one by an offset and not by a factor.
#
# No layer looks at the whole image (batch normalisation is a fixed map once trained). An output therefore depends only on the input within
# `halo` voxels, which is what lets tiles join without a seam.


# %%
#| exporti
def compressed(images: Tensor) -> Tensor:
    return torch.asinh(8 * images)


class UNet(nn.Module):
    """Maps (batch, frames, z, y, x) images to centre logits of that shape, and features with one more, last, axis."""

    def __init__(self, widths: Sequence[int], features: int, ndim: int, *, temporal: bool, border: int = 0) -> None:
        super().__init__()
        deep = int(ndim == 3)
        layer = partial(_Layer, deep=deep)
        self.pool, self.border = (1 + deep, 2, 2), np.array([0, border, border])
        self.down = nn.ModuleList(nn.Sequential(layer(a, b), layer(b, b)) for a, b in pairwise([1, *widths]))
        self.attention = nn.ModuleList(_TimeAttention(width) for width in widths[1:] if temporal)
        self.narrow = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(layer(width, width if stage else features) for stage, width in enumerate(widths))
        self.centre = nn.Linear(features, 1)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @property
    def stride(self) -> Ints:
        """What the size of an input must be a multiple of."""
        return np.array([size ** len(self.narrow) for size in self.pool])

    @property
    def halo(self) -> Ints:
        """How far an output can see: three convolutions at each stage, and the pooling between them."""
        return np.where(np.array(self.pool) > 1, 7 * 2 ** len(self.narrow) - 4, 0)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        first, second = self.down[0].children()
        with torch.autocast(images.device.type, enabled=False):  # Rounded pixels would lose a dim nucleus's contrast.
            maps = first(compressed(images).flatten(0, 1)[..., None].movedim(-1, 1))
        skips = [maps := second(maps)]
        for stage in range(1, len(self.down)):
            maps = self.down[stage](functional.max_pool3d(maps, self.pool))
            if self.attention:
                maps = self.attention[stage - 1](maps, images.shape[1])
            skips.append(maps)
        maps = self.up[-1](skips.pop())
        for stage in reversed(range(len(self.narrow))):
            maps = self.up[stage](_merged(skips.pop(), maps, cast(nn.Conv3d, self.narrow[stage]), self.pool))
        features = maps.movedim(1, -1).unflatten(0, images.shape[:2])
        with torch.autocast(images.device.type, enabled=False):  # Rounded logits would tie, and blur a peak's place.
            return self.centre(features.to(images.dtype))[..., 0], features


# %% [markdown]
# We poke one pixel of the second frame, and see which outputs of the first frame feel it. Some do, and none beyond the halo.

# %%
torch.manual_seed(0)
unet = UNet((8, 16, 32), features=16, ndim=2, temporal=True).double().eval()
images = torch.rand(1, 2, 1, 96, 96, dtype=torch.float64)
poked = images.clone()
poked[0, 1, 0, 48, 47] += 100
with torch.no_grad():
    felt = (unet(poked)[0] - unet(images)[0])[0, 0, 0].nonzero() - torch.tensor([48, 47])
assert 12 < felt.abs().max() <= unet.halo[1]

# %% [markdown]
# The short cuts that prediction takes, without gradients, change nothing.

# %%
unet, images = UNet((4, 32), features=4, ndim=3, temporal=True), 5 * torch.rand(2, 2, 8, 12, 12)
unet(images)  # Moves the running statistics away from 0 and 1.
step_by_step = unet.eval()(images)
with torch.no_grad():
    torch.testing.assert_close(unet(images), step_by_step)

# %% [markdown]
# ## The eight symmetries
#
# A microscope has an axis, z, but it does not care about flips and quarter turns in the plane. Those eight *views* multiply the training data, and
# averaging a network's outputs over them steadies it. View 0 is the image as it is.


# %%
#| exporti
def viewed(images: Tensor, view: int) -> Tensor:
    """Flip the last two axes as bits 0 and 1 of `view` say, then swap them if bit 2 is set."""
    if view & 3:
        images = images.flip([axis for axis, bit in ((-2, 1), (-1, 2)) if view & bit])
    return images.transpose(-2, -1) if view & 4 else images


def unviewed(images: Tensor, view: int) -> Tensor:
    return viewed(viewed(images, view & 4), view & 3)


def view_matrix(view: int) -> Ints:
    """What a view does to (z, y, x) row vectors."""
    flips = np.diag([1, -1 if view & 1 else 1, -1 if view & 2 else 1])
    return flips[:, [0, 2, 1]] if view & 4 else flips


# %%
spot = torch.zeros(1, 7, 7)
spot[0, 3 + 1, 3 + 2] = 1
for view in range(8):
    assert torch.equal(unviewed(viewed(spot, view), view), spot)
    assert np.array_equal(viewed(spot, view).nonzero()[0].numpy() - [0, 3, 3], [0, 1, 2] @ view_matrix(view))
view_matrix(5)
