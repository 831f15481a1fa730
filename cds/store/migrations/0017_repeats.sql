-- A repeat is an evaluation whose chart, but for its time, and assessments are those of another: its holder.
-- The two have one `digest`. A repeat's `chart` and `assessment.detail` are null, and it has its own `as_of`.
alter table evaluation add column digest uuid, add column as_of double precision, alter chart drop not null;
alter table assessment alter detail drop not null;
create index on evaluation (digest, (chart is null)) where digest is not null;

create view holder as
select id, digest, chart from evaluation where digest is not null and (chart is null) = false;

create view whole_evaluation as
select id, evaluated_at, recorded_at, server, patient, origin, path, user_id, encounter, hook_instance, drafted,
       coalesce(chart, (select chart from holder where digest = it.digest limit 1)) as chart,
       chart_format, as_of
from evaluation as it;

create view whole_assessment as
select evaluation, model, version, silent, status, result, held_back, coalesce(detail, (
    select detail from assessment
    where (model, version) = (it.model, it.version) and evaluation = (
        select id from holder where digest = (select digest from evaluation where id = it.evaluation) limit 1)
)) as detail
from assessment as it;

create or replace view assessment_history as
select server, patient, evaluated_at as assessed_at, recorded_at, origin, model, version, silent, status, result,
       (detail->'scores')::jsonb as scores, detail::jsonb as detail, evaluation
from whole_assessment as it join evaluation on evaluation.id = it.evaluation;

-- These checks cost each hook three queries, on rows that one statement writes together.
-- The trigger below deletes as they did.
alter table assessment drop constraint assessment_evaluation_fkey;
alter table card drop constraint card_evaluation_fkey;

-- A holder leaves its content to its newest repeat. Whoever writes a repeat locks the holder,
-- so the deletion has waited for them, and each statement here sees what they wrote.
create function delete_evaluations() returns trigger language plpgsql set jit = off as $$
declare
    ids uuid[] := array(select id from gone);
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise 'Delete evaluations at the isolation level read committed.';
    end if;
    with heirs as materialized (
        select held.id as holder, held.chart, heir.id
        from (select distinct on (digest) * from gone where digest is not null and chart is not null) as held,
        lateral (select id from evaluation where digest = held.digest and (chart is null) = true
                 order by recorded_at desc limit 1 for update) as heir
    ), charts as (
        update evaluation set chart = heirs.chart from heirs where evaluation.id = heirs.id
    )
    update assessment as own set detail = held.detail
    from heirs, lateral (select * from assessment where evaluation = heirs.holder offset 0) as held
    where (own.evaluation, own.model, own.version) = (heirs.id, held.model, held.version);

    delete from assessment where evaluation = any (ids);
    delete from card where evaluation = any (ids);
    return null;
end $$;
create trigger deleted after delete on evaluation referencing old table as gone
    execute function delete_evaluations();
