#![cfg_attr(fuzzing, no_main)]

huey_fuzz::target!(huey_fuzz::text);
