//! Holds an outcome against what the test expects.

use std::collections::BTreeSet;

use super::Scenario;
use crate::lab::Plan;
use crate::lab::PortRef;
use crate::lab::qos::{NodeQos, Overrides};
use crate::lab::spec::ExpectedFinding;
use crate::lab::spec::{Bound, Metric, TestKind, UniqueMap};
use crate::report::{Check, Finding, FlowReport, Outcome, grouped};
use crate::units::Dscp;

/// The test's code points that some port treats as lossless.
pub fn lossless_dscps(plan: &Plan, scenario: &Scenario, overrides: &Overrides) -> BTreeSet<Dscp> {
    let used: BTreeSet<Dscp> = scenario.flows.iter().map(|flow| flow.dscp).collect();
    let ports = plan.nodes.values().flat_map(|node| NodeQos::resolve(plan, node, overrides).ports);
    ports
        .flat_map(|(_, qos)| used.iter().copied().filter(move |dscp| qos.lossless.contains(qos.classify(*dscp))))
        .collect()
}

pub fn judge(plan: &Plan, scenario: &Scenario, pfc: Option<bool>, mut outcome: Outcome) -> Outcome {
    outcome.pfc = !lossless_dscps(plan, scenario, &scenario.overrides(pfc)).is_empty();
    // `--pfc off` does not change what the lab promises, so its losses fail the test.
    let promised = lossless_dscps(plan, scenario, &scenario.overrides(pfc.filter(|on| *on)));
    let mut checks = default_checks(scenario, &outcome, &promised);
    for (metric, bound) in scenario.spec.expect.iter() {
        checks.push(bounded(metric.to_string(), *metric, bound, of_test(*metric, &outcome)));
    }
    for (flow, report) in scenario.flows.iter().zip(&outcome.flows) {
        for (metric, bound) in scenario.spec.flows[flow.spec].expect.iter() {
            checks.push(bounded(format!("{metric} of {}", report.label()), *metric, bound, of_flow(*metric, report)));
        }
    }
    checks.extend(scenario.spec.findings.as_ref().map(|expected| findings_check(&expected.0, &outcome)));
    Outcome { passed: checks.iter().all(|check| check.passed), checks, ..outcome }
}

fn none_of(name: &str, count: u64) -> Check {
    Check { name: name.into(), expected: "0".into(), found: grouped(count), passed: count == 0 }
}

/// Each applies unless the test, or the flow, says what it expects instead.
fn default_checks(scenario: &Scenario, outcome: &Outcome, lossless: &BTreeSet<Dscp>) -> Vec<Check> {
    let unbounded = |metrics: &[Metric]| -> Vec<&FlowReport> {
        let mentions = |bounds: &UniqueMap<Metric, Bound>| metrics.iter().any(|metric| bounds.contains_key(metric));
        let flows = scenario.flows.iter().zip(&outcome.flows).filter(|_| !mentions(&scenario.spec.expect));
        flows.filter(|(flow, _)| !mentions(&scenario.spec.flows[flow.spec].expect)).map(|(_, report)| report).collect()
    };
    let totals = &outcome.totals;
    let mut checks = vec![none_of("unaccounted packets", totals.unaccounted_packets.unsigned_abs())];
    checks.extend((totals.duplicate_packets > 0).then(|| none_of("duplicate packets", totals.duplicate_packets)));
    let silent = unbounded(&[Metric::ReceivedPackets, Metric::Goodput, Metric::Loss])
        .into_iter()
        .filter(|flow| flow.received_packets == 0);
    checks.extend(
        Some(none_of("flows that delivered nothing", silent.count() as u64))
            .filter(|check| !check.passed || scenario.kind == Some(TestKind::Reachability)),
    );
    let failed = unbounded(&[Metric::Timeouts]).iter().map(|flow| flow.failed_connections).sum();
    checks.extend((failed > 0).then(|| none_of("connections that ran out of retries", failed)));
    let mut promised = unbounded(&[Metric::DroppedPackets, Metric::Loss]);
    promised.retain(|flow| lossless.contains(&flow.dscp));
    if !promised.is_empty() && scenario.kind != Some(TestKind::Convergence) {
        checks.push(none_of("drops on a lossless priority", promised.iter().map(|flow| flow.dropped_packets).sum()));
    }
    checks
}

