# %% [markdown]
# # Targets from a teacher
#
# A trained model has seen the images, which the report reader never did. Where a report is silent or wrong, the model's prediction may be the
# better target. So a *student* is trained on a mixture of the original targets $S$ and a *teacher's* probabilities $t$:
#
# $$q = (1 - \alpha)\,S + \alpha\,t$$
#
# This notebook is the arithmetic. Where the teacher comes from, which is where leaks happen, is in [the stages of a fit](../21_stages.ipynb).

# %%
#| default_exp knee.train.distillation

# %%
#| exporti
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from cellmri.base.errors import InputError, first_few, warn
from cellmri.base.files import fingerprint, read_record, sha256
from cellmri.base.runs import open_run
from cellmri.base.tables import name_key
from cellmri.evidence.bank import read_member
from cellmri.evidence.predictions import counted, oof_file, read_predictions
from cellmri.evidence.provenance import Exposure, Provenance, from_json, grade
from cellmri.evidence.trees import fits_scale
from cellmri.knee.labels.targets import Targets


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class DistilSettings:
    """Training on a teacher's soft_labels. In a recipe, these are the keys `distil.*`."""

    teacher: str = ""  # `self`, a knee run, one of its models (RUN/final), or a table of predictions
    share: Annotated[float, Field(gt=0, le=1)] = 0.4  # the teacher's
    rounds: Annotated[int, Field(ge=1)] = 1  # each student teaches the next
    original: Literal["fixed", "recursive"] = "fixed"  # what a later round's teacher is mixed with
    cells: Literal["all", "unmentioned"] = "all"
    isotonic: bool = False  # put the teacher on the targets' scale first
    tune_epochs: Annotated[int, Field(ge=0)] = 0  # of each teacher's heads, on the training fold's expert cases
    control: Literal["off", "smoothing", "budget"] = "off"

    def __post_init__(self) -> None:
        if not self.teacher and any(getattr(self, field.name) != field.default for field in fields(self)):
            raise InputError(
                "The distil settings have no effect without a teacher. Set distil.teacher = self, or name a run."
            )


# %% [markdown]
# ## Mixing
#
# Only the `chosen` cells change. One that was masked has no original to keep, so it takes the teacher's value, at the teacher's share of a
# full weight. For a table of labels, which has no states, the unmentioned cells are the empty ones.


# %%
#| exporti
def teachable(original: Targets, cells: str) -> pd.DataFrame:
    """The cells that a teacher may change."""
    if cells == "all":
        return original.mask | True
    return ~original.mask if original.state is None else original.state == "unmentioned"


def mixed(base: Targets, teacher: pd.DataFrame, source: Provenance, share: float, chosen: pd.DataFrame) -> Targets:
    """`base` moved toward the teacher's probabilities, in the chosen cells for which it has one."""
    opinion = teacher.reindex_like(base.value)
    chosen = chosen & opinion.notna()
    return replace(
        base,
        value=base.value.mask(chosen, ((1 - share) * base.value + share * opinion).where(base.mask, opinion)),
        mask=base.mask | chosen,
        weight=base.weight.mask(chosen & ~base.mask, share),
        provenance=Provenance("distilled", parents=(base.provenance, source)),
    )


# %%
import numpy as np

said = Targets.of(pd.DataFrame({"Synovitis": [1, 0, np.nan]}))
opinion, teacher = pd.DataFrame({"Synovitis": [0.5, 0.5, 0.9]}), Provenance("teacher")
assert np.allclose(mixed(said, opinion, teacher, 0.4, teachable(said, "all")).value["Synovitis"], [0.8, 0.2, 0.9])
gaps = mixed(said, opinion, teacher, 0.4, teachable(said, "unmentioned"))
assert gaps.value["Synovitis"].tolist() == [1, 0, 0.9] and gaps.provenance.parents[1] == teacher
gaps

# %% [markdown]
# ## Several rounds
#
# Mixing each round's teacher with the *original* targets keeps their direct share at $1 - \alpha$. Mixing it with the *last round's* lets
# that share fall to $(1 - \alpha)^r$, and the reports fade out unnoticed. A teacher that always says 0 makes the share visible.

# %%
from cellmri.base.figures import figure

ones = Targets.of(pd.DataFrame({"ACL": [1.0]}))
recursive = [ones]
for _ in range(4):
    recursive.append(mixed(recursive[-1], 0 * ones.value, teacher, 0.4, teachable(ones, "all")))
