# %% [markdown]
# # Who is torn?
#
# "The ACL and MCL are torn" names two structures and one lesion. "Medial meniscus: degeneration without tear" names one structure and two
# lesions, one of them denied. Before any rubric can be applied, each thing that is said must be tied to what it is said of. The result is a
# list of *mentions*.

# %%
#| default_exp knee.nlp.mentions

# %%
#| exporti
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from cellmri.knee.nlp.layout import Sentence
from cellmri.knee.nlp.lexicon import Tag
from cellmri.knee.nlp.negation import Phrase, asides, phrases, scopes
from cellmri.knee.nlp.structures import has_unknown_words, with_unknown_structures


# %%
#| exporti
@dataclass(frozen=True)
class Mention:
    """`what` is said (a lesion, a sign, `normal` or `unseen`) of some `subjects`, or else of some `places`.

    `qualifiers` are the phrases that may grade it, and `affirmed` the concepts that its sentence does not deny.
    It is `past` if it is history or was repaired. `doubt` says why its parse may be wrong.
    """

    what: str
    subjects: frozenset[str]
    places: frozenset[str]
    sides: frozenset[str]
    negated: bool
    hedge: str
    qualifiers: tuple[Phrase, ...]
    affirmed: frozenset[str]
    sentence: Sentence
    past: bool = False
    doubt: str = ""


# %% [markdown]
# ## Sides
#
# A subject takes the nearest run of side words. "Medial" inside the name of a ligament is no side, and the *medial facet of the patella* is
# patellofemoral. A word for both compartments gives way to a word for one.

# %%
#| exporti
_COVERS = {"both": ("medial", "lateral"), "everywhere": ("medial", "lateral", "patellofemoral")}


def _gap(a: Tag, b: Tag) -> int:
    return max(a.start - b.end, b.start - a.end, 0)


def _listed(phrase: Phrase, first: Tag, second: Tag) -> bool:
    """Whether two words are neighbours in a list."""
    between = phrase.text[first.end - phrase.start : second.start - phrase.start]
    joined = any(first.end <= joint.start < second.start for joint in phrase.find("and", "or"))
    return len(between) <= 10 and (joined or bool(re.search("[/&,]", between)))


def _sides(phrase: Phrase, near: Tag) -> frozenset[str]:
    named = phrase.find("acl", "mcl", "lcl", "other", "soft_tissue")
    runs: list[list[Tag]] = []
    for side in (side for side in phrase.find("side") if not any(name.overlaps(side) for name in named)):
        if runs and _listed(phrase, runs[-1][-1], side):
            runs[-1].append(side)
        else:
            runs.append([side])
    if not phrase.find("meniscus"):
        runs = [run for run in runs if any(side.concept == "patellofemoral" for side in run)] or runs
    runs = [run for run in runs if any(side.concept not in _COVERS for side in run)] or runs
    nearest = min(runs, key=lambda run: min(_gap(side, near) for side in run), default=[])
    return frozenset(name for side in nearest for name in _COVERS.get(side.concept, (side.concept,)))


# %% [markdown]
# ## Filling the gaps
#
# A phrase may lack either half. One with no subject ("…and torn") looks back for it, across a list if need be, and failing that ahead.
# One with nothing said of it ("The ACL, …") takes the verdict that closes its list or the one that opens it, whichever is tied more tightly.

# %%
#| exporti
_SLACK = {"with": 0, "colon": 0, "or": 1, "and": 1, "comma": 2, "beside": 9, "but": 9}


def _nonzero_grades(phrase: Phrase) -> list[Tag]:
    return [] if re.search(r"\b0(?![.,]?\d)", phrase.text) else phrase.find("grade")


def _describes(phrase: Phrase, word: Tag) -> bool:
    return any(tag[:2] == word[:2] for tag in phrase.find("modifier")) and phrase.words(word.end) > 0


