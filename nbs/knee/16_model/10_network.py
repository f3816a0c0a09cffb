# %% [markdown]
# # The whole model
#
# $$\text{windows} \xrightarrow{\text{encoder}} \text{tokens} \xrightarrow{\text{token layers}} \text{tokens}
#   \xrightarrow{\text{pooling}} \text{a vector for each finding} \xrightarrow{\text{head}} \text{logits}$$
#
# There is one model class, and it has no options of its own. A recipe names the part that goes at each stage, so a new idea is
# a new part and a line in a table, never a branch. Whatever is needed only for training (an auxiliary head, a site offset)
# belongs to a loss term, and so is never saved with the model.

# %%
#| default_exp knee.model.network

# %%
#| exporti
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
import torch
from pydantic import Field, TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from cellmri.base.errors import InputError
from cellmri.base.files import read_record, write_record
from cellmri.base.settings import Share
from cellmri.base.training import mixed_precision, on_each_core, save_tensors
from cellmri.base.workers import map_tasks
from cellmri.evidence.provenance import Provenance, from_json, to_json
from cellmri.knee.model.augment import AugmentSettings, mirrored
from cellmri.knee.model.encoders import Cut, Encoder, SplitEncoder, averaged_to, with_channels
from cellmri.knee.model.features import FeatureCache, encoded
from cellmri.knee.model.heads import CompartmentReadout, CompartmentSettings, GridReadout, GridSettings, LesionReadout
from cellmri.knee.model.loading import build_encoder
from cellmri.knee.model.localisers import Locator, Zoom, ZoomSettings
from cellmri.knee.model.pooling import FlatAttention, LinearReadout, QueryAttention, Sharpening, StackAttention, served
from cellmri.knee.model.region_pooling import (
    AnatomyResidual,
    DetailGate,
    DetailGateSettings,
    ResidualSettings,
    RoiPooling,
    RoiSettings,
    region_corners,
)
from cellmri.knee.model.tokens import (
    AcquisitionEmbedding,
    Atlas,
    Batch,
    Normalisation,
    PositionEmbedding,
    RoleEmbedding,
    Tokens,
    WindowTransformer,
    tokenise,
)
from cellmri.knee.preprocess.cache import StoredViews
from cellmri.knee.preprocess.crops import REGIONS_MM
from cellmri.knee.preprocess.views import Views, ViewSettings, named

# %% [markdown]
# A `ModelConfig` is everything that fixes a model's shape and the meaning of its inputs and outputs. Parts are built from it, and it
# is saved with the weights, so a model always predicts from the views that it was trained on.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The parts of the model."""

    encoder: str = "facebook/dinov2-small"  # `small`, a name on the Hugging Face hub, or a folder
    frozen: Share = 0.0  # of the encoder's blocks, from the bottom; their features are computed once
    depth: Annotated[float, Field(gt=0, le=1)] = 1.0  # the share of its blocks that is kept
    taps: tuple[Share, ...] = ()  # frozen blocks whose features are read too
    standardise: bool = False  # each of the encoder's features, by its mean and spread over the training tokens
    width: Annotated[int, Field(ge=1)] = 256  # features in a token
    grid: Annotated[int, Field(ge=1)] | None = 4  # tokens along a window's side; None keeps every cell of the map
    mixers: tuple[str, ...] = ("norm", "role", "position", "atlas")
    pooling: str = "flat"
    readouts: tuple[str, ...] = ("linear",)  # their logits are added
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    lenses: tuple[str, ...] = ()  # before the encoder
    routes: tuple[str, ...] = ()  # around the pooling
    chunk: Annotated[int, Field(ge=1)] | None = None  # windows encoded at a time; by default, as many as fit the memory
    sharpness: Annotated[float, Field(gt=0)] = 1.25
    acquisition_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    roi: RoiSettings = RoiSettings()
    anatomy: ResidualSettings = ResidualSettings(share=0.1)
    lesion: ResidualSettings = ResidualSettings(share=0.25)
    gate: DetailGateSettings = DetailGateSettings()
    zoom: ZoomSettings = ZoomSettings()
    compartments: CompartmentSettings = CompartmentSettings()
    volume: GridSettings = GridSettings()

    @property
    def cut(self) -> Cut:
        return Cut(self.frozen, self.depth, self.taps, self.grid if self.frozen else None)

    def __post_init__(self) -> None:
        if self.frozen > self.depth:
            raise InputError(
                f"model.frozen is {self.frozen:g}, but model.depth keeps only {self.depth:g} of the blocks."
            )
        named(POOLINGS, self.pooling, "model.pooling")
        for mixer in self.mixers:
            named(MIXERS, mixer, "model.mixers")
        for readout in self.readouts or [""]:
            named(READOUTS, readout, "model.readouts")
        for lens in self.lenses:
            named(LENSES, lens, "model.lenses")
        for route in self.routes:
            named(ROUTES, route, "model.routes")


