use super::{Global, Verdict};
use crate::control::Request;
use crate::error::Result;
use crate::report::Outcome;
use crate::scenario::Options;
use crate::units::{Bytes, Time};

#[derive(clap::Args)]
pub struct Args {
    /// A test of the lab file, or one that every lab has: incast, reachability, ecmp, convergence
    name: String,
    /// Force PFC on or off on every port, for this test only
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new())]
    pfc: Option<bool>,
    /// Run without PFC and then with it, and print both
    #[arg(long, conflicts_with = "pfc")]
    compare: bool,
    /// How long each flow sends, in model time
    #[arg(long, value_name = "TIME")]
    duration: Option<Time>,
    /// Payload bytes in each packet
    #[arg(long, value_name = "SIZE")]
    packet_size: Option<Bytes>,
    /// Decides source ports and ties
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    let Args { name, pfc, compare, duration, packet_size, seed } = args;
    let outcome: Outcome =
        global.ask(&Request::Test { name, options: Options { pfc, compare, seed, duration, packet_size } })?;
    global.print(&outcome).and(Ok(Verdict::of(outcome.passed)))
}
