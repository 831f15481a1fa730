-- Most of a hook's cost to PostgreSQL is the bytes that it writes. lz4 repays its own time, and the default does not.
-- The storage `main` keeps a compressed row in one piece, where it fits in a page.
do $$
declare
    it record;
begin
    for it in
        select attrelid::regclass as relation, attname from pg_attribute
        where attrelid = any ('{evaluation, assessment, card}'::regclass[]) and attlen = -1 and not attisdropped
    loop
        execute format(
            'alter table %s alter %2$I set compression lz4, alter %2$I set storage main, reset (toast_tuple_target)',
            it.relation, it.attname);
    end loop;
exception when feature_not_supported then
    null;  -- this PostgreSQL was built without lz4
end $$;