shares = [targets.value.iloc[0, 0] for targets in recursive]
assert np.allclose(shares[1:3], [0.6, 0.36])
with figure(size=(4.5, 2.6)) as (drawn, axes):
    axes.plot([1] + [shares[1]] * 4, marker="o", label="fixed")
    axes.plot(shares, marker="o", label="recursive")
    axes.set(xlabel="round", ylabel="direct share of the original", xticks=range(5), ylim=(0, 1.05))
    axes.legend()
drawn

# %% [markdown]
# ## The teacher's scale
#
# A teacher trained with class weights may rank well and still average 0.4 where the labels average 0.1. Mixed in as it is, it would raise
# every target. Isotonic regression onto the original targets corrects the scale and never reverses an order. Each quarter of the training
# patients is corrected by a fit on the other three, so that no label comes back as its own soft label.


# %%
#| exporti
def isotonic(teacher: pd.DataFrame, original: Targets, patients: pd.Series) -> pd.DataFrame:
    """The teacher's probabilities on the scale of the original targets. A finding with no labels to fit stays as it is."""
    from sklearn.isotonic import IsotonicRegression

    quarter, corrected = pd.factorize(patients[teacher.index], sort=True)[0] % 4, teacher.copy()
    for finding in teacher:
        opinion, labels = teacher[finding], original.labels[finding].reindex(teacher.index)
        for part in range(4):
            known, wanted = (quarter != part) & labels.notna() & opinion.notna(), (quarter == part) & opinion.notna()
            if known.sum() > 1 and wanted.any():
                curve = IsotonicRegression(out_of_bounds="clip").fit(opinion[known], labels[known])
                corrected.loc[wanted, finding] = curve.predict(opinion[wanted])
    return corrected


# %%
rng = np.random.default_rng(0)
risk = rng.beta(1, 8, 2000)
labels, loud = Targets.of(pd.DataFrame({"MCL": rng.random(2000) < risk})), pd.DataFrame({"MCL": risk**0.4})
calm = isotonic(loud, labels, pd.Series(range(2000)))
assert loud["MCL"].mean() > 0.35 and abs(calm["MCL"].mean() - labels.value["MCL"].mean()) < 0.01

# %% [markdown]
# ## Two controls
#
# A student can gain without its teacher knowing anything. Softer targets regularise, so the **smoothing** control mixes in each finding's
# mean, at the same share and in the same cells. And teacher and student together had twice the training, so the **budget** control spends all
# of it on the original targets. Distillation has shown something only if it beats both.


# %%
#| exporti
def ignorant_teacher(original: Targets) -> pd.DataFrame:
    return 0 * original.value + original.labels.mean()


# %%
assert ignorant_teacher(said)["Synovitis"].tolist() == [0.5] * 3

# %% [markdown]
# ## Borrowing from another run
#
# A teacher, a start and an ingredient of a soup may all come from an earlier run. To keep a fold sealed, that fold must borrow a model which
# has not seen it either.
#
# The usual mistake is the out-of-fold table. Each of its rows was predicted by a model that did not see *that row*, so it feels safe. But the
# rows that a student trains on were predicted by the other folds' models, and those all trained on the student's validation fold. Such a
# *global* teacher is allowed, since it can make a good final model, but its student is `seen`.
#
# ### The right model for a fold
#
# Given a run, we ask its models' provenance, not their fold numbers. The final model serves if it is sealed, as it is when the run used other
# data. Otherwise those fold models that are sealed do. A run with other folds has none, and that stops the work before it starts. To take one
# model whatever it has seen, name its folder, as in `RUN/final`.


# %%
#| exporti
def _stored(path: Path) -> dict[Path, Provenance]:
    """The models in a run, or in one of its steps, with the final one first."""
    manifests = [file for pattern in ("", "ep_*/", "*/ep_*/") for file in sorted(path.glob(f"{pattern}manifest.json"))]
    return {file.parent: from_json(read_record(file, "knee model")["provenance"]) for file in manifests}


def has_models(path: str | Path) -> bool:
    return bool(_stored(Path(path)))


def flag_leak(lender: Provenance, held_out: pd.DataFrame, setting: str) -> None:
    taught = Provenance("this model", (Exposure("training", "", ""),), (lender,))
    if len(held_out) and not (found := grade(taught, held_out, held_out.columns[0])).held_out:
        warn(f"{setting} makes this run final-only: its grade is {found.level}, so its scores cannot show a gain.")


