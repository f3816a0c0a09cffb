"""Only anatomy reaches the model, a sound file is never called damaged, and a damaged one costs only its study."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from cellmri.base.errors import InputError
from cellmri.knee.dicom import read_stacks, read_studies
from cellmri.knee.io import pixels
from cellmri.knee.io.headers import header_from
from cellmri.knee.io.series import role_of
from cellmri.knee.io.splitting import split_into_stacks
from cellmri.knee.preprocess.cache import prepare
from cellmri.knee.preprocess.views import ViewSettings
from cellmri.knee.simulation.scanner import Image

STEPS = np.array([(-4.0, 0, 0), (0, 0, -5), (0, 5, 0)])


def image(values):
    return Image(np.asarray(values).astype(np.uint16), np.array([-60.0, -60, 60]), STEPS)


def disc(inside, outside, seed=0):
    within = np.hypot(*np.mgrid[-16:16, -16:16]) < 9
    return np.where(within, inside, outside) + np.random.default_rng(seed).integers(40, size=(6, 32, 32))


def rewrite(files, **texts):
    """Put bytes in tags as they are, past pydicom's checks."""
    for file in files:
        dataset = pydicom.dcmread(file)
        for keyword, text in texts.items():
            tag, value = Tag(keyword), (text + " " * (len(text) % 2)).encode()
            dataset[tag] = RawDataElement(tag, pydicom.datadict.dictionary_VR(tag), len(value), value, 0, False, True)
        dataset.save_as(file)


def compress(file, syntax, encode, **tags):
    dataset = pydicom.dcmread(file)
    dataset.PixelData = encapsulate([bytes(encode(dataset.pixel_array))])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    dataset.save_as(file)


def lossless(values, predictor=1):
    return bytes(imagecodecs.jpeg8_encode(values.view(np.uint16), lossless=True, predictor=predictor, bitspersample=16))


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"Modality": "SEG"}, "label mask"),
        ({"Modality": "CT"}, "CT, not MR"),
        ({"Modality": "DX"}, "DX, not MR"),
        ({"Modality": "RTDOSE"}, "not MR"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "R_FFE", "R", "FFE"]}, "not a magnitude"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "I_SE", "I", "SE"]}, "not a magnitude"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIXON", "FAT_FRACTION"]}, "fat fraction"),
        ({"SeriesDescription": "FatFrac: IDEAL IQ"}, "fat fraction"),
        ({"SeriesDescription": "pd_tse_dixon_sag_F"}, "Dixon fat"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "ND", "MOSAIC"]}, "mosaic"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "T2 map"}, "computed map"),
        ({"image": image(disc(100, 0) > 50), "ImageType": ["DERIVED", "SECONDARY"]}, "label mask"),
        ({"SeriesDescription": "T2 map"}, ""),
        ({"SeriesDescription": "Fat Sat PD"}, ""),
    ],
)
def test_only_anatomy_is_shown(series, tmp_path, tags, reason):
    series("axial", SeriesNumber=1)
    series(SeriesNumber=2, **tags)
    scan, other = read_stacks(tmp_path)
    assert not scan.unused and reason in other.unused and bool(reason) == bool(other.unused)


@pytest.mark.parametrize("spacing", ["0.2\\0.2", ""])
def test_a_radiograph_study_is_read(series, tmp_path, spacing):
    files = series(shape=(1, 24, 24), Modality="DX")
    rewrite(files, ImagePositionPatient="", ImageOrientationPatient="", PixelSpacing=spacing)
    [stack] = read_stacks(tmp_path)
    assert not stack.unused and stack.has_geometry == bool(spacing)


@pytest.mark.parametrize(
    ("text", "x_mm", "side"),
    [
        ("Knee T/R coil", 98, "left"),
        ("Sag PD re-run", 98, "left"),
        ("Sag PD RT gated", 98, "left"),
        ("Knee T/R coil", 0, "unknown"),
        ("R/O tear", 0, "unknown"),
        ("Left knee T/R coil", 0, "left"),
        ("Knie re.", 0, "right"),
        ("Right knee", 98, "right"),
    ],
)
def test_an_abbreviation_does_not_swap_sides(series, tmp_path, text, x_mm, side):
    series(at=(x_mm, 0, 0), SeriesDescription=text)
    assert read_stacks(tmp_path)[0].side == side


