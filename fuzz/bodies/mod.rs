//! What each fuzz target does with an input. The broker's tests run these too, on a few inputs.
//!
//! To fuzz on the stable toolchain: `cargo fuzz run -s none TARGET -- -max_total_time=600`.

mod batch;
mod directory;
mod object;
mod recovery;
mod request;
mod reseal;
mod text;

pub use batch::batch;
pub use object::object;
pub use recovery::{journal, segment};
pub use request::request;
pub use text::text;
