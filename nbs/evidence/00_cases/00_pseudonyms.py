# %% [markdown]
# # Pseudonyms
#
# Folds and grades must know which studies are one patient's, also between runs. They need not know who that is. A plain hash of the record
# number hides nothing, because anyone can hash all ten million numbers of seven digits in seconds. So what we store is an HMAC, under a secret
# key that lies in no run, cache or export: the file `CELLMRI_KEY`, or else `cellmri/key` in the user's configuration folder.

# %%
#| default_exp evidence.cases.pseudonyms

# %%
#| exporti
import hashlib
import hmac
import json
import re
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from cryptography.fernet import Fernet, InvalidToken
from filelock import FileLock
from platformdirs import user_config_path

from cellmri.base.errors import InputError
from cellmri.base.workers import variables

# %% [markdown]
# ## The key
#
# It is made on first use, and only its owner may read it. Colleagues who build on each other's runs share one. Losing it loses no result:
# runs open, resume and predict as before, and only a grade that must match their patients with new ones says that it cannot tell.


# %%
#| exporti
def key_file() -> Path:
    return Path(variables().get("CELLMRI_KEY") or user_config_path("cellmri", appauthor=False) / "key").absolute()


@cache
def _read_key(file: Path) -> bytes:
    try:
        if not file.exists():
            with FileLock(f"{file}.lock"):  # Folds start together, and must all end up with the same key.
                if not file.exists():
                    (draft := file.with_name(f"{file.name}.new")).touch(mode=0o600)
                    draft.write_text(secrets.token_hex(32))
                    draft.replace(file)
        key = file.read_bytes().strip()
    except OSError as error:
        raise InputError(
            f"The key {file} cannot be used ({error.strerror}). Set CELLMRI_KEY to another file."
        ) from None
    if len(key) < 32:
        raise InputError(f"{file} is too short to be a key. Restore it, or delete it to have a new one made.")
    return key


# %% [markdown]
# ## Tokens
#
# A token has two parts, `KEY.NAME`. The first says which key made it, so that two tokens are known either to be comparable or not. The second
# is the HMAC of the name's plain digest. Runs of format 1 stored that digest, which is why their patients can still be recognised.

# %%
#| exporti
_KEYED = re.compile(r"(?:\d+\.)?([0-9a-f]{8}\.[0-9a-f]{16})$")


def is_keyed(name: str) -> bool:
    return _KEYED.search(name) is not None


def key_of(token: str) -> str:
    return token[-25:-17]


def _token(name: str, key: bytes) -> str:
    if not re.fullmatch("[0-9a-f]{16}", name):
        name = hashlib.sha256(normalize("NFC", name).encode()).hexdigest()[:16]
    return f"{hmac.digest(key, b'key', 'sha256').hex()[:8]}.{hmac.digest(key, name.encode(), 'sha256').hex()[:16]}"


def tokens(names: Iterable[str]) -> list[str]:
    """What each name is matched by, whether it is an id, its plain digest or a pseudonym. An empty name stays empty."""
    key = cache(lambda: _read_key(key_file()))
    return [_KEYED.sub(r"\1", name) if is_keyed(name) else name and _token(name, key()) for name in names]


# %%
import os
from tempfile import TemporaryDirectory

scratch = TemporaryDirectory()
os.environ["CELLMRI_KEY"] = f"{scratch.name}/key"
plain_digest = hashlib.sha256(b"4711042").hexdigest()[:16]
assert tokens(["4711042"]) == tokens([plain_digest]) != tokens(["4711043"])

# %% [markdown]
# ## The same results under any key
#
# Folds are dealt, and bootstrap samples drawn, from the sorted list of patients. If the key decided that order, no two machines would get the same
# score. So a pseudonym is a token with the name's rank in front. `without_key` leaves only the ranks, for hashes that must not depend on the key.


# %%
#| exporti
def pseudonyms(names: Iterable[str]) -> list[str]:
    """`RANK.KEY.NAME` for each name. They sort as the names do. Names that are all keyed already stay as they are."""
    distinct = sorted(set(names := list(names)) - {""})
    if all(map(is_keyed, distinct)):
        return names
    digits = len(str(len(distinct)))
    hidden = [f"{rank:0{digits}}.{token}" for rank, token in enumerate(tokens(distinct))]
    return list(map(dict(zip(["", *distinct], ["", *hidden], strict=True)).__getitem__, names))


def without_key(text: str) -> str:
    return re.sub(r"\.[0-9a-f]{8}\.[0-9a-f]{16}\b", "", text)


def spelt_as(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """The names, each replaced by the one among `known` that stands for the same patient, if there is one."""
    names, known = list(names), list(known)
    spelling = dict(zip(tokens(known), known, strict=True))
    return [spelling.get(token, name) for token, name in zip(tokens(names), names, strict=True)]


# %%
import pandas as pd

record_numbers = ["4711042", "0815007", "4711042", ""]
here = pseudonyms(record_numbers)
assert spelt_as(["0815007", "9999999"], here) == [here[1], "9999999"]

os.environ["CELLMRI_KEY"] = f"{scratch.name}/another key"
there = pseudonyms(record_numbers)
assert here != there and list(map(without_key, here)) == list(map(without_key, there))
pd.DataFrame({"record number": record_numbers, "on this machine": here, "on another": there})

# %% [markdown]
# ## What must be read back
#
# The cache of views spares a second run every header, so it has to give back the digests of patients, accession numbers and folder names. It keeps them
# encrypted. Under another key an entry is simply not found.


# %%
#| exporti
def _cipher() -> Fernet:
    return Fernet(urlsafe_b64encode(hmac.digest(_read_key(key_file()), b"encryption", "sha256")))


def lock(value: object) -> str:
    """Anything that JSON can hold, encrypted."""
    return _cipher().encrypt(json.dumps(value).encode()).decode()


def unlock(text: str) -> Any:
    try:
        return json.loads(_cipher().decrypt(text))
    except InvalidToken:
        raise InputError(f"This record is damaged, or was not made with the key {key_file()}.") from None


# %%
locked = lock({"patient": plain_digest})
assert plain_digest not in locked and unlock(locked) == {"patient": plain_digest}
