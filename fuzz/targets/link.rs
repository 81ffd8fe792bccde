//! Whatever a gateway sends, the host's end of the link neither panics nor outlasts the stream.
#![no_main]

use std::io::Cursor;

use napbox_shared::link::{self, Channel, End, Link, Reply};
use napbox_shared::mcp::Message;
use napbox_shared::protocol::{FromProgram, Opening, Ready, Report, Request};
use napbox_shared::protocol::trees::Listing;
use tokio::io::AsyncWriteExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    decode(input);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let mut greeting = tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink());
        link::receive_hello::<Reply<Ready>>(&mut greeting).await.ok();

        let (near, mut far) = tokio::io::duplex(input.len() + 1);
        let (host, mut incoming) = Link::start(tokio::io::join(near, tokio::io::sink()), End::Host);
        let call = tokio::spawn(read(host.open(&Request::ListJobs).await.unwrap()));
        far.write_all(input).await.unwrap();
        drop(far);
        while let Some(channel) = incoming.recv().await {
            read(channel).await;
        }
        call.await.unwrap();
    });
});

async fn read(mut channel: Channel) {
    while let Ok(frame) = channel.receive_bytes().await {
        decode(&frame);
    }
}

fn decode(frame: &[u8]) {
    serde_json::from_slice::<Opening>(frame).ok();
    serde_json::from_slice::<FromProgram>(frame).ok();
    serde_json::from_slice::<Reply<Report>>(frame).ok();
    serde_json::from_slice::<Reply<Listing>>(frame).ok();
    if let Some(message) = str::from_utf8(frame).ok().and_then(|json| Message::parse(json).ok()) {
        message.append_to(Vec::new());
    }
}
