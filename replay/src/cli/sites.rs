//! The lists of top call sites.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use crate::report::NamedSite;
use crate::sites::{Frame, NO_STACK, SITE_DEPTH, Site};
use crate::units::shortened;

/// C++ names can fill a screen; the JSON has them whole.
const WIDEST_NAME: usize = 70;

#[derive(clap::Args)]
pub(super) struct SiteArgs {
    /// How many call sites to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub(super) top: usize,
    /// How many frames tell one call site from another
    #[arg(long, value_name = "N", default_value_t = SITE_DEPTH)]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub(super) depth: usize,
}

/// One way to rank sites: its key in JSON, its title, and the figure that it goes by.
pub(super) type SiteOrder<T> = (&'static str, &'static str, fn(&T) -> u64);

/// The top sites under the key of each order.
pub(super) type TopSites<'a, T> = BTreeMap<&'static str, Vec<NamedSite<'a, T>>>;

impl SiteArgs {
    /// The sites in which each figure is highest. Those in which it is zero are left out.
    pub(super) fn top<'a, T: Clone>(
        &self,
        sites: &[(Site<'a>, T)],
        orders: &[SiteOrder<T>],
    ) -> TopSites<'a, T> {
        let lists = orders.iter().map(|&(key, _, figure)| {
            let some = sites.iter().filter(|it| figure(&it.1) > 0);
            let top = some
                .sorted_by_key(|it| Reverse(figure(&it.1)))
                .take(self.top);
            let named = top.cloned().map(|(site, it)| NamedSite::new(site, it));
            (key, named.collect())
        });
        lists.collect()
    }
}

/// A site as the cell of a table: one frame a line, the callers indented.
pub(super) fn site_cell<T>(site: &NamedSite<T>) -> String {
    cell(site, |frame| {
        let mut frame = frame.clone();
        frame.function = frame.function.map(|name| shortened(name, WIDEST_NAME));
        frame.to_string()
    })
}

/// As [`site_cell`], for a site that stands for the same functions in two builds.
pub(super) fn matched_cell<T>(site: &NamedSite<T>) -> String {
    cell(site, |frame| frame.located(WIDEST_NAME))
}

fn cell<T>(site: &NamedSite<T>, line: fn(&Frame) -> String) -> String {
    let frames = site.site.iter().flat_map(Site::frames).map(|it| line(it));
    frames.pad_using(1, |_| NO_STACK.to_owned()).join("\n  ")
}
