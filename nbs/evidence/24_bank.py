# %% [markdown]
# # A bank of predictions
#
# A file of numbers is not enough to blend with. We also need its scale, whether it is held out, and what it costs to run on new cases.

# %%
#| default_exp evidence.bank

# %%
#| exporti
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import atomic, read_record, write_record
from cellmri.base.tables import name_key
from cellmri.evidence.folds import assign_folds
from cellmri.evidence.predictions import Predictions, align, counted, read_predictions, write_predictions
from cellmri.evidence.reference import Reference
from cellmri.evidence.trees import ENOUGH_CASES, MemberTables, Operator, Scale, checked_scale

# %% [markdown]
# ## Cost
#
# Reading and resampling a study often takes longer than the network. Members that share a *decoding* pay for it once:
#
# $$T(\mathcal S) = \sum_{m \in \mathcal S} t_m + \sum_{d \,\in\, \text{decodings}(\mathcal S)} t_d$$


# %%
#| exporti
@dataclass(frozen=True)
class Cost:
    """Seconds for one case: the model's own, and those of a named `decoding` that other members may share."""

    seconds: float
    decoding: str = "shared"
    decoding_seconds: float = 0.0

    def __post_init__(self) -> None:
        if not all(isfinite(time) and time >= 0 for time in (self.seconds, self.decoding_seconds)):
            raise InputError(f"A cost is a number of seconds, not {self.seconds} and {self.decoding_seconds}.")


# %%
#| exporti
def joint_cost(costs: Iterable[Cost | None]) -> float:
    """Seconds a case to run all of them; NaN if any is unknown."""
    own, decodings = 0.0, dict[str, float]()
    for cost in costs:
        if cost is None:
            return np.nan
        own += cost.seconds
        decodings[cost.decoding] = max(cost.decoding_seconds, decodings.get(cost.decoding, 0))
    return own + sum(decodings.values())


# %%
assert joint_cost([Cost(1, "full field", 5), Cost(2, "full field", 5), Cost(1, "crops", 3)]) == 12

# %% [markdown]
# ## A member
#
# A member is *clean* if its predictions are held out, and *final-only* if not. A run that cellmri made says what its scale is, and remembers
# the models that can predict new cases.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Member:
    """Out-of-fold predictions with their scale, their cost if known, and the run that made them if there is one."""

    predictions: Predictions
    scale: Scale = "probability"
    cost: Cost | None = None
    run: Path | None = None

    @property
    def name(self) -> str:
        return self.predictions.name

    @property
    def clean(self) -> bool:
        return self.predictions.grade.held_out

    def declared(self, folds: str | Path | None = None) -> "Member":
        """The same member with the user's word that it is held out, in the folds of a CSV file (id, fold) if given."""
        ids, fold_of = self.predictions.values.index, None
        if folds is not None:
            cases = pd.DataFrame({ids.name or "id": ids.astype(str)}, index=ids).rename_axis(None)
            fold_of = assign_folds(cases, cases.columns[0], folds, np.random.default_rng(0))["fold"]
        return replace(self, predictions=self.predictions.declared(fold_of))


def read_member(
    path: str | Path, *, name: str | None = None, scale: Scale | None = None, cost: Cost | None = None
) -> Member:
    """A prediction table or a run as a member. The scale must be given unless the values are plainly probabilities or ranks."""
    path = Path(path)
    predictions = replace(read_predictions(path), name=name or member_name(path))
    if (path / "oof" / "member.json").is_file():
        record = read_record(path / "oof" / "member.json", "member")
        scale, cost = scale or record["scale"], cost or (Cost(**record["cost"]) if record["cost"] else None)
    run = path.resolve() if path.is_dir() else None
    return Member(predictions, checked_scale(predictions.values, scale, str(path)), cost, run)


# %%
#| exporti
def member_name(path: Path) -> str:
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


# %% [markdown]
# ## Members together
#
# Members on one scale are averaged on that scale. Members on different scales may be blended too, but only when the mean is named, so that it is no accident.


# %%
#| exporti
def default_mean(members: Sequence[Member]) -> Operator:
    names = {member.scale: [other.name for other in members if other.scale == member.scale] for member in members}
    if len(names) > 1:
        found = "; ".join(f"{scale}: {first_few(its)}" for scale, its in names.items())
        raise InputError(
            f"The members are on different scales ({found}). If that is meant, say how to mix them with --mean."
        )
    return members[0].scale


