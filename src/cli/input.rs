//! Reading the files that commands are given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::dialect::eos;
use crate::error::{Context, Result};
use crate::lab::{Plan, Source, limits};
use crate::scenario;

pub fn read_from(name: &str, input: std::io::Result<impl Read>) -> Result<Source> {
    let mut bytes = Vec::new();
    input
        .and_then(|input| input.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .context(format!("read {name}"))?;
    Source::decode(name, &bytes)
}

pub fn read_text(path: &Path) -> Result<Source> {
    read_from(&path.display().to_string(), File::open(path))
}

/// A lab file, with the files that it names.
pub fn read(path: &Path) -> Result<Source> {
    let mut source = read_text(path)?;
    if !source.text.contains("startup_config") {
        return Ok(source);
    }
    for (name, node) in source.parse()?.nodes.iter() {
        if let Some(written) = node.startup_config.as_ref().filter(|written| eos::is_a_path(written)) {
            let included = read_text(&path.parent().unwrap_or(path).join(written));
            let included =
                included.map_err(|error| source.locate(error.at(&["nodes", name.as_str(), "startup_config"])))?;
            source.includes.insert(written.clone(), included.text);
        }
    }
    Ok(source)
}

pub fn load(path: &Path) -> Result<(Source, Plan)> {
    let source = read(path)?;
    let plan = scenario::load(&source, None)?;
    plan.warnings.iter().for_each(|warning| super::output::note(format!("warning: {warning}")));
    Ok((source, plan))
}
