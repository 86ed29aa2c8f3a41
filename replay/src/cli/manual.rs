//! `replay completions` and `replay man`, both made from the command's own definition.

use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, Status, outputs};
use crate::Error;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  replay completions bash > ~/.local/share/bash-completion/completions/replay")]
pub(super) struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  replay man > ~/.local/share/man/man1/replay.1")]
pub(super) struct ManArgs {}

pub(super) fn completions(args: &CompletionsArgs) -> Result<Status, Error> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "replay", &mut script);
    print(&script)
}

pub(super) fn man() -> Result<Status, Error> {
    print(&page().map_err(Error::io("the manual page"))?)
}

/// One page for everything, with a section for each command.
fn page() -> io::Result<Vec<u8>> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page = Vec::new();
    let overview = Man::new(root.clone());
    overview.render_title(&mut page)?;
    overview.render_name_section(&mut page)?;
    overview.render_synopsis_section(&mut page)?;
    overview.render_description_section(&mut page)?;
    examples(&root, &mut page);
    for command in root
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
    {
        page.extend(format!(".SH \"REPLAY {}\"\n", command.get_name().to_uppercase()).bytes());
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        for line in String::from_utf8_lossy(&sections).lines() {
            page.extend(
                format!("{}\n", if line.starts_with(".SH") { ".PP" } else { line }).bytes(),
            );
        }
        examples(command, &mut page);
    }
    Ok(page)
}

fn examples(command: &clap::Command, page: &mut Vec<u8>) {
    let text = command
        .get_after_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    let escaped = text.replace('\\', "\\e").replace('-', "\\-");
    page.extend(format!(".PP\n.nf\n{escaped}\n.fi\n").bytes());
}

fn print(bytes: &[u8]) -> Result<Status, Error> {
    outputs::write(Path::new("-"), String::from_utf8_lossy(bytes).trim_end()).map(|()| Status::Done)
}
