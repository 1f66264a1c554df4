//! A test's result. Rates and latencies are in model time; a field in wall time says so in its name.

use serde::{Deserialize, Serialize};

use super::PortReport;
use crate::lab::spec::{FindingKind, Transport};
use crate::model::DropReason;
use crate::units::{Dscp, Priority};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub schema: u32,
    pub lab: String,
    pub test: String,
    pub passed: bool,
    /// Whether any port treated the test's traffic as lossless.
    pub pfc: bool,
    pub seed: u64,
    pub transport: Transport,
    /// Rates, latencies and the figures of ports leave this much out at the start.
    pub warmup_seconds: f64,
    pub findings: Vec<Finding>,
    pub clock: Clock,
    pub totals: Totals,
    pub flows: Vec<FlowReport>,
    pub receivers: Vec<ReceiverReport>,
    pub spines: Vec<SpineShare>,
    pub completion_times: Vec<SizeClass>,
    /// Of a convergence test.
    pub phases: Vec<Phase>,
    pub drops: Vec<DropRecord>,
    /// Where packets went missing that no counter explains.
    pub unaccounted: Vec<DropRecord>,
    pub ports: Vec<PortReport>,
    pub checks: Vec<Check>,
    pub dpus: Vec<super::DpuReport>,
    pub nodes: Vec<super::NodeReport>,
    pub history: History,
    /// With `--compare`, the run without PFC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pfc_off: Option<Box<Outcome>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub mode: String,
    pub slipped_wall_seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub sent_packets: u64,
    pub received_packets: u64,
    pub dropped_packets: u64,
    pub unaccounted_packets: i64,
    pub reordered_packets: u64,
    pub duplicate_packets: u64,
    pub received_bytes: u64,
    pub pause_frames_sent: u64,
    pub pause_frames_received: u64,
    pub ecn_marked_packets: u64,
    pub retransmitted_packets: u64,
    pub timeouts: u64,
    pub cnps: u64,
    pub failed_connections: u64,
    pub sessions_lost: u64,
    /// Of the flows that have a size, if all of them finished.
    pub completion_ns: Option<u64>,
    pub bus_bandwidth_bps: Option<u64>,
    pub goodput_bps: u64,
    /// Jain's index over the flows' goodputs.
    pub fairness: f64,
    pub latency_p50_ns: u64,
    pub latency_p99_ns: u64,
    /// Of the flow that has most.
    pub jitter_ns: u64,
    pub model_seconds: f64,
    pub wall_seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FlowReport {
    pub from: String,
    pub to: String,
    pub dscp: Dscp,
    pub sent_packets: u64,
    pub received_packets: u64,
    pub dropped_packets: u64,
    pub reordered_packets: u64,
    pub goodput_bps: u64,
    pub ecn_marked_packets: u64,
    pub retransmitted_packets: u64,
    pub naks: u64,
    pub timeouts: u64,
    pub cnps: u64,
    pub failed_connections: u64,
    pub size_bytes: Option<u64>,
    pub completion_ns: Option<u64>,
    pub latency_min_ns: u64,
    pub latency_p50_ns: u64,
    pub latency_p99_ns: u64,
    pub latency_max_ns: u64,
    /// For each stream, the ports by which it left each node when the test began.
    pub paths: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReceiverReport {
    pub node: String,
    /// The share of its links' time that frames took while its flows ran.
    pub busy: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DropRecord {
    pub node: String,
    pub port: String,
    pub priority: Priority,
    pub reason: DropReason,
    pub packets: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub expected: String,
    pub found: String,
    pub passed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpineShare {
    pub node: String,
    pub packets: u64,
}

/// What happened and why, in plain words.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// Whether something is wrong, rather than worth knowing.
    pub alarm: bool,
    pub place: String,
    /// Every port that it is about; for a deadlock, the cycle in order.
    pub ports: Vec<String>,
    pub text: String,
    pub advice: String,
}

/// Completion times of the flows in one range of sizes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SizeClass {
    pub up_to_bytes: u64,
    pub flows: usize,
    pub unfinished: usize,
    pub p50_ns: u64,
    pub p95_ns: u64,
    pub p99_ns: u64,
}

/// Some flows and the busiest queues over time. Each list has a value for each of `sampled_at_ns`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub sampled_at_ns: Vec<u64>,
    /// These two cover the time since the sample before.
    pub goodput_bps: Vec<Trend>,
    pub paused_ns: Vec<Trend>,
    pub egress_queues: Vec<QueueHistory>,
    pub ingress_buffers: Vec<QueueHistory>,
    /// By percentile, over the whole test.
    pub latency_ns: Vec<(f64, u64)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trend {
    pub name: String,
    pub values: Vec<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueHistory {
    pub name: String,
    /// As they stood at the deepest sample.
    pub thresholds_bytes: Vec<(String, u64)>,
    pub bytes: Vec<u64>,
}

/// One fault, or its repair.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Phase {
    pub event: String,
    /// Of the flow that suffered most.
    pub outage_wall_ms: f64,
    /// Until every switch had its new routes.
    pub converged_wall_ms: f64,
    pub probe_interval_wall_ms: f64,
    /// Those that lost a probe.
    pub flows: Vec<FlowOutage>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FlowOutage {
    pub from: String,
    pub to: String,
    pub lost_packets: u64,
    pub outage_wall_ms: f64,
}

fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Totals {
    pub fn loss(&self) -> f64 {
        share(self.dropped_packets, self.sent_packets)
    }
}

impl FlowReport {
    pub fn loss(&self) -> f64 {
        share(self.dropped_packets, self.sent_packets)
    }

    /// The delay variation of RFC 5481, at the 99th percentile.
    pub fn jitter_ns(&self) -> u64 {
        self.latency_p99_ns.saturating_sub(self.latency_min_ns)
    }

    pub fn label(&self) -> String {
        format!("{} -> {}", self.from, self.to)
    }
}

impl Outcome {
    pub fn not_run(lab: &str, test: &str, cause: &str) -> Self {
        let check = Check { name: "the run".into(), expected: "complete".into(), found: cause.into(), passed: false };
        Self { schema: super::SCHEMA, lab: lab.into(), test: test.into(), checks: vec![check], ..Self::default() }
    }

    pub fn verdict(&self) -> &'static str {
        if self.passed { "PASS" } else { "FAIL" }
    }

    pub fn heading(&self) -> &'static str {
        if self.pfc { "PFC on" } else { "PFC off" }
    }

    /// Both of a comparison, or else this one.
    pub fn runs(&self) -> Vec<&Self> {
        self.pfc_off.as_deref().into_iter().chain([self]).collect()
    }

    /// How far the busiest or the idlest spine is from an equal share.
    pub fn imbalance(&self) -> f64 {
        let total: u64 = self.spines.iter().map(|spine| spine.packets).sum();
        let deviation = |spine: &SpineShare| (share(spine.packets, total) * self.spines.len() as f64 - 1.0).abs();
        self.spines.iter().map(deviation).fold(0.0, f64::max)
    }

    pub fn least_busy_receiver(&self) -> f64 {
        self.receivers.iter().map(|receiver| receiver.busy).reduce(f64::min).unwrap_or(0.0)
    }
}
