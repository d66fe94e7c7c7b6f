//! A handler that enqueues in a transaction is tested on a real database. Tests that share a
//! database each use their own instance name, so that none sees another's tasks.

use huey_consumer::Consumer;
use huey_test_support::servers::Server;
use sqlx::PgPool;

use crate::sign_up;

#[tokio::test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn only_a_user_who_was_stored_is_welcomed() -> anyhow::Result<()> {
    let server = Server::postgres();
    let (pool, huey) =
        (PgPool::connect(&server.url).await?, crate::huey("welcome-test", &server.url)?);
    sqlx::query("CREATE TABLE users (email text PRIMARY KEY)").execute(&pool).await?;
    huey.migrate_async().await?;

    let id = sign_up(&pool, &huey, "ann@example.com").await?;
    assert!(sign_up(&pool, &huey, "ann@example.com").await.is_err());

    // What was enqueued can be read with SQL.
    let enqueued = sqlx::query_as("SELECT task, state FROM huey.tasks WHERE instance = $1");
    let enqueued: Vec<(String, String)> = enqueued.bind(huey.name()).fetch_all(&pool).await?;
    assert_eq!(enqueued, [("signup::welcome".into(), "pending".into())]);

    // It can also be run by a consumer that stops once it has nothing left to do.
    Consumer::new(&huey).burst(true).spawn()?.wait()?;
    let greeting = huey.handle::<String>(id).poll_async().await?;
    assert_eq!(greeting.as_deref(), Some("Welcome, ann@example.com!"));
    Ok(())
}
