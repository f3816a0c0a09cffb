# %% [markdown]
# # What has this model seen?
#
# Leaks are rarely in the training loop. They come through an epoch chosen on the scored fold, a calibration fitted on every expert case,
# or a teacher that saw everything. Nobody can keep that in their head over a hundred experiments, so everything fitted carries a record:
# whose labels shaped it, how, and what it was built from.

# %%
#| default_exp evidence.provenance

# %%
#| exporti
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from cellmri.base.errors import first_few, warn
from cellmri.base.files import fingerprint, read_record, sha256, write_record
from cellmri.evidence.cases.groups import (
    Groups,
    groups_of,
    pooled,
    shared_images,
    shared_names,
    stored,
    units_of,
    with_tokens,
    withheld,
)

Use = Literal["training", "epoch choice", "calibration", "selection", "pretraining"]

# %% [markdown]
# ## Exposure
#
# An exposure is one use of some labels. It lists the [groups](00_cases/02_groups.ipynb) at every unit, so that the same record can later answer "has it
# seen this video?" and "has it seen this embryo?". Declared pretraining on outside data lists none.


# %%
#| exporti
@dataclass(frozen=True)
class Exposure:
    """One use (`how`) of one source of labels on some groups of a data set."""

    how: Use
    dataset: str
    labels: str
    groups: Groups = field(default_factory=dict, repr=False)

    @classmethod
    def to(cls, cases: pd.DataFrame, how: Use, dataset: str, labels: str) -> "Exposure":
        """Exposure to a table of cases, with a column for each unit."""
        return cls(how, dataset, labels, groups_of(cases))


# %% [markdown]
# ## Ancestry
#
# There are two ways to descend from something. `parents` are what a thing is made of: its starting weights, its training targets, the
# members of a blend. `fitted_on` are the models of *other* folds whose out-of-fold outputs a light step, such as a blend weight, was tuned on.
# Those models did train on the scored groups, but only a few numbers pass through, and that earns a grade of its own.


# %%
#| exporti
@dataclass(frozen=True)
class Provenance:
    """The history of something fitted. `basis` says whether we recorded it, the user vouches for it, or nobody knows."""

    name: str
    exposures: tuple[Exposure, ...] = ()
    parents: tuple["Provenance", ...] = ()
    fitted_on: tuple["Provenance", ...] = ()
    basis: Literal["recorded", "declared", "unknown"] = "recorded"

    @cached_property
    def hash(self) -> str:
        return fingerprint(_entry(self))


# %% [markdown]
# On disk, each ancestor is stored once under its hash, however many paths lead to it, and patients appear only under pseudonyms.


# %%
#| exporti
def _entry(node: Provenance) -> dict[str, Any]:
    return {
        "name": node.name,
        "basis": node.basis,
        "exposures": [asdict(exposure) for exposure in node.exposures],
        "parents": [parent.hash for parent in node.parents],
        "fitted_on": [source.hash for source in node.fitted_on],
    }


def _ancestry(provenance: Provenance) -> dict[str, Provenance]:
    nodes, waiting = {}, [provenance]
    while waiting:
        if (node := waiting.pop()).hash not in nodes:
            nodes[node.hash] = node
            waiting += [*node.parents, *node.fitted_on]
    return nodes


def rewritten(provenance: Provenance, change: Callable[[Provenance], Provenance]) -> Provenance:
    """The same history, with one change made to every ancestor."""
    done: dict[str, Provenance] = {}

    def rewrite(node: Provenance) -> Provenance:
        if node.hash not in done:
            parents, fitted_on = (tuple(map(rewrite, ancestors)) for ancestors in (node.parents, node.fitted_on))
            done[node.hash] = change(replace(node, parents=parents, fitted_on=fitted_on))
        return done[node.hash]

    return rewrite(provenance)


