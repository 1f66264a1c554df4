//! One node's turn: hands its events to its agent, and the agent's decisions to the plane and the agenda.

use super::agenda::{Agenda, Event, Happening};
use super::{Fate, Plane};
use crate::lab::{NodeId, PortId, PortNo};
use crate::model::{Agent, DropReason, Kind, Link, Packet, StreamId, Timer, World};
use crate::traffic::{DropPlace, Traffic};
use crate::units::Time;
use crate::wire::pfc::{MacControl, PfcFrame};

pub struct Turn<'a, P> {
    pub node: NodeId,
    pub plane: &'a mut P,
    pub agenda: &'a mut Agenda,
    pub traffic: &'a mut Traffic,
}

impl<P: Plane> Turn<'_, P> {
    pub fn handle(&mut self, agent: &mut Agent, Event { at: now, port, what, .. }: Event) {
        match what {
            Happening::Timer(timer) => agent.on_timer(now, port, timer, self),
            Happening::Pause(frame) => {
                if self.plane.receive_pause(self.node.port(port), &frame) {
                    agent.on_mac_control(now, port, Ok(MacControl::Pfc(frame)), self);
                }
            }
            Happening::Packet { from, packet } => self.arrive(agent, now, from, port, packet),
            Happening::Wake(stream) => self.wake(agent, now, stream),
        }
    }

    fn arrive(&mut self, agent: &mut Agent, now: Time, from: PortId, port: PortNo, mut packet: Packet) {
        // Counted as it was on the cable, before a tunnel's header comes or goes.
        agent.count_received(port, &mut packet);
        match self.plane.arrive(from, self.node.port(port), &mut packet) {
            Fate::Forward(egress) => agent.forward(now, egress, packet, self),
            Fate::Delivered => self.traffic.receive(now, &packet),
            Fate::Consumed => {}
            Fate::Lost(reason) => {
                agent.count_drop(port, packet.priority, reason);
                self.book_drop(port, &packet, reason);
            }
        }
    }

    /// Gives a stream that can send a place in the queue of its port, or of another if that one has no link.
    fn wake(&mut self, agent: &mut Agent, now: Time, id: StreamId) {
        let Some(at) = self.traffic.ready_at(now, id) else { return };
        let stream = &mut self.traffic.streams[id.index()];
        if stream.queued || stream.plan.from.node != self.node {
            return;
        }
        if at > now {
            return self.agenda.add(at, stream.plan.from, Happening::Wake(id));
        }
        let has_link = |number: &PortNo| agent.port(*number).is_some_and(|port| port.link.is_some());
        let usable = std::iter::once(stream.plan.from.port).chain(agent.ports().map(|(n, _)| n)).find(has_link);
        if let Some(port) = usable {
            stream.queued = true;
            let turn = Packet { kind: Kind::Turn, stream: id, class: stream.plan.class, ..Packet::default() };
            agent.originate(now, port, turn, self);
        }
    }

    fn book_drop(&mut self, place: PortNo, packet: &Packet, reason: DropReason) {
        self.traffic.dropped(packet, DropPlace { port: self.node.port(place), priority: packet.priority, reason });
    }
}

impl<P: Plane> World for Turn<'_, P> {
    fn set_timer(&mut self, at: Time, port: PortNo, timer: Timer) {
        self.agenda.add(at, self.node.port(port), Happening::Timer(timer));
    }

    fn send_packet(&mut self, from: PortNo, link: &Link, due: Time, mut packet: Packet) {
        let from = self.node.port(from);
        self.plane.transmit(from, link.peer, &mut packet);
        self.agenda.add(due, link.peer, Happening::Packet { from, packet });
    }

    fn send_pause(&mut self, from: PortNo, link: &Link, due: Time, frame: PfcFrame) {
        self.plane.send_pause(self.node.port(from), link.peer, &frame);
        self.agenda.add(due, link.peer, Happening::Pause(frame));
    }

    fn drop_packet(&mut self, place: PortNo, egress: PortNo, packet: &Packet, reason: DropReason) {
        self.plane.discard(self.node.port(egress), packet);
        self.book_drop(place, packet, reason);
    }

    fn take_turn(&mut self, now: Time, id: StreamId) -> (Option<Packet>, bool) {
        let packet = self.traffic.send(now, id);
        let next = self.traffic.ready_at(now, id);
        let again = packet.is_some() && next == Some(now);
        if let Some(stream) = self.traffic.streams.get_mut(id.index()).filter(|_| !again) {
            stream.queued = false;
            next.into_iter().for_each(|at| self.agenda.add(at, stream.plan.from, Happening::Wake(id)));
        }
        (packet, again)
    }

    fn lose_turn(&mut self, now: Time, id: StreamId) {
        if let Some(stream) = self.traffic.streams.get_mut(id.index()) {
            stream.queued = false;
            self.agenda.add(now, stream.plan.from, Happening::Wake(id));
        }
    }
}
