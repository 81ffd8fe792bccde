//! The gateway as a file on this host: written once, in a folder named by its content.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use napbox_shared::names::sha256_hex;
use parking_lot::Mutex;

use super::Spec;
use crate::store::create_private_dir;

/// The static gateway that this program carries.
pub static EMBEDDED_GATEWAY: &[u8] = include_bytes!(env!("NAPBOX_GATEWAY_PATH"));

const FILE_NAME: &str = "napbox-gateway";
const MODE: u32 = 0o555;

/// A child that is forked while another thread writes the file holds it open, and it could not be run.
static INSTALLING: Mutex<()> = Mutex::new(());

pub fn install_embedded(state_dir: &Path) -> Result<PathBuf> {
    install(state_dir, EMBEDDED_GATEWAY, env!("NAPBOX_GATEWAY_DIGEST"))
}

/// The gateway that is to run in the sandbox. Its folder holds nothing else.
pub fn install_for(spec: &Spec) -> Result<PathBuf> {
    let gateway = Gateway::of(spec)?;
    install(&spec.state_dir, &gateway.content, &gateway.digest)
}

/// The gateway that is to run in a sandbox.
pub struct Gateway {
    pub content: Bytes,
    pub digest: String,
}

impl Gateway {
    pub fn of(spec: &Spec) -> Result<Self> {
        let Some(named) = &spec.options.gateway else {
            return Ok(Self { content: EMBEDDED_GATEWAY.into(), digest: env!("NAPBOX_GATEWAY_DIGEST").into() });
        };
        let content = fs::read(named)
            .with_context(|| format!("cannot read {}, which `gateway` under [sandbox] names", named.display()))?;
        Ok(Self { digest: sha256_hex(&content), content: content.into() })
    }

    /// The processor that it is built for, as images and clusters name it.
    pub fn architecture(&self) -> Result<&'static str> {
        let machine = self.content.strip_prefix(b"\x7fELF").and_then(|header| header.get(14..16));
        Ok(match machine {
            Some([62, 0]) => "amd64",
            Some([183, 0]) => "arm64",
            Some([243, 0]) => "riscv64",
            Some([21, 0]) => "ppc64le",
            Some([0, 22]) => "s390x",
            _ => bail!("`gateway` under [sandbox] names no 64-bit Linux program; name a build of napbox-gateway"),
        })
    }

    /// `place` is what has the processor `architecture`.
    pub fn refuse_other_processor(&self, place: &str, architecture: &str) -> Result<()> {
        let own = self.architecture()?;
        let architecture = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        ensure!(
            own == architecture,
            "{place} has the processor {architecture}, and the gateway is built for {own}. Run `napbox gateway \
             --output FILE` with a napbox for {architecture}, and name that file as `gateway` under [sandbox]"
        );
        Ok(())
    }
}

fn install(state_dir: &Path, content: &[u8], digest: &str) -> Result<PathBuf> {
    let gateways = state_dir.join("gateways");
    let folder = gateways.join(&digest[..32]);
    let path = folder.join(FILE_NAME);
    let _installing = INSTALLING.lock();
    // The length tells a file that a power cut left short, so that writing it needs no fsync.
    if fs::metadata(&path)
        .is_ok_and(|file| file.len() == content.len() as u64 && file.permissions().mode() & 0o777 == MODE)
    {
        return Ok(path);
    }
    create_private_dir(&folder)?;
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&gateways)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(MODE))?;
        Ok(file.into_temp_path().persist(&path)?)
    };
    write().with_context(|| format!("cannot write the gateway to {}", path.display()))?;
    Ok(path)
}