def to_json(provenance: Provenance) -> dict[str, Any]:
    """A provenance as plain values, to be stored inside another record."""

    def hidden(node: Provenance) -> Provenance:
        return replace(node, exposures=tuple(replace(use, groups=stored(use.groups)) for use in node.exposures))

    root = rewritten(provenance, hidden)
    return {"root": root.hash, "nodes": {key: _entry(node) for key, node in _ancestry(root).items()}}


def from_json(record: Mapping[str, Any]) -> Provenance:
    built: dict[str, Provenance] = {}

    def build(key: str) -> Provenance:
        if key not in built:
            entry = record["nodes"][key]
            exposures = tuple(
                Exposure(**use | {"groups": {unit: tuple(ids) for unit, ids in use["groups"].items()}})
                for use in entry["exposures"]
            )
            parents, fitted_on = (tuple(map(build, entry[kind])) for kind in ("parents", "fitted_on"))
            built[key] = Provenance(entry["name"], exposures, parents, fitted_on, entry["basis"])
        return built[key]

    return build(record["root"])


# %%
import json
import os
from tempfile import TemporaryDirectory

from cellmri.evidence.cases.pseudonyms import pseudonyms

scratch = TemporaryDirectory()
os.environ["CELLMRI_KEY"] = f"{scratch.name}/key"
studies = pd.DataFrame({"patient": pseudonyms(["ann", "ann", "bob"]), "study": ["1", "2", "3"]})
teacher = Provenance("teacher", (Exposure.to(studies, "training", "knees", "reports"),))
student = Provenance("student", (Exposure.to(studies[:2], "training", "knees", "teacher"),), parents=(teacher,))
assert from_json(json.loads(json.dumps(to_json(student)))) == student

# %% [markdown]
# ## Grading a score
#
# Given a model's provenance and the cases that it was scored on, the grade follows with no bookkeeping by the user.
#
# | Grade | Meaning |
# |---|---|
# | `sealed` | No ancestor saw the scored groups. |
# | `cross-fitted` | The same, except that a light later step was fitted on other groups' out-of-fold outputs. |
# | `declared` | Imported, with folds that the user vouches for. |
# | `unknown` | Some ancestor has no record, or one that cannot be matched with these cases. |
# | `seen` | An ancestor was trained or selected on a scored group. |
#
# The first three are held out. The last two are final-only: fine for a submission, never grounds for a decision.

# %%
#| exporti
_BEST_FIRST = ("sealed", "cross-fitted", "declared", "unknown", "seen")


# %%
#| exporti
@dataclass(frozen=True)
class Grade:
    """How far a score can be trusted, at which unit, and the chain of ancestors that explains it."""

    level: str
    unit: str
    chain: tuple[str, ...] = ()

    @property
    def held_out(self) -> bool:
        return self.level in _BEST_FIRST[:3]

    def __str__(self) -> str:
        named = self.level if self.level == "unknown" else f"{self.level} by {self.unit}"
        return f"{named} ({' <- '.join(self.chain)})" if self.chain else named


# %% [markdown]
# ## The walk
#
# We visit every ancestor and keep the worst thing found. Groups are matched by id and by pixels, so that neither moving a data set nor exporting it again
# launders it. An ancestor that does not know the unit in question is judged at the units that it does share; if there are none, we cannot tell.
#
# The allowance for light steps ends at training. A network can memorise its targets, so above a trained model `fitted_on` counts like any parent.


# %%
#| exporti
def worst(grades: Iterable[Grade]) -> Grade:
    return max(grades, key=lambda found: _BEST_FIRST.index(found.level))


