# %% [markdown]
# # The division scorer
#
# From positions alone, a division looks much like a cell that carries on while a neighbour turns up. The image knows better. A mother's chromatin
# is packed into a plate that lies across the line of her daughters; they are small and bright, and were not there a frame ago; and her own place is left empty.
#
# The difficulty is that sparse truth holds a few dozen divisions. So we take away everything that the network would otherwise have to learn to ignore.

# %%
#| default_exp cells.nets.division_model

# %%
#| exporti
from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor, nn

from cellmri.base.training import mixed_precision, on_each_core
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, rows_by_frame
from cellmri.cells.linking.neighbours import FrameIndex
from cellmri.cells.movies import Image
from cellmri.cells.nets.link_model import MatchedPeaks
from cellmri.cells.nets.tiles import Grid, tiles, within
from cellmri.cells.nets.unet import compressed

ALONG, RINGS = np.arange(-3, 4) * 0.8, np.arange(3) * 1.0  # In grid steps.

# %% [markdown]
# ## Candidates
#
# Among the six cells nearest to where a mother is expected, we take the three pairs whose midpoint is nearest to that place. That is three candidates for
# each cell, however crowded the tissue.


# %%
#| exporti
def candidate_divisions(detections: Detections, expected: Floats, nearest: int = 6, kept: int = 3) -> Ints:
    """Rows of (mother, daughter, daughter), with the daughters in order."""
    if not len(detections):
        return np.zeros((0, 3), dtype=np.int64)
    near = FrameIndex(detections.frames, detections.positions).nearest(detections.frames + 1, expected, nearest)[0]
    pairs = np.sort(near[:, np.column_stack(np.triu_indices(nearest, 1))], axis=2)
    offsets = detections.positions[pairs] - expected[:, None, None]
    misfit = np.linalg.norm(offsets.mean(axis=2), axis=2) + 0.2 * np.linalg.norm(offsets, axis=3).mean(axis=2)
    best = np.argsort(np.where(pairs[..., 0] >= 0, misfit, np.inf), axis=1, kind="stable")[:, :kept]
    mothers = np.repeat(np.arange(len(near)), kept)
    rows = np.column_stack([mothers, pairs[mothers, best.ravel()]])
    return np.asarray(rows[rows[:, 1] >= 0])


# %% [markdown]
# ## Patches
#
# A division has one axis, the line between the daughters, and looks the same from all around it. So we sample the image along that axis, and average on
# rings around it. A candidate gets six such patches of 7 × 3 values: the mother's place and the daughters' places, each before and after. Whatever the
# direction of the division, and in 2D as in 3D, it comes out the same.


# %%
#| exporti
def _patch_offsets(axes: Floats, flat: bool) -> Floats:
    """(divisions, along, rings, around, 3) offsets from the centre of a patch."""
    sideways = np.cross(axes, np.where(np.abs(axes[:, :1]) < 0.9, [1.0, 0, 0], [0, 1.0, 0]))
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    spokes = [sideways] if flat else [sideways, np.cross(axes, sideways)]
    around = np.stack([*spokes, *(-spoke for spoke in spokes)], axis=1)
    return np.asarray(
        ALONG[:, None, None, None] * axes[:, None, None, None] + RINGS[:, None, None] * around[:, None, None]
    )


def _sampled(grid: Grid, t: int, points: Floats) -> Image:
    """The image at (..., 3) points in µm, reading only the box that holds them."""
    voxels = (points / grid.step_um).reshape(-1, 3).clip(0, grid.shape - 1)
    start, stop = voxels.min(axis=0).astype(np.int64), np.ceil(voxels.max(axis=0)).astype(np.int64) + 1
    values = map_coordinates(grid.read(t, start, stop), (voxels - start).T, order=1, mode="nearest")
    return np.asarray(values, dtype=np.float32).reshape(points.shape[:-1])


