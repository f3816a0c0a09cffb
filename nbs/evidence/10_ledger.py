# %% [markdown]
# # The ledger
#
# A panel of labels wears out. Each time a score on it changes what we try next, a little of it leaks into the model, though no label
# ever reaches a loss. Nobody remembers how many looks there were, so the ledger counts them, and comparisons pay for them. It also holds a
# short record of each experiment, written while the outcome is still unknown.
#
# The ledger is a folder of small JSON files: `CELLMRI_LEDGER`, or else `cellmri/ledger` in the user's data folder.
# A look is stored as hashes, with no ids or labels. A closed experiment keeps its verdict as printed, which may name a few cases.

# %%
#| default_exp evidence.ledger

# %%
#| exporti
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_data_path

from cellmri.base.errors import InputError, did_you_mean, first_few, warn
from cellmri.base.files import fingerprint, read_record, write_record
from cellmri.evidence.folds import tied_groups
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference
from cellmri.evidence.verdict import Verdict

OUTCOMES = ("better", "worse", "unresolved", "invalid")


def _folder() -> Path:
    return Path(os.environ.get("CELLMRI_LEDGER") or user_data_path("cellmri", appauthor=False) / "ledger")


def _now() -> str:
    return datetime.now(UTC).isoformat()


# %% [markdown]
# ## Counting looks
#
# One look is one set of predictions scored on a panel. Scoring the same numbers again teaches nothing, and is not counted again. A panel
# is known by its contents, one key for each finding or video, so renaming the file, sorting it or scoring a part of it does not start a fresh count.


# %%
#| exporti
@dataclass(frozen=True)
class Panel:
    """A set of labels as the ledger knows it: a name to list it by, and a hash of each part."""

    name: str
    keys: Sequence[str]


def panel_of(reference: Reference) -> Panel:
    columns = (reference.labels[finding].dropna() for finding in reference.labels)
    keys = [fingerprint([column.index.tolist(), column.tolist()]) for column in columns if column.nunique() > 1]
    return Panel(Path(reference.name).name, keys)


def _looks(keys: Sequence[str]) -> list[Path]:
    return [look for key in keys for look in (_folder() / "panels" / key[:24]).glob("*.json")]


def count_looks(panel: str, keys: Sequence[str], predictions: Sequence[str]) -> int | None:
    """Record that these predictions (hashes) met the parts (hashes) of a panel. Returns how many ever have, if known."""
    folders = [_folder() / "panels" / key[:24] for key in keys]
    try:
        for look in (folder / f"{hashed[:24]}.json" for folder in folders for hashed in predictions):
            if not look.exists():
                write_record(look, "look", {"panel": panel, "keys": fingerprint(sorted(keys)), "when": _now()})
    except OSError as error:
        warn(f"The ledger {_folder()} cannot be written ({error.strerror}). Set CELLMRI_LEDGER to another folder.")
        return None
    return len({look.name for look in _looks(keys)})


def looks_note(looks: int | None) -> str:
    if looks is None:
        return "Ledger: looks at this reference are not being counted."
    return f"Ledger: this reference has been consulted {looks:,} time{'' if looks == 1 else 's'}, this included."


# %%
#| exporti
def consult(reference: Reference, *predictions: Predictions) -> int | None:
    """Enter these predictions as looks at a reference, and return its count. Scoring and comparing call this."""
    panel = panel_of(reference)
    return count_looks(panel.name, panel.keys, [table.hash for table in predictions])


def list_panels() -> pd.DataFrame:
    """Each panel that has been consulted: its file's name, its number of `looks`, and the `last` one's date."""
    files = sorted((_folder() / "panels").glob("*/*.json"))
    rows = [read_record(file, "look") | {"look": file.name, "key": file.parent.name} for file in files]
    looks = pd.DataFrame(rows, columns=["panel", "keys", "when", "look", "key"]).sort_values("when")
    looks["whole"] = tied_groups(looks["key"], looks["key"], looks["keys"]) if rows else []
    panels = looks.groupby("whole").agg(panel=("panel", "last"), looks=("look", "nunique"), last=("when", "last"))
    return panels.assign(last=[when[:10] for when in panels["last"]]).reset_index(drop=True)


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

