//! QoS as the agents use it: the layers of a lab file folded into one value per node and per port.

mod check;
mod gaps;
mod headroom;

use std::sync::Arc;

pub use check::{TEST, check, warnings};
pub use gaps::{Gap, gaps};
pub use headroom::required_headroom;

use super::spec::{Ecn, NodeSpec, QosSpec, Schedule, TestSpec, Watchdog};
use super::{Node, Plan, Port, PortNo};
use crate::units::{BitRate, Bytes, Dscp, Metres, Priority, PrioritySet, Quanta, Ratio, Time};

/// How much of the shared buffer a priority group or a queue may take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Threshold {
    Fixed(Bytes),
    /// Alpha times what is still free.
    Dynamic(Ratio),
}

impl Threshold {
    pub fn level(self, free: Bytes) -> Bytes {
        match self {
            Self::Fixed(bytes) => bytes,
            Self::Dynamic(alpha) => free.times(alpha),
        }
    }

    /// The level that one group reaches when nothing else uses the `pool`.
    pub fn level_alone(self, pool: Bytes) -> Bytes {
        match self {
            Self::Fixed(bytes) => bytes.min(pool),
            Self::Dynamic(Ratio(alpha)) => pool.times(Ratio(alpha / (1.0 + alpha))),
        }
    }
}

/// Settings of a whole switch or NIC.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ChipQos {
    pub buffer: Bytes,
    pub cell: Bytes,
    /// When set, all priority groups draw their headroom from this much memory.
    pub headroom_pool: Option<Bytes>,
    pub latency: Time,
}

/// Settings of a port. Those left as `None` follow from its cable.
#[derive(Debug, Clone, PartialEq)]
pub struct PortQos {
    pub classes: [Priority; 64],
    pub lossless: PrioritySet,
    pub schedule: [Schedule; 8],
    pub ecn: [Option<Ecn>; 8],
    pub watchdog: Option<Watchdog>,
    pub xoff: Threshold,
    pub xon: Option<Bytes>,
    pub headroom: Option<Bytes>,
    pub reserved: Bytes,
    pub queue_limit: Threshold,
    pub pause_quanta: Quanta,
    pub pause_response: Option<Time>,
}

impl Default for ChipQos {
    fn default() -> Self {
        Self { buffer: Bytes(16_000_000), cell: Bytes(144), headroom_pool: None, latency: Time::nanos(600) }
    }
}

impl Default for PortQos {
    fn default() -> Self {
        Self {
            classes: std::array::from_fn(|dscp| Dscp::from_bits(dscp as u8).class_selector()),
            lossless: PrioritySet::EMPTY,
            ecn: [None; 8],
            watchdog: None,
            // Routing protocols use priority 6, which must not wait behind data.
            schedule: std::array::from_fn(|queue| if queue >= 6 { Schedule::Strict } else { Schedule::Weight(10) }),
            xoff: Threshold::Dynamic(Ratio(1.0 / 64.0)),
            xon: None,
            headroom: None,
            reserved: Bytes::ZERO,
            queue_limit: Threshold::Dynamic(Ratio(1.0 / 32.0)),
            pause_quanta: Quanta::MAX,
            pause_response: None,
        }
    }
}

impl ChipQos {
    fn overlay(&mut self, layer: &QosSpec) {
        self.buffer = layer.buffer.unwrap_or(self.buffer);
        self.cell = layer.cell.unwrap_or(self.cell);
        self.headroom_pool = layer.headroom_pool.or(self.headroom_pool);
        self.latency = layer.latency.unwrap_or(self.latency);
    }
}

impl PortQos {
    fn overlay(&mut self, layer: &QosSpec) {
        let threshold =
            |fixed: Option<Bytes>, alpha: Option<Ratio>| fixed.map(Threshold::Fixed).or(alpha.map(Threshold::Dynamic));
        layer.dscp.iter().for_each(|(dscp, priority)| self.classes[dscp.index()] = *priority);
        layer.schedule.iter().for_each(|(priority, schedule)| self.schedule[priority.index()] = *schedule);
        self.lossless = layer.lossless.as_ref().map_or(self.lossless, |listed| listed.0.iter().copied().collect());
        layer.ecn.iter().for_each(|(priority, ecn)| self.ecn[priority.index()] = ecn.0);
        self.watchdog = layer.watchdog.map_or(self.watchdog, |given| given.0);
        self.xoff = threshold(layer.xoff, layer.alpha).unwrap_or(self.xoff);
        self.xon = layer.xon.map_or(self.xon, |given| given.0);
        self.headroom = layer.headroom.map_or(self.headroom, |given| given.0);
        self.reserved = layer.reserved.unwrap_or(self.reserved);
        self.queue_limit = threshold(layer.queue_limit, layer.queue_alpha).unwrap_or(self.queue_limit);
        self.pause_quanta = layer.pause_quanta.unwrap_or(self.pause_quanta);
        self.pause_response = layer.pause_response.map_or(self.pause_response, |given| given.0);
    }

