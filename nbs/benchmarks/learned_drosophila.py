# %% [markdown]
# # Learning on a real movie
#
# **Real** data: 31 light-sheet frames of a *Drosophila* embryo (Amat et al. 2014, Keller lab). Its lineage is the automatic output of
# TGMM, so every figure here is *agreement* with another tracker, not accuracy. About a third of that lineage follows faint specks in the
# yolk.
#
# We train `events` on a fifth of the family trees in frames 0 to 14, and track frames 16 to 30. That is held out by time block, not by embryo: the same
# cells appear on both sides. Twenty tracks are a small sample, so the trees are dealt at random into fifths and three of them get a turn.
# Other draws of trees from this movie were used in development, and so were these frames.

# %% tags=["parameters"]
seed = 2718
fifths = 3

# %%
import os
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from IPython.utils.capture import capture_output

from cellmri.app.cells_oof import cells_oof
from cellmri.base.datasets import fetch_dataset
from cellmri.cells.dataset import clip, clip_lineage
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.metric import audit
from cellmri.cells.movies import open_movie
from cellmri.cells.plots import plot_tracks
from cellmri.cells.recipes import Tracker
from cellmri.evidence.verdict import paired_bootstrap

work = Path(os.environ.get("CELLMRI_BENCHMARKS") or mkdtemp()) / f"drosophila-{seed}"  # Set it to keep the runs.
fly, voxel, reach_um = fetch_dataset("drosophila"), (2.03, 0.406, 0.406), 4
tgmm = read_lineage(fly / "tgmm-lineage.csv", voxel)
tgmm = tgmm.keep_nodes(tgmm.frames != 15)
early_trees = np.random.default_rng(seed).permutation(np.unique(tgmm.components[tgmm.frames < 15]))


def learned_from(fifth):
    """The lineage of frames 16 to 30, from the fold that holds them out."""
    data = work / f"data_{fifth}"
    taught = np.isin(tgmm.components, early_trees[fifth::5])
    if not data.exists():
        write_lineages(replace(tgmm.keep_nodes(taught | (tgmm.frames > 15)), voxel_um=voxel), data / "fly.geff")
        (data / "fly").symlink_to(fly / "frames")
        (data / "blocks.csv").write_text("block,fold\nfly@0-14,0\nfly@16-30,1\n")
    changes = ["events.parts.count=2", "events.parts.buffer=1", f"events.score.reach_um={reach_um}"]
    options = {"group_by": "block", "folds": data / "blocks.csv", "fold": 1, "voxel": voxel, "overrides": changes}
    with capture_output():
        return cells_oof(data, work / f"run_{fifth}", **options).lineage("fly@16-30")


movie, truth = clip(open_movie(fly / "frames", voxel), range(16, 31)), clip_lineage(tgmm, range(16, 31))
lineages = {"untrained": Tracker().track(movie)} | {f"fifth {fifth}": learned_from(fifth) for fifth in range(fifths)}

# %% [markdown]
# Every counted edge belongs to one family tree of the reference, and the interval resamples those trees.


# %%
def counts_by_tree(lineage):
    """Edge TP, FP and FN for each tree."""
    found = audit(lineage, truth, reach_um)
    tree, trees = truth.components[found.match[found.pred.edges].max(axis=1)], truth.components.max() + 1
    right, wrong = (np.bincount(tree[flags], minlength=trees) for flags in (found.true_edges, found.false_edges))
    return np.column_stack([right, wrong, np.bincount(truth.components[truth.edges[:, 0]], minlength=trees) - right])


def gain(counts):
    def jaccard(sums):
        return lambda weights: weights @ sums[:, 0] / (weights @ sums.sum(axis=1))

    return paired_bootstrap(jaccard(untrained), jaccard(counts), len(counts), "lineage", np.random.default_rng(0))


learned = {name: counts_by_tree(lineage) for name, lineage in lineages.items()}
untrained = learned.pop("untrained")
learned["pooled"] = sum(learned.values())
gains = {name: gain(counts) for name, counts in learned.items()}
print(f"Untrained: edge Jaccard {gains['pooled'].a:.4f}. Learned, pooled over the fifths: {gains['pooled']}")
rows = [(each.b, each.delta, each.low, each.high) for each in gains.values()]
pd.DataFrame(rows, list(gains), ["edge Jaccard", "gain", "low", "high"]).round(4)

# %%
plot_tracks(lineages["fifth 0"], movie, truth=truth, title="Learned from the first fifth; counting from frame 16")
