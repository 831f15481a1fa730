-- Staff who are signed in. Only the browser holds the secret that opens `sealed`.
create table staff_session (
    digest bytea primary key,  -- of that secret
    sealed text not null,
    expires_at timestamptz not null
);

alter table follow_up add column note text not null default '';

-- Its user asked, by an expired link, to be told again. So it no longer holds later advice back.
alter table card add column wanted_again boolean not null default false;
