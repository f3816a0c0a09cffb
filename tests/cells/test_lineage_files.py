"""Lineages, detections and masks as other programs write them."""

import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from geff.core_io import write_arrays
from geff_spec import Axis, GeffMetadata

from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.detections import detect_labels, read_detections
from cellmri.cells.formats import read_lineage
from cellmri.cells.lineage import sketch
from cellmri.cells.movies import open_movie

MICRONS = {"unit": "micrometer"}


def geff(path, times=(0, 1, 2, 3), time={}, z=MICRONS, flat=MICRONS, directed=True, **more):  # noqa: B006
    axes = [
        Axis(name="t", type="time", **time),
        Axis(name="z", type="space", **z),
        *(Axis(name=n, type="space", **flat) for n in "yx"),
    ]
    columns = {"t": times, "z": [1.0, 2, 3, 4], "y": [5.0] * 4, "x": [6.0] * 4, **more}
    edges = np.array([[0, 1], [1, 2], [2, 3]] if directed else [[1, 0], [1, 2], [3, 2]], dtype=np.uint64)
    about = GeffMetadata(directed=directed, axes=axes, node_props_metadata={}, edge_props_metadata={})
    properties = {name: {"values": np.array(values), "missing": None} for name, values in columns.items()}
    write_arrays(path, np.arange(4, dtype=np.uint64), properties, edges, {}, about)
    return path


@pytest.mark.parametrize(
    ("given", "frames", "interval"),
    [
        ({"times": [0.0, 5, 10, 15], "time": {"unit": "minute"}}, [0, 1, 2, 3], 300),
        ({"times": [60.2, 90.1, 119.5, 180.2], "time": {"unit": "second"}}, [2, 3, 4, 6], 30),
        ({"times": [0.0, 1, 7.5, 9], "time": {"unit": "second"}, "FRAME": [0, 1, 2, 3]}, [0, 1, 2, 3], 3),
        ({"time": {"unit": "frame", "scale": 2, "scaled_unit": "minute"}}, [0, 1, 2, 3], 120),
        ({"directed": False}, [0, 1, 2, 3], None),
    ],
)
def test_geff_gives_frames_and_parents(tmp_path, given, frames, interval):
    lineage = read_lineage(geff(tmp_path / "a.geff", **given))
    assert lineage.frames.tolist() == frames and lineage.parents.tolist() == [-1, 0, 1, 2]
    assert lineage.interval_s == pytest.approx(interval)


def test_geff_with_uneven_times_is_refused(tmp_path):
    with pytest.raises(InputError, match="uneven"):
        read_lineage(geff(tmp_path / "a.geff", [0.0, 10, 26, 41], {"unit": "second"}))


def test_geff_inside_its_movie(tmp_path):
    zarr.create_group(tmp_path / "movie.zarr", zarr_format=2)["0"] = np.zeros((4, 8, 8))
    inside = geff(tmp_path / "movie.zarr" / "tracks")
    assert len(read_lineage(inside)) == len(read_lineage(inside.parent)) == 4
    assert open_movie(inside.parent, pixels=True, axes="tyx").shape == (4, 1, 8, 8)


@pytest.mark.parametrize(
    "attributes", [{"geff_version": "0.1.1", "directed": True}, {"geff": {"geff_version": "0.2.0", "directed": True}}]
)
def test_an_old_geff_is_named(tmp_path, attributes):
    zarr.create_group(tmp_path / "a.geff", zarr_format=2, attributes=attributes)
    with pytest.raises(InputError, match=r"version 0\.[12].* too old"):
        read_lineage(tmp_path / "a.geff")


@pytest.mark.parametrize(
    ("z", "flat", "x"), [({"scale": 1}, {"scale": 0.5}, 3), ({}, MICRONS, 6), ({"scale": 1}, {"scale": 1}, 1.5)]
)
def test_a_placeholder_scale_in_geff_is_no_calibration(tmp_path, z, flat, x):
    with pytest.raises(InputError, match="axis z has no calibration"):
        read_lineage(path := geff(tmp_path / "a.geff", z=z, flat=flat))
    lineage = read_lineage(path, (3, 0.25, 0.25))
    assert lineage.positions[0, ::2].tolist() == [3, x] and lineage.voxel_um[0] == 3


def test_a_mastodon_project_from_windows(tmp_path, shared):
    source, voxel = shared / "data/drosophila/tgmm-mini.mastodon", (2.03, 0.406, 0.406)
    (tmp_path / "data").mkdir()
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "a.mastodon", "w") as new:
        (tmp_path / "data/fly.xml").write_bytes(old.read("dataset.xml.backup"))
        for name in set(old.namelist()) - {"dataset.xml.backup"}:
            content = old.read(name)
            new.writestr(
                name, content.replace(b"../datasethdf5.xml", rb"..\data\fly.xml") if name == "project.xml" else content
            )
    assert np.allclose(read_lineage(tmp_path / "a.mastodon", voxel).positions, read_lineage(source, voxel).positions)
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(InputError, match=r"fly\.xml, which is needed"):
        read_lineage(tmp_path / "a.mastodon", voxel)


