# %% [markdown]
# # The networks together
#
# The link scorer and the division scorer have learned from one particular detector's output, so the four networks are one model: they are saved
# together, loaded together and run together.

# %%
#| default_exp cells.nets.training

# %%
#| exporti
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file
from scipy.special import logit
from torch import Tensor, nn

from cellmri.base.errors import InputError, warn
from cellmri.base.files import atomic, sha256, write_record
from cellmri.base.training import Network, Schedule, Trainer, pick_device, save_tensors
from cellmri.cells.lineage import Lineage
from cellmri.cells.movies import Movie, in_image
from cellmri.cells.nets.division_model import DivisionLoss, DivisionScorer, score_divisions
from cellmri.cells.nets.link_model import LinkLoss, LinkScorer, MatchedPeaks, expected_positions, score_links
from cellmri.cells.nets.outputs import NetworkOutput
from cellmri.cells.nets.peaks import BRIGHTNESS_FEATURES, Peaks, detect
from cellmri.cells.nets.scale import check_inside
from cellmri.cells.nets.settings import (
    FIRST_NETWORK,
    WEIGHTS,
    InferSettings,
    NetworkSettings,
    TrainSettings,
    read_manifest,
)
from cellmri.cells.nets.tiles import Grid, cropper
from cellmri.cells.nets.unet import UNet
from cellmri.cells.nets.with_tiers import AnnotatedMovie, TieredLoss
from cellmri.cells.nets.without_negatives import SampleLoss

# %% [markdown]
# The U-Net finds centres and describes each one; the link scorer and the division scorer judge what it found. The fourth, the Center network, looks at
# single frames and gives a second opinion on where cells are. The last two are optional. Weights are drawn from their own seed, and leave torch's
# global generator as it was.


# %%
#| exporti
class Networks(nn.Module):
    """Untrained networks for movies of `ndim` space axes, on `device`: by default a GPU if there is one."""

    def __init__(self, settings: NetworkSettings, ndim: int, *, seed: int = 0, device: str | None = None) -> None:
        super().__init__()
        if settings.step_um is None:
            raise InputError("Networks need their grid. Set step_um to about a quarter of a cell.")
        self.settings, self.ndim, self.step_um = settings, ndim, settings.step_um
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.unet = UNet(
                settings.widths, settings.features, ndim, temporal=settings.temporal, border=settings.border
            )
            features = settings.features + BRIGHTNESS_FEATURES
            self.linker = LinkScorer(features, settings.link_width, settings.link_heads, settings.link_blocks)
            self.divider = DivisionScorer(settings.division_width) if settings.division_width else None
            widths = settings.center_widths
            self.center = UNet(widths, widths[0], ndim, temporal=False) if widths else None
        self.to(pick_device(device)).eval()

    def grid(self, movie: Movie) -> Grid:
        if movie.ndim != self.ndim:
            raise InputError(
                f"{movie.name} is a {movie.ndim}D movie, but the model was trained on {self.ndim}D movies. "
                f"Train one on {movie.ndim}D movies, or track without --model."
            )
        return Grid(movie, self.step_um)


# %% [markdown]
# ## Running them on a movie
#
# Several models, such as those of a run's folds, can act as one. Their centre maps are averaged, and each then scores the shared
# detections with its own features.


# %%
#| exporti
def capture_movie(
    networks: Networks | Sequence[Networks],
    movie: Movie,
    settings: InferSettings = InferSettings(),
    scratch: Path | None = None,
) -> NetworkOutput:
    """What one model, or an ensemble, says about a movie of any voxel size."""
    return capture_around([networks] if isinstance(networks, Networks) else networks, movie, settings, scratch, None)


