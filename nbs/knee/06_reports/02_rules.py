# %% [markdown]
# # The rule reader
#
# The reader lays the rubric over a report's mentions, and gives each finding one of the [six states](01_readings.ipynb). It works in three steps: how
# grave is one mention, what do the mentions of a finding say together, and how sure is that.

# %%
#| default_exp knee.reports.rules

# %%
#| exporti
import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from cellmri.base.workers import progress
from cellmri.knee.findings import Finding, concepts_of, lexicon_for, load_findings, own_terms
from cellmri.knee.nlp.layout import Sentence
from cellmri.knee.nlp.lexicon import LANGUAGES, SIGNS, Lexicon, detect_language, load_lexicon
from cellmri.knee.nlp.markup import is_mangled
from cellmri.knee.nlp.mentions import Mention, mentions
from cellmri.knee.nlp.negation import Phrase
from cellmri.knee.nlp.sentences import statements
from cellmri.knee.reports.readings import Reading, as_table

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


def _adjectives(phrase: Phrase) -> list[str]:
    """An effusion that is "not large" is taken for a small one."""
    denials = [
        cue.end for cue in phrase.find("negation") if not any(cue.overlaps(tag) for tag in phrase.find("pseudo"))
    ]
    return [
        "mild" if tag.start - 1 in denials and phrase.find("verb") else tag.concept for tag in phrase.find("severity")
    ]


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
    words = [word for phrase in mention.qualifiers if not phrase.find("without") for word in _adjectives(phrase)]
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
    doubt: str = ""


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
    if mention.past and state == "positive":
        return _Claim(
            finding.old if finding.old != "positive" else "mild" if finding.below else "uncertain", None, named, mention
        )
    graded_low = any(phrase.find("trace", "mild", "grade", "old") for phrase in mention.qualifiers)
    if mention.hedge and (state == "positive" or (role == "positive" and not graded_low)):
        state = "uncertain"  # A "possible partial tear" could lie on either side of the line.
    return _Claim(state, margin, named, mention)


# %% [markdown]
# ## One finding
#
# Within a sentence, the finding's own name outweighs a lesion that only implies it ("oedema, possibly a contusion"), and a structure "of normal
# thickness" outweighs an adjective. An `unless` word explains an implied lesion away, in its own sentence ("degenerative oedema") or, with less
# certainty, anywhere in its compartment.


# %%
#| exporti
def _explained_elsewhere(mention: Mention, found: Sequence[Mention], roles: Roles) -> bool:
    causes = [other for other in found if other.what in roles["unless"] or other.subjects & roles["unless"]]
    return not mention.sentence.has("complaint", "injury", "recent") and any(
        (other.sides & mention.sides or not mention.sides)
        and not any(phrase.find("trace", "mild") for phrase in other.qualifiers)
        for other in causes
        if not other.negated and other.what != "normal"
    )


def _in_context(
    claim: _Claim, near: list[_Claim], found: Sequence[Mention], finding: Finding, roles: Roles
) -> _Claim | None:
    """`near` are the claims of the same sentence."""
    mention = claim.mention
    if claim.state == "negative":
        return claim
    normal = [
        other.mention.qualifiers[0] for other in near if other.mention.what == "normal" and other.state == "negative"
    ]
    in_phrase = {tag.concept for phrase in mention.qualifiers for tag in phrase.tags}
    if claim.named and claim.margin is None and normal:
        return None if "normal" in in_phrase else claim  # "The joint fluid is normal."
    preserved = any(phrase.joint == "with" and not phrase.find("side", "place") for phrase in normal)
    if preserved and mention.what in roles["graded"] and claim.margin == 0:
        claim = claim._replace(state="mild", margin=None)
    if not claim.named and mention.what in roles["positive"] - {"surface"}:
        if any(other.named for other in near):
            return None
        if roles["unless"] & (mention.affirmed if finding.terms else in_phrase):
            return claim._replace(state="mild", margin=None) if finding.below else None
        if finding.terms and _explained_elsewhere(mention, found, roles):
            return claim._replace(state="unmentioned", doubt="Another sentence may explain it away.")
    if finding.side and not mention.sides:
        state = (
            "mild" if claim.state == "mild" else "unmentioned" if claim.named and claim.margin is None else "uncertain"
        )
        unplaced = claim._replace(state=state, doubt="No side is given.")
        return None if mention.sentence.has("side") else unplaced
    return claim


# %% [markdown]
# Across the report, the gravest claim wins, with four exceptions. A claim that gives no side, or is about all the ligaments at once, counts only if there is no
# better. So does history, and a lesion that was repaired. An opening suspicion gives way to a later denial. And a bare "effusion" in the conclusion does
# not overrule the
# "small effusion" above it.

# %%
#| exporti
_GRAVITY = ("unmentioned", "negative", "mild", "uncertain", "positive")