def _leaks(use: Exposure, scored: Groups, unit: str) -> Iterator[tuple[str, str]]:
    """Each reason to doubt one exposure, after the level that it gives."""
    units, taught = units_of(scored), f"{use.how} on {use.labels} labels of"
    finer = units[units.index(unit) :] if unit in units else units[-1:]
    shared = [name for name in finer if name in use.groups] or [name for name in units if name in use.groups]
    if use.groups and not shared:
        yield "unknown", f"{use.how} is not recorded by {unit}"
    for name in shared:
        if (overlap := shared_names(use.groups, scored, name)) is None:
            yield "unmatched", f"cannot tell: its {use.how} is recorded by {name} under another CELLMRI_KEY"
        elif overlap:
            yield "seen", f"{taught} {name} {first_few(overlap, 3)}"
            return
    if copies := shared_images(use.groups, scored):
        yield "seen", f"{taught} the same images as {len(copies):,} of these cases"


def _doubts(
    node: Provenance,
    scored: Groups,
    unit: str,
    chain: tuple[str, ...],
    in_targets: bool,
    visited: set[tuple[str, bool]],
) -> Iterator[Grade]:
    if (node.hash, in_targets) in visited:
        return
    visited.add((node.hash, in_targets))
    chain = (*chain, node.name)
    if node.basis != "recorded":
        yield Grade(node.basis, unit, chain)
    for use in node.exposures:
        yield from (Grade(level, unit, (*chain, reason)) for level, reason in _leaks(use, scored, unit))
    in_targets |= any(use.how == "training" for use in node.exposures)
    for parent in node.parents:
        yield from _doubts(parent, scored, unit, chain, in_targets, visited)
    for source in node.fitted_on:
        for found in _doubts(source, scored, unit, chain, in_targets, visited if in_targets else set()):
            excused = not in_targets and found.level in ("seen", "unmatched")
            yield Grade("cross-fitted", unit, chain) if excused else found


def _grade(provenance: Provenance, scored: Groups, unit: str) -> Grade:
    doubts = _doubts(provenance, scored, unit, (), False, set())
    found = (replace(doubt, level="unknown") if doubt.level == "unmatched" else doubt for doubt in doubts)
    return worst([Grade("sealed", unit), *found])


# %%
#| exporti
def grade(provenance: Provenance, cases: pd.DataFrame, unit: str) -> Grade:
    """The grade, by `unit`, of scoring something on `cases` (a column for each unit, coarsest first)."""
    return _grade(provenance, groups_of(cases), unit)


# %% [markdown]
# A model trained on one crop of an embryo is sealed by video on another crop, but not by embryo.

# %%
videos = pd.DataFrame({"embryo": ["a", "a", "b"], "video": ["a_1", "a_2", "b_1"]})


def trained(name, cases, *parents):
    return Provenance(name, (Exposure.to(cases, "training", "toy", "truth"),), parents)


model = trained("model", videos[:1])
assert grade(model, videos[1:2], "video").level == "sealed"
assert grade(model, videos[1:2], "embryo").level == "seen"

# %% [markdown]
# A blend weight for embryo `b`, tuned on the out-of-fold outputs for embryo `a`, is cross-fitted. Train a student on that blend, and
# the leak is no longer light.

# %%
for_a, for_b = trained("fold a", videos[2:]), trained("fold b", videos[:2])
blend = Provenance("blend", (Exposure.to(videos[:2], "selection", "toy", "truth"),), (for_b,), fitted_on=(for_a,))
assert grade(blend, videos[2:], "embryo").level == "cross-fitted"

leaky = grade(trained("student", videos[:2], blend), videos[2:], "embryo")
assert not leaky.held_out
print(leaky)

# %% [markdown]
# ## The origin of a set of predictions
#
# Out-of-fold predictions come from several models, each for its own cases. Their grade is the worst of the parts.


# %%
#| exporti
@dataclass(frozen=True)
class Origin:
    """Which model predicted which groups, and the unit by which they were kept apart."""

    unit: str
    parts: tuple[tuple[Provenance, Groups], ...] = field(repr=False)

    @classmethod
    def of(cls, unit: str, parts: Sequence[tuple[Provenance, pd.DataFrame]]) -> "Origin":
        """From pairs of a model's provenance and the table of cases that it predicted."""
        return cls(unit, tuple((provenance, groups_of(cases)) for provenance, cases in parts))

    @property
    def grade(self) -> Grade:
        grades = [_grade(provenance, groups, self.unit) for provenance, groups in self.parts]
        return worst(grades) if grades else Grade("unknown", self.unit)


