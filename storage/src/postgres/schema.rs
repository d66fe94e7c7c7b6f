//! The schema: its SQL under any name, and setting it up once however many connect at the same time.

use postgres::types::Type;
use postgres::{Client, GenericClient};

use crate::{Error, ErrorKind, FORMAT, Result};

const FILES: [&str; 5] = [
    include_str!("schema.sql"),
    include_str!("commit.sql"),
    include_str!("claim.sql"),
    include_str!("query.sql"),
    include_str!("outside.sql"),
];

/// The advisory lock under which a schema is made: "huey" in ASCII.
const LOCK: i64 = 0x6875_6579;

/// What makes the schema, whose name is in double quotes.
pub(crate) fn set_up(schema: &str) -> String {
    let sql = format!("{}\nINSERT INTO huey.format VALUES ({FORMAT});\n", FILES.join("\n"));
    sql.replace("\"huey\"", schema).replace("huey.", &format!("{schema}."))
}

pub(super) fn ensure(client: &mut Client, schema: &str, may_create: bool) -> Result<()> {
    if exists(client, schema)? {
        return Ok(());
    }
    if !may_create {
        let message = format!(
            "the schema {schema} is not set up, and ddl is off; run `consumer APP migrate`"
        );
        return Err(Error::new(ErrorKind::Failed, message));
    }
    let level = postgres::IsolationLevel::ReadCommitted;
    let mut creation = client.build_transaction().isolation_level(level).start()?;
    creation.batch_execute(&format!("SELECT pg_advisory_xact_lock({LOCK})"))?;
    if !exists(&mut creation, schema)? {
        creation.batch_execute(&set_up(schema))?;
    }
    Ok(creation.commit()?)
}

fn exists(client: &mut impl GenericClient, schema: &str) -> Result<bool> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'format'";
    if client.query_typed(exists, &[(&schema.trim_matches('"'), Type::TEXT)])?.is_empty() {
        return Ok(false);
    }
    let rows = client.query_typed(&format!("SELECT version::bigint FROM {schema}.format"), &[])?;
    match rows.first().map(|row| row.try_get::<_, i64>(0)).transpose()? {
        Some(version) if version == i64::from(FORMAT) => Ok(true),
        Some(version) => Err(Error::other_format(version)),
        None => Err(Error::damaged(format!("the table {schema}.format is empty"))),
    }
}