def source_models(path: str | Path, held_out: pd.DataFrame, setting: str) -> list[Path]:
    """The folders of the models that a fold may borrow, given the cases that it holds out."""
    if not (models := _stored(Path(path))):
        raise InputError(f"{setting}: {path} holds no trained knee model. Give the --out folder of `cellmri knee oof`.")
    if not Path(path, "run.json").exists():
        for provenance in models.values():
            flag_leak(provenance, held_out, f"{setting} = {path}")
        return list(models)
    grades = {folder: grade(provenance, held_out, held_out.columns[0]) for folder, provenance in models.items()}
    if not (sealed := [folder for folder, found in grades.items() if found.level != "seen"]):
        raise InputError(
            f"{setting}: every model of {path} has seen some of this fold; the last is {list(grades.values())[-1]}. "
            f"Use its folds, with --folds {Path(path, 'folds.csv')}, or name {Path(path, 'final')} and accept a final-only run."
        )
    return sealed[:1] if sealed[0].parent.name == "final" else sealed


def source_hash(path: str | Path) -> str:
    """What a run records of something that it borrows from: the weights, or the table."""
    weights = [sha256(folder / "weights.safetensors") for folder in _stored(Path(path))]
    if Path(path, "run.json").exists() and weights:
        return fingerprint([open_run(path).hash, weights])
    return fingerprint(weights or sha256(oof_file(path, "predictions.csv")))


# %% [markdown]
# ## A teacher's findings
#
# Findings meet by name. Those that the teacher lacks keep their targets, and a teacher that shares none is refused.


# %%
#| exporti
def shared_findings(theirs: pd.Index, ours: pd.Index, source: str) -> dict[str, str]:
    """Our spelling of each of their findings that we have too."""
    spelling = {name_key(finding): finding for finding in ours}
    shared = {finding: spelling[name_key(finding)] for finding in theirs if name_key(finding) in spelling}
    if not shared:
        raise InputError(
            f"{source} has the findings {first_few(theirs, 12)}, none of which is among {first_few(ours, 12)}. "
            "Rename them, or borrow only an encoder, with start.run."
        )
    return shared


def on_our_findings(soft_labels: pd.DataFrame, ours: pd.Index, source: str) -> pd.DataFrame:
    shared = shared_findings(soft_labels.columns, ours, source)
    if lacking := [finding for finding in ours if finding not in shared.values()]:
        warn(f"{source} has no prediction for {counted(lacking, 'finding')}, whose targets stay as they are.")
    return soft_labels[list(shared)].rename(columns=shared)


# %% [markdown]
# ## A table as a teacher
#
# Its provenance is that of the models which predicted the student's training studies. An imported table may have folds and no record of
# training; its folds still tell us that each part was made by a model of the others.


# %%
#| exporti
def table_teacher(path: str | Path, studies: pd.Index, findings: pd.Index) -> tuple[pd.DataFrame, Provenance]:
    """A table's probabilities for the training `studies`, and what they have seen."""
    table = read_predictions(path)
    if not fits_scale(table.values, "probability") or read_member(path).scale != "probability":
        raise InputError(f"distil.teacher: {path} holds logits or ranks, which are no targets. Give probabilities.")
    known = studies[studies.isin(table.values.index)]
    if known.empty:
        raise InputError(
            f"distil.teacher: {path} has none of the training studies; its ids begin {first_few(table.values.index[:3])}."
        )
    if len(known) < len(studies):
        warn(
            f"{path} has no prediction for {counted(studies.difference(known), 'training case')}, whose targets stay as they are."
        )
    models = [model for model, groups in table.origin.parts if known.isin(list(groups.values())[-1]).any()]
    models = models or [Provenance("no record", basis="unknown")]
    if (folds := table.folds) is not None:
        others = folds.index if folds[known].nunique() > 1 else folds.index[folds != folds[known].iloc[0]]
        models += [Provenance("its folds", (Exposure.to(pd.DataFrame({"study": others}), "training", "", "its"),))]
    soft_labels = on_our_findings(table.values.loc[known], findings, str(path))
    return soft_labels, Provenance(Path(path).name, parents=tuple(models))


# %% [markdown]
# Someone's out-of-fold table, in the very folds of the student. It is the global teacher all the same.

# %%
from tempfile import TemporaryDirectory

with TemporaryDirectory() as scratch:
    Path(scratch, "oof.csv").write_text("study,acl,fold\na,0.9,0\nb,0.2,1\nc,0.4,2\n")
    soft_labels, teacher = table_teacher(Path(scratch, "oof.csv"), pd.Index(["b", "c"]), pd.Index(["ACL"]))
assert soft_labels.to_dict() == {"ACL": {"b": 0.2, "c": 0.4}}
leak = grade(teacher, pd.DataFrame({"study": ["a"]}), "study")
assert leak.level == "seen"
print(leak)
