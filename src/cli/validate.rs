use std::path::PathBuf;

use super::{Global, Verdict, input};
use crate::error::Result;
use crate::report::Summary;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    global.print(&Summary::new(&input::load(&args.file)?.1))
}