# %%
#| exporti
@dataclass(frozen=True)
class ModelConfig:
    findings: tuple[str, ...]
    views: ViewSettings
    model: ModelSettings
    prevalence: tuple[float, ...]  # the mean training target of each finding
    regions_mm: tuple[tuple[float, ...], ...] = ()  # the usual anatomy box of each finding that has one

    @property
    def usual_mm(self) -> Tensor:
        return region_corners(self.regions_mm or [()] * len(self.findings))

    def serving(self, part: str) -> Tensor:
        """The findings that `model.PART.findings` chooses."""
        return served(self.findings, getattr(self.model, part).findings, f"model.{part}.findings")

    def encoder(self, config: Mapping[str, Any] | None = None, blank: bool = False) -> Encoder:
        return build_encoder(self.model.encoder, self.views.pixels, config, self.model.cut, blank)

    def tags_of(self, kinds: Collection[str]) -> Tensor:
        return torch.tensor([kind in kinds for kind in self.views.kinds for _ in self.views.roles])


# %% [markdown]
# ## The parts
#
# Token layers (`model.mixers`) run in the recipe's order. Croppers (`model.lenses`), pooling wrappers (`model.routes`) and heads (`model.readouts`)
# depend on one another, and always run in the order of these tables.

# %%
#| exporti
LENSES: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "locator": lambda plan: Locator(plan.usual_mm, plan.tags_of(["whole"]), plan.views.channel_count),
    "zoom": lambda plan: Zoom(plan.serving("zoom"), plan.tags_of(REGIONS_MM), plan.model.zoom.windows),
}
MIXERS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "norm": lambda plan: Normalisation(plan.model.width),
    "role": lambda plan: RoleEmbedding(plan.model.width, len(plan.views.tags)),
    "position": lambda plan: PositionEmbedding(plan.model.width),
    "atlas": lambda plan: Atlas(len(plan.findings)),
    "acquisition": lambda plan: AcquisitionEmbedding(
        plan.model.width, len(plan.views.roles), plan.model.acquisition_dropout
    ),
    "transformer": lambda plan: WindowTransformer(plan.model.width, plan.model.dropout),
    "sharpen": lambda plan: Sharpening(plan.model.sharpness),
}
POOLINGS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "flat": lambda plan: FlatAttention(plan.model.width, len(plan.findings)),
    "stacks": lambda plan: StackAttention(plan.model.width, len(plan.findings), len(plan.views.tags)),
    "queries": lambda plan: QueryAttention(plan.model.width, len(plan.findings)),
}
ROUTES: dict[str, Callable[[ModelConfig, nn.Module], nn.Module]] = {
    "roi": lambda plan, inner: RoiPooling(
        inner, plan.serving("roi"), plan.model.width, plan.usual_mm, plan.model.roi.margin_mm
    ),
    "gate": lambda plan, inner: DetailGate(
        inner, plan.serving("gate"), plan.model.width, plan.tags_of(["whole"]), plan.model.gate
    ),
    "anatomy": lambda plan, inner: AnatomyResidual(
        inner, plan.serving("anatomy"), plan.model.width, plan.model.anatomy.share
    ),
}
READOUTS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "linear": lambda plan: LinearReadout(plan.model.width, len(plan.findings), plan.model.dropout),
    "lesion": lambda plan: LesionReadout(
        plan.serving("lesion"), plan.model.width, plan.prevalence, plan.model.lesion.share
    ),
    "grid": lambda plan: GridReadout(plan.serving("volume"), plan.model.width, plan.usual_mm, plan.model.volume),
    "compartments": lambda plan: CompartmentReadout(
        plan.findings, plan.model.compartments.share * plan.serving("compartments"), plan.model.width, plan.views
    ),
}

# %% [markdown]
# A frozen encoder's features were scaled for photographs, and on scans most of them hardly move from one constant. `model.standardise` gives each the
# same spread, as one would before a logistic regression. The mean and spread are measured once, on training studies, before the first step.
# A linear layer comes next, so it is cheaper to rescale its few weights than the many tokens: $W \frac{x - \mu}{\sigma} + b = W' x + (b - W' \mu)$.


