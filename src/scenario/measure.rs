//! From the ledger and the agents' counters to a report.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Scenario;
use super::flows::Flow;
use super::paths::Path;
use crate::diagnose::{Evidence, FlowFacts};
use crate::engine::{Network, Plane};
use crate::kernel::loss_counters::LossCounts;
use crate::lab::qos::LabQos;
use crate::lab::spec::{Pattern, TestKind};
use crate::lab::{Node, NodeId, Plan, Role};
use crate::model::DropReason;
use crate::report::SizeClass;
use crate::report::{
    Clock, DropRecord, FlowReport, Outcome, Phase, PortReport, ReceiverReport, SCHEMA, SpineShare, Totals,
};
use crate::traffic::{DropPlace, FlowLedger, Protocol, StreamPlan};
use crate::units::{BitRate, Bytes, Time};

type KernelLosses = BTreeMap<NodeId, LossCounts>;

pub struct Measured<'a> {
    pub paths: &'a [Path],
    pub sessions_lost: u64,
    pub kernel_losses: KernelLosses,
    pub wall: Duration,
    pub clock: Clock,
    pub phases: Vec<Phase>,
}

pub fn losses_since(before: KernelLosses, mut after: KernelLosses) -> KernelLosses {
    for (node, counts) in &mut after {
        for (reason, count) in counts {
            *count = count.saturating_sub(before.get(node).and_then(|counts| counts.get(reason)).copied().unwrap_or(0));
        }
    }
    after
}

pub fn outcome(plan: &Plan, scenario: &Scenario, network: &Network<impl Plane>, mut measured: Measured) -> Outcome {
    let mut ledgers = network.traffic.ledger.flows.clone();
    ledgers.iter_mut().for_each(|ledger| explain_vanished(ledger, &mut measured.kernel_losses));
    let last_arrival = ledgers.iter().map(|ledger| ledger.last_arrival).max().unwrap_or_default();
    let windows: Vec<[Time; 2]> = scenario
        .flows
        .iter()
        .zip(&ledgers)
        .map(|(flow, ledger)| window(scenario, &scenario.streams[flow.streams.start], ledger))
        .collect();
    let flows: Vec<FlowReport> = (scenario.flows.iter().zip(&ledgers).zip(&windows))
        .map(|((flow, ledger), [start, end])| flow_report(plan, scenario, flow, ledger, *end - *start, measured.paths))
        .collect();
    let ports = plan
        .ports()
        .filter_map(|(id, _)| Some(PortReport::new(plan, id, network.port(id)?, &network.test_counters(id))));
    let ports: Vec<PortReport> = ports.collect();
    let span = windows.iter().map(|[_, end]| *end).max().unwrap_or(last_arrival);
    let warmup = scenario.spec.warmup.unwrap_or_default();
    let totals = Totals {
        sessions_lost: measured.sessions_lost,
        model_seconds: span.as_seconds(),
        completion_ns: completion(scenario, &ledgers, |_| true).map(Time::as_nanos),
        bus_bandwidth_bps: bus_bandwidth(scenario, &ledgers),
        ..totals(&ledgers, &flows, &ports, span - warmup, measured.wall)
    };
    let (unaccounted, drops) = drop_records(plan, &ledgers).into_iter().partition(|r| r.reason == DropReason::Vanished);
    Outcome {
        schema: SCHEMA,
        lab: plan.name.to_string(),
        test: scenario.name.clone(),
        seed: scenario.options.seed,
        clock: measured.clock,
        phases: measured.phases,
        spines: spine_shares(plan, scenario, network),
        totals,
        transport: scenario.spec.transport,
        warmup_seconds: warmup.as_seconds(),
        completion_times: completion_times(scenario, &flows),
        receivers: receivers(plan, scenario, network, &windows),
        flows,
        drops,
        unaccounted,
        dpus: crate::report::DpuReport::all(&ports),
        ports,
        nodes: crate::report::NodeReport::all(plan),
        ..Outcome::default()
    }
}

