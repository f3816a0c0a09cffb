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
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html import escape
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cellmri.base.errors import InputError, first_few
from cellmri.base.files import atomic, writing
from cellmri.base.tables import write_table
from cellmri.base.workers import map_tasks
from cellmri.knee.dicom import Study, read_studies
from cellmri.knee.io.headers import Unreadable
from cellmri.knee.io.stacks import Stack
from cellmri.knee.preprocess.auto import describe_views, fit_to_data
from cellmri.knee.preprocess.views import ViewSettings, choose_stacks, recipe_views, study_views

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
            "pixel_mm": round(stack.spacing_mm[1:].mean(), 3) if stack.has_geometry else None,
            "step_mm": round(stack.spacing_mm[0], 2) if stack.has_geometry and len(stack.slices) > 1 else None,
            "shown_as": shown.get(stack, ""),
            "role_evidence": stack.role.evidence,
            "side_evidence": stack.sided.evidence,
        }


def _described(study: Study, settings: ViewSettings) -> Iterator[str]:
    yield f"Study {study.id}"
    for row in _rows(study, settings):
        size = f"{row['slices']} x {row['rows']} x {row['columns']}"
        size += f" at {row['pixel_mm']:.2f} mm" if row["pixel_mm"] else ", no geometry"
        shown = f" -> shown as '{row['shown_as']}'" if row["shown_as"] else ""
        yield f"  series {row['number'] or row['series']}: {row['role']}, {row['side']}, {size}{shown}"
        yield f"      role: {row['role_evidence']}. side: {row['side_evidence']}."
        if row["problem"]:
            yield f"      problem: {row['problem']}"
    for series, count, reason in study.left_out:
        yield f"  left out: {f'{count} slices of series ' if count else ''}{series}: {reason}"
    for cause in dict.fromkeys(error.cause for error in study.unreadable):
        yield f"  unreadable: {first_few(error.file for error in study.unreadable if error.cause == cause)}: {cause}"
    if not (study.stacks or study.left_out or study.unreadable):
        yield f"  empty: {study.folder} holds no scan. Export the study again."
    chosen = choose_stacks(study.stacks, settings.roles)
    if study.stacks and (missing := [role for k, role in enumerate(settings.roles) if k not in chosen]):
        yield f"  missing roles, which are masked: {', '.join(missing)}"


# %% [markdown]
# ## Contact sheets
#
# A sheet is cut by the very code that feeds the model, and shows its input pixel for pixel: a row for each view, with the middle slices of up to six
# windows. Small views are enlarged without smoothing, so a coarse recipe looks coarse. A left knee appears mirrored, and if the side is right, the fibula
# is on the left of the coronal slices and at the start of the sagittal row. The stacks that the model does not see follow as thumbnails, with the reason.

# %%
#| exporti
_ACROSS, _SMALLEST, _THUMBNAIL, _LINE = 6, 160, 96, 24


def _spread(count: int) -> NDArray[np.intp]:
    return np.unique(((np.arange(_ACROSS) + 0.5) * count / _ACROSS).astype(int))


