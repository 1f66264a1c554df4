//! Loads a whole configuration, such as a real switch's: its QoS is applied, and the other lines are listed.

use super::editor::Effect;
use super::grammar;
use super::mode::Mode;
use super::session;
use crate::error::{Result, error};
use crate::lab::spec::LabSpec;
use crate::lab::{NodeId, Plan, Source};

/// `startup_config` holds the commands themselves when it has several lines.
pub fn is_a_path(written: &str) -> bool {
    !written.contains('\n')
}

/// Returns what it left aside, as `FILE:LINE: …`. A known command with a wrong number is an error.
pub fn load(plan: &mut Plan, id: NodeId, file: &str, text: &str) -> Result<Vec<String>> {
    let depth_of = |line: &str| line.len() - line.trim_start().len();
    let is_indented = text.lines().any(|line| depth_of(line) > 0 && !line.trim().is_empty());
    let (mut mode, mut aside, mut skipped_depth) = (Mode::CONFIG, Vec::new(), usize::MAX);
    for (line, number) in text.lines().zip(1..) {
        let words = session::words_in(line).unwrap_or_else(|_| vec![line.into()]);
        let mut leave = |why: &str| aside.push(format!("{file}:{number}: left aside `{:.80}`{why}", line.trim()));
        match depth_of(line) {
            _ if words.is_empty() => continue,
            depth if depth > skipped_depth => {
                leave("");
                continue;
            }
            0 if is_indented => mode = Mode::CONFIG,
            _ => mode.is_configuring = true,
        }
        skipped_depth = usize::MAX;
        let error = match session::execute(plan, id, &mut mode, line) {
            Ok(Effect::Nothing | Effect::Changed | Effect::Quit) => continue,
            Ok(_) => error!("it changes no setting"),
            Err(error) => error,
        };
        match grammar::parse(&mode, &words) {
            Err(mismatch) if mismatch.is_a_bad_value => return Err(error.prefixed(format!("{file}:{number}"))),
            Err(_) => leave(""),
            Ok(_) if error.cause.starts_with("% Not modelled") => {
                leave(&format!(": {}", error.help.unwrap_or_default()))
            }
            Ok(_) => leave(&format!(": {}", error.cause.trim_start_matches("% "))),
        }
        skipped_depth = depth_of(line);
        // Without indentation, the lines of a foreign block must not fall to the block before it.
        match words[0].to_lowercase().as_str() {
            first
                if first.len() > 2
                    && ["interface", "router", "vlan"].iter().any(|opener| opener.starts_with(first)) =>
            {
                mode = Mode::CONFIG
            }
            "mc-tx-queue" | "tx-queue" | "uc-tx-queue" => mode.queue = None,
            _ => {}
        }
    }
    Ok(aside)
}

pub fn apply_startup_configs(plan: &mut Plan, spec: &LabSpec, source: &Source) -> Result<()> {
    for (name, written) in spec.nodes.iter().filter_map(|(name, node)| Some((name, node.startup_config.as_ref()?))) {
        let (file, text) = match source.includes.get(written) {
            Some(text) => (written.clone(), text),
            None => (format!("{name}'s startup_config"), written),
        };
        let aside = load(plan, plan.find_node(name.as_str())?.id, &file, text);
        plan.warnings.extend(aside.map_err(|error| error.at(&["nodes", name.as_str(), "startup_config"]))?);
    }
    // Nodes may share a file.
    plan.warnings = indexmap::IndexSet::<String>::from_iter(std::mem::take(&mut plan.warnings)).into_iter().collect();
    Ok(())
}
