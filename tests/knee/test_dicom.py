import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

from cellmri.base.errors import InputError
from cellmri.knee.dicom import read_stacks, read_studies
from cellmri.knee.inspection import inspect_folder
from cellmri.knee.io import pixels
from cellmri.knee.io.fast_headers import read_headers
from cellmri.knee.io.headers import Unreadable


def test_every_reference_point_has_its_value(shared):
    for folder, points in pd.read_csv(shared / "checks/dicom-points.csv").groupby("folder"):
        [stack] = read_stacks(shared / "data/dicom/vendors" / folder)
        millimetres = points[["x", "y", "z"]].to_numpy()
        voxels = stack.to_index(millimetres).round().astype(int)
        assert np.allclose(stack.pixels[tuple(voxels.T)], points["value"], atol=0.01), folder
        assert np.abs(stack.to_patient(voxels) - millimetres).max() < 0.1, folder


def test_three_encodings_give_the_same_time_points(shared):
    raw, *others = (read_stacks(folder) for folder in sorted((shared / "data/dicom/knee-enhanced").glob("*/"))[::-1])
    assert len(others) == 2
    for stacks in (raw, *others):
        assert [(len(stack.slices), stack.side) for stack in stacks] == [(1, "right")] * 19
        assert all(np.array_equal(a.pixels, b.pixels) for a, b in zip(raw, stacks, strict=True))
    assert "tag says right" in raw[0].sided.evidence and not np.array_equal(raw[0].pixels, raw[9].pixels)


def test_irregular_series_are_split_or_flagged(shared):
    mixed = read_stacks(shared / "data/dicom/vendors/mixed-orientation")
    assert {stack.plane for stack in mixed} == {"sagittal", "axial"} and all(stack.problems for stack in mixed)
    [uneven] = read_stacks(shared / "data/dicom/vendors/uneven-steps")
    assert "uneven steps" in uneven.problems[0] and "sheared" in uneven.problems[1]


def test_a_repeat_goes_but_echoes_time_points_and_enhancement_stay(series, tmp_path):
    series(SeriesNumber=1)
    series(SeriesNumber=2, at=(-72, 1, 0))
    series(SeriesNumber=3, EchoTime=80)
    series(SeriesNumber=4, TemporalPositionIdentifier=2)
    series(SeriesNumber=5, SeriesDescription="sag post gd")
    [study] = read_studies(tmp_path).studies
    assert [stack.header.series_number for stack in study.stacks] == [2, 3, 4, 5]
    assert [(slices, "repeated" in reason) for _, slices, reason in study.left_out] == [(6, True)]


def test_untagged_time_points_follow_the_clock(series, tmp_path):
    for time in ("120500", "120000"):
        series(SeriesInstanceUID="1.2.3.4", AcquisitionTime=time)
    assert [{one.when[2] for one in stack.slices} for stack in read_stacks(tmp_path)] == [{"120000"}, {"120500"}]


def test_localisers_are_listed_and_not_used(series, tmp_path):
    series(SeriesInstanceUID="1.2.3.4", shape=(20, 8, 8))
    series("axial", SeriesInstanceUID="1.2.3.4", shape=(5, 8, 8))
    for plane in ("sagittal", "coronal", "axial"):
        series(plane, SeriesInstanceUID="1.2.3.5", EchoTime=2)
    assert [len(stack.slices) for stack in read_stacks(tmp_path) if not stack.unused] == [20]


def test_copies_and_gaps_are_accounted_for(series, tmp_path):
    files = series()
    shutil.copy(files[0], tmp_path / "copy")
    files[3].unlink()
    [study] = read_studies(tmp_path).studies
    assert "1 missing" in study.stacks[0].problems[0] and "second copy" in study.left_out[0].reason
    assert np.diff(study.stacks[0].depths_mm).tolist() == [4, 4, 8, 4]


