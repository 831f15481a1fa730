-- A client that gets no answer in time sends the same call again. Rates count it once.
create index on evaluation (patient, hook_instance);
drop index evaluation_patient_idx;

create view retry as
select it.id as evaluation, earlier.id as earlier
from evaluation as it join evaluation as earlier using (patient, hook_instance, server, origin, user_id, drafted)
where (earlier.recorded_at, earlier.id) < (it.recorded_at, it.id)
  and abs(extract(epoch from it.evaluated_at - earlier.evaluated_at)) < 600
  and not exists (select from undelivered where undelivered.evaluation = earlier.id);

create or replace view card_rates as
select day, hook, model, version, assessed, fired, accepted, overridden,
       fired::float8 / nullif(assessed, 0) as firing_rate, overridden::float8 / nullif(fired, 0) as override_rate
from (
    select (evaluated_at at time zone 'UTC')::date as day, origin as hook, assessment.model, assessment.version,
           count(*) filter (where not exists (
               select from retry join assessment as before on before.evaluation = earlier
               where retry.evaluation = evaluation.id and before.model = assessment.model)) as assessed,
           count(card.id) filter (where card.id is not null and not exists (
               select from retry join card as before on before.evaluation = earlier
               where retry.evaluation = evaluation.id and before.model = card.model
                 and before.version is not null)) as fired,
           count(*) filter (where said.outcome = 'accepted') as accepted,
           count(*) filter (where said.outcome = 'overridden') as overridden
    from evaluation
    join assessment on assessment.evaluation = evaluation.id
    left join card on (card.evaluation, card.model, card.version)
                    = (evaluation.id, assessment.model, assessment.version)
    left join (
        select distinct on (card) card, outcome from feedback order by card, given_at desc, recorded_at desc
    ) as said on said.card = card.id::text
    where hook_instance is not null and not silent
      and not exists (select from undelivered where undelivered.evaluation = evaluation.id)
    group by 1, 2, 3, 4
) as counted;
