//! TLS on both sides of a terminated connection. Nothing is made or read before it is needed.

use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Result, anyhow};
use napbox_base::blocking;
use napbox_config::destination::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::OnceCell;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::http_client::tls_provider;

const HTTP_1: &[u8] = b"http/1.1";

/// One sandbox's. The key of its authority is never written anywhere, and ends with it.
pub struct Tls {
    /// Those of `ca_file`, in PEM.
    extra_certificates: Option<Arc<str>>,
    authority: OnceLock<Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error>>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub fn new(extra_certificates: Option<Arc<str>>) -> Self {
        Self { extra_certificates, authority: OnceLock::new(), connector: OnceCell::new() }
    }

    /// What the sandbox is to trust besides its system's authorities, in PEM.
    pub fn certificates_for_sandbox(&self) -> Result<String> {
        Ok(self.authority()?.pem() + self.extra_certificates.as_deref().unwrap_or_default())
    }

    /// Its certificate has rcgen's own dates, which span centuries, so a sandbox's clock cannot be wrong for it.
    pub fn acceptor_for(&self, host: &Host) -> Result<TlsAcceptor> {
        // Through a proxy, npm checks an address as if it were `localhost`.
        let alias = matches!(host, Host::Address(_)).then(|| "localhost".into());
        let names = Vec::from_iter([server_name(host)?.to_str().into_owned()].into_iter().chain(alias));
        let mut certificate = CertificateParams::new(names)?;
        certificate.distinguished_name.push(DnType::CommonName, "napbox proxy");
        certificate.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        certificate.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python checks for both of these from 3.13.
        certificate.is_ca = IsCa::ExplicitNoCa;
        certificate.use_authority_key_identifier_extension = true;
        // The serial number comes from the key, and must not repeat.
        let key = KeyPair::generate()?;
        let chain = vec![certificate.signed_by(&key, self.authority()?)?.into()];
        let builder = ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key.into())?;
        config.alpn_protocols = vec![HTTP_1.into()];
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    /// Verifies against the system's roots and `ca_file`.
    pub async fn connector(&self) -> Result<&TlsConnector> {
        static SYSTEM: LazyLock<RootCertStore> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        });
        let extra = self.extra_certificates.clone().unwrap_or_default();
        let make = move || {
            let mut roots = SYSTEM.clone();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(extra.as_bytes()).flatten());
            let builder = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
            let mut config = builder.with_root_certificates(roots).with_no_client_auth();
            config.alpn_protocols = vec![HTTP_1.into()];
            Ok(Arc::new(config).into())
        };
        self.connector.get_or_try_init(|| blocking(make)).await
    }

    fn authority(&self) -> Result<&CertifiedIssuer<'static, KeyPair>> {
        let authority = self.authority.get_or_init(|| {
            let mut certificate = CertificateParams::default();
            certificate.distinguished_name.push(DnType::CommonName, "napbox, for one sandbox");
            certificate.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            certificate.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(certificate, KeyPair::generate()?)
        });
        authority.as_ref().map_err(|error| anyhow!("cannot make a certificate authority: {error}"))
    }
}

pub fn server_name(host: &Host) -> Result<ServerName<'static>> {
    Ok(match host {
        Host::Name(name) => name.clone().try_into()?,
        Host::Address(address) => (*address).into(),
    })
}
