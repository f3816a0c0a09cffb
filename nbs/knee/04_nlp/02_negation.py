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
from dataclasses import dataclass
from itertools import pairwise, product

from cellmri.base.errors import InputError
from cellmri.knee.nlp.lexicon import Tag, fold, load_lexicon
from cellmri.knee.nlp.sentences import Sentence, tagged

# %% [markdown]
# ## Phrases
#
# We cut a sentence into *phrases* at its *joints*: commas, colons, and words such as "and", "with" and "but". A joint inside a longer term, or
# between two sides ("medial and lateral"), does not cut.


# %%
#| exporti
@dataclass(frozen=True)
class Phrase:
    """A stretch of a sentence, with the joint that ties it to the phrase before."""

    joint: str
    start: int
    text: str
    tags: tuple[Tag, ...]

    def find(self, *kinds: str) -> list[Tag]:
        """The tags of these concepts or families."""
        return [tag for tag in self.tags if tag.concept in kinds or tag.family in kinds]

    def words(self, start: int = 0, end: int = 10**9) -> int:
        """How many words lie between two offsets of the sentence."""
        return len(re.findall(r"\w+", self.text[max(start - self.start, 0) : max(end - self.start, 0)]))


_MARKS = {",": "comma", "/": "or", "&": "and", "+": "and", ";": "but", "·": "but"} | dict.fromkeys(":-=", "colon")


def _joints(sentence: Sentence) -> list[Tag]:
    marks = re.finditer(r"(?<!\d)[,/]|[,/](?!\d)|[&+;·:=]|(?<=\s)-(?=\s)", sentence.folded)
    joints = [Tag(*mark.span(), _MARKS[mark[0]], "joint") for mark in marks]
    joints += [tag for tag in sentence.tags if tag.family == "joint" and tag.concept != "link"]
    joints += [Tag(tag.start, tag.start, "with", "joint") for tag in sentence.tags if tag.concept == "without"]
    inside = [tag for tag in sentence.tags if tag.family not in ("common", "verb") and tag.concept != "without"]
    sides = [tag for tag in sentence.tags if tag.family == "side"]
    for side, following in pairwise(sides):
        between = [joint for joint in joints if side.end <= joint.start and joint.end <= following.start]
        if {joint.concept for joint in between} & {"and", "or"} and following.start - side.end <= 10:
            inside.append(Tag(side.start, following.end, "", ""))
    return sorted(joint for joint in joints if not any(tag.hides(joint) and tag.start < joint.end for tag in inside))


def phrases(sentence: Sentence) -> list[Phrase]:
    found: list[Phrase] = []
    start, joint = 0, "but"
    for cut in [*_joints(sentence), Tag(len(sentence.folded), 0, "", "")]:
        text = sentence.folded[start : cut.start]
        if re.search(r"\w", text):
            begin = start if not found else found[-1].start + len(found[-1].text)
            tags = [tag for tag in sentence.tags if begin <= tag.start < cut.start]
            found.append(Phrase(joint, start, text, tuple(t for t in tags if t.start >= start or t.family == "cue")))
            joint = cut.concept
        elif joint == "comma" or cut.concept == "but":  # ", and" is an "and"; ", with" is a "with".
            joint = cut.concept
        start = max(start, cut.end)
    return found


# %%
english = load_lexicon("en")
cut = phrases(tagged("Medial and lateral menisci: no tear, but a 1,5 cm cyst", english))
assert [(phrase.joint, phrase.text.strip()) for phrase in cut[1:]] == [("colon", "no tear"), ("but", "a 1,5 cm cyst")]

# %% [markdown]
# ## Lists
#
# A scope crosses a joint only to continue a list. "Or" always does. After a comma or "and", the next phrase must be a bare item: a verb, a
# size, a word such as "intact" or a cue of its own would make it a new statement. A list that never closes with "or" or "and" takes only
# very short items, and "without" reaches no further than its "or".


