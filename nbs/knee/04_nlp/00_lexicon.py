# %% [markdown]
# # The words of a report
#
# Most knee studies come with no labels, only a report, in one of nine languages. Reading it starts with vocabulary. A *lexicon* is a
# YAML file that lists, for each *concept* (`tear`, `medial`, `negation`), the *terms* that express it in one language. No other
# code in the reader knows a word of any language.

# %%
#| default_exp knee.nlp.lexicon

# %%
#| exporti
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import yaml

from cellmri.base.errors import InputError, did_you_mean

LANGUAGES = ("en", "es", "tr", "hr", "el", "de", "bg", "nl", "fr")

# %% [markdown]
# ## Folding
#
# Reports are typed in capitals, without accents, or on the wrong keyboard: the Greek mu arrives as a micro sign. So text and terms are
# both *folded* to bare lower-case letters. Turkish needs its own line, because its capital I stands for a dotless ı, which no
# Unicode rule joins to i. One accent is kept: it alone tells the Greek "or" from "the".


# %%
#| exporti
def fold(text: str) -> str:
    """Lower case without accents, so that every spelling of a word is the same."""
    parts = re.split(r"(?<!\S)ή(?!\S)", unicodedata.normalize("NFC", text))
    bare = (re.sub("[\u0300-\u036f\u00ad]", "", unicodedata.normalize("NFKD", part)) for part in parts)
    return "ή".join(part.casefold().translate(str.maketrans("ıđ’‘`–—‐", "id'''---")) for part in bare)


# %%
assert fold("YIRTIK İZLENMEDİ") == fold("yırtık izlenmedi") == "yirtik izlenmedi"
assert fold("\u00b5ηνίσκος") == fold("ΜΗΝΙΣΚΟΣ")

# %% [markdown]
# ## Terms
#
# A term matches whole words. It is a regular expression with three shorthands, which cover inflection and German compounds:
#
# | Sign | Matches | Example |
# |---|---|---|
# | `*` | any letters | `*erguss` finds *Kniegelenkerguss* |
# | a space | spaces, hyphens, apostrophes | `full thickness` finds *full-thickness* |
# | `~` | up to three words | `reach* ~ surface` finds *reaching the inferior surface* |


# %%
#| exporti
def split_terms(terms: str) -> list[str]:
    return [" ".join(term.split()) for term in re.split(r",(?![^{]*})", terms) if term.strip()]


def _expression(term: str) -> str:
    term = fold(re.sub("[äöü]", r"(?:\g<0>e?)", term.lower()))  # "Oedem" is "Ödem" on a keyboard without umlauts.
    return term.replace(" ~", r"(?: \w+){0,3}").replace("*", r"\w*").replace(" ", r"(?:[\s'-]+)")


def _pattern(terms: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(_expression, terms))})(?!\w)")


# %%
assert _pattern(["*erguss"]).search(fold("Kein Kniegelenkerguß."))
assert _pattern(["reach* ~ surface"]).search("reaching the inferior surface")
assert not _pattern(["tear"]).search("teardrop")

# %% [markdown]
# ## Tags
#
# Tagging finds every concept in a sentence. Concepts compete within a *family*, where the longer match wins: *posterior cruciate* hides
# *cruciate*, and *cannot be excluded* hides *cannot*. Between families they overlap freely, so *Innenmeniskusriss* is at once a side, a
# structure and a lesion.

# %%
#| exporti
FAMILIES = {
    "heading": "referral findings impression",
    "cue": "negation without negation_after unseen pseudo hedge hedge_after likely question",
    "joint": "and or with but beside link",
    "subject": "acl pcl mcl lcl ligaments meniscus cartilage marrow bone synovium popliteal soft_tissue other "
    "effusion synovitis baker contusion fracture arthritis chondropathy",
    "lesion": "tear surface sprain injury degeneration loss thickening oedema cyst abnormality normal",
    "side": "medial lateral patellofemoral both everywhere",
    "severity": "trace mild moderate marked severe partial",
    "age": "old recent",
    "direction": "anterior posterior",
} | {
    alone: alone
    for alone in (
        "place",
        "internal",
        "degenerative",
        "verb",
        "fibres",
        "artefact",
        "grade",
        "complaint",
        "abbreviation",
        "common",
    )
}
_FAMILY_OF = {concept: family for family, concepts in FAMILIES.items() for concept in concepts.split()}


class Tag(NamedTuple):
    """A concept found between two offsets of a folded sentence."""

    start: int
    end: int
    concept: str
    family: str

    def overlaps(self, other: "Tag") -> bool:
        return self.start < other.end and other.start < self.end

    def hides(self, other: "Tag") -> bool:
        return self.start <= other.start and other.end <= self.end and self[:2] != other[:2]


