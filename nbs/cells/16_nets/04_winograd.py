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

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cellmri.base.compiled import compiled

Values = NDArray[np.float32]
WIDE = 32  # Input channels from which it pays, and the channels that are transformed together.
_TILES = 32  # That are multiplied together, and still fit in the processor's cache.
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # In 24ths.
_TWO, _FOUR, _EIGHT = np.float32(2), np.float32(4), np.float32(8)

# %% [markdown]
# ## The transforms
#
# A *tile* is 6 × 6 × 6 inputs, and gives 4 × 4 × 4 outputs. It lies flat in memory, with 32 channels at each place, so the processor works on many channels
# at once. $B^\top$ and $A^\top$ hold only small whole numbers, and are written out as sums. Each reads along the tile's first axis and writes along its last,
# so three calls transform every axis, and leave them in their old order.


# %%
#| exporti
@compiled
def _times_bt(tile: Values, out: Values) -> None:
    """From (6, 36, WIDE) to (36, 6, WIDE)."""
    far = 36 * WIDE
    for line in range(36):
        for channel in range(WIDE):
            at, to = line * WIDE + channel, 6 * line * WIDE + channel
            d0, d1, d2 = tile[at], tile[at + far], tile[at + 2 * far]
            d3, d4, d5 = tile[at + 3 * far], tile[at + 4 * far], tile[at + 5 * far]
            even, odd, even2, odd2 = d4 - _FOUR * d2, d3 - _FOUR * d1, d4 - d2, _TWO * (d3 - d1)
            out[to], out[to + 5 * WIDE] = _FOUR * (d0 - d2) + even2, d5 - d3 - _TWO * odd2
            out[to + WIDE], out[to + 2 * WIDE] = even + odd, even - odd
            out[to + 3 * WIDE], out[to + 4 * WIDE] = even2 + odd2, even2 - odd2


@compiled
def _times_at(tile: Values, out: Values, lines: int) -> None:
    """From (6, lines, WIDE) to (lines, 4, WIDE)."""
    products = tile[: 6 * lines * WIDE].reshape(6, -1)
    for line in range(lines):
        for channel in range(WIDE):
            at, to = np.uint64(line * WIDE + channel), 4 * line * WIDE + channel
            even, odd = products[1, at] + products[2, at], products[1, at] - products[2, at]
            even2, odd2 = products[3, at] + products[4, at], products[3, at] - products[4, at]
            out[to], out[to + WIDE] = products[0, at] + even + even2, odd + _TWO * odd2
            out[to + 2 * WIDE], out[to + 3 * WIDE] = even + _FOUR * even2, odd + _EIGHT * odd2 + products[5, at]


# %% [markdown]
# In one dimension, six multiplications give the four outputs of a filter.

# %%
taps, inputs = np.array([1.0, -2, 3]), np.array([3.0, 1, 4, 1, 5, 9], dtype=np.float32)
transformed, outputs = np.zeros((2, 216 * WIDE), dtype=np.float32)
_times_bt(inputs.repeat(36 * WIDE), transformed)
_times_at((_G @ taps / 24 * transformed[: 6 * WIDE : WIDE]).astype(np.float32).repeat(WIDE), outputs, 1)
assert np.allclose(outputs[: 4 * WIDE : WIDE], np.correlate(inputs, taps))
outputs[: 4 * WIDE : WIDE]

# %% [markdown]
# ## Some tiles
#
# Between the two transforms, each of a tile's 216 places has a matrix product of its own, from input channels to output channels. So tiles are spread out
# as (216, tiles, channels), and collected from that shape. Each is transformed while it is in the processor's nearest cache. Indices are unsigned in the
# inner loops, which spares numba from asking whether they count from the end.


