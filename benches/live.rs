//! Times the release binary on real labs, as a user would run it. Needs root. See `docs/performance.md`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::{Lab, bundled, number};

fn report(what: &str, mut samples: Vec<f64>, unit: &str, target: std::ops::Range<f64>) {
    samples.sort_by(f64::total_cmp);
    let (least, median, most) = (samples[0], samples[samples.len() / 2], samples[samples.len() - 1]);
    let bound = if target.start > 0.0 { format!("at least {}", target.start) } else { format!("under {}", target.end) };
    let verdict = if target.contains(&median) { "met" } else { "MISSED" };
    println!("{what:34} {median:7.3} {unit:5} ({least:.3} to {most:.3}, {} runs)  {bound}: {verdict}", samples.len());
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

fn up_and_down() {
    let cycle = |_| {
        let (lab, up) = timed(|| Lab::up(&bundled("pfc-incast")));
        (up, timed(|| drop(lab)).1)
    };
    let (ups, downs) = (0..9).map(cycle).unzip();
    report("up, 4x4 with 8 servers", ups, "s", 0.0..1.0);
    report("down", downs, "s", 0.0..0.3);
}

fn incast() {
    let lab = Lab::up(&bundled("pfc-incast"));
    let rate = |_| {
        let totals = &lab.test("incast")["totals"];
        number(&totals["received_bytes"]) * 8.0 / number(&totals["wall_seconds"]) / 1e9
    };
    report("lossless incast, in wall time", (0..5).map(rate).collect(), "Gb/s", 1.0..f64::MAX);
}

fn idle() {
    const WINDOW: Duration = Duration::from_secs(3);
    let lab = Lab::up(&bundled("pfc-incast"));
    let pids = lab.pids();
    let cpu_seconds = || -> f64 {
        let threads = pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten());
        let statistics =
            threads.flatten().filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
        statistics.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
    };
    // The supervisor's spare threads end after ten seconds, and would take their counts with them.
    std::thread::sleep(Duration::from_secs(12));
    let share = |_| {
        let before = cpu_seconds();
        std::thread::sleep(WINDOW);
        (cpu_seconds() - before) / WINDOW.as_secs_f64() * 100.0
    };
    report("idle lab, FRR included", (0..3).map(share).collect(), "% CPU", 0.0..2.0);
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let benchmarks: [(&str, fn()); _] = [("up", up_and_down), ("incast", incast), ("idle", idle)];
    for (name, run) in benchmarks {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}
