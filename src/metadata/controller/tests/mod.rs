//! Requests go to a one-node cluster, and the replies and the image that follows are checked.

mod configs;
mod topics;
