//! Real labs, checked with tools that are not ours. Needs root; run through `scripts/test`.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod incast;
mod lifecycle;
mod programs;
mod routing;
