//! Tasks that share one sqlx pool, which is tied to the runtime that made it.

use huey::{Builder, Context, task};
use sqlx::postgres::{PgPool, PgPoolOptions};

pub fn serve(builder: Builder, url: String) -> Builder {
    builder.tasks([query::DEF, blocking::DEF]).init_async(move || {
        let url = url.clone();
        async move { PgPoolOptions::new().max_connections(2).connect(&url).await }
    })
}

#[task]
pub async fn query(ctx: &Context, n: i32) -> sqlx::Result<i32> {
    sqlx::query_scalar("SELECT 2 * $1").bind(n).fetch_one(ctx.state::<PgPool>()).await
}

#[task]
pub fn blocking(ctx: &Context, n: i32) -> sqlx::Result<i32> {
    tokio::runtime::Handle::current().block_on(query(ctx, n))
}
