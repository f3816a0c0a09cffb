# %% [markdown]
# # Encoders
#
# The first link of the model chain turns each three-slice window into a map of features. One encoder is shared by every
# window of every role, which is what lets a network pretrained on photographs read a study of any size.
#
# An encoder is any module that maps `(window, 3, row, column)` pixels between 0 and 1 to `(window, channel, row, column)`
# features, and has a `channels` count and a JSON `config` from which it can be rebuilt without a download.

# %%
#| default_exp knee.model.encoders

# %%
#| exporti
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cellmri.base.errors import InputError, missing_extra
from cellmri.base.plugins import call_with, frozen_name, is_own, named_function, require_frozen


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
# Only safetensors weights are read, and no code from the hub is run. Inputs are standardised as for ImageNet, which all of
# these families expect.


# %%
#| exporti
class PretrainedEncoder(Encoder):
    def __init__(self, network: Any, pixels: int) -> None:
        super().__init__()
        self.network = network
        stored = json.loads(network.config.to_json_string(use_diff=False))
        self.config = {"transformers": {key: value for key, value in stored.items() if key != "_name_or_path"}}
        with torch.no_grad():
            self.channels = self.eval()(torch.zeros(1, 3, pixels, pixels)).shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        mean, spread = pixels.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        mean, spread = (values.repeat(pixels.shape[1] // 3, 1, 1) for values in (mean, spread))
        features: Tensor = self.network(pixel_values=(pixels - mean) / spread).last_hidden_state
        if features.ndim == 4:
            return features
        side = int(features.shape[1] ** 0.5)
        return features[:, -side * side :].mT.reshape(len(features), -1, side, side)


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
# A saved model keeps its encoder's `config` beside its weights. It is rebuilt from that, so predicting needs no download.


# %%
#| exporti
def build_encoder(name: str, pixels: int, config: Mapping[str, Any] | None = None) -> Encoder:
    """`small`, `file.py:function`, or a pretrained network by name or folder. Given a saved `config`, it is rebuilt without its weights."""
    if name == "small":
        return SmallEncoder(tuple(config["widths"])) if config else SmallEncoder()
    if is_own(name):
        if config is not None:
            require_frozen(name := config.get("own", name), "The saved model")
        return OwnEncoder(name, pixels)
    try:
        from transformers import AutoConfig, AutoModel
    except ImportError:
        raise missing_extra(f"The encoder {name}", "pretrained") from None
    try:
        if config:
            network = AutoModel.from_config(AutoConfig.for_model(**config["transformers"]))
        else:
            network = AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
        return PretrainedEncoder(network, pixels)
    except ImportError as error:
        raise InputError(f"The encoder {name} needs a library that is missing: {error}".strip()) from None
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"The encoder '{name}' cannot be loaded for {pixels}-pixel windows: {str(error).splitlines()[0]} "
            "Give `small`, an image model on the Hugging Face hub, or a folder with config.json and model.safetensors."
        ) from None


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
encoder = build_encoder("small", pixels=48)
assert encoder(torch.rand(5, 3, 48, 48)).shape == (5, encoder.channels, 12, 12)
f"{sum(weights.numel() for weights in encoder.parameters()):,} weights"
