# %% [markdown]
# # Regions from label masks
#
# A close-up, or pooling over a region, needs to know where the region is. A [table of boxes](../12_data/02_boxes.ipynb) can say, but many
# labs have a segmenter's output instead. Its masks lie among the scans, as `17/bones.nii.gz` or `masks/17.nii.gz`, and become stacks of their study that no
# model is shown. All that is taken from them is a box for each region that the recipe names:
#
# | `views.regions.labels` | The region |
# |---|---|
# | `patella=3` | the voxels of value 3 |
# | `patella=kneecap` | all that is labelled in the mask with `kneecap` in its name |
# | `Effusion=7+8` | either label |
# | `joint=1&2` | where the two meet, which is how a bone segmenter finds a joint |

# %%
#| default_exp knee.io.masks

# %%
#| exporti
import re
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from cellmri.base.errors import InputError
from cellmri.knee.io.names import words_of
from cellmri.knee.io.series import LABEL_MASK
from cellmri.knee.io.stacks import Stack

# %% [markdown]
# A label becomes the positions of its voxels in the patient, so a mask need not share a grid with any scan, nor with another mask.


# %%
#| exporti
def parse_labels(entries: Sequence[str]) -> dict[str, str]:
    """Each region's labels, by its name."""
    for entry in entries:
        if not re.fullmatch(r"[^=]+=[\w ]+(\+[\w ]+)*(&[\w ]+(\+[\w ]+)*)?", entry):
            raise InputError(
                f"views.regions.labels: '{entry}' is not understood. Write patella=3, ACL=acl, Effusion=7+8 or joint=1&2."
            )
    return {name.strip(): labels for name, labels in (entry.split("=") for entry in entries)}


def _voxels_mm(masks: Sequence[Stack], labels: str) -> NDArray[np.float64]:
    found = [np.empty((0, 3))]
    for mask, label in product(masks, map(str.strip, labels.split("+"))):
        if label.isdecimal() or set(words_of(label)) <= set(mask.header.description.split()):
            inside = mask.pixels == int(label) if label.isdecimal() else mask.pixels > 0
            found += [mask.to_patient(np.argwhere(inside))] if inside.any() else []
    return np.concatenate(found)


# %% [markdown]
# Two bones do not touch, since cartilage lies between them. They *meet* in those voxels of each that are within 8 mm of being as near as any to the other.


# %%
#| exporti
def _meeting_mm(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    one, other = (points[np.unique(points // 2, axis=0, return_index=True)[1]] for points in (one, other))
    gaps = np.concatenate([KDTree(other).query(one)[0], KDTree(one).query(other)[0]])
    return np.asarray(np.concatenate([one, other])[gaps <= gaps.min() + 8])


def mask_boxes(stacks: Sequence[Stack], entries: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """The (2, 3) LPS corners of each region that a study's masks hold."""
    masks, boxes = [stack for stack in stacks if stack.unused == LABEL_MASK and stack.has_geometry], {}
    for name, labels in parse_labels(entries).items():
        parts = [_voxels_mm(masks, part) for part in labels.split("&")]
        if all(map(len, parts)):
            points = _meeting_mm(*parts) if len(parts) == 2 else parts[0]
            boxes[name] = np.quantile(points, [0.001, 0.999], axis=0)  # A segmenter's stray voxels move nothing.
    return boxes


# %% [markdown]
# No segmentation of the **real** knee is at hand, so here is a **simulated** one: two ellipsoids laid roughly over its femur and tibia, on a grid of their own.

# %%
from pathlib import Path
from tempfile import mkdtemp

import nibabel

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.crops import knee_centre

scan = read_stacks(example_knee())[0]
joint = knee_centre([scan])
x, y, z = np.mgrid[-60:61:2, -60:61:2, -60:61:2]
bones = sum(
    label * ((x / 38) ** 2 + (y / 28) ** 2 + ((z - height) / 24) ** 2 < 1) for label, height in ((1, 27), (2, -27))
)
affine = np.diag([-1, -1, 1, 1]) @ nibabel.affines.from_matvec(2 * np.eye(3), joint - 60)
nibabel.save(nibabel.Nifti1Image(bones.astype(np.uint8), affine), file := Path(mkdtemp(), "bones.nii.gz"))

[mask] = read_stacks(file)
boxes = mask_boxes([scan, mask], ["femur=1", "joint=1&2"])
assert mask.unused == LABEL_MASK and np.abs(boxes["joint"].mean(axis=0) - joint).max() < 2

k = round(scan.to_index(joint)[0])
on_slice = scan.to_patient(np.stack(np.meshgrid([k], *map(np.arange, scan.shape[1:]), indexing="ij"), axis=-1)[0])
with figure(1, 1, (4.5, 4.5)) as (drawn, panel):
    panel.imshow(scan.pixels[k], cmap="gray")
    labelled = mask.pixels[tuple(np.moveaxis(mask.to_index(on_slice).round().astype(int).clip(0, 60), -1, 0))]
    panel.imshow(np.ma.masked_equal(labelled, 0), cmap="winter", alpha=0.25)
    panel.contour(((on_slice >= boxes["joint"][0]) & (on_slice <= boxes["joint"][1])).all(axis=-1), [0.5], colors="C1")
    panel.set(title="Labels 1 and 2, and the box of joint=1&2")
    panel.axis("off")
drawn
