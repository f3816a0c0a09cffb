from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from cellmri.base.errors import InputError
from cellmri.evidence.auc import auc
from cellmri.evidence.provenance import Provenance
from cellmri.knee.labels.targets import Targets
from cellmri.knee.model.augment import mirrored
from cellmri.knee.model.encoders import with_channels
from cellmri.knee.model.loading import build_encoder
from cellmri.knee.model.network import KneeModel, ModelConfig, ModelSettings, Predictor
from cellmri.knee.model.tokens import Batch
from cellmri.knee.preprocess.views import Views, ViewSettings
from cellmri.knee.train.loop import TrainSettings, train
from cellmri.knee.train.losses import FindingLoss, TrainingSet

PLAN = ModelConfig(
    ("medial", "lateral"), ViewSettings(pixels=16), ModelSettings(encoder="small", width=16, grid=None), (0.5, 0.5)
)
SHORT = TrainSettings(epochs=4, batch=8, rate=0.01, encoder_rate=0.003, average_last=2)


def spots(count, seed, windows=2):
    """Coronal windows in which the two findings are the same bright spot, on one side or the other."""
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame(rng.integers(2, size=(count, 2)), [f"s{k}" for k in range(count)], PLAN.findings)
    frames = np.tile([[0.0, 0, 0], [0, 0, -100], [100, 0, 0]], (windows, 1, 1))
    views = {}
    for study, (medial, lateral) in labels.iterrows():
        slabs = rng.integers(60, size=(3, 16, 16), dtype=np.uint8)
        slabs[:, 7:10, 11:14] += np.uint8(150 * medial)
        slabs[:, 7:10, 2:5] += np.uint8(150 * lateral)
        views[study] = Views(
            slabs, np.tile([0, 1, 2], (windows, 1)), np.arange(windows), frames, np.zeros(3), "right", (), 1
        )
    return TrainingSet(PLAN, Targets.of(labels), labels[[]], views, Path())


def fit(
    training_set,
    settings=SHORT,
    terms=lambda training_set: nn.ModuleDict({"findings": FindingLoss(training_set)}),
    **options,
):
    return train(
        training_set, terms, settings, **{"seed": 0, "state_file": None, "device": torch.device("cpu")} | options
    )


def same_weights(a, b):
    return all(torch.equal(value, b.state_dict()[name]) for name, value in a.state_dict().items())


@pytest.mark.parametrize("pooling", ["flat", "stacks"])
def test_it_learns_twins_that_differ_only_in_place(pooling):
    plan = replace(PLAN, model=replace(PLAN.model, pooling=pooling))
    network, _ = fit(replace(spots(48, 0), plan=plan), replace(SHORT, epochs=8))
    fresh = spots(40, 1)
    logits = network.logits(fresh.views)
    assert all(auc(fresh.targets.value[finding], logits[finding]) > 0.95 for finding in plan.findings)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    training_set, seen = spots(16, 0), []

    def die_in_the_last_epoch(network):
        seen.append(network)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        fit(training_set, state_file=tmp_path / "state", watch=die_in_the_last_epoch)
    resumed, history = fit(training_set, state_file=tmp_path / "state", watch=die_in_the_last_epoch)
    whole, whole_history = fit(training_set)
    assert len(seen) == 5 and same_weights(resumed, whole) and history.equals(whole_history)


def test_stopping_early_follows_the_longer_schedule():
    training_set = spots(16, 0)
    full, stopped, short = (
        fit(training_set, replace(SHORT, epochs=e, horizon=h))[1] for e, h in ((4, 4), (2, 4), (2, 2))
    )
    assert stopped.equals(full[:2]) and not short.equals(stopped)


def test_the_kept_model_is_the_mean_of_the_last_moving_averages():
    weights = []
    network, _ = fit(spots(16, 0), watch=lambda ema: weights.append(ema.project.weight.detach().clone()) or {})
    assert torch.allclose(network.project.weight, (weights[2] + weights[3]) / 2) and not torch.allclose(*weights[2:])


