# %% [markdown]
# # A simulated scanner
#
# The phantom is only a fair test if it reaches the pipeline the way patients do: as real DICOM files, from scanners
# with habits. This notebook slices a **simulated** knee along any plane, gives its tissues the brightness of an MR
# sequence, and writes the files in the manner of one of three invented sites.

# %%
#| default_exp knee.simulation.scanner

# %%
#| exporti
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, MRImageStorage
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from cellmri.knee.io.series import Plane
from cellmri.knee.simulation.anatomy import REACH_MM

# %% [markdown]
# ## Sequences and sites
#
# A sequence is a brightness for each tissue and the timing that a header would show for it. The sites differ in what
# they acquire, in noise and contrast, and in how they fill in a header. One gives the side in a tag, one in words, and one
# not at all; one writes signed pixels, one rescales, one numbers its slices backwards.

# %%
#| exporti
# Air, fat, muscle, marrow, cortex, cartilage, fibre, fluid, oedema, tear, synovium.
_SUPPRESSED = (0, 0.16, 0.33, 0.12, 0.03, 0.42, 0.05, 1, 0.66, 0.85, 0.7)
_SEQUENCES: dict[str, tuple[tuple[float, ...], dict[str, Any]]] = {
    "pd fs": (_SUPPRESSED, {"RepetitionTime": 3200, "EchoTime": 34}),
    "stir": (
        _SUPPRESSED,
        {"RepetitionTime": 4300, "EchoTime": 42, "InversionTime": 160, "ScanningSequence": ["SE", "IR"]},
    ),
    "pd": ((0, 0.9, 0.42, 0.8, 0.04, 0.55, 0.08, 0.78, 0.58, 0.66, 0.45), {"RepetitionTime": 2400, "EchoTime": 26}),
    "t1": ((0, 0.95, 0.36, 0.85, 0.04, 0.45, 0.08, 0.2, 0.38, 0.4, 0.33), {"RepetitionTime": 560, "EchoTime": 11}),
}
_AXES = {  # across and down, as scanners write them, and the number of slices
    "sagittal": ((0, 1, 0), (0, 0, -1), 12),
    "coronal": ((1, 0, 0), (0, 0, -1), 15),
    "axial": ((1, 0, 0), (0, 1, 0), 15),
}


@dataclass(frozen=True)
class Site:
    """How one invented hospital images a knee."""

    name: str
    protocol: tuple[tuple[Plane, str], ...]
    tags: Mapping[str, Any]
    field_mm: float
    noise: float
    gamma: float
    options: tuple[str, ...] = ()
    side_in: str = ""  # "tag", "description", or nowhere
    backwards: bool = False
    syntax: UID = ExplicitVRLittleEndian


SITES = (
    Site(
        name="north",
        protocol=(("sagittal", "pd fs"), ("coronal", "pd fs"), ("axial", "pd fs"), ("sagittal", "pd")),
        tags={"Manufacturer": "GE MEDICAL SYSTEMS", "MagneticFieldStrength": 1.5, "PixelRepresentation": 1},
        field_mm=150,
        noise=0.05,
        gamma=1.0,
        options=("FAST_GEMS", "SAT_GEMS"),
    ),
    Site(
        name="south",
        protocol=(("sagittal", "pd fs"), ("coronal", "stir"), ("axial", "pd fs"), ("coronal", "t1")),
        tags={"Manufacturer": "SIEMENS", "MagneticFieldStrength": 3},
        field_mm=140,
        noise=0.03,
        gamma=0.85,
        side_in="tag",
        backwards=True,
        syntax=ImplicitVRLittleEndian,
    ),
    Site(
        name="west",
        protocol=(("sagittal", "pd fs"), ("coronal", "pd fs"), ("axial", "pd fs"), ("sagittal", "t1")),
        tags={"Manufacturer": "Philips", "MagneticFieldStrength": 1.5, "RescaleSlope": 1.7, "RescaleIntercept": -20},
        field_mm=160,
        noise=0.06,
        gamma=1.15,
        side_in="description",
    ),
)

