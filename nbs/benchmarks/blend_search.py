# %% [markdown]
# # The blend search: is its score honest?
#
# A [search](../evidence/26_selection.ipynb) reports a nested score beside its in-sample one. Here we know the truth: each **simulated** bank
# also has 20,000 new cases, on which the saved blend is scored afterwards.

# %% tags=["parameters"]
banks = 40

# %%
import os
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import seaborn as sns
from scipy.special import expit

from cellmri.base.figures import PALETTE, figure
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.bank import Member
from cellmri.evidence.blending import blend
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name


def simulated(skills, cases, findings, rng):
    """Labels with 30% positives, and members whose errors are half shared."""
    labels = pd.DataFrame(rng.random((cases, findings)) < 0.3).add_prefix("finding ").astype(float)
    common = rng.normal(size=labels.shape)
    errors = ((common + rng.normal(size=labels.shape)) / np.sqrt(2) for _ in skills)
    return labels, {f"m{at}": expit(skill * (labels - 0.5) + next(errors)) for at, skill in enumerate(skills)}


def searched(labels, tables):
    return blend([Member(Predictions(table, name).declared()) for name, table in tables.items()], Reference(labels))


# %% [markdown]
# Each bank has 20 members, 200 cases and 3 findings. Members share half
# of their errors, as models of one data set do.
# In one kind no member knows anything. In the other, their skills run evenly from nothing to an AUC of 0.8.

# %%
rows = []
for kind, skills in {"pure noise": np.zeros(20), "mixed skill": np.linspace(0, 1.19, 20)}.items():
    rng = np.random.default_rng(0)
    new_labels, new_tables = simulated(skills, 20_000, 3, rng)
    for _ in range(banks):
        found = searched(*simulated(skills, 200, 3, rng))
        scores = found.scores.table["auc"][["in-sample", "nested", "plain mean"]].to_dict()
        scores["on new cases"] = macro_auc(found.composition.apply(new_tables), new_labels)
        rows += [{"bank": kind, "score": name, "macro AUC": value} for name, value in scores.items()]
results = pd.DataFrame(rows)
results.groupby(["bank", "score"], sort=False)["macro AUC"].agg(["mean", "sem"]).round(3)

# %%
with figure(1, 2, (8, 2.8), sharey=True) as (drawn, panels):
    for axes, (kind, part) in zip(panels, results.groupby("bank", sort=False), strict=True):
        sns.stripplot(part, x="macro AUC", y="score", color=PALETTE[0], size=3, alpha=0.6, ax=axes)
        axes.axvline(part["macro AUC"][part["score"] == "on new cases"].mean(), color="grey", linewidth=0.8)
        axes.set(title=f"{kind} (simulated)", ylabel="")
drawn

# %% [markdown]
# The line marks what the saved blends really score. The in-sample score is above it in both kinds of bank, and the nested score is close to it.
#
# ## Time at a competition's size
#
# Thirty members, 4,407 studies and 12 findings: six searches, the baselines and all intervals, in the process's CPU seconds on one core.

# %%
labels, tables = simulated(np.linspace(1.2, 1.6, 30), 4407, 12, np.random.default_rng(0))
start = time.process_time()
found = searched(labels, tables)
print(f"{time.process_time() - start:.0f} s; the blend has {len(found.composition.sources)} members")
