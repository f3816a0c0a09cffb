# %% [markdown]
# # AUC: exactness, speed and coverage
#
# Three checks of the [AUC and its intervals](../evidence/08_auc.ipynb): that it equals scikit-learn's on real predictions, that its bootstrap
# is fast, and that a 95% interval holds the truth 95% of the time.

# %% tags=["parameters"]
simulations = 2000
peer_resamples = 500

# %%
import platform
import time

import numpy as np
import pandas as pd
import sklearn
from scipy.special import ndtr, ndtri
from sklearn.metrics import roc_auc_score

from cellmri.base.datasets import fetch_dataset
from cellmri.evidence.auc import auc_difference, auc_table
from cellmri.evidence.predictions import read_predictions
from cellmri.evidence.reference import read_reference, scores_for

print(f"{platform.machine()}, one core, NumPy {np.__version__}, scikit-learn {sklearn.__version__}")

# %% [markdown]
# ## Exactness
#
# **Real** data: 14 models and 5 sets of human reads, on 827 ECGs with 6 findings (Ribeiro et al. 2020). The reads are 0 or 1, so they are nearly all ties.

# %%
folder = fetch_dataset("ecg-bank")
reference, errors = read_reference(folder / "truth.csv"), []
for file in sorted(folder.glob("*/*.csv")):
    scores = scores_for(read_predictions(file), reference)
    ours = auc_table(scores, reference.labels, resamples=2)["auc"].drop("macro")
    errors += list(abs(ours - roc_auc_score(reference.labels, scores, average=None)))
assert max(errors) < 1e-12
print(f"Largest difference from scikit-learn over {len(errors)} AUCs: {max(errors):.1e}")

# %% [markdown]
# ## Speed
#
# **Simulated** scores of two models for 4,407 studies and 12 findings, with 30% positives and an AUC near 0.8. Ours is the whole call for
# 5,000 paired resamples, sorting and intervals included. The peer is the usual loop, which calls `roc_auc_score` for each model and finding
# on each resample. Its time is the same for every resample, so we run `peer_resamples` of them and scale up. Times are the process's CPU
# seconds, and the two take turns, so that both meet the same load.

# %%
SHIFT = np.sqrt(2) * ndtri(0.8)  # Between unit normal classes, this gives an AUC of 0.8.
rng = np.random.default_rng(0)
labels = pd.DataFrame(rng.random((4407, 12)) < 0.3).astype(int)
a, b = (SHIFT * labels + rng.normal(size=labels.shape) for _ in range(2))


def loop(resamples):
    truth, tables = labels.to_numpy(), (a.to_numpy(), b.to_numpy())
    for _ in range(resamples):
        rows = rng.integers(len(truth), size=len(truth))
        for table in tables:
            for finding in range(12):
                roc_auc_score(truth[rows, finding], table[rows, finding])


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


turns = [(seconds(auc_difference, a, b, labels), seconds(loop, peer_resamples // 5)) for _ in range(5)]
ours, peer = np.mean(turns, axis=0) * [1, 5000 / (peer_resamples // 5)]
print(f"5,000 paired resamples: cellmri {ours:.2f} s, scikit-learn loop {peer:.0f} s; {peer / ours:.0f} times faster")

# %% [markdown]
# ## Coverage
#
# **Simulated** panels whose true AUC is known. A positive's score is a unit normal moved up by a fixed shift. Where a group has two cases,
# they share half of the variance of their scores and of what makes them positive, as two knees of one patient might. In the paired row a
# second model has a true AUC 0.02 higher, and errors that correlate at 0.8.
#
# The first row uses the default of 5,000 resamples, and the others 1,000. With 2,000 simulations, a coverage near 95% is known to within one point.


# %%
def shared_normal(groups, size, rng):
    return (np.repeat(rng.normal(size=groups), size) + rng.normal(size=groups * size)) / np.sqrt(2)


def covered(seed, groups, size=1, true_auc=0.8, positives=0.3, paired=False, resamples=1000):
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame({"tear": ndtr(shared_normal(groups, size, rng)) < positives}).astype(float)
    error, patients = shared_normal(groups, size, rng), pd.Series(np.repeat(np.arange(groups), size))
    scores = (np.sqrt(2) * ndtri(true_auc) * labels).add(error, axis=0)
    if paired:
        other = (np.sqrt(2) * ndtri(true_auc + 0.02) * labels).add(
            0.8 * error + 0.6 * rng.normal(size=len(error)), axis=0
        )
        row, truth = auc_difference(scores, other, labels, patients, rng, resamples).loc["tear"], 0.02
    else:
        row, truth = auc_table(scores, labels, patients, rng, resamples).loc["tear"], true_auc
    return row["low"] <= truth <= row["high"]


settings = {
    "200 groups, AUC 0.8, 30% positives": {"groups": 200, "resamples": 5000},
    "200 groups of two cases": {"groups": 200, "size": 2},
    "200 groups, paired difference": {"groups": 200, "paired": True},
    "58 cases": {"groups": 58},
    "58 cases, 15% positives (warned)": {"groups": 58, "positives": 0.15},
    "200 groups, AUC 0.99 (warned)": {"groups": 200, "true_auc": 0.99},
    "10 groups of six cases (warned)": {"groups": 10, "size": 6},
}
coverage = {
    name: np.mean([covered(seed, **options) for seed in range(simulations)]) for name, options in settings.items()
}
(100 * pd.Series(coverage)).round(1).to_frame("coverage of the 95% interval, %")
