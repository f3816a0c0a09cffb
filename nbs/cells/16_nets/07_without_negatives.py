# %% [markdown]
# # Learning any cell from positives alone
#
# Nobody marks what is *not* a cell. Yet a detector must learn to pass over membranes, halos and debris, while unannotated cells must not be held against
# it. This is
# *positive-unlabelled* learning, and one assumption solves it: **the annotated cells are a fair sample of all cells.**
#
# Let $p(x)$ be the network's belief that a centre is at $x$. Drawing one cell at random then picks $x$ with probability $p(x) / \sum_y p(y)$, and we ask
# that the annotated ones be likely draws. The share of cells that were annotated cancels out, so nobody has to know it:
#
# $$L = -\operatorname{mean}_{\text{annotated}} \log p(x) \;+\; \kappa \log \sum_y p(y)$$
#
# The second term charges for belief anywhere. An unannotated cell looks like annotated ones, so believing in it costs a little and cannot be avoided.
# Debris looks like nothing annotated, so believing in it only costs. Among places that look alike, of which the share $q$ are cells, the best belief is
# about $p = \min(1, q / \kappa)$. With
# $\kappa < 1$, clear cells saturate, their gradient vanishes, and the network has little reason to learn which of them happened to be annotated.

# %%
#| default_exp cells.nets.without_negatives

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cellmri.cells.lineage import Floats, Ints
from cellmri.cells.movies import Image
from cellmri.cells.nets.settings import TrainSettings
from cellmri.cells.nets.tiles import Cropper
from cellmri.cells.nets.unet import UNet
from cellmri.cells.nets.with_tiers import NUCLEUS_STEPS, AnnotatedMovie, bump, crop_size, disturbed, squared_distances

_RING = 0.3
_EDGES = 0.3  # The share of crops around an annotated cell that get a false edge.

# %% [markdown]
# ## The loss
#
# A centre is a small bump, not one voxel. The ring around it is the one place where we know that there is no other centre, and a light ordinary loss
# there keeps peaks sharp.


# %%
#| exporti
def sample_loss(logits: Tensor, targets: Tensor, rings: Tensor, kappa: float) -> Tensor:
    """The loss above, for a batch of crops."""
    annotated = targets.sum().clamp(min=1)
    known = targets * functional.softplus(-logits) + _RING * rings * functional.softplus(logits)
    return known.sum() / annotated + kappa * torch.log(logits.sigmoid().sum() / annotated + 1e-3)


# %% [markdown]
# Here are three kinds of place with one logit each: 100 cells of which 10 are annotated, 100 doubtful spots of which a tenth are cells and so 1
# annotated, and 100 specks of debris. The beliefs settle where the formula says.

# %%
kinds, targets = torch.arange(300) // 100, torch.zeros(300)
targets[:10] = targets[100:101] = 1
logits = torch.zeros(3, requires_grad=True)
optimiser = torch.optim.Adam([logits], lr=0.1)
for _ in range(400):
    optimiser.zero_grad()
    sample_loss(logits[kinds], targets, 0 * targets, kappa=0.4).backward()
    optimiser.step()
beliefs = logits.detach().sigmoid().numpy()
assert beliefs[0] > 0.95 and beliefs[2] < 0.05 and np.isclose(beliefs[1], 0.1 / 0.4, atol=0.07)
dict(zip(["cell", "doubtful", "debris"], beliefs.round(2).tolist(), strict=True))

# %% [markdown]
# ## Crops
#
# A few dozen tracks are a few dozen cells, seen again and again. So each crop is turned by any angle in the plane, mirrored, and stretched, as well as
# given another gain and more noise. Half of the crops hold an annotated cell. The others lie anywhere in such a frame, which is how the network meets the
# debris in the corner.
#
# A cell whose centre lies beyond the crop's edge is no target, however much of it shows. The network so learns to leave out the cells that are outside
# the movie. Few annotated cells lie at the movie's own edge, so some crops get a false one, which passes close to their cell. Beyond it the last pixel
# repeats, as it will when tracking.


