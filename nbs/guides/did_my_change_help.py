# %% [markdown]
# # Did my change help?
#
# You have predictions from before and after a change. `cellmri.compare` scores both on the same resamples of your patients, and ends in one word.
#
# | Verdict | Meaning |
# |---|---|
# | `better`, `worse` | The 95% interval of the difference in macro AUC excludes zero. |
# | `unresolved` | It does not, or there are fewer than six groups. This is no proof that the two are equal, so it says what the data could have shown. |
# | `invalid` | One side is not held out, the two were scored on different labels, or a column is inverted or swapped. |
#
# Two runs need nothing else: `cellmri.compare("runs/old", "runs/new")`. This page uses DataFrames, which may come from any code; paths of CSV or Excel
# files do as well.
#
# | Table | Holds |
# |---|---|
# | Predictions | An id, and a column of scores for each finding. If they are out of fold, add the `fold` column. |
# | Truth | An id, and a column for each finding: 0, 1, a probability or empty. A patient column keeps cases together. Age, sex and site go into the report. |
#
# Rows are matched by id and columns by name, so their order is free. Here are both knees of 150 **simulated** patients, and a recipe that can be trained
# again and again.

# %%
import os
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from scipy.special import expit

import cellmri

os.chdir(mkdtemp())
os.environ["CELLMRI_LEDGER"] = "ledger"  # This page keeps out of your own ledger.

rng, patient = np.random.default_rng(2), np.arange(300) // 2
ids = pd.Index([f"knee{number:03}" for number in range(300)], name="study")
labels = pd.DataFrame(rng.random((300, 3)) < [0.25, 0.4, 0.15], ids, ["ACL", "Effusion", "Fracture"]).astype(int)
about = {
    "age": rng.integers(18, 80, 150),
    "sex": rng.choice(["F", "M"], 150),
    "site": rng.choice(["north", "south"], 150),
}
truth = labels.assign(
    patient=[f"p{number}" for number in patient], **{name: values[patient] for name, values in about.items()}
)
difficulty = rng.normal(size=labels.shape)


def train(skill):
    """Out-of-fold predictions from five models, each with luck of its own."""
    fold = patient % 5
    logits = (
        (labels - 0.5).mul(skill + rng.normal(0, 0.1, 5)[fold], axis=0) + difficulty + rng.normal(0, 0.3, labels.shape)
    )
    return expit(logits).assign(fold=fold)


# %% [markdown]
# ## Compare
#
# A run records what its models have seen, and is graded from that. A table from elsewhere has no record, so its verdict is `invalid` until you vouch with
# `held_out=True` that its model never saw these patients.

# %%
old, new = train(1.3), train(1.45)
verdict = cellmri.compare(old, new, truth, held_out=True)
assert verdict.outcome == "unresolved"
verdict

# %% [markdown]
# ## Was it the seed?
#
# Training the same recipe twice gives two different models, so the interval covers training noise wherever the inputs show it. The verdict says which.
#
# | Given | The interval covers |
# |---|---|
# | Tables with no folds | Cases only. It speaks of these predictions, not of the recipe. |
# | Runs, or tables with a `fold` column | Also the spread of the folds' separately trained models. The fewer the folds, the wider the interval. |
# | Runs made with `oof --seeds N`, or two lists of tables | Also the spread between seeds, most of which their mean has averaged away. |
#
# If you train the folds yourself, give each its own seed: luck that they all share cannot be seen. More seeds are the usual cure for `unresolved`, and
# `oof --seeds 3` adds two to a finished run.

# %%
verdict = cellmri.compare([old, train(1.3), train(1.3)], [new, train(1.45), train(1.45)], truth, held_out=True)
assert verdict.outcome == "better"
verdict

# %% [markdown]
# ## Choosing is paid for
#
# The best of twenty equal models [often looks better](../benchmarks/verdicts.ipynb). So the *ledger* remembers every set of predictions that has been
# scored on these labels, by `auc`, `compare` or a run's report, and a comparison is widened for all the others. Repeating one changes nothing. Give
# several candidates at once, and their intervals hold together. A bank or a sweep, given alone, has each member compared with its best.

# %%
candidates = {"wider": train(1.3), "deeper": train(1.35), "pretrained": train(2.2)}
verdicts = cellmri.compare(old, candidates, truth, held_out=True)
assert [one.outcome for one in verdicts] == ["unresolved", "unresolved", "better"]
verdicts

