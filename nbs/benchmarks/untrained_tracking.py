# %% [markdown]
# # Tracking real data with no labels
#
# The tracker with no labels and no options, on two real movies and on real lineages. All were looked at while the method was designed, and its few
# constants were chosen on them, so these are not held-out figures. No movie here shows nuclei in 3D with a lineage that people have checked.
#
# "Peaks and geometry" is the same tracker with `blobs.screen`, `link.appearance` and `link.refractory` off.

# %%
import os
from dataclasses import replace
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.base.errors import InputError
from cellmri.base.figures import figure
from cellmri.cells.detections import read_detections
from cellmri.cells.formats import read_lineage, read_lineages
from cellmri.cells.lineage import tracks_of
from cellmri.cells.metric import audit, score_lineages
from cellmri.cells.movies import open_movie
from cellmri.cells.recipes import UNSTATED, Tracker
from cellmri.cells.simulate import Simulation, simulate_video

data = {name: fetch_dataset(name) for name in ("nuclei", "drosophila", "ascidian", "worm", "myoblasts")}
os.chdir(mkdtemp())
os.environ["CELLMRI_LEDGER"] = "ledger"
trackers = {"peaks and geometry": Tracker(UNSTATED), "default": Tracker()}


def in_memory(movie):
    return np.stack([movie.frame(t) for t in range(len(movie))])


def figures(lineage, truth, reach):
    """The dense figures, the share of newborn cells that were missed, and the cell cycles of under five frames."""
    found = np.isin(np.arange(len(truth)), audit(lineage, truth, reach).match)
    newborn = (truth.parents >= 0) & (truth.child_counts[truth.parents] == 2)
    tracks, mothers = tracks_of(lineage)
    cycles = np.bincount(tracks)[list({mother for (mother,) in mothers.values() if mother in mothers})]
    dense = score_lineages(lineage, truth, reach, dense=True).dense[["node_f1", "dense_edge_jaccard", "division_f1"]]
    return {
        **dense,
        "nodes": len(lineage),
        "newborn missed": 1 - found[newborn].mean(),
        "short cycles": sum(cycles < 5),
    }


# %% [markdown]
# ## Cancer cell nuclei, against complete truth
#
# A **real** 2D movie with 2,809 nodes and 59 divisions, matched within 10 pixels. Its licence is not confirmed, so it is not pictured. In the third row the
# dirt from one corner is pasted into five more places, and in the fourth the image is its own negative.

# %%
pixels, truth = (
    in_memory(open_movie(data["nuclei"] / "movie.tif", (1, 1, 1))),
    read_lineage(data["nuclei"] / "truth.csv"),
)
dirty, corner = pixels.copy(), pixels[..., :60, 390:]
for y, x in ((70, 20), (100, 200), (180, 330), (260, 60), (420, 250)):
    dirty[..., y : y + 60, x : x + 122] += (corner - np.median(corner) - 4000).clip(0)
tracked = {name: cellmri.track(pixels, voxel=(1, 1), model=tracker) for name, tracker in trackers.items()}
for name, image in {"default, more dirt": dirty.clip(max=65535), "default, dark nuclei": 65535 - pixels}.items():
    tracked[name] = cellmri.track(image, voxel=(1, 1), say=len)
checked = {"nuclei, from pixels": (tracked["default"], truth, 10)}
pd.DataFrame({name: figures(lineage, truth, 10) for name, lineage in tracked.items()}).T.round(3)

# %% [markdown]
# Newborn daughters are missed about as often either way. Of the 15, nine have no peak, since they overlap another nucleus or show nothing where truth puts
# them. One is screened out, and five are detected but dropped by the linker.
#
# ## A fly embryo
#
# **Real** light-sheet frames (Amat et al. 2014), with no truth: its published lineage is automatic, and holds haze too. A node counts as haze if its filter
# response is under a fifth of a typical nucleus's. We see no mitosis in this movie.

# %%
voxel = 2.03, 0.406, 0.406
pixels = in_memory(open_movie(data["drosophila"] / "frames", voxel))
fly = {name: cellmri.track(pixels, voxel=voxel, model=tracker) for name, tracker in trackers.items()}
widths = np.outer([2 ** (-1 / 6), 2 ** (1 / 6)], 4 / 2**1.5 * np.array([2.3, 1, 1]) / voxel)
response = gaussian_filter(pixels, (0, *widths[0])) - gaussian_filter(pixels, (0, *widths[1]))
heights = {name: response[one.frames, *np.rint(one.positions / voxel).astype(int).T] for name, one in fly.items()}
for name, lineage in fly.items():
    print(f"{name}: {lineage}, {np.mean(heights[name] < np.median(heights['default']) / 5):.1%} haze")
fly["default"].plot(20, tail=10, title="Real fly embryo")

# %% [markdown]
# One fault remains: both reported divisions are one long nucleus seen as two.
#
# ### With camera defects
#
# The first ten frames, with **simulated** defects in every plane.

# %%
rng, glare = np.random.default_rng(0), np.zeros(pixels.shape[2:])
glare[40:50, 40:50] = 2e5
damaged = {name: pixels[:10].copy() for name in ("none", "one stuck pixel", "30 stuck pixels", "saturated patch")}
damaged["one stuck pixel"][..., 50, 70] = 65535
damaged["30 stuck pixels"][..., rng.integers(0, 101, 30), rng.integers(0, 151, 30)] = rng.choice([0, 4095, 65535], 30)
damaged["saturated patch"][..., 40:52, 40:52] = 65535
damaged["blurred glare"] = np.minimum(pixels[:10] + gaussian_filter(glare, 1), 65535)
nodes = pd.Series({name: len(cellmri.track(image, voxel=voxel, say=len)) for name, image in damaged.items()})
pd.DataFrame({"nodes": nodes, "change (%)": (100 * (nodes / nodes["none"] - 1)).round(1)})

