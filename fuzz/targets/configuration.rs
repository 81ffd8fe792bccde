//! No file, in any dialect, makes the reader of server definitions panic. The first byte picks the file's name.
#![no_main]

use std::collections::BTreeMap;

use napbox_mcp_config::{Surroundings, load_in};

const NAMES: [&str; 4] = [".mcp.json", "mcp.json", "config.toml", "servers"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, content)) = input.split_first() else { return };
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(NAMES[usize::from(*choice) % NAMES.len()]);
    std::fs::write(&file, content).unwrap();
    let surroundings = Surroundings {
        environment: BTreeMap::from([("A".into(), "${A}".into()), ("TOKEN".into(), "é t".into())]),
        home: Some(folder.path().into()),
        current_dir: folder.path().into(),
        project: folder.path().into(),
        writable: Vec::new(),
        fixed_location: None,
    };
    if let Ok(servers) = load_in(&file, &surroundings) {
        let secrets = BTreeMap::from([("KEY".into(), "value".into())]);
        for entry in &servers.entries {
            assert_eq!(entry.with_secrets(&secrets).name(), entry.name());
        }
    }
});
