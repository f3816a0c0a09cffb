# %% [markdown]
# # Look before you train
#
# A wrong side or a misread contrast raises no error; it only makes the model worse. So the first thing to do with a new folder is to
# look at it: a table of every stack with the evidence for its role and side, a list of what was left out, and a contact sheet of each study.

# %%
#| default_exp knee.inspection

# %%
#| exporti
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cellmri.base.errors import first_few
from cellmri.base.figures import figure
from cellmri.base.files import atomic
from cellmri.base.workers import progress
from cellmri.knee.dicom import Study, read_studies
from cellmri.knee.io.headers import Unreadable
from cellmri.knee.io.stacks import Stack
from cellmri.knee.preprocess.views import ViewSettings, choose_stacks
from cellmri.knee.preprocess.windows import Sampling, stack_windows

# %% [markdown]
# ## One row a stack
#
# `shown_as` is the role that the stack fills under the given view settings, and is empty for a stack that the model would not see.

# %%
#| exporti
_COLUMNS = (
    "study series plane slices side role problem number te_ms rows columns pixel_mm step_mm shown_as "
    "role_evidence side_evidence"
)


def _rows(study: Study, settings: ViewSettings) -> Iterator[dict[str, Any]]:
    shown = {stack: settings.roles[k] for k, stack in choose_stacks(study.stacks, settings.roles).items()}
    damaged = ["the study has an unreadable file"] if study.unreadable else []
    for stack in study.stacks:
        unused = [f"not used: {stack.unused}"] if stack.unused else []
        yield {
            "study": study.id,
            "series": stack.header.series,
            "plane": stack.role.plane or "unknown",
            "slices": len(stack.slices),
            "side": stack.side,
            "role": str(stack.role),
            "problem": "; ".join([*stack.problems, *unused, *damaged]),
            "number": stack.header.series_number,
            "te_ms": stack.header.te_ms,
            "rows": stack.shape[1],
            "columns": stack.shape[2],
            "pixel_mm": round(stack.spacing_mm[1:].mean(), 3),
            "step_mm": round(stack.spacing_mm[0], 2) if len(stack.slices) > 1 else None,
            "shown_as": shown.get(stack, ""),
            "role_evidence": stack.role.evidence,
            "side_evidence": stack.sided.evidence,
        }


def _described(study: Study, settings: ViewSettings) -> Iterator[str]:
    yield f"Study {study.id}"
    for row in _rows(study, settings):
        size = f"{row['slices']} x {row['rows']} x {row['columns']} at {row['pixel_mm']:.2f} mm"
        shown = f" -> shown as '{row['shown_as']}'" if row["shown_as"] else ""
        yield f"  series {row['number']}: {row['role']}, {row['side']}, {size}{shown}"
        yield f"      role: {row['role_evidence']}. side: {row['side_evidence']}."
        if row["problem"]:
            yield f"      problem: {row['problem']}"
    yield from (f"  left out: {count} slices of series {series}: {reason}" for series, count, reason in study.left_out)
    for cause in dict.fromkeys(error.cause for error in study.unreadable):
        yield f"  unreadable: {first_few(error.file for error in study.unreadable if error.cause == cause)}: {cause}"
    if not (study.stacks or study.left_out or study.unreadable):
        yield f"  empty: {study.folder} holds no DICOM image. Export the study again."
    chosen = choose_stacks(study.stacks, settings.roles)
    if study.stacks and (missing := [role for k, role in enumerate(settings.roles) if k not in chosen]):
        yield f"  missing roles, which are masked: {', '.join(missing)}"


# %%
#| export
@dataclass(frozen=True, repr=False)
class Inspection:
    """What a folder holds. Print it for the full account; `table` has a row for each stack."""

    studies: list[Study]
    strays: list[Path]
    settings: ViewSettings

    @property
    def table(self) -> pd.DataFrame:
        rows = [row for study in self.studies for row in _rows(study, self.settings)]
        return pd.DataFrame(rows, columns=_COLUMNS.split())

    def __repr__(self) -> str:
        sides = Counter(study.side for study in self.studies)
        totals = [
            f"Studies: {len(self.studies):,} ({', '.join(f'{count:,} {side}' for side, count in sorted(sides.items()))})",
            f"Stacks: {sum(len(study.stacks) for study in self.studies):,}",
            f"Empty studies: {sum(not (study.stacks or study.unreadable) for study in self.studies):,}",
            f"Unreadable files: {sum(len(study.unreadable) for study in self.studies):,}",
            f"Stray files skipped (not DICOM images): {len(self.strays):,}",
        ]
        return "\n".join([*(line for study in self.studies for line in _described(study, self.settings)), "", *totals])


