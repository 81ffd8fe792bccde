//! Builds the static gateways that the host program embeds: one for its own processor, and one for each other
//! whose musl target is installed.
//!
//! `NAPBOX_EMBED_GATEWAY` names gateways that are already built, separated as in `PATH`, to be embedded instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sha2::{Digest, Sha256};

/// Those for which a gateway is built besides the host program's own.
const PROCESSORS: [&str; 2] = ["x86_64", "aarch64"];

fn main() {
    println!("cargo::rerun-if-env-changed=NAPBOX_EMBED_GATEWAY");
    let gateways: Vec<_> = match env::var_os("NAPBOX_EMBED_GATEWAY").filter(|named| !named.is_empty()) {
        Some(named) => env::split_paths(&named).inspect(|path| rerun_if_changed(path)).collect(),
        None => targets().iter().map(|target| build_gateway(target)).collect(),
    };
    let entries: Vec<_> = gateways.iter().enumerate().map(|(index, path)| embed(index, path)).collect();
    let list = Path::new(&variable("OUT_DIR")).join("gateways.rs");
    fs::write(list, format!("&[{}]", entries.join(", "))).expect("OUT_DIR is writable");
}

/// An expression for the gateway's bytes and their digest.
fn embed(index: usize, built: &Path) -> String {
    let gateway = fs::read(built).unwrap_or_else(|error| panic!("cannot read {}: {error}", built.display()));
    assert!(
        is_static(&gateway) == Some(true),
        "{} is not a static 64-bit Linux program, so it would not start in every sandbox",
        built.display()
    );
    // A copy of its own, so that another kind of build cannot part the bytes from their digest.
    let copy = format!("{}/napbox-gateway-{index}", variable("OUT_DIR"));
    fs::write(&copy, &gateway).expect("OUT_DIR is writable");
    let digest: String = Sha256::digest(&gateway).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("(include_bytes!({copy:?}), {digest:?})")
}

fn rerun_if_changed(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// A musl target links on any machine. Without one, only Linux can build a gateway, and only for its own processor.
fn targets() -> Vec<String> {
    let own = variable("CARGO_CFG_TARGET_ARCH");
    let musl = |processor: &str| Some(format!("{processor}-unknown-linux-musl")).filter(|target| is_installed(target));
    let gnu = (variable("CARGO_CFG_TARGET_OS") == "linux").then(|| format!("{own}-unknown-linux-gnu"));
    let others = PROCESSORS.into_iter().filter(|processor| *processor != own).filter_map(musl);
    let targets: Vec<_> = musl(&own).or(gnu).into_iter().chain(others).collect();
    assert!(
        !targets.is_empty(),
        "napbox carries a Linux program for its sandboxes, which this toolchain cannot build; run `rustup target add \
         x86_64-unknown-linux-musl aarch64-unknown-linux-musl`"
    );
    targets
}

fn build_gateway(target: &str) -> PathBuf {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    for input in ["gateway", "mcp-config", "provisioner/protect", "shared", "Cargo.toml", "Cargo.lock"] {
        rerun_if_changed(&root.join(input));
    }
    // At a fixed address it has nothing to relocate, which would copy half a megabyte at each of a wake's two starts.
    let mut flags = vec!["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];
    flags.extend(target.ends_with("musl").then_some("-Clinker=rust-lld"));
    let profile = if variable("PROFILE") == "release" { "gateway" } else { "gateway-dev" };
    // The outer build holds the lock on its own folder, and OUT_DIR differs for each kind of build.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded-gateway");
    let status = Command::new(variable("CARGO"))
        .current_dir(&root)
        .args(["build", "--locked", "--package", "napbox-gateway"])
        .args(["--profile", profile, "--target", target])
        .arg("--target-dir")
        .arg(&target_dir)
        // Plain RUSTFLAGS is ignored beneath a build script.
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the gateway did not build; see the errors above");
    target_dir.join(target).join(profile).join("napbox-gateway")
}

fn is_installed(target: &str) -> bool {
    let asked = Command::new(variable("RUSTC")).args(["--print", "target-libdir", "--target", target]).output();
    asked.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir())
}

/// Whether a 64-bit little-endian ELF program asks for no dynamic loader; `None` for any other file.
fn is_static(program: &[u8]) -> Option<bool> {
    const INTERPRETER: usize = 3;
    let number = |offset: usize, length: usize| {
        let bytes = program.get(offset..offset.checked_add(length)?)?;
        Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    program.strip_prefix(b"\x7fELF\x02\x01")?;
    let (headers, header_size, count) = (number(0x20, 8)?, number(0x36, 2)?, number(0x38, 2)?);
    let kinds: Option<Vec<_>> = (0..count).map(|index| number(headers + index * header_size, 4)).collect();
    Some(!kinds?.contains(&INTERPRETER))
}
