//! Three independent counts per flow: by its sender, by its receiver, and by whatever dropped its packets.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::udp::Arrival;
use crate::lab::PortId;
use crate::model::{DropReason, Packet};
use crate::units::{Bytes, Priority, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DropPlace {
    pub port: PortId,
    pub priority: Priority,
    pub reason: DropReason,
}

#[derive(Debug, Clone)]
pub struct FlowLedger {
    pub sent: u64,
    pub received: u64,
    pub reordered: u64,
    pub duplicates: u64,
    pub marked: u64,
    pub payload: Bytes,
    pub on_wire: Bytes,
    fastest: Time,
    slowest: Time,
    /// From the start of the test.
    pub last_arrival: Time,
    /// In nanoseconds.
    pub latency: Histogram<u32>,
    pub drops: BTreeMap<DropPlace, u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub flows: Vec<FlowLedger>,
    pub sent: u64,
    /// Received or dropped.
    pub settled: u64,
}

impl Default for FlowLedger {
    fn default() -> Self {
        Self {
            sent: 0,
            received: 0,
            reordered: 0,
            duplicates: 0,
            marked: 0,
            payload: Bytes::ZERO,
            on_wire: Bytes::ZERO,
            fastest: Time::NEVER,
            slowest: Time::ZERO,
            last_arrival: Time::ZERO,
            latency: Histogram::new(2).expect("two significant digits are a valid precision"),
            drops: BTreeMap::new(),
        }
    }
}

impl FlowLedger {
    pub fn fastest_ns(&self) -> u64 {
        self.fastest.min(self.slowest).as_nanos()
    }

    pub fn slowest_ns(&self) -> u64 {
        self.slowest.as_nanos()
    }
}

impl Ledger {
    pub fn new(flows: usize) -> Self {
        Self { flows: vec![FlowLedger::default(); flows], ..Self::default() }
    }

    pub(super) fn sent(&mut self, flow: usize) {
        self.sent += 1;
        self.flows[flow].sent += 1;
    }

    pub(super) fn received(
        &mut self,
        flow: usize,
        at: Time,
        latency: Time,
        packet: &Packet,
        payload: Bytes,
        arrival: Arrival,
    ) {
        let flow = &mut self.flows[flow];
        self.settled += 1;
        if arrival == Arrival::Duplicate {
            return flow.duplicates += 1;
        }
        flow.received += 1;
        flow.reordered += u64::from(arrival == Arrival::Late);
        flow.marked += u64::from(packet.class.is_congestion_marked());
        flow.payload += payload;
        flow.on_wire += packet.wire_size();
        (flow.fastest, flow.slowest) = (flow.fastest.min(latency), flow.slowest.max(latency));
        flow.last_arrival = at;
        if flow.latency.record(latency.as_nanos()).is_err() {
            flow.latency.saturating_record(latency.as_nanos());
        }
    }

    pub(super) fn dropped(&mut self, flow: usize, place: DropPlace) {
        self.settled += 1;
        *self.flows[flow].drops.entry(place).or_default() += 1;
    }
}
