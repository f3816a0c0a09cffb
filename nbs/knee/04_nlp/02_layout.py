# %% [markdown]
# # Layout comes first
#
# A line break may end a statement, or it may be where a printer ran out of room. "The exam shows no ⏎ ACL tear" read as two lines is a tear. The opposite
# happens too: a form that lost its line breaks reads "Effusion: no Fracture: yes", and the "no" lands on the fracture. No rule about negation can mend
# either, so the lines are put right before anything is read. The aim is that the same words give the same states in any layout, capitals included.

# %%
#| default_exp knee.nlp.layout

# %%
#| exporti
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from string import ascii_lowercase
from typing import NamedTuple

from cellmri.knee.nlp.lexicon import SIGNS, Lexicon, Tag, fold, is_known, terms_of
from cellmri.knee.nlp.markup import plain_text

# %% [markdown]
# ## Shorthand, ticks and slips
#
# A stretch of text is kept as written, to be quoted as evidence, beside a folded copy that the rules read. In that copy shorthand is spelt out, and the
# marks of a checklist become words: `Fracture (-)`, `Fracture: N` and `[ ] Fracture` all come to hold "nil", which every lexicon knows. Where boxes offer
# answers to a label, the ones that were not ticked are dropped.

# %%
#| exporti
_EMPTY, _TICKED = r"(?:\[ ?\]|☐)", r"(?:\[[x✓✔]\]|[☒☑✓✔])"
_END = r"(?=\s*(?:[.,;](?!\d)|$))"
_BEFORE = {_EMPTY: "; nil ", _TICKED: "; ", r"[(\[][-−][)\]]": "; nil ", r"[(\[]\++[)\]]": "; "}
_AFTER = {
    rf"(?<=:)\s*{_EMPTY}[^\[☐☒☑]+(?={_TICKED})|(?<=\w)\s*{_EMPTY}\s*\w[\w ]*(?!.*:)": " ",
    rf"(?<=:)\s*{_TICKED}": " ",
    rf":?\s*(?:[(\[][-−][)\]]|{_EMPTY})|[:=]\s*(?:n|0|[-−]+|ø|false){_END}|\s[-−]?\s?n\.?$|\s-(?=\s?[/,;])": ": nil; ",
    rf":?\s*(?:[(\[]\++[)\]]|{_TICKED})|[:=]\s*(?:y|\++|true){_END}": "; ",
}


@cache
def _shorthand(language: str) -> list[tuple[re.Pattern[str], str]]:
    pairs = (entry.rsplit("=", 1) for entry in terms_of("shorthand", language))
    return [(re.compile(rf"(?<![\w/]){short}(?:(?![\w/])|(?<=/)(?!o))"), f"{full} ") for short, full in pairs]


def _spelt_out(folded: str, language: str) -> str:
    if re.search(r"[:=\[(☐☒☑✓✔]| n\.?$| -", folded):
        marks_first = re.match("|".join(_BEFORE), folded)
        for mark, words in (_BEFORE if marks_first else _AFTER).items():
            folded = re.sub(mark, words, folded)
    for short, full in _shorthand(language):
        folded = short.sub(full, folded)
    return " ".join(folded.split())


# %% [markdown]
# Typed reports are full of slips, and a user's list of terms cannot foresee them. A long word that nothing knows is taken for one of the user's own terms
# if it has one letter too many or too few, or two letters swapped. A changed letter is not forgiven, since that is how *abduction* differs from *adduction*.


# %%
#| exporti
@lru_cache(maxsize=100_000)
def _corrected(word: str, lexicon: Lexicon) -> str:
    if is_known(word, lexicon.language, lexicon.own):
        return word
    halves = [(word[:at], word[at:]) for at in range(1, len(word))]
    edits = [a + b[1:2] + b[0] + b[2:] for a, b in halves] + [a + b[1:] for a, b in halves]
    edits += [a + letter + b for a, b in halves for letter in ascii_lowercase]
    return next(filter(_long_terms(lexicon).fullmatch, edits), word)


@cache
def _long_terms(lexicon: Lexicon) -> re.Pattern[str]:
    """Whole words of six letters or more, and stems of seven."""
    words = re.findall(r"(?<![\w*])(?:\*?[a-z]{7,}\*?|[a-z]{6}(?![\w*]))", fold(" ".join(lexicon.own)))
    return re.compile("|".join(word.replace("*", r"\w*") + "s?" for word in words) or "(?!)")


