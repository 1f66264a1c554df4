//! An EOS-style command line over the same settings that the lab file has.

mod commands;
mod grammar;
mod interfaces;
mod layers;
mod render;
mod session;
pub mod show;
mod startup;

pub use grammar::{Hint, hints};
pub use render::running_config;
pub use session::{Effect, Mode, execute};
pub use startup::{apply_startup_configs, is_a_path, load};

#[cfg(test)]
mod tests;
