//! What each code means in each version of the telemetry.

use super::entry::Version;

pub(super) const DETAIL: &str = "detail";
pub(super) const COLLECTION: &str = "garbage collection";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    ClockSync,
    Intern,
    Label,
    CreateVm(&'static str),
    CreateClient,
    ArenaDestroy,
    ArenaExtend,
    CommitLimit,
    SpareLimit,
    SpareFraction,
    ArenaAlloc,
    ArenaFree,
    Mvff,
    Mv,
    Mfs,
    Mvt,
    Collected,
    PoolInit,
    PoolFinish,
    PoolAlloc,
    PoolFree,
    BufferInit,
    BufferInitRank,
    Reserve,
    Commit,
    Fill,
    Empty,
    BufferFinish,
    Unused(&'static str),
}

impl Kind {
    pub(super) fn of(version: Version, code: u16) -> Option<Kind> {
        use Version::{One, Two};
        Some(match (version, code) {
            (One, 0x75) | (Two, 0x1c) => Kind::ClockSync,
            (One, 0x1a) | (Two, 0x21) => Kind::Intern,
            (One, 0x1b) | (Two, 0x22 | 0x23) => Kind::Label,
            (One, 0x05) | (Two, 0x09) => Kind::CreateVm("vm"),
            (One, 0x06) => Kind::CreateVm("vm-unzoned"),
            (One, 0x11) | (Two, 0x08) => Kind::CreateClient,
            (One, 0x12) | (Two, 0x0a) => Kind::ArenaDestroy,
            (One, 0x2f) | (Two, 0x0b) => Kind::ArenaExtend,
            (One, 0x63) | (Two, 0x1b) => Kind::CommitLimit,
            (One, 0x64) => Kind::SpareLimit,
            (Two, 0x10) => Kind::SpareFraction,
            (One, 0x65) | (Two, 0x06) => Kind::ArenaAlloc,
            (One, 0x66) | (Two, 0x0c) => Kind::ArenaFree,
            (One, 0x67) | (Two, 0x07) => Kind::Unused("refused extent"),
            (One, 0x42) | (Two, 0x34) => Kind::Mvff,
            (One, 0x43) => Kind::Mv,
            (One, 0x44) | (Two, 0x33) => Kind::Mfs,
            (One, 0x4d) | (Two, 0x35) => Kind::Mvt,
            (One, 0x47..=0x4c) | (Two, 0x2e..=0x32 | 0x36) => Kind::Collected,
            (One, 0x15) | (Two, 0x2d) => Kind::PoolInit,
            (One, 0x16) | (Two, 0x2b) => Kind::PoolFinish,
            (One, 0x17) | (Two, 0x2a) => Kind::PoolAlloc,
            (One, 0x18) | (Two, 0x2c) => Kind::PoolFree,
            (One, 0x36 | 0x51) | (Two, 0x16 | 0x18) => Kind::BufferInit,
            (One, 0x52) | (Two, 0x17) => Kind::BufferInitRank,
            (One, 0x34) | (Two, 0x19) => Kind::Reserve,
            (One, 0x35) | (Two, 0x12) => Kind::Commit,
            (One, 0x39) | (Two, 0x14) => Kind::Fill,
            (One, 0x3a) | (Two, 0x13) => Kind::Empty,
            (One, 0x37) | (Two, 0x15) => Kind::BufferFinish,
            // Traces, scanning, barriers, generations, messages and polls.
            (One, 0x01..=0x04 | 0x07 | 0x0a..=0x0f | 0x1c..=0x22 | 0x24 | 0x26..=0x2a | 0x32)
            | (One, 0x3c | 0x3d | 0x3f..=0x41 | 0x6d..=0x73 | 0x76..=0x78 | 0x80..=0x82 | 0x84)
            | (One, 0x87 | 0x88)
            | (Two, 0x01..=0x05 | 0x0d..=0x0f | 0x1a | 0x1e..=0x20 | 0x25 | 0x26 | 0x29 | 0x37)
            | (Two, 0x3c..=0x3f | 0x41..=0x54) => Kind::Unused(COLLECTION),
            // The header, meters, lands, segments, zones and virtual memory.
            (One, 0x08 | 0x09 | 0x13 | 0x14 | 0x19 | 0x2b..=0x2e | 0x3b | 0x68..=0x6c | 0x74)
            | (One, 0x79 | 0x85)
            | (Two, 0x11 | 0x1d | 0x24 | 0x27 | 0x28 | 0x38..=0x3b | 0x40 | 0x55..=0x5c) => {
                Kind::Unused(DETAIL)
            }
            _ => return None,
        })
    }
}
