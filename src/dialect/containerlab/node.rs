//! One container as a node. Its addresses go into the lab file, so that tests and names can use them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::topology::Settings;
use super::{Aside, DEFAULT_MTU, Reader};
use crate::dialect::yaml;
use crate::error::{Result, error};
use crate::lab::spec::{Daemon, ExecLine};
use crate::lab::{Name, PortNo, UserConfig};

pub fn convert(
    name: &Name,
    settings: &Settings,
    ports: &[(PortNo, u16)],
    read: Reader,
    aside: &mut Aside,
) -> Result<Value> {
    let mut leave = |what: String| aside.add(what, Some(name));
    settings.image.iter().for_each(|image| leave(format!("the image {image}; nodes run this machine's programs")));
    settings.others.keys().for_each(|key| leave(format!("`{key}`")));
    let files = frr_files(settings, read, &mut leave).map_err(|error| error.at(&["binds"]))?;
    let mut entry = json!({"role": if files.is_some() { "switch" } else { "host" }});
    for (port, mtu) in ports.iter().filter(|(_, mtu)| *mtu != DEFAULT_MTU) {
        entry["ports"][port.to_string()]["mtu"] = json!(mtu);
    }
    let mut adopt = |device: &str, address: &str| {
        let Ok(address) = address.parse::<Ipv4Net>() else { return false };
        let (slot, value) = match device {
            "lo" if address.prefix_len() == 32 => (&mut entry["loopback"], json!(address.addr())),
            _ if ports.iter().any(|(port, _)| port.to_string() == device) => {
                (&mut entry["ports"][device]["address"], json!(address))
            }
            _ => return false,
        };
        slot.is_null() && std::mem::replace(slot, value).is_null()
    };

    // Docker's containers forward.
    let mut exec: Vec<String> =
        (files.is_none() && ports.len() > 1).then(|| "sysctl -qw net.ipv4.ip_forward=1".into()).into_iter().collect();
    for line in settings.exec.iter().flatten().flat_map(|line| without_a_shell(line)) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["ip", "a" | "addr" | "address", "add", address, "dev", device] if adopt(device, address) => {}
            _ => match line.parse::<ExecLine>() {
                Ok(_) => exec.push(line),
                Err(cause) => leave(cause),
            },
        }
    }
    if let Some(files) = files {
        let (config, mut interface) = (configuration(&files), "");
        for line in config.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["interface", device] => interface = device,
                ["ip", "address", address] => drop(adopt(interface, address)),
                ["interface" | "router" | "exit" | "vrf", ..] => interface = "",
                _ => {}
            }
        }
        entry["daemons"] = json!(files.get("daemons").map(|file| daemons(file, &config, &mut leave)));
        entry["frr_config"] = json!(config);
    }
    entry["exec"] = json!(Some(exec).filter(|lines| !lines.is_empty()));
    Ok(yaml::pruned(entry))
}

/// `sh -c 'A && B'` is A and B, if it needs a shell for nothing else.
fn without_a_shell(line: &str) -> Vec<String> {
    match shlex::split(line).as_deref() {
        Some([shell, flag, script])
            if shell.ends_with("sh")
                && flag == "-c"
                && !script.replace("&&", "").contains(['$', '`', '|', '&', '<', '>', '(', '*', '"', '\'', '#']) =>
        {
            script
                .replace("&&", ";")
                .split([';', '\n'])
                .map(|part| part.trim().to_string())
                .filter(|part| !part.is_empty())
                .collect()
        }
        _ => vec![line.into()],
    }
}

/// What a router has in `/etc/frr`, by name. A node that binds nothing there is no router.
fn frr_files(
    settings: &Settings,
    read: Reader,
    leave: &mut impl FnMut(String),
) -> Result<Option<BTreeMap<String, String>>> {
    let known: Vec<String> =
        ["frr"].iter().chain(Daemon::WORDS).map(|stem| format!("{stem}.conf")).chain(["daemons".into()]).collect();
    let mut files: Option<BTreeMap<String, String>> = None;
    for bind in settings.binds.iter().flatten() {
        let mut parts = bind.split(':');
        let (source, target) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default().trim_end_matches('/'));
        match target.strip_prefix("/etc/frr/") {
            Some("vtysh.conf") => {}
            Some(file) if known.iter().any(|name| name == file) => {
                files
                    .get_or_insert_default()
                    .insert(file.into(), read(source)?.ok_or_else(|| error!("there is no file {source}"))?);
            }
            None if target == "/etc/frr" => {
                let found = known.iter().filter_map(|name| {
                    read(&format!("{source}/{name}")).transpose().map(|text| Ok((name.clone(), text?)))
                });
                let found = Some(found.collect::<Result<Vec<_>>>()?).filter(|found| !found.is_empty());
                files.get_or_insert_default().extend(found.ok_or_else(|| error!("{source} has no FRR files"))?);
            }
            _ => leave(format!("the bind of {target}")),
        }
    }
    Ok(files)
}

fn configuration(files: &BTreeMap<String, String>) -> String {
    let per_daemon = files.iter().filter(|(name, _)| name.ends_with(".conf")).map(|(_, text)| text);
    let texts: Vec<&String> = files.get("frr.conf").map_or_else(|| per_daemon.collect(), |whole| vec![whole]);
    let lines = texts
        .into_iter()
        .flat_map(|text| text.lines())
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && *line != "end");
    let text: String = lines.map(|line| format!("{line}\n")).collect();
    // labctl's own daemons start with the timers of a data centre.
    if text.contains("frr defaults ") { text } else { format!("frr defaults traditional\n{text}") }
}

/// FRR's start script runs staticd whatever the file says.
fn daemons(file: &str, config: &str, leave: &mut impl FnMut(String)) -> BTreeSet<Daemon> {
    let mut chosen: BTreeSet<Daemon> =
        UserConfig::called_for(config).filter(|daemon| *daemon == Daemon::Staticd).collect();
    for (name, _) in file
        .lines()
        .filter_map(|line| line.trim().split_once('='))
        .filter(|(_, value)| value.trim_matches(['"', ' ']) == "yes")
    {
        match name.parse() {
            Ok(Daemon::Zebra | Daemon::Mgmtd) => {}
            Ok(daemon) => chosen.extend([daemon]),
            Err(_) if name.contains(['_', '#']) => {}
            Err(_) => leave(format!("the daemon {name}")),
        }
    }
    chosen
}
