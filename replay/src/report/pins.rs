//! Charges the unused bytes of each mostly empty page to the blocks that keep it in use.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::pieces::Piece;
use super::shorten;
use super::survey::size_class;
use crate::sites::{Frame, Names, SITE_DEPTH, Site, Stacks};
use crate::steps::pages::{pinned, split};
use crate::system::units::{Bytes, Count};

/// Where a block came from. The size class stands in if the stack turns out to be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Origin {
    stack: u32,
    size_class: u32,
}

/// Some survivors, and the bytes that they pin. The names are JSON keys.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) pinned_bytes: u64,
    pub(crate) blocks: u64,
    pub(crate) live_bytes: u64,
}

impl Share {
    fn add(&mut self, other: Share) {
        self.pinned_bytes += other.pinned_bytes;
        self.blocks += other.blocks;
        self.live_bytes += other.live_bytes;
    }
}

/// Any one survivor would keep its page, so the survivors of a page share it equally.
pub(super) fn attribute<'a>(heap: impl Iterator<Item = &'a Piece> + Clone) -> Vec<(Origin, Share)> {
    // For each page: its bytes taken and its survivors; later, what is still to be shared out.
    let mut pages = HashMap::<u64, (u64, u64)>::new();
    for (page, taken) in heap.clone().flat_map(|piece| split(&piece.bytes()).0) {
        let (bytes, survivors) = pages.entry(page).or_default();
        *bytes += taken;
        *survivors += 1;
    }
    pages.retain(|_, (bytes, _)| {
        *bytes = pinned(*bytes);
        *bytes > 0
    });
    let mut shares = BTreeMap::<Origin, Share>::new();
    for piece in heap {
        let mut pinned_bytes = 0;
        for (page, _) in split(&piece.bytes()).0 {
            if let Some((bytes, survivors)) = pages.get_mut(&page) {
                let part = *bytes / *survivors;
                (*bytes, *survivors) = (*bytes - part, *survivors - 1);
                pinned_bytes += part;
            }
        }
        if pinned_bytes > 0 {
            let origin = Origin {
                stack: piece.stack,
                size_class: size_class(piece.size),
            };
            let share = Share {
                pinned_bytes,
                blocks: 1,
                live_bytes: piece.size,
            };
            shares.entry(origin).or_default().add(share);
        }
    }
    shares.into_iter().collect()
}

/// A call site or, for blocks without a stack, a size class.
pub(crate) struct Pinner<'a> {
    pub(crate) name: String,
    pub(crate) site: Option<Site<'a>>,
    pub(crate) share: Share,
}

impl Pinner<'_> {
    /// What to show for it: the frames of its site, or else its name.
    pub(crate) fn lines(&self) -> Vec<String> {
        if self.site.is_none() {
            return vec![self.name.clone()];
        }
        let lines = self.frames().iter().map(|frame| shorten(frame.to_string()));
        lines.collect()
    }

    /// Its name in a sentence. Where a program wraps malloc, all its sites start alike, so one
    /// whose name another of `all` has too is told by its outermost named caller.
    pub(crate) fn title(&self, all: &[Pinner]) -> String {
        let is_shared = all.iter().filter(|it| it.name == self.name).count() > 1;
        let callers = self.frames().get(1..).unwrap_or_default();
        let caller = callers
            .iter()
            .rev()
            .find_map(|it| it.function.clone().filter(|it| it != "main"));
        let name = shorten(self.name.clone());
        match caller.filter(|_| is_shared) {
            Some(caller) => format!("{name} under {}", shorten(caller)),
            None => name,
        }
    }

    /// What calls `main` tells no site from another, and is left out.
    fn frames(&self) -> &[&Frame] {
        let frames = self.site.as_ref().map_or(&[][..], Site::frames);
        let mut parts = frames.split_inclusive(|it| it.function.as_deref() == Some("main"));
        parts.next().unwrap_or_default()
    }
}

/// The first few of a ranking, without those that pin under a hundredth of what the first does.
pub(crate) fn notable<'a, 'b>(pinners: &'a [Pinner<'b>], most: usize) -> &'a [Pinner<'b>] {
    let least = pinners
        .first()
        .map_or(0, |first| first.share.pinned_bytes / 100);
    &pinners[..pinners
        .partition_point(|it| it.share.pinned_bytes >= least)
        .min(most)]
}

/// Joins the stacks of each site. Those that pin most come first.
pub(super) fn rank<'a>(
    shares: &[(Origin, Share)],
    stacks: Option<(&Stacks, &'a Names)>,
) -> Vec<Pinner<'a>> {
    let mut sums = BTreeMap::<Result<Site, u32>, Share>::new();
    for &(origin, share) in shares {
        let site =
            stacks.map(|(stacks, names)| names.site(stacks.places(origin.stack), SITE_DEPTH));
        let site = site.filter(|site| !site.frames().is_empty());
        sums.entry(site.ok_or(origin.size_class))
            .or_default()
            .add(share);
    }
    let named = |(key, share): (Result<Site<'a>, u32>, Share)| match key {
        Ok(site) => Pinner {
            name: site.name(),
            site: Some(site),
            share,
        },
        Err(class) => Pinner {
            name: format!("blocks of {}", size_range(class)),
            site: None,
            share,
        },
    };
    let mut pinners: Vec<Pinner> = sums.into_iter().map(named).collect();
    pinners.sort_by_key(|pinner| u64::MAX - pinner.share.pinned_bytes);
    pinners
}

/// `33 to 64 B`, or `4.00 KiB to 8.00 KiB`.
fn size_range(class: u32) -> String {
    let most = 1 << class;
    match most {
        ..=8 => format!("up to {most} B"),
        9..=4096 => format!("{} to {} B", Count(most / 2 + 1), Count(most)),
        _ => format!("{} to {}", Bytes(most / 2), Bytes(most)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sites::Place;

    #[test]
    fn a_wrapper_of_malloc_is_told_by_its_caller() {
        let frame = |function: Option<&str>| Frame {
            function: function.map(str::to_owned),
            file: None,
            line: None,
            inlined: false,
            place: Place {
                module: None,
                offset: 1,
            },
        };
        let frames = [Some("xmalloc"), Some("grow"), Some("parse"), None].map(frame);
        let all = [&frames[..], &frames[..2], &frames[1..]].map(|frames| {
            let site = Site::from_iter(frames);
            Pinner {
                name: site.name(),
                site: Some(site),
                share: Share::default(),
            }
        });
        let titles = all.each_ref().map(|it| it.title(&all));
        assert_eq!(
            titles,
            ["xmalloc under parse", "xmalloc under grow", "grow"]
        );
    }
}
