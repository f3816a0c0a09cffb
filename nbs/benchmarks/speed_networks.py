# %% [markdown]
# # Speed: the tracking networks
#
# The job is to go from a Zarr store of the competition's size (64 × 256 × 256 voxels a frame) to scored links, with U-Net widths 32, 64 and 128,
# 32 features, a link scorer of width 128 with four blocks, four views, and 780 cells a frame. The peer is the hosts' baseline. Put `src/` of
# [royerlab/kaggle-cell-tracking-competition](https://github.com/royerlab/kaggle-cell-tracking-competition) on `PYTHONPATH`, and run
# `make bench NBS=nbs/benchmarks/speed_networks.py`.
#
# Time does not depend on what a network has learnt, so both have random weights, look at noise, and keep the 780 highest peaks of each frame. **Only a few
# frames are timed**, and the time for 100 is projected: the peer's from its 99 pairs of frames, and ours from 100 frames. On a CPU the
# times are [CPU seconds on one thread](../base/15_stopwatch.ipynb), and on a GPU they are the clock's.

# %% tags=["parameters"]
our_frames, their_frames = 6, 3

# %%
import os
import sys
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import zarr

from cellmri.base.stopwatch import hardware, has_peer, timed
from cellmri.base.training import pick_device
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.movies import open_movie
from cellmri.cells.nets import peaks
from cellmri.cells.nets.settings import InferSettings, NetworkSettings
from cellmri.cells.nets.training import Networks, capture_movie

warnings.simplefilter("ignore")
CELLS, SHAPE, device = 780, (64, 256, 256), pick_device()
print(hardware())
print(torch.cuda.get_device_name() if device.type == "cuda" else "On the CPU.")

rng, store = np.random.default_rng(0), Path("noise.zarr")
write_ome_zarr(store, lambda t: rng.integers(1000, size=SHAPE), (our_frames, *SHAPE), (1.625, 0.40625, 0.40625))
zarr.open_group(store).attrs["image_statistics"] = {"quantiles": {"0.001": 0, "0.999": 1000}}


def seconds_for(job):
    if device.type == "cpu":
        return timed(job)
    job()  # The first call sets the GPU up.
    start, result = time.perf_counter(), job()
    return time.perf_counter() - start, result


# %% [markdown]
# ## Ours
#
# Each frame is encoded once, where the peer encodes it in both of its pairs, and each cell attends to its nearest neighbours only. Our
# division scorer, which the peer does not have, is left out. `CELLMRI_HALF=1` asks a CPU for bfloat16, which pays only on one that computes it
# natively, and is timed only there. Wide layers use [Winograd's convolution](../cells/16_nets/04_winograd.ipynb). The ratios depend on the processor.


# %%
def highest_peaks(logits, floor, radius, find=peaks.find_peaks):
    voxels, offsets = find(logits, -np.inf, radius)
    best = np.argsort(-logits[tuple(voxels.T)])[:CELLS]
    return voxels[best], offsets[best]


sizes = {"widths": (32, 64, 128), "features": 32, "link_width": 128, "link_blocks": 4, "division_width": 0}
networks = Networks(NetworkSettings(step_um=(1.625,) * 3, temporal=True, border=0, **sizes), ndim=3)


def ours(half):
    with patch.object(peaks, "find_peaks", highest_peaks), patch.dict(os.environ, CELLMRI_HALF=half):
        seconds, capture = seconds_for(
            lambda: capture_movie(networks, open_movie(store), InferSettings(detection_views=4))
        )
    assert len(capture.detections) == CELLS * our_frames
    return seconds * 100 / our_frames


contestants = {"cellmri": lambda: ours("0")}
if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
    contestants["cellmri, CELLMRI_HALF=1"] = lambda: ours("1")

# %% [markdown]
# ## Theirs

# %%
if has_peer("tracking_cellmot", "see the top of this page"):
    import tracking_cellmot

    sys.path.append(str(Path(tracking_cellmot.__file__).parents[2] / "scripts"))
    import predict_unet_transformer as hosts

    def their_highest_peaks(logits, t, threshold, kernel, find=hosts._detect_cells_pooled):
        found = find(logits, t, 0, kernel)
        return found[np.argsort(-logits[0].cpu().numpy()[tuple(found[:, 1:].T)])[:CELLS]]

    unet = hosts.TemporalUNet3D(in_channels=1, out_channels=32, layers=[32, 64, 128])
    model = hosts.UNetNodeTransformer(unet, 32, 4 * hosts._POS_EMBED_DIM).to(device).eval()

    def theirs():
        with patch.object(hosts, "_detect_cells_pooled", their_highest_peaks):
            seconds, (cells, _) = seconds_for(
                lambda: hosts.predict_video(model, store, device, hosts.PredictConfig(), max_frames=their_frames)
            )
        assert len(cells) == CELLS * their_frames
        return seconds * 99 / (their_frames - 1)

    contestants = {"the hosts": theirs, **contestants}

# %% [markdown]
# ## Seconds for 100 frames
#
# The contestants take three turns, so that a change in the machine's load touches them alike. A ratio is that of the medians.

# %%
times = pd.DataFrame({f"turn {turn}": {name: job() for name, job in contestants.items()} for turn in (1, 2, 3)})
medians = times.median(axis=1)
times.round().assign(ratio=medians.get("the hosts", np.nan) / medians).round(1)
