//! Modes, and running one line against one node.

use serde::{Deserialize, Serialize};

use super::commands::Run;
use super::grammar::{self, Call};
use super::show::Show;
use super::{interfaces, layers};
use crate::error::{Error, Result, error};
use crate::lab::qos::{self, NodeQos, Overrides, PortQos};
use crate::lab::spec::QosSpec;
use crate::lab::{Name, Node, NodeId, Plan, PortNo};
use crate::units::{Bytes, Priority};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Exec,
    Config,
    Interface,
    Profile,
    Queue,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mode {
    pub is_configuring: bool,
    pub(super) block: Option<Block>,
    pub(super) queue: Option<Priority>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Block {
    Interfaces(Vec<PortNo>),
    Profile(Name),
}

impl Mode {
    pub const CONFIG: Self = Self { is_configuring: true, block: None, queue: None };

    /// The innermost, and those around it from the inside out.
    pub(super) fn scopes(&self) -> (Scope, Vec<Scope>) {
        let block = self
            .block
            .as_ref()
            .map(|block| if matches!(block, Block::Profile(_)) { Scope::Profile } else { Scope::Interface });
        let open =
            [Some(Scope::Exec), self.is_configuring.then_some(Scope::Config), block, self.queue.map(|_| Scope::Queue)];
        let mut scopes = open.into_iter().flatten().rev();
        (scopes.next().unwrap_or(Scope::Exec), scopes.collect())
    }

    pub fn prompt(&self, host: &str) -> String {
        let block = match &self.block {
            Some(Block::Interfaces(ports)) => format!("-if-Et{}", interfaces::ranges(ports.iter().map(|port| port.0))),
            Some(Block::Profile(name)) => format!("-qos-profile-{name}"),
            None => String::new(),
        };
        let queue = self.queue.map(|queue| format!("-txq-{queue}")).unwrap_or_default();
        if self.is_configuring { format!("{host}(config{block}{queue})#") } else { format!("{host}#") }
    }

    /// Leaves the modes inside this one.
    fn return_to(&mut self, scope: Scope) {
        self.queue.take_if(|_| !matches!(scope, Scope::Queue | Scope::Exec));
        self.block.take_if(|_| scope == Scope::Config);
    }
}

/// What is left for the running lab to do.
pub enum Effect {
    Nothing,
    Changed,
    Show(Show),
    AskFrr(String),
    ClearCounters,
    Quit,
}

/// One node's settings, as a command in some mode sees them.
pub struct Editor<'a> {
    pub plan: &'a mut Plan,
    pub id: NodeId,
    pub mode: Mode,
}

/// What a command may know about the layer that it edits.
pub struct Context<'a> {
    pub call: &'a Call,
    /// What the layer and those below it come to.
    pub present: &'a PortQos,
    pub queue: Priority,
    pub cell: Bytes,
}

