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
    pub retransmitted: u64,
    pub naks: u64,
    pub timeouts: u64,
    pub cnps: u64,
    pub failed_connections: u64,
    /// Streams that have yet to deliver their size.
    pub unfinished: u32,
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
            retransmitted: 0,
            naks: 0,
            timeouts: 0,
            cnps: 0,
            failed_connections: 0,
            unfinished: 0,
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
    /// Returns whether the datagram brings new data.
    pub(super) fn sequenced(&mut self, arrival: Arrival) -> bool {
        self.reordered += u64::from(arrival == Arrival::Late);
        self.duplicates += u64::from(arrival == Arrival::Duplicate);
        self.received -= u64::from(arrival == Arrival::Duplicate);
        arrival != Arrival::Duplicate
    }

    pub(super) fn delivered(&mut self, at: Time, data: Bytes, finishes_a_stream: bool) {
        self.payload += data;
        self.last_arrival = at;
        self.unfinished -= u32::from(finishes_a_stream);
    }

    /// Rates and latencies start afresh. Packet counts go on, so that they still add up.
    pub fn end_warmup(&mut self) {
        (self.payload, self.on_wire, self.fastest, self.slowest) = (Bytes::ZERO, Bytes::ZERO, Time::NEVER, Time::ZERO);
        self.latency.reset();
    }

    /// Over all packets of these flows.
    pub fn latencies_ns<const N: usize>(flows: &[Self], percentiles: [f64; N]) -> [u64; N] {
        let mut all = Self::default().latency;
        flows.iter().for_each(|flow| all += &flow.latency);
        let slowest = flows.iter().map(Self::slowest_ns).max().unwrap_or(0);
        percentiles.map(|percentile| all.value_at_percentile(percentile).min(slowest))
    }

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

    pub(super) fn arrived(&mut self, flow: usize, latency: Time, packet: &Packet) -> &mut FlowLedger {
        let flow = &mut self.flows[flow];
        self.settled += 1;
        flow.received += 1;
        if !packet.is_reply {
            flow.marked += u64::from(packet.class.is_congestion_marked());
            flow.on_wire += packet.wire_size();
            (flow.fastest, flow.slowest) = (flow.fastest.min(latency), flow.slowest.max(latency));
            if flow.latency.record(latency.as_nanos()).is_err() {
                flow.latency.saturating_record(latency.as_nanos());
            }
        }
        flow
    }

    pub(super) fn dropped(&mut self, flow: usize, place: DropPlace) {
        self.settled += 1;
        *self.flows[flow].drops.entry(place).or_default() += 1;
    }
}
