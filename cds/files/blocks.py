"""Step 1: files and streams, cut into blocks of raw bytes.

The same input always gives the same blocks in the same order, however its bytes arrive. So a
block's place in that order identifies it, and a job resumes by skipping the places it has done.
Nothing here raises for a bad file: it becomes a block of the kind "refused".
"""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

MIB = 2**20
BLOCK_BYTES = MIB
MAX_DOCUMENT_BYTES = 128 * MIB  # a line too, since a Bundle is often saved as one
MAX_FILE_BYTES = 256 * 1024 * MIB  # once decompressed
MAX_EXPANSION = 250  # gzip shrinks FHIR up to about 50 times

_CHUNK_BYTES = 256 * 1024
_TOO_BIG = f"it is over {MAX_FILE_BYTES // (1024 * MIB)} GiB; split it"
_GZIP = b"\x1f\x8b"
_DATA_NAME = re.compile(r"\.(json|ndjson|jsonl|gz|xml|zip|zst|bz2|xz|tar|tgz|7z)\Z", re.I)
_NOT_JSON = {
    b"<": "it is XML or HTML; only FHIR JSON is read",
    b"PK": "it is a zip archive; unpack it first",
    codecs.BOM_UTF16_LE: "it is UTF-16; save it as UTF-8",
    codecs.BOM_UTF16_BE: "it is UTF-16; save it as UTF-8",
}


class Block(Struct, frozen=True, array_like=True):
    """Whole lines of NDJSON, one JSON document, or a note of what was refused. It packs as MessagePack."""

    file: str
    line: int  # of its first byte, from 1; 0 where a whole file is refused
    kind: Literal["lines", "document", "refused"]
    data: bytes
    cause: str = ""  # why it was refused
    offset: int | None = None  # of whole lines, in the uncompressed bytes


class _Refusal(Exception):
    """The rest of a file cannot be read."""


class _Typed(Struct):
    resourceType: str = ""


def find_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files named and the data files anywhere in the folders named, each once, in a fixed order.

    A path that cannot be opened is kept, so that `file_blocks` reports it.
    """
    seen: set[str] = set()
    return [file for path in paths for file in _walk(Path(path), seen, named=True)]


def _walk(path: Path, seen: set[str], named: bool) -> Iterator[Path]:
    if (real := os.path.realpath(path)) in seen:  # also ends a loop of links
        return
    try:
        children = sorted(path.iterdir()) if path.is_dir() else None
        wanted = children is not None or named or _holds_data(path)
    except OSError:
        children, wanted = None, True
    if not wanted:
        return
    seen.add(real)
    if children is None:
        yield path
    for child in children or ():
        if not child.name.startswith("."):
            yield from _walk(child, seen, named=False)


def _holds_data(path: Path) -> bool:
    """By its name, else by its first bytes: a Bulk download often has no suffix, and a licence is no JSON."""
    if path.exists() and not path.is_file():
        return False
    if _DATA_NAME.search(path.name):
        return True
    with path.open("rb") as file:
        head = file.read(64)
    if not head:  # a failed download, unless it is a marker such as _SUCCESS
        return not (path.suffix or path.name.startswith("_"))
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", _GZIP))


def expected_bytes(files: Iterable[Path]) -> int:
    """A rough size of these files once decompressed, for choosing a number of partitions."""
    total = 0
    for path in files:
        try:
            if not path.is_file():
                total += 1024 * MIB * path.is_fifo()  # a pipe can be read only once
                continue
            with path.open("rb") as file:
                total += path.stat().st_size * (20 if file.read(2) == _GZIP else 1)
        except OSError:
            continue
    return total


def file_blocks(files: Iterable[Path]) -> Iterator[Block]:
    """The blocks of the files from `find_files`. What a file holds, gzip or not, is told from its bytes."""
    for path in files:
        yield from stream_blocks(file_name(path), _chunks(path))


def is_plain(path: Path) -> bool:
    """Whether a block's offset is its place in this file."""
    with path.open("rb") as file:
        return file.read(2) != _GZIP


def file_name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")  # a name that is not UTF-8 could not be packed


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            if size > MAX_FILE_BYTES:
                raise _Refusal(_TOO_BIG)
            if not file.peek(2).startswith(_GZIP):
                yield from iter(lambda: file.read(BLOCK_BYTES), b"")
                return
            with gzip.GzipFile(fileobj=file) as unpacked:
                expanded = 0
                while chunk := unpacked.read1(_CHUNK_BYTES):
                    expanded += len(chunk)
                    if size and expanded > 16 * MIB + MAX_EXPANSION * file.tell():
                        raise _Refusal(f"it expands over {MAX_EXPANSION} times; if it is sound, unpack it")
                    yield chunk
    except EOFError:
        raise _Refusal("the gzip data is cut short") from None
    except (gzip.BadGzipFile, zlib.error):
        raise _Refusal("the gzip data is damaged") from None
    except OSError as error:
        raise _Refusal((error.strerror or "it cannot be opened").lower()) from None


