# %% [markdown]
# # Frozen features, computed once
#
# Five folds and a final model read every study five times an epoch. The [frozen blocks](01_encoders.ipynb) of the encoder would give the same answer each
# time, so that answer is kept in the cache, beside the views. No label has touched it, which is why folds, seeds and tables of targets can all share it.
#
# The price is that augmentation must come *before* those blocks. So a study is kept in a few versions (`train.augment.copies`): the plain one, and some
# that are turned, zoomed and shifted. Their randomness comes from the study's own pixels, and so does not depend on the seed either.

# %%
#| default_exp knee.model.features

# %%
#| exporti
import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from cellmri.base.errors import InputError
from cellmri.base.files import cache_folder, fingerprint
from cellmri.base.training import on_each_core, save_tensors
from cellmri.knee.model.augment import AugmentSettings, augmented
from cellmri.knee.model.encoders import SplitEncoder
from cellmri.knee.model.tokens import Batch
from cellmri.knee.preprocess.cache import StoredViews

_BY_WINDOW = ("mask", "role", "frames_mm", "acquisition")
_HELD_BYTES = 10**8

# %% [markdown]
# ## What an entry is filed under
#
# An entry cannot go stale, since its name holds all that it was made from: the digest of the views, that of the frozen weights, the kind of device and its
# precision, and the augmentation.


# %%
#| exporti
def weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for weights in module.parameters():
        digest.update(weights.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def frozen_hash(encoder: SplitEncoder) -> str:
    """Equal for encoders whose frozen blocks give the same features."""
    frozen = encoder.frozen_part()
    statistics = [buffer.double().sum().item() for buffer in frozen.buffers()]
    read = [encoder.normalisation, encoder.taps, encoder.grid, encoder.tuned]
    computed = [next(frozen.parameters()).device.type, str(encoder.precision())]
    return fingerprint([weights_hash(frozen), statistics, read, computed])


def encoded(batch: Batch, encoder: SplitEncoder) -> Batch:
    """The batch with the frozen blocks' features in place of its pixels."""
    return replace(batch, features=encoder.lower(batch.pixels), pixels=batch.pixels[:0])


# %% [markdown]
# ## The cache
#
# To fill it, each core takes a study of its own.
# A fold reads each entry in every epoch. It keeps the few numbers that describe the windows, and the first 100 MB of features. The rest it reads from the
# disk each time, so its memory hardly depends on how many studies there are.


# %%
#| exporti
class FeatureCache:
    """The frozen features of some studies. Version 0 of a study is the plain one."""

    def __init__(self, encoder: SplitEncoder, views: StoredViews, augment: AugmentSettings = AugmentSettings()) -> None:
        self.encoder, self.views, self.copies = encoder, views, augment.copies
        self.augment, self.device = replace(augment, keep=1, copies=1), next(encoder.parameters()).device
        self._known: dict[tuple[str, int], tuple[str, dict[str, Tensor]]] = {}
        self._held: dict[str, NDArray[np.float16]] = {}
        self._room = _HELD_BYTES

    @cached_property
    def folder(self) -> Path:
        return cache_folder() / "knee" / "features" / frozen_hash(self.encoder)[:20]

    def path(self, study: str, version: int) -> Path:
        changed = f"-{fingerprint(asdict(self.augment))[:12]}-{version}" if version else ""
        return self.folder / f"{self.views.digests[study]}{changed}.safetensors"

    def missing(self) -> list[tuple[str, int]]:
        wanted = ((study, version) for study in self.views for version in range(self.copies))
        return [entry for entry in wanted if not self.path(*entry).exists()]

    def make(self, study: str, version: int) -> None:
        batch = Batch.of({study: self.views[study]}, self.device)
        if version:
            batch = augmented(batch, self.augment, np.random.default_rng([int(self.views.digests[study], 16), version]))
        batch = encoded(batch, self.encoder)
        about = {name: getattr(batch, name) for name in ("sided", *_BY_WINDOW)}
        save_tensors(about | {"tokens": batch.features.movedim(1, -1)}, self.path(study, version))

    def fill(self) -> None:
        def make_if_absent(entry: tuple[str, int]) -> None:
            if not self.path(*entry).exists():  # Another fold may have got there first.
                self.make(*entry)

        on_each_core(make_if_absent, self.missing(), "Frozen features", self.device)

    def _entry(self, study: str, version: int) -> tuple[dict[str, Tensor], NDArray[np.float16]]:
        path, about = self._known.get((study, version)) or (str(self.path(study, version)), {})
        if path in self._held:
            return about, self._held[path]
        with safe_open(path, "numpy") as stored:
            about = about or {name: torch.from_numpy(stored.get_tensor(name)) for name in ("sided", *_BY_WINDOW)}
            self._known[study, version], tokens = (path, about), stored.get_tensor("tokens")
        if tokens.nbytes <= self._room:
            self._held[path], self._room = tokens, self._room - tokens.nbytes
        return about, tokens

    def batch(self, versions: Mapping[str, int]) -> Batch:
        """These studies, each in the given version."""
        try:
            parts, tokens = zip(*(self._entry(*entry) for entry in versions.items()), strict=True)
        except (OSError, SafetensorError):
            raise InputError(
                f"{self.folder}: cached features are missing or damaged. Delete that folder and rerun."
            ) from None
        mask, role, frames, acquisition = (
            pad_sequence([part[name][0] for part in parts], batch_first=True).to(self.device) for name in _BY_WINDOW
        )
        sided = torch.cat([part["sided"] for part in parts]).to(self.device)
        features = torch.from_numpy(np.concatenate(tokens)).to(self.device).movedim(-1, 1)
        return Batch(tuple(versions), torch.empty(0), mask, role, frames, acquisition, sided, features)


# %% [markdown]
# ## On the real knee
#
# We take an untrained ResNet, so that this page downloads nothing; a pretrained encoder is cached in just the same way. Here is one window, and the
# strength of its stored features in three versions. They turn and shift with the knee.

# %%
import os
from tempfile import TemporaryDirectory

from cellmri.base.figures import figure
from cellmri.knee.model.encoders import Cut
from cellmri.knee.model.loading import build_encoder
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.preprocess.views import ViewSettings

scratch = TemporaryDirectory()
os.environ["CELLMRI_CACHE"] = scratch.name
torch.manual_seed(0)
resnet = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1], "layer_type": "basic"}
encoder = build_encoder("resnet", 224, {"transformers": resnet}, Cut(frozen=0.5))
[knee] = prepare(example_knee(), ViewSettings(windows=1, span=(0.7, 0.7)))
strong = AugmentSettings(turn_degrees=25, shift=0.15, copies=3)
cache = FeatureCache(encoder, StoredViews({"knee": knee.digest}), strong)
cache.fill()

plain = Batch.of({"knee": cache.views["knee"]})
assert not cache.missing() and torch.equal(cache.batch({"knee": 0}).features, encoder.lower(plain.pixels))
with figure(1, 4, (10, 2.8)) as (drawn, panels):
    panels[0].imshow(plain.pixels[0, 1], cmap="gray")
    panels[0].set(title="the window")
    for version, panel in enumerate(panels[1:]):
        panel.imshow(cache.batch({"knee": version}).features[0].float().norm(dim=0), cmap="magma")
        panel.set(title=f"features, version {version}")
    for panel in panels:
        panel.axis("off")
drawn
