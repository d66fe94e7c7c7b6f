//! Every test of the product from outside, in one binary so that it links once.

#[macro_use]
mod world;

mod asynchronous;
mod command_line;
mod conformance;
mod crashes;
mod delivery;
mod deploys;
mod files;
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
mod queues;
mod records;
mod redbeat;
mod retries;
mod revocation;
mod rules;
mod schedule;
mod signing;
mod stops;
mod supervisors;
mod unique;
mod workers;
mod workflows;
