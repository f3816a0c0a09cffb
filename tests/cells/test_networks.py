from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from cellmri.base import training as optimising
from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage
from cellmri.cells.matching.nodes import match_nodes
from cellmri.cells.movies import WHOLE, Movie, open_movie
from cellmri.cells.nets import division_model as division_scorer
from cellmri.cells.nets import link_model as link_scorer
from cellmri.cells.nets import peaks
from cellmri.cells.nets.outputs import read_outputs, write_outputs
from cellmri.cells.nets.scale import Appearance, check_on_cells
from cellmri.cells.nets.settings import InferSettings, NetworkSettings, TrainSettings
from cellmri.cells.nets.tiles import Grid
from cellmri.cells.nets.training import Networks, _calibrated, capture_movie, train_networks
from cellmri.cells.nets.unet import viewed
from cellmri.cells.nets.with_tiers import AnnotatedMovie
from cellmri.cells.recipes import cell_recipe
from cellmri.cells.simulate import Simulation, annotate_sparsely, simulate_video
from cellmri.cells.simulation.microscope import Optics

SMALL = NetworkSettings(step_um=(1.6, 1.6, 1.6), widths=(8, 16), features=8, link_width=16, link_blocks=1)
QUICK = TrainSettings(
    epochs=2, steps=40, batch=3, crop=(8, 12, 12), link_steps=40, division_steps=80, learning_rate=0.01
)


def video(seed, shape=(12, 1, 96, 96), voxel=(1, 0.8, 0.8)):
    clear = Simulation(shape=shape, voxel_um=voxel, optics=Optics(photons=100, deep_share=0.6))
    movie, truth = simulate_video(clear, np.random.default_rng(seed))
    return Movie.from_array(np.stack([movie.read(t, WHOLE) for t in range(len(movie))]), voxel), truth


def found_share(output, truth, reach_um=2):
    return np.count_nonzero(match_nodes(output.candidates(), truth, reach_um) >= 0) / len(truth)


@pytest.fixture(scope="module")
def annotated():
    movie, truth = video(0, (12, 1, 160, 160))
    return movie, annotate_sparsely(truth, 0.2, np.random.default_rng(0))


@pytest.fixture(scope="module")
def trained(annotated):
    networks = Networks(SMALL, 2, device="cpu")
    train_networks(networks, [annotated], QUICK)
    return networks


def test_sparse_truth_teaches_cells_links_and_divisions_of_another_movie(trained):
    movie, truth = video(1)
    output = capture_movie(trained, movie)
    inside = truth.keep_nodes((np.abs(truth.positions[:, 1:] - 38) < 37).all(axis=1))  # On the edge, it is a toss-up.
    assert found_share(output, inside) > 0.9 and len(output.detections) < 1.1 * len(truth)
    match = match_nodes(output.candidates(), truth, 3)

    def right(sources, targets):
        return (match[sources] >= 0) & (match[targets] >= 0) & (truth.parents[match[targets]] == match[sources])

    chances, true_links = np.exp(output.log_chances[0]), right(*output.links.T)
    assert np.mean(chances[true_links] > 0.5) > 0.85 and np.mean(chances[~true_links] > 0.5) < 0.05
    real = right(output.divisions[:, :1], output.divisions[:, 1:]).all(axis=1)
    assert np.median(output.division_logits[real]) > np.quantile(output.division_logits[~real], 0.95)


def test_a_detector_that_is_lukewarm_about_every_cell_still_finds_them(trained, annotated):
    (movie, sparse), networks, infer = annotated, deepcopy(trained), InferSettings(detection_views=1)
    networks.unet.centre.weight.data *= 0.02
    networks.unet.centre.bias.data.fill_(-0.9)
    assert not len(capture_movie(networks, movie, infer).above(infer.threshold).detections)
    grid = networks.grid(movie)
    matched = link_scorer.MatchedPeaks(AnnotatedMovie(grid, sparse), peaks.detect([networks.unet], grid, infer))
    _calibrated(networks.unet, [matched], infer)
    assert found_share(capture_movie(networks, movie, infer).above(infer.threshold), sparse) > 0.8


