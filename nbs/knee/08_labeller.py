# %% [markdown]
# # The rule reader
#
# The reader lays the rubric over a report's mentions. Each finding ends in one of six *states*, which later steps treat differently:
#
# | State | The report says that the finding is… |
# |---|---|
# | `positive` | present, and over the rubric's threshold |
# | `mild` | present, but under it |
# | `uncertain` | possible |
# | `negative` | absent |
# | `unmentioned` | (nothing) |
# | `failed` | (we could not read it) |

# %%
#| default_exp knee.labeller

# %%
#| exporti
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from cellmri.base.workers import progress
from cellmri.knee.findings import Finding, concepts_of, lexicon_for, load_findings
from cellmri.knee.nlp.lexicon import LANGUAGES, Lexicon, detect_language, load_lexicon
from cellmri.knee.nlp.mentions import Mention, mentions
from cellmri.knee.nlp.negation import Phrase
from cellmri.knee.nlp.sentences import statements
from cellmri.knee.reports.readings import STATES, Reading, as_table, load_readings, state_counts, warn_of_failures, wide
from cellmri.knee.reports.texts import ID_NAMES, TEXT_NAMES, column_named, load_reports, plain_text

read_reports = load_reports
__all__ = [
    "ID_NAMES",
    "TEXT_NAMES",
    "column_named",
    "load_readings",
    "plain_text",
    "state_counts",
    "warn_of_failures",
    "wide",
]
Roles = Mapping[str, frozenset[str]]


# %% [markdown]
# ## How far over the line?
#
# A mention may be graded by a number (*grade II*), by adjectives, by a percentage or by a size. Each gives a *margin*: how many steps it lies over
# the finding's threshold. Several grades are averaged, so "small to moderate" falls short of moderate, as borderline cases should.

# %%
#| exporti
_LEVELS = {"trace": 1, "mild": 2, "partial": 2.5, "moderate": 3, "marked": 3.5, "severe": 4}
_NUMERAL = r"(?<![\w.,])(iv|[iιі]{1,3}|[1-4])(?:[abc]|-?(?:ου|st|nd|rd|th|e|та|ра|ва))?(?![\w%]|[.,]\d|\s?[cm]m)"
_RANGE = rf"{_NUMERAL}(?:\.?\s*(?:[-/]|\w{{1,3}}\s)\s*{_NUMERAL})?"


def _grades(phrase: Phrase) -> list[int]:
    found = re.search(rf"{_RANGE}\s?°", phrase.text)
    for word in phrase.find("grade"):
        before, after = phrase.text[: word.start - phrase.start], phrase.text[word.end - phrase.start :]
        found = (
            found or re.match(rf"[\s.:-]*{_RANGE}", f" {after.lstrip('.')}") or re.search(rf"{_RANGE}[\s.-]*$", before)
        )
    numerals = filter(None, found.groups()) if found else ()
    return [int(numeral) if numeral.isdigit() else 4 if numeral == "iv" else len(numeral) for numeral in numerals]


def _size_mm(text: str) -> float | None:
    """The largest dimension of a measurement such as "3,5 x 2 cm"."""
    if found := re.search(r"((?:\d+(?:[.,]\d+)?\s*[x×χх]?\s*){1,3})(mm|мм|χιλ|cm|см|εκ)", text):
        largest = max(float(number.replace(",", ".")) for number in re.findall(r"\d+(?:[.,]\d+)?", found[1]))
        return largest * (10 if found[2] in ("cm", "см", "εκ") else 1)
    return None


def _margin(mention: Mention, finding: Finding, adjectives: bool) -> float | None:
    """Steps over the threshold (negative if under it), or None if the mention is not graded."""
    text = " ".join(phrase.text for phrase in mention.qualifiers)
    grades = [grade for phrase in mention.qualifiers for grade in _grades(phrase)]
    size = _size_mm(text) if finding.size_mm else None
    by_size = math.log2(max(size, 0.1) / finding.size_mm) if size is not None and finding.size_mm else None
    if by_size is not None and by_size < 0 and finding.graded:  # Deep enough is not enough: it must be wide enough too.
        return by_size
    if grades and finding.grade:
        return fmean(grades) - finding.grade
    words = [
        tag.concept for phrase in mention.qualifiers if not phrase.find("without") for tag in phrase.find("severity")
    ]
    levels = [_LEVELS[word] for word in words if word != "partial"]
    if not levels and (share := re.search(r"(\d+)\s?%|%\s?(\d+)", text)):
        levels = [4 if int(share[1] or share[2]) > 50 else 2]
    if (levels := levels or [_LEVELS[word] for word in words]) and adjectives:
        return fmean(levels) - _LEVELS[finding.severity]
    return None if finding.graded else by_size


