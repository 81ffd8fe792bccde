//! A JSON object that is parsed one level deep.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::json::{self, MAX_VALUES};

const META: &str = "_meta";
/// The longest id, name, address or other field that is parsed.
pub const MAX_FIELD_BYTES: usize = 64 << 10;
/// What a field takes beside its text.
const BYTES_PER_FIELD: usize = 160;

/// An object whose values stay the text that they arrived as, so that no field, digit or order is lost. Its clones
/// share them.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct RawObject(IndexMap<String, Arc<Box<RawValue>>>);

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for RawObject {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    /// Peers mean the empty object by `null`.
    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    /// The usual error would quote all of it.
    fn visit_str<E: Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(serde::de::Unexpected::Other("string"), &self))
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.insert(key, Arc::new(value));
            if self.len() > MAX_VALUES {
                return Err(Error::custom(format!("an object is over the limit of {MAX_VALUES} keys")));
            }
        }
        Ok(self)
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
    pub fn items(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        let field = self.raw(key).map(RawValue::get);
        json::items(field.unwrap_or_default()).chain(field.filter(|field| !field.starts_with('[')))
    }

    /// Those of the [`items`](Self::items) that are objects.
    pub fn objects(&self, key: &str) -> impl Iterator<Item = Self> + use<'_> {
        self.items(key).filter(|item| item.starts_with('{')).filter_map(|item| serde_json::from_str(item).ok())
    }

    /// Makes the field `key` a list of its [`items`](Self::items) that are kept, and of the JSON `added`.
    pub fn edit_items(&mut self, key: &str, mut keeps: impl FnMut(&str) -> bool, added: Option<&str>) {
        let mut list = String::from("[");
        for item in self.items(key).filter(|item| keeps(item)).chain(added) {
            list.extend([if list.len() > 1 { "," } else { "" }, item]);
        }
        list.push(']');
        self.0.extend(RawValue::from_string(list).map(|list| (key.into(), Arc::new(list))));
    }

    /// The field `key`, if it is there, is a `T` and is within [`MAX_FIELD_BYTES`].
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(Some(self.raw(key)?.get()).filter(|json| json.len() <= MAX_FIELD_BYTES)?).ok()
    }

    /// The field `key`, if it is a string, however long.
    pub fn text(&self, key: &str) -> Option<String> {
        json::text(self.raw(key)?.get())
    }

    /// The field `key`, if it is an object, however long its values are.
    pub fn object(&self, key: &str) -> Option<Self> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    /// The field `key` as it arrived, unless it is absent or `null`.
    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(|value| &***value).filter(|value| value.get() != "null")
    }

    /// Sets the field `key`, which keeps its place if it was there.
    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        self.0.insert(key.into(), Arc::new(to_raw_value(value).expect("values of the protocol serialize")));
    }

    /// [`set`](Self::set), for building an object in one expression.
    pub fn with(mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(key).map(Arc::unwrap_or_clone)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        self.iter().map(|(key, value)| BYTES_PER_FIELD + key.len() + value.get().len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(key, value)| (key.as_str(), &***value))
    }

    /// Its `_meta`, or an empty object.
    pub fn meta(&self) -> Self {
        self.object(META).unwrap_or_default()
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
