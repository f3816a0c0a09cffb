# %% [markdown]
# # Reports for the phantom
#
# The [phantom](15_phantom.ipynb) needs reports with the faults of real ones. Its radiologists write in four languages, open with the referrer's
# question, describe low-grade findings that the rubric does not count, hedge, and leave things out. The sentences are few, so the reader finds them
# easy: the phantom tests what happens *after* reading, and says nothing about how well real reports are read.

# %%
#| default_exp knee.dictation

# %%
#| exporti
from collections.abc import Collection, Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

_KINDS = ["ligament"] * 2 + ["meniscus"] * 2 + ["cartilage"] * 3 + ["fluid", "sign", "fluid", "sign", "sign"]
_SILENCE = (0.4, 0.2, 0.0, 0.0)  # by grade: the chance that a finding is not thought worth a sentence


@cache
def _phrases() -> dict[str, Any]:
    phrases: dict[str, Any] = yaml.safe_load((files("cellmri.knee") / "dictation.yaml").read_bytes())
    return phrases


# %%
#| export
def dictate(grades: Mapping[str, int], language: str, rng: np.random.Generator, missed: Collection[str] = ()) -> str:
    """A report of the twelve findings, in their order, at grades 0 to 3. Nothing is said of the `missed` ones."""
    phrases, said = _phrases()[language], []
    for (finding, grade), kind, name in zip(grades.items(), _KINDS, phrases["names"], strict=True):
        if rng.random() >= _SILENCE[grade] and finding not in missed:
            said.append(rng.choice(phrases[kind][grade].split(" | ")).format(name))
    return "\n".join([rng.choice(phrases["referral"]), phrases["findings"], rng.choice(["\n", " "]).join(said)])


# %% [markdown]
# In every language, what is positive under the rubric is read back as positive, and nothing else is.

# %%
from cellmri.knee.reports.rules import RuleReader

read, rng = RuleReader(), np.random.default_rng(0)
names = [finding.name for finding in read.findings]
for language in ["en", "es", "de", "tr"] * 10:
    grades = dict(zip(names, rng.integers(4, size=12), strict=True))
    report = dictate(grades, language, rng)
    for finding, reading in read(report).items():
        allowed = [("negative", "unmentioned"), ("mild", "uncertain", "unmentioned"), ("positive",), ("positive",)]
        assert reading.state in allowed[grades[finding]], (finding, reading, report)
print(dictate(grades, "en", rng))
