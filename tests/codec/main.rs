//! The wire codec: against another implementation, against bad input, and at its edges.

mod bounds;
mod frames;
mod old_versions;
mod oracle;
mod support;
mod values;
