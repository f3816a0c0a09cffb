# %% [markdown]
# # The temporal U-Net
#
# A U-Net turns an image into a map of cell centres, and into a few *features* at each voxel that later describe the cell there. Ours looks at two
# frames at once. Each goes through the same convolutions, and at every stage but the finest each voxel may attend to itself in the other frame,
# so a nucleus that is faint now can borrow from a moment ago. With the attention left out and one frame, the same network is the Center model.

# %%
#| default_exp cells.nets.unet

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from cellmri.cells.lineage import Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.movies import Image
from cellmri.cells.nets.settings import Tiers, TrainSettings
from cellmri.cells.nets.tiles import Cropper, Grid

# %% [markdown]
# ## Attention over time
#
# At one voxel, frame $a$ takes $\sum_b \operatorname{softmax}_b(q_a \cdot k_b / \sqrt{c})\, v_b$ from the frames $b$. There is no code for
# which frame is first, so one pass serves both frames equally, and every frame of a movie is encoded only once.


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

    def forward(self, maps: Tensor, frames: int) -> Tensor:
        voxels = torch.unflatten(maps.movedim(1, -1), 0, (-1, frames))
        if maps.is_cpu and not torch.is_grad_enabled():  # One plane at a time stays in the processor's cache.
            attended = torch.stack([self._attended(plane) for plane in voxels.unbind(2)], dim=2)
        else:
            attended = self._attended(voxels)
        return attended.flatten(0, 1).movedim(-1, 1)


# %% [markdown]
# ## One layer
#
# A layer is a convolution, a batch normalisation and a ReLU. At the finest stage a map is tens of megabytes, and on a CPU getting fresh memory for it can cost
# as much as computing it. Once trained, the normalisation is a scale and a shift, so a full-precision prediction folds it into the convolution
# and makes one map, not two.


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
        return cast(Tensor, fuse_conv_bn_eval(convolution, norm)(maps)).relu_()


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

    def __init__(self, widths: Sequence[int], features: int, ndim: int, *, temporal: bool) -> None:
        super().__init__()
        deep = int(ndim == 3)
        layer = partial(_Layer, deep=deep)
        self.pool = (1 + deep, 2, 2)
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
unet, images = UNet((4, 8), features=4, ndim=3, temporal=True), 5 * torch.rand(2, 2, 8, 12, 12)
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

# %% [markdown]
# ## Learning centres from sparse truth
#
# When 3% of cells are annotated, an ordinary loss tells the network that the other 97% are background, and it learns to find nothing. What do we really
# know about a voxel? There are three tiers.
#
# | Tier | Voxels | Target | Weight |
# |---|---|---|---|
# | centre | close to an annotated centre | 1, falling off with distance | high |
# | sure background | the rest of that nucleus, since no other centre can be inside it; and voxels darker than their surroundings | 0 | 1 |
# | unknown | everything else | 0 | almost none |
#
# The last weight is not quite zero. An unannotated nucleus looks like the annotated ones, whose weight wins. Debris looks like nothing that was ever
# annotated, so even a feeble push removes it.

# %%
#| exporti


# No second centre is this close to a first. A cell is about four grid steps across, on every axis.
NUCLEUS_STEPS = 2.75

# %% [markdown]
# ## The tiers
#
# "Dark" is judged against the neighbourhood, not the whole image. Otherwise every deep, dim nucleus would be taught as background.


# %%
#| exporti
def tiered_targets(image: Image, centres: Floats, tiers: Tiers) -> tuple[Image, Image]:
    """The target and the weight of each voxel, given annotated `centres` in voxels."""
    squared = np.full(image.shape, np.inf, dtype=np.float32)
    for centre in centres:
        z, y, x = ((np.arange(size) - centre[axis]) ** 2 for axis, size in enumerate(image.shape))
        np.minimum(squared, z[:, None, None] + y[:, None] + x, out=squared, casting="same_kind")
    target = np.exp(-((squared / 1.3**2) ** 2))
    dark = uniform_filter(image, 3) < uniform_filter(image, 7)
    background = np.where(dark | (squared < NUCLEUS_STEPS**2), tiers.background, tiers.unknown)
    weight = tiers.centre * target + background * (1 - target)
    return (tiers.centre * target / np.maximum(weight, 1e-9)).astype(np.float32), weight.astype(np.float32)


# %%
from cellmri.base.figures import figure
from cellmri.cells.simulate import Simulation, simulate_video

