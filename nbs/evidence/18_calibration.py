# %% [markdown]
# # Do the probabilities mean what they say?
#
# An AUC sees only the order of the scores. A clinician who reads "0.9" wants nine of ten such cases to be positive. Two figures say whether they are. The
# **Brier score** is the mean of $(p - y)^2$, to be read against $\bar y (1 - \bar y)$, which always answering the prevalence would score. The
# **calibration slope** is $\beta$ in
#
# $$\operatorname{logit} P(y = 1) = \alpha + \beta \operatorname{logit} p$$
#
# It is 1 for honest probabilities, and below 1 for overconfident ones.

# %%
#| default_exp evidence.calibration

# %%
#| exporti
import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from cellmri.evidence.auc import soft_auc
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.readers import is_reader
from cellmri.evidence.reference import Reference, scores_for

# %% [markdown]
# ## Estimates, with errors by group
#
# Each estimate is, to first order, a sum of one term for each case. Adding those terms within groups before squaring gives a standard error that allows for two
# knees of one patient. A soft label enters the regression as that share of a positive. Where the classes do not overlap the slope is infinite, and we
# give none.


# %%
#| exporti
def _with_interval(name: str, estimate: float, terms: pd.Series, groups: pd.Series) -> dict[str, float]:
    sums = terms.groupby(groups).sum()
    margin = ndtri(0.975) * np.sqrt(len(sums) * sums.var())
    return {name: estimate, f"{name}_low": estimate - margin, f"{name}_high": estimate + margin}


def _slope(labels: pd.Series, chances: pd.Series, groups: pd.Series) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression

    if not 0 < soft_auc(labels, chances) < 1 or chances.clip(1e-7, 1 - 1e-7).nunique() < 3:
        return _with_interval("slope", np.nan, labels, groups)
    design = np.column_stack([np.ones(len(labels)), logit(chances.clip(1e-7, 1 - 1e-7))])
    model = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-8, max_iter=1000)
    model.fit(np.tile(design, (2, 1)), np.repeat([1, 0], len(labels)), np.concatenate([labels, 1 - labels]))
    fitted = model.predict_proba(design)[:, 1]
    leverage = design @ np.linalg.pinv(design.T * fitted * (1 - fitted) @ design)[1]
    return _with_interval("slope", model.coef_[0, 1], (labels - fitted) * leverage, groups)


def are_probabilities(predictions: Predictions) -> bool:
    return bool(predictions.values.stack().between(0, 1).all()) and not is_reader(predictions)


def calibration_table(predictions: Predictions, reference: Reference) -> pd.DataFrame:
    """By finding: `prevalence`, the `mean` probability, and the `brier` score and calibration `slope` with 95% intervals."""
    scores, rows = scores_for(predictions, reference), {}
    for finding in reference.labels:
        labels = reference.labels[finding].dropna()
        chances, groups = scores.loc[labels.index, finding], reference.grouping
        losses = labels * (1 - chances) ** 2 + (1 - labels) * chances**2
        brier = _with_interval("brier", losses.mean(), losses / len(losses), groups)
        rows[finding] = {
            "prevalence": labels.mean(),
            "mean": chances.mean(),
            **brier,
            **_slope(labels, chances, groups),
        }
    table = pd.DataFrame(rows).T.rename_axis("finding")
    return table.assign(brier_low=table["brier_low"].clip(lower=0))


# %% [markdown]
# A network of the [sample](07_sample.ipynb). Doubling its logits changes no AUC, and halves every slope.

# %%
from scipy.special import expit

from cellmri.evidence.sample import sample

reference, (model,) = sample("models/model_1")
tempered = model.values.clip(1e-3, 1 - 1e-3)
honest, bold = (calibration_table(Predictions(expit(scale * logit(tempered))), reference) for scale in (1, 2))
assert np.allclose(honest["slope"], 2 * bold["slope"], rtol=1e-3, equal_nan=True)
calibration_table(model, reference).round(3)
