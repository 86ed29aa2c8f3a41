//! A scratch folder, and what the commands run in it cost.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const REPLAY: &str = env!("CARGO_BIN_EXE_replay");

/// Of a process and all that it waited for.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) wall_seconds: f64,
    pub(crate) cpu_seconds: f64,
    /// That of the largest of the processes.
    pub(crate) peak_rss_bytes: f64,
}

pub(crate) struct Lab {
    folder: TempDir,
    pub(crate) runs: usize,
    /// The workloads to run, or none for all.
    pub(crate) chosen: Vec<String>,
    /// What stands in for [`REPLAY`] in every command.
    replay: String,
}

impl Lab {
    pub(crate) fn new(runs: usize, chosen: Vec<String>, replay: Option<String>) -> Lab {
        // PostgreSQL runs as another user, who must be able to record here.
        let folder = TempDir::new().expect("a scratch folder");
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).expect("an open folder");
        let copy = folder.path().join("replay");
        fs::copy(replay.as_deref().unwrap_or(REPLAY), &copy).expect("the replay command");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/yardsticks/workloads");
        for source in fs::read_dir(sources).expect("the workloads").flatten() {
            fs::copy(source.path(), folder.path().join(source.file_name())).expect("a copy");
        }
        Lab {
            folder,
            runs,
            chosen,
            replay: copy.to_string_lossy().into_owned(),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A program and its arguments, ready to run here.
    pub(crate) fn command(&self, words: &[&str]) -> Command {
        let words = words
            .iter()
            .map(|&word| if word == REPLAY { &self.replay } else { word });
        let words: Vec<&str> = words.collect();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    /// Builds `NAME.c` as `NAME`.
    pub(crate) fn compile(&self, name: &str) {
        let source = format!("{name}.c");
        self.output(&["cc", "-O2", "-fno-builtin", "-pthread", "-o", name, &source]);
    }

    /// What a command prints. It must succeed.
    pub(crate) fn output(&self, words: &[&str]) -> String {
        self.cost(&mut self.command(words));
        fs::read_to_string(self.path("stdout")).expect("its output")
    }

    /// What `replay ARGS --json` prints.
    pub(crate) fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.output(&[&[REPLAY], args, &["--json"]].concat())).expect("JSON")
    }

    /// The `results` of `replay compare`.
    pub(crate) fn compare(&self, trace: &str, allocators: &[&str], flags: &[&str]) -> Vec<Value> {
        let runs = self.runs.to_string();
        let mut args = [&["compare", trace, "--runs", &runs], flags].concat();
        args.extend(allocators.iter().flat_map(|&allocator| ["-a", allocator]));
        self.json(&args)["results"]
            .as_array()
            .expect("results")
            .clone()
    }

    /// Runs a command once. It must succeed.
    pub(crate) fn cost(&self, command: &mut Command) -> Cost {
        let file = |name| File::create(self.path(name)).expect("a scratch file");
        command.stdout(file("stdout")).stderr(file("stderr"));
        let start = Instant::now();
        let pid = command.spawn().map(|child| child.id() as libc::pid_t);
        let pid = pid.unwrap_or_else(|error| panic!("{command:?}: {error}; is it installed?"));
        // SAFETY: an rusage is all integers, and both pointers are to live values.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(pid, &raw mut status, 0, &raw mut usage);
            (status, usage)
        };
        let wall_seconds = start.elapsed().as_secs_f64();
        let errors = fs::read_to_string(self.path("stderr")).unwrap_or_default();
        assert_eq!(status, 0, "{command:?} failed: {errors}");
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        Cost {
            wall_seconds,
            cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            peak_rss_bytes: usage.ru_maxrss as f64 * 1024.0,
        }
    }

    /// The median costs of commands that are run in turn, so that drift touches all alike.
    pub(crate) fn interleave<const N: usize>(&self, mut commands: [Command; N]) -> [Cost; N] {
        let rounds: Vec<[Cost; N]> = (0..self.runs)
            .map(|_| commands.each_mut().map(|command| self.cost(command)))
            .collect();
        std::array::from_fn(|index| {
            let median =
                |figure: fn(&Cost) -> f64| median(rounds.iter().map(|it| figure(&it[index])));
            Cost {
                wall_seconds: median(|cost| cost.wall_seconds),
                cpu_seconds: median(|cost| cost.cpu_seconds),
                peak_rss_bytes: median(|cost| cost.peak_rss_bytes),
            }
        })
    }
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

pub(crate) fn number(object: &Value, key: &str) -> f64 {
    object[key]
        .as_f64()
        .unwrap_or_else(|| panic!("no {key} in {object}"))
}

/// The calls in a trace, from any command's JSON.
pub(crate) fn calls(object: &Value) -> f64 {
    ["allocs", "frees", "reallocs"]
        .map(|key| number(object, key))
        .iter()
        .sum()
}
