//! Finds the cluster, its credentials and its proxy as kubectl does.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::client::AuthError;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use napbox_config::KubernetesConfig;
use napbox_shared::mcp::upstream::http::is_loopback;

use crate::variable;

const ADVICE: &str = "set KUBECONFIG, or `kubeconfig` under [sandbox.kubernetes]";

/// A pod's own cluster is taken only where no other is named, so a broken file never sends sandboxes there.
pub async fn load(options: &KubernetesConfig) -> Result<Config> {
    let file = read(options).map_err(|error| match error {
        // The parser quotes the file, which holds keys.
        KubeconfigError::Parse(_) => anyhow!("it is malformed, and `kubectl config view` says where"),
        error => error.into(),
    });
    let file = file.with_context(|| format!("cannot read the kubeconfig; mend it, or {ADVICE}"))?;
    if options.kubeconfig.is_none() && options.context.is_none() && file.current_context.is_none() {
        let advice = if file.contexts.is_empty() { ADVICE } else { "set `context` under [sandbox.kubernetes]" };
        return Config::incluster().map_err(|_| anyhow!("no cluster is configured; {advice}"));
    }
    choose(file, options).await.map_err(|error| match error {
        KubeconfigError::ParseNoProxy(cause) => anyhow!("NO_PROXY has an empty or wrong entry ({cause}); mend it"),
        error => anyhow!("no cluster is configured ({error}); {ADVICE}"),
    })
}

/// This blocks, since it runs any credential plugin.
pub fn client(mut config: Config) -> Result<Client> {
    // A plugin's prompt would read the MCP client's messages.
    config.auth_info.exec.iter_mut().for_each(|plugin| plugin.interactive_mode = Some(ExecInteractiveMode::Never));
    // `kube` would not store the token that replaces this one, and so would log kubectl out too.
    config.auth_info.auth_provider.iter_mut().for_each(|provider| drop(provider.config.remove("refresh-token")));
    Client::try_from(config).map_err(|error| match format!("{error:?}").contains("UnsupportedCertVersion") {
        true => anyhow!("the kubeconfig has an X.509 v1 certificate; use a v3 one, or a token"),
        false => anyhow!("cannot use the kubeconfig: {}", cause_of(error)),
    })
}

/// `kube`'s own words for a failed login have the plugin's arguments, variables and output.
pub fn cause_of(error: kube::Error) -> String {
    let error = anyhow::Error::new(error);
    match error.chain().find_map(|cause| cause.downcast_ref::<AuthError>()) {
        Some(harmless @ (AuthError::AuthExecStart(_) | AuthError::ReadTokenFile(..))) => harmless.to_string(),
        Some(_) => "its login has failed or expired; run `kubectl get pods` to renew it or see why".into(),
        None => error.root_cause().to_string(),
    }
}

/// `kube` would fail on a listed file that is missing, and would let an empty `current-context` hide a later file's.
fn read(options: &KubernetesConfig) -> Result<Kubeconfig, KubeconfigError> {
    if let Some(named) = &options.kubeconfig {
        return Kubeconfig::read_from(named);
    }
    let paths: Vec<PathBuf> = match variable("KUBECONFIG") {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.iter().filter(|path| path.exists()).try_fold(Kubeconfig::default(), |merged, path| {
        let mut next = Kubeconfig::read_from(path)?;
        next.current_context.take_if(|name| name.is_empty());
        merged.merge(next)
    })
}

/// The proxy is chosen here, since `kube` compares NO_PROXY with the proxy's address and not with the cluster's.
async fn choose(file: Kubeconfig, options: &KubernetesConfig) -> Result<Config, KubeconfigError> {
    let context = options.context.as_ref().or(file.current_context.as_ref());
    let context = file.contexts.iter().find(|it| Some(&it.name) == context).and_then(|it| it.context.as_ref());
    let cluster = file.clusters.iter().find(|it| context.is_some_and(|context| context.cluster == it.name));
    let own = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone());
    let choice = KubeConfigOptions { context: options.context.clone(), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(file, &choice).await?;
    let in_any_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let is_proxied = !is_exempt(&config.cluster_url, &in_any_case("NO_PROXY").unwrap_or_default());
    let proxy = own.filter(|url| !url.is_empty()).or_else(|| in_any_case("HTTPS_PROXY").filter(|_| is_proxied));
    let proxy = proxy.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    config.proxy_url = proxy.map(|url| url.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

/// Reads `no_proxy` as kubectl does, which also takes wildcards and ports.
fn is_exempt(cluster: &Uri, no_proxy: &str) -> bool {
    let port = format!(":{}", cluster.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(|entry| entry.trim().trim_start_matches('*').trim_end_matches(&port));
    let matcher = Matcher::builder().all("proxy.invalid").no(Vec::from_iter(entries).join(",")).build();
    is_loopback(cluster) || no_proxy.split(',').any(|entry| entry.trim() == "*") || matcher.intercept(cluster).is_none()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (cluster, exempting, others) in [
            ("https://10.0.0.5:6443", "* 10.0.0.5 a,10.0.0.0/8 10.0.0.5:6443", " 10.0.0.6 10.0.0.5:443"),
            ("https://k8s.corp.test", "* *.corp.test .corp.test corp.test k8s.corp.test:443", " rp.test *.other.test"),
        ] {
            let is_exempt = |no_proxy| super::is_exempt(&cluster.parse().unwrap(), no_proxy);
            assert!(exempting.split(' ').all(is_exempt) && !others.split(' ').any(is_exempt), "{cluster}");
        }
    }
}
