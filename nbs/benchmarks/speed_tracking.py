# %% [markdown]
# # Speed: from pixels to tracks, with no labels
#
# The job is to go from a Zarr store with frames of 64 × 256 × 256 voxels to a lineage. The peer is what most people would write: scikit-image's `blob_dog`
# on each frame, and then laptrack. To repeat this: `make bench NBS=nbs/benchmarks/speed_tracking.py`; `pip install '.[bench]'` brings laptrack.
#
# There are two movies. One is the **real** fly (Amat et al. 2014), mirrored at its edges until it has that size. The other is **simulated**, with nuclei of
# the competition's size. cellmri runs with its defaults, so its time includes measuring the nuclei, mending defects, outlining every blob and giving each
# link a confidence. The peer is told the nuclei's size, and searches the same range of scales with its default ratio between them, which is coarser than
# ours. Its threshold is set beforehand so that it finds as many blobs as we keep.

# %% tags=["parameters"]
frames = 31

# %%
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from laptrack import LapTrack
from scipy.optimize import brentq
from skimage.feature import blob_dog

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, timed
from cellmri.cells.blobs import typical_nucleus
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.movies import open_movie
from cellmri.cells.simulate import Simulation, simulate_video

warnings.simplefilter("ignore")
print(hardware())
SHAPE = np.array([64, 256, 256])
fly = open_movie(fetch_dataset("drosophila") / "frames", (2.03, 0.406, 0.406))
embryo = simulate_video(
    Simulation(shape=(frames, 32, 128, 128), voxel_um=(1.625, 0.40625, 0.40625)), np.random.default_rng(0)
)[0]


def stored(name, movie):
    padding = [(0, more) for more in SHAPE - movie.shape[1:]]

    def frame(t):
        return np.pad(movie.frame(t), padding, "symmetric").astype(np.uint16)

    write_ome_zarr(Path(name), frame, (frames, *SHAPE), movie.voxel_um)
    return Path(name)


def peer(store, cells):
    movie = open_movie(store)
    nucleus, voxel = typical_nucleus(movie), np.array(movie.voxel_um)
    sigma = nucleus.diameter_um / 2**1.5 * np.array([nucleus.elongation, 1, 1]) / voxel

    def blobs(t, share):
        return blob_dog(movie.frame(t), sigma / 1.6, sigma * 1.26, threshold=None, threshold_rel=share)[:, :3] * voxel

    share = brentq(lambda share: len(blobs(frames // 2, share)) - cells, 0.05, 0.99, xtol=0.03)
    tracker = LapTrack(cutoff=nucleus.diameter_um**2, splitting_cutoff=nucleus.diameter_um**2)
    return lambda: tracker.predict([blobs(t, share) for t in range(frames)])


stores = {"real fly": stored("fly.zarr", fly), "simulated": stored("embryo.zarr", embryo)}
cellmri.track(stores["real fly"], frames="0:2", region=":,:64,:64", say=len)  # Imports are not timed, on either side.
rows = {}
for name, store in stores.items():
    ours = timed(lambda store=store: cellmri.track(store, say=len))
    theirs = timed(peer(store, len(ours.result) / frames))
    rows[name] = {
        "our nodes": len(ours.result),
        "their nodes": len(theirs.result),
        "our CPU s": ours.seconds,
        "their CPU s": theirs.seconds,
        "ratio": theirs.seconds / ours.seconds,
    }
pd.DataFrame.from_dict(rows, "index").round(1)

# %% [markdown]
# Those are [CPU seconds on one thread](../base/15_stopwatch.ipynb). Left to itself, cellmri [searches one frame on each core](speed_cores.ipynb), and
# `blob_dog` uses one.
