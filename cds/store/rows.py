"""Many rows as one parameter, for `json_to_recordset` or `unnest`."""

import struct
from collections.abc import Sequence

import msgspec
import psycopg
from psycopg.types.string import BytesBinaryDumper

_encode = msgspec.json.Encoder().encode


def as_json(rows: object) -> str:
    return json_bytes(rows).decode()


def json_bytes(rows: object) -> bytes:
    """PostgreSQL cannot hold a NUL in text, and one would cost every row."""
    return _encode(rows).replace(b"\\u0000", b"\\ufffd")


class _ByteaArray(bytes):
    pass


class _ByteaArrayDumper(BytesBinaryDumper):
    oid = psycopg.adapters.types["bytea"].array_oid


psycopg.adapters.register_dumper(_ByteaArray, _ByteaArrayDumper)
_BYTEA = psycopg.adapters.types["bytea"].oid


def bytea_array(items: Sequence[bytes]) -> bytes:
    """In PostgreSQL's binary form. psycopg takes several times as long over a list."""
    parts = [struct.pack(">5i", 1, 0, _BYTEA, len(items), 1)]  # dimensions, nulls, type, length, first index
    for item in items:
        parts += len(item).to_bytes(4), item
    return _ByteaArray(b"".join(parts))
