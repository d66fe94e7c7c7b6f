//! Builds the SQL of the schema under any name, and installs it exactly once, however many
//! processes connect at the same time.
//!
//! The tables have a format, which every program that uses them must know. The functions have a
//! revision of their own. A later revision replaces an earlier one in place and keeps every
//! signature, so programs of earlier releases go on working, and get its fixes too.

use tokio_postgres::types::Type;

use super::session::Session;
use crate::{Error, ErrorKind, FORMAT, Result};

/// Raise this with every change to what [`FUNCTIONS`] do. It is stored as the comment on the
/// function `commit`. A schema without that comment has revision 1.
const REVISION: u32 = 2;

const FUNCTIONS: [&str; 7] = [
    include_str!("common.sql"),
    include_str!("commit_helpers.sql"),
    include_str!("commit.sql"),
    include_str!("claim.sql"),
    include_str!("query.sql"),
    include_str!("outside.sql"),
    include_str!("plans.sql"),
];

/// The advisory lock under which a schema is made or changed: "huey" in ASCII.
const LOCK: i64 = 0x6875_6579;

/// What a new connection may do about a schema that is missing or has older functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ddl {
    Off,
    /// It creates the schema, and updates the functions if its role may.
    On,
    /// It creates the schema and updates the functions, or else fails.
    Required,
}

/// What is known about the functions that a schema has now.
pub(super) struct Installed {
    revision: u32,
    /// Whether this role may replace them.
    is_ours: bool,
}

impl Installed {
    pub fn is_outdated(&self) -> bool {
        self.revision < REVISION
    }

    fn warning(&self) -> Option<String> {
        self.is_outdated().then(|| {
            format!(
                "the database has revision {} of huey's functions, which can stall under load, and \
                 this program has revision {REVISION}; run `consumer APP migrate` as their owner",
                self.revision
            )
        })
    }
}

/// The SQL that makes the schema or updates its functions. The schema's name is in double quotes.
pub(super) fn set_up(schema: &str) -> String {
    // IF NOT EXISTS would ask for rights and locks even when there is nothing to create.
    let unless = |exists: &str, sql: &str| {
        format!("DO $once$ BEGIN IF {exists} IS NULL THEN\n\n{sql}\nEND IF; END $once$;\n")
    };
    let tables =
        format!("{}\nINSERT INTO huey.format VALUES ({FORMAT});\n", include_str!("schema.sql"));
    let parts = [
        unless(r#"to_regnamespace('"huey"')"#, "CREATE SCHEMA \"huey\";\n"),
        unless("to_regclass('huey.format')", &tables),
        FUNCTIONS.join("\n"),
        unless("to_regclass('huey.tasks')", include_str!("view.sql")),
        format!("COMMENT ON FUNCTION huey.commit IS 'revision {REVISION}';\n"),
    ];
    parts.join("\n").replace("\"huey\"", schema).replace("huey.", &format!("{schema}."))
}

pub(super) fn ensure(session: &mut Session, schema: &str, ddl: Ddl) -> Result<()> {
    match (installed(session, schema)?, ddl) {
        (None, Ddl::Off) => {
            let message = format!(
                "the schema {schema} is not set up, and ddl is off; run `consumer APP migrate`"
            );
            Err(Error::new(ErrorKind::Failed, message))
        }
        (None, _) => install(session, schema),
        (Some(found), Ddl::Required) if found.is_outdated() => install(session, schema),
        (Some(found), Ddl::On) if found.is_outdated() && found.is_ours => {
            // The older functions still work, so this must not keep the program from starting.
            if let Err(error) = install(session, schema) {
                tracing::warn!(%error, "cannot update huey's functions in the schema {schema}");
                if error.kind() == ErrorKind::Unavailable {
                    return Err(error);
                }
                session.execute("ROLLBACK")?;
            }
            Ok(())
        }
        (Some(_), _) => Ok(()),
    }
}

fn install(session: &mut Session, schema: &str) -> Result<()> {
    session.execute(&format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCK})"
    ))?;
    if installed(session, schema)?.is_none_or(|found| found.is_outdated()) {
        session.execute(&set_up(schema))?;
    }
    session.execute("COMMIT")
}

/// What an operator should know about the schema's functions and its name.
pub(super) fn warnings(session: &mut Session, schema: &str) -> Result<Vec<String>> {
    let name = schema.trim_matches('"');
    let mut warnings: Vec<_> =
        installed(session, schema)?.and_then(|it| it.warning()).into_iter().collect();
    if name == "public" {
        warnings.push(
            "schema=public puts huey's tables and functions among the application's own; in a URL \
             from Prisma, leave that setting out, or use `copy` to move to another schema"
                .into(),
        );
    }
    // The default search path starts with the schema that has the role's name.
    let hidden = "
        SELECT theirs.relnamespace::regnamespace || '.' || theirs.relname
        FROM pg_class ours
        JOIN pg_class theirs ON theirs.relname = ours.relname AND theirs.oid <> ours.oid
        WHERE ours.relnamespace = to_regnamespace($2) AND ours.relkind IN ('r', 'v')
          AND theirs.relnamespace = to_regnamespace('public')
          AND EXISTS (SELECT FROM pg_roles r WHERE rolname = $1 AND NOT EXISTS (
              SELECT FROM pg_db_role_setting, unnest(setconfig) setting
              WHERE setrole IN (0, r.oid) AND setting LIKE 'search_path=%'))";
    for row in session.query(hidden, &[(&name, Type::TEXT), (&schema, Type::TEXT)])? {
        warnings.push(format!(
            "the role {name} has the name of huey's schema, so its queries find huey's table in \
             place of {}; run ALTER ROLE {schema} SET search_path = public",
            row.try_get::<_, &str>(0)?
        ));
    }
    Ok(warnings)
}

/// Reads the revision of the schema's functions. Returns `None` if the schema has not been set up,
/// and an error if it has another format.
pub(super) fn installed(session: &mut Session, schema: &str) -> Result<Option<Installed>> {
    let found = "
        SELECT substring(obj_description(p.oid, 'pg_proc') FROM '^revision ([0-9]{1,9})$')::bigint,
               pg_has_role(proowner, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE')
        FROM pg_namespace n
        JOIN pg_class c ON c.relnamespace = n.oid AND relname = 'format' AND relkind = 'r'
        LEFT JOIN pg_proc p ON p.pronamespace = n.oid AND proname = 'commit'
        WHERE nspname = $1";
    let found = session.query(found, &[(&schema.trim_matches('"'), Type::TEXT)])?;
    let Some(functions) = found.first() else { return Ok(None) };

    let rows = session.query(&format!("SELECT version::bigint FROM {schema}.format"), &[])?;
    match rows.first().map(|row| row.try_get::<_, i64>(0)).transpose()? {
        Some(version) if version == i64::from(FORMAT) => Ok(Some(Installed {
            revision: functions.try_get::<_, Option<i64>>(0)?.map_or(1, |number| number as u32),
            is_ours: functions.try_get::<_, Option<bool>>(1)?.unwrap_or(false),
        })),
        Some(version) => Err(Error::other_format(version)),
        None => Err(Error::damaged(format!("the table {schema}.format is empty"))),
    }
}
