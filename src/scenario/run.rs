//! One test from start to verdict.

use std::time::{Duration, Instant};

use super::measure::{self, Measured};
use super::{Fabric, Scenario, judge, paths};
use crate::engine::{Network, Plane};
use crate::error::{Result, error};
use crate::lab::Plan;
use crate::lab::qos::{self, Overrides};
use crate::model::DropReason;
use crate::report::Outcome;
use crate::traffic::StreamPlan;
use crate::units::{Bytes, Quanta, Time};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(plan: &Plan, scenario: &Scenario, fabric: &mut impl Fabric) -> Result<Outcome> {
    if !scenario.options.compare {
        return run_once(plan, scenario, scenario.options.pfc, fabric);
    }
    let off = run_once(plan, scenario, Some(false), fabric)?;
    // A lab that makes any of the traffic lossless is run as it stands, faults and all.
    let as_it_stands = !judge::lossless_dscps(plan, scenario, &scenario.overrides(None)).is_empty();
    let on = run_once(plan, scenario, (!as_it_stands).then_some(true), fabric)?;
    Ok(Outcome { pfc_off: Some(Box::new(off)), ..on })
}

fn run_once(plan: &Plan, scenario: &Scenario, pfc: Option<bool>, fabric: &mut impl Fabric) -> Result<Outcome> {
    let overrides = scenario.overrides(pfc);
    qos::check(plan, &overrides)?;
    fabric.set_overrides(overrides);
    let outcome = send_traffic(plan, scenario, pfc, fabric);
    fabric.network(|network| network.plane.close_streams());
    fabric.set_overrides(Overrides::default());
    Ok(judge::judge(plan, scenario, pfc, outcome?))
}

fn send_traffic(plan: &Plan, scenario: &Scenario, pfc: Option<bool>, fabric: &mut impl Fabric) -> Result<Outcome> {
    let mut streams = scenario.streams.clone();
    fabric.network(|network| network.plane.open_streams(plan, &streams))?;
    let paths = paths::assign(plan, scenario, &mut streams, fabric)?;
    let mut watch = Watch::new(plan, &streams);
    let losses_before = fabric.kernel_losses();
    let label = format!("{}{}", scenario.name, pfc.map_or("", |on| if on { ", PFC on" } else { ", PFC off" }));

    fabric.network(|network| network.begin_test(streams, scenario.options.seed));
    let (started, mut reported, mut wanted) = (Instant::now(), Instant::now(), true);
    while wanted && fabric.network(|network| watch.advance(network)) {
        if reported.elapsed() > PROGRESS_INTERVAL {
            reported = Instant::now();
            let progress = fabric.network(|network| network.traffic.progress(network.now()));
            wanted = fabric.keep_going(&label, progress);
        }
    }
    let wall = started.elapsed();
    fabric.network(|network| watch.wind_down(network));
    if !wanted {
        return Err(error!("the test was interrupted"));
    }
    let kernel_losses = measure::losses_since(losses_before, fabric.kernel_losses());
    Ok(fabric.network(|network| measure::outcome(plan, scenario, network, Measured { paths, kernel_losses, wall })))
}

/// Moves the clock in slices, and notices when the test is over.
struct Watch {
    slice: Time,
    /// How long nothing may move before the fabric counts as stuck.
    patience: Time,
    last_counts: (u64, u64),
    last_movement: Time,
}

impl Watch {
    fn new(plan: &Plan, streams: &[StreamPlan]) -> Self {
        const PACKETS_PER_SLICE: u64 = 512;
        let packet_times =
            streams.iter().map(|stream| plan.port(stream.from).speed.time_for(Bytes(stream.payload.into())));
        let slice = packet_times.min().unwrap_or_default().0 * PACKETS_PER_SLICE / streams.len().max(1) as u64;
        let waits = plan.cables.iter().map(|cable| Quanta::MAX.duration_at(cable.speed) + cable.length.delay());
        let patience = (waits.max().unwrap_or_default() * 4).max(Time::millis(5));
        Self { slice: Time(slice).max(Time::micros(5)), patience, last_counts: (0, 0), last_movement: Time::ZERO }
    }

    fn step(&self, network: &mut Network<impl Plane>) {
        let now = network.now();
        let next = network.next_due().unwrap_or(now + self.patience);
        network.run_until(next.max(now) + self.slice);
        network.admit_strays();
    }

    /// Returns whether the test goes on.
    fn advance(&mut self, network: &mut Network<impl Plane>) -> bool {
        self.step(network);
        let (now, ledger) = (network.now(), &network.traffic.ledger);
        let counts = (ledger.sent, ledger.settled);
        if std::mem::replace(&mut self.last_counts, counts) != counts {
            self.last_movement = now;
        }
        if counts.0 == counts.1 && !network.traffic.has_more_to_send(now) {
            return false;
        }
        now < self.last_movement + self.patience
            || network.traffic.has_plans_after(now)
            || network.has_packets_in_flight()
    }

    /// Clears out what is stuck, and lets the last pause frames arrive, so that both ends have counted them.
    fn wind_down(&self, network: &mut Network<impl Plane>) {
        let now = network.now();
        network.traffic.halt(now);
        loop {
            network.flush_test(DropReason::Stuck);
            let out_of_patience = network.now() > now + self.patience && !network.has_frames_in_flight();
            let keeps_storming = network.now() > now + self.patience * 2 && !network.has_packets_in_flight();
            if network.is_calm() || out_of_patience || keeps_storming {
                return;
            }
            self.step(network);
        }
    }
}
