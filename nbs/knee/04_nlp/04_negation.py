# %% [markdown]
# # How far does a "no" reach?
#
# Most mentions of a disease in a report say that it is absent. A *cue* such as "no" or "possible" has a *scope*, and the difficulty is
# where that scope ends: "no fracture, contusion or effusion" denies three things, and "no fracture, small effusion" only one.
#
# Nothing here knows about knees. Scope is a function of a sentence and any stretch of it.

# %%
#| default_exp knee.nlp.negation

# %%
#| exporti
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

from cellmri.base.errors import InputError
from cellmri.knee.nlp.layout import Sentence, is_sign, tagged, word_kinds
from cellmri.knee.nlp.lexicon import Tag, load_lexicon

# %% [markdown]
# ## Phrases
#
# We cut a sentence into *phrases* at its *joints*: commas, colons, and words such as "and", "with" and "but". A joint inside a longer term, or
# between two sides ("medial and lateral"), does not cut. Nor does one between adjectives that still await their noun: "no acute, displaced fracture" is
# one phrase. And where the stop between two statements is missing ("no fracture large effusion"), the word that opens the second is a cut.


# %%
#| exporti
@dataclass(frozen=True)
class Phrase:
    """A stretch of a sentence, with the joint that ties it to the phrase before."""

    joint: str
    start: int
    text: str
    tags: tuple[Tag, ...]
    serial: bool = False  # its "and" or "or" follows a comma, as at the end of a list

    def find(self, *kinds: str) -> list[Tag]:
        """The tags of these concepts or families."""
        if self._present.isdisjoint(kinds):
            return []
        return [tag for tag in self.tags if tag.concept in kinds or tag.family in kinds]

    def words(self, start: int = 0, end: int = 10**9) -> int:
        """How many words lie between two offsets of the sentence."""
        return len(re.findall(r"\w+", self.text[max(start - self.start, 0) : max(end - self.start, 0)]))

    def kinds(self, start: int = 0) -> list[set[str]]:
        """The concepts and families of each word from an offset of the sentence on."""
        return [kinds for at, kinds in self._words if at >= start]

    @cached_property
    def _words(self) -> list[tuple[int, set[str]]]:
        return word_kinds(self.text, self.tags, self.start)

    @cached_property
    def _present(self) -> set[str]:
        return {kind for tag in self.tags for kind in tag[2:]}


_MARKS = {",": "comma", "/": "or", "&": "and", "+": "and", ";": "but", "·": "but"} | dict.fromkeys(":-=", "colon")


# %% [markdown]
# A run-on is found only in English, where the word that opens a statement cannot also close one.


# %%
#| exporti
def _run_on(sentence: Sentence) -> list[Tag]:
    """Where a new statement follows a finished one with no mark between them."""
    if sentence.language != "en":  # Elsewhere an adjective may follow its noun.
        return []
    spans, words, cuts = list(re.finditer(r"\w+", sentence.folded)), sentence.words, []
    for at in range(1, len(words) - 1):
        last, word, ahead = words[at - 1], words[at], words[at + 1 : at + 5]
        finished = is_sign(last) or (
            "lesion" in last and not last & {"participle", "modifier"} and "." not in "".join(last)
        )
        subject = next((n for n, kinds in enumerate(ahead) if "subject" in kinds), 9)
        graded = (
            "severity" in word and subject < 9 and not any(k & {"of", "joint", "participle"} for k in ahead[:subject])
        )
        opens = ("opener" in word and "grammar" not in word) or ("opener" in word and "verb" in word) or graded
        adjacent = spans[at].start() - spans[at - 1].end() == 1 == spans[at + 1].start() - spans[at].end()
        opens = opens and not (
            graded and at > 1 and is_sign(words[at - 2]) and "severe" in word
        )  # A list without commas.
        if opens and adjacent and (finished or ("normal" in last and at > 1)) and not (graded and "normal" in last):
            cuts.append(Tag(spans[at].start(), spans[at].start(), "but", "joint"))
    return cuts


