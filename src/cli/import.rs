use std::path::PathBuf;

use super::{Global, Verdict, input};
use crate::error::Result;
use crate::lab::Source;
use crate::report::SCHEMA;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "FILE.clab.yml")]
    file: PathBuf,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    let topology = input::read_text(&args.file)?;
    let imported = input::import(&args.file, &topology)?;
    crate::scenario::load(
        &Source { file: format!("{} (as imported)", topology.file), text: imported.text.clone(), ..topology },
        None,
    )?;
    global.print_either(
        &serde_json::json!({"schema": SCHEMA, "text": imported.text, "left_aside": imported.left_aside}),
        &imported.text,
    )
}