# %% [markdown]
# ## Sidecars
#
# An exported file keeps its origin in a sidecar, `NAME.provenance.json`. That gets mailed along with it, so it [names the file's own cases and no
# others](00_cases/02_groups.ipynb), and no folder.


# %%
#| exporti
def _without_folders(name: str) -> str:
    """The last part of a path; or for a model of a run, the last two."""
    parts = re.split(r"[/\\]", name.rstrip("/\\"))
    return "/".join(parts[-2:] if re.fullmatch(r"(final|fold_\d+)\b.*", parts[-1]) else parts[-1:])


def _travelling(origin: Origin) -> Origin:
    own = pooled([stored(groups) for _, groups in origin.parts])

    def reduced(node: Provenance) -> Provenance:
        uses = [
            Exposure(use.how, "", _without_folders(use.labels), withheld(use.groups, own)) for use in node.exposures
        ]
        return replace(node, name=_without_folders(node.name), exposures=tuple(uses))

    models = rewritten(Provenance("parts", parents=tuple(model for model, _ in origin.parts)), reduced)
    columns = {column for node in _ancestry(models).values() for use in node.exposures for column in use.groups}
    keyed = [unit for unit in units_of(own) if f"~{unit}" in columns]
    cases = [with_tokens(groups, keyed) for _, groups in origin.parts]
    return Origin(origin.unit, tuple(zip(models.parents, cases, strict=True)))


def _sidecar(path: str | Path) -> Path:
    path = Path(path).absolute()
    return path.with_name(f"{path.name}.provenance.json")


def write_origin(origin: Origin, path: str | Path) -> None:
    """Write the sidecar of the finished file or folder at `path`."""
    parts = _travelling(origin).parts
    models = Provenance("parts", parents=tuple(model for model, _ in parts))  # Shared ancestors are stored once.
    content = {"unit": origin.unit, "models": to_json(models), "predicted": [groups for _, groups in parts]}
    write_record(_sidecar(path), "provenance", {"sha256": sha256(path), **content}, version=2)


# %% [markdown]
# The sidecar holds the file's hash. Once the file is edited, the record can no longer vouch for it. It can still accuse it: rounding in-sample predictions
# does not make them held out.


# %%
#| exporti
def read_origin(path: str | Path, unit: str = "case") -> Origin:
    """The origin of the file or folder at `path`. With no sidecar that speaks for it, that has no parts."""
    if not _sidecar(path).exists():
        return Origin(unit, ())
    record = read_record(_sidecar(path), "provenance", version=2)
    predicted = [{name: tuple(ids) for name, ids in groups.items()} for groups in record["predicted"]]
    origin = Origin(record["unit"], tuple(zip(from_json(record["models"]).parents, predicted, strict=True)))
    if record["sha256"] == sha256(path):
        return origin
    if origin.grade.level == "seen":
        warn(
            f"{path} has changed since its provenance was recorded, and keeps the grade 'seen'. "
            f"If it now holds another model's predictions, delete {_sidecar(path).name}."
        )
        return origin
    warn(f"{path} has changed since its provenance was recorded, so its grade is unknown.")
    return Origin(unit, ())


# %%
exported = Path(scratch.name) / "predictions.csv"
exported.write_text("study,ACL\n4,0.87\n")
write_origin(Origin.of("patient", [(student, pd.DataFrame({"patient": ["cat"], "study": ["4"]}))]), exported)
origin = read_origin(exported)
assert str(origin.grade) == "sealed by patient"
dict(origin.parts[0][0].exposures[0].groups)