def _is_direct(mention: Mention, finding: Finding, roles: Roles) -> bool:
    about_whole = mention.subjects and mention.subjects <= roles["part_of"]
    return bool(mention.sides or not finding.side) and not about_whole


def _standing_claims(found: Sequence[Mention], finding: Finding, roles: Roles) -> list[_Claim]:
    relevant = frozenset[str]().union(*(roles[role] for role in ("terms", "structure", "part_of", "graded")))
    about = (mention for mention in found if not mention.subjects or mention.subjects & relevant)
    raw = [claim for mention in about if (claim := _claim(mention, finding, roles))]
    by_sentence: dict[str, list[_Claim]] = {}
    for claim in raw:
        by_sentence.setdefault(claim.mention.sentence.text, []).append(claim)
    placed = (_in_context(c, near, found, finding, roles) for near in by_sentence.values() for c in dict.fromkeys(near))
    claims = list(filter(None, placed))
    claims = [claim for claim in claims if not claim.mention.past] or claims
    claims = [claim for claim in claims if _is_direct(claim.mention, finding, roles)] or claims
    denied = {claim.mention.what for claim in claims if claim.mention.negated and claim.margin is None}
    opening = [c for c in claims if c.state == "uncertain" and c.mention.sentence is found[0].sentence and c.named]
    claims = [claim for claim in claims if not (claim in opening and claim.mention.what in denied)]
    lowered = {claim.mention.what for claim in claims if claim.state == "mild" and claim.margin is not None}
    return [c for c in claims if not (c.state == "positive" and c.margin is None and c.mention.what in lowered)]


# %% [markdown]
# ## Knowing when it does not know
#
# A wrong reading does most harm when it is confident, since it then becomes a firm target. So wherever the rules had to guess, the reading carries a
# *doubt*. One sure sentence is enough to clear it.
#
# | Doubt | Example |
# |---|---|
# | A denial may or may not reach it | "No fracture, effusion." |
# | Its structure or its lesion is in another sentence | "The ACL is wavy. There is a tear." |
# | The report also denies it | "No effusion. … Large effusion." |
# | It is not graded, and the rubric needs a grade | "Joint effusion." |
# | It is only implied, and could have another cause | "Marrow oedema in the tibia." |
# | No side is given; it is history; a word was misspelt | "Meniscal tear." |
# | It is named, but what is said of it was not understood | "The ACL looks odd." |


# %%
#| exporti
def _own_doubt(claim: _Claim, finding: Finding) -> str:
    mention, present = claim.mention, claim.state in ("positive", "mild")
    used = {tag for phrase in mention.qualifiers for tag in phrase.find("severity", "grade")}
    unused = any(tag.family in ("severity", "grade") and tag not in used for tag in mention.sentence.tags)
    reasons = {
        "It is history.": mention.past,
        "Its sentence has a grade that may be its own.": present
        and unused
        and not used
        and finding.severity != "trace",
        "It is not graded, and the rubric needs a grade.": present
        and claim.named
        and not used
        and claim.margin is None
        and finding.severity != "trace",
        "It is implied, and could have another cause.": present
        and not claim.named
        and bool(finding.terms and finding.unless),
    }
    return claim.doubt or mention.doubt or next((reason for reason, holds in reasons.items() if holds), "")


def _doubt(winners: list[_Claim], claims: list[_Claim], finding: Finding) -> str:
    own = [_own_doubt(claim, finding) for claim in winners]
    if (
        all(own)
        or winners[0].state not in ("positive", "uncertain")
        or len({c.mention.sentence.text for c in winners}) > 1
    ):
        return own[0] * all(own)
    affirmed = {"normal", *(claim.mention.what for claim in winners)}
    denials = [c.mention for c in claims if c.state == "negative" and c.mention.sentence != winners[0].mention.sentence]
    flat = [m for m in denials if m.what in affirmed and not any(p.find("severity", "located") for p in m.qualifiers)]
    return "The report also denies it." * bool(flat)


def _not_understood(said: Sequence[Sentence], found: Sequence[Mention], finding: Finding, roles: Roles) -> str:
    """A sentence that names the finding's structure, and of which nothing was made."""
    understood = {mention.sentence.text for mention in found if mention.subjects & roles["structure"]}
    for sentence in said if not finding.places else ():
        named = any(tag.concept in roles["structure"] for tag in sentence.tags) and sentence.has(
            finding.side or "subject"
        )
        if (
            named
            and sentence.text not in understood
            and len(sentence.words) > 3
            and not sentence.has("beside", "advice")
        ):
            return sentence.text
    return ""


