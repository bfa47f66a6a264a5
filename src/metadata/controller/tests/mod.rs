//! Requests go to a cluster, and the replies and the image that follows are checked.

mod balance;
mod configs;
mod replicas;
mod topics;
