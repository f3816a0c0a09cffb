# %% [markdown]
# # Training networks
#
# Both tasks train networks, and need the same two things: a device with its precision, and a training that can stop anywhere.
#
# ## Devices
#
# Everything works on a CPU, and uses a GPU when there is one. On a GPU, networks run in mixed precision: bfloat16 where the card
# computes it natively, and float16 on older cards such as the T4, where gradients then need scaling to keep them from underflowing.
# `CELLMRI_HALF=float16` makes any card compute as a T4 does. [`make gpu`](../benchmarks/gpu.ipynb) checks both.
#
# Some processors compute bfloat16 too (`avx512_bf16` in `/proc/cpuinfo`). There, a network that is `proved` [to bear it](../benchmarks/speed_knee.ipynb)
# uses it unless `CELLMRI_HALF=0`, and with `CELLMRI_HALF=1` every prediction does. Weights that learn on a CPU stay in full precision.

# %%
#| default_exp base.training

# %%
#| exporti
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save_file
from torch import Tensor, nn

from cellmri.base.errors import InputError
from cellmri.base.files import atomic
from cellmri.base.workers import Result, Task, map_tasks, one_blas_thread, progress, variables

Network = TypeVar("Network", bound=nn.Module)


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
    if device.type != "cuda":
        return torch.bfloat16
    old_card = torch.cuda.get_device_capability(device) < (8, 0)
    return torch.float16 if old_card or variables().get("CELLMRI_HALF") == "float16" else torch.bfloat16


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context for the forward pass: half precision on a GPU, and on a CPU full unless the user asks."""
    asked = torch.is_inference_mode_enabled() and variables().get("CELLMRI_HALF") == "1"
    return torch.autocast(device.type, dtype=_half(device), enabled=device.type == "cuda" or asked)


def frozen_precision(device: torch.device, proved: bool) -> torch.dtype:
    """What weights that never learn compute in, during training and prediction alike."""
    asked = variables().get("CELLMRI_HALF")
    by_default = proved and asked != "0" and torch.cpu._is_avx512_bf16_supported()
    return _half(device) if device.type == "cuda" or asked == "1" or by_default else torch.float32


def gradient_scaler(device: torch.device) -> torch.GradScaler:
    """A scaler that does nothing unless the device computes in float16."""
    return torch.GradScaler(device.type, enabled=_half(device) == torch.float16)


# %%
cpu = pick_device("cpu")
with mixed_precision(cpu):
    assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
assert not gradient_scaler(cpu).is_enabled()

# %% [markdown]
# Cores that share one product of matrices wait for each other after every layer, and badly so on a busy machine. Where work comes in independent pieces, each
# core takes a piece of its own.


# %%
#| exporti
@contextmanager
def torch_threads(count: int) -> Iterator[int]:
    """Compute on this many threads, for the length of a block. Yields how many there were."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield before
    finally:
        torch.set_num_threads(before)


