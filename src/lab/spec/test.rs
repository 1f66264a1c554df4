//! The keys of a test.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::{NodeSpec, OneOrMany, QosSpec, UniqueMap, keywords};
use crate::lab::{Action, Name, PortRef};
use crate::units::{BitRate, Bytes, Dscp, Ratio, Time, serde_as_text};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TestSpec {
    pub description: String,
    pub kind: Option<TestKind>,
    pub events: UniqueMap<Time, OneOrMany<Action>>,
    pub faults: OneOrMany<Action>,
    pub probe_interval: Option<Time>,
    pub flows: Vec<FlowSpec>,
    pub duration: Option<Time>,
    pub packet_size: Option<Bytes>,
    pub paths: Paths,
    pub qos: Option<QosSpec>,
    pub nodes: UniqueMap<Name, NodeSpec>,
    pub expect: UniqueMap<Metric, Bound>,
}

/// Traffic from each of `from` to each of `to`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowSpec {
    pub from: OneOrMany<PortRef>,
    pub to: OneOrMany<PortRef>,
    pub dscp: Option<Dscp>,
    pub rate: Option<BitRate>,
    pub size: Option<Bytes>,
    pub start: Option<Time>,
    pub duration: Option<Time>,
    pub packet_size: Option<Bytes>,
    pub streams: Option<u16>,
    #[serde(default)]
    pub via: OneOrMany<Name>,
    #[serde(default)]
    pub ipv6: bool,
    #[serde(default)]
    pub expect: UniqueMap<Metric, Bound>,
}

keywords! {
    /// A test that chooses its own flows unless it is given some. Every lab has one of each, under this name.
    pub enum TestKind ("kind of test") {
        Incast = "incast",
        Reachability = "reachability",
        Ecmp = "ecmp",
        Convergence = "convergence",
    }
}

keywords! {
    /// How streams are given their source ports, and so their ECMP paths.
    #[derive(Default)]
    pub enum Paths ("way to choose paths") {
        #[default]
        Spread = "spread",
        Hash = "hash",
    }
}

keywords! {
    /// A figure that `expect:` can bound.
    pub enum Metric ("figure") {
        SentPackets = "sent_packets",
        ReceivedPackets = "received_packets",
        DroppedPackets = "dropped_packets",
        Loss = "loss",
        PauseFrames = "pause_frames",
        Goodput = "goodput",
        ReceiverBusy = "receiver_busy",
        Fairness = "fairness",
        LatencyP50 = "latency_p50",
        LatencyP99 = "latency_p99",
        Imbalance = "imbalance",
        Outage = "outage",
    }
}

impl Metric {
    /// Reads a bound's quantity in this figure's base unit: packets, a share, bits per second or seconds.
    pub fn read(self, text: &str) -> Result<f64, String> {
        match self {
            Self::Loss | Self::ReceiverBusy | Self::Fairness | Self::Imbalance => match text.parse()? {
                Ratio(share) if share <= 1.0 => Ok(share),
                _ => Err(format!("`{text}` is unclear: {self} is a share, such as 0.3 or 30%")),
            },
            Self::Goodput if text == "0" => Ok(0.0),
            Self::Goodput => text.parse().map(|rate: BitRate| rate.0 as f64),
            Self::LatencyP50 | Self::LatencyP99 | Self::Outage => text.parse().map(Time::as_seconds),
            _ => text.replace('_', "").parse().map(|n: u64| n as f64).map_err(|_| format!("`{text}` is not a count")),
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Loss | Self::ReceiverBusy | Self::Imbalance => format!("{:.2}%", value * 100.0),
            Self::Fairness => format!("{value:.3}"),
            Self::Goodput => BitRate(value as u64).rounded(),
            Self::LatencyP50 | Self::LatencyP99 | Self::Outage => Time((value * 1e12) as u64).rounded(),
            _ => format!("{value}"),
        }
    }

    pub fn applies_to_a_flow(self) -> bool {
        !matches!(self, Self::PauseFrames | Self::ReceiverBusy | Self::Fairness | Self::Imbalance | Self::Outage)
    }
}

/// `0`, `> 30%`, `at least 95G` or `40G..60G`. The quantities stay text until the figure gives them a unit.
#[derive(Debug, Clone, PartialEq)]
pub struct Bound(String);

impl Bound {
    pub fn admits(&self, metric: Metric, value: f64) -> Result<bool, String> {
        type Comparison = fn(&f64, &f64) -> bool;
        const COMPARISONS: [(&str, Comparison); 9] = [
            (">=", f64::ge),
            ("<=", f64::le),
            (">", f64::gt),
            ("<", f64::lt),
            ("=", f64::eq),
            ("at least", f64::ge),
            ("at most", f64::le),
            ("above", f64::gt),
            ("below", f64::lt),
        ];
        if let Some((low, high)) = self.0.split_once("..") {
            return Ok((metric.read(low.trim())?..=metric.read(high.trim())?).contains(&value));
        }
        let written = COMPARISONS.iter().find_map(|(word, compare)| Some((self.0.strip_prefix(word)?, *compare)));
        let (quantity, compare) = written.unwrap_or((&self.0, f64::eq));
        Ok(compare(&value, &metric.read(quantity.trim())?))
    }
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.trim().into()))
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Bound, "a bound such as 0, `above 30%` or `40G..60G`");