labels = pd.DataFrame({"ACL": [1, 0, 0], "MCL": [0, 1, 0]}, index=list("abc"))
first, second = Predictions(labels * 0.9), Predictions(labels * 0.8)
assert consult(Reference(labels), first) == consult(Reference(labels), first) == 1
assert consult(Reference(labels[["MCL"]][::-1], name="renamed.csv"), second) == 2
assert list_panels()["looks"].tolist() == [2]

# %% [markdown]
# ## Experiments
#
# Five things are written down first: what limits the model now, what changes against which control, how it will be scored, what it
# costs in full, and what we will do after each of the four verdicts. The last matters most. Without it, "unresolved" quietly becomes a
# reason to carry on as before. And if every verdict leads to the same action, the experiment cannot decide anything.


# %%
#| export
@dataclass(frozen=True)
class Experiment:
    """A plan, with an action for each outcome. `outcome` and `result` stay empty until a verdict closes it."""

    name: str
    bottleneck: str
    change: str
    control: str
    evaluation: str
    price: str
    actions: Mapping[str, str]
    opened: str = ""
    outcome: str = ""
    result: str = ""

    def __str__(self) -> str:
        lines = [f"Experiment {self.name}, opened {self.opened[:10]}: {self.outcome or 'open'}"]
        lines += [f"  {key}: {getattr(self, key)}" for key in _PLAN]
        if not self.outcome:
            return "\n".join(lines + [f"  if {outcome}: {self.actions[outcome]}" for outcome in OUTCOMES])
        lines += [f"  | {line}" for line in self.result.splitlines()]
        return "\n".join([*lines, f"Next, as planned: {self.actions[self.outcome]}"])


# %%
#| exporti
_PLAN = ("bottleneck", "change", "control", "evaluation", "price")


