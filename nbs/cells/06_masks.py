# %% [markdown]
# # Masks in, masks out
#
# Whoever brings masks wants them back: the same outlines, with each cell keeping one number through time, and a table of what was measured on them. A
# node remembers the `label` that it came from, so painting a frame is a table look-up, and a movie of any size is written a frame at a time.

# %%
#| default_exp cells.masks

# %%
#| exporti
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic
from cellmri.base.workers import progress
from cellmri.cells.detections import Detections, cell_labels
from cellmri.cells.formats import output_format, read_lineages, write_lineages
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.io.ctc import track_lines, write_layout
from cellmri.cells.io.images import write_ome_zarr
from cellmri.cells.io.labels import Labels
from cellmri.cells.lineage import Ints, Lineage, rows_by_frame, tracks_of
from cellmri.cells.movies import WHOLE, Movie, Region, Unstated, in_image, in_world, movie_paths, open_movie

# %% [markdown]
# ## Masks and their movie
#
# A segmenter seldom copies the calibration or the axes of its input into its output. So masks that lack them take the movie's. The two must have one
# shape, since every voxel of a mask stands for a voxel of the image.


# %%
#| exporti
def open_channels(
    movie: Any, voxel: Sequence[float] | None = None, channel: int | None = None, **options: Any
) -> list[Movie]:
    """The chosen channel of a movie, or all of them."""
    first = open_movie(movie, voxel, channel or 0, **options)
    others = range(1, first.channels) if channel is None and not isinstance(movie, Movie) else ()
    return [first, *(open_movie(movie, voxel, other, **options) for other in others)]


def open_masks(
    masks: Any, movie: Any = None, voxel: Sequence[float] | None = None, channel: int | None = None, **options: Any
) -> tuple[Movie, list[Movie]]:
    """Label images, and the channels of the movie that they outline. With a movie, `channel` and the options of `open_movie` are about it."""
    if movie is None:
        return open_movie(masks, voxel, channel, **options), []
    try:
        channels = open_channels(movie, voxel, channel, **options)
    except Unstated:  # Then the masks may be the ones to say.
        own = open_movie(masks, voxel, **options)
        axes = options.get("axes") or ("tyx" if own.ndim == 2 else "tzyx")
        channels = _fitting(movie, own.voxel_um, channel, options | {"pixels": False}, axes)
        channels = [replace(one, unit=own.unit, interval_s=one.interval_s or own.interval_s) for one in channels]
    image = channels[0]
    [own] = _fitting(masks, image.voxel_um, 0, {}, "tyx" if image.ndim == 2 else "tzyx")
    if own.shape != image.shape or own.channels > 1:
        raise InputError(
            f"The masks {own.name} have the shape {own.shape} (t, z, y, x) in {own.channels} channel(s), and the movie {image.name} {image.shape}. "
            "Give one label image of the same size for each of its frames."
        )
    return replace(
        own, origin_um=image.origin_um, unit=image.unit, interval_s=image.interval_s or own.interval_s
    ), channels


def _fitting(
    source: Any, voxel: Sequence[float], channel: int | None, options: dict[str, Any], axes: str
) -> list[Movie]:
    """As the file describes itself, or else with its partner's axes."""
    try:
        return open_channels(source, voxel, channel, **options)
    except Unstated:
        return open_channels(source, voxel, channel, **options | {"axes": axes})


# %% [markdown]
# To be looked at, a lineage needs only one channel, and may itself know the voxel that its movie does not state.


# %%
#| exporti
def open_images(
    lineage: Lineage | None, movie: Any, masks: Any, voxel: Sequence[float] | None = None, **options: Any
) -> tuple[Movie | None, Movie | None]:
    """The movie and the numbered masks of a lineage, as far as they are given."""

    def opened(voxel: Sequence[float] | None) -> tuple[Movie | None, Movie | None]:
        if masks is None:
            return None if movie is None else open_movie(movie, voxel, **options), None
        outlines, channels = open_masks(masks, movie, voxel, **options)
        return next(iter(channels), None), cell_labels(outlines)

    if lineage is not None and lineage.unit == "pixel" and voxel is None:
        options["pixels"] = True
    try:
        return opened(voxel)
    except Unstated:
        if voxel or lineage is None or lineage.voxel_um is None or lineage.unit == "pixel":
            raise
        return opened(lineage.voxel_um)


# %% [markdown]
# ## The table
#
# A *track* is one cell from its birth to its division, and is numbered from 1. A node that was filled in across a missed frame belongs to its track, but
# has the label 0 and no measurements.


