//! `napbox init`.

mod clients;
mod file;
mod findings;
mod secrets;
mod servers;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use napbox_config::{Config, Overridden, is_json};
use napbox_mcp_config::document::Document;
use napbox_shared::resolve;

use self::clients::{Client, LaunchCommand};
use self::findings::Findings;
use super::options::Options;
use super::output::{print, usage_error, write_atomically};
use super::requests;

pub const FILE_NAME: &str = "napbox.toml";

#[derive(clap::Args)]
#[command(
    long_about = "Write a configuration for this project, and print what to give each MCP client.\n\n\
        It names the skills, MCP files and toolchains that are found in the project and your home, and holds the\n\
        configuration flags that you give. It goes to the file that --config names, or else to napbox.toml in the\n\
        project. No other file in the project is changed. What your own files and flags ask for is approved; what\n\
        the project's files ask of this host is shown, and waits for `napbox approve`.",
    after_help = examples![
        "napbox init",
        "napbox init --client claude-code --network open",
        "napbox init --project ~/src/app --config ~/.config/napbox/app.toml",
    ]
)]
pub struct Arguments {
    /// Print the entry for this client alone (repeatable)
    #[arg(long, value_name = "NAME")]
    client: Vec<Client>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print the file too, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(options: Options, arguments: Arguments) -> Result<ExitCode> {
    match Config::for_init(options.config.clone(), options.into_flags()) {
        Ok((file, config, overridden)) => init(file, &config, overridden, &arguments).map(|()| ExitCode::SUCCESS),
        Err(error) => Ok(usage_error(&error)),
    }
}

fn init(path: Option<PathBuf>, config: &Config, overridden: Overridden, arguments: &Arguments) -> Result<()> {
    // Distrust an existing file first: the README's next command loads it even if this one fails.
    let repository = findings::project_folder(config)?;
    let is_in_repository = |file: &Path| {
        let real = resolve(file.parent().unwrap_or(file)).real;
        repository.as_ref().is_some_and(|folder| real.starts_with(folder))
    };
    let found = path.iter().cloned().chain(repository.as_ref().map(|folder| folder.join(FILE_NAME)));
    for file in found.filter(|file| !arguments.dry_run && is_in_repository(file) && file.is_file() && !is_json(file)) {
        config.trust.distrust(&file, false)?;
    }
    let findings = Findings::gather(config, overridden)?;
    let path = path.unwrap_or_else(|| findings.folder.join(FILE_NAME));
    ensure!(!path.is_dir(), "{} is a folder; name a file with --config", path.display());
    // Refused even with --force: `--config .mcp.json` was probably meant as `--mcp-config`.
    ensure!(
        !is_json(&path) && !findings.servers.candidates.contains(&path),
        "--config names the TOML file to write, not {}; give another tool's MCP servers with --mcp-config",
        path.display()
    );
    let content = file::compose(&findings, &path)?;
    let entry = LaunchCommand::new(&path, &findings)?;
    if arguments.dry_run {
        print(format!("This would be {}:\n\n{content}\n{}", path.display(), findings.summary()))?;
        return print(entry.instructions(&arguments.client)?);
    }
    if !arguments.force && path.symlink_metadata().is_ok() {
        let asked = Document::read_toml(&path).ok().filter(|_| path.is_file());
        let waiting = asked.and_then(|asked| waiting_in(&asked).ok()).filter(|it| !it.is_empty());
        bail!(
            "{} exists, and is left as it is. Replace it with --force, name another with --config, or see what would be \
             written, and the clients' entries, with --dry-run{}",
            path.display(),
            waiting.map(|it| format!("\n{it}")).unwrap_or_default()
        );
    }
    ensure!(!path.exists() || path.is_file(), "{} is no plain file; name one with --config", path.display());
    write_atomically(&path, content.as_bytes(), 0o644).with_context(|| format!("cannot write {}", path.display()))?;
    for file in findings.servers.files.iter().filter(|file| is_in_repository(&file.path)) {
        config.trust.distrust(&file.path, false)?;
    }
    // From the text, since a sandbox that is awake may have changed the file already.
    let written = Document::from_toml(&path, &content)?;
    if is_in_repository(&path) || config.trust.is_untrusted(&path) {
        config.trust.distrust(&path, true)?;
        Config::for_client(&written)?.trust.approve_own_file()?;
    }
    print(format!("Wrote {}.\n\n{}{}", path.display(), findings.summary(), waiting_in(&written)?))?;
    print(entry.instructions(&arguments.client)?)
}

/// Queues the unapproved powers of a file and the files that it names, and describes them in a paragraph.
fn waiting_in(file: &Document) -> Result<String> {
    let config = Config::for_client(file)?.with_requests();
    let requests = config.own_requests()?.into_iter().filter(|(_, is_denied)| !is_denied);
    let entries: String = requests.map(|(request, _)| requests::entry(&request)).collect();
    if entries.is_empty() {
        return Ok(entries);
    }
    Ok(format!(
        "\nThe project's files ask for more than the sandbox, and this is off until you approve it:\n\n{entries}\n\
         If you trust all of that, run `{}`. To allow a part, give its ID too.\n",
        config.command("approve")
    ))
}
