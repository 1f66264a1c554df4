//! One layer of QoS settings. The lab, a node, a port and a test each add one.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::{Auto, OneOrMany, UniqueMap};
use crate::units::{Bytes, Dscp, Priority, Quanta, Ratio, Time, serde_as_text};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QosSpec {
    pub dscp: UniqueMap<Dscp, Priority>,
    pub lossless: Option<OneOrMany<Priority>>,
    pub schedule: UniqueMap<Priority, Schedule>,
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

/// How an egress queue competes for its port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    Strict,
    Weight(u8),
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
