//! `replay profile`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use heapreplay_format::Trace;
use itertools::chain;
use serde::Serialize;

use super::input::warn_if_incomplete;
use super::sites::{SiteArgs, SiteOrder, TopSites, matched_cell, site_cell};
use super::{Status, terminal};
use crate::Error;
use crate::diff::Changed;
use crate::report::phrases::{change, paragraphs};
use crate::report::table::{Table, figure, site};
use crate::sites::profile::{Buckets, Profile, ProfileBuilder, SiteCounts, Store, is_profile};
use crate::sites::{Matcher, Names, Site, no_stacks};
use crate::steps::Source;
use crate::system::output::{self, Content};
use crate::units::{Bytes, Count, counted};

/// Sum traces into a profile of call sites, or show one, or the difference of two
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay profile monday.evlog tuesday.evlog -o app.profile
  replay profile app.profile
  replay profile app.profile --since last-week.profile")]
pub(super) struct Args {
    /// Traces that have stacks, and other profiles; all are added up
    #[arg(required = true, value_name = "TRACE")]
    inputs: Vec<PathBuf>,
    /// The profile to add them to, or to make [default: show the sum]
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["since", "top", "depth"])]
    output: Option<PathBuf>,
    /// Show what has changed since this profile or trace
    #[arg(long, value_name = "FILE")]
    since: Option<PathBuf>,
    #[command(flatten)]
    sites: SiteArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The names here and below are JSON keys.
#[derive(Serialize)]
struct Listing<'a, Total, Figures> {
    #[serde(flatten)]
    total: Total,
    sites: TopSites<'a, Figures>,
}

#[derive(Serialize)]
struct ProfileTotal {
    calls: u64,
    bytes: u64,
}

#[derive(Clone, Serialize)]
struct ProfiledSite {
    #[serde(flatten)]
    counts: SiteCounts,
    leaked_blocks: u64,
}

impl ProfileTotal {
    fn of(profile: &Profile) -> ProfileTotal {
        let SiteCounts { calls, bytes, .. } = profile.total();
        ProfileTotal { calls, bytes }
    }
}

impl fmt::Display for ProfileTotal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {}",
            Bytes(self.bytes),
            counted(self.calls, "call")
        )
    }
}

impl From<SiteCounts> for ProfiledSite {
    fn from(counts: SiteCounts) -> ProfiledSite {
        ProfiledSite {
            leaked_blocks: counts.leaked_blocks(),
            counts,
        }
    }
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let open = |path| open_output(path, &args.inputs);
    let store = args.output.as_deref().map(open).transpose()?;
    let mut sum = Profile::default();
    for input in &args.inputs {
        sum.merge(&load(input)?);
    }
    match (store.zip(args.output.as_ref()), &args.since) {
        (Some((store, path)), _) => {
            store.add(&sum)?;
            let added = |total: &_| format!("Added {total} to {}.", output::printable(path));
            terminal::show(args.json, &ProfileTotal::of(&sum), added)
        }
        (None, Some(earlier)) => show_difference(&load(earlier)?, &sum, args),
        (None, None) => show(&sum, args),
    }?;
    Ok(Status::Done)
}

pub(super) fn open_output(path: &Path, inputs: &[impl AsRef<Path>]) -> Result<Store, Error> {
    output::check(path, Content::Report, inputs)?;
    Store::new(path)
}

fn load(path: &Path) -> Result<Profile, Error> {
    if is_profile(path) {
        return Profile::read(path);
    }
    let trace = Trace::open(path)?;
    let (mut reader, mut builder) = (trace.reader()?, ProfileBuilder::default());
    while let records @ [_, ..] = reader.next_batch()? {
        for record in records {
            warn_if_incomplete(&trace, record);
            builder.apply(record);
        }
    }
    if !builder.has_stacks() {
        let source = Source::new(trace, None)?;
        return Err(no_stacks(&source, &source.translate(&mut ())?.0));
    }
    Ok(builder.take().into())
}

fn names_of(profile: &Profile) -> Names {
    Names::look_up(
        &profile.names,
        profile.sites().iter().flat_map(|(places, _)| places),
    )
}

