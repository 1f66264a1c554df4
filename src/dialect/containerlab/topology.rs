//! The keys of a containerlab topology, and how a node inherits them.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{Result, error};
use crate::lab::Name;
use crate::lab::spec::{QosSpec, TestSpec};

#[derive(Deserialize)]
pub struct File {
    pub name: Name,
    pub topology: Topology,
    // Read here so that a mistake in them gets its line.
    #[serde(rename = "qos")]
    _qos: Option<QosSpec>,
    #[serde(rename = "tests")]
    _tests: Option<IndexMap<Name, TestSpec>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    defaults: Option<Settings>,
    kinds: Option<IndexMap<String, Option<Settings>>>,
    groups: Option<IndexMap<String, Option<Settings>>>,
    pub nodes: IndexMap<Name, Option<Settings>>,
    pub links: Option<Vec<Link>>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Settings {
    kind: Option<String>,
    group: Option<String>,
    pub image: Option<String>,
    pub binds: Option<Vec<String>>,
    pub exec: Option<Vec<String>>,
    #[serde(flatten)]
    pub others: IndexMap<String, Value>,
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default)]
    pub endpoints: Vec<Endpoint>,
    pub mtu: Option<u16>,
    #[serde(flatten)]
    pub others: IndexMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "NODE:PORT, or just `node` and `interface`")]
pub enum Endpoint {
    Short(String),
    Long { node: String, interface: String },
}

impl Topology {
    /// The node wins over its group, that over its kind, and that over the defaults. Lists add up.
    pub fn resolve(&self, name: &Name) -> Result<Settings> {
        fn entry<'a>(
            section: &'a Option<IndexMap<String, Option<Settings>>>,
            key: Option<&String>,
        ) -> Option<&'a Settings> {
            section.as_ref()?.get(key?)?.as_ref()
        }
        let (own, defaults) = (self.nodes[name].as_ref(), self.defaults.as_ref());
        let group = entry(&self.groups, [own, defaults].into_iter().flatten().find_map(|layer| layer.group.as_ref()));
        let kind = [own, group, defaults].into_iter().flatten().find_map(|layer| layer.kind.as_ref());
        let mut merged = Settings::default();
        for layer in [defaults, entry(&self.kinds, kind), group, own].into_iter().flatten().cloned() {
            merged.image = layer.image.or(merged.image);
            merged.binds.get_or_insert_default().extend(layer.binds.into_iter().flatten());
            merged.exec.get_or_insert_default().extend(layer.exec.into_iter().flatten());
            merged.others.extend(layer.others);
        }
        match kind.map_or("nokia_srlinux".into(), |kind| kind.to_lowercase()).as_str() {
            "linux" | "frr" => Ok(merged),
            kind @ ("bridge" | "ovs-bridge" | "host" | "ext-container") => {
                Err(error!("{name} is of the kind {kind}, which is part of this machine and not of the lab"))
            }
            kind => Err(error!("{name} is of the kind {kind}, which needs a vendor's image")
                .help("labctl runs nodes of `kind: linux`, with or without FRR")),
        }
    }
}
