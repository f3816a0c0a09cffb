# %% [markdown]
# # From reports to training targets
#
# You have radiology reports, and at most a few expert reads. `cellmri knee oof DATA` goes from the one to a model by itself: it reads the reports by rule,
# and calibrates the targets inside each fold. This page shows those steps one at a time, so that you can check them and change them. To read with a language
# model, see [Reading with a model](reading_with_a_model.ipynb). For research, not for patient care.
#
# ## 1. Read
#
# The table needs a column of ids and one called `Report`; `--id-column` and `--text-column` name others. The rules run offline, in English, Spanish, Turkish,
# Croatian, Greek, German, Bulgarian, Dutch and French. These four reports are invented.

# %%
import os
import shlex
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

from cellmri.app.cli import main

os.chdir(mkdtemp())


def cellmri(arguments):
    """As typed in a shell, after `cellmri`."""
    main(shlex.split(arguments), standalone_mode=False)


reports = {
    "a": "Indication: ACL tear?\nFindings: The ACL is intact. Small effusion. Possible tear of the medial meniscus.",
    "b": "Komplette VKB-Ruptur. Deutlicher Erguss. Freier Gelenkkörper von 9 mm.",
    "c": "Efüzyon ve Baker kisti izlenmemektedir.",
    "d": "Rottura del legamento crociato anteriore.",
}
pd.DataFrame({"study": list(reports), "Report": list(reports.values())}).to_csv("reports.csv", index=False)
cellmri("knee read reports.csv --out readings.csv")

# %%
readings = pd.read_csv("readings.csv").query("state not in ['unmentioned', 'failed']")
assert readings.query("finding == 'Effusion'")["state"].tolist() == ["mild", "positive", "negative"]
readings

# %% [markdown]
# Read the evidence of a few dozen of your own reports before you train. The reader [has been measured](../benchmarks/report_reading.ipynb) on invented
# reports only. You may correct the table by hand and train on it, with `--labels readings.csv --set knee.data.reports=false`.
#
# ## 2. Say what each state teaches
#
# A target has a value, a mask and a weight. Each can be set for each state, as in `--set knee.targets.states.unmentioned.value=0.05`.
#
# | State | The report says that the finding is | Default value | Mask | Weight |
# |---|---|---|---|---|
# | `positive` | present, and over the rubric's threshold | the reader's probability | taught | 1 |
# | `mild` | present, but under it | the same | taught | 1 |
# | `uncertain` | possible | the same | taught | 1 |
# | `negative` | absent | the same | taught | 1 |
# | `unmentioned` | (nothing) | the same | taught | 0.5 |
# | `failed` | (empty, in another language, or no valid reply) | none | masked | |
#
# | Recipe key | Meaning |
# |---|---|
# | `targets.states.rarely_reported = Synovitis` | Mask silence about these findings. |
# | `targets.calibration` | `groups` (the default), `temperature`, `prevalence`, `isotonic` or `none`. |
# | `targets.strength`, `targets.cap` | For `groups`: the shrinkage (15 cases), and how far a value may move (0.35). |
# | `targets.literal = true` | The baseline: any mention is 1, and nothing is calibrated. |
# | `data.labels`, or `--labels FILE` | More sources: readings, saved targets, or an id and a column for each finding. |
# | `targets.shares = 1:1, Effusion 1:5` | The sources' shares, reports first: for all findings, or for one. |
# | `data.corrections` | Tables whose filled cells replace the mixture's. |
# | `targets.missing = 0.5` | The value that an imported table writes for "no answer". |
#
# Calibration uses the label cells that are filled in beside the reports; a row may be partly filled. Each fold sees only its own training experts.
# An imported table whose expert rows equal the answers is flagged, those cells are masked, and scores on them are graded `seen`. Any other table of bare
# labels gives at best `declared`, since nothing records how it was made.
#
# ## 3. Look before you train
#
# A run's report shows all of this. Here it is by hand, on **simulated** reports with 60 expert reads.

# %%
import numpy as np

from cellmri.evidence.folds import assign_folds
from cellmri.knee.diagnostics import compare_targets, gradient_changes, plot_reliability
from cellmri.knee.dictation import dictate
from cellmri.knee.findings import load_findings
from cellmri.knee.supervision import TargetSettings, held_out_targets, weak_labels

