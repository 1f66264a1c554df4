//! Reading the files that commands are given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Context, Result};
use crate::lab::{Plan, Source, limits};
use crate::scenario;

pub fn read(path: &Path) -> Result<Source> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.context(format!("read {}", path.display()))?;
    Source::decode(&path.display().to_string(), &bytes)
}

pub fn load(path: &Path) -> Result<(Source, Plan)> {
    let source = read(path)?;
    let plan = scenario::load(&source, None)?;
    crate::lab::qos::warnings(&plan).iter().for_each(|warning| super::output::note(format!("warning: {warning}")));
    Ok((source, plan))
}
