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
from scipy.ndimage import gaussian_filter, map_coordinates, median_filter
from scipy.spatial import KDTree

from cellmri.cells.lineage import Flags, Floats
from cellmri.cells.movies import Image

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
RAYS = np.column_stack([0 * _ANGLES, np.sin(_ANGLES), np.cos(_ANGLES)])
_STEPS = np.arange(23) / 20  # Along a ray, in diameters.


# %%
#| exporti
def cast_rays(smooth: Image, pitch: Floats, places: Floats, diameter_um: float) -> tuple[Floats, Floats, Floats]:
    """For each place: the length of each ray in µm, the light at the centre, and the background around."""
    points = (places[:, None, None] + diameter_um * RAYS[:, None] * _STEPS[:, None]) / pitch
    light = map_coordinates(smooth, np.moveaxis(points, -1, 0), order=1, mode="nearest").astype(float)
    centre, lowest = light[..., :3].mean(axis=(1, 2)), np.minimum.accumulate(light, axis=2)
    background = np.median(lowest[..., -1], axis=1)
    height = (centre - background)[:, None, None]
    neighbour = (light - lowest > 0.1 * height) & (centre[:, None, None] - lowest > 0.15 * height)
    floor = np.where(neighbour, lowest, lowest[..., -1:]).max(axis=2)
    half = (centre[:, None] + np.maximum(floor, background[:, None])) / 2
    outside = light <= half[..., None]
    outside[..., -1] = True
    end = outside[..., 1:].argmax(axis=2)[..., None]
    before, after = (np.take_along_axis(light, end + step, axis=2)[..., 0] for step in (0, 1))
    between = np.divide(before - half, before - after, out=np.ones_like(half), where=before > after).clip(0, 1)
    edge = np.where(RAYS > 0, np.array(smooth.shape) - 0.5, -0.5)[:, 1:] * pitch[1:] - places[:, None, 1:]
    room = (np.abs(edge) / np.abs(RAYS[:, 1:]).clip(1e-9)).min(axis=2)
    radii = median_filter((end[..., 0] + between) * _STEPS[1] * diameter_um, (1, 3), mode="wrap")
    return np.minimum(radii, room).clip(1e-3 * diameter_um), centre, background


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
    smooth = gaussian_filter(image, diameter_um / 12 / pitch * (np.array(image.shape) > 1), mode="nearest")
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
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.cells.movies import open_movie
from cellmri.cells.nuclei.scale_space import STEP, find_blobs
from cellmri.cells.nuclei.typical import measure_nucleus
from cellmri.cells.simulate import Simulation, simulate_video

folder = find_dataset("drosophila")
movie = folder and open_movie(folder / "frames", voxel=(2.03, 0.406, 0.406))
movie = movie or simulate_video(Simulation(), np.random.default_rng(0))[0]
image, voxel = movie.frame(15), np.array(movie.voxel_um)
nucleus = measure_nucleus([image], voxel)
pitch, width = voxel / (nucleus.elongation, 1, 1), nucleus.diameter_um
scales = width / 2**1.5 * STEP ** np.arange(-2, 2)
blobs = find_blobs(image, pitch, scales, np.ones(3, int), 4.5 * nucleus.noise, 0.05 * nucleus.response, strict=False)
table = outlined(image, pitch, blobs.places, blobs.responses, width)
strong = table["response"] > nucleus.response / 2
assert table["raggedness"][strong].median() < table["raggedness"][~strong].median()

places = table[list("zyx")].to_numpy()
radii = cast_rays(gaussian_filter(image, width / 12 / pitch), pitch, places, width)[0]
with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, z in zip(panels, (10, 19), strict=True):
        axes.imshow(image[z], cmap="gray", vmin=image.min(), vmax=image.max())
        for corners in ((places[:, None] + radii[..., None] * RAYS) / pitch)[np.abs(places[:, 0] / pitch[0] - z) < 2.5]:
            axes.fill(corners[:, 2], corners[:, 1], fill=False, color="orange", linewidth=0.8)
        axes.set(xlabel="x (pixels)", title=f"Plane {z}")
    panels[0].set(ylabel="y (pixels)")
drawn
