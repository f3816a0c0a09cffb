# %% [markdown]
# # From reports to training targets
#
# You have radiology reports, and at most a few expert reads. `cellmri knee oof DATA` goes from the one to a model by itself: it reads the reports by rule,
# and calibrates the targets inside each fold. This page shows those steps one at a time, so that you can check them and change them. To read with a language
# model, see [Reading with a model](reading_with_a_model.ipynb). For research, not for patient care.
#
# ## 1. Read
#
# `read_reports` takes a table or its path, or a Series or list of texts. A table needs a column of ids and one called `Report`; `id_column` and
# `text_column` name others. The rules run offline, in English, Spanish, Turkish, Croatian, Greek, German, Bulgarian, Dutch and French. Wraps, capitals,
# HTML and checklists need no cleaning. These reports are invented.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd

import cellmri

os.chdir(mkdtemp())
reports = pd.Series(
    {
        "a": "Indication: ACL tear?\nFindings: The ACL is intact. Small effusion. Possible tear of the medial meniscus.",
        "b": "Komplette VKB-Ruptur. Deutlicher Erguss. Freier Gelenkkörper von 9 mm.",
        "c": "Efüzyon ve Baker kisti izlenmemektedir.",
        "d": "THE EXAM SHOWS NO\nFRACTURE, SYNOVITIS.",
    }
)
readings = cellmri.read_reports(reports, "readings.csv")
assert readings.to_frame().query("finding == 'Effusion'")["state"].tolist()[:3] == ["mild", "positive", "negative"]
readings

# %% [markdown]
# ```
# cellmri knee read reports.csv --out readings.csv        # --sheet and --encoding, if the file needs them
# ```
#
# | File | Holds |
# |---|---|
# | `readings.csv` | `study, finding, state, probability, evidence`. |
# | `readings.html` | Each report with its evidence marked, the unsure readings first. Keep it as you keep the reports. |
# | `readings.corrections.csv` | The unsure readings and 50 sure ones, each with an empty `state` for you to fill in. |
#
# A report in another language, or one that a wrong code page has mangled, is `failed` and teaches nothing.
#
# ### Check and correct
#
# Where the rules had to guess, the probability is nearer one half and `readings.unsure` gives the reason. A reading with no doubt can be wrong too, so
# check both kinds. Fill in `state`, also where the reader was right, add any rows you like, and read again. Once edited, that table is never rewritten.

# %%
rows = pd.read_csv("readings.corrections.csv")
rows["state"] = rows["read as"].mask(rows["finding"] == "Synovitis", "positive")  # What you would type.
rows.to_csv("readings.corrections.csv", index=False)

readings = cellmri.read_reports(reports, "readings.csv")
assert readings.to_frame().query("study == 'd' and finding == 'Synovitis'")["state"].item() == "positive"
readings.scores["corrections"].loc[["all", "sure", "unsure"]].round(2)

# %% [markdown]
# These are the precision and recall of the reader's own `positive` readings on the rows that you checked, with 95% intervals. `scores["experts"]` has the
# same against any labels beside the reports, or in `expert=FILE` (`--expert`). `checked=FILE` (`--checked`) names a table of corrections that is kept
# elsewhere. The [benchmark](../benchmarks/report_reading.ipynb) says what to expect.
#
# To train with your corrections, add `--set knee.data.corrections=FILE` to `knee oof DATA`, with a path that is absolute
# or relative to `DATA`. A [language model](reading_with_a_model.ipynb)
# can take a second look at just the unsure readings.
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
# | `failed` | (empty, mangled, in another language, or no valid reply) | none | masked | |
#
# | Recipe key | Meaning |
# |---|---|
# | `targets.states.rarely_reported = Synovitis` | Mask silence about these findings. |
# | `targets.calibration` | `groups` (the default), `temperature`, `prevalence`, `isotonic` or `none`. |
# | `targets.strength`, `targets.cap` | The prior of no change, in expert cases (15); for `groups`, how far a value may move (0.35). |
# | `targets.literal = true` | The baseline: any mention is 1, and nothing is calibrated. |
# | `data.labels`, or `--labels FILE` | More sources: readings, saved targets, or an id and a column for each finding. |
# | `targets.shares = 1:1, Effusion 1:5` | The sources' shares, reports first: for all findings, or for one. |
# | `data.corrections` | Tables of corrections or labels, whose filled cells replace the mixture's. |
# | `targets.missing = 0.5` | The value that an imported table writes for "no answer". |
#
# Calibration uses the label cells that are filled in beside the reports; a row may be partly filled. Each fold sees only its own training experts, and a
# few experts move the targets only a little. An imported table whose expert rows equal the answers is flagged, those cells are masked, and scores on them
# are graded `seen`. Any other table of bare labels gives at best `declared`, since nothing records how it was made.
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
mine = cellmri.read_reports(reports, findings="mine.yaml").to_frame().query("finding == 'Loose body'")
assert mine["state"].tolist()[:3] == ["unmentioned", "positive", "failed"]
mine

# %% [markdown]
# The Turkish report has `failed` for loose bodies, because the file has no Turkish term for them. Give the same `--findings` to `knee oof`, `knee students`
# and `knee predict`.
#
# The findings need not be of the knee. This file reads **real** notes on lumbar MRI.

# %%
from cellmri.base.datasets import find_dataset

Path("spine.yaml").write_text("""
findings:
  Herniation:
    definition: A focal protrusion, extrusion or sequestration of a disc.
    terms: herniation, protrusion, extrusion, sequest*
  Canal stenosis:
    definition: The spinal canal is narrowed.
    structure: spinal canal, lumbar canal
    positive: stenosis, narrow*
""")
spine = find_dataset("spine-about")
notes = (
    pd.read_excel(spine / "notes.xlsx").iloc[:, 1].dropna() if spine else ["No disc herniation. Narrow spinal canal."]
)
cellmri.read_reports(notes, findings="spine.yaml").counts

# %% [markdown]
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
# words, `(a|b)` is either, and `<tear>` borrows a [concept](../knee/04_nlp/01_lexicon.ipynb) in all nine languages.
# An English term also matches its plural, its British or American spelling, and a slip of one letter in a long word. Negation, hedges, advice and
# sections need nothing from you, and a lesion of a structure that your file does not name is left to that structure. What the reader cannot guess is a
# synonym: when recall is low, look in the page for the words that your radiologists use.
#
# ## A reader of your own
#
# `reader=read`, or `--reader my.py:read`, calls `read(report, findings)` for each report. Return a dictionary from finding name to `(state, probability,
# evidence)`. To train on it, set `targets.reader = my.py:read` in the recipe.