# %%
#| exporti
class Standardise(nn.Module):
    mean: Tensor
    spread: Tensor  # zero until it is measured

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.zeros(channels, 1, 1))

    def measure(self, maps: Tensor) -> None:
        spread, mean = torch.std_mean(maps.float(), dim=(0, 2, 3), correction=0)
        self.mean, self.spread = mean[:, None, None], spread[:, None, None] + 0.003

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.mean) / self.spread.where(self.spread > 0, 1)

    def through(self, layer: nn.Linear, maps: Tensor) -> Tensor:
        """`layer` of each standardised token, as (window, row, column, feature)."""
        if torch.is_autocast_enabled(maps.device.type):  # Half precision would lose what varies beside the mean.
            return linear(self(maps).movedim(1, -1), layer.weight, layer.bias)
        weight = layer.weight / self.spread.where(self.spread > 0, 1).flatten()
        return linear(maps.movedim(1, -1), weight, layer.bias - weight @ self.mean.flatten())


# %% [markdown]
# The model returns every intermediate result, since that is what loss terms and plots are made from.
#
# With a chunk, set by `model.chunk` or by the free memory, the encoder takes that many windows at a time, and in training computes each chunk again for
# its gradient instead of keeping its activations. That costs about a third more time. It suits encoders without batch norm, whose statistics would be
# those of a chunk.


# %%
#| exporti
class Output(NamedTuple):
    logits: Tensor  # (study, finding)
    pooled: Tensor  # (study, finding, feature)
    attention: Tensor  # (study, finding, token)
    tokens: Tokens


