# %% [markdown]
# # Folds
#
# Two crops of one embryo overlap, and two studies of one patient look alike. If one is in training and the other is scored, the score
# measures memory. So we split *groups*, never cases.
#
# A split is a [table of cases](00_cases/02_groups.ipynb) with one more column, `fold`.

# %%
#| default_exp evidence.folds

# %%
#| exporti
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cellmri.base.errors import InputError, did_you_mean, first_few
from cellmri.base.tables import integers, read_table
from cellmri.evidence.cases.pseudonyms import is_keyed, spelt_as

# %% [markdown]
# ## Groups from several ties
#
# Cases may be tied in more than one way: the same patient, the very same report, or [the same images](00_cases/01_copies.ipynb). Ties are transitive, so
# a group is a connected component. An empty key ties nobody.


# %%
#| exporti
def tied_groups(ids: Iterable[str], *keys: Iterable[str]) -> list[str]:
    """For each case, the smallest id among the cases tied to it through any of the keys."""
    names = pd.Series(list(ids))
    pairs = [(case, case) for case in range(len(names))]
    for key in keys:
        first: dict[str, int] = {}
        pairs += [(first.setdefault(value, case), case) for case, value in enumerate(key) if value]
    ties = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(len(names), len(names)))
    return list(names.groupby(connected_components(ties, directed=False)[1]).transform("min"))


# %%
patients, reports = ["ann", "ann", "", ""], ["normal", "torn", "torn", ""]
assert tied_groups("abcd", patients, reports) == ["a", "a", "a", "d"]

# %% [markdown]
# ## Splitting
#
# Groups are shuffled, then dealt largest first to the fold that has the fewest cases so far. Users may bring their own folds instead:
# a table with `fold` and one of the units. Either way, no group may straddle two folds.


# %%
#| exporti
def _dealt(groups: pd.Series, folds: int, rng: np.random.Generator) -> pd.Series:
    sizes = groups.value_counts().sort_index()
    filled, fold_of = np.zeros(folds), {}
    for group, size in sizes.iloc[rng.permutation(len(sizes))].sort_values(ascending=False, kind="stable").items():
        fold_of[group] = int(filled.argmin())
        filled[fold_of[group]] += size
    return groups.map(fold_of)


def _from_file(cases: pd.DataFrame, path: Path) -> pd.Series:
    table = read_table(path, ["fold"], list(cases.columns))
    units = [unit for unit in cases.columns if unit in table]
    # A file that uses its own name for the id ("StudyInstanceUID") has it in the first column.
    unit, column = (units[-1], units[-1]) if units else (cases.columns[-1], table.columns[0])
    ids = spelt_as(table[column], cases[unit]) if any(map(is_keyed, cases[unit].astype(str))) else table[column]
    given = pd.DataFrame({"id": ids, "fold": integers(table, "fold")}).drop_duplicates()
    if len(twice := given["id"][given["id"].duplicated()]):
        raise InputError(f"{path} puts {first_few(twice)} in more than one fold. Keep one row for each {unit}.")
    if absent := sorted(set(cases[unit]) - set(given["id"])):
        raise InputError(f"{path} gives no fold for the {unit} {first_few(absent)}. Add a row for each.")
    if (given["fold"] < 0).any():
        raise InputError(f"{path} has a negative fold. Number the folds from 0 or 1.")
    return cases[unit].map(given.set_index("id")["fold"])


# %%
#| export
def assign_folds(
    cases: pd.DataFrame, unit: str, folds: int | str | Path, rng: np.random.Generator, copies: Sequence[str] = ()
) -> pd.DataFrame:
    """`cases` with a `fold` column that keeps each `unit` whole. `folds` is their number, or a CSV file of them.

    Cases with the same label in `copies` share a fold too.
    """
    if unit not in cases:
        raise InputError(f"The cases cannot be grouped by '{unit}'. {did_you_mean(unit, cases.columns)}")
    whole = pd.Series(tied_groups(cases[unit], cases[unit], copies), cases.index) if any(copies) else cases[unit]
    if (folds := str(folds)).lstrip("-").isdigit():
        groups = whole.nunique()
        if not 2 <= int(folds) <= groups:
            finer = [name for name in cases.columns if cases[name].nunique() > cases[unit].nunique()]
            remedy = f"Use --group-by {finer[0]}" if finer else "Add data"
            raise InputError(
                f"{folds} folds cannot be made: at least 2 are needed, each with its own {unit}, and the data has {groups}. "
                f"{remedy}, or change --folds."
            )
        return cases.assign(fold=_dealt(whole, int(folds), rng))
    split = cases.assign(fold=_from_file(cases, Path(folds)))
    spread = split.groupby(whole)["fold"].nunique()
    if len(straddling := spread.index[spread > 1]):
        ids = cases.iloc[:, -1][whole == straddling[0]]
        raise InputError(
            f"{folds} splits the {unit} {first_few(straddling)} over folds: {first_few(ids)} belong together"
            f"{', or are copies' * any(copies)}. Mend it, or change --group-by."
        )
    if split["fold"].nunique() < 2:
        raise InputError(f"{folds} has only one fold, which leaves nothing to train on. Give at least two.")
    return split


# %% [markdown]
# The radiographs come in pairs, a left and a right knee. Dealt one by one, most patients would have a knee on each side of a split.

# %%
from cellmri.base.datasets import find_dataset
from cellmri.base.figures import figure

if folder := find_dataset("knee-xray"):
    knees = pd.read_csv(folder / "labels.csv")[["patient", "image"]]
else:
    knees = pd.DataFrame(
        [(f"p{n:03}", f"p{n:03}{side}") for n in range(500) for side in "LR"], columns=["patient", "image"]
    )

