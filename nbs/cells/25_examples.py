# %% [markdown]
# # The movies that the chapters share
#
# The chapters on matching, scoring and mending lineages all look at one **real** movie: a *C. elegans* embryo with labelled membranes, from 4
# to 168 cells, with an AceTree lineage of every nucleus (Cao, Wong, Zhao and Yan 2019). Those on finding nuclei look at a **real** fly embryo in a light
# sheet (Amat et al. 2014). Where that data is absent they say so, and use a simulation.
#
# The worm's chapters also need a tracker's output to find fault with. So we take the simplest tracker there is: the centroids of a watershed segmentation,
# each linked to the nearest one in the frame before. Its mistakes are real ones. A centroid is not quite where the nucleus is, and the
# watershed merges sisters for a while.

# %%
#| default_exp cells.examples

# %%
#| exporti
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from cellmri.base.datasets import find_dataset
from cellmri.cells.calibrating import HeldOutVideo
from cellmri.cells.dataset import clip, clip_lineage
from cellmri.cells.detections import Detections, detect_labels
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage, rows_by_frame
from cellmri.cells.movies import Movie, open_movie
from cellmri.cells.repair.steps import relink
from cellmri.cells.simulate import Simulation, simulate_video
from cellmri.evidence.provenance import Provenance

# %% [markdown]
# In the baseline, a cell that two others both choose as their nearest has divided.


# %%
#| exporti
def nearest_parents(found: Detections) -> Lineage:
    """Each detection as the child of the nearest one in the frame before."""
    by_frame, edges = rows_by_frame(found.frames), [np.zeros((0, 2), dtype=np.int64)]
    for t, rows in by_frame.items():
        if (before := by_frame.get(t - 1)) is not None:
            nearest = KDTree(found.positions[before]).query(found.positions[rows])[1]
            edges.append(np.column_stack([before[nearest], rows]))
    return Lineage(np.arange(len(found)), found.frames, found.positions, np.concatenate(edges), found.voxel_um)


@dataclass(frozen=True)
class Example:
    """A movie with its complete `truth`, the `baseline` tracker's lineage, and the reach that suits its cells."""

    movie: Movie
    truth: Lineage
    baseline: Lineage
    reach_um: float = 2.5

    @property
    def centroids(self) -> Detections:
        return Detections.from_arrays(self.baseline.frames, self.baseline.positions)


def _simulated(frames: int) -> Example:
    rng = np.random.default_rng(0)
    movie, truth = simulate_video(Simulation(shape=(frames, 1, 160, 160)), rng)
    seen = truth.keep_nodes(rng.random(len(truth)) < 0.95)
    places = seen.positions + rng.normal(0, 0.5, seen.positions.shape) * [0, 1, 1]
    return Example(movie, truth, nearest_parents(Detections.from_arrays(seen.frames, places)))


def example_truth() -> Lineage:
    """The worm's whole lineage."""
    return read_lineage(folder / "truth.csv") if (folder := find_dataset("worm")) else _simulated(24).truth


def example_fly() -> Movie:
    if folder := find_dataset("drosophila"):
        return open_movie(folder / "frames", voxel=(2.03, 0.406, 0.406))
    return simulate_video(Simulation(), np.random.default_rng(0))[0]


def example(frames: range = range(56, 80)) -> Example:
    """Some frames of the worm."""
    if not (folder := find_dataset("worm")):
        return _simulated(len(frames))
    movie, masks = (clip(open_movie(folder / name), frames) for name in ("movie.tif", "masks.tif"))
    truth = clip_lineage(read_lineage(folder / "truth.csv"), frames)
    return Example(replace(movie, name="worm"), truth, nearest_parents(detect_labels(masks)))


# %% [markdown]
# The chapters on edit policies need several held-out videos with one kind of mistake. They get the true cells of six late stretches, linked one to one,
# so that every division is missing.


# %%
#| exporti
def undivided_videos() -> list[HeldOutVideo]:
    truth = example_truth()
    length = int(truth.frames.max() + 1) // 12 + 1
    starts = truth.frames.max() + 1 - length * np.arange(6, 0, -1)
    blocks = {f"worm_{start}": clip_lineage(truth, range(start, start + length)) for start in starts}
    return [
        HeldOutVideo(
            {"embryo": "worm", "video": name}, relink(block), block, provenance=Provenance("one-to-one linker")
        )
        for name, block in blocks.items()
    ]


# %%
from cellmri.cells.plots import plot_alignment

worm = example()
assert 0.8 < len(worm.baseline) / len(worm.truth) <= 1
print(f"Truth:    {worm.truth}\nBaseline: {worm.baseline}")
plot_alignment(worm.truth, worm.movie)
