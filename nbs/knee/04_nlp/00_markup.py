# %% [markdown]
# # What the export did to the text
#
# A report reaches a table through a reporting system, a message format and a spreadsheet, and each leaves marks. Read as they stand, `No&nbsp;fracture` denies
# nothing, and `effusion.,Tear` is one sentence. So the first step takes the marks off. It needs no language.

# %%
#| default_exp knee.nlp.markup

# %%
#| exporti
import html
import re

# %% [markdown]
# ## Markup
#
# Tags are known by name, because a report has angle brackets of its own, as in "<50% of the thickness, >1 cm". The cells of a table's row become a label and
# its answer, and so do the two ends of a row of dots. Some exports write each line break as a comma, which shows as `.,` or `:,`.

# %%
#| exporti
_BLOCKS = "p|div|br|tr|ul|ol|li|h[1-6]|table|tbody|thead|hr|section|body|html|pre|dl|dt|blockquote"
_INLINE = "b|i|u|em|strong|span|font|a|sub|sup|small|big|td|th|dd|o:p|img|meta|!doctype"
_ATTRIBUTES = r"(?:\s+(?:html|[\w:-]+\s*=[^<>]{0,500}))?\s*/?>"
_MARKS = {
    r"<(style|script|head)\b[^<>]*>[^\0]{0,20000}?</\1>|<!--[^\0]{0,20000}?-->": "",
    r"\r\n?|_x000D_\n?|\\\.br\\|\\X0[AD]\\|(?:\\r)?\\n|[\v\f\x85\u2028\u2029]": "\n",  # Windows, Excel, HL7 and JSON
    r":?(?:</\w+>)?\s*</(?:td|th|dt)>\s*(?=<(?:td|dd)\b)": ": ",
    rf"<li{_ATTRIBUTES}": "\n- ",
    rf"</?(?:{_BLOCKS}){_ATTRIBUTES}": "\n",
    rf"</?(?:{_INLINE}){_ATTRIBUTES}": "",
}
_SPACING = {
    "â€[™˜]": "'",  # Punctuation in the wrong code page loses no word.
    "â€[“”]": "-",
    "â€¢": "•",
    "â€[œ\x9d]|Â(?=[\xa0-\xbf])|[\u200b-\u200f\ufeff\xad]|\\*\\*|(?m:^#+ )": "",
    r"(?<=[.:])(?:,(?! )|(?<=\w{5}.),| ,)[ ,]*": "\n",
    r"(?<=\w) ?\.{4,} ?(?=[\w+-])": ": ",
    r"[^\S\n]+": " ",
}


def plain_text(report: str) -> str:
    """A report's words and line breaks, without HTML or the escapes of its export."""
    if "&lt;/" in report or "&lt;br" in report or "&amp;nbsp" in report:  # It was escaped twice.
        report = html.unescape(report)
    for mark, plain in _MARKS.items():
        report = re.sub(mark, plain, report, flags=re.IGNORECASE)
    report = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), report)
    for mark, plain in _SPACING.items():
        report = re.sub(mark, plain, report)
    return re.sub(r"(?m)^- ?\n+", "- ", re.sub(" ?\n ?", "\n", report)).strip()


# %%
assert plain_text("FINDINGS:,No&nbsp;tear.,Loss <50%, >1 cm.") == "FINDINGS:\nNo tear.\nLoss <50%, >1 cm."
print(plain_text("<table><tr><td>Fracture</td><td><b>No</b></td></tr></table><ul><li>Baker&#39;s cyst</li></ul>"))

# %% [markdown]
# ## The wrong code page
#
# Text that was decoded with the wrong code page keeps its Latin nouns and loses its accented words. In Turkish those are the verbs, which carry the
# negation, so half a reading is worse than none. The damage has three forms: UTF-8 bytes shown as pairs of Western letters, letters that no supported language
# has (`ý` for `ı`), and letters replaced by `?` or `�`.

# %%
#| exporti
_SECOND_BYTE = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MANGLED = rf"[ÃÄÅÎÏÐÑ](?<!Ä(?=[“”’–]))(?<!Ñ(?=[“”’])){_SECOND_BYTE}|√[§∂º©®≥±°≠ü]|\w\ufffd(?!s\b)|\ufffd[^\W\d]{{2}}|[ýþðÝÞţ]|(?<!\S)\?{{4}}|\?{{3}} \?{{2}}"
_MANGLED_IN = {"hr": r"|[èæÈÆ]"}
_LOST_LETTER = r"|[^\W\d]\?+[a-z]|[A-Z]\?+[A-Z]|(?<!\S)\?[a-z]{3,}[^?]{0,80}\s\?[a-z]"


def is_mangled(report: str, language: str) -> bool:
    """Whether letters were lost or changed by a wrong code page. English has none to lose to a question mark."""
    return bool(re.search(_MANGLED + _MANGLED_IN.get(language, "") + _LOST_LETTER * (language != "en"), report))


# %%
turkish = "Menisküste yırtık izlenmemiştir."
mangled = [
    turkish.encode().decode("cp1252"),
    turkish.encode("cp1254").decode("cp1252"),
    turkish.encode("cp1252", "replace").decode("cp1252"),
    turkish.encode("cp1254").decode(errors="replace"),
]
assert all(is_mangled(text, "tr") for text in mangled) and not is_mangled(turkish, "tr")
mangled
