//! Packets that we found ourselves, for symphonia's decoders.

use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

/// A packet with no time, and nothing to trim.
pub(super) fn bare(bytes: &[u8]) -> PacketRef<'_> {
    PacketRef::new(0, Timestamp::ZERO, Duration::ZERO, bytes)
}