# %% [markdown]
# ## A probability
#
# States alone would throw away order: a large effusion is surer than a moderate one, and a tear stated twice surer than a tear stated once. So
# each state has a base logit $b$, moved by the margin $m$ and by the number $n$ of sentences that agree. A doubt halves the result, which draws the
# probability toward one half:
#
# $$\operatorname{logit} p = (b_\text{state} + 0.6\,m \pm 0.3 \ln n) \cdot (\tfrac12 \text{ if in doubt})$$
#
# These constants were set by hand, not fitted. They give an order; [calibration](../09_labels/01_calibration.ipynb) gives the level.

# %%
#| exporti
_LOGITS = {"positive": 1.6, "uncertain": 0.0, "mild": -0.6, "unmentioned": -2.7, "negative": -3.2}


def _logit(state: str, winners: list[_Claim], sentences: int, finding: Finding) -> float:
    ungraded = 0.5 if state == "positive" and finding.severity == "trace" else -1.0
    margins = [ungraded if claim.margin is None else claim.margin for claim in winners]
    logit = _LOGITS[state] + 0.6 * min(max([*margins, -2]), 2) * (state in ("positive", "mild"))
    logit += 0.3 * math.log(max(sentences, 1)) * {"positive": 1, "negative": -1}.get(state, 0)
    return logit + 0.7 * any(claim.mention.hedge == "likely" for claim in winners) * (state == "uncertain")


def _reading(said: Sequence[Sentence], found: Sequence[Mention], finding: Finding, roles: Roles) -> Reading:
    claims = _standing_claims(found, finding, roles)
    state = max((claim.state for claim in claims), key=_GRAVITY.index, default="unmentioned")
    winners = [claim for claim in claims if claim.state == state]
    quotes = list(dict.fromkeys(claim.mention.sentence.text for claim in winners))
    doubt = _doubt(winners, claims, finding) if winners else ""
    if not winners and (sentence := _not_understood(said, found, finding, roles)):
        quotes, doubt = [sentence], "What is said of it was not understood."
    logit = _logit(state, winners, len(quotes), finding) / (2 if doubt else 1)
    return Reading(state, round(1 / (1 + math.exp(-logit)), 4), " | ".join(quotes[:20]), doubt)


# %% [markdown]
# ## The reader
#
# A report that cannot be read has `failed`, with the cause as its evidence. That is not the same as a clean report: it teaches nothing.


# %%
#| exporti
class RuleReader:
    """Reads reports offline. Call it with a report to get each finding's `Reading`."""

    def __init__(self, findings: Sequence[Finding] | None = None) -> None:
        self.findings = tuple(findings or load_findings())
        self._own, self._prepared = own_terms(self.findings), dict[str, tuple[Lexicon, list[Roles]]]()

    def _failure(self, report: str, language: str) -> str:
        if is_mangled(report, language):
            return "The text was decoded with the wrong code page. Export it again as UTF-8, or give --encoding."
        if not report.strip():
            return "The report is empty."
        return "" if language in LANGUAGES else f"The report is not in {', '.join(LANGUAGES)}."

    def __call__(self, report: str, language: str | None = None) -> dict[str, Reading]:
        language = language or detect_language(report, self._own)
        if cause := self._failure(report, language):
            return {finding.name: Reading("failed", math.nan, cause) for finding in self.findings}
        if language not in self._prepared:
            every: list[Roles] = [concepts_of(finding, language) for finding in self.findings]
            self._prepared[language] = lexicon_for(self.findings, language), every
        lexicon, every = self._prepared[language]
        said = statements(report, lexicon)
        found = mentions(said, SIGNS.union(*(roles["terms"] for roles in every)))
        return {
            finding.name: _reading(said, found, finding, roles)
            if roles["terms"] or roles["structure"]
            else Reading("failed", math.nan, f"The findings file has no terms for it in '{language}'.")
            for finding, roles in zip(self.findings, every, strict=True)
        }


# %% [markdown]
# Identical texts recur across studies, and are read once.


# %%
#| exporti
def read_with_rules(
    reports: "pd.Series[str]", findings: Sequence[Finding] | None = None, language: str | None = None
) -> pd.DataFrame:
    """The readings of reports indexed by study. Each report's language is detected, unless one is given."""
    reader = RuleReader(findings)
    if language:
        load_lexicon(language)  # Refuses a code that it does not know.
    by_text = {text: reader(text, language) for text in progress(reports.fillna("").unique(), "Reading reports")}
    return as_table({str(study): by_text[text] for study, text in reports.fillna("").items()})


# %% [markdown]
# An invented report shows most of the states.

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
# The same words give the same states however they are laid out. And a guess is marked as one.

# %%
import textwrap

printed = "\n".join(textwrap.fill(line, 30) for line in report.upper().splitlines())
assert [reading.state for reading in read(printed).values()] == readings["state"].tolist()

sure, unsure = (read(text)["Synovitis"] for text in ("No fracture or synovitis.", "No fracture, synovitis."))
assert sure.probability < unsure.probability < 0.5 and not sure.doubt
unsure
