# %% [markdown]
# # Growth: ten times the work, and a million detections
#
# Times are [CPU seconds on one thread](../base/15_stopwatch.ipynb). To repeat this: `make bench NBS=nbs/benchmarks/speed_growth.py`.
#
# Large inputs are copies of one ascidian embryo (real motion, simulated detector errors) laid side by side, so the right answer at any size is known.

# %%
import os
import resource
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import tifffile

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, timed
from cellmri.cells.detections import Detections, read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking import linker as linking
from cellmri.cells.linking.anchor_ilp import select_links
from cellmri.cells.masks import write_masks
from cellmri.cells.metric import score_lineages
from cellmri.cells.movies import open_movie
from cellmri.cells.recipes import Tracker
from cellmri.cells.simulate import Simulation, simulate_video

print(hardware())
embryo = read_detections(fetch_dataset("ascidian") / "Pm03.detections.csv")
truth = read_lineage(fetch_dataset("ascidian") / "Pm03.truth.csv")


def side_by_side(positions, copies):
    shifts = 1.2 * np.ptp(embryo.positions, axis=0) * [(0, *divmod(copy, 9)) for copy in range(copies)]
    return (shifts[:, None] + positions).reshape(-1, 3)


def detections(copies):
    frames, scores = np.tile(embryo.frames, copies), np.tile(embryo.scores, copies)
    return Detections(frames, side_by_side(embryo.positions, copies), scores)


def lineages(one, copies):
    edges = (len(one) * np.arange(copies)[:, None, None] + one.edges).reshape(-1, 2)
    nodes = np.arange(copies * len(one)), np.tile(one.frames, copies), side_by_side(one.positions, copies)
    return Lineage(*nodes, edges, edge_data={name: np.tile(values, copies) for name, values in one.edge_data.items()})


# %% [markdown]
# ## A million detections
#
# They are linked as one programme, with no time windows, and every link gets its confidence. The memory is the peak of the whole process.
# The objective lost is measured against the linear relaxation, which no lineage can beat.

# %%
solutions, solve_packing = [], linking.solve_packing


def recorded(*arguments, **options):
    solutions.append(solve_packing(*arguments, **options))
    return solutions[-1]


copies, linking.solve_packing = 74, recorded
million = detections(copies)
seconds, lineage = timed(lambda: Tracker().link(million))
peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
linking.solve_packing = solve_packing
print(f"{million}: {seconds:.0f} s, {peak_gb:.2f} GB")
print(f"Objective lost: at most {solutions[2].objective - solutions[2].bound:.2f} of {-solutions[2].bound:,.0f}")
alone = Tracker().link(embryo)
scores = [score_lineages(*pair, dense=True).total for pair in [(lineage, lineages(truth, copies)), (alone, truth)]]
print("Score {:.4f}; of one embryo alone, {:.4f}".format(*scores))

# %% [markdown]
# ## Ten times the usual size
#
# One embryo is 13,663 detections, near the competition's median video. The movie is small and **simulated**, and made longer by playing it forward and back.

# %%
candidates = linking.link_candidates(linking.event_costs(embryo, linking.LinkSettings()))
short, _ = simulate_video(Simulation(shape=(10, 16, 64, 64)), np.random.default_rng(0))
frames = [short.frame(t).astype(np.uint16) for t in (*range(10), *range(8, 0, -1))]


def movie(times):
    path = Path(f"{times}.zarr")
    if not path.exists():
        write_ome_zarr(path, lambda t: frames[t % 18], (10 * times, *short.shape[1:]), short.voxel_um)
    return open_movie(path)


jobs = {
    "link": (lambda times: [detections(times)], Tracker().link, 3),
    "`anchor` programme": (lambda times: [lineages(candidates, times)], select_links, 9),
    "score": (lambda times: [lineages(alone, times), lineages(truth, times)], score_lineages, 9),
    "track a movie": (lambda times: [movie(times)], Tracker().track, 1),
}


def seconds_for(job, inputs, repeats):
    return timed(lambda: job(*map(replace, inputs)), repeats).seconds


rows = {
    name: [seconds_for(job, make(1), repeats), seconds_for(job, make(10), repeats // 3 or 1)]
    for name, (make, job, repeats) in jobs.items()
}
table = pd.DataFrame(rows, ["usual (s)", "ten times (s)"]).T
print(table.assign(growth=table["ten times (s)"] / table["usual (s)"]).round(2).to_string())

# %% [markdown]
# ## Masks, other formats, and image memory
#
# The **real** skin's masks (Yamamoto et al. 2022) are linked and painted by track, and the small movie above is searched for nuclei in each format. Both are
# played forward and back. The memory is the most that the call holds at once. For masks that is mostly the candidate events, which must grow, so their
# images are also measured alone, by painting.

# %%
skin = tifffile.imread(fetch_dataset("epidermis") / "masks.tif")
skin = np.concatenate([skin[:10], skin[8:0:-1]])


def saved(images, times, suffix):
    path, pixels = Path(f"{images[0].ndim}d-{times}{suffix}"), np.stack([images[t % 18] for t in range(10 * times)])
    if suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["movie"] = pixels
    elif suffix == ".npy":
        np.save(path, pixels)
    elif suffix == ".tif":
        tifffile.imwrite(path, pixels, photometric="minisblack")
    else:
        path.mkdir()
        for t, image in enumerate(pixels):
            tifffile.imwrite(path / f"t{t:03d}.tif", image, photometric="minisblack")
    return path


def cost(job):
    seconds = timed(job).seconds
    tracemalloc.start()
    job()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return seconds, megabytes


def costs(times):
    masks = open_movie(saved(skin, times, ".tif"), (1, 1), axes="tyx")
    tracks = cellmri.link(masks, say=len)
    yield "link masks", cost(lambda: cellmri.link(masks, say=len))
    yield "paint masks", cost(lambda: write_masks(tracks, masks, f"painted-{times}.tif"))
    yield "detect, Zarr", cost(lambda: Tracker().detect(movie(times)))
    for name, suffix in {"TIFF": ".tif", "folder": "", "HDF5": ".h5", "NumPy": ".npy"}.items():
        opened = open_movie(saved(frames, times, suffix), short.voxel_um, axes="tzyx")
        yield f"detect, {name}", cost(partial(Tracker().detect, opened))


usual, large = (pd.DataFrame(dict(costs(times)), ["s", "MB"]).T for times in (1, 10))
table = pd.concat({"10 frames": usual, "100 frames": large, "growth": large / usual}, axis=1)
print(table.round(2).to_string())

# %% [markdown]
# ## `cellmri --help`
#
# A new process each time. The clock's time includes any wait for a core.

# %%
command, rows = [Path(sys.executable).with_name("cellmri"), "--help"], []
for _ in range(7):
    before, start = os.times(), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    rows.append((sum(os.times()[2:4]) - sum(before[2:4]), time.perf_counter() - start))
print("Median: {:.2f} CPU seconds, {:.2f} s by the clock".format(*np.median(rows, axis=0)))
