# %% [markdown]
# # The knee path on the phantom
#
# Two checks on **simulated** knees. Trained on the phantom's reports, a model should find the true findings of studies that it has not
# seen. Trained on the same reports dealt to the wrong studies, it should find nothing; if it did, something would be leaking.
# The phantom is a cartoon with oversized lesions, so neither figure says anything about patients.

# %% tags=["parameters"]
recipe = "knee-quick"
studies = 240
folds = 3

# %%
import os
import platform
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cellmri.evidence.auc import auc_table, macro_auc
from cellmri.evidence.reference import read_reference
from cellmri.knee.cohorts import gather_cohort, split_cohort
from cellmri.knee.fitting import cross_validate
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
data = write_phantom(Path(scratch.name) / "phantom", studies, test_studies=0)
truth = read_reference(data / "truth.csv").labels


def out_of_fold(table, seed=0):
    settings = knee_recipe(recipe, overrides=[f"{recipe}.data.table={table}", f"{recipe}.seed={seed}"])
    cohort = gather_cohort(data, settings)
    start = time.process_time()
    predictions = cross_validate(cohort, settings, split_cohort(cohort, folds))
    print(
        f"{predictions.grade}; {(time.process_time() - start) / folds:.0f} CPU seconds a fold ({platform.machine()}, no GPU)"
    )
    return cohort, predictions.values


# %% [markdown]
# ## Learning from reports
#
# The recipe is the demo's. The reports carry three sites' habits, and the 24 expert rows only calibrate them. The score is against the true
# findings, with 95% intervals from resampling patients.

# %%
cohort, learnt = out_of_fold("train.csv")
patients = cohort.studies["patient"]
auc_table(learnt, truth, patients)[["auc", "low", "high"]].round(3)

# %% [markdown]
# ## Other seeds
#
# Those intervals cover the choice of patients only. With so few studies, a fold either finds where a finding lies or settles on a neighbour that often comes
# with it, and an AUC well under 0.9 for one finding is usually that. Which findings are lost changes with the seed, all but the Baker's cyst, which is
# always weak.

# %%
by_seed = [learnt, *(out_of_fold("train.csv", seed)[1] for seed in (1, 2, 3))]
pd.concat([auc_table(one, truth)["auc"] for one in by_seed], axis=1, keys=range(4), names=["seed"]).round(3)

# %% [markdown]
# ## Medial against lateral
#
# A model that saw only "some meniscus is torn" would score well on both twins. So the twins are scored again on just the knees where one
# of the two is positive and the other is not.

# %%
rows = {}
for kind in ("Meniscus", "OA"):
    twins = truth[[f"Medial {kind}", f"Lateral {kind}"]]
    one_only = twins[twins.sum(axis=1) == 1]
    rows[kind] = {"knees": len(one_only), "AUC": macro_auc(learnt, one_only)}
pd.DataFrame.from_dict(rows, orient="index").round(3)

# %% [markdown]
# ## Shuffled labels
#
# The ids of `train.csv` are permuted, so each study gets another's report and expert row. All else is as above.

# %%
table = pd.read_csv(data / "train.csv")
table["StudyInstanceUID"] = np.random.default_rng(0).permutation(table["StudyInstanceUID"].to_numpy())
table.to_csv(data / "shuffled.csv", index=False)
dealt, shuffled = out_of_fold("shuffled.csv")

scored = {"the true findings": truth, "the shuffled reports": dealt.references["reported"].labels}
macros = {name: auc_table(shuffled, labels, patients).loc["macro"] for name, labels in scored.items()}
pd.DataFrame(macros).T[["auc", "low", "high"]].rename_axis("macro AUC against").round(3)

# %% [markdown]
# ## Reading the result
#
# The macro AUC is 0.86 to 0.91 with the true reports, depending on the seed, and at chance with shuffled ones. Compare recipes on the phantom over several
# seeds, and on one machine: the same seed can train to other weights on another processor or build of torch.
