//! How a napbox was started, so that another process can read the same configuration.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use napbox_base::path_text;
use napbox_mcp_config::Surroundings;
use napbox_shared::resolve;
use serde::{Deserialize, Serialize};

use crate::load::Origin;
use crate::sources::overrides;
use crate::{Config, Flags, KEYS, defaults};

const FORMAT: u32 = 1;

/// This is a stored format. Of the environment it holds only the `NAPBOX_*` variables that stand for flags.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    format: u32,
    folder: PathBuf,
    file: Option<PathBuf>,
    flags: BTreeMap<String, Vec<String>>,
}

impl Config {
    pub fn invocation(&self) -> Option<Invocation> {
        let Origin { surroundings, overrides, .. } = &**self.origin.as_ref()?;
        let flags = KEYS.iter().filter_map(|key| Some((key.flag?.to_owned(), overrides.get(key.name)?.words.clone())));
        let (folder, file) = (surroundings.current_dir.clone(), self.file.clone());
        Some(Invocation { format: FORMAT, folder, file, flags: flags.collect() })
    }
}

impl Invocation {
    /// Reads the configuration as it is now, with the powers that are approved now. It queues no request. This blocks.
    pub fn load(&self, state_dir: &Path) -> Result<Config> {
        ensure!(self.format == FORMAT, "a newer napbox has served it; upgrade this one");
        let flags = KEYS.iter().filter_map(|key| Some((key.flag?, self.flags.get(key.flag?)?.clone())));
        let mut flags: Flags = flags.collect();
        let mut config = self.load_with(flags.clone())?;
        // The default one depends on the environment.
        if resolve(&config.state_dir).real != resolve(state_dir).real {
            flags.insert("state-dir", vec![path_text(state_dir)?.into()]);
            config = self.load_with(flags)?;
        }
        config.programs.extend(std::env::current_exe());
        Ok(config)
    }

    fn load_with(&self, flags: Flags) -> Result<Config> {
        let (current_dir, project) = (self.folder.clone(), self.folder.clone());
        let mut surroundings = Surroundings { current_dir, project, ..Surroundings::of_this_process()? };
        // This process's own `NAPBOX_*` variables are not meant for it.
        let environment = mem::take(&mut surroundings.environment);
        let overrides = overrides(flags, &surroundings)?;
        surroundings.environment = environment;
        let (file, default_id) = (self.file.clone(), defaults::workspace_id_of(&self.folder)?);
        Arc::new(Origin { surroundings, overrides, file, is_command_line: false, default_id }).load_without_asking()
    }
}
