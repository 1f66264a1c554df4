use std::path::PathBuf;

use super::{Global, Verdict, output};
use crate::control::Request;
use crate::error::Result;
use crate::lab::Source;
use crate::report::SCHEMA;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it; standard output if left out
    file: Option<PathBuf>,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    let text: String = global.ask(&Request::Save)?;
    let file = args.file.as_ref().map_or("stdout".into(), |path| path.display().to_string());
    if let Err(error) = crate::scenario::load(&Source { file, text: text.clone(), ..Source::default() }, None) {
        output::note(format!("warning: the lab cannot be brought up as it is cabled now: {error}"));
    }
    args.file.iter().try_for_each(|path| output::write_file(path, text.as_bytes()))?;
    let shown = args.file.map_or(text.clone(), |path| format!("saved to {}\n", path.display()));
    global.print_either(&serde_json::json!({"schema": SCHEMA, "text": text}), shown)
}
