//! One layer of QoS settings. The lab, a node, a port and a test each add one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::forms::Switchable;
use super::{Auto, OneOrMany, UniqueMap, keywords};
use crate::units::{Bytes, Dscp, Priority, Quanta, Ratio, Time, serde_as_text};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct QosSpec {
    pub dscp: UniqueMap<Dscp, Priority>,
    pub trust: Option<Trust>,
    pub default_priority: Option<Priority>,
    /// Short for `pfc: on` with just these in `no_drop`.
    pub lossless: Option<OneOrMany<Priority>>,
    pub pfc: Option<bool>,
    pub no_drop: UniqueMap<Priority, bool>,
    pub pfc_all_off: Option<bool>,
    pub dcbx: Option<DcbxMode>,
    pub willing: Option<bool>,
    pub schedule: UniqueMap<Priority, Schedule>,
    pub ecn: UniqueMap<Priority, Switchable<Ecn>>,
    pub watchdog: Option<Switchable<WatchdogSpec>>,
    pub xoff: Option<Bytes>,
    pub alpha: Option<Ratio>,
    pub xon: Option<Auto<Bytes>>,
    pub headroom: Option<Auto<Bytes>>,
    pub reserved: Option<Bytes>,
    pub queue_limit: Option<Bytes>,
    pub queue_alpha: Option<Ratio>,
    pub pause_quanta: Option<Quanta>,
    pub pause_response: Option<Auto<Time>>,
    pub buffer: Option<Bytes>,
    pub cell: Option<Bytes>,
    pub headroom_pool: Option<Bytes>,
    pub latency: Option<Time>,
}

/// Marks no packet while the queue is at `min`, a share of `probability` at `max`, and every packet above.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Ecn {
    pub min: Bytes,
    pub max: Bytes,
    pub probability: Ratio,
}

impl Default for Ecn {
    /// The DCQCN paper's.
    fn default() -> Self {
        Self { min: Bytes(5_000), max: Bytes(200_000), probability: Ratio(0.01) }
    }
}

keywords! {
    /// Packets carry no VLAN tag, so a port that trusts CoS gives them all its default priority.
    pub enum Trust ("trust mode") {
        Dscp = "dscp",
        Cos = "cos",
        Nothing = "none" | "off",
    }
}

keywords! {
    pub enum DcbxMode ("DCBX mode") {
        Ieee = "ieee" | "on",
        Off = "off",
    }
}

/// A layer that has one turns the watchdog on, unless it says otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct WatchdogSpec {
    pub enabled: Option<bool>,
    pub detect: Option<Time>,
    pub restore: Option<Time>,
    pub poll: Option<Auto<Time>>,
    pub action: Option<WatchdogAction>,
    pub forced: Option<bool>,
}

impl WatchdogSpec {
    pub fn over(self, base: Watchdog) -> Watchdog {
        Watchdog {
            detect: self.detect.unwrap_or(base.detect),
            restore: self.restore.unwrap_or(base.restore),
            poll: self.poll.map_or(base.poll, |given| given.0),
            action: self.action.unwrap_or(base.action),
            forced: self.forced.unwrap_or(base.forced),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Watchdog {
    pub detect: Time,
    pub restore: Time,
    /// Rounds the other two up to its multiples.
    pub poll: Option<Time>,
    pub action: WatchdogAction,
    /// Restores even while pauses go on.
    pub forced: bool,
}

impl Default for Watchdog {
    /// SONiC's.
    fn default() -> Self {
        Self {
            detect: Time::millis(200),
            restore: Time::millis(200),
            poll: None,
            action: WatchdogAction::Drop,
            forced: false,
        }
    }
}

keywords! {
    pub enum WatchdogAction ("watchdog action") {
        Drop = "drop",
        Forward = "forward",
        Alert = "alert",
    }
}

/// How an egress queue competes for its port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    Strict,
    Weight(u8),
}

impl Schedule {
    pub const USUAL: Self = Self::Weight(10);
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches('%').parse() {
            Ok(weight @ 1..=100) => Ok(Self::Weight(weight)),
            _ if text.trim().eq_ignore_ascii_case("strict") => Ok(Self::Strict),
            _ => Err(format!("`{text}` is not a schedule; write `strict` or a weight from 1 to 100")),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Strict => f.write_str("strict"),
            Self::Weight(weight) => weight.fmt(f),
        }
    }
}

serde_as_text!(Schedule, "`strict` or a weight");
