# %% [markdown]
# # Giving site habits a path of their own
#
# A report records the disease *and* the habits of whoever wrote it. The scanner gives the hospital away, so a network can lower its loss by
# learning "at this site, mild counts as torn", and [no split by patient prevents it](../../evidence/14_scores.ipynb). The remedy is to offer it
# an easier way. During training only, the image logit $f_c(x)$ gets two offsets: one from a table of sites, and one from a small network that
# sees nothing but the acquisition:
#
# $$\mathcal L = \sum_{i,c} w_{i,c}\,\mathrm{BCE}\big(q_{i,c},\ \sigma(f_c(x_i) + u_{s_i,c} + g_c(m_i))\big)
# \;+ \frac{\lVert u \rVert^2 + \lVert g \rVert^2}{2\tau^2}$$
#
# Both belong to the loss, so neither is saved with the model, and a prediction cannot depend on a study's site. The offsets absorb true
# differences in case mix along with the habits, so judge them against experts.

# %%
#| default_exp knee.train.site_effects

# %%
#| exporti
from dataclasses import dataclass
from typing import Annotated, Literal

import pandas as pd
import torch
from pydantic import Field
from scipy.special import logit
from torch import Tensor, nn

from cellmri.base.errors import InputError
from cellmri.evidence.scores import MISSING, tags
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.network import Output
from cellmri.knee.model.tokens import Batch
from cellmri.knee.train.losses import FindingLoss, TrainingSet

SiteSource = Literal["auto", "table", "scanner", "language"]


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class SiteSettings:
    """Training-only offsets. In a recipe, these are the keys `sites.*`."""

    table: bool = False  # an offset for each site and finding
    acquisition: bool = False  # an offset from the scanner, field strength and protocol
    spread: Annotated[float, Field(gt=0)] = 1.0  # the prior deviation of an offset, in logits


# %% [markdown]
# ## When nobody says which site
#
# The table's own `site` column is best. Without one, a site is a machine: its make, model and field strength, and its resonance frequency,
# which tells apart two magnets of one model. If the headers show only one machine, the language of the report is the last clue. Studies with
# no value are one more site.


# %%
#| exporti
def _machines(studies: pd.DataFrame) -> pd.Series:
    machine = studies["scanner"]
    for column, unit in (("field_tesla", "T"), ("frequency_mhz", "MHz")):
        machine = machine + [f" {value:g} {unit}" if value > 0 else "" for value in studies[column].astype(float)]
    return machine.str.strip()


def sites_of(studies: pd.DataFrame, source: SiteSource = "auto") -> pd.Series:
    """The site of each study, "" where it is unknown."""
    given = tags(studies.get("site", pd.Series("", studies.index))).replace(MISSING, "")
    found = {"table": given, "scanner": _machines(studies), "language": studies["language"]}
    if source == "auto":
        varied = [sites for sites in found.values() if sites.nunique() > 1]
        return found["table"] if (found["table"] != "").any() or not varied else varied[0]
    if (found[source] == "").all():
        raise InputError(
            f"data.sites = {source}, but no study has that. Add a `site` column to the table, or set auto."
        )
    return found[source]


# %%
studies = pd.DataFrame(
    {"scanner": "ACME", "field_tesla": 3.0, "frequency_mhz": [127.73, 127.73, 127.76], "language": ["de", "tr", ""]}
)
assert sites_of(studies).tolist() == ["ACME 3 T 127.73 MHz"] * 2 + ["ACME 3 T 127.76 MHz"]
assert sites_of(studies[:2]).tolist() == ["de", "tr"] and set(sites_of(studies.assign(site="Leeds"))) == {"leeds"}

# %% [markdown]
# ## An empirical-Bayes start
#
# If the table starts at zero, the network may learn the habit first. So it starts at each site's rate of positives, shrunk toward the pooled
# rate $p$ as far as chance could explain it. Here $t^2$ is how much the sites' rates vary beyond chance. A handful of sites can put that
# anywhere, so it is capped at what the prior allows, $(\tau\,p(1 - p))^2$.
#
# $$u_s = \operatorname{logit}\Big(p + \frac{n_s t^2}{n_s t^2 + p(1 - p)}\,(\bar q_s - p)\Big) - \operatorname{logit} p$$


# %%
#| exporti
def empirical_bayes(targets: Targets, sites: pd.Series, spread: float = 1.0) -> pd.DataFrame:
    """Site by finding offsets, in logits."""
    value, weight = targets.value, targets.weight.where(targets.mask, 0)
    size = weight.groupby(sites).sum()
    rate, pooled = (weight * value).groupby(sites).sum() / size, (weight * value).sum() / size.sum()
    explained, present = (size * (rate - pooled) ** 2).sum(), (size > 0).sum()
    within = ((weight * (value - pooled) ** 2).sum() - explained) / (size.sum() - present).where(size.sum() > present)
    between = ((explained - (present - 1) * within) / (size.sum() - (size**2).sum() / size.sum())).clip(lower=0)
    chance = pooled * (1 - pooled)
    between = between.clip(upper=(spread * chance) ** 2)
    shrunk = pooled + (rate - pooled) * size * between / (size * between + chance)
    return (logit(shrunk.clip(1e-3, 1 - 1e-3)) - logit(pooled.clip(1e-3, 1 - 1e-3))).fillna(0)


