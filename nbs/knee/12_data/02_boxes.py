# %% [markdown]
# # Boxes
#
# A box says where. An *anatomy* box says where a finding is judged, and a healthy meniscus has one. A *lesion* box says where something
# abnormal can be seen. Both are given in patient millimetres, the one frame that every series and every crop shares.
#
# | Column | Holds |
# |---|---|
# | `study`, `finding` | as in the table of labels |
# | `x_min` ... `z_max` | two corners in LPS millimetres, as in DICOM headers |
# | `kind` | `anatomy` or `lesion` (the default) |
# | `series` | optional: the UID of the one series that the row speaks of |
# | `state` | optional: `present` (the default); or, with no corners, `invisible` (there, but not to be seen) or `negative` (looked for, and absent) |
#
# The `NAME.citations.csv` that a [model reader](../07_llm/04_labeller.ipynb) writes is such a table. Its `slice` column marks each row as a *citation*,
# which speaks of one slice and says nothing of the others.

# %%
#| default_exp knee.data.boxes

# %%
#| exporti
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.base.tables import name_key, numbers, read_table, refuse_rows
from cellmri.knee.preprocess.cache import Prepared
from cellmri.knee.preprocess.crops import REGIONS_MM
from cellmri.knee.reports.texts import ID_NAMES, column_named

CORNERS = [f"{axis}_{end}" for end in ("min", "max") for axis in "xyz"]
EVERY_ROLE, NO_ROLE = -1, -2  # a row that names no series, and one whose series no view shows
_SHARES = ["left", "top", "right", "bottom"]


@dataclass(frozen=True)
class BoxSettings:
    """In a recipe, these are the keys `boxes.*`."""

    tables: tuple[str, ...] = ()  # of boxes or citations, relative to the data folder
    bad_rows: Literal["fail", "skip"] = "fail"  # either way, each is named


def corners_of(boxes: pd.DataFrame) -> NDArray[np.float64]:
    """(row, 2, 3): the low and the high corner."""
    return np.array(boxes[CORNERS], dtype=float).reshape(-1, 2, 3)


def no_boxes() -> pd.DataFrame:
    return pd.DataFrame(columns=["study", "finding", "kind", "state", "cited", "role", *CORNERS])


# %% [markdown]
# ## Reading
#
# A citation without a box of its own covers its whole slice. It gets the kind `slice`: it counts when we ask [what a crop
# retains](../25_analysis/01_checks.ipynb), and teaches no location.


# %%
#| exporti
def _words(table: pd.DataFrame, column: str, choices: Sequence[str]) -> pd.Series:
    words = table.get(column, pd.Series("", table.index, dtype=str)).str.lower().replace("", choices[0])
    if column in table:
        refuse_rows(table, column, ~words.isin(choices), " or ".join(choices))
    return words


def _read(path: Path) -> pd.DataFrame:
    optional = ["kind", "state", "series", "SeriesInstanceUID", "slice", "units", *_SHARES]
    table = read_table(path, ["finding", *CORNERS], optional)
    if (ids := column_named(table, ID_NAMES)) is None:
        raise InputError(f"{path} has no column of study ids. Add one called study.")
    _words(table, "units", ["mm"])
    boxes = pd.DataFrame({name: numbers(table, name, blank=True) for name in CORNERS}, table.index).assign(
        study=table[ids],
        finding=table["finding"],
        kind=_words(table, "kind", ["lesion", "anatomy"]),
        state=_words(table, "state", ["present", "invisible", "negative"]),
        series=table.get("series", table.get("SeriesInstanceUID", "")),
        cited=table.get("slice", "") != "",
        file=str(path),
        row=table.index.astype(str),
    )
    if set(_SHARES) <= set(table):
        shares = np.transpose([numbers(table, name, blank=True) for name in _SHARES])
        boxes.loc[boxes["cited"] & (shares == (0, 0, 1, 1)).all(axis=1), "kind"] = "slice"
    return boxes


# %% [markdown]
# ## Is it where it says?
#
# A box in the wrong units trains a model to look at nothing, and no loss curve shows it. So every row is checked against the fields that its
# study's stacks really cover. Centimetres are the hard case, since a tenth of a position is often still inside the image. They give themselves
# away by a tiny box that would be much nearer the knee at ten times the scale, or by a file in which most boxes are tiny and would fit at
# that scale.

# %%
#| exporti
_IN_CM = "it seems to be in centimetres, not millimetres"
_SAMPLES = np.array(list(product([0.25, 0.5, 0.75], repeat=3)))


def _within(box: NDArray[np.float64], fields_mm: NDArray[np.float64]) -> bool:
    """Whether the middle part of a box reaches into any of some (field, 4, 3) centres and edges."""
    points = box[0] + _SAMPLES * (box[1] - box[0])
    shares = (points - fields_mm[:, :1]) @ np.linalg.inv(fields_mm[:, 1:])
    slack = 2 / np.linalg.norm(fields_mm[:, None, 1:], axis=-1)
    return bool((np.abs(shares) <= 0.5 + slack).all(axis=-1).any())


