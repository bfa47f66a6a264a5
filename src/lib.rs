//! corelog is a Kafka-compatible log broker that syncs before every acknowledgement.

/// Declares modules that are private unless the `unstable-internals` feature opens them.
macro_rules! internal {
    ($($name:ident)*) => {$(
        #[cfg(feature = "unstable-internals")]
        #[doc(hidden)]
        pub mod $name;
        #[cfg(not(feature = "unstable-internals"))]
        mod $name;
    )*};
}

internal! {
    config

    group

    io

    metadata

    protocol

    record

    storage
}