def test_a_spine_has_no_side(series, tmp_path):
    series(at=(30, 0, 0), BodyPartExamined="LSPINE")
    [stack] = read_stacks(tmp_path)
    assert (stack.side, stack.body_part) == ("unknown", "lspine")


@pytest.mark.parametrize(
    "texts",
    [
        {"ImagingFrequency": "63,87"},
        {"AcquisitionNumber": "ANON", "InstanceNumber": "n/a", "SeriesNumber": "x", "RescaleSlope": "none"},
        {"PixelSpacing": "5,0\\5,0", "EchoTime": "35,0", "RescaleIntercept": "0,0"},
        {"PixelSpacing": "5.0,5.0", "FlipAngle": "NaN", "EchoNumbers": "inf"},
        {"NumberOfFrames": "0"},
    ],
    ids=str,
)
def test_odd_numbers_are_no_damage(series, tmp_path, texts):
    files = series()
    [clean] = read_stacks(tmp_path)
    expected = clean.pixels
    rewrite(files, **texts)
    [stack] = read_stacks(tmp_path)
    assert np.array_equal(stack.pixels, expected) and np.array_equal(stack.steps_mm, clean.steps_mm)
    assert stack.header.te_ms == 35


def test_a_word_for_a_position_leaves_a_stack_without_geometry(series, tmp_path):
    files = series(SeriesDescription="sag pd")
    expected = read_stacks(tmp_path)[0].pixels
    rewrite(files, ImagePositionPatient="REMOVED")
    [stack] = read_stacks(tmp_path)
    assert not stack.has_geometry and stack.role.plane == "sagittal" and np.array_equal(stack.pixels, expected)


def test_a_screenshot_with_blank_spacing_is_left_out(series, tmp_path):
    series()
    rewrite(series(shape=(1, 24, 24)), PixelSpacing="\\")
    [study] = read_studies(tmp_path).studies
    assert len(study.stacks) == 1 and not study.unreadable and "pixel size" in study.left_out[0].reason


@pytest.mark.parametrize("each", [1, 3])
def test_a_series_spread_over_uids_is_one_stack(series, tmp_path, each):
    for number, file in enumerate(series(SeriesNumber=4)):
        rewrite([file], SeriesInstanceUID=f"1.2.{10 + number // each}")
    assert [stack.shape[0] for stack in read_stacks(tmp_path)] == [6]


@pytest.mark.parametrize(
    ("second", "number", "kept"),
    [(disc(800, 200, 1), 2, 1), (disc(400, 100, 1), 2, 2), (disc(200, 800, 1), 2, 2), (disc(780, 200, 1), 1, 2)],
    ids=["a repeat", "a later echo", "the fat image", "an echo under the same number"],
)
def test_equal_tags_are_a_repeat_only_with_like_pixels(series, tmp_path, second, number, kept):
    series(image=image(disc(800, 200)), SeriesNumber=1)
    series(image=image(second), SeriesNumber=number)
    stacks = read_stacks(tmp_path)
    assert len(stacks) == kept and all(("Dixon" in str(stack.problems)) == (kept == 2) for stack in stacks)


@pytest.mark.parametrize("lost", [False, True])
def test_water_and_fat_in_one_series_are_not_mixed(series, tmp_path, lost):
    water = series(image=image(disc(800, 200)), SeriesInstanceUID="1.2.3.4")
    series(image=image(disc(200, 800)), SeriesInstanceUID="1.2.3.4")
    if lost:
        water[2].unlink()
    middles = sorted((stack.pixels[:, 16, 16] > 500).tolist() for stack in read_stacks(tmp_path))
    assert middles == [[False] * 6, [True] * (6 - lost)]


def test_two_real_echoes_with_equal_tags_are_not_mixed(shared):
    echoes = read_stacks(shared / "data/dicom/knee-multi-echo")[1:5:3]
    uids = iter(np.random.default_rng(3).random(48).astype(str))
    wiped = {"header": echoes[0].header, "instance": 0, "when": (0, 0, "")}
    stacks = split_into_stacks([one._replace(uid=next(uids), **wiped) for echo in echoes for one in echo.slices], {})
    assert [one.file for one in stacks[0].slices] in [[one.file for one in echo.slices] for echo in echoes]


