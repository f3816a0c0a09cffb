# %% [markdown]
# # Outlines for tracked nuclei
#
# `track` finds centres, and measurements need outlines. Once the centres are known, a seeded watershed gives each nucleus its share of the image. It then
# keeps the part of its share that is at least half as bright as its centre, above the background: the full width at half maximum. That suits a dim
# nucleus and a bright one alike.

# %%
#| default_exp cells.nuclei.watershed

# %%
#| exporti
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from cellmri.cells.io.labels import Labels, pieces_of
from cellmri.cells.lineage import Floats, Lineage, detected_nodes, rows_by_frame
from cellmri.cells.movies import Image, Movie, Region, in_image

# %% [markdown]
# Lengths come from the spacing of the cells. The background is the median of the image, and nuclei are dark if their centres lie below it. No outline
# reaches farther than one spacing from its centre, or two along z, where nuclei are smeared. So a faint cell cannot take the haze around it.


# %%
#| exporti
def _outlined(image: Image, places: Floats, voxel: Floats) -> Labels:
    from skimage.segmentation import watershed

    centres = tuple(np.rint(places / voxel).astype(np.int64).clip(0, np.array(image.shape) - 1).T)
    spacing = np.median(KDTree(places).query(places, k=2)[0][:, 1]) if len(places) > 1 else 40 * voxel[2]
    smooth = ndimage.gaussian_filter(image, np.minimum(spacing / 15 / voxel, 2) * (np.array(image.shape) > 1))
    smooth -= np.median(smooth)
    smooth *= -1 if np.median(smooth[centres]) < 0 else 1
    seeds = np.zeros(image.shape, dtype=np.int32)
    seeds[centres] = np.arange(1, len(places) + 1)
    near = ndimage.distance_transform_edt(seeds == 0, voxel / (2, 1, 1)) <= spacing
    shares = watershed(-smooth, seeds, mask=near)  # type: ignore[no-untyped-call]
    shares[(smooth < np.append(np.inf, smooth[centres])[shares] / 2) & (seeds == 0)] = 0
    pieces = pieces_of(shares)
    return np.asarray(shares * np.isin(pieces, pieces[centres]))


def grown_masks(lineage: Lineage, movie: Movie) -> Movie:
    """Label images with an outline around each detected node. A frame is segmented when it is read."""
    nodes = in_image(lineage.keep_nodes(detected_nodes(lineage)), movie)
    by_frame = rows_by_frame(nodes.frames)

    def read(t: int, region: Region) -> Labels:
        if t not in by_frame:
            return np.zeros(movie.shape[1:], dtype=np.int32)[region]
        return _outlined(movie.frame(t), nodes.positions[by_frame[t]], np.array(movie.voxel_um))[region]

    return replace(movie, read=read)


# %% [markdown]
# A bright disc and a dim one come out at their true size. Below them is the **real** fly (Amat et al. 2014), outlined from its strong peaks, from above
# and from the side.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.movies import open_movie
from cellmri.cells.nuclei.scale_space import STEP, find_blobs

discs = [np.hypot(*(np.indices((60, 90)) - np.reshape([30, x], (2, 1, 1)))) < 9 for x in (25, 65)]
movie, t = open_movie((100.0 * discs[0] + 10 * discs[1])[None], pixels=True), 0
lineage = Lineage.from_ids([0, 1], [0, 0], [(30, 25), (30, 65)], [])
assert np.allclose(np.bincount(grown_masks(lineage, movie).stored(0).ravel())[1:], discs[0].sum(), rtol=0.06)

if fly := find_dataset("drosophila"):
    movie, t = open_movie(fly / "frames", (2.03, 0.406, 0.406)), 10
    pitch = np.array(movie.voxel_um) / (2.3, 1, 1)
    peaks = find_blobs(movie.frame(t), pitch, 1.1 * STEP ** np.arange(3), np.ones(3, int), 0, 0)
    places = peaks.places[peaks.responses > peaks.responses.max() / 3] * (2.3, 1, 1)
    lineage = Lineage.from_ids(range(len(places)), [t] * len(places), places, [])
labels, image = grown_masks(lineage, movie).stored(t), movie.frame(t)
z, y = ((labels > 0).sum(axis=axes).argmax() for axes in ((1, 2), (0, 2)))
with figure(1, 2, (9, 3.4)) as (drawn, panels):
    for axes, cut, name, aspect in zip(panels, (np.s_[z], np.s_[:, y]), "yz", (1, 5), strict=True):
        axes.imshow(image[cut], cmap="gray", aspect=aspect)
        colours = np.ma.masked_array(labels[cut] * 7 % 20, labels[cut] == 0)
        axes.imshow(colours, cmap="tab20", interpolation="nearest", alpha=0.35, aspect=aspect)
        axes.set(xlabel="x (voxels)", ylabel=f"{name} (voxels)")
drawn
