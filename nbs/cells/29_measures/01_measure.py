# %% [markdown]
# # `measure`
#
# `cellmri.measure` gathers the [tables](00_tables.ipynb) of a lineage into one result, which prints its summary and draws the figures that a paper would show.

# %%
#| default_exp cells.measures.measure

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.figures import PALETTE, figure
from cellmri.base.files import atomic, write_text, writing
from cellmri.base.tables import write_table
from cellmri.cells.formats import LineageLike, read_lineage
from cellmri.cells.lineage import (
    Lineage,
    length_symbol,
    tree_columns,
)
from cellmri.cells.masks import open_channels, open_images
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.measures.tables import (
    node_table,
    region_table,
    reproduced_tracks,
    step_table,
    track_table,
)
from cellmri.cells.metric import without_repeats
from cellmri.cells.movies import Movie, in_image, open_movie, placed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# %% [markdown]
# ## Figures
#
# Aligned on division, the measures of all mothers and daughters fall on one time axis. A tree is drawn in real time, and each step may take the colour of
# the cell's measure there.


# %%
#| exporti
def _band(axes: Any, values: pd.Series, times: pd.Series, colour: str, label: str) -> None:
    by_time = values.groupby(times)
    quartiles = pd.DataFrame({share: by_time.quantile(share) for share in (0.25, 0.5, 0.75)})
    quartiles = quartiles[by_time.count() >= by_time.count().max() / 5]  # A few stragglers make no curve.
    axes.fill_between(quartiles.index, quartiles[0.25], quartiles[0.75], color=colour, alpha=0.25, linewidth=0)
    axes.plot(quartiles[0.5], color=colour, label=label)


def _draw_trees(axes: Any, lineage: Lineage, cells: pd.DataFrame, colour: str | None) -> Any:
    from matplotlib.collections import LineCollection

    points = np.column_stack([tree_columns(lineage), cells["time_min"]])
    above, below = points[lineage.edges[:, 0]], points[lineage.edges[:, 1]]
    lines = LineCollection(
        list(np.stack([above, np.column_stack([below[:, 0], above[:, 1]]), below], axis=1)), linewidths=2
    )
    if colour:
        lines.set(array=cells[colour].to_numpy(float)[lineage.edges[:, 1]], cmap="viridis")
        lines.set_cmap(lines.get_cmap().with_extremes(bad="lightgrey"))
    axes.add_collection(lines)
    room = pd.Series(points[:, 0]).groupby(cells["generation"].to_numpy()).transform("nunique")
    born = cells["t"] == cells.groupby("track")["t"].transform("min")
    for row in np.flatnonzero(born.to_numpy() & (room <= 32).to_numpy()):
        axes.annotate(
            cells["name"].iloc[row], points[row], (2, -2), textcoords="offset points", rotation=90, va="top", size=6
        )
    axes.autoscale()
    axes.invert_yaxis()
    axes.spines["bottom"].set_visible(False)
    axes.set(xticks=[], ylabel="time (min)")
    return lines


def _draw_overview(found: "Measures") -> "Figure":
    with figure(1, 3, (11, 3.2)) as (drawn, (counts, cycles, speeds)):
        counts.plot(found.counts["time_min"], found.counts["cells"])
        counts.set(xlabel="time (min)", ylabel="cells", ylim=0)
        tracks = found.tracks
        lengths = found.cycles, tracks["cycle_min"][tracks["doubtful"]], tracks["observed_min"][~tracks["complete"]]
        kinds = ["complete cycle", "doubtful cycle", "incomplete: at least"]
        cycles.hist(lengths, 20, color=[*PALETTE[:2], "lightgrey"], label=kinds, stacked=True)
        cycles.set(xlabel="length (min)", ylabel="tracks")
        cycles.legend()
        _band(speeds, found.steps.iloc[:, -1], found.steps["time_min"], PALETTE[0], "median and quartiles")
        speeds.set(xlabel="time (min)", ylabel=f"speed in the tissue ({length_symbol(found.lineage.unit)}/min)", ylim=0)
        speeds.legend()
    return drawn


