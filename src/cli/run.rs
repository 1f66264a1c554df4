use std::path::PathBuf;

use super::output::{self, ProgressBar};
use super::{Global, Verdict, input, up};
use crate::control::{Client, LabFolder, Request};
use crate::error::{Result, error};
use crate::report::Outcome;
use crate::scenario::{self, Options, Scenario};

#[derive(clap::Args)]
pub struct Args {
    /// If left out, the only YAML file in this folder
    file: Option<PathBuf>,
    /// Only this test; may be given several times
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    #[command(flatten)]
    files: super::report::Files,
}

pub fn run(global: &Global, Args { file, test: mut names, files }: Args) -> Result<Verdict> {
    let only_one = || {
        <[PathBuf; 1]>::try_from(input::files_here())
            .map_err(|found| error!("this folder has {} YAML files; name the lab's", found.len()))
    };
    let (source, plan) = input::load(&file.map_or_else(|| only_one().map(|[only]| only), Ok)?)?;
    if names.is_empty() {
        names = if plan.tests.is_empty() {
            vec!["reachability".into()]
        } else {
            plan.tests.keys().map(ToString::to_string).collect()
        };
    }
    let options = Options { seed: 1, ..Options::default() };
    let scenarios = names.iter().map(|name| Scenario::new(&plan, name, &options)).collect::<Result<Vec<_>>>()?;
    files.check()?;

    let run_one = |lab: &LabFolder, scenario: &Scenario| -> Result<Outcome> {
        if scenario.needs_the_simulator(&plan) {
            output::note(format!("{} runs in the simulator, which alone has `fabric: credit`", scenario.name));
            return scenario::simulate(&plan, scenario, |_, _| !Client::is_abandoned());
        }
        let mut bar = ProgressBar::default();
        Client::connect(lab)?
            .ask(&Request::Test { name: scenario.name.clone(), options: options.clone() }, |progress| {
                bar.show(progress)
            })
    };
    // A test that cannot run is a failure of its own, so that the others' results are kept.
    let run_all = |lab: &LabFolder| {
        let outcome = |scenario: &Scenario| {
            run_one(lab, scenario)
                .unwrap_or_else(|error| Outcome::not_run(plan.name.as_str(), &scenario.name, &error.cause))
        };
        Ok(scenarios.iter().map(outcome).collect::<Vec<Outcome>>())
    };
    files.publish_all(global, &up::for_a_while(source, &plan, run_all)?)
}
