# %% [markdown]
# # A knee model as one ONNX file
#
# A hospital's own runtime, or TensorRT, wants a model that needs neither Python nor cellmri. ONNX is the format that they share. The file holds the whole
# network, from one study's windows to its probabilities. It does not hold the [preprocessing](../knee/02_preprocess/00_windows.ipynb), which reads headers
# and has no place in a graph; the [guide](../guides/inside_a_hospital.ipynb) states what the inputs must be.

# %%
#| default_exp app.knee_onnx

# %%
#| exporti
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter
from torch import Tensor, nn

from cellmri.base.errors import InputError, missing_extra
from cellmri.base.files import atomic, writing
from cellmri.base.workers import variable
from cellmri.knee.model.encoders import SplitEncoder
from cellmri.knee.model.features import frozen_hash
from cellmri.knee.model.network import KneeModel, ModelConfig
from cellmri.knee.model.tokens import Batch
from cellmri.knee.prediction import wanted_studies
from cellmri.knee.preprocess.cache import StoredViews
from cellmri.knee.preprocess.views import ACQUISITION, Views, ViewSettings
from cellmri.knee.runs import KneeRun

Inputs = dict[str, NDArray[Any]]

# %% [markdown]
# ## One study at a time
#
# The graph takes one study with any number of windows, so it has no padding and no shape that depends on a value. As in `knee predict`, fold models stand in
# for a missing final one: their logits are averaged, and the frozen blocks that they share are stored and computed once.


# %%
#| exporti
class _OneStudy(nn.Module):
    def __init__(self, models: Sequence[KneeModel]) -> None:
        super().__init__()
        hashes = {isinstance(one.encoder, SplitEncoder) and frozen_hash(one.encoder) for one in models}
        self.models, self.shared = nn.ModuleList(models), len(hashes) == 1

    def forward(self, pixels: Tensor, role: Tensor, frames_mm: Tensor, acquisition: Tensor) -> Tensor:
        about = torch.ones_like(role, dtype=torch.bool)[None], role[None], frames_mm[None], acquisition[None]
        greys, features, logits = pixels.float() / 255, torch.empty(0), list[Tensor]()
        for model in self.models:
            if isinstance(model.encoder, SplitEncoder) and not (logits and self.shared):
                features = model.encoder.frozen_features(greys)
            logits.append(model(Batch(("",), greys, *about, features=features)).logits[0])
        return torch.stack(logits).mean(dim=0).sigmoid()


def _inputs(views: Views) -> Inputs:
    frames = views.knee_frames_mm.astype(np.float32)
    return {"pixels": views.pixels, "role": views.role, "frames_mm": frames, "acquisition": views.acquisition}


def _noise(settings: ViewSettings, windows: int) -> Inputs:
    """An invented study, so that no patient's is traced."""
    rng, size = np.random.default_rng(windows), (windows, settings.channel_count, settings.pixels, settings.pixels)
    facts = rng.choice(np.array([0, 1, np.nan], np.float32), (windows, len(ACQUISITION)))
    facts[:, ACQUISITION.index("thickness_mm")] = 4  # It is measured, and so always known.
    return {
        "pixels": rng.integers(256, size=size, dtype=np.uint8),
        "role": rng.integers(len(settings.tags), size=windows),
        "frames_mm": rng.normal(0, 30, (windows, 3, 3)).astype(np.float32),
        "acquisition": facts,
    }


def _tensors(inputs: Inputs) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, inputs.values()))


# %% [markdown]
# ## The file
#
# torch notes beside every node the source file that it came from, and a path can name a user. So all such notes are removed, and the file says only what its
# outputs mean and how its inputs are made. Before it gets its name, ONNX Runtime must agree with torch on a study of another size than the traced one.


# %%
#| exporti
def _traced(study: _OneStudy, plan: ModelConfig) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    inputs, chatter = _noise(plan.views, 5), logging.getLogger("torch.onnx")
    level, windows = chatter.level, torch.export.Dim("window", min=1)
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                study,
                _tensors(inputs),
                dynamo=True,
                dynamic_shapes=[{0: windows}] * len(inputs),
                input_names=list(inputs),
                output_names=["probability"],
                opset_version=18,
                verbose=False,
            )
    finally:
        chatter.setLevel(level)
    assert program is not None
    model = ClearMetadataAndDocStringPass()(program.model).model
    about = {"findings": plan.findings, "roles": plan.views.tags, "views": asdict(plan.views)}
    model.metadata_props.clear()
    model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    model.doc_string = "A cellmri knee model. For research, not for patient care."
    return program