def _could_be_cm(box: NDArray[np.float64], study: Prepared) -> bool:
    fields_mm = np.concatenate(list(study.fields_mm.values()))
    return bool((box[1] - box[0]).max() < 17) and _within(10 * box, fields_mm)


def _misplaced(box: NDArray[np.float64], fields_mm: NDArray[np.float64], study: Prepared) -> str:
    longest = (box[1] - box[0]).max()
    now, tenfold = (np.linalg.norm(scale * box.mean(axis=0) - study.centre_mm) for scale in (1, 10))
    if not 1 <= longest <= 300:
        return f"its longest side is {longest:.3g}, which cannot be millimetres"
    if now > 2 * tenfold + 10 and _could_be_cm(box, study):
        return _IN_CM
    if _within(box, fields_mm):
        return ""
    if _within(box * [-1, -1, 1], fields_mm):
        return "it lies outside the images, and would fit if it were RAS. For LPS, negate x and y"
    middle, knee = (", ".join(f"{value:.0f}" for value in point) for point in (box.mean(axis=0), study.centre_mm))
    return f"it lies outside the images, at ({middle}) where the knee is at ({knee}). Give LPS millimetres, not voxels"


def _fault(row: Mapping[Any, Any], box: NDArray[np.float64], study: Prepared, findings: Sequence[str]) -> str:
    if row["finding"] not in findings:
        return f"there is no finding '{row['finding']}'. {did_you_mean(row['finding'], findings)}"
    if row["series"] and row["series"] not in study.fields_mm:
        return f"its study has no series {row['series']}"
    if row["state"] != "present":
        return (
            ""
            if np.isnan(box).all() and row["kind"] == "lesion"
            else f"a row that is {row['state']} is a lesion with no corners"
        )
    if not (box[0] <= box[1]).all():
        return "it needs six corners, with each minimum below its maximum"
    fields = [field for name, own in study.fields_mm.items() for field in own if row["series"] in ("", name)]
    return _misplaced(box, np.array(fields), study)


def _faults(boxes: pd.DataFrame, studies: Mapping[str, Prepared], findings: Sequence[str]) -> Iterator[str]:
    lesions = boxes[boxes["kind"] != "anatomy"]
    states = lesions.groupby(["study", "finding", "series"])["state"].transform("nunique").reindex(boxes.index)
    tiny = [_could_be_cm(box, studies[study]) for box, study in zip(corners_of(boxes), boxes["study"], strict=True)]
    by_file = pd.Series(tiny, boxes.index, bool)[boxes["state"] == "present"].groupby(boxes["file"])
    in_cm = boxes["file"].map((by_file.mean() > 0.5) & (by_file.sum() > 2)).eq(True) & np.array(tiny, dtype=bool)
    for row, box, count, scaled in zip(boxes.to_dict("records"), corners_of(boxes), states, in_cm, strict=True):
        clash = "another row gives this finding and series a different state" * (count > 1)
        yield _IN_CM * scaled or _fault(row, box, studies[row["study"]], findings) or clash


def _listed(boxes: pd.DataFrame, causes: Sequence[str]) -> str:
    """Every row, with those of one file and cause on one line."""
    by_cause = boxes.assign(cause=list(causes)).groupby(["file", "cause"], sort=False)["row"].agg(", ".join)
    return "".join(f"\n  {file}, row {rows}: {cause}" for (file, cause), rows in by_cause.to_dict().items())


# %% [markdown]
# ## Into the knee frame
#
# Tokens are measured from the knee's centre with $x$ medial, so boxes are moved there too, once. Rows about studies or findings that this run
# does not have are no fault of the table, and are named in a warning. Any other bad row stops the run, unless `boxes.bad_rows = skip`.


# %%
#| exporti
def _placed(boxes: pd.DataFrame, studies: Mapping[str, Prepared]) -> pd.DataFrame:
    own = [studies[study] for study in boxes["study"]]
    centres = np.reshape([one.centre_mm for one in own], (-1, 1, 3))
    mirrors = np.reshape([(-1 if one.side == "left" else 1, 1, 1) for one in own], (-1, 1, 3))
    corners = np.sort((corners_of(boxes) - centres) * mirrors, axis=1).reshape(-1, 6)
    roles = [
        EVERY_ROLE if not series else one.series.index(series) if series in one.series else NO_ROLE
        for one, series in zip(own, boxes["series"], strict=True)
    ]
    return boxes.assign(role=roles, **dict(zip(CORNERS, corners.T, strict=True)))[no_boxes().columns]