impl Editor<'_> {
    pub fn node(&mut self) -> &mut Node {
        self.plan.node_mut(self.id)
    }

    /// All of the node's, if none are named.
    pub fn ports_named(&self, range: Option<&String>) -> Result<Vec<PortNo>> {
        let node = self.plan.node(self.id);
        let ports =
            range.and_then(|range| interfaces::parse(range)).unwrap_or_else(|| node.ports.keys().copied().collect());
        match ports.iter().find(|port| !node.ports.contains_key(port)) {
            Some(missing) => Err(error!("% {} has no {}", node.name, interfaces::name(*missing))
                .help(format!("it has Ethernet{}", interfaces::ranges(node.ports.keys().map(|port| port.0))))),
            None => Ok(ports),
        }
    }

    pub fn open_ports(&self) -> Vec<PortNo> {
        if let Some(Block::Interfaces(ports)) = &self.mode.block { ports.clone() } else { Vec::new() }
    }

    fn edit(&mut self, call: &Call, change: fn(&mut QosSpec, &Context) -> Result<()>) -> Result<()> {
        let (base, queue) = (PortQos::of_node(self.plan, self.plan.node(self.id)), self.mode.queue.unwrap_or_default());
        let cell = NodeQos::resolve(self.plan, self.plan.node(self.id), &Overrides::default()).chip.cell;
        let apply =
            |layer: &mut QosSpec, present: PortQos| change(layer, &Context { call, present: &present, queue, cell });
        match self.mode.block.clone() {
            None => apply(&mut self.node().qos, base),
            Some(Block::Profile(name)) => {
                let layer = self.node().profiles.entry(name).or_default();
                let present = base.with([&*layer]);
                apply(layer, present)
            }
            Some(Block::Interfaces(ports)) => ports.into_iter().try_for_each(|number| {
                let id = self.id.port(number);
                let inherited = base.clone().with(self.plan.node(id.node).profile_of(self.plan.port(id)));
                let layer = &mut self.plan.port_mut(id).qos;
                let present = inherited.clone().with([&*layer]);
                apply(layer, present)?;
                // What is taken back must not hide a profile that comes later.
                if call.is_negated() {
                    *layer = layers::difference(&inherited, &inherited.clone().with([&*layer]), layer);
                }
                Ok(())
            }),
        }
    }

    fn run(&mut self, call: &Call, filter: &[String]) -> Result<Effect> {
        self.mode.return_to(call.scope);
        let effect = match call.command.run {
            Run::Show(sheet) => {
                return Ok(Effect::Show(Show::new(sheet, self.ports_named(call.values.first())?, filter)?));
            }
            Run::AskFrr if filter.iter().map(|word| word.to_lowercase()).eq(["json"]) => {
                Effect::AskFrr(call.words.join(" ") + " json")
            }
            Run::AskFrr if !filter.is_empty() => {
                Effect::AskFrr(format!("{} | {}", call.words.join(" "), filter.join(" ")))
            }
            Run::AskFrr => Effect::AskFrr(call.words.join(" ")),
            _ if !filter.is_empty() => return Err(error!("% Only `show` takes a `|`")),
            Run::Layer(change) => self.edit(call, change).map(|()| Effect::Changed)?,
            Run::Session(act) => act(self, call)?,
            Run::AlwaysSo => Effect::Nothing,
            Run::NotModelled(why) => return Err(error!("% Not modelled: '{}'", call.words.join(" ")).help(why)),
        };
        if matches!(effect, Effect::Changed) {
            let checked = qos::check_settings_of(self.plan, self.plan.node(self.id), &Overrides::default());
            checked.map_err(|error| Error { path: Vec::new(), cause: format!("% {}", error.cause), ..error })?;
        }
        Ok(effect)
    }
}

/// The words of a line, without a comment or the prompt of a pasted transcript.
pub(super) fn words_in(line: &str) -> Result<Vec<String>> {
    const LONGEST: usize = 2000;
    if line.len() > LONGEST {
        return Err(error!("% A line has at most {LONGEST} characters"));
    }
    let line = line.split('!').next().unwrap_or_default().trim();
    let prompt =
        line.split_once(['#', '>']).filter(|(prompt, _)| !prompt.is_empty() && !prompt.contains(char::is_whitespace));
    Ok(grammar::words_of(prompt.map_or(line, |(_, command)| command)))
}

/// A line that fails changes neither the plan nor the mode.
pub fn execute(plan: &mut Plan, id: NodeId, mode: &mut Mode, line: &str) -> Result<Effect> {
    let words = words_in(line)?;
    let (command, filter) = words.split_at(words.iter().position(|word| word == "|").unwrap_or(words.len()));
    if words.is_empty() {
        return Ok(Effect::Nothing);
    }
    let call = grammar::parse(mode, command).map_err(|mismatch| mismatch.error)?;
    let (before, mut editor) = (plan.node(id).clone(), Editor { plan, id, mode: mode.clone() });
    let effect = editor.run(&call, filter.get(1..).unwrap_or_default());
    match effect {
        Ok(_) => *mode = editor.mode,
        Err(_) => *editor.node() = before,
    }
    effect
}
