//! A lab's run state. It is a tmpfs under `/run/labctl`, so one unmount releases every namespace pinned in it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::mount::{MsFlags, mount};

use crate::error::{Context, Error, Result, error};
use crate::kernel::Namespace;
use crate::kernel::processes::Process;
use crate::kernel::view::View;
use crate::lab::Name;

const ROOT: &str = "/run/labctl";
/// Where `ip netns` looks.
pub(super) const NETNS: &str = "/run/netns";
/// Notes that labctl made `/run/netns`, and so may remove it. No lab's name starts with a dot.
const MADE_NETNS: &str = "/run/labctl/.made-netns";

/// The list of running labs, locked against other commands that add or remove one.
pub struct Registry {
    _lock: File,
}

impl Registry {
    pub fn lock() -> Result<Self> {
        let attempt = || -> io::Result<Option<File>> {
            ignore(ErrorKind::AlreadyExists, DirBuilder::new().mode(0o700).create(ROOT))?;
            let folder = File::open(ROOT)?;
            folder.lock()?;
            // The holder before us may have removed it.
            Ok((fs::metadata(ROOT)?.ino() == folder.metadata()?.ino()).then_some(folder))
        };
        loop {
            match attempt() {
                Ok(Some(lock)) => return Ok(Self { _lock: lock }),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context(format!("use {ROOT}")),
                _ => {}
            }
        }
    }

