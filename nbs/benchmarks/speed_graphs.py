# %% [markdown]
# # Speed: scoring, the `anchor` programme and linking
#
# Each job is done by cellmri and by a peer, in one run, [in CPU seconds on one thread](../base/15_stopwatch.ipynb). To repeat it:
# `make bench NBS=nbs/benchmarks/speed_graphs.py`. `pip install '.[bench]'` brings tracksdata and laptrack. The hosts' scorer is the package
# `tracking_cellmot` in `src/` of [royerlab/kaggle-cell-tracking-competition](https://github.com/royerlab/kaggle-cell-tracking-competition);
# put that folder on `PYTHONPATH`.

# %%
import logging
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cellmri.base.datasets import fetch_dataset
from cellmri.base.stopwatch import hardware, has_peer, timed
from cellmri.cells.detections import read_detections
from cellmri.cells.formats import read_lineage, read_lineages
from cellmri.cells.lineage import Lineage, rows_by_frame
from cellmri.cells.linking.anchor_ilp import IlpSettings, select_links
from cellmri.cells.linking.neighbours import FrameIndex
from cellmri.cells.metric import COUNTS, score_lineages
from cellmri.cells.recipes import Tracker

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
ascidian = fetch_dataset("ascidian")
print(hardware())


def as_tracksdata(lineage):
    import polars as pl
    import tracksdata as td

    graph = td.graph.InMemoryGraph()
    for axis in "zyx":
        graph.add_node_attr_key(axis, pl.Float64, 0.0)
    graph.add_edge_attr_key("p", pl.Float64, 0.0)
    places = zip(lineage.frames.tolist(), *lineage.positions.T.tolist(), strict=True)
    nodes = graph.bulk_add_nodes([dict(zip("tzyx", place, strict=True)) for place in places])
    chances = lineage.edge_data.get("probability", np.ones(len(lineage.edges))).tolist()
    edges = zip(lineage.edges.tolist(), chances, strict=True)
    graph.bulk_add_edges([{"source_id": nodes[a], "target_id": nodes[b], "p": p} for (a, b), p in edges])
    return graph


# %% [markdown]
# ## Scoring
#
# The prediction is our lineage of the largest ascidian embryo (real motion, simulated detector errors). The truth is thinned to the
# competition's sparseness: twelve dividing cells, each with up to 25 frames of its past and of its daughters' future. Both scorers start from graphs in memory.

# %%
pred = Tracker().link(read_detections(ascidian / "Pm02.detections.csv"))
complete = read_lineage(ascidian / "Pm02.truth.csv")
track = complete.keep_edges(complete.child_counts[complete.edges[:, 0]] == 1).components
keep, taken = np.zeros(len(complete), dtype=bool), 0
for mother in np.flatnonzero(complete.child_counts == 2)[40::5]:
    family = np.isin(track, track[[mother, *np.flatnonzero(complete.parents == mother)]])
    if taken < 12 and not np.isin(track[family], track[keep]).any():
        keep |= family & (np.abs(complete.frames - complete.frames[mother]) <= 25)
        taken += 1
truth = complete.keep_nodes(keep)
print(f"{pred}\nagainst {truth}")

ours = timed(lambda: score_lineages(replace(pred), replace(truth)), repeats=15)  # Copies, with nothing cached.
counts = ours.result.counts[COUNTS].iloc[0].tolist()
print(f"cellmri: {ours.seconds * 1000:.1f} ms, counts {counts}")
if has_peer("tracking_cellmot", "see the top of this page"):
    from tracking_cellmot.metrics import evaluate

    few = truth.keep_nodes(truth.frames <= truth.frames.min() + 2)
    evaluate(as_tracksdata(few), as_tracksdata(few))  # Its imports and compilation are not timed.
    graphs = as_tracksdata(pred), as_tracksdata(truth)
    theirs = timed(lambda: evaluate(*graphs))
    assert list(theirs.result[:6]) == counts
    print(f"The hosts' scorer: {theirs.seconds:.1f} s, the same counts. Ratio: {theirs.seconds / ours.seconds:.0f}")

# %% [markdown]
# ## The `anchor` programme
#
# The nodes are a real submission's for one competition video. Each is offered its four nearest predecessors within 14 µm, with
# $p = e^{-d / 7\,\text{µm}}$, and no link is cut for being unlikely. Both solvers start from that graph, and both answers are priced by one function.

# %%
video = read_lineages(fetch_dataset("biohub") / "classic-submission.csv", (1.625, 0.40625, 0.40625))["44b6_0113de3b"]
parents, distances = FrameIndex(video.frames, video.positions).nearest(video.frames - 1, video.positions, 4)
near = distances <= 14
edges = np.column_stack([parents[near], np.nonzero(near)[0]])
candidates = replace(video, edges=edges, edge_data={"probability": np.exp(-distances[near] / 7)})


