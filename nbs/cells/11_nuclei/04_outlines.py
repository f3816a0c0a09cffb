# %% [markdown]
# # Outlines
#
# A peak says where something is, and little about what. Its outline says more: how large it is, how bright, and whether it has the smooth edge of a nucleus.
# We cast rays from each peak within its plane. A ray ends where the light has fallen halfway to the background, or halfway into the gap before a neighbour.
# One ray that disagrees with both its neighbours is overruled.

# %%
#| default_exp cells.nuclei.outlines

# %%
#| exporti
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cellmri.base.compiled import compiled
from cellmri.cells.lineage import Flags, Floats
from cellmri.cells.movies import Image
from cellmri.cells.nuclei.filters import blurred

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
RAYS = np.column_stack([0 * _ANGLES, np.sin(_ANGLES), np.cos(_ANGLES)])
_STEPS = np.arange(23) / 20  # Along a ray, in diameters.
_BATCH = 512  # Places whose rays fit in the processor's cache together.


# %%
#| exporti
@compiled
def _bracket(place: float, size: int) -> tuple[np.uint64, np.uint64, float]:
    """The voxels on either side of a place, and how far it is from the first to the second."""
    place = min(place, size - 1.0) if place > 0 else 0.0
    return np.uint64(place), np.uint64(min(int(place) + 1, size - 1)), place - int(place)


@compiled
def _along_rays(smooth: Image, centres: Floats, offsets: Floats, light: Image) -> None:
    """Fill (steps, places, rays) of light, interpolated linearly. Centres, and the (steps, rays, 3) offsets, are in voxels."""
    for place in range(len(centres)):
        lower, upper, deeper = _bracket(centres[place, 0], smooth.shape[0])
        for step, ray in np.ndindex(offsets.shape[:2]):
            top, bottom, down = _bracket(centres[place, 1] + offsets[step, ray, 1], smooth.shape[1])
            left, right, across = _bracket(centres[place, 2] + offsets[step, ray, 2], smooth.shape[2])
            value = 0.0
            for z, share in ((lower, 1 - deeper), (upper, deeper)):
                high = smooth[z, top, left] + across * (smooth[z, top, right] - smooth[z, top, left])
                low = smooth[z, bottom, left] + across * (smooth[z, bottom, right] - smooth[z, bottom, left])
                value += share * (high + down * (low - high))
            light[step, place, ray] = value


@compiled
def _edge(light: Image, centre: float, background: float) -> float:
    """The step at which one ray ends."""
    height, lowest, gap = centre - background, light[0], -np.inf
    for value in light:
        lowest = min(lowest, value)
        if value - lowest > 0.1 * height and lowest < centre - 0.15 * height:  # The light rises toward a neighbour.
            gap = max(gap, lowest)
    half, end = (centre + max(gap, lowest, background)) / 2, 0
    while end < len(light) - 2 and light[end + 1] > half:
        end += 1
    before, after = light[end], light[end + 1]
    return float(end + (min(max((before - half) / (before - after), 0.0), 1.0) if before > after else 1.0))


@compiled
def _edges(light: Image, centre: Image, background: Image, ends: Floats) -> None:
    for place, ray in np.ndindex(ends.shape):
        ends[place, ray] = _edge(light[:, place, ray], float(centre[place]), float(background[place]))


def _cast(smooth: Image, centres: Floats, reach: Floats) -> tuple[Floats, Floats, Floats]:
    """The step at which each ray ends, and each place's centre and background."""
    ends = np.empty((len(centres), len(RAYS)))
    light = np.empty((len(_STEPS), *ends.shape), dtype=np.float32)
    _along_rays(smooth, np.ascontiguousarray(centres), _STEPS[:, None, None] * RAYS * reach, light)
    centre, background = light[:3].mean(axis=(0, 2)), np.median(light.min(axis=0), axis=1)
    _edges(light, centre, background, ends)
    return ends, centre.astype(float), background.astype(float)