@dataclass(frozen=True)
class Sentence:
    """Words as written, their folded form, and the tags found there. `misspelt` says that a word was corrected."""

    text: str
    folded: str
    tags: tuple[Tag, ...]
    language: str
    misspelt: bool = False

    def has(self, *kinds: str) -> bool:
        """Whether any tag is of one of these concepts or families."""
        return any(tag.concept in kinds or tag.family in kinds for tag in self.tags)

    @cached_property
    def words(self) -> tuple[set[str], ...]:
        """The concepts and families of each word in turn."""
        return tuple(kinds for _, kinds in word_kinds(self.folded, self.tags))


def word_kinds(folded: str, tags: Sequence[Tag], offset: int = 0) -> list[tuple[int, set[str]]]:
    """Where each word starts, and the concepts and families of the tags that cover it."""
    starts = [offset + word.start() for word in re.finditer(r"\w+", folded)]
    kinds = [set[str]() for _ in starts]
    for tag in tags:
        for at in range(bisect_left(starts, tag.start), bisect_left(starts, tag.end)):
            kinds[at].update(tag[2:])
    return list(zip(starts, kinds, strict=True))


@lru_cache(maxsize=20_000)
def tagged(text: str, lexicon: Lexicon) -> Sentence:
    written = folded = _spelt_out(fold(text), lexicon.language)
    if lexicon.own:
        folded = re.sub(r"\b[a-z]{6,20}\b", lambda word: _corrected(word[0], lexicon), written)
    return Sentence(text, folded, tuple(lexicon.tags(folded)), lexicon.language, folded != written)


def is_sign(kinds: set[str]) -> bool:
    """Whether a word names something that is abnormal in itself."""
    return any(kind in SIGNS or kind.endswith(".terms") for kind in kinds)


# %%
from cellmri.knee.nlp.lexicon import load_lexicon

english = load_lexicon("en")
assert tagged("Effusion w/o synovitis", english).folded == "effusion without synovitis"
assert tagged("Fracture (-), synovitis (+)", english).folded.startswith("fracture: nil;")
assert tagged("Fracture: [ ] yes [x] no", english).folded == "fracture: no"

# %% [markdown]
# ## Which breaks are wraps?
#
# Two kinds of evidence decide, and neither needs capitals. *Grammar*: no statement ends in "of the", "and" or "no acute", and none begins with "or".
# *Geometry*: a printer breaks a line only when it is *full*, so that the next word would not have fitted in the width of the longest line. A full line
# goes on into the next if a stop is still to come, or if one of the two halves is no statement by itself.

# %%
#| exporti
_ATTRIBUTES = {"severity", "side", "age", "modifier", "direction", "standing"}
_SMALL_WORDS = {"joint", "of", "grammar", "without", "hedge", "likely"}
_LABEL = re.compile(r"[^\W\d][\w'’/() -]{0,40}:(?!\d)")


def _dangles(tail: Sentence, head: Sentence) -> bool:
    """Whether these words cannot be the end of a statement."""
    if not (words := list(tail.words)) or not tail.folded[-1].isalnum():
        return bool(re.search(r"[,/&(<>]$|\w ?-$", tail.folded))
    label, colon, answer = tail.folded.rpartition(":")
    if "negation" in words[-1] and "answer" in words[-1]:  # "Effusion: no" is whole, and "there is no" is not.
        answers = (colon and len(answer.split()) == 1) or (words[1:] and is_sign(words[-2])) or " - " in tail.folded
        return not (answers and head.has("subject"))
    if words[-1] & (_SMALL_WORDS | {"negation"}) and not words[-1] & {"hedge_after", "unseen", "negation_after"}:
        return True
    if "grade" in words[-1] and re.match(r"\d|[iv]+\b", head.folded):
        return True
    length = len(words)
    while words and words[-1] & _ATTRIBUTES and not words[-1] & {"subject", "lesion", "place", "verb"}:
        words.pop()
    if len(words) == length or (label and len(answer.split()) <= length - len(words)):
        return False
    return not words or ("verb" not in words[-1] and bool(words[-1] & (_SMALL_WORDS | {"negation"})))


def _is_whole(part: Sentence) -> bool:
    return any(map(is_sign, part.words)) or (part.has("subject", "place") and part.has("lesion", "cue", "severity"))


