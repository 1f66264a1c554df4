use serde::Serialize;

use super::{Global, Verdict};
use crate::error::Result;
use crate::frr::Installation;
use crate::kernel::features;
use crate::report::{SCHEMA, Table};
use crate::supervisor::preflight;

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    ok: bool,
    /// Only some labs need it.
    optional: bool,
    detail: String,
    help: Option<String>,
}

impl Finding {
    fn new(name: &'static str, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self { name, ok: true, optional: false, detail, help: None },
            Err(error) => Self { name, ok: false, optional: false, detail: error.cause, help: error.help },
        }
    }

    fn optional(name: &'static str, result: Result<String>) -> Self {
        Self { optional: true, ..Self::new(name, result) }
    }
}

pub fn run(global: &Global) -> Result<Verdict> {
    let powers = preflight::gain_powers()
        .map(|()| if crate::kernel::rootless::owner().is_some() { "of a user namespace" } else { "yes" }.to_string());
    let frr =
        Installation::find().map(|frr| format!("{} in {}", frr.version().unwrap_or_default(), frr.folder.display()));
    let mut findings = vec![
        Finding::new("kernel", Ok(crate::kernel::release::kernel_release())),
        Finding::new("root", powers.clone()),
        Finding::new("FRR", frr),
        Finding::new("neighbour table", Ok(neighbour_room())),
    ];
    if powers.is_ok() {
        findings.push(Finding::new(
            "cables",
            preflight::probe(features::probe_cabling()).map(|()| "namespaces, veth, u32 and mirred".into()),
        ));
        findings.push(Finding::new("agents", features::probe_queueing().map(|method| method.to_string())));
        let marking = features::can_mark_packets().then(|| "marks on real packets".into());
        findings
            .push(Finding::optional("ECN", marking.ok_or_else(|| crate::error::error!("needs root on this kernel"))));
        let classes = preflight::probe(features::probe_classes())
            .and_then(|found| found.ok_or_else(|| crate::error::error!("neither mqprio nor HTB")));
        findings.push(Finding::optional("kernel classes", classes.map(|classes| classes.to_string())));
        findings.push(Finding::optional(
            "EVPN",
            preflight::probe(features::probe_evpn()).map(|()| "bridge, vxlan and br_netfilter".into()),
        ));
        findings
            .push(Finding::optional("routed tenants", preflight::probe(features::probe_vrf()).map(|()| "vrf".into())));
    }
    let mut table = Table::new(&["CHECK", "", "FOUND"]);
    for finding in &findings {
        let help = finding.help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        table.row(&[
            &finding.name,
            &if finding.ok {
                "ok"
            } else if finding.optional {
                "absent"
            } else {
                "MISSING"
            },
            &format!("{}{help}", finding.detail),
        ]);
    }
    let passed = findings.iter().all(|finding| finding.ok || finding.optional);
    global.print_either(&serde_json::json!({"schema": SCHEMA, "passed": passed, "checks": findings}), table)?;
    Ok(Verdict::of(passed))
}

fn neighbour_room() -> String {
    match preflight::neighbour_limit("ipv6").min(preflight::neighbour_limit("ipv4")) {
        Some(limit) => format!("{limit} entries, enough for about {} cables", limit / 8),
        None => "its size cannot be seen from this namespace".into(),
    }
}
