//! Every test of the product from outside, in one binary so that it links once.

#[macro_use]
mod world;

mod command_line;
mod conformance;
mod delivery;
mod deploys;
mod files;
mod handles;
mod launcher;
mod macros;
mod outages;
mod periodic;
mod queues;
mod signing;
