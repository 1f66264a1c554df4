//! The lab file as written: every key, before defaults and checks.

mod forms;
mod qos;
mod test;
mod topology;

use indexmap::IndexMap;
use serde::Deserialize;

pub(crate) use forms::keywords;
pub use forms::{Auto, OneOrMany, UniqueMap};
pub use qos::{QosSpec, Schedule};
pub use test::{Bound, FlowSpec, Metric, Paths, TestSpec};
pub use topology::{ClosSpec, LinkSpec, NodeSpec, Role};

use super::Name;
use crate::units::{BitRate, Metres};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LabSpec {
    pub name: Name,
    #[serde(default)]
    pub description: String,
    pub clos: Option<ClosSpec>,
    #[serde(default)]
    pub nodes: UniqueMap<Name, NodeSpec>,
    #[serde(default)]
    pub links: Vec<LinkSpec>,
    #[serde(default)]
    pub routing: Routing,
    #[serde(default)]
    pub ipv6: bool,
    pub speed: Option<BitRate>,
    pub length: Option<Metres>,
    pub mtu: Option<u16>,
    pub slowdown: Option<u32>,
    #[serde(default, deserialize_with = "forms::present")]
    pub qos: Option<QosSpec>,
    #[serde(default)]
    pub tests: IndexMap<Name, TestSpec>,
}

keywords! {
    #[derive(Default)]
    pub enum Routing ("routing protocol") {
        #[default]
        Bgp = "bgp",
        Ospf = "ospf",
        Static = "static",
    }
}
