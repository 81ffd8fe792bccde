//! Carries TCP connections between the sandbox and the host. It decides nothing.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use napbox_shared::link::{Channel, Failure, Link, LinkError, Reply};
use napbox_shared::protocol::{Opening, Trust};
use napbox_shared::task;
use tokio::net::{TcpListener, TcpStream};

use crate::supervisor::connected_socket;

/// Where Debian, Red Hat, SUSE and Alpine keep the authorities that they trust.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The wait after a failed accept, usually for descriptors to be freed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub fn listen(port: u16) -> Result<TcpListener> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = listener.with_context(|| format!("cannot listen on the sandbox's port {port} for the proxy"))?;
    listener.set_nonblocking(true)?;
    Ok(listener.try_into()?)
}

pub async fn carry_to_proxy(listener: TcpListener, link: Link) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        // While every channel is taken, further connections wait in the kernel and cost no descriptor.
        let Ok(channel) = link.open(&Opening::Proxy).await else { return };
        task::spawn(channel.splice(stream));
    }
}

pub fn write_bundle(Trust { path, certificates }: &Trust) -> Result<()> {
    let system = SYSTEM_BUNDLES.iter().find_map(|bundle| fs::read_to_string(bundle).ok()).unwrap_or_default();
    let folder = Path::new(path).parent().map_or(Ok(()), fs::create_dir_all);
    // Programs may be reading it.
    let staged = format!("{path}.new");
    let written = folder.and_then(|()| fs::write(&staged, format!("{system}\n{certificates}")));
    written.and_then(|()| fs::rename(staged, path)).context(format!("cannot write {path}"))
}

/// Joins `channel` to a port of the sandbox's loopback.
pub async fn connect(port: u16, channel: Channel) -> Result<(), LinkError> {
    let stream = match connect_to((Ipv6Addr::LOCALHOST, port).into()).await {
        Err(_) => connect_to((Ipv4Addr::LOCALHOST, port).into()).await,
        connected => connected,
    };
    let explain = |error| format!("the sandbox's port {port} does not answer ({error}); start the server there");
    join(stream.map_err(explain), channel).await
}

/// Joins `channel` to `HOST:PORT`, as the sandbox's own network leads there.
pub async fn dial(destination: String, channel: Channel) -> Result<(), LinkError> {
    use_built_in_resolver();
    join(TcpStream::connect(destination).await.map_err(|error| error.to_string()), channel).await
}

/// On `local`, the keeper connects for the sandbox, but cannot read the gateway's memory to learn where.
pub async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    match TcpStream::connect(address).await {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && address.ip().is_loopback() => {
            let stream = TcpStream::from_std(connected_socket(address.port())?.into())?;
            stream.writable().await?;
            stream.take_error()?.map_or(Ok(stream), Err)
        }
        outcome => outcome,
    }
}

async fn join(stream: Result<TcpStream, String>, mut channel: Channel) -> Result<(), LinkError> {
    match stream {
        Ok(stream) => {
            stream.set_nodelay(true).ok();
            channel.send(&Reply::Ok(())).await?;
            channel.splice(stream).await;
            Ok(())
        }
        Err(message) => channel.send(&Reply::<()>::Err(Failure { message })).await,
    }
}

/// A static glibc would load the modules that the image's nsswitch.conf names, which belong to another glibc.
#[allow(unsafe_code)]
fn use_built_in_resolver() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are C strings, and no lookup runs before this has returned.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
