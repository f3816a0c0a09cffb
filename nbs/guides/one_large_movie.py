# %% [markdown]
# # One large movie, from preview to paper
#
# For a light-sheet movie that takes hours, with a few dozen tracks annotated in Mastodon. Frames are read a tile at a time, so the movie's size is limited by
# the disk and not by memory. The **real** fly movie (Amat et al. 2014) stands in for yours. Its Mastodon project is automatic tracking, not a person's.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

import cellmri
from cellmri.base.datasets import fetch_dataset

data = fetch_dataset("drosophila")
os.chdir(mkdtemp())
Path("fly").symlink_to(data)
VOXEL = (2.03, 0.406, 0.406)

# %% [markdown]
# ## 1. Preview
#
# | Option | Takes |
# |---|---|
# | `--frames 100:110` | Frames 100 to 109 |
# | `--region :,0:512,0:512` | z, y and x, in voxels of the finest level |
# | `--level 2` | A coarser level of an OME-Zarr pyramid |
#
# The result is in the whole movie's frames and coordinates, an OME translation included, so it overlays the full data in any viewer.

# %%
preview = cellmri.track("fly/frames", voxel=VOXEL, frames="10:16", region=":,20:,50:").to_frame()
assert preview["t"].min() == 10 and preview["x"].min() > 49 * 0.406

# %% [markdown]
# ## 2. Check that the annotations line up
#
# Spots are taken back to the image through the project's BigDataViewer transform, frame by frame. The XML is read from where the project points, or else from
# the backup inside it; of several views, the first is used. `--tag LABEL`, or `--tag "SET:LABEL"`, keeps only the spots that you have verified, here
# and in `score`, `explain`, `convert`, `measure`, `oof` and `sweep`.

# %%
from cellmri.cells.formats import read_lineage
from cellmri.cells.movies import open_movie
from cellmri.cells.plots import plot_alignment

plot_alignment(read_lineage("fly/tgmm-mini.mastodon", VOXEL), open_movie("fly/frames", VOXEL), t=12)

# %% [markdown]
# To train on them, put `NAME.mastodon` beside `NAME.zarr` and run `cellmri cells oof FOLDER --group-by block --tag verified --out RUN`. It writes
# this picture to `RUN/truth.png` before training starts. Training reads only the tiles near your annotations. The held-out blocks are tracked whole,
# a tile at a time. See [training](train_on_sparse_annotations.ipynb).
#
# ## 3. Track
#
# Finished frames are kept in a hidden folder beside `--out` until the result is written. After an interruption, type the same command again.

# %%
cellmri.track("fly/frames", "first.csv", voxel=VOXEL, frames="0:8")

# %% [markdown]
# ## 4. Proofread
#
# | Column in a table | In GEFF | Meaning |
# |---|---|---|
# | `status`, `link_status` | `status` of the node, of the edge | `detected`, `interpolated` or `curated` |
# | `confidence`, `link_confidence` | `confidence` | From 0 to 1: how well the cell, or the link from its parent, stands against its rivals |
#
# `review` puts the most doubtful events first. How many errors that catches is in the [benchmark](../benchmarks/untrained_tracking.ipynb).

# %%
cellmri.review("first.csv", "fly/frames", voxel=VOXEL, out="review.csv", top=3)

# %% [markdown]
# Write `yes` or `no` in the `verdict` column, in a spreadsheet if you like. To give a cell another parent, change the row's `parent` (or its `parent_t`,
# `parent_z`, `parent_y` and `parent_x`) and say `yes`; erase it to say that there is none. `review.html` has the pictures, and [the
# viewer](a_day_with_masks.ipynb) does all this by clicks. Then solve again. `--keep` also takes any lineage, such as a Mastodon project, all of which
# then counts as verified, or with `--tag` the tagged part.

# %%
review = pd.read_csv("review.csv", dtype={"verdict": object})
links = review.index[review["event"] == "link"]
review.loc[links[:2], "verdict"] = ["no", "yes"]
review.to_csv("review.csv", index=False)

second = cellmri.track("fly/frames", "second.csv", voxel=VOXEL, frames="0:8", keep="review.csv").to_frame()
assert (second["link_status"] == "curated").sum() == 1
second["link_status"].value_counts()

# %% [markdown]
# ## 5. Measure
#
# Give the seconds between frames with `--interval`, or `--movie` if its metadata has them. A cycle is complete only if both its divisions
# were seen; the others are flagged in `cycles.csv` and have no `cycle_min`. With `--truth`, the summary also counts the annotated tracks
# that were reproduced without a single error.

# %%
measured = cellmri.measure("second.csv", interval_s=30, truth="first.csv", out="measures")
print(measured)
measured.plot()

# %% [markdown]
# ## The same in a shell
#
# ```sh
# cellmri cells track fly/frames --voxel 2.03 0.406 0.406 --frames 10:16 --region :,20:,50: --out preview.csv
# cellmri cells show fly/frames fly/tgmm-mini.mastodon --voxel 2.03 0.406 0.406 --frame 12 --out truth.png
# cellmri cells track fly/frames --voxel 2.03 0.406 0.406 --out first.csv
# cellmri cells review first.csv --movie fly/frames --voxel 2.03 0.406 0.406 --out review.csv
# cellmri cells track fly/frames --voxel 2.03 0.406 0.406 --keep review.csv --out second.csv
# cellmri cells measure second.csv --interval 30 --truth first.csv --out measures
# ```
