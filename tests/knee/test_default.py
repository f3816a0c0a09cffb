"""The default recipe: frozen features, views chosen from the data, and the forecast. Its encoder here is a tiny DINOv2."""

import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cellmri.app.knee_oof import knee_oof
from cellmri.base.errors import InputError
from cellmri.base.training import load_tensors, save_tensors, torch_threads
from cellmri.evidence.provenance import Provenance
from cellmri.knee.budget import predict
from cellmri.knee.cohorts import fitted_recipe, gather_cohort, split_cohort
from cellmri.knee.dicom import read_studies
from cellmri.knee.fitting import fit_model
from cellmri.knee.model.dinov2 import Dinov2
from cellmri.knee.model.encoders import Cut, SplitEncoder
from cellmri.knee.model.features import frozen_hash
from cellmri.knee.model.loading import build_encoder
from cellmri.knee.model.network import KneeModel, ModelConfig, ModelSettings, Predictor, Standardise
from cellmri.knee.preprocess.auto import fit_to_data
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.preprocess.views import ViewSettings, study_views
from cellmri.knee.recipes import knee_recipe
from cellmri.knee.train import loop

TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 1, "patch_size": 14, "image_size": 28}
FAMILIES = {
    "dinov2": TRANSFORMER,
    "vit": TRANSFORMER | {"intermediate_size": 16},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4},
    "convnext": {"hidden_sizes": [8] * 4, "depths": [1] * 4},
}


