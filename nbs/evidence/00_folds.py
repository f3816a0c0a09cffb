# %% [markdown]
# # Folds
#
# Two crops of one embryo overlap, and two studies of one patient look alike. If one is in training and the other is scored, the score
# measures memory. So we split *groups*, never cases.
#
# A table of *cases* has one row for each thing that gets a prediction, and one column of text for each *unit* that it belongs to, from the
# coarsest to the case's own id: `embryo, video`, or `patient, study`. A split adds the column `fold`.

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

# %% [markdown]
# ## Groups from several ties
#
# Cases may be tied in more than one way: the same patient, or the very same report. Ties are transitive, so a group is a connected
# component. An empty key ties nobody.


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
    given = pd.DataFrame({"id": table[column], "fold": integers(table, "fold")}).drop_duplicates()
    if len(twice := given["id"][given["id"].duplicated()]):
        raise InputError(f"{path} puts {first_few(twice)} in more than one fold. Keep one row for each {unit}.")
    if absent := sorted(set(cases[unit]) - set(given["id"])):
        raise InputError(f"{path} gives no fold for the {unit} {first_few(absent)}. Add a row for each.")
    if (given["fold"] < 0).any():
        raise InputError(f"{path} has a negative fold. Number the folds from 0 or 1.")
    return cases[unit].map(given.set_index("id")["fold"])


# %%
#| export
def assign_folds(cases: pd.DataFrame, unit: str, folds: int | str | Path, rng: np.random.Generator) -> pd.DataFrame:
    """`cases` with a `fold` column that keeps each `unit` whole. `folds` is their number, or a CSV file of them."""
    if unit not in cases:
        raise InputError(f"The cases cannot be grouped by '{unit}'. {did_you_mean(unit, cases.columns)}")
    if (folds := str(folds)).lstrip("-").isdigit():
        groups = cases[unit].nunique()
        if not 2 <= int(folds) <= groups:
            finer = [name for name in cases.columns if cases[name].nunique() > groups]
            remedy = f"Use --group-by {finer[0]}" if finer else "Add data"
            raise InputError(
                f"{folds} folds cannot be made: at least 2 are needed, each with its own {unit}, and the data has {groups}. "
                f"{remedy}, or change --folds."
            )
        return cases.assign(fold=_dealt(cases[unit], int(folds), rng))
    split = cases.assign(fold=_from_file(cases, Path(folds)))
    spread = split.groupby(unit)["fold"].nunique()
    if len(straddling := spread.index[spread > 1]):
        raise InputError(
            f"{folds} splits the {unit} {first_few(straddling)} over folds. Mend it, or change --group-by."
        )
    if split["fold"].nunique() < 2:
        raise InputError(f"{folds} has only one fold, which leaves nothing to train on. Give at least two.")
    return split


# %%
cases = pd.DataFrame({"embryo": list("aaabbc"), "video": ["a_1", "a_2", "a_3", "b_1", "b_2", "c_1"]})
split = assign_folds(cases, "embryo", 2, np.random.default_rng(0))
assert split["fold"].tolist() == [0, 0, 0, 1, 1, 1]
split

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
import pytest

check_coverage(split, {0: ["a_1", "a_2", "a_3"], 1: ["b_1", "b_2", "c_1"]})
with pytest.raises(InputError, match="fold 1 lacks c_1, fold 0 should not hold c_1"):
    check_coverage(split, {0: ["a_1", "a_2", "a_3", "c_1"], 1: ["b_1", "b_2"]})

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
# ## The unit
#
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
# ## The rounds
#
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
import pytest

cases = pd.DataFrame({"embryo": list("aaabbb"), "video": ["a_1", "a_2", "a_3", "b_1", "b_2", "b_3"]})
assert role_unit(cases, None, "Add data.") == "video"
with pytest.raises(InputError, match=r"3 groups are needed.*by embryo there are only 2.*--group-by video"):
    role_unit(cases, "embryo", "Add data.")

rounds = rotate_roles(cases, "video", 6, np.random.default_rng(0))
assert sorted(pd.concat([one.evaluation for one in rounds])["video"]) == list(cases["video"])
pd.DataFrame([one.groups("video") for one in rounds]).map(" ".join)
