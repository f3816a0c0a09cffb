# %% [markdown]
# # Looking at errors
#
# Two pictures. The first shows where the errors are and of what kind. The second shows the worst of them as they happened, because a table cannot tell you
# that the "missed" cell was dying, or that the annotation is wrong.

# %%
#| default_exp cells.errors.views

# %%
#| exporti
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cellmri.base.errors import InputError
from cellmri.base.figures import PALETTE, figure
from cellmri.cells.errors.taxonomy import DIVISION_REASONS, EDGE_REASONS, TrackingErrors
from cellmri.cells.lineage import Floats, Lineage, Voxel, sketch
from cellmri.cells.movies import Movie
from cellmri.cells.repair.edits import cell_spacing_um

_TRUTH, _PRED = "#00c389", "#ff7f27"
_REASON_COLOURS = [PALETTE[number] for number in (0, 1, 2, 4, 9, 7)]

# %% [markdown]
# ## By video or embryo
#
# A node ratio below one raises the adjusted Jaccard above the raw one, so the two are drawn together.


# %%
#| exporti
def plot_errors(errors: TrackingErrors, by: str = "video", *, most: int = 30) -> Figure:
    """Node ratio, raw and adjusted edge Jaccard, and misses by reason, for the `most` lowest-scoring videos or embryos."""
    whole = errors.table(by)
    table = whole.sort_values("score", kind="stable").head(most).sort_index().set_index(by)
    rows = np.arange(len(table))
    with figure(1, 4, (12, 2.6 + 0.24 * len(table)), sharey=True, width_ratios=[2, 2, 3, 3]) as (drawn, axes):
        nodes, jaccard, edges, divisions = axes
        nodes.axvline(1, color="0.8", zorder=0)
        nodes.scatter(table["node_ratio"], rows, color="0.3")
        known = table["node_ratio"].notna().any()
        nodes.set(xlabel="predicted / estimated nodes" if known else "truth gives no cell count")
        jaccard.scatter(table["edge_jaccard"], rows, label="raw")
        jaccard.scatter(table["adjusted_edge_jaccard"], rows, marker="|", s=140, label="adjusted")
        jaccard.set(xlabel="edge Jaccard")
        for panel, reasons, what in ((edges, EDGE_REASONS, "edges"), (divisions, DIVISION_REASONS, "divisions")):
            counts = table[list(reasons)]
            for reason, colour in zip(reasons, _REASON_COLOURS, strict=False):
                panel.barh(
                    rows,
                    counts[reason],
                    left=counts.cumsum(axis=1)[reason] - counts[reason],
                    color=colour,
                    label=reason,
                )
            panel.set(xlabel=f"missed {what}", xlim=(0, 1.05 * max(1, counts.sum(axis=1).max())))
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        for panel in (jaccard, edges, divisions):
            panel.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")
        label = by if len(table) == len(whole) else f"{by} (the worst {len(table)} of {len(whole)})"
        nodes.set(yticks=rows, yticklabels=table.index, ylabel=label, ylim=(len(table) - 0.4, -0.6))
    return drawn


# %% [markdown]
# The [baseline tracker](../25_examples.ipynb) on three stretches of the real worm.

# %%
from cellmri.cells.dataset import clip, clip_lineage
from cellmri.cells.errors.taxonomy import classify_errors
from cellmri.cells.examples import example

worm, stretches = example(), {f"worm_{start}": range(start, start + 8) for start in (0, 8, 16)}
pred, truth = (
    {name: clip_lineage(side, frames) for name, frames in stretches.items()} for side in (worm.baseline, worm.truth)
)
errors = classify_errors(pred, truth, reach_um=worm.reach_um, dense=True)
plot_errors(errors)

# %% [markdown]
# ## The gallery
#
# Each incident gets a row of crops, from two frames before to two after. A crop is the mean of a thin slab through the cell, which shows membranes as
# well as nuclei. Each node has a tail that leads back to where its parent was, so a division is two tails from one point, and a missed link is a true
# tail with no predicted one on it.