def _said(phrase: Phrase, signs: Collection[str]) -> list[Tag]:
    """Lesions, and subjects that are abnormal in themselves. A grade with neither ("MCL: grade 2") implies an injury."""
    said = phrase.find("lesion", *signs)
    if phrase.find(*signs):  # A smooth nodule is still a nodule.
        said = [tag for tag in said if tag.concept != "normal" or not _describes(phrase, tag)]
    if (grades := _nonzero_grades(phrase)) and phrase.find("subject", "place", "side", "normal"):
        said = [tag for tag in said if tag.concept != "normal"]
        return [tag for tag in said if tag.concept != "abnormality"] or [grades[0]._replace(concept="injury")]
    return said


def _anchored(phrase: Phrase, lesion: Tag | None = None) -> bool:
    """A fracture is a subject in itself, but as the lesion of a rib it still needs its rib."""
    own = lesion if lesion and lesion.family == "lesion" and "." in lesion.concept else None
    return any(not (own and own.overlaps(tag)) for tag in phrase.find("subject", "place"))


def _owners(cut: list[Phrase], at: int, signs: Collection[str]) -> list[Phrase]:
    """The phrases that name the subject of one that has none."""
    earlier = [n for n in range(at) if cut[n].find("subject") and cut[n].joint != "beside"]
    if cut[at].find("side") and cut[at].joint != "with":  # "Medial X with oedema, and lateral…" goes on about X.
        earlier = [n for n in earlier if cut[n].joint != "with"] or earlier
    if cut[at].find("link", "hedge", "likely"):  # "Oedema next to X, in keeping with a sprain" is about X after all.
        earlier = earlier or [n for n in range(at) if cut[n].find("subject")]
    later = at + 1 < len(cut) and _anchored(cut[at + 1]) and cut[at + 1].joint in ("and", "or", "comma")
    if later and not cut[at + 1].find("normal") and (not earlier or _SLACK[cut[at + 1].joint] < _SLACK[cut[at].joint]):
        return [cut[at + 1]]
    if not earlier:
        return [phrase for phrase in cut if _anchored(phrase) and phrase.joint != "beside"][:1]
    first = earlier[-1]
    while first and _SLACK[cut[first].joint] in (1, 2) and not any(_said(p, signs) for p in cut[first - 1 : first + 1]):
        first -= 1
    return cut[first : earlier[-1] + 1]


# %% [markdown]
# To borrow a verdict we walk outward in both directions, as far as the first phrase that says something. The loosest joint on the way is the *slack*:
# "and" ties more tightly than a comma, and nothing crosses "but".


# %%
#| exporti
def _donor(cut: list[Phrase], at: int, signs: Collection[str]) -> Phrase | None:
    """The phrase whose verdict also holds for one that only names a structure or a side."""
    options, following = [], cut[at + 1 : at + 2]
    if cut[at].joint == "comma" and any(p.joint == "but" and _said(p, signs) and not _anchored(p) for p in following):
        return None  # In "…, the lateral one, however, is intact", its own verdict is still to come.
    for step in (1, -1):
        n, slack = at + step, 0
        while 0 <= n < len(cut):
            slack = max(slack, _SLACK[cut[max(n, n - step)].joint])
            if said := _said(cut[n], signs):
                anchors = [tag for tag in cut[n].find("subject", "place", "side") if tag.concept not in signs]
                outward = not anchors or (said[-1].end >= anchors[0].end if step == 1 else said[0] <= anchors[-1])
                label = step == 1 and anchors and any(phrase.joint == "colon" for phrase in cut[at + 1 : n + 1])
                foreign = cut[at].find("subject") and all(tag.concept in signs for tag in said)
                loose = (
                    step == 1
                    and cut[n].joint in ("comma", "with")
                    and bool(cut[n].find("subject"))
                    and said[-1].concept != "normal"
                )
                acts = step == -1 and cut[at].kinds()[0] == {"participle"} and cut[n].words(said[-1].end) > 0
                if (
                    slack < 9
                    and not (loose and cut[at].find("subject"))
                    and not acts
                    and not cut[n].find("pointer")
                    and not label
                    and not foreign
                    and (outward or (step == -1 and (slack < 2 or not cut[at].find("subject"))))
                ):
                    options.append((not outward, slack, -step, n))
                break
            n += step
    if cut[at].find("verb") and not cut[at].find("severity", "side"):
        options = [option for option in options if option[2] < 0 and not cut[option[3]].find("subject")]
    return cut[min(options)[3]] if options else None