def _session(file: str | Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(str(file), providers=["CPUExecutionProvider"])


def _agrees(file: Path, study: _OneStudy, inputs: Inputs) -> bool:
    session = _session(file)
    if any(isinstance(one.shape[0], int) for one in session.get_inputs()):  # torch gave up on other numbers of windows.
        return False
    return np.allclose(session.run(None, inputs)[0], study(*_tensors(inputs)), rtol=0, atol=1e-3)


def _require_extra() -> None:
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))):
        raise missing_extra("ONNX", "onnx")


# %%
#| export
def export_onnx(run: str | Path, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a run's final model (or else the mean of its fold models) as one ONNX file, in float32. It names no case."""
    _require_extra()
    source = KneeRun(run)
    with writing(out, inputs=[run], overwrite=overwrite), variable("CELLMRI_HALF", "0"), torch.no_grad():
        folds: list[int | None] = [None] if source.has_model(None) else [*source.folds]
        models = [source.predictor(fold).network for fold in folds]
        plan = models[0].plan
        if plan.model.lenses:
            raise InputError(
                f"{run}: the cropper `{plan.model.lenses[0]}` chooses windows by what it sees, which one graph cannot do. "
                "Export a folder, or train without model.lenses."
            )
        for model in models:
            model.chunk = None
        study, other = _OneStudy(models).eval(), _noise(plan.views, 3)
        with atomic(out) as draft:
            try:
                _traced(study, plan).save(draft, external_data=False)
            except torch.onnx.OnnxExporterError as error:
                cause = str(error.__cause__ or error).strip().splitlines()[0]
                raise InputError(f"{run}: torch cannot put this model into ONNX ({cause}). Export a folder.") from None
            if not _agrees(draft, study, other):
                raise InputError(
                    f"{run}: as ONNX this model would not give the same answers for every study, so nothing was written. Export a folder."
                )
    return Path(out)


# %% [markdown]
# ## Its inputs
#
# The file carries its own view settings, so it is all that is needed to cut a folder's studies as the model expects them. Whoever writes that preprocessing
# again, in their own runtime, has these arrays to test it against.


# %%
#| export
def onnx_inputs(
    folder: str | Path, model: str | Path, *, sides: Mapping[str, str] | None = None
) -> Iterator[tuple[str, Inputs]]:
    """Each study's id, and the arrays that the ONNX file `model` takes for it."""
    _require_extra()
    try:
        stated = _session(model).get_modelmeta().custom_metadata_map["views"]
    except Exception:  # ONNX Runtime's errors have no narrower base.
        raise InputError(f"{model} is no ONNX file of cellmri's. Write one with `cellmri knee export`.") from None
    found, _ = wanted_studies(Path(folder), None, TypeAdapter(ViewSettings).validate_json(stated), sides)
    if failed := "".join(f"\n  {study}: {one.complaint}" for study, one in found.items() if one.problem):
        raise InputError(f"{folder}: some studies cannot be read. Mend them, or move them away.{failed}")
    views = StoredViews({study: one.digest for study, one in found.items()})
    return ((study, _inputs(views[study])) for study in views)


# %% [markdown]
# The inputs for the **real** knee, and what an untrained model makes of them in the form that is exported. A test runs the file itself, and holds its output
# equal to `knee predict`'s.

# %%
import pandas as pd

from cellmri.knee.dicom import read_studies
from cellmri.knee.model.network import ModelSettings
from cellmri.knee.phantom import example_knee
from cellmri.knee.preprocess.views import study_views

plan = ModelConfig(("ACL",), ViewSettings(pixels=64), ModelSettings(encoder="small", width=16), prevalence=(0.2,))
[knee] = read_studies(example_knee()).studies
network, views = KneeModel(plan).eval(), study_views(knee, plan.views)
probability = _OneStudy([network])(*_tensors(_inputs(views)))
assert torch.allclose(probability, network.read({"real": views}).logits[0].sigmoid())
pd.DataFrame({name: {"type": array.dtype, "shape": array.shape} for name, array in _inputs(views).items()}).T
