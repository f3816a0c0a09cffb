# %% [markdown]
# # One DICOM file
#
# Everything downstream needs two things from a file: where its slices lie in the patient, and how they were acquired.
# This notebook reads both without touching the pixels, and decodes the pixels later, only for the slices that are used.
#
# Every `Header` is made here, so this is also where privacy is settled. A `Header` has no field for a
# name or a birth date, the patient id is kept only as a digest, and a name typed into a description is cut out of it.

# %%
#| default_exp knee.io.headers

# %%
#| exporti
import hashlib
import re
import warnings
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import Decoder, get_decoder
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from cellmri.base.errors import InputError
from cellmri.base.limits import FILE_SLICES, SLICE_PIXELS

# %% [markdown]
# ## What is kept
#
# A `Header` holds what the slices of one stack have in common, so two slices with different headers never share a
# stack: that one rule separates echoes, time points, and magnitude from phase. A `Slice` adds what is its own. Rescaling
# belongs there, because some scanners choose a new slope for every slice.


# %%
#| export
class Header(NamedTuple):
    """How a stack was acquired. Times are in milliseconds, and None where the file does not say."""

    study: str = ""
    series: str = ""
    series_number: int = 0
    patient: str = ""  # a digest of the patient id; empty if there is none
    accession: str = ""  # a digest likewise
    modality: str = "MR"
    scanner: str = ""
    field_tesla: float | None = None
    frequency_mhz: float | None = None  # to 0.01, which hides its drift and still tells magnets apart
    description: str = ""  # of the series and its protocol
    context: str = ""  # of the study and the body part
    laterality: str = ""
    image_type: tuple[str, ...] = ()
    sequence: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    three_d: bool = False
    contrast_agent: bool = False
    tr_ms: float | None = None
    te_ms: float | None = None
    ti_ms: float | None = None
    flip_degrees: float | None = None
    echo: int = 0
    time_point: int = 0
    b_value: float | None = None
    shape: tuple[int, int] = (0, 0)
    inverted: bool = False  # MONOCHROME1: high values are dark
    burned_in: bool = False  # text is written into the pixels, and may name the patient
    body_part: str = ""  # in lower case, such as knee or lspine


# %%
#| exporti
class Encoding(NamedTuple):
    """Where a file's pixels start and how they are stored."""

    syntax: str
    offset: int
    options: tuple[tuple[str, Any], ...]


class Slice(NamedTuple):
    """One frame of one file. `orientation` is empty if the file does not place it in the patient."""

    file: Path
    frame: int
    uid: str
    instance: int
    origin_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing_mm: tuple[float, ...]
    slope: float
    intercept: float
    header: Header
    encoding: Encoding
    when: tuple[float, float, str] = (0, 0, "")  # acquisition number, trigger time and clock time


class Unreadable(InputError):
    """A DICOM image that cannot be used. `cause` does not repeat the path, which may hold a patient's name."""

    def __init__(self, file: Path, cause: str, study: str = "") -> None:
        super().__init__(f"{file}: {cause}")
        self.file, self.cause, self.study = file, cause, study

    def __reduce__(self) -> tuple[type["Unreadable"], tuple[Path, str, str]]:
        return Unreadable, (self.file, self.cause, self.study)


# %% [markdown]
# ## Tags, wherever they are
#
# A classic file has its tags at the top level. An enhanced multi-frame file nests them in *functional groups*, some
# shared and some per frame, and gives several of them new names. Laying the three levels over one another gives one flat
# dictionary for each frame, and the rest of the code need not know which kind it came from.
#
# Turning bytes into values costs pydicom more than finding them, and most tags repeat from file to file, so converted
# values are remembered.

