//! A command that sets a node up. A node shares this machine's files, so only network tools are run.

use std::fmt;
use std::str::FromStr;

use crate::units::serde_as_text;

const PROGRAMS: [&str; 10] =
    ["ip", "bridge", "tc", "sysctl", "ethtool", "iptables", "ip6tables", "ifconfig", "route", "sleep"];

/// Split into words, and run without a shell.
#[derive(Debug, Clone, PartialEq)]
pub struct ExecLine(pub Vec<String>);

/// `ip` and its kin take any abbreviation.
fn leaves_the_node(program: &str, arguments: &[String]) -> bool {
    let abbreviates = |word: &str, whole: &str, least: usize| word.len() >= least && whole.starts_with(word);
    let options = || arguments.iter().filter(|word| word.starts_with('-')).map(|word| word.trim_start_matches('-'));
    let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
    match program {
        "sysctl" => {
            options().any(|option| !option.chars().all(|c| "wqe".contains(c)))
                || operands.any(|key| !key.starts_with("net.") || key.contains('/'))
        }
        "ip" | "bridge" | "tc" => {
            options().any(|option| abbreviates(option, "batch", 1) || abbreviates(option, "netns", 1))
                || operands.any(|word| abbreviates(word, "netns", 3) || abbreviates(word, "exec", 1))
        }
        "iptables" | "ip6tables" => options().any(|option| option.starts_with('M') || option.starts_with("mod")),
        _ => false,
    }
}

impl FromStr for ExecLine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words =
            shlex::split(text).filter(|_| !text.contains('\0')).ok_or_else(|| format!("`{text}` has an open quote"))?;
        let program = words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default().to_string();
        if !PROGRAMS.contains(&program.as_str()) {
            return Err(format!(
                "`{text}` would run on this machine's own files; `exec` takes {}",
                PROGRAMS.join(", ")
            ));
        }
        if leaves_the_node(&program, &words[1..]) {
            return Err(format!("`{text}` would reach outside its node"));
        }
        words[0] = program;
        Ok(Self(words))
    }
}

impl fmt::Display for ExecLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shlex::try_join(self.0.iter().map(String::as_str)).unwrap_or_default())
    }
}

serde_as_text!(ExecLine, "a command such as `ip route add default via 10.0.0.1`");