# %%
#| exporti
@compiled
def _spread(planes: Values, corners: NDArray[np.int64], tiles: Values) -> None:
    """From the tiles of (6, y, x, channels) `planes` that start at these (y, x) corners."""
    one, other = np.zeros(216 * WIDE, np.float32), np.zeros(216 * WIDE, np.float32)
    for tile in range(len(corners)):
        for first in range(0, planes.shape[3], WIDE):
            count = min(WIDE, planes.shape[3] - first)
            for place, (z, y, x) in enumerate(np.ndindex(6, 6, 6)):
                row, column = np.uint64(corners[tile, 0] + y), np.uint64(corners[tile, 1] + x)
                for channel in range(count):
                    one[np.uint64(place * WIDE + channel)] = planes[z, row, column, np.uint64(first + channel)]
            _times_bt(one, other)
            _times_bt(other, one)
            _times_bt(one, other)
            for place in range(216):
                for channel in range(count):
                    tiles[place, tile, np.uint64(first + channel)] = other[np.uint64(place * WIDE + channel)]


@compiled
def _collect(tiles: Values, corners: NDArray[np.int64], bias: Values, planes: Values) -> None:
    """Into (4, y, x, channels) `planes`, with the bias and the ReLU."""
    one, other = np.zeros(216 * WIDE, np.float32), np.zeros(216 * WIDE, np.float32)
    for tile in range(len(corners)):
        for first in range(0, len(bias), WIDE):
            count = min(WIDE, len(bias) - first)
            for place in range(216):
                for channel in range(count):
                    one[np.uint64(place * WIDE + channel)] = tiles[place, tile, np.uint64(first + channel)]
            for source, target, lines in ((one, other, 36), (other, one, 24), (one, other, 16)):
                _times_at(source, target, lines)
            for place, (z, y, x) in enumerate(np.ndindex(4, 4, 4)):
                row, column = np.uint64(corners[tile, 0] + y), np.uint64(corners[tile, 1] + x)
                for channel in range(count):
                    value = other[np.uint64(place * WIDE + channel)] + bias[np.uint64(first + channel)]
                    planes[z, row, column, np.uint64(first + channel)] = np.float32(0) if value < 0 else value


# %% [markdown]
# ## A whole layer
#
# Six planes at a time are copied into a frame of zeros, which is the layer's padding and also rounds the size up to whole tiles. Planes that have been copied
# are not needed again, so if the result has the input's shape, it takes its place.


# %%
#| exporti
def convolved_relu(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv3d(maps, weight, bias, padding=1).relu()` for a 3 × 3 × 3 kernel, in float32 and channels last, with no gradient. It may overwrite `maps`."""
    (batch, inputs, depth, height, width), outputs = maps.shape, len(weight)
    kernels = weight.detach().permute(2, 3, 4, 1, 0).contiguous()
    for done in range(3):
        kernels = maps.new_tensor(_G) / 24 @ kernels.view(6**done, 3, -1)
    deep, down, across = (-(-size // 4) for size in (depth, height, width))
    batches = np.array_split(4 * np.argwhere(np.ones((down, across))).copy(), -(-down * across // _TILES))
    planes = maps.new_zeros(6, 4 * down + 2, 4 * across + 2, inputs)
    tiles, products = (maps.new_zeros(216, len(batches[0]), channels) for channels in (inputs, outputs))
    shape, voxels = (batch, 4 * deep, 4 * down, 4 * across, outputs), maps.movedim(1, -1)
    whole = voxels if voxels.shape == shape and voxels.is_contiguous() else maps.new_empty(shape)
    for image, z in product(range(batch), range(deep)):
        there = voxels[image, 4 * z : 4 * z + 5]
        planes[0] = planes[4] if z else 0
        planes[1 : 1 + len(there), 1 : height + 1, 1 : width + 1], planes[1 + len(there) :] = there, 0
        for corners in batches:
            _spread(planes.numpy(), corners, tiles.numpy())
            torch.bmm(tiles, kernels.view(216, inputs, outputs), out=products)
            _collect(products.numpy(), corners, bias.detach().numpy(), whole[image, 4 * z : 4 * z + 4].numpy())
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