# %%
#| exporti
def _random_axes(rng: np.random.Generator) -> Floats:
    """The crop's three axes as rows, in the movie's voxels."""
    angle, (up, right) = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1], 2)
    turn = np.array([[1, 0, 0], [0, np.cos(angle), -np.sin(angle)], [0, np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.uniform(-0.25, 0.25) + rng.normal(0, 0.07, 3))
    return np.asarray((stretch * [up, 1, right])[:, None] * turn)


def _false_field(centre: Floats, chance: float, rng: np.random.Generator) -> Floats:
    """The lowest and the highest place that a crop shows: mostly anywhere, and sometimes with an edge near `centre`."""
    field, side, axis = np.array([[-np.inf] * 3, [np.inf] * 3]), rng.integers(2), rng.integers(1, 3)
    if rng.uniform() < chance:
        field[side, axis] = centre[axis] + (2 * side - 1) * rng.uniform(-2, 3)
    return field


@dataclass(frozen=True)
class SampleLoss:
    """The positive-unlabelled loss of a U-Net on a random batch of crops."""

    movies: Sequence[AnnotatedMovie]
    crop: Cropper
    settings: TrainSettings

    def _seen(self, movie: AnnotatedMovie, t: int, middle: Floats, axes: Floats, size: Ints, field: Floats) -> Image:
        """The image, the target and the ring of one frame's crop."""
        half = (size - 1) / 2
        start = np.floor(middle - half @ np.abs(axes)).astype(np.int64)
        stop = np.ceil(middle + half @ np.abs(axes)).astype(np.int64) + 1
        points = (middle + (np.moveaxis(np.indices(tuple(size)), 0, -1) - half) @ axes).clip(*field) - start
        where = torch.from_numpy(2 * points / np.maximum(stop - start - 1, 1) - 1).flip(-1).float()
        box = torch.from_numpy(self.crop(movie.grid, t, start, stop))
        image = functional.grid_sample(box[None, None], where[None], padding_mode="border", align_corners=True)[0, 0]
        places = movie.centres.get(t, np.zeros((0, 3)))
        centres = (places - middle) @ np.linalg.inv(axes)
        beyond = np.maximum(np.abs(centres) - half, np.abs(places - places.clip(*field))).max(axis=1, initial=0)
        inside, near = (
            squared_distances(size.tolist(), centres[beyond <= most] + half) for most in (0.5, NUCLEUS_STEPS)
        )
        target = bump(inside)
        return np.stack([image.numpy(), target, (near < NUCLEUS_STEPS**2) * (1 - target)])

    def example(self, size: Ints, frames: int, anywhere: bool, rng: np.random.Generator) -> Image:
        """Images, targets and rings: (3, frames, z, y, x)."""
        sizes = np.array([len(movie.truth) for movie in self.movies])
        movie = self.movies[rng.choice(len(sizes), p=sizes / sizes.sum())]
        node, last, half = rng.integers(len(movie.truth)), movie.grid.shape - 1, (size - 1) / 2
        centre = movie.truth.positions[node] / movie.grid.step_um
        beside, field = centre + rng.uniform(-0.6, 0.6, 3) * half, _false_field(centre, 0 if anywhere else _EDGES, rng)
        room = np.minimum(0.8 * half, last / 2)
        middle, axes = (rng.uniform(0, last) if anywhere else beside).clip(room, last - room), _random_axes(rng)
        t = int(movie.truth.frames[node])
        partner = int(rng.choice([other for other in (t - 1, t + 1) if 0 <= other < len(movie.grid.movie)] or [t]))
        layers = np.stack(
            [self._seen(movie, frame, middle, axes, size, field) for frame in [t, partner][:frames]], axis=1
        )
        return np.stack([disturbed(layers[0], rng), *layers[1:]], dtype=np.float32)

    def __call__(self, unet: UNet, rng: np.random.Generator) -> Tensor:
        size, count = crop_size(unet, self.settings), self.settings.batch * (1 if unet.pool[0] > 1 else 2)
        examples = [self.example(size, 2 if unet.attention else 1, number % 2 == 1, rng) for number in range(count)]
        images, targets, rings = torch.from_numpy(np.stack(examples, axis=1)).to(next(unet.parameters()).device)
        return sample_loss(unet(images)[0].float(), targets, rings, self.settings.kappa)


# %% [markdown]
# Four crops of the [real worm](../25_examples.ipynb) as the network gets them, cut through the middle, with their targets outlined. Half of its families
# are annotated here. For what the network makes of them, see [the benchmark](../../benchmarks/learned_real.ipynb).

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example
from cellmri.cells.nets.tiles import Grid, cropper

worm, rng = example(), np.random.default_rng(0)
annotated = AnnotatedMovie(Grid(worm.movie, (1.36, 1.36, 1.36)), worm.truth.keep_nodes(worm.truth.components % 2 == 0))
loss = SampleLoss([annotated], cropper(100, worm.movie.ndim), TrainSettings())
crops = [loss.example(np.array([1 + 14 * (worm.movie.ndim == 3), 24, 24]), 1, False, rng)[:, 0] for _ in range(20)]
assert sum(target.max() > 0.5 for _, target, _ in crops) > 15  # A false edge may leave a crop's one cell outside.
with figure(1, 4, (9, 2.4)) as (drawn, panels):
    for axes, (image, target, _) in zip(panels, crops, strict=False):
        axes.imshow(image[len(image) // 2], cmap="gray")
        axes.contour(target[len(image) // 2], [0.2], colors="C1")
        axes.axis("off")
drawn
