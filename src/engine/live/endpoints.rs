//! The two ends of a test's streams in a live lab: real bytes out of one host, checked as they reach another.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;

use super::sightings::{Seen, Sightings};
use crate::error::{Context, Result, error};
use crate::kernel::Namespace;
use crate::kernel::datagrams::{RawSender, UdpReceiver};
use crate::kernel::inbox::Inbox;
use crate::lab::{NodeId, Plan, PortId};
use crate::model::{Packet, StreamId};
use crate::traffic::StreamPlan;
use crate::wire::datagram::{self, Tag};
use crate::wire::ip::{self, TrafficClass};

#[derive(Default)]
pub struct Endpoints {
    run: u32,
    /// By stream: its source and destination.
    addresses: Vec<[SocketAddr; 2]>,
    /// By port, and whether for IPv6.
    senders: BTreeMap<(PortId, bool), RawSender>,
    receivers: BTreeMap<NodeId, UdpReceiver>,
    scratch: Vec<u8>,
}

impl Endpoints {
    pub fn open<'a>(
        &mut self,
        plan: &Plan,
        streams: &[StreamPlan],
        namespace_of: impl Fn(NodeId) -> Option<&'a Namespace>,
    ) -> Result<()> {
        self.close();
        self.run += 1;
        self.addresses = streams.iter().map(|stream| [stream.source, stream.destination]).collect();
        let namespace = |id: NodeId| namespace_of(id).ok_or_else(|| error!("{} has no agent", plan.node(id).name));
        for stream in streams {
            let (sender, ipv6) = (plan.node(stream.from.node), stream.destination.is_ipv6());
            for (port, _) in sender.ports() {
                if let Entry::Vacant(slot) = self.senders.entry((port, ipv6)) {
                    let socket = namespace(sender.id)?.run(|| RawSender::open(port.port, ipv6));
                    slot.insert(socket.context(format!("open a socket on {}", plan.label(port)))?);
                }
            }
            if let Entry::Vacant(slot) = self.receivers.entry(stream.to) {
                let socket = namespace(stream.to)?.run(|| UdpReceiver::open(datagram::PORT));
                slot.insert(socket.context(format!(
                    "use UDP port {} on {}",
                    datagram::PORT,
                    plan.node(stream.to).name
                ))?);
            }
        }
        Ok(())
    }

    pub fn close(&mut self) {
        self.senders.clear();
        self.receivers.clear();
    }

    /// Returns the packet's fingerprint.
    pub fn send(&mut self, from: PortId, packet: &Packet) -> u32 {
        let [mut source, destination] = self.addresses[packet.stream.index()];
        source.set_port(packet.source_port);
        let headers = usize::from(ip::udp_overhead(destination.ip()));
        self.scratch.clear();
        self.scratch.resize(headers, 0);
        let tag = Tag { run: self.run, stream: packet.stream.0, sequence: packet.sequence };
        tag.emit(usize::from(packet.length) - headers, &mut self.scratch);
        ip::write_udp_headers(&mut self.scratch, source, destination, packet.class);
        if let Some(socket) = self.senders.get(&(from, destination.is_ipv6())) {
            // A packet that the host's kernel refuses never arrives, and is booked then.
            socket.send(destination.ip(), &self.scratch).ok();
        }
        ip::payload_fingerprint(&self.scratch[headers..])
    }

    pub fn receive(&self, node: NodeId, inbox: &mut Inbox, sightings: &mut Sightings) {
        let Some(socket) = self.receivers.get(&node) else { return };
        socket.receive(inbox, |payload, class| {
            let seen = self.check(payload, class).unwrap_or(Seen::Damaged);
            sightings.saw_packet(node, None, ip::payload_fingerprint(payload), seen);
        });
    }

    fn check(&self, payload: &[u8], class: TrafficClass) -> Option<Seen> {
        let tag = Tag::parse(payload).ok().filter(|tag| tag.run == self.run && tag.matches_pattern(payload))?;
        let [_, destination] = self.addresses.get(tag.stream as usize)?;
        let length = payload.len() as u16 + ip::udp_overhead(destination.ip());
        Some(Seen::Received { stream: StreamId(tag.stream), sequence: tag.sequence, length, class })
    }
}