# %% [markdown]
# ## One mention
#
# A mention concerns a finding if it is one of the finding's terms, or is said of its structure, or of a mere place ("oedema in the tibia").
# Its state follows from the role of what is said, its margin and its cues. "Not intact" and, for a ligament, "not seen" both mean torn.


# %%
#| exporti
class _Claim(NamedTuple):
    state: str
    margin: float | None
    named: bool
    mention: Mention


def _role(mention: Mention, finding: Finding, roles: Roles) -> str:
    role = next((role for role in ("terms", "positive", "graded", "mild") if mention.what in roles[role]), "")
    if mention.what in mention.subjects:  # A sign needs no structure, but a bruised muscle is no bone bruise.
        in_place = mention.places & roles["places"] or mention.subjects & roles["structure"]
        return "" if mention.subjects & roles["not_in"] and not in_place else role
    role = role or (mention.what if mention.what in ("normal", "abnormality", "unseen") else "")
    if not role and mention.what == "degeneration" and mention.negated:  # "No abnormal signal."
        role = "abnormality"
    if mention.subjects & (roles["structure"] | roles["terms"] | roles["graded"]):
        return role
    if mention.subjects & roles["part_of"]:  # Only good news about the whole holds for each part.
        return role if (role == "normal") != mention.negated and role != "unseen" else ""
    if mention.subjects or not mention.places & roles["places"]:
        return ""
    if mention.what == "injury" and not (mention.negated or mention.sentence.has("grade", *roles["structure"])):
        return ""  # "A lesion in the condyle" could be anything.
    return role if role in ("positive", "graded") or (finding.side and role in ("normal", "abnormality")) else ""


def _claim(mention: Mention, finding: Finding, roles: Roles) -> _Claim | None:
    role = _role(mention, finding, roles)
    if not role or (finding.side and mention.sides and finding.side not in mention.sides):
        return None
    margin, named = _margin(mention, finding, adjectives=role != "mild"), role == "terms"
    if role == "unseen" or (role == "normal" and mention.negated):
        alone = role == "unseen" or len(mention.qualifiers[0].find("lesion")) <= 1
        state: str = finding.unseen if alone else "negative"
        obscured = state == "positive" and mention.sentence.has("artefact")
        return _Claim("uncertain" if obscured else state, None, False, mention)
    if role == "normal" or mention.negated:
        return _Claim("negative", None, named, mention)
    if role == "abnormality":
        return None
    state = "positive" if (role in ("terms", "positive") if margin is None else margin >= 0) else "mild"
    ages = {tag.concept for phrase in mention.qualifiers for tag in phrase.find("age")}
    if ages == {"old"} and finding.old != "positive":
        state, margin = finding.old, None
    graded_low = any(phrase.find("trace", "mild", "grade", "old") for phrase in mention.qualifiers)
    if mention.hedge and (state == "positive" or (role == "positive" and not graded_low)):
        state = "uncertain"  # A "possible partial tear" could lie on either side of the line.
    return _Claim(state, margin, named, mention)


# %% [markdown]
# ## One finding
#
# Within a sentence, the finding's own name outweighs a lesion that only implies it ("oedema, possibly a contusion"), and an `unless` word
# explains such a lesion away ("degenerative oedema"). Across the report, the gravest claim wins, with three exceptions. A claim that gives no
# side, or is about all the ligaments at once, counts only if there is no better. An opening suspicion gives way to a later denial.
# And a bare "effusion" in the conclusion does not overrule the "small effusion" above it.

# %%
#| exporti
_GRAVITY = ("negative", "mild", "uncertain", "positive")


def _in_context(claim: _Claim, claims: list[_Claim], finding: Finding, roles: Roles) -> _Claim | None:
    mention = claim.mention
    if claim.state == "negative":
        return claim
    neighbours = [other for other in claims if other.mention.sentence is mention.sentence]
    in_phrase = {tag.concept for phrase in mention.qualifiers for tag in phrase.tags}
    if claim.named and claim.margin is None and any(other.mention.what == "normal" for other in neighbours):
        return None if "normal" in in_phrase else claim  # "The joint fluid is normal."
    if not claim.named and mention.what in roles["positive"] - {"surface"}:
        if any(other.named for other in neighbours):
            return None
        if roles["unless"] & (mention.affirmed if finding.terms else in_phrase):
            return claim._replace(state="mild", margin=None) if finding.below else None
    if finding.side and not mention.sides:
        unplaced = claim._replace(state="mild" if claim.state == "mild" else "uncertain")
        return None if mention.sentence.has("side") else unplaced
    return claim