class KneeModel(nn.Module):
    def __init__(self, plan: ModelConfig, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.plan, self.chunk, model = plan, plan.model.chunk, plan.model
        self.encoder = with_channels(encoder or plan.encoder(), plan.views.channel_count)
        self.standardise = Standardise(self.encoder.channels) if model.standardise else nn.Identity()
        self.project = nn.Linear(self.encoder.channels, model.width)
        self.mixers = nn.Sequential(*(MIXERS[name](plan) for name in model.mixers))
        self.pooling = POOLINGS[model.pooling](plan)
        self.readouts = nn.ModuleDict({name: part(plan) for name, part in READOUTS.items() if name in model.readouts})
        self.lenses = nn.ModuleDict({name: part(plan) for name, part in LENSES.items() if name in model.lenses})
        if (
            model.frozen and "linear" in self.readouts
        ):  # Start from each finding's rate: there are few steps to find it in.
            head = self.get_submodule("readouts.linear.linear")
            head.get_parameter("weight").data *= 0.1
            head.get_parameter("bias").data = torch.tensor(plan.prevalence).float().logit(0.01)
        for route in (route for name, route in ROUTES.items() if name in model.routes):
            self.pooling = route(plan, self.pooling)

    def maps(self, windows: Tensor) -> Tensor:
        """The maps of some windows, from their pixels or, if the encoder has frozen blocks, from their features."""
        encode = self.encoder.upper if isinstance(self.encoder, SplitEncoder) else self.encoder
        maps: Tensor = encode(windows.contiguous(memory_format=torch.channels_last))
        return averaged_to(maps, (grid, grid)) if (grid := self.plan.model.grid) else maps

    def inputs(self, batch: Batch) -> Tensor:
        if not isinstance(self.encoder, SplitEncoder):
            return batch.pixels
        return batch.features if batch.features.ndim > 1 else self.encoder.lower(batch.pixels)

    def _projected(self, maps: Tensor) -> Tensor:
        if isinstance(self.standardise, Standardise):
            return self.standardise.through(self.project, maps)
        return linear(maps.movedim(1, -1), self.project.weight, self.project.bias)

    def _attend(self, batch: Batch) -> tuple[Tokens, Tensor, Tensor]:
        windows, recomputed = self.inputs(batch), partial(checkpoint, self.maps, use_reentrant=False)
        maps = torch.cat([*map(recomputed, torch.split(windows, self.chunk))]) if self.chunk else self.maps(windows)
        tokens = self.mixers(tokenise(self._projected(maps), batch))
        return tokens, *self.pooling(tokens)

    def forward(self, batch: Batch) -> Output:
        notes = {"logits": batch.frames_mm.new_zeros(len(batch.studies), len(self.plan.findings))}
        batch = replace(batch, notes=notes)
        for lens in self.lenses.values():
            batch = lens(batch, self._attend)
        tokens, pooled, attention = self._attend(batch)
        for readout in self.readouts.values():
            notes["logits"] = notes["logits"] + readout(pooled, tokens).float()
        return Output(notes["logits"], pooled, attention, tokens)

    def feature_cache(
        self, studies: Mapping[str, Views], augment: AugmentSettings = AugmentSettings()
    ) -> FeatureCache | None:
        """None unless the frozen blocks come first: a lens changes the pixels before the encoder sees them."""
        if isinstance(self.encoder, SplitEncoder) and isinstance(studies, StoredViews) and not self.lenses:
            return FeatureCache(self.encoder, studies, augment)
        return None

    @torch.inference_mode()
    def read(self, studies: Mapping[str, Views], mirror: bool = False) -> Output:
        """The output for some studies, without gradients; with `mirror`, for their mirror images."""
        device = self.project.weight.device
        with mixed_precision(device):
            batch, cache = Batch.of(studies, device), None if mirror else self.feature_cache(studies)
            if cache and not cache.missing():
                batch = replace(batch, features=cache.batch(dict.fromkeys(studies, 0)).features)
            output: Output = self.eval()(mirrored(batch) if mirror else batch)
        return output

    def logits(self, studies: Mapping[str, Views], mirror: bool = False) -> pd.DataFrame:
        """Study by finding. With `mirror`, the mean over each knee and its mirror image."""
        return mean_logits([self], studies, mirror)


# %% [markdown]
# ## Predicting
#
# Studies are predicted one at a time, so that no prediction depends on its companions. Fold models that share their frozen blocks pass a study through those
# once, or not at all if training left its features in the cache. Prediction itself stores none.


# %%
#| exporti
def mean_logits(models: Sequence[KneeModel], studies: Mapping[str, Views], mirror: bool = False) -> pd.DataFrame:
    """Study by finding: the mean over models of one plan."""
    caches = [model.eval().feature_cache(studies) for model in models]
    cache = caches[0] if len({one and one.folder for one in caches}) == 1 else None
    device = models[0].project.weight.device

    def shown(study: str, flip: bool) -> Batch:
        if cache and not flip and cache.path(study, 0).exists():
            return cache.batch({study: 0})
        batch = Batch.of({study: studies[study]}, device)
        batch = mirrored(batch) if flip else batch
        return encoded(batch, cache.encoder) if cache else batch

    @torch.inference_mode()
    def row(study: str) -> list[float]:
        with mixed_precision(device):
            batches = [shown(study, flip) for flip in (False, True)[: 1 + mirror]]
            logits = [torch.cat([model(batch).logits for batch in batches]).mean(dim=0) for model in models]
        return torch.stack(logits).double().mean(dim=0).tolist()

    if cache and len(studies) >= torch.get_num_threads():
        rows = on_each_core(row, list(studies), "Predicting", device)
    else:
        rows = map_tasks(row, studies, "Predicting", workers=1)
    return pd.DataFrame(rows, index=list(studies), columns=list(models[0].plan.findings), dtype=float)


# %% [markdown]
# ## Saved models
#
# A predictor is a trained model with its provenance. On disk it is safetensors and JSON, and it opens without a network even when
# its encoder came from a hub.


# %%
#| exporti
@dataclass(frozen=True)
class Predictor:
    """A trained model, what it has seen, and the hash of the weights that its training began with."""

    network: KneeModel
    provenance: Provenance
    start: str = ""

    def save(self, folder: Path) -> None:
        manifest = {
            "blueprint": asdict(self.network.plan),
            "encoder": self.network.encoder.config,
            "provenance": to_json(self.provenance),
            "start": self.start,
        }
        save_tensors(self.network.state_dict(), folder / "weights.safetensors")
        write_record(folder / "manifest.json", "knee model", manifest)  # last: it marks a whole model

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu") -> "Predictor":
        manifest = read_record(folder / "manifest.json", "knee model")
        plan = TypeAdapter(ModelConfig).validate_python(manifest["blueprint"])
        network = KneeModel(plan, plan.encoder(manifest["encoder"], blank=True))
        try:
            network.load_state_dict(load_file(folder / "weights.safetensors"))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"{folder}: the weights are missing or damaged. Restore them, or train again.") from error
        return cls(network.to(device).eval(), from_json(manifest["provenance"]), manifest["start"])


# %%
#| exporti
def load_provenance(folder: Path) -> Provenance:
    """What a saved model has seen, without its weights."""
    return from_json(read_record(folder / "manifest.json", "knee model")["provenance"])


# %% [markdown]
# An untrained model on one knee: some of its six roles are missing, and it answers all the same, identically after a trip to disk.

# %%
from tempfile import TemporaryDirectory

from cellmri.knee.dicom import read_studies
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import study_views

small = ModelSettings(encoder="small", width=32, pooling="stacks")
plan = ModelConfig(("ACL", "Effusion"), ViewSettings(pixels=64, windows=4), small, prevalence=(0.2, 0.4))
[study] = read_studies(example_knee()).studies
knee = {"real": study_views(study, plan.views)}
network = KneeModel(plan)

with TemporaryDirectory() as folder:
    Predictor(network, Provenance("untrained")).save(Path(folder, "model"))
    assert Predictor.load(Path(folder, "model")).network.logits(knee).equals(network.logits(knee))
assert network.read(knee).attention.shape == (1, 2, len(knee["real"].role) * 16)
network
