//! The state of a switch's routing sessions, by port.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::{Daemon, Vty};
use crate::error::Result;
use crate::lab::{PortNo, Routing};

#[derive(Debug, Clone, PartialEq)]
pub struct Session {
    pub state: String,
    pub is_up: bool,
}

pub async fn read(folder: &Path, routing: Routing) -> Result<BTreeMap<PortNo, Session>> {
    Ok(match routing {
        Routing::Static => BTreeMap::new(),
        Routing::Ospf => ospf(&Vty::connect(folder, Daemon::Ospfd).await?.json("show ip ospf neighbor json").await?),
        _ => bgp(&Vty::connect(folder, Daemon::Bgpd).await?.json("show bgp ipv4 unicast summary json").await?),
    })
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn bgp(summary: &Value) -> BTreeMap<PortNo, Session> {
    let session = |(port, peer): (&String, &Value)| {
        let state = peer["state"].as_str()?;
        Some((port.parse().ok()?, Session { state: state.into(), is_up: state == "Established" }))
    };
    entries(&summary["peers"]).filter_map(session).collect()
}

fn ospf(list: &Value) -> BTreeMap<PortNo, Session> {
    let session = |neighbour: &Value| {
        let port = neighbour["ifaceName"].as_str()?.split(':').next()?.parse().ok()?;
        let state = neighbour["nbrState"].as_str().or(neighbour["state"].as_str())?.split('/').next()?;
        Some((port, Session { state: state.into(), is_up: state == "Full" }))
    };
    entries(&list["neighbors"]).filter_map(|(_, links)| links.as_array()).flatten().filter_map(session).collect()
}
