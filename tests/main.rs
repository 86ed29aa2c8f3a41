//! End-to-end tests of the `replay` binary.

mod apart;
mod check;
mod corpora;
mod docs;
mod export;
mod imports;
mod interface;
mod layout;
mod limits;
mod measure;
mod mps;
mod planted;
mod printed;
mod record;
mod report;
mod report_figures;
mod run;
mod samples;
mod servers;
mod settings;
mod shrink;
mod sigchld;
mod sites;
mod stacks;
mod support;
mod verify;
