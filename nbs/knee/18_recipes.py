# %% [markdown]
# # A knee recipe
#
# A recipe is every choice of one experiment: the data, the targets, the views, the model and the training. It is a section of
# `settings.ini` whose dotted keys follow the dataclasses, as in `views.pixels = 384` or `train.augment.mirror = true`.
#
# | Recipe | For |
# |---|---|
# | `knee` | The default, for real scans, with or without a GPU: the frozen features of a pretrained DINOv2, on views that suit the data. |
# | `knee-pretrained` | Real knees on a GPU: all of that DINOv2 is tuned, at 224 pixels. |
# | `competition` | The same at the leading solutions' sizes: six roles, 140 mm on 336 pixels, 24 windows a stack. |
# | `knee-phantom` | The simulated knee only: a small encoder trained from nothing, on 40 pixels. It downloads nothing. |
# | `knee-quick` | The same on two roles and fewer pixels, for the demo and for ablations by the dozen. |

# %%
#| default_exp knee.recipes

# %%
#| exporti
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from cellmri.base.errors import InputError
from cellmri.base.settings import load_settings
from cellmri.evidence.seeds import seed_of
from cellmri.knee.data.boxes import BoxSettings
from cellmri.knee.data.joins import JoinSettings
from cellmri.knee.model.network import ModelSettings
from cellmri.knee.preprocess.crops import HALVES, REGIONS_MM
from cellmri.knee.preprocess.views import ViewSettings, named, recipe_views
from cellmri.knee.supervision import TargetSettings
from cellmri.knee.train.box_losses import AnatomyLoss, GuidanceSettings, LocatorLoss, SpatialLoss, SpatialSettings
from cellmri.knee.train.distillation import DistilSettings
from cellmri.knee.train.initialisation import StartSettings
from cellmri.knee.train.loop import TrainSettings
from cellmri.knee.train.losses import ReportLoss, ReportSettings, TrainingSet
from cellmri.knee.train.site_effects import SiteSettings, SiteSource, finding_loss
from cellmri.knee.train.soups import SoupSettings

DEFAULT_RECIPE = "knee"


# %%
#| export
@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Which labels are used. Files are relative to the data folder."""

    table: str = ""  # of ids with reports or labels; by default train.csv, or the only table there
    findings: tuple[str, ...] = ()  # by default the table's label columns, or else the twelve
    reports: bool = True  # read targets from the table's reports
    labels: tuple[str, ...] = ()  # further tables of weak labels or readings
    corrections: tuple[str, ...] = ()  # tables whose filled cells replace the weak labels
    experts: Literal["reference", "train"] = "reference"
    sites: SiteSource = "auto"  # the table's site column; without one, the scanner, and then the report's language


@dataclass(frozen=True, kw_only=True)
class OutsideSettings:
    """Studies from elsewhere that join the training. In a recipe, these are the keys `outside.*`."""

    data: str = ""  # a folder of DICOM studies with one table
    table: str = ""  # as data.table
    findings: tuple[str, ...] = ()  # those that they supervise; by default all that both data sets have
    weight: Annotated[float, Field(gt=0)] = 1.0
    same_patients: bool = True  # whether a patient id means the same person there and here


@dataclass(frozen=True, kw_only=True)
class KneeRecipe:
    """Every setting of a knee experiment. `seed` varies the training, and `fold_seed` the split."""

    seed: Annotated[int, Field(ge=0)] = 0
    fold_seed: Annotated[int, Field(ge=0)] = 0
    seed_each_fold: bool = True
    data: DataSettings = DataSettings()
    join: JoinSettings = JoinSettings()
    targets: TargetSettings = TargetSettings()
    views: ViewSettings = ViewSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    sites: SiteSettings = SiteSettings()
    distil: DistilSettings = DistilSettings()
    outside: OutsideSettings = OutsideSettings()
    start: StartSettings = StartSettings()
    soup: SoupSettings = SoupSettings()
    boxes: BoxSettings = BoxSettings()
    spatial: SpatialSettings = SpatialSettings()
    guidance: GuidanceSettings = GuidanceSettings()
    report: ReportSettings = ReportSettings()

    def __post_init__(self) -> None:
        for loss in self.train.losses or [""]:
            named(LOSSES, loss, "train.losses")
        if self.join != JoinSettings() and not (self.join.reports or self.join.expert):
            raise InputError("Columns are named for a join, but no table is. Add --reports or --expert.")
        if self.start.self_supervised_epochs and self.model.frozen == self.model.depth:
            raise InputError("Self-supervision trains the encoder, and all of this one is frozen. Lower model.frozen.")
        if self.soup.start_share and self.start.parts != "all":
            raise InputError("soup.start_share needs a trained start. Set start.run, and start.parts = all.")


def knee_recipe(name: str | None = None, file: str | Path | None = None, overrides: Sequence[str] = ()) -> KneeRecipe:
    """A recipe by name, with the user's `file` of recipes and any `section.key=value` laid over it."""
    recipe = load_settings(KneeRecipe(), "knee", name or DEFAULT_RECIPE, file, overrides)
    recipe = replace(recipe, views=recipe_views(name or DEFAULT_RECIPE, file, overrides))
    _check_needs(recipe)
    return recipe


