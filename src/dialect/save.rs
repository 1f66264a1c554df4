//! A running lab as a lab file: its present cables, its settings, and what was typed into its routers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::yaml;
use crate::error::Result;
use crate::lab::{Node, Plan, Source, Wiring};
use crate::report::HandEdit;

/// Sections that a running lab cannot change are taken over from its file.
pub fn lab_file(source: &Source, plan: &Plan, wiring: &Wiring, edits: &[HandEdit]) -> Result<String> {
    let (mut document, spec): (Value, _) = (source.parse_as()?, source.parse()?);
    let cables = |plan: &Plan, wiring: &Wiring| -> BTreeSet<BTreeSet<String>> {
        wiring.cables().map(|(port, plug)| [plan.label(port), plan.label(plug.peer)].into()).collect()
    };
    let is_as_written =
        Plan::new(&spec, None).is_ok_and(|fresh| cables(&fresh, &Wiring::planned(&fresh)) == cables(plan, wiring));
    document["name"] = json!(plan.name);
    if !is_as_written {
        let speed = spec.speed.or(spec.clos.as_ref().and_then(|clos| clos.speed));
        document.as_object_mut().map(|sections| sections.shift_remove("clos"));
        speed.into_iter().for_each(|speed| document["speed"] = json!(speed));
        document["links"] = links(plan, wiring, &spec);
    }
    if plan.qos.is_some() && document["qos"].is_null() {
        document["qos"] = json!({});
    }
    let written = document["nodes"].clone();
    let mut with_nodes = |defaults: Option<&Plan>| {
        let needs_a_role =
            |node: &Node| !is_as_written || spec.nodes.get(&node.name).is_some_and(|written| written.role.is_some());
        let nodes = plan.nodes.values().map(|node| {
            let mut entry =
                node_entry(plan, wiring, node, defaults.and_then(|plan| plan.named(node.name.as_str())), edits);
            // No command changes these.
            for key in ["pcie", "dpu", "daemons", "exec"] {
                written[node.name.as_str()].get(key).into_iter().for_each(|value| entry[key] = value.clone());
            }
            if needs_a_role(node) {
                entry.as_object_mut().map(|keys| keys.shift_insert(0, "role".into(), json!(node.role)));
            }
            (node.name.to_string(), entry)
        });
        document["nodes"] = nodes.filter(|(_, entry)| *entry != json!({})).collect();
        yaml::to_text(&document)
    };
    // Only the numbers that the file would not give by itself are written down.
    let bare = Source { text: with_nodes(Some(plan))?, ..Source::default() };
    with_nodes(bare.parse().and_then(|spec| Plan::new(&spec, None)).ok().as_ref())
}

fn links(plan: &Plan, wiring: &Wiring, spec: &crate::lab::spec::LabSpec) -> Value {
    let (usual_speed, usual_length) = spec.usual_cable();
    let link = |[a, b]: [crate::lab::PortId; 2]| {
        let (endpoints, [near, far]) = (json!([plan.label(a), plan.label(b)]), [a, b].map(|end| plan.port(end)));
        let speed = Some(near.speed.min(far.speed)).filter(|speed| *speed != usual_speed);
        let length = Some(if near.length > far.length { near.length } else { far.length })
            .filter(|length| *length != usual_length);
        match (speed, length) {
            (None, None) => endpoints,
            _ => yaml::pruned(json!({"endpoints": endpoints, "speed": speed, "length": length})),
        }
    };
    wiring.cables().map(|(port, plug)| link([port, plug.peer])).collect()
}

fn node_entry(plan: &Plan, wiring: &Wiring, node: &Node, default: Option<&Node>, edits: &[HandEdit]) -> Value {
    let differs = |same: fn(&Node, &Node) -> bool| default.is_none_or(|default| !same(node, default));
    let frr = frr_text(node, edits);
    let mut entry = yaml::pruned(json!({
        "description": Some(&node.description).filter(|text| !text.is_empty()),
        "asn": (node.is_switch() && differs(|a, b| a.asn == b.asn)).then_some(node.asn),
        "loopback": node.loopback.filter(|_| differs(|a, b| a.loopback == b.loopback)),
        node.frr.key(): (node.frr.is_complete || !frr.is_empty()).then_some(frr),
        "qos": node.qos,
    }));
    for (name, profile) in &node.profiles {
        entry["profiles"][name.as_str()] = yaml::pruned(json!(profile));
    }
    for (id, port) in node.ports() {
        let (peer, usual) = (wiring.plug(id).map(|plug| plug.peer), default.and_then(|node| node.ports.get(&id.port)));
        // A host that has been moved gets an address where it is now.
        let keeps_its_address = port.usage == crate::lab::PortUse::Subnet && peer == port.peer
            || plan.routing == crate::lab::Routing::Manual;
        let address = port
            .addresses
            .first()
            .filter(|_| keeps_its_address && usual.is_none_or(|usual| usual.addresses != port.addresses));
        let keys = yaml::pruned(json!({
            "address": address,
            "mtu": Some(port.mtu).filter(|mtu| usual.is_none_or(|usual| usual.mtu != *mtu)),
            "shutdown": port.is_shut.then_some(true),
            "profile": port.profile,
            "qos": port.qos,
        }));
        if keys != json!({}) || peer.is_none() && !plan.is_outside(node.id) {
            entry["ports"][id.port.to_string()] = keys;
        }
    }
    entry
}

fn frr_text(node: &Node, edits: &[HandEdit]) -> String {
    let (mut text, mut open): (String, &[String]) =
        (node.frr.text.lines().map(|line| format!("{line}\n")).collect(), &[]);
    for HandEdit { lines, .. } in edits.iter().filter(|edit| edit.node == node.name.as_str()) {
        let shared = lines.iter().zip(open).take_while(|(new, old)| new == old).count();
        text.extend(lines.iter().enumerate().skip(shared).map(|(depth, line)| format!("{:depth$}{line}\n", "")));
        open = lines;
    }
    text
}