def _file(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError(f"'{name}' cannot name an experiment. Use letters, digits, dots and hyphens.")
    return _folder() / "experiments" / f"{name}.json"


def _read(file: Path) -> Experiment:
    return Experiment(**read_record(file, "experiment")["experiment"])


def pending(name: str) -> Experiment:
    """The open experiment of this name."""
    if not _file(name).exists():
        names = [experiment.name for experiment in list_experiments()]
        hint = did_you_mean(name, names) if names else "Write it first, with `cellmri ledger open`."
        raise InputError(f"The ledger {_folder()} has no experiment '{name}'. {hint}")
    experiment = _read(_file(name))
    if experiment.outcome:
        raise InputError(f"The experiment '{name}' was closed as {experiment.outcome}. Open another for a new try.")
    return experiment


# %%
#| export
def open_experiment(plan: Experiment) -> Experiment:
    """Enter a plan before its run. It cannot be rewritten."""
    if _file(plan.name).exists():
        raise InputError(f"The ledger already has an experiment '{plan.name}'. Choose another name.")
    answers = {key: getattr(plan, key) for key in _PLAN} | {f"if {key}": plan.actions.get(key, "") for key in OUTCOMES}
    if blank := [key for key, answer in answers.items() if not answer.strip()]:
        raise InputError(f"The experiment '{plan.name}' leaves blank: {first_few(blank, 9)}. Fill these in.")
    if len({plan.actions[outcome] for outcome in OUTCOMES[:3]}) == 1:
        warn("Better, worse and unresolved all lead to the same action, so this experiment decides nothing.")
    plan = replace(plan, opened=_now(), outcome="", result="")
    write_record(_file(plan.name), "experiment", {"experiment": asdict(plan)})
    return plan


def close_experiment(name: str, verdict: Verdict, candidate: str | Path | None = None) -> Experiment:
    """Close an experiment, once, by its verdict. If the `candidate`'s file is older than the plan, the record says so."""
    plan, result = pending(name), str(verdict)
    if candidate and Path(candidate).stat().st_mtime < datetime.fromisoformat(plan.opened).timestamp() - 0.1:
        result += "\nThe plan was written after the candidate had been made."
    closed = replace(plan, outcome=verdict.outcome, result=result)
    write_record(_file(name), "experiment", {"experiment": asdict(closed)})
    return closed


def list_experiments() -> list[Experiment]:
    """Every experiment, oldest first."""
    return sorted(map(_read, (_folder() / "experiments").glob("*.json")), key=lambda experiment: experiment.opened)


# %%
from cellmri.evidence.provenance import Grade
from cellmri.evidence.verdict import Difference, judge

open_experiment(
    Experiment(
        "wider-crop",
        bottleneck="Effusions above the patella fall outside the crop",
        change="160 mm crop",
        control="140 mm crop, same folds and seed",
        evaluation="Macro AUC on the expert panel",
        price="Five folds, and a day's delay to the relabelling",
        actions={"better": "Adopt", "worse": "Drop", "unresolved": "One more seed, then drop", "invalid": "Rerun"},
    )
)
small = Difference(a=0.912, b=0.916, low=-0.006, high=0.014, groups=58, unit="patient", resamples=5000, undefined=0)
verdict = judge(small, (Grade("sealed", "patient"),) * 2)
assert str(close_experiment("wider-crop", verdict)).endswith("Next, as planned: One more seed, then drop")
print(list_experiments()[0])

# %% [markdown]
# ## Paying for a choice
#
# The best of twenty equal models beats their baseline by luck about one time in five. So a comparison counts as one of $m$, where $m$ is its own
# candidate and every other set of predictions that has met the panel. Scoring with `auc` counts too, since that is how most choosing is done.
#
# A plan that was written before its candidate first met the panel owes nothing for earlier looks. If the comparison is that first meeting, it owes
# nothing at all. Otherwise it pays for the candidates that came since the plan, any of which might have been picked to close it. The ledger keeps that
# price, so the pair gets the same verdict when it is compared again.


# %%
#| exporti
@dataclass(frozen=True)
class Choice:
    """How many `candidates` a comparison is one of, and the lines that say why."""

    candidates: int = 1
    notes: tuple[str, ...] = ()


def _planned(panel: Panel, a: Sequence[str], b: Sequence[str], experiment: str | None) -> dict[str, Any] | None:
    """The record of a pair that was planned beforehand. Call it before the pair is entered as looks."""
    file = _folder() / "planned" / f"{fingerprint([sorted(panel.keys), sorted([sorted(a), sorted(b)])])[:24]}.json"
    if experiment and not file.exists():
        opened, first_seen = pending(experiment).opened, dict[str, str]()
        for when, look in sorted((read_record(look, "look")["when"], look.stem) for look in _looks(panel.keys)):
            first_seen.setdefault(look, when)
        seen = [first_seen[hashed[:24]] for hashed in b if hashed[:24] in first_seen]
        if all(when > opened for when in seen):
            since = {look for look, when in first_seen.items() if when > opened} - {hashed[:24] for hashed in (*a, *b)}
            write_record(file, "planned pair", {"experiment": experiment, "candidates": 1 + len(since) * bool(seen)})
    return read_record(file, "planned pair") if file.exists() else None


def price_choices(
    panel: Panel,
    pairs: Sequence[tuple[Sequence[str], Sequence[str]]],
    experiment: str | None = None,
    at_least: int = 1,
    paid_for: Sequence[str] = (),
) -> list[Choice]:
    """Enter pairs of sides, each the hashes of its seeds, and price each pair. Choices among `paid_for` were nested."""
    if experiment and len(pairs) > 1:
        raise InputError(f"An experiment is closed by one verdict, and here are {len(pairs)}. Give one candidate.")
    plan = _planned(panel, *pairs[0], experiment) if len(pairs) == 1 else None
    looks = count_looks(panel.name, panel.keys, [*paid_for, *(hashed for a, b in pairs for hashed in (*a, *b))])
    choices = []
    for a, b in pairs:
        count = plan["candidates"] if plan else max(len(pairs), at_least, 1 + (looks or 0) - len({*a, *b, *paid_for}))
        notes = [looks_note(looks)]
        if plan:
            notes += [f"Planned beforehand as '{plan['experiment']}', so not adjusted for earlier looks."]
        elif experiment:
            notes += [f"The candidate had been scored before '{experiment}' was planned, so the plan excuses nothing."]
        if count > 1:
            notes += [f"Adjusted for choosing among {count:,} comparisons on this reference (Bonferroni)."]
        choices.append(Choice(count, tuple(notes)))
    return choices


# %% [markdown]
# Three candidates meet one baseline in turn, and the last is compared twice. A fourth was planned.

# %%


def price(candidate, experiment=None):
    (choice,) = price_choices(Panel("panel", ["labels"]), [(["baseline"], [candidate])], experiment)
    return choice


assert [price(candidate).candidates for candidate in ("first", "second", "third", "third")] == [1, 2, 3, 3]
open_experiment(replace(list_experiments()[0], name="taller-crop"))
assert price("fourth", "taller-crop").candidates == price("fourth").candidates == 1
print(*price("first").notes, *price("fourth").notes, sep="\n")
