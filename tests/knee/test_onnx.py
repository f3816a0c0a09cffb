"""A knee model as ONNX. Its encoder here is a tiny DINOv2, cut as the default's is."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from transformers import AutoConfig, AutoModel

from cellmri.app.cli import main
from cellmri.app.knee_onnx import export_onnx, onnx_inputs
from cellmri.base.errors import InputError
from cellmri.base.runs import claim_run
from cellmri.base.settings import settings_text
from cellmri.base.tables import write_table
from cellmri.knee.cohorts import fitted_recipe, gather_cohort, save_cohort, split_cohort
from cellmri.knee.phantom import write_phantom
from cellmri.knee.prediction import predict_studies
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.runs import KneeRun


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("knees") / "data", 6, test_studies=3, experts=0, pixels=32)


def trained(data, folder, name, keys, folds):
    recipe = fitted_recipe(knee_recipe(name, overrides=[f"{name}.{key}" for key in ("train.epochs=2", *keys)]), data)
    cohort = gather_cohort(data, recipe)
    with claim_run(folder, "knee", name, settings_text(recipe, "knee", name), data, {"unit": "patient"}):
        save_cohort(cohort, folder / "cohort")
        write_table(split_cohort(cohort, 2), folder / "folds.csv")
        for fold in folds:
            KneeRun(folder).fit(fold)
    return folder


def test_the_file_gives_the_probabilities_of_predict_and_names_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_HALF", "0")
    torch.manual_seed(0)
    tiny = AutoConfig.for_model("dinov2", hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    AutoModel.from_config(tiny).save_pretrained(encoder := tmp_path / "encoder")
    (encoder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.2] * 3}))
    keys = [f"model.encoder={encoder}", "views.pixels=56", "model.grid=2", "train.rate=0.02"]
    run, file = trained(data, tmp_path / "run", "knee", keys, [0, 1]), tmp_path / "knee.onnx"

    said = CliRunner().invoke(main, ["knee", "export", str(run), "--out", str(file)])
    assert said.exit_code == 0, said.output
    session, expected = onnxruntime.InferenceSession(file), predict_studies(data, run).predictions.values
    studies = dict(onnx_inputs(data, file))
    assert json.loads(session.get_modelmeta().custom_metadata_map["findings"]) == list(expected)
    assert list(studies) == list(expected.index) and np.ptp(expected, axis=0).max() > 0.01
    assert np.allclose([session.run(None, one)[0] for one in studies.values()], expected, rtol=0, atol=2e-4)

    one_window = {name: array[:1] for name, array in studies[expected.index[0]].items()}
    assert np.isfinite(session.run(None, one_window)[0]).all()
    private = [*KneeRun(run).cohort.studies.index, str(tmp_path), "site-packages", "network.py"]
    assert not [word for word in private if word.encode() in file.read_bytes()]


def test_refusals_come_before_any_tracing(data, tmp_path):
    keys = ["views.kinds=whole,patella", "model.lenses=zoom"]
    run, file = trained(data, tmp_path / "run", "knee-quick", keys, [None]), tmp_path / "knee.onnx"
    with pytest.raises(InputError, match="cropper `zoom`"):
        export_onnx(run, file)
    assert not file.exists()

    file.write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        export_onnx(run, file)
    with pytest.raises(InputError, match="no ONNX file of cellmri's"):
        onnx_inputs(data, file)
    assert file.read_text() == "mine"