# %%
#| exporti
def with_measurements(lineage: Lineage, detections: Detections) -> Lineage:
    """A lineage of masks with `track`, `label` and the measures of each, in the masks' world coordinates."""
    measured = pd.DataFrame(detections.features).drop(columns="mask_frame").reindex(lineage.ids)
    columns = {"track": tracks_of(lineage)[0], "label": measured.pop("label").fillna(0).to_numpy(np.int64)}
    columns |= {name: values.to_numpy(float) for name, values in measured.items()}
    lineage = replace(
        lineage,
        node_data={**columns, **{name: values for name, values in lineage.node_data.items() if name not in columns}},
    )
    return in_world(lineage, detections.outlines) if detections.outlines else lineage


# %% [markdown]
# ## Painting
#
# Masks that are in no track are left out. Nodes from another tracker, which know no label, take the mask that they lie in.


# %%
#| exporti
def labels_under(lineage: Lineage, rows: Ints, labels: Labels, masks: Movie) -> Ints:
    """The label of each of some nodes of one frame, or 0. The lineage is measured from the first voxel."""
    places = np.rint(lineage.positions[rows] / masks.voxel_um).astype(np.int64).clip(0, np.array(labels.shape) - 1)
    under = labels[tuple(places.T)].astype(np.int64)
    if "label" not in lineage.node_data:
        return np.asarray(under)
    own = np.asarray(lineage.node_data["label"][rows], dtype=np.int64)
    if len(absent := np.setdiff1d(own[own > 0], pd.unique(labels.ravel()))):
        raise InputError(
            f"{masks.name} has no label {first_few(absent)} in frame {lineage.frames[rows[0]]}. Give the masks that were linked."
        )
    return own


# %%
#| exporti
def tracked_masks(lineage: Lineage, masks: Any, tracks: Ints | None = None) -> Movie:
    """The masks as a movie in which each voxel holds its cell's `track`. Frames are painted when they are read."""
    given = open_movie(masks, lineage.voxel_um) if not isinstance(masks, Movie) else masks
    cells, lineage = cell_labels(given), in_image(lineage, given)
    numbers, by_frame = tracks_of(lineage)[0] if tracks is None else tracks, rows_by_frame(lineage.frames)
    dtype = np.uint16 if numbers.max(initial=0) < 2**16 else np.uint32

    def read(t: int, region: Region) -> Labels:
        labels, rows = cells.stored(t), by_frame.get(t, numbers[:0])
        track = pd.Series(numbers[rows], labels_under(lineage, rows, labels, cells))
        track = track[(track.index > 0) & ~track.index.duplicated()]
        shown = labels[region]
        return np.reshape(
            np.append(track.to_numpy(), 0).astype(dtype)[track.index.get_indexer(shown.ravel())], shown.shape
        )

    return replace(cells, read=read)


# %% [markdown]
# ## Writing
#
# The file states its axes, voxel and pace. A TIFF is an OME-TIFF, which unlike ImageJ's own kind can hold numbers past 65,535, and which Fiji and napari
# both open.


# %%
#| exporti
def check_masks_name(path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".tif", ".tiff", ".zarr"):
        raise InputError(f"{path}: the name for masks must end in .tif or .zarr.")


