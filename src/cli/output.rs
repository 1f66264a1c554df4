//! Results go to standard output; progress and errors go to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;

use indicatif::ProgressStyle;
use serde::Serialize;

use super::{Global, Verdict};
use crate::control::Progress;
use crate::error::{Context, Result};

impl Global {
    pub(super) fn print(&self, report: &(impl Serialize + Display)) -> Result<Verdict> {
        self.print_either(report, report)
    }

    pub(super) fn print_either(&self, json: &impl Serialize, text: impl Display) -> Result<Verdict> {
        let text = if self.json {
            serde_json::to_string_pretty(json).context("encode the result")? + "\n"
        } else {
            tamed(text)
        };
        match std::io::stdout().lock().write_all(text.as_bytes()) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Verdict::Passed),
            written => written.context("write the result").map(|()| Verdict::Passed),
        }
    }
}

/// Finds out before the work, and leaves the path as it was.
pub fn check_writable(path: &std::path::Path) -> Result<()> {
    let attempt = match path.metadata() {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => nix::unistd::eaccess(path, nix::unistd::AccessFlags::W_OK).map_err(Into::into),
        Err(_) => std::fs::File::create_new(path).and_then(|_| std::fs::remove_file(path)),
    };
    attempt.context(format!("write {}", path.display()))
}

/// A file that is there already is replaced only once all of the new one is written.
pub fn write_file(path: &std::path::Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return std::fs::write(path, bytes);
        }
        let draft = path.with_added_extension(format!("{}.new", std::process::id()));
        let mut file = std::fs::File::create_new(&draft)?;
        let (old, written) = (path.metadata()?, file.write_all(bytes));
        std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
        written
            .and(file.set_permissions(old.permissions()))
            .and_then(|()| std::fs::rename(&draft, path))
            .inspect_err(|_| drop(std::fs::remove_file(&draft)))
    };
    replace().context(format!("write {}", path.display()))
}

/// Text from a file or a neighbour must not drive the terminal.
pub fn tamed(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn note(text: impl Display) {
    writeln!(std::io::stderr(), "{}", tamed(text)).ok();
}

/// A bar on a terminal; elsewhere, a line for each stage.
#[derive(Default)]
pub struct ProgressBar {
    bar: Option<indicatif::ProgressBar>,
    stage: String,
}

impl ProgressBar {
    const STEPS: u64 = 1000;

    pub fn show(&mut self, Progress { stage, done }: Progress) {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg:24} {bar:32} {percent:>3}% {elapsed}");
            indicatif::ProgressBar::new(Self::STEPS).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        if stage != self.stage {
            if bar.is_hidden() {
                note(format!("{stage} ..."));
            }
            bar.set_message(stage.clone());
            self.stage = stage;
        }
        bar.set_position((done * Self::STEPS as f64) as u64);
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        self.bar.iter().for_each(indicatif::ProgressBar::finish_and_clear);
    }
}
