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

from cellmri.knee.nlp.lexicon import Tag
from cellmri.knee.nlp.negation import Phrase, phrases, scopes
from cellmri.knee.nlp.sentences import Sentence


# %%
#| exporti
@dataclass(frozen=True)
class Mention:
    """`what` is said (a lesion, a sign, `normal` or `unseen`) of some `subjects`, or else of some `places`.

    `qualifiers` are the phrases that may grade it, and `affirmed` the concepts that its sentence does not deny.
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


def _said(phrase: Phrase, signs: Collection[str]) -> list[Tag]:
    """Lesions, and subjects that are abnormal in themselves. A grade with neither ("MCL: grade 2") implies an injury."""
    said = phrase.find("lesion", *signs)
    if (grades := _nonzero_grades(phrase)) and phrase.find("subject", "place", "side", "normal"):
        said = [tag for tag in said if tag.concept != "normal"]
        return [tag for tag in said if tag.concept != "abnormality"] or [grades[0]._replace(concept="injury")]
    return said


def _anchored(phrase: Phrase) -> bool:
    return bool(phrase.find("subject", "place"))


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
                if (
                    slack < 9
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
        return not _said(phrase, signs) and not phrase.find("subject", "side")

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
# A sentence is then read phrase by phrase. Each thing said becomes one mention for each of its owners, denied or hedged if a cue's scope covers it. Its
# side comes from its own phrase, or its owner's, or failing both the nearest one before.


# %%
#| exporti
def _heading_length(cut: list[Phrase], signs: Collection[str]) -> int:
    """In "Fracture / contusion: no fracture", the label only announces what is then said in full."""
    colon = next((at for at, phrase in enumerate(cut) if phrase.joint == "colon"), 0)
    label, rest = (
        {tag.concept for phrase in part for tag in phrase.find(*signs)} for part in (cut[:colon], cut[colon:])
    )
    return colon if label & rest and not any(phrase.find("cue", "severity") for phrase in cut[:colon]) else 0


def _sentence_mentions(sentence: Sentence, signs: Collection[str]) -> Iterator[Mention]:
    cut = phrases(sentence)
    cut = cut[_heading_length(cut, signs) :]
    denials, hedges = scopes(cut), scopes(cut, hedges=True)
    affirmed = frozenset(tag.concept for tag in sentence.tags if not any(scope.overlaps(tag) for scope in denials))
    for at, own in enumerate(cut):
        said, source, qualifiers = _verdict(cut, at, signs, denials)
        for tag in said:
            negated = any(scope.overlaps(tag) for scope in denials)
            hedge = next((scope.concept for scope in hedges if scope.overlaps(tag)), "")
            hedge = hedge or ("hedge" if any("?" in phrase.text for phrase in qualifiers) else "")
            lent = source != at and not own.find("subject") and bool(cut[source].find("subject"))
            owners = [cut[source]] if lent else [own] if _anchored(own) else _owners(cut, source, signs) or [own]
            for owner in owners:
                subjects = _subjects(owner, tag, signs)
                near = subjects[0] if subjects else tag
                before = (_sides(phrase, near) for phrase in reversed(cut[:at]))
                sides = _sides(own, near) or _sides(owner, near) or next(filter(None, before), frozenset())
                concepts = frozenset(_twin(subject.concept, own) for subject in subjects)
                places = frozenset(place.concept for place in owner.find("place"))
                yield Mention(tag.concept, concepts, places, sides, negated, hedge, qualifiers, affirmed, sentence)


# %% [markdown]
# Context also runs between sentences. One that names no anatomy goes on about the last subject of its line, or of the label above it. And a
# heading such as "Medial compartment:" lends its side to what follows, until the next heading.


# %%
#| exporti
def mentions(sentences: Sequence[Sentence], signs: Collection[str]) -> list[Mention]:
    """Everything said in a report's statements. `signs` are the subjects that are abnormal in themselves."""
    found: list[Mention] = []
    topic: Mention | None = None
    heading, labelled = frozenset[str](), False
    for sentence in sentences:
        label, *rest = phrases(sentence) or [Phrase("", 0, "", ())]
        is_label = rest[0].joint == "colon" if rest else not sentence.has("lesion", "cue", *signs)
        if is_label and not label.find("meniscus", "cartilage", "marrow", "bone"):
            heading = _sides(label, Tag(0, 0, "", "")) if label.find("place") else frozenset()
        for mention in _sentence_mentions(sentence, signs):
            follows = topic and sentence.line <= topic.sentence.line + labelled
            if topic and follows and not sentence.has("subject", "place"):
                mention = replace(
                    mention, subjects=topic.subjects, places=topic.places, sides=mention.sides or topic.sides
                )
            found.append(replace(mention, sides=mention.sides or heading))
        if anchors := [phrase for phrase in (label, *rest) if phrase.find("subject")]:
            subject, labelled = anchors[-1].find("subject")[0], is_label
            sides = _sides(anchors[-1], subject) or heading
            topic = Mention("", frozenset([subject.concept]), frozenset(), sides, False, "", (), frozenset(), sentence)
        elif topic and labelled and is_label and sentence.line == topic.sentence.line + 1:
            topic = replace(topic, sentence=sentence)  # "Cartilage:" goes on over "Medial: …" and "Lateral: …".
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
