-- Kinds of result that a server keeps where no search by code finds them. No patient is named.
create table hidden_result (
    server text not null,
    place text not null,
    name text not null,
    last_seen timestamptz not null default now(),
    primary key (server, place, name)
);
