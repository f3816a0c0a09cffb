# %% [markdown]
# # The viewer
#
# One widget shows the movie with its tracks, the family tree of the chosen cell, and the next doubtful event in pictures. Everything is drawn here, as
# SVG, and the browser only reports clicks and keys. So the page holds one window of one frame, whatever the size of the movie, and all that is decided is
# decided in [Python](13_corrections.ipynb).

# %%
#| default_exp app.viewer

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from cellmri.app.corrections import Proofreader
from cellmri.base.errors import InputError, missing_extra
from cellmri.cells.gallery import CELL, PARENT, picture
from cellmri.cells.lineage import Floats, Lineage, tree_columns

_TRACK, _DIVISION, _VERIFIED, _CHANGED = "#ffffff", "#ff4d4d", "#3ddc84", "#ff5cf4"
# By key: the button's label.
KEYS = {
    "a": "Accept",
    "r": "Reject",
    "p": "Pick parent",
    "d": "Division",
    "c": "Add or follow",
    "x": "Delete track",
    "u": "Undo",
}
KEYS |= {"b": "Back", "n": "Next", "s": "Solve again", "m": "Slice or projection"}
_PROMPTS = {
    "p": "Click the parent. Esc cancels.",
    "d": "Click the two daughters. Esc cancels.",
    "c": "Click the cell in each frame. Press d if it divides, or Esc to stop.",
}

# %% [markdown]
# ## The picture
#
# Cells near the slice are dots, with their last few steps as a trail. A division is red, what a person has verified is green, and what the last solve
# changed is magenta.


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


def _visible(session: Proofreader, view: View) -> Any:
    rows = session.gallery.by_frame.get(view.t, np.zeros(0, dtype=np.int64))
    depth = max(1.5 * session.reach_um, session.grid.voxel_um[0]) if session.grid and not view.project else np.inf
    return rows[(np.abs(session.shown.positions[rows] - view.centre) <= [depth, view.half, view.half]).all(axis=1)]


def _scene(session: Proofreader, view: View) -> str:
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
    for row in _visible(session, view):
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


def _tree(session: Proofreader, row: int, frames: int, t: int) -> str:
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
# ## Clicks and keys
#
# A click chooses the nearest cell. After `p`, `d` or `c` it answers that question instead, and a click where there is no cell adds one.


# %%
#| exporti
class Controls:
    """Turns what the user does into decisions, and a new view."""

    def __init__(self, session: Proofreader) -> None:
        self.session, grid, nodes = session, session.grid, session.shown
        far = (np.array(grid.shape[1:]) - 1) * grid.voxel_um if grid else nodes.positions.max(axis=0, initial=1)
        self.frames, self.depth = len(grid) if grid else int(nodes.frames.max(initial=0)) + 1, float(far[0])
        half = min(
            far[1:].max() / 2,
            18 * session.reach_um if len(session.solution) else 256 * grid.voxel_um[2] if grid else np.inf,
        )
        self.far = far
        self.view = View(0, far / 2, float(half))
        self._to_doubt(0)

    def row(self) -> int:
        """The chosen cell's, or -1."""
        cell, nodes = self.view.cell, self.session.shown
        rows: Any = (
            []
            if cell is None
            else np.flatnonzero((nodes.frames == cell[0]) & (np.abs(nodes.positions - cell[1:]) < 1e-3).all(axis=1))
        )
        return int(rows[0]) if len(rows) else -1

    def event(self) -> tuple[int, int, str]:
        """The chosen cell, its parent, and what is in question."""
        if (row := self.row()) < 0:
            raise InputError("Click a cell first.")
        doubts = self.session.doubts[self.view.doubt : self.view.doubt + 1]
        if len(doubts) and doubts["row"].iloc[0] == row:
            return row, int(doubts["parent_row"].iloc[0]), str(doubts["event"].iloc[0])
        return row, int(self.session.shown.parents[row]), "link"

    def _go(self, row: int) -> None:
        self.view.cell = place = self.session.place(row)
        self.view.t, self.view.centre = int(place[0]), place[1:].copy()
        margin = np.minimum(self.view.half, self.far[1:] / 2)  # The window stays on the image.
        self.view.centre[1:] = place[2:].clip(margin, self.far[1:] - margin) if self.session.grid else place[2:]

    def _to_doubt(self, number: int) -> None:
        self.view.doubt = int(np.clip(number, 0, max(len(self.session.doubts) - 1, 0)))
        if len(self.session.doubts):
            self._go(self.session.doubts["row"].iloc[self.view.doubt])

    def _turn(self, t: float) -> None:
        self.view.t = int(np.clip(t, 0, self.frames - 1))

    def _pointed(self, y: float, x: float) -> tuple[Floats, bool]:
        """The place that a click means, and whether a cell is there."""
        view, session, rows = self.view, self.session, _visible(self.session, self.view)
        distances = np.linalg.norm(session.shown.positions[rows, 1:] - [y, x], axis=1)
        reach = (1.8 if session.masks else 1) * session.reach_um if len(session.solution) else view.half / 30
        if len(rows) and distances.min() < reach:
            return session.place(rows[distances.argmin()]), True
        if view.project and self.depth and view.mode:
            raise InputError("A projection has no depth. Press m for a slice, and add the cell there.")
        return np.array([view.t, view.centre[0], y, x]), False

    def click(self, y: float, x: float) -> None:
        view, session, (place, known) = self.view, self.session, self._pointed(y, x)
        if view.mode == "c":
            follows = view.cell is not None and view.cell[0] < place[0]
            session.say(("link", "yes", place, view.cell) if follows else ("cell", "yes", place, None))
            view.cell, view.centre[0] = place, place[1]
            self._turn(view.t + 1)
        elif view.mode == "p" and view.cell is not None:
            session.set_parent(view.cell, place)
            view.mode, view.t = "", int(view.cell[0])
        elif view.mode == "d" and view.cell is not None and view.clicked:
            session.divide(view.cell, view.clicked[0], place)
            view.mode, view.clicked, view.cell = "", [], place
        elif view.mode == "d":
            view.clicked = [place]
        else:
            view.cell = place if known else None