def _joints(sentence: Sentence) -> list[Tag]:
    marks = re.finditer(r"(?<!\d)[,/]|[,/](?!\d)|[&+;·:=]|(?<=\s)-(?=\s)", sentence.folded)
    joints = [Tag(*mark.span(), _MARKS[mark[0]], "joint") for mark in marks]
    joints += [tag for tag in sentence.tags if tag.family == "joint" and tag.concept != "link"]
    joints += [Tag(tag.start, tag.start, "with", "joint") for tag in sentence.tags if tag.concept == "without"]
    joints += _run_on(sentence)
    inside = [tag for tag in sentence.tags if tag.family not in ("common", "verb") and tag.concept != "without"]
    sides = [tag for tag in sentence.tags if tag.family == "side"]
    for side, following in pairwise(sides):
        between = [joint for joint in joints if side.end <= joint.start and joint.end <= following.start]
        if {joint.concept for joint in between} & {"and", "or"} and following.start - side.end <= 10:
            inside.append(Tag(side.start, following.end, "", ""))
    return sorted(joint for joint in joints if not any(tag.hides(joint) and tag.start < joint.end for tag in inside))


# %% [markdown]
# A phrase awaits its noun if it has nothing but adjectives, cues and small words, and ends in an adjective. After a colon or a verb the same words are an
# answer ("Effusion: small, …"), and after a comma they describe what came before.

# %%
#| exporti
_ADJECTIVES = {"severity", "age", "modifier", "hedge", "likely"}
_NOUNS = {"subject", "place", "anatomy", "lesion", "side"}


def _awaits_noun(phrase: Phrase, following: Phrase) -> bool:
    if following.joint not in ("comma", "and", "or") or phrase.find(*_NOUNS):
        return False
    words, first = phrase.kinds(), following.kinds()[0]
    introduced = bool(phrase.find("negation", "without")) or (bool(phrase.find("opener")) and bool(phrase.find("verb")))
    free = introduced or (phrase.joint in ("but", "with") and not phrase.find("verb", "anaphor"))
    return free and all(words) and bool(words[-1] & _ADJECTIVES) and not first & {"grammar", "verb", "negation"}


def phrases(sentence: Sentence) -> list[Phrase]:
    found: list[Phrase] = []
    start, joint, serial = 0, "but", False
    for cut in [*_joints(sentence), Tag(len(sentence.folded), 0, "", "")]:
        text = sentence.folded[start : cut.start]
        if re.search(r"\w", text):
            begin = start if not found else found[-1].start + len(found[-1].text)
            tags = (tag for tag in sentence.tags if (begin if tag.family == "cue" else start) <= tag.start < cut.start)
            phrase = Phrase(joint, start, text, tuple(tags), serial)
            if found and _awaits_noun(found[-1], phrase):
                early = found.pop()
                whole = (*early.tags, *(tag for tag in sentence.tags if begin <= tag.start < cut.start))
                phrase = replace(early, text=sentence.folded[early.start : cut.start], tags=whole)
            found.append(phrase)
            joint, serial = cut.concept, False
        elif joint == "comma" or cut.concept == "but":  # ", and" is an "and"; ", with" is a "with".
            joint, serial = cut.concept, joint == "comma"
        start = max(start, cut.end)
    return found


# %%
english = load_lexicon("en")
cut = phrases(tagged("Medial and lateral menisci: no tear, but a 1,5 cm cyst", english))
assert [(phrase.joint, phrase.text.strip()) for phrase in cut[1:]] == [("colon", "no tear"), ("but", "a 1,5 cm cyst")]

# %% [markdown]
# ## Lists
#
# A scope crosses a joint only to continue a list. The list runs until a phrase is a statement of its own: one with a verb, a cue, a verdict such as "intact",
# or a word such as "stable", which is only said of what is there. Inside it, the last "or" closes a list that is denied as a whole, whatever hedges and sizes
# its items carry: "no fracture, suspicious lesion, large effusion or cyst". With a comma before that "or", the list is so plainly one that only a verb or
# another denial ends it.
#
# Without an "or", the commas may as well part statements, so the items must be bare: no size, hedge or place. One that is *large* passes if bare items
# follow it, since reports deny large things and affirm small ones. "Without" is more reluctant still, and needs a list of three.


# %%
#| exporti
def _is_statement(joint: str, phrase: Phrase, listed: bool) -> bool:
    if phrase.find("normal", "negation", "negation_after", "unseen", "pseudo", "advice", "link", "standing", "anaphor"):
        return True
    words = phrase.kinds()
    verbs = ["verb" in word for word in words]
    closes = any(verbs) and all(verbs[verbs.index(True) :]) and not verbs[0] and "grammar" not in words[0]
    return any(verbs) and not (closes and (listed or (joint == "and" and verbs == [False, True, True])))


