# %% [markdown]
# # Cells, and everything else
#
# Linking cannot remove a false blob that stays where it is: a ripple in the haze or a speck of dirt makes a better track than any cell. And a
# threshold on brightness would remove the dim, deep nuclei with them. So we ask the movie what its surest nuclei are like, and hold each blob against those.

# %%
#| default_exp cells.nuclei.background

# %%
#| exporti
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellmri.cells.lineage import Flags, Floats, Ints
from cellmri.cells.nuclei.typical import Nucleus

# %% [markdown]
# ## Four ways to look wrong
#
# | A blob is | if, against the sure nuclei, it has |
# |---|---|
# | hazy | a weak response **and** a low Weber contrast, which is the share of its light that is not background |
# | glaring | a response many times as strong |
# | small | a narrow outline |
# | ragged | an outline far from an ellipse |
#
# Depth dims a nucleus and its background alike, so it keeps its Weber contrast. Haze is a small ripple on a great deal of light, and does not. Each
# shortfall is counted in the sure nuclei's own standard deviations, so a movie whose nuclei vary is judged leniently.


# %%
#| exporti
def _shortfall(values: "pd.Series[float]", sure: Flags, least_spread: float) -> Floats:
    logs = np.log(values.to_numpy().clip(1e-9))
    low, middle, high = np.quantile(logs[sure], [0.16, 0.5, 0.84])
    return np.asarray((middle - logs) / max((high - low) / 2, least_spread))


def sure_nuclei(blobs: pd.DataFrame, nucleus: Nucleus) -> Flags:
    """The strong blobs of about the typical width; or all, if there are none such."""
    sure = (blobs["response"] > nucleus.response / 2) & (blobs["width"] > 0.6 * nucleus.diameter_um)
    return np.asarray(sure | (not sure.any()))


def weber_contrast(blobs: pd.DataFrame, nucleus: Nucleus) -> "pd.Series[float]":
    return (blobs["light"] - blobs["background"]) / (blobs["light"] - nucleus.dark).clip(lower=1e-9)


def shortfalls(blobs: pd.DataFrame, nucleus: Nucleus, sure: Flags) -> pd.DataFrame:
    weber = weber_contrast(blobs, nucleus)
    hazy = np.minimum(_shortfall(blobs["response"], sure, 0.35), _shortfall(weber, sure, 0.15))
    small, ragged = _shortfall(blobs["width"], sure, 0.15), _shortfall(1 / (blobs["raggedness"] + 0.05), sure, 0.7)
    glaring = -_shortfall(blobs["response"], sure, 0.35) - 3  # Mitotic nuclei are bright too.
    return pd.DataFrame({"hazy": hazy, "glaring": glaring, "small": small, "ragged": ragged})


# %% [markdown]
# ## Evidence over time
#
# In one frame, a newborn daughter is as small as a speck. But she grows, and the speck never does. So blobs that are each other's nearest in consecutive
# frames, and overlap, form a *tracklet*, which is judged as a whole.
#
# A tracklet may also stand still on the slide for many frames. That counts against it as far as it is rare among the sure nuclei: much in a migrating sheet,
# and not at all in a resting one. The same goes for lying in the first or last plane, where the filter sees only half of a blob and makes the most of it.


# %%
#| exporti
def tracklets(frames: Ints, places: Floats, reach: float) -> Ints:
    """A number for each blob, shared along its tracklet."""
    points = np.column_stack([2 * reach * frames, places])
    tree, step, rows = KDTree(points), np.array([2 * reach, 0, 0, 0]), np.arange(len(points))
    ahead, behind = (tree.query(points + sign * step, distance_upper_bound=reach)[1] for sign in (1, -1))
    sources = rows[np.append(behind, -1)[ahead] == rows]
    links = coo_array((np.ones(len(sources)), (sources, ahead[sources])), shape=(len(rows), len(rows)))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.int64)


def _standing(frames: Ints, places: Floats, reach: float) -> Flags:
    """Whether a blob lies within `reach` of the same place in at least four of the eight frames around."""
    points = np.column_stack([2 * reach * frames, places])
    tree, step = KDTree(points), np.array([2 * reach, 0, 0, 0])
    found = [tree.query(points + lag * step, distance_upper_bound=reach)[0] for lag in range(-4, 5) if lag]
    return np.asarray(np.isfinite(found).sum(axis=0) >= 4)


# %% [markdown]
# Shortfalls become log odds through a Student's $t$, whose heavy tail forgives one odd measure. The frames of a tracklet are far from independent, so $n$
# of them count as $\sqrt n$, and never as more than three.


# %%
#| exporti
def cell_log_odds(blobs: pd.DataFrame, nucleus: Nucleus) -> tuple[Floats, Floats]:
    """That each row of `outlined`, with its frame `t`, is a nucleus: by itself, and with its whole tracklet."""
    frames, places = blobs["t"].to_numpy(), blobs[list("zyx")].to_numpy() / (nucleus.elongation, 1, 1)
    sure = sure_nuclei(blobs, nucleus)
    own = 3 - 2.5 * np.log1p(np.square(shortfalls(blobs, nucleus, sure).to_numpy().clip(0)) / 4).sum(axis=1)
    standing = _standing(frames, places, nucleus.diameter_um / 6)
    own += standing * max(np.log(standing[sure].mean() + 1e-9), -3)
    outermost = (
        np.minimum(places[:, 0] - places[:, 0].min(), places[:, 0].max() - places[:, 0]) < nucleus.diameter_um / 4
    )
    own += outermost * max(np.log(min(outermost[sure].mean() / outermost.mean(), 1) + 1e-9), -3)
    tracklet = tracklets(frames, places, nucleus.diameter_um / 2)
    lengths = np.bincount(tracklet)
    return own, (np.bincount(tracklet, own) / lengths * np.sqrt(lengths).clip(max=3))[tracklet]


# %% [markdown]
# The fly's blobs fall into two crowds, with little between. The lower one is the yolk.

# %%
from dataclasses import replace

from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly
from cellmri.cells.nuclei.outlines import outlined
from cellmri.cells.nuclei.scale_space import STEP, find_blobs
from cellmri.cells.nuclei.typical import dark_level, measure_nucleus

movie = example_fly()
image, voxel = movie.frame(15), np.array(movie.voxel_um)
nucleus = measure_nucleus([image], voxel)
nucleus = replace(nucleus, dark=dark_level([image], voxel, nucleus))
squeeze, width, tables = np.array([nucleus.elongation, 1, 1]), nucleus.diameter_um, []
scales, floors = width / 2**1.5 * STEP ** np.arange(-2, 2), (4.5 * nucleus.noise, 0.05 * nucleus.response)
for t in range(13, 18):
    peaks = find_blobs(pixels := movie.frame(t), voxel / squeeze, scales, np.ones(3, int), *floors, strict=False)
    tables.append(outlined(pixels, voxel / squeeze, peaks.places, peaks.responses, width).assign(t=t))
blobs = pd.concat(tables).assign(z=lambda table: table["z"] * nucleus.elongation)
pooled = cell_log_odds(blobs, nucleus)[1]
assert np.mean(pooled[blobs["response"] > 0.8 * nucleus.response] > 0) > 0.8

with figure(size=(6, 3.4)) as (drawn, axes):
    dots = axes.scatter(
        blobs["response"] / nucleus.response,
        weber_contrast(blobs, nucleus),
        8,
        pooled,
        cmap="coolwarm",
        vmin=-9,
        vmax=9,
    )
    axes.set(xlabel="response, over the typical one", ylabel="Weber contrast", xscale="log")
    drawn.colorbar(dots, label="log odds of being a nucleus")
drawn
