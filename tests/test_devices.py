"""Both tasks on a pretended GPU.

Meta and fake tensors hold no values, so they cannot pass a mask or a peak finder. These are real tensors that only claim to be on `cuda:0`, and are
refused what a GPU's are: to meet a processor's tensor, and to become an array. Autocast is the processor's, in the type that the GPU would use.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from weakref import WeakSet

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModel

from cellmri.base import workers
from cellmri.cells.movies import WHOLE, Movie
from cellmri.cells.nets.settings import NetworkSettings, TrainSettings
from cellmri.cells.nets.training import Networks, capture_movie, train_networks
from cellmri.cells.simulate import Simulation, simulate_video
from cellmri.knee.cohorts import fitted_recipe, gather_cohort, split_cohort
from cellmri.knee.fitting import fit_model
from cellmri.knee.forecast import forecast_run
from cellmri.knee.model.network import Predictor
from cellmri.knee.phantom import write_phantom
from cellmri.knee.recipes import knee_recipe

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "is_shared", "backward"}


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cuda", "cpu")))


class PretendedGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.held = WeakSet()

    def holds(self, tensor):
        return tensor.untyped_storage() in self.held

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        tensors = [one for one in tree_leaves((arguments, options)) if isinstance(one, Tensor)]
        there = any(map(self.holds, tensors))
        if name == "_parse_to":
            return function(*arguments, **options)
        if there and name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        if there and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become an array.")
        if name in ("to", "cpu"):
            return self.moved(*arguments, **options) if name == "to" else self.moved(*arguments, CPU)
        if name in ("__getitem__", "__setitem__") and self.holds(arguments[0]):  # The indices may be anywhere.
            tensors = [one for one in arguments[2:] if isinstance(one, Tensor)]
        if is_device(options.get("device")) and torch.device(options["device"]).type != "meta":
            there, tensors, options["device"] = torch.device(options["device"]).type == "cuda", [], CPU
        if there and name not in MAY_MIX and any(one.ndim and one.numel() and not self.holds(one) for one in tensors):
            raise RuntimeError(f"{name} was given tensors on two devices.")
        result = function(*arguments, **options)
        if there and name != "copy_":
            result = result.clone() if name == "as_tensor" else result
            self.held.update(one.untyped_storage() for one in tree_leaves(result) if isinstance(one, Tensor))
        return result

    def moved(self, tensor, *arguments, **options):
        device, dtype, *_ = torch._C._nn._parse_to(*arguments, **{k: v for k, v in options.items() if k != "copy"})
        like = arguments[0] if arguments and isinstance(arguments[0], Tensor) else None
        there = self.holds(like) if like is not None else device.type == "cuda" if device else self.holds(tensor)
        layout = options.get("memory_format", torch.preserve_format)
        result = tensor.to(dtype or tensor.dtype, copy=there != self.holds(tensor), memory_format=layout)
        if there:
            self.held.add(result.untyped_storage())
        return result


@pytest.fixture
def gpu(monkeypatch, request):
    """An A100, or with the parameter `float16` a T4."""
    mode, capability = PretendedGPU(), (7, 5) if getattr(request, "param", "") == "float16" else (8, 0)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_name": "pretended",
        "mem_get_info": (16e9, 16e9),
        "synchronize": None,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    autocast, enabled = torch.autocast, torch.is_autocast_enabled
    monkeypatch.setattr(torch, "autocast", lambda device_type, *given, **named: autocast("cpu", *given, **named))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: enabled("cpu"))
    monkeypatch.setattr(workers, "ThreadPoolExecutor", partial(ThreadPoolExecutor, initializer=mode.__enter__))
    monkeypatch.delenv("CELLMRI_HALF", raising=False)
    with mode:
        yield


def test_the_pretence_refuses_what_a_gpu_does(gpu):
    there, here = torch.ones(2, device="cuda"), torch.ones(2)
    assert (there * 2 + torch.tensor(1.0)).is_cuda and not there.cpu().is_cuda and here.to(there).device == GPU
    for mistake in (lambda: there + here, lambda: torch.cat([here, there]), lambda: here[there > 0], there.numpy):
        with pytest.raises((RuntimeError, TypeError), match=r"two devices|an array"):
            mistake()


@pytest.mark.parametrize("gpu", ["float16"], indirect=True)
def test_cell_networks_train_resume_and_predict(gpu, tmp_path):
    drawn, truth = simulate_video(Simulation(shape=(12, 8, 48, 48), annotated=1), np.random.default_rng(0))
    movie = Movie.from_array(np.stack([drawn.read(t, WHOLE) for t in range(len(drawn))]), drawn.voxel_um)
    size = NetworkSettings(step_um=(1.6,) * 3, widths=(4, 8), features=4, link_width=16, link_blocks=1)
    for epochs in (1, 2):
        plan = TrainSettings(epochs=epochs, steps=2, batch=2, crop=(8, 8, 8), link_steps=2, division_steps=2)
        losses = train_networks(networks := Networks(size, 3), [(movie, truth)], plan, resume=tmp_path)
    assert all(weights.is_cuda for weights in networks.parameters()) and np.isfinite(losses["loss"]).all()
    assert losses["network"].nunique() == 3 and len(capture_movie(networks, movie).detections)


@pytest.fixture(scope="module")
def knees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("knees")
    tiny = AutoConfig.for_model("dinov2", hidden_size=16, num_hidden_layers=2, num_attention_heads=1, image_size=28)
    AutoModel.from_config(tiny).save_pretrained(folder / "encoder")
    (folder / "encoder/preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [1] * 3})
    )
    write_phantom(folder / "data", 6, test_studies=0, experts=0, pixels=32)
    return folder


TRANSFORMER = ["model.encoder=encoder", "views.pixels=28", "views.windows=2"]
EVERY_PART = """views.centre=joint
views.windows=2
views.kinds=whole,patella,medial half,lateral half
boxes.tables=boxes.csv
model.width=8
model.lenses=zoom,locator
model.mixers=norm,role,position,atlas,acquisition,transformer,sharpen
model.pooling=queries
model.routes=roi,gate,anatomy
model.readouts=linear,lesion,grid,compartments
model.volume.cells=4
train.losses=findings,spatial,anatomy,locator,report
train.augment.mirror=true
sites.table=true
sites.acquisition=true""".splitlines()


@pytest.mark.parametrize(
    ("gpu", "name", "keys"),
    [
        ("bfloat16", "knee", [*TRANSFORMER, "train.augment.copies=2", "train.augment.keep=0.5"]),
        ("float16", "knee-pretrained", [*TRANSFORMER, "model.chunk=4", "start.self_supervised_epochs=1"]),
        ("bfloat16", "knee-quick", EVERY_PART),
    ],
    indirect=["gpu"],
)
def test_knee_models_train_resume_and_predict_as_the_processor_does(gpu, name, keys, knees, tmp_path, monkeypatch):
    monkeypatch.chdir(knees)
    for epochs in (1, 2):
        overrides = [f"{name}.{key}" for key in (f"train.epochs={epochs}", *keys)]
        recipe = fitted_recipe(knee_recipe(name, overrides=overrides), "data")
        cohort = gather_cohort("data", recipe)
        fit = fit_model(cohort, recipe, split := split_cohort(cohort, 2), checkpoints=tmp_path)
    assert fit.predictor.network.project.weight.is_cuda and len(fit.history) == 2
    assert forecast_run(cohort, recipe, split, [0], GPU).about["Device"] == "pretended"

    fit.predictor.save(tmp_path / "model")
    model = Predictor.load(tmp_path / "model", GPU).network
    on_gpu, on_cpu = (one.logits(cohort.views, mirror=True) for one in (model, deepcopy(model).cpu()))
    assert 0 < (on_gpu - on_cpu).abs().max(axis=None) < 0.2
