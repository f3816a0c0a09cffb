# %% [markdown]
# # Looking at tracks
#
# A score says how much is wrong, and a picture says what. Two pictures cover most needs: tracks over the image, to see whether they
# follow the cells, and lineage trees, where a false division shows at once as a cell cycle that is too short.

# %%
#| default_exp cells.plots

# %%
#| exporti
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cellmri.base.figures import PALETTE, figure
from cellmri.cells.lineage import Lineage, tree_columns
from cellmri.cells.metric import Score
from cellmri.cells.movies import Image, Movie, in_image

_TRACK, _DIVISION, _TRUTH = "#f0a202", "#e5383b", "#2ec4b6"

# %% [markdown]
# ## Tracks over the image
#
# The image is the brightest value along z. Each cell trails its last few steps, and the steps that begin at a division are red.


# %%
#| exporti
def _draw_image(axes: Any, image: Image, height_um: float, width_um: float) -> None:
    extent = -width_um / 2, (image.shape[1] - 0.5) * width_um, (image.shape[0] - 0.5) * height_um, -height_um / 2
    low, high = np.quantile(image, [0.01, 0.998])
    axes.imshow(image, cmap="gray", vmin=low, vmax=high, extent=extent)
    axes.autoscale(False)


def draw_projection(axes: Any, movie: Movie, t: int) -> None:
    slabs = (movie.frame(t, (slice(z, z + 32), slice(None), slice(None))) for z in range(0, movie.shape[1], 32))
    _draw_image(axes, np.max([slab.max(axis=0) for slab in slabs], axis=0), *movie.voxel_um[1:])


def _draw_tracks(axes: Any, lineage: Lineage, t: int, tail: int) -> None:
    arrival, xy = lineage.frames[lineage.edges[:, 1]], lineage.positions[:, :0:-1]
    edges = lineage.edges[(t - tail < arrival) & (arrival <= t)]
    forks = lineage.child_counts[edges[:, 0]] > 1
    axes.add_collection(LineCollection(list(xy[edges[~forks]]), colors=_TRACK, linewidths=0.8))
    axes.add_collection(LineCollection(list(xy[edges[forks]]), colors=_DIVISION, linewidths=1.5))
    axes.plot(*xy[lineage.frames == t].T, ".", color=_TRACK, markersize=4)


# %%
#| exporti
def plot_tracks(
    lineage: Lineage,
    movie: Movie | None = None,
    *,
    t: int | None = None,
    truth: Lineage | None = None,
    tail: int = 5,
    title: str = "",
) -> Figure:
    """Frame `t` (by default the middle one) from above, with each cell's last `tail` steps, and rings around true cells."""
    if movie is not None:
        lineage, truth = in_image(lineage, movie), truth and in_image(truth, movie)
    t = t if t is not None else int(np.median(np.unique(lineage.frames))) if len(lineage) else 0
    with figure(size=(7, 5.6)) as (drawn, axes):
        if movie is None:
            axes.invert_yaxis()
        else:
            draw_projection(axes, movie, t)
        _draw_tracks(axes, lineage, t, tail)
        legend = [
            Line2D([], [], color=_TRACK, marker=".", label="track"),
            Line2D([], [], color=_DIVISION, label="division"),
        ]
        if truth is not None:
            ring: dict[str, Any] = {
                "color": _TRUTH,
                "marker": "o",
                "fillstyle": "none",
                "linestyle": "",
                "markersize": 8,
            }
            legend += axes.plot(*truth.positions[truth.frames == t, :0:-1].T, label="reference", **ring)
        axes.set(
            xlabel="x (µm)", ylabel="y (µm)", aspect="equal", title=f"{title}, frame {t}" if title else f"Frame {t}"
        )
        drawn.legend(handles=legend, loc="outside lower center", ncols=3)
    return drawn


# %% [markdown]
# ## Do the annotations sit on the cells?
#
# A projection would hide a wrong z. So this picture cuts the image through one annotated cell, from above and from the side, and rings
# the annotations that lie near each cut.