def _table_boxes(
    folder: Path,
    settings: BoxSettings,
    studies: Mapping[str, Prepared],
    findings: Sequence[str],
    others: Sequence[str],
) -> pd.DataFrame:
    boxes = pd.concat([_read(folder / name) for name in settings.tables], ignore_index=True)
    spelling = {name_key(name): name for name in (*others, *findings)}
    ids = {one.uid: study for study, one in studies.items()} | {study: study for study in studies}
    boxes["finding"] = [spelling.get(name_key(name), name) for name in boxes["finding"]]
    strange, unlearnt = ~boxes["study"].isin(list(ids)), boxes["finding"].isin(set(others) - set(findings))
    if (unused := strange | unlearnt).any():
        causes = np.where(strange, "its study is not in the cohort", "its finding is not learnt")[unused]
        warn(f"{unused.sum():,} of {len(boxes):,} boxes are not used.{_listed(boxes[unused], causes.tolist())}")
    boxes = boxes[~unused].assign(study=lambda kept: kept["study"].map(ids))
    faults = np.array(list(_faults(boxes, studies, findings)), dtype=str)
    if (bad := faults != "").any():
        message = f"{bad.sum():,} of {len(boxes):,} boxes cannot be used.{_listed(boxes[bad], faults[bad].tolist())}"
        if settings.bad_rows == "fail":
            raise InputError(f"{message}\nCorrect those rows, or set boxes.bad_rows = skip.")
        warn(message)
    if bad.all():
        raise InputError(f"No box of {', '.join(settings.tables)} is left to use. Check its study ids and findings.")
    return _placed(boxes[~bad], studies).reset_index(drop=True)


# %% [markdown]
# Anatomy boxes can also come from [label masks](../00_io/08_masks.ipynb): each region of `views.regions.labels` that has a finding's name is one.


# %%
#| exporti
def _masked_boxes(studies: Mapping[str, Prepared], findings: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
    spelling = {name_key(name): name for name in (*others, *findings)}
    named = [(study, name, box) for study, one in studies.items() for name, box in one.masked_mm.items()]
    for name in sorted({name for _, name, _ in named if name_key(name) not in spelling} - set(REGIONS_MM)):
        raise InputError(
            f"views.regions.labels: '{name}' is no region and no finding. {did_you_mean(name, [*REGIONS_MM, *findings])}"
        )
    rows = [(study, spelling.get(name_key(name)), *np.ravel(box)) for study, name, box in named]
    boxes = pd.DataFrame([row for row in rows if row[1] in findings], columns=["study", "finding", *CORNERS])
    return _placed(boxes.assign(kind="anatomy", state="present", cited=False, series=""), studies)


def read_boxes(
    folder: Path,
    settings: BoxSettings,
    studies: Mapping[str, Prepared],
    findings: Sequence[str],
    others: Sequence[str] = (),
) -> pd.DataFrame:
    """The boxes of some tables and of the studies' masks, in each study's knee frame. `others` are findings that are known but not learnt."""
    parts = [_table_boxes(folder, settings, studies, findings, others)] if settings.tables else []
    parts += [masked] if len(masked := _masked_boxes(studies, findings, others)) else []
    return pd.concat(parts, ignore_index=True) if parts else no_boxes()


# %% [markdown]
# Where a finding's anatomy usually lies is the median of its boxes. A model keeps those of its training studies, to know where to look in a
# study that has none.


# %%
#| exporti
def usual_regions(boxes: pd.DataFrame, findings: Sequence[str]) -> tuple[tuple[float, ...], ...]:
    """For each finding, the six corners of its median anatomy box, or none."""
    anatomy = boxes[boxes["kind"] == "anatomy"].groupby("finding")[CORNERS].median()
    return tuple(tuple(map(float, anatomy.loc[name])) if name in anatomy.index else () for name in findings)


# %% [markdown]
# A left knee at $x = 80$ mm. The first row is good, and lands 20 mm medial. The others are the same box as people really get it wrong.

# %%
import warnings
from tempfile import TemporaryDirectory

field = [[80, 0, 0], [-90, 0, 0], [0, 0, -150], [0, 150, 0]]
left = {"knee": Prepared("1.2", side="left", centre_mm=(80, 0, 0), series=("1.2.1",), fields_mm={"1.2.1": [field]})}
folder = Path((scratch := TemporaryDirectory()).name)
(folder / "boxes.csv").write_text(
    """study,finding,series,x_min,y_min,z_min,x_max,y_max,z_max
knee,medial meniscus,,50,10,-5,70,30,5
knee,Medial Meniscus,,5,1,-0.5,7,3,0.5
knee,Medial Meniscus,,0.05,0.01,-0.005,0.07,0.03,0.005
knee,Medial Meniscus,,-70,-30,-5,-50,-10,5
knee,Medial Meniscus,,310,250,7,350,270,9
knee,Medial Meniscus,1.2.9,50,10,-5,70,30,5
"""
)
with warnings.catch_warnings(record=True, action="always") as caught:
    boxes = read_boxes(folder, BoxSettings(("boxes.csv",), "skip"), left, ["Medial Meniscus"])
assert corners_of(boxes).mean(axis=1).tolist() == [[20, 20, 0]] and "5 of 6 boxes" in str(caught[0].message)
print(str(caught[0].message).replace(f"{folder}/", ""))
