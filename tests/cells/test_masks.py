"""Masks in, masks out, and what is measured on them."""

from dataclasses import replace
from xml.etree import ElementTree

import geff
import geff.convert
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import cellmri
from cellmri.app.cells_data import on_disk
from cellmri.base.errors import InputError
from cellmri.cells.dataset import find_videos
from cellmri.cells.formats import read_lineage, write_lineages
from cellmri.cells.lineage import sketch
from cellmri.cells.movies import open_movie


def dish(depth=1, offset=0):
    """Nine cells that creep, with labels shuffled in each frame. The middle one divides after frame 2."""
    masks, rng = np.zeros((7, depth, 90, 90), np.uint32), np.random.default_rng(0)
    for t, frame in enumerate(masks):
        names = offset + 1 + rng.permutation(10)
        for name, (y, x) in zip(names, 14 + 24 * np.array(list(np.ndindex(3, 3))), strict=False):
            frame[:, y : y + 12, x + t // 2 : x + 12 + t // 2] = name
        if t > 2:
            frame[:, 30:58, 34:56] = 0
            frame[:, 35:41, 39:51], frame[:, 47:53, 39:51] = names[4], names[9]
    return masks if depth > 1 else masks[:, 0]


@pytest.mark.parametrize(("depth", "offset", "name"), [(1, 0, "a.tif"), (5, 70_000, "a.tif"), (5, 0, "a.zarr")])
def test_the_users_own_outlines_come_back_by_track(tmp_path, depth, offset, name):
    masks, voxel = dish(depth, offset), (2, 0.5, 0.5)
    table = cellmri.link(masks, movie=3.0 * masks, voxel=voxel, masks_out=tmp_path / name).to_frame()
    painted = open_movie(tmp_path / name)
    assert table["track"].nunique() == 11 and painted.voxel_um[1:] == voxel[1:]
    for row in table.itertuples():
        own = masks[row.t] == row.label
        assert np.array_equal(painted.stored(row.t).reshape(own.shape) == row.track, own)
        assert row.size == own.sum() * (0.5 if depth > 1 else 0.25) and row.intensity == 3 * row.label


def test_bare_masks_take_axes_and_voxel_from_their_movie(tmp_path, cli):
    masks, about = dish().astype(np.uint16), {"axes": "TCYX", "unit": "um", "finterval": 60}
    tifffile.imwrite(tmp_path / "masks.tif", masks)
    tifffile.imwrite(
        tmp_path / "movie.tif", np.stack([masks, 2 * masks], 1), imagej=True, resolution=(2, 2), metadata=about
    )
    images = "--movie", tmp_path / "movie.tif"
    cli("cells", "link", tmp_path / "masks.tif", *images, "--out", tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    assert (table["intensity_1"] == 2 * table["label"]).all() and table["size"].max() == 36
    cli(
        "cells",
        "measure",
        tmp_path / "a.csv",
        *images,
        "--masks",
        tmp_path / "masks.tif",
        "--colour",
        "size",
        "--out",
        tmp_path / "m",
    )
    cells = pd.read_csv(tmp_path / "m/cells.csv")
    assert np.allclose(cells[["track", "size", "intensity_1"]], table[["track", "size", "intensity_1"]])
    assert cells.groupby("generation")["size"].median().tolist() == [36, 18]
    assert all((tmp_path / "m" / name).read_bytes().startswith(b"%PDF") for name in ("trees.pdf", "aligned.pdf"))
    with pytest.raises(InputError, match=r"\(7, 1, 90, 90\).*\(7, 1, 90, 80\)"):
        cellmri.link(masks, movie=masks[..., :80], pixels=True)


def test_only_a_missed_cell_is_filled_in_and_the_challenge_gets_real_outlines(tmp_path):
    masks = dish()
    masks[4] = 0
    linked = cellmri.link(masks, tmp_path / "01_RES", voxel=(1, 1), format="ctc")
    assert (linked.node_data["label"] == 0).sum() == 10 and len(set(linked.components)) == 9
    written = np.stack([tifffile.imread(file) for file in sorted((tmp_path / "01_RES").glob("*.tif"))])
    assert np.array_equal(written > 0, masks > 0) and len(set(read_lineage(tmp_path / "01_RES").components)) == 9


def test_track_outlines_the_nuclei_that_it_finds(tmp_path):
    nuclei = dish()[:3] > 0
    movie = np.random.default_rng(0).poisson(20 + 200 * gaussian_filter(nuclei * 1.0, (0, 1.5, 1.5)))
    cellmri.track(movie, pixels=True, diameter=12, masks_out=tmp_path / "a.tif")
    painted = tifffile.imread(tmp_path / "a.tif")
    assert painted.max() == 9 and ((painted > 0) & nuclei).sum() > 0.85 * ((painted > 0) | nuclei).sum()


def test_a_cell_cut_in_two_for_one_frame_has_not_divided():
    masks = dish()
    masks[2, 14:20, 15:27] = 99
    assert (cellmri.link(masks, pixels=True).child_counts == 2).sum() == 1


@pytest.mark.parametrize(
    ("name", "file", "reach", "least"),
    [("epidermis", "masks.tif", 2, [0.92, 0.79]), ("nuclei", "outlines.tif", 10, [0.985, 0.88])],
)
def test_real_masks(shared, name, file, reach, least):
    linked = cellmri.link(shared / "data" / name / file)
    dense = cellmri.score(linked, shared / "data" / name / "truth.csv", reach_um=reach, dense=True).dense
    assert (dense[["dense_edge_jaccard", "division_f1"]] >= least).all()
    assert not len(linked.dropped) and (linked.node_data["label"] == 0).sum() < 10
    assert name == "epidermis" or not len(cellmri.measure(linked, 600).cycles)


def test_a_doubtful_cycle_stays_out_of_the_summary():
    family = sketch("0:0 1:1 2:1 3:1 4:1 5:2", "4:1 5:3", "0:0 1:9 2:9 3:9 4:9 5:8", "4:9 5:7")
    unsure = np.where(family.positions[family.edges[:, 1], 2] == 7, 0.2, 0.9)
    found = cellmri.measure(replace(family, edge_data={"confidence": unsure}), 60)
    assert found.tracks.query("complete")["confidence"].tolist() == [0.9, 0.2] and "1 doubtful left out" in repr(found)
    assert found.cycles.tolist() == [4] and sorted(found.tracks["name"])[:3] == ["1", "1.1", "1.1.1"]


def test_a_trackmate_session_holds_the_lineage(tmp_path):
    family = replace(sketch("0:20 1:20 2:10 4:10", "1:20 2:30", "3:70"), voxel_um=(2, 0.5, 0.5), interval_s=30)
    write_lineages(family, tmp_path / "a.xml")
    again, model = read_lineage(tmp_path / "a.xml"), ElementTree.parse(tmp_path / "a.xml").find("Model")
    assert again.to_frame().sort_values("id", ignore_index=True).equals(family.to_frame())
    declared = {one.get("feature") for one in model.iter("Feature")} | {"ID", "name"}
    assert all(set(one.attrib) <= declared for tag in ("Spot", "Edge", "Track") for one in model.iter(tag))


@pytest.mark.filterwarnings("ignore::UserWarning")  # It misses a log, display settings and an image.
def test_another_projects_reader_opens_our_trackmate_session(tmp_path, shared):
    worm = read_lineage(shared / "data" / "worm" / "truth.csv")
    write_lineages(worm := worm.keep_nodes(worm.frames < 30), tmp_path / "a.xml")
    geff.convert.from_trackmate_xml_to_geff(tmp_path / "a.xml", tmp_path / "a.geff")
    graph = geff.read(tmp_path / "a.geff", backend="networkx")[0]
    assert set(graph.edges) == set(map(tuple, worm.ids[worm.edges].tolist()))
    assert np.allclose([[graph.nodes[node][f"POSITION_{axis}"] for axis in "ZYX"] for node in worm.ids], worm.positions)


@pytest.mark.parametrize(
    ("file", "are_masks"),
    [
        ("epidermis/masks.tif", True),
        ("nuclei/outlines.tif", True),
        ("worm/masks.tif", True),
        ("nuclei/movie.tif", False),
        ("myoblasts/movie.tif", False),
        ("worm/movie.tif", False),
    ],
)
def test_training_tells_masks_from_a_movie_by_their_pixels(shared, file, are_masks):
    path, reading = shared / "data" / file, dict.fromkeys(["voxel", "channel", "tag", "position", "axes"])
    movie = open_movie(path)
    for source, voxel in ((path, None), (np.stack([movie.stored(t) for t in range(2)]), movie.voxel_um)):
        given = reading | {"voxel": voxel, "pixels": False, "axes": voxel and "tzyx"}
        folder, left = on_disk((source, sketch("0:5 1:6")), given)
        assert find_videos(folder, **left)[0].is_movie != are_masks