# %% [markdown]
# ## Dim, deep nuclei
#
# A **simulated** embryo, whose deepest plane gets 30% of the light. The last column is for the deepest quarter of its nuclei.

# %%
movie, truth = simulate_video(Simulation(shape=(16, 24, 80, 80)), np.random.default_rng(1))
pixels, deep = in_memory(movie), np.flatnonzero(truth.positions[:, 0] > np.quantile(truth.positions[:, 0], 0.75))
rows = {}
for name, tracker in trackers.items():
    lineage = cellmri.track(pixels, voxel=movie.voxel_um, model=tracker, say=len)
    rows[name] = figures(lineage, truth, 4) | {"deep found": np.isin(deep, audit(lineage, truth, 4).match).mean()}
pd.DataFrame(rows).T.round(3)

# %% [markdown]
# The first eight of its reported divisions, unselected: the mother above, and her daughters below.

# %%
with figure(2, 8, (10, 2.8)) as (drawn, panels):
    for column, mother in zip(panels.T, np.flatnonzero(lineage.child_counts == 2), strict=False):
        places = lineage.positions / movie.voxel_um
        for axes, rows in zip(column, ([mother], np.flatnonzero(lineage.parents == mother)), strict=True):
            z, y, x = places[rows].T
            axes.imshow(pixels[lineage.frames[rows[0]], round(z.min()) : round(z.max()) + 1].max(axis=0), cmap="gray")
            axes.plot(x, y, "+", color="orange")
            axes.set(xlim=places[mother, 2] + [-14, 14], ylim=places[mother, 1] + [14, -14])
            axes.set_axis_off()
drawn

# %% [markdown]
# ## Images that are not of nuclei
#
# **Real** membranes and **real** phase contrast both stop. [A few labels](../guides/train_on_sparse_annotations.ipynb) are the way forward.

# %%
for name, size in (("worm", None), ("myoblasts", (1, 1, 1))):
    try:
        print(name, cellmri.track(data[name] / "movie.tif", voxel=size))
    except InputError as refusal:
        print(f"{name}: {str(refusal).partition(':')[0]}")

# %% [markdown]
# ## From detections
#
# Six ascidian embryos: **real** motion and divisions (Guignard et al. 2020), with **simulated** stage jumps, jitter, misses and false detections. A
# perfect score is 1.1.

# %%
truths, rows = read_lineages(data["ascidian"]), {}
found = {name: read_detections(data["ascidian"] / f"{name}.detections.csv") for name in truths}
for method, tracker in trackers.items():
    linked = {name: tracker.link(one) for name, one in found.items()}
    score = score_lineages(linked, truths, dense=True)
    rows[method] = {
        "score": score.total,
        "edge Jaccard": score.edge_jaccard,
        "division Jaccard": score.division_jaccard,
    }
    rows[method] |= score.dense[["node_f1", "dense_edge_jaccard", "division_f1"]].to_dict()
checked |= {f"ascidian {name}": (linked[name], truths[name], 7) for name in ("Pm02", "Pm04", "Pm05", "Pm06")}
pd.DataFrame(rows).T.round(4)

# %% [markdown]
# One of them with all coordinates, and the reach, multiplied; and the **real** worm from its true centres.

# %%
for factor in (0.3, 1, 10):
    one, truth = (replace(it, positions=factor * it.positions) for it in (found["Pm07"], truths["Pm07"]))
    print(f"x {factor}: score {score_lineages(Tracker().link(one), truth, 7 * factor, dense=True).total:.4f}")
truth = read_lineage(data["worm"] / "truth.csv")
checked["worm, from centres"] = cellmri.link(truth.to_frame()[["t", "z", "y", "x"]], say=len), truth, 2.5
pd.Series(figures(*checked["worm, from centres"])).round(3).to_frame("worm").T

# %% [markdown]
# ## Is `confidence` a probability?
#
# For each range of `link_confidence`, the share of links that are right, and in brackets their number. Then the wrong links that the confidences expect,
# those that there are, and the share of those among the most doubtful 5%. The temperature was chosen on two other ascidians, and the blobs' `reliability`
# on `nuclei` itself.

# %%
links = pd.concat(
    pd.DataFrame(
        {"set": name.split(" Pm")[0], "sure": one.edge_data["confidence"], "right": audit(one, truth, reach).true_edges}
    )
    for name, (one, truth, reach) in checked.items()
)
rows = {}
for name, some in links.groupby("set"):
    bins = some.groupby(pd.cut(some["sure"], [0, 0.5, 0.7, 0.9, 0.99, 1], include_lowest=True).astype(str))["right"]
    rows[name] = {span.replace("-0.001", "0"): f"{right.mean():.3f} ({len(right):,})" for span, right in bins}
    wrong = ~some.sort_values("sure")["right"]
    rows[name] |= {"expected": round((1 - some["sure"]).sum()), "wrong": wrong.sum()}
    rows[name] |= {"caught": f"{wrong[: len(wrong) // 20].sum() / wrong.sum():.0%}"}
pd.DataFrame(rows).T

# %% [markdown]
# ## The ascidians, with costs fitted on the other embryos

# %%
cellmri.cells_oof(data["ascidian"], "run", dense=True, final=False, say=len).score()
