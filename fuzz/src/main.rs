//! Every fuzz target, in one program. `FUZZ_TARGET` names the one to run: a folder of `seeds/`.

#![no_main]

mod evlog;
mod pools;
mod recorder;
mod traces;

use std::sync::LazyLock;

use heapreplay::internals;
use libfuzzer_sys::{Corpus, fuzz_target};

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target"));

fuzz_target!(|input: &[u8]| -> Corpus {
    match TARGET.as_str() {
        "pools" => pools::operate(input),
        "settings" => pools::settings(&String::from_utf8_lossy(input)),
        "profile" => internals::parse_profile(&String::from_utf8_lossy(input)),
        "baseline" => {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, input).unwrap();
            internals::read_baseline_and_settings(file.path());
        }
        "rings" => recorder::rings(input),
        "unwind" => heapreplay_recorder::fuzzing::unwind(input),
        "memory-events" => return traces::read(input.to_vec(), Some("text")),
        "evlog" => return traces::read(evlog::sealed(input), Some("evlog")),
        "report" => return traces::report(input.to_vec()),
        "container" => return traces::read(input.to_vec(), None),
        format => return traces::read(input.to_vec(), Some(format)),
    }
    Corpus::Keep
});
