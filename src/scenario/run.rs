//! One test from start to verdict.

use std::time::{Duration, Instant};

use super::measure::{self, Measured};
use super::{Fabric, Pace, Scenario, convergence, judge, paths};
use crate::engine::{Network, Plane};
use crate::error::{Result, error};
use crate::lab::Plan;
use crate::lab::qos::{self, Overrides};
use crate::lab::spec::TestKind;
use crate::model::DropReason;
use crate::report::{Clock, Outcome};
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
    fabric.set_pace(Pace::Free)?;
    fabric.set_overrides(overrides);
    let wiring = fabric.wiring();
    let outcome = send_traffic(plan, scenario, pfc, fabric);
    fabric.network(|network| network.plane.close_streams());
    fabric.set_overrides(Overrides::default());
    if !(scenario.spec.events.is_empty() && scenario.spec.faults.0.is_empty()) && fabric.wiring() != wiring {
        fabric.set_wiring(wiring)?;
        fabric.await_routes()?;
    }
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
    let (started, slipped) = (Instant::now(), fabric.slipped());
    let is_paced = scenario.kind == Some(TestKind::Convergence);
    let phases = match is_paced {
        true => convergence::run(plan, scenario, fabric),
        false => run_freely(scenario, &label, &mut watch, fabric).map(|()| Vec::new()),
    };
    let wall = started.elapsed();
    fabric.set_pace(Pace::Free)?;
    fabric.network(|network| watch.wind_down(network));

    let kernel_losses = measure::losses_since(losses_before, fabric.kernel_losses());
    let clock = Clock {
        mode: if is_paced { "paced" } else { "free" }.into(),
        slipped_wall_seconds: (fabric.slipped() - slipped).as_secs_f64(),
    };
    let measured = Measured { paths, kernel_losses, wall, clock, phases: phases? };
    Ok(fabric.network(|network| measure::outcome(plan, scenario, network, measured)))
}

/// The clock stands still while routing answers an event, so the result does not depend on FRR's speed.
fn run_freely(scenario: &Scenario, label: &str, watch: &mut Watch, fabric: &mut impl Fabric) -> Result<()> {
    let (mut timetable, mut reported) = (scenario.timetable().into_iter().peekable(), Instant::now());
    let epoch = fabric.network(|network| network.now());
    loop {
        while let Some((_, step)) = timetable.next_if(|(at, _)| epoch + *at <= fabric.network(|network| network.now()))
        {
            fabric.act(&step)?;
            if step.is_announced() {
                fabric.await_routes()?;
            }
        }
        let next_event = timetable.peek().map_or(Time::NEVER, |(at, _)| epoch + *at);
        if !fabric.network(|network| watch.advance(network, next_event)) {
            return Ok(());
        }
        if reported.elapsed() > PROGRESS_INTERVAL {
            reported = Instant::now();
            let progress = fabric.network(|network| network.traffic.progress(network.now()));
            if !fabric.keep_going(label, progress) {
                return Err(error!("the test was interrupted"));
            }
        }
    }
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

    fn step(&self, network: &mut Network<impl Plane>, limit: Time) {
        let now = network.now();
        let next = network.next_due().unwrap_or(now + self.patience);
        network.run_until(limit.min(next.max(now) + self.slice));
        network.admit_strays();
    }

    /// Returns whether the test goes on.
    fn advance(&mut self, network: &mut Network<impl Plane>, next_event: Time) -> bool {
        self.step(network, next_event);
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
            || next_event != Time::NEVER
    }

    /// Clears out what is stuck, and lets the last pause frames arrive, so that both ends have counted them.
    fn wind_down(&self, network: &mut Network<impl Plane>) {
        let now = network.now();
        network.traffic.halt(now);
        while network.has_packets_in_flight() && network.now() < now + self.patience {
            self.step(network, Time::NEVER);
        }
        loop {
            network.flush_test(DropReason::Stuck);
            let out_of_patience = network.now() > now + self.patience && !network.has_frames_in_flight();
            let keeps_storming = network.now() > now + self.patience * 2 && !network.has_packets_in_flight();
            if network.is_calm() || out_of_patience || keeps_storming {
                return;
            }
            self.step(network, Time::NEVER);
        }
    }
}