# %% [markdown]
# ## Imaging
#
# A *pose* carries the knee frame into the patient: a size, a turn, a mirror for the left side, and a place beside the
# scanner's axis. A series is planned on the knee by eye, so it is a few degrees and millimetres off. Each slice averages
# three depths, as a thick slice does; then come blur, a coil's uneven sensitivity, and Rician noise.


# %%
#| exporti
@dataclass(frozen=True)
class Pose:
    """Patient position = `matrix` @ knee position + `centre_mm`."""

    matrix: NDArray[np.float64]
    centre_mm: NDArray[np.float64]

    @classmethod
    def drawn(cls, side: str, rng: np.random.Generator) -> "Pose":
        mirror = np.array([-1 if side == "left" else 1, 1, 1])
        turn = Rotation.from_rotvec(rng.normal(0, 3, 3), degrees=True).as_matrix()
        size = rng.uniform(0.94, 1.06) * rng.uniform(0.97, 1.03, 3)
        return cls(turn * size * mirror, rng.uniform((-110, -30, -30), (-50, 30, 30)) * mirror)


@dataclass(frozen=True)
class Image:
    """Pixels with their geometry; `steps_mm` leads to the next slice, row and column."""

    pixels: NDArray[np.uint16]
    origin_mm: NDArray[np.float64]
    steps_mm: NDArray[np.float64]


def acquire(
    knee: NDArray[np.uint8], pose: Pose, plane: Plane, sequence: str, site: Site, pixels: int, rng: np.random.Generator
) -> Image:
    """One series of a knee, `pixels` a side."""
    across, down, slices = _AXES[plane]
    tilt = Rotation.from_rotvec(rng.normal(0, 2, 3), degrees=True)
    steps = tilt.apply([np.cross(across, down), down, across]) * np.c_[[7, *[site.field_mm / pixels] * 2]]
    aim = pose.centre_mm + np.array([0, 0, 10]) + rng.normal(0, 1.5, 3)
    origin = aim - (np.array([slices, pixels, pixels]) - 1) / 2 @ steps

    to_knee = np.linalg.inv(pose.matrix)
    start, strides = to_knee @ (origin - pose.centre_mm) + REACH_MM + 0.5, steps @ to_knee.T
    grid = np.ix_((np.arange(3 * slices) - 1) / 3, np.arange(pixels), np.arange(pixels))
    voxels = [start[i] + sum(g * s for g, s in zip(grid, strides[:, i], strict=True)) for i in range(3)]
    tissues = knee.ravel()[np.ravel_multi_index([v.astype(np.intp) for v in voxels], knee.shape, mode="clip")]
    brightness = np.array(_SEQUENCES[sequence][0]) * rng.uniform(0.9, 1.1, len(_SUPPRESSED))
    image = (brightness**site.gamma).astype(np.float32)[tissues].reshape(slices, 3, pixels, pixels).mean(axis=1)

    ramp = np.linspace(-1, 1, pixels)
    coil = 1 + rng.normal(0, 0.1) * ramp + rng.normal(0, 0.1) * ramp[:, None]
    noise = site.noise * rng.standard_normal((2, *image.shape), dtype=np.float32)
    signal = np.hypot(gaussian_filter(image, (0, 0.5, 0.5)) * coil + noise[0], noise[1])
    return Image((signal * rng.uniform(600, 1500)).astype(np.uint16), origin, steps)


# %% [markdown]
# ## Files
#
# One file a slice, named by its own UID as in the competition, so the names give no hint of the order.

# %%
#| exporti
_MR_IMAGE = {
    "SOPClassUID": MRImageStorage,
    "Modality": "MR",
    "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
    "PhotometricInterpretation": "MONOCHROME2",
    "SamplesPerPixel": 1,
    "BitsAllocated": 16,
    "BitsStored": 16,
    "HighBit": 15,
    "PixelRepresentation": 0,
}


def new_uid(rng: np.random.Generator) -> str:
    return f"2.25.{int.from_bytes(rng.bytes(12))}"