def division_patches(grid: Grid, frames: Ints, cells: Floats, motion: Floats) -> Image:
    """(divisions, before and after, 3 cells, along, rings) from the cells' (divisions, 3, 3) positions in µm.

    `frames` are the mothers', and `motion` is the step that each is expected to take.
    """
    drawn = np.zeros((len(frames), 2, 3, len(ALONG), len(RINGS)), dtype=np.float32)
    between = cells[:, 2] - cells[:, 1] + [0, 0, 1e-9]
    axes = between / np.linalg.norm(between, axis=1, keepdims=True)
    before = cells - motion[:, None] * np.array([0, 1, 1])[:, None]
    voxels = (cells[:, 0] / grid.step_um).clip(0, grid.shape - 1)
    for t, in_frame in rows_by_frame(frames).items():
        for start, stop in tiles(grid.shape, 250_000, np.ones(3, dtype=np.int64)):
            if len(rows := in_frame[within(voxels[in_frame], start, stop)]):
                offsets = _patch_offsets(axes[rows], grid.movie.ndim == 2)[:, None] * grid.step_um[2]
                for later, centres in enumerate([before[rows], before[rows] + motion[rows, None]]):
                    drawn[rows, later] = _sampled(grid, t + later, centres[:, :, None, None, None] + offsets).mean(
                        axis=-1
                    )
    return drawn


# %% [markdown]
# Here are the mean patches of the true divisions in a simulated video, and of the other candidates. The axis runs from left to right.

# %%
from cellmri.base.figures import figure
from cellmri.cells.nets.link_model import expected_positions
from cellmri.cells.simulate import Simulation, simulate_video

movie, truth = simulate_video(Simulation(shape=(8, 1, 200, 200)), np.random.default_rng(0))
found = Detections.from_arrays(truth.frames, truth.positions)
expected = expected_positions(found)
rows = candidate_divisions(found, expected)
real = (truth.parents[rows[:, 1:]] == rows[:, :1]).all(axis=1)
assert real.sum() > 0.9 * (truth.child_counts == 2).sum()

motion = (expected - found.positions)[rows[:, 0]]
seen = division_patches(Grid(movie, (1, 1.625, 1.625)), found.frames[rows[:, 0]], found.positions[rows], motion)
earlier, later = seen[:, :, 0, 3, 0].T  # the brightness at the mother's place
assert later[real].mean() < earlier[real].mean() / 2 and later[~real].mean() > 0.9 * earlier[~real].mean()

with figure(2, 2, size=(7, 2.3)) as (drawn, panels):
    for row, (kind, mean) in enumerate([("divisions", seen[real].mean(0)), ("others", seen[~real].mean(0))]):
        for later, moment in enumerate(["before", "after"]):
            strip = np.hstack([patch.T[[2, 1, 0, 1, 2]] for patch in mean[later, [1, 0, 2]]])
            panels[row, later].imshow(strip, cmap="gray", vmin=0, vmax=1)
            panels[row, later].set_title(f"{kind}, {moment}: daughter, mother, daughter")
            panels[row, later].axis("off")
drawn

# %% [markdown]
# ## The network
#
# Each patch loses the mean brightness of all six, and the answer is the same with the daughters swapped. Three numbers join the
# pictures: the distance between the sisters, how far their midpoint is from where the mother was expected, and how steeply the axis
# points along z, where the image is blurred.


# %%
#| exporti
def _geometry(cells: Floats, motion: Floats, step_um: float) -> Image:
    between = (cells[:, 2] - cells[:, 1]) / step_um
    apart = np.linalg.norm(between, axis=1)
    astray = np.linalg.norm(cells[:, 1:].mean(axis=1) - cells[:, 0] - motion, axis=1) / step_um
    return np.column_stack([np.log1p(apart) - 2, np.log1p(astray) - 1, abs(between[:, 0]) / (apart + 1e-9)]).astype(
        np.float32
    )


def _described(grid: Grid, frames: Ints, cells: Floats, motion: Floats) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(division_patches(grid, frames, cells, motion)), torch.from_numpy(
        _geometry(cells, motion, grid.step_um[2])
    )


