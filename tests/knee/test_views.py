import os
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from cellmri.knee.dicom import read_studies
from cellmri.knee.preprocess import cache
from cellmri.knee.preprocess.views import VIEWS, ViewSettings, study_views
from cellmri.knee.preprocess.windows import stack_windows
from cellmri.knee.simulation.anatomy import injured_knee
from cellmri.knee.simulation.scanner import SITES, Image, Pose, acquire

SMALL = ViewSettings(pixels=32, windows=4)


def views_of(folder, settings=SMALL):
    [study] = read_studies(folder).studies
    return study_views(study, settings)


def assert_same(a, b):
    assert np.abs(a.pixels.astype(int) - b.pixels).max() <= 1 and a.pixels.std() > 20
    assert np.array_equal(a.role, b.role) and np.allclose(a.knee_frames_mm, b.knee_frames_mm, atol=0.01)


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    knee, pose = injured_knee({"Baker's": 3, "MCL": 3}, rng)[0], Pose.drawn("right", rng)
    return [acquire(knee, pose, plane, "pd", SITES[0], 48, rng) for plane in ("sagittal", "coronal", "axial")]


@pytest.mark.parametrize("settings", [SMALL, replace(SMALL, neighbours="sampled", slab_mm=14, span=(0.1, 0.6))])
def test_a_mirrored_knee_gives_the_same_views(series, tmp_path, images, reflected, settings):
    for number, image in enumerate(images):
        series(image=image, folder=f"right/{number}")
        series(image=reflected(image), folder=f"left/{number}")
    right, left = (views_of(tmp_path / "scans" / side, settings) for side in ("right", "left"))
    assert (right.side, left.side) == ("right", "left") and set(right.role) == {3, 4, 5}
    assert_same(right, left)


def test_names_and_instance_numbers_do_not_matter(shared, tmp_path):
    source = shared / "data/dicom/knee-multi-echo"
    files = sorted(source.glob("*.dcm"))
    for name, file in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        dataset = pydicom.dcmread(file)
        dataset.InstanceNumber = 1000 - dataset.InstanceNumber
        dataset.save_as(tmp_path / f"{name}")
    assert_same(views_of(source), views_of(tmp_path))


def test_turned_inverted_and_finer_grids_show_the_same_picture(series, tmp_path, images):
    image = images[1]
    series(image=image, folder="plain")
    series(image=Image(image.pixels.transpose(0, 2, 1), image.origin_mm, image.steps_mm[[0, 2, 1]]), folder="turned")
    series(image=replace(image, pixels=4000 - image.pixels), folder="inverted", PhotometricInterpretation="MONOCHROME1")
    halved = Image(
        image.pixels.repeat(2, axis=2), image.origin_mm - image.steps_mm[2] / 4, image.steps_mm / np.c_[[1, 1, 2]]
    )
    series(image=halved, folder="finer")
    plain, turned, inverted, finer = (
        views_of(tmp_path / "scans" / name) for name in ("plain", "turned", "inverted", "finer")
    )
    assert_same(plain, turned)
    assert_same(plain, inverted)
    assert np.corrcoef(plain.pixels.ravel(), finer.pixels.ravel())[0, 1] > 0.995


@pytest.mark.parametrize("plane", ["sagittal", "coronal", "axial"])
def test_a_frame_says_where_its_pixels_are(series, tmp_path, images, reflected, plane):
    image = reflected(images[["sagittal", "coronal", "axial"].index(plane)])
    pixels = np.zeros_like(image.pixels)
    pixels[7, 4:23, 22:41] = 1000
    series(image=replace(image, pixels=pixels))
    views = views_of(tmp_path, ViewSettings(pixels=64, windows=30, span=(0, 1)))
    middle = views.pixels[:, 1].astype(float)
    window = middle.sum(axis=(1, 2)).argmax()
    at = (np.indices((64, 64)) * middle[window]).sum(axis=(1, 2)) / middle[window].sum()
    found = np.array([1, *((at + 0.5) / 64 - 0.5)]) @ views.frames_mm[window]
    assert np.linalg.norm(found - (image.origin_mm + [7, 13, 31] @ image.steps_mm)) < 0.3


def test_thin_slices_become_slabs_by_their_step(series, tmp_path):
    series(shape=(40, 8, 8), mm=(0.7, 15, 15), MRAcquisitionType="3D")
    views = views_of(tmp_path, replace(SMALL, windows=99, span=(0, 1)))
    assert len(views.slabs) == 8 and views.share_used == 1 and np.allclose(np.diff(views.frames_mm[:, 0, 0]), 3.5)


def test_windows_stay_in_their_stack_and_a_missing_role_stays_missing(series, tmp_path):
    series("sagittal", ScanOptions="FS", shape=(20, 8, 8))
    series("coronal", RepetitionTime=500, EchoTime=10, shape=(2, 8, 8))
    views = views_of(tmp_path, replace(SMALL, windows=2))
    assert views.role.tolist() == [0, 0, 4, 4] and views.share_used == 8 / 22
    assert not set(views.windows[:2].flat) & set(views.windows[2:].flat)
    assert views_of(tmp_path, replace(SMALL, roles=("coronal fs", "axial"))) is None


def test_a_new_kind_of_view_is_one_more_tagged_stack(series, tmp_path, monkeypatch):
    monkeypatch.setitem(VIEWS, "close", lambda stack, _, settings: stack_windows(stack, replace(settings, crop_mm=70)))
    series()
    settings = replace(SMALL, windows=1, kinds=("whole", "close"))
    views = views_of(tmp_path, settings)
    assert [settings.tags[tag] for tag in views.role] == ["sagittal nofs", "sagittal nofs, close"]
    assert np.allclose(np.linalg.norm(views.frames_mm[:, 1], axis=1), [140, 70])


def test_the_cache_follows_its_settings_and_its_files(series, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLMRI_CACHE", str(tmp_path / "cache"))
    made, scans = [], tmp_path / "scans"
    monkeypatch.setattr(
        cache, "study_views", lambda study, settings: made.append(study.id) or study_views(study, settings)
    )

    def remade(settings=SMALL, sides=None):
        made.clear()
        assert all(one.digest for one in cache.prepare(scans, settings, sides))
        return made

    changed = series(folder="a")[2]
    series(folder="b", StudyInstanceUID="1.2.4")
    assert remade() == ["1.2.3", "1.2.4"] and remade() == []
    os.utime(changed, ns=(0, 0))
    assert remade() == ["1.2.3"]
    assert remade(sides={"b": "left"}) == ["1.2.4"]
    assert len(remade(replace(SMALL, crop_mm=100))) == 2
    shutil.rmtree(tmp_path / "cache/knee/views")
    assert len(remade()) == 2