def _summary(found: "Measures") -> str:
    cycles, cells, doubtful = found.cycles, found.counts["cells"], found.tracks["doubtful"].sum()
    lines = [
        f"Cells: {cells.iloc[0]:,} at the start, {cells.iloc[-1]:,} after {np.ptp(found.counts['time_min']):g} min",
        f"Divisions: {found.counts['divisions'].sum():,}, in up to {found.tracks['generation'].max()} generation(s)",
        f"Complete cycles: {len(cycles):,} of {len(found.tracks):,} tracks"
        + (f", median {cycles.median():.4g} min" if len(cycles) else "")
        + (f" ({doubtful:,} doubtful left out)" if doubtful else ""),
    ]
    if len(found.steps):
        raw, own = found.steps.iloc[:, -2:].median()
        lines += [f"Median speed: {raw:.3g} {length_symbol(found.lineage.unit)}/min, or {own:.3g} in the tissue"]
    if found.reproduced and found.reproduced[1]:
        whole, annotated = found.reproduced
        lines += [f"Annotated tracks reproduced without error: {whole:,} of {annotated:,} ({whole / annotated:.1%})"]
    return "\n".join(lines)


# %% [markdown]
# ## The result
#
# It prints its summary, holds the four tables, and draws each figure on request.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Measures:
    """`counts` by frame, `tracks` with their cycles, `steps` with their speeds, and `cells` with each one's measures in each frame.

    `reproduced` is (whole, annotated) tracks.
    """

    lineage: Lineage
    counts: pd.DataFrame
    tracks: pd.DataFrame
    steps: pd.DataFrame
    cells: pd.DataFrame
    reproduced: tuple[int, int] | None = None

    def __repr__(self) -> str:
        return _summary(self)

    @property
    def cycles(self) -> pd.Series:
        """In minutes: those that are complete and not doubtful."""
        return self.tracks["cycle_min"][~self.tracks["doubtful"]].dropna()

    def to_frame(self) -> pd.DataFrame:
        return self.cells.copy()

    def _label(self, column: str) -> str:
        if column not in (numeric := list(self.cells.select_dtypes("number"))):
            raise InputError(f"There is no measure '{column}'. {did_you_mean(column, numeric)}")
        length, power = length_symbol(self.lineage.unit), "³" if self.lineage.positions[:, 0].any() else "²"
        unit = {"size": length + power} | dict.fromkeys(["length", "width", "diameter", *"zyx"], length)
        return f"{column} ({unit[column]})" if column in unit else column

    def plot(self) -> "Figure":
        """Counts, cycle lengths and speeds."""
        return _draw_overview(self)

    def plot_aligned(self, *columns: str) -> "Figure":
        """The median and quartiles of each column of `cells`, before and after division. By default: size and intensities."""
        columns = columns or tuple(name for name in self.cells if name.startswith(("size", "intensity"))) or ("size",)
        with figure(1, len(columns), (4.2 * len(columns), 3), squeeze=False) as (drawn, panels):
            for axes, column in zip(panels[0], columns, strict=True):
                axes.set(xlabel="time from division (min)", ylabel=self._label(column))
                _band(axes, self.cells[column], -self.cells["until_division_min"], PALETTE[0], "mothers")
                _band(axes, self.cells[column], self.cells["since_birth_min"], PALETTE[1], "daughters")
                axes.axvline(0, color="grey", linewidth=0.5)
            panels[0, 0].legend()
        return drawn

    def plot_trees(self, colour: str | None = None, trees: int = 8) -> "Figure":
        """The largest families in real time, with the cells' names, coloured by a column of `cells`."""
        label, families = colour and self._label(colour), self.lineage.components
        shown = np.isin(families, np.argsort(-np.bincount(families), kind="stable")[:trees])
        with figure(size=(10, 4.2)) as (drawn, axes):
            lines = _draw_trees(axes, self.lineage.keep_nodes(shown), self.cells[shown], colour)
            if colour:
                drawn.colorbar(lines, label=label)
        return drawn


# %% [markdown]
# Measuring first drops repeated edges, and any edge that does not lead forward in time, since such a step has no speed. The time between frames is never
# guessed. Figures are written as vector files, which a journal can scale.

# %%
#| exporti
_FILES = [f"{name}.csv" for name in ("counts", "cycles", "speeds", "cells")]
_FILES += ["summary.txt", "measures.png", "measures.pdf", "trees.pdf", "trees.svg", "aligned.pdf"]