def stream_blocks(name: str, chunks: Iterable[bytes]) -> Iterator[Block]:
    """The blocks of one file's uncompressed bytes, such as `response.iter_bytes()` of a Bulk download.

    An exception from `chunks` passes through, and the blocks yielded before it stand.
    """
    stream = _Buffer(chunks)
    stream.fill(BLOCK_BYTES)
    if stream.data.startswith(codecs.BOM_UTF8):
        del stream.data[: len(codecs.BOM_UTF8)]
        stream.fill(BLOCK_BYTES)
    head = bytes(stream.data[:BLOCK_BYTES]).lstrip()
    if not (stream.data or stream.failure):
        yield Block(name, 1, "lines", b"")
    elif is_ndjson(head):
        yield from _line_blocks(name, stream)
    elif not head.startswith((b"{", b"[")):
        cause = next((why for start, why in _NOT_JSON.items() if head.startswith(start)), "it is not JSON")
        yield Block(name, 0, "refused", b"", cause)
    elif stream.fill(MAX_DOCUMENT_BYTES + 1):
        yield Block(name, 0, "refused", b"", _too_long("document"))
    else:
        yield Block(name, 1, "document", stream.take(len(stream.data)))
    if stream.failure:
        yield Block(name, 0, "refused", b"", stream.failure)


def _too_long(what: str) -> str:
    return f"the {what} is over {MAX_DOCUMENT_BYTES // MIB} MiB; save it as NDJSON, one resource a line"


def is_ndjson(head: bytes) -> bool:
    """Whether each line stands alone. The first lines may be bad ones."""
    first, _, rest = head.partition(b"\n")
    if not first or (not rest.strip() and first.startswith((b"{", b"["))):
        return True
    if _resource_type(first) is not None:
        return True
    # In an array or a Bundle with one resource a line, a bracket or a comma stands before the next.
    lines = [line for line in head.split(b"\n", 50) if line.strip()]
    return any(
        line.startswith(b"{") and _resource_type(line) and not after.lstrip().startswith((b"]", b"}", b","))
        for line, after in zip(lines[:50], [*lines[1:], b""], strict=False)
    )


def _resource_type(line: bytes) -> str | None:
    """None where the line is not a whole JSON object."""
    try:
        return msgspec.json.decode(line, type=_Typed).resourceType
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


class _Buffer:
    """The unread bytes of a stream. Where it breaks off, `failure` says why."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._total = 0
        self.data = bytearray()
        self.failure = ""

    def fill(self, size: int) -> bool:
        """Read until `size` bytes are held. False if the stream ends first."""
        try:
            while len(self.data) < size and not self.failure:
                self._total += len(chunk := next(self._chunks))
                self.data += chunk
                if self._total > MAX_FILE_BYTES:
                    self.failure = _TOO_BIG
        except StopIteration:
            pass
        except _Refusal as refusal:
            self.failure = str(refusal)
        return len(self.data) >= size

    def line_end(self, start: int, limit: int) -> int | None:
        """The place after the first line end from `start` on, or the stream's end. None if past `limit`."""
        while (end := self.data.find(b"\n", start, limit)) < 0:
            start = max(start, len(self.data))
            if len(self.data) >= limit:
                return None
            if not self.fill(start + 1):
                return len(self.data)
        return end + 1

    @property
    def offset(self) -> int:
        return self._total - len(self.data)

    def take(self, size: int) -> bytes:
        taken = bytes(memoryview(self.data)[:size])
        del self.data[:size]
        return taken


def _line_blocks(name: str, stream: _Buffer) -> Iterator[Block]:
    line = 1
    while stream.fill(BLOCK_BYTES) or stream.data:
        held = len(stream.data)
        end = held if held < BLOCK_BYTES else stream.data.rfind(b"\n", 0, BLOCK_BYTES) + 1
        if size := end or stream.line_end(0, MAX_DOCUMENT_BYTES + 1):
            block = Block(name, line, "lines", offset=stream.offset, data=stream.take(size))
            line += block.data.count(b"\n")
            yield block
            continue
        # Its start is kept, since that may tell whose it is.
        yield Block(name, line, "refused", stream.take(_CHUNK_BYTES), _too_long("line"))
        while (size := stream.line_end(0, BLOCK_BYTES)) is None:
            del stream.data[:BLOCK_BYTES]
        del stream.data[:size]
        line += 1