def cast_rays(smooth: Image, pitch: Floats, places: Floats, diameter_um: float) -> tuple[Floats, Floats, Floats]:
    """For each place: the length of each ray in µm, the light at the centre, and the background around."""
    smooth = np.ascontiguousarray(smooth, dtype=np.float32)
    batches = np.array_split(places / pitch, len(places) // _BATCH + 1)
    found = [_cast(smooth, batch, diameter_um / pitch) for batch in batches]
    ends, centre, background = map(np.concatenate, zip(*found, strict=True))
    edge = np.where(RAYS > 0, np.array(smooth.shape) - 0.5, -0.5)[:, 1:] * pitch[1:] - places[:, None, 1:]
    room = np.minimum(*np.moveaxis(np.abs(edge) / np.abs(RAYS[:, 1:]).clip(1e-9), 2, 0))
    left, right = np.roll(ends, 1, axis=1), np.roll(ends, -1, axis=1)
    radii = ends.clip(np.minimum(left, right), np.maximum(left, right)) * _STEPS[1] * diameter_um
    return np.minimum(radii, room).clip(1e-3 * diameter_um), centre, background


# %% [markdown]
# A disc of radius 6 on a background of 100 is measured as just that.

# %%
disc = 100 + 50.0 * (np.hypot(*(np.indices((2, 31, 31))[1:] - 15)) < 6)
radii, light, background = cast_rays(disc, np.ones(3), np.array([[0.5, 15, 15], [1, 15, 15]]), 10)
assert np.allclose(radii, 6, atol=0.6) and np.allclose([light, background], [[150], [100]])

# %% [markdown]
# The filter's peak is pushed about by bright neighbours and by texture, and a large nucleus may have several. So each peak moves to the centroid of its
# outline, though no further than a fifth of a diameter, which keeps newborn sisters apart. Peaks of one nucleus then meet, and the strongest stays.
#
# A nucleus counts while its centre is in the field. Of a disc cut exactly in half, the centroid lies 0.6 equivalent radii from the cut, so anything
# nearer to the image's edge than that is the sliver of a nucleus outside.
#
# *Raggedness* is how far the rays are from the best ellipse, as a share of their length. On an ellipse, $\log r$ is nearly a sum of the first two
# harmonics of the angle.


# %%
#| exporti
def _raggedness(radii: Floats) -> Floats:
    harmonics = np.fft.rfft(np.log(radii), axis=1)[:, 3:] / len(RAYS)
    return np.asarray(np.sqrt(2 * np.square(np.abs(harmonics)).sum(axis=1)))


def _distinct(places: Floats, radius: Floats, responses: Floats) -> Flags:
    """False for each blob that shares its centre with a stronger one."""
    pairs = KDTree(places).query_pairs(radius.max(initial=0), output_type="ndarray")
    pairs = pairs[np.linalg.norm(np.diff(places[pairs], axis=1)[:, 0], axis=1) < 0.8 * radius[pairs].max(axis=1)]
    weaker = np.where(responses[pairs[:, 0]] < responses[pairs[:, 1]], *pairs.T)
    return ~np.isin(np.arange(len(places)), weaker)


def outlined(image: Image, pitch: Floats, places: Floats, responses: Floats, diameter_um: float) -> pd.DataFrame:
    """A row for each distinct blob: `z`, `y`, `x`, `response`, `width` in µm, `light`, `background` and `raggedness`."""
    smooth = blurred(image, diameter_um / 12 / pitch * (np.array(image.shape) > 1))
    moves = np.zeros_like(places)
    for _ in range(2):
        radii = cast_rays(smooth, pitch, places + moves, diameter_um)[0]
        moves += 2 / 3 * radii**3 @ RAYS / np.square(radii).sum(axis=1, keepdims=True)
    places = places + moves / (5 * np.linalg.norm(moves, axis=1, keepdims=True) / diameter_um).clip(1)
    radii, light, background = cast_rays(smooth, pitch, places, diameter_um)
    radius = np.sqrt(np.square(radii).mean(axis=1))
    table = pd.DataFrame(places, columns=list("zyx")).assign(
        response=responses, width=2 * radius, light=light, background=background, raggedness=_raggedness(radii)
    )
    inset = np.minimum(places + pitch / 2, (np.array(image.shape) - 0.5) * pitch - places)[:, 1:].min(axis=1)
    return table[_distinct(places, radius, responses) & (inset > 0.6 * radius)]


# %% [markdown]
# In the fly, nuclei have smooth outlines, and ripples in the haze have ragged ones.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly
from cellmri.cells.nuclei.scale_space import STEP, find_blobs
from cellmri.cells.nuclei.typical import measure_nucleus

movie = example_fly()
image, voxel = movie.frame(15), np.array(movie.voxel_um)
nucleus = measure_nucleus([image], voxel)
pitch, width = voxel / (nucleus.elongation, 1, 1), nucleus.diameter_um
scales = width / 2**1.5 * STEP ** np.arange(-2, 2)
blobs = find_blobs(image, pitch, scales, np.ones(3, int), 4.5 * nucleus.noise, 0.05 * nucleus.response, strict=False)
table = outlined(image, pitch, blobs.places, blobs.responses, width)
strong = table["response"] > nucleus.response / 2
assert table["raggedness"][strong].median() < table["raggedness"][~strong].median()

places = table[list("zyx")].to_numpy()
radii = cast_rays(blurred(image, width / 12 / pitch), pitch, places, width)[0]
with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, z in zip(panels, (10, 19), strict=True):
        axes.imshow(image[z], cmap="gray", vmin=image.min(), vmax=image.max())
        for corners in ((places[:, None] + radii[..., None] * RAYS) / pitch)[np.abs(places[:, 0] / pitch[0] - z) < 2.5]:
            axes.fill(corners[:, 2], corners[:, 1], fill=False, color="orange", linewidth=0.8)
        axes.set(xlabel="x (pixels)", title=f"Plane {z}")
    panels[0].set(ylabel="y (pixels)")
drawn
