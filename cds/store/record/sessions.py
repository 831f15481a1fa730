"""Staff sessions, kept here so that signing out ends every copy of a cookie."""

from hashlib import sha256

from cds.store.database import Connection


def _digest(secret: str) -> bytes:
    return sha256(secret.encode()).digest()


def begin(connection: Connection, secret: str, sealed: str, seconds: int) -> None:
    expire(connection)
    connection.execute(
        "insert into staff_session values (%s, %s, now() + make_interval(secs => %s))",
        [_digest(secret), sealed, seconds],
    )


def find(connection: Connection, secret: str) -> str:
    """What was sealed, or nothing."""
    query = "select sealed from staff_session where digest = %s and expires_at > now()"
    return "".join(sealed for (sealed,) in connection.execute(query, [_digest(secret)]))


def end(connection: Connection, secret: str) -> str:
    query = "delete from staff_session where digest = %s returning sealed"
    return "".join(sealed for (sealed,) in connection.execute(query, [_digest(secret)]))


def expire(connection: Connection) -> None:
    connection.execute("delete from staff_session where expires_at <= now()")
