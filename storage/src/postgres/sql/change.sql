-- This is one statement, so that it takes effect whole or not at all, however it is run.
DO $change$
DECLARE
    _own_role constant text := current_setting('role');
BEGIN

-- Whatever is added to an existing schema gets the owner of its tables, even if an administrator
-- runs this.
PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
WHERE oid = to_regclass('huey.format') AND pg_get_userbyid(relowner) <> current_user
  AND has_schema_privilege(relowner, relnamespace, 'CREATE');

STATEMENTS
PERFORM set_config('role', _own_role, true);
END $change$;
