# %% [markdown]
# # A fast header reader
#
# A study is a few hundred files, and parsing their headers takes longer than resampling their pixels. Yet the files of a stack differ
# in only a few of the tags that we read: their UID, number, position, time and rescaling. So pydicom reads the first file of each kind.
# For the rest we check that all the other wanted tags are the same, byte for byte, and convert just those few.
#
# Whatever is unusual goes to pydicom: a multi-frame file, a missing preamble, a short file.

# %%
#| default_exp knee.io.fast_headers

# %%
#| exporti
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydicom.datadict import tag_for_keyword
from pydicom.uid import ExplicitVRBigEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from cellmri.knee.io.headers import KEYWORDS, Slice, Unreadable, own_fields, read_header

# %% [markdown]
# ## Stepping over elements
#
# An element is a tag, in most files a two-letter type, a length, and that many bytes. Sequences and their items may give no length, and
# then end in a marker. We step into those, counting the depth, and ignore what lies inside.

# %%
#| exporti
_OWN = "SOPInstanceUID InstanceNumber ImagePositionPatient RescaleSlope RescaleIntercept AcquisitionNumber TriggerTime AcquisitionTime"
_OWN_TAGS = {int(tag_for_keyword(keyword) or 0): keyword for keyword in _OWN.split()}
_SYNTAX, _CHARSET, _PIXELS, _ENDS, _NO_LENGTH = 0x00020010, 0x00080005, 0x7FE00010, (0xFFFEE00D, 0xFFFEE0DD), 0xFFFFFFFF
_LAST_MARKER = b"\xfe\xff\xdd\xe0\0\0\0\0"  # Of compressed pixels.
_WANTED = frozenset({*map(int, KEYWORDS), _CHARSET})
_LONG_TYPES = frozenset(kind.encode() for kind in EXPLICIT_VR_LENGTH_32)


def _walk(data: bytes, at: int, syntax: str, last: int) -> tuple[dict[int, bytes], int, int]:
    """The wanted values up to the tag `last`, and the offset and length of its own."""
    order, typed = ">" if syntax == ExplicitVRBigEndian else "<", syntax != ImplicitVRLittleEndian
    start_of, long_length = struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}L").unpack_from
    values: dict[int, bytes] = {}
    depth = 0
    while True:
        group, element, kind, length = start_of(data, at)
        tag, at = group << 16 | element, at + 8
        if not typed or group == 0xFFFE:
            [length] = long_length(data, at - 4)
        elif kind in _LONG_TYPES:
            [length], at = long_length(data, at), at + 4
        if tag >= last and not depth:
            return values, at, length
        if tag in _WANTED and not depth:
            values[tag] = data[at : at + length]
        if length == _NO_LENGTH:
            depth += 1
        else:
            at, depth = at + length, depth - (tag in _ENDS)


class _Scanned(NamedTuple):
    kind: tuple[object, ...]  # all that must be equal in files of one kind
    own: dict[str, Any]
    offset: int


def _parse(stream: BinaryIO, amount: int) -> _Scanned | None:
    data = stream.read(amount)
    _, at, length = _walk(data, 132, "", last=_SYNTAX)
    syntax, start = data[at : at + length].rstrip(b"\0 ").decode(), 144 + int.from_bytes(data[140:144], "little")
    values, offset, length = _walk(data, start, syntax, last=_PIXELS)
    size = stream.seek(-len(_LAST_MARKER), os.SEEK_END) + len(_LAST_MARKER)
    whole = stream.read() == _LAST_MARKER if length == _NO_LENGTH else offset + length <= size
    if not whole:
        return None
    texts = {name: values.pop(tag).rstrip(b"\0 ").decode("ascii") for tag, name in _OWN_TAGS.items() if tag in values}
    tags = {name: text.split("\\") if "\\" in text else text for name, text in texts.items() if text}
    own = own_fields(tags)
    return _Scanned((data[128:132], syntax, length, len(own["origin_mm"]), *values.items()), own, offset)


def _scan_header(file: Path) -> _Scanned | None:
    for amount in (2**14, 2**18):  # Some vendors' private tags run to a hundred kilobytes.
        try:
            with file.open("rb", buffering=0) as stream:
                return _parse(stream, amount)
        except struct.error:
            continue
        except (OSError, ValueError, TypeError):
            break
    return None


# %% [markdown]
# ## Checked against pydicom
#
# A file becomes the model for its kind only if the scan would have given exactly what pydicom gave.


# %%
#| exporti
def _like(model: Slice, file: Path, scanned: _Scanned) -> Slice:
    return model._replace(file=file, encoding=model.encoding._replace(offset=scanned.offset), **scanned.own)


def read_headers(files: Iterable[Path]) -> list[list[Slice] | Unreadable]:
    """For each file, what `read_header` returns or raises."""
    models: dict[tuple[object, ...], Slice] = {}

    def read(file: Path) -> list[Slice] | Unreadable:
        if (scanned := _scan_header(file)) and (model := models.get(scanned.kind)):
            return [_like(model, file, scanned)]
        try:
            slices = read_header(file)
        except Unreadable as error:
            return error
        if scanned and len(slices) == 1 and slices[0] == _like(slices[0], file, scanned):
            models[scanned.kind] = slices[0]
        return slices

    return [read(file) for file in files]


# %% [markdown]
# The files of a **real** series are of only a few kinds, and read the same either way.

# %%
from cellmri.knee.phantom import example_knee

files = sorted(example_knee().rglob("*.dcm"))
assert read_headers(files) == [read_header(file) for file in files]
kinds = len({_scan_header(file).kind for file in files})
assert kinds < len(files) / 4
print(f"{len(files)} files of {kinds} kinds")
