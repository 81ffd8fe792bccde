//! The available gateway binaries, and which of them a sandbox's processor can run.

use std::fs;

use anyhow::{Context, Result};
use bytes::Bytes;
use napbox_shared::sha256_hex;

use super::Spec;

/// The static gateways that this program carries, each with its digest. `build.rs` gives at least one.
static EMBEDDED: &[(&[u8], &str)] = include!(concat!(env!("OUT_DIR"), "/gateways.rs"));

/// Each as images and clusters name it, as `uname -m` does, and as an ELF header does.
const PROCESSORS: [(&str, &str, [u8; 2]); 5] = [
    ("amd64", "x86_64", [62, 0]),
    ("arm64", "aarch64", [183, 0]),
    ("riscv64", "riscv64", [243, 0]),
    ("ppc64le", "ppc64le", [21, 0]),
    ("s390x", "s390x", [0, 22]),
];

#[derive(Clone)]
pub struct Gateway {
    pub content: Bytes,
    pub digest: String,
}

impl Gateway {
    /// The processor that it is built for, as images and clusters name it.
    pub fn architecture(&self) -> Result<&'static str> {
        let [architecture, _] = self
            .processor_names()
            .context("`gateway` under [sandbox] names no 64-bit Linux program; name a build of napbox-gateway")?;
        Ok(architecture)
    }

    /// Its [`architecture`](Self::architecture), and what `uname -m` calls that.
    pub fn processor_names(&self) -> Option<[&'static str; 2]> {
        let machine = self.content.strip_prefix(b"\x7fELF")?.get(14..16)?;
        PROCESSORS.iter().find(|(.., code)| code == machine).map(|(architecture, machine, _)| [*architecture, *machine])
    }
}

/// Never empty.
pub struct Gateways(Vec<Gateway>);

impl Gateways {
    pub fn embedded() -> Self {
        let gateway =
            |&(content, digest): &(&'static [u8], &str)| Gateway { content: content.into(), digest: digest.into() };
        Self(EMBEDDED.iter().map(gateway).collect())
    }

    /// The one that the operator named, or else the embedded ones.
    pub fn of(spec: &Spec) -> Result<Self> {
        let Some(named) = &spec.options.gateway else { return Ok(Self::embedded()) };
        let content = fs::read(named)
            .with_context(|| format!("cannot read {}, which `gateway` under [sandbox] names", named.display()))?;
        Ok(Self(vec![Gateway { digest: sha256_hex(&content), content: content.into() }]))
    }

    pub fn all(&self) -> &[Gateway] {
        &self.0
    }

    /// For this machine's processor, or else the first.
    pub fn preferred(&self) -> &Gateway {
        self.find(std::env::consts::ARCH).unwrap_or(&self.0[0])
    }

    /// `processor` may be either of its names.
    pub fn find(&self, processor: &str) -> Option<&Gateway> {
        self.0.iter().find(|gateway| gateway.processor_names().is_some_and(|names| names.contains(&processor)))
    }

    /// `location` names the machine in the error message.
    pub fn for_processor(&self, location: &str, processor: &str) -> Result<&Gateway> {
        let available = self.architectures()?;
        self.find(processor).with_context(|| {
            let known = PROCESSORS.iter().find(|(_, machine, _)| *machine == processor);
            let wanted = known.map_or(processor, |(architecture, ..)| architecture);
            format!(
                "{location} has the processor {wanted}, and the gateway is built for {available}. Run `napbox gateway \
                 --output FILE` with a napbox for {wanted}, and name that file as `gateway` under [sandbox]"
            )
        })
    }

    /// For messages.
    pub fn architectures(&self) -> Result<String> {
        Ok(self.0.iter().map(Gateway::architecture).collect::<Result<Vec<_>>>()?.join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built_for(machines: &[u8]) -> Gateways {
        let header = |machine: u8| [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0]].concat();
        Gateways(
            machines
                .iter()
                .map(|&machine| Gateway { content: header(machine).into(), digest: machine.to_string() })
                .collect(),
        )
    }

    #[test]
    fn the_sandboxs_processor_picks_the_gateway_by_either_name() {
        let both = built_for(&[183, 62]);
        for (processor, digest) in [("amd64", "62"), ("x86_64", "62"), ("arm64", "183"), ("aarch64", "183")] {
            assert_eq!(both.for_processor("it", processor).unwrap().digest, digest);
        }
        let refusal = both.for_processor("the engine", "s390x").err().unwrap().to_string();
        assert!(
            refusal.starts_with("the engine has the processor s390x, and the gateway is built for arm64 and amd64.")
        );
    }

    #[test]
    fn this_machines_is_preferred_wherever_it_stands() {
        for machines in [[183, 62], [62, 183]] {
            assert_eq!(built_for(&machines).preferred().processor_names().unwrap()[1], std::env::consts::ARCH);
        }
    }
}
