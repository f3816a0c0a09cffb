# %% [markdown]
# # Numbers for a paper
#
# Counts, cell cycles and speeds all come from cutting a lineage at its divisions into *tracks*, one for each cell's life. The trap is the
# track that the movie cuts short: it looks like a short cycle and is not one. A cycle is *complete* only if we saw both the division that
# began it and the one that ended it. Even those lean short, since a long cycle is less likely to fit in the movie.

# %%
#| default_exp cells.measures.tables

# %%
#| exporti
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError
from cellmri.base.workers import map_tasks
from cellmri.cells.lineage import (
    Flags,
    Ints,
    Lineage,
    detected_nodes,
    rows_by_frame,
    tracks_of,
)
from cellmri.cells.masks import labels_under
from cellmri.cells.metric import audit
from cellmri.cells.movies import Movie

if TYPE_CHECKING:
    pass


# %%
#| exporti
def _within_tracks(lineage: Lineage) -> Flags:
    return np.asarray(
        (lineage.child_counts[lineage.edges[:, 0]] == 1) & (lineage.parent_counts[lineage.edges[:, 1]] == 1)
    )


def _track_numbers(lineage: Lineage) -> Ints:
    """From 1, as in the masks that `link` writes."""
    return tracks_of(lineage)[0]


# %% [markdown]
# ## Speeds
#
# A step into or out of an interpolated node was not measured, and the step from mother to daughter is not migration, so neither counts
# toward a speed. Stage drift would, so speed is also given *in the tissue*: less the median step of its frame.


# %%
#| exporti
def step_table(lineage: Lineage, minutes: float) -> pd.DataFrame:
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


# %% [markdown]
# ## Cycles, and which to believe
#
# Two false divisions on one track make a short cycle out of nothing, so a tracker's errors do not average out. A cycle's `confidence` is that of its
# weakest link, counting both daughters at either end. It is `doubtful` if that is under a half, or if it lasts under three frames, which is what a cell
# segmented in two for a moment looks like. Doubtful cycles stay in the table and out of the summary.
#
# Cells are named by descent: the daughters of cell `7` are `7.1` and `7.2`. A founder's generation is 0.

# %%
#| exporti
_SURE, _FEWEST_FRAMES = 0.5, 3


def _confidences(lineage: Lineage, track: Ints) -> pd.Series:
    sure = pd.Series(lineage.edge_data.get("confidence", np.ones(len(lineage.edges)))).fillna(1.0)
    weakest = sure.groupby(lineage.edges[:, 0]).transform("min")  # A division is as sure as its less sure daughter.
    return pd.concat([weakest, weakest]).groupby(track[lineage.edges.T.ravel()]).min()


def _descent(table: pd.DataFrame) -> tuple[list[str], list[int]]:
    ordinal = table.groupby("mother").cumcount() + 1
    names: dict[int, str] = {}
    for row in table.assign(ordinal=ordinal).sort_values("first_t", kind="stable").itertuples():
        names[row.track] = f"{names[row.mother]}.{row.ordinal}" if row.mother > 0 else str(row.track)
    return [names[track] for track in table["track"]], [names[track].count(".") for track in table["track"]]


def track_table(lineage: Lineage, minutes: float, steps: pd.DataFrame) -> pd.DataFrame:
    track = _track_numbers(lineage)
    by_track = pd.Series(lineage.frames).groupby(track)
    first, last = by_track.idxmin().to_numpy(dtype=np.int64), by_track.idxmax().to_numpy(dtype=np.int64)
    mothers = lineage.parents[first]
    born, divides = (mothers >= 0) & (lineage.child_counts[mothers] > 1), lineage.child_counts[last] > 1
    table = pd.DataFrame(
        {"track": track[first], "mother": np.where(born, track[mothers], -1), "first_id": lineage.ids[first]}
    )
    table["first_t"], table["last_t"] = lineage.frames[first], lineage.frames[last]
    table["observed_min"] = (table["last_t"] - table["first_t"]) * minutes
    table["complete"] = born & divides
    table["cycle_min"] = np.where(born & divides, (lineage.frames[last] - lineage.frames[mothers]) * minutes, np.nan)
    table["incomplete_because"] = np.select(
        [~born & ~divides, ~born, ~divides], ["no birth or division seen", "no birth seen", "no division seen"], ""
    )
    table["confidence"] = _confidences(lineage, track).reindex(table["track"]).to_numpy()
    brief = table["cycle_min"] < (_FEWEST_FRAMES - 0.5) * minutes
    table["doubtful"] = table["complete"] & (brief | (table["confidence"] < _SURE))
    table["name"], table["generation"] = _descent(table)
    return table.join(steps.groupby("track")[["speed_um_per_min", "speed_in_tissue_um_per_min"]].mean(), on="track")


