//! A containerlab topology as a lab file: Linux and FRR nodes, their configurations, `exec` lines and links.

mod node;
mod topology;

use indexmap::IndexMap;
use serde_json::{Value, json};

use self::topology::{Endpoint, File, Link};
use super::yaml;
use crate::error::{Result, error};
use crate::lab::{Name, PortNo, Source};

const DEFAULT_MTU: u16 = 9500;

/// Reads a file by its path from the topology's folder. `Ok(None)` is for one that is not there.
pub type Reader<'a> = &'a dyn Fn(&str) -> Result<Option<String>>;

pub struct Imported {
    pub text: String,
    pub left_aside: Vec<String>,
}

/// What was left aside, with the nodes that had it.
#[derive(Default)]
struct Aside(IndexMap<String, Vec<String>>);

impl Aside {
    fn add(&mut self, what: String, node: Option<&Name>) {
        self.0.entry(what).or_default().extend(node.map(Name::to_string));
    }
}

pub fn is_a_topology(source: &Source) -> bool {
    source.text.lines().any(|line| line.starts_with("topology:"))
}

pub fn import(source: &Source, read: Reader) -> Result<Imported> {
    let (file, whole): (File, Value) = (source.parse_as()?, source.parse_as()?);
    convert(&file, &whole, read).map_err(|error| source.locate(error))
}

fn convert(file: &File, whole: &Value, read: Reader) -> Result<Imported> {
    const OURS: [&str; 4] = ["qos", "roce", "slowdown", "tests"];
    let (mut aside, mut nodes, mut links) = (Aside::default(), json!({}), Vec::new());
    let keys = whole.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    keys.filter(|key| !OURS.contains(key) && !["name", "topology"].contains(key))
        .for_each(|key| aside.add(format!("`{key}`"), None));

    let mut ports: IndexMap<&Name, Vec<(PortNo, u16)>> =
        file.topology.nodes.keys().map(|name| (name, Vec::new())).collect();
    let written = file
        .topology
        .nodes
        .keys()
        .map(|name| file.topology.resolve(name).map_err(|error| error.at(&["topology", "nodes", name.as_str()])));
    let written = written.collect::<Result<Vec<_>>>()?;
    for (link, nth) in file.topology.links.iter().flatten().zip(0..) {
        let ends = cable(link, &mut ports).map_err(|error| error.at(&["topology", "links", &nth.to_string()]))?;
        link.others.keys().for_each(|key| aside.add(format!("`{key}` of links"), None));
        links.push(ends);
    }
    for ((name, ports), settings) in ports.iter().zip(&written) {
        let entry = node::convert(name, settings, ports, read, &mut aside);
        nodes[name.as_str()] = entry.map_err(|error| error.at(&["topology", "nodes", name.as_str()]))?;
    }

    let mut lab = json!({"name": file.name, "routing": "manual", "frr_lenient": true, "mtu": DEFAULT_MTU, "nodes": nodes, "links": links});
    for (key, section) in OURS.into_iter().filter_map(|key| Some((key, whole.get(key)?))) {
        lab[key] = section.clone();
    }
    let line = |(what, nodes): (String, Vec<String>)| {
        if nodes.is_empty() { what } else { format!("{what} ({})", nodes.join(", ")) }
    };
    Ok(Imported { text: yaml::to_text(&lab)?, left_aside: aside.0.into_iter().map(line).collect() })
}

fn cable(link: &Link, ports: &mut IndexMap<&Name, Vec<(PortNo, u16)>>) -> Result<Vec<String>> {
    if let Some(kind) = link.kind.as_ref().filter(|kind| *kind != "veth") {
        return Err(error!("a `{kind}` link reaches outside the lab, and labctl has only cables between nodes"));
    }
    if link.endpoints.len() != 2 {
        return Err(error!("a link has two `endpoints`"));
    }
    let plug = |end: &Endpoint| {
        let (node, interface) = match end {
            Endpoint::Short(text) => text.split_once(':').ok_or_else(|| error!("`{text}` should read NODE:PORT"))?,
            Endpoint::Long { node, interface } => (node.as_str(), interface.as_str()),
        };
        let port = interface.parse().ok().filter(|port: &PortNo| port.to_string() == interface);
        let port =
            port.ok_or_else(|| error!("{node} has the interface `{interface}`, and labctl's are eth1 to eth255"))?;
        let known = node.parse::<Name>().ok().and_then(|name| ports.get_index_of(&&name));
        let at = known
            .ok_or_else(|| error!("there is no node `{node}`").suggest(node, ports.keys().map(|name| name.as_str())))?;
        if ports[at].iter().any(|(taken, _)| *taken == port) {
            return Err(error!("{node}:{port} has two links"));
        }
        ports[at].push((port, link.mtu.unwrap_or(DEFAULT_MTU)));
        Ok(format!("{node}:{port}"))
    };
    link.endpoints.iter().map(plug).collect()
}
