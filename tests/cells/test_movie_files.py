"""Axes, positions and calibrations are read or asked for, and never guessed."""

import json
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from PIL import Image
from pylibCZIrw import czi

from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.movies import open_movie

PIXELS = np.random.default_rng(0).integers(0, 999, (6, 2, 5, 12, 16), dtype=np.uint16)  # t, c, z, y, x
VOXEL = (2, 0.5, 0.5)


def whole(movie):
    return np.stack([movie.stored(t) for t in range(len(movie))])


def write_planes(folder, name, suffix=".tif"):
    for t, c, z in np.ndindex(PIXELS.shape[:3]):
        path = folder / (name.format(t=t + 1, c=c, z=z, dye=["GFP", "RFP"][c]) + suffix)
        tifffile.imwrite(path, PIXELS[t, c, z]) if suffix == ".tif" else Image.fromarray(PIXELS[t, c, z]).save(path)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("dish_t{t:03}_z{z:02}_ch{c:02}", ".tif"),
        ("img_channel{c:03}_position000_time{t:09}_z{z:03}", ".tif"),
        ("exp 2_w{c}{dye}_Z{z}_T{t}", ".tif"),
        ("C{c}-z{z}-{t}", ".png"),
    ],
)
def test_a_file_for_each_plane_and_channel(tmp_path, name, suffix):
    write_planes(tmp_path, name, suffix)
    movie = open_movie(tmp_path, VOXEL, 1)
    assert np.array_equal(whole(movie), PIXELS[:, 1])
    assert np.array_equal(movie.frame(2, np.s_[1:3, :4, 8:]), PIXELS[2, 1, 1:3, :4, 8:])
    with pytest.raises(InputError, match="2 channel"):
        open_movie(tmp_path, VOXEL)
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(InputError, match="some are missing"):
        open_movie(tmp_path, VOXEL, 1)


def test_parts_of_a_name_that_say_nothing_are_asked_for(tmp_path):
    write_planes(tmp_path, "a_{t}_{z}_{dye}")
    with pytest.raises(InputError, match=r"3 part.*GFP, RFP.*--axes"):
        open_movie(tmp_path, VOXEL, 1)
    assert np.array_equal(whole(open_movie(tmp_path, VOXEL, 1, axes="TZCYX")), PIXELS[:, 1])
    assert np.array_equal(whole(open_movie(tmp_path, VOXEL, position="RFP", axes="tzpyx")), PIXELS[:, 1])


@pytest.mark.parametrize(
    "name", ["t{t}", "{t}0", "TM{t:05}_view0_{t:05}", "VID_2024-03-0{t}_1{t}-30-00", "A1_0{t}d12h00m"]
)
def test_a_file_for_each_frame(tmp_path, name):
    for t in range(6):
        tifffile.imwrite(tmp_path / f"{name.format(t=t + 1)}.tif", PIXELS[t, 0])
    assert np.array_equal(whole(open_movie(tmp_path, VOXEL)), PIXELS[:, 0])


def test_a_missing_frame_keeps_the_later_ones_in_their_place(tmp_path):
    for t in (0, 1, 2, 4, 5):
        tifffile.imwrite(tmp_path / f"t{t:03}.tif", PIXELS[t, 0])
    with pytest.warns(InputWarning, match="frame numbered 3 is missing"):
        movie = open_movie(tmp_path, VOXEL)
    assert np.array_equal(movie.frame(5), PIXELS[5, 0]) and not movie.frame(3).any()
    tifffile.imwrite(tmp_path / "t900.tif", PIXELS[0, 0])
    with pytest.raises(InputError, match="without gaps"):
        open_movie(tmp_path, VOXEL)


def ome_positions(path):
    with tifffile.TiffWriter(path := path / "a.ome.tif") as tiff:
        for at in range(2):
            sizes = {"PhysicalSizeZ": 1 + at, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
            tiff.write(PIXELS[:, at], metadata={"axes": "TZYX", "Name": f"well {at}", **sizes})
    return path


def multiscale(group, pixels, units=("micrometer",) * 3, scale=VOXEL):
    axes = [{"name": "t", "type": "time"}]
    axes += [
        {"name": name, "type": "space"} | ({"unit": unit} if unit else {})
        for name, unit in zip("zyx", units, strict=True)
    ]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, *scale]}]}
    group.attrs["multiscales"], group["0"] = [{"axes": axes, "datasets": [level]}], pixels


