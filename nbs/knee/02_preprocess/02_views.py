# %% [markdown]
# # Views: what the model is shown
#
# A model sees a study as a bag of windows, each tagged with its role and its place in the patient. This notebook chooses the
# stacks and fills the bag. Training and prediction both call `study_views`, so they cannot drift apart.

# %%
#| default_exp knee.preprocess.views

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.settings import load_settings
from cellmri.knee.dicom import Study
from cellmri.knee.io.masks import mask_boxes
from cellmri.knee.io.series import PLANES, ROLE_WORDS, Side, Sided
from cellmri.knee.io.stacks import Stack
from cellmri.knee.preprocess.crops import HALVES, REGIONS_MM, Knee, RegionSettings, half_windows, region_windows
from cellmri.knee.preprocess.windows import CHANNEL_ROLES, Sampling, Windows, across_roles, stack_windows

Part = TypeVar("Part")
ACQUISITION = ("thickness_mm", "te_ms", "tr_ms", "ti_ms", "tilt_degrees", "fluid", "fat_suppressed", "three_d")


def named(parts: Mapping[str, Part], name: str, setting: str) -> Part:
    """The part that a setting names."""
    if name not in parts:
        raise InputError(f"{setting}: there is no part called '{name}'. {did_you_mean(name, parts)}")
    return parts[name]


# %% [markdown]
# A recipe lists the *roles* that it wants, and the *kinds* of view to cut from the stack that fills each. A kind is a function of
# that stack, the knee that it belongs to and the settings; it may decline a stack by returning None. Every pair of kind and
# role has its own tag, so to the model a close-up is simply one more stack.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class ViewSettings(Sampling):
    """Which stacks are shown, and how they are cropped and sampled."""

    roles: tuple[str, ...] = tuple(f"{plane} {kind}" for kind in ("fluid fs", "nofs") for plane in PLANES)
    kinds: tuple[str, ...] = ("whole",)
    centre: Literal["field", "joint"] = "field"  # of the whole view and of the knee frame
    channels: Literal["slices", "roles"] = "slices"  # three neighbouring slices, or six contrasts
    regions: RegionSettings = RegionSettings()
    mirror: bool = True  # show a left knee as a right one
    geometry: bool = True  # if not, every stack is shown as those without geometry are
    auto: tuple[
        Literal["roles", "crop_mm", "pixels", "mirror", "geometry"], ...
    ] = ()  # still to be chosen from the data

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind in self.kinds or [""]:
            named(VIEWS, kind, "views.kinds")
        for word in " ".join(self.roles).split() or [""]:
            if word not in ROLE_WORDS:
                raise InputError(f"views.roles: '{word}' does not describe a role. {did_you_mean(word, ROLE_WORDS)}")

    @property
    def tags(self) -> tuple[str, ...]:
        """The name of each value that `Views.role` can take."""
        return tuple(f"{role}, {kind}".removesuffix(", whole") for kind in self.kinds for role in self.roles)

    @property
    def channel_count(self) -> int:
        return len(CHANNEL_ROLES) if self.channels == "roles" else 3


@dataclass(frozen=True)
class Views:
    """The windows of one study. Neighbouring windows share slabs, so each slab is stored once."""

    slabs: NDArray[np.uint8]  # (slab, row, column)
    windows: NDArray[np.int64]  # (window, 3): indices into `slabs`
    role: NDArray[np.int64]  # (window,): index into `ViewSettings.tags`
    frames_mm: NDArray[np.float64]  # (window, 3, 3): in LPS, its centre, its full height and its full width
    centre_mm: NDArray[np.float64]  # (3,): the origin of the knee frame, in LPS
    side: Side
    series: tuple[str, ...]  # for each role, the series that fills it; empty if the role is missing
    share_used: float  # of the study's slices
    # (window, fact): those of `ACQUISITION`, NaN where the headers are silent
    acquisition: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, len(ACQUISITION)), np.float32))

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """(window, 3, row, column)."""
        return self.slabs[self.windows]

    @property
    def knee_frames_mm(self) -> NDArray[np.float64]:
        """`frames_mm` measured from the knee's centre with x medial, and so alike for a left and a right knee."""
        return (self.frames_mm - np.outer([1, 0, 0], self.centre_mm)) * [-1 if self.side == "left" else 1, 1, 1]


