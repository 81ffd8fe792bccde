//! Any text is split without a panic, and its body is the end of that text.
#![no_main]

#[path = "../../provisioner/skills/src/front_matter.rs"]
mod front_matter;
#[path = "../../provisioner/skills/src/yaml.rs"]
mod yaml;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(document) = front_matter::Document::parse(text) {
        assert!(text.ends_with(document.body));
        for key in ["name", "description", "argument-hint"] {
            assert!(document.text(key).is_none_or(|value| !value.trim().is_empty()));
        }
    }
});