def on_each_core(
    work: Callable[[Task], Result], tasks: Sequence[Task], label: str | None, device: torch.device, spread: bool = False
) -> list[Result]:
    """`spread` is for large tasks: at most eight are in memory at once, and they share out the spare cores, which may change the last digits."""
    if device.type != "cpu":
        return map_tasks(work, tasks, label, workers=1)
    threads = torch.get_num_threads()
    each = max(threads // max(1, len(tasks)), -(-threads // 8)) if spread else 1
    with torch_threads(each):
        return map_tasks(work, tasks, label, threads // each)


# %% [markdown]
# ## A state that can be saved
#
# Everything that training has changed goes into one safetensors file: the modules' weights, the optimiser's moments, the gradient scale and
# the history. If each epoch also seeds its own random numbers, a training that is killed and resumed ends with the very weights of one that was not.
#
# Two details matter on the way back in. The file is read and not mapped, since Windows cannot replace a mapped file. And each moment is laid
# out in memory like its weights, because fused AdamW walks through both in step without looking at their strides.


# %%
#| exporti
def save_tensors(tensors: Mapping[str, Tensor], path: Path, **notes: str) -> None:
    with atomic(path, internal=True) as draft:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        save_file(plain, draft, metadata={"version": "1", **notes})


def load_tensors(path: Path) -> dict[str, Tensor]:
    return load(path.read_bytes())


def _read_state(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Version 1 called the knee optimiser `adam`, and kept a cell network's history as a tensor."""
    with safe_open(path, "pt") as stored:
        notes = {"scaler": "{}", **stored.metadata()}
    tensors = {re.sub(r"^adam\.", "optimiser.", name): tensor for name, tensor in load_tensors(path).items()}
    if "losses" in tensors:
        notes["history"] = json.dumps([{"loss": loss} for loss in tensors.pop("losses").tolist()])
    return tensors, notes


# %%
#| exporti
class TrainingState:
    """Named modules, AdamW over `groups` of their weights, and a row of `history` for each finished epoch."""

    def __init__(self, modules: nn.ModuleDict, groups: Iterable[Iterable[Tensor]], weight_decay: float) -> None:
        listed = [list(group) for group in groups]
        self.modules, self.weights = modules, [weights for group in listed for weights in group]
        self.optimiser = torch.optim.AdamW(
            [{"params": group} for group in listed], weight_decay=weight_decay, fused=True
        )
        self.scaler = gradient_scaler(self.weights[0].device)
        self.history: list[dict[str, float]] = []

    def step(self, loss: Tensor, rates: Sequence[float]) -> None:
        """One update, at a learning rate for each group, with the gradient's norm clipped to 1."""
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate
        self.optimiser.zero_grad()
        torch.autograd.backward(self.scaler.scale(loss))
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def _frozen(self) -> dict[str, Tensor]:
        """These weights are the same whenever training starts, and need no saving."""
        named = self.modules.named_parameters(remove_duplicate=False)
        return {name: weights for name, weights in named if not weights.requires_grad}

    def save(self, path: Path) -> None:
        moments = self.optimiser.state_dict()["state"]
        tensors = {f"optimiser.{at}.{name}": moment for at in moments for name, moment in moments[at].items()}
        notes = {"history": json.dumps(self.history), "scaler": json.dumps(self.scaler.state_dict())}
        frozen = self._frozen()
        tensors |= {name: value for name, value in self.modules.state_dict().items() if name not in frozen}
        save_tensors(tensors, path, version="2", **notes)

    def resume(self, path: Path | None) -> None:
        """Take up the state in a file, if there is one."""
        if path is None or not path.exists():
            return
        moments: dict[int, dict[str, Tensor]] = {}
        try:
            tensors, notes = _read_state(path)
            for key in [key for key in tensors if key.startswith("optimiser.")]:
                (_, at, name), moment = key.split("."), tensors.pop(key)
                laid_out = torch.empty_like(self.weights[int(at)]).copy_(moment) if moment.ndim else moment
                moments.setdefault(int(at), {})[name] = laid_out
            self.modules.load_state_dict(self._frozen() | tensors)
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it, and that training starts again.") from None
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.scaler.load_state_dict(json.loads(notes["scaler"]) or self.scaler.state_dict())
        self.history = json.loads(notes["history"])


# %% [markdown]
# The weights of the last step are noisy, so what is kept is a moving average, $\bar\theta \leftarrow \bar\theta + s\,(\theta - \bar\theta)$.
# Batch-norm statistics are averaged along with the weights.


# %%
#| exporti
def twin(network: Network) -> Network:
    """A copy that shares the weights that never learn."""
    return deepcopy(network, {id(weights): weights for weights in network.parameters() if not weights.requires_grad})


def follower(average: nn.Module, current: nn.Module) -> Callable[[float], None]:
    """A function that moves `average` a share of the way. It walks the modules once, which in a large frozen one takes as long as a step."""
    learning = [
        (old, new) for old, new in zip(average.parameters(), current.parameters(), strict=True) if new.requires_grad
    ]
    pairs = [*learning, *zip(average.buffers(), current.buffers(), strict=True)]

    @torch.no_grad()
    def follow(share: float) -> None:
        for old, new in pairs:
            old.lerp_(new, share) if old.is_floating_point() else old.copy_(new)

    return follow


def move_toward(average: nn.Module, current: nn.Module, share: float) -> None:
    follower(average, current)(share)


# %% [markdown]
# ## A loop for any loss
#
# The cell networks are all trained by this loop; [knee models](../knee/17_train/03_loop.ipynb) have one over studies, on the same state.
#
# 1. The randomness of step $n$ comes from the seed and $n$ alone.
# 2. The learning rate does not depend on the number of epochs. The moving average stands in for a decaying rate, so epoch 100
#    is the same model whether training stops there or goes on to 200.
# 3. A loss that is not finite stops the training, before it reaches the weights.


# %%
#| exporti
@dataclass(frozen=True)
class Schedule:
    """What is being trained (for messages), its seed, the steps in an epoch, and AdamW's settings."""

    name: str
    seed: tuple[int, ...]
    steps: int
    learning_rate: float
    weight_decay: float = 0.01


class Trainer(Generic[Network]):
    """Trains a copy of `average`, and keeps `average` at the moving average of that copy's weights."""

    def __init__(
        self, average: Network, loss: Callable[[Network, np.random.Generator], Tensor], schedule: Schedule
    ) -> None:
        self.average, self.loss, self.schedule = average.eval(), loss, schedule
        self.network, self.device = deepcopy(average).train(), next(average.parameters()).device
        modules = nn.ModuleDict({"network": self.network, "average": average})
        self.state = TrainingState(modules, [self.network.parameters()], schedule.weight_decay)

    def _step(self, step: int) -> float:
        with mixed_precision(self.device):
            loss = self.loss(self.network, np.random.default_rng([*self.schedule.seed, step]))
        if not torch.isfinite(loss):
            raise InputError(
                f"The loss of the {self.schedule.name} became {loss.item()} at step {step + 1}. "
                "Lower train.learning_rate, and check the movies for extreme pixel values."
            )
        self.state.step(loss, [self.schedule.learning_rate * min(1, (step + 1) / 20)])
        move_toward(self.average, self.network, 10 / (step + 10))  # Mostly the last tenth of the steps so far.
        return loss.item()

    def train(self, epochs: int, resume: Path | None = None) -> list[float]:
        """Go on until `epochs` are done, from and to the file `resume`. Returns each epoch's mean loss."""
        self.state.resume(resume)
        for epoch in progress(range(len(self.state.history), epochs), f"Training the {self.schedule.name}"):
            steps = range(epoch * self.schedule.steps, (epoch + 1) * self.schedule.steps)
            with one_blas_thread():  # NumPy's idle threads would spin on the cores that torch needs.
                self.state.history.append({"loss": float(np.mean([self._step(step) for step in steps]))})
            if resume is not None:
                self.state.save(resume)
        return [row["loss"] for row in self.state.history]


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

# %%
from cellmri.base.figures import figure

with figure(size=(4.5, 2.5)) as (drawn, axes):
    axes.semilogy(range(1, 5), losses, marker="o")
    axes.set(xlabel="epoch", ylabel="mean squared error", xticks=range(1, 5))
drawn