# %% [markdown]
# ## A plan is not a choice
#
# Write an experiment down before its candidate is scored, and its comparison owes nothing for earlier looks. Deciding now what `unresolved` leads to is
# also what stops it from becoming "carry on". The ledger is in your user data folder, or in `CELLMRI_LEDGER`.

# %%
from cellmri.evidence.ledger import Experiment, open_experiment

open_experiment(
    Experiment(
        "wider-crop",
        bottleneck="Effusions above the patella fall outside the crop",
        change="160 mm crop",
        control="140 mm crop, same folds",
        evaluation="Macro AUC on the expert panel",
        price="A day of GPU",
        actions={
            "better": "Adopt it",
            "worse": "Drop it",
            "unresolved": "Two more seeds, then drop it",
            "invalid": "Rerun",
        },
    )
)
wider = train(1.8)
verdict = cellmri.compare(old, wider, truth, held_out=True, experiment="wider-crop")
assert verdict.difference.candidates == 1
verdict.to_frame().round(3)

# %% [markdown]
# ## Against a reader
#
# A table of yes and no is one operating point, and by AUC would lose even to the model whose calls it holds. So the model is given [as many positive
# calls as the reader made](../evidence/13_readers.ipynb), and their sensitivities are compared. This reader is exactly as skilled as the model.

# %%
resident = train(1.8).drop(columns="fold").round()
verdict = cellmri.compare(resident, wider, truth, held_out=True)
assert verdict.outcome == "unresolved"
verdict

# %% [markdown]
# ## Report it
#
# `cellmri.auc` scores one table. `reference` says what kind of labels these are: `expert`, `report-derived` or `external`. With `report`, it and
# `compare` write the page that a knee run gets:
#
# | Section | Holds |
# |---|---|
# | The answer | The verdict, and each finding with its interval |
# | Cohort | A flow diagram; age, sex and other columns in aggregate. No case is named. |
# | Discrimination | ROC curves with `readers` as points; DeLong's intervals and test beside the bootstrap's |
# | Sensitivity and specificity | At thresholds from other folds, by the rule `threshold`: `youden`, `sensitivity=X` or `specificity=X` |
# | Calibration | The curve, its slope and the Brier score |
# | Subgroups | AUC with intervals by age, sex, site and any other column of a few categories |
# | Methods | A paragraph written from what was computed |
#
# Every figure is SVG, with a link that saves it. With few positives, few groups or an AUC near 1, an interval is [narrower than it should
# be](../benchmarks/auc_intervals.ipynb), and the score says so.

# %%
cellmri.auc(wider, truth, held_out=True, reference="expert", readers={"resident": resident}, report="report.html")

# %% [markdown]
# ## From the command line
#
# ```sh
# cellmri ledger open wider-crop --bottleneck ... --change ... --control ... --evaluation ... --price ... \
#     --if-better "Adopt it" --if-worse "Drop it" --if-unresolved "Two more seeds, then drop it"
# cellmri compare old.csv new.csv --truth truth.csv --held-out --experiment wider-crop --report comparison.html
# cellmri compare runs/base runs/wider runs/deeper --table verdicts.csv
# cellmri compare sweeps/crops
# cellmri auc new.csv truth.csv --held-out --reference expert --reader resident.csv --report report.html --table auc.csv
# cellmri ledger show
# ```
#
# ## Other questions
#
# | Question | Ask |
# |---|---|
# | Does the result rest on one patient, or on a lucky half? | `compare(..., sensitivity=True)` |
# | Does the model gain by recognising the site? | `auc(..., site="site")`, and [`site_pairs`](../evidence/16_sites.ipynb) |
# | How much of the noise is cases, and how much seeds? | [`seed_difference`](../evidence/17_repeats.ipynb) |
# | Does one change need the other? | [`interaction`](../evidence/17_repeats.ipynb) |
# | Do the reports rank my models as the experts do? | [`rank_agreement`](../evidence/17_repeats.ipynb), or `cellmri bank list --truth ...` |
# | What does one finding score on a leaderboard? | [`constant_probe`, `inverted_probe`](../app/16_kaggle/00_submissions.ipynb), or `cellmri probe SCORE` |
# | Is the weaker model still worth keeping? | [Blend several models](blending.ipynb) |
