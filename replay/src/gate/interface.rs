//! The library's interface: an allocator of this program, tested from `cargo test`.

use std::alloc::GlobalAlloc;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use heapreplay_format::Trace;
use heapreplay_pools::Heap;

use crate::Error;
use crate::allocator::Backend;
use crate::gate::{Check, Checked, Standard, corpus, printable};
use crate::scenario::fuzz;
use crate::scenario::shrink;
use crate::steps::Source;
use crate::system::machine;
use crate::verify::history::{self, Explained};
use crate::verify::{self, Racing, Subject};
use crate::worker::Limits;

const FAILURES_FOLDER: &str = "target/fuzz-failures";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Replays traces on your allocator, verifies it, and holds it against baselines.
///
/// Every replay runs in a forked copy of the process. So each starts from the allocator as it is
/// now, and a crash, a panic or a hang is reported like any other fault.
///
/// ```
/// # let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/corpus");
/// heapreplay::Gate::global("system", &std::alloc::System).verify(corpus).assert_passed();
/// ```
pub struct Gate<'a> {
    subject: Subject<'a>,
    bless: bool,
    racing: Racing,
    seed: Option<u64>,
    timeout: Option<Duration>,
    shrink_into: Option<PathBuf>,
}

impl<'a> Gate<'a> {
    /// Tests the heaps that `make` returns. `name` is their entry in the baselines.
    ///
    /// All calls are made on one thread.
    pub fn new<H: Heap + 'a>(name: &str, make: impl Fn() -> H + Sync + 'a) -> Gate<'a> {
        Gate::on(name, Backend::heap(make))
    }

    /// Tests a [`GlobalAlloc`]. `name` is its entry in the baselines.
    ///
    /// Each logged thread makes its calls on a real thread. Use an instance that nothing else uses.
    pub fn global(name: &str, allocator: &'a (impl GlobalAlloc + Sync)) -> Gate<'a> {
        Gate::on(name, Backend::global(allocator))
    }

    fn on(name: &str, backend: Backend<'a>) -> Gate<'a> {
        let limits = Limits {
            timeout: DEFAULT_TIMEOUT,
            memory: machine::memory(),
            deadline: None,
        };
        Gate {
            subject: Subject::in_this_program(name, backend, limits),
            bless: false,
            racing: Racing::default(),
            seed: None,
            timeout: None,
            shrink_into: None,
        }
    }

    /// Whether [`Gate::check`] writes the baselines rather than holding the allocator to them.
    #[must_use]
    pub fn bless(self, bless: bool) -> Gate<'a> {
        Gate { bless, ..self }
    }

    /// Shrinks each trace that shows a fault, and writes the result to this folder as text.
    #[must_use]
    pub fn shrink_into(self, folder: impl Into<PathBuf>) -> Gate<'a> {
        Gate {
            shrink_into: Some(folder.into()),
            ..self
        }
    }

    /// How long one call may take before it counts as a hang. The default is 10 seconds, or 2 in
    /// [`Gate::fuzz`].
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Gate<'a> {
        (self.subject.limits.timeout, self.timeout) = (timeout, Some(timeout));
        self
    }

    /// A trace's threads are raced briefly by default, which can show a `GlobalAlloc`'s data races.
    /// True races them for longer, and false not at all.
    #[must_use]
    pub fn race(self, races: bool) -> Gate<'a> {
        let racing = Racing::asked(races, !races);
        Gate { racing, ..self }
    }

    /// Has [`Gate::fuzz`] generate the same work as the run that printed this seed.
    #[must_use]
    pub fn seed(self, seed: u64) -> Gate<'a> {
        let seed = Some(seed);
        Gate { seed, ..self }
    }

    /// Looks for faults with generated work, for about this long.
    ///
    /// Each failure is shrunk, and written as a text trace and as a Rust test. They go to the folder
    /// of [`Gate::shrink_into`], or else to `target/fuzz-failures`.
    pub fn fuzz(mut self, time: Duration) -> Report {
        self.subject.limits = fuzz::limits(self.timeout.unwrap_or(fuzz::DEFAULT_TIMEOUT));
        let folder = self.shrink_into.unwrap_or(FAILURES_FOLDER.into());
        let settings = fuzz::Settings {
            ignored: &[],
            time,
            seed: self.seed.unwrap_or_else(fuzz::random_seed),
            most_failures: fuzz::DEFAULT_FAILURES,
            folder: &folder.join(&self.subject.name),
        };
        let fuzzed = fuzz::fuzz(self.subject, settings, &|_| ());
        Report::of(fuzzed, |it| (it.failures.is_empty(), it.to_string()))
    }

    /// Verifies the allocator on a trace in the text form, as the tests from [`Gate::fuzz`] do.
    pub fn verify_text(&self, trace: &str) -> Report {
        let verify = || {
            let source = Source::new(Trace::from_bytes("the trace", trace.into())?, None)?;
            let tape = history::translate(&source)?.tape;
            let finding = verify::verify_and_race(&self.subject, &tape, self.racing)?.finding;
            finding.map(|it| Explained::new(&source, it)).transpose()
        };
        Report::of(verify(), |fault| match fault {
            Some(fault) => (false, format!("FAILED: {fault}")),
            None => (true, "Verified: no faults.".to_owned()),
        })
    }

    /// Verifies the allocator on a trace, or on every trace under a folder.
    pub fn verify(&self, path: impl AsRef<Path>) -> Report {
        self.run(path.as_ref(), Standard::Nothing)
    }

    /// As [`Gate::verify`], and also holds each trace's figures against the baseline beside it.
    pub fn check(&self, path: impl AsRef<Path>) -> Report {
        let standard = Standard::Baseline {
            entries: std::slice::from_ref(&self.subject.name),
            bless: self.bless,
        };
        self.run(path.as_ref(), standard)
    }

    fn run(&self, path: &Path, standard: Standard<'_>) -> Report {
        let check = Check {
            subject: &self.subject,
            standard,
            pools: &[],
            jobs: None,
            racing: self.racing,
        };
        let account = corpus::find(&[path]).map(|members| check.run(&members, || ()));
        Report::of(account, |mut account| {
            for trace in &mut account.traces {
                let Some(folder) = self.shrink_into.as_ref().filter(|_| trace.fault.is_some())
                else {
                    continue;
                };
                let relative = trace.path.strip_prefix(path).ok().filter(|it| *it != "");
                let relative = relative.or(trace.path.file_name().map(Path::new));
                let mut file = folder.join(&self.subject.name);
                file.push(relative.unwrap_or(&trace.path).with_added_extension("txt"));
                let remark = self.shrink(&check, trace, &file);
                let remark = remark.unwrap_or_else(|error| format!("Not shrunk: {error}"));
                trace.remarks.push(remark);
            }
            (account.passed, account.to_string())
        })
    }

    fn shrink(&self, check: &Check<'_, '_>, trace: &Checked, file: &Path) -> Result<String, Error> {
        let time = shrink::DEFAULT_TIME;
        let mut source = check.open(&trace.path)?;
        if let Some((all, fault)) = source.with_all_processes().zip(trace.fault.as_ref()) {
            source = all.alone_at(fault.finding.at.event)?;
        }
        let mut shrunk = shrink::shrink(&self.subject, &source, None, time, &|_| ())?;
        let folder = file.parent().unwrap_or(file);
        std::fs::create_dir_all(folder).map_err(Error::io(printable(folder)))?;
        shrunk.write(file)?;
        Ok(shrunk.describe() + &shrunk.listing())
    }
}

/// How a test came out. It displays as `replay check` or `replay fuzz` prints.
#[derive(Debug)]
#[must_use = "a report fails a test only through `assert_passed` or `passed`"]
pub struct Report {
    passed: bool,
    text: String,
}

impl Report {
    /// `judge` tells from a result whether it passed, and puts it in words.
    fn of<T>(result: Result<T, Error>, judge: impl FnOnce(T) -> (bool, String)) -> Report {
        let (passed, text) = result.map_or_else(|error| (false, format!("error: {error}")), judge);
        Report { passed, text }
    }

    /// Whether there were traces, and every one could be read and passed.
    pub fn passed(&self) -> bool {
        self.passed
    }

    /// Panics with the report unless it [passed](Report::passed), and else prints it.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "\n{self}");
        println!("{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