/// A packet that vanished in a node is a drop only if that node's kernel counted one; else it stays unaccounted.
fn explain_vanished(ledger: &mut FlowLedger, kernel_losses: &mut KernelLosses) {
    let vanished: Vec<(DropPlace, u64)> =
        ledger.drops.clone().into_iter().filter(|(place, _)| place.reason == DropReason::Vanished).collect();
    for (place, mut missing) in vanished {
        for (reason, counted) in kernel_losses.get_mut(&place.port.node).into_iter().flatten() {
            let explained = missing.min(*counted);
            (missing, *counted) = (missing - explained, *counted - explained);
            *ledger.drops.entry(DropPlace { reason: *reason, ..place }).or_default() += explained;
        }
        ledger.drops.insert(place, missing);
    }
    ledger.drops.retain(|_, count| *count > 0);
}

/// From the flow's start until its last packet arrived, or until its time was up if that is later.
fn window(scenario: &Scenario, stream: &StreamPlan, ledger: &FlowLedger) -> [Time; 2] {
    let runs_by_the_clock = stream.size.is_none() && scenario.kind != Some(TestKind::Convergence);
    let time_up = stream.stop.filter(|_| runs_by_the_clock).unwrap_or_default();
    let start = stream.start.max(scenario.spec.warmup.unwrap_or_default());
    [start, ledger.last_arrival.max(time_up).max(start)]
}

/// From the first start to the last byte of the chosen flows that have a size, if all of them finished.
fn completion(scenario: &Scenario, ledgers: &[FlowLedger], chosen: fn(&StreamPlan) -> bool) -> Option<Time> {
    let flows = scenario.flows.iter().map(|flow| &scenario.streams[flow.streams.start]).zip(ledgers);
    let sized = flows.filter(|(stream, _)| stream.size.is_some() && chosen(stream));
    let ends: Option<Vec<Time>> =
        sized.clone().map(|(_, ledger)| (ledger.unfinished == 0).then_some(ledger.last_arrival)).collect();
    Some(ends?.into_iter().max()? - sized.map(|(stream, _)| stream.start).min()?)
}

/// As nccl-tests defines it: the size over the time, times 2(n-1)/n. That is what each rank sends.
fn bus_bandwidth(scenario: &Scenario, ledgers: &[FlowLedger]) -> Option<u64> {
    let sent = scenario.streams.iter().find(|stream| stream.feeds.is_some())?.size?;
    Some(BitRate::of(sent, completion(scenario, ledgers, |stream| stream.feeds.is_some())?).0)
}

/// By powers of ten of the size, for flows that arrive at random.
fn completion_times(scenario: &Scenario, flows: &[FlowReport]) -> Vec<SizeClass> {
    let mut classes: BTreeMap<u64, Vec<Option<u64>>> = BTreeMap::new();
    for (_, report) in
        scenario.flows.iter().zip(flows).filter(|(flow, _)| scenario.spec.flows[flow.spec].pattern == Pattern::Random)
    {
        let up_to = 10u64.pow(report.size_bytes.unwrap_or(0).saturating_sub(1).max(1000).ilog10() + 1);
        classes.entry(up_to).or_default().push(report.completion_ns);
    }
    let class = |(up_to_bytes, times): (u64, Vec<Option<u64>>)| {
        let mut finished: Vec<u64> = times.iter().flatten().copied().collect();
        finished.sort_unstable();
        let [p50_ns, p95_ns, p99_ns] = [50, 95, 99].map(|percent| {
            finished.get((finished.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
        });
        SizeClass { up_to_bytes, flows: times.len(), unfinished: times.len() - finished.len(), p50_ns, p95_ns, p99_ns }
    };
    classes.into_iter().map(class).collect()
}

/// What the diagnosis may look at. The test's name is not among it.
pub fn evidence<'a>(
    plan: &'a Plan,
    scenario: &Scenario,
    network: &Network<impl Plane>,
    settings: &'a LabQos,
    paths: &'a [Path],
    outcome: &'a Outcome,
) -> Evidence<'a> {
    let flows = scenario.flows.iter().zip(&outcome.flows).map(|(flow, report)| {
        let stream = &scenario.streams[flow.streams.start];
        FlowFacts {
            report,
            paths: &paths[flow.streams.clone()],
            is_greedy: stream.rate.is_none() && stream.size.is_none(),
            rate: stream.rate.map(|rate| BitRate(rate.0 * flow.streams.len() as u64)),
        }
    });
    let timeout = match &scenario.protocol {
        Protocol::Roce(settings) => settings.timeout,
        _ => Time::ZERO,
    };
    let links = plan.ports().filter_map(|(id, _)| Some((id, network.port(id)?.link?))).collect();
    Evidence::new(plan, settings, outcome, flows.collect(), links, timeout)
}