@pytest.mark.parametrize(
    ("x_mm", "tags", "side"),
    [
        (30, {}, "left"),  # the corner lies at x = -27
        (-15, {}, "unknown"),
        (-70, {"Laterality": "L"}, "left"),
        (0, {"SeriesDescription": "COR_PD_RT"}, "right"),
        (0, {"SeriesDescription": "cor pd links", "Laterality": "R"}, "unknown"),
        (0, {"SeriesDescription": "sag pd"}, "unknown"),
        (0, {"SpecificCharacterSet": "ISO_IR 192", "StudyDescription": "SAĞ DİZ"}, "right"),
    ],
)
def test_side(series, tmp_path, x_mm, tags, side):
    series("coronal", at=(x_mm, 0, 0), **tags)
    assert read_stacks(tmp_path)[0].side == side


def test_the_user_overrules_a_side(series, tmp_path):
    series(Laterality="R", folder="knee 1/sag")
    assert read_studies(tmp_path, {"knee 1": "left"}).studies[0].side == "left"
    (tmp_path / "sides.csv").write_text("Study;Side\n1.2.3;L\n")
    assert read_stacks(tmp_path)[0].side == "left"
    with pytest.raises(InputError, match="no study has that UID"):
        read_studies(tmp_path, {"knee 2": "left"})


@pytest.mark.parametrize("tags", [{}, {"SeriesInstanceUID": "1.2.3.4"}], ids=["two series", "one series"])
def test_of_both_knees_one_is_read(series, tmp_path, tags):
    series(at=(-70, 0, 0), shape=(7, 8, 8), **tags)
    series(at=(70, 0, 0), shape=(6, 8, 8), **tags)
    assert [stack.side for stack in read_stacks(tmp_path) if not stack.unused] == ["right"]
    assert [len(stack.slices) for stack in read_stacks(tmp_path, "left") if not stack.unused] == [6]


def test_the_series_table_is_evidence_for_a_role(series, tmp_path):
    series(SeriesInstanceUID="1.2.3.4")
    assert not read_stacks(tmp_path)[0].role.fat_suppressed
    (tmp_path / "train_series.csv").write_text("SeriesInstanceUID,Fluid_Sensitive,Fat_Suppression\n1.2.3.4,1,1\n")
    assert read_stacks(tmp_path)[0].role.fat_suppressed


@pytest.mark.parametrize("form", ["deflated", "no preamble", "signed and rescaled"])
def test_ways_of_storing_pixels(series, tmp_path, form):
    files = series()
    expected = read_stacks(tmp_path)[0].pixels
    for number, file in enumerate(files):
        dataset = pydicom.dcmread(file)
        if form == "deflated":
            dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
        elif form == "no preamble":
            dataset.preamble = None
            del dataset.file_meta
        else:
            dataset.PixelData = (dataset.pixel_array.astype("<i2") * 2 - 900 - number).tobytes()
            dataset.update({"PixelRepresentation": 1, "RescaleSlope": 0.5, "RescaleIntercept": 450 + number / 2})
        file.unlink()
        options = {"implicit_vr": ImplicitVRLittleEndian.is_implicit_VR} if form == "no preamble" else {}
        pydicom.dcmwrite(tmp_path / f"IM{number}", dataset, **options)
    assert np.array_equal(read_stacks(tmp_path)[0].pixels, expected)


@pytest.mark.parametrize("kept", [0, 100, 140, 400, 700, -1])
def test_a_file_cut_anywhere_is_named(series, tmp_path, kept):
    cut = series(folder="a")[2]
    series(folder="b", StudyInstanceUID="1.2.4")
    cut.write_bytes(cut.read_bytes()[:kept])
    damaged, whole = read_studies(tmp_path).studies
    assert [error.file for error in damaged.unreadable] == [cut] and not whole.unreadable
    with pytest.raises(InputError, match=f"{cut.name}: the file is truncated"):
        read_stacks(tmp_path)


