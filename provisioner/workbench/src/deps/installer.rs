//! How uv and npm are called.

use std::collections::BTreeMap;

use anyhow::Result;
use napbox_config::WorkbenchConfig;
use serde_json::json;

use super::{Ecosystem, node};
use crate::Fence;
use crate::refusal::Code;

pub fn environment(posture: &WorkbenchConfig, manifest: Option<&str>) -> BTreeMap<String, String> {
    // npm 12 skips the scripts that the manifest does not allow, and still succeeds. Where the manifest has such a
    // list, a script that it does not mention is an error. An older npm ignores these variables.
    let scripts = match manifest.is_some_and(node::lists_scripts) {
        true => "NPM_CONFIG_STRICT_ALLOW_SCRIPTS",
        false => "NPM_CONFIG_DANGEROUSLY_ALLOW_ALL_SCRIPTS",
    };
    let own = [
        // With hard links, an edit of an installed file would change the cache too.
        ("UV_LINK_MODE", "copy"),
        // uv would start the environment's Python for that, which runs the packages' `.pth` files.
        ("UV_COMPILE_BYTECODE", "0"),
        // A Python that uv downloaded would be outside the project.
        ("UV_PYTHON_DOWNLOADS", "never"),
        ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
        ("NPM_CONFIG_AUDIT", "false"),
        ("NPM_CONFIG_FUND", "false"),
        (scripts, if posture.install_scripts { "true" } else { "false" }),
        // The fence decides which addresses are reached.
        ("NPM_CONFIG_ALLOW_REMOTE", "all"),
        // A repository's own `.npmrc` can name a program to run, in spite of `--ignore-scripts`.
        ("NPM_CONFIG_ALLOW_GIT", if posture.install_scripts { "all" } else { "none" }),
        ("NO_COLOR", "1"),
    ];
    let own = own.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    own.chain(posture.install_env.clone()).collect()
}

/// The commands that install from the lock file. With `resolve` they first add `specs` and update it.
pub fn steps<'a>(ecosystem: Ecosystem, specs: &'a [String], resolve: bool, scripts: bool) -> Vec<Vec<&'a str>> {
    let command = |words: &[&'a str], specs: &'a [String]| {
        let mut argv = words.to_vec();
        argv.extend((!scripts).then_some(ecosystem.pick("--no-build", "--ignore-scripts")));
        argv.extend((!specs.is_empty()).then_some("--"));
        argv.extend(specs.iter().map(String::as_str));
        argv
    };
    match ecosystem {
        Ecosystem::Node if resolve => vec![command(&["npm", "install"], specs)],
        Ecosystem::Node => vec![command(&["npm", "ci"], &[])],
        Ecosystem::Python => {
            // The venv is built in a staging folder, and then used in the project and in snapshots.
            let mut steps = vec![vec!["uv", "venv", "--relocatable", "--quiet"]];
            let resolver: &[&str] = if specs.is_empty() { &["uv", "lock"] } else { &["uv", "add", "--no-sync"] };
            steps.extend(resolve.then(|| command(resolver, specs)));
            steps.push(command(&["uv", "sync", "--locked", "--no-install-project"], &[]));
            steps
        }
    }
}

/// Succeeds, offline, if the lock file is up to date with the manifest.
pub fn check(ecosystem: Ecosystem, scripts: bool) -> Vec<&'static str> {
    match ecosystem {
        Ecosystem::Node => vec!["npm", "ls", "--package-lock-only"],
        Ecosystem::Python if scripts => vec!["uv", "lock", "--check", "--offline"],
        Ecosystem::Python => vec!["uv", "lock", "--check", "--offline", "--no-build"],
    }
}

/// Compiles `.venv`, which is read-only to runs. Bytecode only saves time, so compile errors are ignored.
pub async fn compile_bytecode(fence: &Fence) -> Result<()> {
    // Several workers need semaphores, which not every fence has.
    for workers in ["0", "1"] {
        let argv = [".venv/bin/python", "-I", "-S", "-m", "compileall", "-qq", "-j", workers, ".venv/lib"];
        if fence.run_command(&argv).await?.exit_code != Some(1) {
            break;
        }
    }
    Ok(())
}

pub async fn version(fence: &Fence, ecosystem: Ecosystem) -> Result<String> {
    let output =
        succeed(fence, &[ecosystem.manager(), "--version"], Code::Unavailable, "ask the operator to fix it").await?;
    let number = output.split_whitespace().find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Ok(format!("{} {}", ecosystem.manager(), number.unwrap_or_default()))
}

/// The output of a command that must succeed.
pub async fn succeed(fence: &Fence, argv: &[&str], code: Code, advice: &str) -> Result<String> {
    let finished = fence.run_command(argv).await?;
    if finished.exit_code == Some(0) {
        return Ok(finished.stdout);
    }
    let output = [finished.stdout.trim(), finished.stderr.trim(), &finished.notes.join("\n")].join("\n");
    let is_git_refused = output.contains("EALLOWGIT");
    let advice = if is_git_refused { "a package from git needs the operator's `install_scripts`" } else { advice };
    let message = format!("`{}` failed, and the project is as it was; {advice}\n{}", argv.join(" "), output.trim());
    Err(code.error_with(message, json!({ "exit_code": finished.exit_code, "timed_out": finished.timed_out })))
}
