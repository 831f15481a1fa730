"""Adds the record up by day, a little at a time, so that monitoring reads no assessment.

measure   key                                   counts
result    a result, or else the status          assessments by the current version, shown or silent
unchecked                                       those with an input that could not be fetched or read
held      why                                   advice that was not shown
fired     the indicator                         cards that gave advice
outcome   accepted or overridden                those cards, by their last feedback
reason    the override reason's code            overridden cards, under each reason given
rule      the rule's id                         assessments in which it held
carded    the rule's id                         cards that it was on
accepted  the rule's id                         those cards, by their last feedback; also `overridden`
input     its name                              values, with their total and squares
missing   its name                              assessments that lacked it
trial     silent version, live result, its own  charts on which the two met
path      worker or inline                      evaluations (the model is '')
latency   a bound from LATENCY_MS               evaluations recorded within it

A call that the client sent again counts once, except under `path` and `latency`.
"""

from datetime import datetime

from msgspec import Struct

from cds.store.database import Connection

LATENCY_MS = (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)

# `recorded_at` is when a row's transaction began, and it may commit much later. So nothing is counted
# from the start of the oldest open transaction on. The second allows for one that is only just starting.
_HORIZON = """
select least(now(), min(xact_start)) - interval '1 second' from pg_stat_activity
where datname = current_database() and backend_type = 'client backend'
"""

_END_OF_STEP = """
select least(
    (select recorded_at from evaluation where recorded_at > %(start)s order by 1 offset %(size)s limit 1),
    (select recorded_at from feedback where recorded_at > %(start)s order by 1 offset %(size)s limit 1))
"""

# While a model's mode is `silent`, its current version is silent too. That one was shipped or promoted.
_WAS_ON_TRIAL = """({0}.silent and coalesce((
    select action = 'add' from model_change as change
    where (change.model, change.version) = ({0}.model, {0}.version) and changed_at <= {1}.recorded_at
      and action in ('add', 'promote')
    order by changed_at desc limit 1), false))"""

# Each `offset 0` keeps a subquery on its index, whatever the planner believes of a narrow span of time.
_COUNT = f"""
with fresh as materialized (
    select id, recorded_at, path, case when hook_instance is null then 'jobs' else 'hooks' end as source,
           -- A job may assess as of a day long past.
           (case when hook_instance is null then recorded_at else evaluated_at end at time zone 'UTC')::date
               as day,
           extract(epoch from recorded_at - evaluated_at)::float8 * 1000 as ms
    from evaluation
    where recorded_at > %(start)s and recorded_at <= %(end)s
      and (hook_instance is not null or user_id is null)  -- a SMART launch is neither
      and not exists (select from undelivered where undelivered.evaluation = id offset 0)
), assessed as materialized (
    select source, day, recorded_at, it.* from fresh, lateral (
        select evaluation, model, version, coalesce(result, status) as result, held_back, detail,
               {_WAS_ON_TRIAL.format("assessment", "fresh")} as on_trial
        from whole_assessment as assessment where evaluation = fresh.id and not exists (
            select from retry, lateral (select from assessment as before
                                        where (before.evaluation, before.model) = (earlier, assessment.model)
                                        offset 0) as before
            where retry.evaluation = fresh.id offset 0)
        offset 0) as it
), fired as materialized (
    select source, day, it.* from fresh, lateral (
        select model, indicator, concerns from card
        where evaluation = fresh.id and version is not null and not exists (
            select from retry, lateral (select from card as before
                                        where (before.evaluation, before.model) = (earlier, card.model)
                                          and before.version is not null offset 0) as before
            where retry.evaluation = fresh.id offset 0)
        offset 0) as it
), read as materialized (
    select source, day, model, result, parts.*
    from assessed, json_to_record(detail)
         as parts (inputs jsonb, missing text[], unchecked text[], rules json)
    where not on_trial
), touched as (
    select card.id from fresh, lateral (select id from card where evaluation = fresh.id offset 0) as card
    where exists (select from feedback where feedback.card = card.id::text offset 0)
    union
    select case when card ~ '^[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$' then card::uuid end
    from feedback where recorded_at > %(start)s and recorded_at <= %(end)s
), answered as materialized (
    -- A card's last word at the end of the step, less the one that was counted before it.
    select day, model, concerns, outcome, reasons, change
    from touched,
    lateral (select model, evaluation, concerns from card
             where id = touched.id and version is not null offset 0) as card,
    lateral (select (evaluated_at at time zone 'UTC')::date as day, recorded_at from evaluation
             where id = card.evaluation
               and not exists (select from undelivered where undelivered.evaluation = id offset 0)
             offset 0) as shown,
    (values (%(start)s, -1), (%(end)s, 1)) as edge (until, change),
    lateral (select outcome, array_agg(distinct code_or_placeholder(coalesce(reason, ''))) as reasons
             from feedback
             where feedback.card = touched.id::text and greatest(recorded_at, shown.recorded_at) <= until
             group by given_at, outcome  -- each reason of one answer is a row
             order by given_at desc, max(recorded_at) desc, outcome limit 1) as said
), counted (source, day, model, measure, key, count, value) as (
    select source, day, model, 'result', result, 1, 0::float8 from read
    union all select source, day, model, 'unchecked', '', 1, 0 from read where unchecked <> '{{}}'
    union all select source, day, model, 'missing', unnest(missing), 1, 0 from read
    union all
    select source, day, model, 'input', input.key, 1, case jsonb_typeof(input.value->'value')
        when 'number' then (input.value->'value')::float8 else (input.value->'value')::boolean::integer end
    from read, jsonb_each(inputs) as input where jsonb_typeof(input.value->'value') in ('number', 'boolean')
    union all select source, day, model, 'held', held_back, 1, 0 from assessed
    where held_back is not null and not on_trial
    union all
    select source, day, model, 'trial', concat_ws(' ', version, coalesce((
        select coalesce(live.result, live.status) from assessment as live
        where (live.evaluation, live.model) = (trial.evaluation, trial.model)
          and not {_WAS_ON_TRIAL.format("live", "trial")} order by live.silent limit 1
    ), 'not-applicable'), result), 1, 0
    from assessed as trial where on_trial
    union all select source, day, model, 'fired', indicator, 1, 0 from fired
    union all select source, day, model, 'rule', it->>'rule', 1, 0
    from read, json_array_elements(rules) as it where it->>'concern' is not null
    union all select source, day, model, 'carded', it->>'rule', 1, 0
    from fired, json_array_elements(concerns) as it
    union all select 'hooks', day, model, outcome, it->>'rule', change, 0
    from answered, json_array_elements(concerns) as it
    union all select 'hooks', day, model, 'outcome', outcome, change, 0 from answered
    union all select 'hooks', day, model, 'reason', unnest(reasons), change, 0
    from answered where outcome = 'overridden'
    union all select source, day, '', 'path', path, 1, 0 from fresh where source = 'hooks'
    union all
    select source, day, '', 'latency',
           coalesce((%(bounds)s::float8[])[width_bucket(ms, %(bounds)s::float8[]) + 1]::text, 'inf'), 1, 0
    from fresh where source = 'hooks'
)
insert into daily_count as was
select source, day, model, measure, key, sum(count), sum(value), sum(value * value) from counted
group by 1, 2, 3, 4, 5
on conflict (source, day, model, measure, key) do update
set (count, total, squares)
  = (was.count + excluded.count, was.total + excluded.total, was.squares + excluded.squares)
"""