fn flow_report(
    plan: &Plan,
    scenario: &Scenario,
    flow: &Flow,
    ledger: &FlowLedger,
    span: Time,
    paths: &[Path],
) -> FlowReport {
    let streams = &scenario.streams[flow.streams.clone()];
    let size: Option<Bytes> = streams.iter().map(|stream| stream.size).sum();
    let explained = ledger.drops.iter().filter(|(place, _)| place.reason != DropReason::Vanished);
    let percentile =
        |quantile: f64| ledger.latency.value_at_quantile(quantile).clamp(ledger.fastest_ns(), ledger.slowest_ns());
    FlowReport {
        from: flow.from.label(plan),
        to: flow.to.label(plan),
        dscp: flow.dscp,
        sent_packets: ledger.sent,
        received_packets: ledger.received,
        dropped_packets: explained.map(|(_, count)| count).sum(),
        reordered_packets: ledger.reordered,
        ecn_marked_packets: ledger.marked,
        retransmitted_packets: ledger.retransmitted,
        naks: ledger.naks,
        timeouts: ledger.timeouts,
        cnps: ledger.cnps,
        failed_connections: ledger.failed_connections,
        size_bytes: size.map(|size| size.0),
        completion_ns: size
            .filter(|_| ledger.unfinished == 0)
            .map(|_| (ledger.last_arrival - streams[0].start).as_nanos()),
        goodput_bps: BitRate::of(ledger.payload, span).0,
        latency_min_ns: ledger.fastest_ns(),
        latency_p50_ns: percentile(0.5),
        latency_p99_ns: percentile(0.99),
        latency_max_ns: ledger.slowest_ns(),
        paths: paths[flow.streams.clone()]
            .iter()
            .map(|path| path.iter().map(|port| plan.label(*port)).collect())
            .collect(),
    }
}

fn totals(ledgers: &[FlowLedger], flows: &[FlowReport], ports: &[PortReport], span: Time, wall: Duration) -> Totals {
    let sum = |count: fn(&FlowReport) -> u64| flows.iter().map(count).sum::<u64>();
    let (sent, received, dropped) = (sum(|f| f.sent_packets), sum(|f| f.received_packets), sum(|f| f.dropped_packets));
    let payload: Bytes = ledgers.iter().map(|ledger| ledger.payload).sum();
    let [latency_p50_ns, latency_p99_ns] = FlowLedger::latencies_ns(ledgers, [50.0, 99.0]);
    let squares: f64 = flows.iter().map(|flow| (flow.goodput_bps as f64).powi(2)).sum();
    Totals {
        sent_packets: sent,
        received_packets: received,
        dropped_packets: dropped,
        unaccounted_packets: sent as i64 - received as i64 - dropped as i64,
        reordered_packets: sum(|flow| flow.reordered_packets),
        duplicate_packets: ledgers.iter().map(|ledger| ledger.duplicates).sum(),
        received_bytes: payload.0,
        jitter_ns: flows.iter().map(FlowReport::jitter_ns).max().unwrap_or(0),
        pause_frames_sent: ports.iter().filter(|port| !port.pcie).map(|port| port.pause_frames_sent).sum(),
        pause_frames_received: ports.iter().filter(|port| !port.pcie).map(|port| port.pause_frames_received).sum(),
        ecn_marked_packets: ledgers.iter().map(|ledger| ledger.marked).sum(),
        goodput_bps: BitRate::of(payload, span).0,
        fairness: (sum(|flow| flow.goodput_bps) as f64).powi(2) / (flows.len() as f64 * squares).max(1.0),
        latency_p50_ns,
        latency_p99_ns,
        wall_seconds: wall.as_secs_f64(),
        retransmitted_packets: sum(|flow| flow.retransmitted_packets),
        timeouts: sum(|flow| flow.timeouts),
        cnps: sum(|flow| flow.cnps),
        failed_connections: sum(|flow| flow.failed_connections),
        ..Totals::default()
    }
}

