//! Variable-length numbers, and a cursor that reads them.

/// A block's contents contradict the format.
#[derive(Debug)]
pub(super) struct Malformed;

#[inline]
pub(super) fn put_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// The wrapping difference `to - from`, zigzag-encoded: a small difference of either sign gives a
/// small number.
#[inline]
pub(super) fn step(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

/// The inverse of [`step`].
#[inline]
pub(super) fn take_step(from: u64, step: u64) -> u64 {
    from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg())
}

/// The unread part of some bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline(always)]
    pub(super) fn number(&mut self) -> Result<u64, Malformed> {
        match *self.0 {
            [low @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(low.into())
            }
            [low, high @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
            }
            _ => {
                // Passing a copy of the cursor lets the compiler keep the original in registers.
                let (number, rest) = Cursor(self.0).long_number()?;
                *self = rest;
                Ok(number)
            }
        }
    }

    /// As [`number`](Self::number), but with no branch on the length up to four bytes. That is
    /// quicker where lengths vary at random.
    #[inline(always)]
    pub(super) fn wide_number(&mut self) -> Result<u64, Malformed> {
        let word = self
            .0
            .first_chunk()
            .map_or(u32::MAX, |&it| u32::from_le_bytes(it));
        let ends = !word & 0x8080_8080;
        if ends == 0 {
            let (number, rest) = Cursor(self.0).long_number()?;
            *self = rest;
            return Ok(number);
        }
        self.0 = &self.0[ends.trailing_zeros() as usize / 8 + 1..];
        let bytes = word & (ends ^ (ends - 1));
        let pairs = bytes & 0x007f_007f | (bytes & 0x7f00_7f00) >> 1;
        Ok((pairs & 0x3fff | pairs >> 16 << 14).into())
    }

    #[inline(never)]
    fn long_number(mut self) -> Result<(u64, Cursor<'a>), Malformed> {
        let mut number = 0;
        let mut shift = 0;
        while shift < 64 {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((number, self));
            }
            shift += 7;
        }
        Err(Malformed)
    }

    #[inline]
    pub(super) fn small_number(&mut self) -> Result<u32, Malformed> {
        self.number()?.try_into().map_err(|_| Malformed)
    }

    /// A length, and then that many bytes.
    pub(super) fn counted(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.small_number()? as usize;
        self.0.split_off(..length).ok_or(Malformed)
    }
}

pub(super) fn put_counted(bytes: &mut Vec<u8>, contents: &[u8]) {
    put_number(bytes, contents.len() as u64);
    bytes.extend_from_slice(contents);
}
