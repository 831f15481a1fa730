-- With one index for both, finding a holder read each of its repeats.
drop index evaluation_digest_expr_idx;
create index on evaluation (digest) where digest is not null and chart is not null;
create index on evaluation (digest) where chart is null;
