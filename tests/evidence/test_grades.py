import json

import pandas as pd
import pytest

from cellmri.base.errors import InputWarning
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.provenance import (
    Exposure,
    Origin,
    Provenance,
    from_json,
    grade,
    read_origin,
    to_json,
    write_origin,
)

STUDIES = pd.DataFrame({"patient": ["ann", "ann", "bob", "cat"], "study": ["1", "2", "3", "4"]})
ANN, BOB, CAT = STUDIES[:2], STUDIES[2:3], STUDIES[3:]


def fitted(cases, how="training", name="model", dataset="knees", **ancestry):
    return Provenance(name, (Exposure.to(cases, how, dataset, "reports"),), **ancestry)


LIGHT = fitted(BOB, "calibration", fitted_on=(fitted(CAT),))


@pytest.mark.parametrize(
    ("model", "level"),
    [
        (fitted(ANN), "sealed"),
        (fitted(ANN, parents=(Provenance("ImageNet", (Exposure("pretraining", "ImageNet", "classes"),)),)), "sealed"),
        (fitted(CAT, "epoch choice"), "seen"),
        (fitted(CAT, dataset="renamed"), "seen"),
        (fitted(ANN, parents=(fitted(BOB, parents=(fitted(CAT),)),)), "seen"),
        (LIGHT, "cross-fitted"),
        (fitted(CAT, "calibration", fitted_on=(fitted(ANN),)), "seen"),
        (fitted(ANN, parents=(LIGHT,)), "seen"),
        (Provenance("both ways", parents=(LIGHT, fitted(ANN, parents=(LIGHT,)))), "seen"),
        (fitted(ANN, parents=(Provenance("theirs", basis="declared"),)), "declared"),
        (fitted(ANN, parents=(Provenance("theirs", basis="unknown"),)), "unknown"),
        (fitted(CAT, parents=(Provenance("theirs", basis="unknown"),)), "seen"),
        (fitted(pd.DataFrame({"embryo": ["x"]})), "unknown"),
    ],
)
def test_the_grade_is_the_worst_thing_in_the_ancestry(model, level):
    found = grade(model, CAT, "patient")
    assert (found.level, found.held_out) == (level, level in ("sealed", "cross-fitted", "declared"))


def test_a_grade_names_its_unit_and_its_chain():
    student = fitted(BOB, name="student", parents=(fitted(STUDIES[:1], name="teacher"),))
    assert str(grade(student, STUDIES[1:2], "study")) == "sealed by study"
    assert str(grade(student, STUDIES[1:2], "patient")) == (
        "seen by patient (student <- teacher <- training on reports labels of patient ann)"
    )


def test_an_empty_id_is_shared_with_nobody():
    assert grade(fitted(ANN.assign(patient="")), CAT.assign(patient=""), "patient").level == "sealed"


def test_shared_ancestors_are_stored_and_walked_once():
    model = fitted(ANN)
    for _ in range(40):
        model = Provenance("soup", parents=(model, model))
    stored = json.loads(json.dumps(to_json(model)))
    root, levels = from_json(stored).hash, [grade(from_json(stored), one, "patient").level for one in (CAT, ANN)]
    assert len(stored["nodes"]) == 41 and root == stored["root"] and levels == ["sealed", "seen"]


def test_a_sidecar_speaks_only_for_the_file_that_it_was_written_for(tmp_path):
    file, origin = tmp_path / "oof.csv", Origin.of("patient", [(fitted(ANN), CAT), (LIGHT, ANN), (LIGHT, CAT)])
    file.write_text("study,ACL\n")
    write_origin(origin, file)
    assert read_origin(file).grade == origin.grade and origin.grade.level == "cross-fitted"
    file.write_text("study,MCL\n")
    with pytest.warns(InputWarning, match="has changed"):
        assert read_origin(file).grade.level == "unknown"


def test_a_recorded_leak_cannot_be_vouched_away():
    leaky = Predictions(pd.DataFrame({"ACL": [0.5]}, ["4"]), origin=Origin.of("patient", [(fitted(CAT), CAT)]))
    assert leaky.declared().grade.level == "seen"
