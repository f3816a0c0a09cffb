# %% [markdown]
# # Learning bright nuclei: the three-tier loss
#
# This is the loss of the `anchor` recipe and of the Center model. The [next notebook](07_without_negatives.ipynb) has the default one, which assumes
# nothing about brightness.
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
#| default_exp cells.nets.with_tiers

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import uniform_filter
from torch import Tensor
from torch.nn import functional

from cellmri.cells.lineage import Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.movies import Image
from cellmri.cells.nets.settings import Tiers, TrainSettings
from cellmri.cells.nets.tiles import Cropper, Grid
from cellmri.cells.nets.unet import UNet, viewed

# No second centre is this close to a first. A cell is about four grid steps across, on every axis.
NUCLEUS_STEPS = 2.75

# %% [markdown]
# ## The tiers
#
# "Dark" is judged against the neighbourhood, not the whole image. Otherwise every deep, dim nucleus would be taught as background.


# %%
#| exporti
def squared_distances(shape: Sequence[int], centres: Floats) -> Image:
    """From each voxel to the nearest of some centres; infinite where none is within four voxels."""
    squared = np.full(shape, np.inf, dtype=np.float32)
    lows, highs = (np.ceil(centres + side).astype(int).clip(0, shape) for side in (-4, 4))
    for centre, low, high in zip(centres, lows, highs, strict=True):
        z, y, x = ((np.arange(low[axis], high[axis]) - centre[axis]) ** 2 for axis in range(3))
        box = squared[tuple(map(slice, low, high))]
        np.minimum(box, z[:, None, None] + y[:, None] + x, out=box, casting="same_kind")
    return squared


def bump(squared: Image) -> Image:
    """1 at a centre, and next to nothing two voxels away."""
    return np.asarray(np.exp(-((squared / 1.3**2) ** 2)))


def tiered_targets(image: Image, centres: Floats, tiers: Tiers) -> tuple[Image, Image]:
    """The target and the weight of each voxel, given annotated `centres` in voxels."""
    target = bump(squared := squared_distances(image.shape, centres))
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
        panel.imshow(values[0], cmap="gray" if title == "image" else "magma")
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


def crop_size(unet: UNet, settings: TrainSettings) -> Ints:
    """A flat crop is twice as wide."""
    wanted = np.array(settings.crop) * ([1, 1, 1] if unet.pool[0] > 1 else [0, 2, 2])
    return np.asarray(np.maximum(1, -(-wanted // unet.stride)) * unet.stride)


def disturbed(images: Image, rng: np.random.Generator) -> Image:
    noise = 0.04 * rng.uniform() ** 3 * rng.standard_normal(images.shape, dtype=np.float32)
    return np.asarray((images + rng.uniform(-0.03, 0.06)) * rng.lognormal(0, 0.35) + noise, dtype=np.float32)


@dataclass(frozen=True)
class TieredLoss:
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
        example = torch.from_numpy(np.stack([disturbed(images, rng), targets, weights]))
        return viewed(example, int(rng.integers(8 if size[1] == size[2] else 4)))

    def __call__(self, unet: UNet, rng: np.random.Generator) -> Tensor:
        size = crop_size(unet, self.settings)
        examples = [self._example(size, 2 if unet.attention else 1, rng) for _ in range(self.settings.batch)]
        images, targets, weights = torch.stack(examples, dim=1).to(next(unet.parameters()).device)
        losses = functional.binary_cross_entropy_with_logits(unet(images)[0].float(), targets, weights, reduction="sum")
        return torch.div(losses, weights.sum())
