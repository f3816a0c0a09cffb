# %% [markdown]
# # Encoders
#
# The first stage of the model turns each three-slice window into a map of features. One encoder is shared by every
# window of every role, which is what lets a network pretrained on photographs read a study of any size.
#
# An encoder is any module that maps `(window, 3, row, column)` pixels between 0 and 1 to `(window, channel, row, column)`
# features, and has a `channels` count and a JSON `config` from which it can be rebuilt without a download.

# %%
#| default_exp knee.model.encoders

# %%
#| exporti
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, layer_norm

from cellmri.base.errors import InputError
from cellmri.base.plugins import call_with, frozen_name, named_function
from cellmri.base.training import frozen_precision, on_each_core
from cellmri.knee.model.dinov2 import Dinov2


class Encoder(nn.Module):
    channels: int
    config: dict[str, Any]


# %% [markdown]
# ## A small one
#
# Three convolutions, with a stride of four in all, are enough for the phantom and train in a minute on one core.


# %%
#| exporti
class SmallEncoder(Encoder):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 32)) -> None:
        super().__init__()
        self.channels, self.config = widths[-1], {"widths": widths}
        self.layers = nn.Sequential()
        for depth, (given, made) in enumerate(zip((3, *widths), widths, strict=False)):
            convolution = nn.Conv2d(given, made, 3, stride=2 if depth < 2 else 1, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(made), nn.ReLU(inplace=True)])

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.layers(pixels)
        return features


# %% [markdown]
# ## A pretrained one
#
# Any image backbone that `transformers` can load will do, by its name on the Hugging Face hub or from a local folder:
# `microsoft/resnet-18`, `facebook/convnext-tiny-224`, `facebook/dinov2-small`, or `timm/...` where timm is installed.
# Convolutional networks return a map already. Vision transformers return a sequence, whose last entries are the patches
# in reading order, so the class token and any registers are dropped from the front.
#
# A masked autoencoder is made to keep all its patches, in order.