fn sites_of<'a>(profile: &Profile, names: &'a Names, depth: usize) -> Vec<(Site<'a>, SiteCounts)> {
    let mut sites = BTreeMap::<Site, SiteCounts>::new();
    for (places, figures) in profile.sites() {
        (sites.entry(names.site(&places, depth)).or_default()).add(figures);
    }
    sites.into_iter().collect()
}

fn show(profile: &Profile, args: &Args) -> Result<(), Error> {
    const ORDERS: [SiteOrder<ProfiledSite>; 2] = [
        ("by_bytes", "bytes", |it| it.counts.bytes),
        ("by_calls", "calls", |it| it.counts.calls),
    ];
    let (names, total) = (names_of(profile), ProfileTotal::of(profile));
    let all = sites_of(profile, &names, args.sites.depth).into_iter();
    let all = Vec::from_iter(all.map(|(site, it)| (site, it.into())));
    let sites = args.sites.top(&all, &ORDERS);
    let opening = format!("{total} from {}.", counted(all.len() as u64, "site"));
    let tables = ORDERS.map(|(key, title, _)| {
        let rows = sites[key].iter().map(|named| {
            let it = &named.figures.counts;
            let size = median(&it.sizes, it.calls).map(|bound| format!("≤ {}", Bytes(bound)));
            let life = median(&it.lifetimes, it.calls).map(|bound| format!("< {}", Count(bound)));
            [
                site("site", site_cell(named)),
                figure("bytes", Bytes(it.bytes)),
                figure("calls", Count(it.calls)),
                figure("median size", size.unwrap_or_default()),
                figure("median lifetime", life.unwrap_or("never freed".into())),
                figure("leaked blocks", Count(it.leaked_blocks())),
            ]
        });
        Table::titled(format!("Top sites by {title}"), rows).text()
    });
    let legend = "A lifetime is how many more blocks were allocated before the block was freed.";
    let text = paragraphs(chain!([opening], tables, [legend.to_owned()]));
    terminal::show(args.json, &Listing { total, sites }, |_| text)
}

fn show_difference(before: &Profile, after: &Profile, args: &Args) -> Result<(), Error> {
    const ORDERS: [SiteOrder<Changed<ProfiledSite>>; 2] = [
        ("by_bytes", "bytes", |it| it.distance(|it| it.counts.bytes)),
        ("by_calls", "calls", |it| it.distance(|it| it.counts.calls)),
    ];
    let names = [before, after].map(names_of);
    let sides = [(before, &names[0]), (after, &names[1])];
    let sides = sides.map(|(profile, names)| sites_of(profile, names, args.sites.depth));
    let changed = Matcher::new(names.each_ref()).changed_sites(sides, SiteCounts::add);
    let all = Vec::from_iter(changed.iter().map(|(frames, counts)| {
        let figures = counts.clone().map(ProfiledSite::from);
        (Site::from_iter(frames), Changed::from(figures))
    }));
    let sites = args.sites.top(&all, &ORDERS);
    let total = Changed::from([before, after].map(ProfileTotal::of));
    let count = counted(all.len() as u64, "site");
    let opening = format!("From {} to {}; {count} changed.", total.before, total.after);
    let tables = ORDERS.map(|(key, title, _)| {
        let rows = sites[key].iter().map(|it| {
            let (old, new) = (&it.figures.before.counts, &it.figures.after.counts);
            let leaked = change(old.leaked_blocks(), new.leaked_blocks(), Count);
            [
                site("site", matched_cell(it)),
                figure("bytes", change(old.bytes, new.bytes, Bytes)),
                figure("calls", change(old.calls, new.calls, Count)),
                figure("leaked blocks", leaked),
            ]
        });
        Table::titled(format!("Largest changes in {title}"), rows).text()
    });
    let text = paragraphs(chain!([opening], tables));
    terminal::show(args.json, &Listing { total, sites }, |_| text)
}

/// The bound of the bucket that holds the median of `total` items. Items that are in no bucket
/// count as the largest.
fn median(histogram: &Buckets, total: u64) -> Option<u64> {
    let mut so_far = 0;
    histogram.iter().find_map(|(&bound, &count)| {
        so_far += u128::from(count);
        (2 * so_far >= u128::from(total)).then_some(bound)
    })
}