def bioformats2raw(path):
    root = zarr.create_group(path := path / "a.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    root.create_group("OME")
    for at in range(2):
        multiscale(root.create_group(str(at)), PIXELS[:, at])
    return path


def plate(path):
    root = zarr.create_group(
        path := path / "a.zarr", zarr_format=2, attributes={"plate": {"wells": [{"path": "A/1"}, {"path": "B/1"}]}}
    )
    for at, row in enumerate("AB"):
        well = root.create_group(row).create_group("1", attributes={"well": {"images": [{"path": "0"}]}})
        multiscale(well.create_group("0"), PIXELS[:, at])
    return path


def folder_of_positions(path):
    for t, at in np.ndindex(6, 2):
        about = {"axes": "ZYX", "unit": "um", "spacing": 2}
        tifffile.imwrite(path / f"xy{at + 7}_t{t}.tif", PIXELS[t, at], imagej=True, resolution=(2, 2), metadata=about)
    return path


def scenes(path):
    with czi.create_czi(str(path := path / "a.czi")) as file:
        for t, at, z in np.ndindex(PIXELS.shape[:3]):
            file.write(PIXELS[t, at, z], location=(50 * at - 9, 3), plane={"T": t, "Z": z}, scene=at)
        file.write_metadata(scale_x=0.5e-6, scale_y=0.5e-6, scale_z=2e-6)
    return path


def datasets(path):
    with h5py.File(path := path / "a.h5", "w") as file:
        for at in range(2):
            file[f"pos{at}/raw"] = PIXELS[:, at].transpose(0, 3, 2, 1)[..., None]
            tags = json.dumps({"axes": [{"key": key} for key in "txyzc"]})
            file[f"pos{at}/raw"].attrs.update(axistags=tags, element_size_um=VOXEL)
    return path


def leica(path):
    """The container as liffile documents it: a header of XML, and a block of pixels for each image."""
    dimensions = "".join(
        f'<DimensionDescription DimID="{number}" NumberOfElements="{size}" Origin="0" Length="{step * (size - 1)}" Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for number, size, step, stride in ((1, 16, 5e-7, 2), (2, 12, 5e-7, 32), (3, 5, 2e-6, 384), (4, 6, 90, 1920))
    )
    channel = '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="65535" Unit="" '
    channel += 'NameOfMeasuredQuantity="" LUTName="Gray" IsLUTInverted="0" BytesInc="0" BitInc="0"/>'
    images = "".join(
        f'<Element Name="Series{at}"><Data><Image><ImageDescription><Channels>{channel}</Channels><Dimensions>{dimensions}</Dimensions>'
        f'</ImageDescription></Image></Data><Memory Size="11520" MemoryBlockID="M{at}"/></Element>'
        for at in range(2)
    )
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{images}</Children></Element></LMSDataContainerHeader>'

    def block(text, size=b""):
        body = size + b"*" + len(text).to_bytes(4, "little") + text.encode("utf-16-le")
        return b"p\0\0\0" + len(body).to_bytes(4, "little") + body

    pixels = (block(f"M{at}", b"*" + (11520).to_bytes(8, "little")) + PIXELS[:, at].tobytes() for at in range(2))
    (path := path / "a.lif").write_bytes(block(xml) + b"".join(pixels))
    return path


@pytest.mark.parametrize("write", [ome_positions, bioformats2raw, plate, folder_of_positions, scenes, datasets, leica])
def test_positions_are_listed_and_chosen(tmp_path, write):
    path = write(tmp_path)
    for position in (None, 2, "nowhere"):
        with pytest.raises(InputError, match=r"holds 2 .* --position: 0"):
            open_movie(path, position=position)
    movie = open_movie(path, position="1")
    assert np.array_equal(whole(movie), PIXELS[:, 1]) and movie.voxel_um == pytest.approx(VOXEL)
    assert np.array_equal(movie.frame(4, np.s_[2:4, 3:9, 8:]), PIXELS[4, 1, 2:4, 3:9, 8:])


def test_positions_along_an_axis_are_not_depth(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS[:, :, 0], metadata={"axes": "TRYX"})
    with pytest.raises(InputError, match="--position"):
        open_movie(tmp_path / "a.tif", VOXEL)
    assert np.array_equal(whole(open_movie(tmp_path / "a.tif", VOXEL, position=1)), PIXELS[:, 1, :1])


@pytest.mark.parametrize("kept", ["in every file", "in the first", "in a companion"])
def test_one_ome_tiff_in_many_files(tmp_path, kept):
    def ome(t, body):
        return f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{t}">{body}</OME>'

    parts = "".join(
        f'<TiffData FirstT="{t}" PlaneCount="5"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(6)
    )
    image = f"""<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="16" SizeY="12" SizeZ="5" SizeC="1" SizeT="6"
        PhysicalSizeX="0.5" PhysicalSizeY="0.5" PhysicalSizeZ="2"><Channel ID="Channel:0" SamplesPerPixel="1"/>{parts}</Pixels></Image>"""
    master = "a.companion.ome" if kept == "in a companion" else "0.ome.tif"
    (tmp_path / "a.companion.ome").write_text(ome(9, image))
    for t in range(6):
        body = (
            image if kept == "in every file" or master == f"{t}.ome.tif" else f'<BinaryOnly MetadataFile="{master}"/>'
        )
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", PIXELS[t, 0], description=ome(t, body), metadata=None)
    for path in (tmp_path, tmp_path / "3.ome.tif"):
        assert (
            np.array_equal(whole(movie := open_movie(path)), PIXELS[:, 0])
            and movie.voxel_um == VOXEL
            and len(movie.files) == 6
        )
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(InputError, match="lacks frame 2"):
        open_movie(tmp_path)


@pytest.mark.parametrize("planes", [40, 43])
def test_a_hyperstack_that_stopped_early(tmp_path, planes):
    header = "ImageJ=1.54\nimages=60\nchannels=2\nslices=5\nframes=6\nhyperstack=true\n"
    tifffile.imwrite(
        tmp_path / "a.tif", PIXELS.swapaxes(1, 2).reshape(-1, 12, 16)[:planes], description=header, metadata=None
    )
    with pytest.warns(InputWarning, match="4 whole frames of the 6"):
        assert np.array_equal(whole(open_movie(tmp_path / "a.tif", VOXEL, 1)), PIXELS[:4, 1])


def appended(path, pixels):
    for frame in pixels:
        tifffile.imwrite(path, frame, append=True)


def slices(path, pixels):
    tifffile.imwrite(path, pixels, imagej=True, metadata={"axes": "ZYX"})


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.tif", tifffile.imwrite), ("a.tif", appended), ("a.tif", slices), ("a.npy", np.save), ("a.zarr", zarr.save)],
)
def test_a_stack_of_planes_is_not_taken_for_a_movie(tmp_path, name, write):
    write(path := tmp_path / name, PIXELS[:, 0, 0])
    with pytest.raises(InputError, match="--axes"):
        open_movie(path, VOXEL)
    with pytest.raises(InputError, match="needs 3 of the letters"):
        open_movie(path, VOXEL, axes="tzyx")
    assert np.array_equal(whole(open_movie(path, VOXEL, axes="tyx")), PIXELS[:, 0, :1])
    assert open_movie(path, VOXEL, axes="zyx").shape == (1, 6, 12, 16)


