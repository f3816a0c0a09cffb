# %% [markdown]
# # Work with other tools
#
# Every command that reads a lineage reads all of these, and tells them apart by itself. `track`, `link` and `convert` write them with `--format`.
# What we write [opens in the tools themselves](../benchmarks/other_tools.ipynb), with its axes and units.
#
# | Tool | Read | Write |
# |---|---|---|
# | geff, tracksdata, traccuracy | `NAME.geff` | `NAME.geff`, in µm |
# | napari | Our own table of tracks | `--format napari`, or `to_napari` in Python |
# | Cell Tracking Challenge | `01_GT`, `01_GT/TRA` or `01_RES` | `--format ctc` |
# | networkx, Cytoscape, Gephi | | `NAME.graphml`, or `lineage.to_networkx()` |
# | TrackMate | Its session or tracks XML; its table of spots | `NAME.xml`, a session |
# | Mastodon | `NAME.mastodon` | `NAME.xml`, for its TrackMate importer |
# | Cellpose, StarDist, ilastik | Label images, as detections | `--masks-out`: the same outlines, by track |
#
# ## Movies
#
# | Format | Axes and calibration come from |
# |---|---|
# | OME-Zarr, also plates and bioformats2raw | Its metadata. A scale of 1 with no unit is no calibration. |
# | TIFF: OME (in one file or many), ImageJ, Micro-Manager, LSM | Its metadata |
# | CZI, ND2, LIF | Its metadata. These need the `microscopes` extra. |
# | HDF5 | `axistags` or dimension labels, and `element_size_um` |
# | A folder of TIFF or PNG files | The names, such as `dish_t003_z12_ch01.tif`. A missing frame is named, and read as empty. |
# | `.npy`, a bare TIFF or Zarr array | You. Only four long axes are taken, as t, z, y, x. |
#
# What a file leaves open, the message asks for. In Python these are keywords of the same names.
#
# | Option | Says |
# |---|---|
# | `--voxel 2 0.4 0.4` | The voxel in µm |
# | `--pixels` | That there is none. The output's unit is then `pixel`. |
# | `--axes tzyx` | What each axis is: `t`, `z`, `c`, `y`, `x`, or `p` for positions. For a folder, first a letter for each part of the names that varies. |
# | `--channel 1` | Which channel shows the cells, from 0 |
# | `--position B/2/0` | Which stage position, scene, image or HDF5 dataset, by name or by number from 0 |
#
# The examples below use a small **simulated** embryo.

# %%
import os
from tempfile import mkdtemp

import numpy as np

import cellmri
from cellmri.cells.formats import write_lineages
from cellmri.cells.simulate import Simulation, simulate_video

os.chdir(mkdtemp())
movie, truth = simulate_video(Simulation(shape=(8, 12, 48, 48)), np.random.default_rng(0))
write_lineages(truth, "embryo.geff")

# %% [markdown]
# ## The Cell Tracking Challenge
#
# The layout is a label image for each frame, of the movie's size. From `link` on masks, or with `convert --masks`, they hold your own outlines. Otherwise
# each cell is a ball: good for the challenge's detection and tracking measures, and meaningless for its segmentation measure.
#
# ```sh
# cellmri cells convert embryo.geff 01_RES --format ctc --movie movie.tif --voxel 1.625 0.8125 0.8125
# ```

# %%
write_lineages({"01": truth}, "01_RES", "ctc", shapes={"01": movie.shape})
cellmri.score("01_RES", "embryo.geff", dense=True)

# %% [markdown]
# A downloaded training set, with `01` beside `01_GT`, is a data folder for `cells oof` as it is. Its images state no voxel size, so give
# `--voxel`, and `--dense`.
#
# ## Your own segmentation
#
# `link` takes label images in any of the formats above. Each label in each frame is one detection, and each node keeps its `label`,
# so you can go back to the mask. [A day with masks](a_day_with_masks.ipynb) goes on from there. The images that we just wrote will do.

# %%
linked = cellmri.link("01_RES", "linked.geff")
assert linked.node_data["label"].max() > 0

# %% [markdown]
# For `cells oof`, name them `NAME.detections.tif`.
#
# ## napari
#
# ```python
# viewer = napari.Viewer()
# viewer.add_image(tifffile.imread("movie.tif"), scale=(1, *movie.voxel_um))
# viewer.add_labels(tifffile.imread("tracked.tif"), scale=(1, *movie.voxel_um))  # From --masks-out.
# viewer.add_tracks(**to_napari(linked))
# ```
#
# `to_napari` is in `cellmri.cells.tracks`, and its track numbers are those of the masks. Where napari lives in another environment, write a table: its
# first columns are the layer's data, and `parent_track_id` is its graph.

# %%
import pandas as pd

linked.save("tracks.csv", "napari")
pd.read_csv("tracks.csv").head(3)

# %% [markdown]
# ## networkx

# %%
import networkx as nx

linked.save("linked.graphml")
graph = nx.read_graphml("linked.graphml", node_type=int)
assert nx.utils.edges_equal(graph.edges, linked.to_networkx().edges)
graph.nodes[0]

# %% [markdown]
# ## TrackMate
#
# The session's XML file is the best source: `cellmri cells convert session.xml lineage.geff`. Spots and tracks that its filters rejected are left out.
# For `cells oof`, name it `NAME.truth.xml`.
#
# A table of spots says which track each is in, but not who descends from whom. So if cells divide, export the edges too, as `NAME_edges.csv` beside
# `NAME_spots.csv`, and give the spots. A file whose unit is "pixel" needs `--voxel`.
#
# `cellmri cells convert lineage.geff session.xml --movie movie.tif` writes a session that names the movie. Our reader and geff's get the lineage back from it,
# but it has not been opened in Fiji.
