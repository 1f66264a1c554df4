//! What is due when: a heap of events per node, and a heap of nodes by their next event.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use crate::lab::{NodeId, PortId, PortNo};
use crate::model::{Packet, StreamId, Timer};
use crate::units::Time;
use crate::wire::pfc::PfcFrame;

#[derive(Debug, Clone, Copy)]
pub enum Happening {
    Timer(Timer),
    Pause(PfcFrame),
    Packet {
        from: PortId,
        packet: Packet,
    },
    Wake(StreamId),
    /// The same for a stream's receiver.
    Recall(StreamId),
}

#[derive(Debug, Clone, Copy)]
pub struct Event {
    pub at: Time,
    /// Orders events of the same instant.
    rank: u32,
    pub port: PortNo,
    pub what: Happening,
}

impl Ord for Event {
    /// The earliest is the greatest, so that it tops the heap.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.at, other.rank).cmp(&(self.at, self.rank))
    }
}

impl PartialOrd for Event {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Event {}

struct Calendar {
    events: BinaryHeap<Event>,
    /// The time under which the node stands in line; older entries for it are stale.
    listed_at: Time,
}

#[derive(Default)]
pub struct Agenda {
    calendars: Vec<Calendar>,
    line: BinaryHeap<Reverse<(Time, NodeId)>>,
    epoch: Time,
    seed: u64,
}

impl Agenda {
    pub fn grow_to(&mut self, nodes: usize) {
        let span = nodes.max(self.calendars.len());
        self.calendars.resize_with(span, || Calendar { events: BinaryHeap::new(), listed_at: Time::NEVER });
    }

    /// From here on, ties fall the same way for the same `seed`.
    pub fn restart(&mut self, epoch: Time, seed: u64) {
        (self.epoch, self.seed) = (epoch, seed);
    }

    pub fn add(&mut self, at: Time, to: PortId, what: Happening) {
        // Within an instant: pauses take hold, buffers are freed, then arrivals in an order that favours no port.
        let (class, subject) = match what {
            Happening::Pause(_) => (0, to.port.0.into()),
            Happening::Timer(Timer::Alarm) => (1, to.port.0.into()),
            Happening::Timer(Timer::Sent) => (2, to.port.0.into()),
            Happening::Packet { .. } => (3, to.port.0.into()),
            Happening::Wake(stream) | Happening::Recall(stream) => (4, u64::from(stream.0)),
        };
        let rank = class << 29 | (scramble((at - self.epoch).0 ^ self.seed ^ subject << 40) >> 35) as u32;
        let calendar = &mut self.calendars[to.node.index()];
        calendar.events.push(Event { at, rank, port: to.port, what });
        if at < calendar.listed_at {
            calendar.listed_at = at;
            self.line.push(Reverse((at, to.node)));
        }
    }

    pub fn next_due(&mut self) -> Option<Time> {
        while let Some(Reverse((at, node))) = self.line.peek().copied() {
            if self.calendars[node.index()].listed_at == at {
                return Some(at);
            }
            self.line.pop();
        }
        None
    }

    /// Takes the node with the earliest event out of line, until `end_turn`.
    pub fn begin_turn(&mut self, before: Time) -> Option<(Time, NodeId)> {
        self.next_due().filter(|at| *at < before)?;
        self.line.pop().map(|Reverse(first)| first)
    }

    pub fn pop(&mut self, node: NodeId, before: Time) -> Option<Event> {
        let events = &mut self.calendars[node.index()].events;
        if events.peek()?.at < before { events.pop() } else { None }
    }

    pub fn end_turn(&mut self, node: NodeId) {
        let calendar = &mut self.calendars[node.index()];
        calendar.listed_at = calendar.events.peek().map_or(Time::NEVER, |event| event.at);
        if calendar.listed_at != Time::NEVER {
            self.line.push(Reverse((calendar.listed_at, node)));
        }
    }

    pub fn happenings(&self) -> impl Iterator<Item = &Happening> {
        self.calendars.iter().flat_map(|calendar| &calendar.events).map(|event| &event.what)
    }
}

/// The finaliser of SplitMix64.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
