# %% [markdown]
# # The link scorer
#
# Which cell of the last frame did this one come from? Distance says much, looks say more, and so does the competition: a parent that has a better
# child nearby is probably not mine. A transformer can weigh all three. But attention between all the cells of two frames costs $N^2$, and a cell
# has nothing to learn from one on the far side of the embryo. So each cell attends only to its few nearest in the other frame, and the cost is linear.

# %%
#| default_exp cells.nets.link_model

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cellmri.base.training import mixed_precision
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.linking.drift import mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.linking.motion_model import fit_motion
from cellmri.cells.linking.neighbours import FrameIndex
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.nets.peaks import Peaks
from cellmri.cells.nets.unet import view_matrix
from cellmri.cells.nets.with_tiers import NUCLEUS_STEPS, AnnotatedMovie

# %% [markdown]
# ## Two frames of cells
#
# Before anything is compared, each earlier cell is moved to where the stage and the tissue's flow would have carried it. Those are measured from the
# detections, with no truth. `FramePair` holds any number of such pairs of frames side by side: one when tracking, and many small ones in training.


# %%
#| exporti
def expected_positions(detections: Detections) -> Floats:
    """Where drift and flow will have taken each detection one frame on, in µm."""
    expected = detections.positions.copy()
    if len(detections):
        scene = neighbourhood_of(detections)
        flow = fit_motion(scene, mutual_nearest_neighbours(scene)).flow
        expected[:, scene.axes] += flow + scene.drift_at(scene.frames + 1) - scene.drift
    return expected


@dataclass(frozen=True, eq=False)
class FramePair:
    """Cells, each in one `pair` of frames and either in its `later` one or not, with `places` in grid steps."""

    pair: Ints
    later: Flags
    places: Floats
    neighbours: int

    @cached_property
    def others(self) -> Ints:
        """For each cell, the rows of the nearest in the other frame of its pair; -1 where there are too few."""
        index = FrameIndex(2 * self.pair + self.later, self.places)
        return index.nearest(2 * self.pair + ~self.later, self.places, self.neighbours)[0]

    def steps(self, view: int = 0) -> Floats:
        """From the earlier to the later of each cell and its `others`."""
        apart = (self.places[self.others] - self.places[:, None]) * np.where(self.later, -1, 1)[:, None, None]
        return np.asarray(np.where(self.others[..., None] >= 0, apart, 0) @ view_matrix(view))


# %% [markdown]
# ## The network
#
# The position code describes the step between two cells, never where they are, so a model trained on small fields works on large ones. After the
# blocks of cross-attention, each possible link gets a logit, and so does having no parent at all. The logit starts out as a heavy-tailed penalty on
# distance: with a thousand annotated links, we would rather the network spent them on what distance does not say.

# %%
#| exporti
_CODE = 12


def _position_code(steps: Tensor) -> Tensor:
    length = steps.norm(dim=-1, keepdim=True)
    rings = torch.exp(-((length - torch.arange(7, device=steps.device)) ** 2))
    return torch.cat([torch.tanh(steps / 4), torch.tanh(steps[..., :1].abs() / 4), length.log1p(), rings], dim=-1)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class _CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.content = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.position, self.mix = nn.Linear(_CODE, 2 * width), nn.Linear(width, width)
        self.think = nn.Sequential(nn.LayerNorm(width), _mlp(width, 2 * width, width))

    def forward(self, cells: Tensor, others: Tensor, code: Tensor) -> Tensor:
        normed = self.norm(cells)
        query = self.query(normed).unflatten(-1, (self.heads, -1))[:, None]
        content = nn.functional.embedding(others.clamp(min=0), self.content(normed)) + self.position(code)
        key, value = content.unflatten(-1, (self.heads, -1)).chunk(2, dim=-1)
        present = (others >= 0)[..., None]
        affinity = ((query * key).sum(-1) / key.shape[-1] ** 0.5).masked_fill(~present, -1e4)
        cells = cells + self.mix(((affinity.softmax(1) * present)[..., None] * value).sum(1).flatten(1))
        thought: Tensor = cells + self.think(cells)
        return thought


class LinkScorer(nn.Module):
    """Gives each later cell of a `FramePair` a logit for each of its `others`, and a last one for having no parent."""

    def __init__(self, features: int, width: int, heads: int, blocks: int) -> None:
        super().__init__()
        self.standard, self.embed = nn.BatchNorm1d(features, affine=False), nn.Linear(features, width)
        self.side = nn.Embedding(2, width)
        self.blocks = nn.ModuleList(_CrossAttention(width, heads) for _ in range(blocks))
        self.link, self.orphan = _mlp(2 * width + features + _CODE, width, 1), _mlp(width, width, 1)

    def forward(self, frame_pair: FramePair, embeddings: NDArray[np.floating], view: int = 0) -> Tensor:
        device = self.side.weight.device
        others, later = (torch.from_numpy(values).to(device) for values in (frame_pair.others, frame_pair.later))
        steps = torch.from_numpy(frame_pair.steps(view)).float().to(device)
        code, seen = _position_code(steps), self.standard(torch.from_numpy(embeddings).float().to(device))
        cells = 0.3 * (self.embed(seen) + self.side(later.long()))
        for block in self.blocks:
            cells = block(cells, others, code)
        parents = others[later].clamp(min=0)
        before, after = nn.functional.embedding(parents, cells), cells[later]
        change = (seen[parents] - seen[later, None]).abs()
        links = self.link(torch.cat([before, after[:, None].expand_as(before), change, code[later]], dim=-1))[..., 0]
        links = links.float() + 5 - 3 * (steps[later].square().sum(-1) / 2).log1p()
        return torch.cat([links.masked_fill(others[later] < 0, -1e4), self.orphan(after).float()], dim=1)