def _shown_rows(study: Study, settings: ViewSettings) -> Iterator[tuple[str, Image.Image | None]]:
    if (views := study_views(study, settings)) is None:
        return
    stacks, zoom = choose_stacks(study.stacks, settings.roles), -(-_SMALLEST // settings.pixels)
    for tag in np.unique(views.role):
        windows, stack = views.pixels[views.role == tag], stacks[tag % len(settings.roles)]
        slices = windows[:, 1] if settings.channels == "slices" else windows.max(axis=1)
        strip = np.hstack(list(slices[_spread(len(slices))])).repeat(zoom, 0).repeat(zoom, 1)
        side = {"left": "left, mirrored", "right": "right", "unknown": "not mirrored"}[views.side]
        yield (
            f"{_name(stack)}, shown as '{settings.tags[tag]}': {side}; windows: {len(windows)}",
            Image.fromarray(strip),
        )


def _name(stack: Stack) -> str:
    header = stack.header
    return f"Series {header.series_number or header.series}" + (f", TE {header.te_ms:.3g} ms" if header.te_ms else "")


def _thumbnails(stack: Stack) -> Image.Image | None:
    if not stack.header.burned_in:  # That text may name the patient.
        with suppress(Unreadable):
            return stack.strip(_spread(len(stack.slices)), _THUMBNAIL)
    return None


def contact_sheet(study: Study, settings: ViewSettings) -> Image.Image:
    """What a model with these settings is shown of a study, and then what it is not."""
    rows: list[tuple[str, Image.Image | None]] = [(f"Study {study.id}", None)]
    try:
        rows += _shown_rows(study, settings)
    except Unreadable as error:
        rows.append((f"Nothing is shown: {error.cause}", None))
    chosen = choose_stacks(study.stacks, settings.roles).values()
    for stack in (stack for stack in study.stacks if stack not in chosen):
        rows.append(
            (f"{_name(stack)}, not shown: {stack.unused or f'no role is free for {stack.role}'}", _thumbnails(stack))
        )
    font, heights = ImageFont.load_default(14), [_LINE + (strip.height if strip else 0) for _, strip in rows]
    width = max(max(round(font.getlength(title)) + 8, strip.width if strip else 0) for title, strip in rows)
    sheet = Image.new("L", (width, sum(heights)), 255)
    for (title, strip), top in zip(rows, np.cumsum([0, *heights]).tolist(), strict=False):
        ImageDraw.Draw(sheet).text((4, top + 5), title, 0, font)
        if strip:
            sheet.paste(strip, (0, top + _LINE))
    return sheet


# %% [markdown]
# ## The result
#
# Printed, it is the full account. In a notebook it shows the totals, the first rows and the first study's sheet.


# %%
#| exporti
@dataclass(frozen=True, repr=False)
class Inspection:
    """What a folder holds. Print it for the full account; `to_frame()` has a row for each stack."""

    studies: list[Study]
    strays: list[Path]
    settings: ViewSettings
    sheets: Path | None = None
    _held: object = field(default=None, compare=False)  # the temporary folder of an array

    @property
    def table(self) -> pd.DataFrame:
        rows = [row for study in self.studies for row in _rows(study, self.settings)]
        return pd.DataFrame(rows, columns=_COLUMNS.split())

    def to_frame(self) -> pd.DataFrame:
        return self.table

    def sheet(self, study: int | str = 0) -> Image.Image:
        """The contact sheet of a study, by its id or its place in `studies`."""
        if isinstance(study, str) and study not in (ids := [one.id for one in self.studies]):
            raise InputError(f"There is no study '{study}' among {first_few(ids)}.")
        return contact_sheet(self.studies[ids.index(study) if isinstance(study, str) else study], self.settings)

    def _totals(self) -> list[str]:
        sides = Counter(study.side for study in self.studies)
        return [
            f"Studies: {len(self.studies):,} ({', '.join(f'{count:,} {side}' for side, count in sorted(sides.items()))})",
            f"Stacks: {sum(len(study.stacks) for study in self.studies):,}",
            f"Studies with nothing to show: {sum(not choose_stacks(one.stacks, self.settings.roles) for one in self.studies):,}",
            f"Unreadable files: {sum(len(study.unreadable) for study in self.studies):,}",
            f"Stray files skipped (not scans): {len(self.strays):,}",
            f"The model sees: {describe_views(self.settings)}",
            *[f"Contact sheets: {self.sheets}"] * bool(self.sheets),
        ]

    def __repr__(self) -> str:
        return "\n".join(
            [*(line for study in self.studies for line in _described(study, self.settings)), "", *self._totals()]
        )

    def _repr_html_(self) -> str:
        self.sheet().save(picture := BytesIO(), "JPEG", quality=85)
        brief = self.table[["study", "slices", "side", "role", "shown_as", "problem"]]
        image = f'<img alt="The first study" style="max-width:100%" src="data:image/jpeg;base64,{b64encode(picture.getvalue()).decode()}">'
        return f"<p>{'<br>'.join(map(escape, self._totals()))}</p>{brief.to_html(max_rows=8, index=False)}{image}"


# %% [markdown]
# A damaged JPEG stream shows only when the pixels are decoded, so an inspection decodes all that a model could be shown. Settings that the recipe leaves
# to the data are chosen as `knee oof` will choose them.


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
    survey = read_studies(path, sides)
    views = fit_to_data(settings or recipe_views(), survey.studies)
    names = {study.id: re.sub(r"[^\w.-]", "_", study.id) for study in survey.studies if study.stacks}
    files = {study: Path(sheets, f"{name}.png") for study, name in names.items()} if sheets else {}

    def looked_at(study: Study) -> Study:
        if study.id in files:
            with atomic(files[study.id]) as draft:
                contact_sheet(study, views).save(draft, compress_level=1)
        return _decoded(study)

    studies = map_tasks(looked_at, survey.studies, "Inspecting")
    return Inspection(studies, survey.strays, views, Path(sheets) if sheets and files else None)


def inspect(
    scans: str | Path | NDArray[Any],
    *,
    table: str | Path | None = None,
    sheets: str | Path | None = None,
    sides: Mapping[str, str] | None = None,
    recipe: str | None = None,
    settings: str | Path | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
) -> Inspection:
    """The studies in a folder, a file or a (slice, row, column) array, and what a recipe's model would see of them."""
    if not isinstance(scans, str | Path | np.ndarray):
        raise InputError(
            f"The scans are a {type(scans).__name__}. Give a folder, a file or an array of (slice, row, column)."
        )
    views, held = recipe_views(recipe, settings, overrides), None
    if isinstance(scans, np.ndarray):
        held = TemporaryDirectory()
        np.save(file := Path(held.name, "array.npy"), scans, allow_pickle=False)
        scans = file
    with writing(table, inputs=[scans, settings], overwrite=overwrite):
        found = inspect_folder(scans, sheets=sheets, sides=sides, settings=views)
        if table:
            write_table(found.table, table)
    return replace(found, _held=held)


# %% [markdown]
# Of the **real** knee's eight echoes, the model is shown those nearest to 35 ms.

# %%
from cellmri.knee.phantom import example_knee

found = inspect(example_knee())
assert len(found.studies) == 1 and (found.to_frame()["shown_as"] != "").any()
found

# %% [markdown]
# **Real** lumbar MRI as PNG files has no geometry, so it is shown whole and never mirrored.

# %%
from cellmri.base.datasets import find_dataset

spine = find_dataset("spine-mri")
spine and inspect(spine / "studies" / "10")
