//! Tells, before running it, whether a program would ignore the preload library.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
use rustix::fs::getxattr;
use rustix::io::Errno;
use rustix::process::{getgid, getuid};

use crate::Error;

const STATIC: &str = "it is statically linked, so no library can be preloaded into it. \
    Link it dynamically or, in Rust, wrap its allocator in heapreplay_recorder::RecordedGlobal";
const PRIVILEGED: &str = "it is setuid, setgid or has file capabilities, so the loader ignores \
    preloaded libraries. Record a plain copy of it, as the user that it needs to be";
const OTHER_LIBC: &str = "it uses musl, which cannot load the preload library. Link it with glibc \
    or, in Rust, wrap its allocator in heapreplay_recorder::RecordedGlobal";
const NARROW: &str = "it is a 32-bit program. Record a 64-bit build";

/// The command that runs a program, unless that cannot be recorded.
pub(super) fn command(program: &OsStr, arguments: &[OsString]) -> Result<Command, Error> {
    let mut command = match check(program) {
        // It seems to be a launcher, as `gosu` is. From `env`, our library prepares the way for that.
        Err(Error::Unrecordable { reason: STATIC, .. })
            if arguments.iter().any(|it| check(it).is_ok()) =>
        {
            let mut env = Command::new("env");
            env.arg(program);
            env
        }
        checked => checked.map(|()| Command::new(program))?,
    };
    command.args(arguments);
    Ok(command)
}

/// A program whose file cannot be read is let through.
fn check(program: &OsStr) -> Result<(), Error> {
    let path = locate(program).map_err(Error::run(program))?;
    let interpreter = interpreter(&path);
    if let Some(missing) = interpreter.as_ref().filter(|it| !it.exists()) {
        let why = format!("its first line names {missing:?}, which does not exist");
        return Err(Error::run(path)(io::Error::new(
            io::ErrorKind::NotFound,
            why,
        )));
    }
    let program = interpreter.unwrap_or(path);
    match linkage_obstacle(&program).or(is_privileged(&program).then_some(PRIVILEGED)) {
        Some(reason) => Err(Error::Unrecordable { program, reason }),
        None => Ok(()),
    }
}

/// Finds the program as `execvp` will.
fn locate(program: &OsStr) -> io::Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    which::which_in(program, Some(folders), ".").map_err(|_| {
        match program.as_bytes().contains(&b'/') {
            true => (std::fs::metadata(program).err()).unwrap_or(Errno::ACCESS.into()),
            false => io::Error::new(
                io::ErrorKind::NotFound,
                "it is not in PATH; for a file in this folder, write ./ before it",
            ),
        }
    })
}

/// The program that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    // As for the kernel, a carriage return is part of the name.
    let line = start
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    let mut words = line.split(|byte| b" \t\0".contains(byte));
    let name = words.find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(name).into())
}

fn linkage_obstacle(program: &Path) -> Option<&'static str> {
    let file = ReadCache::new(File::open(program).ok()?);
    if FileHeader32::<Endianness>::parse(&file).is_ok() {
        return Some(NARROW);
    }
    let header = FileHeader64::<Endianness>::parse(&file).ok()?;
    let endian = header.endian().ok()?;
    let mut parts = header.program_headers(endian, &file).ok()?.iter();
    match parts.find_map(|part| part.interpreter(endian, &file).transpose()) {
        Some(loader) => String::from_utf8_lossy(loader.ok()?)
            .contains("ld-musl")
            .then_some(OTHER_LIBC),
        // The loader itself can be run, with the program as its argument.
        None => (!program.file_name()?.as_bytes().starts_with(b"ld-linux")).then_some(STATIC),
    }
}

fn is_privileged(program: &Path) -> bool {
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    let has_capabilities = getxattr(program, "security.capability", &mut [0_u8; 0]).is_ok();
    program.metadata().is_ok_and(|file| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != user)
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != group)
            || (has_capabilities && user != 0)
    })
}