def _is_bare(joint: str, phrase: Phrase) -> bool:
    if phrase.find("severity", "hedge", "hedge_after", "likely", "grade", "located") or re.search(r"\d", phrase.text):
        return False
    inner = {kind for word in phrase.kinds()[1:] for kind in word}
    return joint == "and" or phrase.words() <= 2 or not inner & {"of", "grammar", "place", "side", "age", "common"}


def _serial_list(items: list[tuple[str, Phrase]]) -> int:
    """The length of a list that a comma and "or" close, or that has four items before a comma and a bare "and"."""
    for number, (joint, phrase) in enumerate(items):
        if phrase.serial and number and (joint == "or" or (joint == "and" and number > 1 and not phrase.find("verb"))):
            affirming = any(item.find("trace", "mild", "standing", "located") for _, item in items[: number + 1])
            return number + 1 if joint == "or" or not (affirming or phrase.find("normal")) else 0
        if joint in ("but", "colon") or phrase.find("verb", "negation", "negation_after", "unseen", "advice"):
            break
    return 0


def _list_length(items: list[tuple[str, Phrase]], *, reluctant: bool = False, backward: bool = False) -> int:
    """How many of the phrases next to a cue's own, each with the joint that leads to it, continue its list."""
    closed = 0 if backward or not items or items[0][0] not in ("comma", "or") else _serial_list(items)
    run = items[:closed]
    for joint, phrase in items[closed:]:
        if joint != "or" and (joint not in ("comma", "and") or _is_statement(joint, phrase, bool(run))):
            break
        run.append((joint, phrase))
    taken = max((number + 1 for number, (joint, _) in enumerate(run) if joint == "or"), default=0)
    taken = max(taken, closed)
    if reluctant and len(run) - taken < 2:
        return taken
    for number, (joint, phrase) in list(enumerate(run))[taken:]:
        passes = bool(phrase.find("severe", "marked", "hedge")) and (
            number > 0 or run[-1][0] == "comma" or len(run) > 2
        )
        if _is_bare(joint, phrase) or (backward and taken and not phrase.find("severity")):
            taken = number + 1
        elif not passes:
            break
    return taken


# %% [markdown]
# ## Scope
#
# Some cues look ahead ("no tear"), some look back ("yırtık yok": Turkish puts the verb last), and some do both ("not seen"). A cue that would
# look ahead at nothing looks back, and so does one that answers a label ("Effusion: none identified"). A cue that is itself the label ("No evidence of:")
# covers the whole list after it.

# %%
#| exporti
_NEGATIONS = (("negation", "without", "unseen"), ("negation_after", "unseen"))
_HEDGES = (("hedge", "likely", "question", "hedge_after"), ("hedge_after",))


def _reason(own: Phrase, cue: Tag) -> int:
    """Where the explanation starts in "not seen (torn)" or "non-visualisation of the ligament in keeping with a tear"."""
    if own.text[cue.end - own.start :].lstrip().startswith("("):
        return cue.end
    for subject, link in product(own.find("subject"), own.find("link")):
        if cue.end <= subject.start and own.words(cue.end, subject.start) <= 2 and link.start - subject.end == 1:
            return link.start
    return 0


def _scope(cut: list[Phrase], at: int, cue: Tag, ahead: bool, back: bool) -> tuple[int, int]:
    own, first, last = cut[at], at, at
    before, after = own.words(end=cue.start), own.words(cue.end)
    answers = not before and own.joint == "colon" and not own.find("subject", "lesion")
    empty = all(word and (not word & _NOUNS or "heading" in word) for word in own.kinds(cue.end)) and (
        not after or not answers
    )
    introduces = empty and at + 1 < len(cut) and cut[at + 1].joint == "colon" and cue.concept != "hedge_after"
    if cue.concept == "unseen" and (reason := _reason(own, cue)):
        return own.start, reason
    back = (back or not after or answers) and not introduces
    if introduces:
        last += 1
        while (
            last + 1 < len(cut) and cut[last + 1].joint == "comma" and not _is_statement("comma", cut[last + 1], True)
        ):
            last += 1
    if cue.start < own.start and at == 1 and cut[0].words() <= 2 and not cut[0].find("normal", "severity"):
        return 0, own.start + len(own.text)  # The cue is the joint itself: "fractuur noch kneuzing" denies both.
    if back and at and not (before and own.find("subject", "lesion")) and (own.joint == "colon" or not before + after):
        first -= 1
    if (ahead and after) or introduces:
        reluctant = cue.concept == "without" and at > 0 and not cut[at - 1].find("normal")
        last += _list_length([(phrase.joint, phrase) for phrase in cut[last + 1 :]], reluctant=reluctant)
    if back and (before or first < at):
        first -= _list_length([(cut[n + 1].joint, cut[n]) for n in reversed(range(first))], backward=True)
    end = cut[last].start + len(cut[last].text) if ahead or introduces else cue.end
    return cut[first].start if back else cue.start, end


