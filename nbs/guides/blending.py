# %% [markdown]
# # Blend several models
#
# `cellmri.blend` searches your models' out-of-fold predictions for a blend, and says whether it beats their plain mean on cases that the
# search did not see. This page does that twice, on **real** data: once where there is nothing to gain, and once where there is.

# %%
import os
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

import cellmri
from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.blend_runs import plot_blend

ecg, xray = fetch_dataset("ecg-bank"), fetch_dataset("knee-xray")
os.chdir(mkdtemp())
os.environ["CELLMRI_LEDGER"] = "ledger"  # This page keeps out of your own ledger.

# %% [markdown]
# ## A saturated bank
#
# Ribeiro et al. (2020) published 14 models' predictions for 827 held-out ECGs, labelled by their cardiologists. Tables from elsewhere have no
# record of what their models saw, so we vouch for them with `held_out=True`. Members may be paths, runs, a bank, or a dict of DataFrames. Given a folder,
# the blend is kept there as a run, with a `report.html` unless told not to.

# %%
models = sorted(ecg.glob("models/*.csv"))
found = cellmri.blend(models, ecg / "truth.csv", "ecg-blend", reference="expert", held_out=True, report=False)
assert found.verdict.outcome == "unresolved"
found.to_frame().round(4)

# %%
plot_blend("ecg-blend")

# %% [markdown]
# One file was a copy of another, and was left out. Every model is above 0.99, the gains are in the fourth decimal, and the verdict is
# `unresolved`: use the plain mean (`search=False`). Quote the `nested` score, never the `in-sample` one, which is [optimistic even on
# noise](../benchmarks/blend_search.ipynb).
#
# ## Models that differ
#
# Now 1,000 knee radiographs (Chen 2018, from the Osteoarthritis Initiative, graded by its readers). To keep this page quick, the five models
# are logistic regressions on different simple features. We set 100 patients aside as a test set. Each model writes out-of-fold predictions
# for the rest, with their folds, and predictions for the test set.

# %%
from matplotlib.image import imread
from scipy.ndimage import laplace
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

knees = pd.read_csv(xray / "labels.csv", index_col="image")
pixels = np.stack([imread(xray / "images" / f"{image}.png") for image in knees.index])
pixels = np.where((knees["side"] == "L").to_numpy()[:, None, None], pixels[:, :, ::-1], pixels)


