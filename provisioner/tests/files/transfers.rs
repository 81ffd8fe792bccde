//! Uploads, downloads and deletion.

use std::fs;
use std::os::unix::fs::symlink;

use napbox::ErrorKind::{Conflict, Invalid, NotFound, TooLarge};
use napbox::{Download, FileQuery};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Site, assert_refused, files_beneath};

#[tokio::test]
async fn an_upload_is_read_asleep_as_it_is_now_and_any_other_file_wakes() {
    let site = Site::new("", &[]).await;
    let info = site.workspace.upload("in/résumé 1.txt", &b"first\n"[..]).await.unwrap();
    assert_eq!((info.path.as_str(), info.size), ("in/résumé 1.txt", 6));
    let mut agent = site.agent();
    assert_eq!(agent.read(&info.sandbox_path), "     1\tfirst\n");
    assert_eq!(agent.read("./in/résumé 1.txt"), "     1\tfirst\n");
    assert_eq!(agent.wakes(), 0);

    agent.sh("echo second > in/r*; echo drawn > chart.svg");
    site.upload("late.txt", "at once").await;
    assert_eq!(agent.sh("cat late.txt"), "at once");
    assert_eq!(site.text(&info.sandbox_path).await, "second\n");
    let Ok(Download::File(chart)) = site.workspace.download("chart.svg").await else { panic!("no chart") };
    assert_eq!(chart.media_type(), "image/svg+xml");

    let mut later = site.agent();
    assert_eq!((later.read(&info.path).as_str(), later.wakes()), ("     1\tsecond\n", 0));
    assert_eq!((later.read("chart.svg").as_str(), later.wakes()), ("     1\tdrawn\n", 1));
}

#[tokio::test]
async fn an_upload_that_is_too_large_or_abandoned_leaves_nothing() {
    let site = Site::new("max_upload_size = '1 KiB'", &[]).await;
    site.upload("kept", &"x".repeat(1024)).await;
    let before = files_beneath(&site.root);
    for path in ["kept", "new/folder/file"] {
        assert_refused(site.workspace.upload(path, tokio::io::repeat(0)).await, TooLarge, "max_upload_size");
        let (mut sender, receiver) = tokio::io::duplex(8);
        tokio::select! {
            outcome = site.workspace.upload(path, receiver) => panic!("it ended early: {outcome:?}"),
            // What a kill at this moment would leave.
            _ = sender.write_all(&[0; 500]) => assert_eq!(files_beneath(&site.root), before),
        }
    }
    assert_eq!((files_beneath(&site.root), site.workdir().join("new").exists()), (before, false));
    assert_eq!(site.text("kept").await, "x".repeat(1024));
}

#[tokio::test]
async fn racing_uploads_give_one_whole_file_that_keeps_its_mode() {
    let site = Site::new("", &[]).await;
    let mut agent = site.agent();
    agent.sh("touch run; chmod 750 run");
    let contents = (b'a'..b'i').map(|letter| vec![letter; 600_000]).collect::<Vec<_>>();
    let uploads = contents.iter().map(|content| site.workspace.upload("run", content.as_slice()));
    futures::future::try_join_all(uploads).await.unwrap();
    assert!(contents.contains(&site.bytes("run").await.unwrap()));
    assert_eq!(agent.sh("stat -c %a run; ls -A"), "750\nrun\n");
}

#[tokio::test]
async fn a_path_that_cannot_be_used_is_refused_with_its_cause() {
    let site = Site::new("", &[]).await;
    site.upload("folder/file", "").await;
    let long = "n".repeat(256);
    let cases = [
        ("../escaped", Invalid, "outside"),
        ("folder/../../escaped", Invalid, "outside"),
        ("/proc/elsewhere", Invalid, "outside"),
        ("a\0b", Invalid, "NUL"),
        (&long, Invalid, "255 bytes"),
        ("new/", Invalid, "name a file"),
        ("", Conflict, "is a folder"),
        ("folder", Conflict, "is a folder"),
        ("folder/file/beneath", Conflict, "a file is where"),
        (".napbox/data/x", Invalid, "napbox's own"),
        ("skills/new/SKILL.md", Invalid, "add or remove a skill"),
    ];
    for (path, kind, words) in cases {
        assert_refused(site.workspace.upload(path, &b"x"[..]).await, kind, words);
    }
    assert_refused(site.bytes("folder/file/beneath").await, NotFound, "no such file");
    assert_refused(site.workspace.delete_file(".").await, Invalid, "name what is in it");
    assert!(matches!(site.workspace.download("folder").await, Ok(Download::Folder)));
    assert_eq!(files_beneath(&site.workdir()), ["folder/file"]);
}

