//! One node's FRR processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::process::{Child, Command};

use crate::control::NodeFolder;
use crate::error::{Context, Error, Result, error};
use crate::frr::config::Files;
use crate::frr::{Daemon, Installation, Vty};
use crate::kernel::Namespace;
use crate::report::DaemonStatus;

const START_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

pub struct Daemons {
    frr: Installation,
    folder: NodeFolder,
    namespace: Arc<Namespace>,
    /// `None` once the node is shutting down.
    children: Mutex<Option<BTreeMap<Daemon, Child>>>,
}

impl Daemons {
    pub fn new(frr: Installation, folder: NodeFolder, namespace: Arc<Namespace>) -> Self {
        Self { frr, folder, namespace, children: Mutex::new(Some(BTreeMap::new())) }
    }

    /// Returns once zebra knows every other daemon, so that none misses a port coming up.
    pub async fn start_all(&self, files: &Files) -> Result<()> {
        self.write(files).context("write FRR's configuration")?;
        // From FRR 9 on, some daemons get their configuration from mgmtd.
        let daemons = || self.frr.has(Daemon::Mgmtd).then_some(Daemon::Mgmtd).into_iter().chain(files.keys().copied());
        for daemon in daemons() {
            self.spawn(daemon)?;
            if daemon == Daemon::Zebra {
                self.await_ready(daemon).await?;
            }
        }
        for daemon in daemons() {
            self.await_ready(daemon).await?;
        }
        Ok(())
    }

    fn write(&self, files: &Files) -> std::io::Result<()> {
        let config = self.folder.frr_config();
        let mut owned = vec![self.folder.frr_sockets(), self.folder.frr_scratch(), config.clone()];
        for (name, text) in
            files.iter().map(|(daemon, text)| (daemon.to_string(), text.as_str())).chain([("vtysh".into(), "")])
        {
            let path = config.join(name).with_extension("conf");
            // The folder is FRR's, so whatever has this name may be a link that root must not write through.
            fs::remove_file(&path).ok();
            std::io::Write::write_all(&mut File::create_new(&path)?, text.as_bytes())?;
            owned.push(path);
        }
        let (user, group) = (self.frr.user.uid.as_raw(), self.frr.user.gid.as_raw());
        owned.iter().try_for_each(|path| chown(path, Some(user), Some(group)))
    }

    fn spawn(&self, daemon: Daemon) -> Result<()> {
        let start = || -> std::io::Result<Child> {
            let log = File::options().create(true).append(true).open(self.folder.logs().join(daemon.to_string()))?;
            let mut command = self.frr.command(daemon);
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            self.folder.daemon_view(self.namespace.clone()).apply_to(&mut command);
            Command::from(command).spawn()
        };
        let mut children = self.children.lock();
        let children = children.as_mut().ok_or_else(|| error!("the lab is going down"))?;
        children.insert(daemon, start().context(format!("start {daemon}"))?);
        Ok(())
    }

    async fn await_ready(&self, daemon: Daemon) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        while !self.is_ready(daemon).await {
            if self.pid(daemon).is_none() || Instant::now() > deadline {
                return Err(self.failed_to_start(daemon));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn is_ready(&self, daemon: Daemon) -> bool {
        let sockets = self.folder.frr_sockets();
        if Vty::connect(&sockets, daemon).await.is_err() {
            return false;
        }
        let Some(client) = daemon.client_name() else {
            return daemon != Daemon::Zebra || sockets.join("zserv.api").exists();
        };
        let clients = async { Vty::connect(&sockets, Daemon::Zebra).await?.run("show zebra client summary").await };
        clients.await.is_ok_and(|list| list.lines().any(|line| line.split_whitespace().next() == Some(client)))
    }

    fn failed_to_start(&self, daemon: Daemon) -> Error {
        let log = fs::read_to_string(self.folder.logs().join(daemon.to_string())).unwrap_or_default();
        error!("{daemon} did not start: {}", log.lines().last().unwrap_or("it logged nothing"))
    }

    fn pid(&self, daemon: Daemon) -> Option<u32> {
        let mut children = self.children.lock();
        let child = children.as_mut()?.get_mut(&daemon)?;
        child.try_wait().ok()?.map_or(child.id(), |_| None)
    }

    pub fn status(&self) -> Vec<DaemonStatus> {
        let daemons: Vec<Daemon> = self.children.lock().iter().flat_map(BTreeMap::keys).copied().collect();
        daemons.into_iter().map(|daemon| DaemonStatus { name: daemon.to_string(), pid: self.pid(daemon) }).collect()
    }

    pub async fn stop_all(&self) {
        let mut children = self.children.lock().take().unwrap_or_default();
        futures::future::join_all(children.values_mut().map(Child::kill)).await;
    }
}
