# %% [markdown]
# # Numbers for a paper
#
# Counts, cell cycles and speeds all come from cutting a lineage at its divisions into *tracks*, one for each cell's life. The trap is the
# track that the movie cuts short: it looks like a short cycle and is not one. A cycle is *complete* only if we saw both the division that
# began it and the one that ended it. Even those lean short, since a long cycle is less likely to fit in the movie.

# %%
#| default_exp cells.measures

# %%
#| exporti
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellmri.base.errors import InputError
from cellmri.base.figures import PALETTE, figure
from cellmri.base.files import atomic, write_text
from cellmri.base.tables import write_table
from cellmri.cells.lineage import Flags, Ints, Lineage, detected_nodes
from cellmri.cells.matching.nodes import REACH_UM
from cellmri.cells.metric import audit, without_repeats


# %%
#| exporti
def _within_tracks(lineage: Lineage) -> Flags:
    return np.asarray(
        (lineage.child_counts[lineage.edges[:, 0]] == 1) & (lineage.parent_counts[lineage.edges[:, 1]] == 1)
    )


def _track_numbers(lineage: Lineage) -> Ints:
    return lineage.keep_edges(_within_tracks(lineage)).components


# %% [markdown]
# ## Speeds and cycles
#
# A step into or out of an interpolated node was not measured, and the step from mother to daughter is not migration, so neither counts
# toward a speed. Stage drift would, so speed is also given *in the tissue*: less the median step of its frame.


# %%
#| exporti
def _steps(lineage: Lineage, minutes: float) -> pd.DataFrame:
    seen = detected_nodes(lineage)
    sources, targets = lineage.edges[_within_tracks(lineage) & seen[lineage.edges].all(axis=1)].T
    elapsed = (lineage.frames[targets] - lineage.frames[sources])[:, None] * minutes
    velocity = pd.DataFrame((lineage.positions[targets] - lineage.positions[sources]) / elapsed)
    by_frame = velocity.groupby(lineage.frames[sources])
    own = velocity - by_frame.transform("median").where(by_frame.transform("count") >= 5, 0)
    about = {"id": lineage.ids[sources], "track": _track_numbers(lineage)[sources], "t": lineage.frames[sources]}
    speeds = {
        "speed_um_per_min": np.linalg.norm(velocity, axis=1),
        "speed_in_tissue_um_per_min": np.linalg.norm(own, axis=1),
    }
    return pd.DataFrame(about | {"time_min": lineage.frames[sources] * minutes} | speeds)


def _tracks(lineage: Lineage, minutes: float, steps: pd.DataFrame) -> pd.DataFrame:
    track = _track_numbers(lineage)
    by_track = pd.Series(lineage.frames).groupby(track)
    first, last = by_track.idxmin().to_numpy(dtype=np.int64), by_track.idxmax().to_numpy(dtype=np.int64)
    mothers = lineage.parents[first]
    born, divides = (mothers >= 0) & (lineage.child_counts[mothers] > 1), lineage.child_counts[last] > 1
    table = pd.DataFrame(
        {"track": np.arange(len(first)), "mother": np.where(born, track[mothers], -1), "first_id": lineage.ids[first]}
    )
    table["first_t"], table["last_t"] = lineage.frames[first], lineage.frames[last]
    table["observed_min"] = (table["last_t"] - table["first_t"]) * minutes
    table["complete"] = born & divides
    table["cycle_min"] = np.where(born & divides, (lineage.frames[last] - lineage.frames[mothers]) * minutes, np.nan)
    table["incomplete_because"] = np.select(
        [~born & ~divides, ~born, ~divides], ["no birth or division seen", "no birth seen", "no division seen"], ""
    )
    return table.join(steps.groupby("track")[["speed_um_per_min", "speed_in_tissue_um_per_min"]].mean(), on="track")


# %% [markdown]
# ## Whole tracks without an error
#
# An edge Jaccard of 0.99 can leave a third of hundred-frame tracks broken somewhere. For a claim about cycles, the honest figure is the
# share of annotated tracks that were reproduced whole: every cell found, every link (the one from the mother included) found, and no link
# that truth contradicts.


# %%
#| exporti
def _reproduced(pred: Lineage, truth: Lineage, reach_um: float) -> tuple[int, int]:
    found = audit(pred, truth, reach_um)
    truth, ends = found.truth, found.match[found.pred.edges]
    spoilt = ~np.isin(np.arange(len(truth)), found.match)
    spoilt[np.setdiff1d(truth.edges[:, 1], ends[found.true_edges, 1])] = True
    for end, annotated in ((0, truth.child_counts), (1, truth.parent_counts)):
        touched = ends[found.false_edges & (ends[:, end] >= 0), end]
        spoilt[touched[annotated[touched] > 0]] = True
    tracks = pd.Series(spoilt).groupby(_track_numbers(truth)).any()
    return int((~tracks).sum()), len(tracks)


