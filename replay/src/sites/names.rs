//! Looks up a batch of places, and makes stacks and sites of them.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use heapreplay_format::Text;

use super::plumbing::{self, Role};
use super::stacks::MAX_DEPTH;
use super::{Frame, Place, StoredNames, debug_files, symbols};

/// How many frames tell one site from another, unless the user says otherwise. Programs wrap
/// malloc in a layer or two of their own, so one frame would often give one site.
pub(crate) const SITE_DEPTH: usize = 4;

/// What stands for the frames of a call that has none.
pub(crate) const NO_STACK: &str = "(no stack)";

/// The frames of some places.
#[derive(Default)]
pub(crate) struct Names {
    frames: HashMap<Place, Vec<(Role, Frame)>>,
}

impl Names {
    /// Names these places. Each module's files are read once, and only for places whose lines are
    /// not stored, since a debug file may have come since the recording.
    pub(crate) fn look_up<'a>(
        stored: &StoredNames,
        places: impl IntoIterator<Item = &'a Place>,
    ) -> Names {
        let (mut names, mut by_module) = (Names::default(), BTreeMap::<_, Vec<_>>::new());
        for place in places.into_iter().collect::<HashSet<_>>() {
            let frames = stored.frames(place);
            let frames = frames.unwrap_or_else(|| vec![Frame::unnamed(place.clone())]);
            if let Some(module) = place.module.as_ref().filter(|_| frames[0].line.is_none()) {
                by_module.entry(module).or_default().push(place);
            }
            names.insert(frames);
        }
        for (module, places) in by_module {
            let named = symbols::name(&debug_files::find(module), &places);
            let named = named.into_iter().flatten();
            for frames in named.filter(|it| it[0].function.is_some() || it[0].line.is_some()) {
                names.insert(frames);
            }
        }
        names
    }

    fn insert(&mut self, frames: Vec<Frame>) {
        let place = frames[0].place.clone();
        let with_roles = frames.into_iter().map(|it| (plumbing::role(&it), it));
        self.frames.insert(place, with_roles.collect());
    }

    /// Of the places' modules, with repeats.
    pub(super) fn build_ids(&self) -> impl Iterator<Item = &Text> {
        let modules = self.frames.keys().filter_map(|it| it.module.as_ref());
        (modules.map(|it| &it.build_id)).filter(|it| !it.as_bytes().is_empty())
    }

    /// The frames of a stack, innermost first, inlined ones included.
    pub(crate) fn frames<'a>(&self, stack: impl IntoIterator<Item = &'a Place>) -> Vec<&Frame> {
        self.shown(stack).map(|(_, frame)| frame).collect()
    }

    /// The first `depth` frames of a stack that are not plumbing.
    pub(crate) fn site<'a>(
        &self,
        stack: impl IntoIterator<Item = &'a Place>,
        depth: usize,
    ) -> Site<'_> {
        let (mut plumbing, mut frames) = (Vec::new(), Vec::new());
        for (role, frame) in self.shown(stack) {
            match role {
                _ if frames.len() == depth => break,
                Role::Plumbing => plumbing.push(frame),
                _ => frames.push(frame),
            }
        }
        let chosen = if frames.is_empty() { plumbing } else { frames };
        chosen.into_iter().take(depth).collect()
    }

    /// The frames of a stack, without those of the recorder.
    fn shown<'a>(
        &self,
        stack: impl IntoIterator<Item = &'a Place>,
    ) -> impl Iterator<Item = &(Role, Frame)> {
        let mut frames = stack
            .into_iter()
            .map_while(|place| self.frames.get(place))
            .flatten()
            .take(MAX_DEPTH);
        // The recorder's frames are innermost, but library code that it calls may lie among them. So
        // all is dropped up to its outermost frame. We look for that frame only as far as the first
        // function of the program's own that is not inlined.
        let mut leading = Vec::new();
        for entry @ (role, frame) in frames.by_ref() {
            match role {
                Role::Entry => leading.clear(),
                _ => leading.push(entry),
            }
            if *role == Role::Program && !frame.inlined {
                break;
            }
        }
        leading
            .into_iter()
            .chain(frames.filter(|(role, _)| *role != Role::Entry))
    }
}

/// Where blocks come from. Sites are equal if they read the same, so that the copies which a
/// compiler makes of one call are one site.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(transparent)]
pub(crate) struct Site<'a> {
    frames: Vec<&'a Frame>,
}

impl<'a> Site<'a> {
    /// Innermost first; none for calls without a stack.
    pub(crate) fn frames(&self) -> &[&'a Frame] {
        &self.frames
    }

    /// Its frames up to `main`, as the callers of `main` are the same for every site.
    pub(crate) fn frames_to_main(&self) -> &[&'a Frame] {
        let mut parts = (self.frames).split_inclusive(|it| it.function.as_deref() == Some("main"));
        parts.next().unwrap_or_default()
    }

    /// The innermost function, or its module and offset.
    pub(crate) fn name(&self) -> String {
        let innermost = self.frames.first();
        innermost.map_or_else(|| NO_STACK.to_owned(), |frame| frame.name())
    }

    fn identity(&self) -> impl Iterator<Item = impl Ord> {
        self.frames.iter().map(|frame| {
            let has_source = frame.function.is_some() && frame.line.is_some();
            let place = (!has_source).then_some(&frame.place);
            (&frame.function, &frame.file, frame.line, place)
        })
    }
}

impl<'a> FromIterator<&'a Frame> for Site<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Frame>>(frames: I) -> Site<'a> {
        Site {
            frames: frames.into_iter().collect(),
        }
    }
}

impl Ord for Site<'_> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.identity().cmp(other.identity())
    }
}

impl PartialOrd for Site<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Site<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity().eq(other.identity())
    }
}

impl Eq for Site<'_> {}

#[test]
fn plumbing_between_the_programs_frames_takes_none_of_the_depth() {
    let (mut names, functions) = (
        Names::default(),
        [
            "operator new(long)",
            "Rec::Rec()",
            "std::_Construct()",
            "orders()",
        ],
    );
    let places = [0, 1, 2, 3].map(|offset| Place {
        module: None,
        offset,
    });
    for (place, function) in places.iter().zip(functions) {
        let function = Some(function.to_owned());
        names.insert(vec![Frame {
            function,
            ..Frame::unnamed(place.clone())
        }]);
    }
    let site = names.site(&places, 2);
    assert_eq!(
        Vec::from_iter(site.frames().iter().map(|it| it.name())),
        ["Rec::Rec()", "orders()"]
    );
}
