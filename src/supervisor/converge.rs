//! Waits until every session is up and every route is in the kernel with all its next hops.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::cabling::hasten_peering;
use super::lab::{Lab, Reporter, State};
use crate::error::{Error, Result, error};
use crate::frr::sessions;
use crate::lab::routes::{self, Table};
use crate::lab::{NodeId, PortId, PortNo, Routing};
use crate::report::SessionStatus;

const POLL: Duration = Duration::from_millis(10);
const SOLICIT_AGAIN: Duration = Duration::from_millis(300);

/// What one switch still lacks.
#[derive(Default)]
struct Lack {
    sessions: Vec<(PortId, SessionStatus)>,
    routes: Vec<String>,
}

impl Lab {
    pub async fn converge(&self, deadline: Instant, reporter: &Reporter) -> Result<()> {
        let state = self.state();
        let tables = routes::tables(&state.plan, &state.wiring);
        let everyone = || tables.keys().copied().collect::<Vec<NodeId>>();
        let (mut waiting, mut solicited) = (everyone(), Instant::now());
        loop {
            let asked_everyone = waiting.len() == tables.len();
            let lacks = join_all(waiting.iter().map(|id| lack_of(&state, *id, &tables[id]))).await;
            let mut lacks: BTreeMap<NodeId, Lack> = waiting.into_iter().zip(lacks).collect();
            lacks.retain(|_, lack| !lack.sessions.is_empty() || !lack.routes.is_empty());
            // A switch that was done may have been disturbed since, so the last round asks them all.
            waiting = match (lacks.is_empty(), asked_everyone) {
                (true, true) => return Ok(()),
                (true, false) => everyone(),
                (false, _) if Instant::now() > deadline => return Err(timed_out(&lacks)),
                (false, _) => lacks.keys().copied().collect(),
            };
            reporter.report("waiting for routes", 1.0 - lacks.len() as f64 / tables.len() as f64)?;
            if solicited.elapsed() > SOLICIT_AGAIN {
                solicited = Instant::now();
                let down = lacks.values().flat_map(|lack| &lack.sessions).map(|(port, _)| *port);
                tokio::spawn(hasten_peering(state.clone(), down.collect()));
            }
            tokio::time::sleep(POLL * (1 + lacks.len() as u32 / 8) * u32::from(!lacks.is_empty())).await;
        }
    }
}

/// The sessions that the present cabling allows a switch, and how each stands.
pub async fn sessions_of(state: &State, id: NodeId) -> Vec<(PortId, SessionStatus)> {
    let (plan, wiring, node) = (&state.plan, &state.wiring, state.plan.node(id));
    let Some(live) = state.nodes.get(&id).filter(|_| plan.routing != Routing::Static && node.is_switch()) else {
        return Vec::new();
    };
    let found = sessions::read(&live.folder.frr_sockets(), plan.routing).await;
    let status = |(port, _): (PortId, _)| {
        let peer = wiring.link(port).filter(|_| routes::carries_session(plan, wiring, port))?.peer;
        let (state, up) = match found.as_ref().map(|found| found.get(&port.port)) {
            Ok(Some(session)) => (session.state.clone(), session.is_up),
            Ok(None) => ("Down".into(), false),
            Err(_) => ("no daemon".into(), false),
        };
        Some((
            port,
            SessionStatus {
                node: node.name.to_string(),
                port: port.port.to_string(),
                peer: plan.label(peer),
                state,
                up,
            },
        ))
    };
    node.ports().filter_map(status).collect()
}

async fn lack_of(state: &State, id: NodeId, wanted: &Table) -> Lack {
    let mut lack = Lack { sessions: sessions_of(state, id).await, routes: Vec::new() };
    lack.sessions.retain(|(_, session)| !session.up);
    if !lack.sessions.is_empty() {
        return lack;
    }
    let name = &state.plan.node(id).name;
    let list = |ports: &[PortNo]| match ports {
        [] => "nothing".into(),
        ports => ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
    };
    match state.nodes[&id].netlink.routes(state.plan.ipv6).await {
        Err(error) => lack.routes.push(format!("{name}: {error}")),
        Ok(kernel) => {
            for (prefix, ports) in wanted {
                let found = kernel.get(prefix).map_or(&[][..], Vec::as_slice);
                if found != ports {
                    lack.routes.push(format!("{name} routes {prefix} over {}, not {}", list(found), list(ports)));
                }
            }
        }
    }
    lack
}

fn timed_out(lacks: &BTreeMap<NodeId, Lack>) -> Error {
    const MOST_LINES: usize = 24;
    let sessions = lacks.values().flat_map(|lack| &lack.sessions);
    let mut lines: Vec<String> =
        sessions.map(|(_, s)| format!("session {}:{} to {} is {}", s.node, s.port, s.peer, s.state)).collect();
    if lines.is_empty() {
        lines = lacks.values().flat_map(|lack| lack.routes.iter().cloned()).collect();
    }
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more"));
    }
    error!("routing did not converge in time:\n  {}", lines.join("\n  ")).help("allow more time with --timeout")
}
