# %% [markdown]
# # Detections
#
# Between the movie and the lineage stands a plain list of where cells might be. It can come from our blob detector, from a network, or from
# the user's own segmentation, and linking does not care which.

# %%
#| default_exp cells.detections

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from cellmri.base.errors import InputError, first_few
from cellmri.base.tables import numbers, read_table
from cellmri.base.workers import map_tasks
from cellmri.cells.io.ctc import centroids
from cellmri.cells.io.tables import blamed_on, places
from cellmri.cells.lineage import Flags, Floats, Ints, Lineage, Voxel, as_zyx, checked_voxel, rows_by_frame
from cellmri.cells.movies import WHOLE, Movie


# %%
#| export
@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Possible cells: `frames`, `positions` (z, y, x in µm) and `scores`, on any scale where higher is surer."""

    frames: Ints
    positions: Floats
    scores: Floats
    voxel_um: Voxel | None = None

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
        return replace(self, frames=self.frames[rows], positions=self.positions[rows], scores=self.scores[rows])

    def __repr__(self) -> str:
        return f"Detections({len(self):,} in {len(np.unique(self.frames))} frames)"


# %% [markdown]
# Scores may be on any scale, and may be left out. A table from another tool is usually in voxels, so `voxel` turns it into micrometres on the way in, and
# is remembered for the formats that store voxels.


# %%
#| export
def read_detections(path: str | Path, voxel: Sequence[float] | None = None) -> Detections:
    """A table `t,z,y,x` with an optional `score` (and no `z` in 2D), in µm unless `voxel` is given."""
    table, size = (
        read_table(path, ["t", "y", "x"], ["z", "score", "unit"]),
        None if voxel is None else checked_voxel(voxel),
    )
    scores = numbers(table, "score") if "score" in table and (table["score"] != "").any() else None
    return replace(Detections.from_arrays(*places(table, size), scores), voxel_um=size)


# %% [markdown]
# Rows keep the order in which they came, because a node's id in the lineage is its row here. So work that goes frame by frame looks its rows up.
# The example is a 2D table in pixels, out of order and with empty frames between its rows.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
file = Path(scratch.name) / "dish.detections.csv"
file.write_text("T,Y,X\n3,10,20\n0,11,20\n")
found = read_detections(file, voxel=(1, 0.5, 0.5))
assert found.positions.tolist() == [[0, 5, 10], [0, 5.5, 10]] and list(rows_by_frame(found.frames)) == [0, 3]
found

# %% [markdown]
# ## Your own segmentation as detections
#
# Whoever has tuned a segmenter for their microscope should not have to give it up. A movie of label images, in any format that
# [`open_movie`](04_movies.ipynb) reads, gives one detection for each label in each frame. Labels need not agree between frames.

# %% [markdown]
# A thresholded image has one value for all its cells. In such a frame, each connected piece is a cell.


# %%
#| exporti
def _frame_table(movie: Movie, t: int) -> pd.DataFrame:
    labels = movie.read(t, WHOLE)  # As stored: a float would merge large labels.
    with blamed_on(f"{movie.name}, frame {t}"):
        names, centres = centroids(labels)
    if len(names) == 1:
        pieces, centres = centroids(ndimage.label(labels, np.ones((3, 3, 3)))[0])
        names = names.repeat(len(pieces))
    z, y, x = (centres * movie.voxel_um).T
    return pd.DataFrame({"t": t, "z": z, "y": y, "x": x, "label": names})


def label_table(movie: Movie) -> pd.DataFrame:
    """`t`, `z`, `y`, `x` in µm and `label`, in order of frame and label."""
    return pd.concat(map_tasks(lambda t: _frame_table(movie, t), range(len(movie)), "Labels"), ignore_index=True)


def table_detections(table: pd.DataFrame, movie: Movie) -> Detections:
    return replace(Detections.from_arrays(table["t"], table[["z", "y", "x"]]), voxel_um=movie.voxel_um)


def with_labels(lineage: Lineage, table: pd.DataFrame) -> Lineage:
    """Give each node the label that it came from, or 0 if it was interpolated."""
    labels = table["label"].reindex(lineage.ids, fill_value=0).to_numpy()
    return replace(lineage, node_data={**lineage.node_data, "label": labels})


# %%
#| export
def detect_labels(movie: Movie) -> Detections:
    """The centre of each label in a movie of label images, in order of frame and label."""
    return table_detections(label_table(movie), movie)


# %%
masks = np.zeros((3, 20, 20), dtype=np.uint32)
masks[0, 2:5, 2:5], masks[0, 10:15, 10:15] = 2**24, 2**24 + 1
masks[1, 2:5, 4:7], masks[1, 10:15, 12:17] = 255, 255

movie = Movie.from_array(masks, voxel=(0.5, 0.5))
assert detect_labels(movie).positions[:, 2].tolist() == [1.5, 6, 2.5, 7]
label_table(movie)