rng = np.random.default_rng(0)
grades = pd.DataFrame(rng.choice(4, (60, 12), p=[0.5, 0.2, 0.2, 0.1]), columns=[one.name for one in load_findings()])
grades = grades.rename(index=str)
texts = grades.apply(lambda row: dictate(row, "en", rng), axis=1)
expert = (grades + rng.normal(0, 0.5, grades.shape) > 1.5).astype(float)  # Experts and reporters differ near the line.

split = assign_folds(pd.DataFrame({"study": texts.index}), "study", 3, rng)
literal = weak_labels(TargetSettings(literal=True), reports=texts).targets
as_read = weak_labels(TargetSettings(), reports=texts).targets
tables = {
    "literal": literal,
    "as read": as_read,
    "calibrated": held_out_targets(as_read, expert, split, TargetSettings()),
}
quality = compare_targets(tables, expert)
assert quality["log_loss"].idxmax() == "literal"
quality.round(3)

# %%
plot_reliability(tables, expert)

# %% [markdown]
# The calibrated AUC is a little lower only because each fold has its own shifts; within a fold, order is kept in each group.
#
# Below are the cells where the two tables pull hardest in different directions. `target_quality` gives the scores by finding, and `state_counts` counts
# the states by finding, language or site.

# %%
gradient_changes(literal, tables["calibrated"], top=3).round(2)

# %% [markdown]
# ## 4. Ask a student
#
# Better agreement with the experts does not prove better teaching. This trains one student twice, with the same folds, seed and steps, and gives a paired
# verdict on each reference:
#
# ```
# cellmri knee students DATA --out runs/calibration                   # literal against calibrated
# cellmri knee students DATA calibrated calibrated:by_model.csv --out runs/readers
# ```
#
# A bare file is used as it is. `runs/readers/a` and `b` are ordinary runs, without a final model. The [benchmark](../benchmarks/report_targets.ipynb) has
# the result on the phantom, and that of calibration on real reads.
#
# ## Findings of your own
#
# A YAML file replaces the twelve, for both readers, for training and for prediction. A bare name keeps one of the twelve.

# %%
Path("mine.yaml").write_text(
    """
findings:
  Effusion:
  Loose body:
    definition: A free fragment of 5 mm or more in the joint.
    terms: {en: "loose bod(y|ies)", de: "freie* gelenkkörper*"}
    size_mm: 5
  PCL:
    definition: The posterior cruciate ligament is torn through, or more than half of its fibres are.
    structure: <pcl>
    positive: <tear>
    graded: <sprain>, <injury>
    severity: marked
    grade: 3
""",
    encoding="utf-8",
)
cellmri("knee read reports.csv --out mine.csv --findings mine.yaml")
assert pd.read_csv("mine.csv").query("finding == 'Loose body'")["state"].tolist()[:3] == [
    "unmentioned",
    "positive",
    "failed",
]

# %% [markdown]
# The Turkish report has `failed` for loose bodies, because the file has no Turkish term for them. Give the same `--findings` to `knee oof`, `knee students`
# and `knee predict`.
#
# | Key | Meaning |
# |---|---|
# | `definition`, `below` | In words, for the model reader: what is positive, and what falls short. |
# | `terms` | Names that are abnormal in themselves, such as *effusion*. |
# | `structure` | What may be injured. With it, lesions that are `positive` unless graded lower, `graded` (mild unless graded higher), or always `mild`. |
# | `severity`, `grade`, `size_mm` | The least that is positive: `trace`, `mild`, `moderate`, `marked` or `severe`; a grade from 1 to 4; a size. |
# | `side` | `medial`, `lateral` or `patellofemoral`. |
# | `unseen`, `old` | The state of a structure that is "not seen", and of an old lesion. |
# | `part_of`, `places`, `not_in`, `unless` | A whole whose good news covers it; places that imply it; subjects that do not count; words that explain it away. |
# | `group` | Its packet of images: `ligaments`, `menisci`, `cartilage`, `fluid` or `marrow`. |
#
# Terms are parted by commas, and given once or by language. They match whole words, whatever their case or accents. `*` is any letters, `~` is up to three
# words, `(a|b)` is either, and `<tear>` borrows a [concept](../knee/04_nlp/00_lexicon.ipynb) in all nine languages.
# Negation, hedges and sections need nothing from you.
#
# ## A reader of your own
#
# `--reader my.py:read` calls `read(report, findings)` for each report. Return a dictionary from finding name to `(state, probability, evidence)`.
# To train on it, set `targets.reader = my.py:read` in the recipe.
