# %% [markdown]
# # A reader is one operating point
#
# A radiologist says yes or no. That is one point in ROC space, and its "AUC" is the area under two straight lines, $(\text{sensitivity} +
# \text{specificity})/2$. Any smooth curve through the point has more area, so by AUC a model beats even its own calls. The fair question is whether the
# model's curve passes *above* the point.

# %%
#| default_exp evidence.readers

# %%
#| exporti
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cellmri.evidence.auc import Floats
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.verdict import Statistic

# %% [markdown]
# ## Recognising one
#
# A table is a reader's if no finding has more than two values. A table of constants is a baseline that knows nothing, and is scored by AUC like any other.


# %%
#| exporti
def is_reader(predictions: Predictions) -> bool:
    return bool(predictions.values.nunique().max() == 2)


def calls_of(reader: Predictions, reference: Reference) -> pd.DataFrame:
    scores, lowest = scores_for(reader, reference), reader.values.min(axis=None)
    return scores > scores.min().where(scores.nunique() > 1, lowest)


def reader_points(reader: Predictions, reference: Reference) -> pd.DataFrame:
    """A reader's `sensitivity` and `specificity` for each finding."""
    calls, labels = calls_of(reader, reference), reference.labels
    shares = {"sensitivity": (labels, calls), "specificity": (1 - labels, ~calls)}
    return pd.DataFrame({name: (among * right).sum() / among.sum() for name, (among, right) in shares.items()})


# %% [markdown]
# ## As many calls as the reader made
#
# Let the model call its highest scores positive, as many as the reader did. With equal calls, each further true positive is also one false positive
# fewer. So a higher sensitivity here means that the model has both the higher sensitivity and the higher specificity, which is just when its curve passes
# above the reader. Matching specificity instead would set the threshold by the labels, and at a specificity near 1 by a single negative.
#
# The reader's count is taken afresh in each resample, so its uncertainty is in the interval. Cases that tie at the threshold share the calls that are left.


# %%
#| exporti
class _Matched:
    """One finding's sensitivity at the reader's number of calls, as a function of (groups, resamples) counts."""

    def __init__(self, labels: Floats, scores: Floats, calls: Floats, group: NDArray[np.intp]) -> None:
        known, groups = ~np.isnan(labels), int(group.max()) + 1
        levels, level = np.unique(-scores[known], return_inverse=True)
        where, shape = (level, group[known]), (len(levels), groups)
        self.cases, self.positives = (
            csr_array((np.ones(len(level)), where), shape),
            csr_array((labels[known], where), shape),
        )
        self.calls = np.bincount(group[known], calls[known], groups)

    def __call__(self, counts: Floats) -> Floats:
        cases, positives = self.cases @ counts, self.positives @ counts
        left = self.calls @ counts - (cases.cumsum(axis=0) - cases)
        found, total = (positives * (left / cases.clip(1e-12)).clip(0, 1)).sum(axis=0), positives.sum(axis=0)
        return np.asarray(found / np.where(total > 0, total, np.nan))


def matched_sensitivity(predictions: Predictions, reader: Predictions, reference: Reference) -> Statistic:
    """From (resamples, groups) counts to (resamples, findings + 1) sensitivities. The last is the macro."""
    labels, group = reference.labels, pd.factorize(reference.grouping, sort=True)[0]
    scores, calls = scores_for(predictions, reference), calls_of(reader, reference).astype(float)
    matched = [
        _Matched(labels[name].to_numpy(), scores[name].to_numpy(), calls[name].to_numpy(), group) for name in labels
    ]
    defined = ((labels.sum() > 0) & ((1 - labels).sum() > 0)).to_numpy()

    def statistic(counts: Floats) -> Floats:
        by_group = np.ascontiguousarray(counts.T)
        found = np.where(defined, np.transpose([finding(by_group) for finding in matched]), np.nan)
        return np.column_stack([found, found[:, defined].mean(axis=1) if defined.any() else found[:, 0]])

    return statistic


# %% [markdown]
# A network of the [sample](07_sample.ipynb), its own calls at 0.5, and the medical students. By AUC the network is far ahead of its own calls. At the
# same number of calls the two are one.

# %%
from sklearn.metrics import roc_curve

from cellmri.base.figures import figure
from cellmri.evidence.auc import macro_auc
from cellmri.evidence.sample import sample

reference, (model, students) = sample("models/model_1", "readers/medical_students")
own_calls, everyone = Predictions(model.values.round(), "its own calls"), np.ones((1, 827))
assert macro_auc(model.values, reference.labels) > macro_auc(own_calls.values, reference.labels) + 0.05
assert np.allclose(*(matched_sensitivity(table, own_calls, reference)(everyone) for table in (model, own_calls)))

with figure(size=(5.5, 3.4)) as (drawn, axes):
    axes.plot(*roc_curve(reference.labels["1dAVb"], model.values["1dAVb"])[:2], label=model.name)
    for colour, reader in (("C1", own_calls), ("C2", students)):
        sensitivity, specificity = reader_points(reader, reference).loc["1dAVb"]
        axes.plot([0, 1 - specificity, 1], [0, sensitivity, 1], f"{colour}o:", markevery=[1], label=reader.name)
    axes.set(xlim=(-0.003, 0.08), xlabel="1 - specificity", ylabel="sensitivity", title="1dAVb")
    axes.legend(loc="center right")
drawn
