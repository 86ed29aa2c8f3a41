//! Call sites as a report names them, and the sites that have most live at the peak.

use std::cmp::Reverse;

use super::{Analysis, shorten};
use crate::sites::{Frame, SITE_DEPTH, Site, Totals};

/// A call site, or the size class that stands in for blocks without a stack, with some figures.
#[derive(serde::Serialize)]
pub(crate) struct NamedSite<'a, T> {
    pub(crate) name: String,
    #[serde(rename = "frames")]
    pub(crate) site: Option<Site<'a>>,
    #[serde(flatten)]
    pub(crate) figures: T,
}

impl<'a, T> NamedSite<'a, T> {
    pub(crate) fn new(site: Site<'a>, figures: T) -> NamedSite<'a, T> {
        NamedSite {
            name: site.name(),
            site: Some(site),
            figures,
        }
    }

    /// What a table shows for it: its frames, or else its name.
    pub(crate) fn lines(&self) -> Vec<String> {
        match self.frames() {
            [] => vec![self.name.clone()],
            frames => frames.iter().map(|it| shorten(it.to_string())).collect(),
        }
    }

    /// What a sentence calls it, with its file and line. Where a program wraps malloc, its sites
    /// all start with the same frame. So if another of `all` does, a caller is named too.
    pub(crate) fn title(&self, all: &[NamedSite<T>]) -> String {
        let Some((first, callers)) = self.frames().split_first() else {
            return shorten(self.name.clone());
        };
        let title = located(first);
        let starts_alike =
            |other: &&NamedSite<T>| (other.frames().first()).is_some_and(|it| located(it) == title);
        let is_named = |it: &&&Frame| it.function.as_ref().is_some_and(|name| name != "main");
        match callers.iter().rev().find(is_named) {
            Some(caller) if all.iter().filter(starts_alike).nth(1).is_some() => {
                format!("{title} under {}", located(caller))
            }
            _ => title,
        }
    }

    fn frames(&self) -> &[&Frame] {
        self.site.as_ref().map_or(&[], Site::frames_to_main)
    }
}

fn located(frame: &Frame) -> String {
    frame.located(super::MAX_NAME)
}

impl Analysis {
    /// The sites that have blocks live when the live bytes peak, the largest first.
    pub(crate) fn peak_sites(&self) -> Vec<NamedSite<'_, Totals>> {
        let names = self.names.iter();
        let sites = names.flat_map(|names| self.survey.tally.by_site(names, SITE_DEPTH));
        let mut sites: Vec<_> = sites
            .filter(|(_, totals)| totals.peak_bytes > 0)
            .map(|(site, totals)| NamedSite::new(site, totals))
            .collect();
        sites.sort_by_key(|site| Reverse(site.figures.peak_bytes));
        sites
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
            file: Some("src/app.c".to_owned()),
            line: (function == Some("parse")).then_some(12),
            inlined: false,
            place: Place {
                module: None,
                offset: 1,
            },
        };
        let frames = [Some("xmalloc"), Some("grow"), Some("parse"), None].map(frame);
        let all = [&frames[..], &frames[..2], &frames[1..]]
            .map(|frames| NamedSite::new(Site::from_iter(frames), ()));
        let titles = all.each_ref().map(|it| it.title(&all));
        assert_eq!(
            titles,
            [
                "xmalloc under parse (app.c:12)",
                "xmalloc under grow",
                "grow"
            ]
        );
    }
}
