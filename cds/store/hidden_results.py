"""The kinds of result that each server keeps where no search by code finds them."""

from collections import defaultdict
from collections.abc import Iterable

from cds.store.database import Connection

KEPT_DAYS = 90  # one odd result must not slow every hook for ever


def note_hidden(connection: Connection, server: str, seen: Iterable[tuple[str, str]]) -> None:
    """Each is a place and a name."""
    connection.cursor().executemany(
        "insert into hidden_result (server, place, name) values (%s, %s, %s)"
        " on conflict (server, place, name) do update set last_seen = now()",
        [(server, *it) for it in sorted(seen)],
    )


def hidden_by_server(connection: Connection) -> defaultdict[str, set[tuple[str, str]]]:
    found = defaultdict(set)
    query = (
        "select server, place, name from hidden_result where last_seen > now() - make_interval(days => %s)"
    )
    for server, place, name in connection.execute(query, [KEPT_DAYS]):
        found[server].add((place, name))
    return found