fn bounded(name: String, metric: Metric, bound: &Bound, value: f64) -> Check {
    Check {
        name,
        expected: bound.to_string(),
        found: if value.is_infinite() { "never".into() } else { metric.show(value) },
        passed: bound.admits(metric, value) == Ok(true),
    }
}

/// What never finished took for ever.
fn seconds(nanos: Option<u64>) -> f64 {
    nanos.map_or(f64::INFINITY, |nanos| nanos as f64 / 1e9)
}

/// Every listed finding must be there, and no alarm of another kind.
fn findings_check(expected: &[ExpectedFinding], outcome: &Outcome) -> Check {
    let names = |finding: &Finding, place: &PortRef| {
        finding.ports.iter().chain([&finding.place]).any(|named| named.eq_ignore_ascii_case(&place.to_string()))
    };
    let is_there = |one: &ExpectedFinding| {
        outcome
            .findings
            .iter()
            .any(|found| found.kind == one.kind && one.place.as_ref().is_none_or(|place| names(found, place)))
    };
    let is_listed = |found: &&Finding| expected.iter().any(|one| one.kind == found.kind);
    let list = |items: Vec<String>| if items.is_empty() { "no alarm".into() } else { items.join(", ") };
    let shown = outcome.findings.iter().filter(|found| found.alarm || is_listed(found));
    Check {
        name: "findings".into(),
        expected: list(expected.iter().map(ToString::to_string).collect()),
        found: list(shown.clone().map(|found| format!("{} at {}", found.kind, found.place)).collect()),
        passed: expected.iter().all(is_there) && shown.clone().all(|found| is_listed(&found)),
    }
}

fn of_test(metric: Metric, outcome: &Outcome) -> f64 {
    let totals = &outcome.totals;
    match metric {
        Metric::SentPackets => totals.sent_packets as f64,
        Metric::ReceivedPackets => totals.received_packets as f64,
        Metric::DroppedPackets => totals.dropped_packets as f64,
        Metric::Loss => totals.loss(),
        Metric::PauseFrames => totals.pause_frames_sent as f64,
        Metric::Goodput => totals.goodput_bps as f64,
        Metric::ReceiverBusy => outcome.least_busy_receiver(),
        Metric::Fairness => totals.fairness,
        Metric::EcnMarkedPackets => totals.ecn_marked_packets as f64,
        Metric::RetransmittedPackets => totals.retransmitted_packets as f64,
        Metric::Timeouts => totals.timeouts as f64,
        Metric::SessionsLost => totals.sessions_lost as f64,
        Metric::CompletionTime => seconds(totals.completion_ns),
        Metric::BusBandwidth => totals.bus_bandwidth_bps.unwrap_or(0) as f64,
        Metric::Imbalance => outcome.imbalance(),
        Metric::Jitter => totals.jitter_ns as f64 / 1e9,
        Metric::ReorderedPackets => totals.reordered_packets as f64,
        Metric::Outage => outcome.phases.iter().map(|phase| phase.outage_wall_ms / 1e3).fold(0.0, f64::max),
        Metric::LatencyP50 => totals.latency_p50_ns as f64 / 1e9,
        Metric::LatencyP99 => totals.latency_p99_ns as f64 / 1e9,
    }
}

fn of_flow(metric: Metric, flow: &FlowReport) -> f64 {
    match metric {
        Metric::SentPackets => flow.sent_packets as f64,
        Metric::ReceivedPackets => flow.received_packets as f64,
        Metric::DroppedPackets => flow.dropped_packets as f64,
        Metric::Loss => flow.loss(),
        Metric::Jitter => flow.jitter_ns() as f64 / 1e9,
        Metric::ReorderedPackets => flow.reordered_packets as f64,
        Metric::EcnMarkedPackets => flow.ecn_marked_packets as f64,
        Metric::RetransmittedPackets => flow.retransmitted_packets as f64,
        Metric::Timeouts => flow.timeouts as f64,
        Metric::CompletionTime => seconds(flow.completion_ns),
        Metric::Goodput => flow.goodput_bps as f64,
        Metric::LatencyP50 => flow.latency_p50_ns as f64 / 1e9,
        Metric::LatencyP99 => flow.latency_p99_ns as f64 / 1e9,
        // Refused when the test is read; no bound admits it.
        _ => f64::NAN,
    }
}
