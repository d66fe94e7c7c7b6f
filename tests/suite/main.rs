//! Every test of the product from outside, in one binary so that it links once.

#[macro_use]
mod world;

mod command_line;
mod conformance;
mod crashes;
mod delivery;
mod deploys;
mod files;
mod handles;
mod macros;
mod outages;
mod periodic;
mod queues;
mod signing;
mod stops;
mod supervisors;
mod workers;
