# %% [markdown]
# # How much of the encoder must be tuned?
#
# Three ways to use DINOv2-small, under the same heads, on the **real** knee radiographs of the [default's benchmark](knee_default.ipynb). To save time
# there are two folds, so each model learns from 500 knees, for six epochs. The finding is a Kellgren-Lawrence grade of 2 or more.

# %%
import os
import shutil
import time

os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

import pandas as pd

from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.auc import auc_difference, auc_table
from cellmri.knee.cohorts import fitted_recipe, gather_cohort, split_cohort
from cellmri.knee.fitting import cross_validate
from cellmri.knee.model.network import KneeModel, ModelConfig
from cellmri.knee.recipes import knee_recipe

shutil.copytree(fetch_dataset("knee-xray") / "images", "knees/images")
knees = pd.read_csv(fetch_dataset("knee-xray") / "labels.csv")
knees.assign(OA=(knees.pop("kl_grade") >= 2).astype(int)).to_csv("knees/labels.csv", index=False)
cohort = gather_cohort("knees", knee_recipe())
split, labels, patients = split_cohort(cohort, 2), cohort.references["truth"].labels, cohort.studies["patient"]

# %%
ARMS = {
    "frozen, read after blocks 6 and 10 (the default)": [],
    "frozen, read after the last block": ["model.frozen=1", "model.depth=1", "model.taps="],
    "blocks 9 and 10 tuned, read after 6 and 10": ["model.frozen=0.67"],
}
rows, default = {}, None
for name, keys in ARMS.items():
    recipe = fitted_recipe(knee_recipe(overrides=[f"knee.{key}" for key in keys]), "knees")
    KneeModel(ModelConfig(("OA",), recipe.views, recipe.model, (0.5,))).feature_cache(cohort.views).fill()
    began = time.process_time()
    scores = cross_validate(cohort, recipe, split).values
    seconds, default = time.process_time() - began, scores if default is None else default
    gain = auc_difference(default, scores, labels, patients).loc["OA", ["delta", "low", "high"]]
    rows[name] = {
        "auc": auc_table(scores, labels, patients).loc["OA", "auc"],
        **gain,
        "processor seconds to train": round(seconds),
    }
pd.DataFrame.from_dict(rows, orient="index").round(3)

# %% [markdown]
# `delta` is each row's AUC minus the default's, with its paired 95% interval by patient, for one seed. The time leaves out the frozen features, which are
# computed once.
#
# Which blocks are read matters more than whether they are tuned. At this size, tuning two blocks costs over ten times as much and scores lower, though we
# tried one learning rate only. So the default tunes none. With thousands of studies and a GPU, try `knee-pretrained`, and compare.