splits = {unit: assign_folds(knees, unit, 5, np.random.default_rng(0)) for unit in ("image", "patient")}
divided = {unit: (split.groupby("patient")["fold"].nunique() > 1).sum() for unit, split in splits.items()}
assert divided["patient"] == 0 < divided["image"]

with figure(2, 1, (8, 2.4), sharex=True) as (drawn, panels):
    for panel, (unit, split) in zip(panels, splits.items(), strict=True):
        panel.imshow(split["fold"][:80].to_numpy().reshape(-1, 2).T, cmap="tab10", vmax=9, vmin=0, aspect="auto")
        panel.set(
            title=f"Folds by {unit}: {divided[unit]} patients are divided", yticks=[0, 1], yticklabels=["left", "right"]
        )
    panel.set(xlabel="the first 40 patients; a colour for each fold")
drawn

# %% [markdown]
# ## Exactly once
#
# An out-of-fold result is complete when each case was predicted by its own fold, and by no other.


# %%
#| exporti
def read_folds(path: str | Path) -> pd.DataFrame:
    """The `folds.csv` of a run."""
    table = read_table(path, ["fold"])
    return table.assign(fold=integers(table, "fold")).reset_index(drop=True)


def check_coverage(split: pd.DataFrame, predicted: Mapping[int, Iterable[str]]) -> None:
    """Raise unless the ids that each fold predicted are exactly its own, once each."""
    expected = Counter(zip(split["fold"], split.drop(columns="fold").iloc[:, -1], strict=True))
    found = Counter((fold, case) for fold, ids in predicted.items() for case in ids)
    faults = [f"fold {fold} lacks {case}" for fold, case in expected - found]
    faults += [f"fold {fold} should not hold {case}" for fold, case in found - expected]
    if faults:
        raise InputError(f"Not every case is predicted exactly once: {first_few(faults)}. Delete that fold and rerun.")


# %%
split = splits["patient"]
check_coverage(split, {fold: own["image"] for fold, own in split.groupby("fold")})

# %% [markdown]
# ## Three roles
#
# Out-of-fold predictions are honest about the model that made them. They are not honest about a later step that is fitted to them, has its
# threshold tuned on them, and is then scored on them. Such a step needs three disjoint sets of groups:
#
# $$\mathcal D_\text{fit} \cap \mathcal D_\text{calibration} = \mathcal D_\text{fit} \cap \mathcal D_\text{evaluation}
# = \mathcal D_\text{calibration} \cap \mathcal D_\text{evaluation} = \varnothing$$
#
# Groups are scarce, so the roles rotate. An outer loop holds out each fold in turn for evaluation, and the rest are split again into calibration and fit.
# Every case is evaluated exactly once, by a step that never saw its group.

# %%
#| exporti
ROLES = ("fit", "calibration", "evaluation")

# %% [markdown]
# We keep the coarsest groups that are enough to go round. With two embryos that is the video, which is a weaker claim, and every result names
# its unit for that reason.


# %%
#| exporti
def role_unit(cases: pd.DataFrame, unit: str | None, remedy: str, roles: Sequence[str] = ROLES) -> str:
    """`unit` if it has a group for each role, or by default the coarsest column that has. `remedy` is for when none has."""
    if unit is not None and unit not in cases:
        raise InputError(f"The cases cannot be grouped by '{unit}'. {did_you_mean(unit, cases.columns)}")
    enough = [str(name) for name in cases.columns if cases[name].nunique() >= len(roles)]
    if enough and unit in (None, *enough):
        return unit or enough[0]
    short = unit or cases.columns[-1]
    if enough:
        remedy = f"By {enough[0]} there are {cases[enough[0]].nunique()}: use --group-by {enough[0]}."
    raise InputError(
        f"{len(roles)} groups are needed, to keep {', '.join(roles[:-1])} and {roles[-1]} apart, "
        f"but by {short} there are only {cases[short].nunique()}. {remedy}"
    )


# %% [markdown]
# Of the folds that are not being evaluated, the next third calibrate and the rest fit. One last round evaluates nothing: it makes the step
# that will be deployed.


# %%
#| exporti
@dataclass(frozen=True)
class Round:
    """The cases in each role."""

    fit: pd.DataFrame
    calibration: pd.DataFrame
    evaluation: pd.DataFrame

    def groups(self, unit: str) -> dict[str, list[str]]:
        return {role: sorted(set(getattr(self, role)[unit])) for role in ROLES}


def rotate_roles(cases: pd.DataFrame, unit: str, most_folds: int, rng: np.random.Generator) -> list[Round]:
    """A round for each fold of at least three, and then the round for deployment."""
    count = min(most_folds, cases[unit].nunique())
    fold = assign_folds(cases, unit, count, rng)["fold"]

    def split(place: pd.Series, evaluated: int) -> Round:
        calibrated = evaluated + round((count - evaluated) / 3)
        return Round(
            cases[place >= calibrated], cases[place.between(evaluated, calibrated - 1)], cases[place < evaluated]
        )

    return [split((fold - first) % count, 1) for first in range(count)] + [split(fold, 0)]


# %%
cases = pd.DataFrame({"embryo": list("aaabbb"), "video": ["a_1", "a_2", "a_3", "b_1", "b_2", "b_3"]})
assert role_unit(cases, None, "Add data.") == "video"

rounds = rotate_roles(cases, "video", 6, np.random.default_rng(0))
assert sorted(pd.concat([one.evaluation for one in rounds])["video"]) == list(cases["video"])
pd.DataFrame([one.groups("video") for one in rounds]).map(" ".join)
