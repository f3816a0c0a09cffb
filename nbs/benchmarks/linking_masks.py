# %% [markdown]
# # Linking masks, and proofreading the result
#
# Three **real** movies of masks with complete truth, linked with no labels and no options. `make bench NBS=nbs/benchmarks/linking_masks.py` runs this page.
#
# | Masks | What they are | Reach |
# |---|---|---|
# | `epidermis` | Touching cells in mouse skin, its authors' ground truth (Yamamoto et al. 2022) | 2 |
# | `nuclei` | Loose nuclei (after Jacquemet). The outlines were grown from the true centres, and stand in for a segmenter's | 10 |
# | `worm` | A 3D watershed of *C. elegans* membranes (Cao et al. 2019), which merges sisters for a while. Truth is the nucleus centres | 2.5 µm |
#
# The method was developed on these three, so none is held out. The peer is laptrack's overlap tracker, with one setting for all: links cost one less their
# overlap, and divisions one less the share of the daughter that her mother covers, both cut off at 0.9.

# %%
import warnings
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from laptrack import OverLapTrack

import cellmri
from cellmri.app.proofreading.proofreader import Proofreader
from cellmri.base.datasets import fetch_dataset
from cellmri.base.figures import figure
from cellmri.cells.detections import detect_labels
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.movies import open_movie

warnings.simplefilter("ignore")
SETS = {"epidermis": ("masks.tif", 2), "nuclei": ("outlines.tif", 10), "worm": ("masks.tif", 2.5)}


def laptrack(masks, found):
    peer = OverLapTrack(
        cutoff=0.9,
        metric_coefs=(1, 0, -1, 0, 0),
        gap_closing_cutoff=False,
        splitting_cutoff=0.9,
        splitting_metric_coefs=(1, 0, 0, 0, -1),
    )
    tracks, splits, _ = peer.predict_overlap_dataframe(np.stack([masks.stored(t) for t in range(len(masks))]).squeeze())
    rows = pd.MultiIndex.from_arrays([found.frames, found.features["label"]]).get_indexer(tracks.index)
    members = pd.Series(rows).groupby(tracks["track_id"].to_numpy()).agg(sorted)
    edges = [pair for track in members for pair in zip(track, track[1:], strict=False)]  # noqa: RUF007
    edges += [(members[split.parent_track_id][-1], members[split.child_track_id][0]) for split in splits.itertuples()]
    return Lineage.from_ids(range(len(found)), found.frames, found.positions, edges)


rows, linked = [], {}
for name, (file, reach) in SETS.items():
    masks, truth = open_movie(fetch_dataset(name) / file), read_lineage(fetch_dataset(name) / "truth.csv")
    found = detect_labels(masks)
    linked[name] = cellmri.link(found, say=lambda _: None), masks, truth
    centres = cellmri.link(found.to_frame()[list("tzyx")], say=lambda _: None)
    for method, lineage in {
        "cellmri": linked[name][0],
        "cellmri, centres only": centres,
        "laptrack": laptrack(masks, found),
    }.items():
        dense = cellmri.score(lineage, truth, reach_um=reach, dense=True).dense[["dense_edge_jaccard", "division_f1"]]
        kept = np.count_nonzero(lineage.ids < len(found))
        rows.append(
            {"masks": name, "method": method, **dense, "dropped": len(found) - kept, "invented": len(lineage) - kept}
        )
pd.DataFrame(rows).set_index(["masks", "method"]).round(4)

# %% [markdown]
# On the worm, masks help the divisions and not the links. One setting does not suit laptrack on `nuclei`, and we did not tune it there.
#
# ## With a few annotations
#
# `cellmri.train` on the masks and a fifth of the cell cycles, which are part of the score. It adds little to what the masks teach by themselves.

