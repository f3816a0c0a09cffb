# %% [markdown]
# # Figures for a paper
#
# Four pictures carry a diagnostic study: estimates with their intervals, the flow of cases, ROC curves, and calibration. Each is a matplotlib figure,
# so `savefig("roc.pdf")` gives a journal its vector file.

# %%
#| default_exp evidence.report.figures

# %%
#| exporti
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from cellmri.base.figures import figure
from cellmri.evidence.auc import MACRO
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.readers import is_reader, reader_points
from cellmri.evidence.reference import Reference, scores_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Estimates with intervals
#
# A forest plot has a row for each estimate, with its figures beside it. Several models share the rows, in colours of their own. The line marks "no skill"
# or "no difference", and is left out where every interval is so far from it that showing it would squeeze them to dots.


# %%
#| exporti
def with_interval(estimate: float, low: float, high: float, form: str = ".3f") -> str:
    """'0.833 (0.801 to 0.862)'."""
    ends = f" ({low:{form}} to {high:{form}})" if np.isfinite([low, high]).all() else ""
    return f"{estimate:{form}}{ends}".replace("-", "−") if np.isfinite(estimate) else "undefined"


def plot_intervals(tables: Mapping[str, pd.DataFrame], label: str, line: float, form: str = ".3f") -> "Figure":
    """A forest plot. Each table has the columns `estimate`, `low` and `high`, and the same rows."""
    rows, count = next(iter(tables.values())).index, len(tables)
    with figure(size=(8, 0.95 + 0.26 * len(rows) * (0.3 + 0.7 * count) + 0.3 * (count > 1))) as (drawn, axes):
        for at, (name, table) in enumerate(tables.items()):
            heights, colour = np.arange(len(rows)) + 0.76 * ((at + 0.5) / count - 0.5), f"C{at}"
            axes.hlines(heights, table["low"], table["high"], colour, linewidth=1.6)
            axes.scatter(table["estimate"], heights, np.where(rows == MACRO, 70, 26), colour, zorder=3, label=name)
            for height, row, found in zip(heights, rows, table[["estimate", "low", "high"]].to_numpy(), strict=True):
                style = {"weight": "bold" if row == MACRO else "normal", "va": "center", "size": "small"}
                axes.text(
                    1.02,
                    height,
                    with_interval(found[0], found[1], found[2], form),
                    transform=axes.get_yaxis_transform(),
                    **style,
                )
        left, right = axes.get_xlim()
        if left - 2 * (right - left) < line < right + 2 * (right - left):
            axes.axvline(line, color="0.45", linewidth=0.9, linestyle="--")
        axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6), yticks=range(len(rows)))
        axes.set_yticklabels([row if len(row) <= 70 else f"{row[:40]}…{row[-28:]}" for row in map(str, rows)])
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x", color="0.92")
        axes.locator_params(axis="x", nbins=6)
        axes.spines["left"].set_visible(False)
        if count > 1:
            drawn.legend(loc="outside upper center", ncols=count)
    return drawn


# %%
from cellmri.evidence.auc import auc_table
from cellmri.evidence.sample import sample

reference, (model, *readers) = sample("models/model_1", "readers/cardiology_residents", "readers/medical_students")
assert with_interval(-0.012, -0.03, 0.01, "+.2f") == "−0.01 (−0.03 to +0.01)"
plot_intervals(
    {"": auc_table(model.values, reference.labels).rename(columns={"auc": "estimate"})}, "AUC (95% interval)", 0.5
)

# %% [markdown]
# ## The flow of cases
#
# STARD and TRIPOD ask how many cases there were at each stage, and why the others left. Reasons are counted, and no case is named.


# %%
#| exporti
@dataclass(frozen=True)
class Stage:
    """One box of a flow diagram, with the reasons, and their counts, for which cases left just before it."""

    text: str
    left_out: Mapping[str, int] = field(default_factory=dict)


def plot_flow(stages: Sequence[Stage]) -> "Figure":
    """The stages from top to bottom, with what was left out to their right."""
    boxes, depth = list[tuple[float, float, str, str]](), 0.0
    for stage in stages:
        counts = stage.left_out
        reasons = [fill(f"{count:,}  " * (len(counts) > 1) + reason, 52) for reason, count in counts.items()]
        aside = "\n".join([f"{sum(counts.values()):,} left out:", *reasons]) if reasons else ""
        gap, text = (max(2.2, aside.count("\n") + 2.4) if boxes else 0), fill(stage.text, 40)
        boxes.append((depth, depth + gap, text, aside))
        depth += gap + text.count("\n") + 2
    with figure(size=(8, 0.19 * depth + 0.2)) as (drawn, axes):
        axes.set(xlim=(0, 1), ylim=(depth + 0.2, -0.2))
        axes.set_axis_off()
        arrow = {"arrowstyle": "-|>", "color": "0.35", "shrinkA": 0, "shrinkB": 0}
        for above, top, text, aside in boxes:
            height = text.count("\n") + 2
            axes.bar(0.22, height, 0.42, top, color="#eaf2f8", edgecolor="0.35", linewidth=0.8)
            axes.text(0.22, top + height / 2, text, ha="center", va="center")
            if top:
                axes.annotate("", (0.22, top), (0.22, above), arrowprops=arrow)
            if aside:
                axes.annotate("", (0.49, (above + top) / 2), (0.22, (above + top) / 2), arrowprops=arrow)
                frame = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": "0.35", "linewidth": 0.8}
                axes.text(0.5, (above + top) / 2, aside, va="center", size="small", bbox=frame)
    return drawn


