//! No archive makes the reader panic, write beside its folder or leave a link that leads out.
//!
//! The input is tried as an archive, and as lines from which a tar is built, since mutation seldom passes a checksum.
#![no_main]

use std::fs;
use std::path::Path;

use napbox_base::archive;
use tar::{Builder, EntryType, Header};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    unpack(input);
    unpack(&tar_of(input));
});

fn unpack(mut input: &[u8]) {
    let top = tempfile::tempdir().unwrap();
    let scratch = top.path().join("scratch");
    fs::create_dir(&scratch).unwrap();
    if let Ok(root) = archive::unpack_skills(&mut input, &scratch) {
        assert_links_stay_in(&root.canonicalize().unwrap(), &root);
    }
    assert_eq!(fs::read_dir(&top).unwrap().count(), 1);
    assert!(fs::read_dir(&scratch).unwrap().all(|entry| entry.unwrap().file_name() == "unpacked"));
}

fn assert_links_stay_in(root: &Path, folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        assert!(entry.path().canonicalize().ok().is_none_or(|real| real.starts_with(root)), "{entry:?}");
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            assert_links_stay_in(root, &entry.path());
        }
    }
}

/// Each line is a tar type flag, a name, and perhaps `>` and a link's target.
fn tar_of(lines: &[u8]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (kind, rest) in lines.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first).take(32) {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text) in [&mut fields.name, &mut fields.linkname].into_iter().zip(rest.split(|byte| *byte == b'>'))
        {
            field.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
        }
        header.set_entry_type(EntryType::new(*kind));
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, std::io::empty()).unwrap();
    }
    builder.into_inner().unwrap()
}
