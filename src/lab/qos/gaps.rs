//! Finds the hops on which traffic that is lossless elsewhere is not.

use std::collections::BTreeMap;

use super::{NodeQos, Overrides, PortQos};
use crate::lab::{NodeId, Plan, PortId, Wiring};
use crate::units::{Dscp, Priority};

pub struct Gap {
    pub port: PortId,
    pub wanted: String,
    pub found: String,
}

/// The priority that most lossless ports give a code point is taken for the intended one.
pub fn gaps(plan: &Plan, wiring: &Wiring) -> Vec<Gap> {
    let settings: BTreeMap<NodeId, NodeQos> =
        plan.nodes.values().map(|node| (node.id, NodeQos::resolve(plan, node, &Overrides::default()))).collect();
    let ports: Vec<(PortId, &PortQos)> =
        wiring.links().map(|(id, _)| (id, &**settings[&id.node].port(id.port))).collect();
    let intended = |dscp: Dscp| {
        let votes = |priority: &Priority| {
            ports.iter().filter(|(_, qos)| qos.classify(dscp) == *priority && qos.lossless.contains(*priority)).count()
        };
        Some((dscp, Priority::all().max_by_key(votes).filter(|priority| votes(priority) > 0)?))
    };
    let named = plan.qos.iter().flat_map(|layer| layer.dscp.keys().copied());
    let intended: Vec<(Dscp, Priority)> = named.chain(Dscp::all()).filter_map(intended).collect();
    let gap = |(port, qos): &(PortId, &PortQos)| {
        let (dscp, priority) = intended
            .iter()
            .find(|(dscp, priority)| qos.classify(*dscp) != *priority || !qos.lossless.contains(*priority))?;
        let found = match qos.classify(*dscp) {
            same if same == *priority => format!("PFC is off for priority {priority}"),
            other => format!("DSCP {dscp} goes to priority {other}"),
        };
        Some(Gap { port: *port, wanted: format!("DSCP {dscp} lossless on priority {priority}, as elsewhere"), found })
    };
    ports.iter().filter_map(gap).collect()
}