# %%
#| export
def plot_alignment(truth: Lineage, movie: Movie, *, t: int | None = None, title: str = "") -> Figure:
    """Sections through the middle annotated cell of frame `t`; by default, of the frame with the most. Reads only those sections."""
    truth, voxel = in_image(truth, movie), np.array(movie.voxel_um)
    inside = truth.frames[(truth.frames >= 0) & (truth.frames < len(movie))]
    t = t if t is not None else int(np.bincount(inside, minlength=1).argmax())
    cells, middle = truth.positions[truth.frames == t], (np.array(movie.shape[1:]) - 1) * voxel / 2
    centre = cells[np.linalg.norm(cells - np.median(cells, axis=0), axis=1).argmin()] if len(cells) else middle
    cuts = [0, 1] if movie.ndim == 3 else [0]
    with figure(1, len(cuts), (4.6 * len(cuts), 4.2), squeeze=False) as (drawn, panels):
        for axes, across in zip(panels[0], cuts, strict=True):
            plane, down = (
                int(np.clip(round(centre[across] / voxel[across]), 0, movie.shape[1 + across] - 1)),
                1 - across,
            )
            z, y = (slice(plane, plane + 1) if axis == across else slice(None) for axis in (0, 1))
            _draw_image(axes, movie.frame(t, (z, y, slice(None))).max(axis=across), voxel[down], voxel[2])
            near = cells[np.abs(cells[:, across] - plane * voxel[across]) <= max(2.5, voxel[across])]
            axes.plot(
                near[:, 2], near[:, down], "o", color=_TRUTH, fillstyle="none", markersize=10, markeredgewidth=1.5
            )
            axes.set(
                xlabel="x (µm)", ylabel=f"{'zy'[down]} (µm)", title=f"{'zy'[across]} = {plane * voxel[across]:.1f} µm"
            )
        drawn.suptitle(f"{title or movie.name}, frame {t}: {len(cells):,} annotated cells")
    return drawn


# %% [markdown]
# ## Lineage trees
#
# A lineage tree shows when each cell divided.


# %%
#| export
def plot_trees(lineage: Lineage, *, trees: int = 8, title: str = "") -> Figure:
    """The largest family trees, with time running down."""
    largest = np.argsort(-np.bincount(lineage.components), kind="stable")[:trees]
    shown = lineage.keep_nodes(np.isin(lineage.components, largest))
    points = np.column_stack([tree_columns(shown), shown.frames])
    above, below = points[shown.edges[:, 0]], points[shown.edges[:, 1]]
    elbows = np.stack([above, np.column_stack([below[:, 0], above[:, 1]]), below], axis=1)
    colours = [PALETTE[tree % len(PALETTE)] for tree in shown.components[shown.edges[:, 0]]]
    with figure(size=(9, 3.4)) as (drawn, axes):
        axes.add_collection(LineCollection(list(elbows), colors=colours, linewidths=1))
        axes.autoscale()
        axes.invert_yaxis()
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines["bottom"].set_visible(False)
        axes.set(xticks=[], ylabel="frame", title=title)
    return drawn


# %%
from cellmri.cells.examples import example
from cellmri.cells.lineage import sketch

assert tree_columns(sketch("0:0 1:0 2:1", "1:0 2:2", "0:9 1:9")).tolist() == [1, 1, 0.5, 1.5, 3.5, 3.5]
worm = example()
plot_trees(worm.baseline, title="The baseline tracker")

# %% [markdown]
# That is the [baseline tracker](25_examples.ipynb) on the real worm, where a true cell divides once or twice in this time. Below are its tracks over the
# image, and the check on the truth.

# %%
plot_tracks(worm.baseline, worm.movie, truth=worm.truth, title="The baseline tracker")

# %%
plot_alignment(worm.truth, worm.movie)

# %% [markdown]
# ## Scores and weights, for the report
#
# A pooled gain may come from one video, so a report draws each group's figures under both trackers. With complete truth they are the dense ones.


# %%
#| exporti
def plot_scores(scores: Mapping[str, Score], by: str = "video") -> Figure:
    """Each group's edge and division figures under each of some trackers."""
    tables = {name: score.table(by).set_index(by) for name, score in scores.items()}
    dense = all(score.is_dense for score in scores.values())
    columns = ("dense_edge_jaccard", "division_f1") if dense else ("edge_jaccard", "division_jaccard")
    groups = next(iter(tables.values())).index
    with figure(1, 2, (9, min(1.4 + 0.25 * len(groups), 9)), sharey=True) as (drawn, panels):
        for axes, column in zip(panels, columns, strict=True):
            values = pd.DataFrame({name: table[column] for name, table in tables.items()}, groups)
            axes.hlines(groups, values.min(axis=1), values.max(axis=1), color="lightgrey")
            for name, colour in zip(values, ["grey", *PALETTE], strict=False):
                axes.plot(values[name], groups, "o", color=colour, label=name)
            axes.set(
                xlabel=column.replace("_j", " J").replace("_f", " F").replace("_", " "), ylim=(len(groups) - 0.5, -0.5)
            )
        panels[0].set(ylabel=by, **({"yticks": []} if len(groups) > 40 else {}))
        drawn.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(tables))
    return drawn


def plot_weights(weights: Mapping[str, float]) -> Figure:
    with figure(size=(7, 1 + 0.19 * len(weights))) as (drawn, axes):
        axes.barh(list(weights), list(weights.values()), color=PALETTE[0])
        axes.set(xlabel="fitted weight (negative makes the event likelier)", ylim=(len(weights), -1))
    return drawn
