//! Every test of the product from outside, in one binary so that it links once.

#[macro_use]
mod world;

mod asynchronous;
mod codecs;
mod command_line;
mod conformance;
mod copying;
mod crashes;
mod delivery;
mod deploys;
mod disks;
mod failover;
mod files;
mod fixtures;
mod groups;
mod handles;
mod hooks;
mod kit;
mod limits;
mod locks;
mod macros;
mod modes;
mod outages;
mod periodic;
mod postgres_server;
mod queues;
mod records;
mod redbeat;
mod redis_server;
mod retries;
mod revocation;
mod rules;
mod schedule;
mod secrets;
mod signing;
mod stops;
mod supervisors;
mod transactions;
mod unique;
mod workers;
mod workflows;
