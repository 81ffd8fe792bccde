//! Offloads of context and of tool results.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use napbox::ErrorKind::Invalid;
use napbox::Workspace;
use napbox_shared::sha256_hex;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Site, assert_refused, files_beneath, open_workspace};

const CONTEXT: &str = ".napbox/sessions/s/context.jsonl";
const SITE_VARIABLE: &str = "OFFLOADING_SITE";

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.into()).unwrap()
}

/// Runs `test` again in another process, after the shell commands `limits`. There, [`as_second_process`] is `Some`.
fn start_second_process(test: &str, site: &Site, limits: &str) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits}\nexec \"$0\" --exact offloads::{test}")]).arg(env::current_exe().unwrap());
    command.env(SITE_VARIABLE, &site.root).stdout(Stdio::null()).spawn().unwrap()
}

async fn as_second_process() -> Option<Workspace> {
    Some(open_workspace(env::var(SITE_VARIABLE).ok()?.as_ref()).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_concurrent_offloads_give_sixteen_lines() {
    let site = Site::new("", &[]).await;
    let tasks = (0..16).map(|number| {
        let workspace = site.workspace.clone();
        tokio::spawn(async move { workspace.offload_context("s", &[number]).await.unwrap() })
    });
    let paths = futures::future::try_join_all(tasks).await.unwrap();
    assert!(paths.iter().all(|path| path.ends_with(CONTEXT)));
    let mut numbers: Vec<u32> = site.text(&paths[0]).await.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..16));
}

#[tokio::test]
async fn batches_of_several_processes_stay_together() {
    if let Some(workspace) = as_second_process().await {
        for round in 0..40 {
            let message = json!({ "batch": [std::process::id(), round], "text": "x".repeat(5000) });
            workspace.offload_context("s", &[&message; 3]).await.unwrap();
        }
        return;
    }
    let site = Site::new("", &[]).await;
    let others = [(); 2].map(|()| start_second_process("batches_of_several_processes_stay_together", &site, ""));
    assert_eq!(others.map(|mut other| other.wait().unwrap().success()), [true; 2]);
    let text = site.text(CONTEXT).await;
    let lines: Vec<_> = text.lines().collect();
    assert_eq!((lines.len(), BTreeSet::from_iter(&lines).len()), (240, 80));
    assert!(lines.chunks(3).all(|batch| batch == [batch[0]; 3]));
}

#[tokio::test]
async fn a_batch_is_absent_after_its_writer_died_midway() {
    if let Some(workspace) = as_second_process().await {
        workspace.offload_context("s", &vec!["x".repeat(10_000); 300]).await.unwrap();
        return;
    }
    let site = Site::new("", &[]).await;
    site.workspace.offload_context("s", &[1]).await.unwrap();
    let tear = || {
        // The system ends a process at the very byte at which a file passes this size.
        let limits = "ulimit -c 0; ulimit -f 2000";
        let mut writer = start_second_process("a_batch_is_absent_after_its_writer_died_midway", &site, limits);
        assert_eq!(writer.wait().unwrap().signal(), Some(libc::SIGXFSZ));
        assert!(fs::metadata(site.workdir().join(CONTEXT)).unwrap().len() > 1_000_000);
    };
    tear();
    assert_eq!(site.agent().read(CONTEXT), "     1\t1\n");
    tear();
    assert_eq!(site.agent().sh(&format!("cat {CONTEXT}")), "1\n");
    tear();
    site.workspace.offload_context("s", &[2]).await.unwrap();
    assert_eq!(site.text(CONTEXT).await, "1\n2\n");
}

#[tokio::test]
async fn a_message_keeps_its_bytes_on_one_line() {
    let site = Site::new("", &[]).await;
    let exact = r#"{"z": 1.10, "a": 123456789012345678901234567890, "a": "\u00e9\n \ud800", "e": 1E400}"#;
    let deep = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let messages = [exact, "{\r\n  \"text\": \" a \",\n  \"n\": 1\n}", &deep].map(raw);
    site.workspace.offload_context("s", &messages).await.unwrap();
    assert_eq!(site.text(CONTEXT).await, format!("{exact}\n{{\"text\": \" a \",\"n\": 1}}\n{deep}\n"));
}