# %% [markdown]
# Severity belongs to the phrase it stands in, and to neighbours that hold nothing else ("Effusion: small"). A structure with a cue and no
# other content is `unseen`; with some unknown noun ("no ganglion in the ACL") it is merely unremarkable.


# %%
#| exporti
def _qualifiers(cut: list[Phrase], at: int, signs: Collection[str]) -> tuple[Phrase, ...]:
    def bare(phrase: Phrase) -> bool:
        return not _said(phrase, signs) and not phrase.find("subject", "side", "pointer")

    first = last = at
    while last + 1 < len(cut) and bare(cut[last + 1]) and cut[last + 1].joint != "beside":
        last += 1
    while first and bare(cut[first - 1]) and cut[first - 1].words() <= 3 and (first == 1 or cut[first].joint == "and"):
        first -= 1
    return tuple(cut[first : last + 1])


def _only_known_words(phrase: Phrase) -> bool:
    words = re.finditer(r"\w{3,}", phrase.text)
    spans = (Tag(phrase.start + word.start(), phrase.start + word.end(), "", "") for word in words)
    return all(any(tag.overlaps(span) for tag in phrase.tags) for span in spans)


# %% [markdown]
# ## Mentions
#
# Ligaments come in pairs, and the second is often named by its adjective alone: "the posterior cruciate is torn, the anterior is intact".

# %%
#| exporti
_TWINS = {("acl", "posterior"): "pcl", ("pcl", "anterior"): "acl", ("mcl", "lateral"): "lcl", ("lcl", "medial"): "mcl"}


def _twin(subject: str, phrase: Phrase) -> str:
    for word in phrase.find("direction", "side") if not phrase.find("subject", "place") else ():
        verdicts = [tag for tag in phrase.find("lesion", "verb", "cue", "severity") if 0 <= tag.start - word.end <= 1]
        if phrase.joint != "with" and (verdicts or not phrase.words(word.end)):
            return _TWINS.get((subject, word.concept), subject)
    return subject


def _subjects(phrase: Phrase, said: Tag, signs: Collection[str]) -> list[Tag]:
    subjects = phrase.find("subject")
    if said.concept in signs:
        return [said, *(tag for tag in subjects if tag.concept not in signs)]
    if said.concept != "normal" or not phrase.find(*signs):
        subjects = [tag for tag in subjects if tag.concept not in signs] or subjects
    subjects = [tag for tag in subjects if tag.concept != "lookalike"] or subjects
    if said.concept == "tear":  # Bone is not torn, though a fragment of it may come along.
        subjects = [tag for tag in subjects if tag.concept != "bone"] or subjects
    if said.concept == "loss" and phrase.find("cartilage"):  # However close the bone below it is mentioned.
        subjects = phrase.find("cartilage")
    nearest = min((_gap(tag, said) for tag in subjects), default=0)
    chosen = [tag for tag in subjects if _gap(tag, said) == nearest]
    return [tag for tag in subjects if any(_gap(tag, other) <= 1 for other in chosen)]