# %%
#| exporti
class PretrainedEncoder(Encoder):
    def __init__(self, network: Any, pixels: int, normalisation: list[list[float]]) -> None:
        super().__init__()
        if network.config.model_type == "vit_mae":
            network.config.mask_ratio = 0.0
        self.network, self.normalisation = network, normalisation
        ours = isinstance(network, Dinov2)
        stored = dict(vars(network.config)) if ours else json.loads(network.config.to_json_string(use_diff=False))
        stored.pop("_name_or_path", None)
        self.config = {"transformers": stored, "normalisation": normalisation}
        self.register_load_state_dict_pre_hook(_rename_weights)  # type: ignore[no-untyped-call]
        with torch.no_grad():
            self.channels = self.eval()(torch.zeros(1, 3, pixels, pixels)).shape[1]

    def standardised(self, pixels: Tensor) -> Tensor:
        mean, spread = pixels.new_tensor(self.normalisation).repeat(1, pixels.shape[1] // 3)[..., None, None]
        return torch.div(pixels - mean, spread)

    def forward(self, pixels: Tensor) -> Tensor:
        kind, options = self.network.config.model_type, dict[str, Any]()
        if kind in ("vit", "vit_mae"):
            options["interpolate_pos_encoding"] = True
        if kind == "vit_mae":  # It sorts its patches by this noise.
            patches = (pixels.shape[-1] // self.network.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return as_map(self.network(pixel_values=self.standardised(pixels), **options).last_hidden_state)


def as_map(features: Tensor) -> Tensor:
    if features.ndim == 4:
        return features
    side = int(features.shape[1] ** 0.5)
    return torch.unflatten(features[:, -side * side :], 1, (side, side)).permute(0, 3, 1, 2)


# %% [markdown]
# `transformers` renamed the layers of its vision transformers between 5.0, which Kaggle has, and later releases. A stored weight is matched
# to the installed release's by a spelling that both reduce to.

# %%
#| exporti
_RESPELLINGS = {
    r"encoder\.layer\.": "layers.",
    r"attention\.attention\.(q|k|v)(?:uery|ey|alue)": r"attention.\1_proj",
    r"attention\.output\.dense": "attention.o_proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}


def _respelt(name: str) -> str:
    for old, new in _RESPELLINGS.items():
        name = re.sub(old, new, name)
    return name


def _rename_weights(encoder: Encoder, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    ours = {_respelt(name): prefix + name for name in encoder.state_dict()}
    saved_by = encoder.config.get("saved_by", version("transformers"))
    for stored in [name for name in weights if name.startswith(prefix)]:
        if (name := _respelt(stored.removeprefix(prefix))) in ours:
            weights[ours[name]] = weights.pop(stored)
        elif saved_by != version("transformers"):
            raise InputError(f"This release of transformers has no weight {name}. Install transformers=={saved_by}.")


# %% [markdown]
# ## Frozen blocks
#
# Tuning a whole encoder costs three passes through it for every window, in every epoch of every fold. A frozen one can be [run once](09_features.ipynb),
# but its last block is specialised for photographs, and alone it reads scans poorly. Its middle blocks still describe edges and textures. So we cut the
# encoder:
#
# | Setting | As a share of the blocks |
# |---|---|
# | `model.depth` | How many are kept at all |
# | `model.frozen` | How many never change; those between this and `depth` are tuned |
# | `model.taps` | Frozen blocks whose features go to the head too, beside the last block's |
#
# The frozen features are averaged down to `model.grid` tokens a side (a convolutional network's only if nothing above them is tuned). They are rounded to half
# precision, as they are stored, so a model gives the same answer with the cache and without. If nothing is tuned they are stored as the head reads them,
# token by token and already on one scale, since the head reads them a hundred times. A [benchmark](../../benchmarks/knee_tuning.ipynb) compares the choices.

# %%
#| exporti
_BLOCKS = ("encoder.layer", "layers", "encoder.stages")


class Cut(NamedTuple):
    frozen: float = 0
    depth: float = 1
    taps: tuple[float, ...] = ()
    grid: int | None = None

    @property
    def whole(self) -> bool:
        return (self.frozen, self.depth, self.taps) == (0, 1, ())


def _blocks(network: nn.Module) -> Any:
    return next(module for name, module in network.named_modules() if name in _BLOCKS)


def averaged_to(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if maps.shape[2:] == tuple(size) else adaptive_avg_pool2d(maps, (size[0], size[1]))


def _on_one_scale(maps: Sequence[Tensor]) -> Tensor:
    """Several blocks' features side by side, each normalised token by token."""
    read = [layer_norm(one.movedim(1, -1), one.shape[1:2]).movedim(-1, 1) for one in maps]
    return torch.cat([averaged_to(one.float(), read[-1].shape[2:]) for one in read], dim=1)


# %%
#| exporti
class SplitEncoder(PretrainedEncoder):
    def __init__(self, network: Any, pixels: int, normalisation: list[list[float]], cut: Cut) -> None:
        blocks = _blocks(network)
        self.frozen, kept = round(cut.frozen * len(blocks)), max(1, round(cut.depth * len(blocks)))
        self.taps = sorted({max(1, round(tap * len(blocks))) for tap in cut.taps} & {*range(self.frozen)})
        self.patches = not network.config.model_type.startswith(("resnet", "convnext"))
        self.grid = cut.grid if self.patches or kept == self.frozen else None
        self.widths: list[int] = []  # of the tapped blocks' features, and then of the last frozen block's
        read = " and ".join(map(str, [*self.taps, kept]))
        self.about = f"{self.frozen} of its {len(blocks)} blocks frozen, {kept - self.frozen} tuned, read after {read}"
        self.tuned = kept > self.frozen
        del blocks[kept:]
        super().__init__(network, min(pixels, 64), normalisation)  # Its channels show on a small picture too.
        (self.frozen_part() if self.tuned else self).requires_grad_(False)

    def frozen_part(self) -> nn.ModuleList:
        stem = self.network.embedder if self.network.config.model_type == "resnet" else self.network.embeddings
        return nn.ModuleList([stem, *_blocks(self.network)[: self.frozen]])

    def train(self, mode: bool = True) -> "SplitEncoder":
        super().train(mode)
        self.frozen_part().eval()
        return self

    def precision(self) -> torch.dtype:
        return frozen_precision(next(self.parameters()).device, proved=self.network.config.model_type == "dinov2")

    def frozen_features(self, pixels: Tensor) -> Tensor:
        stem, *blocks = self.frozen_part()
        options = {"interpolate_pos_encoding": True} if self.network.config.model_type == "vit" else {}
        with torch.autocast(pixels.device.type, enabled=False):  # bfloat16 has fewer digits than a pixel.
            first = stem(self.standardised(pixels), **options)
        states = list(accumulate(blocks, lambda state, block: block(state), initial=first))
        maps = [as_map(states[number]).float() for number in (*self.taps, -1)]
        self.widths = [one.shape[1] for one in maps]
        maps = [averaged_to(one, [min(side, self.grid or side) for side in maps[-1].shape[2:]]) for one in maps]
        return (torch.cat(maps, dim=1) if self.tuned else _on_one_scale(maps)).half()

    def lower(self, pixels: Tensor) -> Tensor:
        """The frozen blocks' (window, channel, row, column) features, a few windows at a time on each core."""
        dtype, count = self.precision(), 64 if pixels.is_cuda else 2

        def encode(part: Tensor) -> Tensor:
            with torch.no_grad(), torch.autocast(pixels.device.type, dtype, enabled=dtype != torch.float32):
                return self.frozen_features(part)

        parts = on_each_core(encode, torch.split(pixels, count), None, pixels.device)
        with torch.autocast(pixels.device.type, enabled=False):  # Under bfloat16, it refuses to join float16.
            return torch.cat(parts).contiguous(memory_format=torch.channels_last)

    def upper(self, maps: Tensor) -> Tensor:
        """What the head reads, from what `lower` gave."""
        if not self.tuned:
            return maps.float()
        *tapped, last = torch.split(maps.float(), self.widths, dim=1)
        last = last.flatten(2).mT if self.patches else last.contiguous(memory_format=torch.channels_last)
        for block in _blocks(self.network)[self.frozen :]:
            last = block(last)
        return _on_one_scale([*tapped, as_map(last)])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.upper(self.lower(pixels))


# %% [markdown]
# ## One of your own


# %%
#| exporti
class OwnEncoder(Encoder):
    """The module that a user's `file.py:function` returns. The function is given `pixels` if it asks."""

    def __init__(self, name: str, pixels: int) -> None:
        super().__init__()
        self.config = {"own": frozen_name(name)}
        self.network = call_with(named_function(self.config["own"], {}, "encoder"), pixels=pixels)
        if not isinstance(self.network, nn.Module):
            raise InputError(
                f"The encoder {name} returned {type(self.network).__name__}. Make it return a torch module."
            )
        with torch.no_grad():
            features = self.eval()(torch.zeros(1, 3, pixels, pixels))
        if not isinstance(features, Tensor) or features.ndim != 4:
            raise InputError(f"The encoder {name} must give a tensor of (window, channel, row, column). Correct it.")
        self.channels = features.shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.network(pixels)
        return features


# %% [markdown]
# Windows of [six contrasts](../02_preprocess/00_windows.ipynb) need a wider first convolution. Its weights are repeated and divided, so a pretrained network
# starts out answering six like channels as it answered three.


# %%
#| exporti
def with_channels(encoder: Encoder, count: int) -> Encoder:
    """The encoder, changed in place to take this many channels."""
    first = next((layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or first.in_channels not in (3, 6):
        if count != 3:
            raise InputError(
                "views.channels = roles needs an encoder that begins with a convolution of three channels. Choose another."
            )
    elif first.in_channels != count:
        colours = first.weight.detach().reshape(len(first.weight), -1, 3, *first.kernel_size).sum(dim=1)
        first.weight, first.in_channels = nn.Parameter(colours.repeat(1, count // 3, 1, 1) * 3 / count), count
        for layer in encoder.modules():
            if "num_channels" in vars(layer) and not isinstance(layer, nn.GroupNorm):
                vars(layer)["num_channels"] = count  # transformers checks its input against this
    return encoder


# %%
encoder, pixels = SmallEncoder().eval(), torch.rand(5, 3, 48, 48)
features = encoder(pixels)
assert torch.allclose(with_channels(encoder, 6)(pixels.repeat(1, 2, 1, 1)), features, atol=1e-5)
features.shape
