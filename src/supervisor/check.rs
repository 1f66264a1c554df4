//! Answers `check`: holds what the nodes really hear, run and route against the plan.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::converge::{port_list, sessions_of};
use super::lab::{Lab, Reporter, State};
use super::status::port_states;
use crate::error::Result;
use crate::frr::sessions;
use crate::kernel::links::PortState;
use crate::lab::{Action, Node, PortId, qos};
use crate::report::{Difference, DifferenceKind as Kind, Inspection, SCHEMA};

/// How long after a change routing is still given to settle.
const GRACE: Duration = Duration::from_secs(10);

impl Lab {
    pub async fn check(&self) -> Result<Inspection> {
        if let Some(changed_at) = self.running()?.changed_at {
            self.converge(changed_at + GRACE, &Reporter::nobody()).await.ok();
        }
        let _changing = self.changing.lock().await;
        let state = self.state();
        let ports = port_states(&state).await?;
        let heard = roll_call(&state, &ports).await;

        self.exchange_dcbx();
        let state = self.state();
        let mut differences = faults(&state);
        differences.extend(cables(&state, &ports, &heard));
        differences.extend(join_all(state.plan.switches().map(|switch| routing(&state, switch))).await.concat());
        differences.extend(mtus(&state, &ports));
        differences.extend(lossy_hops(&state));
        differences.extend(dcbx_mismatches(&state));
        Ok(Inspection {
            schema: SCHEMA,
            lab: state.plan.name.to_string(),
            passed: differences.is_empty(),
            cables: state.plan.cables.len(),
            differences,
        })
    }
}

/// Has every agent speak, and returns whom each port has heard since.
async fn roll_call(state: &State, ports: &HashMap<PortId, PortState>) -> BTreeMap<PortId, String> {
    const ROUNDS: usize = 30;
    let (started, mut heard) = (Instant::now(), BTreeMap::new());
    for _ in 0..ROUNDS {
        state.nodes.values().for_each(|live| live.neighbours.announce_everywhere());
        tokio::time::sleep(Duration::from_millis(10)).await;
        for (port, _) in state.plan.ports() {
            let fresh = state.nodes[&port.node].neighbours.on(port.port).into_iter().filter(|heard| heard.at > started);
            // A user's own lldpd may speak too, and name its ports otherwise.
            let speaker = fresh.map(|heard| heard.said).max_by_key(|said| said.port.starts_with("eth"));
            heard.extend(speaker.map(|said| (port, format!("{}:{}", said.system_name, said.port))));
        }
        if ports.iter().all(|(id, port)| !port.carrier || heard.contains_key(id)) {
            break;
        }
    }
    heard
}

fn faults(state: &State) -> Vec<Difference> {
    let difference = |[fault, cure]: [Action; 2]| {
        let place = fault.to_string().split(' ').nth(1).unwrap_or_default().to_string();
        Difference::new(Kind::Fault, place, "no fault", fault).mended_by(format!("fault {cure}"))
    };
    state.wiring.faults(&state.plan).into_iter().map(difference).collect()
}

fn cables(state: &State, ports: &HashMap<PortId, PortState>, heard: &BTreeMap<PortId, String>) -> Vec<Difference> {
    let State { plan, wiring, .. } = state;
    let finding = |port: PortId| match heard.get(&port) {
        Some(speaker) => format!("{} hears {speaker}", plan.label(port)),
        None if ports.get(&port).is_some_and(|port| port.carrier) => {
            format!("{} has carrier but hears nothing", plan.label(port))
        }
        None => format!("{} has no carrier", plan.label(port)),
    };
    let mut differences = Vec::new();
    for [a, b] in plan.cables.iter().map(|cable| cable.ends) {
        let [near, far] = [a, b].map(|end| plan.label(end));
        let is_known_fault = wiring.plug(a).is_some_and(|plug| plug.peer == b) && wiring.link(a).is_none();
        if !is_known_fault && (heard.get(&a) != Some(&far) || heard.get(&b) != Some(&near)) {
            let difference = Difference::new(
                Kind::Cable,
                &near,
                format!("{near} - {far}"),
                format!("{}; {}", finding(a), finding(b)),
            );
            differences.push(difference.mended_by(format!("relink {near} {far}")));
        }
    }
    for (port, _) in plan.ports().filter(|(id, port)| port.peer.is_none() && heard.contains_key(id)) {
        let difference = Difference::new(Kind::Cable, plan.label(port), "no cable", finding(port));
        differences.push(difference.mended_by(format!("relink --unplug {}", plan.label(port))));
    }
    differences
}

