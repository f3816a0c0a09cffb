import io

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

from cellmri.base.errors import InputError, InputWarning
from cellmri.cells.dataset import find_videos
from cellmri.cells.oof.same_movies import cases_and_copies
from cellmri.evidence.cases.copies import copy_groups, signature
from cellmri.evidence.folds import assign_folds


def textures(count, shape=(96, 96), seed=0):
    return gaussian_filter(np.random.default_rng(seed).normal(size=(count, *shape)), 1.5, axes=(-2, -1))


def sets(signatures):
    labels = pd.Series(copy_groups(signatures))
    return sorted(map(list, labels[labels != ""].groupby(labels).groups.values()))


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def test_real_copies_are_found_and_the_other_knee_is_none(shared):
    knees = [Image.open(file).convert("L") for file in sorted(shared.glob("data/knee-xray/images/*.png"))[:120]]
    changes = [
        jpeg,
        lambda knee: knee.resize((90, 90)),
        lambda knee: knee.resize((333, 300), Image.Resampling.NEAREST),
        lambda knee: 4095 - 16.0 * np.array(knee),
        lambda knee: np.sqrt(np.array(knee, float)),
        lambda knee: np.array(knee).clip(40, 210),
    ]
    copies = [change(knee) for change, knee in zip(changes, knees, strict=False)]
    assert sets(signature([image]) for image in knees + copies) == [[number, 120 + number] for number in range(6)]


def test_one_image_many_times_over_is_one_set():
    image = Image.fromarray(textures(1)[0].astype(np.float32))
    assert sets(signature([image.resize((side, side))]) for side in range(64, 160, 12)) == [list(range(8))]


def test_drawings_of_one_shape_are_not_copies():
    square = np.pad(np.full((20, 20), 500), 22)
    assert not sets(signature([square + noise]) for noise in np.random.default_rng(0).normal(0, 20, (60, 64, 64)))


def test_part_of_a_study_is_a_copy_but_a_shared_test_pattern_or_a_blank_is_not():
    pattern, *stacks = textures(13)
    studies = [[pattern, *stacks[:4]], [pattern, *stacks[4:8]], stacks[8:], stacks[9:10], *[[np.ones((9, 9))]] * 2]
    assert sets(map(signature, studies)) == [[2, 3]] and not sets([])


def test_a_movie_given_twice_is_one_embryo_and_shares_a_fold(tmp_path):
    movies = {name: textures(4, (3, 64, 64), seed) for seed, name in enumerate("abc")}
    movies["d"] = 3 * movies["a"].repeat(2, axis=-1).repeat(2, axis=-2) + 7
    for name, movie in movies.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", movie.astype(np.float32), imagej=True, metadata={"axes": "TZYX"})
        (tmp_path / f"{name}.truth.csv").write_text("id,t,z,y,x,parent\n1,0,1,1,1,\n")
    with pytest.warns(InputWarning, match="a = d"):
        cases, copies = cases_and_copies(find_videos(tmp_path, (1, 1, 1)))
    assert cases["embryo"].tolist() == list("abca")
    folds = assign_folds(cases, "video", 3, np.random.default_rng(0), copies)["fold"]
    assert folds[0] == folds[3]
    cases.assign(fold=[0, 0, 1, 1])[["video", "fold"]].to_csv(tmp_path / "folds.csv", index=False)
    with pytest.raises(InputError, match="a, d belong together, or are copies"):
        assign_folds(cases, "video", tmp_path / "folds.csv", np.random.default_rng(0), copies)
