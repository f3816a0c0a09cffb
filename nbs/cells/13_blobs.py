# %% [markdown]
# # Finding nuclei with nothing to tune
#
# Here the [last chapter](11_nuclei/01_scale_space.ipynb) becomes one function. Measure a typical nucleus, search each frame at the scales around its own,
# outline what is found, and drop what the movie itself shows to be background. Blobs that are merely doubtful stay, with a low score: linking removes
# those that lead nowhere, whereas nothing can bring back a nucleus that was never offered.

# %%
#| default_exp cells.blobs

# %%
#| exporti
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.workers import map_tasks, one_blas_thread
from cellmri.cells.detections import Detections
from cellmri.cells.lineage import Floats, Ints
from cellmri.cells.movies import Image, Movie, Region
from cellmri.cells.nuclei.background import cell_log_odds
from cellmri.cells.nuclei.defects import without_defects
from cellmri.cells.nuclei.outlines import outlined
from cellmri.cells.nuclei.scale_space import REACH, STEP, binned, binning, find_blobs, pixel_noise
from cellmri.cells.nuclei.typical import Nucleus, dark_level, measure_nucleus, polarity, roundness, without_outliers

_BACKGROUND = -5.0  # A blob is dropped below these log odds: its tracklet's, less twice the log of how faint it is.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class BlobSettings:
    """How nuclei are found without a trained network."""

    diameter_um: Annotated[float, Field(gt=0)] | None = None  # Of a nucleus, in the plane. By default it is measured.
    faintest: Annotated[float, Field(gt=0)] = 0.05  # The weakest response kept, as a share of a typical nucleus's.
    signal_to_noise: Annotated[float, Field(ge=0)] = 4.5
    tile: Annotated[int, Field(ge=16)] = 320  # Larger frames are searched in cubes this wide, or squares as large.
    screen: bool = (
        True  # Mend camera defects, outline the blobs, and drop haze and debris. Without it, every round peak is kept.
    )
    polarity: Literal["auto", "bright", "dark"] = "auto"  # Of nuclei. `auto` stops at an image that shows neither.


# %%
#| exporti
class NotNuclei(InputError):
    """The image is not one for a blob detector."""


# %% [markdown]
# ## A look at the movie
#
# Five frames, from start to end, say how large and how bright a nucleus is, and whether there are nuclei at all.


