# %% [markdown]
# # Clicks and keys
#
# What the user does arrives as small messages. Each becomes a [decision](00_decisions.ipynb) or a new [view](02_screen.ipynb), in plain Python, so that all of
# it can be driven without a browser.
#
# A click chooses the nearest cell. After `p`, `d` or `c` it answers that question instead, and a click where there is no cell adds one.

# %%
#| default_exp app.proofreading.controls

# %%
#| exporti
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np

from cellmri.app.proofreading.proofreader import Proofreader
from cellmri.app.proofreading.screen import View, scene_svg, tree_svg, visible_rows
from cellmri.base.errors import InputError
from cellmri.cells.lineage import Floats, Lineage

# %%
#| exporti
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
        view, session, rows = self.view, self.session, visible_rows(self.session, self.view)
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


# %% [markdown]
# After each message the whole page is made again from the decisions and the view, so the screen cannot drift from what is on disk.


# %%
#| exporti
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
        side = f"<p>{heading}</p><div>{session.gallery.strip(row, parent)}</div>{tree_svg(session, row, controls.frames, view.t)}"
    depth = "" if not controls.depth else ", all slices" if view.project else f", z = {view.centre[0]:.1f}"
    counts = f"{len(session.shown):,} cells, {np.count_nonzero(session.shown.child_counts > 1):,} divisions."
    left = f" Errors probably left: {session.errors_left:,.0f}." if len(session.solution) else ""
    texts = {
        "where": f"Frame {view.t}{depth}",
        "status": counts + left,
        "note": view.note or _PROMPTS.get(view.mode, ""),
    }
    return texts | {"scene": scene_svg(session, view), "side": side, "t": view.t, "frames": controls.frames}


# %% [markdown]
# Annotating the **real** worm (Cao et al. 2019) from nothing: `c`, and a click in each of three frames, make a track. A key that cannot apply leaves a note.

# %%
from tempfile import mkdtemp

from cellmri.cells.examples import example

controls = Keyboard(Proofreader(f"{mkdtemp()}/corrections.csv", movie=example(range(60, 64)).movie))
controls.handle({"key": "a"})
assert page(controls)["note"] == "Click a cell first."
for message in [{"key": "c"}, *[{"click": controls.view.centre[1:].tolist()}] * 3]:
    controls.handle(message)
assert (len(controls.session.shown), len(controls.session.shown.edges)) == (3, 2)
controls.session.shown.to_frame()
