# %% [markdown]
# # DICOM headers
#
# Everything downstream needs two things from a file: where its slices lie in the patient, and how they were acquired.
# This notebook reads both without touching the pixels, which are [decoded later](02_pixels.ipynb), only for the slices that are used.
#
# Every `Header` is made here, so this is also where privacy is settled. A `Header` has no field for a
# name or a birth date, the patient id is kept only as a digest, and a name typed into a description is cut out of it.

# %%
#| default_exp knee.io.headers

# %%
#| exporti
import hashlib
import math
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import pydicom
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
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
#| exporti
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
    ImagingFrequency TransmitterFrequency SteadyStatePulseSequence Spoiling
"""
KEYWORDS = {tag_for_keyword(keyword) or 0: keyword for keyword in [*_WANTED.split(), *_PIXEL_OPTIONS]}
_DECIMAL = {tag for tag in KEYWORDS if dictionary_VR(tag) in ("DS", "IS")}
KEYWORDS[0x0043102F] = "GEImageType"  # Private, and the only sign of a GE image that is not a magnitude.


@lru_cache(maxsize=4096)
def _converted(raw: RawDataElement, charset: tuple[str, ...]) -> Any:
    if raw.tag in _DECIMAL:
        return (raw.value or b"").decode("latin-1").strip("\0 ").split("\\")
    with suppress(ValueError, pydicom.errors.BytesLengthException):
        return convert_raw_data_element(
            raw._replace(VR="SS") if raw.tag.is_private else raw, encoding=list(charset)
        ).value
    return None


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
#
# Numbers are stored as text, and arrive with a decimal comma from some workstations or as a word from an anonymiser. A comma is read. A word counts as
# no value, and never as damage to the file.


# %%
#| exporti
def _values(tags: dict[str, Any], *keywords: str) -> list[Any]:
    """Every value of these tags, in order, whether a tag holds one or several."""
    found = [tags[keyword] for keyword in keywords if keyword in tags]
    return [one for value in found for one in (value if type(value) in (MultiValue, list) else [value])]


@lru_cache(maxsize=4096)
def _parsed(text: str) -> tuple[float, ...]:
    parts = text.split(",") if "." in text or text.count(",") > 1 else [text.replace(",", ".")]
    try:
        return tuple(filter(math.isfinite, map(float, parts)))
    except ValueError:
        return ()


def _numbers(tags: dict[str, Any], *keywords: str) -> tuple[float, ...]:
    return tuple(number for value in _values(tags, *keywords) for number in _parsed(str(value)))


def _number(tags: dict[str, Any], *keywords: str) -> float | None:
    return next((round(number, 2) for number in _numbers(tags, *keywords)), None)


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


_CLASSIC = {
    "EchoPulseSequence": {"SPIN": "SE", "GRADIENT": "GR", "BOTH": "SE GR"},
    "InversionRecovery": {"YES": "IR"},
    "SteadyStatePulseSequence": {"FREE_PRECESSION": "SS", "TRANSVERSE": "SS", "TIME_REVERSED": "TRSS"},
    "Spoiling": {"RF": "SP", "GRADIENT": "SP", "RF_AND_GRADIENT": "SP"},
}


def _enhanced_sequence(tags: dict[str, Any]) -> tuple[str, ...]:
    return tuple(" ".join(codes.get(str(tags.get(keyword)), "") for keyword, codes in _CLASSIC.items()).split())


def _ge_part(tags: dict[str, Any]) -> tuple[str, ...]:
    part = _number(tags, "GEImageType") if str(tags.get("Manufacturer", "")).upper().startswith("GE") else 0
    return {1: ("PHASE",), 2: ("REAL",), 3: ("IMAGINARY",)}.get(int(part or 0), ())


# %%
#| exporti
def header_from(tags: dict[str, Any]) -> Header:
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
        image_type=_codes(tags, "FrameType" if "FrameType" in tags else "ImageType", "ComplexImageComponent")
        + _ge_part(tags),
        sequence=_codes(tags, "ScanningSequence", "SequenceVariant") + _enhanced_sequence(tags),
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
        "origin_mm": _numbers(tags, "ImagePositionPatient"),
        "slope": next(filter(None, _numbers(tags, "RescaleSlope")), 1.0),
        "intercept": next(iter(_numbers(tags, "RescaleIntercept")), 0.0),
        "when": (*timing, str(tags.get("AcquisitionTime", ""))),
    }


def _slice(file: Path, frame: int, tags: dict[str, Any], encoding: Encoding) -> Slice:
    own = own_fields(tags)
    orientation = _numbers(tags, "ImageOrientationPatient")
    spacing = _numbers(tags, "PixelSpacing", "ImagerPixelSpacing")[:2]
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
# the size of the file and of the picture, and a file that calls itself an image but has no pixels is reported, not taken for a stray.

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
    frames = max(int(_number(tags, "NumberOfFrames") or 0), len(tags.get("PerFrameFunctionalGroupsSequence", ())), 1)
    try:
        FILE_SLICES.check(frames, "it")
        SLICE_PIXELS.check(tags["Rows"] * tags["Columns"], "it")
    except InputError as error:
        raise Unreadable(file, str(error), study) from None
    if measurable and 8 * pixels.length < frames * tags["Rows"] * tags["Columns"] * tags["BitsAllocated"]:
        raise Unreadable(file, _CUT_SHORT, study)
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
# This is all that is kept of one file of a **real** knee.

# %%
import pandas as pd

from cellmri.knee.phantom import example_knee

file = min(example_knee().rglob("*.dcm"))
[one] = read_header(file)
assert len(one.orientation) == 6 and one.header.tr_ms
pd.Series(one.header._asdict()).drop(["study", "series", "patient", "accession"]).to_frame("value")

# %% [markdown]
# Without its last hundred bytes the same file still has a perfect header, and is refused all the same.

# %%
from tempfile import TemporaryDirectory

with TemporaryDirectory() as folder:
    short = Path(folder, "short.dcm")
    short.write_bytes(file.read_bytes()[:-100])
    try:
        read_header(short)
    except Unreadable as error:
        cause = error.cause
assert "truncated" in cause
cause
