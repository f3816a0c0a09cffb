"""NIfTI, arrays and pictures, laid out as people have them."""

import json
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

import cellmri
from cellmri.base.errors import InputError
from cellmri.knee.cohorts import gather_cohort
from cellmri.knee.data.boxes import BoxSettings, corners_of, read_boxes
from cellmri.knee.data.study_tables import find_table, read_worklist
from cellmri.knee.dicom import read_stacks, read_studies
from cellmri.knee.io.masks import mask_boxes
from cellmri.knee.io.names import group_files, id_key
from cellmri.knee.preprocess.cache import StoredViews, prepare
from cellmri.knee.preprocess.crops import RegionSettings
from cellmri.knee.preprocess.views import ViewSettings, choose_stacks, study_views
from cellmri.knee.recipes import knee_recipe

NOISE = np.random.default_rng(0).integers(256, size=(5, 20, 24), dtype=np.uint8)
AFFINE = np.array([[0, 0, 4, 60], [-0.5, 0, 0, 5], [0, 0.5, 0, -5], [0, 0, 0, 1]])


def save(path, values=NOISE, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values)
    elif ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(values.T, affine), path)
    else:
        Image.fromarray(values[0] if values is NOISE else values).save(path)
    return path


LAYOUTS = {  # files, the table's ids, and for each study the number of files in each series
    "a picture a series": ("s/1/sag_t1.png s/1/sag_t2.png s/2/sag_t2.png", "", {"1": [1, 1], "2": [1]}),
    "numbered slices": ("a/1.png a/2.png b/1.png b/2.png", "", {"a": [2], "b": [2]}),
    "wrapped": ("export/knees/a/1.png export/knees/a/2.png export/knees/b/1.png", "", {"a": [2], "b": [1]}),
    "a folder a series": ("a/SagT2/1.jpg a/SagT2/2.jpg a/other/1.jpg b/cor/1.jpg", "", {"a": [2, 1], "b": [1]}),
    "plane first": ("sagittal/a/1.png sagittal/a/2.png coronal/a/1.png", "", {"a": [1, 2]}),
    "slices named by series": ("a/t2_1.png a/t2_2.png a/t1_1.png b/t2_1.png", "", {"a": [1, 2], "b": [1]}),
    "one study": ("1.png 2.png 3.png", "", {"top": [3]}),
    "numbered studies": ("images/1.png images/2.png images/3.png", "", {"1": [1], "2": [1], "3": [1]}),
    "listed files": ("1.png 2.png 3.png", "001 002 003", {"001": [1], "002": [1], "003": [1]}),
    "listed with suffix": ("x/a1.png x/a2.png", "x/a1.png x/a2.png", {"x/a1.png": [1], "x/a2.png": [1]}),
    "unlisted files": ("xrays/p1L.png xrays/p1R.png", "", {"p1L": [1], "p1R": [1]}),
    "class folders": ("oa/p1.png oa/p3.png normal/p2.png", "p1 p2 p3", {"p1": [1], "p2": [1], "p3": [1]}),
    "an unlisted study's slices": ("1/1.png 1/2.png 9/1.png 9/2.png", "1 2", {"1": [2], "9": [2]}),
    "flat slices": ("images/a_1.png images/a_2.png images/b_1.png", "a b", {"a": [2], "b": [1]}),
    "sites": ("north/a/1.png north/b/1.png south/c/1.png", "a b c", {"a": [1], "b": [1], "c": [1]}),
    "MRNet": ("train/axial/0000.npy train/coronal/0000.npy valid/axial/1130.npy", "", {"0000": [1, 1], "1130": [1]}),
    "one name in two splits": ("train/1/t2.nii test/1/t2.nii", "", {"train/1": [1], "test/1": [1]}),
    "BIDS": (
        "sub-1/ses-a/anat/sub-1_ses-a_T1w.nii.gz sub-1/ses-b/anat/sub-1_ses-b_T1w.nii.gz",
        "",
        {"sub-1_ses-a": [1], "sub-1_ses-b": [1]},
    ),
    "nnU-Net": ("imagesTr/k_1_0000.nii.gz imagesTr/k_1_0001.nii.gz labelsTr/k_1.nii.gz", "", {"k_1": [1, 1, 1]}),
    "flat volumes": ("1_t1.nii 1_t2.nii 2_t2.nii", "", {"1": [1, 1], "2": [1]}),
    "series word first": ("images/t2_1.nii images/t2_2.nii", "", {"1": [1], "2": [1]}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    files, ids, expected = LAYOUTS[layout]
    found = group_files([Path("top", file) for file in files.split()], Path("top"), {id_key(i): i for i in ids.split()})
    assert {one.study: [len(other.files) for other in found if other.study == one.study] for one in found} == expected


def test_dcm2niix_names_are_one_study_for_each_source_folder(tmp_path):
    for folder in ("knee_1", "knee_2"):
        for number, protocol in enumerate(["Knee Sag PD", "my cor"]):
            file = save(tmp_path / f"{folder}_{protocol.replace(' ', '_')}_20240101120000_{number}.nii")
            tags = {"ProtocolName": protocol, "RepetitionTime": 3.0, "EchoTime": 0.035, "ScanOptions": "PFP\\FS"}
            file.with_suffix(".json").write_text(json.dumps(tags | {"BodyPartExamined": "KNEE"}))
    studies, strays = read_studies(tmp_path)
    assert {study.id: len(study.stacks) for study in studies} == {"knee_1": 2, "knee_2": 2} and not strays
    stack = studies[0].stacks[0]
    assert (str(stack.role), stack.side, stack.body_part) == ("sagittal fluid fs 2d", "right", "knee")


@pytest.mark.parametrize("axes", ["PIR", "RAS", "SLA"])
def test_the_real_knee_gives_the_same_views_as_nifti(shared, tmp_path, axes):
    [study] = read_studies(shared / "data/dicom/knee-multi-echo").studies
    settings = ViewSettings(roles=("sagittal",), pixels=96)
    [stack] = choose_stacks(study.stacks, settings.roles).values()
    step = (stack.origins_mm[-1] - stack.origins_mm[0]) / (len(stack.slices) - 1)
    lps = nibabel.affines.from_matvec(np.array([*stack.steps_mm[:0:-1], step]).T, stack.origins_mm[0])
    image = nibabel.Nifti1Image(stack.pixels.T, np.diag([-1, -1, 1, 1]) @ lps)
    turn = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt(axes)
    )
    nibabel.save(image.as_reoriented(turn), tmp_path / "knee.nii")
    ours, theirs = study_views(study, settings), study_views(read_studies(tmp_path).studies[0], settings)
    assert theirs.side == "right" and np.abs(ours.frames_mm - theirs.frames_mm).max() < 0.01
    assert np.abs(ours.pixels.astype(int) - theirs.pixels).max() <= 1


@pytest.mark.parametrize("affine", [None, np.eye(4)])
def test_a_placeholder_affine_is_no_geometry(tmp_path, affine):
    [stack] = read_stacks(save(tmp_path / "a_coronal.nii", affine=affine), side="left")
    assert (stack.has_geometry, stack.side, stack.role.plane, stack.shape) == (False, "unknown", "coronal", NOISE.shape)


def test_an_affine_at_the_origin_gives_no_side(tmp_path):
    [stack] = read_stacks(save(tmp_path / "a.nii", affine=np.diag([5, 5, 8, 1])))
    assert stack.has_geometry and stack.side == "unknown"


@pytest.mark.parametrize("plane", ["sagittal", "coronal", "axial", "knee"])
def test_pictures_are_shown_as_they_were_saved(tmp_path, plane):
    square = NOISE[:, :, :20]
    for number, values in zip((1, 2, 9, 10, 11), square, strict=True):
        save(tmp_path / f"a1/{plane}_{number}.png", values)
    [study] = read_studies(tmp_path).studies
    assert np.array_equal(study.stacks[0].pixels, square)
    views = study_views(study, ViewSettings(roles=("nofs",), crop_mm=20, pixels=20, span=(0, 1)))
    assert np.abs(views.slabs.astype(int) - square).max() <= 3


def test_a_series_table_gives_plane_and_contrast(tmp_path):
    for name in ("a/s1/1.png", "a/s2/1.png", "b/s1/1.png"):
        save(tmp_path / name)
    (tmp_path / "series.csv").write_text("Study;Series;Plane;Contrast\na;s1;Axial;PD FS\na;s2;cor;T1\n;s1;sagittal;\n")
    roles = [str(stack.role) for stack in read_stacks(tmp_path)]
    assert roles == ["axial fluid fs 2d", "coronal structural nofs 2d", "sagittal nofs 2d"]


@pytest.mark.parametrize("inside", ["", "train"])
def test_mrnet(tmp_path, inside, monkeypatch):
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path.with_name(f"{tmp_path.name} cache")))
    for split, study in (("train", "0000"), ("train", "0001"), ("valid", "1130")):
        save(
            tmp_path / split / "sagittal" / f"{study}.npy",
            NOISE + np.random.default_rng(int(study)).random(NOISE.shape) * 999,
        )
    for name, text in {
        "train-acl": "0000,0\n0001,1\n",
        "train-abnormal": "0000,1\n0001,1",
        "valid-acl": "1130,1\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)
    labels = read_worklist(find_table(tmp_path / inside)).labels
    assert list(gather_cohort(tmp_path / inside, knee_recipe()).studies.index) == list(labels.index)
    assert list(labels.index) == [study.id for study in read_studies(tmp_path / inside).studies]
    assert labels["ACL"].tolist() == [0, 1, 1][: 2 if inside else 3] and labels["abnormal"].sum() == 2


def test_grades_need_a_threshold(tmp_path):
    (table := tmp_path / "labels.csv").write_text("patient,image,kl_grade\np,a,0\np,b,4\nq,c,2\nq,d,\nr,e,3\n")
    with pytest.raises(InputError, match=r"data\.findings=kl_grade>=2"):
        read_worklist(table)
    assert read_worklist(table, ["kl_grade>=2"]).labels.iloc[:, 0].fillna(-1).to_dict() == {
        "a": 0,
        "b": 1,
        "c": 1,
        "d": -1,
        "e": 1,
    }


def test_a_4d_volume_is_a_stack_for_each_time(tmp_path):
    stacks = read_stacks(save(tmp_path / "a.nii.gz", np.stack([NOISE, NOISE[::-1]])))
    assert np.array_equal(stacks[1].pixels, NOISE[::-1]) and "2 of 2" in stacks[1].problems[0]
    assert choose_stacks(stacks, ["sagittal"]) == {0: stacks[0]}


def test_sixteen_bits_and_grey_saved_as_colour_are_read_and_marks_are_not(tmp_path):
    deep, grey = NOISE[0].astype(np.uint16) * 200, np.dstack([NOISE[0]] * 3)
    assert np.array_equal(read_stacks(save(tmp_path / "a.png", deep))[0].pixels[0], deep)
    [stack] = read_stacks(save(tmp_path / "b.png", grey))
    assert np.array_equal(stack.pixels[0], NOISE[0]) and not stack.unused
    grey[5, 5:12] = 255, 0, 0
    assert "save the scan in grey" in read_stacks(save(tmp_path / "c.png", grey))[0].unused


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("Something was unpickled.",)


BAD = {
    "objects.npy": (lambda file: np.save(file, np.array([Tripwire()])), "pickled objects"),
    "pickle.npy": (lambda file: file.write_bytes(pickle.dumps(Tripwire())), "pickled objects"),
    "four.npy": (lambda file: np.save(file, np.zeros((2, 3, 8, 8))), "(slice, row, column)"),
    "cut.nii.gz": (lambda file: file.write_bytes(save(file).read_bytes()[:-900]), "truncated"),
    "text.png": (lambda file: file.write_text("no picture"), "not a .png file"),
    "scan.mha": (lambda file: file.write_text("ObjectType = Image"), "Convert it to NIfTI"),
    "3.png": (lambda file: [save(file.with_stem(str(k)), NOISE[0, : 9 + k // 3]) for k in (1, 2, 3)], "one size"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named_and_costs_one_study(tmp_path, name):
    save(tmp_path / "b/sagittal.npy")
    (tmp_path / "a").mkdir()
    BAD[name][0](tmp_path / "a" / name)
    bad, good = read_studies(tmp_path).studies
    [error] = bad.unreadable
    assert error.file.name == name and BAD[name][1] in error.cause and good.stacks and not good.unreadable


def bones():
    labels = np.zeros((5, 80, 80), np.uint8)
    labels[:, :38, 10:70], labels[:, 42:, 10:70] = 1, 2
    return labels


@pytest.mark.parametrize("name", ["k1/bones.nii.gz", "masks/k1.nii.gz"])
@pytest.mark.parametrize("scan", ["dicom", "nifti"])
def test_a_mask_joins_its_study_and_is_never_shown(series, tmp_path, name, scan):
    for study in ("k1", "k2"):
        if scan == "dicom":
            series(folder=f"{study}/sag", StudyInstanceUID=f"1.{study[1]}")
        else:
            save(tmp_path / "scans" / study / "t2.nii")
    save(tmp_path / "scans" / name, bones())
    masked, plain = read_studies(tmp_path / "scans").studies
    assert sorted(stack.unused[:12] for stack in masked.stacks) == ["", "a label mask"] and len(plain.stacks) == 1
    assert [stack.shape[1] < 80 for stack in choose_stacks(masked.stacks, ["sagittal"] * 2).values()] == [True]
    boxes = mask_boxes(masked.stacks, ["tibia=2", "joint=1&2", "patella=3"])
    assert boxes["tibia"].tolist() == [[-76, 0, 16], [-60, 29.5, 34.5]] and "patella" not in boxes
    assert abs(boxes["joint"].mean(axis=0)[2] - 14.75) < 1.5 and np.ptp(boxes["joint"][:, 2]) < 24


def test_a_converted_copy_and_icons_beside_dicom_are_strays(series, tmp_path):
    series(folder="k1")
    strays = [save(tmp_path / "scans" / name) for name in ("k1/copy.nii", "viewer/icon.png")]
    [study], skipped = read_studies(tmp_path / "scans")
    assert skipped == strays and len(study.stacks) == 1


def test_masks_place_crops_and_give_anatomy_boxes(series, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path / "cache"))
    for study in ("k1", "k2"):
        series(folder=f"{study}/sag", StudyInstanceUID=f"1.{study[1]}")
    save(tmp_path / "scans/masks/k1.nii.gz", bones())
    regions = RegionSettings(labels=("joint=1&2", "patella=1", "acl=2"), windows=1)
    settings = ViewSettings(pixels=16, windows=1, kinds=("whole", "patella"), centre="joint", regions=regions)
    masked, plain = prepare(tmp_path / "scans", settings)
    assert np.allclose(masked.centre_mm, [-68, 14.75, 14.75], atol=1.5) and "placed by rule" in plain.notes
    assert np.allclose(StoredViews({"k1": masked.digest})["k1"].frames_mm[1, 0, 1:], [14.75, 4.25], atol=0.1)
    boxes = read_boxes(tmp_path, BoxSettings(), {"k1": masked, "k2": plain}, ["ACL"])
    assert boxes[["study", "finding", "kind"]].to_numpy().tolist() == [["k1", "ACL", "anatomy"]]
    assert np.allclose(corners_of(boxes)[0] + masked.centre_mm, [[-76, 0, 16], [-60, 29.5, 34.5]])
    with pytest.raises(InputError, match="'acl' is no region and no finding"):
        read_boxes(tmp_path, BoxSettings(), {"k1": masked}, ["Plica"])


def test_inspect_draws_the_models_input():
    found = cellmri.inspect(NOISE, overrides=["knee.views.pixels=160", "knee.views.windows=1", "knee.views.roles=nofs"])
    [window] = study_views(found.studies[0], found.settings).pixels
    assert np.array_equal(np.asarray(found.sheet())[-160:, :160], window[1]) and "<img" in found._repr_html_()
    assert found.to_frame()[["plane", "side", "slices"]].to_numpy().tolist() == [["unknown", "unknown", 5]]
    with pytest.raises(InputError, match="Give a folder"):
        cellmri.inspect([1, 2])