def _is_direct(mention: Mention, finding: Finding, roles: Roles) -> bool:
    about_whole = mention.subjects and mention.subjects <= roles["part_of"]
    return bool(mention.sides or not finding.side) and not about_whole


def _decide(found: Sequence[Mention], finding: Finding, roles: Roles) -> list[_Claim]:
    """The claims that settle a finding's state."""
    raw = [claim for mention in found if (claim := _claim(mention, finding, roles))]
    claims = [kept for claim in raw if (kept := _in_context(claim, raw, finding, roles))]
    claims = [claim for claim in claims if _is_direct(claim.mention, finding, roles)] or claims
    denied = {claim.mention.what for claim in claims if claim.mention.negated and claim.margin is None}
    opening = [c for c in claims if c.state == "uncertain" and c.mention.sentence is found[0].sentence and c.named]
    claims = [claim for claim in claims if not (claim in opening and claim.mention.what in denied)]
    lowered = {claim.mention.what for claim in claims if claim.state == "mild" and claim.margin is not None}
    claims = [c for c in claims if not (c.state == "positive" and c.margin is None and c.mention.what in lowered)]
    gravest = max((claim.state for claim in claims), key=_GRAVITY.index, default="")
    return [claim for claim in claims if claim.state == gravest]


# %% [markdown]
# ## A probability
#
# States alone would throw away order: a large effusion is surer than a moderate one, and a tear stated twice surer than a tear stated once. So
# each state has a base logit $b$, moved by the margin $m$ and by the number $n$ of sentences that agree:
#
# $$\operatorname{logit} p = b_\text{state} + 0.6\,m \pm 0.3 \ln n$$
#
# These constants were set by hand, not fitted. They give an order; [calibration](08_labels/01_calibration.ipynb) gives the level.

# %%
#| exporti
_LOGITS = {"positive": 1.6, "uncertain": 0.0, "mild": -0.6, "unmentioned": -2.7, "negative": -3.2}


def _reading(claims: list[_Claim], finding: Finding) -> Reading:
    state = claims[0].state if claims else "unmentioned"
    quotes = list(dict.fromkeys(claim.mention.sentence.text for claim in claims))
    ungraded = 0.5 if state == "positive" and finding.severity == "trace" else -1.0
    margins = [ungraded if claim.margin is None else claim.margin for claim in claims]
    logit = _LOGITS[state] + 0.6 * min(max([*margins, -2]), 2) * (state in ("positive", "mild"))
    logit += 0.3 * math.log(max(len(quotes), 1)) * {"positive": 1, "negative": -1}.get(state, 0)
    logit += 0.7 * any(claim.mention.hedge == "likely" for claim in claims) * (state == "uncertain")
    return Reading(state, round(1 / (1 + math.exp(-logit)), 4), " | ".join(quotes))


# %%
#| export
class RuleReader:
    """Reads reports offline. Call it with a report to get each finding's `Reading`."""

    def __init__(self, findings: Sequence[Finding] | None = None) -> None:
        self.findings = tuple(findings or load_findings())
        self._prepared: dict[str, tuple[Lexicon, list[Roles]]] = {}

    def __call__(self, report: str, language: str | None = None) -> dict[str, Reading]:
        language = language or detect_language(report)
        if language not in LANGUAGES:
            cause = f"The report is not in {', '.join(LANGUAGES)}." if report.strip() else "The report is empty."
            return {finding.name: Reading("failed", math.nan, cause) for finding in self.findings}
        if language not in self._prepared:
            every: list[Roles] = [concepts_of(finding, language) for finding in self.findings]
            self._prepared[language] = lexicon_for(self.findings, language), every
        lexicon, every = self._prepared[language]
        signs = {"effusion", "synovitis", "baker", "contusion", "fracture", "arthritis", "chondropathy"}
        found = mentions(statements(report, lexicon), signs.union(*(roles["terms"] for roles in every)))
        return {
            finding.name: _reading(_decide(found, finding, roles), finding)
            if roles["terms"] or roles["structure"]
            else Reading("failed", math.nan, f"The findings file has no terms for it in '{language}'.")
            for finding, roles in zip(self.findings, every, strict=True)
        }


# %%

