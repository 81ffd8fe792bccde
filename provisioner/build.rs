//! Builds the static gateway so that the host program can embed it.
//!
//! `NAPBOX_EMBED_GATEWAY` names a gateway that is already built, for packaging and cross-builds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=NAPBOX_EMBED_GATEWAY");
    let gateway = env::var_os("NAPBOX_EMBED_GATEWAY").map_or_else(build_gateway, PathBuf::from);
    println!("cargo::rustc-env=NAPBOX_GATEWAY_PATH={}", gateway.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn build_gateway() -> PathBuf {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["gateway", "mcp-config", "shared", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let target = format!("{}-unknown-linux-gnu", variable("CARGO_CFG_TARGET_ARCH"));
    let profile = if variable("PROFILE") == "release" { "gateway" } else { "gateway-dev" };
    // The outer build holds the lock on its own folder, and OUT_DIR differs for each kind of build.
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out_dir.ancestors().nth(4).unwrap_or(&out_dir).join("embedded-gateway");
    let status = Command::new(variable("CARGO"))
        .current_dir(&root)
        .args([
            "build",
            "--locked",
            "--package",
            "napbox-gateway",
            "--profile",
            profile,
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&target_dir)
        // Plain RUSTFLAGS is ignored beneath a build script.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the gateway did not build; see the errors above");
    target_dir.join(target).join(profile).join("napbox-gateway")
}