# %%
#| exporti
_PIXEL_OPTIONS = {
    "Rows": "rows",
    "Columns": "columns",
    "SamplesPerPixel": "samples_per_pixel",
    "BitsAllocated": "bits_allocated",
    "BitsStored": "bits_stored",
    "PixelRepresentation": "pixel_representation",
    "PhotometricInterpretation": "photometric_interpretation",
}
_WANTED = """
    StudyInstanceUID SeriesInstanceUID SOPInstanceUID SeriesNumber InstanceNumber PatientID PatientName PatientBirthDate
    AccessionNumber
    Modality Manufacturer ManufacturerModelName MagneticFieldStrength SeriesDescription ProtocolName StudyDescription
    BodyPartExamined Laterality ImageLaterality FrameLaterality ImageType FrameType ComplexImageComponent ScanOptions
    ScanningSequence SequenceVariant EchoPulseSequence InversionRecovery SpectrallySelectedSuppression
    SpectrallySelectedExcitation MRAcquisitionType ContrastBolusAgent RepetitionTime EchoTime EffectiveEchoTime
    InversionTime InversionTimes FlipAngle EchoNumbers TemporalPositionIdentifier TemporalPositionIndex DiffusionBValue
    ImagePositionPatient ImageOrientationPatient PixelSpacing ImagerPixelSpacing RescaleSlope RescaleIntercept
    AcquisitionNumber TriggerTime AcquisitionTime
    BurnedInAnnotation NumberOfFrames SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence PixelData
    ImagingFrequency TransmitterFrequency
"""
KEYWORDS = {tag_for_keyword(keyword) or 0: keyword for keyword in [*_WANTED.split(), *_PIXEL_OPTIONS]}


@lru_cache(maxsize=4096)
def _converted(raw: RawDataElement, charset: tuple[str, ...]) -> Any:
    return convert_raw_data_element(raw, encoding=list(charset)).value


def _tags(dataset: pydicom.Dataset) -> dict[str, Any]:
    """The wanted, non-empty tags at the top level of a data set, by keyword."""
    charset = dataset.original_character_set or "iso8859"
    charsets = (charset,) if isinstance(charset, str) else tuple(charset)
    tags = {}
    for tag in list(dataset.keys()):
        if (keyword := KEYWORDS.get(int(tag), "PixelData")) != "PixelData":
            raw = dataset.get_item(tag, keep_deferred=True)
            if isinstance(raw, RawDataElement) and raw.value is not None:
                tags[keyword] = _converted(raw._replace(value_tell=0), charsets)
            else:
                tags[keyword] = dataset[tag].value
    return {keyword: value for keyword, value in tags.items() if value is not None and value != ""}


def _nested_tags(group: pydicom.Dataset) -> dict[str, Any]:
    """The tags inside one functional group. Private sequences are skipped: they repeat tags with other meanings."""
    macros = [group[tag] for tag in list(group.keys()) if not tag.is_private]
    items = [macro.value[0] for macro in macros if macro.VR == "SQ" and macro.value]
    return {keyword: value for item in items for keyword, value in _tags(item).items()}


# %% [markdown]
# A tag may hold one value or several, and the same fact may go by two names. These helpers take the names in order of preference.


# %%
#| exporti
def _values(tags: dict[str, Any], *keywords: str) -> list[Any]:
    """Every value of these tags, in order, whether a tag holds one or several."""
    found = [tags[keyword] for keyword in keywords if keyword in tags]
    return [one for value in found for one in (value if type(value) in (MultiValue, list) else [value])]


def _number(tags: dict[str, Any], *keywords: str) -> float | None:
    return next((round(float(value), 2) for value in _values(tags, *keywords)), None)


def _codes(tags: dict[str, Any], *keywords: str) -> tuple[str, ...]:
    return tuple(str(value).strip().upper() for value in _values(tags, *keywords))


# %% [markdown]
# Free text is where identifiers hide: technologists do type a surname into a series description. Every word of the
# patient's name, id and birth date is removed before the text is kept. The enhanced tags for sequence and fat
# suppression are translated into the classic codes, so that the rules for roles are written once.


# %%
#| exporti
def _free_text(tags: dict[str, Any], *keywords: str) -> str:
    identifiers = " ".join(str(tags.get(keyword, "")) for keyword in ("PatientName", "PatientID", "PatientBirthDate"))
    private = re.findall(r"[^\W_]{2,}", identifiers.lower())
    words = re.findall(r"[^\W_]+", " ".join(map(str, _values(tags, *keywords))).lower())
    return " ".join(word for word in words if word not in private)