def test_a_nucleus_whose_centre_is_outside_is_left_out_on_every_side(trained):
    movie, truth = video(1, (4, 1, 160, 160))
    pixels, edges = np.stack([movie.frame(t) for t in range(4)]), np.array([30, 127]) * 0.8
    found = capture_movie(trained, Movie.from_array(pixels[..., 30:128, 30:128], movie.voxel_um)).above(0.35)
    match = match_nodes(found.candidates(), replace(truth, positions=truth.positions - [0, edges[0], edges[0]]), 4)
    beyond = np.maximum(edges[0] - truth.positions[:, 1:], truth.positions[:, 1:] - edges[1]).max(axis=1)
    seen = np.isin(np.arange(len(truth)), match)
    assert seen[(beyond > 1) & (beyond < 3)].mean() < 0.2 < 0.7 < seen[(beyond < -1) & (beyond > -4)].mean()


def test_the_linker_gets_each_cells_size_from_a_stored_output(trained, tmp_path):
    write_outputs({"a": (output := capture_movie(trained, video(1, (2, 1, 96, 96))[0]))}, tmp_path / "kept", {})
    sizes = read_outputs(tmp_path / "kept", {})["a"].detections.features["size"]
    assert np.array_equal(sizes, output.detections.features["size"]) and 4 < np.median(np.sqrt(4 * sizes / np.pi)) < 9


def test_training_reads_only_the_frames_near_annotations():
    small, truth = video(0, (8, 1, 96, 96))
    pixels, read_voxels = np.zeros((40, 1, 96, 2000), dtype=np.float32), np.zeros((40, 1, 96, 2000), dtype=bool)
    pixels[:] = np.tile(np.stack([small.frame(t) for t in range(8)]), (5, 1, 1, 21))[..., :2000]
    large = Movie.from_array(pixels, small.voxel_um)

    def read(t, region):
        read_voxels[t][region] = True
        return large.read(t, region)

    networks = Networks(SMALL, 2, device="cpu")
    train_networks(networks, [(replace(large, read=read), truth)], QUICK, InferSettings(tile_voxels=5000))
    sampled_for_brightness = [0, 9, 19, 29, 39]
    read_voxels[sampled_for_brightness] = False
    assert read_voxels[1:8, ..., :96].all() and not read_voxels[12:].any() and not read_voxels[8:, ..., 600:].any()
    assert found_share(capture_movie(networks, small), truth) > 0.9


def test_tiles_near_truth_hold_the_same_cells_as_the_whole_movie(trained):
    movie, truth = video(1, (14, 1, 64, 400))
    few = truth.keep_nodes((truth.frames < 3) & (truth.positions[:, 2] < 30))
    grid, tiled = trained.grid(movie), InferSettings(tile_voxels=1500)
    whole, near = (peaks.detect([trained.unet], grid, tiled, around=around).detections for around in (None, few))
    assert len(near) < len(whole) / 3

    def beside_truth(found):
        return found.positions[(found.frames < 7) & (found.positions[:, 2] < 50)]

    assert len(beside_truth(near)) > 20 and np.array_equal(beside_truth(near), beside_truth(whole))


def test_another_voxel_size_is_resampled(trained):
    movie, truth = video(1, (3, 1, 220, 128), voxel=(1, 0.35, 0.6))
    assert found_share(capture_movie(trained, movie), truth) > 0.9


