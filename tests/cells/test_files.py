"""Movies and lineages, as they are really saved."""

import gzip
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from cellmri.base.errors import InputError
from cellmri.cells.formats import read_lineage, read_lineages, write_lineages
from cellmri.cells.io.annotations import with_tag
from cellmri.cells.lineage import sketch
from cellmri.cells.movies import open_movie

PIXELS = np.random.default_rng(0).integers(0, 999, (3, 2, 5, 12, 16), dtype=np.uint16)  # t, c, z, y, x
FLY = (2.03, 0.406, 0.406)


def ome_zarr(path, version, unit="micrometer"):
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": unit} for name in "zyx"]
    size = 1000 if unit == "nanometer" else 1
    levels = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [2, 1, 2 * size, step * size / 2, step * size / 2]},
                {"type": "translation", "translation": [0, 0, 0, (9.75 + step / 4) * size, (19.75 + step / 4) * size]},
            ],
        }
        for level, step in enumerate((1, 2))
    ]
    about = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group = zarr.create_group(path, zarr_format=version, attributes={"ome": about} if version == 3 else about)
    group["0"], group["1"] = PIXELS, PIXELS[..., ::2, ::2]
    return path


def ome_tiff(path):
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5, "TimeIncrement": 120}
    tifffile.imwrite(path, PIXELS, ome=True, photometric="minisblack", metadata={"axes": "TCZYX", **sizes})
    return path


def imagej(path):
    about = {"axes": "TZCYX", "unit": "um", "spacing": 2, "finterval": 120}
    tifffile.imwrite(path, PIXELS.swapaxes(1, 2), imagej=True, resolution=(2, 2), metadata=about)
    return path


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: ome_zarr(folder / "a.zarr", 2),
        lambda folder: ome_zarr(folder / "a.ome.zarr", 3, "nanometer"),
        lambda folder: ome_tiff(folder / "a.ome.tif"),
        lambda folder: imagej(folder / "é a.tif"),
    ],
)
def test_every_container_gives_the_same_movie(tmp_path, write):
    path = write(tmp_path)
    movie = open_movie(path, channel=1)
    assert movie.shape == (3, 5, 12, 16) and movie.voxel_um == pytest.approx((2, 0.5, 0.5)) and movie.interval_s == 120
    assert np.array_equal(movie.frame(2), PIXELS[2, 1])
    assert np.array_equal(movie.frame(1, (slice(1, 3), slice(4), slice(8, None))), PIXELS[1, 1, 1:3, :4, 8:])
    assert open_movie(path, (3, 1, 1), 0).voxel_um == (3, 1, 1)
    with pytest.raises(InputError, match="--channel"):
        open_movie(path)


def test_translation_and_levels(tmp_path):
    path = ome_zarr(tmp_path / "a.zarr", 3)
    coarse = open_movie(path, channel=0, level=1)
    assert open_movie(path, channel=0).origin_um == (0, 10, 20)
    assert (coarse.shape, coarse.voxel_um, coarse.origin_um) == ((3, 5, 6, 8), (2, 1, 1), (0, 10.25, 20.25))
    assert open_movie(path, (4, 1, 1), 0, level=1).voxel_um == (4, 2, 2)
    with pytest.raises(InputError, match="no level 2"):
        open_movie(path, channel=0, level=2)


