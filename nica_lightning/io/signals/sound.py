"""Sound files, through soundfile."""

import io
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nica_lightning._support.errors import require, warn
from nica_lightning.io.signals.channels import extra
from nica_lightning.io.signals.stream import PIECE_VALUES, Stream, check_length
from nica_lightning.observations import unnamed_columns

_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
_FLOATS = ("FLOAT", "DOUBLE")
_BIG_ENDIAN = ("AIFF", "AU", "CAF")
"""Unless the file says otherwise. Its suffix need not tell what it is."""
_NOTES = re.compile(r"^ *(cue |smpl|bext|iXML|MARK) : ", re.MULTILINE)
"""In libsndfile's log: the chunks for markers, loops and a field recorder's notes."""
_CLAIM = re.compile(r"^ *(?:data|SSND|riff|Data Size) +: (\d+) \(should be (\d+)\)", re.MULTILINE)
"""In that log: a length in a WAV or CAF, an AIFF, a W64 or an AU file, and the true one."""
_NIST_HEADER = 1024
_STREAMED = 0x7FFFF000
"""What a program writes as the length of a WAV's samples when it cannot know it yet."""
_UNKNOWN_LENGTH = 2**63 - 1
"""What libsndfile gives for a FLAC file that was written in that way."""
_MP3_ESTIMATE = 0.95
"""An MP3 file's length may be only an estimate, so a whole one can have this share of it."""
_MOST_WAV_BYTES = 2**32 - 2**20
"""A WAV file counts its bytes in 32 bits, with its header. A longer one is written as RF64."""
_FLAC_CHANNELS = 8
_FLAC_OF_THE_SAMPLES = (0, 3)
"""The kinds of a FLAC file's leading blocks that describe its samples: stream info, seek table."""
_FLAC_LAST = 0x80
_FAINTEST = 2.0**-12
"""A fainter peak, as of an EEG in volts, would use under half of FLAC's 24 bits."""


def read_sound(path: Path) -> Stream:
    soundfile = extra("soundfile")
    with soundfile.SoundFile(path) as file:
        _require_whole(path, file)
        names = unnamed_columns(file.channels)
        rate = float(file.samplerate)
        length = file.frames
        in_pieces = file.subtype in (*_BITS, *_FLOATS) and length != _UNKNOWN_LENGTH
        particulars = ["its tags"] if file.copy_metadata() else []
        particulars += ["its markers and notes"] if _NOTES.search(file.extra_info) else []
        if file.format == "FLAC":
            with path.open("rb") as source:
                in_pieces &= not _id3_tag(source)  # libsndfile cannot seek behind one.

    def read(span: slice) -> np.ndarray:
        return soundfile.read(path, start=span.start, stop=span.stop, always_2d=True)[0]

    if not in_pieces:
        return replace(Stream.of(path.name, names, _decoded(path), rate), particulars=particulars)
    found = Stream(path.name, names, length, rate, read, particulars=particulars)
    if not len(read(slice(length - 1, length))):
        raise EOFError("it ends before its last sample")
    return found


def _require_whole(path: Path, file: Any) -> None:
    """libsndfile reads what there is of a cut-off file, and at most logs the header's claim."""
    claim = _CLAIM.search(file.extra_info)
    if claim and int(claim[2]) < int(claim[1]) < _STREAMED:
        raise EOFError(f"it has {claim[2]} of the {claim[1]} bytes that its header promises")
    is_short = (
        "not match value from 'ds64'" in file.extra_info or "truncated file" in file.extra_info
    )
    if file.format == "NIST":
        with path.open("rb") as source:
            count = re.search(rb"sample_count -i (\d+)", source.read(_NIST_HEADER))
        is_short = count is not None and file.frames < int(count[1])
    if is_short:
        raise EOFError("it has fewer samples than its header promises")


def rewrite_sound(stream: Stream, path: Path) -> None:
    """A copy of the input in its own kind of sample, with its tags, markers and pictures."""
    assert stream.path is not None
    with stream.path.open("rb") as source, extra("soundfile").SoundFile(source) as file:
        container = file.format
        subtype = file.subtype
        tags = file.copy_metadata()
        usual = "BIG" if container in _BIG_ENDIAN else "LITTLE"
        endian = usual if file.endian == "FILE" else file.endian
        samples_at = source.tell()  # libsndfile has read the header, and is ready for the samples.
    if container == "FLAC":
        draft = path.with_suffix(".draft")
        _write(_within_full_scale(stream, _BITS[subtype]), draft, "FLAC", subtype)
        _join_flac(stream.path, draft, path)
        draft.unlink()
    elif subtype in _FLOATS or (subtype in _BITS and _peak(stream, _BITS[subtype]) <= 1):
        shutil.copyfile(stream.path, path)
        with path.open("r+b") as copy:
            copy.seek(samples_at)
            for values in _samples(stream, subtype):
                bare = io.BytesIO()
                extra("soundfile").write(bare, values, _rate(stream), subtype, endian, "RAW")
                copy.write(bare.getbuffer())
    else:
        warn(
            f"{stream.name}'s samples ({subtype}) cannot hold the new values, so floats are "
            "written. Of all else in the file, only its tags are kept."
        )
        if not extra("soundfile").check_format(container, "FLOAT"):  # An MP3 named .wav, say.
            container = "WAV"
        _write(stream, path, container, "DOUBLE" if subtype == "PCM_32" else "FLOAT", tags)