def write_label_tiff(movie: Movie, path: Path) -> None:
    import tifffile

    shape, axes = (movie.shape, "TZYX") if movie.ndim == 3 else ((len(movie), *movie.shape[2:]), "TYX")
    about: dict[str, Any] = {"axes": axes} | ({"TimeIncrement": movie.interval_s} if movie.interval_s else {})
    if movie.unit != "pixel":
        about |= {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", movie.voxel_um, strict=True) if axis in axes}
    planes = (plane for t in progress(range(len(movie)), "Masks") for plane in movie.stored(t))
    path.parent.mkdir(parents=True, exist_ok=True)
    dtype = movie.stored(0).dtype
    large = np.prod(shape, dtype=float) * dtype.itemsize > 2**31
    tifffile.imwrite(
        path,
        planes,
        shape=shape,
        dtype=dtype,
        ome=True,
        bigtiff=large,
        photometric="minisblack",
        compression="zlib",
        metadata=about,
    )


# %%
#| export
def write_masks(lineage: Lineage, masks: Any, path: str | Path) -> None:
    """Write `tracked_masks` as an OME-TIFF (.tif) or OME-Zarr (.zarr)."""
    check_masks_name(path)
    movie = tracked_masks(lineage, masks)
    dtype = movie.stored(0, WHOLE).dtype
    with atomic(path) as draft:
        if draft.suffix.lower() == ".zarr":
            calibration = None if movie.unit == "pixel" else movie.voxel_um
            write_ome_zarr(draft, movie.stored, movie.shape, calibration, dtype, movie.origin_um, movie.interval_s)
        else:
            write_label_tiff(movie, draft)


# %% [markdown]
# The Cell Tracking Challenge's layout has no place for a cell without a mask. It ends the track at a missed frame, and starts another whose parent is the
# first. So nodes without a mask are passed over, and their children are joined to the nearest ancestor that has one.


# %%
#| exporti
def write_outlined_challenge(lineage: Lineage, masks: Movie, folder: Path) -> None:
    """The challenge's layout, with the user's own outlines."""
    cells, lineage, labels = cell_labels(masks), in_image(lineage, masks), np.zeros(len(lineage), dtype=np.int64)
    above = np.full(len(lineage) + 1, -1)  # The extra entry is for the row -1.
    for t, rows in rows_by_frame(lineage.frames).items():
        own = labels_under(lineage, rows, cells.stored(t), cells)
        labels[rows] = np.where(pd.Index(own).duplicated(), 0, own)
        above[rows] = np.where(labels[rows] > 0, rows, above[lineage.parents[rows]])
    edges = np.column_stack([above[lineage.edges[:, 0]], lineage.edges[:, 1]])
    joined = replace(lineage, edges=edges[edges[:, 0] >= 0], node_data={"label": labels}, edge_data={}).keep_nodes(
        labels > 0
    )
    tracks, lines = track_lines(joined)
    voxel = None if masks.unit == "pixel" else masks.voxel_um
    write_layout(folder, lines, len(masks), tracked_masks(joined, cells, tracks).stored, voxel)


# %% [markdown]
# ## Converting
#
# Some formats count voxels, and some need the size of the images. A lineage may know neither, so its movie or masks lend them. One lineage and one movie
# belong together whatever they are called; several are paired by name.


# %%
#| exporti
def convert(
    source: Path,
    out: Path,
    format: str | None = None,
    *,
    movie: Path | None = None,
    masks: Path | None = None,
    masks_out: Path | None = None,
    voxel: Sequence[float] | None = None,
    tag: str | None = None,
    **options: Any,
) -> dict[str, Lineage]:
    videos = {
        name: with_tag(lineage, tag) if tag else lineage for name, lineage in read_lineages(source, voxel).items()
    }
    if (masks and len(videos) > 1) or (masks_out and not masks):
        raise InputError("--masks-out needs --masks, and those belong to one lineage.")
    paths, outlines, movies = movie_paths(movie) if movie else {}, None, {}
    if len(videos) == 1 and len(paths) < 2:
        paths = dict.fromkeys(videos, movie) if movie else {}
    if movie and (absent := [name for name in videos if name not in paths]):
        raise InputError(f"{movie} has no movie called {first_few(absent)}. Its movies are {first_few(paths)}.")
    for name, lineage in videos.items():
        image, outlines = open_images(
            lineage, paths.get(name), masks, voxel, **options | {"channel": options.get("channel") or 0}
        )
        if grid := image or outlines:
            videos[name], movies[name] = replace(in_world(in_image(lineage, grid), grid), voxel_um=grid.voxel_um), grid
    if outlines and masks_out:
        write_masks(next(iter(videos.values())), outlines, masks_out)
    if outlines and output_format(out, 1, format)[0] == "ctc":
        write_outlined_challenge(next(iter(videos.values())), outlines, out)
    else:
        write_lineages(videos, out, format, shapes={name: one.shape for name, one in movies.items()}, images=paths)
    return videos


# %% [markdown]
# In the **real** masks of mouse skin (Yamamoto et al. 2022), the labels of one frame have nothing to do with those of the next. Painted by its authors'
# tracks, a cell keeps its colour until it divides.

# %%
from tempfile import TemporaryDirectory

import tifffile

from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import sketch

if skin := find_dataset("epidermis"):
    masks, lineage = open_movie(skin / "masks.tif"), read_lineage(skin / "truth.csv")
else:
    masks, lineage = open_movie(np.repeat([[[1, 2, 0]], [[3, 1, 0]], [[2, 3, 0]]], 9, 2), (1, 1)), sketch("0:4 1:4 2:4")
with TemporaryDirectory() as folder:
    write_masks(lineage, masks, Path(folder, "tracked.tif"))
    painted = tifffile.imread(Path(folder, "tracked.tif"))
assert np.mean((painted[1] > 0) == (masks.stored(1)[0] > 0)) > 0.6

colours = np.random.default_rng(0).uniform(0.25, 1, (2**16, 3)) * (np.arange(2**16) > 0)[:, None]
with figure(2, 3, (7.5, 5.2), subplot_kw={"xticks": [], "yticks": []}) as (drawn, panels):
    for t in range(3):
        panels[0, t].imshow(colours[masks.stored(t)[0, -150:, :150]])
        panels[1, t].imshow(colours[painted[t, -150:, :150]])
        panels[0, t].set(title=f"frame {t}")
    panels[0, 0].set(ylabel="as segmented"), panels[1, 0].set(ylabel="by track")
drawn
