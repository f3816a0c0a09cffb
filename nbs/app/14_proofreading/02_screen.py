# %% [markdown]
# # Drawing the screen
#
# The [viewer](../15_viewer.ipynb) is drawn here, as SVG, and the browser only reports clicks and keys. So the page holds one window of one frame, whatever the
# size of the movie.
#
# Cells near the slice are dots, with their last few steps as a trail. A division is red, what a person has verified is green, and what the last solve
# changed is magenta.

# %%
#| default_exp app.proofreading.screen

# %%
#| exporti
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cellmri.app.proofreading.proofreader import Proofreader
from cellmri.cells.gallery import CELL, PARENT, picture
from cellmri.cells.lineage import Floats, tree_columns

_TRACK, _DIVISION, _VERIFIED, _CHANGED = "#ffffff", "#ff4d4d", "#3ddc84", "#ff5cf4"


# %%
#| exporti
@dataclass
class View:
    """What is on screen: a frame, the `centre` (z, y, x) and `half` the width in µm, and the chosen `cell` as t, z, y, x."""

    t: int
    centre: Floats
    half: float
    project: bool = False
    cell: Floats | None = None
    doubt: int = 0
    mode: str = ""
    clicked: list[Floats] = field(default_factory=list)
    note: str = ""


def _colours(session: Proofreader) -> Any:
    """Of the link into each node."""
    nodes = session.shown
    forks = np.append(nodes.child_counts, 0)[nodes.parents] > 1
    kinds = [np.isin(nodes.ids, session.changed), nodes.node_data["status"] == "curated", forks]
    return np.select(kinds, [_CHANGED, _VERIFIED, _DIVISION], _TRACK)


def visible_rows(session: Proofreader, view: View) -> Any:
    rows = session.gallery.by_frame.get(view.t, np.zeros(0, dtype=np.int64))
    depth = max(1.5 * session.reach_um, session.grid.voxel_um[0]) if session.grid and not view.project else np.inf
    return rows[(np.abs(session.shown.positions[rows] - view.centre) <= [depth, view.half, view.half]).all(axis=1)]


# %% [markdown]
# The scene's coordinates are micrometres, so a click comes back as a place in the movie. Only the window of pixels that shows is read. The chosen cell
# gets a ring, which is dashed while another frame is on screen.


# %%
#| exporti
def scene_svg(session: Proofreader, view: View) -> str:
    nodes, grid, half, colours, drawn = session.shown, session.grid, view.half, _colours(session), []
    if grid:
        voxel = np.array(grid.voxel_um[1:])
        (top, left), (height, width) = (
            np.floor((view.centre[1:] - half) / voxel).astype(int),
            np.ceil(2 * half / voxel).astype(int) + 2,
        )
        z = None if view.project and grid.ndim == 3 else round(view.centre[0] / grid.voxel_um[0])
        y, x, tall, wide = np.array([top - 0.5, left - 0.5, height, width]) * np.tile(voxel, 2)
        address = picture(session.movie, session.masks, view.t, z, (top, left, height, width))
        drawn.append(
            f'<image href="{address}" x="{x}" y="{y}" width="{wide}" height="{tall}" preserveAspectRatio="none"/>'
        )
    for row in visible_rows(session, view):
        (_, y, x), step = nodes.positions[row], row
        drawn.append(f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{half / 90:.3f}" fill="{colours[row]}"/>')
        while (parent := nodes.parents[step]) >= 0 and nodes.frames[step] > view.t - 3:
            (_, y0, x0), (_, y1, x1) = nodes.positions[[parent, step]]
            drawn.append(
                f'<path d="M{x0:.2f} {y0:.2f}L{x1:.2f} {y1:.2f}" stroke="{colours[step]}" stroke-width="{half / 200:.3f}"/>'
            )
            step = parent
    for t, _, y, x in [*view.clicked, *([] if view.cell is None else [view.cell])]:
        ring = f'stroke="{CELL if t >= view.t else PARENT}" stroke-width="{half / 110:.3f}" stroke-dasharray="{(t != view.t) * half / 60:.3f}"'
        drawn.append(f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{half / 18:.3f}" fill="none" {ring}/>')
    box = f"{view.centre[2] - half} {view.centre[1] - half} {2 * half} {2 * half}"
    return f'<svg class="scene" viewBox="{box}" role="img" aria-label="Frame {view.t}">{"".join(drawn)}</svg>'


# %% [markdown]
# A wrong link often shows better in the family tree than in the image, as a division too soon after the last. A dashed line marks the frame on screen.


# %%
#| exporti
def tree_svg(session: Proofreader, row: int, frames: int, t: int) -> str:
    """The family of one node, with time running down. Each node can be clicked."""
    nodes = session.shown
    rows = np.flatnonzero(nodes.components == nodes.components[row])[:20_000]
    family, colours = nodes.keep_nodes(np.isin(np.arange(len(nodes)), rows)), _colours(session)[rows]
    columns = tree_columns(family)
    x, y = 10 + 600 * columns / (columns.max() + 0.5), 8 + 234 * np.append(family.frames, t) / max(frames - 1, 1)
    drawn = [f'<path d="M0 {y[-1]:.0f}H620" stroke="#777" stroke-dasharray="3"/>']
    drawn += [
        f'<path d="M{x[a]:.0f} {y[a]:.0f}H{x[b]:.0f}V{y[b]:.0f}" fill="none" stroke="{colours[b]}"/>'
        for a, b in family.edges
    ]
    for at, one in enumerate(rows):
        look = f'r="6" fill="{CELL}"' if one == row else f'r="{3 if len(rows) < 300 else 1}" fill="{colours[at]}"'
        drawn.append(f'<circle data-row="{one}" cx="{x[at]:.0f}" cy="{y[at]:.0f}" {look}/>')
    return f'<svg class="tree" viewBox="0 0 620 250" role="img" aria-label="Family tree">{"".join(drawn)}</svg>'


# %% [markdown]
# A cell of the **real** worm (Cao et al. 2019) that has just divided: the slice through it, and its family.

# %%
from tempfile import mkdtemp

from IPython.display import HTML

from cellmri.cells.examples import example

worm = example(range(60, 68))
session = Proofreader(f"{mkdtemp()}/corrections.csv", worm.truth, movie=worm.movie)
row = session.shown.edges[session.shown.child_counts[session.shown.edges[:, 0]] > 1][-1, 1]
place = session.place(row)
view = View(int(place[0]), place[1:], half=12, cell=place)
assert row in visible_rows(session, view)
drawn = scene_svg(session, view) + tree_svg(session, row, len(worm.movie), view.t)
HTML(f'<div style="width: 360px; background: #222">{drawn}</div>')
