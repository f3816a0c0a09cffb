# %% [markdown]
# # The phantom: a simulated competition
#
# `write_phantom` writes a folder that looks like the competition's, down to the file names, and beside it everything that
# the competition hides: the true grade of every finding, each study's site and side, and boxes around anatomy and
# lesions. With the truth known, a fault in the pipeline cannot hide behind noisy labels, and the cost of noisy labels can
# be measured. Every figure that comes from it is **simulated**.
#
# | File | Holds |
# |---|---|
# | `train.csv`, `test.csv`, `*_series.csv`, `sample_submission.csv`, `*_series/` | the competition's layout |
# | `reported.csv` | weak labels: what each training study's report says, 0 or 1 |
# | `truth.csv`, `test_truth.csv` | the true findings under the rubric, of the training and of the test studies |
# | `grades.csv` | their grades from 0 to 3, with each study's site, side and split |
# | `boxes.csv`, `test_boxes.csv` | `study,finding,kind` (`anatomy` or `lesion`) and two corners in LPS millimetres |

# %%
#| default_exp knee.phantom

# %%
#| exporti
import itertools
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd

from cellmri.base.datasets import find_dataset
from cellmri.base.errors import InputError
from cellmri.base.tables import write_table
from cellmri.base.workers import map_tasks
from cellmri.knee.dictation import dictate
from cellmri.knee.findings import FINDINGS
from cellmri.knee.simulation.anatomy import POSITIVE_GRADE, REGIONS, Box, injured_knee
from cellmri.knee.simulation.scanner import SITES, Pose, acquire, new_uid, series_tags, write_series

_ID = "StudyInstanceUID"

# %% [markdown]
# ## Who comes to be scanned
#
# Findings travel together: an injury tears a ligament and bruises a bone, and wear affects several compartments. Each
# finding's grade is a cut through a normal variable that shares a hidden factor with its kin, which leaves about a third
# of knees positive and a seventh mild. One study in twenty is the other knee of the patient before, with the same hidden
# factors, so folds must keep patients together; and a few have no patient id at all.

# %%
#| exporti
_FACTOR = dict(zip(FINDINGS, (0, 0, 1, 0, 1, 1, 1, 2, 2, 2, 0, 0), strict=True))  # injury, wear, inflammation


def _cases(count: int, rng: np.random.Generator) -> pd.DataFrame:
    returning = (rng.random(count) < 0.1) & (np.arange(count) % 2 == 1)
    patient = np.cumsum(~returning) - 1
    factors = rng.standard_normal((count, 3))[patient][:, list(_FACTOR.values())]
    grades = np.digitize(0.5 * factors + np.sqrt(0.75) * rng.standard_normal(factors.shape), [0.05, 0.45, 1.0])
    anonymous = (rng.random(count) < 0.05)[patient] & (np.bincount(patient)[patient] == 1)
    about = {
        "patient": np.where(anonymous, "", [f"P{number:05d}" for number in patient]),
        "site": np.array([site.name for site in SITES])[rng.integers(len(SITES), size=count)[patient]],
        "side": np.where((rng.random(count) < 0.5)[patient] ^ returning, "left", "right"),
    }
    index = pd.Index([new_uid(rng) for _ in range(count)], name=_ID)
    return pd.DataFrame(about | dict(zip(FINDINGS, grades.T, strict=True)), index=index)


# %% [markdown]
# ## What gets reported
#
# A report is not an expert's label. The northern site reports by the rubric. The southern one often calls mild soft-tissue
# findings as if they were positive, and the western one tends to leave moderate wear and synovitis unmentioned. `habits`
# scales both tendencies, and at 0 every site reports the truth. Since the sites also *look* different, a model can learn
# the habit from the image. The [wording](13_dictation.ipynb) is in four languages.

# %%
#| exporti
_HABITS = {  # site: (true grade, reported grade, chance, findings)
    "south": (1, 2, 0.6, ("MCL", "Medial Meniscus", "Lateral Meniscus", "Effusion", "Baker's")),
    "west": (2, 0, 0.4, ("Medial OA", "Lateral OA", "PF OA", "Synovitis", "Contusion")),
}


def _reported_grades(cases: pd.DataFrame, habits: float, rng: np.random.Generator) -> pd.DataFrame:
    reported = cases[list(FINDINGS)].copy()
    for site, (grade, said, chance, findings) in _HABITS.items():
        for finding in findings:
            swayed = (cases["site"] == site) & (cases[finding] == grade) & (rng.random(len(cases)) < habits * chance)
            reported.loc[swayed, finding] = said
    return reported


