# %% [markdown]
# # An event in pictures
#
# Nobody can judge a link from its coordinates. It takes a few small pictures: the parent before and the cell after, with a frame to either side.
# Here we make such a strip for any event. The HTML gallery and the viewer both show it, and both read only the voxels that it holds.

# %%
#| default_exp cells.gallery

# %%
#| exporti
from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from html import escape
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import KDTree

from cellmri.cells.lineage import Floats, Ints, Lineage, rows_by_frame
from cellmri.cells.movies import Movie

CELL, PARENT, OTHER = "#ffb000", "#2ec4ff", "#ffffff"

# %% [markdown]
# ## Pixels
#
# A picture is one slice, or the brightest value along z. Masks are drawn as outlines over the image, or as grey patches where there is no image. A window
# that reaches past the border is padded, so that the event stays in the middle. One that is much larger than the screen is thinned.


# %%
#| exporti
def _window(movie: Movie, t: int, z: int | None, box: tuple[int, int, int, int]) -> NDArray[Any]:
    top, left, height, width = box
    (y0, y1), (x0, x1) = (
        np.clip([top, top + height], 0, movie.shape[2]),
        np.clip([left, left + width], 0, movie.shape[3]),
    )
    pixels = np.zeros((height, width))
    if y0 < y1 and x0 < x1:
        depths = [slice(at, at + 16) for at in range(0, movie.shape[1], 16)] if z is None else [slice(z, z + 1)]
        slabs = [movie.stored(t, (depth, slice(y0, y1), slice(x0, x1))).max(axis=0) for depth in depths]
        pixels[y0 - top : y1 - top, x0 - left : x1 - left] = np.nan_to_num(np.max(slabs, axis=0))
    step = -(-max(height, width) // 1200)
    return pixels[::step, ::step]


def picture(movie: Movie | None, masks: Movie | None, t: int, z: int | None, box: tuple[int, int, int, int]) -> str:
    """As a data address. `box` is top, left, height and width in voxels; with no `z`, all slices are projected."""
    labels = _window(masks, t, z, box) if masks and (z is not None or movie is None) else None
    if movie is not None:
        grey = _window(movie, t, z, box)
        low, high = np.quantile(grey[grey != 0] if grey.any() else grey, [0.01, 0.998])
        grey = (grey - low) / (high - low or 1)
    else:
        grey = np.zeros((1, 1)) if labels is None else (labels > 0) * (0.25 + 0.2 * (labels * 0.618 % 1))
    zoom = max(1, 300 // max(grey.shape))  # So that an outline is thinner than a voxel.
    colours = (255 * grey.clip(0, 1)).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)[..., None].repeat(3, 2)
    if labels is not None:
        labels = labels.repeat(zoom, 0).repeat(zoom, 1)
        rim = (np.diff(labels, axis=0, append=labels[-1:]) != 0) | (np.diff(labels, axis=1, append=labels[:, -1:]) != 0)
        colours[rim] = (70, 170, 110) if movie else (10, 10, 10)
    Image.fromarray(colours).save(encoded := BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"


# %% [markdown]
# ## The strip
#
# The window is a few cells wide, and stays in one place, so that what moves in the strip moved in the specimen. The parent and its past are ringed in
# blue, the cell and its future in orange, and a sister is dashed. Other cells near the slice are white dots. In 3D, each picture is the slice through its
# ringed cell.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Gallery:
    """Pictures of a `lineage`, which is measured from the first voxel of its `movie` and `masks`."""

    lineage: Lineage
    movie: Movie | None = None
    masks: Movie | None = None

    @cached_property
    def by_frame(self) -> dict[int, Ints]:
        return rows_by_frame(self.lineage.frames)

    def children(self, row: int) -> Ints:
        return np.asarray(self.lineage.edges[self.lineage.edges[:, 0] == row, 1])

    def spacing(self, row: int) -> float:
        """The distance to the cells around one."""
        places = self.lineage.positions[self.by_frame[int(self.lineage.frames[row])]]
        near = KDTree(places).query(self.lineage.positions[row], k=4)[0][1:]
        grid = self.movie or self.masks
        return (
            float(np.mean(near[np.isfinite(near)]))
            if len(places) > 1 and near[0]
            else 20 * grid.voxel_um[2]
            if grid
            else 20.0
        )

    def strip(self, cell: int, parent: int) -> str:
        """HTML for the link between two rows, or for a cell alone if `parent` is -1."""
        nodes, grid = self.lineage, self.movie or self.masks
        ends = [cell] if parent < 0 else [parent, cell]
        sisters = (
            []
            if parent < 0
            else [one for one in self.children(parent) if nodes.child_counts[parent] > 1 and one != cell]
        )
        rings = [(one, PARENT, False) for one in (nodes.parents[ends[0]], parent) if one >= 0]
        rings += [(one, CELL, False) for one in (cell, *self.children(cell))]
        rings += [(one, CELL, True) for sister in sisters for one in (sister, *self.children(sister))]
        places, spacing = nodes.positions[[*ends, *sisters]], self.spacing(cell)
        half = float(np.ptp(places[:, 1:], axis=0).max() / 2 + 1.5 * spacing)
        first, last = nodes.frames[ends[0]], nodes.frames[cell]
        times = [
            t
            for t in sorted({first - 1, first, last, last + 1})
            if 0 <= t < (len(grid) if grid else nodes.frames.max() + 1)
        ]
        return "".join(self._panel(int(t), places.mean(axis=0), half, spacing, rings) for t in times)

    def _panel(self, t: int, centre: Floats, half: float, spacing: float, rings: list[tuple[int, str, bool]]) -> str:
        nodes, grid, drawn = self.lineage, self.movie or self.masks, ""
        rings = [ring for ring in rings if nodes.frames[ring[0]] == t]
        depth = nodes.positions[rings[0][0], 0] if rings else centre[0]
        if grid:
            voxel = np.array(grid.voxel_um[1:])
            (top, left), (height, width) = (
                np.floor((centre[1:] - half) / voxel).astype(int),
                np.ceil(2 * half / voxel).astype(int) + 2,
            )
            z = int(np.clip(round(depth / grid.voxel_um[0]), 0, grid.shape[1] - 1))
            y, x, tall, wide = np.array([top - 0.5, left - 0.5, height, width]) * np.tile(voxel, 2)
            address = picture(self.movie, self.masks, t, z, (top, left, height, width))
            drawn = f'<image href="{address}" x="{x:.2f}" y="{y:.2f}" width="{wide:.2f}" height="{tall:.2f}" preserveAspectRatio="none"/>'
        others = nodes.positions[self.by_frame.get(t, [])]
        for _, y, x in others[(np.abs(others - [depth, *centre[1:]]) < [spacing / 2, half, half]).all(axis=1)]:
            drawn += f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{half / 50:.3f}" fill="{OTHER}"/>'
        for row, colour, dashed in rings:
            _, y, x = nodes.positions[row]
            line = f'stroke="{colour}" stroke-width="{half / 35:.3f}" stroke-dasharray="{dashed * half / 18:.3f}"'
            drawn += f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{spacing / 4:.2f}" fill="none" {line}/>'
        view = f"{centre[2] - half:.2f} {centre[1] - half:.2f} {2 * half:.2f} {2 * half:.2f}"
        svg = f'<svg viewBox="{view}" width="150" height="150" style="background:#222" role="img">{drawn}</svg>'
        return f'<span style="display:inline-block;margin-right:4px;font-size:12px;text-align:center">{svg}<br>frame {t}</span>'


# %% [markdown]
# ## The page
#
# Each strip is headed by its row in the review table, where the verdict goes. The page holds its own pictures, so it can be mailed to whoever knows the
# specimen.


# %%
#| exporti
def gallery_html(gallery: Gallery, events: pd.DataFrame) -> str:
    """A strip for each row of a review."""
    index, blocks = pd.Index(gallery.lineage.ids), []
    cells, parents = (index.get_indexer(events[name].fillna(-(2**62))) for name in ("id", "parent"))
    for event, cell, parent in zip(events.itertuples(), cells, parents, strict=True):
        origin = "" if parent < 0 else f' from <span style="color:#0a7fb5">{event.parent}</span>'
        about = f'<b>{escape(event.event)}</b>: cell <span style="color:#b87400">{event.id}</span>{origin}'
        heading = f"Row {event.Index + 2}, {about}, confidence {event.confidence:.2f}"
        blocks.append(
            f'<div style="display:inline-block;margin:0 18px 12px 0"><div>{heading}</div>{gallery.strip(cell, parent)}</div>'
        )
    return "".join(blocks)


# %% [markdown]
# A division in the **real** worm embryo (Cao et al. 2019). The membranes are labelled, so each nucleus lies in the dark inside of its cell.

# %%
from IPython.display import HTML

from cellmri.cells.examples import example

worm = example(range(60, 70))
mother = int(np.flatnonzero(worm.truth.child_counts == 2)[0])
gallery = Gallery(worm.truth, worm.movie)
strip = gallery.strip(int(gallery.children(mother)[0]), mother)
assert strip.count("<image") >= 3
HTML(strip)
