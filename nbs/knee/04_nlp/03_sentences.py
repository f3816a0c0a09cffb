# %% [markdown]
# # From a report to its statements
#
# Not every sentence of a report says something about the images. "Meniscal tear?" under *Indication* is what the surgeon wanted to know.
# And a statement is not always a sentence: a heading on one line may be answered by "None" on the next, or by a list. This notebook
# turns a report's lines into whole statements, and drops the referral.

# %%
#| default_exp knee.nlp.sentences

# %%
#| exporti
import re
from collections import deque
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from cellmri.knee.nlp.layout import Line, Sentence, ends_sentence, lines, tagged
from cellmri.knee.nlp.lexicon import Lexicon, fold

# %% [markdown]
# ## Sentences
#
# A line is cut at its stops, with or without a space after them. A question mark inside a sentence ("lesion ? cyst") is a hedge. Dictation with no stops
# at all is cut every 600 characters or so, at a comma or an "and" if there is one. No scope reaches that far, and the time to read a sentence grows with
# the square of its length.

# %%
#| exporti
_LONGEST = 600


class _Placed(NamedTuple):
    sentence: Sentence
    number: int
    line: Line


def _shortened(text: str, lexicon: Lexicon) -> Iterator[str]:
    while len(text) > _LONGEST:
        gaps = list(re.finditer(r"([,;]?) (?=(\w+))", text[:_LONGEST]))[20:]
        rank = [2 * tagged(gap[2], lexicon).has("opener") * (gap[2].lower() != "the") + bool(gap[1]) for gap in gaps]
        cut = gaps[len(rank) - 1 - rank[::-1].index(max(rank))].end() if gaps else _LONGEST
        yield text[:cut].strip()
        text = text[cut:]
    yield text


def _split(line: str, lexicon: Lexicon) -> Iterator[str]:
    start = 0
    for gap in re.finditer(
        r"(?<=[.?!])\s+(?!\))|(?<=[ά-ώΑ-Ω];) |(?<=\w{3}\.)(?=[^\W\d]{2})|(?<=\w)\s+(?=(\w+) ?:)", line
    ):
        label = gap[1] and tagged(" ".join([*line[: gap.start()][-30:].split()[-1:], gap[1]]), lexicon)
        if label and not (gap[1][0].isupper() and label.words[-1] & {"findings", "impression"}):
            continue
        before, after = line[start : gap.start()], line[gap.end() : gap.end() + 40]
        if ends_sentence(before, after, lexicon) and not (before.endswith(" ?") and after[:1].islower()):
            yield from _shortened(before, lexicon)
            start = gap.end()
    yield from _shortened(line[start:], lexicon)


def _is_answer(sentence: Sentence) -> bool:
    words = sentence.words
    return len(words) == 1 and ("answer" in words[0] or sentence.folded.strip(".") in ("n", "y"))


# %% [markdown]
# ## Sections
#
# A referral section runs until the findings heading. Many reports have none, and then it is the rest of its line, or, in a report that is all on
# one line, its first sentence and any suspicions that follow. Outside the findings, a question is the referrer's even with no heading at all,
# and so is an opening complaint. A question that is answered ("Fracture? No.") is a line of a checklist.


# %%
#| exporti
def _heading(sentence: Sentence) -> tuple[str, str]:
    """The kind of section that a sentence opens, or "", and what follows the heading."""
    label, *rest = re.split(r":|\s[-–]\s", sentence.text, maxsplit=1)
    end = len(fold(label).rstrip(" .*#="))
    named = [tag for tag in sentence.tags if tag.end <= end]
    headings = [tag for tag in named if tag.family == "heading"]
    if not rest:
        headings = [tag for tag in headings if tag.end == end and not sentence.folded[: tag.start].strip(" *#=")]
    if not headings or len(label.split()) > 6 or any(tag.family in ("subject", "cue") for tag in named):
        return "", sentence.text
    return headings[0].concept, "".join(rest).strip(" *")


def _sections(report: str, lexicon: Lexicon) -> list[tuple[str, list[_Placed]]]:
    sections: list[tuple[str, list[_Placed]]] = [("", [])]
    for number, line in enumerate(lines(report, lexicon)):
        for text in filter(None, _split(line.text, lexicon)):
            sentence, body = tagged(text, lexicon), sections[-1][1]
            kind, rest = _heading(sentence)
            if kind:
                sections.append((kind, []))
            elif body and body[-1].sentence.text.endswith("?") and _is_answer(sentence):
                rest = f"{body.pop().sentence.text[:-1]}: {text}"
            if re.search(r"\w|^[-+]$", rest):
                sections[-1][1].append(_Placed(tagged(rest, lexicon), number, line))
    return sections


