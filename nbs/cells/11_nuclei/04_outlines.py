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
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cellmri.cells.lineage import Flags, Floats
from cellmri.cells.movies import Image
from cellmri.cells.nuclei.filters import blurred

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
RAYS = np.column_stack([0 * _ANGLES, np.sin(_ANGLES), np.cos(_ANGLES)])
_STEPS = np.arange(23) / 20  # Along a ray, in diameters.
_BATCH = 128  # Places whose rays fit in the processor's cache together.


# %%
#| exporti
def _along_rays(smooth: Image, centres: Floats, reach: Floats) -> Image:
    """(steps, places, rays) of light, interpolated linearly. Both arguments are in voxels."""
    offsets = (_STEPS[:, None, None, None] * RAYS * reach).astype(np.float32)
    corner, shares, strides = np.zeros(1, dtype=np.intp), [], []
    for axis, size in enumerate(smooth.shape):
        along = (centres[:, axis, None].astype(np.float32) + (offsets[..., axis] if axis else 0)).clip(0, size - 1)
        below = np.minimum(np.floor(along), max(size - 2, 0))
        corner = corner * size + below.astype(np.intp)
        if size > 1:
            shares.append(along - below)
            strides.append(int(np.prod(smooth.shape[axis + 1 :])))

    def between(pixels: Image, axis: int) -> Image:
        if axis < 0:
            return pixels.take(corner)
        low, high = between(pixels, axis - 1), between(pixels[strides[axis] :], axis - 1)
        high -= low
        high *= shares[axis]
        return np.add(low, high, out=low)

    return between(smooth.ravel(), len(strides) - 1)


def _edges(light: Image) -> tuple[Floats, Floats, Floats]:
    """The step at which each ray ends, and each place's centre and background."""
    centre, lowest = light[:3].mean(axis=(0, 2))[:, None], light.copy()
    for nearer, further in pairwise(lowest):
        np.minimum(nearer, further, out=further)
    background = np.median(lowest[-1], axis=1, keepdims=True)
    height = centre - background
    neighbour = (light - lowest > 0.1 * height) & (lowest < centre - 0.15 * height)
    half = (centre + np.maximum(np.where(neighbour, lowest, lowest[-1]).max(axis=0), background)) / 2
    outside = light[1:] <= half
    outside[-1] = True
    end = outside.argmax(axis=0)
    before, after = (np.take_along_axis(light, end[None] + step, axis=0)[0] for step in (0, 1))
    between = np.divide(before - half, before - after, out=np.ones_like(half), where=before > after).clip(0, 1)
    return end + between, centre[:, 0].astype(float), background[:, 0].astype(float)


def cast_rays(smooth: Image, pitch: Floats, places: Floats, diameter_um: float) -> tuple[Floats, Floats, Floats]:
    """For each place: the length of each ray in µm, the light at the centre, and the background around."""
    smooth = np.ascontiguousarray(smooth, dtype=np.float32)
    batches = np.array_split(places / pitch, len(places) // _BATCH + 1)
    found = [_edges(_along_rays(smooth, batch, diameter_um / pitch)) for batch in batches]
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