def pseudonym(patient_id: str) -> str:
    """A digest that stands for a patient id; empty if the id is."""
    return hashlib.sha256(normalize("NFC", patient_id).encode()).hexdigest()[:16] if patient_id else ""


def accession_key(number: str) -> str:
    """The digest of an accession number, whatever a spreadsheet has done to its case and its leading zeros."""
    return pseudonym(re.sub(r"^0*(\d+?)(\.0)?$", r"\1", number.strip().casefold()))


def header_from(tags: dict[str, Any]) -> Header:
    echo_kind = tags.get("EchoPulseSequence")
    enhanced_sequence = ("SE",) * (echo_kind == "SPIN") + ("GR",) * (echo_kind == "GRADIENT")
    enhanced_sequence += ("IR",) * (tags.get("InversionRecovery") == "YES")
    enhanced_options = ("FS",) * ("FAT" in tags.get("SpectrallySelectedSuppression", ""))
    enhanced_options += ("WE",) * (tags.get("SpectrallySelectedExcitation") == "WATER")
    description = _free_text(tags, "SeriesDescription" if "SeriesDescription" in tags else "ProtocolName")
    agent = any(code not in ("NO", "NONE") for code in _codes(tags, "ContrastBolusAgent"))
    return Header(
        study=str(tags["StudyInstanceUID"]),
        series=str(tags.get("SeriesInstanceUID", "")),
        series_number=int(_number(tags, "SeriesNumber") or 0),
        patient=pseudonym(str(tags.get("PatientID", "")).strip()),
        accession=accession_key(str(tags.get("AccessionNumber", ""))),
        modality=str(tags.get("Modality", "")),
        scanner=" ".join(_codes(tags, "Manufacturer", "ManufacturerModelName")),
        field_tesla=_number(tags, "MagneticFieldStrength"),
        frequency_mhz=_number(tags, "ImagingFrequency", "TransmitterFrequency"),
        description=description,
        context=_free_text(tags, "ProtocolName", "StudyDescription", "BodyPartExamined"),
        laterality=next((c for c in _codes(tags, "FrameLaterality", "ImageLaterality", "Laterality") if c != "U"), ""),
        image_type=_codes(tags, "FrameType" if "FrameType" in tags else "ImageType", "ComplexImageComponent"),
        sequence=_codes(tags, "ScanningSequence", "SequenceVariant") + enhanced_sequence,
        options=_codes(tags, "ScanOptions") + enhanced_options,
        three_d=tags.get("MRAcquisitionType") == "3D",
        contrast_agent=agent or bool({"gd", "gad", "gado", "km", "post"} & set(description.split())),
        tr_ms=_number(tags, "RepetitionTime") or None,
        te_ms=_number(tags, "EffectiveEchoTime", "EchoTime") or None,
        ti_ms=_number(tags, "InversionTimes", "InversionTime") or None,
        flip_degrees=_number(tags, "FlipAngle"),
        echo=int(_number(tags, "EchoNumbers") or 0),
        time_point=int(_number(tags, "TemporalPositionIndex", "TemporalPositionIdentifier") or 0),
        b_value=_number(tags, "DiffusionBValue"),
        shape=(int(tags["Rows"]), int(tags["Columns"])),
        inverted=tags.get("PhotometricInterpretation") == "MONOCHROME1",
        burned_in=tags.get("BurnedInAnnotation") == "YES",
        body_part=_free_text(tags, "BodyPartExamined"),
    )


# %% [markdown]
# A slice's place needs an origin and two unit vectors. If they are missing or malformed, its orientation is left empty rather than invented. The
# exception is a radiograph, which never has them.


