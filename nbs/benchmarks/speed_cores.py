# %% [markdown]
# # Speed: more than one core
#
# The other benchmarks of tracking count CPU seconds on one thread. People wait by the clock, and leave their libraries' threads as they come. So here each
# command runs as a new process, once held to one thread and once with no setting at all. The movies are **real**: the fly (Amat et al. 2014), mirrored to
# frames of 64 × 256 × 256, and the worm (Cao et al. 2019). To repeat this: `make bench NBS=nbs/benchmarks/speed_cores.py`, on an idle machine.

# %%
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.movies import open_movie

print(f"{hardware()}; {len(os.sched_getaffinity(0))} cores")
fly, worm = open_movie(fetch_dataset("drosophila") / "frames", (2.03, 0.406, 0.406)), fetch_dataset("worm")
padding = [(0, more) for more in np.subtract((64, 256, 256), fly.shape[1:])]
write_ome_zarr(
    Path("fly.zarr"),
    lambda t: np.pad(fly.frame(t), padding, "symmetric").astype(np.uint16),
    (len(fly), 64, 256, 256),
    fly.voxel_um,
)
Path("annotated").mkdir()
shutil.copy(worm / "movie.tif", "annotated/worm.tif")
shutil.copy(worm / "sparse.csv", "annotated/worm.truth.csv")

unset = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
ways = {"one thread": unset | {"OMP_NUM_THREADS": "1"}, "as it comes": unset}


def race(*arguments, out="{}.csv", turns=2):
    """Each way's least time, in seconds."""
    seconds = {way: [] for way in ways}
    for way in [*ways] * turns:
        command = [Path(sys.executable).with_name("cellmri"), "cells", *arguments, "--out", out.format(way)]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=ways[way])
        seconds[way].append(time.perf_counter() - began)
    if out.endswith(".csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(out.format(way)) for way in ways), atol=1e-3)
    return {way: min(times) for way, times in seconds.items()}


# %% [markdown]
# Training is cut to a seventh of its steps. Each lineage is checked to be the same both ways.

# %%
rows = {
    "track the fly, with no labels": race("track", "fly.zarr"),
    "link the worm's masks": race("link", worm / "masks.tif"),
    "train on the worm": race("train", "annotated", "--set", "events.train.steps=54", out="{}", turns=1),
    "track the worm with that model": race("track", worm / "movie.tif", "--model", "one thread"),
}
table = pd.DataFrame(rows).T
table.assign(**{"times as fast": table["one thread"] / table["as it comes"]}).round(1)

# %% [markdown]
# Two cores are far from twice as fast as one. Tracking and linking give each core a frame of its own, but starting Python, measuring the nuclei and the
# solver stay on one. Training shares out only the layers of its small crops, which is why `cells oof` gives each core a fold instead.
