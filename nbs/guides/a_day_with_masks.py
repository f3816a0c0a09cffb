# %% [markdown]
# # A day with masks
#
# From a segmenter's label images to corrected tracks, measurements and figures, in one notebook. The **real** masks of touching cells in mouse skin
# (Yamamoto et al. 2022) stand in for yours from Cellpose or StarDist. Their units are nominal, and so is the hour between frames that we give them below.

# %%
import os
from tempfile import mkdtemp

import tifffile

import cellmri
from cellmri.base.datasets import fetch_dataset

masks = tifffile.imread(fetch_dataset("epidermis") / "masks.tif")[:8]
os.chdir(mkdtemp())

# %% [markdown]
# ## 1. Link
#
# Give an array or a file, in 2D or 3D, with `voxel=` if it states none (or `pixels=True`). With `movie=`, intensities help the linking and join the
# table, one column a channel. Nothing needs tuning: [what size, shape and overlap are worth](../benchmarks/linking_masks.ipynb) is learnt from the movie.

# %%
tracks = cellmri.link(masks, "tracks.csv", voxel=(1, 1), masks_out="tracked.tif")
tracks.to_frame().tail(3)

# %% [markdown]
# | Column | Meaning |
# |---|---|
# | `track` | One cell from birth to division. Its pixels in `tracked.tif` hold this number. |
# | `label` | Its number in your masks, or 0 for a cell that was filled in across a missed frame |
# | `size`, `elongation`, `intensity` | Area or volume in µm² or µm³; longest over shortest axis; the mean in the `movie` |
#
# Thresholded masks, and ilastik's two classes, are split into their connected pieces, and `label` then numbers those. A label in several pieces is one cell.
#
# ## 2. See it and fix it
#
# The viewer needs the `lab` extra. In JupyterLab, end a cell with `viewer` and click on it. It opens at the most doubtful event.
#
# | Key | Does |
# |---|---|
# | `a`, `r` | Accept or reject the event on show, and go to the next. `n` and `b` skip on and back. |
# | `p` | Give the chosen cell another parent: click it. |
# | `d` | The chosen cell divides: click the two daughters. |
# | `c` | Add a cell, or follow the chosen one: click it in each frame. Esc stops. |
# | `x` | Delete the chosen cell's track as false. |
# | `u` | Undo, as far back as the file goes. |
# | `s` | Solve again around the corrections. |
# | `m`, arrows | Slice or projection; another frame or slice. |
#
# Each decision is saved at once in `corrections.csv`. The same call goes on from there tomorrow. Here `send` presses the keys, and `picture` is a still.

# %%
from IPython.display import HTML

from cellmri.app.viewer import proofread

viewer = proofread("corrections.csv", tracks, masks=masks)
for key in "aar":
    viewer.send(key=key)
HTML(viewer.picture())

# %% [markdown]
# ## 3. Solve again
#
# A correction has consequences for its neighbours, so solve after every few dozen. The viewer then draws what changed in magenta, and estimates how
# many cells still have a wrong parent. [The benchmark](../benchmarks/linking_masks.ipynb) shows how fast they fall.

# %%
corrected = viewer.solve()
assert (corrected.edge_data["status"] == "curated").any()
corrected

# %% [markdown]
# `viewer.train("runs/mine")` first fits a tracker to your verified links, which `cellmri.link(other_masks, model="runs/mine")` then uses on other movies.
# `cellmri.train((masks, annotations), "runs/mine")` does the same from any annotations.
# To annotate from nothing, give only a movie, `proofread("mine.csv", movie="embryo.tif")`, and follow a few cells with `c` and `d`.
#
# ## 4. Measure

# %%
found = cellmri.measure(corrected, interval_s=3600, masks=masks, out="figures", colour="size")
found

# %%
found.plot_aligned("size", "eccentricity")

# %%
found.plot_trees("size")

# %% [markdown]
# | In `figures/` | Holds |
# |---|---|
# | `cells.csv` | Each cell in each frame: its name, generation, time from birth and to division, size, shape and intensities |
# | `cycles.csv` | Each track. A cycle has a `confidence`; one under 0.5, or shorter than three frames, is `doubtful` and stays out of the summary. |
# | `counts.csv`, `speeds.csv`, `summary.txt` | Cells and divisions by frame, each step's speed, and the lines above |
# | `trees.pdf`, `trees.svg`, `aligned.pdf`, `measures.pdf` | The figures, as vectors |
#
# ## 5. Take it elsewhere
#
# The masks, numbered by the corrected tracks, open in Fiji and napari. The XML is a TrackMate session, which is also the format that Mastodon imports.

# %%
from cellmri.cells.masks import write_masks

write_masks(corrected, masks, "tracked.tif")
corrected.save("tracks.xml")
assert (tifffile.imread("tracked.tif") > 0).sum() > 0.99 * (masks > 0).sum()

# %% [markdown]
# ## The same in a shell
#
# `review` writes a table to fill in, and `review.html` with pictures of the most doubtful events.
#
# ```sh
# cellmri cells link masks.tif --movie movie.tif --out tracks.csv --masks-out tracked.tif
# cellmri cells review tracks.csv --movie movie.tif --masks masks.tif --out review.csv
# cellmri cells link masks.tif --movie movie.tif --keep review.csv --out tracks.csv --masks-out tracked.tif
# cellmri cells measure tracks.csv --movie movie.tif --masks masks.tif --colour size --out figures
# cellmri cells convert tracks.csv tracks.xml --movie movie.tif
# ```
