//! Carries TCP connections between the sandbox's loopback and the host. It decides nothing.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_shared::link::{Channel, Failure, Link, LinkError, Reply};
use napbox_shared::protocol::{OfferProxy, Opening, Trust};
use tokio::net::{TcpListener, TcpStream};

/// Where Debian, Red Hat, SUSE and Alpine keep the authorities that they trust.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The wait after a failed accept, usually for descriptors to be freed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub async fn offer_proxy(OfferProxy { port, trust }: OfferProxy, link: Link) -> Result<()> {
    trust.iter().try_for_each(write_bundle)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on the sandbox's port {port} for `allow_hosts`"))?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            stream.set_nodelay(true).ok();
            // While every channel is taken, further connections wait in the kernel and cost no descriptor.
            let Ok(channel) = link.open(&Opening::Proxy).await else { return };
            tokio::spawn(channel.splice(stream));
        }
    });
    Ok(())
}

fn write_bundle(Trust { path, certificates }: &Trust) -> Result<()> {
    let system = SYSTEM_BUNDLES.iter().find_map(|bundle| fs::read_to_string(bundle).ok()).unwrap_or_default();
    let folder = Path::new(path).parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, format!("{system}\n{certificates}"))).context(format!("cannot write {path}"))
}

/// Joins `channel` to a port of the sandbox's loopback.
pub async fn connect(port: u16, mut channel: Channel) -> Result<(), LinkError> {
    let addresses: [SocketAddr; 2] = [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
    match TcpStream::connect(&addresses[..]).await {
        Ok(stream) => {
            stream.set_nodelay(true).ok();
            channel.send(&Reply::Ok(())).await?;
            channel.splice(stream).await;
            Ok(())
        }
        Err(error) => {
            let message = format!("the sandbox's port {port} does not answer ({error}); start the server there");
            channel.send(&Reply::<()>::Err(Failure { message })).await
        }
    }
}
