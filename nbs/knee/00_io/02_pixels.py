# %% [markdown]
# # Pixels
#
# Most DICOM files hold plain 16-bit numbers, which need only be read. Archives also compress them, as one of several kinds of JPEG. The decoders
# for those are written in C, and a damaged stream can do two things to them that no `except` catches: end the process, or decode without complaint into
# the wrong picture. This notebook guards against both, so that a bad file costs its own study and nothing else.

# %%
#| default_exp knee.io.pixels

# %%
#| exporti
import atexit
import os
import re
import subprocess
import sys
from contextlib import suppress
from io import BytesIO
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder

from cellmri.knee.io.headers import Slice, Unreadable

# %% [markdown]
# ## A decoder in a process of its own
#
# `imagecodecs` decodes every kind, 12-bit JPEG included. It runs in a small child process that takes one frame and answers with one array. If the child
# dies, that frame is damaged, and the next gets a new child. Each thread borrows a child for itself, so one study's crash never touches another's.

# %%
#| exporti
_CODECS: dict[str, str] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k"),
}
_CHILD = """
import io, sys, imagecodecs, numpy
print(flush=True)
for line in sys.stdin.buffer:
    codec, size = line.decode().split()
    numpy.save(answer := io.BytesIO(), getattr(imagecodecs, codec + "_decode")(sys.stdin.buffer.read(int(size))))
    sys.stdout.buffer.write(b"%d\\n" % answer.tell() + answer.getvalue())
    sys.stdout.buffer.flush()
"""
_idle: "SimpleQueue[Any]" = SimpleQueue()


def _child() -> Any:
    with suppress(Empty):
        while (idle := _idle.get_nowait()).poll() is not None:
            _stop(idle)
        return idle
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    child: Any = subprocess.Popen([sys.executable, "-P", "-c", _CHILD], env=variables, **pipes)
    if not child.stdout.readline():
        _stop(child)
        raise ImportError("imagecodecs")
    return child


def _stop(child: Any) -> None:
    child.kill()
    child.communicate()


@atexit.register
def _stop_idle() -> None:
    while not _idle.empty():
        _stop(_idle.get())


def _decompressed(frame: bytes, codec: str) -> NDArray[Any]:
    child = _child()
    try:
        child.stdin.write(f"{codec} {len(frame)}\n".encode() + frame)
        child.stdin.flush()
        pixels: NDArray[Any] = np.load(BytesIO(child.stdout.read(int(child.stdout.readline()))), allow_pickle=False)
    except BaseException:
        _stop(child)
        raise
    _idle.put(child)
    return pixels


# %% [markdown]
# ## Counting the bits of a lossless JPEG
#
# Lossless JPEG, the commonest compression in archives, has no checksum. After a damaged byte the decoder reads on out of step, and most of the picture can be
# wrong. But the format leaves an encoder no choice. Each pixel is predicted from its neighbours $a$ (left), $b$ (above) and $c$ (between them), and a
# difference of
# $s$ bits costs the Huffman code for $s$, and then those $s$ bits. So the decoded picture says exactly how long the stream must be, and a stream of any other
# length is damaged. Damage that changes no length is seen only if it takes a pixel below zero, and lossy JPEG and JPEG 2000 allow no such count.


# %%
#| exporti
def _segments(frame: bytes) -> tuple[dict[int, bytes], bytes]:
    """A JPEG's segments by marker, with its tables joined, and the coded data that follows them."""
    segments: dict[int, bytes] = {}
    at = 2
    while 0xDA not in segments:
        while frame[at + 1] == 0xFF:
            at += 1
        end = at + 2 + int.from_bytes(frame[at + 2 : at + 4])
        segments[frame[at + 1]], at = segments.get(frame[at + 1], b"") + frame[at + 4 : end], end
    return segments, frame[at:].rpartition(b"\xff\xd9")[0] or frame[at:]


def _costs(tables: bytes, wanted: int) -> NDArray[np.int64]:
    """The bits that a difference of each size takes."""
    costs = np.zeros(256, dtype=np.int64)
    while tables:
        counts, end = list(tables[1:17]), 17 + sum(tables[1:17])
        if tables[0] == wanted:
            costs[list(tables[17:end])] = np.repeat(np.arange(1, 17), counts) + np.array(list(tables[17:end])) % 16
        tables = tables[end:]
    return costs


def _differences(pixels: NDArray[np.int32], predictor: int, precision: int) -> NDArray[np.int16]:
    a, b, c = pixels[1:, :-1], pixels[:-1, 1:], pixels[:-1, :-1]
    predicted = np.empty_like(pixels)
    predicted[0, 0], predicted[0, 1:], predicted[1:, 0] = 1 << precision - 1, pixels[0, :-1], pixels[:-1, 0]
    rules = (a, b, c) if predictor < 4 else (a, b, c, a + b - c, a + (b - c >> 1), b + (a - c >> 1), a + b >> 1)
    predicted[1:, 1:] = rules[predictor - 1]
    return (pixels - predicted).astype(np.int16)