# %%
#| exporti
def capture_around(
    members: Sequence[Networks], movie: Movie, settings: InferSettings, scratch: Path | None, truth: Lineage | None
) -> NetworkOutput:
    """With `truth`, only of the tiles near it."""
    first, grid = members[0], members[0].grid(movie)
    shared = attrgetter(
        "ndim", "step_um", "settings.widths", "settings.features", "settings.temporal", "settings.border"
    )
    if len(set(map(shared, members))) > 1:
        raise InputError(
            "The members of an ensemble must share their grid and their U-Net's size. Use the folds of one run."
        )
    peaks = detect([member.unet for member in members], grid, settings, scratch, truth)
    found, step_um = peaks.detections, grid.step_um[2]
    expected = expected_positions(found)
    places = found.positions / step_um, expected / step_um
    linkers = [member.linker for member in members]
    links, link_logits, orphans = score_links(linkers, found, peaks.embeddings, places, first.settings.neighbours)

    divisions, division_logits, centres = np.zeros((0, 3), dtype=np.int64), np.zeros(0), None
    if dividers := [member.divider for member in members if member.divider is not None]:
        divisions, division_logits = score_divisions(dividers, grid, found, expected)
    if centers := [member.center for member in members if member.center is not None]:
        centres = detect(
            centers, grid, replace(settings, floor=0.05, detection_views=1, association_views=1), around=truth
        ).detections
    return NetworkOutput(found, orphans, links, link_logits, divisions, division_logits, centres, step_um)


# %% [markdown]
# ## On disk
#
# A checkpoint is a folder with the weights as safetensors, which cannot run code when loaded, and a manifest with the networks' shape and the weights'
# hash. It appears whole or not at all. The example below saves one, loads it, and gets the same logits.


# %%
#| exporti
def save_networks(networks: Networks, folder: Path, record: Mapping[str, Any]) -> None:
    """Write a checkpoint whose manifest also holds `record`. One that exists is never replaced."""
    if folder.exists():
        raise InputError(
            f"{folder} already holds a checkpoint, and checkpoints are never overwritten. Choose another folder."
        )
    with atomic(folder) as draft:
        save_tensors(networks.state_dict(), draft / WEIGHTS)
        shape = {"ndim": networks.ndim, "network": asdict(networks.settings)}
        write_record(draft / "manifest.json", "checkpoint", {**record, **shape, "sha256": sha256(draft / WEIGHTS)})


# %%
#| exporti
def load_networks(folder: str | Path, *, device: str | None = None) -> Networks:
    """The networks of a checkpoint folder, such as `RUN/final/ep_0008`, after checking its hash."""
    manifest = read_manifest(Path(folder))
    try:
        settings = TypeAdapter(NetworkSettings).validate_python(
            {"temporal": FIRST_NETWORK.temporal, "border": FIRST_NETWORK.border} | manifest["network"]
        )
        networks = Networks(settings, manifest["ndim"], device="cpu")
        networks.load_state_dict(load_file(Path(folder) / WEIGHTS))
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{folder} is damaged: its manifest does not describe its weights. Restore it, or train again."
        ) from None
    return networks.to(pick_device(device))


# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
checkpoint = Path(scratch.name) / "ep_0000"
untrained = Networks(NetworkSettings(step_um=(1, 1, 1), center_widths=(4, 8)), ndim=2, device="cpu")
save_networks(untrained, checkpoint, {"epoch": 0})

noise, lenient = np.random.default_rng(0).random((3, 24, 24)), InferSettings(floor=0.01)
before, after = (
    capture_movie(model, Movie.from_array(noise, (1, 1)), lenient)
    for model in (untrained, load_networks(checkpoint, device="cpu"))
)
assert len(before.links) and np.array_equal(before.link_logits, after.link_logits)
after

# %% [markdown]
# ## Training the networks
#
# The order follows from what each network needs. The U-Nets learn from crops. The trained detector then runs over the training movies, and the link scorer and
# the division scorer learn from what it found there, mistakes included. That pass reads only the tiles near annotations.

# %%
#| exporti
ROUNDS = 8  # The scorers' steps are saved and reported in this many parts.

# %% [markdown]
# ### Where to draw the line
#
# On crisp nuclei the detector is sure of every cell, and a lukewarm peak is debris. Between membranes it is never that sure. The annotations show which
# case we are in: the line can rise until it would lose one annotated node in fifty, which the linker can bridge. A few families are learnt by heart and
# overstate this, so with $n$ of them it goes only $n / (n + 10)$ of the way. The loss says little about the level of the beliefs, and a short training
# may leave them all lukewarm, so the line always stays clearly under the median annotated cell. It is the detector's bias that moves, so
# `infer.threshold` means the same for every model, and folds can still be averaged.


