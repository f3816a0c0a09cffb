# %% [markdown]
# # Detections
#
# Between the movie and the lineage stands a plain list of where cells might be. It can come from our blob detector, from a network, or from
# the user's own segmentation, and linking does not care which.

# %%
#| default_exp cells.detections

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.tables import numbers
from cellmri.base.workers import map_tasks
from cellmri.cells.io.labels import Labels, foreground_class, measure_labels, pieces_of, whole_labels
from cellmri.cells.io.tables import blamed_on, cell_table, places, unit_of, without_repeated_rows
from cellmri.cells.lineage import Flags, Floats, Ints, Voxel, as_zyx, checked_voxel
from cellmri.cells.movies import Movie, Region


# %%
#| exporti
@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Possible cells: `frames`, `positions` (z, y, x in µm) and `scores`, on any scale where higher is surer.

    `features` are what else was measured on each, such as `size` and `intensity`, with NaN where unknown. Detections that came from masks have
    those as `outlines`, and the features `mask_frame` and `label` say where in them each is.
    """

    frames: Ints
    positions: Floats
    scores: Floats
    voxel_um: Voxel | None = None
    features: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    outlines: Movie | None = None
    unit: str = "micrometer"

    @classmethod
    def from_arrays(cls, frames: ArrayLike, positions: ArrayLike, scores: ArrayLike | None = None) -> "Detections":
        """Checked detections from (N, 2) or (N, 3) positions. Without scores, all are equally sure."""
        times, where = np.asarray(frames, dtype=np.int64), as_zyx(positions)
        sure = np.ones(len(times)) if scores is None else np.asarray(scores, dtype=np.float64)
        if not len(times) == len(where) == len(sure):
            raise InputError("Detections need one frame, one position and one score each.")
        if len(bad := np.flatnonzero(~np.isfinite(where.sum(axis=1) + sure))):
            raise InputError(f"Detection {first_few(bad)} has a NaN or infinite value. Correct or remove it.")
        return cls(times, where, sure)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Flags | Ints) -> "Detections":
        kept = replace(self, frames=self.frames[rows], positions=self.positions[rows], scores=self.scores[rows])
        return replace(kept, features={name: values[rows] for name, values in self.features.items()})

    def to_frame(self) -> pd.DataFrame:
        z, y, x = self.positions.T
        table = pd.DataFrame({"t": self.frames, "z": z, "y": y, "x": x, "score": self.scores, **self.features})
        return table.drop(columns="mask_frame", errors="ignore")

    def __repr__(self) -> str:
        return f"Detections({len(self):,} in {len(np.unique(self.frames))} frames)"


# %% [markdown]
# ## From a table
#
# Scores may be on any scale, and may be left out. A table from another tool is usually in voxels, so `voxel` turns it into micrometres on the way in, and
# is remembered for the formats that store voxels.
#
# Two slips would give a lineage that looks sound. A row that was pasted twice is a second cell in the same place, and so a division; it is dropped, and
# counted. And seconds in place of frame numbers put every cell out of reach of the next; those are refused.


# %%
#| exporti
def detection_table(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    """The rows that count as detections, as text."""
    table = cell_table(source, ["score"])
    return without_repeated_rows(table, [axis for axis in "tzyx" if axis in table])


def _check_frames(frames: Ints, source: str) -> None:
    times = np.unique(frames)
    steps = np.diff(times)
    if len(times) > 2 and steps.min() > 1 and (steps.min() > 4 or np.gcd.reduce(steps) == 1):
        raise InputError(
            f"{source}: t is {first_few(times, 4)}, with no two frames in a row, so it looks like a time. "
            "Replace it by the frame's number: 0, 1, 2 and so on."
        )


# %%
#| export
def read_detections(
    source: str | Path | pd.DataFrame | NDArray[Any] | Detections, voxel: Sequence[float] | None = None
) -> Detections:
    """A table `t,z,y,x` with an optional `score` (and no `z` in 2D), in µm unless `voxel` is given.

    It may be a file, a DataFrame, or an array with the columns t, y, x or t, z, y, x.
    """
    if isinstance(source, Detections):
        return source
    if isinstance(source, np.ndarray):
        if source.ndim != 2 or source.shape[1] not in (3, 4):
            raise InputError(
                f"An array of detections has the columns t, y, x or t, z, y, x, not the shape {source.shape}."
            )
        source = pd.DataFrame(source, columns=list("tzyx" if source.shape[1] == 4 else "tyx"))
    table, size = detection_table(source), None if voxel is None else checked_voxel(voxel)
    scores = numbers(table, "score") if "score" in table and (table["score"] != "").any() else None
    found = Detections.from_arrays(*places(table, size), scores)
    _check_frames(found.frames, table.attrs["path"])
    return replace(found, voxel_um=size, unit=unit_of(table, size))


# %% [markdown]
# Rows keep the order in which they came, because a node's id in the lineage is its row here. The example is a 2D table in pixels, with trackpy's name for time.

# %%
found = read_detections(pd.DataFrame({"frame": [1, 0], "y": [10, 11], "x": [20, 20]}), voxel=(0.5, 0.5))
assert found.positions.tolist() == [[0, 5, 10], [0, 5.5, 10]]
found.to_frame()

# %% [markdown]
# ## From your own segmentation
#
# Whoever has tuned a segmenter for their microscope should not have to give it up. A movie of [label images](01_io/08_labels.ipynb), in any format that
# [`open_movie`](04_movies.ipynb) reads, gives one detection for each label in each frame. Labels need not agree between frames.
# A few frames spread over the movie decide whether its values name cells or classes. In the second case, the pieces of the cells' class are numbered as
# they are read.


# %%
#| exporti
def cell_labels(masks: Movie) -> Movie:
    """The masks with a number for each cell, and 0 for the background."""

    def whole(t: int) -> Labels:
        stored = masks.stored(t)
        with blamed_on(f"{masks.name}, frame {t}"):
            return whole_labels(stored)

    samples = [whole(t) for t in np.unique(np.linspace(0, len(masks) - 1, 4).astype(int)).tolist()]
    with blamed_on(masks.name):
        shared = foreground_class(samples)
    has_background = any((sample == 0).any() for sample in samples)

    def read(t: int, region: Region) -> Labels:
        return (whole(t) if shared is None else pieces_of(whole(t) if has_background else whole(t) == shared))[region]

    return replace(masks, read=read)


def _measured(masks: Movie, channels: Sequence[Movie]) -> pd.DataFrame:
    """`t`, and the `label`, centre and measures of each cell of `cell_labels`, in order of frame and label."""

    def measured(t: int) -> pd.DataFrame:
        return measure_labels(masks.stored(t), masks.voxel_um, [channel.frame(t) for channel in channels]).assign(t=t)

    table = pd.concat(map_tasks(measured, range(len(masks)), "Masks"), ignore_index=True)
    if len(scattered := table[table.pop("scattered")]):
        named = first_few((f"{label} in frame {t}" for label, t in scattered[["label", "t"]].to_numpy()), 3)
        warn(
            f"{masks.name}: {len(scattered):,} label(s) are in pieces far apart ({named}). Each is one cell, placed on its largest piece."
        )
    return table


# %%
#| exporti
def detect_labels(masks: Movie, movie: Movie | Sequence[Movie] | None = None) -> Detections:
    """The cells of a movie of label images, in order of frame and label, with their mean intensity in each channel of `movie`."""
    channels = [movie] if isinstance(movie, Movie) else list(movie or ())
    if misfits := [channel.shape for channel in channels if channel.shape != masks.shape]:
        raise InputError(
            f"The masks {masks.name} have the shape {masks.shape}, but their movie {misfits[0]}. They must agree."
        )
    table = _measured(cells := cell_labels(masks), channels)
    if table.empty:
        raise InputError(f"{masks.name} holds no cell: all its frames are empty. Check the segmentation.")
    features = {
        name: values.to_numpy()
        for name, values in table.drop(columns=list("zyx")).rename(columns={"t": "mask_frame"}).items()
    }
    found = Detections.from_arrays(table["t"], table[["z", "y", "x"]])
    return replace(found, voxel_um=masks.voxel_um, features=features, outlines=cells, unit=masks.unit)


# %% [markdown]
# The **real** worm embryo (Cao et al. 2019), as a watershed outlines it. The embryo does not grow, so each round of divisions halves the cells.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.movies import open_movie

worm = find_dataset("worm")
masks = (
    open_movie(worm / "masks.tif")
    if worm
    else open_movie(np.arange(54).reshape(6, 3, 3).repeat(9, 1).repeat(9, 2), (1, 1))
)
every_third = replace(
    masks, shape=(len(masks) // 3, *masks.shape[1:]), read=lambda t, region: masks.read(3 * t, region)
)
cells = detect_labels(every_third).to_frame()
with figure(size=(6, 3)) as (drawn, axes):
    axes.scatter(3 * cells["t"], cells["size"], s=6, alpha=0.4)
    axes.set(xlabel="frame", ylabel="volume of a cell (µm³)", yscale="log")
drawn
