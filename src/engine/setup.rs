//! From the plan and the present cabling to each agent's settings.

use std::collections::BTreeMap;

use crate::lab::qos::{ChipQos, Line, NodeQos, Overrides};
use crate::lab::{Node, NodeId, Plan, PortNo, Wiring};
use crate::model::{Link, PortSetup};
use crate::units::Bytes;

#[derive(Default)]
pub struct NodeSetup {
    pub is_host: bool,
    pub chip: ChipQos,
    pub set_aside: Bytes,
    pub ports: Vec<PortSetup>,
}

pub fn nodes(plan: &Plan, wiring: &Wiring, overrides: &Overrides) -> BTreeMap<NodeId, NodeSetup> {
    let settings: BTreeMap<NodeId, NodeQos> =
        plan.nodes.values().map(|node| (node.id, NodeQos::resolve(plan, node, overrides))).collect();
    plan.nodes.values().map(|node| (node.id, setup(node, wiring, &settings))).collect()
}

fn setup(node: &Node, wiring: &Wiring, settings: &BTreeMap<NodeId, NodeQos>) -> NodeSetup {
    let own = &settings[&node.id];
    let line_of = |number: PortNo| {
        let planned = node.ports[&number].planned_line();
        wiring.link(node.id.port(number)).map_or(planned, |plug| Line {
            speed: plug.speed,
            length: plug.length,
            ..planned
        })
    };
    let ports = own.ports.iter().map(|(number, qos)| {
        let link = wiring.link(node.id.port(*number)).map(|plug| {
            let peer = &settings[&plug.peer.node];
            Link {
                peer: plug.peer,
                speed: plug.speed,
                loss: plug.loss,
                packet_delay: plug.length.delay() + peer.chip.latency,
                pause_delay: plug.length.delay() + peer.port(plug.peer.port).response_at(plug.speed),
            }
        });
        let line = line_of(*number);
        PortSetup { number: *number, qos: qos.clone(), link, headroom: qos.headroom_on(line, &own.chip), mtu: line.mtu }
    });
    NodeSetup { is_host: !node.is_switch(), chip: own.chip, set_aside: own.set_aside(line_of), ports: ports.collect() }
}
