-- The first part of the upgrade from format 1, which changes the tables. The tasks stay where they
-- are. Every call that needs them waits until the upgrade has committed or rolled back.

-- At a stricter level, the upgrade would not see the tasks that are stored while it waits for its lock.
IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE 'this upgrade must run in a transaction whose isolation level is READ COMMITTED';
END IF;

-- `enqueue` takes its locks in the same order.
LOCK TABLE huey.format, huey.task IN ACCESS EXCLUSIVE MODE;

-- A function of format 1 that is already running fails on the old name, and so changes nothing.
ALTER TABLE huey.task RENAME TO message;
ALTER INDEX huey.task_pkey RENAME TO message_pkey;
ALTER INDEX huey.message_pkey RESET (fillfactor);
ALTER TABLE huey.message ALTER arrival DROP IDENTITY;
DROP INDEX huey.task_list;
DROP FUNCTION IF EXISTS huey.claim, huey.find, huey.list, huey.places, huey.pushed;