# %%
rows = {}
for name, (file, reach) in SETS.items():
    _, _, truth = linked[name]
    cycles = truth.keep_edges(truth.child_counts[truth.edges[:, 0]] == 1).components
    chosen = np.isin(cycles, np.random.default_rng(0).permutation(cycles.max() + 1)[: cycles.max() // 5])
    sparse = truth.keep_nodes(chosen | np.append(chosen, False)[truth.parents])
    run = cellmri.train((fetch_dataset(name) / file, sparse), Path(mkdtemp(), "run"), say=len)
    lineage = cellmri.link(fetch_dataset(name) / file, model=run, say=len)
    rows[name] = cellmri.score(lineage, truth, reach_um=reach, dense=True).dense[["dense_edge_jaccard", "division_f1"]]
pd.DataFrame(rows).T.round(4)

# %% [markdown]
# ## Cell cycles
#
# The `nuclei` movie holds no complete cycle, so any in the summary would be an error. The myoblasts' lineage was tracked by hand over 780 frames (Ker et
# al. 2018). We link its positions again, and compare the median cycle, in frames.

# %%
myoblasts = read_lineage(fetch_dataset("myoblasts") / "long-lineage.csv")
lineages = {"nuclei, linked": linked["nuclei"][0], "myoblasts, truth": myoblasts}
lineages["myoblasts, linked"] = cellmri.link(myoblasts.to_frame()[list("tyx")], say=lambda _: None)
measured = {name: cellmri.measure(lineage, 60) for name, lineage in lineages.items()}
pd.DataFrame(
    {
        name: {"cycles": len(one.cycles), "median": one.cycles.median(), "left out": one.tracks["doubtful"].sum()}
        for name, one in measured.items()
    }
).T

# %% [markdown]
# ## Errors left against events reviewed
#
# The truth stands in for the user. It takes the events in the viewer's order, as many as 1% of the links, and says what it knows of the cells in each: the
# cell's true parent, and the true children of the cell that was offered as its parent or that ends. As in the viewer, a cell whose parent has been
# settled is not asked about again. Then the movie is solved again, and it takes the next 1%. An error is a false or a missed link, so a cell with the
# wrong parent makes two.


# %%
def answers(session, truth, reach, count):
    match, said = match_nodes(session.shown, truth, reach), {}
    row_of = {node: row for row, node in enumerate(match) if node >= 0}

    def origin(node):
        parent = truth.parents[node]
        said[node] = (
            "link" if parent >= 0 else "starts",
            "yes",
            session.place(row_of[node]),
            session.place(row_of[parent]) if parent >= 0 else None,
        )

    events = session.doubts[["event", "row", "parent_row"]].to_numpy()
    for event, row, parent in islice((one for one in events if one[0] == "ends" or match[one[1]] not in said), count):
        if event != "ends":
            origin(match[row])
        if (source := row if event == "ends" else parent) >= 0:
            for child in (children := np.flatnonzero(truth.parents == match[source])):
                origin(child)
            if not len(children):
                said[-1 - source] = ("ends", "yes", session.place(source), None)
    return said.values()


def wrong_parents(lineage, truth, reach):
    match = np.append(match_nodes(lineage, truth, reach), -1)
    return np.sum((match[lineage.parents] != truth.parents[match[:-1]])[match[:-1] >= 0])


curves = []
for name in ("epidermis", "nuclei"):
    (lineage, masks, truth), reach = linked[name], SETS[name][1]
    session = Proofreader(Path(mkdtemp(), "corrections.csv"), lineage, masks=masks)
    for percent in range(6):
        if percent:
            session.say(*answers(session, truth, reach, len(lineage.edges) // 100))
            session.solve()
        jaccard = cellmri.score(session.lineage, truth, reach_um=reach, dense=True).dense["dense_edge_jaccard"]
        both = len(session.lineage.edges) + len(truth.edges)
        errors = round(both * (1 - jaccard) / (1 + jaccard))
        curves.append(
            {"masks": name, "percent reviewed": percent, "errors": errors}
            | {"wrong parents": wrong_parents(session.lineage, truth, reach), "estimate": round(session.errors_left)}
        )
curves = pd.DataFrame(curves)
curves["removed"] = 1 - curves["errors"] / curves.groupby("masks")["errors"].transform("first")
curves.set_index(["masks", "percent reviewed"]).round(2)

# %%
with figure(1, 2, (9, 3)) as (drawn, panels):
    for axes, (name, curve) in zip(panels, curves.groupby("masks"), strict=True):
        axes.plot(curve["percent reviewed"], curve["errors"], "o-", label="false and missed links")
        axes.plot(curve["percent reviewed"], curve["wrong parents"], "o-", label="cells with a wrong parent")
        axes.plot(curve["percent reviewed"], curve["estimate"], "o--", label="the viewer's estimate of those")
        axes.set(xlabel="events reviewed (% of links)", ylabel="errors left", ylim=0, title=name)
    panels[0].legend()
drawn

# %% [markdown]
# Reviewing 5% of the links mends nearly all errors among the nuclei, and three in five in the skin. What is left there is mostly a cell that leaves the
# layer while a neighbour takes its place, which in masks looks like one cell that stays. So those links have a high confidence, and the viewer's estimate
# is too low: by a third at first, and by half at the end.
