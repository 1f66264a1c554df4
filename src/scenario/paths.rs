//! Gives each stream a source port. To spread streams, it picks the least used path from the plan, then tries
//! ports on the fabric itself until the switches' own hashes choose that path.

use std::collections::HashMap;

use super::flows::Flow;
use super::{Fabric, Scenario};
use crate::error::{Result, error};
use crate::lab::routes::{self, Graph, Tree};
use crate::lab::spec::Paths;
use crate::lab::{NodeId, Plan, PortId, Wiring};
use crate::model::StreamId;
use crate::traffic::StreamPlan;

const FIRST_PORT: u16 = 0xc000;
const PORTS: u16 = 0x4000;
/// Tries per equal-cost path; the chance of missing the wanted one is e^-12.
const TRIES_PER_PATH: u64 = 12;

pub type Path = Vec<PortId>;

/// Returns each stream's path as found on the fabric; empty where a packet does not get through.
pub fn assign(
    plan: &Plan,
    scenario: &Scenario,
    streams: &mut [StreamPlan],
    fabric: &mut impl Fabric,
) -> Result<Vec<Path>> {
    let wiring = fabric.wiring();
    let mut planner =
        Planner { plan, graph: Graph::new(plan, &wiring), wiring, trees: HashMap::new(), load: HashMap::new() };
    let mut random = fastrand::Rng::with_seed(scenario.options.seed);
    let mut paths = Vec::with_capacity(streams.len());
    // A host's TCP connections are told apart by their ports.
    let mut taken_ports = std::collections::HashSet::new();
    for flow in &scenario.flows {
        for id in flow.streams.clone() {
            let stream = &mut streams[id];
            let choice = planner.choose(flow);
            if choice.is_none() && !flow.via.is_empty() {
                return Err(error!(
                    "no shortest path from {} to {} fits its `via`",
                    flow.from.label(plan),
                    flow.to.label(plan)
                ));
            }
            stream.from = choice.as_ref().map_or(stream.from, |choice| choice.path[0]);
            let wanted = choice.filter(|_| scenario.spec.paths == Paths::Spread || !flow.via.is_empty());
            let first = random.u16(..PORTS);
            let tries = wanted
                .as_ref()
                .map_or(1, |choice| choice.alternatives.saturating_mul(TRIES_PER_PATH).min(PORTS.into()));
            let mut found = None;
            let ports = (0..PORTS).map(|attempt| FIRST_PORT + (first + attempt) % PORTS);
            for port in ports.filter(|port| !taken_ports.contains(&(flow.from.node, *port))).take(tries as usize) {
                stream.source.set_port(port);
                found = fabric.network(|network| network.probe_path(StreamId(id as u32), stream));
                if found.is_some() && found.as_ref() == wanted.as_ref().map(|choice| &choice.path) {
                    break;
                }
            }
            if matches!(stream.protocol, crate::traffic::Protocol::Tcp(_)) {
                taken_ports.insert((flow.from.node, stream.source.port()));
            }
            let found = found.unwrap_or_default();
            let taken = if found.is_empty() { &[stream.from][..] } else { &found };
            taken.iter().for_each(|port| *planner.load.entry(*port).or_default() += 1);
            paths.push(found);
        }
    }
    Ok(paths)
}

struct Planner<'a> {
    plan: &'a Plan,
    wiring: Wiring,
    graph: Graph,
    trees: HashMap<Vec<NodeId>, Tree>,
    /// Streams placed so far, by egress port.
    load: HashMap<PortId, u64>,
}

#[derive(Clone)]
struct Choice {
    path: Path,
    /// Lower is better: the most `via` nodes, the fewest hops, then the least load.
    cost: (i64, usize, u64),
    alternatives: u64,
}

impl Planner<'_> {
    fn choose(&mut self, flow: &Flow) -> Option<Choice> {
        let mut exits = routes::attachments(self.plan, self.plan.node(flow.to.node), flow.to.port);
        exits.retain(|exit| self.wiring.link(*exit).is_some());
        let mut origins: Vec<NodeId> = exits.iter().map(|exit| exit.node).collect();
        origins.sort_unstable();
        origins.dedup();
        let tree = self.trees.entry(origins).or_insert_with_key(|origins| self.graph.toward(origins));
        let mut search = Search { flow, tree, exits: &exits, load: &self.load, best: HashMap::new() };
        let ports = self.plan.node(flow.from.node).ports().map(|(id, _)| id);
        let ports = ports.filter(|id| flow.from.port.is_none_or(|chosen| chosen == id.port));
        let steps = ports.filter_map(|id| Some((id, self.wiring.link(id)?.peer.node))).collect();
        search.best_of(steps).filter(|choice| choice.cost.0 == -(flow.via.len() as i64))
    }
}

struct Search<'a> {
    flow: &'a Flow,
    tree: &'a Tree,
    exits: &'a [PortId],
    load: &'a HashMap<PortId, u64>,
    best: HashMap<NodeId, Option<Choice>>,
}

impl Search<'_> {
    fn onward_from(&mut self, node: NodeId) -> Option<Choice> {
        if node == self.flow.to.node {
            return Some(Choice { path: Vec::new(), cost: (0, 0, 0), alternatives: 1 });
        }
        if let Some(known) = self.best.get(&node) {
            return known.clone();
        }
        let exits = self.exits.iter().filter(|exit| exit.node == node).map(|exit| (*exit, self.flow.to.node));
        let hops = self.tree.next_hops[node.index()].iter().map(|(port, next)| (node.port(*port), *next));
        let choice = self.best_of(exits.chain(hops).collect());
        self.best.insert(node, choice.clone());
        choice
    }

    fn best_of(&mut self, steps: Vec<(PortId, NodeId)>) -> Option<Choice> {
        let mut choices = Vec::new();
        for (port, next) in steps {
            let Some(mut choice) = self.onward_from(next) else { continue };
            let (via, hops, load) = choice.cost;
            // The sum of squares grows by this much, so two half-used ports beat one full one.
            let added = 2 * self.load.get(&port).copied().unwrap_or(0) + 1;
            choice.cost = (via - i64::from(self.flow.via.contains(&next)), hops + 1, load + added);
            choice.path.insert(0, port);
            choices.push(choice);
        }
        let alternatives = choices.iter().fold(0u64, |sum, choice| sum.saturating_add(choice.alternatives));
        choices.into_iter().min_by_key(|choice| choice.cost).map(|choice| Choice { alternatives, ..choice })
    }
}
