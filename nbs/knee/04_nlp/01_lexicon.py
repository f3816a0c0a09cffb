# %% [markdown]
# # The words of a report
#
# Most knee studies come with no labels, only a report, in one of nine languages. Reading it starts with vocabulary. A *lexicon* is a
# YAML file that lists, for each *concept* (`tear`, `medial`, `negation`), the *terms* that express it in one language. The rules
# that follow see only concepts.

# %%
#| default_exp knee.nlp.lexicon

# %%
#| exporti
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import yaml

from cellmri.base.errors import InputError, did_you_mean
from cellmri.knee.nlp.markup import plain_text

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
    if text.isascii():
        return text.lower().replace("`", "'")
    parts = re.split(r"(?<!\S)[ήΉ](?!\S)", unicodedata.normalize("NFC", text))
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
_ALONE = (
    "place internal degenerative fibres artefact grade complaint history bearing anatomy "  # of medicine
    "verb of grammar opener anaphor answer modifier participle standing located likewise definite abbreviation common"  # of grammar
)
FAMILIES = {
    "heading": "referral findings impression",
    "cue": "negation without negation_after unseen pseudo hedge hedge_after likely question advice disclaimer relative",
    "joint": "and or with but beside link",
    "subject": "acl pcl mcl lcl ligaments meniscus cartilage marrow bone synovium popliteal soft_tissue other "
    "effusion synovitis baker contusion fracture arthritis chondropathy lookalike",
    "lesion": "tear surface sprain injury degeneration loss thickening oedema cyst abnormality normal",
    "side": "medial lateral patellofemoral both everywhere",
    "severity": "trace mild moderate marked severe partial",
    "age": "old recent",
    "direction": "anterior posterior",
    "pointer": "former latter",
} | {alone: alone for alone in _ALONE.split()}
SIGNS = frozenset({"effusion", "synovitis", "baker", "contusion", "fracture", "arthritis", "chondropathy"})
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


# %% [markdown]
# A few concepts hide words of another family: "medial edge" names no compartment, and "not healed" nothing old. A user's own concepts, which are named
# `finding.role`, are never hidden by the knee's vocabulary, and one finding's name does not hide another's: a calcified granuloma is still a granuloma.
# They give way only to a longer structure, and to a *lookalike* such as "mass effect".

# %%
#| exporti
_ACROSS = {"bearing": ("side",), "pseudo": ("age",), "pointer": ("age",), "severity": ("bone", "marrow")}


def _beats(longer: Tag, shorter: Tag) -> bool:
    if "." in shorter.concept:
        roles = [tag.concept.rpartition(".")[2] if "." in tag.concept else "" for tag in (longer, shorter)]
        excludes = shorter.family == "subject" and (longer.concept == "lookalike" or roles[0] == "not_in")
        return excludes or longer.concept == shorter.concept or roles == ["structure"] * 2
    if longer.concept.endswith(".terms") and shorter.family == "cue":  # The "absent" of "absent kidney".
        return longer.start == shorter.start
    hidden = _ACROSS.get(longer.concept) or _ACROSS.get(longer.family, ())
    return longer.family == shorter.family or shorter.family in hidden or shorter.concept in hidden


# %% [markdown]
# A lexicon is compiled once, together with the terms that all languages share. Searching each sentence for every term would be slow. But most terms can
# only begin with certain words, so each word remembers the few patterns that are worth trying where it stands.

# %%
#| exporti
_HEAD = re.compile(r"(?:[\w*]|\[[^\] ]+\]|\([\w*|?\[\]]+\)(?<!\(\?\))|\?)+(?![?{+])")


class _Rule(NamedTuple):
    concept: str
    family: str
    terms: re.Pattern[str]
    heads: re.Pattern[str] | None  # how its terms begin, if that is plain


