-- What `cds validate` printed for a stored version: counts and rates, and no patient.
create table model_validation (
    model text not null,
    version text not null,
    validated_at timestamptz not null default clock_timestamp(),
    validated_by text not null,
    summary text not null,
    foreign key (model, version) references model_version
);

-- For a promotion: what was shown to whoever made it, and the reason that they gave.
alter table model_change add column evidence text, add column reason text;
