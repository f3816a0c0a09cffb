# %% [markdown]
# # A few labels, three kinds of image
#
# **Real** movies with complete truth: fluorescent nuclei in 2D (images after Jacquemet, lineage from the DL@MBL course), a worm embryo's membranes in 3D
# (Cao et al. 2019), and myoblasts in phase contrast (Ker et al. 2018). For each, `cellmri.train` gets the movie and its `sparse.csv`, a fifth of the cell
# cycles, with no options. The model then tracks the whole movie.
#
# The defaults were chosen on these same movies, so expect a little less elsewhere. There is one seed, and a retraining can move the worm's
# edge Jaccard by 0.01. No movie here is a 3D movie of nuclei.
# Times are CPU seconds on one thread, for the whole of `cellmri.train`.

# %% tags=["parameters"]
shares = {"nuclei": [0.125, 0.35], "myoblasts": [0.125, 0.35]}  # Of the annotated families, for the curve.

# %%
import os
import resource
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.base.figures import figure
from cellmri.base.stopwatch import hardware
from cellmri.cells.formats import read_lineage
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.metric import audit
from cellmri.cells.movies import open_movie
from cellmri.cells.plots import plot_tracks

work = Path(os.environ.get("CELLMRI_BENCHMARKS") or mkdtemp()) / "learned-real"  # Set it to keep the runs.
REACH = {"nuclei": 10, "worm": 2.5, "myoblasts": 15}
folders = {name: fetch_dataset(name) for name in REACH}
truth, sparse = ({name: read_lineage(folders[name] / file) for name in REACH} for file in ("truth.csv", "sparse.csv"))
print(hardware())


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def learned(name, annotations):
    """The whole movie's lineage, and the CPU seconds that training took."""
    movie, run, start = folders[name] / "movie.tif", work / f"{name}-{len(annotations)}", cpu_seconds()
    cellmri.train((movie, annotations), run, say=len)
    if not (seconds := run.with_suffix(".seconds")).exists():
        seconds.write_text(f"{cpu_seconds() - start:.0f}")
    return cellmri.track(movie, model=run), int(seconds.read_text())


def figures(name, lineage):
    return cellmri.score(lineage, truth[name], reach_um=REACH[name], dense=True).dense


tracked = {name: learned(name, sparse[name]) for name in REACH}
rows = {
    name: {"clicks": len(sparse[name]), "true nodes": len(truth[name]), "nodes": len(lineage), "CPU s": seconds}
    | dict(figures(name, lineage))
    for name, (lineage, seconds) in tracked.items()
}
pd.DataFrame.from_dict(rows, "index").round(3)

# %% [markdown]
# ## On the cells that were not annotated
#
# The annotated cells are part of the score above. Here they are taken out: their true nodes, edges and divisions, and the predicted ones that stand for
# them. Every other prediction still counts against the model, so these figures carry all the false cells on four fifths of the true ones.


# %%
def unannotated(name, lineage):
    found, known = audit(lineage, truth[name], REACH[name]), truth[name]
    clicked = match_nodes(known, sparse[name], 1e-3) >= 0
    theirs = np.append(clicked, False)[found.match]
    nodes = 2 * ((found.match >= 0) & ~theirs).sum() / ((~theirs).sum() + (~clicked).sum())
    own = ~theirs[found.pred.edges].all(axis=1)
    hits = (found.true_edges & own).sum()
    edges = hits / (own.sum() + (~clicked[known.edges].all(axis=1)).sum() - hits)
    taught = np.array([clicked[window.divider] for window in found.divisions.windows])
    paired = found.divisions.paired >= 0
    forks = (found.pred.child_counts >= 2).sum() - (paired & taught).sum()
    divisions = 2 * (paired & ~taught).sum() / (forks + (~taught).sum())
    return {"dense_edge_jaccard": edges, "node_f1": nodes, "division_f1": divisions, "true divisions": (~taught).sum()}


pd.DataFrame.from_dict({name: unannotated(name, lineage) for name, (lineage, _) in tracked.items()}, "index").round(3)

# %% [markdown]
# ## With other annotations
#
# Another fifth of the cell cycles, drawn from the truth at random, each with its daughters' first frame. The myoblasts are only 140 cells in ten frames, so
# one cell more or less moves their figures by nearly 0.004.

