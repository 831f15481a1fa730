"""Blocks of a file as the input of a step."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import zstandard
from msgspec.structs import replace

from cds.files.blocks import MIB, Block, is_plain
from cds.files.spool import batched
from models.core.errors import LabcardsError

STEP_BYTES = 16 * MIB


class _Packed(Block, frozen=True):
    """Its data are compressed, or else were left in the file."""

    size: int = 0
    version: tuple[int, int] | None = None  # of the file in which they were left


_decode_blocks = msgspec.msgpack.Decoder(list[_Packed]).decode


def is_lost_file(block: Block) -> bool:
    """Unlike a bad line, it cannot tell whose data it held."""
    return block.kind == "refused" and not block.line


def bundled(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Enough for a step, so that a folder of small files is not a step for each."""
    return batched(blocks, lambda block: len(block.data) + 1024, STEP_BYTES)


def pack_blocks(blocks: list[Block], in_place: bool) -> bytes:
    """`in_place` is for workers that share this machine's files: copying them is a third of a job's cost.

    FHIR shrinks some tenfold. Block by block is faster, since each then stays in the CPU's cache.
    """
    squeeze, packed = zstandard.ZstdCompressor(-1).compress, []
    for block in blocks:
        version = _version(Path(block.file)) if in_place and block.offset is not None else None
        data = b"" if version else squeeze(block.data)
        packed.append(
            _Packed(
                block.file, block.line, block.kind, data, block.cause, block.offset, len(block.data), version
            )
        )
    return msgspec.msgpack.encode(packed)


def unpack_blocks(packed: bytes) -> Iterator[Block]:
    expand = zstandard.ZstdDecompressor().decompress
    return (replace(it, data=_read(it) if it.version else expand(it.data)) for it in _decode_blocks(packed))


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
        return (status.st_size, status.st_mtime_ns) if path.is_file() and is_plain(path) else None
    except OSError:
        return None


def _read(block: _Packed) -> bytes:
    with suppress(OSError), (path := Path(block.file)).open("rb") as file:
        data = os.pread(file.fileno(), block.size, block.offset or 0)
        if _version(path) == block.version:
            return data
    raise LabcardsError("A file changed or went while it was being read. Run `cds screen` again.")
