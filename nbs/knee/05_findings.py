# %% [markdown]
# # What counts as a finding
#
# A report can describe a small effusion correctly, and the label for effusion still be 0, because the task counts only moderate and large
# ones. That line between *abnormal* and *positive* is the *rubric*. It lives in a YAML file that both readers use: the model reader takes its
# definitions, and the rule reader its terms and thresholds. Other findings need another file, and no code.

# %%
#| default_exp knee.findings

# %%
#| exporti
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cellmri.base.errors import InputError, did_you_mean
from cellmri.base.tables import name_key
from cellmri.knee.nlp.lexicon import FAMILIES, LANGUAGES, SIGNS, Lexicon, load_lexicon, split_terms, terms_of

# %% [markdown]
# ## A finding
#
# Some findings have a name that is abnormal in itself (*effusion*): those are its `terms`. Others are a `structure` with something wrong with it.
# What is wrong may be `positive` unless graded lower (a tear), `graded`, which is mild unless graded higher (a sprain), or `mild` whatever the
# adjective (degeneration). Any of these lists may be given once, or by language, and may borrow a concept of the lexicons as `<tear>`.


# %%
#| exporti
def _by_language(given: object) -> object:
    given = given if isinstance(given, Mapping) else {"any": given}
    return {language: split_terms(terms) if isinstance(terms, str) else terms for language, terms in given.items()}


Terms = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_by_language)]
_LESIONS = ("positive", "graded", "mild")
ROLES = ("terms", "structure", "part_of", "places", "positive", "graded", "mild", "unless", "not_in")


