//! Makes sure that the engine has the image.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use bollard::models::ImageInspect;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;
use http::HeaderValue;
use napbox_sandbox::backend::Spec;

use super::engine::{Engine, is_missing};
use super::login;

/// Pulls it only if it is missing, so that a machine without a network works.
pub async fn find_or_pull(engine: &Engine, spec: &Spec) -> Result<ImageInspect> {
    let image = spec.options.container.image();
    let inspected = match engine.api.inspect_image(image).await {
        Err(error) if is_missing(&error) => {
            pull_as_user(engine, spec).await?;
            engine.api.inspect_image(image).await
        }
        inspected => inspected,
    };
    inspected.map_err(engine.failure(format!("find the image {image}")))
}

/// A login that has expired or cannot be read does not keep a public image away.
async fn pull_as_user(engine: &Engine, spec: &Spec) -> Result<()> {
    let image = spec.options.container.image();
    let registry = login::registry_of(image);
    let asking = spec.activity.begin(format!("Finding your login for {registry}"));
    let login = login::header_for(registry, &spec.options).await;
    drop(asking);
    let advice = match login {
        Ok(Some(login)) => {
            let Err(error) = pull(engine, spec, Some(login)).await else { return Ok(()) };
            let advice = format!("Check the name and your login, which `docker login {registry}` renews");
            return pull(engine, spec, None).await.map_err(|_| anyhow!("{error:#}. {advice}"));
        }
        Ok(None) => format!("Check the name; for an image that needs a login, run `docker login {registry}` first"),
        Err(error) => format!("It had no login, since {error:#}. Mend that, or run `docker pull {image}` first"),
    };
    pull(engine, spec, None).await.map_err(|error| anyhow!("{error:#}. {advice}"))
}

async fn pull(engine: &Engine, spec: &Spec, login: Option<HeaderValue>) -> Result<()> {
    let image = spec.options.container.image();
    // Without a tag the engine would pull every one.
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
    let reference = if has_tag { image.into() } else { format!("{image}:latest") };
    tracing::info!(image, "pulling");
    let pulling = spec.activity.begin(format!("Pulling the image {image}"));
    let options = CreateImageOptions { from_image: Some(reference), ..Default::default() };
    let api = engine.api.clone().with_request_modifier(move |mut request| {
        if let Some(login) = &login {
            request.headers_mut().insert("x-registry-auth", login.clone());
        }
        request
    });
    let mut reports = api.create_image(Some(options), None, None);
    let mut layers = BTreeMap::new();
    while let Some(report) = reports.try_next().await.map_err(engine.failure(format!("pull the image {image}")))? {
        let detail = report.progress_detail.and_then(|detail| detail.current.zip(detail.total));
        if let Some(bytes) = detail.filter(|_| report.status.as_deref() == Some("Downloading")) {
            layers.insert(report.id, bytes);
            let (done, total) = layers.values().fold((0, 0), |sums, layer| (sums.0 + layer.0, sums.1 + layer.1));
            let text = format!("Pulling the image {image}: {} of {} MB", done / 1_000_000, total / 1_000_000);
            pulling.set_progress(text, done as f64 / total as f64);
        }
    }
    Ok(())
}