# %% [markdown]
# A verdict takes its event off the list, so the next doubt moves up into its place.


# %%
#| exporti
class Keyboard(Controls):
    def _judge(self, key: str) -> None:
        row, parent, event = self.event()
        if key == "a":
            self.session.accept(row, parent, event)
        elif key == "r":
            self.session.reject(row, parent)
        else:
            self.session.delete_track(row)
        self._to_doubt(self.view.doubt)

    def _ask(self, key: str) -> None:
        if key != "c" or self.view.cell is not None:
            self._turn(self.session.shown.frames[self.event()[0]] + (-1 if key == "p" else 1))
        self.view.mode, self.view.clicked = key, []

    def solve(self, how: Callable[[], Lineage]) -> Lineage:
        solution = how()
        self._to_doubt(0)
        self.view.mode, self.view.note = (
            "",
            f"Solved again: {len(self.session.changed):,} cells have a new parent (magenta).",
        )
        return solution

    def press(self, key: str) -> None:
        view, grid = self.view, self.session.grid
        if key in ("a", "r", "x"):
            self._judge(key)
        elif key in _PROMPTS:
            self._ask(key)
        elif key in ("n", "b"):
            self._to_doubt(view.doubt + (1 if key == "n" else -1))
        elif key in ("ArrowLeft", "ArrowRight"):
            self._turn(view.t + (1 if key == "ArrowRight" else -1))
        elif key in ("ArrowUp", "ArrowDown") and grid:
            view.centre[0] = np.clip(view.centre[0] + grid.voxel_um[0] * (1 if key == "ArrowUp" else -1), 0, self.depth)
        elif key == "u":
            self.session.undo()
            view.note, view.cell = "Undone.", view.cell if self.row() >= 0 else None
        elif key == "s":
            self.solve(self.session.solve)
        elif key == "m":
            view.project = not view.project
        elif key == "Escape":
            view.mode, view.clicked, view.cell = "", [], None

    def handle(self, message: dict[str, Any]) -> None:
        view, view.note = self.view, ""
        try:
            if "key" in message:
                self.press(message["key"])
            elif "click" in message:
                self.click(*message["click"])
            elif "row" in message:
                self._go(message["row"])
            elif "frame" in message:
                self._turn(message["frame"])
            elif "pan" in message:
                view.centre[1:] += message["pan"]
            elif "zoom" in message:
                view.half = float(
                    np.clip(
                        view.half * message["zoom"],
                        *np.array([8, 2048]) * (self.session.grid.voxel_um[2] if self.session.grid else 1),
                    )
                )
        except (InputError, OSError) as error:  # Raised from a click, it would be seen by nobody.
            view.note = str(error)


