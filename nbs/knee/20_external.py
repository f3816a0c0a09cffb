# %% [markdown]
# # External data
#
# A public data set may grade the cartilage of thousands of knees, and say nothing of their ligaments. Its studies can join each fold's
# training, supervising the findings that they have and masked in the rest. More studies are not always better: their definitions differ, and
# they pull the encoder toward a few findings. So they have a weight, and each of their sites is a site of its own, whose other threshold a
# [site table](17_train/02_site_effects.ipynb) can absorb. They are never scored.

# %%
#| default_exp knee.external

# %%
#| exporti
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cellmri.base.errors import InputError, did_you_mean, warn
from cellmri.base.tables import name_key
from cellmri.evidence.cases.copies import copied_from
from cellmri.evidence.cases.pseudonyms import pseudonyms, spelt_as
from cellmri.evidence.provenance import Provenance
from cellmri.knee.cohorts import Cohort, gather_cohort, recognisable
from cellmri.knee.data.boxes import BoxSettings
from cellmri.knee.data.joins import JoinSettings
from cellmri.knee.io.headers import pseudonym
from cellmri.knee.labels.targets import Targets, mix_targets, replace_cells
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.recipes import DataSettings, KneeRecipe
from cellmri.knee.train.distillation import shared_findings

# %% [markdown]
# ## What one fold may use
#
# A `Fold` is what a fit knows: the cohort, the recipe, and which cases train and which are held out. Outside collections overlap with one's
# own more often than one thinks. So a study from elsewhere is dropped from a fold if it belongs to a held-out group, or if its images are
# those of a study of the cohort.


# %%
#| exporti
@dataclass(frozen=True, eq=False)
class Fold:
    cohort: Cohort
    recipe: KneeRecipe
    cases: pd.DataFrame  # the training ones, with a column for each unit
    name: str = "model"
    checkpoints: Path | None = None
    device: str | None = None

    @property
    def held_out(self) -> pd.DataFrame:
        cases = self.cohort.studies.drop(self.cases["study"]).reset_index()[list(self.cases.columns)]
        return recognisable(cases, self.cohort.studies)

    def admitted(self, studies: pd.DataFrame, source: str) -> pd.DataFrame:
        """Those studies from elsewhere that are new, and in no held-out group."""
        ours = self.cohort.studies
        studies = studies.assign(patient=spelt_as(studies["patient"], ours["patient"]))
        barred = studies["digest"].isin(ours["digest"])
        if "~images" in studies and "~images" in ours:
            barred |= np.array(copied_from(list(studies["~images"]), list(ours["~images"])))
        for unit in self.cases.columns.intersection(studies.columns):
            barred |= studies[unit].isin(set(self.held_out[unit]) - {""})
        if barred.any():
            warn(
                f"{source}: {barred.sum():,} of {len(studies):,} studies repeat the cohort's images or share a held-out "
                f"{self.cases.columns[0]}, and are left out of this fold. If the ids only look alike, set outside.same_patients = false."
            )
        return studies[~barred]


def _apart(studies: pd.DataFrame, recipe: KneeRecipe) -> pd.DataFrame:
    """Outside studies under names that cannot be mistaken for the cohort's."""
    patient = studies["patient"] if recipe.outside.same_patients else "outside " + studies["patient"]
    studies = studies.drop(columns=[] if recipe.outside.same_patients else "~patient", errors="ignore")
    return studies.assign(patient=patient).rename(index="outside {}".format)


# %% [markdown]
# ## Labelled studies
#
# `outside.data` is a folder like that of `knee oof`: studies, and one table of labels or reports.