# %% [markdown]
# ## Scoring a movie
#
# One pair of frames at a time. With several views, each view's features are scored with the geometry turned to match, and the log probabilities are averaged.


# %%
#| exporti
@torch.inference_mode()
def score_links(
    scorers: list[LinkScorer],
    detections: Detections,
    embeddings: NDArray[np.float16],
    places: tuple[Floats, Floats],
    neighbours: int,
) -> tuple[Ints, Floats, Floats]:
    """Candidate links, their logits, and each detection's logit of having no parent.

    `places` are where each detection is, and where it is expected next, in grid steps.
    """
    links, logits, orphans = [np.zeros((0, 2), dtype=np.int64)], [np.zeros(0)], np.zeros(len(detections))
    by_frame, (here, expected) = rows_by_frame(detections.frames), places
    for t, targets in by_frame.items():
        if (sources := by_frame.get(t - 1)) is None:
            continue
        rows = np.concatenate([sources, targets])
        later = np.arange(len(rows)) >= len(sources)
        frame_pair = FramePair(0 * rows, later, np.concatenate([expected[sources], here[targets]]), neighbours)
        with mixed_precision(scorers[0].side.weight.device):
            votes = [
                scorers[member](frame_pair, embeddings[rows, member, view], view)
                for member, view in np.ndindex(embeddings.shape[1:3])
            ]
        mean = torch.stack(votes).log_softmax(-1).mean(0).double().cpu().numpy()
        child, choice = np.nonzero(frame_pair.others[later] >= 0)
        links.append(np.column_stack([rows[frame_pair.others[later][child, choice]], targets[child]]))
        logits.append(mean[child, choice])
        orphans[targets] = mean[:, -1]
    return np.concatenate(links), np.concatenate(logits), orphans


# %% [markdown]
# The stage jumps by 30 µm under a sheet of cells. Even before any training, nearly every cell prefers its own past, among the four candidates that it is given.

# %%
rng = np.random.default_rng(0)
sheet = rng.uniform(0, 150, (200, 2))
found = Detections.from_arrays(np.repeat([0, 1], 200), np.vstack([sheet, sheet + 30 + rng.normal(0, 0.3, sheet.shape)]))
torch.manual_seed(0)
scorer, embeddings = (
    LinkScorer(features=3, width=16, heads=2, blocks=2).eval(),
    np.zeros((400, 1, 1, 3), dtype=np.float16),
)
links, logits, _ = score_links([scorer], found, embeddings, (found.positions, expected_positions(found)), neighbours=4)
favourites = links.reshape(200, 4, 2)[np.arange(200), logits.reshape(200, 4).argmax(axis=1)]
assert np.mean(favourites[:, 1] - favourites[:, 0] == 200) > 0.95

# %% [markdown]
# ## Learning links from sparse truth
#
# A link scorer that is trained on annotated positions never meets a missed cell, a false one or an off-centre one, and then meets all three at work.
# So ours is trained on what the detector itself found in the training movies. Truth only supplies the answers, and only where it has them.

# %%
#| exporti


AROUND = 20  # Cells of each frame in one training example.

# %% [markdown]
# ### What truth says about a detection
#
# Detections are matched to annotated cells, as in scoring but more strictly. A link between two detections is then *right* if truth joins their
# matches, and *wrong* if truth gives either one another partner. About all other links, truth is silent.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class MatchedPeaks:
    """An annotated movie, and what the trained detector found in it."""

    annotated: AnnotatedMovie
    peaks: Peaks

    @property
    def step_um(self) -> float:
        return self.annotated.grid.step_um[2]

    @cached_property
    def expected(self) -> Floats:
        return expected_positions(self.peaks.detections)

    @cached_property
    def truth(self) -> Lineage:
        """Without the edges that skip frames, which say nothing about the next one."""
        truth = self.annotated.truth
        return truth.keep_edges(np.diff(truth.frames[truth.edges]).ravel() == 1)

    @cached_property
    def match(self) -> Ints:
        found, step = self.peaks.detections, self.annotated.grid.step_um
        nodes = Lineage(np.arange(len(found)), found.frames, found.positions / step, np.zeros((0, 2), dtype=np.int64))
        return match_nodes(nodes, replace(self.truth, positions=self.truth.positions / step), NUCLEUS_STEPS)

    @cached_property
    def known_parent(self) -> Ints:
        """For each detection, the row in truth of its parent, or -1."""
        return np.append(self.truth.parents, -1)[self.match]

    @cached_property
    def known_children(self) -> Ints:
        return np.append(self.truth.child_counts, 0)[self.match]

    def verdicts(self, sources: Ints, targets: Ints) -> tuple[Flags, Flags]:
        """Which links are right, and which ones truth speaks of at all."""
        parents = self.known_parent[targets]
        return (parents >= 0) & (parents == self.match[sources]), (parents >= 0) | (self.known_children[sources] > 0)


