//! A node's LLDP agent: what it says on each port, and what it hears there.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

use crate::kernel::frames::FrameSocket;
use crate::kernel::inbox::Inbox;
use crate::kernel::{Namespace, ifindex};
use crate::lab::{Node, Plan, PortNo};
use crate::wire::lldp::{self, Advertisement};

const INTERVAL: Duration = Duration::from_secs(30);
const SECONDS_TO_LIVE: u16 = 120;
const MOST_PER_PORT: usize = 8;

#[derive(Debug, Clone)]
pub struct Heard {
    pub at: Instant,
    pub said: Advertisement,
}

#[derive(Default)]
pub struct Neighbours(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    socket: Option<Arc<AsyncFd<FrameSocket>>>,
    task: Option<JoinHandle<()>>,
    own: BTreeMap<PortNo, Advertisement>,
    /// The latest last.
    heard: BTreeMap<PortNo, Vec<Heard>>,
    malformed: BTreeMap<PortNo, u64>,
}

impl Neighbours {
    pub fn listen(namespace: &Namespace) -> io::Result<Arc<Self>> {
        let socket = Arc::new(namespace.run(|| FrameSocket::open(lldp::ETHER_TYPE))?.into_async()?);
        let neighbours = Arc::new(Self::default());
        let mut inner = neighbours.0.lock();
        (inner.socket, inner.task) = (Some(socket.clone()), Some(tokio::spawn(neighbours.clone().serve(socket))));
        drop(inner);
        Ok(neighbours)
    }

    async fn serve(self: Arc<Self>, socket: Arc<AsyncFd<FrameSocket>>) {
        thread_local!(static INBOX: RefCell<Inbox> = RefCell::default());
        let mut ticks = tokio::time::interval(INTERVAL);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.announce_everywhere(),
                Ok(mut ready) = socket.readable() => {
                    ready.clear_ready();
                    INBOX.with_borrow_mut(|inbox| socket.get_ref().receive(inbox, |frame| self.hear(frame.device, frame.bytes)));
                }
            }
        }
    }

    fn hear(&self, device: u32, frame: &[u8]) {
        let Some(port) = ifindex::port_of(device) else { return };
        let mut inner = self.0.lock();
        let Ok(said) = Advertisement::parse(frame) else { return *inner.malformed.entry(port).or_default() += 1 };
        let known = inner.heard.entry(port).or_default();
        let same = known.iter().position(|old| (&old.said.chassis, &old.said.port) == (&said.chassis, &said.port));
        let is_new = same.is_none() && said.seconds_to_live > 0;
        if let Some(stale) = same.or((known.len() == MOST_PER_PORT).then_some(0)) {
            known.remove(stale);
        }
        known.push(Heard { at: Instant::now(), said });
        if is_new {
            inner.announce(port);
        }
    }

    /// Takes over the node's present name, address and ports.
    pub fn describe(&self, plan: &Plan, node: &Node) {
        let address = plan.address_of(node, false).and_then(|address| match address {
            std::net::IpAddr::V4(address) => Some(address),
            std::net::IpAddr::V6(_) => None,
        });
        let advertisement = |port: PortNo| Advertisement {
            source: node.id.port(port).mac(),
            chassis: Advertisement::chassis_of(node.id.port(PortNo(0)).mac()),
            port: port.to_string(),
            seconds_to_live: SECONDS_TO_LIVE,
            system_name: node.name.to_string(),
            address,
        };
        self.0.lock().own = node.ports.keys().map(|port| (*port, advertisement(*port))).collect();
    }

    pub fn announce(&self, port: PortNo) {
        self.0.lock().announce(port);
    }

    pub fn announce_everywhere(&self) {
        let inner = self.0.lock();
        inner.own.keys().for_each(|port| inner.announce(*port));
    }

    pub fn forget(&self, port: PortNo) {
        self.0.lock().heard.remove(&port);
    }

    pub fn on(&self, port: PortNo) -> Vec<Heard> {
        let is_alive = |heard: &&Heard| heard.at.elapsed().as_secs() < heard.said.seconds_to_live.into();
        self.0.lock().heard.get(&port).into_iter().flatten().filter(is_alive).cloned().collect()
    }

    pub fn malformed_on(&self, port: PortNo) -> u64 {
        self.0.lock().malformed.get(&port).copied().unwrap_or(0)
    }

    /// Closing a packet socket takes the kernel milliseconds, so it gets a thread.
    pub async fn close(&self) {
        let Inner { socket, task, .. } = std::mem::take(&mut *self.0.lock());
        if let Some(task) = task {
            task.abort();
            task.await.ok();
        }
        tokio::task::spawn_blocking(move || drop(socket)).await.ok();
    }
}

impl Inner {
    fn announce(&self, port: PortNo) {
        if let Some((socket, own)) = self.socket.as_ref().zip(self.own.get(&port)) {
            // A port without carrier takes nothing.
            socket.get_ref().send(ifindex::of_port(port), lldp::ETHER_TYPE, &own.emit()).ok();
        }
    }
}
