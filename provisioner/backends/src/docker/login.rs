//! Finds the user's login for a registry, as the `docker` command does.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE;
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use http::HeaderValue;
use napbox_base::{host_path, read_if_present};
use napbox_config::SandboxConfig;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::engine::settings_folder;
use crate::variable;

/// The name under which Docker Hub's login is stored.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// A helper's answer, with a failing exit code, for a registry that it does not know.
const NO_LOGIN: &[u8] = b"credentials not found in native keychain";
/// The user name with which a helper marks its secret as an identity token.
const TOKEN_USER: &str = "<token>";
/// Has logins that come before all others, as CI systems set it.
const AUTH_VARIABLE: &str = "DOCKER_AUTH_CONFIG";
const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub fn registry_of(image: &str) -> &str {
    let marks_a_host = |letter: char| letter == '.' || letter == ':' || letter.is_ascii_uppercase();
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DOCKER_HUB,
        Some((host, _)) if host == "localhost" || host.contains(marks_a_host) => host,
        _ => DOCKER_HUB,
    }
}

/// The value of `X-Registry-Auth`, if the user has a login. No error holds a part of one.
pub async fn header_for(registry: &str, options: &SandboxConfig) -> Result<Option<HeaderValue>> {
    let login = match find(registry, options).await? {
        None => return Ok(None),
        Some(DockerCredential::IdentityToken(token)) => json!({ "serveraddress": registry, "identitytoken": token }),
        Some(DockerCredential::UsernamePassword(user, password)) => {
            json!({ "serveraddress": registry, "username": user, "password": password })
        }
    };
    // bollard would use the other alphabet, and the engine ignores a login that it cannot decode.
    let mut header = HeaderValue::try_from(URL_SAFE.encode(login.to_string()))?;
    header.set_sensitive(true);
    Ok(Some(header))
}

async fn find(registry: &str, options: &SandboxConfig) -> Result<Option<DockerCredential>> {
    if let Some(login) = in_environment(registry) {
        return Ok(Some(login));
    }
    let path = settings_folder().join("config.json");
    let Some(text) = read_if_present(&path)?.filter(|text| !text.trim_ascii().is_empty()) else { return Ok(None) };
    let settings: Value = serde_json::from_slice(&text).with_context(|| format!("{} is not JSON", path.display()))?;
    let helper = settings["credHelpers"][registry].as_str().or(settings["credsStore"].as_str());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        let program = format!("docker-credential-{helper}");
        // The rest of the start's time is for a pull without it.
        let patience = options.timeout / 5;
        let asking = timeout(patience, ask(&program, registry, options)).await;
        let answer = asking.map_err(|_| anyhow!("it did not answer within {patience:?}")).flatten();
        return answer.with_context(|| format!("the helper `{program}` gave none"));
    }
    stored_in(&settings, registry).with_context(|| format!("`auths` in {} is damaged", path.display()))
}

fn in_environment(registry: &str) -> Option<DockerCredential> {
    let settings = serde_json::from_str(&variable(AUTH_VARIABLE)?).ok();
    settings.and_then(|settings| stored_in(&settings, registry)).unwrap_or_else(|| {
        tracing::warn!("{AUTH_VARIABLE} is damaged, and is passed over; it takes JSON with `auths`, as in config.json");
        None
    })
}

/// The outer `None` if they are damaged. The crate's error could quote a login.
fn stored_in(settings: &Value, registry: &str) -> Option<Option<DockerCredential>> {
    // Without the helpers, which the crate would look for where a sandbox can write, and wait for without end.
    let stored = json!({ "auths": settings["auths"] }).to_string();
    match get_credential_from_reader(stored.as_bytes(), registry) {
        Ok(login) => Some(Some(login)),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Some(None),
        Err(_) => None,
    }
}

async fn ask(program: &str, registry: &str, options: &SandboxConfig) -> Result<Option<DockerCredential>> {
    let program =
        options.find_host_program(program).context("it is not on the PATH, outside the sandbox's writable folders")?;
    // Many helpers are scripts, which must not find the sandbox's files by a search or in their current directory.
    let search_path = env::join_paths(host_path().into_iter().filter(|folder| !options.can_change(folder)))?;
    let mut command = Command::new(program);
    command.arg("get").current_dir("/").env("PATH", search_path).kill_on_drop(true);
    let mut helper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = helper.stdin.take().zip(helper.stdout.take()).context("it has no pipes")?;
    // One that has a single login need not read this.
    input.write_all(registry.as_bytes()).await.ok();
    drop(input);
    let mut answer = Vec::new();
    output.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await?;
    match helper.wait().await? {
        status if status.success() => {}
        _ if answer.trim_ascii() == NO_LOGIN => return Ok(None),
        status => bail!("it failed ({status})"),
    }
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    match (answer["Username"].as_str(), answer["Secret"].as_str()) {
        (_, Some("")) => Ok(None),
        (Some(TOKEN_USER), Some(token)) => Ok(Some(DockerCredential::IdentityToken(token.into()))),
        (Some(user), Some(password)) => Ok(Some(DockerCredential::UsernamePassword(user.into(), password.into()))),
        _ => bail!("its answer is not JSON with `Username` and `Secret`"),
    }
}