def _accounted_for(frame: bytes, pixels: NDArray[Any]) -> bool:
    """Whether these pixels need all the bytes of a lossless stream, but for padding, and no more."""
    segments, coded = _segments(frame)
    if 0xC3 not in segments:
        return True
    scan, restart = segments[0xDA], int.from_bytes(segments.get(0xDD, b"")) // pixels.shape[1] or len(pixels)
    costs, shift = _costs(segments[0xC4], scan[2] >> 4), scan[5] & 15
    for top, part in zip(range(0, len(pixels), restart), re.split(rb"\xff[\xd0-\xd7]", coded), strict=True):
        rows = pixels[top : top + restart].astype(np.int32) >> shift
        sizes = np.frexp(_differences(rows, scan[3], segments[0xC3][0] - shift))[1]
        (whole, bits), data = divmod(int(costs[sizes].sum()), 8), part.replace(b"\xff\0", b"\xff")
        needed, padding = whole + (bits > 0), (1 << -bits % 8) - 1
        if len(data) < needed or data[needed - 1] & padding not in (0, padding) or data[needed:].strip(b"\0\xff"):
            return False
    return True


# %% [markdown]
# ## One slice
#
# Bits above `BitsStored` may hold an overlay, and are cleared. A compression that has no decoder and a damaged file have opposite remedies, so they get
# different messages.

# %%
#| exporti
_BYTE_ORDER: dict[str, str] = {
    uid.ImplicitVRLittleEndian: "<",
    uid.ExplicitVRLittleEndian: "<",
    uid.ExplicitVRBigEndian: ">",
}


def _without_spare_bits(stored: NDArray[Any], options: dict[str, Any]) -> NDArray[Any]:
    spare = 8 * stored.itemsize - options.get("bits_stored", 64)
    if not 0 < spare < 8 * stored.itemsize:
        return stored
    unsigned = stored.dtype.kind == "u"
    return np.asarray(stored & (1 << options["bits_stored"]) - 1 if unsigned else stored << spare >> spare)


def _compressed_pixels(one: Slice, options: dict[str, Any]) -> NDArray[Any]:
    with one.file.open("rb") as stream:
        stream.seek(one.encoding.offset)
        frame = get_frame(stream, one.frame, number_of_frames=options["number_of_frames"])
    stored = _decompressed(frame, codec := _CODECS[one.encoding.syntax])
    if stored.shape != one.header.shape or (codec == "jpeg8" and not _accounted_for(frame, stored)):
        raise ValueError("The stream does not hold this picture.")
    kind = "i" if options.get("pixel_representation") else "u"
    stored_bits = options.get("bits_stored", 16)
    if codec == "jpeg8" and kind == "u" and stored_bits < 14 and int(stored.max()) >= 2**16 - 2**stored_bits:
        raise ValueError("A wrong difference has taken a pixel below zero.")
    if codec != "jpeg8" and stored.dtype.kind == kind:
        return stored
    return _without_spare_bits(stored.view(f"{kind}{stored.itemsize}"), options)


def _stored_pixels(one: Slice) -> NDArray[Any]:
    syntax, options, (rows, columns) = one.encoding.syntax, dict(one.encoding.options), one.header.shape
    if syntax in _CODECS:
        return _compressed_pixels(one, options)
    with one.file.open("rb", buffering=0) as stream:
        if syntax in _BYTE_ORDER and options.get("bits_allocated") == 16:
            stream.seek(one.encoding.offset + 2 * one.frame * rows * columns)
            kind = _BYTE_ORDER[syntax] + ("i2" if options.get("pixel_representation") else "u2")
            return _without_spare_bits(
                np.frombuffer(stream.read(2 * rows * columns), kind).reshape(rows, columns), options
            )
        stream.seek(one.encoding.offset)
        source = pydicom.dcmread(one.file).PixelData if syntax == uid.DeflatedExplicitVRLittleEndian else stream
        return get_decoder(syntax).as_array(source, index=one.frame, **options)[0]


def decode(one: Slice) -> NDArray[np.float32]:
    """The (row, column) pixels of a slice after rescaling."""
    try:
        pixels = _stored_pixels(one).astype(np.float32)
    except Exception as error:  # a decoder fed arbitrary bytes fails in arbitrary ways
        name = uid.UID(one.encoding.syntax).name
        cause = {
            NotImplementedError: f"no codec exists for its compression ({name}). Export the study uncompressed.",
            ImportError: f"the codec for {name} is not installed. Run: pip install imagecodecs",
        }.get(type(error), f"its pixel data ({name}) is damaged. Copy or export the file again.")
        raise Unreadable(one.file, cause, one.header.study) from error
    if one.slope != 1:
        pixels *= np.float32(one.slope)
    if one.intercept:
        pixels += np.float32(one.intercept)
    return pixels


# %% [markdown]
# Here is a slice of a **real** knee (a simulated one, if that is absent) as lossless JPEG, and the same stream with eight bytes lost. The decoder
# accepts both. The count does not.

# %%
import imagecodecs

from cellmri.base.figures import figure
from cellmri.knee.io.headers import read_header
from cellmri.knee.phantom import example_knee

[one] = read_header(sorted(example_knee().rglob("*.dcm"))[8])
sound = bytes(imagecodecs.jpeg8_encode(decode(one).clip(0).astype(np.uint16), lossless=True, bitspersample=16))
streams = {"sound": sound, "eight bytes lost": sound[: len(sound) // 3] + sound[len(sound) // 3 + 8 :]}
images = {name: _decompressed(stream, "jpeg8") for name, stream in streams.items()}
accepted = {name: _accounted_for(streams[name], image) for name, image in images.items()}
assert list(accepted.values()) == [True, False]

with figure(1, 2, (7, 3.7)) as (drawn, panels):
    for panel, (name, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image.view(np.int16), cmap="gray", vmin=0, vmax=images["sound"].max())
        panel.set(title=f"{name}: {'accepted' if accepted[name] else 'refused'}")
        panel.axis("off")
drawn