def _is_finished(tail: Sentence) -> bool:
    """It is whole, and its last word can end a statement. After a denial any word can, since a join would extend the denial."""
    ends = bool(tail.words[-1] & {"subject", "lesion", "place", "verb", "cue", "severity", "side"})
    return _is_whole(tail) and (ends or tail.has("negation", "without"))


def _splits_a_term(tail: Sentence, head: Sentence, lexicon: Lexicon) -> bool:
    before, after = " ".join(tail.folded.split()[-2:]), " ".join(head.folded.split()[:2])
    terms = (tag for tag in tagged(f"{before} {after}", lexicon).tags if tag.family in ("subject", "cue"))
    return any(tag.start < len(before) < tag.end for tag in terms)


def _opens(head: Sentence, lexicon: Lexicon) -> bool:
    """Whether a line begins as statements do. German gives its nouns capitals too."""
    first = head.words[0] if head.words else set()
    named = bool(first & {"baker", "grade"}) or (
        lexicon.language == "de" and not first & {"cue", "severity", *_SMALL_WORDS}
    )
    return head.text[:1].isupper() and head.text[1:2].islower() and not named


# %% [markdown]
# The decision takes the surest signs first: a term that spans the break, a label that follows it, and words that dangle. Geometry settles the rest.


# %%
#| exporti
def _wraps(above: str, below: str, full: bool, stop_ahead: bool, wide: bool, lexicon: Lexicon) -> bool:
    tail, head = (
        tagged(re.split(r"[.?!] ", above)[-1], lexicon),
        tagged(re.split(r"\. ", below[:200])[0], lexicon),
    )
    if not tail.words or not head.words:
        return full and bool(tail.words)
    first, last = head.words[0], tail.words[-1]
    if full and _splits_a_term(tail, head, lexicon):
        return True
    if (label := _LABEL.match(below)) and len(label[0].split()) <= 4:
        begun = (
            full and not re.search("[:.]", above) and (below[0].islower() or (tail.has("or") and not tail.has("cue")))
        )
        return bool(last & {"of", "grammar", "and", "or"}) or above[-1] in "/&" or begun
    if _dangles(tail, head) or (first & {"or", "of", "with"} and "grammar" not in first and not _opens(head, lexicon)):
        return True
    lower = below[0].islower() and not above.islower()
    heading = any(all("heading" in word for word in part.words) for part in (tail, head))
    if not (lower or (full and not heading)) or (_opens(head, lexicon) and (_is_whole(head) or not stop_ahead)):
        return False
    if (_is_finished(tail) or first & {"negation", "opener"}) and _is_whole(head):
        return (stop_ahead and (wide or lower)) or "and" in first
    return lower or stop_ahead or (wide and (not _is_whole(head) or len(tail.words) > 1))


# %% [markdown]
# A word that was split by a hyphen is put together again if the lexicon knows it whole. A line that introduces bullets gets the colon that it may lack.

# %%
#| exporti
_BULLET = re.compile(r"(?:[-–—*·>o](?= )|[-–](?!ve\b)(?=[^\W\d])|[•▪◦●‣]|\(?(?:\d{1,2}|[a-h])[.)](?= |[^\W\d]{2}))+ ?")


class Line(NamedTuple):
    """A line as its writer meant it. The break before it is in doubt if it came `after_full` line, or was restored."""

    text: str
    bullet: bool = False
    after_full: bool = False


def _joined(above: str, below: str, lexicon: Lexicon) -> str:
    if not (split := re.search(r"([^\W\d]+)-$", above[-40:])):
        return f"{above} {below}"
    whole = fold(split[1] + re.split(r"\W", below)[0])
    return above[:-1] + below if tagged(whole, lexicon).has("subject", "lesion") else above + below


def _geometry(rows: list[str]) -> tuple[list[bool], list[bool]]:
    """Whether each row is full, and whether a stop comes in it or in the full rows that follow it."""
    margin = 0.93 * max(map(len, rows))
    full = [len(row) + 1 + len(after.split(" ")[0]) > margin for row, after in pairwise([*rows, ""])]
    stop_ahead = [False] * (len(rows) + 1)
    for at in reversed(range(len(rows))):
        stop_ahead[at] = bool(re.search(r"[.;](\s|$)", rows[at])) or (full[at] and stop_ahead[at + 1])
    return full, stop_ahead


