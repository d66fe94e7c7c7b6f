//! New tasks as one SQL statement with one text to bind, for a transaction of the application's own.
//! The statement reads nothing and inserts only under new names, so it neither waits nor conflicts.

use serde_json::json;

use crate::{Error, FORMAT, Op, Place, Result, Storage, Token, Txn};

/// What an application's driver needs in order to reach one instance.
#[derive(Debug, Clone)]
pub struct Sql {
    instance: String,
    /// The statement, whose one parameter is a [`batch`](Self::batch).
    pub enqueue: String,
    /// The quoted name of the schema, on Postgres.
    schema: Option<String>,
    /// This process has seen the tables.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    is_set_up: bool,
}

impl Sql {
    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite(instance: &str) -> Self {
        let enqueue = "INSERT INTO huey_enqueue VALUES (?)".into();
        Self { instance: instance.into(), enqueue, schema: None, is_set_up: false }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres(instance: &str, schema: &str, is_set_up: bool) -> Self {
        let enqueue = format!("SELECT {schema}.enqueue($1::text)");
        Self { instance: instance.into(), enqueue, schema: Some(schema.into()), is_set_up }
    }

    /// What sets a new database up.
    pub fn set_up(&self) -> String {
        match &self.schema {
            #[cfg(feature = "postgres")]
            Some(schema) => crate::postgres::set_up(schema),
            #[cfg(feature = "sqlite")]
            None => crate::sqlite::schema(),
            #[allow(unreachable_patterns, reason = "only a backend that is compiled in makes one")]
            _ => String::new(),
        }
    }

    /// The JSON for a transaction of pushes and lasting permits.
    pub fn batch(&self, txn: &Txn) -> Result<String> {
        Txn::check(std::slice::from_ref(txn))?;
        let (instance, token) = (&self.instance, Token::fresh().bits());
        let (mut tasks, mut permits, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for op in txn.ops() {
            match op {
                Op::Push { task, place } if txn.guards().is_empty() => {
                    let (how, time, line) = place.columns();
                    tasks.push(json!({
                        "instance": instance, "token": token, "id": task.id, "name": task.name,
                        "queue": task.queue, "task_group": task.group, "priority": task.priority,
                        "how": how, "time": time, "line": line, "body": hex::encode(&task.body),
                    }));
                    if let Place::Line(_, capacity) = place {
                        let capacity = capacity.number();
                        lines.push(
                            json!({"instance": instance, "name": line, "capacity": capacity}),
                        );
                    }
                }
                Op::Take { line, holder, ttl: None } => {
                    permits.push(json!({"instance": instance, "line": line, "holder": holder}));
                }
                _ => return Err(Error::invalid("one statement can only add new tasks")),
            }
        }
        let batch = json!({
            "format": FORMAT, "instance": instance, "tasks": tasks, "permits": permits, "lines": lines,
        });
        Ok(batch.to_string())
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    fn check_driver(&self, is_postgres: bool, storage: &dyn Storage) -> Result<()> {
        if self.schema.is_some() == is_postgres {
            return Ok(());
        }
        Err(Error::invalid(format!("the transaction is not on this instance's storage, {storage}")))
    }
}

/// A transaction of a driver that a built-in storage uses too.
pub trait SqlTransaction {
    /// Runs the statement, having seen to it that the storage is set up.
    fn run(self, storage: &dyn Storage, sql: &Sql, batch: &str) -> Result<()>;
}

#[cfg(feature = "sqlite")]
impl SqlTransaction for &rusqlite::Transaction<'_> {
    fn run(self, storage: &dyn Storage, sql: &Sql, batch: &str) -> Result<()> {
        sql.check_driver(false, storage)?;
        // Another connection could not set it up, since this one may hold the write lock. And the
        // write is tried first: a transaction that has read cannot wait for its turn to write.
        let insert = || self.execute(&sql.enqueue, [batch]).map(drop);
        match insert() {
            Err(error) if error.to_string().contains("no such table: huey_enqueue") => {
                crate::sqlite::ensure_schema(self)?;
                Ok(insert()?)
            }
            done => Ok(done?),
        }
    }
}

#[cfg(feature = "postgres")]
impl SqlTransaction for &mut postgres::Transaction<'_> {
    fn run(self, storage: &dyn Storage, sql: &Sql, batch: &str) -> Result<()> {
        sql.check_driver(true, storage)?;
        if !sql.is_set_up {
            storage.get(&[])?;
        }
        self.query_typed(&sql.enqueue, &[(&batch, postgres::types::Type::TEXT)])?;
        Ok(())
    }
}