@pytest.mark.parametrize(
    ("header", "voxel", "place"),
    [
        ("t,z_um,y,x", None, [2, 4, 6]),
        ("T,Z (µm),Y (µm),X (µm)", (9, 9, 9), [2, 4, 6]),
        ("frame,Slice,POSITION_Y,POSITION_X", (3, 1, 1), [6, 4, 6]),
        ("frame,centroid-0,centroid-1,centroid-2", None, [2, 4, 6]),
        ("t,z_nm,y_nm,x_nm", None, [0.002, 0.004, 0.006]),
    ],
)
def test_depth_is_used_under_any_name(tmp_path, header, voxel, place):
    (path := tmp_path / "a.csv").write_text(f"{header},id,parent\n0,2,4,6,1,\n1,3,4,6,2,1\n", encoding="utf-8")
    for read in (read_detections, read_lineage):
        assert np.allclose(read(path, voxel).positions[0], place) and np.allclose(
            read(pd.read_csv(path), voxel).positions[0], place
        )


@pytest.mark.parametrize(
    "header", ["ID,FRAME,POSITION_Z,POSITION_Y,POSITION_X,parent", "node_id,frame,z,y,x,parent_id"]
)
def test_a_parent_column_is_never_lost(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\n1,0,0,0,0,\n2,1,0,0,0,1\n")
    assert read_lineage(tmp_path / "a.csv").edges.tolist() == [[0, 1]]


def test_slices_need_a_voxel():
    with pytest.raises(InputError, match="z counts voxels"):
        read_detections(pd.DataFrame({"t": [0, 1], "Slice": [3, 4], "y": 1, "x": 1}))


def test_repeated_rows_give_the_clean_result(tmp_path, shared, cli):
    inputs = shared / "checks/inputs"
    said = cli("cells", "link", inputs / "duplicate-detections/dup10.csv", "--out", tmp_path / "a.csv")
    table = pd.read_csv(inputs / "duplicate-detections/dup10.csv")
    table.drop_duplicates().to_csv(tmp_path / "clean.csv", index=False)
    cli("cells", "link", tmp_path / "clean.csv", "--out", tmp_path / "b.csv")
    assert f"{table.duplicated().sum()} row(s) repeat" in said and " 0 divisions" in said
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


@pytest.mark.parametrize("times", [[0, 61, 119, 180], [0, 30, 60, 90], [0, 2, 5, 7]])
def test_seconds_are_not_frames(times):
    with pytest.raises(InputError, match="looks like a time"):
        read_detections(np.column_stack([times, np.ones((4, 2))]))


def test_a_cycle_and_a_wrong_type_are_refused():
    with pytest.raises(InputError, match="cycle"):
        sketch("0:0 1:0 0:0")
    for read in (read_lineage, read_detections):
        with pytest.raises(InputError, match="not a dict"):
            read({})


def test_trackmate_spots_alone_cannot_divide(tmp_path):
    (tmp_path / "a_spots.csv").write_text(
        "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,FRAME\n5,0,20,0,0,0\n6,0,10,0,0,1\n7,0,30,0,0,1\n"
    )
    with pytest.raises(InputError, match="track 0 divides"):
        read_lineage(tmp_path / "a_spots.csv")


CELLS = np.zeros((3, 60, 60), np.int64)
for number, (y, x) in enumerate(np.ndindex(4, 4), 1):
    CELLS[:, 4 + 14 * y : 11 + 14 * y, 4 + 14 * x : 11 + 14 * x] = number


def detected(masks):
    return detect_labels(open_movie(masks, pixels=True))


@pytest.mark.parametrize(
    "masks",
    [
        CELLS > 0,
        255 * (CELLS > 0),
        2 - (CELLS > 0),
        1 + (CELLS > 0),
        CELLS.astype(np.float32),
        (CELLS + 2**40) * (CELLS > 0),
    ],
)
def test_classes_and_large_labels_give_the_same_cells(masks):
    assert np.array_equal(detected(masks).positions, detected(CELLS).positions) and len(detected(masks)) == 48


@pytest.mark.parametrize(
    ("masks", "complaint"),
    [
        (np.where(CELLS > 0, 2 + CELLS % 2, 1), "3 classes"),
        (np.random.default_rng(0).poisson(100, CELLS.shape), "grey values"),
        (0 * CELLS, "all its frames are empty"),
    ],
)
def test_what_is_not_masks_is_named(masks, complaint):
    with pytest.raises(InputError, match=complaint):
        detected(masks)


def test_a_label_in_two_pieces_is_one_cell():
    cut, stray = CELLS.copy(), CELLS.copy()
    cut[:, 7], stray[1, 58:, 58:] = 0, 1
    assert np.array_equal(detected(cut).positions, detected(CELLS).positions)
    with pytest.warns(InputWarning, match=r"1 label.*1 in frame 1"):
        assert np.array_equal(detected(stray).positions, detected(CELLS).positions)


def test_vast_label_images_are_refused(tmp_path, cli):
    zarr.create_array(tmp_path / "a.zarr", shape=(2, 2000, 4000, 4000), dtype="uint16")
    assert "and the limit is" in cli(
        "cells", "link", tmp_path / "a.zarr", "--voxel", 1, 1, 1, "--out", tmp_path / "a.csv", fails=True
    )


@pytest.mark.parametrize("name", ["a.csv", "a.geff"])
def test_a_lineage_in_pixels_says_so(tmp_path, cli, name):
    tifffile.imwrite(tmp_path / "masks.tif", CELLS.astype(np.uint8), photometric="minisblack")
    cli("cells", "link", tmp_path / "masks.tif", "--axes", "tyx", "--pixels", "--out", tmp_path / name)
    assert read_lineage(tmp_path / name).unit == "pixel" and "px/min" in cli(
        "cells", "measure", tmp_path / name, "--interval", 60
    )
    scaled = read_lineage(tmp_path / name, (0.5, 0.5))
    assert (scaled.unit, scaled.positions[0, 2], scaled.voxel_um) == ("micrometer", 3.5, (1, 0.5, 0.5))
