import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cellmri.base.errors import InputError
from cellmri.evidence.crossfit import outer_folds
from cellmri.evidence.folds import assign_folds, check_coverage, role_unit, tied_groups
from cellmri.evidence.predictions import Predictions
from cellmri.evidence.reference import Reference

CASES = pd.DataFrame({"patient": list("aabbc"), "study": ["01", "02", "03", "04", "05"]})


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40), st.integers(2, 5))
def test_folds_keep_groups_whole_and_balanced_whatever_the_row_order(groups, folds):
    assume(len(set(groups)) >= folds)
    cases = pd.DataFrame({"patient": map(str, groups), "study": map(str, range(len(groups)))})
    split = assign_folds(cases, "patient", folds, np.random.default_rng(0))
    sizes = split["fold"].value_counts()
    assert split.groupby("patient")["fold"].nunique().max() == 1 and len(sizes) == folds
    assert sizes.max() - sizes.min() <= cases["patient"].value_counts().max()
    assert assign_folds(cases[::-1], "patient", folds, np.random.default_rng(0)).sort_index().equals(split)


def test_ties_are_transitive_and_an_empty_key_ties_nobody():
    assert tied_groups("abcde", ["x", "x", "", "", "y"], ["", "r", "r", "", ""]) == list("aaade")


def test_a_file_of_folds_may_name_groups_or_cases(tmp_path):
    for text in ("Patient,fold\nc,1\na,0\nb,1\n", "UID,fold\n05,1\n04,1\n03,1\n02,0\n01,0\n"):
        (tmp_path / "folds.csv").write_text(text)
        assert assign_folds(CASES, "patient", tmp_path / "folds.csv", None)["fold"].tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("study,fold\n01,0\n02,1\n03,1\n04,1\n05,1\n", "splits the patient a"),
        ("patient,fold\na,0\nb,1\n", "no fold for the patient c"),
        ("patient,fold\na,0\na,1\nb,1\nc,1\n", "puts a in more than one fold"),
        ("patient,fold\na,0\nb,0\nc,0\n", "only one fold"),
        ("patient,fold\na,-1\nb,0\nc,1\n", "negative fold"),
    ],
)
def test_a_bad_file_of_folds_names_its_fault(tmp_path, text, message):
    (tmp_path / "folds.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        assign_folds(CASES, "patient", tmp_path / "folds.csv", None)


def test_too_many_folds_suggest_a_finer_unit():
    with pytest.raises(InputError, match="--group-by study"):
        assign_folds(CASES, "patient", 4, np.random.default_rng(0))


def test_a_case_predicted_twice_is_not_coverage():
    with pytest.raises(InputError, match="fold 0 should not hold 01"):
        check_coverage(CASES.assign(fold=[0, 0, 1, 1, 1]), {0: ["01", "01", "02"], 1: ["03", "04", "05"]})


def test_a_light_step_takes_a_file_of_folds_for_ungrouped_cases(panel, tmp_path):
    pd.Series(np.arange(200) % 3, panel.ids, name="fold")[::-1].to_csv(tmp_path / "folds.csv")
    assert outer_folds(Reference(panel.labels), [], tmp_path / "folds.csv").tolist() == list(np.arange(200) % 3)


def test_a_light_step_takes_the_tables_folds_only_if_they_agree_and_keep_groups_whole(panel):
    def with_folds(folds):
        return Predictions(panel.table()).declared(pd.Series(folds, panel.ids))

    by_patient = np.arange(200) // 2 % 3
    assert outer_folds(panel.reference, [with_folds(by_patient), with_folds(5 - by_patient)]).tolist() == list(
        by_patient
    )
    for tables in ([with_folds(by_patient), with_folds(np.arange(200) // 100)], [with_folds(np.arange(200) % 2)]):
        folds = outer_folds(panel.reference, tables)
        assert folds.nunique() == 5 and folds.groupby(panel.patients).nunique().max() == 1


def test_a_case_in_the_wrong_fold_and_too_few_groups_are_named():
    cases = pd.DataFrame({"embryo": list("aab"), "video": ["a_1", "a_2", "b_1"]})
    with pytest.raises(InputError, match="fold 1 lacks b_1, fold 0 should not hold b_1"):
        check_coverage(cases.assign(fold=[0, 0, 1]), {0: ["a_1", "a_2", "b_1"], 1: []})
    with pytest.raises(InputError, match=r"3 groups are needed.*by embryo there are only 2.*--group-by video"):
        role_unit(cases, "embryo", "Add data.")