# %%
#| exporti
def _whole(stack: Stack, knee: Knee, settings: ViewSettings) -> Windows:
    return stack_windows(stack, settings, knee.joint_mm if settings.centre == "joint" else None)


def _part_of(name: str, stack: Stack, knee: Knee, settings: ViewSettings) -> Windows | None:
    return (half_windows if name in HALVES else region_windows)(stack, knee, name, settings, settings.regions)


VIEWS: dict[str, Callable[[Stack, Knee, ViewSettings], Windows | None]] = {
    "whole": _whole,
    **{name: partial(_part_of, name) for name in (*REGIONS_MM, *HALVES)},
}

# %% [markdown]
# A recipe's view settings can be had by themselves, without importing torch. One that the recipe or the user states is the same whatever the defaults
# are, and is no longer for [the data to choose](03_auto.ipynb).


# %%
#| exporti
def recipe_views(
    recipe: str | None = None, file: str | Path | None = None, overrides: Sequence[str] = ()
) -> ViewSettings:
    unusual = ViewSettings(roles=("3d",), crop_mm=1, pixels=16, mirror=False, geometry=False)
    views, other = (
        load_settings(one, "knee", recipe or "knee", file, overrides, "views") for one in (ViewSettings(), unusual)
    )
    return replace(views, auto=tuple(key for key in views.auto if getattr(views, key) != getattr(other, key)))


# %% [markdown]
# ## One stack for each role
#
# Each role in the recipe takes the best stack that matches it: without contrast agent, covering the joint, 2D, not
# steeply oblique, and with an echo time near the 35 ms that knee protocols favour. A role that nothing matches gets no
# windows. It is never filled with another contrast, which would teach the model that the role's name means nothing.


