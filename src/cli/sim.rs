use std::path::PathBuf;
use std::time::Instant;

use super::output::{self, ProgressBar};
use super::{Global, Verdict, input, test};
use crate::control::Progress;
use crate::error::Result;
use crate::scenario::{self, Scenario};

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[command(flatten)]
    test: test::Args,
    #[command(flatten)]
    files: super::report::Files,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    let (started, (_, plan)) = (Instant::now(), input::load(&args.file)?);
    let scenario = Scenario::new(&plan, &args.test.name, &args.test.options.to_options())?;
    args.files.check()?;
    let mut bar = ProgressBar::default();
    let outcome = scenario::simulate(&plan, &scenario, move |stage, done| {
        bar.show(Progress { stage: stage.into(), done });
        true
    })?;
    output::note(format!("simulated in {:.2} s", started.elapsed().as_secs_f64()));
    args.files.publish(global, outcome)
}