#[tokio::test]
async fn binary_content_of_every_form_is_stored_once() {
    let site = Site::new("", &[]).await;
    let forms = [
        (
            r#"{"type":"data", "source":{"type":"base64","media_type":"image/png","data":"aGk="},"n":1.0}"#,
            r#"{"type":"data", "source":{"type":"url","media_type":"image/png","url":"@.png"},"n":1.0}"#,
        ),
        (
            r#"{"output":[{"content":[{"data":"aG\nk=","type":"image","mimeType":"image/png"}]}]}"#,
            r#"{"output":[{"content":[{"url":"@.png","type":"image","mimeType":"image/png"}]}]}"#,
        ),
        (r#"{"resource":{"uri":"a:b","blob":"aGk"}}"#, r#"{"resource":{"uri":"a:b","url":"@.bin"}}"#),
        (r#"{"image_url":{"url":"data:image\/png;base64,aGk="}}"#, r#"{"image_url":{"url":"@.png"}}"#),
        (r#"{"input_audio":{"data":"aGk=","format":"wav"}}"#, r#"{"input_audio":{"url":"@.wav","format":"wav"}}"#),
        (
            r#"{"filename":"a","file_data":"data:application/pdf;base64,aGk="}"#,
            r#"{"filename":"a","file_data":"@.pdf"}"#,
        ),
    ];
    let others =
        [r#"{"type":"base64","data":"not base64!"}"#, r#"{"data":"aGk=","text":"data:image/png;base64,aGk="}"#];
    let given: Vec<_> = forms.iter().map(|(given, _)| given).chain(&others).map(|json| raw(json)).collect();
    let path = site.workspace.offload_context("s", &given).await.unwrap();

    let stem = path.replace("sessions/s/context.jsonl", &format!("data/{}", sha256_hex("hi")));
    let expected = forms.iter().map(|(_, stored)| stored).chain(&others).map(|json| json.replace('@', &stem) + "\n");
    assert_eq!(site.text(&path).await, expected.collect::<String>());
    assert_eq!(files_beneath(&site.workdir().join(".napbox/data")).len(), 4);
    assert_eq!(site.text(&format!("{stem}.png")).await, "hi");
}

#[tokio::test]
async fn a_tool_result_is_text_and_none_is_lost_to_another_with_its_id() {
    let site = Site::new("", &[]).await;
    let offload = async |content: Value| site.workspace.offload_tool_result("s", "call_1", &content).await.unwrap();
    let first = offload(json!("plain\ntext")).await;
    assert!(first.ends_with("/sessions/s/tool_result-call_1.txt"));
    let image = json!({ "type": "image", "data": "aGk=", "mimeType": "image/png", "name": "it's" });
    let blocks = json!([{ "type": "text", "text": "Look:" }, image, { "type": "resource_link", "uri": "a:b" }]);
    let second = offload(blocks.clone()).await;
    let third = offload(json!([1, "two"])).await;
    assert_eq!([offload(json!("plain\ntext")).await, offload(blocks).await], [first.as_str(), &second]);

    let blob = first.replace("sessions/s/tool_result-call_1.txt", &format!("data/{}.png", sha256_hex("hi")));
    let tag = format!("<data url='{blob}' name='it&apos;s' media_type='image/png'/>");
    assert_eq!(site.text(&first).await, "plain\ntext");
    assert_eq!(site.text(&second).await, format!("Look:\n{tag}\n{}", r#"{"type":"resource_link","uri":"a:b"}"#));
    assert_eq!(site.text(&third).await, r#"[1,"two"]"#);
}

#[tokio::test]
async fn ids_neither_escape_nor_collide() {
    let site = Site::new("", &[]).await;
    let (long, longer) = ("é".repeat(300), "é".repeat(301));
    let ids = ["..", ".", "../../escaped", "/a", "a/b", "a=2Fb", "a_b", "A_b", "a b;$(x)'", "\0", &long, &longer];
    let mut command = "cat".to_owned();
    for (number, id) in ids.iter().enumerate() {
        command += &format!(" {}", site.workspace.offload_tool_result(id, id, &format!("{number},")).await.unwrap());
    }
    assert_eq!(site.agent().sh(&command), "0,1,2,3,4,5,6,7,8,9,10,11,");
    assert_eq!(fs::read_dir(site.workdir().join(".napbox/sessions")).unwrap().count(), ids.len());
    assert_refused(site.workspace.offload_context("", &[1]).await, Invalid, "session id");
    assert_refused(site.workspace.offload_tool_result("s", &"i".repeat(1025), "").await, Invalid, "1024 bytes");
}

#[tokio::test]
async fn the_path_serves_read_asleep_and_bash_beside_a_project_and_a_mount_called_data() {
    let site = Site::new("[sandbox]\nproject = 'app'\nmounts = ['data:ro']", &[("app/a", ""), ("data/set", "")]).await;
    let message = json!({ "source": { "type": "base64", "media_type": "text/plain", "data": "aGk=" } });
    let path = site.workspace.offload_context("s", &[message]).await.unwrap();
    let stored: Value = serde_json::from_str(&site.text(&path).await).unwrap();
    let blob = stored["source"]["url"].as_str().unwrap();
    let mut agent = site.agent();
    assert!(agent.read(&path).contains(blob));
    assert_eq!((agent.read(blob).as_str(), agent.wakes()), ("     1\thi\n", 0));
    assert_eq!(agent.sh(&format!("cat {blob}; wc -l < {path}")), "hi1\n");
    assert_eq!([files_beneath(&site.root.join("app")), files_beneath(&site.root.join("data"))], [["a"], ["set"]]);
}

#[tokio::test]
async fn whatever_a_command_leaves_in_the_way_the_next_offload_is_whole() {
    let site = Site::new("", &[("private/context.jsonl", "")]).await;
    let (mut agent, private) = (site.agent(), site.root.join("private").display().to_string());
    let obstacles = [
        (format!("ln -s {private} .napbox"), ""),
        (format!("rm -r .napbox/sessions/s; ln -s {private} .napbox/sessions/s"), ""),
        (format!("ln -sf {private}/context.jsonl {CONTEXT}"), ""),
        (format!("rm {CONTEXT}; mkfifo {CONTEXT}"), ""),
        (format!("rm {CONTEXT}; mkdir -p {CONTEXT}/in"), ""),
        (format!("printf '[torn' > {CONTEXT}; chmod 0 {CONTEXT} .napbox"), "[torn\n"),
    ];
    for (obstacle, kept) in obstacles {
        agent.sh(&obstacle);
        site.workspace.offload_context("s", &[1]).await.unwrap();
        assert_eq!(agent.sh(&format!("cat {CONTEXT}")), format!("{kept}1\n"), "{obstacle}");
    }
    assert_eq!(fs::read_to_string(format!("{private}/context.jsonl")).unwrap(), "");
}
