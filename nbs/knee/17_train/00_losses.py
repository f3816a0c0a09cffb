# %% [markdown]
# # Loss terms
#
# Training minimises the sum of a list of terms. A term is a module that is built from the `TrainingSet`, and called with the model's
# output and the batch. It looks up its own labels by study, and may own weights, which are trained with the model and then
# dropped. The loop that trains knows nothing else about it.

# %%
#| default_exp knee.train.losses

# %%
#| exporti
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cellmri.base.errors import InputError, InputWarning
from cellmri.base.tables import numbers
from cellmri.evidence.predictions import read_by_id
from cellmri.knee.data.boxes import no_boxes
from cellmri.knee.data.joins import JoinSettings, join_tables
from cellmri.knee.data.study_tables import find_table
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.network import ModelConfig, Output
from cellmri.knee.model.tokens import Batch
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.preprocess.views import Views
from cellmri.knee.reports.texts import load_reports


@dataclass(frozen=True)
class TrainingSet:
    """What a model is taught from. It holds the training studies, and no others."""

    plan: ModelConfig
    targets: Targets
    studies: pd.DataFrame  # by id: patient, side, site, language, and the scanner's facts
    views: Mapping[str, Views]
    data: Path  # the data folder, for a term that reads a table of its own
    boxes: pd.DataFrame = field(default_factory=no_boxes)  # in the knee frame


# %% [markdown]
# ## Masked, weighted, soft
#
# A weak label has three parts. Its *value* $q$ is a probability, not just 0 or 1. Its *mask* $m$ says whether there is a label at
# all. Its *weight* $w$ says how much it is trusted:
#
# $$\mathcal L = \frac{\sum_{i,c} m_{i,c}\, w_{i,c}\, \mathrm{BCE}(q_{i,c}, p_{i,c})}{\sum_{i,c} m_{i,c}\, w_{i,c}}.$$
#
# The mask matters because "unknown" is not 0.5: a target of 0.5 pulls the prediction toward 0.5, where a masked one does not pull at all.


