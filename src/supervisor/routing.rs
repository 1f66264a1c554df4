//! Keeps one node's daemons in line with their configuration, and tells what a user typed apart from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::daemons::Daemons;
use crate::error::Result;
use crate::frr::Daemon;
use crate::frr::config::Config;
use crate::frr::outline::{Outline, Path};

/// Each daemon's configuration as the daemon itself prints it.
pub type Printed = BTreeMap<Daemon, Outline>;

/// What becomes of the lines that a user typed into vtysh.
pub enum HandEdits {
    Keep,
    /// With what the result must look like, if the generated files alone cannot tell.
    Overwrite(Option<Printed>),
}

pub struct Routing {
    daemons: Arc<Daemons>,
    config: Config,
    /// Without hand edits.
    baseline: Printed,
    /// The hand edits of stopped daemons, to be typed again when they start.
    saved: BTreeMap<Daemon, Vec<Path>>,
}

impl Routing {
    pub fn new(daemons: Arc<Daemons>) -> Self {
        Self { daemons, config: Config::default(), baseline: Printed::new(), saved: BTreeMap::new() }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn baseline(&self) -> &Printed {
        &self.baseline
    }

    async fn printed(&self, daemon: Daemon) -> Result<Outline> {
        Ok(Outline::parse(&self.daemons.vty(daemon).await?.run("show running-config").await?))
    }

    async fn edits_of(&self, daemon: Daemon) -> Vec<Path> {
        match (self.baseline.get(&daemon), self.printed(daemon).await) {
            (Some(baseline), Ok(printed)) => baseline.commands_to(&printed),
            _ => self.saved.get(&daemon).cloned().unwrap_or_default(),
        }
    }

    /// The commands that would make the edits again.
    pub async fn hand_edits(&self) -> Vec<Path> {
        let mut edits = indexmap::IndexSet::new();
        for daemon in self.baseline.keys().chain(self.saved.keys()) {
            edits.extend(self.edits_of(*daemon).await);
        }
        edits.into_iter().collect()
    }

    /// Daemons that go on running get just the difference. If one refuses that, all of the node's start afresh.
    pub async fn follow(&mut self, wanted: &Config, edits: HandEdits) -> Result<()> {
        // zebra may keep the last routes of a daemon that dies, so the end of a protocol takes a fresh zebra.
        let loses_protocol = !self.config.protocols.is_subset(&wanted.protocols);
        // A new AS number drops every session anyway, and in place it can cost EVPN a host.
        let is_renumbered = self.config.asn.zip(wanted.asn).is_some_and(|(old, new)| old != new);
        // A new zebra does not get the routes of the daemons that outlived the old one.
        let has_lost_zebra = self.daemons.dead().iter().any(|(daemon, _)| *daemon == Daemon::Zebra);
        for daemon in self.config.files.keys().copied().collect::<Vec<_>>() {
            if loses_protocol
                || is_renumbered
                || has_lost_zebra
                || !wanted.files.contains_key(&daemon)
                || self.daemons.pid(daemon).is_none()
            {
                self.stop(daemon).await;
            }
        }
        if let Err(refusal) = self.edit_running(wanted, &edits).await {
            eprintln!("restarting a node's daemons, because {refusal}");
            for daemon in self.config.files.keys().copied().collect::<Vec<_>>() {
                self.stop(daemon).await;
            }
        }
        if matches!(edits, HandEdits::Overwrite(_)) {
            self.saved.clear();
        }
        self.start_missing(wanted).await
    }

    async fn stop(&mut self, daemon: Daemon) {
        let edits = self.edits_of(daemon).await;
        self.saved.insert(daemon, edits);
        self.daemons.stop(daemon).await;
        self.baseline.remove(&daemon);
        self.config.files.remove(&daemon);
    }

    async fn edit_running(&mut self, wanted: &Config, edits: &HandEdits) -> Result<()> {
        for (daemon, old) in self.config.files.clone() {
            let new = &wanted.files[&daemon];
            if old == *new && matches!(edits, HandEdits::Keep) {
                continue;
            }
            let (before, mut baseline) =
                (self.printed(daemon).await?, self.baseline.get(&daemon).cloned().unwrap_or_default());
            let generated = Outline::parse(&old).commands_to(&Outline::parse(new));
            let commands = match edits {
                HandEdits::Keep => generated,
                HandEdits::Overwrite(None) => [before.commands_to(&baseline), generated].concat(),
                HandEdits::Overwrite(Some(target)) => before.commands_to(&target[&daemon]),
            };
            self.type_in(daemon, &commands).await?;
            let after = self.printed(daemon).await?;
            match edits {
                HandEdits::Keep => baseline.follow(&before, &after),
                HandEdits::Overwrite(_) => baseline = after,
            }
            self.baseline.insert(daemon, baseline);
            self.config.files.insert(daemon, new.clone());
        }
        Ok(())
    }

    async fn type_in(&self, daemon: Daemon, commands: &[Path]) -> Result<()> {
        let mut vty = self.daemons.vty(daemon).await?;
        for command in commands {
            vty.configure(command).await?;
        }
        Ok(())
    }

    async fn start_missing(&mut self, wanted: &Config) -> Result<()> {
        let mut missing = wanted.files.clone();
        missing.retain(|daemon, _| !self.config.files.contains_key(daemon));
        self.config = wanted.clone();
        if missing.is_empty() {
            return Ok(());
        }
        self.daemons.start(&missing).await?;
        let all = missing.len() == wanted.files.len();
        let targets = if all { vec![None] } else { missing.keys().copied().map(Some).collect() };
        for only in targets.into_iter().filter(|_| !wanted.user.text.is_empty()) {
            self.daemons.load(&wanted.user, only).await.map_err(|error| error.at(&[wanted.user.key()]))?;
        }
        for daemon in missing.into_keys() {
            self.baseline.insert(daemon, self.printed(daemon).await?);
            let edits = self.saved.remove(&daemon).unwrap_or_default();
            self.type_in(daemon, &edits).await.unwrap_or_else(|error| eprintln!("a hand edit is lost: {error}"));
        }
        Ok(())
    }
}
