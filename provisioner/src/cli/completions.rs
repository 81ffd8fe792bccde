//! `napbox completions`.

use anyhow::Result;
use clap::{Arg, CommandFactory, ValueHint};
use clap_complete::Shell;
use napbox_config::BackendKind;

use super::CommandLine;
use super::output::print;

#[derive(clap::Args)]
#[command(after_help = examples![
    "napbox completions bash > ~/.local/share/bash-completion/completions/napbox",
    "napbox completions zsh > ~/.zfunc/_napbox",
    "napbox completions fish > ~/.config/fish/completions/napbox.fish",
])]
pub struct Arguments {
    /// The shell
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command().mut_args(with_values), "napbox", &mut script);
    print(script)
}

/// The configuration checks these flags' values, so clap does not know them.
fn with_values(flag: Arg) -> Arg {
    let backends = || ["auto"].into_iter().chain(BackendKind::ALL.iter().map(|kind| kind.name()));
    match flag.get_id().as_str() {
        "backend" => flag.value_parser(backends().collect::<Vec<_>>()),
        "network" => flag.value_parser(["none", "open"]),
        "project" | "state_dir" | "mount" => flag.value_hint(ValueHint::DirPath),
        "config" | "mcp_config" | "audit_log" | "skills" | "read_only" => flag.value_hint(ValueHint::AnyPath),
        _ => flag,
    }
}
