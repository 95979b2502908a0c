//! What each rank announces on entering a collective.

use bytemuck::{Pod, Zeroable};

pub(super) const CARGO: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// The collective and every argument that ranks must share, as text, so that a disagreement can be shown.
    operation: [u8; 79],
    failed: u8,
    /// The size of this rank's payload, or of its error if it failed.
    pub(super) len: u64,
    pub(super) message_limit: u64,
    /// A few numbers to reduce, which so need no second exchange.
    pub(super) cargo: [u8; CARGO],
}

impl Header {
    pub(super) fn new(operation: &str, failed: bool, len: usize, message_limit: usize, cargo: [u8; CARGO]) -> Self {
        let mut header = Self {
            failed: failed.into(),
            len: len as u64,
            message_limit: message_limit as u64,
            cargo,
            ..Self::zeroed()
        };
        // Text that does not fit is cut; only a caller's own label can be that long.
        let kept = operation.len().min(header.operation.len());
        header.operation[..kept].copy_from_slice(&operation.as_bytes()[..kept]);
        header
    }

    pub(super) fn failed(&self) -> bool {
        self.failed != 0
    }

    pub(super) fn same_operation(&self, other: &Self) -> bool {
        self.operation == other.operation
    }

    pub(super) fn operation(&self) -> String {
        String::from_utf8_lossy(&self.operation).trim_end_matches('\0').into()
    }
}
