//! The application that the tests run, in their own process and as `test-app`.

pub mod app;
pub mod coded;
pub mod durable;
pub mod durable_edges;
pub mod excessive;
pub mod flow;
pub mod graphs;
pub mod ledgers;
pub mod loads;
pub mod pooled;
pub mod related;
pub mod steps;
pub mod wrapped;

/// Every Rust example in the documentation is compiled, and run unless it says `no_run`.
#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    // The tutorial's project is called `demo`, so its programs compile against examples/demo.
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../../docs/consumer.md")]
    struct Consumer;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/flow-control.md")]
    struct FlowControl;
    #[doc = include_str!("../../docs/related-tasks.md")]
    struct RelatedTasks;
    #[doc = include_str!("../../docs/workflows.md")]
    struct Workflows;
    #[doc = include_str!("../../docs/durable-tasks.md")]
    struct DurableTasks;
    #[doc = include_str!("../../docs/scheduling.md")]
    struct Scheduling;
    #[doc = include_str!("../../docs/security.md")]
    struct Security;
    #[doc = include_str!("../../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../../docs/dashboard.md")]
    struct Dashboard;
    #[doc = include_str!("../../docs/transactions.md")]
    struct Transactions;
    #[doc = include_str!("../../docs/middleware.md")]
    struct Middleware;
    #[doc = include_str!("../../docs/http-api.md")]
    struct HttpApi;
}
