"""Study tables as people save them."""

import pandas as pd
import pytest

from cellmri.base.columns import reading
from cellmri.base.errors import InputError
from cellmri.knee.data.study_tables import read_worklist


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_text(text, encoding)
        return tmp_path / "table.csv"

    return save


def test_words_for_labels_and_an_id_that_is_not_first(saved):
    worklist = read_worklist(
        saved("No.,MRN,Exam ID,acl,Plica,Age,Sex\n11,7,007,Y,negative,54,1\n12,7,008,N,positive,55,0\n")
    )
    assert worklist.labels.to_dict("index") == {"007": {"ACL": 1, "Plica": 0}, "008": {"ACL": 0, "Plica": 1}}
    assert worklist.about.loc["008"].to_dict() == {"row": 3, "patient": "7", "age": "55", "sex": "0"}


def test_a_stray_value_is_named_by_row(saved):
    with pytest.raises(InputError, match=r"row 3 \('2'\)"):
        read_worklist(saved("study,Plica\na,1\nb,2\nc,0\n"))


def test_a_column_that_looks_like_the_patient_is_asked_about(saved):
    table = saved("study,patient_ref,ACL\na,p,1\nb,p,0\nc,q,0\nd,r,1\n")
    with pytest.raises(InputError, match="--column 'patient=patient_ref'"):
        read_worklist(table)
    with reading({"patient": "patient_ref"}):
        assert read_worklist(table).about["patient"].tolist() == list("ppqr")


def test_any_column_can_be_the_id(saved):
    with reading({"study": "key"}):
        assert list(read_worklist(saved("id,key,ACL\n1,a,1\n2,b,0\n")).labels.index) == ["a", "b"]


def test_a_long_report(saved):
    assert len(read_worklist(saved(f'study,Report\na,"{"No tear. " * 16_000}."\nb,Normal.\n')).reports["a"]) > 140_000


def test_a_code_page_is_asked_for_and_used(saved):
    table = saved("study,Report\na,Épanchement.\nb,Normal.\n", "cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read_worklist(table)
    with reading(encoding="cp1252"):
        assert read_worklist(table).reports["a"] == "Épanchement."


def test_a_second_sheet_is_named_and_can_be_chosen(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "reads.xlsx") as writer:
        for sheet, study in (("2023", "a"), ("2024", "b")):
            pd.DataFrame({"study": [study], "ACL": [1]}).to_excel(writer, sheet_name=sheet, index=False)
    with pytest.raises(InputError, match="--sheet"):
        read_worklist(book)
    with reading(sheet="2024"):
        assert list(read_worklist(book).labels.index) == ["b"]