# %%
others = {}
for name, known in truth.items():
    cycles = known.keep_edges(known.child_counts[known.edges[:, 0]] == 1).components
    chosen = np.isin(cycles, np.random.default_rng(7).permutation(cycles.max() + 1)[: (cycles.max() + 1) // 5])
    few = known.keep_nodes(chosen | np.append(chosen, False)[known.parents])
    others[name] = {"clicks": len(few), **figures(name, learned(name, few)[0])}
pd.DataFrame.from_dict(others, "index").round(3)

# %% [markdown]
# The nuclei and the worm hold up. The myoblasts do not: 27 annotated cells are too few to tell a cell from every dark process and speck in the dish, and
# the result depends on which they are.
#
# ## How many clicks?
#
# The same, from random subsets of the annotated families. A click is one cell in one frame.

# %%
points = [{"movie": name, **row} for name, row in rows.items() if name in shares]
for name, wanted in shares.items():
    families = np.random.default_rng(0).permutation(sparse[name].components.max() + 1)
    for share in wanted:
        few = sparse[name].keep_nodes(np.isin(sparse[name].components, families[: round(share * len(families))]))
        points.append({"movie": name, "clicks": len(few), **figures(name, learned(name, few)[0])})
curve = pd.DataFrame(points).set_index(["movie", "clicks"]).sort_index()[["node_f1", "dense_edge_jaccard"]]
with figure(1, 2, (8, 2.8), sharey=True) as (drawn, panels):
    for axes, column, label in zip(panels, curve, ["node F1", "dense edge Jaccard"], strict=True):
        for name in shares:
            axes.plot(curve.loc[name, column], marker="o", label=name)
        axes.set(xlabel="clicks", ylabel=label, xlim=(0, None))
    panels[0].legend()
drawn

# %%
curve.round(3)

# %% [markdown]
# ## What it looks like
#
# The nuclei are not shown, since their licence is not confirmed.

# %%
plot_tracks(
    tracked["myoblasts"][0], open_movie(folders["myoblasts"] / "movie.tif"), truth=truth["myoblasts"], title="Myoblasts"
)

# %% [markdown]
# The worm's middle plane as its cells shrink, with the predicted centres (crosses) and the true ones (dots) that lie within 3 µm of it.

# %%
worm, movie = tracked["worm"][0], open_movie(folders["worm"] / "movie.tif")
with figure(1, 4, (11, 2.4)) as (drawn, panels):
    for axes, t in zip(panels, (5, 25, 55, 90), strict=True):
        axes.imshow(movie.frame(t)[z := movie.shape[1] // 2], cmap="gray")
        for cells, style in ((truth["worm"], "C2."), (worm, "C1+")):
            near = (cells.frames == t) & (np.abs(cells.positions[:, 0] - z * movie.voxel_um[0]) < 3)
            axes.plot(*(cells.positions[near] / movie.voxel_um)[:, :0:-1].T, style)
        axes.set(title=f"frame {t}", xticks=[], yticks=[])
drawn

# %%
found = np.isin(np.arange(len(truth["worm"])), audit(worm, truth["worm"], REACH["worm"]).match)
pd.Series(found).groupby(pd.cut(truth["worm"].frames, [0, 12, 24, 48, 95], right=False)).agg(
    nodes="size", found="mean"
).round(2)

# %% [markdown]
# The first, largest cells are the weak spot. A centre must lie within 2.5 µm of the nucleus, which the membranes of a cell 20 µm wide hardly show, and
# such a cell is sometimes found twice.
#
# Eight of the worm's predicted divisions, drawn at random: the plane through the mother in her last frame, and below it the plane between her daughters
# two frames later.

# %%
mothers = np.flatnonzero((worm.child_counts == 2) & (worm.frames < len(movie) - 2))
right = set(audit(worm, truth["worm"], REACH["worm"]).divisions.paired)
with figure(2, 8, (11, 3.2)) as (drawn, panels):
    for pair, mother in zip(panels.T, np.random.default_rng(0).choice(mothers, 8, replace=False), strict=True):
        daughters = np.flatnonzero(worm.parents == mother)
        later = np.flatnonzero(np.isin(worm.parents, daughters))
        for axes, cells, ahead in zip(pair, ([mother], later if len(later) else daughters), (0, 2), strict=True):
            places = worm.positions[cells] / movie.voxel_um
            z, y, x = places.mean(axis=0)
            axes.imshow(movie.frame(worm.frames[mother] + ahead)[round(z)], cmap="gray")
            axes.plot(places[:, 2], places[:, 1], "C1+")
            axes.set(xlim=(x - 25, x + 25), ylim=(y + 25, y - 25), xticks=[], yticks=[])
        pair[0].set_title(f"frame {worm.frames[mother]}: {'true' if mother in right else 'false'}", fontsize="small")
drawn