# %% [markdown]
# These counts are made up, to show the layout.

# %%
lost = {"no images have this study UID": 9, "none of its stacks has a usable role": 3}
plot_flow(
    [
        Stage("412 studies listed"),
        Stage("400 studies of 371 patients", lost),
        Stage("58 scored", {"no expert label": 342}),
    ]
)

# %% [markdown]
# ## Curves, one panel a finding
#
# A model is a curve and a [reader](../13_readers.ipynb) a point. A soft label counts as that share of a positive. When every curve hugs the corner, the
# panels show the corner.


# %%
#| exporti
@contextmanager
def _panels(findings: Sequence[str], x: str, y: str) -> Iterator[tuple["Figure", dict[str, Any]]]:
    columns = len(findings) if len(findings) <= 4 else 3 if len(findings) in (5, 6, 9) else 4
    rows, side = math.ceil(len(findings) / columns), 3.0 if columns < 3 else 2.35
    size = max(5, side * columns + 0.4), side * rows + 0.9
    with figure(rows, columns, size, sharex=True, sharey=True, squeeze=False) as (drawn, grid):
        for panel in grid.flat[len(findings) :]:
            panel.set_visible(False)
        for panel, finding in zip(grid.flat, findings, strict=False):
            panel.plot([0, 1], [0, 1], color="0.85", linewidth=1)
            panel.set(title=finding, box_aspect=1, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
            panel.locator_params(nbins=3, steps=[1, 2, 5, 10])
        drawn.supxlabel(x, fontsize="medium")
        drawn.supylabel(y, fontsize="medium")
        yield drawn, dict(zip(findings, grid.flat, strict=False))
        lines = {
            name: line for panel in grid.flat for line, name in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        across = int(size[0] / (0.7 + 0.085 * max(map(len, lines), default=1)))
        if len(lines) > 1:
            drawn.legend(lines.values(), lines, loc="outside upper center", ncols=max(across, 1))


def _pairs(table: Predictions, reference: Reference) -> Iterator[tuple[str, pd.DataFrame]]:
    """For each finding, the labelled cases in order of score."""
    scores = scores_for(table, reference)
    for finding in reference.labels:
        yield (
            finding,
            pd.DataFrame({"score": scores[finding], "label": reference.labels[finding]}).dropna().sort_values("score"),
        )


def plot_roc(tables: Sequence[Predictions], reference: Reference) -> "Figure":
    """The ROC curve of each model, and the point of each reader, for each finding that has both classes."""
    from sklearn.metrics import roc_curve

    with _panels(list(reference.labels), "1 − specificity", "sensitivity") as (drawn, panels):
        in_corner = []
        for at, table in enumerate(tables):
            points, style = reader_points(table, reference), {"color": f"C{at}", "label": table.name}
            for finding, pairs in _pairs(table, reference):
                if is_reader(table):
                    sensitivity, specificity = points.loc[finding]
                    panels[finding].plot(
                        1 - specificity, sensitivity, "osD^vP"[at % 6], markersize=5, zorder=3, **style
                    )
                    in_corner.append(not specificity < 0.9)
                elif 0 < pairs["label"].sum() < len(pairs):
                    weights = np.concatenate([pairs["label"], 1 - pairs["label"]])
                    x, y, _ = roc_curve(
                        np.repeat([1, 0], len(pairs)), np.tile(pairs["score"], 2), sample_weight=weights
                    )
                    panels[finding].plot(x, y, **style)
                    in_corner.append(np.interp(0.1, x, y) > 0.9)
        if in_corner and all(in_corner):
            drawn.axes[0].set_xlim(-0.004, 0.1)
            drawn.supxlabel("1 − specificity, up to 0.1", fontsize="medium")
    return drawn


# %%
plot_roc([model, *readers], reference)

# %% [markdown]
# For calibration, cases are sorted into bins by their probability, and each bin's rate of positives has a 95% Jeffreys interval. Bins of equal width
# would leave some with one case, and bins of equal size would put every positive of a rare finding in the last. So each bin holds an equal share of the
# cases and the probability together.


# %%
#| exporti
def plot_calibration(tables: Sequence[Predictions], reference: Reference) -> "Figure":
    """The rate of positives against the predicted probability, in up to eight bins."""
    with _panels(list(reference.labels), "predicted probability", "share that is positive") as (drawn, panels):
        for at, table in enumerate(tables):
            for finding, pairs in _pairs(table, reference):
                mass = pairs["score"] + pairs["score"].mean() + 1e-12
                before = (mass.cumsum() - mass).groupby(pairs["score"]).transform("min") / mass.sum()
                bins = pairs.groupby((before * np.clip(len(pairs) // 12, 1, 8)).astype(int))
                positives, counts, means = bins["label"].sum(), bins.size(), bins.mean()
                low, high = (betaincinv(positives + 0.5, counts - positives + 0.5, tail) for tail in (0.025, 0.975))
                panels[finding].vlines(means["score"], low, high, color=f"C{at}", alpha=0.35)
                panels[finding].plot(means["score"], means["label"], f"C{at}o-", markersize=3, label=table.name)
    return drawn


# %%
plot_calibration([model], reference)