def test_padding_is_not_read_as_pixels(series, tmp_path):
    dataset = pydicom.dcmread(file := series()[3])
    dataset.PixelData, dataset.DataSetTrailingPadding = dataset.PixelData[:-100], bytes(400)
    dataset.save_as(file)
    with pytest.raises(InputError, match=f"{file.name}: the file is truncated"):
        read_stacks(tmp_path)


def test_twelve_bit_jpeg(series, tmp_path):
    for file in series(image=image(values := disc(3000, 200))):
        compress(
            file, uid.JPEGExtended12Bit, lambda a: imagecodecs.jpeg8_encode(a, 100, bitspersample=12), BitsStored=12
        )
    assert np.abs(read_stacks(tmp_path)[0].pixels - values).max() <= 2


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("predictor", range(1, 8))
def test_sound_lossless_jpeg_of_any_values(series, tmp_path, predictor, signed):
    values = np.random.default_rng(0).choice([0, 1, 2**15, 2**16 - 1, 900, 40_000], (2, 24, 24)).astype(np.uint16)
    for file in series(image=image(values)):
        compress(file, uid.JPEGLossless, lambda a: lossless(a, predictor), PixelRepresentation=signed)
    assert np.array_equal(read_stacks(tmp_path)[0].pixels, values.view(np.int16) if signed else values)


DAMAGE = {
    "precision": lambda data: data.replace(b"\xff\xc3\0\x0b\x10", b"\xff\xc3\0\x0b\x63"),
    "size": lambda data: data.replace(b"\xff\xc3\0\x0b\x10\0\x20", b"\xff\xc3\0\x0b\x10\0\x30"),
    "no tables": lambda data: data.replace(b"\xff\xc4", b"\xff\xe5"),
    "zeros": lambda data: data[:400] + bytes(64) + data[464:],
    "lost": lambda data: data[:400] + data[420:],
    "early end": lambda data: data[:400] + b"\xff\xd9" + data[402:],
}


@pytest.mark.parametrize("damage", [*DAMAGE, "crash"])
def test_a_bad_stream_costs_one_study(series, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path / "cache"))
    if damage == "crash":
        dying = "import imagecodecs, os\nreal = imagecodecs.jpeg8_decode\n"
        dying += "imagecodecs.jpeg8_decode = lambda data: os._exit(134) if b'fatal' in data else real(data)"
        monkeypatch.setattr(pixels, "_CHILD", dying + pixels._CHILD)
        pixels._stop_idle()
    for study in ("1.1", "1.2"):
        for number, file in enumerate(series(image=image(disc(800, 200)), StudyInstanceUID=study)):
            harm = DAMAGE.get(damage, lambda data: data + b"fatal") if (study, number) == ("1.1", 3) else bytes
            compress(file, uid.JPEGLosslessSV1, lambda values, harm=harm: harm(lossless(values)))
    bad, good = prepare(tmp_path / "scans", ViewSettings(pixels=16))
    assert "is damaged" in bad.problem and good.digest and not good.problem


@pytest.mark.parametrize(
    ("variant", "steady", "spoiling", "fluid"),
    [
        (["SS"], "FREE_PRECESSION", "NONE", True),
        (["TRSS"], "TIME_REVERSED", "NONE", True),
        (["SS", "SP"], "TRANSVERSE", "RF", False),
    ],
)
def test_enhanced_steady_state_has_its_classic_role(variant, steady, spoiling, fluid):
    common = {"StudyInstanceUID": "1", "Rows": 8, "Columns": 8, "RepetitionTime": 14, "EchoTime": 5, "FlipAngle": 25}
    classic = {"ScanningSequence": "GR", "SequenceVariant": variant}
    enhanced = {"EchoPulseSequence": "GRADIENT", "SteadyStatePulseSequence": steady, "Spoiling": spoiling}
    assert [role_of(header_from(common | tags), "sagittal").fluid for tags in (classic, enhanced)] == [fluid] * 2