# %% [markdown]
# ### Examples
#
# An example is one annotated step, with the cells around it in both frames. Some earlier cells are hidden at random. When the true parent is among
# them, or was never detected, the right answer is "no parent". Without that class, a cell whose parent was missed has to claim a neighbour's.


# %%
#| exporti
@dataclass(frozen=True)
class _Examples:
    """Arrays of (examples, 2 * AROUND) cells, the earlier frame's first. Truth's rows are -1 where it has none."""

    present: Flags
    places: Floats
    embeddings: Floats
    match: Ints
    known_parent: Ints
    has_children: Flags


def _examples(matched: MatchedPeaks) -> _Examples:
    found, truth = matched.peaks.detections, matched.truth
    frames, centres = truth.frames[truth.edges[:, 1]], truth.positions[truth.edges[:, 1]]
    before = FrameIndex(found.frames, matched.expected).nearest(frames - 1, centres, AROUND)[0]
    after = FrameIndex(found.frames, found.positions).nearest(frames, centres, AROUND)[0]
    rows = np.hstack([before, after])
    places = (np.hstack([matched.expected[before], found.positions[after]]) - centres[:, None]) / matched.step_um
    answers = matched.match[rows], matched.known_parent[rows], matched.known_children[rows] > 0
    return _Examples(rows >= 0, places, matched.peaks.embeddings[rows, 0, 0], *answers)


# %% [markdown]
# ### The loss
#
# Only the entries that truth speaks of count: every choice of a cell whose parent is annotated, and every link from a cell whose children are. The loss
# is focal, $-(1 - q)^2 \log q$ where $q$ is the probability given to the correct verdict, because nearly all links are easy.


# %%
#| exporti
class LinkLoss:
    """The loss of a link scorer on a random batch of annotated steps."""

    def __init__(self, videos: Sequence[MatchedPeaks], neighbours: int, hidden: float, batch: int = 24) -> None:
        parts = [vars(_examples(matched)) for matched in videos if len(matched.peaks.detections)]
        self.examples = _Examples(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        self.neighbours, self.hidden, self.batch = neighbours, hidden, batch
        self.usable = np.flatnonzero(self.examples.present[:, 0] & self.examples.present[:, AROUND])

    def __call__(self, scorer: LinkScorer, rng: np.random.Generator) -> Tensor:
        examples, chosen = self.examples, rng.choice(self.usable, self.batch)
        hidden = (np.arange(2 * AROUND) < AROUND) & (rng.uniform(size=(self.batch, 2 * AROUND)) < self.hidden)
        pair, column = np.nonzero(examples.present[chosen] & ~hidden)
        cells, later = (chosen[pair], column), column >= AROUND
        places = examples.places[cells] * rng.lognormal(0, 0.1, (self.batch, 1))[pair]
        frame_pair = FramePair(pair, later, places, self.neighbours)
        chances = scorer(frame_pair, examples.embeddings[cells], int(rng.integers(8))).softmax(-1)

        sources, parents = frame_pair.others[later], examples.known_parent[cells][later, None]
        right = (sources >= 0) & (parents >= 0) & (examples.match[cells][sources] == parents)
        spoken = (sources >= 0) & ((parents >= 0) | examples.has_children[cells][sources])
        right, spoken = np.hstack([right, ~right.any(axis=1, keepdims=True)]), np.hstack([spoken, parents >= 0])
        is_right, counts = (torch.from_numpy(flags).to(chances.device) for flags in (right, spoken))
        correct = torch.where(is_right, chances, 1 - chances)[counts].clamp(min=1e-6)
        return -((1 - correct) ** 2 * correct.log()).sum() / self.batch


# %% [markdown]
# Truth follows the cell at 0 and says nothing of the one at 20.

# %%
import pandas as pd

from cellmri.cells.lineage import sketch
from cellmri.cells.movies import Movie
from cellmri.cells.nets.tiles import Grid

blank = Grid(Movie.from_array(np.zeros((2, 4, 30)), (1, 1)), (1, 1, 1))
found = Detections.from_arrays([0, 0, 1, 1], [(0, 0.5), (0, 20), (0, 1), (0, 21)])
matched = MatchedPeaks(AnnotatedMovie(blank, sketch("0:0 1:2")), Peaks(found, np.zeros((4, 1, 1, 3), dtype=np.float16)))
right, spoken = matched.verdicts(np.array([0, 0, 1, 1]), np.array([2, 3, 2, 3]))
assert right.tolist() == [True, False, False, False] and spoken.tolist() == [True, True, True, False]
pd.DataFrame({"link": ["0 to 1", "0 to 21", "20 to 1", "20 to 21"], "right": right, "judged": spoken})
