//! The link's limits, each at its edge.

use std::time::Duration;

use bytes::Bytes;
use serde::de::IgnoredAny;
use tokio::io::{AsyncWriteExt, duplex};
use tokio::time::timeout;

use super::{Channel, End, Incoming, Link, LinkError};

const HOUR: Duration = Duration::from_secs(3600);

fn pair() -> [(Link, Incoming); 2] {
    let (near, far) = duplex(1 << 20);
    [Link::start(near, End::Host), Link::start(far, End::Gateway)]
}

/// Both ends of a new channel.
async fn open(link: &Link, other_end: &mut Incoming) -> (Channel, Channel) {
    let near = link.open(&()).await.unwrap();
    let mut far = other_end.recv().await.unwrap();
    far.receive::<()>().await.unwrap();
    // This acknowledges it.
    far.send(&()).await.unwrap();
    (near, far)
}

#[tokio::test(start_paused = true)]
async fn each_end_has_256_channels_and_the_next_waits() {
    let [(host, mut at_host), (gateway, mut at_gateway)] = pair();
    let mut held = Vec::new();
    for (link, other_end) in [(&host, &mut at_gateway), (&gateway, &mut at_host)] {
        for _ in 0..256 {
            held.push(open(link, other_end).await);
        }
        assert!(timeout(HOUR, link.open(&())).await.is_err());
        held.pop();
        held.push(open(link, other_end).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_end_that_does_not_wait_is_refused_past_1024_channels() {
    let (near, mut far) = duplex(1 << 20);
    let (_host, mut incoming) = Link::start(near, End::Host);
    // A yamux header: version 0, no data, SYN and the gateway's next even id.
    let opening = |number: u32| [[0, 0, 0, 1], (2 * number).to_be_bytes(), [0; 4]].concat();
    let mut held = Vec::new();
    for number in 1..=1024 {
        far.write_all(&opening(number)).await.unwrap();
        held.push(incoming.recv().await.unwrap());
    }
    far.write_all(&opening(1025)).await.unwrap();
    assert!(timeout(HOUR, incoming.recv()).await.is_err());
    held.pop();
    far.write_all(&opening(1026)).await.unwrap();
    assert!(timeout(HOUR, incoming.recv()).await.unwrap().is_some());
}

#[tokio::test]
async fn a_frame_has_65_mib_and_a_larger_one_fails_its_channel_alone() {
    let [(host, _), (_gateway, mut incoming)] = pair();
    let (mut near, mut far) = open(&host, &mut incoming).await;
    let too_large = Bytes::from(vec![0; (65 << 20) + 1]);
    let (sent, received) = tokio::join!(near.send_bytes(too_large.slice(1..)), far.receive_bytes());
    assert!(sent.is_ok() && received.unwrap().len() == 65 << 20);
    assert!(matches!(near.send_bytes(too_large.clone()).await, Err(LinkError::TooLarge)));

    near.limit_frames(too_large.len());
    tokio::spawn(async move { near.send_bytes(too_large).await });
    assert!(matches!(far.receive_bytes().await, Err(LinkError::TooLarge)));
    open(&host, &mut incoming).await;
}

#[tokio::test]
async fn a_reply_has_250_000_values() {
    let [(host, _), (_gateway, mut incoming)] = pair();
    let (mut near, mut far) = open(&host, &mut incoming).await;
    for (count, is_read) in [(250_000, true), (250_001, false)] {
        let values = vec![0; count];
        let (_, received) = tokio::join!(near.send(&values), far.receive_counted::<IgnoredAny>());
        assert_eq!(received.is_ok(), is_read);
    }
}