def _head(term: str) -> str:
    """The pattern of a term's first word or of a part of it, or "" if the term may begin otherwise."""
    head = _HEAD.match(term)
    plain = head and "(?" not in head[0] and "|" not in re.sub(r"\([^()]*\)", "", re.sub(r"\([^()]*\)", "", term))
    return _expression(head[0]) + "$" * (head[0] == term) if head and plain else ""


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The patterns of every concept in one language. `own` holds the terms that a findings file added."""

    language: str
    rules: tuple[_Rule, ...] = ()
    own: tuple[str, ...] = ()
    _seen: dict[str, list[_Rule]] = field(default_factory=dict, repr=False)

    def _rules_at(self, word: str) -> list[_Rule]:
        if word not in self._seen:
            self._seen[word] = [rule for rule in self.rules if rule.heads and rule.heads.match(word)]
        return self._seen[word]

    def tags(self, folded: str) -> list[Tag]:
        found = {
            Tag(*at.span(), *rule[:2]) for rule in self.rules if not rule.heads for at in rule.terms.finditer(folded)
        }
        for word in re.finditer(r"\w+", folded):
            matches = ((rule, rule.terms.match(folded, word.start())) for rule in self._rules_at(word[0]))
            found.update(Tag(*at.span(), *rule[:2]) for rule, at in matches if at)
        long = [tag for tag in found if not folded[tag.start : tag.end].isalnum()]
        return sorted(tag for tag in found if not any(rival.hides(tag) and _beats(rival, tag) for rival in long))

    def with_concept(self, concept: str, family: str, terms: Iterable[str]) -> "Lexicon":
        """Terms with equally many spaces share a pattern, so that a short one cannot shadow a longer one."""
        terms, groups, rules = tuple(terms), dict[tuple[int, bool], list[str]](), list(self.rules)
        for term in sorted(terms, key=len, reverse=True):
            groups.setdefault((min(term.count(" "), 2), bool(_head(term))), []).append(term)
        for (_, plain), group in groups.items():
            heads = re.compile("|".join(map(_head, group))) if plain else None
            rules.append(_Rule(concept, family, _pattern(group), heads))
        return Lexicon(self.language, tuple(rules), self.own + terms * ("." in concept))


# %% [markdown]
# The lexicons ship with the package, and each is loaded when its language is first met.


# %%
#| exporti
@cache
def _entries(name: str) -> Mapping[str, list[str]]:
    text = (files("cellmri.knee") / "lexicons" / f"{name}.yaml").read_text(encoding="utf-8")
    return {concept: split_terms(terms) for concept, terms in yaml.load(text, yaml.BaseLoader).items()}


def terms_of(concept: str, language: str) -> list[str]:
    return [term for name in (language, "shared") for term in _entries(name).get(concept, [])]


@cache
def load_lexicon(language: str) -> Lexicon:
    """One language's terms, with the Latin and the abbreviations that all languages share."""
    if language not in LANGUAGES:
        raise InputError(f"There is no lexicon for the language '{language}'. {did_you_mean(language, LANGUAGES)}")
    lexicon = Lexicon(language)
    for concept, family in _FAMILY_OF.items():
        lexicon = lexicon.with_concept(concept, family, terms_of(concept, language))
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
# holds the everyday words of a neighbouring language, which `foreign.yaml` lists. The terms of a user's own findings count as known, or a terse report of
# another body part would be refused.


# %%
#| exporti
@cache
def _vocabulary(language: str, own: tuple[str, ...]) -> re.Pattern[str]:
    terms = [*own, *(term for concept in _FAMILY_OF for term in terms_of(concept, language))]
    words = {term for term in terms if " " not in term and not re.match(r"\*(.{0,3}$|\W|m\[)", term)}
    words |= {word for term in terms for word in re.findall(r"[^\W\d]{4,}\*?", term)}
    return _pattern(words)


@lru_cache(maxsize=100_000)
def is_known(word: str, language: str, own: tuple[str, ...] = ()) -> bool:
    return bool(_vocabulary(language, own).fullmatch(word))


@cache
def _foreign() -> list[set[str]]:
    return [set(map(fold, words)) for words in _entries("foreign").values()]


# %%
#| exporti
def detect_language(report: str, own: Mapping[str, Sequence[str]] | None = None) -> str:
    """The two-letter code of a report's language, or "" if it is none of the nine. `own` has more terms, by language."""
    folded = fold(plain_text(report[:5000]))
    words = [word for word in re.findall(r"[^\W\d_]+", folded) if word.strip("x")]  # XXXX stands for a removed name.
    added = {language: tuple((own or {}).get(language, ())) for language in LANGUAGES}
    known = {language: sum(is_known(word, language, added[language]) for word in words) for language in LANGUAGES}
    tied = [language for language in LANGUAGES if known[language] == max(known.values())]
    best = max(tied, key=lambda one: len(load_lexicon(one).tags(folded))) if tied[1:] and known[tied[0]] else tied[0]
    unknown = [word for word in words if not is_known(word, best, added[best])]
    foreign = max(sum(word in markers for word in unknown) for markers in _foreign())
    return "" if len(unknown) >= 0.7 * len(words) or foreign > 0.06 * len(words) else best


# %%
assert detect_language("Sin rotura del menisco medial.") == "es"
assert detect_language("Sem rotura do menisco medial.") == ""
assert detect_language("Ön çapraz bağ sağlam.") == "tr"
assert detect_language("前十字靭帯断裂") == detect_language("") == ""
