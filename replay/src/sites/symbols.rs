//! Names the places of one module from its DWARF and its symbol tables.

use std::borrow::Cow;

use addr2line::gimli::{self, DwarfSections, EndianSlice, RunTimeEndian};
use hashbrown::HashMap;
use heapreplay_format::Text;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::debug_files::{self, Elf, ObjectFile};
use super::{Frame, Module, Place};

type Context<'a> = addr2line::Context<EndianSlice<'a, RunTimeEndian>>;

/// The frames of each place, in the same order; none if there are no files to read.
pub(super) fn name(files: &[ObjectFile], places: &[&Place]) -> Option<Vec<Vec<Frame>>> {
    let parsed: Vec<Elf> = files.iter().map(ObjectFile::parse).collect::<Option<_>>()?;
    let described = parsed.iter().position(Elf::has_debug_symbols).unwrap_or(0);
    let elf = parsed.get(described)?;
    let endian = match elf.is_little_endian() {
        true => RunTimeEndian::Little,
        false => RunTimeEndian::Big,
    };
    let supplement = files[described].supplement();
    let supplement = supplement.as_ref().and_then(ObjectFile::parse);
    let shared = supplement.as_ref().and_then(sections).unwrap_or_default();
    let own = sections(elf)?;
    let dwarf = own.borrow_with_sup(&shared, |data| EndianSlice::new(data, endian));
    let context = Context::from_dwarf(dwarf).ok();
    let symbols = Symbols::of(&parsed);
    let mut dead_code = DeadCode::default();
    let name = |place: &&Place| {
        // The return address may already belong to the next line, or the next function.
        let call = place.offset.wrapping_sub(1);
        let context = context.as_ref().filter(|it| !dead_code.covers(call, it));
        frames_at(place, call, context, &symbols)
    };
    Some(places.iter().map(name).collect())
}

/// The frames at some return addresses in a file on this machine, one after another.
pub(crate) fn frames_in_file(path: &str, offsets: &[u64]) -> Vec<Frame> {
    let build_id = debug_files::build_id_of(path).unwrap_or_default();
    let module = std::sync::Arc::new(Module::new(build_id.as_bytes(), path.as_bytes()));
    let place = |&offset: &u64| Place {
        module: Some(module.clone()),
        offset,
    };
    let places: Vec<Place> = offsets.iter().map(place).collect();
    match name(&debug_files::find(&module), &Vec::from_iter(&places)) {
        Some(frames) => frames.concat(),
        None => places.into_iter().map(Frame::unnamed).collect(),
    }
}

/// When a linker drops a function, it keeps its DWARF and gives it address 0. A long one then seems
/// to cover real code. For each compilation unit, this holds the highest address so covered.
#[derive(Default)]
struct DeadCode(HashMap<gimli::UnitSectionOffset, u64>);

impl DeadCode {
    fn covers(&mut self, address: u64, context: &Context) -> bool {
        let Some(unit) = context.find_dwarf_and_unit(address).skip_all_loads() else {
            return false;
        };
        let reach = self.0.entry(unit.header.offset()).or_insert_with(|| {
            let lines = unit.line_program.clone().and_then(|it| it.sequences().ok());
            let sequences = lines.iter().flat_map(|(_, sequences)| sequences);
            let dead = sequences.filter(|sequence| sequence.start == 0);
            dead.map(|sequence| sequence.end).max().unwrap_or(0)
        });
        address < *reach
    }
}

fn sections<'a>(elf: &Elf<'a>) -> Option<DwarfSections<Cow<'a, [u8]>>> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    let load = |id: gimli::SectionId| {
        let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
        let section = elf.section_by_name(id.name()).filter(|_| is_needed);
        let data = section.and_then(|section| section.uncompressed_data().ok());
        Ok::<_, ()>(data.unwrap_or_default())
    };
    DwarfSections::load(load).ok()
}

fn frames_at(place: &Place, call: u64, context: Option<&Context>, symbols: &Symbols) -> Vec<Frame> {
    let described = context.and_then(|context| described_frames(place, call, context));
    let mut frames = described.unwrap_or_default();
    let mut outermost = frames.pop().unwrap_or(Frame::unnamed(place.clone()));
    outermost.inlined = false;
    // DWARF that has only line tables gives bare names, while the symbol has the namespace too.
    let symbol = symbols.containing(call);
    let is_bare = |name: &String| {
        let before_generics = name.split('<').next().unwrap_or_default();
        !before_generics.is_empty() && !before_generics.contains([':', '('])
    };
    let is_mangled = symbol.is_some_and(|it| it.starts_with(b"_Z") || it.starts_with(b"_R"));
    // glibc's DWARF has its internal aliases, such as `__GI___strdup`.
    let is_alias = |name: &String| symbol.is_some() && name.starts_with("__GI_");
    let is_worse = |name| is_mangled && is_bare(name) || is_alias(name);
    if outermost.function.as_ref().is_none_or(is_worse) {
        outermost.function = symbol.map(readable);
    }
    frames.push(outermost);
    frames
}

fn described_frames(place: &Place, call: u64, context: &Context) -> Option<Vec<Frame>> {
    let mut found = context.find_frames(call).skip_all_loads().ok()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        let location = frame.location.as_ref();
        let file = location.and_then(|location| location.file);
        frames.push(Frame {
            function: frame.function.map(|it| readable(it.name.slice())),
            file: file.map(|file| Text::from(file).to_string()),
            line: location.and_then(|location| location.line),
            inlined: true,
            place: place.clone(),
        });
    }
    Some(frames)
}

fn readable(name: &[u8]) -> String {
    let mut name = String::from_utf8_lossy(name);
    // The demangler would take a C function such as `f` for the code of a type.
    if name.starts_with("_Z") || name.starts_with("_R") {
        name = addr2line::demangle_auto(name, None);
    }
    Text::from(&*name).to_string()
}

#[test]
fn only_mangled_names_are_demangled() {
    let names = ["f", "Ss", "_Z1fv"].map(|it| readable(it.as_bytes()));
    assert_eq!(names, ["f", "Ss", "f()"]);
}

/// Functions as start, size and name, sorted by start.
struct Symbols<'a>(Vec<(u64, u64, &'a [u8])>);

impl<'a> Symbols<'a> {
    fn of(files: &[Elf<'a>]) -> Symbols<'a> {
        let mut functions: Vec<_> = files
            .iter()
            .flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()))
            .filter(|it| it.kind() == SymbolKind::Text && it.is_definition() && it.size() > 0)
            .filter_map(|it| Some((it.address(), it.size(), it.name_bytes().ok()?)))
            .collect();
        // Of a function's aliases the shortest is usually the public one.
        functions.sort_unstable_by_key(|&(start, _, name)| (start, name.len(), name));
        functions.dedup_by_key(|&mut (start, ..)| start);
        Symbols(functions)
    }

    /// A symbol counts only if the address lies within its size. In a stripped file the nearest one
    /// mostly belongs to another function.
    fn containing(&self, address: u64) -> Option<&'a [u8]> {
        let after = self.0.partition_point(|&(start, ..)| start <= address);
        let &(start, size, name) = self.0[..after].last()?;
        (address - start < size).then_some(name)
    }
}
