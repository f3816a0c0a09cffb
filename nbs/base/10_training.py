# %% [markdown]
# # Where networks run
#
# Everything works on a CPU, and uses a GPU when there is one. On a GPU, networks run in mixed precision: bfloat16 where the card
# computes it natively, and float16 on older cards such as the T4, where gradients then need scaling to keep them from underflowing.
#
# Some processors compute bfloat16 too (`avx512_bf16` or `amx_bf16` in `/proc/cpuinfo`). There, `CELLMRI_HALF=1` makes prediction
# [faster](../benchmarks/speed_networks.ipynb). Training on a CPU stays in full precision.

# %%
#| default_exp base.training

# %%
#| exporti
import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.workers import progress, variables


# %%
#| exporti
def pick_device(name: str | None = None) -> torch.device:
    """`cpu`, `cuda`, `cuda:1` or a GPU's number; by default the first GPU, or else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
    except RuntimeError:
        raise InputError(f"'{name}' is not a device. Use cpu, cuda or a GPU's number.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU '{name}': torch sees {torch.cuda.device_count()}. Use the device cpu.")
    return device


def visible_gpus() -> list[str]:
    """What `CUDA_VISIBLE_DEVICES` must say to show a child process each of our GPUs. Under SLURM, our first need not be 0."""
    given, count = os.environ.get("CUDA_VISIBLE_DEVICES"), torch.cuda.device_count()
    return given.split(",")[:count] if given else [str(number) for number in range(count)]


def _half(device: torch.device) -> torch.dtype:
    old_card = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    return torch.float16 if old_card else torch.bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context for the forward pass: half precision on a GPU, and on a CPU full unless the user asks."""
    asked = variables().get("CELLMRI_HALF") == "1" and torch.is_inference_mode_enabled()
    return torch.autocast(device.type, dtype=_half(device), enabled=device.type == "cuda" or asked)


def gradient_scaler(device: torch.device) -> torch.GradScaler:
    """A scaler that does nothing unless the device computes in float16."""
    return torch.GradScaler(device.type, enabled=_half(device) == torch.float16)


# %%
cpu = pick_device("cpu")
with mixed_precision(cpu):
    assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
assert not gradient_scaler(cpu).is_enabled()

# %% [markdown]
# ## Training that can be interrupted
#
# All four networks are trained by this one loop. It has three properties that out-of-fold work depends on.
#
# 1. The randomness of step $n$ comes from the seed and $n$ alone. With the weights and the optimiser's moments saved after each epoch,
#    an interrupted training goes on exactly as it would have.
# 2. The learning rate does not depend on the number of epochs. We keep a moving average of the weights in place of a decaying rate, so epoch 100
#    is the same model whether training stops there or goes on to 200.
# 3. A loss that is not finite stops the training, before it reaches the weights.

# %%
#| exporti


Network = TypeVar("Network", bound=nn.Module)


# %%
#| exporti
def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    with atomic(path) as draft:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        save_file(plain, draft, metadata={"version": "1"})


def _part(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Schedule:
    """What is being trained (for messages), its seed, the steps in an epoch, and AdamW's settings."""

    name: str
    seed: tuple[int, ...]
    steps: int
    learning_rate: float
    weight_decay: float = 0.01


# %%
#| exporti
class Trainer(Generic[Network]):
    """Trains a copy of `average`, and keeps `average` at the moving average of that copy's weights."""

    def __init__(
        self, average: Network, loss: Callable[[Network, np.random.Generator], Tensor], schedule: Schedule
    ) -> None:
        self.average, self.loss, self.schedule = average.eval(), loss, schedule
        self.network, self.device = deepcopy(average).train(), next(average.parameters()).device
        self.optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=schedule.weight_decay, fused=True)
        self.scaler = gradient_scaler(self.device)
        self.losses: list[float] = []

    def _step(self, step: int) -> float:
        with mixed_precision(self.device):
            loss = self.loss(self.network, np.random.default_rng([*self.schedule.seed, step]))
        if not torch.isfinite(loss):
            raise InputError(
                f"The loss of the {self.schedule.name} became {loss.item()} at step {step + 1}. "
                "Lower train.learning_rate, and check the movies for extreme pixel values."
            )
        self.optimiser.param_groups[0]["lr"] = self.schedule.learning_rate * min(1, (step + 1) / 20)
        self.optimiser.zero_grad()
        torch.autograd.backward(self.scaler.scale(loss))
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        for mean, now in zip(self.average.state_dict().values(), self.network.state_dict().values(), strict=True):
            if mean.is_floating_point():
                mean.lerp_(now, 10 / (step + 10))  # Mostly the last tenth of the steps so far.
        return loss.item()

    def _state(self) -> dict[str, Tensor]:
        state = self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.")
        for index, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"optimiser.{index}.{name}": moment for name, moment in moments.items()}
        return state | {"losses": torch.tensor(self.losses, dtype=torch.float64)}

    def _restore(self, path: Path) -> None:
        try:
            state = load_file(path)
            self.network.load_state_dict(_part(state, "network."))
            self.average.load_state_dict(_part(state, "average."))
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it, and that training starts again.") from None
        moments = {}
        for index, weights in enumerate(self.network.parameters()):
            if stored := _part(state, f"optimiser.{index}."):
                # Laid out in memory like the weights, as fused steps need.
                moments[index] = {k: torch.empty_like(weights).copy_(v) if v.ndim else v for k, v in stored.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.losses = state["losses"].tolist()

    def train(self, epochs: int, resume: Path | None = None) -> list[float]:
        """Go on until `epochs` are done, from and to the file `resume`. Returns each epoch's mean loss."""
        if resume is not None and resume.exists():
            self._restore(resume)
        for epoch in progress(range(len(self.losses), epochs), f"Training the {self.schedule.name}"):
            steps = range(epoch * self.schedule.steps, (epoch + 1) * self.schedule.steps)
            self.losses.append(float(np.mean([self._step(step) for step in steps])))
            if resume is not None:
                save_tensors(self._state(), resume)
        return list(self.losses)


# %% [markdown]
# A line is fitted in one go, and again in two sittings. The weights agree to the last bit.

# %%
from tempfile import TemporaryDirectory


def line_loss(network, rng):
    x = torch.from_numpy(rng.normal(size=(16, 1))).float()
    return (network(x) - 3 * x).square().mean()


scratch, schedule = TemporaryDirectory(), Schedule("line", (0,), steps=30, learning_rate=0.1)
straight = nn.Linear(1, 1)
halfway, resumed = deepcopy(straight), deepcopy(straight)
losses = Trainer(straight, line_loss, schedule).train(4)
Trainer(halfway, line_loss, schedule).train(1, Path(scratch.name) / "line.safetensors")
Trainer(resumed, line_loss, schedule).train(4, Path(scratch.name) / "line.safetensors")
assert torch.equal(straight.weight, resumed.weight) and abs(straight.weight.item() - 3) < 0.1