def _verdict(
    cut: list[Phrase], at: int, signs: Collection[str], denials: Sequence[Tag]
) -> tuple[list[Tag], int, tuple[Phrase, ...]]:
    """What is said of a phrase, the phrase where it is said, and the phrases that grade it."""
    own, said, qualifiers = cut[at], _said(cut[at], signs), _qualifiers(cut, at, signs)
    if said or not own.find("subject", "place", "side"):
        return said, at, qualifiers
    if grades := [grade for phrase in qualifiers for grade in _nonzero_grades(phrase)]:
        return [grades[0]._replace(concept="injury")], at, qualifiers
    if donor := _donor(cut, at, signs):
        source = cut.index(donor)
        return _said(donor, signs), source, qualifiers if own.find("severity") else _qualifiers(cut, source, signs)
    if cues := [cue for subject in own.find("subject")[:1] for cue in denials if cue.overlaps(subject)]:
        unseen = any(cue.concept == "unseen" for cue in cues) and all(map(_only_known_words, qualifiers))
        what = "unseen" if unseen or own.find("fibres") else "abnormality"
        return [Tag(own.start, own.start + len(own.text), what, "lesion")], at, qualifiers
    return [], at, qualifiers


# %% [markdown]
# Four smaller matters come before the whole sentence: a label that only announces, a sign that a denial takes for granted, "the former" and "the latter",
# and the commas whose reading is a guess.


# %%
#| exporti
def _heading_length(cut: list[Phrase], signs: Collection[str]) -> int:
    """In "Fracture / contusion: no fracture", the label only announces what is then said in full."""
    colon = next((at for at, phrase in enumerate(cut) if phrase.joint == "colon"), 0)
    label, rest = (
        {tag.concept for phrase in part for tag in phrase.find(*signs)} for part in (cut[:colon], cut[colon:])
    )
    return colon if label & rest and not any(phrase.find("cue", "severity") for phrase in cut[:colon]) else 0


def _pointed_at(own: Phrase, earlier: list[Phrase]) -> tuple[frozenset[str], frozenset[str]] | None:
    """The subject and side that "the former" or "the latter" stands for."""
    if not (pointer := own.find("pointer")) or own.find("subject"):
        return None
    if not (named := [(tag, phrase) for phrase in earlier for tag in phrase.find("subject")]):
        return None
    which = -2 if pointer[0].concept == "former" else -1
    subject, phrase = named[-1]
    if len(sides := phrase.find("medial", "lateral")) == 2:
        return frozenset([subject.concept]), frozenset([sides[which].concept])
    subject, phrase = named[-2:][0] if which == -2 else named[-1]
    return frozenset([subject.concept]), _sides(phrase, subject)


def _presupposed(phrase: Phrase, said: Tag, signs: Collection[str]) -> bool:
    """In "no displacement of the fracture" the cue denies the displacement, and takes the fracture for granted."""
    for cue, article in product(phrase.find("negation", "without"), phrase.find("definite")):
        if (
            said.concept in signs
            and cue.end < article.start < said.start
            and phrase.words(article.end, said.start) <= 3
        ):
            between = phrase.kinds(cue.end)[: phrase.words(cue.end, article.start)]
            return any(not kinds or kinds == {"participle"} or "lesion" in kinds for kinds in between)
    return False


def _list_doubt(cut: list[Phrase], at: int, negated: bool, denials: Sequence[Tag]) -> str:
    """A comma after a denial may continue its list or start a statement. Only an "or" or a verb settles which."""
    own, clause = cut[at], max(n for n in range(at + 1) if cut[n].joint in ("but", "with", "colon") or not n)
    if own.find("negation", "negation_after", "unseen", "normal", "standing") or "grammar" in own.kinds()[0]:
        return ""
    follows = any(
        scope.concept != "negation_after" and cut[clause].start <= scope.start < own.start for scope in denials
    )
    closed = negated and any(phrase.joint == "or" for phrase in cut[at:])
    return "A denial may or may not reach it." * (follows and not closed)


# %% [markdown]
# A sentence is then read phrase by phrase. Each thing said becomes one mention for each of its owners, denied or hedged if a cue's scope covers it, and
# dropped if it is set aside. Its side comes from its own phrase, or its owner's, or failing both the nearest one before. A sign that explains something
# ("signal in the meniscus, in keeping with a contusion") lies where that thing does.