@pytest.mark.parametrize("encoding", ["jpeg-lossless", "jpeg2000"])
def test_a_missing_codec_is_told_from_a_cut_file(shared, tmp_path, monkeypatch, encoding):
    folder = shutil.copytree(
        shared / "data/dicom/vendors" / encoding, tmp_path / "scans", copy_function=shutil.copyfile
    )
    first, cut, *_ = sorted(file for file in folder.rglob("*") if file.is_file())
    cut.write_bytes(cut.read_bytes()[:-200])
    assert f"{cut.name}: the file is truncated" in repr(inspect_folder(folder))
    monkeypatch.setattr(pixels, "_CHILD", "import no_such_codec")
    pixels._stop_idle()
    [study] = inspect_folder(folder).studies
    assert "is not installed" in {error.file: error.cause for error in study.unreadable}[first]


def test_inspect_accounts_for_everything_and_names_nobody(cli, series, tmp_path):
    named = {"PatientName": "Zeppelin^Ada", "PatientBirthDate": "19470623", "SeriesDescription": "zeppelin fs 19470623"}
    series(folder="1.2.3/a", **named)
    series("axial", folder="1.2.3/b", BurnedInAnnotation="YES", **named)
    (tmp_path / "scans/1.2.9").mkdir()
    (tmp_path / "scans/Thumbs.db").write_bytes(b"\xd0\xcf" * 99)
    shutil.copy(pydicom.examples.get_path("dicomdir"), tmp_path / "scans/DICOMDIR")
    shown = cli("knee", "inspect", tmp_path / "scans", "--table", tmp_path / "stacks.csv")
    assert "(not scans): 2" in shown and "1.2.9 holds no scan" in shown and "burned into" in shown
    table = pd.read_csv(tmp_path / "stacks.csv").sort_values("plane")
    assert list(table)[:7] == ["study", "series", "plane", "slices", "side", "role", "problem"]
    assert table["role"].tolist() == ["axial fluid fs 2d", "sagittal fluid fs 2d"]
    assert (tmp_path / "contact-sheets/1.2.3.png").stat().st_size > 10_000
    (tmp_path / "labels.csv").write_text("study,ACL\na,1\n")
    assert "would overwrite" in cli("knee", "inspect", tmp_path, "--table", tmp_path / "labels.csv", fails=True)
    assert not any(secret in (shown + table.to_csv()).lower() for secret in ("zeppelin", "19470623"))


def test_other_dicom_objects_and_look_alikes_are_strays(series, tmp_path):
    files = series()
    spectrum = pydicom.dcmread(files[0])
    del spectrum.PixelData
    spectrum.file_meta.MediaStorageSOPClassUID = pydicom.uid.MRSpectroscopyStorage
    spectrum.save_as(files[0].with_name("spectrum.dcm"))
    files[0].with_name("._IM1.dcm").write_bytes(b"\0\5\x16\7" + bytes(300))
    files[0].with_name("viewer.dat").write_bytes(b"\x08\0viewer" * 50)
    [study], strays = read_studies(tmp_path)
    assert len(strays) == 3 and not study.unreadable


def outcome(found):
    return found.cause if isinstance(found, Unreadable) else found


def test_siblings_read_as_pydicom_reads_them_whole_or_damaged(shared, tmp_path):
    files = [file for file in sorted((shared / "data/dicom/vendors").rglob("*")) if file.is_file()]
    rng = np.random.default_rng(0)
    for number, file in enumerate(rng.choice(files, 60)):
        data = file.read_bytes()
        files.append(tmp_path / f"{number}.dcm")
        files[-1].write_bytes(data[: rng.integers(len(data) if number % 2 else 3000)])
    assert [outcome(found) for found in read_headers(files)] == [outcome(read_headers([file])[0]) for file in files]


@pytest.mark.parametrize("signed", [0, 1])
def test_plain_pixels_ignore_spare_bits_as_pydicom_does(series, signed):
    [file, *_] = series()
    dataset = pydicom.dcmread(file)
    dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 12, 11, signed
    dataset.PixelData = np.random.default_rng(0).bytes(len(dataset.PixelData))
    dataset.save_as(file)
    assert np.array_equal(read_stacks(file)[0].pixels[0], pydicom.dcmread(file).pixel_array)
