# %% [markdown]
# # DINOv2, in plain torch
#
# The default encoder is DINOv2 (Oquab et al. 2023, arXiv:2304.07193), a vision transformer. `transformers` can build it, but importing that takes as long as
# encoding half a study, in every process of every run and prediction. The network itself is two small modules, so we write them out, under the names that its
# weights have on the hub. Every [other encoder](01_encoders.ipynb) comes from `transformers`.

# %%
#| default_exp knee.model.dinov2

# %%
#| exporti
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, interpolate, scaled_dot_product_attention

# %% [markdown]
# ## From pixels to tokens
#
# A convolution turns each patch of 14 pixels a side into a token, and a class token goes in front. Each gets a learnt vector for its position. Those were
# learnt on a grid of one size, and are resampled to the window's.


# %%
#| exporti
class _Embeddings(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, patch = config.hidden_size, config.patch_size
        self.cls_token, self.mask_token = nn.Parameter(torch.empty(1, 1, width)), nn.Parameter(torch.empty(1, width))
        self.position_embeddings = nn.Parameter(torch.empty(1, 1 + (config.image_size // patch) ** 2, width))
        self.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(config.num_channels, width, patch, patch)})

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embeddings["projection"](pixels)
        first, learnt = self.position_embeddings[:, :1], self.position_embeddings[:, 1:]
        grid = torch.unflatten(learnt.mT, 2, (math.isqrt(learnt.shape[1]), -1))
        placed = patches + interpolate(grid, patches.shape[2:], mode="bicubic")
        return torch.cat([(self.cls_token + first).expand(pixels.shape[0], -1, -1), placed.flatten(2).mT], dim=1)


# %% [markdown]
# ## A block
#
# Each block adds two things to the tokens $\mathbf x$: what each reads from the others, and what it makes of itself. Each is scaled, feature by feature, by a
# learnt $\boldsymbol\lambda$:
#
# $$\mathbf x \leftarrow \mathbf x + \boldsymbol\lambda_1 \odot \mathrm{Attention}(\mathrm{norm}_1\,\mathbf x), \qquad
#   \mathbf x \leftarrow \mathbf x + \boldsymbol\lambda_2 \odot \mathrm{MLP}(\mathrm{norm}_2\,\mathbf x).$$


# %%
#| exporti
class _Block(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, inner = config.hidden_size, int(config.hidden_size * config.mlp_ratio)
        self.heads = config.num_attention_heads
        asking = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.norm1 = nn.LayerNorm(width, config.layer_norm_eps)
        self.attention = nn.ModuleDict(
            {"attention": asking, "output": nn.ModuleDict({"dense": nn.Linear(width, width)})}
        )
        self.layer_scale1 = nn.ParameterDict({"lambda1": torch.empty(width)})
        self.norm2 = nn.LayerNorm(width, config.layer_norm_eps)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, inner), "fc2": nn.Linear(inner, width)})
        self.layer_scale2 = nn.ParameterDict({"lambda1": torch.empty(width)})

    def forward(self, tokens: Tensor) -> Tensor:
        normed, (asking, output) = self.norm1(tokens), self.attention.children()
        by_head = (layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2) for layer in asking.children())
        read = scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        tokens = tokens + output.get_submodule("dense")(read) * self.layer_scale1["lambda1"]
        made = self.mlp["fc2"](gelu(self.mlp["fc1"](self.norm2(tokens))))
        return torch.add(tokens, made * self.layer_scale2["lambda1"])


# %% [markdown]
# ## The network
#
# It is only ever [cut into parts](01_encoders.ipynb), so it has no `forward`. It starts with no weights, since they are always loaded. The small, base and
# large models are `plain`. The giant one has another MLP, and like any that uses dropout it is left to `transformers`.

# %%
#| exporti
_PLAIN = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False}
_PLAIN |= dict.fromkeys(("attention_probs_dropout_prob", "hidden_dropout_prob", "drop_path_rate"), 0)


def plain(config: Mapping[str, Any]) -> bool:
    """Whether a `config.json` describes a network that `Dinov2` can build."""
    alone = config.get("architectures") == ["Dinov2Model"] and config.get("use_mask_token", True)
    square = all(isinstance(config.get(key), int) for key in ("image_size", "patch_size"))
    return alone and square and all(config.get(key) == value for key, value in _PLAIN.items())


class Dinov2(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.config = sizes = SimpleNamespace(**config)
        with torch.device("meta"):
            self.embeddings = _Embeddings(sizes)
            self.encoder = nn.ModuleDict(
                {"layer": nn.ModuleList(_Block(sizes) for _ in range(sizes.num_hidden_layers))}
            )
            self.layernorm = nn.LayerNorm(sizes.hidden_size, sizes.layer_norm_eps)
        self.load_state_dict({name: torch.empty(one.shape) for name, one in self.named_parameters()}, assign=True)


# %% [markdown]
# A small one, saved by `transformers` with random weights, opens here and gives the same tokens, on a picture of another size than it was made for.

# %%
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model, logging

logging.disable_progress_bar()
torch.manual_seed(0)
theirs = Dinov2Model(Dinov2Config(hidden_size=24, num_hidden_layers=2, num_attention_heads=3, layerscale_value=2.0))
with TemporaryDirectory() as folder:
    theirs.save_pretrained(folder)
    config = json.loads(Path(folder, "config.json").read_text())
    (ours := Dinov2(config)).load_state_dict(load_file(Path(folder, "model.safetensors")))

pixels = torch.randn(2, 3, 56, 56)
tokens = nn.Sequential(ours.embeddings, *ours.encoder["layer"], ours.layernorm)(pixels)
assert plain(config) and torch.allclose(tokens, theirs(pixels).last_hidden_state, atol=1e-5)
ours.encoder["layer"][0]