# %%
#| exporti
def own_fields(tags: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Slice` that differ within a stack."""
    timing = _number(tags, "AcquisitionNumber") or 0, _number(tags, "TriggerTime") or 0
    return {
        "uid": str(tags.get("SOPInstanceUID", "")),
        "instance": int(_number(tags, "InstanceNumber") or 0),
        "origin_mm": tuple(map(float, _values(tags, "ImagePositionPatient"))),
        "slope": float(tags.get("RescaleSlope", 1)),
        "intercept": float(tags.get("RescaleIntercept", 0)),
        "when": (*timing, str(tags.get("AcquisitionTime", ""))),
    }


def _slice(file: Path, frame: int, tags: dict[str, Any], encoding: Encoding) -> Slice:
    own = own_fields(tags)
    orientation = tuple(map(float, _values(tags, "ImageOrientationPatient")))
    spacing = tuple(map(float, _values(tags, "PixelSpacing", "ImagerPixelSpacing")[:2]))
    if not orientation and tags.get("Modality") in ("CR", "DX") and len(spacing) == 2:
        # A radiograph has no position; it is taken to be a frontal view, centred on the midline.
        own["origin_mm"], orientation = (-tags["Columns"] * spacing[1] / 2, 0, 0), (1, 0, 0, 0, 0, -1)
    placed = len(own["origin_mm"]) == 3 and len(orientation) == 6 and 1.9 < sum(c * c for c in orientation) < 2.1
    return Slice(
        file=file,
        frame=frame,
        orientation=orientation if placed else (),
        spacing_mm=spacing if len(spacing) == 2 and min(spacing) > 0 else (),
        header=header_from(tags),
        encoding=encoding,
        **own,
    )


# %% [markdown]
# ## Stray, whole or cut short
#
# A file's name says nothing, since many have no extension; its first bytes decide whether it is DICOM. A copy that was
# interrupted is harder, because its header still reads well. So the length that the pixel data claims is checked against
# the size of the file, and a file that calls itself an image but has no pixels is reported, not taken for a stray.

# %%
#| exporti
_BARE_START = rb"[\x02\x08]\0[\0-\x18]\0"  # without a preamble: one of the first tags of group 2 or 8
_CUT_SHORT = "the file is truncated or damaged. Copy or export it again."


def _slices(file: Path, dataset: pydicom.FileDataset) -> list[Slice]:
    tags = _tags(dataset)
    study = str(tags.get("StudyInstanceUID", ""))
    pixels = dataset.get_item("PixelData", keep_deferred=True)
    if not isinstance(pixels, RawDataElement):
        kind = UID(dataset.file_meta.get("MediaStorageSOPClassUID") or "")
        if "TransferSyntaxUID" in dataset.file_meta and kind and "Image Storage" not in kind.name:
            return []  # a DICOMDIR, a structured report, a spectrum
        raise Unreadable(file, _CUT_SHORT, study)
    bare = ImplicitVRLittleEndian if dataset.original_encoding[0] else ExplicitVRLittleEndian
    syntax = dataset.file_meta.get("TransferSyntaxUID", bare)
    measurable = pixels.length != 0xFFFFFFFF and syntax != DeflatedExplicitVRLittleEndian
    if measurable and pixels.value_tell + pixels.length > file.stat().st_size:
        raise Unreadable(file, _CUT_SHORT, study)
    if tags.get("SamplesPerPixel", 1) != 1 or not study:
        return []  # a colour screenshot, or a picture that belongs to no study
    frames = int(tags.get("NumberOfFrames", 1))
    try:
        FILE_SLICES.check(frames, "it")
        SLICE_PIXELS.check(tags["Rows"] * tags["Columns"], "it")
    except InputError as error:
        raise Unreadable(file, str(error), study) from None
    options = {option: tags[keyword] for keyword, option in _PIXEL_OPTIONS.items() if keyword in tags}
    options |= {"number_of_frames": frames, "pixel_keyword": "PixelData", "pixel_vr": pixels.VR or "OW"}
    encoding = Encoding(str(syntax), pixels.value_tell, tuple(options.items()))
    for shared in tags.get("SharedFunctionalGroupsSequence", []):
        tags |= _nested_tags(shared)
    own = [_nested_tags(group) for group in tags.get("PerFrameFunctionalGroupsSequence", [])] or [{}] * frames
    return [_slice(file, frame, tags | more, encoding) for frame, more in enumerate(own)]


def read_header(file: Path) -> list[Slice]:
    """The slices of one file, without their pixels: none if it is not a DICOM image."""
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # they quote tag values
            start = stream.read(132)
            if start[128:] != b"DICM" and not re.match(_BARE_START, start):
                if file.suffix.lower() == ".dcm" and not start[:128].strip(b"\0"):
                    raise Unreadable(file, _CUT_SHORT)
                return []
            stream.seek(0)
            return _slices(file, pydicom.dcmread(stream, defer_size=256, force=True, specific_tags=list(KEYWORDS)))
    except Unreadable:
        raise
    except PermissionError as error:
        raise Unreadable(file, "permission to read the file was denied. Change its permissions.") from error
    except Exception as error:  # a parser fed arbitrary bytes fails in arbitrary ways
        raise Unreadable(file, _CUT_SHORT) from error


# %% [markdown]
# ## Pixels
#
# A codec that is not installed and a damaged file both end in an exception, but they have opposite remedies, so the
# codec is looked for first. `python-gdcm`, which is installed with this package, decodes JPEG lossless, JPEG-LS and
# JPEG 2000.

# %%
#| exporti
_BYTE_ORDER: dict[str, str] = {ImplicitVRLittleEndian: "<", ExplicitVRLittleEndian: "<", ExplicitVRBigEndian: ">"}


def _plain_pixels(one: Slice) -> NDArray[Any] | None:
    """Uncompressed 16-bit pixels, which most files hold and which need no decoder."""
    options, order = dict(one.encoding.options), _BYTE_ORDER.get(one.encoding.syntax)
    spare, (rows, columns) = 16 - options.get("bits_stored", 0), one.header.shape
    if not order or options.get("bits_allocated") != 16 or not 0 <= spare < 16 or "pixel_representation" not in options:
        return None
    with one.file.open("rb", buffering=0) as stream:
        stream.seek(one.encoding.offset + 2 * one.frame * rows * columns)
        data = stream.read(2 * rows * columns)
    stored = np.frombuffer(data, order + ("i2" if options["pixel_representation"] else "u2")).reshape(rows, columns)
    return stored << spare >> spare if spare else stored  # The spare bits may hold an overlay.


def _decoded_pixels(one: Slice, decoder: Decoder) -> NDArray[Any]:
    with one.file.open("rb") as stream:
        stream.seek(one.encoding.offset)
        deflated = one.encoding.syntax == DeflatedExplicitVRLittleEndian
        source = pydicom.dcmread(one.file).PixelData if deflated else stream
        return decoder.as_array(source, index=one.frame, **dict(one.encoding.options))[0]


def decode(one: Slice) -> NDArray[np.float32]:
    """The (row, column) pixels of a slice after rescaling."""
    syntax, study = UID(one.encoding.syntax), one.header.study
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        cause = f"no codec exists for its compression ({syntax.name}). Export the study uncompressed."
        raise Unreadable(one.file, cause, study) from None
    if not decoder.is_available:
        needs = "; or ".join(decoder.missing_dependencies)
        raise Unreadable(one.file, f"the codec for {syntax.name} is not installed. Install one: {needs}.", study)
    try:
        stored = _decoded_pixels(one, decoder) if (plain := _plain_pixels(one)) is None else plain
    except Exception as error:
        cause = f"its pixel data ({syntax.name}) is damaged. Copy or export the file again."
        raise Unreadable(one.file, cause, study) from error
    pixels = stored.astype(np.float32)
    return (
        pixels if (one.slope, one.intercept) == (1, 0) else pixels * np.float32(one.slope) + np.float32(one.intercept)
    )


# %% [markdown]
# pydicom ships a small MR image. Its header names a patient; what we keep of it does not.

# %%
import tempfile

from pydicom import examples

file = examples.get_path("mr")
[one] = read_header(file)
assert (one.header.tr_ms, one.header.te_ms, decode(one).shape) == (4000, 240, (64, 64))
assert "CompressedSamples" in str(examples.mr.PatientName) and "compressedsamples" not in repr(one.header).lower()
one.header

# %% [markdown]
# Without its last hundred bytes the same file still has a perfect header, and is refused all the same.

# %%
with tempfile.TemporaryDirectory() as folder:
    short = Path(folder, "short.dcm")
    short.write_bytes(file.read_bytes()[: one.encoding.offset + 2 * 64 * 64 - 100])
    try:
        read_header(short)
    except Unreadable as error:
        cause = error.cause
assert "truncated" in cause
cause
