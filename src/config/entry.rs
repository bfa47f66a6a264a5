//! One setting as a file or the environment gives it.

use super::kind::Input;

/// A key and its value, unchecked.
pub struct Entry {
    pub key: String,
    pub(super) input: Input,
    /// `FILE:LINE`, or the name of a variable.
    pub origin: String,
}

impl Entry {
    pub(super) fn new(
        key: impl Into<String>,
        value: impl Into<String>,
        origin: impl Into<String>,
    ) -> Self {
        Self { key: key.into(), input: Input::Text(value.into()), origin: origin.into() }
    }

    /// Without the spaces at its ends, as Kafka takes it.
    pub fn value(&self) -> String {
        self.input.to_string().trim().to_owned()
    }
}
