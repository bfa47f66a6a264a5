//! Changes that drop part or all of a log: a new start, a cut, a swap, a deletion.

mod editor;
mod remover;
mod truncator;

pub use editor::{LogEditor, Tails};
pub use remover::LogRemover;
pub use truncator::Truncator;
