# %% [markdown]
# # Pooled and within-site AUC
#
# Radiologists at one hospital mention a mild finding that those at another pass over. Let a report record a finding with probability $a_s$
# when it is absent and $b_s$ when it is present. A case with disease probability $\eta$ is then reported with probability
#
# $$a_s + (b_s - a_s)\,\eta$$
#
# Within a site this keeps the order of cases. Across sites it need not.

# %%
#| default_exp evidence.sites

# %%
#| exporti
import numpy as np
import pandas as pd

from cellmri.evidence.auc import MACRO, soft_auc
from cellmri.evidence.predictions import Predictions, counted
from cellmri.evidence.reference import Reference, scores_for
from cellmri.evidence.scores import Summary, context, metric_of, tags


# %%
def report_probability(disease, *, if_absent, if_present):
    return if_absent * (1 - disease) + if_present * disease


# %% [markdown]
# The sicker of these two patients is at the more reticent site, and is the less likely to be reported. A model that recognises the scanner
# can learn that, and a reference made from reports will reward it.

# %%
sicker = report_probability(0.70, if_absent=0.05, if_present=0.55)
healthier = report_probability(0.40, if_absent=0.20, if_present=0.95)
assert np.allclose([sicker, healthier], [0.40, 0.50])

# %% [markdown]
# ## Taking the pooled score apart
#
# Every pair has its positive at some site $s$ and its negative at some site $t$. With $\pi^+_s$ and $\pi^-_t$ the sites' shares of the
# positives and negatives,
#
# $$\text{AUC}_\text{pooled} = \sum_{s,t} \pi^+_s \pi^-_t A_{s,t}$$
#
# A case whose site is not known goes to a site of its own.


# %%
#| exporti
def _site_pairs(labels: pd.Series, scores: pd.Series, sites: pd.Series) -> pd.DataFrame:
    """One finding's `share` of all pairs and `auc`, by the site of the positive and of the negative."""
    known = labels.notna()
    site, names = pd.factorize(sites[known], sort=True)
    truth, level = labels[known].to_numpy(), np.unique(scores[known], return_inverse=True)[1]
    own = np.diag(np.bincount(site, truth * (1 - truth)))  # A soft label is not paired with itself.
    pairs = np.outer(np.bincount(site, truth), np.bincount(site, 1 - truth)) - own
    wins = -own / 2
    for at in range(len(names)):
        negatives = np.bincount(level, (1 - truth) * (site == at))
        wins[:, at] += np.bincount(site, truth * (negatives.cumsum() - negatives / 2)[level])
    index = pd.MultiIndex.from_product([names, names], names=["positive", "negative"])
    table = pd.DataFrame({"share": pairs.ravel(), "auc": wins.ravel()}, index=index)[pairs.ravel() > 1e-9]
    return table.assign(share=table["share"] / table["share"].sum(), auc=table["auc"] / table["share"])


# %%
#| exporti
def site_pairs(predictions: Predictions, reference: Reference, site: str = "site") -> Summary:
    """`share` of pairs and `auc` by finding, site of the positive and site of the negative. `site` names a metadata column."""
    scores, labels, sites = scores_for(predictions, reference), reference.labels, tags(reference.column(site))
    found = {name: _site_pairs(labels[name], scores[name], sites) for name in labels if labels[name].notna().any()}
    title = f"{metric_of(reference)} of {predictions.name}, by the {site} of the positive and of the negative"
    return Summary(pd.concat(found, names=["finding"]), context(title, reference, predictions))


# %% [markdown]
# Keeping only $s = t$ gives the within-site AUC. It needs a weighting of the sites, so we give both usual ones: by their pairs, which lets large sites
# dominate, and equally. Neither is "the right score". A model that knows which clinic has the sicker patients loses by it too.


# %%
#| exporti
def within_site_auc(predictions: Predictions, reference: Reference, site: str = "site") -> Summary:
    """By finding and macro: `pooled` AUC, `within` sites (by pairs), `within_equal` (each site alike) and `across` sites."""
    found, scores, rows = site_pairs(predictions, reference, site), scores_for(predictions, reference), {}
    pairs = found.table.reset_index()
    for finding, labels in reference.labels.items():
        cells = pairs[pairs["finding"] == finding]
        same, other = (cells[(cells["positive"] == cells["negative"]) == equal] for equal in (True, False))
        rows[finding] = {
            "pooled": soft_auc(labels, scores[finding]),
            "within": np.average(same["auc"], weights=same["share"]) if len(same) else np.nan,
            "within_equal": same["auc"].mean(),
            "across": np.average(other["auc"], weights=other["share"]) if len(other) else np.nan,
            "share_within": same["share"].sum() if len(cells) else np.nan,
        }
    table = pd.DataFrame(rows).T
    table.loc[MACRO] = table[table["pooled"].notna()].mean(skipna=False)
    names = sorted(set(tags(reference.column(site))))
    notes = (f"{counted(names, 'group')}. A group without both classes has no AUC of its own, and counts only across.",)
    title = f"{metric_of(reference)} of {predictions.name}, pooled and within {site}"
    return Summary(table.rename_axis("finding"), (title, *found.context[1:]), notes)


# %% [markdown]
# Here are 2,000 **simulated** cases from the two sites above, scored against their reports. One model sees only the disease. The other also adds an
# offset for the site, which raises the pooled score and cannot change the order within a site.

# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_LEDGER"] = scratch.name

rng = np.random.default_rng(0)
disease, eager = rng.beta(1, 2, 2000), rng.random(2000) < 0.5
chance = report_probability(disease, if_absent=np.where(eager, 0.20, 0.05), if_present=np.where(eager, 0.95, 0.55))
sites = pd.DataFrame({"site": np.where(eager, "eager", "reticent")})
reports = Reference(pd.DataFrame({"PF OA": rng.random(2000) < chance}), "report-derived", "reports", metadata=sites)
honest = Predictions(pd.DataFrame({"PF OA": disease}), "disease only")
shortcut = Predictions(pd.DataFrame({"PF OA": disease + 0.4 * eager}), "disease and site")

before, after = (within_site_auc(model, reports).table.loc["macro"] for model in (honest, shortcut))
assert after["pooled"] > before["pooled"] + 0.03 and np.isclose(after["within"], before["within"])
within_site_auc(shortcut, reports)

# %% [markdown]
# The decomposition shows where the gain comes from, and adds up to the pooled score.

# %%
from seaborn import heatmap

from cellmri.base.figures import figure

parts = site_pairs(shortcut, reports)
assert np.isclose(parts.table["share"] @ parts.table["auc"], after["pooled"])
with figure(1, 2, size=(7, 2.8), sharey=True) as (drawn, panels):
    for panel, model in zip(panels, (honest, shortcut), strict=True):
        grid = site_pairs(model, reports).table.loc["PF OA", "auc"].unstack()
        heatmap(grid, vmin=0, vmax=1, cmap="RdBu", annot=True, fmt=".2f", cbar=False, ax=panel)
        panel.set(title=f"AUC of {model.name}", xlabel="site of the negative", ylabel="site of the positive")
drawn
