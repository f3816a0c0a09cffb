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
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, timed
from cellmri.cells.detections import Detections, read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.lineage import Lineage
from cellmri.cells.linking import linker as linking
from cellmri.cells.linking.anchor_ilp import select_links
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
print(f"Objective lost: at most {solutions[-1].objective - solutions[-1].bound:.2f} of {-solutions[-1].bound:,.0f}")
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
# ## Image memory
#
# Only detection touches pixels. This is the most that it holds at once, its list of detections included.

# %%
for times in (1, 10):
    opened = movie(times)
    tracemalloc.start()
    Tracker().detect(opened)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"{len(opened)} frames ({np.prod(opened.shape) * 4 / 1e6:.0f} MB as floats): {megabytes:.1f} MB")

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