class DivisionScorer(nn.Module):
    """The logit that some patches show a division, were divisions as common as other candidates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        patch = 2 * len(ALONG) * len(RINGS)
        self.mother, self.daughter = (nn.Sequential(nn.Linear(patch, width), nn.GELU()) for _ in "md")
        self.judge = nn.Sequential(nn.Linear(3 * width + 3, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, pictures: Tensor, geometry: Tensor) -> Tensor:
        device = next(self.parameters()).device
        pictures = compressed(pictures.to(device))
        pictures = 2 * (pictures - pictures.mean(dim=(1, 2, 3, 4), keepdim=True))
        mother = self.mother((pictures[:, :, 0] + pictures[:, :, 0].flip(2)).flatten(1) / 2)
        first, second = self.daughter(pictures[:, :, 1].flip(2).flatten(1)), self.daughter(pictures[:, :, 2].flatten(1))
        summary = [mother, torch.minimum(first, second), torch.maximum(first, second), geometry.to(device)]
        logits: Tensor = self.judge(torch.cat(summary, dim=1))[:, 0].float()
        return logits


def score_divisions(
    scorers: Sequence[DivisionScorer], grid: Grid, detections: Detections, expected: Floats
) -> tuple[Ints, Floats]:
    """Candidate divisions and their mean logits, a frame at a time on each core."""
    rows = candidate_divisions(detections, expected)
    logits, frames, motion = (
        np.zeros(len(rows)),
        detections.frames[rows[:, 0]],
        (expected - detections.positions)[rows[:, 0]],
    )
    device = next(scorers[0].parameters()).device

    @torch.inference_mode()
    def score(part: Ints) -> None:
        described = _described(grid, frames[part], detections.positions[rows[part]], motion[part])
        with mixed_precision(device):
            logits[part] = torch.stack([scorer(*described) for scorer in scorers]).mean(0).cpu().numpy()

    on_each_core(score, list(rows_by_frame(frames).values()), None, device)
    return rows, logits


# %% [markdown]
# ## Training
#
# A candidate is right if both its links are, and wrong if truth contradicts either. Every annotated division is also shown at its annotated positions,
# several times with a little jitter, in case the detector missed one of the three cells. Half of each batch is divisions.


# %%
#| exporti
def _examples(matched: MatchedPeaks, rng: np.random.Generator, copies: int = 12) -> tuple[Tensor, Tensor, Flags]:
    found, truth, grid = matched.peaks.detections, matched.truth, matched.annotated.grid
    rows = candidate_divisions(found, matched.expected)
    right, spoken = matched.verdicts(rows[:, :1], rows[:, 1:])
    real = right.all(axis=1)
    repeats = np.where(real, copies, (spoken & ~right).any(axis=1))
    rows, real = np.repeat(rows, repeats, axis=0), np.repeat(real, repeats)

    forks = truth.edges[truth.child_counts[truth.edges[:, 0]] == 2]
    forks = np.repeat(forks[np.argsort(forks[:, 0], kind="stable")].reshape(-1, 4)[:, [0, 1, 3]], copies // 2, axis=0)
    nearest = FrameIndex(found.frames, found.positions).nearest(
        truth.frames[forks[:, 0]], truth.positions[forks[:, 0]]
    )[0][:, 0]
    motion = np.vstack([matched.expected - found.positions, np.zeros(3)])[np.concatenate([rows[:, 0], nearest])]

    cells = np.concatenate([found.positions[rows], truth.positions[forks]])
    cells += rng.normal(0, 0.2 * matched.step_um, cells.shape) * (grid.shape > 1)
    frames = np.concatenate([found.frames[rows[:, 0]], truth.frames[forks[:, 0]]])
    return *_described(grid, frames, cells, motion), np.concatenate([real, np.ones(len(forks), dtype=bool)])


class DivisionLoss:
    """The loss of a division scorer on a random, balanced batch."""

    def __init__(self, videos: Sequence[MatchedPeaks], rng: np.random.Generator, batch: int = 128) -> None:
        examples = [_examples(matched, rng) for matched in videos if len(matched.peaks.detections)]
        pictures, geometry, real = zip(*examples, strict=True)
        self.pictures, self.geometry, self.batch = torch.cat(pictures), torch.cat(geometry), batch
        self.classes = [np.flatnonzero(np.concatenate(real) == answer) for answer in (False, True)]

    def __call__(self, scorer: DivisionScorer, rng: np.random.Generator) -> Tensor:
        rows = np.concatenate([rng.choice(members, self.batch) for members in self.classes])
        shape = (len(rows), *self.pictures.shape[1:])
        gain = rng.lognormal(0, 0.35, (len(rows), 1, 1, 1, 1)) * rng.lognormal(0, 0.15, (len(rows), 1, 3, 1, 1))
        noise = rng.uniform(-0.03, 0.06, (len(rows), 1, 1, 1, 1)) + rng.normal(0, 0.015, shape)
        pictures = (self.pictures[rows] + torch.from_numpy(noise)) * torch.from_numpy(gain)
        logits = scorer(pictures.float(), self.geometry[rows])
        answers = torch.arange(len(rows), device=logits.device) >= self.batch
        return nn.functional.binary_cross_entropy_with_logits(logits, answers.float())
