-- Staff who are signed in. Only the browser holds the secret that opens `sealed`.
create table staff_session (
    digest bytea primary key,  -- of that secret
    sealed text not null,
    expires_at timestamptz not null
);

alter table follow_up add column note text not null default '';

-- Its user came back by an expired link. While this is their newest card of the model, none is held back.
alter table card add column wanted_again boolean not null default false;