def write_sound(stream: Stream, path: Path) -> None:
    """A WAV or AIFF file gets 32-bit floats, and a FLAC file 24-bit integers."""
    channels = len(stream.names)
    peak = max(-stream.extent.low.min(), stream.extent.high.max())
    if path.suffix != ".flac":
        if peak > 1:
            warn(f"The sound peaks at {peak:.4g}. The file holds that, but a player clips it at 1.")
        is_short = stream.length * channels * np.float32().itemsize <= _MOST_WAV_BYTES
        require(is_short or path.suffix == ".wav", "AIFF holds up to 4 GB. Write .wav.")
        wav = "WAV" if is_short else "RF64"
        _write(stream, path, wav if path.suffix == ".wav" else "AIFF", "FLOAT")
        return
    require(
        channels <= _FLAC_CHANNELS,
        f"FLAC holds {_FLAC_CHANNELS} channels, not {channels}. Write .wav.",
    )
    if peak and not _FAINTEST <= peak <= 1:
        warn(f"FLAC runs from -1 to 1, so the channels were divided by their peak, {peak:.4g}.")
        stream = _divided(stream, stream.names, peak)
    _write(stream, path, "FLAC", "PCM_24")


def _decoded(path: Path) -> np.ndarray:
    """All samples, from first to last, of a file in which no exact place can be sought."""

    class Forward(extra("soundfile").SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            return False  # Or soundfile would seek after each read.

    with Forward(path) as file:
        if file.frames != _UNKNOWN_LENGTH:
            check_length(path.name, file.frames, file.channels)
        parts = [np.zeros((0, file.channels))]
        while len(part := file.read(PIECE_VALUES // file.channels, always_2d=True)):
            parts.append(part)
            check_length(path.name, sum(map(len, parts)), file.channels)
        values = np.concatenate(parts)
        is_short = file.format == "MP3" and len(values) < _MP3_ESTIMATE * file.frames
        if is_short or "lacks an end-of-stream bit" in file.extra_info:
            warn(f"{path.name} seems to be cut off. The {len(values):,} samples in it are read.")
    return values


def _rate(stream: Stream) -> int:
    rate = stream.rate or 0
    require(rate == round(rate), f"A sound file's rate is a whole number, not {rate} Hz.")
    return round(rate)


def _peak(stream: Stream, bits: int) -> float:
    """The largest value as a share of the largest that so many `bits` hold on its side of zero."""
    half = 2 ** (bits - 1)
    low, high = np.rint(np.array([stream.extent.low.min(), stream.extent.high.max()]) * half)
    return max(-low / half, high / (half - 1))


def _within_full_scale(stream: Stream, bits: int) -> Stream:
    if (peak := _peak(stream, bits)) <= 1:
        return stream
    warn(f"FLAC runs from -1 to 1, so the fitted channels were divided by their peak, {peak:.4g}.")
    return _divided(stream, [stream.names[j] for j in stream.changed], peak)


def _divided(stream: Stream, names: list[str], peak: float) -> Stream:
    divisors = np.where(np.isin(stream.names, names), peak, 1)
    return replace(stream, read=lambda span: stream.read(span) / divisors)


def _samples(stream: Stream, subtype: str) -> Iterator[np.ndarray]:
    """Each piece. Integers are rounded here, since libsndfile would round them down."""
    for span in stream.pieces():
        values = stream.read(span)
        if subtype in _BITS:
            half = 2 ** (_BITS[subtype] - 1)
            steps = np.rint(values * half).clip(-half, half - 1)
            values = (steps * (2**31 // half)).astype(np.int32)
        yield np.ascontiguousarray(values)


class _Watched(io.FileIO):
    """Keeps the error of a failed write, which libsndfile ignores while it closes a file."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            done = 0
            while done < len(data):
                done += super().write(data[done:])
        except OSError as error:
            self.failure = error
        return len(data)


def _write(
    stream: Stream, path: Path, container: str, subtype: str, tags: dict[str, str] | None = None
) -> None:
    shape = _rate(stream), len(stream.names), subtype
    with _Watched(path, "w+") as target:
        with extra("soundfile").SoundFile(target, "w", *shape, format=container) as file:
            for name, text in (tags or {}).items():
                setattr(file, name, text)
            for values in _samples(stream, subtype):
                file.write(values)
                if target.failure:
                    break
        if target.failure:
            raise target.failure


def _join_flac(tagged: Path, sounding: Path, path: Path) -> None:
    """Write the samples of `sounding` under the tags of `tagged`. libsndfile knows only ten."""
    with tagged.open("rb") as old, sounding.open("rb") as new, path.open("wb") as file:
        file.write(_id3_tag(old))
        kept = [block for block in _flac_blocks(old) if block[0] not in _FLAC_OF_THE_SAMPLES]
        blocks = [_flac_blocks(new)[0], *kept]
        blocks[-1][0] |= _FLAC_LAST
        file.write(b"fLaC" + b"".join(blocks))
        shutil.copyfileobj(new, file)


def _id3_tag(file: BinaryIO) -> bytes:
    """Read the one that some programs put first. Its length is in four bytes of seven bits."""
    head = file.read(10)
    file.seek(0)
    length = sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return file.read(len(head) + length) if head.startswith(b"ID3") else b""


def _flac_blocks(file: BinaryIO) -> list[bytearray]:
    """The blocks before the samples. Each starts with its kind, and three bytes of its length."""
    file.read(len(b"fLaC"))
    blocks = []
    is_last = False
    while not is_last:
        block = bytearray(file.read(4))
        is_last = bool(block[0] & _FLAC_LAST)
        block[0] &= ~_FLAC_LAST
        blocks.append(block + file.read(int.from_bytes(block[1:], "big")))
    return blocks