def count_step(connection: Connection, size: int) -> bool:
    """Count about `size` more evaluations, and say whether the counts are now current."""
    [(horizon,)] = connection.execute(_HORIZON)
    with connection.transaction():
        mark = connection.execute("select counted_to from daily_count_mark for update skip locked").fetchone()
        if mark is None:
            return True  # another process is at it
        step = {"start": mark[0], "size": size, "bounds": list(LATENCY_MS)}
        [(full_at,)] = connection.execute(_END_OF_STEP, step, prepare=False)
        last = full_at is None or full_at > horizon
        end = horizon if last else full_at
        if end > mark[0]:
            connection.execute("set local jit = off")
            connection.execute(_COUNT.encode(), step | {"end": end}, prepare=False)
            connection.execute("update daily_count_mark set counted_to = %s", [end])
    return last


def uncounted(connection: Connection, since: datetime, source: str, most: int) -> int:
    """How many evaluations and answers of that source are newer than the counts, up to `most`."""
    [(count,)] = connection.execute(
        """
        select count(*) from (
            select from evaluation where recorded_at > %(since)s
              and case when %(hooks)s then hook_instance is not null else user_id is null end
            union all select from feedback where recorded_at > %(since)s and %(hooks)s
            limit %(most)s) as newer
        """,
        {"since": since, "hooks": source == "hooks", "most": most},
        prepare=False,
    )
    return int(count)


class Sum(Struct, frozen=True):
    count: int = 0
    total: float = 0.0
    squares: float = 0.0


Sums = dict[tuple[str, str], dict[str, Sum]]  # by model and measure, then by key


class DailyCounts(Struct):
    counted_to: datetime
    recent: Sums
    earlier: Sums  # inputs alone, in the days before the recent ones


def read_counts(connection: Connection, source: str, days: int, earlier_days: int) -> DailyCounts:
    [(counted_to,)] = connection.execute("select counted_to from daily_count_mark")
    counts = DailyCounts(counted_to, {}, {})
    rows = connection.execute(
        """
        select day > today - %(days)s, model, measure, key, sum(count)::bigint, sum(total), sum(squares)
        from daily_count, cast(now() at time zone 'UTC' as date) as today
        where source = %(source)s and day > today - %(days)s - %(earlier)s
          and (day > today - %(days)s or measure in ('input', 'missing', 'result'))
        group by 1, 2, 3, 4 having sum(count) > 0
        """,
        {"source": source, "days": days, "earlier": earlier_days},
        prepare=False,
    )
    for recent, model, measure, key, *sums in rows:
        (counts.recent if recent else counts.earlier).setdefault((model, measure), {})[key] = Sum(*sums)
    return counts


class Unread(Struct):
    system: str
    code: str
    analyte: str
    unit: str
    seen: int
    last_seen: datetime


def most_unread(connection: Connection, units: bool, days: int, limit: int) -> list[Unread]:
    """The unmapped codes, or units, met most often among those still met in the last `days`."""
    rows = connection.execute(
        "select system, code, analyte, unit, seen, last_seen from unmapped"
        " where (analyte <> '') = %s and last_seen > now() - make_interval(days => %s)"
        " order by seen desc, code, unit limit %s",
        [units, days, limit],
    )
    return [Unread(*row) for row in rows]
