//! The inside of the `labctl` command. The product is the command: nothing here is a stable interface.
//!
//! Modules import only from those listed below them in `docs/architecture.md`.

mod cli;
mod control;
mod diagnose;
mod dialect;
mod engine;
mod error;
mod explore;
mod frr;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod kernel;
mod lab;
mod model;
mod report;
mod scenario;
mod supervisor;
mod traffic;
mod units;
mod web;
mod wire;

pub use cli::run;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