fn receivers(
    plan: &Plan,
    scenario: &Scenario,
    network: &Network<impl Plane>,
    windows: &[[Time; 2]],
) -> Vec<ReceiverReport> {
    let mut active: BTreeMap<NodeId, ([Time; 2], Bytes)> = BTreeMap::new();
    for ((flow, [start, end]), ledger) in scenario.flows.iter().zip(windows).zip(&network.traffic.ledger.flows) {
        let ([first, last], on_wire) = active.entry(flow.to.node).or_insert(([*start, *end], Bytes::ZERO));
        (*first, *last, *on_wire) = (*start.min(first), *end.max(last), *on_wire + ledger.on_wire);
    }
    let report = |(id, ([first, last], on_wire)): (NodeId, ([Time; 2], Bytes))| {
        let node = plan.node(id);
        let speeds = |node: &Node, pcie: bool| -> u64 {
            node.ports()
                .filter(|(_, port)| port.is_pcie == pcie)
                .filter_map(|(id, _)| network.port(id)?.link)
                .map(|link| link.speed.0)
                .sum()
        };
        // Behind a DPU, its uplinks may be the narrower way in.
        let dpus = node.ports.values().filter(|port| port.is_pcie).filter_map(|port| port.peer);
        let capacity =
            speeds(node, false) + speeds(node, true).min(dpus.map(|slot| speeds(plan.node(slot.node), false)).sum());
        let busy = BitRate::of(on_wire, last - first).0 as f64 / capacity.max(1) as f64;
        ReceiverReport { node: node.name.to_string(), busy: if capacity == 0 { 0.0 } else { busy } }
    };
    active.into_iter().map(report).collect()
}

/// By the spines' own counters, on the test's priorities.
fn spine_shares(plan: &Plan, scenario: &Scenario, network: &Network<impl Plane>) -> Vec<SpineShare> {
    let dscps: std::collections::BTreeSet<_> = scenario.flows.iter().map(|flow| flow.dscp).collect();
    let share = |spine: &Node| {
        let received = spine.ports().filter_map(|(id, _)| {
            let (qos, counters) = (&network.port(id)?.qos, network.test_counters(id));
            let used: crate::units::PrioritySet = dscps.iter().map(|dscp| qos.classify(*dscp)).collect();
            Some(used.iter().map(|priority| counters.lanes[priority.index()].rx_packets).sum::<u64>())
        });
        SpineShare { node: spine.name.to_string(), packets: received.sum() }
    };
    plan.switches().filter(|switch| switch.role == Role::Spine).map(share).collect()
}

fn drop_records(plan: &Plan, ledgers: &[FlowLedger]) -> Vec<DropRecord> {
    let mut places: BTreeMap<DropPlace, u64> = BTreeMap::new();
    ledgers
        .iter()
        .flat_map(|ledger| &ledger.drops)
        .for_each(|(place, count)| *places.entry(*place).or_default() += count);
    let record = |(DropPlace { port, priority, reason }, packets): (DropPlace, u64)| DropRecord {
        node: plan.node(port.node).name.to_string(),
        port: port.port.to_string(),
        priority,
        reason,
        packets,
    };
    places.into_iter().map(record).collect()
}
