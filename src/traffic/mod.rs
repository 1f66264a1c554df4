//! A test's traffic: what each stream sends and when, and the ledger of what became of every packet.

mod ledger;
mod udp;

use std::net::SocketAddr;

pub use ledger::{DropPlace, FlowLedger, Ledger};

use crate::lab::{NodeId, PortId};
use crate::model::{Packet, StreamId};
use crate::units::{BitRate, Bytes, Time};
use crate::wire::ip::TrafficClass;

/// One source port's worth of a flow. Times count from the start of the test.
#[derive(Debug, Clone)]
pub struct StreamPlan {
    pub flow: usize,
    pub from: PortId,
    pub to: NodeId,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub class: TrafficClass,
    pub payload: u16,
    pub rate: Option<BitRate>,
    pub start: Time,
    pub stop: Option<Time>,
    pub size: Option<Bytes>,
}

pub struct Stream {
    pub plan: StreamPlan,
    /// Whether it has a place in its NIC's queue.
    pub queued: bool,
    sender: udp::Sender,
    receiver: udp::Receiver,
}

#[derive(Default)]
pub struct Traffic {
    /// When the test began.
    pub epoch: Time,
    pub streams: Vec<Stream>,
    pub ledger: Ledger,
}

impl Traffic {
    pub fn new(epoch: Time, plans: Vec<StreamPlan>) -> Self {
        let flows = plans.iter().map(|plan| plan.flow + 1).max().unwrap_or(0);
        let stream = |plan: StreamPlan| Stream {
            queued: false,
            sender: udp::Sender::new(&plan),
            receiver: udp::Receiver::default(),
            plan,
        };
        Self { epoch, streams: plans.into_iter().map(stream).collect(), ledger: Ledger::new(flows) }
    }

    /// When the stream can next send, if it has anything left.
    pub fn ready_at(&self, now: Time, id: StreamId) -> Option<Time> {
        let stream = self.streams.get(id.index())?;
        stream.sender.ready_at(&stream.plan, now - self.epoch).map(|at| self.epoch + at)
    }

    pub fn send(&mut self, now: Time, id: StreamId) -> Option<Packet> {
        let (stream, elapsed) = (self.streams.get_mut(id.index())?, now - self.epoch);
        let packet = stream.sender.send(&stream.plan, elapsed)?;
        self.ledger.sent(stream.plan.flow);
        Some(Packet { stream: id, sent_at: now, ..packet })
    }

    pub fn receive(&mut self, now: Time, packet: &Packet) {
        let Some(stream) = self.streams.get_mut(packet.stream.index()) else { return };
        let arrival = stream.receiver.receive(packet.sequence);
        let payload = Bytes((packet.length - crate::wire::ip::udp_overhead(stream.plan.destination.ip())).into());
        self.ledger.received(stream.plan.flow, now - self.epoch, now - packet.sent_at, packet, payload, arrival);
    }

    pub fn dropped(&mut self, packet: &Packet, place: DropPlace) {
        if let Some(stream) = self.streams.get(packet.stream.index()).filter(|_| packet.is_of_a_test()) {
            self.ledger.dropped(stream.plan.flow, place);
        }
    }

    pub fn has_more_to_send(&self, now: Time) -> bool {
        (0..self.streams.len() as u32).any(|id| self.ready_at(now, StreamId(id)).is_some())
    }

    /// From 0 to 1, by the senders' progress.
    pub fn progress(&self, now: Time) -> f64 {
        let shares = self.streams.iter().map(|stream| stream.sender.progress(&stream.plan, now - self.epoch));
        shares.sum::<f64>() / self.streams.len().max(1) as f64
    }
    /// Whether any stream waits for a time that has not come yet.
    pub fn has_plans_after(&self, now: Time) -> bool {
        self.streams.iter().zip(0..).any(|(stream, id)| {
            self.ready_at(now, StreamId(id)).is_some_and(|at| at > now || stream.plan.stop.is_some())
        })
    }

    /// Makes every sender stop now.
    pub fn halt(&mut self, now: Time) {
        let elapsed = now - self.epoch;
        self.streams
            .iter_mut()
            .for_each(|stream| stream.plan.stop = Some(stream.plan.stop.unwrap_or(elapsed).min(elapsed)));
    }
}
