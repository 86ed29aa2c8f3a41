//! Sizes in bytes: reading, writing and rounding them.

use crate::error::quoted;
use crate::{Error, ParseError};

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// Reads a size such as `4096`, `16K`, `16 KiB` or `1.5g`. `K`, `KB` and `KiB` all mean 1024.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    let upper = text.trim().to_ascii_uppercase();
    let number = upper.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match &upper[number.len()..] {
        "" | "B" => Some(0),
        unit => UNITS.iter().find_map(|&(letter, shift)| {
            matches!(unit.strip_prefix(letter), Some("" | "B" | "IB")).then_some(shift)
        }),
    };
    let bytes = shift.and_then(|shift| scale(number.trim_end(), shift));
    bytes.ok_or_else(|| {
        ParseError(format!(
            "{} is not a size: write bytes, or a number with K, M, G or T, as in 16K",
            quoted(text)
        ))
    })
}

/// A decimal number times `2^shift`, rounded down. A count of plain bytes must be whole.
fn scale(number: &str, shift: u32) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (shift == 0 && !fraction.is_empty()) || fraction.starts_with('+') {
        return None;
    }
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(1 << shift)? / divisor).try_into().ok()
}

/// Writes a size exactly, in the largest unit that divides it.
pub(crate) fn format_size(size: usize) -> String {
    let size = size as u64;
    let divides = |&&(_, shift): &&(&str, u32)| size != 0 && size.trailing_zeros() >= shift;
    match UNITS.iter().find(divides) {
        Some((letter, shift)) => format!("{}{letter}", size >> shift),
        None => size.to_string(),
    }
}

/// Rounds up to a multiple of `align`, a power of two. The caller knows that this cannot overflow.
#[inline]
pub(crate) fn round_up(size: usize, align: usize) -> usize {
    (size + (align - 1)) & !(align - 1)
}

/// The bytes that a block takes. An empty block takes `align` bytes, so that it has an address of
/// its own.
///
/// A layout's size is at most `isize::MAX`, so this cannot overflow for one.
#[inline]
pub(crate) fn block_size(size: usize, align: usize) -> usize {
    round_up(size.max(1), align)
}

/// As [`round_up`], but it fails if the result would overflow.
pub(crate) fn try_round_up(size: usize, align: usize) -> Result<usize, Error> {
    size.checked_next_multiple_of(align)
        .filter(|&size| size <= isize::MAX as usize)
        .ok_or(Error::OutOfMemory)
}
