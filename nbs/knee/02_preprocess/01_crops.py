# %% [markdown]
# # Crops about the joint
#
# The middle of the image is wherever the technologist aimed, often a centimetre or two above the joint. A whole view can bear that, but a
# close-up cannot. A segmentation network would find the joint, and cost a training project and a pass at test time. Two plain facts find it too:
#
# 1. The joint line is where the limb has the most *level* edges. Cartilage, cortex and menisci lie across the leg, and shafts, tendons and
#    muscles run along it.
# 2. At that height, the joint is in the middle of those edges.

# %%
#| default_exp knee.preprocess.crops

# %%
#| exporti
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import Field

from cellmri.knee.io.masks import parse_labels
from cellmri.knee.io.series import Sided
from cellmri.knee.io.stacks import Stack
from cellmri.knee.preprocess.windows import Sampling, Windows, frame_points, span_about, stack_windows

# %% [markdown]
# ## Level edges
#
# We look at a dozen slices of each sagittal and coronal stack, at 2 mm a pixel. A pixel counts by how much more it changes downward than
# sideways, $e = \max(0, |\partial_\text{down} I| - |\partial_\text{across} I|)$, if it is inside the limb: skin against air, and the end of
# the field, are edges too.

# %%
#| exporti
_COARSE = Sampling(crop_mm=160, pixels=80, windows=12, span=(0.1, 0.9), neighbours="sampled")


def _level_edges(stack: Stack) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(N, 3) points in LPS, and the share of the stack's level edges at each."""
    cut = stack_windows(stack, _COARSE)
    images = np.sqrt(cut.slabs[cut.windows[:, 1]] / 255)  # so that bright fluid does not outvote the bone
    tissue = scipy.ndimage.gaussian_filter(images, (0, 1.5, 1.5)) > 0.28
    inside = scipy.ndimage.gaussian_filter(tissue.astype(float), (0, 3, 3), mode="constant") > 0.9
    down, across = np.abs(np.gradient(images, axis=(1, 2)))
    edges = ((down - across).clip(0) ** 2 * inside).ravel()
    return frame_points(cut.frames_mm, _COARSE.pixels).reshape(-1, 3), edges / (edges.sum() or 1)


# %% [markdown]
# ## The centre
#
# The edges are summed at each height, and weighted by a wide bell about the middle of the field, since the technologist did aim at the knee.
# The peak is the joint line. A study with only axial stacks, or with no edges, keeps the middle of its field.


# %%
#| exporti
def knee_centre(stacks: Sequence[Stack]) -> NDArray[np.float64]:
    """The middle of the tibiofemoral joint in LPS millimetres, from one or more stacks of a knee."""
    middle: NDArray[np.float64] = np.median([stack.centre_mm for stack in stacks], axis=0)
    found = [_level_edges(stack) for stack in stacks if stack.plane != "axial"]
    if not any(edges.any() for _, edges in found):
        return middle
    points, edges = (np.concatenate(parts) for parts in zip(*found, strict=True))
    heights = np.arange(-70.0, 71)
    profile, _ = np.histogram(points[:, 2] - middle[2], len(heights), (-70.5, 70.5), weights=edges)
    line = (
        middle[2] + heights[(scipy.ndimage.gaussian_filter1d(profile, 4) * np.exp(-((heights / 30) ** 2) / 2)).argmax()]
    )
    near = np.sqrt(edges) * np.exp(-(((points[:, 2] - line) / 8) ** 2) / 2)
    return np.array([*np.average(points[:, :2], axis=0, weights=near + 1e-30), line])


# %% [markdown]
# Views are cut from a `Knee`, which works the centre out once, and only if a view asks for it. Where [label masks](../00_io/08_masks.ipynb) give the
# `joint`, or one of the regions below, they outrank the rule.


# %%
#| exporti
@dataclass(frozen=True)
class Knee:
    """The stacks that were chosen from a study."""

    stacks: Sequence[Stack]
    masked_mm: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # boxes from label masks, by region

    @property
    def field_mm(self) -> NDArray[np.float64]:
        return np.asarray(np.median([stack.centre_mm for stack in self.stacks], axis=0))

    @cached_property
    def joint_mm(self) -> NDArray[np.float64]:
        return (
            np.asarray(self.masked_mm["joint"].mean(axis=0)) if "joint" in self.masked_mm else knee_centre(self.stacks)
        )


# %% [markdown]
# On the **real** oblique knee, the rule (orange) lies between the condyles, at the height of the joint space in both compartments.
# The middle of the field (blue) is in the femur. The coronal picture is cut across the sagittal slices, which is why it is coarse.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks
from cellmri.knee.phantom import example_knee

stack = [one for one in read_stacks(example_knee()) if one.plane == "sagittal"][:3][-1]
joint, middle = stack.to_index(knee_centre([stack])), stack.to_index(stack.centre_mm)
real = "SIMULATED" not in stack.header.scanner
labelled = (11.5, 148, 135)  # model-labelled, from these pictures
assert not real or (np.abs(joint - labelled) * stack.spacing_mm < (8, 5, 10)).all()