# %%
#| exporti
def _list_length(items: list[tuple[str, Phrase]], *, needs_or: bool = False, backward: bool = False) -> int:
    """How many of the phrases next to a cue's own, each with the joint that leads to it, continue its list."""
    taken = 0
    for number, (joint, phrase) in enumerate(items):
        if joint not in ("comma", "and", "or"):
            break
        if joint == "or":
            taken = number + 1
        elif phrase.find("normal", "cue", "link") or (phrase.find("verb") and not _shares_verb(joint, phrase)):
            break
        elif phrase.find("severity") or needs_or:
            needs_or = True
        elif joint == "and" or phrase.words() <= 2 or (backward and taken):
            taken = number + 1
    return taken


def _shares_verb(joint: str, phrase: Phrase) -> bool:
    """In "no fracture and effusion are seen" the verb closes the list; in "and there is effusion" it opens a statement."""
    verbs = phrase.find("verb")
    return (
        joint == "and" and len(verbs) > 1 and phrase.words(end=verbs[0].start) == 1 and not phrase.words(verbs[-1].end)
    )


# %% [markdown]
# ## Scope
#
# Some cues look ahead ("no tear"), some look back ("yırtık yok": Turkish puts the verb last), and some do both ("not seen"). A cue that would
# look ahead at nothing looks back, and so does one that answers a label ("Effusion: none identified").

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
    introduces = not after and at + 1 < len(cut) and cut[at + 1].joint == "colon"
    if cue.concept == "unseen" and (reason := _reason(own, cue)):
        return own.start, reason
    back = (back or not after or answers) and not introduces
    if introduces:
        last += 1
    if cue.start < own.start and at == 1 and cut[0].words() <= 2 and not cut[0].find("normal", "severity"):
        return 0, own.start + len(own.text)  # The cue is the joint itself: "fractuur noch kneuzing" denies both.
    if back and at and not (before and own.find("subject", "lesion")) and (own.joint == "colon" or not before + after):
        first -= 1
    if (ahead and after) or introduces:
        last += _list_length([(phrase.joint, phrase) for phrase in cut[last + 1 :]], needs_or=cue.concept == "without")
    if back and (before or first < at):
        first -= _list_length([(cut[n + 1].joint, cut[n]) for n in reversed(range(first))], backward=True)
    end = cut[last].start + len(cut[last].text) if ahead or introduces else cue.end
    return cut[first].start if back else cue.start, end


def scopes(cut: list[Phrase], hedges: bool = False) -> list[Tag]:
    """The stretch that each negation (or each hedge) of a sentence covers."""
    ahead, back = _HEDGES if hedges else _NEGATIONS
    rivals = ("pseudo",) if hedges else ("pseudo", "hedge", "hedge_after")
    return [
        Tag(*_scope(cut, at, cue, cue.concept in ahead, cue.concept in back), cue.concept, "scope")
        for at, phrase in enumerate(cut)
        for cue in phrase.find(*ahead, *back)
        if not any(rival.overlaps(cue) for rival in phrase.find(*rivals))
    ]


# %%
#| export
def is_negated(sentence: str, concept: str, language: str = "en") -> bool:
    """Whether a sentence denies a concept, which may be any words in it. If they recur, whether it denies any of them."""
    found = tagged(sentence, load_lexicon(language))
    words = r"\W+".join(map(re.escape, re.findall(r"\w+", fold(concept))))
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
assert not is_negated("A tear cannot be excluded.", "tear")
assert is_negated("She denies fever and chills, but has a cough.", "chills")
assert not is_negated("She denies fever and chills, but has a cough.", "cough")

# %% [markdown]
# The two Turkish verbs below differ by one syllable in the middle.

# %%
assert not is_negated("Efüzyon ve Baker kisti izlenmektedir.", "efüzyon", "tr")
assert is_negated("Efüzyon ve Baker kisti izlenmemektedir.", "efüzyon", "tr")
