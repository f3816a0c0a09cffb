"""The rule reader, on invented and model-labelled wordings and on real English sentences."""

import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellmri.base.errors import InputError
from cellmri.knee.labeller import RuleReader
from cellmri.knee.nlp.negation import is_negated

READ = RuleReader()
SHORT = dict(zip("ACL MCL MM LM MOA LOA PF EFF SYN BAK CON FX".split(), (f.name for f in READ.findings), strict=True))  # noqa: SIM905
SIGNS = {"+": "positive", "~": "mild", "?": "uncertain", "-": "negative", "*": None}


def wordings():
    for line in Path(__file__).with_name("wordings.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            language, report, states = (part.strip() for part in line.split("|"))
            expected = dict.fromkeys(SHORT.values(), "unmentioned")
            expected |= {SHORT[state[:-1]]: SIGNS[state[-1]] for state in states.split()}
            yield language, report.replace("\\n", "\n"), {name: state for name, state in expected.items() if state}


def test_every_wording_gets_its_states():
    wrong = []
    for language, report, expected in wordings():
        found = READ(report)
        wrong += [
            f"{language} {name}: {found[name].state}, not {state}: {report!r}"
            for name, state in expected.items()
            if found[name].state != state
        ]
    assert not wrong, "\n".join(wrong)


def test_the_checked_reports(shared):
    table = pd.read_csv(shared / "checks/reports.csv", keep_default_na=False)
    found = pd.DataFrame([{name: one.state for name, one in READ(report).items()} for report in table["Report"]])
    right = (found == table[found.columns]).where(table[found.columns] != "").astype(float)
    by_language = right.groupby(table["language"]).apply(lambda own: own.stack().mean())
    assert right.stack().mean() >= 0.92 and len(by_language) == 9 and by_language.min() >= 0.85


def test_negation_in_real_sentences(shared):
    table = pd.read_csv(shared / "data/negex/annotations.tsv", sep="\t", keep_default_na=False)

    def denied(sentence, concept):
        try:
            return is_negated(sentence, concept)
        except InputError:  # A few concepts are not in their sentence; they count as affirmed.
            return False

    found, truth = pd.Series(map(denied, table["Sentence"], table["Concept"])), table["Negation"] == "Negated"
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.92


def test_evidence_is_quoted_from_the_report():
    for _, report, _ in list(wordings())[::7]:
        words = set(re.findall(r"\w+", report))
        for reading in READ(report).values():
            assert bool(reading.evidence) == (reading.state != "unmentioned")
            assert set(re.findall(r"\w+", reading.evidence)) <= words and 0 < reading.probability < 1


@pytest.mark.parametrize(
    "report",
    [
        "Rottura completa del legamento crociato anteriore. Menischi integri. Non versamento articolare.",
        "Rotura completa do ligamento cruzado anterior. Sem derrame articular.",
        "Полный разрыв передней крестообразной связки. Выпот в полости сустава.",
        "Całkowite zerwanie więzadła krzyżowego przedniego. Wysięk w stawie.",
        "Ruptur av främre korsbandet. Ingen fraktur.",
        "前十字靭帯(ACL)の完全断裂を認める。関節液貯留あり。",
        "تمزق كامل في الرباط الصليبي الأمامي",
        "Rupture ligamen krusiatum anterior. Tidak tampak fraktur maupun efusi sendi.",
        "Eturistisiteen täydellinen repeämä. Ei murtumaa.",
        "",
        " \n. ",
    ],
)
def test_an_unsupported_language_or_an_empty_report_has_failed(report):
    assert all(one.state == "failed" and pd.isna(one.probability) for one in READ(report).values())


WORDS = re.findall(r"\S+|\n", "no not tear ACL medial meniscus effusion and or but with grade 3 normal , . : ; ? - /\n")


@given(st.lists(st.sampled_from(WORDS)))
def test_any_jumble_of_words_is_read_without_an_error(words):
    assert {reading.state for reading in READ(" ".join(words), "en").values()} <= set(SIGNS.values()) | {"unmentioned"}


def test_the_command_keeps_every_row(cli, tmp_path):
    table = tmp_path / "reports.csv"
    table.write_bytes('\ufeffAcc;Text of report\r\n007;"Effusion:\r\nnone.\r\n=ACL torn."\r\n008;\r\n'.encode())
    command = ["knee", "read", table, "--out", tmp_path / "out.csv"]
    assert "--text-column" in cli(*command, fails=True)
    assert "The report is empty" in cli(*command, "--text-column", "text of report")
    rows = pd.read_csv(tmp_path / "out.csv", dtype=str).set_index(["study", "finding"])
    assert list(rows) == ["state", "probability", "evidence"] and len(rows) == 24
    assert rows.loc["007", "Effusion"]["state"] == "negative" and rows.loc["007", "ACL"]["evidence"] == "'=ACL torn."
    assert set(rows.loc["008", "state"]) == {"failed"}
    assert "would overwrite the input" in cli(*command[:-1], table, "--text-column", "text of report", fails=True)


def test_a_reader_of_ones_own(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def read(report, findings):\n    return {'ACL': ('mild', 0.3, report)}\n")
    (tmp_path / "r.csv").write_text("id,Report\na,Some text.\n")
    cli("knee", "read", tmp_path / "r.csv", "--out", tmp_path / "out.csv", "--reader", f"{tmp_path}/mine.py:read")
    assert pd.read_csv(tmp_path / "out.csv")["state"].tolist() == ["mild"] + ["failed"] * 11