def page(controls: Controls) -> dict[str, Any]:
    """What the browser shows."""
    session, view, side = (
        controls.session,
        controls.view,
        "<p>Click a cell to see its family, or press c to add one.</p>",
    )
    if controls.row() >= 0:
        (row, parent, event), doubt = controls.event(), session.doubts[view.doubt : view.doubt + 1]
        heading = f"Cell {session.shown.ids[row]}"
        if len(doubt) and doubt["row"].iloc[0] == row:
            heading += f": <b>{escape(event)}</b>, confidence {doubt['confidence'].iloc[0]:.2f} (doubt {view.doubt + 1:,} of {len(session.doubts):,})"
        side = f"<p>{heading}</p><div>{session.gallery.strip(row, parent)}</div>{_tree(session, row, controls.frames, view.t)}"
    depth = "" if not controls.depth else ", all slices" if view.project else f", z = {view.centre[0]:.1f}"
    counts = f"{len(session.shown):,} cells, {np.count_nonzero(session.shown.child_counts > 1):,} divisions."
    left = f" Errors probably left: {session.errors_left:,.0f}." if len(session.solution) else ""
    texts = {
        "where": f"Frame {view.t}{depth}",
        "status": counts + left,
        "note": view.note or _PROMPTS.get(view.mode, ""),
    }
    return texts | {"scene": _scene(session, view), "side": side, "t": view.t, "frames": controls.frames}


# %% [markdown]
# ## The widget
#
# anywidget carries the page to the browser and the messages back. It is part of the `lab` extra.


# %%
#| export
class Viewer:
    """Show it as the value of a cell in JupyterLab. `lineage` is the corrected result."""

    def __init__(self, session: Proofreader) -> None:
        try:
            import anywidget
            import traitlets
        except ImportError:
            raise missing_extra("The viewer", "lab") from None

        class Screen(anywidget.AnyWidget):
            _esm, _css = ((files("cellmri.app") / f"viewer.{kind}").read_text("utf-8") for kind in ("js", "css"))
            shown = traitlets.Dict().tag(sync=True)
            buttons = traitlets.Dict(KEYS).tag(sync=True)

        self.session, self.controls, self._widget, self._turns = session, Keyboard(session), Screen(), 0
        self._widget.on_msg(lambda _widget, message, _buffers: self.send(**message))
        self.send()

    def send(self, **message: Any) -> None:
        """What the browser does for each click or key, as in `send(key="a")`."""
        self.controls.handle(message)
        self._turns += 1
        self._widget.shown = page(self.controls) | {"turn": self._turns}

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, about = self._widget._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": f"Viewer of {self.session.shown}"}, about

    def picture(self) -> str:
        """The screen as HTML, for a page without a kernel."""
        shown = self._widget.shown
        panels = f'<div class="panels"><div>{shown["scene"]}</div><div>{shown["side"]}</div></div>'
        return f'<style>{self._widget._css}</style><div class="cellmri-viewer"><p>{shown["where"]}. {shown["status"]}</p>{panels}</div>'

    @property
    def lineage(self) -> Lineage:
        return self.session.lineage

    def _after(self, how: Callable[[], Lineage]) -> Lineage:
        solution = self.controls.solve(how)
        self._widget.shown = page(self.controls)
        return solution

    def solve(self) -> Lineage:
        """Link again around the corrections."""
        return self._after(self.session.solve)

    def train(self, out: str | Path, **options: Any) -> Lineage:
        """Fit a tracker to the corrections, as the run `out`, and solve with it."""
        return self._after(lambda: self.session.train(out, **options))


def proofread(
    corrections: str | Path,
    lineage: Any = None,
    *,
    movie: Any = None,
    masks: Any = None,
    model: Any = None,
    voxel: Sequence[float] | None = None,
    **options: Any,
) -> Viewer:
    """A viewer that saves each decision in the table `corrections`, and goes on from what that already holds.

    Give a `lineage`, a `movie`, `masks`, or several. With only a movie, it annotates from nothing. `options` are those of `open_movie`.
    """
    return Viewer(Proofreader(corrections, lineage, movie=movie, masks=masks, model=model, voxel=voxel, **options))


# %% [markdown]
# The **real** worm (Cao et al. 2019), after one verdict. This page has no kernel, so it shows a still. In JupyterLab, add a cell with just `viewer`.

# %%
from tempfile import TemporaryDirectory

from IPython.display import HTML

from cellmri.cells.examples import example

scratch, worm = TemporaryDirectory(), example(range(60, 68))
viewer = proofread(Path(scratch.name, "corrections.csv"), worm.baseline, movie=worm.movie)
doubts = len(viewer.session.doubts)
viewer.send(key="a")
assert len(viewer.session.doubts) < doubts
HTML(viewer.picture())
