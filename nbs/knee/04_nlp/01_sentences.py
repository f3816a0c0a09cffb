# %% [markdown]
# # From a report to its statements
#
# Not every sentence of a report says something about the images. "Meniscal tear?" under *Indication* is what the surgeon wanted to know.
# And a statement is not always a sentence: a heading on one line may be answered by "None" on the next, or by a list. This notebook
# turns a report into whole statements, and drops the referral.

# %%
#| default_exp knee.nlp.sentences

# %%
#| exporti
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile

from cellmri.knee.nlp.lexicon import Lexicon, Tag, fold


# %%
#| exporti
@dataclass(frozen=True)
class Sentence:
    """A sentence as written, the line it starts on, and its folded text with the tags found there."""

    text: str
    line: int
    folded: str
    tags: tuple[Tag, ...]

    def has(self, *kinds: str) -> bool:
        """Whether any tag is of one of these concepts or families."""
        return any(tag.concept in kinds or tag.family in kinds for tag in self.tags)


def tagged(text: str, lexicon: Lexicon, line: int = 0) -> Sentence:
    folded = fold(text)
    return Sentence(text, line, folded, tuple(lexicon.tags(folded)))


# %% [markdown]
# ## Lines
#
# A line break usually ends a statement, but some systems wrap text at a fixed width. We undo a break that falls after a comma or a small
# word, or between a long line and a lower-case letter.

# %%
#| exporti
_BULLET = re.compile(r"^\s*([-–•*·>]+|\(?(\d{1,2}|[a-z])[.)](?=\s))\s*")


def _wraps(line: str, following: str, lexicon: Lexicon) -> bool:
    if not line or not following or line[-1] in ".?!:;" or _BULLET.match(following):
        return False
    last = tagged(line.split()[-1], lexicon)
    dangling = line[-1] == "," or last.has("joint", "without") or (last.has("common") and len(last.text) <= 3)
    return dangling or (following[0].islower() and (len(line) >= 45 or line[0].isupper()) and not line.isupper())


def _lines(report: str, lexicon: Lexicon) -> list[str]:
    lines = [""]
    for line in map(str.strip, report.splitlines()):
        if _wraps(lines[-1], line, lexicon):
            lines[-1] += f" {line}"
        else:
            lines.append(line)
    return lines


# %% [markdown]
# ## Sentences
#
# A full stop ends a sentence unless it follows an abbreviation (*V. a.*, *lig.*) or an ordinal (*III. stupnja*). A heading starts one even
# where the stop before it is missing.


# %%
#| exporti
def _ends_sentence(before: str, after: str, lexicon: Lexicon) -> bool:
    if not before.endswith("."):
        return True
    word = re.split(r"[\s.(]", before[:-1])[-1]
    if re.fullmatch(r"\d|I{1,3}|IV", word):
        return not after[:1].islower() and not tagged(after.split(" ")[0], lexicon).has("grade")
    return not (len(word) == 1 and word.isalpha()) and not tagged(word, lexicon).has("abbreviation")


def _split(line: str, lexicon: Lexicon) -> Iterator[str]:
    start = 0
    for gap in re.finditer(r"(?<=[.?!])\s+(?!\))|(?<=\w{3}\.)(?=[^\W\d]{2})|(?<=\w)\s+(?=(\w+) ?:)", line):
        if gap[1] and not (gap[1][0].isupper() and tagged(gap[1], lexicon).has("findings", "impression")):
            continue
        if _ends_sentence(line[start : gap.start()], line[gap.end() :], lexicon):
            yield line[start : gap.start()]
            start = gap.end()
    yield line[start:]


# %% [markdown]
# ## Sections
#
# A referral section runs until the findings heading. Many reports have none, and then it is the rest of its line, or, in a report that is all on
# one line, its first sentence and any suspicions that follow. Outside the findings, a question is the referrer's even with no heading at all,
# and so is an opening complaint.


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


