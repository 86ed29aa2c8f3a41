//! The whole service: what all its processes really held, and how much of that a replay covers.

use serde::Serialize;

use crate::steps::{Miss, Process, ProcessEnd, Source, Summary};

/// A launcher has a smaller heap than this, and makes fewer blocks.
const SMALL_BYTES: u64 = 4 << 20;
const FEW_BLOCKS: u64 = 50_000;
/// With no more than this share of the memory replayed, the rest may hold another heap.
const MOST_OF_IT: f64 = 0.8;

/// Real memory is sampled every 10 ms at most.
pub(crate) const LEAST_MICROS_FOR_MEAN: u64 = 100_000;

/// The names are JSON keys. Shared pages count once.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Service {
    pub(crate) peak_bytes: u64,
    pub(crate) mean_bytes: u64,
    /// The part of that, over time or at a short run's peak, which was in the heaps that are replayed.
    pub(crate) replayed_share: f64,
}

impl Service {
    /// None if the trace does not show real memory.
    pub(crate) fn new(source: &Source, summary: &Summary) -> Option<Service> {
        let heaps = &summary.recording;
        let (held, span) = match &source.held {
            Some((held, span)) => (held, *span),
            None => (&heaps.held, summary.lifetime),
        };
        let length = |[start, end]: [u64; 2]| end.saturating_sub(start) as f64;
        let (heap_peak, mean_bytes) = (heaps.peak_bytes()?, held.mean(span[0]..span[1]));
        let peak_bytes = held.peak().max(heap_peak);
        let share = match heaps
            .mean_bytes(summary.lifetime)
            .filter(|_| mean_bytes > 0 && length(span) >= LEAST_MICROS_FOR_MEAN as f64)
        {
            Some(mean) => {
                mean as f64 * length(summary.lifetime) / (mean_bytes as f64 * length(span)).max(1.0)
            }
            None => heap_peak as f64 / peak_bytes as f64,
        };
        Some(Service {
            peak_bytes,
            mean_bytes,
            replayed_share: share.min(1.0),
        })
    }

    /// Whether much of the memory was outside the replayed heaps.
    pub(crate) fn lacks_much(self) -> bool {
        let lacking = (1.0 - self.replayed_share) * self.mean_bytes as f64;
        self.replayed_share <= MOST_OF_IT && lacking >= SMALL_BYTES as f64
    }
}

/// What a trace has, to follow "has", if the recorder lost a program or a heap and no notable one was
/// recorded after that. A user who picks one of several processes means that one.
pub(crate) fn lost_program(summary: &Summary) -> Option<String> {
    let all = &summary.processes;
    let said = |miss, what| Some(format!("{what} {}", summary.notes_on(miss).next()?));
    let note = said(Miss::Program, "only the launcher of a program that")
        .or_else(|| said(Miss::Heap, "next to no heap, since"))?;
    let mut is_followed = vec![false; all.len()];
    for process in all.iter().filter(|it| !it.forked) {
        if let Some(parent) = process.parent.filter(|&it| all[it].pid == process.pid) {
            is_followed[parent] = true;
        }
    }
    let is_lost = |it: &(&Process, bool)| matches!(it.0.ending, Some(ProcessEnd::Exec)) && !it.1;
    let launches = all.iter().zip(is_followed).filter(is_lost);
    let launched = launches.map(|(it, _)| it.end_micros).max().unwrap_or(0);
    let is_service = |it: &Process| {
        let is_large = it.peak_bytes >= Some(SMALL_BYTES) && it.allocs > 0;
        (is_large || it.allocs >= FEW_BLOCKS) && it.end_micros > launched
    };
    (!summary.leaves_processes_out() && !all.iter().any(is_service)).then_some(note)
}
