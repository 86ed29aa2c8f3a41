//! Each thread's rings, one for every [`Recorder`](crate::Recorder) that it writes to.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::session::{Connection, Session};
use crate::wire::producer::{Emitter, Thread};

impl Thread {
    pub(super) const fn new() -> Thread {
        // SAFETY: all zeros is its first state.
        unsafe { std::mem::zeroed() }
    }
}

/// A thread's state for one recording. When dropped, it unlocks its rings' lifelines before the
/// shared memory can be unmapped.
struct Attachment {
    connection: Arc<Connection>,
    thread: Thread,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let producer = &self.connection.producer;
        // A forked child holds none of the rings that its parent took.
        let has_joined = producer.image.load(Ordering::Relaxed) != 0;
        let image = producer.last_image.load(Ordering::Relaxed);
        for writer in &self.thread.writers {
            if has_joined && writer.image.get() == image && writer.checkpoint.get() != 0 {
                producer.segment.slots[writer.index.get() as usize]
                    .owner
                    .let_go();
            }
        }
    }
}

thread_local! {
    static ATTACHMENTS: RefCell<Vec<Attachment>> = const { RefCell::new(Vec::new()) };
}

/// Makes `thread` the calling thread's state for this connection.
pub(super) fn attach(connection: &Arc<Connection>, thread: Thread) {
    let attachment = Attachment {
        connection: connection.clone(),
        thread,
    };
    // Once the thread's local storage is destroyed, the attachment cannot be kept. Each later call
    // then takes a ring and gives it back.
    _ = ATTACHMENTS.try_with(|attachments| {
        if let Ok(mut attachments) = attachments.try_borrow_mut() {
            attachments.retain(|other| !other.connection.producer.segment.is_closed());
            attachments.push(attachment);
        }
    });
}

impl Session {
    /// Calls `write` once with the calling thread's emitter, unless the recording is over.
    #[inline]
    pub(super) fn emit<T>(&self, write: impl Fn(Emitter<'_>) -> T) {
        let (connection, producer) = (&self.connection, &self.connection.producer);
        let written = ATTACHMENTS.try_with(|attachments| {
            let attachments = attachments.try_borrow().ok()?;
            let ours = (attachments.iter()).find(|it| Arc::ptr_eq(&it.connection, connection))?;
            write(producer.on(&ours.thread));
            Some(())
        });
        if written != Ok(Some(())) && !producer.segment.is_closed() {
            let thread = Thread::new();
            write(producer.on(&thread));
            attach(connection, thread);
        }
    }
}
