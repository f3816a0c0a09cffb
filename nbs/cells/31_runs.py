# %% [markdown]
# # A cell-tracking run
#
# A run has two kinds of step. `fit(fold)` trains a tracker without that fold and tracks the fold with it. `gather()` collects the folds and scores
# them. The run notebooks call just these two, so folds can go to separate processes or machines, and everything else on a `CellRun` [only
# reads](30_oof/01_folder.ipynb). Neither step will touch a finished run.

# %%
#| default_exp cells.runs

# %%
#| exporti
from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

from cellmri.base.files import sha256
from cellmri.base.workers import map_tasks
from cellmri.cells.dataset import Video
from cellmri.cells.oof.fitting import fit_tracker
from cellmri.cells.oof.folder import RunFolder
from cellmri.cells.oof.predicting import gather_folds, predict_fold
from cellmri.cells.recipes import Tracker

BYTES = "images or detections"

# %% [markdown]
# ## What makes two runs the same
#
# A rerun resumes a folder only if its data is unchanged, down to the last pixel of the last frame. Files are [hashed once](../base/10_digests.ipynb), and
# again only when the file system shows a change. The sample of pixels also covers how the file was read. Every file is opened here, before any folder is
# made, so a mistake in the last video does not wait for the last fold.


# %%
#| exporti
def data_identity(videos: Sequence[Video]) -> dict[str, Any]:
    def hashes(video: Video) -> tuple[str, str, str]:
        video.truth()
        return video.sample_hash(), video.source_hash(), sha256(video.truth_path)

    columns, names = zip(*map_tasks(hashes, videos, "Checking videos"), strict=True), [video.name for video in videos]
    keys = "videos", BYTES, "truth"
    return {key: dict(zip(names, column, strict=True)) for key, column in zip(keys, columns, strict=True)}


# %% [markdown]
# ## The run
#
# In a notebook, a finished run shows its held-out score with its grade. A run that was trained on everything has no such score, and shows
# what it learned from.


# %%
#| exporti
class CellRun(RunFolder):
    """The folder of a `cells oof` or `cells train` run."""

    def fit(self, fold: int | None = None) -> Tracker:
        """Fit a fold's tracker and track the videos that it holds out. With no fold, fit the final tracker on all videos."""
        self.run.require_open()
        fit_tracker(self, fold)
        if fold is not None:
            predict_fold(self, fold)
        return self.tracker(fold)

    def gather(self) -> None:
        """Collect every fold's lineages in `oof/`, and score them."""
        self.run.require_open()
        self.require_folds()
        gather_folds(self)

    def to_frame(self) -> pd.DataFrame:
        """A row for each video: its held-out figures or, if there are no folds, its annotations."""
        if self.folds:
            return self.split.merge(self.score().table(), on="video")
        truths = {name: video.truth() for name, video in self.videos.items()}
        rows = [(name, len(one), len(one.edges), (one.child_counts == 2).sum()) for name, one in truths.items()]
        return pd.DataFrame(rows, columns=["video", "annotated_nodes", "annotated_edges", "annotated_divisions"])

    def __repr__(self) -> str:
        start = f"CellRun({self.run.path.name}: recipe {self.run.recipe}"
        if not self.folds:
            return f"{start}, trained on {len(self.run.identity.get('videos', ()))} video(s) with none held out)"
        cases = f"parts of {self.split['movie'].nunique()} videos" if "movie" in self.split else "videos"
        sizes = f"{len(self.split)} {cases} of {self.split['embryo'].nunique()} embryos in {len(self.folds)} folds"
        return f"{start}, {sizes} by {self.unit})"

    def _repr_html_(self) -> str:
        title = f"<p>{escape(repr(self))}</p>"
        if not (self.run.path / "oof").exists():
            return title
        return f"{title}{self.score()._repr_html_()}<p>Grade: {escape(str(self.origin.grade))}</p>"


# %% [markdown]
# A run by hand, on a segmentation of the [real worm](25_examples.ipynb) cut into two stretches of time. With no workers,
# [`cells_oof`](../app/02_cells_oof.ipynb) only prepares the folder.

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

from cellmri.app.cells_oof import cells_oof
from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example()
changes = ["events.parts.count=2", "events.score.reach_um=2.5"]
cells = cells_oof((worm.centroids, worm.truth), Path(scratch.name, "run"), overrides=changes, dense=True, workers=0)
for fold in cells.folds:
    cells.fit(fold)
cells.gather()
assert str(cells.origin.grade) == "sealed by block" and cells.score().dense["dense_edge_jaccard"] > 0.7
cells