# %%
#| exporti
def _calibrated(unet: UNet, videos: Sequence[MatchedPeaks], infer: InferSettings) -> list[MatchedPeaks]:
    """Shift the detector's logits in place, and return the peaks as it will now find them."""
    logits = np.concatenate([video.peaks.detections.scores[video.match >= 0] for video in videos])
    families = sum(len(np.unique(video.truth.components)) for video in videos)
    shift = max(0.0, float(np.quantile(logits, 0.02) - logit(infer.threshold))) * families / (families + 10)
    shift = min(shift, float(np.median(logits) - logit(infer.threshold)) - 0.5)
    unet.centre.bias.data -= shift

    def lowered(peaks: Peaks) -> Peaks:
        found = replace(peaks.detections, scores=peaks.detections.scores - shift)
        return Peaks(found[kept := found.scores > logit(infer.floor)], peaks.embeddings[kept])

    return [replace(video, peaks=lowered(video.peaks)) for video in videos]


# %% [markdown]
# ### The whole training
#
# A scorer is only right for the detector whose output it learned from.
# So when training is taken further, the U-Nets go on from their last epoch, while the scorers start afresh.
# Each network's seed comes from its name, so resuming one does not shift the draws of another.
#
# Truth with no link cannot train a tracker, and is refused. Truth with no division is ordinary: the division scorer is then left out.


# %%
#| exporti
def train_networks(
    networks: Networks,
    videos: Sequence[tuple[Movie, Lineage]],
    settings: TrainSettings = TrainSettings(),
    infer: InferSettings = InferSettings(),
    *,
    seed: int = 0,
    resume: str | Path | None = None,
) -> pd.DataFrame:
    """Train new `networks` in place, on movies with sparse or dense truth. Returns the mean `loss` by `network` and `step`.

    Progress is saved in the folder `resume`, and the same call goes on from there.
    """
    movies = [AnnotatedMovie(networks.grid(movie), in_image(truth, movie)) for movie, truth in videos if len(truth)]
    for annotated in movies:
        check_inside(annotated.truth, annotated.grid.movie)
    if not any(len(annotated.truth.edges) for annotated in movies):
        raise InputError(
            "The training videos have no annotated link to learn from. Annotate some tracks, or use other folds."
        )
    history: list[tuple[str, int, float]] = []

    def fit(
        name: str, network: Network, loss: Callable[[Network, np.random.Generator], Tensor], steps: int | None = None
    ) -> None:
        """A U-Net goes on from epoch to epoch. A scorer, which has its own `steps`, starts afresh for each."""
        epochs, each, file = settings.epochs, settings.steps_for(networks.ndim), name
        if steps is not None:
            epochs, each, file = ROUNDS, -(-steps // ROUNDS), f"{name} after epoch {settings.epochs}"
        schedule = Schedule(name, (seed, *name.encode()), each, settings.learning_rate)
        state = None if resume is None else Path(resume) / f"{file.replace(' ', '_')}.safetensors"
        losses = Trainer(network, loss, schedule).train(epochs, state)
        history.extend((name, (epoch + 1) * each, value) for epoch, value in enumerate(losses))

    crop = cropper(settings.cache_mb, networks.ndim)
    tiered = TieredLoss(movies, crop, settings, settings.tiers)
    fit("detector", networks.unet, tiered if settings.loss == "tiers" else SampleLoss(movies, crop, settings))
    if networks.center is not None:
        fit("Center model", networks.center, TieredLoss(movies, crop, settings, settings.center_tiers))

    plain = replace(infer, association_views=1)
    plain = replace(plain, detection_views=1) if settings.loss == "tiers" else plain  # That loss draws no line.
    matched = [
        MatchedPeaks(annotated, detect([networks.unet], annotated.grid, plain, around=annotated.truth))
        for annotated in movies
    ]
    if not any((video.known_parent >= 0).any() for video in matched):
        raise InputError(
            "The trained detector finds none of the annotated cells. Raise train.epochs, or lower infer.floor."
        )
    if settings.loss == "unlabelled":
        matched = _calibrated(networks.unet, matched, infer)
    links = LinkLoss(matched, networks.settings.neighbours, settings.hidden_parents)
    fit("link scorer", networks.linker, links, settings.link_steps)
    if networks.divider is not None:
        divisions = DivisionLoss(matched, np.random.default_rng(seed))
        if all(map(len, divisions.classes)):
            fit("division scorer", networks.divider, divisions, settings.division_steps)
        else:
            warn("The training truth has no division, so divisions will be judged by their geometry alone.")
            networks.divider, networks.settings = None, replace(networks.settings, division_width=0)
    return pd.DataFrame(history, columns=["network", "step", "loss"])