def _write(found: Measures, folder: Path, colour: str | None) -> None:
    trees, overview = found.plot_trees(colour), found.plot()
    figures = {"measures.png": overview, "measures.pdf": overview, "trees.pdf": trees, "trees.svg": trees}
    figures |= (
        {"aligned.pdf": found.plot_aligned()} if "size" in found.cells and found.counts["divisions"].any() else {}
    )
    for name, table in zip(_FILES, (found.counts, found.tracks, found.steps, found.cells), strict=False):
        write_table(table, folder / name)
    write_text(folder / "summary.txt", f"{found}\n")
    for name, drawn in figures.items():
        with atomic(folder / name) as draft:
            drawn.savefig(draft, dpi=200)


def _measures(lineage: Lineage, minutes: float, masks: Movie | None, channels: Sequence[Movie]) -> Measures:
    lineage = without_repeats(lineage)
    lineage = lineage.keep_edges(np.diff(lineage.frames[lineage.edges], axis=1)[:, 0] > 0)
    counts = pd.DataFrame({"t": lineage.frames, "cells": 1, "divisions": lineage.child_counts > 1})
    counts = counts.groupby("t", as_index=False).sum()
    counts.insert(1, "time_min", counts["t"] * minutes)
    tracks = track_table(lineage, minutes, steps := step_table(lineage, minutes))
    regions = region_table(in_image(lineage, masks), masks, channels) if masks else pd.DataFrame()
    if lineage.unit == "pixel":
        tracks, steps = (table.rename(columns=lambda name: name.replace("_um_", "_px_")) for table in (tracks, steps))
    return Measures(lineage, counts, tracks, steps, node_table(lineage, minutes, tracks, regions))


# %%
#| export
def measure(
    lineage: LineageLike,
    interval_s: float | None = None,
    *,
    movie: Any = None,
    masks: Any = None,
    out: str | Path | None = None,
    colour: str | None = None,
    truth: LineageLike | None = None,
    reach_um: float = REACH_UM,
    voxel: Sequence[float] | None = None,
    tag: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Measures:
    """Measure a lineage whose frames are `interval_s` seconds apart (by default, as it or its `movie` states).

    With `masks` come sizes and shapes, and with the `movie` too, intensities. `tag` selects from the `truth`, or else from the lineage.
    `out` is a folder for the tables and figures, and `options` are those of `open_movie`.
    """
    with writing(
        *(Path(out, name) for name in _FILES if out), inputs=[lineage, movie, masks, truth], overwrite=overwrite
    ):
        found, channels, outlines = read_lineage(lineage, voxel, tag=tag if truth is None else None), [], None
        if masks is not None:
            image, outlines = open_images(found, movie, masks, voxel, **options)
            if image is not None:
                channels = (
                    open_channels(movie, image.voxel_um, **options | {"pixels": False})
                    if image.channels > 1
                    else [image]
                )
        elif movie is not None:
            channels = [open_movie(movie, (1, 1, 1), 0, position=options.get("position"), axes=options.get("axes"))]
        interval_s = interval_s or next(
            filter(None, (one.interval_s for one in (*channels, outlines, found) if one is not None)), None
        )
        if interval_s is None:
            raise InputError(
                "Neither the lineage nor its movie states the time between frames. Give it with --interval SECONDS (interval_s)."
            )
        if not len(found) or not (isfinite(interval_s) and interval_s > 0):
            raise InputError("Measuring needs a lineage with at least one cell, and a positive time between frames.")
        result = _measures(found, interval_s / 60, outlines, channels)
        if truth is not None:
            known = placed(read_lineage(truth, voxel, tag=tag), found.origin_um)
            result = replace(result, reproduced=reproduced_tracks(result.lineage, known, reach_um))
        if out:
            _write(result, Path(out), colour)
    return result


# %% [markdown]
# One cell is born after frame 1 and divides after frame 4: a cycle of three frames, or six minutes. Losing one link spoils one of the five tracks.

# %%
from cellmri.cells.lineage import sketch

family = sketch("0:50 1:50 2:30 3:32 4:34 5:20", "4:34 5:44", "1:50 2:70 3:72")
found = measure(family.keep_edges(family.frames[family.edges[:, 1]] != 1), interval_s=120, truth=family)
assert found.cycles.tolist() == [6] and found.reproduced == (4, 5)
assert found.steps["speed_um_per_min"].tolist() == [1, 1, 1]

# %% [markdown]
# The **real** worm embryo (Cao et al. 2019), at 90 seconds a frame. Its cells divide in waves.

# %%
from cellmri.cells.examples import example_truth

measured = measure(example_truth(), interval_s=90)
print(measured)
measured.plot()

# %%
measured.plot_trees("generation")