def _asks(sentence: Sentence) -> bool:
    marks = ("?", ";") if re.search("[α-ω]", sentence.folded) else "?"  # The Greek question mark is a semicolon.
    first = next(
        (tag for tag in sentence.tags if tag.family in ("subject", "lesion") or tag.concept == "question"), None
    )
    referred = sentence.has("question") and (sentence.has("complaint") or not first or first.concept == "question")
    return sentence.text.rstrip(". ").replace("\u037e", ";").endswith(marks) or referred


def _is_history(sentence: Sentence) -> bool:
    """A complaint with a suspicion ("Fall, suspected fracture"), or words about no anatomy at all."""
    suspects = sentence.has("complaint") and sentence.has("hedge", "hedge_after", "likely")
    return suspects or not sentence.has("subject", "place", "cue", "normal")


def _after_referral(body: list[_Placed], line_ends_it: bool) -> list[_Placed]:
    def goes_on(placed: _Placed) -> bool:
        sentence = placed.sentence
        doubts = sentence.has("hedge", "hedge_after", "likely", "history") or not sentence.has("subject", "normal")
        if placed.number > body[0].number:
            return placed.line.after_full and _is_history(sentence)
        return doubts or _asks(sentence) or (bool(below) and not sentence.has("cue", "verb", "normal", "severity"))

    below = [placed for placed in body if placed.number > body[0].number]
    return below if (not below[0].line.after_full if below else line_ends_it) else list(dropwhile(goes_on, body[1:]))


def _observations(report: str, lexicon: Lexicon) -> Iterator[_Placed]:
    sections = _sections(report, lexicon)
    last_findings = max((number for number, (kind, _) in enumerate(sections) if kind == "findings"), default=-1)
    one_line = len({p.number for _, body in sections for p in body if not p.line.after_full}) <= 1
    for number, (kind, body) in enumerate(sections):
        if kind == "referral":
            body = [] if number < last_findings else _after_referral(body, not one_line and number + 1 < len(sections))
        if not kind:
            body = list(dropwhile(lambda placed: _is_history(placed.sentence), body))
        if not kind and number < last_findings and len(body) <= 2:
            body = [placed for placed in body if not placed.sentence.has("old", "complaint", "hedge")]
        yield from (placed for placed in body if kind in ("findings", "impression") or not _asks(placed.sentence))


# %% [markdown]
# ## Labels and their answers
#
# A label with nothing after it (*Baker's cyst:*) takes the next line as its answer. A label that is itself a verdict (*No evidence of:*) is
# repeated before each item of the list below it. Bullets show where that list ends. Without them, it ends at the first line that has a verdict, a size or
# a stop of its own.


# %%
#| exporti
def _is_label(sentence: Sentence, following: Sentence) -> bool:
    if sentence.text.endswith(":"):
        return True
    bare = (
        sentence.text[-1].isalpha()
        and not sentence.has("cue", "lesion", "severity", "verb")
        and ":" not in sentence.text
    )
    other = following.has("subject", "anatomy")
    return bare and len(sentence.text.split()) <= 4 and sentence.has("subject") and not other


def _is_item(placed: _Placed, previous: _Placed) -> bool:
    sentence = placed.sentence
    if placed.number != previous.number + 1 or ":" in sentence.text or sentence.has("negation", "verb", "normal"):
        return False
    if placed.line.bullet or previous.line.bullet:
        return placed.line.bullet and previous.line.bullet
    short = len(sentence.text.split()) <= 5 and not previous.sentence.text.endswith(".")
    return short and not sentence.has("cue", "severity")


def statements(report: str, lexicon: Lexicon) -> list[Sentence]:
    """What a report says about the images, one whole statement at a time."""
    waiting, found = deque(_observations(report, lexicon)), []
    while waiting:
        sentence = waiting.popleft().sentence
        if not (waiting and _is_label(sentence, waiting[0].sentence)) or waiting[0].sentence.text.endswith(":"):
            found.append(sentence)
            continue
        answers = [waiting.popleft()]
        while sentence.has("cue", "normal") and waiting and _is_item(waiting[0], answers[-1]):
            answers.append(waiting.popleft())
        found += [tagged(f"{sentence.text.rstrip(': ')}: {answer.sentence.text}", lexicon) for answer in answers]
    return found


# %%
from cellmri.knee.nlp.lexicon import load_lexicon

report = """Indication: twisting injury. ACL tear?
Findings:
Baker's cyst:
None.
There is a horizontal tear of the
medial meniscus. No evidence of:
- fracture
- bone contusion"""
said = [sentence.text for sentence in statements(report, load_lexicon("en"))]
assert said == [
    "Baker's cyst: None.",
    "There is a horizontal tear of the medial meniscus.",
    "No evidence of: fracture",
    "No evidence of: bone contusion",
]
said
