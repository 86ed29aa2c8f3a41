//! Stands in on processors whose stacks we cannot walk: no call gets a stack.

pub(crate) struct Registers;

impl Registers {
    pub(crate) fn here() -> Registers {
        Registers
    }
}

pub(crate) struct Walker;

impl Walker {
    pub(crate) fn capture(
        &mut self,
        _: &Registers,
        _: bool,
        _: &mut dyn FnMut(&[u64]),
    ) -> Option<&[u64]> {
        None
    }
}

pub(crate) fn prepare() {}