# %% [markdown]
# ## Size, shape and intensity
#
# With masks, each cell is measured in each frame by scikit-image's `regionprops`, in physical units. Without them we use what `link` left in the lineage.
# A cell that was only interpolated has no measures.


# %%
#| exporti
def region_table(lineage: Lineage, masks: Movie, channels: Sequence[Movie]) -> pd.DataFrame:
    """A row for each node. The lineage is measured from the first voxel."""
    from skimage.measure import regionprops_table

    names = {"area": "size", "axis_major_length": "length", "equivalent_diameter_area": "diameter"}
    names |= (
        {"axis_minor_length": "width", "eccentricity": "eccentricity", "solidity": "solidity"}
        if masks.ndim == 2
        else {}
    )
    by_frame, shape = rows_by_frame(lineage.frames), masks.shape[-masks.ndim :]
    if lineage.frames.max() >= len(masks):
        raise InputError(f"The lineage reaches frame {lineage.frames.max()}, but {masks.name} has {len(masks)} frames.")

    def measured(t: int) -> pd.DataFrame:
        labels = masks.stored(t)
        own = labels_under(lineage, by_frame[t], labels, masks)
        wanted = pd.Index(np.unique(own[own > 0]))
        image = np.stack([channel.frame(t).reshape(shape) for channel in channels], axis=-1) if channels else None
        numbered = wanted.get_indexer(labels.ravel()).reshape(shape) + 1
        asked = [*names, *["intensity_mean"] * bool(channels)]
        table = pd.DataFrame(regionprops_table(numbered, image, asked, spacing=masks.voxel_um[-masks.ndim :]), wanted)  # type: ignore[no-untyped-call]
        return table.reindex(own).set_axis(by_frame[t])

    names_of_channels = {
        f"intensity_mean-{at}": f"intensity_{at}" if len(channels) > 1 else "intensity" for at in range(len(channels))
    }
    return pd.concat(map_tasks(measured, by_frame, "Measuring")).sort_index().rename(columns=names | names_of_channels)


def node_table(lineage: Lineage, minutes: float, tracks: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """Every node, with its time from the two divisions that bound its track. A division lies between two frames."""
    table = lineage.to_frame()[["id", *"tzyx"]].assign(time_min=lineage.frames * minutes, track=_track_numbers(lineage))
    own = tracks.set_index("track").loc[table["track"]].reset_index()
    table[["name", "generation"]] = own[["name", "generation"]]
    table["since_birth_min"] = ((table["t"] - own["first_t"] + 0.5) * minutes).where(own["mother"] > 0)
    table["until_division_min"] = ((own["last_t"] - table["t"] + 0.5) * minutes).where(
        own["track"].isin(tracks["mother"])
    )
    kept = {
        name: values
        for name, values in lineage.node_data.items()
        if name.startswith(("size", "elongation", "intensity"))
    }
    return table.assign(**kept | dict(regions.items()))


# %% [markdown]
# ## Whole tracks without an error
#
# An edge Jaccard of 0.99 can leave a third of hundred-frame tracks broken somewhere. For a claim about cycles, the honest figure is the
# share of annotated tracks that were reproduced whole: every cell found, every link (the one from the mother included) found, and no link
# that truth contradicts.


# %%
#| exporti
def reproduced_tracks(pred: Lineage, truth: Lineage, reach_um: float) -> tuple[int, int]:
    found = audit(pred, truth, reach_um)
    truth, ends = found.truth, found.match[found.pred.edges]
    spoilt = ~np.isin(np.arange(len(truth)), found.match)
    spoilt[np.setdiff1d(truth.edges[:, 1], ends[found.true_edges, 1])] = True
    for end, annotated in ((0, truth.child_counts), (1, truth.parent_counts)):
        touched = ends[found.false_edges & (ends[:, end] >= 0), end]
        spoilt[touched[annotated[touched] > 0]] = True
    tracks = pd.Series(spoilt).groupby(_track_numbers(truth)).any()
    return int((~tracks).sum()), len(tracks)


# %% [markdown]
# The tracks of the **real** worm (Cao et al. 2019), at 90 seconds a frame. The movie cuts most of them short, and those say nothing of the cycle.

# %%
from cellmri.cells.examples import example_truth

worm = example_truth()
tracks = track_table(worm, 1.5, step_table(worm, 1.5))
assert tracks["cycle_min"].notna().equals(tracks["complete"]) and reproduced_tracks(worm, worm, 1) == (len(tracks),) * 2
tracks.groupby("incomplete_because")["observed_min"].agg(["count", "median"]).rename({"": "complete"})