def objective(nodes, sources, chances):
    """A node with no parent appears, one with no child disappears, and one with two divides."""
    children = np.unique(sources, return_counts=True)[1]
    return -sum(chances) + 0.1 * (nodes - len(sources)) + 0.1 * (nodes - len(children)) + np.sum(children == 2)


ours = timed(lambda: select_links(candidates, IlpSettings(min_probability=0)), repeats=5)
best = objective(len(ours.result), ours.result.edges[:, 0], ours.result.edge_data["probability"])
print(f"{len(video):,} nodes, {len(edges):,} links\ncellmri: {ours.seconds:.2f} s, objective {best:.4f}")
if has_peer("tracksdata"):
    import tracksdata as td

    graph = as_tracksdata(candidates)
    fees = {"appearance_weight": 0.1, "disappearance_weight": 0.1, "division_weight": 1.0}
    theirs = timed(lambda: td.solvers.ILPSolver(edge_weight=-1.0 * td.EdgeAttr("p"), **fees).solve(graph))
    links = theirs.result.edge_attrs()
    found = objective(theirs.result.num_nodes(), links["source_id"].to_numpy(), links["p"].to_numpy())
    assert np.isclose(found, best, rtol=1e-9)
    print(
        f"tracksdata with SCIP: {theirs.seconds:.0f} s, objective {found:.4f}. Ratio: {theirs.seconds / ours.seconds:.0f}"
    )

# %% [markdown]
# ## Linking six embryos
#
# From each table of detections to its lineage, scored against dense truth. cellmri runs with its defaults, and also gives every link a
# confidence. laptrack has the best of four settings tried on one of these embryos, with a cut on the score, gaps filled and short tracks pruned.
# They take three turns, and the ratio is that of the medians.


# %%
def with_laptrack(found):
    from laptrack import LapTrack

    found = found[found.scores >= 0.3]
    rows = list(rows_by_frame(found.frames).values())
    cutoffs = dict.fromkeys(["cutoff", "splitting_cutoff", "gap_closing_cutoff"], 12**2)
    tracks = LapTrack(**cutoffs, gap_closing_max_frame_count=2).predict([found.positions[frame] for frame in rows])
    frames, places, edges = found.frames.tolist(), list(found.positions), []
    for (start, source), (stop, target) in tracks.edges:
        source, target = rows[start][source], rows[stop][target]
        filled = range(len(frames), len(frames) + stop - start - 1)
        for step in range(1, stop - start):
            frames.append(frames[source] + step)
            places.append(places[source] + (places[target] - places[source]) * step / (stop - start))
        edges += pairwise([source, *filled, target])
    lineage = Lineage.from_ids(range(len(frames)), frames, places, edges)
    return lineage.keep_nodes(np.bincount(lineage.components)[lineage.components] >= 4)


tables = {path.name.split(".")[0]: path for path in sorted(ascidian.glob("*.detections.csv"))}
truths = {name: read_lineage(ascidian / f"{name}.truth.csv") for name in tables}


def link_all(link):
    return timed(lambda: {embryo: link(read_detections(path)) for embryo, path in tables.items()})


contestants = {"cellmri": Tracker().link}
if has_peer("laptrack"):
    import laptrack  # noqa: F401  Its import is not timed.

    contestants["laptrack"] = with_laptrack
turns = [{name: link_all(link) for name, link in contestants.items()} for _ in range(3)]
seconds = {name: np.median([turn[name].seconds for turn in turns]) for name in contestants}
for name, last in turns[-1].items():
    print(f"{name}: {seconds[name]:.1f} s, score {score_lineages(last.result, truths, dense=True).total:.4f}")
print(f"Ratio: {seconds.get('laptrack', np.nan) / seconds['cellmri']:.1f}")

# %% [markdown]
# Neither side's imports are in those times. Ours include [compiled loops](../base/16_compiled.ipynb), which a new process must load, and the first
# process after an installation must compile. Here is what a new process takes to import the linker and link a few cells, beside the import of laptrack.

# %%
FEW = """import numpy as np
from cellmri.cells.detections import Detections
from cellmri.cells.recipes import Tracker
Tracker().link(Detections.from_arrays(np.arange(30) // 10, np.random.default_rng(0).random((30, 3))))"""


def new_process(code):
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": "compiled"})
    return sum(os.times()[2:4]) - before


print(f"cellmri: {new_process(FEW):.1f} s the first time, and {new_process(FEW):.1f} s after that")
if "laptrack" in contestants:
    print(f"import laptrack: {new_process('import laptrack'):.1f} s")
