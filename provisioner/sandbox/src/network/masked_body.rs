//! Passes a server's response, and what follows an upgrade, through a [`Mask`].

use std::io::Write;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use futures::stream;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use napbox_shared::link::ByteStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Key;
use super::answer::{Answer, BoxError};
use super::dial::BUFFER_BYTES;
use super::mask::{MIN_VALUE_BYTES, Mask};
use super::swap::{for_query, replace};

pub fn mask_of(keys: &[&Key]) -> Mask {
    Mask::new(keys.iter().filter_map(|key| key.value.as_deref().ok()))
}

/// Fails for a body that cannot be searched.
pub fn mask_response(response: Response<Incoming>, keys: &[&Key]) -> Result<Answer, &'static str> {
    let mask = mask_of(keys);
    if mask.is_empty() {
        return Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()));
    }
    let (mut head, body) = response.into_parts();
    head.extensions.remove::<ReasonPhrase>();
    for header in head.headers.values_mut() {
        let mut bytes = header.as_bytes().to_vec();
        // A placeholder, so that a link to the next page still works.
        for (key, value) in keys.iter().filter_map(|key| Some((key, key.value.as_ref().ok()?))) {
            for form in [value, &for_query(value)].into_iter().filter(|form| form.len() >= MIN_VALUE_BYTES) {
                bytes = replace(&bytes, form.as_bytes(), key.placeholder.as_bytes()).unwrap_or(bytes);
            }
        }
        mask.apply(&mut bytes);
        *header = HeaderValue::try_from(bytes).map_err(|_| "it sent a header that is not valid")?;
    }
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, Default::default()));
    }
    let encodings = head.headers.get_all(CONTENT_ENCODING).iter().map(|it| it.as_bytes().to_ascii_lowercase());
    let gzip = match &Vec::from_iter(encodings.filter(|it| it != b"identity"))[..] {
        [] => None,
        [gzip] if gzip == b"gzip" => {
            head.headers.remove(CONTENT_ENCODING);
            head.headers.remove(CONTENT_LENGTH);
            Some(MultiGzDecoder::new(Vec::new()))
        }
        _ => return Err("it compressed its answer unasked, in a way in which napbox cannot mask keys"),
    };
    let pieces = Pieces { body, gzip, undecoded: Bytes::new() };
    let frames = stream::try_unfold(Some((pieces, mask)), async |state| {
        let Some((mut pieces, mut mask)) = state else { return Ok::<_, BoxError>(None) };
        Ok(Some(match pieces.next().await? {
            Some(piece) => (Frame::data(Bytes::from(mask.feed(&piece))), Some((pieces, mask))),
            None => (Frame::data(mask.finish().into()), None),
        }))
    });
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

/// A body's content, without its trailers.
struct Pieces {
    body: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    undecoded: Bytes,
}

impl Pieces {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        while self.undecoded.is_empty() {
            let Some(frame) = self.body.frame().await else {
                return Ok(self.gzip.take().map(MultiGzDecoder::finish).transpose()?.map(Bytes::from));
            };
            self.undecoded = frame?.into_data().unwrap_or_default();
        }
        let Some(gzip) = &mut self.gzip else { return Ok(Some(std::mem::take(&mut self.undecoded))) };
        // One write decodes a bounded amount, however well it is compressed.
        let taken = Some(gzip.write(&self.undecoded)?).filter(|taken| *taken > 0).ok_or("its gzip is damaged")?;
        self.undecoded.advance(taken);
        gzip.flush()?;
        Ok(Some(std::mem::take(gzip.get_mut()).into()))
    }
}

/// Joins the two ends of an upgraded connection.
pub async fn join_masked(client: impl ByteStream, server: impl ByteStream, mut mask: Mask) -> std::io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let sending = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let receiving = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let count @ 1.. = from_server.read(&mut buffer).await? {
            to_client.write_all(&mask.feed(&buffer[..count])).await?;
            to_client.flush().await?;
        }
        to_client.write_all(&mask.finish()).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(sending, receiving).map(drop)
}
