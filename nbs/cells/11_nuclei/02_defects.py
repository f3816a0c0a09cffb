# %% [markdown]
# # Camera defects
#
# A stuck pixel can be a hundred times brighter than a nucleus. Left alone, it would set the size and the brightness that everything else is
# compared with. What gives a defect away is that it never passed through the optics: light cannot be that sharp, nor that even.

# %%
#| default_exp cells.nuclei.defects

# %%
#| exporti
import numpy as np
from scipy.ndimage import distance_transform_edt

from cellmri.base.compiled import compiled
from cellmri.cells.lineage import Flags
from cellmri.cells.movies import Image

# %% [markdown]
# ## Stuck pixels
#
# A pixel is replaced by the median of its 3 × 3 neighbourhood if it lies far beyond both the noise and the slope of that neighbourhood. That also mends
# clusters of four, and whole rows or columns. The top of the smallest nucleus is safe, because its flanks are as steep as it is high.


# %%
#| exporti
@compiled
def _mend(padded: Image, noise: np.float32, plane: Image) -> None:
    """In place. `padded` is the plane as it was, with one more pixel all round."""
    block = np.empty(9, np.float32)
    for y in range(plane.shape[0]):
        above, line, below = padded[y], padded[y + 1], padded[y + 2]
        for x in range(plane.shape[1]):
            twice = line[x + 1] + line[x + 1]
            if max(abs(twice - line[x + 2] - line[x]), abs(twice - below[x + 1] - above[x + 1])) > 12 * noise:
                for filled in range(9):  # An insertion sort.
                    value, at = padded[y + filled // 3, x + filled % 3], filled
                    while at and block[at - 1] > value:
                        block[at], at = block[at - 1], at - 1
                    block[at] = value
                excess = line[x + 1] - block[4]
                slope = block[4] - block[0] if excess > 0 else block[8] - block[4]
                if abs(excess) > 5 * slope + 8 * noise:
                    plane[y, x] = block[4]


def without_stuck_pixels(image: Image, noise: float) -> Image:
    """`noise` is that of one pixel. Hot and dead pixels are both replaced."""
    mended = np.array(image, dtype=np.float32, order="C")
    for plane in mended:
        _mend(np.pad(plane, 1, mode="reflect"), np.float32(noise), plane)
    return mended


# %% [markdown]
# ## Saturated patches
#
# An overexposed nucleus also reaches the camera's ceiling, but it climbs there through every grey in between. A patch whose pixels all have the highest value,
# and stand well above all the others, did not. It is filled from the nearest sound pixels, unless the next brightest pixels are as even: then the image
# is a drawing.


# %%
#| exporti
def _saturated(image: Image) -> Flags:
    top: Flags = image == image.max()
    if not 4 <= np.count_nonzero(top) <= top.size / 4:
        return np.zeros_like(top)
    darkest, others = image.min(), image.max(where=~top, initial=-np.inf)
    apart = image.max() - darkest > 1.25 * (others - darkest) > 0
    return top if apart and np.count_nonzero(image == others) < 9 else np.zeros_like(top)


def without_defects(image: Image, noise: float, keep_saturated: bool = False) -> Image:
    image = without_stuck_pixels(image, noise)
    if not keep_saturated and (patch := _saturated(image)).any():
        image = image[tuple(distance_transform_edt(patch, (9, 1, 1), return_distances=False, return_indices=True))]
    return image


# %% [markdown]
# A **real** plane of the fly, with defects that we added. The sound pixels stay as they were.

# %%
from cellmri.base.figures import figure
from cellmri.cells.examples import example_fly
from cellmri.cells.nuclei.scale_space import pixel_noise

movie = example_fly()
image, voxel = movie.frame(15), np.array(movie.voxel_um)
damaged = image.copy()
damaged[:, 20, 30] = damaged[:, 60:62, 15:17] = damaged[:, :, 70] = 30_000
damaged[:, 40:52, 40:52] = 65_535
mended = without_defects(damaged, pixel_noise(damaged))
assert mended.max() <= image.max() and np.mean(mended[damaged == image] != image[damaged == image]) < 1e-3

with figure(1, 2, (9, 3.2), sharey=True) as (drawn, panels):
    for axes, pixels, title in zip(panels, (damaged, mended), ("Damaged", "Mended"), strict=True):
        axes.imshow(pixels[11], cmap="gray", vmax=1.3 * image.max())
        axes.set(xlabel="x (pixels)", title=title)
    panels[0].set(ylabel="y (pixels)")
drawn
