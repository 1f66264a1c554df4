//! One list of what has happened in the lab: changes, carriers, sessions, and spells of pause frames.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::sync::watch;

use super::lab::Lab;
use crate::error::Result;
use crate::kernel::ifindex;
use crate::kernel::links::Netlink;
use crate::lab::PortId;
use crate::report::{Event, EventKind, Events, SCHEMA, counted};

const MOST_EVENTS: usize = 10_000;
/// A spell of pausing ends when a port has sent no pause frame for this long.
const PAUSE_SAMPLING: Duration = Duration::from_millis(100);

pub struct Timeline {
    started: Instant,
    /// Each end of a session counts.
    pub sessions_lost: std::sync::atomic::AtomicU64,
    events: watch::Sender<VecDeque<Event>>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { started: Instant::now(), sessions_lost: 0.into(), events: watch::Sender::default() }
    }
}

impl Timeline {
    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn add(&self, kind: EventKind, place: impl ToString, text: impl ToString) {
        self.events.send_modify(|events| {
            let (number, wall_seconds) =
                (events.back().map_or(1, |last| last.number + 1), self.started.elapsed().as_secs_f64());
            events.drain(..usize::from(events.len() == MOST_EVENTS));
            events.push_back(Event { number, wall_seconds, kind, place: place.to_string(), text: text.to_string() });
        });
    }

    /// With `wait`, gives an event a second to happen.
    pub async fn after(&self, number: u64, wait: bool) -> Events {
        if wait {
            let mut watcher = self.events.subscribe();
            let news = watcher.wait_for(|events| events.back().is_some_and(|last| last.number > number));
            tokio::time::timeout(Duration::from_secs(1), news).await.ok();
        }
        Events {
            schema: SCHEMA,
            events: self.events.borrow().iter().filter(|event| event.number > number).cloned().collect(),
        }
    }
}

impl Lab {
    /// A far end has carrier exactly while its port has, so one socket in the panel hears of every port.
    pub fn watch_carriers(self: &Arc<Self>) -> Result<()> {
        let (lab, (socket, news)) = (self.clone(), Netlink::watch_carriers(&self.panel.namespace)?);
        tokio::spawn(async move {
            let (_socket, mut news, mut lit) = (socket, std::pin::pin!(news), BTreeSet::new());
            while let Some((device, carrier)) = news.next().await {
                let Some(port) = ifindex::port_behind(device) else { continue };
                let (changed, state) = (if carrier { lit.insert(port) } else { lit.remove(&port) }, lab.state());
                if changed && state.plan.has_port(port) {
                    lab.timeline.add(EventKind::Carrier, state.plan.label(port), if carrier { "up" } else { "down" });
                }
            }
        });
        Ok(())
    }

    pub async fn watch_pauses(self: Arc<Self>) {
        // By port: its count of pause frames, and the count at which its present spell began.
        let mut seen: BTreeMap<PortId, (u64, Option<u64>)> = BTreeMap::new();
        loop {
            tokio::time::sleep(PAUSE_SAMPLING).await;
            let plan = self.state().plan;
            let counts: Vec<(PortId, u64)> = self.engine.peek(|network| network.pause_counts().collect());
            for (port, count) in counts.into_iter().filter(|(port, _)| plan.has_port(*port)) {
                let (last, began) = seen.entry(port).or_default();
                let add = |text: String| self.timeline.add(EventKind::Pause, plan.label(port), text);
                if count > *last && began.is_none() {
                    *began = Some(*last);
                    add("starts to send pause frames".into());
                } else if let Some(first) = began.take_if(|_| count == *last) {
                    add(format!("stops after {}", counted((count - first) as usize, "pause frame")));
                }
                *last = count;
            }
        }
    }
}