@pytest.mark.parametrize("shape", [(3, 1, 70, 61), (1, 1, 40, 40), (2, 30, 14, 45)])
def test_tiles_leave_no_seam_and_frames_are_read_in_parts(shape):
    ndim, pixels, asked = 2 + (shape[1] > 1), np.random.default_rng(0).random(shape), []
    whole = Movie.from_array(pixels, (1.6, 1.6, 1.6))
    unet, settings = Networks(replace(SMALL, temporal=True), ndim, device="cpu").unet, InferSettings(floor=0.01)

    def read(t, region):
        asked.append(pixels[t][region].size)
        return pixels[t][region]

    grid = Grid(replace(whole, read=read), SMALL.step_um)
    at_once = peaks.detect([unet], grid, settings)
    asked.clear()
    tiled = peaks.detect([unet], grid, replace(settings, tile_voxels=pixels[0].size // 6))
    assert len(at_once.detections) > 50 and max(asked) < pixels[0].size
    assert np.allclose(at_once.detections.positions, tiled.detections.positions, atol=0.02)
    assert np.allclose(at_once.embeddings, tiled.embeddings, atol=0.01)


def test_eight_views_make_detection_and_association_symmetric_each_by_itself(trained):
    pixels = np.stack([video(2, (2, 1, 32, 32), (1, 1.6, 1.6))[0].frame(t) for t in (0, 1)])
    movie, turned = (Movie.from_array(each, (1, 1.6, 1.6)) for each in (pixels, np.rot90(pixels, axes=(2, 3))))

    def gaps(**views):
        a, b = (capture_movie(trained, each, InferSettings(**views)) for each in (movie, turned))
        pairs = (a.detections.scores, b.detections.scores), (a.link_logits, b.link_logits)
        return [np.abs(np.sort(one) - np.sort(other)).max() if len(one) == len(other) else 1 for one, other in pairs]

    assert gaps(detection_views=1, association_views=8)[0] > 0.01
    detection, association = gaps(detection_views=8)
    assert detection < 1e-3 < 0.05 < association
    assert gaps(detection_views=8, association_views=8)[1] < 0.01


def test_interrupted_training_ends_with_the_same_weights(annotated, tmp_path, monkeypatch):
    settings, short = replace(SMALL, center_widths=(4,)), replace(QUICK, steps=6, link_steps=8, division_steps=8)
    lenient, step, calls = InferSettings(floor=0.01), optimising.Trainer._step, []

    def train(resume):
        networks = Networks(settings, 2, device="cpu")
        calls.clear()
        train_networks(networks, [annotated], short, lenient, resume=resume)
        return networks.state_dict()

    def counted(self, number):
        calls.append(number)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return step(self, number)

    monkeypatch.setattr(optimising.Trainer, "_step", counted)
    stop = None
    straight, all_steps = train(None), len(calls)
    for steps in (9, 21):  # In the detector's second epoch, and then in the link scorer.
        stop = steps
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path)
    stop = None
    resumed = train(tmp_path)
    assert len(calls) < all_steps and all(torch.equal(straight[name], resumed[name]) for name in straight)

    (tmp_path / "detector.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        train(tmp_path)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_mixed_precision_agrees_with_full(trained, annotated, monkeypatch, device):
    """Without a GPU, the CPU's bfloat16 stands in, which exercises the casts but not the card."""
    movie, truth = video(1, (4, 1, 96, 96))
    full = capture_movie(trained, movie, InferSettings(floor=0.5, threshold=0.5))
    if device == "cpu":
        for module in (peaks, link_scorer, division_scorer, optimising):
            monkeypatch.setattr(module, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    moved = Networks(SMALL, 2, device=device)
    moved.load_state_dict(trained.state_dict())
    half = capture_movie(moved, movie)
    match = match_nodes(half.candidates(), full.candidates(), 0.3)
    assert np.count_nonzero(match >= 0) > 0.97 * len(full.detections)
    assert np.abs(half.detections.scores - full.detections.scores[match])[match >= 0].max() < 0.2
    losses = train_networks(moved, [annotated], replace(QUICK, epochs=1, steps=2, link_steps=8, division_steps=8))
    assert np.isfinite(losses["loss"]).all() and found_share(capture_movie(moved, movie), truth) > 0.8


def test_a_loss_that_is_not_finite_stops_training(annotated):
    with pytest.raises(InputError, match=r"loss of the detector became (nan|inf).*learning_rate"):
        train_networks(Networks(SMALL, 2), [annotated], replace(QUICK, learning_rate=1e30))


def test_truth_without_divisions_or_without_links(annotated):
    movie, truth = annotated
    networks, short = Networks(SMALL, 2), replace(QUICK, epochs=1, steps=5, link_steps=8)
    with pytest.warns(InputWarning, match="no division"):
        train_networks(networks, [(movie, truth.keep_nodes(truth.child_counts < 2))], short, InferSettings(floor=0.01))
    assert networks.divider is None
    with pytest.raises(InputError, match="no annotated link"):
        train_networks(networks, [(movie, Lineage.from_ids([1], [0], [(5, 5)], []))], short)


@pytest.mark.parametrize("name", ["events-gpu", "anchor-gpu"])
def test_the_full_sizes_run_in_3d(name):
    recipe = cell_recipe(name)
    networks = Networks(replace(recipe.network, step_um=(1, 1, 1)), 3)
    movie = Movie.from_array(np.random.default_rng(0).random((2, 6, 10, 10)), (1, 1, 1))
    output = capture_movie(networks, movie, InferSettings(floor=0.01))
    assert recipe.network.widths == (32, 64, 128) and len(output.links) and np.isfinite(output.link_logits).all()


@pytest.mark.parametrize("view", range(8))
def test_features_are_read_where_a_view_put_them(view):
    voxels = np.argwhere(np.ones((2, 3, 5)))
    own_place = torch.from_numpy(voxels.T.reshape(1, 3, 2, 3, 5))
    assert np.array_equal(peaks._Map(viewed(own_place, view).movedim(1, -1), view).at(0, voxels), voxels)


def test_views_in_batches_give_what_they_give_one_by_one(monkeypatch):
    unet, pixels = Networks(SMALL, 2, device="cpu").unet, np.random.default_rng(0).random((2, 1, 16, 24), np.float32)
    settings = InferSettings(detection_views=7, association_views=6)
    logits, maps = peaks._encode([unet], pixels, settings)
    monkeypatch.setitem(peaks._TOGETHER, "cpu", 4)
    batched, batched_maps = peaks._encode([unet], pixels, settings)
    assert np.allclose(batched, logits, atol=1e-5)
    assert all(np.allclose(a.features, b.features, atol=1e-5) for a, b in zip(batched_maps, maps, strict=True))
    monkeypatch.setenv("CELLMRI_HALF", "1")
    assert 0 < np.abs(peaks._encode([unet], pixels, settings)[0] - logits).max() < 0.02


def test_dark_cells_are_learnt_and_dirt_that_nobody_marked_is_not():
    murky = Simulation(shape=(8, 1, 160, 160), optics=Optics(photons=100, deep_share=0.6, dark=True, clutter=80))
    movie, truth = simulate_video(murky, np.random.default_rng(0))
    movie = Movie.from_array(np.stack([movie.frame(t) for t in range(8)]), movie.voxel_um)
    networks, sparse = Networks(SMALL, 2, device="cpu"), annotate_sparsely(truth, 0.2, np.random.default_rng(0))
    train_networks(networks, [(movie, sparse)], replace(QUICK, steps=100, link_steps=8, division_steps=8))
    output = capture_movie(networks, movie).above(InferSettings().threshold)
    assert found_share(output, truth, 3) > 0.8 and len(output.detections) < 1.15 * len(truth)


@pytest.mark.parametrize(("name", "low", "high"), [("nuclei", 18, 28), ("worm", 4, 7), ("myoblasts", 11, 20)])
def test_real_annotations_give_the_scale_and_wrong_units_are_caught(shared, name, low, high):
    seen = Appearance(
        open_movie(shared / "data" / name / "movie.tif"), read_lineage(shared / "data" / name / "sparse.csv")
    )
    check_on_cells(seen)
    assert low < seen.diameters_um[2] < high
    with pytest.raises(InputError, match="does not lie on its cells"):
        check_on_cells(replace(seen, truth=replace(seen.truth, positions=seen.truth.positions * 0.65)))


def test_frames_that_are_shared_among_cores_give_what_one_core_gives(trained):
    movie, outputs = video(1)[0], []
    for threads in (1, 3):
        with optimising.torch_threads(threads):
            outputs.append(capture_movie(trained, movie))
    alone, shared = outputs
    assert len(alone.divisions) and np.array_equal(alone.detections.positions, shared.detections.positions)
    assert np.array_equal(alone.division_logits, shared.division_logits)
