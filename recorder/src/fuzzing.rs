//! The ways in for the targets in `fuzz/`.

use std::sync::atomic::Ordering::Relaxed;

use heapreplay_format::Record;

use crate::collector::rig;

const THREADS: usize = 4;

/// Has a collector read the rings that `script` describes, and returns what it logs.
///
/// The first byte says whether memory is measured. Each step then starts with a byte that picks
/// a thread and what it does. A record goes on with its kind, its ticket, and its count of fields.
pub fn collect(mut script: &[u8]) -> Vec<Record> {
    let measures = byte(&mut script) == 1;
    rig::collect(measures, |rig| {
        let mut rings = [None; THREADS];
        while let Some(&step) = script.split_off_first() {
            let (thread, script) = (&mut rings[usize::from(step) % THREADS], &mut script);
            let ring = *thread.get_or_insert_with(|| rig.start_thread(u32::from(byte(script) % 4)));
            let (slot, view) = (&rig.segment.slots[ring], rig.segment.ring(ring));
            match step >> 2 {
                0 => rig.settle(),
                1 => {
                    rig.set_running(ring, false);
                    *thread = None;
                }
                2 => slot.at_end.store(1, Relaxed),
                3 => rig.segment.note_loss(byte(script).into()),
                4 => slot.cursors.ticket.store(number(script), Relaxed),
                // The rig adds to this, so it stays clear of the largest number.
                5 => slot.cursors.written.store(number(script) >> 1, Relaxed),
                6 => view.word(number(script)).store(number(script), Relaxed),
                _ => {
                    let (kind, ticket) = (byte(script) % 64, byte(script).into());
                    let fields: Vec<_> = (0..byte(script) % 16).map(|_| number(script)).collect();
                    rig.write(ring, ticket, kind, &fields);
                }
            }
        }
    })
}

fn byte(script: &mut &[u8]) -> u8 {
    script.split_off_first().copied().unwrap_or(0)
}

/// A small number takes one byte, a power of two another, and any other number nine.
fn number(script: &mut &[u8]) -> u64 {
    match byte(script) {
        small @ ..=190 => small.into(),
        power @ ..=254 => 1 << (power - 191),
        _ => u64::from_le_bytes([(); 8].map(|()| byte(script))),
    }
}

/// Looks instructions up in `tables`, which is an `.eh_frame_hdr` followed by its `.eh_frame`.
pub fn unwind(tables: &[u8]) {
    crate::unwind::look_up_rules(tables);
}
