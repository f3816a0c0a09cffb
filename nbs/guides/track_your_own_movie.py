# %% [markdown]
# # Track your own movie
#
# `cellmri.track` needs a movie of nuclei, in 2D or 3D, and no labels. It measures their size, their step from frame to frame and the distance between sisters
# from the movie itself, and leaves out haze, debris and camera defects.
#
# This page uses a **real** light-sheet movie of a fly embryo (Amat et al. 2014), which `cellmri data fetch drosophila` downloads.

# %%
import os
from tempfile import mkdtemp

from cellmri.base.datasets import fetch_dataset

fly = fetch_dataset("drosophila") / "frames"
os.chdir(mkdtemp())

# %% [markdown]
# ## Track, and look

# %%
import cellmri

tracks = cellmri.track(fly, voxel=(2.03, 0.406, 0.406), frames="0:12")
tracks.plot(11, tail=10)

# %% [markdown]
# Leave out `frames` for the whole movie. On the command line, the same is
#
# ```sh
# cellmri cells track fly/frames --voxel 2.03 0.406 0.406 --frames 0:12 --out fly.csv --plot fly.png
# ```
#
# | Movie | Voxel size comes from |
# |---|---|
# | A NumPy, Zarr or Dask array, (t, y, x) or (t, z, y, x) | `voxel` |
# | OME-Zarr, v2 or v3 | its `multiscales` |
# | OME-TIFF, ImageJ TIFF, CZI, ND2 or LIF | its metadata. A bare resolution tag (72 dpi) does not count. |
# | A folder of frames, in natural order | their metadata |
#
# If the file states no size, give `voxel` in µm (`--voxel Z Y X`; in 2D, any Z), or `pixels=True` to work in pixels. `channel`, `position` and `axes`
# choose within a file.
#
# The result is a table with a row for each cell in each frame, in µm. `link_confidence` is the chance that the link to its parent is right.

# %%
table = tracks.to_frame()
assert (table["parent"] >= 0).mean() > 0.8
tracks.save("fly.csv")
table[table["t"] == 5].head(3)

# %% [markdown]
# A name ending in `.geff` writes GEFF, and `format` offers the others.
#
# | If you see | Try |
# |---|---|
# | A measured width that is not your nuclei's | `diameter` (`--diameter UM`) |
# | Very faint nuclei missed | `--set events.blobs.faintest=0.02`, or in Python `overrides=["events.blobs.faintest=0.02"]` |
# | A class of small or faint cells dropped as debris | `--set events.blobs.screen=false` |
# | Tracks broken where cells vanish for more than three frames | `--set events.link.max_gap=6` |
# | Divisions in cells that do not divide | `--set events.link.divisions=false` |
# | Touching or oddly shaped nuclei confused | [Train on a few annotated cells](train_on_sparse_annotations.ipynb), or link your own detections |
#
# Nuclei may be bright or dark. Membranes and phase contrast stop with a message: [train on a few cells](train_on_sparse_annotations.ipynb), or segment
# them elsewhere and use `link`.
#
# ## Link your own detections
#
# `link` takes a table `t,z,y,x`, with an optional `score` on any scale and no `z` in 2D; or a movie of label images. Coordinates are µm unless you give
# `voxel`. It drops detections that it judges false and says how many. The result's `dropped` (`--dropped FILE.csv`) lists them, and `keep_all` drops none.

# %%
detections = table.loc[table["status"] == "detected", ["t", "z", "y", "x"]]
linked = cellmri.link(detections, "linked.geff", keep_all=True)
linked

# %% [markdown]
# ```sh
# cellmri cells link detections.csv --keep-all --out linked.geff
# ```
#
# The solver stops after `--time-limit` seconds (300), returns the best valid lineage that it has, and warns. `--solver pulp` solves the
# same programme from its plain statement.
#
# ## Score
#
# Truth may be sparse: what it says nothing about costs nothing. Add `dense` if it holds every cell. The reach is how far apart two nodes may be and still
# match. [The score](../cells/08_metric.ipynb) has the rules. The fly has no truth, so here one lineage stands in for it.

# %%
cellmri.score(linked, tracks, reach_um=4, dense=True)

# %% [markdown]
# ```sh
# cellmri cells score linked.geff fly.csv --reach 4 --dense --table counts.csv
# ```
#
# `--voxel` scales only files that have no unit of their own. A table that cellmri wrote from a movie says `micrometer`, so it is never scaled twice.
#
# ## Family trees
#
# These nuclei do not divide, so each tree is one line.

# %%
from cellmri.cells.formats import read_lineage
from cellmri.cells.plots import plot_trees

plot_trees(read_lineage("linked.geff"))

# %% [markdown]
# A `Tracker` is a recipe with whatever was fitted under it, and is what `track` calls:
#
# ```python
# from cellmri.cells.movies import open_movie
# from cellmri.cells.recipes import Tracker
#
# lineage = Tracker().track(open_movie("fly/frames", voxel=(2.03, 0.406, 0.406)))
# ```
#
# How well it does on real data is in the [tracking benchmark](../benchmarks/untrained_tracking.ipynb).
