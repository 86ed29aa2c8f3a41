//! A trace as a C program that makes its calls on malloc or an adapter, and checks them as verification does.
//!
//! The program is a few fixed parts, as far as it needs them, and a line for each call. Only numbers
//! and the names of known functions come from the trace.

use std::collections::BTreeSet;
use std::fmt::Write;

use hashbrown::HashMap;

use super::table;
use crate::Error;
use crate::allocator::Allocator;
use crate::allocator::adapter::Adapter;
use crate::steps::{
    Attempt, Batches, Block, Control, Directive, Function, Op, Parameter, Slot, Source, Step,
    Steps, Via, size_in_c,
};

const MALLOC_OPENING: &str = "\
/* A test of a malloc library, written by heapreplay from a trace. The calls are near the end.
 * It exits with 0 if the library passes.
 *
 *     cc -g -pthread -o test THIS.c && LD_PRELOAD=./libmine.so ./test
 */
";
const ADAPTER_OPENING: &str = "\
/* A test of a heap, written by heapreplay from a trace. The calls are near the end.
 * It exits with 0 if the heap passes. It links with the library, or with its sources.
 *
 *     cc -g -pthread -o test THIS.c ./libmine.so && ./test
 */
";
/// A compiler takes gigabytes for more.
const MOST_LINES: usize = 1_000_000;
/// More calls than this go into a table, which is harder to read and much quicker to compile.
const MOST_WRITTEN_OUT: usize = 5_000;
/// A gap in the trace's time becomes a pause from this many microseconds up.
const LEAST_PAUSE: u64 = 10_000;

struct Statement {
    thread: u32,
    /// The last line before it that used the same block.
    after: Option<usize>,
    /// None where the thread ends.
    code: Option<String>,
}

#[derive(Default)]
struct CProgram<'a> {
    /// None for malloc.
    adapter: Option<&'a Adapter>,
    buffer_bytes: u64,
    lines: Vec<Statement>,
    functions: BTreeSet<Function>,
    via: Option<Via>,
    /// By slot: the number of its block in the program, and the last line that used it.
    blocks: HashMap<Slot, (usize, usize)>,
    block_count: usize,
    micros: Option<u64>,
    /// The line at which a cycle starts, and its `times`.
    cycle: Option<(usize, u64)>,
    races: bool,
    may_run_out: bool,
    checks_contract: bool,
}

#[cfg(feature = "cli")]
pub(crate) fn in_c(source: &Source) -> Result<String, Error> {
    in_c_for(&Allocator::system(), source)?.ok_or_else(|| {
        let (name, most) = (source.trace.name(), crate::units::Count(MOST_LINES as u64));
        Error::new(format!(
            "{name}: more than {most} calls are too many for a C program; `replay shrink` makes a trace smaller"
        ))
    })
}

/// None where the trace must do: for our pools, for a long trace, or for an adapter's several pools.
pub(in crate::scenario) fn in_c_for(
    allocator: &Allocator,
    source: &Source,
) -> Result<Option<String>, Error> {
    let mut program = CProgram {
        adapter: allocator.adapter(),
        buffer_bytes: allocator.buffer().unwrap_or(0),
        ..CProgram::default()
    };
    let mut steps = Steps::new(source, None)?;
    while let batch @ [_, ..] = steps.next_batch()? {
        batch.iter().cloned().for_each(|step| program.take(step));
        if program.lines.len() > MOST_LINES {
            return Ok(None);
        }
    }
    let has_pools = steps
        .finish()?
        .refuse_empty(source)?
        .pools
        .iter()
        .any(|it| !it.address.is_null());
    Ok((allocator.is_malloc() || program.adapter.is_some() && !has_pools).then(|| program.text()))
}

/// The compiler must not see a huge number, or it would answer for the allocator.
fn number(value: u64) -> String {
    match value >> 31 {
        0 => value.to_string(),
        _ => format!("opaque({})", size_in_c(value)),
    }
}

/// The name by which the program calls a function.
fn name(function: Function) -> String {
    use Function::{AlignedAlloc, Calloc, Free, Malloc, PosixMemalign, Realloc};
    match function {
        Malloc | Calloc | Realloc | Free | PosixMemalign | AlignedAlloc => {
            function.name().to_owned()
        }
        _ => format!("lib_{}", function.name()),
    }
}

