# %% [markdown]
# # Previews
#
# Scoring a fold needs only nodes and edges. A person needs more: a preview before the long run, coordinates that agree with her viewer, her own
# corrections honoured, and hours of detection that survive a power cut. This chapter adds those to a [`Tracker`](../26_recipes.ipynb), and ends with the two
# functions behind `cellmri.track` and `cellmri.link`.
#
# A terabyte movie takes hours, and a wrong channel or voxel should not take hours to find. A *part* of a movie (some frames, a region, a
# coarser level) is itself a movie, which remembers where it lies in the whole. Its tracks come back in the whole movie's coordinates, and
# its timing gives a forecast for the rest.
#
# Ranges are written as in Python, `START:STOP` with the stop left out, and either end may be empty. A region is in voxels of the finest
# level, whichever level is read.

# %%
#| default_exp cells.tracking.previews

# %%
#| exporti
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cellmri.base.errors import InputError
from cellmri.base.progress import duration
from cellmri.base.workers import cores
from cellmri.cells.lineage import Lineage
from cellmri.cells.movies import Movie, Region

if TYPE_CHECKING:
    pass


# %%
#| exporti
def parsed_range(text: str, size: int, what: str) -> range:
    if not (found := re.fullmatch(r"\s*([0-9]*)\s*:\s*([0-9]*)\s*", str(text))):
        raise InputError(f"'{text}' is not a range of {what}. Write START:STOP, such as 0:10; the stop is left out.")
    span = range(size)[slice(*(int(end) if end else None for end in found.groups()))]
    if not span:
        raise InputError(f"The range {text} holds none of the movie's {size} {what}, which are counted from 0.")
    return span


@dataclass(frozen=True)
class Part:
    """Some of a `whole` movie, as a `movie` of its own that starts at the frame `start`."""

    movie: Movie
    whole: Movie
    start: int

    @property
    def share(self) -> float:
        """Of the whole movie's space and time."""
        volumes = [np.prod(np.multiply(one.shape, (1, *one.voxel_um))) for one in (self.movie, self.whole)]
        return float(min(volumes[0] / volumes[1], 1))

    def restored(self, lineage: Lineage) -> Lineage:
        """A lineage of the part, in the world, as one of the whole movie."""
        return replace(
            lineage, frames=lineage.frames + self.start, voxel_um=self.whole.voxel_um, origin_um=self.whole.origin_um
        )

    def holds(self, lineage: Lineage) -> Lineage:
        """The reverse: what the part shows of a lineage of the whole, measured from the whole movie's first voxel."""
        positions = lineage.positions + np.subtract(self.whole.origin_um, self.movie.origin_um)
        moved = replace(lineage, frames=lineage.frames - self.start, positions=positions, origin_um=(0.0, 0.0, 0.0))
        indices = np.column_stack([moved.frames, np.rint(positions / self.movie.voxel_um)])
        return moved.keep_nodes(np.asarray(((indices >= 0) & (indices < self.movie.shape)).all(axis=1)))


def part_of(whole: Movie, frames: str | None = None, region: str | None = None, level: Movie | None = None) -> Part:
    """`region` is `Z0:Z1,Y0:Y1,X0:X1`, or just the last two. `level` is the same movie in larger voxels."""
    level, texts = level or whole, str(region or ":,:").split(",")
    if len(texts) not in (2, 3):
        raise InputError(f"'{region}' is not a region. Write Z0:Z1,Y0:Y1,X0:X1 in voxels, such as :,0:256,0:256.")
    times, spans = parsed_range(frames or ":", len(whole), "frames"), []
    for axis, text in enumerate([":", *texts][-3:]):
        fine, shrink = (
            parsed_range(text, whole.shape[1 + axis], f"voxels along {'zyx'[axis]}"),
            level.shape[1 + axis] / whole.shape[1 + axis],
        )
        spans.append(range(int(fine.start * shrink), min(int(np.ceil(fine.stop * shrink)), level.shape[1 + axis])))

    def read(t: int, wanted: Region) -> np.ndarray:
        z, y, x = (slice(span[part].start, span[part].stop) for span, part in zip(spans, wanted, strict=True))
        return level.read(times[t], (z, y, x))

    z, y, x = (level.origin_um + np.multiply([span.start for span in spans], level.voxel_um)).tolist()
    shape = len(times), len(spans[0]), len(spans[1]), len(spans[2])
    return Part(replace(level, shape=shape, read=read, origin_um=(z, y, x)), whole, times.start)


# %%
pixels = np.arange(4 * 6 * 8 * 10).reshape(4, 6, 8, 10)
part = part_of(Movie.from_array(pixels, (2, 0.5, 0.5)), "1:3", "2:,:,4:8")
assert np.array_equal(part.movie.frame(0), pixels[1, 2:, :, 4:8]) and part.movie.origin_um == (4, 0, 2)
assert np.isclose(part.share, 2 / 4 * 4 / 6 * 4 / 10)

# %% [markdown]
# ## The forecast
#
# Detection time grows with voxels, and linking time and memory with detections. Image memory does not grow with the movie: it is some
# fifteen copies of one tile for each core. The forecast is only as good as the part is typical.

# %%
#| exporti
_BYTES_A_DETECTION, _COPIES_OF_A_TILE, _BYTES_AT_REST = 4000, 15, 4e8


def forecast(part: Part, detect_s: float, link_s: float, detections: int, tile: int) -> str:
    voxels = np.prod(part.whole.shape, dtype=float) / np.prod(part.movie.shape, dtype=float)
    seconds, cells = detect_s * voxels + link_s / part.share, detections / part.share
    tile_bytes = 4 * min(np.prod(part.whole.shape[1:], dtype=float), (1.3 * tile) ** 3)
    memory = _BYTES_AT_REST + max(_COPIES_OF_A_TILE * tile_bytes * cores(), _BYTES_A_DETECTION * cells)
    needs = f"{cells:,.0f} detections, {duration(seconds)} and {memory / 1e9:.1f} GB of memory"
    return f"Forecast for the whole movie, from {part.share:.1%} of it: about {needs}."


# %%
assert "about 750 detections, 75 s" in forecast(part, detect_s=8, link_s=2, detections=100, tile=320)
