//! The process that owns one running lab: its daemons, its agents, and the answers to `control` requests.

mod agents;
mod build;
mod cabling;
mod converge;
mod daemons;
mod lab;
mod node;
pub mod preflight;
mod server;
mod status;
mod testing;

pub use server::{launch, serve};
