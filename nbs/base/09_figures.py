# %% [markdown]
# # One look for every figure
#
# Plot functions build a `Figure` under one seaborn theme, without touching the user's own matplotlib settings or pyplot's state.
# Such a figure shows itself as the value of a notebook cell, and `savefig` works anywhere, with or without a screen.

# %%
#| default_exp base.figures

# %%
#| exporti
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
import seaborn as sns
from matplotlib.figure import Figure

PALETTE: list[str] = sns.color_palette("colorblind").as_hex()


# %%
#| exporti
class _Shown(Figure):
    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


@contextmanager
def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 3.5), **options: Any
) -> Iterator[tuple[Figure, Any]]:
    """A themed figure (`size` in inches) and its axes. Text drawn inside is never read as TeX: it may be a user's."""
    theme = sns.axes_style("ticks") | sns.plotting_context("notebook", font_scale=0.85)
    theme |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "text.parse_math": False}
    with matplotlib.rc_context(theme), sns.color_palette(PALETTE):
        drawn = _Shown(figsize=size, dpi=90, layout="constrained")
        yield drawn, drawn.subplots(rows, columns, **options)


# %%
with figure(size=(4, 2.2)) as (drawn, axes):
    axes.plot([0, 1, 2, 3], [1, 2, 4, 8], marker="o")
    axes.set(xlabel="rounds of division", ylabel="cells")
assert not axes.spines["top"].get_visible() and matplotlib.rcParams["axes.spines.top"]
drawn
