use std::net::Shutdown;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use nix::sys::signal::{SigSet, Signal};

use super::output::{self, ProgressBar};
use super::{Global, Verdict, input};
use crate::control::{Client, LabFolder, Registry, Request, tear_down};
use crate::error::{Context, Result, error};
use crate::report::{Status, counted};
use crate::supervisor::{self, preflight};
use crate::units::Time;

#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    /// How long routing may take to converge before the lab is rolled back
    #[arg(long, default_value = "60s", value_name = "TIME")]
    timeout: Time,
}

pub fn run(global: &Global, args: Args) -> Result<Verdict> {
    let started = Instant::now();
    let (mut source, plan) = input::load(&args.file)?;
    if let Some(other) = global.lab.as_ref().filter(|lab| *lab != plan.name.as_str()) {
        return Err(error!("{} describes the lab {}, not {other}", source.file, plan.name));
    }
    let queueing = preflight::check(&plan)?;
    source.file = std::path::absolute(&args.file).map_or(source.file, |path| path.display().to_string());

    let interrupts = hold_interrupts()?;
    let registry = Registry::lock()?;
    let folder = registry.claim(&plan.name)?;
    let launched = supervisor::launch(&folder, &source.file);
    drop(registry);
    let request = Request::Up { source, queueing, timeout: args.timeout };
    let status =
        launched.and_then(|()| build(&folder, &request, interrupts)).inspect_err(|_| match tear_down(&folder) {
            Ok(()) => output::note("rolled back: nothing is left of the lab"),
            Err(error) => output::note(format!("error while rolling back: {error}")),
        })?;

    let (nodes, cables) = (counted(status.nodes.len(), "node"), counted(status.cables.len(), "cable"));
    let sessions = counted(status.sessions.len() / 2, "session");
    let seconds = started.elapsed().as_secs_f64();
    global.print_either(&status, format!("{} is up: {nodes}, {cables}, {sessions} in {seconds:.2} s\n", plan.name))
}

/// From here on, these signals wait to be asked for, so that nothing is left half made or half removed.
pub fn hold_interrupts() -> Result<SigSet> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block().context("block signals").map(|()| signals)
}

fn build(folder: &LabFolder, request: &Request, interrupts: SigSet) -> Result<Status> {
    let client = Client::connect(folder)?;
    let (stream, interrupted) =
        (client.stream.try_clone().context("watch for Ctrl-C")?, Arc::new(AtomicBool::new(false)));
    let flag = interrupted.clone();
    std::thread::spawn(move || {
        interrupts.wait().ok();
        flag.store(true, Ordering::SeqCst);
        stream.shutdown(Shutdown::Read).ok();
    });
    let mut bar = ProgressBar::default();
    let status = client.ask(request, |progress| bar.show(progress));
    if interrupted.load(Ordering::SeqCst) {
        return Err(error!("interrupted"));
    }
    status.map_err(|error| {
        let log = std::fs::read_to_string(folder.log()).unwrap_or_default();
        if error == folder.supervisor_gone() { error!("the supervisor died: {}", log.trim()) } else { error }
    })
}