async fn routing(state: &State, switch: &Node) -> Vec<Difference> {
    let (plan, live) = (&state.plan, &state.nodes[&switch.id]);
    let dead = plan
        .daemons(switch)
        .into_iter()
        .filter(|daemon| state.wiring.runs(switch.id, *daemon) && live.daemons.pid(*daemon).is_none());
    let mut differences: Vec<Difference> = dead
        .map(|daemon| Difference::new(Kind::Daemon, &switch.name, format!("{daemon} runs"), "it has died"))
        .collect();
    for (port, session) in sessions_of(state, switch.id).await.into_iter().filter(|(_, session)| !session.up) {
        differences.push(Difference::new(
            Kind::Session,
            plan.label(port),
            format!("up, with {}", session.peer),
            session.state,
        ));
    }
    if let (Ok(selected), Ok(kernel)) =
        (sessions::selected_routes(&live.folder.frr_sockets()).await, live.netlink.routes(true).await)
    {
        for (prefix, ports) in selected {
            let installed = kernel.get(&prefix).cloned().unwrap_or_default();
            if ports.iter().any(|port| !installed.contains(port) && state.wiring.link(switch.id.port(*port)).is_some())
            {
                let wanted = format!("{prefix} over {}, as FRR has it", port_list(&Vec::from_iter(ports)));
                differences.push(Difference::new(
                    Kind::Route,
                    &switch.name,
                    wanted,
                    format!("the kernel uses {}", port_list(&installed)),
                ));
            }
        }
    }
    differences
}

fn lossy_hops(State { plan, wiring, .. }: &State) -> Vec<Difference> {
    let named_first = plan.qos.iter().flat_map(|layer| layer.dscp.keys().copied()).chain(crate::units::Dscp::all());
    let gaps = qos::gaps(
        &qos::resolve_all(plan, &Default::default()),
        wiring.links().map(|(port, _)| port).filter(|port| !plan.port(*port).is_pcie),
        named_first,
    );
    let difference = |qos::Gap { port, dscp, intended, found }| {
        let found = if found == intended {
            format!("PFC is off for priority {found}")
        } else {
            format!("DSCP {dscp} goes to priority {found}")
        };
        Difference::new(
            Kind::Lossless,
            plan.label(port),
            format!("DSCP {dscp} lossless on priority {intended}, as elsewhere"),
            found,
        )
    };
    gaps.into_iter().map(difference).collect()
}

fn dcbx_mismatches(State { plan, .. }: &State) -> Vec<Difference> {
    let settings = qos::resolve_all(plan, &Default::default());
    let mismatch = |(id, port): (PortId, &crate::lab::Port)| {
        let own = settings[&id.node].port(id.port);
        let theirs = port.offer.as_ref()?.dcbx.pfc.filter(|theirs| own.dcbx && *theirs != own.lossless)?;
        Some(Difference::new(
            Kind::Dcbx,
            plan.label(id),
            format!("PFC on {} at both ends", own.lossless),
            format!("the neighbour has PFC on {theirs}"),
        ))
    };
    plan.ports().filter_map(mismatch).collect()
}

fn mtus(state: &State, ports: &HashMap<PortId, PortState>) -> Vec<Difference> {
    let (plan, mtu_of) = (&state.plan, |port: PortId| ports.get(&port).map_or(0, |port| port.mtu));
    let mut differences = Vec::new();
    for (id, port) in plan.ports() {
        if mtu_of(id) != u32::from(port.mtu) {
            let command = format!("exec {} -- ip link set {} mtu {}", plan.node(id.node).name, id.port, port.mtu);
            differences.push(Difference::new(Kind::Mtu, plan.label(id), port.mtu, mtu_of(id)).mended_by(command));
        } else if let Some(peer) = port.peer.filter(|peer| id < *peer && plan.port(*peer).mtu != port.mtu) {
            let found = format!("{} here, {} at {}", port.mtu, mtu_of(peer), plan.label(peer));
            differences.push(Difference::new(Kind::Mtu, plan.label(id), "the same at both ends", found));
        }
    }
    differences
}
