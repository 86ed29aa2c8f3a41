//! What generated work must know of an allocator.

use std::collections::BTreeSet;

use crate::Error;
use crate::steps::{Function, Tape};
use crate::system::machine;
use crate::verify::survey::{GROWING_HEAP_BYTES, MOST_ALIGNMENT, MOST_SIZE, Question, Reply};
use crate::verify::{self, Subject, Trial};
use crate::worker::Worker;

/// A fixed heap up to this size must merge what is freed. A larger one may be a reservation that is
/// never meant to fill, so it is held to that only if it merges a single block.
const SMALL_HEAP: u64 = 32 << 20;

pub(in crate::scenario) struct Traits {
    pub(in crate::scenario) is_malloc: bool,
    pub(in crate::scenario) is_pools: bool,
    /// Whether a call may name no alignment, and take the allocator's own.
    pub(in crate::scenario) has_own_alignment: bool,
    /// Whether it has operations of pools: points and truncation, or a heap for each pool.
    pub(in crate::scenario) has_pool_operations: bool,
    pub(in crate::scenario) is_thread_safe: bool,
    pub(in crate::scenario) takes_back: bool,
    /// Whether memory that grows would be a leak. A sanitizer's own memory grows too.
    pub(in crate::scenario) shows_leaks: bool,
    /// The entry points that a malloc library defines.
    pub(in crate::scenario) functions: Vec<Function>,
    /// The largest block and alignment that it grants, and the most that it holds at once.
    pub(in crate::scenario) largest: u64,
    pub(in crate::scenario) alignment: u64,
    pub(in crate::scenario) room: u64,
    /// Whether it must grant its largest block again once all is freed.
    pub(in crate::scenario) must_merge: bool,
    /// The sizes after which its usable sizes step up, and the round ones where most allocators' do.
    pub(in crate::scenario) boundaries: Vec<u64>,
    /// False if the allocator failed while it was being surveyed. Some of these fields are then
    /// guesses.
    pub(in crate::scenario) is_known: bool,
    /// Whether `largest` is one that it showed, and no guess.
    has_shown_largest: bool,
}

impl Traits {
    pub(in crate::scenario) fn of(subject: &Subject<'_>) -> Result<Traits, Error> {
        let (question, mut is_known) = (Tape::of_text("largest size=0\n".into())?, true);
        // A fault during the survey is not reported. A generated trace must find it again, as only
        // a trace can be written as a test.
        let mut ask = |survey: Question| {
            if !is_known {
                return Ok::<_, Error>(Reply::default());
            }
            let outcome = subject.run(&question, &survey, subject.limits)?;
            is_known = outcome.finding.is_none();
            Ok(outcome.seen)
        };
        let basics = ask(Question::Functions)?;
        let largest = ask(Question::Largest)?.numbers.pop();
        let room = match largest {
            Some(size @ 1..GROWING_HEAP_BYTES) => {
                ask(Question::Room(size.div_ceil(2)))?.numbers.pop()
            }
            _ => None,
        };
        let can_align = !subject.is_malloc() || basics.functions.contains(&Function::PosixMemalign);
        let alignment = match can_align {
            true => ask(Question::Alignment)?.numbers.pop(),
            false => Some(1),
        };
        let mut boundaries = BTreeSet::from_iter(ask(Question::Boundaries)?.numbers);
        let quarters = (1..MOST_SIZE.ilog2() - 1).flat_map(|shift| (4..8).map(move |n| n << shift));
        boundaries.extend(quarters.filter(|&size| size <= MOST_SIZE));
        let shown_largest = largest.filter(|&size| size > 0);
        let largest = shown_largest.unwrap_or(MOST_SIZE);
        boundaries.retain(|&size| size <= largest);
        let adapter = subject.worker().and_then(|it| it.allocator.adapter());
        let mut traits = Traits {
            is_malloc: subject.is_malloc(),
            is_pools: subject.is_pools(),
            has_own_alignment: subject.is_malloc() || adapter.is_some(),
            has_pool_operations: subject.is_pools()
                || basics.truncates
                || adapter.is_some_and(|it| !it.has_buffer()),
            is_thread_safe: subject.is_thread_safe(),
            takes_back: basics.takes_back,
            shows_leaks: basics.takes_back && !subject.worker().is_some_and(Worker::is_sanitized),
            functions: basics.functions,
            largest,
            alignment: alignment.unwrap_or(MOST_ALIGNMENT),
            room: largest.max(room.unwrap_or(0)),
            must_merge: false,
            boundaries: boundaries.into_iter().collect(),
            is_known,
            has_shown_largest: shown_largest.is_some(),
        };
        // `operator new` refuses by throwing, which would look like a crash.
        if traits.is_fixed() {
            traits.functions.retain(|it| it.deleter().is_none());
        }
        // Under a limit on address space, any allocator looks like a fixed heap.
        let is_own_limit = traits.largest <= SMALL_HEAP || !machine::has_address_space_limit();
        let is_one_heap = is_known && traits.is_fixed() && traits.room <= 2 * largest;
        if is_one_heap && is_own_limit && traits.takes_back {
            traits.must_merge = traits.grants_largest(subject)?;
        }
        Ok(traits)
    }

    /// Whether it grants the largest block when it is unused or, if it is large, hardly used.
    fn grants_largest(&self, subject: &Subject<'_>) -> Result<bool, Error> {
        let first = match self.largest > SMALL_HEAP {
            true => "alloc address=0x1000 size=64\nfree address=0x1000\n",
            false => "",
        };
        let tape = Tape::of_text(format!("{first}largest size={}\n", self.largest))?;
        let outcome = verify::once(subject, &tape, Trial::in_turn())?;
        Ok(outcome.finding.is_none())
    }

    /// Whether it runs out sooner than the machine does.
    pub(in crate::scenario) fn is_fixed(&self) -> bool {
        self.has_shown_largest && self.room < GROWING_HEAP_BYTES / 2
    }

    /// Whether it is fixed, or may be one that failed in the survey because it was full.
    pub(in crate::scenario) fn may_be_fixed(&self) -> bool {
        self.is_fixed() || !self.is_known
    }

    /// Whether the work may use this function. Any heap can do what the four basic ones do.
    pub(super) fn has(&self, function: Function) -> bool {
        use Function::{Calloc, Malloc, PosixMemalign, Realloc};
        match self.is_malloc {
            true => self.functions.contains(&function),
            false => matches!(function, Malloc | Calloc | Realloc | PosixMemalign),
        }
    }
}