def _reports(cases: pd.DataFrame, reported: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each site writes in its own languages. A finding that a habit has lowered to 0 is left out, not denied."""
    languages = {"north": ["en", "de"], "south": ["es", "tr"], "west": ["en"]}
    texts = []
    for study, grades in reported.iterrows():
        missed = [finding for finding in FINDINGS if grades[finding] < cases.loc[study, finding]]
        texts.append(dictate(grades.to_dict(), rng.choice(languages[cases.loc[study, "site"]]), rng, missed))
    return pd.DataFrame({"Report": texts}, index=reported.index)


# %% [markdown]
# ## One study
#
# Each study has its own random stream, so the files are the same however many workers write them. One study in twelve lacks
# its axial series. The invented names and birth dates are there on purpose: tests search every output for them.


# %%
#| exporti
def _patient_box(box: Box, pose: Pose) -> dict[str, float]:
    corners = np.array(list(itertools.product(*box.T))) @ pose.matrix.T + pose.centre_mm
    ends = {"min": corners.min(axis=0), "max": corners.max(axis=0)}
    return {f"{axis}_{end}": round(ends[end][i], 1) for end in ends for i, axis in enumerate("xyz")}


def _write_study(folder: Path, pixels: int, case: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Write one study's files, and return its rows of the series table and of the box table."""
    study, rng = case[_ID], np.random.default_rng(int(case[_ID].split(".")[-1]))
    [site] = [site for site in SITES if site.name == case["site"]]
    knee, lesions = injured_knee(case, rng)
    pose, rows = Pose.drawn(case["side"], rng), []
    person = {"PatientID": case["patient"], "PatientName": f"Phantom^{case['patient']}", "PatientBirthDate": "19470623"}
    for number, (plane, sequence) in enumerate(site.protocol, start=1):
        if plane == "axial" and rng.random() < 1 / 12:
            continue
        ids = {_ID: study, "SeriesInstanceUID": new_uid(rng)}
        tags = ids | person | series_tags(site, plane, sequence, case["side"]) | {"SeriesNumber": number}
        image = acquire(knee, pose, plane, sequence, site, pixels, rng)
        write_series(
            folder.joinpath(f"{case['split']}_series", *ids.values()), image, tags, rng, site.backwards, site.syntax
        )
        flag = int(sequence in ("pd fs", "stir"))
        rows.append(ids | {"Fluid_Sensitive": flag, "Fat_Suppression": flag, "Anatomical_Plane": plane.title()})
    kinds = {"anatomy": REGIONS, "lesion": lesions}
    boxes = [
        {"study": study, "finding": f, "kind": k, **_patient_box(b, pose)} for k in kinds for f, b in kinds[k].items()
    ]
    return rows, boxes


# %%
#| export
def write_phantom(
    folder: str | Path,
    studies: int = 240,
    *,
    test_studies: int = 8,
    experts: int = 24,
    habits: float = 1,
    pixels: int = 64,
    seed: int = 0,
) -> Path:
    """Write a simulated competition. The first `experts` training studies have their true findings in `train.csv`."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    cases = _cases(studies + test_studies, rng)
    cases.insert(0, "split", np.where(np.arange(len(cases)) < studies, "train", "test"))
    if any(entry.name not in cases.index for entry in folder.glob("*_series/*")):
        raise InputError(f"{folder}: it already holds other studies. Write the phantom to a new folder.")
    work = partial(_write_study, folder, pixels)
    written = map_tasks(work, cases.reset_index().to_dict("records"), "Simulating knees")
    series = pd.DataFrame([row for rows, _ in written for row in rows])
    boxes = pd.DataFrame([box for _, own in written for box in own])

    train, test = cases.index[:studies], cases.index[studies:]
    truth = (cases[list(FINDINGS)] >= POSITIVE_GRADE).astype("Int64")
    reported = _reported_grades(cases.loc[train], habits, rng)
    reports = _reports(cases, reported, rng)
    tables = {
        "reported": (reported >= POSITIVE_GRADE).astype(int).reset_index(),
        "truth": truth.loc[train].reset_index(),
        "test_truth": truth.loc[test].reset_index(),
        "grades": cases.reset_index(),
        "boxes": boxes[boxes["study"].isin(train)],
        "test_boxes": boxes[boxes["study"].isin(test)],
        "train_series": series[series[_ID].isin(train)],
        "test_series": series[series[_ID].isin(test)],
        "test": test.to_frame(index=False),
        "sample_submission": pd.DataFrame(0.5, index=test, columns=list(FINDINGS)).reset_index(),
        "train": reports.join(truth.iloc[: min(experts, studies)]).reset_index(),  # last: it marks a finished phantom
    }
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")
    return folder


# %% [markdown]
# The chapters on images carry one real knee. Where that is absent, they say so and go on with a study of the phantom.


# %%
#| export
def example_knee() -> Path:
    """The folder of one DICOM study."""
    return (
        find_dataset("dicom/knee-multi-echo")
        or write_phantom(mkdtemp(), 1, test_studies=0, pixels=128) / "train_series"
    )


# %% [markdown]
# The boxes are in patient coordinates, so they can be checked against the files alone: the middle of a Baker's cyst must be
# bright on a fluid-sensitive stack, in a left knee as in a right one.

# %%
import tempfile

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks

with tempfile.TemporaryDirectory() as folder:
    data = write_phantom(folder, studies=6, test_studies=1, experts=2, pixels=96, seed=3)
    grades = pd.read_csv(data / "grades.csv", index_col=0).query("split == 'train'")
    boxes = pd.read_csv(data / "boxes.csv").query('kind == "lesion" and finding == "Baker\'s"').set_index("study")
    cysts = grades[grades["Baker's"] >= POSITIVE_GRADE].drop_duplicates("side")
    assert len(cysts) == 2

    with figure(1, 2, (7, 3.8)) as (drawn, panels):
        for panel, (study, case) in zip(panels, cysts.iterrows(), strict=True):
            stack = read_stacks(data / "train_series" / str(study))[1]
            middle = boxes.loc[study].iloc[2:].to_numpy(float).reshape(2, 3).mean(axis=0)
            k, row, column = stack.to_index(middle).round().astype(int)
            assert stack.side == case["side"] and stack.pixels[k, row, column] > np.percentile(stack.pixels, 98)
            panel.imshow(stack.pixels[k], cmap="gray")
            panel.plot(column, row, "r+")
            panel.set(title=f"{stack.side} knee, {case['site']} site")
            panel.axis("off")
        drawn.suptitle("A simulated Baker's cyst is medial in either knee")
drawn