# %%
#| exporti
def masked_bce(logits: Tensor, value: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean loss. Where the weight is 0 the value may be anything, NaN included; with no weight at all it is 0."""
    losses = binary_cross_entropy_with_logits(logits, value.where(weight > 0, 0), weight, reduction="sum")
    return losses / weight.sum().clamp(min=1e-12)


class FindingLoss(nn.Module):
    def __init__(self, training_set: TrainingSet) -> None:
        super().__init__()
        targets, findings = training_set.targets, list(training_set.plan.findings)
        self.studies = targets.value.index
        self.value = torch.tensor(targets.value[findings].to_numpy("float32"))
        self.weight = torch.tensor(targets.weight.where(targets.mask, 0)[findings].to_numpy("float32"))

    def forward(self, output: Output, batch: Batch) -> Tensor:
        rows = [self.studies.get_loc(study) for study in batch.studies]
        return masked_bce(output.logits, self.value[rows].to(output.logits), self.weight[rows].to(output.logits))


# %% [markdown]
# The gradient on a logit is $w\,(p - q) / \sum w$. Here every prediction is 0.5, against a positive of double weight, a soft
# negative, a target of 0.5, and a masked cell.

# %%
logits = torch.zeros(4, requires_grad=True)
masked_bce(logits, torch.tensor([1, 0.1, 0.5, torch.nan]), torch.tensor([2.0, 1, 1, 0])).backward()
assert torch.allclose(logits.grad, torch.tensor([-0.25, 0.1, 0, 0]))

# %% [markdown]
# ## Predicting the report
#
# Twelve labels keep little of a report. Which horn, how large, and what else was wrong are all thrown away. The loss term `report` asks the pooled
# features to predict an embedding of the whole text as well. Its head is used only in training, so a new study needs no report.


# %%
#| exporti
@dataclass(frozen=True)
class ReportSettings:
    """In a recipe, these are the keys `report.*`."""

    embeddings: str = ""  # a table of ids and numbers from a text model of your own, relative to the data folder
    size: Annotated[int, Field(ge=1)] = 32  # of the built-in embedding
    weight: Annotated[float, Field(gt=0)] = 0.2


# %% [markdown]
# ## An embedding
#
# The built-in one needs no download: TF-IDF over words and pairs of words, reduced by a truncated SVD, and fitted on the fold's training reports
# alone. Whatever the embedding, its largest direction is the report's *language*, which an image can only predict by recognising the site. So each
# language's mean is taken off.


# %%
#| exporti
def embedded(reports: "pd.Series[str]", size: int) -> pd.DataFrame:
    """A row for each report that has words."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    reports = reports[reports.str.contains(r"\w\w")]
    if len(reports) < 2:
        return pd.DataFrame()
    counts = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform(reports)
    reduced = TruncatedSVD(size, random_state=0).fit_transform(counts) if size < min(counts.shape) else counts.toarray()
    return pd.DataFrame(reduced, reports.index)


def _reports(training_set: TrainingSet, table: str, join: JoinSettings) -> "pd.Series[str]":
    """Read again from the data folder, since a run keeps no report."""
    if not join.reports:
        return load_reports(find_table(training_set.data, table))
    images = training_set.data / "train_series" if (training_set.data / "train_series").is_dir() else training_set.data
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # The cohort has given these already.
        worklist, _ = join_tables(
            partial(prepare, images, training_set.plan.views), join, training_set.data, training_set.plan.findings
        )
    assert worklist.reports is not None
    return worklist.reports


def _embeddings(training_set: TrainingSet, settings: ReportSettings, table: str, join: JoinSettings) -> pd.DataFrame:
    if settings.embeddings:
        path = training_set.data / settings.embeddings
        cells, ids = read_by_id(path)
        vectors = pd.DataFrame(np.transpose([numbers(cells, name) for name in cells.columns]), ids)
    else:
        path, reports = training_set.data, _reports(training_set, table, join)
        vectors = embedded(reports[reports.index.isin(training_set.studies.index)], settings.size)
    vectors = vectors[vectors.index.isin(training_set.studies.index)]
    if len(vectors) < 2:
        raise InputError(
            f"{path}: the loss `report` needs reports or embeddings of the training studies. Add them, or drop it from train.losses."
        )
    return vectors - vectors.groupby(training_set.studies["language"]).transform("mean")


# %% [markdown]
# ## The loss
#
# One linear layer reads every finding's pooled features, and the loss is one minus the cosine between its output and the embedding. A study with no
# report is masked.


# %%
#| exporti
class ReportLoss(nn.Module):
    def __init__(
        self, training_set: TrainingSet, settings: ReportSettings, table: str = "", join: JoinSettings = JoinSettings()
    ) -> None:
        super().__init__()
        vectors = _embeddings(training_set, settings, table, join).reindex(training_set.studies.index, fill_value=0.0)
        self.studies, self.vectors, self.weight = (
            vectors.index,
            torch.tensor(vectors.to_numpy("float32")),
            settings.weight,
        )
        self.head = nn.Linear(len(training_set.plan.findings) * training_set.plan.model.width, vectors.shape[1])

    def forward(self, output: Output, batch: Batch) -> Tensor:
        wanted = self.vectors[[self.studies.get_loc(study) for study in batch.studies]].to(output.logits)
        known = wanted.any(dim=1)
        distance = 1 - torch.cosine_similarity(self.head(output.pooled.flatten(1)).float(), wanted)
        return self.weight * (distance * known).sum() / known.sum().clamp(min=1)


# %% [markdown]
# Sixty **simulated** reports in two languages. As embedded, they fall apart by language. With each language's mean taken off, they share
# a centre. They still share no words, so where reports are in several languages, give a multilingual model's embeddings in
# `report.embeddings`.

# %%
from cellmri.base.figures import figure
from cellmri.knee.dictation import dictate
from cellmri.knee.findings import FINDINGS

rng, language = np.random.default_rng(0), pd.Series(["en", "de"] * 30)
reports = language.map(lambda code: dictate(dict(zip(FINDINGS, rng.choice([0, 0, 3], 12), strict=True)), code, rng))
raw = embedded(reports, 16)
centred = raw - raw.groupby(language).transform("mean")
assert (raw.groupby(language).mean().diff().abs().max() > 4 * centred.std()).any()

with figure(1, 2, (7, 2.8), sharex=True, sharey=True) as (drawn, panels):
    for panel, vectors, title in zip(panels, (raw - raw.mean(), centred), ("as embedded", "as taught"), strict=True):
        for code, own in vectors.groupby(language):
            panel.scatter(own[0], own[1], s=12, label=code)
        panel.set(title=title, xlabel="first component")
    panels[0].set(ylabel="second component")
    panels[1].legend()
drawn
