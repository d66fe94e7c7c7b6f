//! A user and the task that welcomes them are stored together, or not at all.

#[cfg(test)]
mod tests;

use huey::{Huey, task};
use sqlx::{AssertSqlSafe, PgPool};

/// Call `migrate` on it when the application starts.
pub fn huey(name: &str, database_url: &str) -> huey::Result<Huey> {
    Huey::builder(name).storage(database_url).build()
}

#[task(retries = 5, retry_delay = "30s")]
pub fn welcome(email: String) -> String {
    format!("Welcome, {email}!")
}

/// The handler. It fails if the address is taken.
pub async fn sign_up(pool: &PgPool, huey: &Huey, email: &str) -> anyhow::Result<huey::TaskId> {
    let mut transaction = pool.begin().await?;

    let task = huey.enqueue_statement(welcome::task(email.into()))?;
    sqlx::query(AssertSqlSafe(task.sql()))
        .bind(task.parameter())
        .execute(&mut *transaction)
        .await?;
    sqlx::query("INSERT INTO users (email) VALUES ($1)")
        .bind(email)
        .execute(&mut *transaction)
        .await?;

    transaction.commit().await?;
    Ok(task.handle().id().clone())
}