# %%
#| exporti
def outside_studies(recipe: KneeRecipe, findings: pd.Index) -> tuple[pd.DataFrame, Targets]:
    """The studies of `outside.data` that teach something, and their targets for our findings."""
    settings = recipe.outside
    plain = replace(recipe, data=DataSettings(table=settings.table), targets=replace(recipe.targets, shares=()))
    cohort = gather_cohort(settings.data, replace(plain, join=JoinSettings(), boxes=BoxSettings()))
    theirs = replace_cells(cohort.weak.targets.select(cohort.studies.index), Targets.of(cohort.expert))
    shared = shared_findings(theirs.value.columns, findings, f"outside.data: {settings.data}")
    for finding in settings.findings:
        if name_key(finding) not in map(name_key, shared):
            raise InputError(f"outside.findings: '{finding}' is not in both data sets. {did_you_mean(finding, shared)}")
    used = [name for name in shared if not settings.findings or name_key(name) in map(name_key, settings.findings)]
    labels, weight = (
        frame[used].rename(index="outside {}".format, columns=shared) for frame in (theirs.labels, theirs.weight)
    )
    source = Provenance(Path(settings.data).name, parents=(theirs.provenance,))
    targets = replace(Targets.of(labels, source), weight=settings.weight * weight).select(
        labels.dropna(how="all").index, findings
    )
    studies = _apart(cohort.studies.assign(site="outside " + cohort.studies["site"]), recipe)
    return studies.loc[targets.value.index], targets


def with_outside(fold: Fold, targets: Targets) -> tuple[Fold, Targets]:
    """A fold and its targets, with the outside studies among its training cases."""
    if not fold.recipe.outside.data:
        return fold, targets
    studies, theirs = outside_studies(fold.recipe, targets.value.columns)
    studies = fold.admitted(studies, fold.recipe.outside.data)
    cohort = replace(fold.cohort, studies=pd.concat([fold.cohort.studies, studies]))
    cases = pd.concat([fold.cases, studies.reset_index()[list(fold.cases.columns)]], ignore_index=True)
    return replace(fold, cohort=cohort, cases=cases), mix_targets([targets, theirs.select(studies.index)])


# %% [markdown]
# ## Unlabelled studies
#
# Self-supervision uses the images of every training case, labelled or not, and those of `start.unlabelled`, which needs no table. It does not
# use the held-out fold's.


# %%
#| exporti
def unlabelled_studies(recipe: KneeRecipe) -> pd.DataFrame:
    folder = Path(recipe.start.unlabelled)
    found = prepare(folder, recipe.views) if folder.is_dir() else []
    if not (usable := [one for one in found if not one.problem]):
        raise InputError(f"start.unlabelled: {folder} holds no usable study. Check it with `cellmri knee inspect`.")
    if problems := [one.complaint for one in found if one.problem]:
        warn(f"start.unlabelled: {len(problems):,} of {len(found):,} studies are left out. The first: {problems[0]}")
    rows = [(one.patient or pseudonym(one.uid), one.scanner, one.digest) for one in usable]
    studies = pd.DataFrame(rows, pd.Index([one.uid for one in usable], name="study"), ["patient", "scanner", "digest"])
    studies["patient"], studies["~images"] = pseudonyms(studies["patient"]), [one.signature for one in usable]
    return _apart(studies, recipe).rename(index="{}, unlabelled".format)


def pretraining_studies(fold: Fold) -> pd.DataFrame:
    own, folder = fold.cohort.studies.loc[fold.cases["study"]], fold.recipe.start.unlabelled
    return pd.concat([own, fold.admitted(unlabelled_studies(fold.recipe), folder)]) if folder else own


# %% [markdown]
# Of three studies from elsewhere, one is a training patient's, one a held-out patient's, and one a held-out study under another id.

# %%
from types import SimpleNamespace

ours = pd.DataFrame({"patient": ["ann", "bob"], "digest": ["a1", "b1"]}, pd.Index(["1", "2"], name="study"))
fold = Fold(SimpleNamespace(studies=ours), KneeRecipe(), pd.DataFrame({"patient": ["ann"], "study": ["1"]}))
elsewhere = pd.DataFrame({"patient": ["ann", "bob", "anonymous"], "digest": ["a2", "b2", "b1"]}, ["x", "y", "z"])
admitted = fold.admitted(elsewhere, "elsewhere")
assert list(admitted.index) == ["x"]
admitted
