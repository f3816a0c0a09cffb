# %% [markdown]
# # Structures that the lexicon lacks
#
# A lesion with no structure in its phrase belongs to the last one named: "The ACL is abnormal. There is a complete tear." But no lexicon names every structure,
# and a user's findings file names only a handful. In "The supraspinatus is intact. Tear of the subscapularis", a reader that knows only the first muscle
# would tear it.
#
# We need not know what a subscapularis is, only that it *is* a structure. Its position tells us. So before lesions are attached, such words are tagged as some
# `other` structure, which then takes its lesions as any known one would.

# %%
#| default_exp knee.nlp.structures

# %%
#| exporti
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cellmri.knee.nlp.layout import is_sign
from cellmri.knee.nlp.lexicon import Tag
from cellmri.knee.nlp.negation import Phrase

# %% [markdown]
# ## What could be a name?
#
# The lexicon lists the words that describe any structure or lesion (*horizontal*, *wall*, *size*), and the common organs. A *candidate* is an organ, or a
# word that the lexicon does not know at all.


# %%
#| exporti
class _Word(NamedTuple):
    start: int
    end: int
    kinds: set[str]

    @property
    def is_candidate(self) -> bool:
        return self.end - self.start >= 3 and (self.kinds <= {"anatomy"} or self.kinds == {"anatomy", "common"})


def _words(phrase: Phrase) -> list[_Word]:
    spans = re.finditer(r"\w+", phrase.text)
    return [
        _Word(phrase.start + span.start(), phrase.start + span.end(), kinds if span[0].isalpha() else {"number"})
        for span, kinds in zip(spans, phrase.kinds(), strict=True)
    ]


def has_unknown_words(phrase: Phrase) -> bool:
    return any(word.is_candidate for word in _words(phrase))


def _noun_phrase(words: list[_Word]) -> Iterator[_Word]:
    """The leading words that belong to one noun, after its article."""
    for at, word in enumerate(words):
        if word.kinds & {"of", "verb", "cue", "joint"} or (at and "grammar" in word.kinds):
            return
        yield word


# %% [markdown]
# ## Where names stand
#
# | Position | Example | Languages |
# |---|---|---|
# | After the lesion and "of" or "in" | tear of the **plantaris** | those with prepositions |
# | Before the verb | the **plantaris** is torn | English |
# | As a label | **Plantaris**: torn | English |
# | After a lesion that is an adjective | torn **plantaris** | English |
# | Directly before the lesion | **plantaris** tear | English |
#
# An unknown word may also be a rare adjective. So where the same sentence has already named a structure that is not normal, only the firmer positions
# count, and under a label only an organ does. A phrase that names a known structure keeps it, with one exception: an adjective describes its own noun, so
# "large hernia obscuring the heart" is no large heart.


# %%
#| exporti
def _after_preposition(words: list[_Word], lesion: int) -> list[_Word]:
    at = next((at for at in range(lesion + 1, len(words)) if "of" in words[at].kinds), None)
    return [] if at is None else list(_noun_phrase(words[at + 1 :]))


def _described(words: list[_Word], lesion: int) -> list[_Word]:
    """The noun phrase of a lesion word that stands before its noun."""
    predicate = any("verb" in word.kinds and "opener" not in words[0].kinds for word in words[:lesion])
    return [] if predicate else list(_noun_phrase(words[lesion + 1 :]))


def _positions(words: list[_Word], english: bool, labels: bool, earlier: list[Phrase]) -> Iterator[list[_Word]]:
    yield [word for word in words if "anatomy" in word.kinds]
    labelled = any(phrase.joint == "colon" for phrase in earlier) and bool(earlier[0].find("subject", "place"))
    if labelled or any("anaphor" in word.kinds for word in words):
        return
    lesions = [at for at, word in enumerate(words) if "lesion" in word.kinds]
    named = [phrase for phrase in earlier[:-1] if phrase.find("subject")]
    rival = bool(named) and not named[-1].find("normal")
    if english or not rival:
        yield from (_after_preposition(words, at) for at in lesions if "normal" not in words[at].kinds)
    if english:
        subject = list(_noun_phrase(words))
        yield subject if labels or any("verb" in word.kinds for word in words[len(subject) :][:1]) else []
        yield from (_described(words, at) for at in lesions)
        yield from (words[max(at - 2, 0) : at] for at in lesions if not rival)


def _names(phrase: Phrase, english: bool, labels: bool, earlier: list[Phrase]) -> list[_Word]:
    """`earlier` holds the sentence up to and including this phrase."""
    words = _words(phrase)
    if not phrase.find("subject", "place"):
        found = ([word for word in run if word.is_candidate] for run in _positions(words, english, labels, earlier))
        return next(filter(None, found), [])[-1:]
    for at, word in enumerate(words if english else ()):
        if (
            "lesion" in word.kinds
            and word.kinds & {"modifier", "severity"}
            and not any("subject" in w.kinds for w in words[:at])
        ):
            run = _described(words, at)
            if run and not any(w.kinds & {"subject", "place"} and not is_sign(w.kinds) for w in run):
                return [w for w in run if w.is_candidate or is_sign(w.kinds)][:1]
    return []


def with_unknown_structures(cut: list[Phrase], language: str) -> list[Phrase]:
    """A sentence's phrases, with a tag on each word that stands where the name of a structure does."""
    found = list[Phrase]()
    for at, phrase in enumerate(cut):
        labels = at == 0 and len(cut) > 1 and cut[1].joint == "colon"
        names = [
            Tag(*name[:2], "other", "subject") for name in _names(phrase, language == "en", labels, [*found, phrase])
        ]
        found.append(replace(phrase, tags=tuple(sorted([*phrase.tags, *names]))))
    return found


# %%
from cellmri.knee.nlp.layout import tagged
from cellmri.knee.nlp.lexicon import load_lexicon
from cellmri.knee.nlp.negation import phrases


def unknown(text):
    sentence = tagged(text, load_lexicon("en"))
    cut = with_unknown_structures(phrases(sentence), "en")
    return [sentence.folded[tag.start : tag.end] for phrase in cut for tag in phrase.find("other")]


examples = ["Tear of the plantaris", "The sartorius is torn", "Arcuate sprain", "Oblique tear of the undersurface"]
assert [unknown(text) for text in examples] == [["plantaris"], ["sartorius"], ["arcuate"], []]
{text: unknown(text) for text in examples}