def scopes(cut: list[Phrase], hedges: bool = False) -> list[Tag]:
    """The stretch that each negation (or each hedge) of a sentence covers."""
    ahead, back = _HEDGES if hedges else _NEGATIONS
    rivals = ("pseudo",) if hedges else ("pseudo", "hedge", "hedge_after", "disclaimer")
    return [
        Tag(*_scope(cut, at, cue, cue.concept in ahead, cue.concept in back), cue.concept, "scope")
        for at, phrase in enumerate(cut)
        for cue in phrase.find(*ahead, *back)
        if not any(rival.overlaps(cue) for rival in phrase.find(*rivals))
    ]


# %% [markdown]
# ## Words that are about something else
#
# "If concern for a fracture persists, consider CT" neither affirms nor denies a fracture. Advice and conditions set aside what follows them, as far as
# the next "but". A disclaimer ("fractures may be missed") or a relative ("her mother had…") sets aside its whole clause.


# %%
#| exporti
def asides(cut: list[Phrase]) -> list[Tag]:
    """The stretches of a sentence that say nothing about this patient's images."""
    found = []
    for at, phrase in enumerate(cut):
        for cue in phrase.find("advice", "disclaimer", "relative"):
            opens = max(n for n in range(at + 1) if cut[n].joint == "but" or not n)
            closes = next((n for n in range(at + 1, len(cut)) if cut[n].joint == "but"), len(cut)) - 1
            start = {"advice": cue.start, "relative": phrase.start, "disclaimer": cut[opens].start}[cue.concept]
            found.append(Tag(start, cut[closes].start + len(cut[closes].text), cue.concept, "scope"))
    return found


# %%
#| exporti
def is_negated(sentence: str, concept: str, language: str = "en") -> bool:
    """Whether a sentence denies a concept, which may be any words in it. If they recur, whether it denies any of them."""
    found = tagged(sentence, load_lexicon(language))
    words = r"\W+".join(map(re.escape, re.findall(r"\w+", tagged(concept, load_lexicon(language)).folded)))
    spans = [Tag(*match.span(), concept, "") for match in re.finditer(rf"(?<!\w){words}", found.folded)]
    if not words or not spans:
        raise InputError(f"'{concept}' is not in the sentence '{sentence}'. Give the concept as it is written there.")
    cues = [tag for tag in found.tags if tag.concept in _NEGATIONS[0]]
    # A concept that holds its own cue ("moist without lesions") is asserted as a whole.
    spans = [span for span in spans if not any(map(span.hides, cues))]
    return any(scope.overlaps(span) for scope in scopes(phrases(found)) for span in spans)


# %%
assert is_negated("No fracture, contusion or effusion.", "effusion")
assert not is_negated("No fracture, small effusion.", "effusion")
assert is_negated("No loose body, concerning lesion, large effusion, or synovitis is seen.", "effusion")
assert not is_negated("Subtotal if not total rupture.", "rupture")
assert not is_negated("The effusion has not resolved.", "effusion")
assert not is_negated("A tear cannot be excluded.", "tear")
assert is_negated("She denies fever and chills, but has a cough.", "chills")
assert not is_negated("She denies fever and chills, but has a cough.", "cough")

# %% [markdown]
# The two Turkish verbs below differ by one syllable in the middle.

# %%
assert not is_negated("Efüzyon ve Baker kisti izlenmektedir.", "efüzyon", "tr")
assert is_negated("Efüzyon ve Baker kisti izlenmemektedir.", "efüzyon", "tr")
