# %% [markdown]
# # The viewer
#
# One widget shows the movie with its tracks, the family tree of the chosen cell, and the next doubtful event in pictures. All that is drawn and decided is
# [plain Python](14_proofreading/03_controls.ipynb). anywidget, which is part of the `lab` extra, carries the page to the browser and the messages back.

# %%
#| default_exp app.viewer

# %%
#| exporti
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from cellmri.app.proofreading.controls import KEYS, Keyboard, page
from cellmri.app.proofreading.proofreader import Proofreader
from cellmri.base.errors import missing_extra
from cellmri.cells.lineage import Lineage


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