def test_movies_that_cannot_be_tracked_leave_nothing(tmp_path, cli):
    frames, out = tmp_path / "frames", tmp_path / "out" / "x.geff"
    frames.mkdir()
    for t in range(3):
        tifffile.imwrite(frames / f"{t}.tif", PIXELS[t, 0], resolution=(72, 72), resolutionunit="inch")
    assert "no voxel size" in cli("cells", "track", frames, "--out", out, fails=True)
    tifffile.imwrite(frames / "3.tif", PIXELS[0, 0, :, :6])
    assert "3.tif" in cli("cells", "track", frames, "--voxel", 1, 1, 1, "--out", out, fails=True)
    assert not out.parent.exists()


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ("1,0,0,0,7", "absent node 7"),
        ("1,0,0,0,\n1,1,0,0,", "id 1 is repeated"),
        ("1,0,NaN,0,", "row 2"),
        ("1,0,0,0,2\n2,1,0,0,1", "cycle"),
    ],
)
def test_bad_lineages_are_named_and_leave_nothing(tmp_path, cli, rows, complaint):
    (tmp_path / "bad.csv").write_text(f"id,t,y,x,parent\n{rows}\n")
    message = cli("cells", "convert", tmp_path / "bad.csv", tmp_path / "out.geff", fails=True)
    assert complaint in message and "bad.csv" in message and len(message.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


@pytest.mark.parametrize(("name", "format"), [("a.csv", None), ("a.geff", None), ("a.csv.gz", "kaggle")])
@pytest.mark.parametrize("lineage", [sketch("0:20 1:20.5 2:10", "1:20.5 2:30"), sketch("0:1")])
def test_round_trips_keep_64_bit_ids(tmp_path, name, format, lineage):
    lineage = replace(lineage, ids=lineage.ids + 2**62 + 1, voxel_um=(1, 0.5, 0.5))
    write_lineages(lineage, tmp_path / name, format)
    again = read_lineage(tmp_path / name, lineage.voxel_um)
    assert all(np.array_equal(getattr(again, part), getattr(lineage, part)) for part in ("ids", "positions", "edges"))


def test_a_submission_counts_voxels_from_the_origin(tmp_path):
    lineage = replace(sketch("0:103"), voxel_um=(1, 0.5, 0.5), origin_um=(0, 0, 100))
    write_lineages(lineage, tmp_path / "s.csv", "kaggle")
    assert pd.read_csv(tmp_path / "s.csv")["x"].tolist() == [6]


def test_real_submission_gzipped_scores_the_same(tmp_path, shared, cli):
    folder = shared / "data" / "biohub"
    (tmp_path / "s.csv.gz").write_bytes(gzip.compress((folder / "classic-submission.csv").read_bytes(), 1))
    cli("cells", "score", tmp_path / "s.csv.gz", folder / "truth", "--table", tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv", index_col="video")
    assert table.loc["44b6_0113de3b"].iloc[:6].tolist() == [37, 3, 13, 0, 1, 0]
    assert read_lineages(folder / "truth")["44b6_0113de3b"].voxel_um == (1.625, 0.40625, 0.40625)


@pytest.mark.parametrize("voxel", [FLY, (0.406, 0.406, 0.406)])
def test_real_mastodon_project_equals_its_table(shared, cli, voxel):
    folder = shared / "data" / "drosophila"
    project, table = read_lineage(folder / "tgmm-mini.mastodon", voxel), read_lineage(folder / "tgmm-lineage.csv", FLY)
    assert np.allclose(np.sort(project.positions, axis=0), np.sort(table.positions, axis=0), atol=0.03)
    assert len(project.edges) == len(table.edges) and (project.child_counts == 2).sum() == 53


def test_mastodon_registration_is_undone_frame_by_frame(tmp_path, shared):
    source = shared / "data" / "drosophila" / "tgmm-mini.mastodon"
    shutil.copy(source, tmp_path / "fly.mastodon")
    with zipfile.ZipFile(source) as project:
        xml = project.read("dataset.xml.backup").decode()
    view = '<ViewRegistration timepoint="3" setup="0">'
    shift = '<ViewTransform type="affine"><affine>1 0 0 10 0 1 0 0 0 0 1 20</affine></ViewTransform>'
    xml = (
        xml.replace(view, view + shift)
        .replace("<unit>pixel", "<unit>µm")
        .replace("1.0 1.0 5.0</size>", "2 2 10</size>")
    )
    (tmp_path / "datasethdf5.xml").write_text(xml, encoding="utf-8")
    plain, moved = read_lineage(source, (10, 2, 2)), read_lineage(tmp_path / "fly.mastodon")
    assert np.allclose(moved.positions - plain.positions, np.outer(plain.frames == 3, [-40, 0, -20]))


def test_mastodon_tags_select_spots(shared):
    project = read_lineage(shared / "data" / "drosophila" / "tgmm-mini.mastodon", FLY)
    column, labels = next((name, labels) for name, labels in project.node_data.items() if (labels != "").any())
    label = max(labels.tolist())
    chosen = with_tag(project, f"{column.removeprefix('tag:')}:{label}")
    assert 0 < len(chosen) == (labels == label).sum() < len(project)
    with pytest.raises(InputError, match=f"Did you mean '{label}'"):
        with_tag(project, label + "x")