def _unwrapped(report: str, lexicon: Lexicon) -> list[Line]:
    rows = (report if re.search(r"[^\n]\n[^\n]", report) else re.sub("\n+", "\n", report)).split("\n")
    (full, stop_ahead), wide, lines = _geometry(rows), max(map(len, rows)) >= 20, list[Line]()
    for at, row in ((at, row) for at, row in enumerate(rows) if row):
        bullet, above = _BULLET.match(row), lines[-1].text if lines else ""
        context = f"{lines[-2].text} {above}" if len(lines) > 1 and lines[-2].text.endswith(":") else above
        after_full, is_open = at > 0 and full[at - 1], bool(above) and above[-1] not in ".?!:;"
        if bullet and is_open and after_full and row[0].isdigit() and _is_number(above, row, lexicon):
            bullet = None
        if bullet and is_open and not lines[-1].bullet and _dangles(tagged(above[-80:], lexicon), tagged("", lexicon)):
            lines[-1] = lines[-1]._replace(text=f"{above}:")
        cut_short = not _LABEL.match(row) and not ends_sentence(above, row, lexicon)
        if not bullet and (
            _wraps(context[-200:], row, after_full, stop_ahead[at], wide, lexicon) if is_open else cut_short
        ):
            lines[-1] = lines[-1]._replace(text=_joined(above, row, lexicon))
        else:
            lines.append(Line(row[bullet.end() :] if bullet else row, bool(bullet), after_full))
    return [line for line in lines if line.text]


# %% [markdown]
# Two small questions recur: is this number a grade, and does this full stop end a sentence?


# %%
#| exporti
def _names_grade(after: str, lexicon: Lexicon) -> bool:
    """Whether these words make a grade of the number before them: "stupnja" does, and "Grade 3" has its own."""
    first, second, *_ = [*after.lower().split(), "", ""]
    return tagged(first, lexicon).has("grade") and not re.match(r"\d|[iv]{2,3}\b", second)


def _is_number(before: str, after: str, lexicon: Lexicon) -> bool:
    """Whether the "2." that starts `after` is a grade, and no item of a list."""
    graded = any(tagged(word, lexicon).has("grade") for word in before[-20:].split()[-1:])
    return graded or _names_grade(re.sub(r"^\d+[.)]", "", after), lexicon)


def ends_sentence(before: str, after: str, lexicon: Lexicon) -> bool:
    """A full stop does, unless it follows an abbreviation (*V. a.*, *lig.*) or an ordinal (*III. stupnja*)."""
    if not before.endswith("."):
        return True
    word, following = re.split(r"[\s.(:]", before[-30:-1])[-1], after.split(" ")[0]
    if re.fullmatch(r"\d|i{1,3}|iv", word.lower()):
        return not _names_grade(after[:40], lexicon)
    if len(word) == 1 and word.isalpha():
        return before[-4:-2] == ": " or before[-3:-2] == ":"
    window = fold(before[-30:])
    tags = lexicon.tags(f"{window} {fold(following)}") if len(word) <= 6 else []
    return not any(tag.concept == "abbreviation" and tag.end == len(window) - 1 for tag in tags)


# %% [markdown]
# ## Which breaks were lost?
#
# Numbers that count up from 1 are the items of a list, even with no space around them. So are dashes, once one has followed a colon.


# %%
#| exporti
def _with_items(line: str, lexicon: Lexicon) -> str:
    line = re.sub(r" ?[•▪◦●]", "\n•", line)
    if opened := re.search(r"[:.] ([-*]) (?=[^\W\d])", line):
        line = line[: opened.start() + 1] + line[opened.start() + 1 :].replace(f" {opened[1]} ", "\n- ")
    cuts = list[int]()
    for number in re.finditer(r"(?:^|(?<=[\s.:;])(?<!\d\.)|(?<=[^\W\d]{3}))\(?(\d{1,2})[.)] ?(?=[^\W\d]{2})", line):
        before = line[max(number.start() - 20, 0) : number.start()]
        follows = int(number[1]) == len(cuts) + 1 if cuts else not before.strip() or before.rstrip()[-1] in ":."
        if follows and (cuts or number[1] == "1") and not _is_number(before, line[number.start() :][:30], lexicon):
            cuts.append(number.start())
    return "\n".join(line[a:b].strip() for a, b in zip([0, *cuts], [*cuts, None], strict=True)).strip("\n")


# %% [markdown]
# In a form on one line, each colon but the first has a label before it, and the question is where that label begins. We walk back from the colon over one
# name: its structure or sign, and the sides and plain words in front of that. The label before must keep an answer.


