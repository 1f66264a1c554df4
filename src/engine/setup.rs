//! From the plan and the present cabling to each agent's settings.

use std::sync::Arc;

use crate::lab::qos::{ChipQos, LabQos, Line, PortQos};
use crate::lab::{Node, PortNo, Wiring};
use crate::model::{Link, PortSetup};
use crate::units::{Bytes, Ratio, Time};

#[derive(Default)]
pub struct NodeSetup {
    pub is_host: bool,
    pub chip: ChipQos,
    pub set_aside: Bytes,
    pub ports: Vec<PortSetup>,
}

pub fn of_node(node: &Node, wiring: &Wiring, settings: &LabQos) -> NodeSetup {
    let own = &settings[&node.id];
    let quirks = |port| wiring.quirks.get(&port).copied().unwrap_or_default();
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
            let response = peer.port(plug.peer.port).response_at(plug.speed) + quirks(plug.peer).lateness;
            let packet_delay = plug.length.delay() + peer.chip.latency;
            Link {
                peer: plug.peer,
                speed: plug.speed,
                loss: plug.loss,
                packet_delay,
                pause_delay: plug.length.delay() + response,
            }
        });
        let (line, storms) = (line_of(*number), quirks(node.id.port(*number)).storms);
        // A NIC has no watchdog.
        let qos = if node.is_switch() || qos.watchdog.is_none() {
            qos.clone()
        } else {
            Arc::new(PortQos { watchdog: None, ..PortQos::clone(qos) })
        };
        PortSetup { number: *number, link, headroom: qos.headroom_on(line, &own.chip), qos, mtu: line.mtu, storms }
    });
    let bus = (!node.is_switch()).then(|| {
        let speed = node.ports().filter_map(|(id, _)| quirks(id).intake).min().unwrap_or(Link::FAST_BUS);
        let link = Link {
            peer: node.id.port(PortNo(0)),
            speed,
            loss: Ratio(0.0),
            packet_delay: Time::ZERO,
            pause_delay: Time::ZERO,
        };
        PortSetup {
            number: PortNo(0),
            qos: Arc::default(),
            link: Some(link),
            headroom: Bytes::ZERO,
            mtu: 0,
            storms: false,
        }
    });
    NodeSetup {
        is_host: !node.is_switch(),
        chip: own.chip,
        set_aside: own.set_aside(line_of),
        ports: bus.into_iter().chain(ports).collect(),
    }
}
