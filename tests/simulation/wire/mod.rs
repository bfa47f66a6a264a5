//! Clients that speak Kafka's protocol to the real server, over simulated sockets.

mod connection;
mod slow_clients;