    pub fn classify(&self, dscp: Dscp) -> Priority {
        self.classes[dscp.index()]
    }

    /// The first DSCP that is lossless here, preferring one that the lab maps by name.
    pub fn lossless_dscp(&self, lab: Option<&QosSpec>) -> Option<Dscp> {
        let named = lab.into_iter().flat_map(|layer| layer.dscp.keys().copied());
        named.chain(Dscp::all()).find(|dscp| self.lossless.contains(self.classify(*dscp)))
    }
}

/// What a test lays over the lab's settings while it runs.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub test: Option<TestSpec>,
    pub pfc: Option<PfcOverride>,
}

#[derive(Debug, Clone)]
pub enum PfcOverride {
    Off,
    /// Makes the priorities of these code points lossless on every port.
    On(Vec<Dscp>),
}

impl Overrides {
    fn of_lab(&self) -> Option<&QosSpec> {
        self.test.as_ref()?.qos.as_ref()
    }
    fn of_node(&self, node: &Node) -> Option<&NodeSpec> {
        let mut nodes = self.test.as_ref()?.nodes.iter();
        nodes.find(|(name, _)| name.as_str().eq_ignore_ascii_case(node.name.as_str())).map(|(_, spec)| spec)
    }
}

/// A node's resolved settings.
pub struct NodeQos {
    pub chip: ChipQos,
    pub ports: Vec<(PortNo, Arc<PortQos>)>,
}

pub type LabQos = std::collections::BTreeMap<super::NodeId, NodeQos>;

pub fn resolve_all(plan: &Plan, overrides: &Overrides) -> LabQos {
    plan.nodes.values().map(|node| (node.id, NodeQos::resolve(plan, node, overrides))).collect()
}

impl NodeQos {
    /// Later layers win: the lab, the node, the port, then the same three of the test.
    pub fn resolve(plan: &Plan, node: &Node, overrides: &Overrides) -> Self {
        let of_test = overrides.of_node(node);
        let lab_layers = [plan.qos.as_ref(), Some(&node.qos)];
        let test_layers = [overrides.of_lab(), of_test.and_then(|n| n.qos.as_ref())];
        let mut chip = ChipQos::default();
        lab_layers.iter().chain(&test_layers).flatten().for_each(|layer| chip.overlay(layer));

        let mut ports: Vec<(PortNo, Arc<PortQos>)> = Vec::with_capacity(node.ports.len());
        for (number, port) in &node.ports {
            let of_test_port = of_test.and_then(|node| node.ports.get(number)?.qos.as_ref());
            let layers = lab_layers.into_iter().chain([Some(&port.qos)]).chain(test_layers).chain([of_test_port]);
            let mut qos = PortQos::default();
            layers.flatten().for_each(|layer| qos.overlay(layer));
            match &overrides.pfc {
                Some(PfcOverride::Off) => qos.lossless = PrioritySet::EMPTY,
                Some(PfcOverride::On(used)) => used.iter().for_each(|d| qos.lossless.set(qos.classes[d.index()], true)),
                None => {}
            }
            let shared = ports.last().map(|(_, last)| last.clone()).filter(|last| **last == qos);
            ports.push((*number, shared.unwrap_or_else(|| Arc::new(qos))));
        }
        Self { chip, ports }
    }

    pub fn port(&self, number: PortNo) -> &Arc<PortQos> {
        let at = self.ports.partition_point(|(port, _)| *port < number);
        &self.ports[at].1
    }

    /// The memory kept back for headroom and reservations, given each port's cable.
    pub fn set_aside(&self, line_of: impl Fn(PortNo) -> Line) -> Bytes {
        let per_port = self.ports.iter().map(|(number, qos)| {
            let own_headroom = self.chip.headroom_pool.is_none().then(|| qos.headroom_on(line_of(*number), &self.chip));
            (qos.reserved + own_headroom.unwrap_or_default()) * qos.lossless.iter().count() as u64
        });
        per_port.sum::<Bytes>() + self.chip.headroom_pool.unwrap_or_default()
    }
}

/// The facts about a port and its cable that buffer sizes depend on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Line {
    pub speed: BitRate,
    pub length: Metres,
    pub mtu: u16,
}

impl Port {
    pub fn planned_line(&self) -> Line {
        Line { speed: self.speed, length: self.length, mtu: self.mtu }
    }
}
