"""How large the record is, how fast it grows, and whether retention is keeping up."""

from typing import NamedTuple

from cds.store.database import Connection
from cds.store.record.patients import EXPIRED

RECENT_DAYS = 7

# A large table is not counted: the planner's estimate will do.
_GROWTH = f"""
select pg_database_size(current_database()), daily, daily * bytes / greatest(evaluations, 1),
       exists (select from evaluation
               where {EXPIRED.format("now() - make_interval(days => %(kept)s::integer + 1)")})
from (select pg_total_relation_size('evaluation') + pg_total_relation_size('assessment')
             + pg_total_relation_size('card') as bytes,
             case when reltuples > 1e6 then reltuples else (select count(*) from evaluation) end
                 as evaluations
      from pg_class where oid = 'evaluation'::regclass) as held,
     (select count(*) / greatest(1, least(%(days)s, extract(epoch from
                 now() - (select min(recorded_at) from evaluation)) / 86400))::float8 as daily
      from evaluation where recorded_at > now() - make_interval(days => %(days)s)) as recent
"""


class Growth(NamedTuple):
    database_bytes: int
    evaluations_a_day: float
    bytes_a_day: float
    overdue: bool  # something should have been deleted over a day ago


def growth(connection: Connection, retention_days: int | None) -> Growth:
    [row] = connection.execute(_GROWTH.encode(), {"kept": retention_days, "days": RECENT_DAYS})
    return Growth(*row)
