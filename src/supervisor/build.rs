//! Builds the lab: nodes and daemons first, cables last. Daemons that start with their cables in lose a second
//! to a session that flaps.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use futures::future::join_all;

use super::lab::{Lab, Reporter};
use super::node::LiveNode;
use crate::error::{Context, Result};
use crate::frr::config::{self, Files};
use crate::kernel::ruleset::QueueMethod;
use crate::lab::{Node, Plan, Source, Wiring};
use crate::report::Status;
use crate::scenario;
use crate::units::Time;

impl Lab {
    pub async fn up(
        self: &Arc<Self>,
        source: Source,
        queueing: Option<QueueMethod>,
        timeout: Time,
        reporter: &Reporter,
    ) -> Result<Status> {
        let deadline = Instant::now() + timeout.as_duration();
        let changing = self.changing.lock().await;
        if let Some(method) = queueing {
            self.queueing.set(method).ok();
        }
        let plan = Arc::new(scenario::load(&source, None)?);
        std::fs::write(self.folder.hosts(), hosts_file(&plan)).context("write the hosts file")?;
        self.engine.set_slowdown(plan.slowdown);
        self.build_nodes(&plan, reporter).await?;
        self.update_agents(|state| (state.plan, state.file) = (plan.clone(), source.file));
        self.set_agents(plan.qos.is_some()).await?;
        reporter.report("plugging cables", 0.0)?;
        self.rewire(Wiring::planned(&plan)).await?;
        drop(changing);
        self.converge(deadline, reporter).await?;
        self.update(|state| state.is_up = true);
        eprintln!("{} is up", plan.name);
        self.status().await
    }

    /// Waits for every node even after one has failed, so that nothing is still being made during a rollback.
    async fn build_nodes(self: &Arc<Self>, plan: &Arc<Plan>, reporter: &Reporter) -> Result<()> {
        let (mut configs, built) = (config::render(plan), AtomicUsize::new(0));
        let tasks = plan.nodes.keys().map(|id| {
            let (lab, plan, id, files) = (self.clone(), plan.clone(), *id, configs.remove(id));
            tokio::spawn(async move {
                lab.build_node(&plan, plan.node(id), files).await.map_err(|e| e.prefixed(&plan.node(id).name))
            })
        });
        let counted = tasks.map(async |task| {
            task.await.context("build a node")??;
            reporter
                .report("starting nodes", (built.fetch_add(1, Ordering::Relaxed) + 1) as f64 / plan.nodes.len() as f64)
        });
        join_all(counted).await.into_iter().collect()
    }

    async fn build_node(&self, plan: &Plan, node: &Node, files: Option<Files>) -> Result<()> {
        let live = Arc::new(LiveNode::create(self, node).await?);
        self.update(|state| drop(Arc::make_mut(&mut state.nodes).insert(node.id, live.clone())));
        live.equip(self, plan, node).await?;
        match files {
            Some(files) => live.daemons.start_all(&files).await,
            None => Ok(()),
        }
    }
}

/// Makes node names resolve inside every node: `server2` to IPv4, and `server2.v6` to IPv6.
fn hosts_file(plan: &Plan) -> String {
    let mut text = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for node in plan.nodes.values() {
        for (ipv6, suffix) in [(false, ""), (true, ".v6")] {
            if let Some(address) = plan.address_of(node, ipv6) {
                writeln!(text, "{address} {}{suffix}", node.name).ok();
            }
        }
    }
    text
}
