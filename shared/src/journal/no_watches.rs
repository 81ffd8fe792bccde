//! Where there is no inotify, a journal always scans.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub enum Watches {}

impl Watches {
    pub fn new(_: &[PathBuf], _: &Path, _: super::Priority) -> Result<Self, &'static str> {
        Err("this system has no inotify")
    }

    pub fn descriptor(&self) -> Arc<OwnedFd> {
        match *self {}
    }

    pub(super) fn read(&mut self) -> super::Events {
        match *self {}
    }

    pub fn has(&self, _: &Path) -> bool {
        match *self {}
    }

    pub fn add(&mut self, _: &Path) -> Result<(), &'static str> {
        match *self {}
    }

    pub fn add_file(&mut self, _: &Path) -> Result<(), &'static str> {
        match *self {}
    }

    pub fn detach(&mut self, _: &Path) {}

    pub fn release_detached(&mut self) {}
}