#[tokio::test]
async fn links_work_as_in_the_sandbox_but_never_lead_out_and_no_pipe_blocks() {
    let config = "[sandbox]\nmounts = ['out', 'data:ro']";
    let site = Site::new(config, &[("private/key", "secret"), ("out/chart", "chart"), ("data/set", "set")]).await;
    site.upload("swapped", "upload").await;
    let (mut agent, private) = (site.agent(), site.root.join("private"));
    agent.sh(&format!(
        "ln -s {0} away; ln -sf {0}/key swapped; ln -s ../../../../private up; ln -s loop loop; mkfifo pipe
         ln -s $PWD/out/chart absolute; ln -s data shelf; mkdir -p locked/in; chmod 0 locked/in locked",
        private.display()
    ));
    assert_eq!(site.text("absolute").await, "chart");
    assert_eq!(site.text("shelf/set").await, "set");
    assert_refused(site.workspace.upload("shelf/set", &b""[..]).await, Invalid, "read-only");
    for path in ["away/key", "up/key"] {
        assert_refused(site.bytes(path).await, Invalid, "link out");
        assert_refused(site.workspace.upload(path, &b""[..]).await, Invalid, "link out");
        assert_refused(site.workspace.delete_file(path).await, Invalid, "link out");
    }
    assert_refused(site.workspace.list_files("away", FileQuery::default()).await, Invalid, "link out");
    assert_refused(site.bytes("loop").await, Invalid, "loop");
    assert_refused(site.bytes("pipe").await, Invalid, "not a regular file");
    assert!(!agent.read("swapped").contains("secret"));

    for path in ["swapped", "pipe"] {
        site.upload(path, "replaced").await;
        assert_eq!(site.text(path).await, "replaced");
    }
    for path in ["away", "locked"] {
        assert!(site.workspace.delete_file(path).await.unwrap());
        assert!(!site.workspace.delete_file(path).await.unwrap());
    }
    assert_eq!(fs::read_to_string(private.join("key")).unwrap(), "secret");
}

#[tokio::test]
async fn mounts_and_the_project_appear_as_in_the_sandbox() {
    let config = "[sandbox]\nproject = 'app'\nmounts = ['app/out', 'data:ro']\nread_only = ['app/tools']";
    let files = [("app/out/old", ""), ("app/tools/cc", ""), ("data/set", "set"), ("private/key", "secret")];
    let site = Site::new(config, &files).await;
    let project = site.root.join("app").display().to_string();
    site.upload("out/new", "mounted").await;
    site.upload("own", "own").await;
    site.upload(&format!("{project}/main.c"), "int").await;
    assert_eq!(files_beneath(&site.root.join("app")), ["main.c", "out/new", "out/old", "tools/cc"]);
    assert_eq!(files_beneath(&site.workdir()), ["own"]);
    let mut agent = site.agent();
    assert_eq!((agent.read("main.c").as_str(), agent.wakes()), ("     1\tint\n", 0));

    assert_refused(site.workspace.delete_file("data/set").await, Invalid, "read-only");
    assert_refused(site.workspace.delete_file("out").await, Invalid, "a mount");
    assert_refused(site.workspace.delete_file(&format!("{project}/tools/cc")).await, Invalid, "read_only");
    fs::rename(site.root.join("app/out"), site.root.join("app/moved")).unwrap();
    symlink("../private", site.root.join("app/out")).unwrap();
    assert!(site.bytes("out/key").await.unwrap_err().to_string().contains("symlink"));
}

#[tokio::test]
async fn a_mount_on_another_file_system_takes_uploads() {
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::create_dir(elsewhere.path().join("out")).unwrap();
    let site = Site::new(&format!("[sandbox]\nmounts = ['{}/out']", elsewhere.path().display()), &[]).await;
    site.upload("out/a/file", "first").await;
    site.upload("out/a/file", "second").await;
    assert_eq!(files_beneath(elsewhere.path()), ["out/a/file"]);
    assert_eq!(site.text("out/a/file").await, "second");
}

#[tokio::test]
async fn the_state_and_protected_files_are_guarded_in_the_project() {
    let site = Site::with_state_in("app/var/state", "[sandbox]\nproject = 'app'", &[("app/.mcp.json", "{}")]).await;
    site.upload("own", "").await;
    let project = site.root.join("app");
    let within = |path: &str| project.join(path).display().to_string();
    symlink("var/state", project.join("link")).unwrap();
    for path in ["var/state/napbox.db", "link/napbox.db"] {
        assert!(project.join(path).exists());
        assert_refused(site.bytes(&within(path)).await, NotFound, "no such file");
    }
    for (path, cause) in [(".mcp.json", "protected"), ("link/napbox.db", "state"), ("var", "state")] {
        assert_refused(site.workspace.upload(&within(path), &b""[..]).await, Invalid, cause);
        assert_refused(site.workspace.delete_file(&within(path)).await, Invalid, cause);
    }
    let all = site.workspace.list_files(&within(""), FileQuery::since(std::time::UNIX_EPOCH)).await.unwrap();
    assert_eq!(
        all.entries.iter().map(|entry| &entry.path).collect::<Vec<_>>(),
        [&within(".mcp.json"), &within("link")]
    );
}

#[tokio::test]
async fn a_skill_is_downloaded_before_any_wake_and_cannot_be_changed() {
    let manifest = "---\nname: pdf\ndescription: Reads PDFs.\n---\nBody";
    let site = Site::new("[skills]\npaths = ['shelf']", &[("shelf/pdf/SKILL.md", manifest)]).await;
    assert_eq!(site.text("skills/pdf/SKILL.md").await, manifest);
    assert_refused(site.workspace.delete_file("skills/pdf").await, Invalid, "remove a skill");
    fs::write(site.root.join("shelf/pdf/SKILL.md"), format!("{manifest}, revised")).unwrap();
    assert!(site.text("skills/pdf/SKILL.md").await.ends_with("revised"));
}

#[tokio::test]
async fn a_download_that_is_cut_short_fails() {
    let site = Site::new("", &[]).await;
    site.upload("file", "long enough").await;
    let Ok(Download::File(mut file)) = site.workspace.download("file").await else { panic!("no file") };
    fs::write(site.workdir().join("file"), "short").unwrap();
    assert!(file.read_to_end(&mut Vec::new()).await.unwrap_err().to_string().contains("cut short"));
}
