//! FRR: its configuration, its daemons, and what they report.

pub mod config;
mod daemon;
pub mod sessions;
mod vty;

pub use daemon::{Daemon, Installation};
pub use vty::Vty;