# %%
#| exporti
def _shortcomings(stack: Stack) -> tuple[float, ...]:
    header, depth_mm = stack.header, float(np.ptp(stack.depths_mm))
    oblique = np.abs(stack.steps_mm[0]).max() < 0.94 * stack.spacing_mm[0]
    timing = abs((header.te_ms or 0) - 35), header.time_point
    return (
        header.contrast_agent,
        -min(round(depth_mm) // 20, 3),
        header.three_d,
        oblique,
        *timing,
        -header.series_number,
    )


def choose_stacks(stacks: Sequence[Stack], roles: Sequence[str]) -> dict[int, Stack]:
    """The stack that fills each role, by the role's index. No stack serves twice, and missing roles are absent."""
    chosen: dict[int, Stack] = {}
    for index, role in enumerate(roles):
        if free := [s for s in stacks if s.role.matches(role) and not s.unused and s not in chosen.values()]:
            chosen[index] = min(free, key=_shortcomings)
    return chosen


def _acquisition(stack: Stack, part: Windows) -> NDArray[np.float32]:
    header, role = stack.header, stack.role
    tilt = np.degrees(np.arccos(min(np.abs(stack.steps_mm[0]).max() / stack.spacing_mm[0], 1)))
    timing = [header.te_ms, header.tr_ms, header.ti_ms]
    facts = [part.thickness_mm, *timing, tilt, role.fluid, role.fat_suppressed, role.three_d]
    return np.tile(np.array(facts, dtype=np.float32), (len(part.windows), 1))


# %% [markdown]
# ## Scans without geometry
#
# A PNG or a bare array does not say how large a pixel is, or which knee it shows. Nothing can be cropped in millimetres, and mirroring would be a guess. So
# such a stack is shown whole and as it lies. Its positions are nominal: the longer side of the picture counts as `crop_mm`, and its depth as at most that
# of a knee.

# %%
#| exporti
_NOMINAL_DEPTH_MM = 120


def _as_shown(stack: Stack, settings: ViewSettings) -> Stack:
    if not (stack.has_geometry and settings.geometry):
        depths, normal = stack.depths_mm, stack.steps_mm[0] / stack.spacing_mm[0]
        deep = min(1.0, _NOMINAL_DEPTH_MM / (np.ptp(depths) or 1))
        wide = settings.crop_mm / (stack.shape[1:] * stack.spacing_mm[1:]).max()
        steps = stack.steps_mm * np.c_[[deep, wide, wide]]
        corner = (1 - np.array(stack.shape[1:])) / 2 @ steps[1:]
        origins = corner + np.outer(deep * (depths - depths[[0, -1]].mean()), normal)
        stack = replace(stack, origins_mm=origins, steps_mm=steps, sided=Sided("unknown", "no geometry"))
    stack = stack if settings.mirror else replace(stack, sided=Sided("unknown", "not mirrored"))
    reused = settings.kinds != ("whole",) or settings.centre == "joint"  # If not, remembering slices only costs time.
    return replace(stack, kept={}) if reused and stack.kept is None else stack


# %%
#| exporti
def study_views(study: Study, settings: ViewSettings) -> Views | None:
    """The windows of a study, decoding only the slices they need; None if no stack fills any role."""
    stacks = [_as_shown(stack, settings) for stack in study.stacks]
    chosen = choose_stacks(stacks, settings.roles)
    contrasts = choose_stacks(stacks, CHANNEL_ROLES) if settings.channels == "roles" else {}
    knee = Knee(list(chosen.values()), mask_boxes(stacks, settings.regions.of_crops))
    parts: dict[int, Windows] = {}
    read: set[tuple[int, int]] = set()
    for number, kind in enumerate(settings.kinds):
        for role, stack in chosen.items():
            if part := VIEWS[kind](stack, knee, settings):
                part = across_roles(part, stack, contrasts, settings) if contrasts else part
                parts[number * len(settings.roles) + role] = part
                read |= {(role, k) for k in part.slices}
    if not parts:
        return None
    starts = np.cumsum([0, *(len(part.slabs) for part in parts.values())])[:-1]
    return Views(
        slabs=np.concatenate([part.slabs for part in parts.values()]),
        windows=np.concatenate([part.windows + start for part, start in zip(parts.values(), starts, strict=True)]),
        role=np.repeat(list(parts), [len(part.windows) for part in parts.values()]),
        frames_mm=np.concatenate([part.frames_mm for part in parts.values()]),
        centre_mm=knee.joint_mm if settings.centre == "joint" else knee.field_mm,
        side=replace(study, stacks=tuple(stacks)).side,
        series=tuple(chosen[k].header.series if k in chosen else "" for k in range(len(settings.roles))),
        share_used=len(read) / sum(len(stack.slices) for stack in study.stacks),
        acquisition=np.concatenate([_acquisition(chosen[k % len(settings.roles)], part) for k, part in parts.items()]),
    )


# %% [markdown]
# The **real** knee fills one role of six. Its windows run from lateral to medial, with the three slices drawn as red, green and
# blue: where the picture is grey, the anatomy does not change between slices.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import example_knee

[study] = read_studies(example_knee()).studies
settings = ViewSettings(windows=5, span=(0.15, 0.85))
views = study_views(study, settings)
assert views is not None and (np.diff(views.knee_frames_mm[:5, 0, 0]) > 0).all()

with figure(1, 5, (12, 3)) as (drawn, panels):
    for panel, window, frame in zip(panels, views.pixels, views.knee_frames_mm, strict=False):
        panel.imshow(window.transpose(1, 2, 0))
        panel.set(title=f"{frame[0, 0]:+.0f} mm medial")
        panel.axis("off")
    drawn.suptitle(f"At {settings.mm_per_pixel:.2f} mm a pixel, using {views.share_used:.0%} of the slices")
drawn