# %%
#| exporti
def _label_length(words: Sequence[set[str]], spans: list[int], english: bool) -> int:
    """How many of the last words are one name. `spans` numbers the tag that each word belongs to."""
    length, named = 1, bool(words[-1] & {"subject", "place"})
    while length < len(words):
        word = words[-length - 1]
        same_term = spans[-length - 1] == spans[-length] != -1
        trails = ("lesion" in words[-1] and not is_sign(word)) or (not english and bool(words[-1] & {"common", "side"}))
        owner = not named and trails and bool(word & {"subject", "place"})
        prefix = bool(word & {"side", "direction", "anatomy"}) and not word & {"subject", "place"}
        if not (same_term or owner or (prefix and not words[-length - 2 :][0] & {"of", "grammar"})):
            break
        length, named = length + 1, named or owner
    return length


def _label_start(between: str, answer_first: bool, lexicon: Lexicon) -> int | None:
    """Where a label begins in the words before a colon, if other words come first."""
    part, written = tagged(between[-100:], lexicon), [word.start() for word in re.finditer(r"\w+", between)]
    words, terms = part.words, [tag for tag in part.tags if tag.family in ("subject", "heading", "place")]
    if len(words) < 2 or "cue" in words[-1]:
        return None
    starts = (word.start() for word in re.finditer(r"\w+", part.folded))
    spans = [next((n for n, tag in enumerate(terms) if tag.start <= at < tag.end), -1) for at in starts]
    length = _label_length(words, spans, lexicon.language == "en")
    if not (answer := words[:-length]) or not (
        answer_first or any(w & {"lesion", "cue"} or is_sign(w) for w in answer)
    ):
        return None
    if (answer[-1] & {*_SMALL_WORDS, "negation"}) and not (answer_first and len(answer) == 1):
        return None
    return between.rfind(" ", 0, written[-length:][0]) + 1 or None


def _fields(line: str, lexicon: Lexicon) -> Iterator[str]:
    start, marked = 0, line if ":" in line else line.replace(" - ", " : ")
    for field in re.finditer(r"(?<=:)([^:]+?) ?(?=:(?!\d))", marked):
        *sentences, between = re.split(r"(?<=[.?!;,]) ", field[1])
        after_stop = bool(sentences) and sentences[-1][-1] in ".?" and len(between.split()) <= 5
        alone = after_stop and not tagged(between, lexicon).has("cue", "verb", "normal")
        if (at := 0 if alone else _label_start(between, not sentences, lexicon)) is not None:
            yield line[start : field.end(1) - len(between) + at].strip()
            start = field.end(1) - len(between) + at
    yield line[start:]


def lines(report: str, lexicon: Lexicon) -> list[Line]:
    """A report's lines, with wraps undone and lost breaks restored."""
    found = []
    for line in _unwrapped("\n".join(_with_items(row, lexicon) for row in plain_text(report).split("\n")), lexicon):
        first, *rest = _fields(line.text, lexicon)
        found += [line._replace(text=first), *(Line(text, after_full=True) for text in rest)]
    return found


# %%
def texts(report):
    return [line.text for line in lines(report, english)]


assert texts("THE EXAM SHOWS NO\nACL TEAR.") == ["THE EXAM SHOWS NO ACL TEAR."]
assert texts("NO FRACTURE\nLARGE EFFUSION") == ["NO FRACTURE", "LARGE EFFUSION"]
assert texts("Impression:1.No fracture2.Grade 3 sprain") == ["Impression:", "No fracture", "Grade 3 sprain"]
form = "Joint effusion: No Medial meniscus: torn Baker cyst: large"
assert len(texts(form)) == 3
texts(form)

# %% [markdown]
# Here is a real note on a lumbar MRI, typed by a radiologist. We print it in capitals, 32 characters wide, as an old system would, and get its lines back.

# %%
import textwrap

import pandas as pd

from cellmri.base.datasets import find_dataset

spine = find_dataset("spine-about")
note = pd.read_excel(spine / "notes.xlsx").iloc[38, 1] if spine else "Small effusion of the right knee joint.\nNo tear."
printed = "\n".join(textwrap.fill(row.upper(), 32) for row in note.splitlines())
assert texts(printed) == [row.upper() for row in texts(note)]
print(printed, "", *texts(printed), sep="\n")
