# %% [markdown]
# # Views that suit the data
#
# Six roles, a 140 mm crop and one canonical side are right for a knee protocol. They are wrong for a spine, which has two sagittal series, is 300 mm long and
# has no other side. So the default recipe lists those settings under `views.auto`, and they are chosen from the headers before any pixel is read. No label is
# looked at. What the user sets stays as set, and the choice is stored with the model, which cuts new studies in the same way.

# %%
#| default_exp knee.preprocess.auto

# %%
#| exporti
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cellmri.knee.dicom import Study
from cellmri.knee.io.stacks import Stack
from cellmri.knee.preprocess.views import ViewSettings

# %% [markdown]
# ## Roles
#
# We count the kinds of series, by plane, weighting and fat suppression, and keep the six commonest that at least one study in twenty has. A second series of
# one kind gets a role of its own after all the first ones. A rare kind is added only for a study that would otherwise have nothing to show. Roles are then put
# in order from the most specific, since a vague one would take a stack that another needs.

# %%
#| exporti
_MOST_ROLES, _RAREST = 6, 0.05


def _roles(studies: Sequence[Sequence[Stack]]) -> tuple[str, ...]:
    kinds = [Counter(str(stack.role).rsplit(maxsplit=1)[0] for stack in stacks) for stacks in studies]
    counts = Counter((nth, kind) for held in kinds for kind in held for nth in range(min(held[kind], 2)))
    common = [entry for entry in counts if counts[entry] >= _RAREST * len(studies)]
    roles = [kind for _, kind in sorted(common, key=lambda entry: (entry[0], -counts[entry], entry[1]))][:_MOST_ROLES]
    for held, stacks in zip(kinds, studies, strict=True):
        if not any(stack.role.matches(role) for stack in stacks for role in roles):
            roles.append(min(held))
    return tuple(sorted(roles, key=lambda role: (-len(role.split()), role)))


# %% [markdown]
# ## The field
#
# The data are knees if most headers that name a body part name the knee or, where none is named, if the field is no wider than a limb's. Knees are cropped and
# mirrored. Anything else is shown whole, unmirrored, on enough pixels for 0.7 mm each where the scanner recorded that much. Sizes are multiples of 112,
# which both
# 14- and 16-pixel patches divide, and stop at 560.

# %%
#| exporti
_LIMB_MM, _COARSEST_MM, _STEP, _MOST_PIXELS = 220, 0.7, 112, 560
_VAGUE_PARTS = ("", "extremity", "leg", "lowerlimb", "lower_extremity", "joint", "unknown", "other")


def _field_mm(stack: Stack) -> float:
    return float((stack.shape[1:] * stack.spacing_mm[1:]).max())


def _are_knees(stacks: Sequence[Stack]) -> bool:
    if named := [stack.body_part for stack in stacks if stack.body_part not in _VAGUE_PARTS]:
        return 2 * sum("knee" in part or "patella" in part for part in named) >= len(named)
    return bool(np.median([_field_mm(stack) for stack in stacks]) <= _LIMB_MM)


def fit_to_data(settings: ViewSettings, studies: Sequence[Study]) -> ViewSettings:
    """The settings with those of `auto` chosen for these studies."""
    usable = [shown for study in studies if (shown := [stack for stack in study.stacks if not stack.unused])]
    if not (settings.auto and usable):
        return replace(settings, auto=())
    stacks = [stack for shown in usable for stack in shown]
    placed = [stack for stack in stacks if stack.has_geometry]
    chosen: dict[str, Any] = {"roles": _roles(usable), "geometry": 2 * len(placed) >= len(stacks)}
    chosen["mirror"] = chosen["geometry"] and _are_knees(placed)
    if chosen["geometry"]:
        whole_mm = 10.0 * math.ceil(np.quantile([_field_mm(stack) for stack in placed], 0.9) / 10 - 1e-3)
        chosen["crop_mm"] = whole_mm if "crop_mm" in settings.auto and not chosen["mirror"] else settings.crop_mm
        pixel_mm = max(_COARSEST_MM, float(np.median([stack.spacing_mm[1:].min() for stack in placed])))
        chosen["pixels"] = min(
            max(_STEP * math.ceil(chosen["crop_mm"] / pixel_mm / _STEP), settings.pixels), _MOST_PIXELS
        )
    return replace(settings, auto=(), **{key: value for key, value in chosen.items() if key in settings.auto})


def describe_views(settings: ViewSettings) -> str:
    if not settings.geometry:
        return f"each whole picture on {settings.pixels} pixels, not mirrored: the scans have no geometry, so millimetres are unknown"
    sides = "left knees are mirrored" if settings.mirror else "not mirrored"
    return f"{settings.mm_per_pixel:.2f} mm a pixel ({settings.crop_mm:g} mm on {settings.pixels} pixels); {sides}"


# %% [markdown]
# One recipe, on a knee in DICOM and on lumbar MRI in PNG files. This is what the model is shown of each.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure
from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import study_views

open_ended = ViewSettings(auto=("roles", "crop_mm", "pixels", "mirror", "geometry"))
folders = {"knee": example_knee(), "spine": find_dataset("spine-mri")}
with figure(1, 4, (11, 3.2)) as (drawn, panels):
    free = iter(panels)
    for name, studies in ((name, read_studies(folder).studies) for name, folder in folders.items() if folder):
        settings = fit_to_data(open_ended, studies)
        print(f"{name}: {describe_views(settings)}.\n  Roles: {', '.join(settings.roles)}.")
        assert settings.mirror == (name == "knee")
        views = study_views(studies[0], settings)
        for role, panel in zip(np.unique(views.role)[:2], free, strict=False):
            windows = views.pixels[views.role == role]
            panel.imshow(windows[2 * len(windows) // 3, 1], cmap="gray")
            panel.set(title=f"{name}: {settings.roles[role]}")
    for panel in panels:
        panel.axis("off")
drawn
