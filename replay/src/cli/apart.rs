//! The flag `--apart`, which `run` and `compare` share.

use crate::Error;
use crate::engine::Apart;
use crate::sites::{Functions, NoStacks, Tally};
use crate::steps::{Source, Step, Translation};
use crate::verify::history;

#[derive(clap::Args)]
pub(super) struct ApartArgs {
    /// Give the blocks made under this function a pool; may be repeated
    #[arg(long, value_name = "FUNCTION")]
    apart: Vec<String>,
}

impl ApartArgs {
    pub(super) fn is_given(&self) -> bool {
        !self.apart.is_empty()
    }

    /// Translates a trace, and finds the stacks of the functions in it. `visit` sees the steps,
    /// unless they are a tree's.
    pub(super) fn translate(
        &self,
        source: &Source,
        visit: impl FnMut(&[Step]),
    ) -> Result<(Translation, Apart), Error> {
        translate(source, &self.apart, visit)
    }
}

/// As [`ApartArgs::translate`], for these functions.
pub(super) fn translate(
    source: &Source,
    functions: &[String],
    mut visit: impl FnMut(&[Step]),
) -> Result<(Translation, Apart), Error> {
    if functions.is_empty() && source.is_tree() {
        return Ok((history::translate(source)?, Apart::default()));
    }
    let mut tally = Tally::default();
    let translation = Translation::showing(source, |steps| {
        visit(steps);
        if !functions.is_empty() {
            steps.iter().for_each(|step| tally.apply(&step.op));
        }
    });
    let translation = translation.map_err(|error| history::explain_error(source, error))?;
    let apart = match functions {
        [] => Apart::default(),
        _ => Functions::new(source.trace.name(), &tally)
            .ok_or_else(|| NoStacks::new(source, &translation.summary))?
            .apart(functions)?,
    };
    Ok((translation, apart))
}
