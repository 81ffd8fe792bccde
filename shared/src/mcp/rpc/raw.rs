//! A JSON object that is parsed one level deep.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

const META: &str = "_meta";

/// An object whose values stay the text that they arrived as, so that no field, digit or order is lost.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct RawObject(IndexMap<String, Box<RawValue>>);

impl<'de> Deserialize<'de> for RawObject {
    /// Reads `null` as the empty object, which is what peers mean by it.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl PartialEq for RawObject {
    fn eq(&self, other: &Self) -> bool {
        self.iter().map(|(key, value)| (key, value.get())).eq(other.iter().map(|(key, value)| (key, value.get())))
    }
}

impl RawObject {
    /// `value`, which is one of napbox's own and so an object.
    pub fn of(value: &impl Serialize) -> Self {
        let object = serde_json::to_vec(value).and_then(|json| serde_json::from_slice(&json));
        object.inspect_err(|error| tracing::error!("a message was left empty: {error}")).unwrap_or_default()
    }

    /// The items of the list `key` as they arrived. What is there in place of a list counts as its one item.
    pub fn items(&self, key: &str) -> Vec<Box<RawValue>> {
        self.get(key).unwrap_or_else(|| self.raw(key).map(ToOwned::to_owned).into_iter().collect())
    }

    /// Those of the [`items`](Self::items) that are objects.
    pub fn objects(&self, key: &str) -> impl Iterator<Item = Self> + use<> {
        self.items(key).into_iter().filter_map(|item| serde_json::from_str(item.get()).ok())
    }

    /// The field `key`, if it is there and is a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    /// The field `key` as it arrived, unless it is absent or `null`.
    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(Box::as_ref).filter(|value| value.get() != "null")
    }

    /// Sets the field `key`, which keeps its place if it was there.
    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        self.0.insert(key.into(), to_raw_value(value).expect("values of the protocol serialize"));
    }

    /// [`set`](Self::set), for building an object in one expression.
    pub fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_ref()))
    }

    /// Its `_meta`, or an empty object.
    pub fn meta(&self) -> Self {
        self.get(META).unwrap_or_default()
    }

    /// Changes its `_meta`, and drops it if that empties it.
    pub fn edit_meta(&mut self, edit: impl FnOnce(&mut Self)) {
        let mut meta = self.meta();
        let was_empty = meta.is_empty();
        edit(&mut meta);
        if !meta.is_empty() {
            self.set(META, &meta);
        } else if !was_empty {
            self.remove(META);
        }
    }
}
