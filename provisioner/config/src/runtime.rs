//! The languages that the workbench can run.

#[derive(Clone, Copy, PartialEq)]
pub struct Runtime {
    pub name: &'static str,
    /// What goes before the file.
    pub command: &'static [&'static str],
    pub extensions: &'static [&'static str],
}

impl Runtime {
    pub const PYTHON: Self = Self { name: "python", command: &["python3"], extensions: &["py"] };
    pub const NODE: Self = Self { name: "node", command: &["node"], extensions: &["js", "mjs", "cjs"] };
    pub const ALL: [Self; 10] = [
        Self::PYTHON,
        Self::NODE,
        Self { name: "bash", command: &["bash"], extensions: &["sh", "bash"] },
        Self { name: "deno", command: &["deno", "run", "--allow-all"], extensions: &["ts"] },
        Self { name: "go", command: &["go", "run"], extensions: &["go"] },
        Self { name: "lua", command: &["lua"], extensions: &["lua"] },
        Self { name: "perl", command: &["perl"], extensions: &["pl"] },
        Self { name: "ruby", command: &["ruby"], extensions: &["rb"] },
        Self { name: "wasm", command: &["wasmtime", "run", "--dir=."], extensions: &["wasm"] },
        Self { name: "zig", command: &["zig", "run"], extensions: &["zig"] },
    ];

    /// Each name under which a runtime is known.
    pub fn spellings() -> Vec<(&'static str, Self)> {
        let aliases = [("python3", Self::PYTHON), ("javascript", Self::NODE)];
        Self::ALL.iter().map(|runtime| (runtime.name, *runtime)).chain(aliases).collect()
    }
}