with figure(1, 4, (11, 3.4), width_ratios=[5, 5, 5, 3]) as (drawn, panels):
    for panel, k, title in zip(
        panels,
        (len(stack.slices) // 4, round(joint[0]), 3 * len(stack.slices) // 4 - 1),
        ("medial", "through the centre", "lateral"),
        strict=False,
    ):
        panel.imshow(stack.pixels[k], cmap="gray")
        panel.plot(middle[2], middle[1], "C0x", joint[2], joint[1], "C1+", markersize=12, markeredgewidth=2)
        panel.set(title=title)
    panels[3].imshow(stack.pixels[:, :, round(joint[2])].T, cmap="gray", aspect=0.625 / 4, interpolation="bilinear")
    panels[3].plot(middle[0], middle[1], "C0x", joint[0], joint[1], "C1+", markersize=12, markeredgewidth=2)
    panels[3].set(title="coronal")
    for panel in panels:
        panel.axis("off")
drawn

# %% [markdown]
# ## Close-ups
#
# At 140 mm on 384 pixels, a 2 mm tear is five pixels wide. At 80 mm it is ten, and the scanner usually recorded that much. A *regional view* is
# a crop about a part of the joint, cut from the original pixels at the same size as the whole view. It enters the bag as one more stack with a
# tag of its own, so every model can read it: `views.kinds = whole, medial, lateral, patella`.
#
# A region is a fixed step from the joint's centre: medial, posterior and superior, in millimetres. It is limited in depth
# too, and a stack that does not pass through it gives no windows. `above_mm` adds depth upward in axial stacks, where a crop about the joint
# loses the fluid above the kneecap.

# %%
#| exporti
REGIONS_MM = {
    "joint": (0, 0, 0),
    "medial": (22, 5, 0),
    "lateral": (-22, 5, 0),
    "patella": (0, -32, 30),
    "popliteal": (15, 40, 5),
}


@dataclass(frozen=True)
class RegionSettings:
    """The size of a close-up. In a recipe, these are the keys `views.regions.*`."""

    crop_mm: Annotated[float, Field(gt=0)] = 80.0
    depth_mm: Annotated[float, Field(gt=0)] = 36.0  # between which its windows are centred
    above_mm: Annotated[float, Field(ge=0)] = 0.0
    windows: Annotated[int, Field(ge=1)] = 6
    labels: tuple[str, ...] = ()  # regions from label masks, such as joint=1&2

    def __post_init__(self) -> None:
        parse_labels(self.labels)

    @property
    def of_crops(self) -> list[str]:
        """Those of `labels` that place a crop. The others are the anatomy boxes of findings."""
        return [entry for entry in self.labels if entry.partition("=")[0].strip() in REGIONS_MM]


def _place(stack: Stack, knee: Knee, step_mm: tuple[float, float, float]) -> NDArray[np.float64]:
    return np.asarray(knee.joint_mm + np.multiply(step_mm, [-1 if stack.side == "left" else 1, 1, 1]))


def _close_up(stack: Stack, point_mm: NDArray[np.float64], whole: Sampling, size: RegionSettings) -> Windows | None:
    if (span := span_about(stack, point_mm, size.depth_mm)) is None:
        return None
    return stack_windows(stack, replace(whole, crop_mm=size.crop_mm, windows=size.windows, span=span), point_mm)


def region_windows(stack: Stack, knee: Knee, region: str, whole: Sampling, size: RegionSettings) -> Windows | None:
    """A close-up of one of `REGIONS_MM`, with as many pixels as the `whole` view."""
    above = size.above_mm * (stack.plane == "axial")
    box = knee.masked_mm.get(region)
    point = _place(stack, knee, REGIONS_MM[region]) if box is None else box.mean(axis=0)
    return _close_up(stack, point + np.array([0, 0, above / 2]), whole, replace(size, depth_mm=size.depth_mm + above))


# %% [markdown]
# ## Halves
#
# The [compartment model](../16_model/08_heads.ipynb) needs views that *cannot* show the other compartment. A half is a coronal or axial crop that
# ends at the midline, or sagittal windows well to one side of it. The lateral half is cut as if the knee were the other one, which mirrors it
# into the medial half's convention. Its frames still say where it really is.

# %%
#| exporti
HALVES = {"medial half": 1, "lateral half": -1}
_HALF_MM = 54


def half_windows(stack: Stack, knee: Knee, half: str, whole: Sampling, size: RegionSettings) -> Windows | None:
    """One compartment, with the midline on the left of the picture or toward its first slice."""
    sagittal, medial = stack.plane == "sagittal", HALVES[half]
    point = _place(stack, knee, (medial * (22 if sagittal else _HALF_MM / 2), 5, 0))
    if medial < 0:
        stack = replace(stack, sided=Sided("right" if stack.side == "left" else "left", "mirrored"))
    size = replace(size, crop_mm=_HALF_MM, depth_mm=min(size.depth_mm, 18) if sagittal else size.depth_mm)
    return _close_up(stack, point, replace(whole, neighbours="adjacent"), size)


# %% [markdown]
# The **real** knee, with one window of each view. The same point of the medial meniscus is marked wherever a window passes through it.

# %%
knee, whole, one = Knee([stack]), Sampling(pixels=128, windows=1, span=(0.75, 0.75)), RegionSettings(windows=1)
cuts = {"whole": stack_windows(stack, whole)}
cuts |= {region: region_windows(stack, knee, region, whole, one) for region in ("medial", "lateral", "patella")}
cuts |= {half: half_windows(stack, knee, half, whole, one) for half in HALVES}
horn_mm, marked = stack.to_patient([6, 150, 163]), []

with figure(1, 6, (12, 2.4)) as (drawn, panels):
    for panel, (name, cut) in zip(panels, cuts.items(), strict=True):
        centre, *edges = cut.frames_mm[0]
        down, across = (horn_mm - centre) @ np.linalg.pinv(edges)
        panel.imshow(cut.slabs[cut.windows[0, 1]], cmap="gray", extent=(-0.5, 0.5, 0.5, -0.5))
        if np.linalg.norm(centre + np.array([down, across]) @ edges - horn_mm) < 6:
            panel.plot(across, down, "C1+")
            marked.append(name)
        panel.set(title=name)
        panel.axis("off")
assert not real or marked == ["whole", "medial", "medial half"]
drawn