# %%
#| exporti
class Finding(BaseModel):
    """One column of the labels: its definition in words, and the terms and thresholds that the rule reader applies."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    name: str
    definition: str = Field(min_length=1)
    below: str = ""
    group: str = "other"
    terms: Terms = {}
    structure: Terms = {}
    part_of: Terms = {}
    places: Terms = {}
    side: Literal["medial", "lateral", "patellofemoral"] | None = None
    positive: Terms = {}
    graded: Terms = {}
    mild: Terms = {}
    unless: Terms = {}
    not_in: Terms = {}
    severity: Literal["trace", "mild", "moderate", "marked", "severe"] = "trace"
    grade: float | None = Field(None, gt=0, le=4)
    size_mm: float | None = Field(None, gt=0)
    unseen: Literal["positive", "negative"] = "negative"
    old: Literal["positive", "mild", "negative"] = "positive"


# %% [markdown]
# ## Its words in one language
#
# A finding's own terms join the lexicon as new concepts, named after it. If it has no word at all in a report's language, the reader could
# never find it there, and must say `failed` rather than `unmentioned`.


# %%
#| exporti
def _terms(finding: Finding, role: str, language: str) -> list[str]:
    given: Terms = getattr(finding, role)
    return [*given.get("any", ()), *given.get(language, ())]


def _own_sign(finding: Finding, role: str, term: str) -> bool:
    """Whether a sign serves as the lesion of a structure, as <fracture> does for a rib."""
    return role in _LESIONS and term[1:-1] in SIGNS and bool(finding.structure) and not finding.places


def concepts_of(finding: Finding, language: str) -> dict[str, frozenset[str]]:
    """For each role, the concepts that play it."""
    return {
        role: frozenset(
            term[1:-1] if term.startswith("<") and not _own_sign(finding, role, term) else f"{finding.name}.{role}"
            for term in _terms(finding, role, language)
        )
        for role in ROLES
    }


# %% [markdown]
# Nobody lists every form of a term. So an English term also matches its plural, Latin and Greek ones included, and its British or American spelling. One
# of two words also matches when another word comes between them ("pleural or pericardial effusion"), and when they are turned round ("fracture of the
# left fifth rib").

# %%
#| exporti
_PLURALS = {
    "ax": "a(x|ces|xes)",
    "is": "[ie]s",
    "us": "(us|i|uses)",
    "um": "(um|a|ums)",
    "a": "a(e|s|ta)?",
    "y": "(ys?|ies)",
    "e": "e[sd]?",
}
_SPELLINGS = {
    r"\bo?e(?=dem|soph)": "o?e",
    r"ha?em": "ha?em",
    r"(?<=[a-z]{2})-(?=[a-z]{2})": " ",
    r"\bdis[ck]": "dis[ck]",
}


def _english_forms(term: str) -> list[str]:
    term = term.lower()
    pair = re.fullmatch(r"([a-z]+\*?) ([a-z]+\*?)", term)
    forms = [term, f"{pair[1]} (or|and) \\w+ {pair[2]}"] if pair else [term]
    if pair and pair[1] not in ("free", "loose"):
        forms.append(f"{pair[2]}s? (of|involving) ~ ~ {pair[1]}")
    for number, form in enumerate(forms):
        if re.search(r"(?<!\\)[a-z]{3}$", form):
            ending = next((ending for ending in _PLURALS if form.endswith(ending)), "")
            form = form.removesuffix(ending) + _PLURALS.get(ending, "(e?s)?")
        for written, either in _SPELLINGS.items():
            form = re.sub(written, either, form)
        forms[number] = form
    return forms


def lexicon_for(findings: Sequence[Finding], language: str) -> Lexicon:
    lexicon = load_lexicon(language)
    families = dict.fromkeys(_LESIONS, "lesion") | {"places": "place", "unless": "unless"}
    for finding, role in product(findings, ROLES):
        given = _terms(finding, role, language)
        own = [term for term in given if not term.startswith("<")]
        own = [*own, *(form for term in own for form in _english_forms(term) if language == "en")]
        own += [word for term in given if _own_sign(finding, role, term) for word in terms_of(term[1:-1], language)]
        lexicon = lexicon.with_concept(f"{finding.name}.{role}", families.get(role, "subject"), own)
    return lexicon


def own_terms(findings: Sequence[Finding]) -> dict[str, list[str]]:
    """The words that these findings add to each language."""
    return {
        language: [
            form
            for finding, role in product(findings, ROLES)
            for term in _terms(finding, role, language)
            if not term.startswith("<")
            for form in (_english_forms(term) if language == "en" else [term])
        ]
        for language in LANGUAGES
    }


# %%
def found_by(term, text):
    lexicon = lexicon_for([Finding(name="Mine", definition="Mine.", terms=term)], "en")
    return any(tag.concept == "Mine.terms" for tag in lexicon.tags(text))


assert found_by("pneumothorax", "pneumothoraces") and found_by("hemorrhage", "haemorrhages")
assert found_by("rib fracture", "fractures of the left fifth rib") and not found_by("mass", "mass effect")

# %% [markdown]
# ## The file
#
# Every key and term is checked as the file is loaded, so a slip is an error that names its finding, and not a finding that is never found.


# %%
#| exporti
def _check_terms(finding: Finding, where: str) -> None:
    known = " ".join(FAMILIES.values()).split()
    for role in ROLES:
        for language, terms in getattr(finding, role).items():
            if language not in ("any", *LANGUAGES):
                raise InputError(
                    f"{where}: '{language}' is no language of the reader. {did_you_mean(language, LANGUAGES)}"
                )
            for term in terms:
                if term.startswith("<") and term[1:-1] not in known:
                    raise InputError(f"{where}: the lexicons have no concept {term}. {did_you_mean(term[1:-1], known)}")
                try:
                    Lexicon("").with_concept("", "", [term])
                except re.error as error:
                    raise InputError(f"{where}: the term '{term}' is not valid ({error.msg}). Correct it.") from None


def _finding(name: str, entry: object, source: object) -> Finding:
    where = f"{source}, finding '{name}'"
    if not isinstance(entry, dict):
        raise InputError(
            f"{where}: give its keys, such as `definition:` and `terms:`, on indented lines below the name."
        )
    try:
        finding = Finding.model_validate(entry | {"name": name})
    except ValidationError as errors:
        error = errors.errors()[-1]
        key = str(error["loc"][0])
        cause = did_you_mean(key, Finding.model_fields) if error["type"] == "extra_forbidden" else f"{error['msg']}."
        raise InputError(f"{where}: the key '{key}' is not valid. {cause}") from None
    _check_terms(finding, where)
    return finding


# %%
#| exporti
FINDINGS = tuple(yaml.safe_load((files("cellmri.knee") / "findings.yaml").read_bytes())["findings"])


# %%
#| export
def load_findings(path: str | Path | None = None) -> tuple[Finding, ...]:
    """The findings of a YAML file, in order; by default the twelve. A name with no keys below it is one of the twelve."""
    source = Path(path) if path else files("cellmri.knee") / "findings.yaml"
    try:
        content = yaml.safe_load(source.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{source} cannot be read as YAML: {cause}. Quote any term that starts with '*'.") from None
    if not isinstance(content, dict) or not isinstance(content.get("findings"), dict) or not content["findings"]:
        raise InputError(f"{source} lists no findings. It needs `findings:`, with each name indented below it.")
    if content.get("version", 1) != 1:
        raise InputError(
            f"{source} has format version {content['version']}, and this cellmri reads 1. Upgrade cellmri."
        )
    twelve = {name_key(finding.name): finding for finding in load_findings()} if path else {}
    return tuple(
        twelve[name_key(str(name))]
        if entry is None and name_key(str(name)) in twelve
        else _finding(str(name), entry, source)
        for name, entry in content["findings"].items()
    )


# %%
import pandas as pd

rubric = pd.DataFrame([finding.model_dump() for finding in load_findings()]).set_index("name")
assert len(rubric) == 12 and rubric.loc["Effusion", "severity"] == "moderate"
rubric[["definition", "below"]]

# %% [markdown]
# A file of one's own keeps any of the twelve by naming it, and adds the rest.

# %%
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
mine = Path(scratch.name) / "mine.yaml"
mine.write_text("""
findings:
  Effusion:
  Bursitis:
    definition: Moderate or severe prepatellar bursitis.
    terms: {en: prepatellar bursitis, de: bursitis präpatellaris}
    severity: moderate
""")
effusion, bursitis = load_findings(mine)
assert effusion.severity == "moderate"
assert concepts_of(bursitis, "de")["terms"] and not concepts_of(bursitis, "tr")["terms"]
