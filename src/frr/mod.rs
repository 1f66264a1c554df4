//! FRR: its configuration, its daemons, and what they report.

pub mod config;
mod daemon;
pub mod interfaces;
pub mod outline;
pub mod sessions;
mod vty;

pub use daemon::Installation;
pub use vty::{Vty, rejections};

pub use crate::lab::spec::Daemon;