# %% [markdown]
# Each fold is trained from a seed of its own. The folds' models are then independent draws, which is what lets a verdict measure training noise from them.


# %%
#| exporti
def seeded(recipe: KneeRecipe, fold: int | None) -> KneeRecipe:
    if not recipe.seed_each_fold:
        return recipe
    start = recipe.start if recipe.start.seed is None else replace(recipe.start, seed=seed_of(recipe.start.seed, fold))
    return replace(recipe, seed=seed_of(recipe.seed, fold), start=start)


# %% [markdown]
# Some parts do nothing without another, and a recipe that names only one of the two would run the wrong experiment without a word.


# %%
#| exporti
def _check_needs(recipe: KneeRecipe) -> None:
    model, losses, kinds = recipe.model, set(recipe.train.losses), set(recipe.views.kinds)
    close_ups = f"whole and a close-up ({', '.join(REGIONS_MM)}) in views.kinds"
    anatomy = (
        recipe.boxes.tables or recipe.views.regions.labels,
        "anatomy boxes in boxes.tables, or views.regions.labels",
    )
    needs = [
        ("The cropper `locator`", "locator" in model.lenses, "locator" in losses, "locator in train.losses"),
        ("The cropper `locator`", "locator" in model.lenses, "whole" in kinds, "whole in views.kinds"),
        ("The loss `locator`", "locator" in losses, "locator" in model.lenses, "locator in model.lenses"),
        ("The cropper `zoom`", "zoom" in model.lenses, "whole" in kinds and kinds & set(REGIONS_MM), close_ups),
        ("The pooling `gate`", "gate" in model.routes, kinds > {"whole"}, close_ups),
        ("The pooling `roi`", "roi" in model.routes, *anatomy),
        ("The loss `anatomy`", "anatomy" in losses, *anatomy),
        ("The loss `spatial`", "spatial" in losses, recipe.boxes.tables, "lesion boxes in boxes.tables"),
        (
            "The head `compartments`",
            "compartments" in model.readouts,
            kinds >= set(HALVES),
            "medial half and lateral half in views.kinds",
        ),
    ]
    for part, used, met, remedy in needs:
        if used and not met:
            raise InputError(f"{part} needs {remedy}. Add that to the recipe, or take the part out.")


# %% [markdown]
# ## Adding a part
#
# A new idea is a function or module in a notebook of its own, and one line in one of these tables. A recipe then names it.
#
# | Part | Maps | Table | Recipe key |
# |---|---|---|---|
# | view | a stack to windows | `views.VIEWS` | `views.kinds` |
# | cropper | a batch to a batch | `network.LENSES` | `model.lenses` |
# | token layer | tokens to tokens | `network.MIXERS` | `model.mixers` |
# | pooling | tokens to features and attention | `network.POOLINGS` | `model.pooling` |
# | pooling wrapper | a pooling to a pooling | `network.ROUTES` | `model.routes` |
# | head | features and tokens to logits | `network.READOUTS` | `model.readouts` |
# | loss term | the model's output and the batch to a number | `LOSSES`, below | `train.losses` |
#
# A head that serves only in training is a loss term that owns weights.

# %%
#| exporti
LOSSES: dict[str, Callable[[TrainingSet, KneeRecipe], nn.Module]] = {
    "findings": lambda training_set, recipe: finding_loss(training_set, recipe.sites),
    "spatial": lambda training_set, recipe: SpatialLoss(training_set, recipe.spatial),
    "anatomy": lambda training_set, recipe: AnatomyLoss(training_set, recipe.guidance),
    "locator": lambda training_set, recipe: LocatorLoss(training_set),
    "report": lambda training_set, recipe: ReportLoss(training_set, recipe.report, recipe.data.table, recipe.join),
}


def loss_terms(recipe: KneeRecipe, training_set: TrainingSet) -> nn.ModuleDict:
    return nn.ModuleDict({name: LOSSES[name](training_set, recipe) for name in recipe.train.losses})


# %%
from cellmri.base.settings import settings_text

print(settings_text(knee_recipe(), "knee", DEFAULT_RECIPE))