def test_what_may_be_channels_is_not_taken_for_depth(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS[:, :, 0])
    with pytest.raises(InputError, match="--axes"):
        open_movie(tmp_path / "a.npy", VOXEL)


@pytest.mark.parametrize(
    ("units", "scale", "lacking"),
    [((None, "um", "um"), (1, 0.5, 0.5), "z"), ((None,) * 3, (1, 0.5, 0.5), "z"), ((None,) * 3, (1, 1, 1), "z, y, x")],
)
def test_a_placeholder_scale_is_no_calibration(tmp_path, units, scale, lacking):
    multiscale(zarr.create_group(tmp_path / "a.zarr"), PIXELS[:, 0], units, scale)
    with pytest.raises(InputError, match=f"no physical size for {lacking}\\. .*--pixels"):
        open_movie(tmp_path / "a.zarr")
    movie = open_movie(tmp_path / "a.zarr", pixels=True)
    assert (movie.voxel_um, movie.unit) == ((1, 1, 1), "pixel")


def test_arrays_open_and_other_things_are_named():
    assert open_movie(PIXELS[:, 0, 0], pixels=True).shape == (6, 1, 12, 16)
    assert np.array_equal(whole(open_movie(PIXELS, VOXEL, 1, axes="tczyx")), PIXELS[:, 1])
    for wrong in (PIXELS[0, 0, 0], pd.DataFrame(), None):
        with pytest.raises(InputError, match="A movie is a path, or an array"):
            open_movie(wrong, VOXEL)


def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    (tmp_path / "a.nd2").touch()
    with pytest.raises(InputError, match=r"`microscopes` extra. Run: pip install"):
        open_movie(tmp_path / "a.nd2")


@pytest.mark.parametrize("suffix", ["tif", "czi", "nd2", "lif", "h5", "npy"])
def test_a_file_that_is_no_image_gets_a_message(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text("version https://git-lfs.github.com/spec/v1\n" * 9)
    with pytest.raises(InputError, match="not a readable movie"):
        open_movie(path, VOXEL)