# %%
#| exporti
def _draw_image(panel: Any, movie: Movie, t: int, centre: Floats, half_um: float, origin_um: Voxel) -> None:
    voxel, size = np.array(movie.voxel_um), np.array(movie.shape[1:])
    low = np.floor((centre - origin_um - half_um) / voxel).astype(int).clip(0, size)
    high = (np.ceil((centre - origin_um + half_um) / voxel).astype(int) + 1).clip(0, size)
    plane, depth = round((centre[0] - origin_um[0]) / voxel[0]), round(half_um / 5 / voxel[0])
    low[0], high[0] = (max(plane - depth, 0), min(plane + depth + 1, size[0])) if movie.ndim == 3 else (0, 1)
    if 0 <= t < len(movie) and (high > low).all():
        z, y, x = map(slice, low, high)
        (_, top, left), (_, bottom, right) = (np.array([low, high]) - 0.5) * voxel + origin_um
        panel.imshow(movie.frame(t, (z, y, x)).mean(axis=0), cmap="gray", extent=(left, right, bottom, top))


def _draw_nodes(panel: Any, lineage: Lineage, t: int, centre: Floats, half_um: float, is_truth: bool) -> None:
    near = np.abs(lineage.positions - centre).max(axis=1) <= half_um
    shown, arriving = near & (lineage.frames == t), lineage.frames[lineage.edges[:, 1]] == t
    tails = lineage.positions[lineage.edges[arriving & near[lineage.edges].any(axis=1)]][..., :0:-1]
    colour, (x, y) = _TRUTH if is_truth else _PRED, lineage.positions[shown, :0:-1].T
    panel.add_collection(LineCollection(list(tails), colors=colour, linewidths=3 if is_truth else 1.3))
    panel.scatter(
        x, y, s=110 if is_truth else 14, facecolors="none" if is_truth else colour, edgecolors=colour, zorder=3
    )


def _caption(incident: Any) -> str:
    names = {
        "division_fn": "missed division",
        "division_fp": "false fork",
        "edge_fn": "missed edge",
        "edge_fp": "false edge",
    }
    counts = {name: getattr(incident, column) for column, name in names.items()}
    errors = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    return "\n".join([str(incident.video), f"true cell {incident.cell}", *errors, f"loss {incident.loss:.2g}"])


# %%
#| exporti
def plot_gallery(
    errors: TrackingErrors,
    pred: Mapping[str, Lineage],
    truth: Mapping[str, Lineage],
    movies: Mapping[str, Movie] | None = None,
    *,
    count: int = 6,
) -> Figure:
    """The `count` worst incidents over time, with truth and prediction drawn on the movie if there is one."""
    worst = errors.incidents.head(count)
    if worst.empty:
        raise InputError("There is no error to show: the prediction agrees with all of truth.")
    spacing = {name: cell_spacing_um(pred.get(name, truth[name])) for name in set(worst["video"])}
    with figure(len(worst), 5, (10.5, 0.5 + 1.9 * len(worst)), squeeze=False) as (drawn, axes):
        for row, incident in zip(axes, worst.itertuples(), strict=True):
            centre, name = np.array([incident.z, incident.y, incident.x]), incident.video
            half_um, movie = max(1.3 * (spacing[name] or 0), 2 * errors.score.reach_um), (movies or {}).get(name)
            for panel, t in zip(row, range(incident.t - 2, incident.t + 3), strict=True):
                if movie is not None:
                    _draw_image(panel, movie, t, centre, half_um, truth[name].origin_um or movie.origin_um)
                _draw_nodes(panel, truth[name], t, centre, half_um, is_truth=True)
                _draw_nodes(panel, pred.get(name, sketch()), t, centre, half_um, is_truth=False)
                panel.set(xlim=centre[2] + [-half_um, half_um], ylim=centre[1] + [half_um, -half_um], aspect=1)
                panel.set(xticks=[], yticks=[], facecolor="0.1", visible=t >= 0)
                panel.set_title(f"frame {t}" + f", {2 * half_um:.3g} µm wide" * (t == incident.t), fontsize="small")
            row[max(0, 2 - incident.t)].set_ylabel(
                _caption(incident), rotation=0, ha="right", va="center", fontsize="small"
            )
        keys = [Line2D([], [], color=_TRUTH, marker="o", mfc="none", ms=10), Line2D([], [], color=_PRED, marker=".")]
        drawn.legend(keys, ["truth", "prediction"], loc="outside upper center", ncols=2)
    return drawn


# %%
movies = {name: clip(worm.movie, frames) for name, frames in stretches.items()}
gallery = plot_gallery(errors, pred, truth, movies, count=2)
assert any(errors.incidents["video"][0] in panel.get_ylabel() for panel in gallery.axes[:5])
gallery