# %%
#| exporti
def _samples(movie: Movie) -> list[Image]:
    """Of large frames, the busiest of a few places."""
    shape = np.array(movie.shape[1:])
    size = np.minimum(shape, (48, 512, 512) if movie.ndim == 3 else 2048)
    corners = {tuple((shape - size) * (z, y, x) // 4) for z, y, x in [(2, 2, 2), *product((1, 3), repeat=3)]}
    regions = [tuple(map(slice, corner, corner + size)) for corner in sorted(corners)]
    z, y, x = max(regions, key=lambda region: float(movie.frame(len(movie) // 2, region).std()))  # type: ignore[arg-type]
    return [
        movie.frame(t, (z, y, x)) for t in np.unique(np.linspace(0, len(movie) - 1, 5).round().astype(int)).tolist()
    ]


def _measured(
    samples: list[Image], voxel: Floats, diameter_um: float | None, sign: int
) -> tuple[Nucleus | None, float]:
    """The nucleus of one polarity, and its roundness."""
    samples = [without_outliers(sign * image, pixel_noise(image)) for image in samples]
    if (nucleus := measure_nucleus(samples, voxel, diameter_um)) is None:
        return None, np.nan
    nucleus = replace(nucleus, sign=sign, dark=dark_level(samples, voxel, nucleus))
    return nucleus, roundness(samples, voxel, nucleus)


def _cells_saturate(samples: list[Image], voxel: Floats, diameter_um: float | None) -> bool:
    """Whether nothing but noise would be left without the saturated patches. Then those are the cells."""
    image = max(samples, key=np.ptp)
    kept, filled = (without_defects(image, pixel_noise(image), keep) for keep in (True, False))
    return not np.array_equal(kept, filled) and bool(np.isnan(_measured([filled], voxel, diameter_um, 1)[1]))


def typical_nucleus(movie: Movie, settings: BlobSettings = BlobSettings()) -> Nucleus | None:
    """None if the movie is blank. Where the image shows no nuclei, it describes the bright structures, and is not `plausible`."""
    voxel, diameter = np.array(movie.voxel_um), settings.diameter_um
    if diameter and not voxel[1:].min() <= diameter <= (voxel * movie.shape[1:])[1:].max():
        raise InputError(
            f"{movie.name}: a diameter of {diameter:g} µm is under one pixel, or wider than the image. Check --diameter and --voxel."
        )
    samples, sign = _samples(movie), -1 if settings.polarity == "dark" else 1
    if not settings.screen:
        nucleus = measure_nucleus([sign * image for image in samples], voxel, diameter)
        return nucleus and replace(nucleus, sign=sign)
    saturates = _cells_saturate(samples, voxel, diameter)
    samples = [without_defects(image, pixel_noise(image), saturates) for image in samples]
    nucleus, bright = _measured(samples, voxel, diameter, sign)
    nucleus = nucleus and replace(nucleus, saturates=saturates)
    if nucleus is None or settings.polarity != "auto" or bright > 0.75:
        return nucleus
    negative, dark = _measured(samples, voxel, diameter, -1)
    if polarity(bright, dark) < 0:
        return negative and replace(negative, saturates=saturates)
    return replace(nucleus, plausible=bool(polarity(bright, dark) or np.isnan(bright)))


def plausible_nucleus(movie: Movie, settings: BlobSettings) -> Nucleus | None:
    if (nucleus := typical_nucleus(movie, settings)) and not nucleus.plausible:
        raise NotNuclei(
            f"{movie.name} does not show round nuclei: it looks like membranes, phase contrast or another texture, where tracking without labels would "
            "follow anything. Choose the nuclear --channel; or mark a few cells, and use `cells train`; or segment it, and use `cells link`. "
            "If these are nuclei after all, add --set events.blobs.polarity=bright (or dark)."
        )
    return nucleus


# %% [markdown]
# ## Frames of any size
#
# A frame is searched tile by tile. Each tile is read with a margin wider than the filter and keeps only the peaks in its own core, so no seam shows. The
# search runs in a space whose z is squeezed until nuclei are round. Newborn and mitotic nuclei are compact, so the scales reach further down than up.


# %%
#| exporti
def _tiles(movie: Movie, tile: int, factors: Ints, margin: Ints) -> Iterator[tuple[Region, Region]]:
    """Each core with its surroundings. Both start on multiples of the binning `factors`."""
    shape, side = np.array(movie.shape[1:]), tile if movie.ndim == 3 else int(tile**1.5)
    sides, margin = -(-side // factors) * factors, -(-margin // factors) * factors
    for corner in product(*map(range, [0] * 3, shape, sides)):
        start = np.array(corner)
        z, y, x = map(slice, start.tolist(), (start + sides).tolist())
        zz, yy, xx = map(slice, np.maximum(start - margin, 0).tolist(), (start + sides + margin).tolist())
        yield (z, y, x), (zz, yy, xx)


def _in_tile(
    image: Image, voxel: Floats, scales: Floats, factors: Ints, nucleus: Nucleus, settings: BlobSettings
) -> pd.DataFrame:
    image = nucleus.sign * (without_defects(image, nucleus.noise, nucleus.saturates) if settings.screen else image)
    floors = settings.signal_to_noise * nucleus.noise, settings.faintest * nucleus.response
    blobs = find_blobs(image, voxel, scales, factors, *floors, strict=not settings.screen)
    if not settings.screen:
        return pd.DataFrame(blobs.places, columns=list("zyx")).assign(response=blobs.responses)
    origin = (factors - 1) / 2 * voxel
    table = outlined(
        binned(image, factors), voxel * factors, blobs.places - origin, blobs.responses, nucleus.diameter_um
    )
    return table.assign(**dict(zip("zyx", (table[list("zyx")].to_numpy() + origin).T, strict=True)))


def blobs_in_frame(movie: Movie, nucleus: Nucleus, settings: BlobSettings, t: int) -> pd.DataFrame:
    """A row for each blob: `t`, `z`, `y`, `x` in µm, its `response`, and the measures of its outline."""
    voxel = movie.voxel_um / np.array([nucleus.elongation, 1, 1])
    scales = nucleus.diameter_um / 2**1.5 * STEP ** np.arange(-2.0 if settings.screen else -1.0, 2)
    factors, found = binning(scales[0], voxel, movie.shape[1:]), []
    margin = np.ceil((4.5 + REACH) * scales[-1] / voxel).astype(np.int64) + 2 * factors
    for core, surroundings in _tiles(movie, settings.tile, factors, margin):
        table = _in_tile(movie.frame(t, surroundings), voxel, scales, factors, nucleus, settings)
        places = table[list("zyx")].to_numpy() / voxel + [part.start for part in surroundings]
        low, high = np.array([(part.start, part.stop) for part in core]).T - 0.5
        table = table.assign(**dict(zip("zyx", (places * movie.voxel_um).T, strict=True)), t=t)
        found.append(table[((low <= places) & (places < high)).all(axis=1)])
    return pd.concat(found)


def _frame_table(movie: Movie, nucleus: Nucleus, settings: BlobSettings, scratch: Path | None, t: int) -> pd.DataFrame:
    if scratch and (scratch / f"{t}.parquet").exists():
        return pd.read_parquet(scratch / f"{t}.parquet")
    table = blobs_in_frame(movie, nucleus, settings, t)
    if scratch:
        with atomic(scratch / f"{t}.parquet", internal=True) as draft:
            table.to_parquet(draft)
    return table


# %% [markdown]
# ## The detections
#
# Each keeps the `size` of its outline and its `intensity` above the background, which the linker uses to tell a division from a neighbour's arrival.
# Its `reliability` is the chance that it is a nucleus, given that it ends up in a track, and enters every `confidence`. That logistic line is rounded from a
# fit to a real movie with complete truth; the [benchmark](../benchmarks/untrained_tracking.ipynb) checks it.


# %%
#| exporti
def screened(blobs: pd.DataFrame, nucleus: Nucleus) -> Detections:
    own, pooled = cell_log_odds(blobs, nucleus)
    strength = np.log(blobs["response"].to_numpy() / nucleus.response).clip(max=0)
    log_odds = (own + pooled) / 2 + strength
    features = {
        "size": np.pi / 4 * blobs["width"].to_numpy() ** 2,
        "intensity": (blobs["light"] - blobs["background"]).to_numpy(),
        "reliability": expit(3 + 0.8 * log_odds),
    }
    found = Detections.from_arrays(blobs["t"], blobs[list("zyx")], expit(log_odds))
    return replace(found, features=features)[pooled + 2 * strength > _BACKGROUND]


# %%
#| exporti
@one_blas_thread()  # Shared products round differently, and the result would depend on the number of cores.
def detect_blobs(
    movie: Movie,
    settings: BlobSettings = BlobSettings(),
    *,
    scratch: Path | None = None,
    say: Callable[[str], object] = len,
) -> Detections:
    """The nuclei of every frame, in µm from the first voxel, with scores from 0 to 1. `say` is told what was measured.

    Each finished frame is kept in the folder `scratch`, if one is given, and a second call takes it from there.
    """
    found = Detections.from_arrays([], [])
    if (nucleus := plausible_nucleus(movie, settings)) is not None:
        width = f"{nucleus.diameter_um:.3g} {'pixels' if movie.unit == 'pixel' else 'µm'}"
        source = "as given" if settings.diameter_um else "as measured"
        say(f"{movie.name}: {'bright' if nucleus.sign > 0 else 'dark'} nuclei, {width} wide {source}.")
        blobs = pd.concat(
            map_tasks(partial(_frame_table, movie, nucleus, settings, scratch), range(len(movie)), "Detecting")
        )
        scores = blobs["response"] / (blobs["response"] + nucleus.response / 4)
        found = Detections.from_arrays(blobs["t"], blobs[list("zyx")], scores)
        found = screened(blobs, nucleus) if settings.screen and len(blobs) else found
    return replace(found, voxel_um=movie.voxel_um)


# %% [markdown]
# The **real** fly from the side, with and without screening. Its nuclei are one layer, and what lies below them is yolk.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly

fly = example_fly()
movie = replace(fly, shape=(5, *fly.shape[1:]))
peaks, found = detect_blobs(movie, BlobSettings(screen=False)), detect_blobs(movie, say=print)
assert 0.3 * len(peaks) < len(found) < 1.1 * len(peaks)

depth, _, width = np.multiply(movie.shape[1:], movie.voxel_um)
with figure(1, 2, (8, 4), sharey=True) as (drawn, panels):
    for axes, some, title in zip(panels, (peaks, found), ("Every peak", "Detections"), strict=True):
        axes.imshow(movie.frame(2).max(axis=1), cmap="gray", extent=(0, width, depth, 0))
        z, _, x = (some.positions[some.frames == 2] + np.divide(movie.voxel_um, 2)).T
        axes.plot(x, z, ".", color="orange")
        axes.set(xlabel="x (µm)", title=f"{title}: {len(z)}")
    panels[0].set(ylabel="z (µm)")
drawn
