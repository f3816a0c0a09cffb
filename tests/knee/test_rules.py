"""The rule reader, on invented and model-labelled wordings and on real English sentences."""

import html
import re
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmri.base.errors import InputError
from cellmri.knee.findings import load_findings
from cellmri.knee.nlp.lexicon import LANGUAGES
from cellmri.knee.nlp.negation import is_negated
from cellmri.knee.reports.rules import RuleReader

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


ALLOWED = {sign: {state} for sign, state in SIGNS.items()} | {
    "0": {"unmentioned"},
    "!": {"mild", "negative", "unmentioned"},
}


@pytest.mark.parametrize(
    ("file", "findings", "others"), [("kinds.txt", None, "*"), ("other_parts.txt", "other_findings.yaml", "!")]
)
def test_every_kind_of_sentence_gets_its_states(file, findings, others):
    read, wrong = RuleReader(load_findings(findings and Path(__file__).with_name(findings))), []
    for line in Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()[2:]:
        _, report, states = (part.strip() for part in line.split("|"))
        signs = {SHORT.get(state[:-1], state[:-1]): state[-1] for state in states.split()}
        for name, reading in read(report.replace("\\n", "\n")).items():
            if (sign := signs.get(name, others)) != "*" and reading.state not in ALLOWED[sign]:
                wrong.append(f"{name}: {reading.state}, not {sign}: {report!r}")
    assert not wrong, "\n".join(wrong)


def test_the_checked_sentences(shared):
    table = pd.read_csv(shared / "checks/sentences.csv")
    assert [READ(row.Report)[row.finding].state for row in table.itertuples()] == table["expected"].tolist()


def test_real_notes_on_another_body_part(shared):
    folder = Path(__file__).parents[2] / "nbs/benchmarks"
    read, labels = (
        RuleReader(load_findings(folder / "spine_findings.yaml")),
        pd.read_csv(folder / "spine_labels.csv", index_col=0),
    )
    notes = pd.read_excel(shared / "data/spine-about/notes.xlsx").iloc[labels.index - 2, 1]
    states = pd.DataFrame([{name: one.state for name, one in read(note).items()} for note in notes], labels.index)
    called, real = states.isin(["positive", "uncertain"]) & labels.notna(), labels == 1
    assert not (states == "failed").any(axis=None) and not (called & ~real).any(axis=None)
    assert (called & real).sum().sum() >= 0.92 * real.sum().sum()


EXPORTS = {
    "plain": str,
    "Windows": lambda text: text.replace("\n", "\r\n"),
    "HL7": lambda text: text.replace("\n", "\\.br\\"),
    "HTML": lambda text: html.escape(text).replace(" ", "&nbsp;").replace("\n", "<br/>"),
    "commas": lambda text: text.replace(".\n", ".,").replace(":\n", ":,"),
    "indented": lambda text: textwrap.indent(text, "    "),
}
WHOLE_REPORTS = {}
for language, report, _ in wordings():
    if len(report) > 150:
        WHOLE_REPORTS.setdefault(language, []).append(report)


def states_of(report):
    return {name: reading.state for name, reading in READ(report).items()}


@pytest.mark.parametrize("language", LANGUAGES)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.data(), st.integers(36, 120), st.sampled_from([str, str.upper, str.lower]), st.sampled_from(list(EXPORTS)))
def test_the_same_words_in_any_layout_give_the_same_states(language, data, width, case, export):
    report = data.draw(st.sampled_from(WHOLE_REPORTS[language]))
    wrapped = "\n".join(textwrap.fill(line, width, break_long_words=False) for line in report.split("\n"))
    assert states_of(EXPORTS[export](case(wrapped))) == states_of(report)


@pytest.mark.parametrize(
    ("report", "saved", "opened"),
    [
        ("Medial menisküste yırtık izlenmemiştir. Efüzyon yok.", "utf-8", "cp1252"),
        ("Medial menisküste yırtık izlenmemiştir. Efüzyon yok.", "cp1254", "cp1252"),
        ("Medial menisküste yırtık izlenmemiştir. Efüzyon yok.", "cp1252", "cp1252"),
        ("VKB-Ruptur. Mäßiger Erguss. Außenmeniskus unauffällig.", "cp1252", "utf-8"),
        ("VKB-Ruptur. Mäßiger Erguss. Außenmeniskus unauffällig.", "utf-8", "mac-roman"),
        ("LCA íntegro. Sin derrame ni lesión del menisco interno.", "utf-8", "latin-1"),
        ("Medijalni menisk je očuvan. Ruptura LCA se ne može isključiti.", "cp1250", "cp1252"),
        ("ACL, MCL: δεν παρατηρείται ρήξη. Baker: όχι.", "cp1253", "cp1252"),
        ("ACL, MCL, Baker: няма.", "ascii", "ascii"),
    ],
)
def test_text_in_the_wrong_code_page_has_failed(report, saved, opened):
    assert "failed" not in states_of(report).values()
    assert set(states_of(report.encode(saved, "replace").decode(opened, "replace")).values()) == {"failed"}


@pytest.mark.parametrize(
    ("sure", "unsure", "finding"),
    [
        ("No fracture or synovitis.", "No fracture, synovitis.", "Synovitis"),
        ("The ACL is torn.", "The ACL is wavy. There is a tear.", "ACL"),
        ("There is synovitis.", "No synovitis. There is synovitis.", "Synovitis"),
        ("Large effusion.", "Joint effusion.", "Effusion"),
        ("Large effusion.", "Large effusion. The ACL looks rather odd.", "ACL"),
    ],
)
def test_a_guess_has_a_doubt_and_a_probability_nearer_one_half(sure, unsure, finding):
    sure, unsure = READ(sure)[finding], READ(unsure)[finding]
    assert sure.state == unsure.state and unsure.doubt and not sure.doubt
    assert abs(unsure.probability - 0.5) < abs(sure.probability - 0.5)


def test_the_checked_reports(shared):
    table = pd.read_csv(shared / "checks/reports.csv", keep_default_na=False)
    found = pd.DataFrame([{name: one.state for name, one in READ(report).items()} for report in table["Report"]])
    right = (found == table[found.columns]).where(table[found.columns] != "").astype(float)
    by_language = right.groupby(table["language"]).apply(lambda own: own.stack().mean())
    assert right.stack().mean() == 1 and len(by_language) == 9


def test_negation_in_real_sentences(shared):
    table = pd.read_csv(shared / "data/negex/annotations.tsv", sep="\t", keep_default_na=False)

    def denied(sentence, concept):
        try:
            return is_negated(sentence, concept)
        except InputError:  # A few concepts are not in their sentence; they count as affirmed.
            return False

    found, truth = pd.Series(map(denied, table["Sentence"], table["Concept"])), table["Negation"] == "Negated"
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.984


def test_evidence_is_quoted_from_the_report():
    for _, report, _ in list(wordings())[::7]:
        words = set(re.findall(r"\w+", report))
        for reading in READ(report).values():
            assert bool(reading.evidence) == (reading.state != "unmentioned" or bool(reading.doubt))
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


WORDS = re.findall(
    r"\S+|\n",
    "(-) [x] 1. 2) the former if no not tear ACL medial meniscus effusion and or but with grade 3 normal , . : ; ? - /\n",
)


@given(st.lists(st.sampled_from(WORDS)))
def test_any_jumble_of_words_is_read_without_an_error(words):
    assert {reading.state for reading in READ(" ".join([*words, "."]), "en").values()} <= set(SIGNS.values()) | {
        "unmentioned"
    }