def cohort_of(members: Sequence[Member], reference: Reference) -> MemberTables:
    """The reference's labelled cases and its findings, with the members' tables."""
    tables = {member.name: member.predictions.values for member in members}
    return MemberTables(
        reference.labels.index, list(reference.labels), tables, {member.name: member.scale for member in members}
    )


# %% [markdown]
# ## Duplicates
#
# A model that is in a blend twice has twice the say, unnoticed. It may come back under another name, in another row order, rounded, or as
# logits. So two tables are duplicates if, on the cases that they share, they put every finding in the same order, or differ by no more than
# rounding to four decimals would.
#
# Of two duplicates we keep the one about which more is known. That includes a known leak, which a copy without its record must not hide.


# %%
#| exporti
def _same(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    ids = one.index.intersection(other.index)
    if not one.columns.equals(other.columns) or len(ids) < min(len(one), len(other), ENOUGH_CASES):
        return False
    for finding in one:
        a, b = one[finding].reindex(ids), other[finding].reindex(ids)
        rounded = (a - b).abs().max() <= min(5.1e-5, (a.max() - a.min()) / 100)
        if not rounded and not (len(ids) >= ENOUGH_CASES and a.rank().equals(b.rank())):
            return False
    return True


def duplicates(members: Sequence[Member]) -> dict[str, str]:
    """For each member that repeats another, the name of the one to keep."""
    kept: dict[str, pd.DataFrame] = {}
    repeats = {}
    knowledge = {"unknown": 2, "declared": 1, "seen": -1}
    for member in sorted(members, key=lambda member: knowledge.get(member.predictions.grade.level, 0)):
        values = member.predictions.values.rename(columns=name_key).sort_index(axis=1)
        if original := next((name for name, other in kept.items() if _same(values, other)), None):
            repeats[member.name] = original
        else:
            kept[member.name] = values
    return repeats


# %% [markdown]
# The published [sample](07_sample.ipynb) has such a pair: `model` is `model_6` again. We add three more disguises of it, and another seed, which is a
# model of its own.

# %%
from cellmri.evidence.sample import sample

_, (model, sixth, other) = sample("models/model", "models/model_6", "models/model_2")
disguises = {"shuffled": model.values.iloc[::-1, ::-1], "rounded": model.values.round(4), "halved": model.values / 2}
found = duplicates(
    [*map(Member, (model, sixth, other)), *(Member(Predictions(table, name)) for name, table in disguises.items())]
)
assert found.keys() >= disguises.keys() and other.name not in found
found

# %% [markdown]
# ## The bank
#
# Training is slow and blending is quick, so every finished set of out-of-fold predictions is worth keeping. A bank is a folder of them:
#
# ```
# bank.json
# clean/NAME/         predictions.csv, its provenance and folds, and member.json with the scale and cost
# final-only/NAME/    the same, for members that are not held out
# ```
#
# There is no index to fall out of step: a member is any folder on either shelf that has a `member.json`.


# %%
#| exporti
def _folders(bank: Path) -> dict[str, Path]:
    if not (bank / "bank.json").is_file():
        raise InputError(f"{bank} is not a bank: it has no bank.json. Start one with `cellmri bank add`.")
    read_record(bank / "bank.json", "bank")
    return {record.parent.name: record.parent for record in sorted(bank.glob("*/*/member.json"))}


def _stored(folder: Path) -> Member:
    record = read_record(folder / "member.json", "member")
    predictions = replace(read_predictions(folder / "predictions.csv"), name=folder.name)
    cost, run = Cost(**record["cost"]) if record["cost"] else None, Path(record["run"]) if record["run"] else None
    return Member(predictions, record["scale"], cost, run)


def write_member_record(folder: Path, scale: Scale, cost: Cost | None, run: Path | None = None) -> None:
    content = {"scale": scale, "cost": asdict(cost) if cost else None, "run": str(run) if run else None}
    write_record(folder / "member.json", "member", content)


# %%
#| exporti
def read_bank(bank: str | Path) -> list[Member]:
    """Every member of a bank, the clean ones first."""
    return [_stored(folder) for folder in _folders(Path(bank)).values()]


def list_members(members: Sequence[Member]) -> pd.DataFrame:
    """A row for each member: its `shelf` (clean or final-only), grade, scale, number of folds, and cost in seconds a case."""
    rows = [
        {
            "member": member.name,
            "shelf": "clean" if member.clean else "final-only",
            "grade": str(replace(member.predictions.grade, chain=())),
            "scale": member.scale,
            "folds": 1 if (folds := member.predictions.folds) is None else folds.nunique(),
            "seconds": joint_cost([member.cost]),
            "decoding": member.cost.decoding if member.cost else "",
        }
        for member in members
    ]
    columns = ["member", "shelf", "grade", "scale", "folds", "seconds", "decoding"]
    return pd.DataFrame(rows, columns=columns).set_index("member")


# %% [markdown]
# ## Adding and removing
#
# The first member sets the bank's cases and findings. Every later one is aligned to them on the way in, so a fault is found while its owner
# still remembers the file.


# %%
#| exporti
def start_bank(bank: Path) -> None:
    """Make a bank of a new or empty folder. Any other must be a bank already."""
    if not bank.exists() or (bank.is_dir() and not any(bank.iterdir())):
        write_record(bank / "bank.json", "bank", {})
    _folders(bank)


def _admitted(member: Member, present: Sequence[Member], bank: Path) -> Member:
    if member.name.casefold() in (other.name.casefold() for other in present):
        raise InputError(f"{bank} already has a member '{member.name}'. Give another --name, or remove that one.")
    if not present:
        return member
    pattern, given = present[0].predictions.values, member.predictions.values
    values = align(given, pattern.index, list(pattern), member.name)
    extra = {
        "id": given.index.difference(pattern.index).tolist(),
        "column": [column for column in given if name_key(column) not in map(name_key, pattern)],
    }
    for noun in filter(extra.get, extra):
        warn(f"{member.name} has {counted(extra[noun], noun)} that the bank has not, left out.")
    member = replace(member, predictions=replace(member.predictions, values=values))
    for other in present:
        if duplicates([other, member]):
            raise InputError(f"{member.name} duplicates the member '{other.name}' of {bank}, so it was not added.")
    return member


# %%
#| exporti
def add_member(bank: str | Path, member: Member) -> Member:
    """Store a member, starting the bank if need be. Returns it as stored."""
    bank = Path(bank)
    if not re.fullmatch(r"\w[\w .()+-]{0,99}", member.name):
        raise InputError(
            f"'{member.name}' cannot name a member. Give a --name of letters, digits, spaces, dots and hyphens."
        )
    start_bank(bank)
    with FileLock(bank / "bank.lock"):
        member = _admitted(member, read_bank(bank), bank)
        with atomic(bank / ("clean" if member.clean else "final-only") / member.name) as draft:
            write_predictions(member.predictions, draft / "predictions.csv")
            write_member_record(draft, member.scale, member.cost, member.run)
    return member


def remove_member(bank: str | Path, name: str) -> None:
    """Delete a member from the bank. The table or run that it came from is not touched."""
    folders = _folders(Path(bank))
    if name not in folders:
        raise InputError(f"{bank} has no member '{name}'. {did_you_mean(name, folders)}")
    (folders[name] / "member.json").unlink()
    shutil.rmtree(folders[name])


# %% [markdown]
# ## Members from anywhere
#
# Commands take any mix of tables, runs, banks and single members of a bank. Files that share a name, as `a/oof.csv` and `b/oof.csv` do, are
# told apart by their folders.


# %%
#| export
def read_members(
    paths: Sequence[str | Path], *, scales: Mapping[str, Scale] | None = None, held_out: bool = False
) -> list[Member]:
    """The members at these paths. For those outside a bank, `held_out` vouches, and `scales` gives scales by name ("" for all)."""
    scales, members, loose = scales or {}, [], {""}
    sources = list({Path(path).resolve(): Path(path) for path in paths}.values())
    plain_names = Counter(map(member_name, sources))
    for path in sources:
        name = member_name(path)
        name = name if plain_names[name] == 1 else f"{path.resolve().parent.name}-{name}"
        if (path / "bank.json").exists():
            members += read_bank(path)
        elif (path / "member.json").exists():
            members += [_stored(path)]
        else:
            member = read_member(path, name=name, scale=scales.get(name, scales.get("")))
            members += [member.declared() if held_out else member]
            loose.add(name)
    for name in scales.keys() - loose:
        raise InputError(f"A scale is given for '{name}', which is no table here. {did_you_mean(name, loose - {''})}")
    return members


# %% [markdown]
# One table is vouched for, with its folds. The other is a download with no record, and is shelved apart.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
bank, ids = Path(scratch.name) / "bank", model.values.index
mine = Predictions(model.values, "mine").declared(pd.Series(np.arange(len(ids)) % 5, ids))
add_member(bank, Member(mine, cost=Cost(0.4, "400 Hz", 1.1)))
add_member(bank, Member(Predictions(other.values.iloc[::-1, ::-1], "public")))
assert np.allclose(read_bank(bank)[1].predictions.values, other.values) and (bank / "final-only/public").is_dir()
list_members(read_bank(bank))
