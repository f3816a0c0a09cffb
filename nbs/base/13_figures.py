# %% [markdown]
# # One look for every figure
#
# Plot functions build a `Figure` under one theme, without touching the user's own matplotlib settings or pyplot's state.
# Such a figure shows itself as the value of a notebook cell, and `savefig` works anywhere, with or without a screen.
#
# The theme is seaborn's `ticks` with its palette for colour-blind readers. It is written out here, and matplotlib is imported at the first figure,
# because importing the two takes longer than most commands do. So any module may import this one.

# %%
#| default_exp base.figures

# %%
#| exporti
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PALETTE = ["#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc", "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"]
_THEME: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), ".15"),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "legend.title_fontsize"), 10.2),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 9.35),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 1.25),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 6),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.grid", "legend.frameon", "text.parse_math"), False),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor", "patch.edgecolor"), "white"),
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "axes.axisbelow": True,
    "grid.color": ".8",
    "image.cmap": "magma",
    "lines.solid_capstyle": "round",
    "patch.force_edgecolor": True,
}


# %%
#| exporti
def _png(drawn: "Figure") -> bytes:
    drawn.savefig(picture := BytesIO(), format="png", bbox_inches="tight")  # Titles over images may overflow.
    return picture.getvalue()


@contextmanager
def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 3.5), **options: Any
) -> Iterator[tuple["Figure", Any]]:
    """A themed figure (`size` in inches) and its axes. Text drawn inside is never read as TeX: it may be a user's."""
    import matplotlib.figure

    with matplotlib.rc_context(_THEME):
        drawn = matplotlib.figure.Figure(figsize=size, dpi=90, layout="constrained")
        vars(drawn)["_repr_png_"] = partial(_png, drawn)
        yield drawn, drawn.subplots(rows, columns, **options)


# %%
import matplotlib

with figure(size=(4, 2.2)) as (drawn, axes):
    axes.plot([0, 1, 2, 3], [1, 2, 4, 8], marker="o")
    axes.set(xlabel="rounds of division", ylabel="cells")
assert not axes.spines["top"].get_visible() and matplotlib.rcParams["axes.spines.top"]
drawn