def saved_encoder(folder, family="dinov2", mean=0.5):
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(family, **FAMILIES.get(family, FAMILIES["vit"]))).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [mean] * 3, "image_std": [0.5] * 3}))
    return str(folder)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return [f"knee.model.encoder={saved_encoder(tmp_path_factory.mktemp('encoder'))}", "knee.views.pixels=56"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Two series a study, of unequal sizes. The finding is a bright patch in one of them."""
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for study in range(40):
        (folder / f"s{study}").mkdir()
        for name in ("sag_t1", "sag_t2"):
            pixels = rng.integers(100, size=(70 + study % 3, 60), dtype=np.uint8)
            pixels[:8, :8] = 255
            pixels[30:50, 20:40] += np.uint8(150 * (study % 2) * (name == "sag_t2"))
            Image.fromarray(pixels).save(folder / f"s{study}" / f"{name}.png")
    pd.DataFrame({"study": [f"s{k}" for k in range(40)], "patch": np.arange(40) % 2}).to_csv(
        folder / "labels.csv", index=False
    )
    return folder


def test_pictures_are_learnt_with_the_forecast_first(pictures, keys, tmp_path, no_kernels, capsys):
    run = knee_oof(pictures, tmp_path / "run", overrides=keys, folds=2)
    said = capsys.readouterr().err
    assert all(
        f"{word}:" in said for word in ("Recipe", "Encoder", "Device", "Views", "Slices", "Time", "Memory", "Disk")
    )
    assert "no geometry" in said and "sagittal fluid nofs, sagittal structural nofs" in said
    assert run.to_frame().set_index("finding").loc["patch", "auc"] > 0.9
    assert run.recipe.views.auto == () and not run.recipe.views.geometry
    again = predict(pictures, run).predictions.values
    assert again.loc["s1", "patch"] > 0.5 > again.loc["s0", "patch"]


def test_frozen_features_are_computed_once_for_all_folds_seeds_and_targets(pictures, keys, monkeypatch):
    recipe = knee_recipe(overrides=[*keys, "knee.train.epochs=1"])
    cohort = gather_cohort(pictures, recipe)
    split = split_cohort(cohort, 2)
    model = fit_model(cohort, recipe, split).predictor.network
    live = model.logits(dict(cohort.views))
    assert frozen_hash(model.encoder) == frozen_hash(model.plan.encoder())

    lower = SplitEncoder.lower
    monkeypatch.setattr(
        SplitEncoder,
        "lower",
        lambda self, pixels: pytest.fail("encoded again") if pixels.any() else lower(self, pixels),
    )
    fit_model(cohort, replace(recipe, seed=5), split[split["fold"] == 0])
    assert np.allclose(model.logits(cohort.views), live, atol=1e-4)


def test_bfloat16_is_the_default_only_where_the_processor_has_it_and_has_its_own_cache(tmp_path, monkeypatch):
    dinov2, resnet = (
        build_encoder(saved_encoder(tmp_path / name, name), 56, cut=Cut(0.5, 0.5, (0.25,), 2))
        for name in ("dinov2", "resnet")
    )
    pixels = torch.rand(5, 3, 56, 56)
    monkeypatch.delenv("CELLMRI_HALF", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    full, key, convolved = dinov2.lower(pixels), frozen_hash(dinov2), resnet.lower(pixels)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    assert 0 < (dinov2.lower(pixels) - full).abs().max() < 0.1 and frozen_hash(dinov2) != key
    assert torch.equal(resnet.lower(pixels), convolved)
    monkeypatch.setenv("CELLMRI_HALF", "0")
    assert torch.equal(dinov2.lower(pixels), full) and frozen_hash(dinov2) == key


def test_asking_for_half_precision_changes_a_prediction_little(pictures, keys, monkeypatch):
    recipe = knee_recipe(overrides=[*keys, "knee.train.epochs=1"])
    cohort = gather_cohort(pictures, recipe)
    model = fit_model(cohort, recipe, split_cohort(cohort, 2)).predictor.network
    full = model.logits(cohort.views)
    monkeypatch.setenv("CELLMRI_HALF", "1")
    assert 0 < (model.logits(cohort.views) - full).abs().max(axis=None) < 0.1


def test_standardising_the_weights_is_standardising_the_tokens():
    maps, layer, standardise = 5 + torch.rand(3, 6, 2, 2), torch.nn.Linear(6, 4), Standardise(6)
    standardise.measure(maps)
    assert torch.allclose(standardise.through(layer, maps), layer(standardise(maps).movedim(1, -1)), atol=1e-4)


def test_another_normalisation_is_another_cache(tmp_path):
    one, other = (
        build_encoder(saved_encoder(tmp_path / str(mean), mean=mean), 28, cut=Cut(0.5, taps=(0.25,), grid=2))
        for mean in (0.5, 0.2)
    )
    assert one.normalisation[0] == [0.5] * 3 and frozen_hash(one) != frozen_hash(other)
    assert torch.equal(one.standardised(torch.full((1, 3, 1, 1), 0.5)), torch.zeros(1, 3, 1, 1))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_splits_and_only_its_top_learns(tmp_path, family):
    encoder = build_encoder(saved_encoder(tmp_path, family), 56, cut=Cut(0.5, taps=(0.25,), grid=2)).train()
    before = frozen_hash(encoder)
    encoder(torch.rand(2, 3, 56, 56)).square().mul(torch.rand(encoder.channels, 1, 1)).sum().backward()
    frozen = {id(weights) for weights in encoder.frozen_part().parameters()}
    learning = {id(weights) for weights in encoder.parameters() if weights.grad is not None}
    assert learning and not learning & frozen and frozen_hash(encoder) == before


def test_our_dinov2_gives_the_features_of_transformers_and_opens_its_models(tmp_path):
    folder, cut, pixels = saved_encoder(tmp_path), Cut(0.5, taps=(0.25,), grid=2), torch.rand(3, 3, 56, 56)
    ours = build_encoder(folder, 56, cut=cut)
    theirs = build_encoder(folder, 56, ours.config, cut)
    assert isinstance(ours.network, Dinov2) and not isinstance(theirs.network, Dinov2)
    for weights in theirs.parameters():
        weights.data.normal_(std=0.3)
    ours.load_state_dict(theirs.state_dict())
    assert torch.allclose(ours(pixels), theirs(pixels), atol=5e-3) and frozen_hash(ours) == frozen_hash(theirs)


def test_one_study_has_the_same_features_on_one_core_and_on_two(tmp_path):
    encoder, pixels = build_encoder(saved_encoder(tmp_path), 28, cut=Cut(0.5, 0.5)), torch.rand(7, 3, 28, 28)
    with torch_threads(1):
        alone = encoder.lower(pixels)
    with torch_threads(2), torch.inference_mode():
        assert torch.equal(encoder.lower(pixels), alone) and torch.get_num_threads() == 2


@pytest.mark.parametrize("form", ["shards", "prefix", "extra", "processor"])
def test_a_dinov2_folder_in_another_form_gives_the_same_features(tmp_path, form):
    from transformers import AutoModel

    folder, cut, pixels = saved_encoder(tmp_path), Cut(0.5, 0.5), torch.rand(2, 3, 28, 28)
    file, usual = tmp_path / "model.safetensors", build_encoder(folder, 28, cut=cut)(pixels)
    weights = load_tensors(file)
    if form == "shards":
        AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "shards", max_shard_size="20KB")
        file.unlink()
        shutil.copytree(tmp_path / "shards", tmp_path, dirs_exist_ok=True)
        assert not file.exists()
    elif form == "processor":
        stated = json.loads((tmp_path / "preprocessor_config.json").read_text())
        (tmp_path / "preprocessor_config.json").unlink()
        (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": stated}))
    else:
        prefixed = {f"dinov2.{name}": one for name, one in weights.items()}
        save_tensors(prefixed if form == "prefix" else weights | {"head": torch.zeros(1)}, file, format="pt")
    assert torch.allclose(build_encoder(folder, 28, cut=cut)(pixels), usual, atol=5e-3)


def test_the_real_dinov2_gives_the_features_of_transformers():
    from huggingface_hub import try_to_load_from_cache
    from transformers import AutoModel

    name, cut, pixels = "facebook/dinov2-small", knee_recipe().model.cut, torch.rand(1, 3, 224, 224)
    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    ours = build_encoder(name, 224, cut=cut)
    theirs = SplitEncoder(AutoModel.from_pretrained(name, local_files_only=True), 224, ours.normalisation, cut)
    assert isinstance(ours.network, Dinov2) and torch.allclose(ours(pixels), theirs(pixels), atol=0.02)


def test_another_kind_of_dinov2_is_left_to_transformers(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "dinov2", TRANSFORMER | {"use_swiglu_ffn": True})
    assert not isinstance(build_encoder(saved_encoder(tmp_path), 28, cut=Cut(0.5)).network, Dinov2)


def test_damaged_encoder_weights_are_refused_with_the_remedy(tmp_path):
    folder = saved_encoder(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="A folder needs"):
        build_encoder(folder, 28, cut=Cut(0.5))


def test_features_beyond_the_memory_kept_for_them_give_the_same_model(pictures, keys, monkeypatch):
    recipe = knee_recipe(overrides=[*keys, "knee.train.epochs=2"])
    cohort = gather_cohort(pictures, recipe)
    held = fit_model(cohort, recipe, split_cohort(cohort, 2)).predictor.network
    monkeypatch.setattr("cellmri.knee.model.features._HELD_BYTES", 10_000)
    read = fit_model(cohort, recipe, split_cohort(cohort, 2)).predictor.network
    assert torch.equal(held.project.weight, read.project.weight)


def test_no_kernel_would_be_fetched_from_the_hub(tmp_path):
    assert not build_encoder(saved_encoder(tmp_path), 28).network.use_kernels


def test_a_masked_autoencoder_keeps_every_patch_in_order(tmp_path):
    encoder, pixels = build_encoder(saved_encoder(tmp_path, "vit_mae"), 28), torch.rand(1, 3, 28, 28)
    assert encoder(pixels).shape == (1, 16, 2, 2) and all(
        torch.equal(encoder(pixels), encoder(pixels)) for _ in range(4)
    )


@pytest.mark.parametrize("family", ["dinov2", "vit"])
def test_weights_under_the_hubs_names_open_too(tmp_path, family):
    """Those are the names that transformers 5.0 uses in memory, and so stores in our models."""
    plan = ModelConfig(
        ("a",), ViewSettings(pixels=28), ModelSettings(encoder=saved_encoder(tmp_path / "hub", family)), (0.5,)
    )
    Predictor(model := KneeModel(plan), Provenance("test")).save(tmp_path / "model")
    ours = {k: v for k, v in load_tensors(tmp_path / "model/weights.safetensors").items() if "encoder." not in k}
    theirs = {f"encoder.network.{k}": v for k, v in load_tensors(tmp_path / "hub/model.safetensors").items()}
    assert any(".query." in name for name in theirs)
    save_tensors(ours | theirs, tmp_path / "model/weights.safetensors")
    reopened = Predictor.load(tmp_path / "model").network.state_dict()
    assert all(torch.equal(value, reopened[name]) for name, value in model.state_dict().items())


def test_without_the_weights_it_says_what_to_fetch_and_leaves_nothing(pictures, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("We couldn't connect.")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda name, file: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match="hf download facebook/dinov2-small --local-dir"):
        knee_oof(pictures, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_that_cannot_fit_the_disk_does_not_start(pictures, keys, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: type("Full", (), {"free": 10}))
    with pytest.raises(InputError, match="larger disk"):
        knee_oof(pictures, tmp_path / "run", overrides=keys)


def test_little_memory_means_chunks_and_the_same_model(pictures, keys, monkeypatch):
    recipe = knee_recipe(
        "knee-pretrained",
        overrides=[key.replace("knee.", "knee-pretrained.", 1) for key in (*keys, "knee.train.epochs=1")],
    )
    cohort = gather_cohort(pictures, recipe)
    cases = split_cohort(cohort, 2)[:4]
    roomy = fit_model(cohort, recipe, cases).predictor.network
    monkeypatch.setattr(loop.psutil, "virtual_memory", lambda: type("Tight", (), {"available": 1}))
    tight = fit_model(cohort, recipe, cases).predictor.network
    assert (roomy.chunk, tight.chunk) == (None, 1) and torch.allclose(
        roomy.project.weight, tight.project.weight, atol=1e-5
    )


def chosen(folder, *overrides):
    studies = read_studies(folder).studies
    settings = fit_to_data(knee_recipe(overrides=overrides).views, studies)
    return settings, study_views(studies[0], settings)


def test_a_knee_is_cropped_and_mirrored_at_a_resolution_that_shows_a_meniscus(series, tmp_path):
    series(shape=(3, 320, 320), mm=(4, 0.5, 0.5), at=(70, 0, 0))
    settings, views = chosen(tmp_path / "scans")
    assert settings.crop_mm == 140 and settings.mm_per_pixel <= 0.7 and views.side == "left"


@pytest.mark.parametrize("tags", [{}, {"BodyPartExamined": "LSPINE"}])
def test_a_spine_is_shown_whole_and_as_it_lies(series, tmp_path, tags):
    series(shape=(3, 500, 500), mm=(4, 0.6, 0.6), at=(30, 0, 0), **tags)
    settings, views = chosen(tmp_path / "scans")
    assert settings.crop_mm == 300 and settings.mm_per_pixel <= 0.7 and views.side == "unknown"
    settings, _ = chosen(tmp_path / "scans", "knee.views.crop_mm=140", "knee.views.mirror=true")
    assert settings.crop_mm == 140 and settings.mirror


def test_a_rare_contrast_gets_a_role_only_where_a_study_has_no_other(pictures, tmp_path):
    data = shutil.copytree(pictures, tmp_path / "data")
    shutil.copy(data / "s0/sag_t1.png", data / "s0/cor_t1.png")
    for file in (data / "s1").iterdir():
        file.rename(file.with_name(re.sub("^sag", "axial", file.name)))
    assert [role.split()[0] for role in fitted_recipe(knee_recipe(), data).views.roles] == [
        "axial",
        "sagittal",
        "sagittal",
    ]


def test_new_pixels_under_the_old_size_and_time_are_noticed(series, tmp_path):
    file, settings = series()[2], ViewSettings(pixels=16)
    [before], status = prepare(tmp_path / "scans", settings), file.stat()
    file.write_bytes(file.read_bytes()[:-600] + bytes(600))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert prepare(tmp_path / "scans", settings)[0].digest != before.digest


def test_a_misspelt_part_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'stacks'"):
        knee_recipe(overrides=["knee.model.pooling=stack"])