def _sections(report: str, lexicon: Lexicon) -> list[tuple[str, list[Sentence]]]:
    sections: list[tuple[str, list[Sentence]]] = [("", [])]
    for number, line in enumerate(_lines(report, lexicon)):
        for text in filter(None, _split(_BULLET.sub("", line), lexicon)):
            sentence = tagged(text, lexicon, number)
            kind, rest = _heading(sentence)
            if kind:
                sections.append((kind, []))
            if rest:
                sections[-1][1].append(tagged(rest, lexicon, number) if kind else sentence)
    return sections


def _asks(sentence: Sentence) -> bool:
    marks = ("?", ";") if re.search("[α-ω]", sentence.folded) else "?"  # The Greek question mark is a semicolon.
    return sentence.folded.rstrip(". ").endswith(marks) or sentence.has("question")


def _is_history(sentence: Sentence) -> bool:
    """A complaint with a suspicion ("Fall, suspected fracture"), or words about no anatomy at all."""
    suspects = sentence.has("complaint") and sentence.has("hedge", "hedge_after", "likely")
    return suspects or not sentence.has("subject", "place", "cue", "normal")


def _after_referral(sentences: list[Sentence], ends_report: bool) -> list[Sentence]:
    rest = sentences[1:]
    if rest and (rest[-1].line > sentences[0].line or not ends_report):
        return [sentence for sentence in rest if sentence.line > sentences[0].line]
    while rest and (rest[0].has("hedge", "hedge_after", "likely") or not rest[0].has("subject")):
        rest = rest[1:]
    return rest


def _observations(report: str, lexicon: Lexicon) -> Iterator[Sentence]:
    sections = _sections(report, lexicon)
    for number, (kind, sentences) in enumerate(sections):
        later = [kind for kind, _ in sections[number + 1 :]]
        if kind == "referral":
            one_line = len({sentence.line for _, body in sections for sentence in body}) == 1
            sentences = [] if "findings" in later else _after_referral(sentences, one_line or not later)
        if not kind:
            sentences = list(dropwhile(_is_history, sentences))
        if not kind and "findings" in later and len(sentences) <= 2:
            sentences = [sentence for sentence in sentences if not sentence.has("old", "complaint", "hedge")]
        yield from (sentence for sentence in sentences if kind in ("findings", "impression") or not _asks(sentence))


# %% [markdown]
# ## Headings and their answers
#
# A label with nothing after it (*Baker's cyst:*) takes the next line as its answer. A label that is itself a verdict (*No evidence of:*) is
# repeated before each short line of the list below it.


# %%
#| exporti
def _is_label(sentence: Sentence, following: Sentence) -> bool:
    if sentence.text.endswith(":"):
        return True
    bare = sentence.text[-1].isalpha() and not sentence.has("cue", "lesion", "severity", "verb")
    return bare and len(sentence.text.split()) <= 4 and sentence.has("subject") and not following.has("subject")


def statements(report: str, lexicon: Lexicon) -> list[Sentence]:
    """What a report says about the images, one whole statement at a time."""
    waiting, found = list(_observations(report, lexicon)), []
    while waiting:
        sentence = waiting.pop(0)
        if not (waiting and _is_label(sentence, waiting[0])) or waiting[0].text.endswith(":"):
            found.append(sentence)
            continue
        answers = [waiting.pop(0)]
        while sentence.has("cue", "normal") and waiting and _is_item(waiting[0], answers[-1]):
            answers.append(waiting.pop(0))
        joined = [tagged(f"{sentence.text.rstrip(': ')}: {answer.text}", lexicon) for answer in answers]
        found += [replace(whole, line=answer.line) for whole, answer in zip(joined, answers, strict=True)]
    return found


def _is_item(sentence: Sentence, previous: Sentence) -> bool:
    short = len(sentence.text.split()) <= 5 and ":" not in sentence.text and not previous.text.endswith(".")
    return short and sentence.line == previous.line + 1 and not sentence.has("cue", "verb", "severity", "normal")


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