movie, complete = simulate_video(Simulation(shape=(1, 1, 96, 96)), np.random.default_rng(0))
grid = Grid(movie, (1.625, 1.625, 1.625))
image, centres = grid.read(0, 0 * grid.shape, grid.shape), complete.positions / 1.625
target, weight = tiered_targets(image, centres[:4], Tiers())
at_centres = weight[tuple(np.rint(centres).astype(int).clip(max=grid.shape - 1).T)]
assert at_centres[:4].min() > 10 and np.mean(at_centres[4:] < 0.1) > 0.9

with figure(1, 3, size=(8, 2.9)) as (drawn, panels):
    for panel, title, values in zip(
        panels, ["image", "target", "log weight"], [image, target, np.log(weight)], strict=True
    ):
        panel.imshow(values[0], cmap="gray" if title == "image" else "mako")
        panel.set_title(title)
        panel.axis("off")
drawn

# %% [markdown]
# ## Crops
#
# Each crop holds an annotated cell at a random place: were it always in the middle, the network could learn the middle. It comes with the frame
# before or after, in a random view, and with a random gain, offset and extra noise, since the next embryo will be brighter or murkier than these.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class AnnotatedMovie:
    """A movie on the model's grid, and its truth."""

    grid: Grid
    truth: Lineage

    @cached_property
    def centres(self) -> dict[int, Floats]:
        """The annotated centres of each frame, in grid voxels."""
        voxels = self.truth.positions / self.grid.step_um
        return {t: voxels[rows] for t, rows in rows_by_frame(self.truth.frames).items()}


def _crop_start(centre: Floats, size: Ints, shape: Ints, rng: np.random.Generator) -> Ints:
    start = np.rint(centre - rng.uniform(0.15, 0.85, 3) * (size - 1)).astype(np.int64)
    return np.asarray(start.clip(0, np.maximum(shape - size, 0)))


def _disturbed(images: Image, rng: np.random.Generator) -> Image:
    noise = 0.04 * rng.uniform() ** 3 * rng.standard_normal(images.shape, dtype=np.float32)
    return np.asarray((images + rng.uniform(-0.03, 0.06)) * rng.lognormal(0, 0.35) + noise, dtype=np.float32)


@dataclass(frozen=True)
class CentreLoss:
    """The three-tier loss of a U-Net on a random batch of crops."""

    movies: Sequence[AnnotatedMovie]
    crop: Cropper
    settings: TrainSettings
    tiers: Tiers

    def _example(self, size: Ints, frames: int, rng: np.random.Generator) -> Tensor:
        """Images, targets and weights: (3, frames, z, y, x)."""
        sizes = np.array([len(annotated.truth) for annotated in self.movies])
        annotated = self.movies[rng.choice(len(sizes), p=sizes / sizes.sum())]
        grid, node = annotated.grid, rng.integers(len(annotated.truth))
        start, t = (
            _crop_start(annotated.truth.positions[node] / grid.step_um, size, grid.shape, rng),
            annotated.truth.frames[node],
        )
        partner = rng.choice([other for other in (t - 1, t + 1) if 0 <= other < len(grid.movie)] or [t])
        layers = []
        for frame in [int(t), int(partner)][:frames]:
            image, centres = (
                self.crop(grid, frame, start, start + size),
                annotated.centres.get(frame, np.zeros((0, 3))) - start,
            )
            near = ((centres > -NUCLEUS_STEPS) & (centres < size + NUCLEUS_STEPS)).all(axis=1)
            layers.append((image, *tiered_targets(image, centres[near], self.tiers)))
        images, targets, weights = map(np.stack, zip(*layers, strict=True))
        example = torch.from_numpy(np.stack([_disturbed(images, rng), targets, weights]))
        return viewed(example, int(rng.integers(8 if size[1] == size[2] else 4)))

    def __call__(self, unet: UNet, rng: np.random.Generator) -> Tensor:
        wanted = np.array(self.settings.crop) * ([1, 1, 1] if unet.pool[0] > 1 else [0, 2, 2])
        size = np.maximum(1, -(-wanted // unet.stride)) * unet.stride
        examples = [self._example(size, 2 if unet.attention else 1, rng) for _ in range(self.settings.batch)]
        images, targets, weights = torch.stack(examples, dim=1).to(next(unet.parameters()).device)
        losses = functional.binary_cross_entropy_with_logits(unet(images)[0].float(), targets, weights, reduction="sum")
        return torch.div(losses, weights.sum())