# %% [markdown]
# ## Contact sheets
#
# Each stack is a row, cut by the very code that feeds the model, so a left knee appears mirrored. If the side is right, every sheet
# has the fibula on the left of its coronal slices and at the start of its sagittal row.

# %%
#| exporti
_ACROSS, _PIXELS = 7, 160


def _strip(stack: Stack) -> np.ndarray:
    field_mm = float((stack.spacing_mm * stack.shape)[1:].max())
    cut = stack_windows(
        stack, Sampling(crop_mm=field_mm, pixels=_PIXELS, windows=_ACROSS, span=(0.1, 0.9), neighbours="sampled")
    )
    return np.hstack(list(cut.slabs))


# %%
#| export
def contact_sheet(study: Study) -> Figure:
    """A few slices of every stack, turned as the model sees them."""
    rows = max(len(study.stacks), 1)
    with figure(rows, 1, (11, 0.4 + 1.8 * rows), squeeze=False) as (drawn, panels):
        drawn.suptitle(f"Study {study.id}")
        for panel, stack in zip(panels[:, 0], study.stacks, strict=False):
            notes = [
                str(stack.role),
                f"TE {stack.header.te_ms:.3g} ms" if stack.header.te_ms else "",
                f"{len(stack.slices)} slices",
            ]
            notes += ["left, mirrored" if stack.side == "left" else f"side {stack.side}", stack.unused]
            try:
                if not stack.header.burned_in:
                    panel.imshow(_strip(stack), cmap="gray", vmin=0, vmax=255)
            except Unreadable:
                notes.append("unreadable")
            panel.set_title(f"Series {stack.header.series_number}: {', '.join(filter(None, notes))}", loc="left")
            panel.set(xlim=(-0.5, _ACROSS * _PIXELS - 0.5))
            panel.axis("off")
    return drawn


# %% [markdown]
# A damaged JPEG stream or a missing codec shows only when the pixels are decoded, so an inspection decodes them all.


# %%
#| exporti
def _decoded(study: Study) -> Study:
    failures = {error.file: error for error in study.unreadable}
    for load, one in [(stack.load, one) for stack in study.stacks if not stack.unused for one in stack.slices]:
        try:
            load(one)
        except Unreadable as error:
            failures.setdefault(error.file, error)
    return replace(study, unreadable=tuple(failures.values()))


# %%
#| export
def inspect_folder(
    path: str | Path,
    *,
    sheets: str | Path | None = None,
    sides: Mapping[str, str] | None = None,
    settings: ViewSettings | None = None,
) -> Inspection:
    """Read every image under a folder, and draw a contact sheet for each study into `sheets` if that is given."""
    survey, studies = read_studies(path, sides), []
    for study in progress(survey.studies, "Inspecting"):
        studies.append(_decoded(study))
        if sheets and study.stacks:
            name = re.sub(r"[^\w.-]", "_", study.id)
            with atomic(Path(sheets) / f"{name}.png") as draft:
                contact_sheet(study).savefig(draft)
    return Inspection(studies, survey.strays, settings or ViewSettings())


# %% [markdown]
# Of the real knee's eight echoes, the model is shown the one nearest to 35 ms.

# %%
from cellmri.base.datasets import fetch_dataset

found = inspect_folder(fetch_dataset("dicom/knee-multi-echo"))
assert len(found.table) == 8 and (found.table["shown_as"] != "").sum() == 1
found.table[["plane", "slices", "side", "role", "te_ms", "shown_as", "side_evidence"]]

# %%
contact_sheet(replace(found.studies[0], stacks=found.studies[0].stacks[::4]))
