# %% [markdown]
# # Did my change help?
#
# You have predictions from before and after a change. `cellmri compare` scores both on the same resamples of your patients, and ends in one word.
#
# | Verdict | Meaning |
# |---|---|
# | `better`, `worse` | The 95% interval of the difference in macro AUC excludes zero. |
# | `unresolved` | It does not, or there are fewer than six groups. This is no proof that the two are equal. |
# | `invalid` | One side is not held out, or the two were scored on different labels. |
#
# Two runs need nothing else: `cellmri compare runs/old runs/new`. This page uses plain tables, which may come from any code.
#
# ## The files
#
# | File | Holds |
# |---|---|
# | Predictions | An id, then a column of scores for each finding. A `fold` column is optional. |
# | Truth | An id, then a column for each finding: 0, 1, a probability (for SoftAUC), or empty. A `patient` or `group` column keeps cases together. |
#
# Rows are matched by id and columns by name, so their order is free. Here are three seeds each of two **simulated** models, on both knees of 150 patients.

# %%
import os
import shlex
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from cellmri.app.cli import main

os.chdir(mkdtemp())
os.environ["CELLMRI_LEDGER"] = "ledger"  # This page keeps out of your own ledger.


def cellmri(arguments):
    """As typed in a shell, after `cellmri`."""
    main(shlex.split(arguments), standalone_mode=False)


rng = np.random.default_rng(0)
ids = pd.Index([f"knee{number:03}" for number in range(300)], name="study")
labels = pd.DataFrame(rng.random((300, 3)) < [0.25, 0.4, 0.05], ids, ["ACL", "Effusion", "Fracture"]).astype(int)
labels.assign(patient=[f"p{number // 2}" for number in range(300)], site=np.repeat(["north", "south"], 150)).to_csv(
    "truth.csv"
)
difficulty = rng.normal(size=labels.shape)

# %% [markdown]
# ## 1. Write down what you will do
#
# Before the run, enter the plan in the ledger. Deciding now what `unresolved` leads to is what stops it from becoming "carry on".

# %%
cellmri("""ledger open wider-crop
    --bottleneck "Effusions above the patella fall outside the crop"
    --change "160 mm crop" --control "140 mm crop, same folds and seeds"
    --evaluation "Macro AUC on the expert panel" --price "A day of GPU"
    --if-better "Adopt it" --if-worse "Drop it" --if-unresolved "Two more seeds, then drop it"
""")

for name, skill in {"old": 1.3, "new": np.array([1.3, 2.0, 1.5])}.items():
    for seed in range(3):
        (skill * labels + difficulty + rng.normal(0, 0.3, labels.shape)).to_csv(f"{name}{seed}.csv")

# %% [markdown]
# ## 2. Compare
#
# A run records what its models have seen, and is graded from that. A table from elsewhere has no record, so its verdict is `invalid` until
# you vouch with `--held-out` that its model never saw these patients. `--reference` says what kind of labels these are: `expert`,
# `report-derived` or `external`. `--sensitivity` checks whether the result rests on one patient, or on a lucky half of them.

# %%
cellmri(
    "compare old0.csv new0.csv --truth truth.csv --reference expert --held-out --sensitivity --experiment wider-crop"
)

# %% [markdown]
# Read the warnings. With few positives, few groups or an AUC near 1, an interval is [narrower than it should
# be](../benchmarks/auc_intervals.ipynb). And the more often a reference has been consulted, the more of your choices it has shaped;
# `cellmri ledger show` lists the counts and the experiments. The ledger is in your user data folder, or in `CELLMRI_LEDGER`.
#
# ## 3. Was it the seed?
#
# That interval is over patients, for these two trained models. With several seeds of each, `seed_difference` keeps the two kinds of noise
# apart. `low_all` to `high_all` covers both.

# %%
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.reference import read_reference
from cellmri.evidence.repeats import seed_difference

old, new = ([read_predictions(f"{name}{seed}.csv").declared() for seed in range(3)] for name in ("old", "new"))
found = seed_difference(old, new, read_reference("truth.csv", "expert"))
assert found.table.loc["macro", "low_all"] > 0
found

# %% [markdown]
# ## 4. Report it
#
# `cellmri auc` scores one table, and `--table` saves the result. `--site` puts the AUC within sites beside the pooled one. `--threshold` adds
# sensitivity, specificity and predictive values, at thresholds chosen on other folds by `youden`, `sensitivity=X` or `specificity=X`.

# %%
cellmri("auc new0.csv truth.csv --reference expert --held-out --site site --threshold sensitivity=0.9 --table auc.csv")

# %% [markdown]
# ## Other questions
#
# | Question | Function |
# |---|---|
# | Does one change need the other? | [`interaction`](../evidence/09_repeats.ipynb) |
# | Do the reports rank my models as the experts do? | [`rank_agreement`](../evidence/09_repeats.ipynb), or `cellmri bank list --truth ...` |
# | Which pairs of sites make up the pooled AUC? | [`site_pairs`](../evidence/08_scores.ipynb) |
# | What does one finding score on a leaderboard? | [`constant_probe`, `inverted_probe`](../app/08_kaggle/00_submissions.ipynb), or `cellmri probe SCORE` |
# | Is the weaker model still worth keeping? | [Blend several models](blending.ipynb) |