# %%
#| exporti
def _sentence_mentions(
    sentence: Sentence, cut: list[Phrase], earlier: list[Phrase], signs: Collection[str]
) -> Iterator[Mention]:
    cut = cut[_heading_length(cut, signs) :]
    denials, hedges, aside = scopes(cut), scopes(cut, hedges=True), asides(cut)
    affirmed = frozenset(tag.concept for tag in sentence.tags if not any(scope.overlaps(tag) for scope in denials))
    for at, own in enumerate(cut):
        said, source, qualifiers = _verdict(cut, at, signs, denials)
        pointed = (
            (phrase, _pointed_at(phrase, cut[:n])) for n, phrase in enumerate(cut) if n > at and own.find(*signs)
        )
        qualifiers += tuple(phrase for phrase, at_what in pointed if at_what and own.find(*at_what[0]))
        for tag in (tag for tag in said if not any(scope.overlaps(tag) for scope in aside)):
            negated = any(scope.overlaps(tag) for scope in denials) and not _presupposed(cut[source], tag, signs)
            hedge = next((scope.concept for scope in hedges if scope.overlaps(tag)), "")
            hedge = hedge or ("hedge" if any("?" in phrase.text for phrase in qualifiers) else "")
            lent = source != at and not own.find("subject") and bool(cut[source].find("subject"))
            owners = [cut[source]] if lent else [own] if _anchored(own, tag) else _owners(cut, source, signs) or [own]
            past = any(word.start <= tag.start for word in cut[source].find("history")) and not own.find("recent")
            doubt = _list_doubt(cut, source, negated, denials) or "A word was misspelt." * sentence.misspelt
            if (
                source != at
                and not negated
                and tag.concept != "normal"
                and cut[max(at, source)].joint in ("comma", "with")
            ):
                doubt = doubt or "Its lesion is in another phrase."
            for owner in owners:
                subjects = _subjects(owner, tag, signs)
                near = subjects[0] if subjects else tag
                before = (_sides(phrase, near) for phrase in reversed(cut[:at]))
                sides = _sides(own, near) or _sides(owner, near) or next(filter(None, before), frozenset())
                concepts = frozenset(_twin(subject.concept, own) for subject in subjects)
                places = frozenset(place.concept for place in owner.find("place"))
                if tag.concept in signs and own.find("link") and len(concepts) == 1 and not places:
                    explained = next((p for p in reversed(cut[:at]) if _anchored(p) and p.joint != "beside"), own)
                    concepts |= {subject.concept for subject in explained.find("subject")}
                    places = frozenset(place.concept for place in explained.find("place"))
                concepts, sides = _pointed_at(own, [*earlier, *cut[:at]]) or (concepts, sides)
                yield Mention(
                    tag.concept, concepts, places, sides, negated, hedge, qualifiers, affirmed, sentence, past, doubt
                )


# %% [markdown]
# ## Across sentences
#
# The *topic* is the last structure named, or the label above. A sentence that names no anatomy goes on about it, unless the topic was called normal and
# the new sentence has words that we do not know: those probably name what is meant. A sentence that holds only a grade ("It is small") lends it to what
# was said last. One that holds only a place and a grade ("The lateral compartment is less affected") borrows the lesion. And a heading such as "Medial
# compartment:" lends its side until the next heading.


# %%
#| exporti
@dataclass(frozen=True)
class _Topic:
    subjects: frozenset[str]
    sides: frozenset[str]
    labelled: bool
    normal: bool


def _in_context(mention: Mention, cut: list[Phrase], topic: _Topic | None, last: Mention | None) -> Mention:
    graded = any(phrase.find("severity") for phrase in mention.qualifiers)
    compares = graded or mention.qualifiers[0].find("likewise")
    if mention.what == "abnormality" and compares and mention.sides and not mention.subjects and last:
        like = replace(mention, what=last.what, subjects=last.subjects, doubt="Its lesion is in another sentence.")
        return like if graded else replace(like, qualifiers=last.qualifiers)
    if not topic or any(phrase.find("pointer") for phrase in cut):
        return mention
    if any(map(_anchored, cut)):
        same = mention.subjects == topic.subjects and not any(phrase.find("place") for phrase in cut)
        goes_on = same and not mention.negated and mention.what != "normal" and not topic.normal
        return replace(mention, sides=mention.sides or topic.sides) if goes_on else mention
    strange = any(map(has_unknown_words, cut)) and not mention.sentence.has("anaphor")
    if strange and topic.normal:
        return mention
    sure = (topic.labelled or mention.sentence.has("anaphor") or mention.negated) and not strange
    doubt = mention.doubt or "Its structure is in another sentence." * (not sure)
    return replace(mention, subjects=topic.subjects, sides=mention.sides or topic.sides, doubt=doubt)


