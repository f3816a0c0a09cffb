# %% [markdown]
# # Learning to track: the plan and its settings
#
# A few annotated tracks can teach four small networks:
#
# | Network | Looks at | Says |
# |---|---|---|
# | U-Net | one frame, or two | where the centres of cells are, and what each looks like |
# | link scorer | the cells of two frames, with those looks | which cell each one came from, if any |
# | division scorer | the image around a mother and two daughters | whether that is a division |
# | Center model | one frame | whether there is a cell where a repair would put one |
#
# Their [output](01_outputs.ipynb) on a movie is stored. Everything after that, from choosing links to repairs, works on it alone and takes seconds.
#
# The settings live apart from the networks, so that reading a recipe does not import torch. The defaults are sized for two cores.

# %%
#| default_exp cells.nets.settings

# %%
#| exporti
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cellmri.base.errors import InputError
from cellmri.base.files import read_record, sha256
from cellmri.base.settings import Chance, Count, Positive, Size, Weight


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """`step_um` is the voxel (z, y, x) that the networks work on; None makes it about a quarter of an annotated cell.

    A `division_width` of 0, or no `center_widths`, leaves that network out. A `temporal` U-Net looks at two frames at once.
    It is shown `border` voxels beyond each side of a plane, and a peak out there is a cell outside the movie.
    """

    step_um: tuple[Positive, Positive, Positive] | None = None
    widths: tuple[Size, ...] = (8, 32, 48)
    features: Size = 8
    temporal: bool = False
    border: Count = 2
    link_width: Size = 32
    link_heads: Size = 4
    link_blocks: Size = 2
    neighbours: Size = 5
    division_width: Count = 32
    center_widths: tuple[Size, ...] = ()

    def __post_init__(self) -> None:
        if not self.widths or self.link_width % self.link_heads:
            raise InputError("network.widths needs a value, and network.link_heads must divide network.link_width.")


@dataclass(frozen=True, kw_only=True)
class Tiers:
    """Loss weights for the voxels of annotated centres, of sure background, and of which nothing is known."""

    centre: Positive = 12.0
    background: Weight = 1.0
    unknown: Weight = 0.05


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """An epoch is `steps` batches of crops, and 0 epochs means no networks.

    None is 375 steps in 3D, and 125 in 2D, where a longer training learns the annotated cells by heart.
    With `choose_from`, the epoch is instead the best of those on an inner split of the training groups.
    The detector's `loss` is the positive-unlabelled one, with its `kappa`, or the one with `tiers`.
    """

    epochs: Count = 8
    choose_from: tuple[Size, ...] = ()
    steps: Size | None = None
    batch: Size = 4
    crop: tuple[Size, Size, Size] = (16, 24, 24)
    learning_rate: Positive = 6e-3
    loss: Literal["unlabelled", "tiers"] = "unlabelled"
    kappa: Annotated[float, Field(gt=0, le=1)] = 0.4
    link_steps: Size = 400
    division_steps: Size = 400
    hidden_parents: Annotated[float, Field(ge=0, lt=1)] = 0.1
    tiers: Tiers = Tiers(unknown=0.005)
    center_tiers: Tiers = Tiers()
    cache_mb: Size = 2000
    check_truth: bool = True  # That the annotated places stand out from their surroundings.

    def steps_for(self, ndim: int) -> int:
        return self.steps or (375 if ndim == 3 else 125)


# %% [markdown]
# Inference has settings of its own, because they can change without training again.


# %%
#| exporti
@dataclass(frozen=True, kw_only=True)
class InferSettings:
    """Peaks above `floor` are stored, and those above `threshold` are tracked, so a replay can try any in between.

    `peak_um` is the width of the window in which a peak is the highest; None is three voxels.
    Centre maps are averaged over `detection_views`; None is all eight in 2D, where they are cheap, and one in 3D.
    `tile_voxels` bounds the memory used for one frame, and does not change the result.
    """

    floor: Chance = 0.2
    threshold: Chance = 0.35
    peak_um: Positive | None = None
    detection_views: Annotated[int, Field(ge=1, le=8)] | None = None
    association_views: Annotated[int, Field(ge=1, le=8)] = 1
    tile_voxels: Size = 1_000_000

    def __post_init__(self) -> None:
        if self.threshold < self.floor:
            raise InputError(f"infer.threshold is below infer.floor, {self.floor}, and no lower peak is stored.")


# %% [markdown]
# A stored run states every setting that its release had. These are the first release's defaults, which also stand for the settings that it lacked.

# %%
#| exporti
FIRST_NETWORK = NetworkSettings(widths=(8, 16, 32), features=16, temporal=True, border=0)
FIRST_TRAIN = TrainSettings(steps=50, batch=6, crop=(12, 20, 20), learning_rate=4e-3, loss="tiers")
FIRST_INFER = InferSettings(threshold=0.2, detection_views=1)

# %% [markdown]
# ## Checkpoints
#
# Each epoch that is kept has a folder of its own, so a later one can never take the place of the one that a result was reported from.
#
# ```
# fold_0/ep_0008/weights.safetensors
#                manifest.json        the networks' shape, the epoch, the provenance, and the SHA-256 of the weights
#                captures/            what these weights said about the fold's held-out videos
# ```
#
# Checking a checkpoint needs no torch, so neither does a replay.

# %%
#| exporti


WEIGHTS = "weights.safetensors"


# %%
#| exporti
def epoch_folder(parent: Path, epoch: int) -> Path:
    return parent / f"ep_{epoch:04d}"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a checkpoint whose weights are the very ones that it describes."""
    manifest, weights = read_record(folder / "manifest.json", "checkpoint"), folder / WEIGHTS
    if not weights.is_file() or sha256(weights) != manifest.get("sha256"):
        raise InputError(
            f"{weights} is missing or damaged: its SHA-256 is not the manifest's. Restore it, or train again."
        )
    return manifest


# %%
from tempfile import TemporaryDirectory

from cellmri.base.files import write_record, write_text

scratch = TemporaryDirectory()
folder = epoch_folder(Path(scratch.name), 8)
write_text(folder / WEIGHTS, "all of the weights")
write_record(folder / "manifest.json", "checkpoint", {"epoch": 8, "sha256": sha256(folder / WEIGHTS)})
assert read_manifest(folder)["epoch"] == 8
read_manifest(folder)
