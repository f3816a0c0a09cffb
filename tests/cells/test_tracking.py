"""The untrained tracker."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmri.base.errors import InputWarning
from cellmri.cells.blobs import BlobSettings, detect_blobs, typical_nucleus
from cellmri.cells.detections import Detections, read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import Lineage, sketch
from cellmri.cells.linking.drift import Assignment, mutual_nearest_neighbours, neighbourhood_of
from cellmri.cells.linking.linker import LinkSettings
from cellmri.cells.linking.motion_model import fit_divisions, fit_motion, fit_rates, guess_rates
from cellmri.cells.metric import audit, score_lineages
from cellmri.cells.movies import Movie
from cellmri.cells.recipes import CellRecipe, Tracker


def wandering(cells=40, frames=12, ndim=3, step=0.7, seed=0):
    rng = np.random.default_rng(seed)
    side = int(np.ceil(cells ** (1 / ndim)))
    start = 12.0 * np.indices([side] * ndim).reshape(ndim, -1).T[:cells] + rng.normal(0, 2, (cells, ndim))
    places, ids = start + rng.normal(0, step, (frames, cells, ndim)).cumsum(axis=0), np.arange(cells * frames)
    return Lineage.from_ids(ids, ids // cells, places.reshape(-1, ndim), np.column_stack([ids[:-cells], ids[cells:]]))


def link(lineage, **settings):
    return Tracker(CellRecipe(link=LinkSettings(**settings))).link(
        Detections.from_arrays(lineage.frames, lineage.positions)
    )


def test_jumps_are_found_among_restless_cells():
    rng = np.random.default_rng(0)
    lattice = np.stack(np.meshgrid(*[np.arange(7) * 8.0] * 3), axis=-1).reshape(-1, 3)
    cells = lattice + rng.normal(0, 2.5, lattice.shape) + rng.normal(0, 1.545, (40, *lattice.shape))
    jumps = np.where(np.arange(40)[:, None] % 5 == 4, rng.choice([-4, 4], (40, 3)), 0)
    seen = cells + jumps.cumsum(axis=0)[:, None]
    cells = neighbourhood_of(Detections.from_arrays(np.repeat(np.arange(40), len(lattice)), seen.reshape(-1, 3)))
    drift = cells.drift_at(np.arange(40))
    assert np.abs(np.diff(drift, axis=0) - jumps[1:]).max() < 1.5


def test_the_flow_of_a_turning_sheet_leaves_little_but_noise():
    rng = np.random.default_rng(0)
    grid = np.mgrid[-50:51:10, -50:51:10].reshape(2, -1).T @ [1, 1j] + rng.normal(0, 1, 121)
    turned = np.concatenate([grid * np.exp(0.04j * t) for t in range(8)])
    wheel = np.column_stack([turned.real, turned.imag]) + rng.normal(0, 0.15, (len(turned), 2))
    cells = neighbourhood_of(Detections.from_arrays(np.repeat(np.arange(8), 121), wheel))
    motion = fit_motion(cells, mutual_nearest_neighbours(cells))
    assert motion.scales.max() < 0.3 and np.abs(motion.flow).max() > 1.5


def test_divisions_overrule_the_guess_of_their_shape_and_rate():
    mothers, half = 30.0 * np.mgrid[:5, :8].reshape(2, -1).T, np.array([0, 4.5])
    places = np.concatenate([mothers, mothers + half, mothers - half])
    cells = neighbourhood_of(Detections.from_arrays(np.repeat([0, 1, 1], 40), places), remove_drift=False)
    forks = Assignment(np.arange(120).reshape(3, 40).T)
    assert 8.5 < np.median(fit_divisions(cells, fit_motion(cells, forks), forks).sisters[:40]) < 10
    assert fit_rates(cells, forks, np.zeros((120, 2))).divide > 10 * guess_rates(cells).divide


def test_a_division_a_gap_and_a_stray_among_three_cells():
    paths = ["0:20 1:20 2:21 3:11 4:10 5:10 6:9", "3:30 4:31 5:31 6:32", "0:60 1:61 2:62 5:65 6:66"]
    cells = sketch(*paths, "0:99 1:98 2:98 3:97 4:97 5:96 6:96", "2:80")
    lineage = Tracker().link(Detections.from_arrays(cells.frames, cells.positions, cells.positions[:, 2] != 80))
    assert lineage.positions[lineage.child_counts == 2, 2].tolist() == [21]
    assert lineage.positions[lineage.node_data["status"] == "interpolated", 2].tolist() == [63, 64]
    assert 80 not in lineage.positions and len(set(lineage.components)) == 3


@pytest.mark.parametrize("ndim", [2, 3])
def test_stage_jumps_repeated_frames_and_empty_frames(ndim):
    truth = wandering(ndim=ndim)
    positions = truth.positions + np.outer(truth.frames >= 4, [0, 19, -31])
    positions[truth.frames == 6] = positions[truth.frames == 5]
    truth = replace(truth, positions=positions)
    assert score_lineages(link(truth.keep_nodes(truth.frames != 9)), truth, reach_um=4).edge_jaccard > 0.97


@pytest.mark.parametrize(("missing", "trees"), [(1, 40), (3, 40), (4, 41)])
def test_gaps_of_up_to_three_frames_are_filled(missing, trees):
    truth = wandering(step=0.3, frames=16)
    lost = (truth.ids % 40 == 21) & (truth.frames >= 6) & (truth.frames < 6 + missing)
    found = link(truth.keep_nodes(~lost))
    assert len(set(found.components)) == trees and (np.diff(found.frames[found.edges]) == 1).all()
    assert (found.node_data["status"] == "interpolated").sum() == missing * (trees == 40)


def test_whole_voxel_coordinates():
    truth = wandering(step=0.4)
    truth = replace(truth, positions=np.rint(truth.positions / (3, 0.5, 0.5)) * (3, 0.5, 0.5))
    assert score_lineages(link(truth), truth, reach_um=1).edge_jaccard > 0.98


points = st.tuples(st.integers(0, 6), *[st.sampled_from([0.0, 1.0, 1.5, 9.0, 40.0])] * 3)


@settings(max_examples=40)
@given(st.lists(points, max_size=14), st.booleans())
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Only one frame in")
def test_any_detections_give_a_valid_lineage(rows, keep_all):
    rows = np.reshape(rows, (-1, 4))
    found = Detections.from_arrays(rows[:, 0], rows[:, 1:])
    lineage = Tracker(CellRecipe(link=LinkSettings(keep_all=keep_all))).link(found)
    assert lineage.parent_counts.max(initial=0) <= 1 and lineage.child_counts.max(initial=0) <= 2
    assert (np.diff(lineage.frames[lineage.edges]) == 1).all() and np.isfinite(lineage.positions).all()
    assert ((lineage.edge_data["confidence"] >= 0) & (lineage.edge_data["confidence"] <= 1)).all()
    detected = lineage.ids < len(found)
    assert np.array_equal(lineage.positions[detected], found.positions[lineage.ids[detected]])
    assert detected.sum() == len(found) or not keep_all


def test_pulp_gives_the_same_lineage():
    truth = wandering(cells=12, frames=6, step=2)
    assert np.array_equal(link(truth).edges, link(truth, solver="pulp").edges)


def test_times_in_place_of_frames_are_pointed_out():
    truth = wandering(cells=6, frames=3)
    with pytest.warns(InputWarning, match="one frame in 30"):
        link(replace(truth, frames=truth.frames * 30))


def test_link_reports_what_it_dropped(tmp_path, cli):
    truth = wandering()
    table = pd.DataFrame(truth.positions, columns=list("zyx")).assign(t=truth.frames, score=0.9, note="mine")
    table.loc[len(table)] = [18, 18, 18, 5, 0.1, "stray"]
    table.to_csv(source := tmp_path / "d.csv", index=False)
    assert "Dropped 1 of 481" in cli(
        "cells", "link", source, "--out", tmp_path / "a.csv", "--dropped", tmp_path / "x.csv"
    )
    assert pd.read_csv(tmp_path / "x.csv")["note"].tolist() == ["stray"]
    assert "Dropped" not in cli("cells", "link", source, "--out", tmp_path / "b.csv", "--keep-all")
    assert 480 in read_lineage(tmp_path / "b.csv").ids
    assert "overwrite" in cli("cells", "link", source, "--out", source, fails=True)


@pytest.mark.parametrize("rows", ["", "0,1,1\n", "0,1,1\n0,9,9\n"])
def test_no_detections_and_one_frame_are_ordinary(tmp_path, cli, rows):
    (tmp_path / "d.csv").write_text("t,y,x\n" + rows)
    for name in ("out.csv", "out.geff"):
        cli("cells", "link", tmp_path / "d.csv", "--out", tmp_path / name)
        assert len(read_lineage(tmp_path / name)) == rows.count("\n")


def discs(radius, frames=4, noise=0.15):
    rng, size = np.random.default_rng(0), int(radius * 14)
    centres = radius * (2.5 + 4.5 * np.indices((3, 3)).reshape(2, -1).T + rng.normal(0, 0.2, (9, 2)))
    grid = np.moveaxis(np.indices((size, size)), 0, -1)
    image = sum(np.linalg.norm(grid - centre, axis=-1) < radius for centre in centres)
    return 100 + 50 * (image + rng.normal(0, noise, (frames, size, size))), centres


@pytest.mark.parametrize("radius", [2.5, 6, 30])
def test_nuclei_of_any_size_are_found_between_pixels(radius):
    pixels, centres = discs(radius)
    movie = Movie.from_array(pixels, (0.3, 0.3))
    assert typical_nucleus(movie).diameter_um == pytest.approx(0.6 * radius, rel=0.2)
    lineage = Tracker().track(movie)
    assert len(lineage) == 36 and len(lineage.edges) == 27
    assert np.linalg.norm(lineage.positions[:, None, 1:] / 0.3 - centres, axis=2).min(axis=1).mean() < max(
        0.3, radius / 20
    )


@pytest.mark.parametrize("noise", [0, 5])
def test_blank_movies_have_no_cells(noise):
    pixels = 100 + np.random.default_rng(0).normal(0, noise, (4, 8, 40, 40))
    assert len(Tracker().track(Movie.from_array(pixels, (2, 1, 1))).edges) == 0


def test_blank_frames_and_tiles_change_nothing():
    pixels, _ = discs(6, frames=5)
    pixels[[0, 2]] = 0
    movie = Movie.from_array(pixels, (1, 1))
    whole, tiled = detect_blobs(movie), detect_blobs(movie, BlobSettings(tile=16))
    assert np.bincount(whole.frames).tolist() == [0, 9, 0, 9, 9]
    assert np.allclose(np.sort(whole.positions, axis=0), np.sort(tiled.positions, axis=0), atol=1e-3)


def test_tracking_and_scoring_do_not_import_torch(tmp_path):
    tifffile.imwrite(tmp_path / "m.tif", discs(4)[0].astype(np.uint16), photometric="minisblack")
    code = """import sys; from cellmri.app.cli import main
for words in ("cells track m.tif --axes tyx --voxel 1 1 1 --out a.csv", "cells score a.csv a.csv"):
    main(words.split(), standalone_mode=False)
assert "torch" not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "TP/FP/FN 27/0/0" in done.stdout, done.stderr


def test_real_ascidian_at_any_scale_and_its_doubts(shared):
    folder = shared / "data" / "ascidian"
    found, truth = read_detections(folder / "Pm07.detections.csv"), read_lineage(folder / "Pm07.truth.csv")
    lineage = Tracker().link(found)
    plain = score_lineages(lineage, truth, dense=True)
    assert plain.total >= 1.05 and plain.division_jaccard >= 0.85

    shuffled = found[np.random.default_rng(0).permutation(len(found))]
    larger = Tracker().link(replace(shuffled, positions=10 * shuffled.positions))
    scaled = score_lineages(larger, replace(truth, positions=10 * truth.positions), reach_um=70, dense=True)
    assert scaled.total == pytest.approx(plain.total, abs=0.001)

    wrong, doubtful = ~audit(lineage, truth).true_edges, np.argsort(lineage.edge_data["confidence"])
    assert wrong[doubtful[: len(wrong) // 20]].sum() >= 0.6 * wrong.sum() > 0