def _last_affirmed(said: list[Mention]) -> Mention | None:
    return next((mention for mention in reversed(said) if not mention.negated and mention.what != "normal"), None)


def _only_grades(sentence: Sentence, cut: list[Phrase]) -> bool:
    graded = sentence.has("severity", "grade") or bool(re.search(r"\d ?([cm]m|%)", sentence.folded))
    return graded and not any(map(_anchored, cut)) and not sentence.has("side", "negation", "advice")


# %% [markdown]
# The whole report is then one pass over its statements, which carries the topic, the heading and the last thing said from each to the next.


# %%
#| exporti
def mentions(sentences: Sequence[Sentence], signs: Collection[str]) -> list[Mention]:
    """Everything said in a report's statements. `signs` are the subjects that are abnormal in themselves."""
    found: list[Mention] = []
    topic, heading, earlier, recent = None, frozenset[str](), list[Phrase](), 0
    for sentence in sentences:
        if not (cut := with_unknown_structures(phrases(sentence), sentence.language)):
            continue
        label, *rest = cut
        is_label = rest[0].joint == "colon" if rest else not sentence.has("lesion", "cue", "verb", *signs)
        if is_label and not label.find("meniscus", "cartilage", "marrow", "bone") and _anchored(label):
            heading = _sides(label, Tag(0, 0, "", "")) if label.find("place") else frozenset()
        last = _last_affirmed(found[recent:])
        own = list[Mention]()
        for mention in _sentence_mentions(sentence, cut, earlier, signs):
            mention = _in_context(mention, cut, topic, _last_affirmed(own) or last)
            own.append(replace(mention, sides=mention.sides or heading))
        if last and not own and _only_grades(sentence, cut):
            graded = (*last.qualifiers, *cut)
            found[recent:] = [
                replace(m, qualifiers=graded) if m.qualifiers == last.qualifiers else m for m in found[recent:]
            ]
        else:
            recent = len(found)
        found += own
        if anchors := [phrase for phrase in cut if phrase.find("subject") and phrase.joint != "beside"]:
            anchor = label if is_label and label.find("subject") else anchors[-1]
            subject = next(
                (tag for tag in anchor.find("subject") if tag.concept not in signs), anchor.find("subject")[0]
            )
            subjects = frozenset(tag.concept for tag in anchor.find("subject") if tag.overlaps(subject))
            about = [mention for mention in own if mention.subjects & subjects]
            normal = bool(about) and all(mention.negated != (mention.what == "normal") for mention in about)
            sides = _sides(anchor, subject) or (about[-1].sides if about else heading)
            topic = _Topic(subjects, sides, is_label, normal and not is_label)
        earlier = cut
    return found


# %%
import pandas as pd

from cellmri.knee.nlp.lexicon import load_lexicon
from cellmri.knee.nlp.sentences import statements

report = "The ACL and MCL are torn.\nMedial meniscus: degeneration without tear.\nPossible fracture."
said = {
    (mention.what, *mention.subjects, " ".join(mention.sides), mention.negated, bool(mention.hedge))
    for mention in mentions(statements(report, load_lexicon("en")), signs=["fracture"])
}
assert {("tear", "acl", "", False, False), ("tear", "meniscus", "medial", True, False)} < said and len(said) == 5
pd.DataFrame(sorted(said), columns=["what", "subject", "side", "negated", "hedged"])
