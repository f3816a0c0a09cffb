# %% [markdown]
# # The table that these chapters carry
#
# The chapters that follow work on one **real** bank of predictions: 14 networks and 5 sets of human reads on 827 held-out ECGs, with six findings that
# cardiologists labelled (Ribeiro et al. 2020). Nothing here is particular to ECGs. It is a hard case for a verdict, since findings are rare and
# every network is above 0.99. Where the data cannot be had, a simulation of the same shape stands in, and says so.

# %%
#| default_exp evidence.sample

# %%
#| exporti
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from cellmri.base.datasets import find_dataset
from cellmri.evidence.predictions import Predictions, read_predictions
from cellmri.evidence.reference import Reference, read_reference

# %% [markdown]
# The tables come with no record of what their models saw. Their authors held these exams out, so we vouch for them.


# %%
#| exporti
def sample(*names: str) -> tuple[Reference, list[Predictions]]:
    """The bank's labels, and its tables of these names, such as `models/model_1` or `readers/medical_students`."""
    if folder := find_dataset("ecg-bank"):
        tables = [replace(read_predictions(folder / f"{name}.csv"), name=name.partition("/")[2]) for name in names]
        return replace(read_reference(folder / "truth.csv", "expert"), name="ECG"), [one.declared() for one in tables]
    rng, tables = np.random.default_rng(0), []
    labels = pd.DataFrame(rng.random((827, 6)) < 0.035, columns=["1dAVb", "RBBB", "LBBB", "SB", "AF", "ST"])
    labels, hardness = labels.rename(index="e{:03}".format).rename_axis("exam"), rng.normal(size=labels.shape)
    for name in names:
        is_reader = name.startswith("readers")
        values = expit(2 * (4 * labels + hardness + rng.normal(0, 0.4 + 0.6 * is_reader, labels.shape)) - 6)
        tables.append(Predictions(values.round() if is_reader else values, name.partition("/")[2]).declared())
    return Reference(labels, "expert", "simulated"), tables


# %% [markdown]
# One network's scores for first-degree heart block. The two classes meet in a few dozen exams, and every difference between two models is decided there.

# %%
from scipy.special import logit

from cellmri.base.figures import figure

reference, (model,) = sample("models/model_1")
logits, positive = logit(model.values["1dAVb"].clip(1e-9, 1 - 1e-9)), reference.labels["1dAVb"] == 1
assert len(reference.labels) == 827 and logits[positive].median() > logits[~positive].quantile(0.95)
with figure(size=(6, 2.6)) as (drawn, axes):
    axes.hist([logits[~positive], logits[positive]], 40, histtype="step", log=True, label=["negative", "positive"])
    axes.set(xlabel="logit for 1dAVb", ylabel="exams")
    axes.legend()
drawn
