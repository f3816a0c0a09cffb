# %% [markdown]
# # Learn from a teacher, or from other data
#
# A knee recipe can borrow targets, studies or weights. Each is a few keys for `cellmri.knee_oof(DATA, RUN, settings="mine.ini", recipe=NAME)`, or
# `cellmri knee oof DATA --out RUN --settings mine.ini --recipe NAME`, and they combine. Paths are relative to the current folder. Whatever is
# borrowed becomes part of the model's provenance, so a leak shows in the grade without your asking.

# %%
from pathlib import Path
from tempfile import mkdtemp

from cellmri.knee.recipes import knee_recipe

mine = Path(mkdtemp(), "mine.ini")
mine.write_text("""
[student]
extends = knee
distil.teacher = runs/plain

[smoothed]
extends = student
distil.control = smoothing

[longer]
extends = student
distil.teacher = self
distil.control = budget

[with-cartilage]
extends = knee
outside.data = graded-knees
outside.findings = Medial OA, Lateral OA
outside.weight = 0.5

[self-supervised]
extends = knee-pretrained
start.self_supervised_epochs = 3
start.unlabelled = archive

[soup]
extends = knee
start.run = runs/plain
start.parts = all
train.epochs = 1
train.horizon = 1
soup.fits = 4
soup.start_share = 0.25
""")
names = "student", "smoothed", "longer", "with-cartilage", "self-supervised", "soup"
assert len({knee_recipe(name, mine) for name in (*names, "knee")}) == 7

# %% [markdown]
# ## Distillation
#
# | `distil.teacher` | Each fold is taught by | The student's grade |
# |---|---|---|
# | `self` | the same recipe, trained first on that fold's training studies | `sealed` |
# | `RUN` | that run's model which has not seen the fold. With other folds there is none, and the command stops. | that model's |
# | `RUN/final` | that one model, whatever it has seen | `seen`, if it trained on these studies |
# | `RUN/oof/predictions.csv`, or any table with folds | the other folds' models, which trained on this fold | `seen` |
# | A table with no record | its numbers | `unknown` |
#
# A `seen` or `unknown` student may make a good submission, but its local score shows nothing, and `compare` calls it `invalid`. A teacher may
# have other views, and other findings: those that it lacks keep their targets.
#
# The table's fourth row is the trap, so here it is sprung, on a few **simulated** knees. The student is taught by an out-of-fold table, which only looks safe.

# %%
import os

import cellmri
from cellmri.knee.phantom import write_phantom

os.chdir(mine.parent)
os.environ["CELLMRI_CACHE"], os.environ["CELLMRI_LEDGER"] = "cache", "ledger"
write_phantom("data", 16, test_studies=0, experts=0, pixels=24)


def trained(out, *keys):
    overrides = [
        f"knee-quick.{key}" for key in ("train.epochs=2", "data.table=truth.csv", "data.findings=ACL,Effusion", *keys)
    ]
    return cellmri.knee_oof("data", out, recipe="knee-quick", overrides=overrides, folds=2, final=False, workers=1)


trained("plain")
leaky = trained("leaky", "distil.teacher=plain/oof/predictions.csv")
verdict = cellmri.compare("plain", "leaky")
assert leaky.out_of_fold().grade.level == "seen" and verdict.outcome == "invalid"
verdict

# %% [markdown]
# With `distil.teacher = plain`, the run itself, the same student would be `sealed`.
#
# | Key | Default | Effect |
# |---|---|---|
# | `distil.share` | 0.4 | The teacher's share of each target. |
# | `distil.rounds` | 1 | Each student teaches the next. |
# | `distil.original` | `fixed` | `recursive` mixes each round into the last round's targets, so the reports fade. |
# | `distil.cells` | `all` | `unmentioned` changes only what a report is silent on. |
# | `distil.isotonic` | `false` | Puts the teacher on the targets' scale first. |
# | `distil.tune_epochs` | 0 | Tunes the teacher's heads on the training fold's expert cases. |
# | `distil.control` | `off` | `smoothing` mixes in each finding's mean. `budget` spends the epochs of teachers and student on the original targets. |
#
# Run both controls, and `cellmri compare` the student with each. The [benchmark](../benchmarks/distillation.ipynb) does so on simulated data.
#
# ## Other studies and weights
#
# | Key | Effect |
# |---|---|
# | `outside.data` | A folder of studies with one table. They train on the findings that they share with yours, and are never scored. |
# | `outside.findings`, `outside.weight` | Which findings they supervise, and how strongly. |
# | `outside.same_patients` | By default a patient id means the same person everywhere, and a held-out patient's outside studies are left out of that fold. |
# | `start.run` | Takes the encoder of a run that learnt any findings. With `start.parts = all`, fine-tunes its whole model. |
# | `start.self_supervised_epochs` | First trains an unfrozen encoder without labels, on the fold's training studies and those in `start.unlabelled`. |
# | `soup.fits` | Averages the weights of several fits from one start, with `soup.start_share` of the start itself. |
# | `soup.runs` | Adds other runs' models to the soup. They need the same architecture and start (`start.run`, `start.seed`), or it is refused. |
#
# Soups suit short fine-tunes of a trained model. Fits from random weights drift apart even from one seed, so [blend](blending.ipynb) those
# instead. The pieces in this last table are tested for what they compute; whether they help has not been measured here.
