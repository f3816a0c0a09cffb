# %% [markdown]
# # Track your own movie
#
# `cellmri cells track` needs a movie of bright nuclei on a dark ground, in 2D or 3D, and no labels. It measures the size of the nuclei, their step from
# frame to frame and the distance between sisters from the movie itself.
#
# | Movie | Voxel size comes from |
# |---|---|
# | OME-Zarr, v2 or v3 | its `multiscales` |
# | OME-TIFF or ImageJ TIFF | its metadata. A bare resolution tag (72 dpi) does not count. |
# | A folder of TIFF frames, in natural order | their metadata |
#
# If the file states none, give `--voxel Z Y X` in µm (in 2D, any Z). With several channels, give `--channel`. This page uses a **real** light-sheet
# movie of a fly embryo (Amat et al. 2014), which `cellmri data fetch drosophila` downloads.

# %%
import os
import shlex
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
from IPython.display import Image

from cellmri.app.cli import main
from cellmri.base.datasets import fetch_dataset

data = fetch_dataset("drosophila")
os.chdir(mkdtemp())
Path("fly").symlink_to(data)


def cellmri(arguments):
    """As typed in a shell, after `cellmri`."""
    main(shlex.split(arguments), standalone_mode=False)


# %% [markdown]
# ## Track, and look

# %%
cellmri("cells track fly/frames --voxel 2.03 0.406 0.406 --frames 0:12 --out fly.csv --plot fly.png")
Image("fly.png", width=600)

# %% [markdown]
# The tracks that seem to lie between nuclei follow faint spots in the yolk beneath them.
#
# Leave out `--frames` for the whole movie. A name ending in `.geff` writes GEFF, and `--format` offers the others. Positions are in µm.

# %%
table = pd.read_csv("fly.csv")
assert (table["parent"] >= 0).mean() > 0.8
table[table["t"] == 5].head(3)

# %% [markdown]
# | If you see | Try |
# |---|---|
# | Several tracks in one nucleus, or one track for a clump | `--diameter UM` |
# | Faint nuclei missed, or the background tracked | `--set events.blobs.faintest=0.02`, or `=0.2` |
# | Tracks broken where cells vanish for more than three frames | `--set events.link.max_gap=6` |
# | Divisions in cells that do not divide | `--set events.link.divisions=false` |
# | Touching or oddly shaped nuclei confused | [Train on a few annotated cells](train_on_sparse_annotations.ipynb), or link your own detections |
#
# The blob detector finds roundish nuclei. It is not for membranes, phase contrast or rod-shaped bacteria: segment those elsewhere, and use `link`.
#
# ## Link your own detections
#
# `link` takes a table `t,z,y,x`, with an optional `score` on any scale and no `z` in 2D; or a movie of label images. Coordinates are µm unless you give
# `--voxel`. It drops detections that it judges false and says how many. `--dropped FILE.csv` lists them, and `--keep-all` drops none.

# %%
table.loc[table["status"] == "detected", ["t", "z", "y", "x"]].to_csv("detections.csv", index=False)
cellmri("cells link detections.csv --keep-all --out linked.geff")

# %% [markdown]
# The solver stops after `--time-limit` seconds (300), returns the best valid lineage that it has, and warns. `--solver pulp` solves the
# same programme from its plain statement.
#
# ## Score
#
# Truth may be sparse: what it says nothing about costs nothing. Add `--dense` if it holds every cell. `--reach` is how far apart two nodes may be and still
# match, and `--table` writes the counts. [The score](../cells/07_metric.ipynb) has the rules.

# %%
cellmri("cells score linked.geff fly.csv --reach 4 --dense")

# %% [markdown]
# `--voxel` scales only files that have no unit of their own. A table that cellmri wrote from a movie says `micrometer`, so it is never scaled twice.
#
# ## The same in Python

# %%
from cellmri.cells.formats import read_lineage
from cellmri.cells.plots import plot_trees

plot_trees(read_lineage("linked.geff"))

# %% [markdown]
# ```python
# from cellmri.cells.movies import open_movie
# from cellmri.cells.recipes import Tracker
#
# lineage = Tracker().track(open_movie("fly/frames", voxel=(2.03, 0.406, 0.406)))
# ```
#
# How well it does on real data is in the [tracking benchmark](../benchmarks/untrained_tracking.ipynb).