def _beats(longer: Tag, shorter: Tag) -> bool:
    """The bone in "worn down to bone" is a measure of depth, not the subject."""
    return longer.family == shorter.family or (longer.family == "severity" and shorter.concept in ("bone", "marrow"))


# %% [markdown]
# A lexicon is a YAML file of terms for each concept. It is compiled once, together with the terms that all languages share, so the rules that follow
# see concepts and never words of one language.


# %%
#| exporti
@dataclass(frozen=True)
class Lexicon:
    """For each concept and its family, patterns that each match some of its terms."""

    language: str
    patterns: tuple[tuple[str, str, re.Pattern[str]], ...]

    def tags(self, folded: str) -> list[Tag]:
        found = {
            Tag(*match.span(), concept, family)
            for concept, family, pattern in self.patterns
            for match in pattern.finditer(folded)
        }
        return sorted(tag for tag in found if not any(rival.hides(tag) and _beats(rival, tag) for rival in found))

    def with_concept(self, concept: str, family: str, terms: Iterable[str]) -> "Lexicon":
        """Terms with equally many spaces share a pattern, so that a short one cannot shadow a longer one."""
        lengths: dict[int, list[str]] = {}
        for term in terms:
            lengths.setdefault(min(term.count(" "), 2), []).append(term)
        added = [(concept, family, _pattern(sorted(group, key=len, reverse=True))) for group in lengths.values()]
        return Lexicon(self.language, (*self.patterns, *added))


@cache
def _entries(name: str) -> Mapping[str, list[str]]:
    text = (files("cellmri.knee") / "lexicons" / f"{name}.yaml").read_text(encoding="utf-8")
    return {concept: split_terms(terms) for concept, terms in yaml.load(text, yaml.BaseLoader).items()}


@cache
def load_lexicon(language: str) -> Lexicon:
    """One language's terms, with the Latin and the abbreviations that all languages share."""
    if language not in LANGUAGES:
        raise InputError(f"There is no lexicon for the language '{language}'. {did_you_mean(language, LANGUAGES)}")
    lexicon = Lexicon(language, ())
    for concept, family in _FAMILY_OF.items():
        terms = [term for name in (language, "shared") for term in _entries(name).get(concept, [])]
        lexicon = lexicon.with_concept(concept, family, terms)
    return lexicon


# %%
def concepts(text, language):
    return {tag.concept for tag in load_lexicon(language).tags(fold(text))}


assert concepts("Innenmeniskusriss", "de") == {"medial", "meniscus", "tear"}
assert "acl" not in concepts("posterior cruciate ligament", "en")
assert "negation_after" in concepts("izlenmemektedir", "tr") - concepts("izlenmektedir", "tr")

# %% [markdown]
# ## Which language?
#
# The lexicon that knows the most words of a report is its language. But the closest lexicon may not be close enough, and a Portuguese
# report read as Spanish would turn every *sem rotura* into a tear. So a report is refused if too few of its words are known, or if it
# holds the everyday words of a neighbouring language, which `foreign.yaml` lists.


# %%
#| exporti
@cache
def _vocabulary(language: str) -> re.Pattern[str]:
    terms = [term for name in (language, "shared") for terms in _entries(name).values() for term in terms]
    words = {term for term in terms if " " not in term and not re.match(r"\*(.{0,3}$|\W|m\[)", term)}
    words |= {word for term in terms for word in re.findall(r"[^\W\d]{4,}\*?", term)}
    return _pattern(words)


@lru_cache(maxsize=100_000)
def _known_to(word: str) -> frozenset[str]:
    return frozenset(language for language in LANGUAGES if _vocabulary(language).fullmatch(word))


@cache
def _foreign() -> list[set[str]]:
    return [set(map(fold, words)) for words in _entries("foreign").values()]


# %%
#| export
@lru_cache(maxsize=10_000)
def detect_language(report: str) -> str:
    """The two-letter code of a report's language, or "" if it is none of the nine."""
    words = re.findall(r"[^\W\d_]+", folded := fold(report))
    known = {language: sum(language in _known_to(word) for word in words) for language in LANGUAGES}
    tied = [language for language in LANGUAGES if known[language] == max(known.values())]
    best = max(tied, key=lambda one: len(load_lexicon(one).tags(folded))) if tied[1:] and known[tied[0]] else tied[0]
    unknown = [word for word in words if best not in _known_to(word)]
    foreign = max(sum(word in markers for word in unknown) for markers in _foreign())
    return "" if len(unknown) >= 0.7 * len(words) or foreign > 0.06 * len(words) else best


# %%
assert detect_language("Sin rotura del menisco medial.") == "es"
assert detect_language("Sem rotura do menisco medial.") == ""
assert detect_language("Ön çapraz bağ sağlam.") == "tr"
assert detect_language("前十字靭帯断裂") == detect_language("") == ""