# %%
#| export
@dataclass(frozen=True, repr=False)
class Measures:
    """`counts` by frame, `tracks` with their cycles, and `steps` with their speeds. `reproduced` is (whole, annotated) tracks."""

    counts: pd.DataFrame
    tracks: pd.DataFrame
    steps: pd.DataFrame
    reproduced: tuple[int, int] | None = None

    def __repr__(self) -> str:
        cycles, cells = self.tracks["cycle_min"].dropna(), self.counts["cells"]
        lines = [
            f"Cells: {cells.iloc[0]:,} at the start, {cells.iloc[-1]:,} after {np.ptp(self.counts['time_min']):g} min",
            f"Divisions: {self.counts['divisions'].sum():,}",
            f"Complete cycles: {len(cycles):,} of {len(self.tracks):,} tracks"
            + (f", median {cycles.median():.4g} min" if len(cycles) else ""),
        ]
        if len(self.steps):
            raw, own = self.steps[["speed_um_per_min", "speed_in_tissue_um_per_min"]].median()
            lines += [f"Median speed: {raw:.3g} µm/min, or {own:.3g} in the tissue"]
        if self.reproduced and self.reproduced[1]:
            whole, annotated = self.reproduced
            lines += [
                f"Annotated tracks reproduced without error: {whole:,} of {annotated:,} ({whole / annotated:.1%})"
            ]
        return "\n".join(lines)

    def plot(self) -> Figure:
        with figure(1, 3, (11, 3.2)) as (drawn, (counts, cycles, speeds)):
            counts.plot(self.counts["time_min"], self.counts["cells"])
            counts.set(xlabel="time (min)", ylabel="cells", ylim=0)
            complete = self.tracks["complete"]
            lengths = self.tracks["cycle_min"][complete], self.tracks["observed_min"][~complete]
            cycles.hist(
                lengths,
                20,
                color=[PALETTE[0], "lightgrey"],
                label=["complete cycle", "incomplete: at least"],
                stacked=True,
            )
            cycles.set(xlabel="length (min)", ylabel="tracks")
            cycles.legend()
            by_time = self.steps.groupby("time_min")["speed_in_tissue_um_per_min"]
            speeds.fill_between(
                by_time.median().index, by_time.quantile(0.25), by_time.quantile(0.75), alpha=0.25, label="quartiles"
            )
            speeds.plot(by_time.median(), label="median")
            speeds.set(xlabel="time (min)", ylabel="speed in the tissue (µm/min)", ylim=0)
            speeds.legend()
        return drawn

    def write(self, folder: str | Path) -> None:
        """`counts.csv`, `cycles.csv`, `speeds.csv`, `summary.txt` and `measures.png`."""
        for name, table in {"counts": self.counts, "cycles": self.tracks, "speeds": self.steps}.items():
            write_table(table, Path(folder, f"{name}.csv"))
        write_text(Path(folder, "summary.txt"), f"{self}\n")
        with atomic(Path(folder, "measures.png")) as draft:
            self.plot().savefig(draft, dpi=200)


# %% [markdown]
# Measuring first drops repeated edges, and any edge that does not lead forward in time, since such a step has no speed.


# %%
#| export
def measure(
    lineage: Lineage, interval_s: float, *, truth: Lineage | None = None, reach_um: float = REACH_UM
) -> Measures:
    """Measure a lineage whose frames are `interval_s` seconds apart."""
    if not len(lineage) or not (isfinite(interval_s) and interval_s > 0):
        raise InputError("Measuring needs a lineage with at least one cell, and a positive time between frames.")
    lineage, minutes = without_repeats(lineage), interval_s / 60
    lineage = lineage.keep_edges(np.diff(lineage.frames[lineage.edges], axis=1)[:, 0] > 0)
    counts = (
        pd.DataFrame({"t": lineage.frames, "cells": 1, "divisions": lineage.child_counts > 1})
        .groupby("t", as_index=False)
        .sum()
    )
    counts.insert(1, "time_min", counts["t"] * minutes)
    steps = _steps(lineage, minutes)
    return Measures(
        counts,
        _tracks(lineage, minutes, steps),
        steps,
        None if truth is None else _reproduced(lineage, truth, reach_um),
    )


# %% [markdown]
# One cell is born after frame 1 and divides after frame 4: a cycle of three frames, or six minutes. Losing one link spoils one of the five tracks.

# %%
from cellmri.cells.lineage import sketch

family = sketch("0:50 1:50 2:30 3:32 4:34 5:20", "4:34 5:44", "1:50 2:70 3:72")
found = measure(family.keep_edges(family.frames[family.edges[:, 1]] != 1), interval_s=120, truth=family)
assert found.tracks["cycle_min"].dropna().tolist() == [6] and found.reproduced == (4, 5)
assert found.steps["speed_um_per_min"].tolist() == [1, 1, 1]

# %% [markdown]
# And a simulated tissue, at five minutes a frame.

# %%
from cellmri.cells.simulate import Simulation, simulate_video

measured = measure(simulate_video(Simulation(shape=(120, 1, 80, 80)), np.random.default_rng(0))[1], interval_s=300)
print(measured)
measured.plot()
