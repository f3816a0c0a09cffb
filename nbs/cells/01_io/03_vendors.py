# %% [markdown]
# # Zeiss, Nikon and Leica
#
# Each maker's format has a library that reads it a plane at a time: Zeiss's own pylibCZIrw for CZI, nd2 for Nikon's ND2, and liffile for Leica's LIF.
# They come with the `microscopes` extra, because most users need none of them, and pylibCZIrw is under the LGPL. A file is opened afresh for each read,
# so a movie can be sent to a cluster.

# %%
#| default_exp cells.io.vendors

# %%
#| exporti
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cellmri.base.errors import missing_extra
from cellmri.cells.io.images import Index, Position, Source, assembled, chosen_position


# %%
#| exporti
def _reader(module: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(f"Reading {path.name}", "microscopes") from None


def _letters(names: Any) -> str:
    known = {"T": "t", "Z": "z", "C": "c", "S": "c", "λ": "c", "Λ": "c", "Y": "y", "X": "x", "P": "p", "M": "p"}
    return "".join(known.get(name, "?") for name in names)


# %% [markdown]
# ## CZI
#
# Stage positions are *scenes*, each a rectangle on one large canvas, whose tiles the library stitches. Distances are in metres. Light-sheet views and
# illuminations are further axes, and stay unnamed until the user says what to make of them.


# %%
#| exporti
def czi_source(path: Path, position: Position = None) -> Source:
    czi = _reader("pylibCZIrw.czi", path)
    with czi.open_czi(str(path)) as file:
        scenes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        scene, (left, top, width, height) = list(scenes.items())[
            chosen_position(path, [str(one or 0) for one in scenes], position)
        ]
        spans = {name: range(*span) for name, span in file.total_bounding_box.items() if name not in "XY"}
        spans = {name: span for name, span in spans.items() if len(span) > 1}
        about, colours = ElementTree.fromstring(file.raw_metadata), "Bgr" in file.get_channel_pixel_type(0)
    outer = tuple(map(len, spans.values()))

    def index(wanted: Index) -> Any:
        with czi.open_czi(str(path)) as file:

            def plane(place: Index, within: Index) -> Any:
                at = {name: span[step] for (name, span), step in zip(spans.items(), place, strict=True)}
                down: slice = within[0]
                across: slice = within[1]
                rows, columns = range(top, top + height)[down], range(left, left + width)[across]
                box = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
                pixels = file.read(roi=box, plane=at, scene=scene)[:: rows.step, :: columns.step, ::-1]
                return pixels[..., within[2] if colours else 0]

            return assembled(outer, plane)(wanted)

    metres = {axis: float(about.findtext(f".//Scaling//Distance[@Id='{axis.upper()}']/Value") or 0) for axis in "zyx"}
    interval = float(about.findtext(".//Dimensions/T/Positions/Interval/Increment") or 0)
    axes, shape = _letters(spans) + "yx" + "c" * colours, (*outer, height, width, *[3] * colours)
    return Source(axes, shape, index, {axis: 1e6 * size for axis, size in metres.items() if size}, {}, interval or None)


# %% [markdown]
# ## ND2
#
# The library reports 1 µm for an axis that was never calibrated, so the file's own flags are asked first. The time between frames is that at which they
# were really taken, since a microscope that cannot keep up with its plan simply runs late.


# %%
#| exporti
def nd2_source(path: Path, position: Position = None) -> Source:
    nd2 = _reader("nd2", path)
    with nd2.ND2File(path) as file:
        sizes, voxel, interval = dict(file.sizes), file.voxel_size(), 0.0
        outer = tuple(size for name, size in sizes.items() if name not in "CYXS")
        calibrated = (True,) * 3 if file.is_legacy else file.metadata.channels[0].volume.axesCalibrated
        if sizes.get("T", 1) > 1 and not file.is_legacy:
            last = np.ravel_multi_index(
                [(size - 1) * (name == "T") for name, size in sizes.items()][: len(outer)], outer
            )
            start, stop = (file.frame_metadata(int(at)).channels[0].time.relativeTimeMs for at in (0, last))
            interval = (stop - start) / 1000 / (sizes["T"] - 1)
    if "P" not in sizes:
        chosen_position(path, ["0"], position)

    def index(wanted: Index) -> Any:
        with nd2.ND2File(path) as file:

            def plane(place: Index, within: Index) -> Any:
                return np.array(file.read_frame(int(np.ravel_multi_index(place, outer)) if outer else 0)[within])

            return assembled(outer, plane)(wanted)

    sizes_um = {axis: size for axis, size, known in zip("xyz", voxel, calibrated, strict=True) if known}
    return Source(_letters(sizes), tuple(sizes.values()), index, sizes_um, {}, interval or None)


# %% [markdown]
# ## LIF
#
# A project holds every image of a session, by name, and gives each axis its coordinates in metres or seconds. The tiles of a mosaic are not stitched, and
# count as positions of their image.


# %%
#| exporti
def lif_source(path: Path, position: Position = None) -> Source:
    liffile = _reader("liffile", path)
    with liffile.LifFile(path) as file:
        tiles = {
            image.path + (f"/{tile}" if "M" in image.sizes else ""): (at, {"M": tile} if "M" in image.sizes else {})
            for at, image in enumerate(file.images)
            if not image.is_flim
            for tile in range(image.sizes.get("M", 1))
        }
        number, tile = list(tiles.values())[chosen_position(path, list(tiles), position)]
        image = file.images[number]
        outer = {name: size for name, size in image.sizes.items() if name not in ("M", *image.frames.frame_dims)}
        sizes = outer | image.frames.frame_sizes
        steps = {name: abs(float(along[1] - along[0])) for name, along in image.coords.items() if len(along) > 1}

    def index(wanted: Index) -> Any:
        with liffile.LifFile(path) as file:

            def plane(place: Index, within: Index) -> Any:
                return file.images[number].frame(**tile, **dict(zip(outer, place, strict=True)))[within]

            return assembled(list(outer.values()), plane)(wanted)

    sizes_um = {name.lower(): 1e6 * step for name, step in steps.items() if name in "ZYX"}
    return Source(_letters(sizes), tuple(sizes.values()), index, sizes_um, {}, steps.get("T"))


# %% [markdown]
# Two scenes of three frames, written by Zeiss's library. We read a corner of the second.

# %%
from tempfile import TemporaryDirectory

from pylibCZIrw import czi

scratch, pixels = TemporaryDirectory(), np.arange(2 * 3 * 6 * 8, dtype=np.uint16).reshape(2, 3, 6, 8)
with czi.create_czi(str(saved := Path(scratch.name, "dish.czi"))) as file:
    for scene, t in np.ndindex(2, 3):
        file.write(pixels[scene, t], location=(100 * scene, 0), plane={"T": t}, scene=scene)
    file.write_metadata(scale_x=0.5e-6, scale_y=0.5e-6)

source = czi_source(saved, position=1)
assert np.array_equal(source.index(np.s_[2, 1:4, 5:]), pixels[1, 2, 1:4, 5:])
source.axes, source.shape, source.sizes_um
