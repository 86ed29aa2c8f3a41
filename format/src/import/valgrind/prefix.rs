//! What valgrind prints at the start of each of its lines.

use crate::digits::number;
use crate::import::scan::Scan;

/// `--PID--` or `==PID==`, perhaps with `DD:HH:MM:SS.mmm` before the pid.
pub(super) struct Prefix {
    pub(super) pid: u64,
    pub(super) millis: u64,
    /// True for `==PID==`, which begins valgrind's messages and never a call.
    pub(super) is_commentary: bool,
}

impl Prefix {
    /// The first one in `text`, and what follows it.
    pub(super) fn find(text: &[u8]) -> Option<(Prefix, Scan<'_>)> {
        memchr::memchr2_iter(b'-', b'=', text).find_map(|start| Prefix::parse(&text[start..]))
    }

    fn parse(text: &[u8]) -> Option<(Prefix, Scan<'_>)> {
        let fence = ["--", "=="]
            .into_iter()
            .find(|fence| text.starts_with(fence.as_bytes()))?;
        let mut scan = Scan(&text[2..]);
        let (mut pid, mut millis) = (number(scan.run(|byte| byte.is_ascii_digit()), 10)?, 0);
        if scan.0.starts_with(b":") {
            millis = pid;
            for (separator, parts) in [(":", 24), (":", 60), (":", 60), (".", 1000)] {
                scan.take(separator)?;
                millis = millis.checked_mul(parts)?.checked_add(scan.decimal()?)?;
            }
            pid = scan.decimal()?;
        }
        let rest = Scan(scan.0.strip_prefix(fence.as_bytes())?);
        Some((
            Prefix {
                pid,
                millis,
                is_commentary: fence == "==",
            },
            rest,
        ))
    }
}
