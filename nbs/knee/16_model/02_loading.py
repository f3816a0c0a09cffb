# %% [markdown]
# # Loading an encoder
#
# `model.encoder` names [an encoder](01_encoders.ipynb): ours, the user's own, or a pretrained one on the Hugging Face hub or in a folder. A saved model keeps
# its encoder's `config` beside its weights. It is rebuilt from that, so predicting needs no download.
#
# Only safetensors weights are read, and no code from the hub is run, not even the kernels that `transformers` would fetch for a GPU. Once a model's files are
# in the hub's cache, the hub is not asked about them again. Pixels are standardised as the model's own preprocessor says: ViT was trained around 0.5, and most
# others around ImageNet's mean. A DINOv2 that is to be cut is [our own](00_dinov2.ipynb).

# %%
#| default_exp knee.model.loading

# %%
#| exporti
import json
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from cellmri.base.errors import InputError, warn
from cellmri.base.plugins import is_own, require_frozen
from cellmri.knee.model.dinov2 import Dinov2, plain
from cellmri.knee.model.encoders import (
    Cut,
    Encoder,
    OwnEncoder,
    PretrainedEncoder,
    SmallEncoder,
    SplitEncoder,
)

# %%
#| exporti
_IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
_SPLITTABLE = ("dinov2", "dinov2_with_registers", "vit", "resnet", "convnext", "convnextv2")


def _file(name: str, file: str) -> Path:
    """One file of a model that is in a folder or on the hub."""
    if Path(name).is_dir():
        return Path(name, file)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    return Path(known if isinstance(known := try_to_load_from_cache(name, file), str) else hf_hub_download(name, file))


def _preprocessor(name: str, network: Any) -> Any:
    if isinstance(network, Dinov2) and not Path(name, "processor_config.json").exists():
        with suppress(OSError):
            return json.loads(_file(name, "preprocessor_config.json").read_bytes())
    from transformers import ImageProcessingMixin

    return ImageProcessingMixin.get_image_processor_dict(name)[0]


def _normalisation(name: str, network: Any) -> list[list[float]]:
    if timm := getattr(network.config, "pretrained_cfg", None):
        return [list(timm["mean"]), list(timm["std"])]
    try:
        stated = _preprocessor(name, network)
        return [stated["image_mean"], stated["image_std"]] if stated.get("do_normalize", True) else [[0] * 3, [1] * 3]
    except (OSError, KeyError):
        warn(
            f"{name} has no mean and spread in a preprocessor_config.json, so ImageNet's are used. Copy that file too."
        )
        return _IMAGENET


# %%
#| exporti
def _from_transformers(name: str, config: Mapping[str, Any] | None, blank: bool) -> Any:
    from transformers import AutoConfig, AutoModel, logging
    from transformers.initialization import no_init_weights

    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    if config:
        with no_init_weights() if blank else nullcontext():
            return AutoModel.from_config(AutoConfig.for_model(**config["transformers"]))
    only_weights = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}
    return AutoModel.from_pretrained(name, dtype=torch.float32, **only_weights)


def _to_cut(name: str, config: Mapping[str, Any] | None, blank: bool) -> Any:
    if config:
        stated = config["transformers"]
        return Dinov2(stated) if blank and plain(stated) else _from_transformers(name, config, blank)
    if plain(stated := json.loads(_file(name, "config.json").read_bytes())):
        with suppress(OSError, RuntimeError):  # The weights are in several files, or under other names.
            (network := Dinov2(stated)).load_state_dict(load_file(_file(name, "model.safetensors")))
            return network
    return _from_transformers(name, None, blank)


def _pretrained(name: str, pixels: int, config: Mapping[str, Any] | None, cut: Cut, blank: bool) -> Encoder:
    network = _from_transformers(name, config, blank=False) if cut.whole else _to_cut(name, config, blank)
    normalisation = config.get("normalisation", _IMAGENET) if config else _normalisation(name, network)
    if cut.whole:
        return PretrainedEncoder(network, pixels, normalisation)
    if network.config.model_type not in _SPLITTABLE:
        raise _unsplittable(name)
    return SplitEncoder(network, pixels, normalisation, cut)


def _unsplittable(name: str) -> InputError:
    return InputError(
        f"The encoder {name} cannot be frozen in part; {', '.join(_SPLITTABLE)} can. "
        "To train all of it, start from the recipe knee-pretrained or knee-phantom."
    )


# %% [markdown]
# Weights come from the hub or from a folder. With neither at hand we stop, and never go on with a weaker model.


# %%
#| exporti
def build_encoder(
    name: str, pixels: int, config: Mapping[str, Any] | None = None, cut: Cut = Cut(), blank: bool = False
) -> Encoder:
    """`small`, `file.py:function`, or a pretrained network by name or folder.

    Given a saved `config`, it is rebuilt with random weights. Drawing them takes a while, which `blank` spares a caller who will load others.
    """
    if (name == "small" or is_own(name)) and not cut.whole:
        raise _unsplittable(name)
    if name == "small":
        return SmallEncoder(tuple(config["widths"])) if config else SmallEncoder()
    if is_own(name):
        if config is not None:
            require_frozen(name := config.get("own", name), "The saved model")
        return OwnEncoder(name, pixels)
    try:
        encoder = _pretrained(name, pixels, config, cut, blank)
    except ImportError as error:
        raise InputError(f"The encoder {name} needs a library that is missing: {error}".strip()) from None
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        fetch = f"With no way to the hub from here, run `hf download {name} --local-dir FOLDER` where there is one, and set model.encoder = FOLDER."
        remedy = (
            "A folder needs config.json, preprocessor_config.json and model.safetensors."
            if Path(name).exists()
            else fetch
        )
        raise InputError(
            f"The encoder '{name}' cannot be loaded for {pixels}-pixel windows: {str(error).splitlines()[0]} {remedy}"
        ) from None
    encoder.config["saved_by"] = (config or {}).get("saved_by", version("transformers"))
    return encoder


# %%
encoder = build_encoder("small", pixels=48)
assert encoder(torch.rand(5, 3, 48, 48)).shape == (5, encoder.channels, 12, 12)
f"{sum(weights.numel() for weights in encoder.parameters()):,} weights"
