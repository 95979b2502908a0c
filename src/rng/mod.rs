//! Random numbers that are a pure function of a key and a position.

mod philox;

pub(crate) use self::philox::Stream;