# %% [markdown]
# Two large sites differ in effusion, and only by chance in ACL. A third has one study, positive for both, and is hardly believed.

# %%
import numpy as np

rng = np.random.default_rng(0)
site = pd.Series(["north"] * 300 + ["south"] * 300 + ["alone"])
labels = pd.DataFrame(
    {"Effusion": rng.random(601) < np.where(site == "south", 0.45, 0.25), "ACL": rng.random(601) < 0.3}
)
labels.iloc[-1] = True
start = empirical_bayes(Targets.of(labels), site)
assert start.loc["south", "Effusion"] > 0.3 > start.loc["alone", "Effusion"] and start["ACL"].abs().max().max() < 0.1
start.round(2)

# %% [markdown]
# ## The loss
#
# The acquisition branch ends in a layer of zeros, so it starts by changing nothing. Both offsets are centred over the training studies, which
# leaves the overall rate of a finding to the image logit. An unseen site has no offset.


# %%
#| exporti
def acquisition_tags(studies: pd.DataFrame) -> pd.DataFrame:
    """What the headers say of how each study was acquired, as text."""
    about = {"maker": studies["scanner"].str.partition(" ")[0], "field": studies["field_tesla"].map("{:g}".format)}
    return pd.DataFrame(about | {"machine": _machines(studies), "protocol": studies["roles"]})


class SiteLoss(FindingLoss):
    site: Tensor
    acquired: Tensor

    def __init__(self, training_set: TrainingSet, settings: SiteSettings) -> None:
        super().__init__(training_set)
        studies, self.findings = training_set.studies.loc[self.studies], list(training_set.plan.findings)
        start = empirical_bayes(training_set.targets, studies["site"], settings.spread)[self.findings]
        self.settings, self.sites = settings, start.index
        self.tags = pd.get_dummies(acquisition_tags(studies)).columns
        self.table = nn.Parameter(torch.tensor(start.to_numpy("float32")) * settings.table, settings.table)
        last = nn.Linear(32, len(self.findings), bias=False).requires_grad_(settings.acquisition)
        nn.init.zeros_(last.weight)
        self.branch = nn.Sequential(nn.Linear(len(self.tags), 32), nn.Tanh(), last)
        for name, inputs in zip(("site", "acquired"), self._inputs(studies), strict=True):
            self.register_buffer(name, inputs, persistent=False)
        self.strength = 1 / (2 * settings.spread**2 * float(self.weight.sum()))  # The loss is a mean over cells.

    def _inputs(self, studies: pd.DataFrame) -> tuple[Tensor, Tensor]:
        site = studies["site"].to_numpy()[:, None] == self.sites.to_numpy()
        acquired = pd.get_dummies(acquisition_tags(studies)).reindex(columns=self.tags, fill_value=False)
        return torch.tensor(site).to(self.table), torch.tensor(acquired.to_numpy(bool)).to(self.table)

    def _centred(self, site: Tensor, acquired: Tensor) -> tuple[Tensor, Tensor]:
        table = self.table - self.site.mean(dim=0) @ self.table
        return site @ table, self.branch(acquired) - self.branch(self.acquired).mean(dim=0)

    def forward(self, output: Output, batch: Batch) -> Tensor:
        rows = [self.studies.get_loc(study) for study in batch.studies]
        by_site, by_acquisition = self._centred(self.site[rows], self.acquired[rows])
        size = self.table.square().sum() + len(self.sites) * by_acquisition.square().sum(dim=1).mean()
        shifted = output._replace(logits=output.logits + by_site + by_acquisition)
        return super().forward(shifted, batch) + self.strength * size

    @torch.no_grad()
    def offsets(self, studies: pd.DataFrame) -> pd.DataFrame:
        """What training would have added to the logits of these studies."""
        by_site, by_acquisition = self._centred(*self._inputs(studies))
        return pd.DataFrame((by_site + by_acquisition).tolist(), studies.index, self.findings)


def finding_loss(training_set: TrainingSet, settings: SiteSettings) -> FindingLoss:
    return SiteLoss(training_set, settings) if settings.table or settings.acquisition else FindingLoss(training_set)


# %% [markdown]
# Freeze the image logits at the pooled rate, and train the acquisition branch alone. From the scanner's make it finds the same habit.

# %%
from types import SimpleNamespace

studies = pd.DataFrame(
    {"site": site, "scanner": site.str.upper(), "field_tesla": 3.0, "frequency_mhz": None, "roles": ""}
)
training_set = SimpleNamespace(plan=SimpleNamespace(findings=list(labels)), targets=Targets.of(labels), studies=studies)
torch.manual_seed(0)
loss = SiteLoss(training_set, SiteSettings(acquisition=True))
assert not loss.offsets(studies).any(axis=None)

pooled, optimiser = (
    torch.tensor(logit(labels.mean().to_numpy())).float().expand(601, 2),
    torch.optim.SGD(loss.parameters(), 1),
)
for _ in range(60):
    optimiser.zero_grad()
    loss(Output(pooled, None, None, None), SimpleNamespace(studies=studies.index)).backward()
    optimiser.step()
learnt = loss.offsets(studies).groupby(site).mean()
assert abs(learnt - start).loc[["north", "south"], "Effusion"].max() < 0.1
learnt.round(2)