def test_masked_cells_teach_nothing():
    training_set = spots(16, 0)
    masked = replace(training_set.targets, mask=training_set.targets.mask.assign(lateral=False))
    flipped = replace(masked, value=masked.value.assign(lateral=1 - masked.value["lateral"]))
    assert same_weights(*(fit(replace(training_set, targets=targets))[0] for targets in (masked, flipped)))


def test_a_training_only_head_is_trained_and_not_kept():
    class Pull(nn.Linear):
        def forward(self, output, batch):
            return (super().forward(output.pooled) - 3).square().mean()

    network, history = fit(spots(16, 0), terms=lambda training_set: nn.ModuleDict({"pull": Pull(16, 1)}))
    assert history["pull"].iloc[-1] < history["pull"].iloc[0] / 2
    assert network.state_dict().keys() == KneeModel(PLAN).state_dict().keys()


@pytest.mark.parametrize("pooling", ["flat", "stacks"])
def test_padding_does_not_reach_a_prediction(pooling):
    network = KneeModel(replace(PLAN, model=replace(PLAN.model, pooling=pooling)))
    short, long = spots(1, 0, windows=1).views["s0"], spots(1, 1, windows=4).views["s0"]
    assert torch.allclose(
        network.read({"a": short}).logits[0], network.read({"a": short, "b": long}).logits[0], atol=1e-5
    )


def test_the_mirror_of_a_sagittal_window_reverses_its_slices():
    views = spots(1, 0).views["s0"]
    views.frames_mm[1, 2] = [0, 100, 0]
    batch = Batch.of({"a": views})
    coronal, sagittal = mirrored(batch).pixels
    assert torch.equal(coronal, batch.pixels[0].flip(2)) and torch.equal(sagittal, batch.pixels[1].flip(0))
    assert mirrored(batch).frames_mm[0, :, 2].tolist() == [[-100, 0, 0], [0, 100, 0]]


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("resnet", {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]}),
        ("convnext", {"num_stages": 2, "hidden_sizes": [8, 8], "depths": [1, 1]}),
        ("dinov2", {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 4}),
    ],
)
def test_an_encoder_from_a_folder_trains_and_reopens_without_it(tmp_path, family, sizes):
    from transformers import AutoConfig, AutoModel

    AutoModel.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(tmp_path / "encoder")
    training_set = replace(
        spots(8, 0), plan=replace(PLAN, model=ModelSettings(encoder=str(tmp_path / "encoder"), width=16, grid=2))
    )
    network, _ = fit(training_set, replace(SHORT, epochs=1))
    Predictor(network, Provenance("test")).save(tmp_path / "model")
    (tmp_path / "encoder").rename(tmp_path / "gone")
    assert (
        Predictor.load(tmp_path / "model").network.logits(training_set.views).equals(network.logits(training_set.views))
    )


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be loaded"):
        build_encoder(str(tmp_path), 16)


@pytest.mark.parametrize("pooling", ["flat", "stacks"])
def test_the_loop_runs_in_half_precision(monkeypatch, pooling):
    """The casts that a GPU makes, made on the CPU."""
    training_set = replace(spots(16, 0), plan=replace(PLAN, model=replace(PLAN.model, pooling=pooling)))
    _, full = fit(training_set, replace(SHORT, epochs=1))
    monkeypatch.setattr("cellmri.knee.train.loop.mixed_precision", lambda device: torch.autocast("cpu", torch.bfloat16))
    _, half = fit(training_set, replace(SHORT, epochs=1))
    assert not half.equals(full) and np.allclose(half, full, atol=0.05)


def test_a_widened_pretrained_encoder_starts_where_it_was():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28, "patch_size": 14}
    encoder = build_encoder("tiny", 28, {"transformers": {"model_type": "dinov2", **sizes}})
    pixels = torch.rand(2, 3, 28, 28)
    before = encoder(pixels)
    assert torch.allclose(with_channels(encoder, 6)(pixels.repeat(1, 2, 1, 1)), before, atol=1e-5)