    pub fn claim(&self, name: &Name) -> Result<LabFolder> {
        let lab = LabFolder::of(name);
        match DirBuilder::new().mode(0o700).create(&lab.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && lab.supervisor().is_some() => {
                return Err(error!("{name} is already up").help(format!("remove it with `labctl down {name}`")));
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(lab.supervisor_gone()),
            other => other.context(format!("create {}", lab.path.display()))?,
        }
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        let mounted = mount(Some("labctl"), &lab.path, Some("tmpfs"), flags, Some("mode=0700"));
        mounted.inspect_err(|_| drop(fs::remove_dir(&lab.path))).context(format!("mount {}", lab.path.display()))?;
        if fs::create_dir(NETNS).is_ok() {
            File::create(MADE_NETNS).ok();
        }
        Ok(lab)
    }

    /// Needs no lock: a lab may come or go at any moment anyway.
    pub fn labs() -> Result<Vec<LabFolder>> {
        match names_in(Path::new(ROOT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(error!("running labs belong to root").help("run this command with sudo"))
            }
            names => Ok(names.context(format!("read {ROOT}"))?.iter().map(LabFolder::of).collect()),
        }
    }

    /// The lab of this name, or without one the only lab.
    pub fn find(name: Option<&str>) -> Result<LabFolder> {
        let labs = Self::labs()?;
        let names = || labs.iter().map(|lab| lab.name.as_str());
        match (name, labs.as_slice()) {
            (None, []) => Err(error!("no lab is up").help("start one with `labctl up FILE`")),
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(error!("several labs are up: {}", names().collect::<Vec<_>>().join(", "))
                .help("pick one with --lab NAME")),
            (Some(name), _) => (labs.iter().find(|lab| lab.name.as_str() == name).cloned())
                .ok_or_else(|| error!("no lab named `{name}` is up").suggest(name, names())),
        }
    }
}

impl Drop for Registry {
    /// With the last lab gone, `/run` is as it was.
    fn drop(&mut self) {
        if Self::labs().is_ok_and(|labs| labs.is_empty()) {
            if fs::remove_file(MADE_NETNS).is_ok() {
                fs::remove_dir(NETNS).ok();
            }
            fs::remove_dir(ROOT).ok();
        }
    }
}

pub(super) fn ignore(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

fn names_in(folder: &Path) -> io::Result<Vec<Name>> {
    let mut names: Vec<Name> =
        fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    Ok(names)
}

#[derive(Debug, Clone)]
pub struct LabFolder {
    pub name: Name,
    pub(super) path: PathBuf,
}

impl LabFolder {
    pub fn of(name: &Name) -> Self {
        Self { name: name.clone(), path: Path::new(ROOT).join(name.as_str()) }
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join("control.sock")
    }

    /// The supervisor's standard error. It holds a lock on it for as long as it lives.
    pub fn log(&self) -> PathBuf {
        self.path.join("supervisor.log")
    }

    pub fn pid_file(&self) -> PathBuf {
        self.path.join("supervisor.pid")
    }

    /// Holds the path of the lab file.
    pub fn origin(&self) -> PathBuf {
        self.path.join("origin")
    }

    pub fn history(&self) -> PathBuf {
        self.path.join("history")
    }

    pub fn hosts(&self) -> PathBuf {
        self.path.join("hosts")
    }

    pub fn panel(&self) -> PathBuf {
        self.path.join("panel")
    }

    pub fn node(&self, name: &Name) -> NodeFolder {
        NodeFolder { name: name.clone(), lab: self.clone(), path: self.path.join("nodes").join(name.as_str()) }
    }

    /// A place to try the configuration of the node of this name.
    pub fn scratch_node(&self, name: &Name) -> NodeFolder {
        NodeFolder { path: self.path.join("trial"), ..self.node(name) }
    }

    pub fn nodes(&self) -> Vec<NodeFolder> {
        names_in(&self.path.join("nodes")).unwrap_or_default().iter().map(|name| self.node(name)).collect()
    }

    pub fn find_node(&self, name: &str) -> Result<NodeFolder> {
        let nodes = self.nodes();
        nodes.iter().find(|node| node.name.as_str().eq_ignore_ascii_case(name)).cloned().ok_or_else(|| {
            error!("{} has no node `{name}`", self.name).suggest(name, nodes.iter().map(|node| node.name.as_str()))
        })
    }

    pub fn supervisor(&self) -> Option<Process> {
        let process = Process::open(fs::read_to_string(self.pid_file()).ok()?.trim().parse().ok()?).ok()?;
        // While the lock is held, the number is still the supervisor's.
        File::open(self.log()).ok()?.try_lock_shared().is_err().then_some(process)
    }

    pub fn supervisor_gone(&self) -> Error {
        error!("the supervisor of {} is dead", self.name)
            .help(format!("`labctl logs` shows its last words, and `labctl down {}` removes what is left", self.name))
    }
}

#[derive(Debug, Clone)]
pub struct NodeFolder {
    pub name: Name,
    lab: LabFolder,
    pub path: PathBuf,
}

impl NodeFolder {
    /// Its name for `ip netns`.
    pub fn namespace_name(&self) -> String {
        format!("{}.{}", self.lab.name, self.name)
    }

    pub fn namespace(&self) -> PathBuf {
        self.path.join("netns")
    }

    pub fn frr_sockets(&self) -> PathBuf {
        self.path.join("run/frr")
    }

    pub fn frr_config(&self) -> PathBuf {
        self.path.join("frr")
    }

    pub fn frr_scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    pub fn create_unnamed(&self, namespace: &Namespace) -> Result<()> {
        let folders =
            [self.path.join("run/lock"), self.frr_sockets(), self.frr_config(), self.frr_scratch(), self.logs()];
        folders.iter().try_for_each(fs::create_dir_all).context(format!("create {}", self.path.display()))?;
        namespace.pin(&self.namespace()).context("pin a namespace")
    }

    /// Makes the folder, and shows the namespace to `ip netns` through a link, whose target proves it is ours.
    pub fn create(&self, namespace: &Namespace) -> Result<()> {
        self.create_unnamed(namespace)?;
        symlink(self.namespace(), Path::new(NETNS).join(self.namespace_name()))
            .context(format!("name the namespace {}", self.namespace_name()))
    }

    pub fn view(&self, namespace: Arc<Namespace>) -> View {
        self.finish_view(View::new(namespace, self.name.as_str()))
    }

    /// FRR also writes to folders that no flag can change.
    pub fn daemon_view(&self, namespace: Arc<Namespace>) -> View {
        let view = View::new(namespace, self.name.as_str());
        self.finish_view(view.bind(&self.frr_scratch(), "/var/tmp").bind(&self.frr_scratch(), "/var/lib/frr"))
    }

    /// `/run` comes last, because it hides this folder.
    fn finish_view(&self, view: View) -> View {
        view.bind(&self.lab.hosts(), "/etc/hosts")
            .bind(&self.frr_config(), "/etc/frr")
            .bind(&self.path.join("run"), "/run")
    }
}
