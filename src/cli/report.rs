use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Global, Verdict, output};
use crate::error::{Context, Result, error};
use crate::report::{self, Outcome, SCHEMA};

#[derive(clap::Args)]
pub struct Args {
    /// What `test`, `sim` or `run` printed with --json
    #[arg(value_name = "RESULT.json")]
    file: PathBuf,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Args)]
pub struct Files {
    /// Also write the result as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write it as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write it as Markdown, for a CI job's summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

type Render = fn(&[Outcome]) -> String;

impl Files {
    fn wanted(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let all: [(_, Render); 3] =
            [(&self.html, report::page), (&self.junit, report::junit), (&self.markdown, report::markdown)];
        all.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }

    pub fn check(&self) -> Result<()> {
        self.wanted().try_for_each(|(path, _)| output::check_writable(path))
    }

    pub fn write(&self, outcomes: &[Outcome]) -> Result<()> {
        self.wanted().try_for_each(|(path, render)| output::write_file(path, render(outcomes).as_bytes()))
    }

    pub(super) fn publish(&self, global: &Global, outcome: Outcome) -> Result<Verdict> {
        let verdict = global.print(&outcome).and(Ok(Verdict::of(outcome.passed)));
        self.write(&[outcome]).and(verdict)
    }

    pub(super) fn publish_all(&self, global: &Global, outcomes: &[Outcome]) -> Result<Verdict> {
        let failed = outcomes.iter().filter(|outcome| !outcome.passed).count();
        let texts: String = outcomes.iter().map(|outcome| format!("{outcome}\n")).collect();
        let json = serde_json::json!({"schema": SCHEMA, "passed": failed == 0, "tests": outcomes});
        global.print_either(&json, format!("{texts}{} passed, {failed} failed\n", outcomes.len() - failed))?;
        self.write(outcomes).map(|()| Verdict::of(failed == 0))
    }
}

fn read(path: &Path) -> Result<Vec<Outcome>> {
    const MOST_BYTES: u64 = 2_000_000_000;
    #[derive(Deserialize)]
    struct Stored {
        schema: u32,
        tests: Option<Vec<Outcome>>,
    }
    let (mut bytes, name) = (Vec::new(), path.display());
    let file = std::fs::File::open(path).context(format!("read {name}"))?;
    std::io::Read::read_to_end(&mut std::io::Read::take(file, MOST_BYTES), &mut bytes)
        .context(format!("read {name}"))?;
    let text = crate::lab::Source::decode_any(&name.to_string(), &bytes)?.text;
    let foreign = |cause: String| {
        error!("{name} is not the result of a test: {cause}").help("save one with `labctl test NAME --json > FILE`")
    };
    let stored: Stored = serde_json::from_str(&text).map_err(|error| foreign(error.to_string()))?;
    if stored.schema > SCHEMA {
        return Err(error!("{name} has schema {}, and comes from a newer labctl", stored.schema));
    }
    let outcomes = stored.tests.map_or_else(|| serde_json::from_str(&text).map(|one| vec![one]), Ok);
    let outcomes: Vec<Outcome> = outcomes.map_err(|error| foreign(error.to_string()))?;
    if outcomes.iter().any(|outcome| outcome.checks.is_empty()) {
        Err(foreign("it has no checks".into()))
    } else {
        Ok(outcomes)
    }
}

/// A failed test is no failure to render it.
pub fn run(global: &Global, Args { file, files }: Args) -> Result<Verdict> {
    files.check()?;
    match <[Outcome; 1]>::try_from(read(&file)?) {
        Ok([outcome]) => files.publish(global, outcome),
        Err(outcomes) => files.publish_all(global, &outcomes),
    }
    .and(Ok(Verdict::Passed))
}