read = RuleReader()
report = """History: fall. Fracture?
Findings: The ACL is not seen. Grade I sprain of the MCL. The medial meniscus shows degeneration without a tear.
Possible tear of the lateral meniscus. Full-thickness cartilage loss on the medial patellar facet.
Small effusion. No Baker's cyst or synovitis. Degenerative marrow oedema in the patella."""
readings = pd.DataFrame(read(report), index=Reading._fields).T
assert " ".join(readings["state"]) == (
    "positive mild mild uncertain unmentioned unmentioned positive mild negative negative unmentioned unmentioned"
)
readings

# %% [markdown]
# Order survives within a state, and a language that the reader does not know is a failure, not a clean knee.

# %%
assert read("Large effusion.")["Effusion"].probability > read("Moderate effusion.")["Effusion"].probability > 0.5
assert read("Rottura completa del legamento crociato anteriore.")["ACL"].state == "failed"

# %% [markdown]
# ## A table of reports, a table of readings
#
# Every reader takes reports and gives *readings*: one row for each study and finding, with its state, its probability and the words that
# it rests on. The evidence is there to be checked. Sort the table by probability, and read the top and the bottom.

# %% [markdown]
# ## Readings out
#
# Identical texts recur across studies, and are read once.


# %%
#| export
def read_with_rules(
    reports: "pd.Series[str]", findings: Sequence[Finding] | None = None, language: str | None = None
) -> pd.DataFrame:
    """The readings of reports indexed by study. Each report's language is detected, unless one is given."""
    reader = RuleReader(findings)
    if language:
        load_lexicon(language)  # Refuses a code that it does not know.
    by_text = {text: reader(text, language) for text in progress(reports.fillna("").unique(), "Reading reports")}
    return as_table({str(study): by_text[text] for study, text in reports.fillna("").items()})


# %%
from tempfile import TemporaryDirectory

from cellmri.base.tables import write_table

scratch = Path((folder := TemporaryDirectory()).name)
(scratch / "reports.csv").write_text('study,Report\n007,"Erguss:\nkeiner.\nVKB-Ruptur."\n008,\n', encoding="utf-8")
readings = read_with_rules(read_reports(scratch / "reports.csv"))
states = wide(readings, "state")
assert states.loc["007", ["ACL", "MCL", "Effusion"]].tolist() == ["positive", "unmentioned", "negative"]
assert set(states.loc["008"]) == {"failed"}

write_table(readings, scratch / "readings.csv")
pd.testing.assert_frame_equal(load_readings(scratch / "readings.csv"), readings)
readings.iloc[[0, 1, 7, 12]]

# %% [markdown]
# ## States by finding, language or site
#
# With no experts at all, the counts already show a language that the reader handles badly, or a site that never mentions synovitis.


# %%

reports = pd.Series({"a": "Small effusion.", "b": "Kein Erguss. VKB intakt.", "c": "Nessun versamento."})
counts = state_counts(read_with_rules(reports), reports.map(detect_language).rename("language"))
assert counts.loc["de", "negative"] == 2 and counts.loc["unknown", "failed"] == 12
counts

# %% [markdown]
# ## A reader of your own
#
# Any function of a report and the findings will do, if it returns a state, a probability and the evidence by finding name. What it leaves out has failed.


# %%
#| export
def read_with_function(
    reports: "pd.Series[str]",
    reader: Callable[[str, Sequence[Finding]], Mapping[str, Any]],
    findings: Sequence[Finding],
) -> pd.DataFrame:
    """The readings that your own function gives, checked."""
    readings, absent = {}, Reading("failed", np.nan, "The reader gave no answer.")
    for study, report in progress(list(reports.fillna("").items()), "Reading reports"):
        try:
            given = reader(report, findings)
            own = TypeAdapter(dict[str, Reading]).validate_python({f.name: given.get(f.name, absent) for f in findings})
            if any(r.state not in STATES or not (r.state == "failed" or 0 <= r.probability <= 1) for r in own.values()):
                raise ValueError(f"a state must be one of {', '.join(STATES)}, with a probability from 0 to 1")
        except Exception as error:
            cause = f"The reader failed with {type(error).__name__}: {' '.join(str(error).split())}"
            own = {finding.name: absent._replace(evidence=cause) for finding in findings}
        readings[str(study)] = own
    return as_table(readings)


# %%


def keyword(report, findings):
    return {"Effusion": ("positive", 0.9, report)} if "effusion" in report else {"Effusion": ("maybe", 0.5, "")}


assert wide(read_with_function(reports, keyword, load_findings()), "state")["Effusion"].tolist() == [
    "positive",
    "failed",
    "failed",
]
