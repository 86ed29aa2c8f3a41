//! Why an operation failed.

/// Why an operation on an arena or a pool failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source of memory has no room.
    #[error("out of memory")]
    OutOfMemory,
    /// The operation would pass the arena's commit limit.
    #[error("the arena's commit limit was reached")]
    CommitLimit,
    /// The pool cannot serve this size or alignment.
    #[error("the pool does not serve this size or alignment")]
    Unsupported,
    /// A setting is out of range, or does not suit this arena or class.
    #[error("a setting is out of range, or does not suit this arena or class")]
    InvalidSetting,
    /// The pool cannot be reset while an allocation point holds a buffer from it.
    #[error("an allocation point still holds a buffer")]
    BufferInUse,
}

/// Why a size or a pool class could not be read. Control characters in the input come escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// Untrusted text, made short and safe to print.
pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    let rest = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{rest}")
}

/// For use in a `check` function: returns an error with this description unless the condition
/// holds.
macro_rules! ensure {
    ($holds:expr, $($description:tt)+) => {
        if !$holds {
            return Err(format!($($description)+));
        }
    };
}
pub(crate) use ensure;
