# %% [markdown]
# # A convolution with an eighth of the multiplications
#
# On a CPU, nearly all of a wide U-Net's time goes into 3 × 3 × 3 convolutions, and torch already runs those at the processor's limit. The only way on is
# to multiply less. Winograd's minimal filtering (Lavin and Gray 2016) gives four outputs of a 3-tap filter $g$ from six inputs $d$ with six
# multiplications, where the direct way takes twelve:
#
# $$y = A^\top \big[(G g) \odot (B^\top d)\big]$$
#
# $B^\top$ and $G$ evaluate two polynomials at $0, \pm 1, \pm 2$ and $\infty$, and $A^\top$ goes back from their product. Applied along all three axes, it
# turns 1,728 multiplications into 216. The transforms are paid once for each channel, and the products once for each *pair* of channels, so this pays only
# in wide layers. GPU libraries do the same by themselves; torch's CPU library does not.

# %%
#| default_exp cells.nets.winograd

# %%
#| exporti
from itertools import product

import torch
from torch import Tensor

WIDE = 32  # Input channels from which it pays.
_TILES = 64  # That are transformed together, and still fit in the processor's cache.
_BT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # In 24ths.
_AT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]

# %%
taps, inputs = torch.tensor([1.0, -2, 3]), torch.tensor([3.0, 1, 4, 1, 5, 9])
back, of_taps, of_inputs = (torch.tensor(rows).float() for rows in (_AT, _G, _BT))
outputs = back @ ((of_taps @ taps / 24) * (of_inputs @ inputs))
assert torch.allclose(outputs, inputs.unfold(0, 3, 1) @ taps)
outputs

# %% [markdown]
# ## Some rows of tiles
#
# A *tile* is 6 × 6 × 6 inputs, and gives 4 × 4 × 4 outputs. With the place in the tile as the first axes, and tiles and channels as the last, every step
# is one matrix product over long rows. The steps write to two buffers in turn, because fresh memory would cost more than the arithmetic.


# %%
#| exporti
def _filtered(rows: Tensor, kernels: Tensor, bt: Tensor, at: Tensor, buffers: Tensor) -> Tensor:
    """From (6, 4 down + 2, 4 across + 2, inputs) to (4, down, 4, across, 4, outputs)."""

    def times(left: Tensor, right: Tensor, buffer: int) -> Tensor:
        shape = len(right), left.shape[-2], right.shape[2]
        out = buffers[buffer, : shape[0] * shape[1] * shape[2]].view(shape)
        return torch.bmm(left.expand(len(right), -1, -1), right, out=out)

    along_z = times(bt, rows.flatten(1)[None], 0).view(rows.shape)
    tiles = along_z.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 4, 5, 1, 2, 3)
    values = buffers[1, : tiles.numel()].view(tiles.shape).copy_(tiles)
    values = times(bt, times(bt, values.view(6, 6, -1), 0).view(36, 6, -1), 1)
    values = times(values.view(216, -1, rows.shape[3]), kernels, 0)
    for done in range(3):
        values = times(at, values.view(4**done, 6, -1), 1 - done % 2)
    return values.view(4, 4, 4, *tiles.shape[3:5], -1).permute(0, 3, 1, 4, 2, 5)


# %% [markdown]
# ## A whole layer
#
# Six planes at a time are copied into a frame of zeros, which is the layer's padding and also rounds the size up to whole tiles. The bias and the ReLU
# are applied while the result is still in the cache. Planes that have been copied are not needed again, so if the result has the input's shape, it takes
# its place.


# %%
#| exporti
def convolved_relu(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv3d(maps, weight, bias, padding=1).relu()` for a 3 × 3 × 3 kernel, channels last, with no gradient. It may overwrite `maps`."""
    (batch, inputs, depth, height, width), outputs = maps.shape, len(weight)
    bt, g, at = (maps.new_tensor(rows) for rows in (_BT, _G, _AT))
    kernels = weight.permute(2, 3, 4, 1, 0).contiguous()
    for done in range(3):
        kernels = g / 24 @ kernels.view(6**done, 3, -1)
    deep, down, across = (-(-size // 4) for size in (depth, height, width))
    step, planes = max(1, _TILES // across), maps.new_zeros(6, 4 * down + 2, 4 * across + 2, inputs)
    buffers = maps.new_empty(2, 216 * step * across * max(inputs, outputs))
    shape, voxels = (batch, 4 * deep, 4 * down, 4 * across, outputs), maps.movedim(1, -1)
    whole = voxels if voxels.shape == shape and voxels.is_contiguous() else maps.new_empty(shape)
    result = whole.view(batch, deep, 4, down, 4, across, 4, outputs)
    for image, z in product(range(batch), range(deep)):
        there = voxels[image, 4 * z : 4 * z + 5]
        planes[0] = planes[4] if z else 0
        planes[1 : 1 + len(there), 1 : height + 1, 1 : width + 1], planes[1 + len(there) :] = there, 0
        for y in range(0, down, step):
            rows = planes[:, 4 * y : 4 * (y + step) + 2]
            filtered = _filtered(rows, kernels.view(216, inputs, outputs), bt, at, buffers)
            result[image, z, :, y : y + step] = filtered.add_(bias).relu_()
    return whole[:, :depth, :height, :width].contiguous().movedim(-1, 1)


# %% [markdown]
# The result is torch's, up to rounding, whatever the size. Here the input is the [real worm](../25_examples.ipynb), under 32 gains.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example

torch.manual_seed(0)
frame = torch.from_numpy(example().movie.frame(12)[::3, ::2, ::2][:, :-1, :-3].copy())
maps, layer = torch.randn(2, 32, 1, 1, 1) * frame / frame.max(), torch.nn.Conv3d(32, 40, 3, padding=1)
with torch.no_grad():
    direct, fast = layer(maps).relu(), convolved_relu(maps, layer.weight, layer.bias)
assert (direct - fast).abs().max() < 1e-4 * direct.max()

shown = direct[0].std(dim=(1, 2, 3)).argmax(), len(frame) // 2
with figure(1, 2, (8, 2.8)) as (drawn, panels):
    for axes, values, title in zip(panels, (fast, fast - direct), ("One output channel", "Less torch's"), strict=True):
        drawn.colorbar(axes.imshow(values[0][shown], cmap="gray"))
        axes.set(title=title, xlabel="x (voxels)")
drawn