impl CProgram<'_> {
    fn take(&mut self, mut step: Step) {
        self.adapter
            .inspect(|it| step.op.align_unnamed(it.alignment()));
        let thread = step.at.thread;
        let since = *self.micros.get_or_insert(step.at.micros);
        if let pause @ LEAST_PAUSE.. = step.at.micros.saturating_sub(since) {
            self.push(thread, None, format!("pause_for({pause});"));
            self.micros = Some(step.at.micros);
        }
        match &step.op {
            Op::Alloc { block, zeroed } => self.make(thread, block, *zeroed),
            Op::Commit { block, .. } | Op::Span { block, .. } => self.make(thread, block, false),
            Op::Realloc { block, .. } | Op::Truncate { block, .. } => self.resize(thread, block),
            Op::Directive(directive) => self.directive(thread, *directive),
            Op::Control(control) => match **control {
                Control::Mallopt { parameter, value } => {
                    let (parameter, value) = (parameter as i32, value as i32);
                    self.push(thread, None, format!("mallopt({parameter}, {value});"));
                }
                Control::MallocTrim { pad } => {
                    self.push(thread, None, format!("malloc_trim({});", number(pad)));
                }
                Control::Mallctl { .. } => {}
            },
            Op::ThreadEnd => self.lines.push(Statement {
                thread,
                after: None,
                code: None,
            }),
            op => op
                .died()
                .into_iter()
                .for_each(|block| self.release(thread, block)),
        }
    }

    fn push(&mut self, thread: u32, block: Option<&Block>, code: String) {
        let used = block.and_then(|block| self.blocks.get_mut(&block.slot));
        let after = used.map(|(_, last)| std::mem::replace(last, self.lines.len()));
        let (after, code) = (after.filter(|&line| line < self.lines.len()), Some(code));
        self.lines.push(Statement {
            thread,
            after,
            code,
        });
    }

    fn call(&mut self, function: Function, block: &str, numbers: [u64; 3]) -> String {
        self.functions.insert(function);
        let arguments = function.arguments_in_c(block, &numbers.map(number));
        format!("{}({arguments})", name(function))
    }

    /// An expression for a new block. A function that the library lacks gives way to the usual one.
    fn allocation(&mut self, via: Option<Via>, block: &Block, zeroed: bool) -> String {
        let (size, align) = (block.size, block.align());
        if self.adapter.is_some() {
            return format!("call_alloc({size}, {align})");
        }
        let mut call = |function: Function, (count, each)| match function {
            Function::PosixMemalign if zeroed => {
                format!("cleared(aligned({align}, {size}), {size})")
            }
            Function::PosixMemalign => format!("aligned({align}, {size})"),
            Function::Realloc if size == 0 => "as_from_malloc(realloc(none, opaque(0)))".to_owned(),
            _ => {
                let align = function.alignment_argument(align);
                self.call(function, "none", [count, each, align])
            }
        };
        let usual = call(Function::usual(size, align, zeroed), (1, size));
        let Some(via) = via.filter(|via| via.function.can_make(size, align, zeroed)) else {
            return usual;
        };
        let function = via.function;
        let call = or_else(function, call(function, via.elements(size)), &usual);
        match function.may_refuse(size, align) && size > 0 {
            true => format!("({call}) ?: {usual}"),
            false => call,
        }
    }

    fn make(&mut self, thread: u32, block: &Block, zeroed: bool) {
        let (via, id) = (self.via.take(), self.block_count);
        self.block_count += 1;
        self.blocks.insert(block.slot, (id, self.lines.len()));
        let zeroed = zeroed && self.adapter.is_none();
        let (call, align) = (self.allocation(via, block, zeroed), block.align());
        let size = via.map_or(block.size, |via| via.function.owed_size(block.size));
        let check = if zeroed { "made_zero" } else { "made" };
        let code = format!("{check}({id}, {call}, {size}, {align});");
        self.push(thread, Some(block), code);
    }

    fn id(&self, block: &Block) -> usize {
        self.blocks.get(&block.slot).map_or(0, |&(id, _)| id)
    }

    fn resize(&mut self, thread: u32, block: &Block) {
        let (id, size, align) = (self.id(block), block.size.max(1), block.align());
        let (old, via) = (format!("taken({id})"), self.via.take());
        let usual = format!("realloc({old}, {size})");
        let call = match via.filter(|via| via.function == Function::Reallocarray) {
            _ if self.adapter.is_some() => {
                format!("call_resize({old}, blocks[{id}].size, {size}, {align})")
            }
            _ if !Function::Realloc.can_make(size, align, false) => {
                format!("moved({id}, aligned({align}, {size}), {size})")
            }
            Some(via) => {
                let (count, each) = via.elements(size);
                let call = self.call(via.function, &old, [count, each, 0]);
                or_else(via.function, call, &usual)
            }
            None => usual,
        };
        let code = format!("resized({id}, {call}, {size}, {align});");
        self.push(thread, Some(block), code);
    }

    fn release(&mut self, thread: u32, block: &Block) {
        let old = format!("taken({})", self.id(block));
        let usual = format!("free({old})");
        let call = match self.via.take().map(|via| via.function) {
            _ if self.adapter.is_some() => format!("call_free({old}, {})", block.size),
            Some(Function::Realloc) => format!("free(realloc({old}, opaque(0)))"),
            Some(function) if function.is_release() => {
                let call = self.call(function, &old, [1, block.size, block.align()]);
                or_else(function, call, &usual)
            }
            _ => usual,
        };
        self.push(thread, Some(block), call + ";");
    }

    fn directive(&mut self, thread: u32, directive: Directive) {
        let code = match directive {
            Directive::Via(via) => return self.via = Some(via),
            Directive::Race => return self.races = true,
            Directive::MayRunOut => return self.may_run_out = true,
            Directive::Repeat { times } => {
                return self.cycle = self.cycle.or(Some((self.lines.len(), times)));
            }
            Directive::UsableSizes => {
                let code = "uses_usable_sizes = IS_OWN(malloc_usable_size);".to_owned();
                return self.push(thread, None, code);
            }
            Directive::Attempt { attempt, .. } => self.attempt(attempt),
            Directive::Exhaust { size, align, .. } => format!("exhaust({size}, {align});"),
            Directive::Largest { size, .. } => format!("largest({size});"),
            Directive::Fork => "fork_and_wait();".to_owned(),
        };
        self.checks_contract = true;
        self.push(thread, None, code);
    }

    fn attempt(&mut self, attempt: Attempt) -> String {
        let Attempt {
            function,
            size,
            argument,
            from,
        } = attempt;
        let from = if function.is_resize() { from } else { 0 };
        let old = if from > 0 { "old" } else { "none" };
        let plain = attempt
            .as_plain_request()
            .map(|(size, align)| (number(size), align));
        let call = match (self.adapter, plain) {
            (None, _) => self.call(function, old, [argument, size, argument]),
            (_, Some((size, _))) if from > 0 => format!("call_resize(old, {from}, {size}, 1)"),
            (_, Some((size, align))) => format!("call_alloc({size}, {align})"),
            (_, None) => return ";".to_owned(),
        };
        // The program takes SIZE_MAX for a size that must be refused, and 0 for a bad alignment.
        let bytes = attempt
            .possible_size()
            .map_or("SIZE_MAX".to_owned(), number);
        let align = number(attempt.valid_alignment().unwrap_or(0));
        let code = match function {
            _ if function.is_release() => format!("{call};"),
            _ if from > 0 && attempt.possible_size() == Some(0) => ";".to_owned(),
            Function::PosixMemalign if self.adapter.is_none() => {
                format!(
                    "attempt_posix_memalign({}, {}, {bytes});",
                    number(argument),
                    number(size)
                )
            }
            _ if from > 0 => {
                format!(
                    "{{ void *old = to_resize({from}); if (old) attempted_resize({call}, {bytes}); }}"
                )
            }
            _ => format!("attempted({call}, {bytes}, {align});"),
        };
        match name(function) {
            name if name == function.name() || self.adapter.is_some() => code,
            name => format!("if (IS_OWN({name})) {code}"),
        }
    }

    fn text(&self) -> String {
        let (start, times) = self.cycle.unwrap_or((0, 1));
        let opening = self.adapter.map_or(MALLOC_OPENING, |_| ADAPTER_OPENING);
        let mut text = opening.to_owned() + include_str!("head.c");
        let settings = [
            ("BLOCKS", self.block_count as u64),
            ("RACES", self.races.into()),
            ("MAY_RUN_OUT", self.may_run_out.into()),
            ("TIMES", times.min(i32::MAX as u64)),
        ];
        let settings = settings.map(|(name, value)| format!("{name} = {value}"));
        text += "\n/* With TIMES of 0, the calls are repeated until the memory levels off. */\n";
        let _ = writeln!(text, "enum {{ {} }};", settings.join(", "));
        let optional = self.functions.iter().filter(|&&it| name(it) != it.name());
        optional.for_each(|&function| text += &declaration(function));
        if let Some(Adapter { settings, .. }) = self.adapter {
            let octal = |byte: u8| match byte.is_ascii_alphanumeric() || b" =,.:-_/".contains(&byte)
            {
                true => char::from(byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            let _ = writeln!(text, "#define BUFFER_BYTES ((size_t){})", self.buffer_bytes);
            let _ = writeln!(
                text,
                "#define SETTINGS \"{}\"",
                String::from_iter(settings.bytes().map(octal))
            );
        }
        text += self
            .adapter
            .map_or(include_str!("malloc.c"), |_| include_str!("adapter.c"));
        text += include_str!("blocks.c");
        text += if self.checks_contract {
            include_str!("contract.c")
        } else {
            ""
        };
        if self.lines.iter().any(|line| line.thread != 0) {
            self.write_calls(&mut text);
            self.write_threads(&mut text, start);
            return text + include_str!("main.c");
        }
        let (end, has_table) = (self.lines.len(), self.lines.len() > MOST_WRITTEN_OUT);
        if has_table {
            self.write_calls(&mut text);
        }
        for (function, from, to) in [("opening", 0, start), ("calls", start, end)] {
            text += &format!("\nstatic void {function}(void) {{\n");
            let statements = self.lines[from..to]
                .iter()
                .filter_map(|it| it.code.as_ref());
            match has_table {
                true => text += &format!("    for (int at = {from}; at < {to}; at++) call(at);\n"),
                false => text.extend(statements.map(|code| format!("    {code}\n"))),
            }
            text += "}\n";
        }
        text += "\nstatic void closing(void) {}\n";
        text + include_str!("main.c")
    }

    /// Writes the function `call`, which makes the call of one line.
    fn write_calls(&self, text: &mut String) {
        if self.lines.len() > MOST_WRITTEN_OUT {
            let codes = self
                .lines
                .iter()
                .map(|line| line.code.as_deref().unwrap_or(";"));
            return *text += &table::of_calls(codes);
        }
        *text += "\nstatic void call(int step) {\n    switch (step) {\n";
        for (step, line) in self.lines.iter().enumerate() {
            let code = line.code.as_deref().unwrap_or("/* It ends. */");
            let _ = writeln!(
                text,
                "    case {step}: /* thread {} */ {code} break;",
                line.thread
            );
        }
        *text += "    }\n}\n";
    }

    fn write_threads(&self, text: &mut String, start: usize) {
        *text += "\n/* Each step's thread, the step that it waits for, and whether it is \
                  its thread's end. */\nstatic const struct { int thread, after, is_end; } steps[] = {";
        for (step, line) in self.lines.iter().enumerate() {
            let after = if self.races {
                line.after
            } else {
                step.checked_sub(1)
            };
            let after = after.map_or(-1, |after| after as i64);
            *text += if step % 8 == 0 { "\n   " } else { "" };
            let _ = write!(
                text,
                " {{{}, {after}, {}}},",
                line.thread,
                u8::from(line.code.is_none())
            );
        }
        let threads = self
            .lines
            .iter()
            .map(|line| line.thread + 1)
            .max()
            .unwrap_or(1);
        let steps = self.lines.len();
        let _ = writeln!(
            text,
            "\n}};\nenum {{ THREADS = {threads}, OPENING = {start}, STEPS = {steps} }};"
        );
        *text += include_str!("threads.c");
    }
}

/// A call of a function that a library may lack, with another in its place then.
fn or_else(function: Function, call: String, usual: &str) -> String {
    match name(function) {
        name if name == function.name() => call,
        name => format!("IS_OWN({name}) ? {call} : {usual}"),
    }
}

fn declaration(function: Function) -> String {
    let types = function
        .parameters()
        .iter()
        .map(|parameter| match parameter {
            Parameter::Block | Parameter::Result => "void *",
            Parameter::NoFlags => "int",
            _ => "size_t",
        });
    let result = if function.is_release() {
        "void "
    } else {
        "void *"
    };
    format!(
        "{result}{}({}) __asm__(\"{}\") __attribute__((weak));\n",
        name(function),
        types.collect::<Vec<_>>().join(", "),
        function.symbol().to_string_lossy()
    )
}