def cells(images, rows, columns):
    return images.reshape(len(images), -1, rows, 160 // columns, columns).mean(axis=(2, 4)).reshape(len(images), -1)


down, across = np.gradient(pixels[:, 48:112], axis=(1, 2))
edges = [(down * np.cos(angle) + across * np.sin(angle)).clip(0) for angle in np.float32(np.arange(8) * np.pi / 4)]
features = {
    "edges": np.sqrt(np.hstack([cells(edge, 16, 16) for edge in edges])),
    "thumbnail": cells(pixels, 8, 8),
    "texture": cells(abs(laplace(pixels, axes=(1, 2))), 16, 16),
    "profile": cells(pixels[:, 40:120], 2, 40),
    "margins": cells(pixels[:, :32], 8, 8),
}

truth = pd.DataFrame({"OA": knees["kl_grade"] >= 2, "Advanced OA": knees["kl_grade"] >= 3}).astype(int)
fold = pd.Series(pd.factorize(knees["patient"])[0] % 5, knees.index, name="fold")
known = fold < 4
Path("oof").mkdir(), Path("test").mkdir()
for folder, rows in (("oof", known), ("test", ~known)):
    truth[rows].join(knees["patient"]).to_csv(f"{folder}-truth.csv")

model, split = make_pipeline(StandardScaler(), LogisticRegression(C=0.003)), PredefinedSplit(fold[known])
for name, values in features.items():
    labels = truth[known].items()
    oof = {
        finding: cross_val_predict(model, values[known], y, cv=split, method="predict_proba")[:, 1]
        for finding, y in labels
    }
    test = {
        finding: model.fit(values[known], y).predict_proba(values[~known])[:, 1] for finding, y in truth[known].items()
    }
    pd.DataFrame(oof, knees.index[known]).join(fold).to_csv(f"oof/{name}.csv")
    pd.DataFrame(test, knees.index[~known]).to_csv(f"test/{name}.csv")

# %% [markdown]
# ### Keep them in a bank
#
# A bank stores each member with its scale, folds, provenance and cost. `knee oof` runs go in the same way, and need no `held_out`. Members
# that are not held out are shelved as *final-only*, and stay out of the search. The costs here are made up, to show `budget` below: seconds
# a case for the model, and for a decoding that members share. Compared alone, a bank shows which members can be told from its best.

# %%
from cellmri.app.blend import add_to_bank

for name in features:
    add_to_bank("bank", f"oof/{name}.csv", held_out=True, seconds=1, decoding=("png", 2))
cellmri.compare("bank", truth="oof-truth.csv")

# %% [markdown]
# ### What does one model add to another?
#
# A weaker model helps if it repairs more positive–negative pairs than it breaks.

# %%
from cellmri.evidence.bank import read_members
from cellmri.evidence.pairs import contribution
from cellmri.evidence.reference import read_reference

base, candidate = read_members(["bank/clean/edges", "bank/clean/thumbnail"])
contribution(base, candidate, read_reference("oof-truth.csv", "expert"), weight=0.3).plot()

# %% [markdown]
# ### Search within a budget
#
# Five seconds leave room for three members, since their decoding is paid for once.

# %%
cellmri.blend("bank", "oof-truth.csv", "blend", reference="expert", budget=5, report=False)

# %%
plot_blend("blend")

# %% [markdown]
# ### Apply it to the test set
#
# `apply_blend` finds each member's table by its name. The test patients give one more verdict, of the blend against its best member.

# %%
from cellmri.evidence.blend_runs import apply_blend
from cellmri.evidence.predictions import read_predictions

blended = apply_blend("blend", {name: read_predictions(f"test/{name}.csv") for name in features})
cellmri.compare("test/edges.csv", blended, "test-truth.csv", reference="expert", held_out=True)

# %% [markdown]
# When every member is a knee run, `cellmri knee predict DICOM_DIR --model blend --out submission.csv` runs the blend on images, and decodes
# each study once for all of them.
#
# ## Your own tree
#
# `tree` takes a blend that you wrote, in place of a search. A weight is a number, a number for each finding, or `rest`. The direct
# coefficients show what each member really gets.

# %%
Path("tree.yaml").write_text("""
mean: probability
weights: [{OA: 0.6, default: 0.8}, rest]
of:
  - edges
  - {mean: logit, of: [thumbnail, profile], weights: [0.7, 0.3], clip: 1e-6}
""")

from cellmri.evidence.trees import read_tree

read_tree("tree.yaml").coefficients(["OA", "Advanced OA"])

# %% [markdown]
# ## From the command line
#
# ```sh
# cellmri bank add bank oof/edges.csv --held-out --seconds 1 --decoding png 2
# cellmri bank list bank --truth expert oof-truth.csv
# cellmri bank pairs bank/clean/edges bank/clean/thumbnail --truth oof-truth.csv --plot pairs.png
# cellmri blend bank --truth oof-truth.csv --reference expert --budget 5 --out blend
# cellmri apply blend test --out submission.csv
# ```
#
# These options of `blend` are keywords in Python, where the last three go in `corrections`.
#
# | Option | Effect |
# |---|---|
# | `--mean` | [`probability`, `logit`, `standardised` or `rank`](../evidence/22_trees.ipynb). Required if scales differ. The last two depend on the cohort. |
# | `--clip 1e-6` | The clipping rule of a logit mean. Required if any probability is exactly 0 or 1. |
# | `--scale NAME=logit` | What a table holds, if not probabilities. A `rank` member can only enter a rank mean. |
# | `--per-finding` | Weights for each finding. More freedom, so watch the nested score. |
# | `--final-only` | Lets in members that are not held out. The verdict is then `invalid`. |
# | `--folds K` or `FILE.csv` | The folds of the nesting. By default the members' own if they agree, or five. |
# | `--map-ranks site 0.35` | [Partial rank mapping](../evidence/23_corrections.ipynb) by a column. `--transductive` maps within the cohort being predicted. |
# | `--subtract-prior site,scanner 0.1` | Subtracts a metadata-only predictor of `--prior-labels`, if its sign check passes. |
# | `--decouple "Medial OA,Lateral OA" 0.2` | Weakens the correlation of findings. A negative strength is the control. |
#
# Corrections are fitted inside each fold too. Their columns come from the truth table or `--metadata`, and for new cases from the
# `--metadata` of `apply` or `knee predict`.
#
# A blend is a run, so it can be compared, banked and blended again. Its `oof/predictions.csv` covers the cases that the truth table labels.