def series_tags(site: Site, plane: Plane, sequence: str, side: str) -> dict[str, Any]:
    """What a site's scanner writes about one series."""
    told: dict[str, dict[str, str]] = {
        "tag": {"Laterality": side[0].upper(), "SeriesDescription": f"{sequence} tse {plane[:3]}".replace(" ", "_")},
        "description": {"StudyDescription": f"MR knee {side}"},
    }
    options = [*site.options, *["FS"] * sequence.endswith("fs")]
    physics = {"ScanningSequence": "SE", "MRAcquisitionType": "2D", "ScanOptions": options, **_SEQUENCES[sequence][1]}
    return {"ManufacturerModelName": "Simulated", **physics, **site.tags, **told.get(site.side_in, {"Laterality": ""})}


def write_series(
    folder: Path,
    image: Image,
    tags: Mapping[str, Any],
    rng: np.random.Generator,
    backwards: bool = False,
    syntax: UID = ExplicitVRLittleEndian,
) -> list[Path]:
    """Write an image as one DICOM file a slice, and list them. `tags` names at least the study and the series."""
    slices, rows, columns = image.pixels.shape
    spacing = np.linalg.norm(image.steps_mm, axis=1)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    for keyword, value in {**_MR_IMAGE, "Rows": rows, "Columns": columns, **tags}.items():
        setattr(dataset, keyword, value)
    dataset.SliceThickness, *dataset.PixelSpacing = spacing.round(5).tolist()
    dataset.ImageOrientationPatient = (image.steps_mm / spacing[:, None])[[2, 1]].round(6).ravel().tolist()
    folder.mkdir(parents=True, exist_ok=True)
    dataset.SOPInstanceUID = new_uid(rng)
    dataset.save_as(encoded := BytesIO(), enforce_file_format=True)
    # Tags that stay as they were read are not encoded again for each slice.
    dataset = dcmread(BytesIO(encoded.getvalue()))
    files = []
    for k in range(slices):
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = UID(new_uid(rng))
        dataset.InstanceNumber = slices - k if backwards else k + 1
        dataset.ImagePositionPatient = (image.origin_mm + k * image.steps_mm[0]).round(4).tolist()
        dataset.add_new("PixelData", "OW", image.pixels[k].astype("<u2").tobytes())
        files.append(folder / f"{dataset.SOPInstanceUID}.dcm")
        dataset.save_as(files[-1])
    return files


# %% [markdown]
# One injured knee at the southern site. Read back from its files, the series has the role it was given and the very pixels.

# %%
import tempfile

from cellmri.base.figures import figure
from cellmri.knee.dicom import read_stacks
from cellmri.knee.simulation.anatomy import injured_knee

rng, site = np.random.default_rng(3), SITES[1]
knee, _ = injured_knee({"Effusion": 3, "Baker's": 2, "Medial Meniscus": 3, "Fracture": 2}, rng)
pose = Pose.drawn("right", rng)
images = [acquire(knee, pose, plane, sequence, site, 128, rng) for plane, sequence in site.protocol]

with tempfile.TemporaryDirectory() as folder:
    ids = {"StudyInstanceUID": new_uid(rng), "SeriesInstanceUID": new_uid(rng)}
    write_series(Path(folder), images[1], ids | series_tags(site, "coronal", "stir", "right"), rng, backwards=True)
    [stack] = read_stacks(folder)
    assert (str(stack.role), stack.side) == ("coronal fluid fs 2d", "right")
    assert (stack.pixels == images[1].pixels).all()

with figure(1, 4, (11, 3.3)) as (drawn, panels):
    for panel, image, (plane, sequence), k in zip(panels, images, site.protocol, (3, 7, 12, 8), strict=True):
        panel.imshow(image.pixels[k], cmap="gray")
        panel.set(title=f"{plane} {sequence}")
        panel.axis("off")
    drawn.suptitle("Simulated: effusion, Baker's cyst, a medial meniscal tear and a fracture")
drawn
