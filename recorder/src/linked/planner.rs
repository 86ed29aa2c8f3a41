//! Answers the processes' questions about the files that they load. It has a thread of its own, as a
//! file may be slow to read.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};

use hashbrown::HashMap;
use heapreplay_format::Text;

use super::file::{self, ElfFile};
use super::finder::{LinkedAllocator, find};
use super::interface::Role;
use super::plan::{Plan, lay_out, plan};
use crate::wire::hooks::{Answers, MAX_COPIES, Question};
use crate::wire::sys;

/// A copy of an allocator, in a file that some process has loaded.
pub(crate) struct LoadedCopy {
    pub(crate) allocator: LinkedAllocator,
    pub(crate) path: Text,
    pub(crate) number: usize,
    pub(crate) role: Role,
    /// Why it cannot be hooked in any process.
    pub(crate) refusal: Option<String>,
}

/// A question, with the file's path as the thread that asks has it.
pub(crate) struct LoadedFile {
    pub(crate) question: Question,
    pub(crate) path: PathBuf,
    pub(crate) thread: u32,
}

impl LoadedFile {
    fn name(&self) -> Text {
        self.path.as_os_str().as_encoded_bytes().into()
    }

    /// The process may have another root or working folder, and has its own descriptors.
    fn seen_by_process(&self) -> Option<PathBuf> {
        let starts = [
            ("/proc/self", ""),
            ("/dev/fd", "fd"),
            ("/", "root"),
            ("", "cwd"),
        ];
        starts.into_iter().find_map(|(start, folder)| {
            let rest = self.path.strip_prefix(start).ok()?;
            Some(PathBuf::from(format!("/proc/{}/{folder}", self.thread)).join(rest))
        })
    }
}

/// A file, and what it is to the process: the first three words of a question.
type FileKey = (u64, u64, bool);
/// What a file has, or its path if it could not be read.
type Finding = Result<Vec<Arc<LoadedCopy>>, Text>;
type Copies = Arc<Mutex<HashMap<FileKey, Finding>>>;

/// The default answers nothing.
#[derive(Default)]
pub(crate) struct Planner {
    questions: Option<mpsc::Sender<LoadedFile>>,
    copies: Copies,
}

impl Planner {
    pub(crate) fn start(answers: &'static Answers) -> Planner {
        let (questions, queue) = mpsc::channel();
        let mut surveyor = Surveyor::default();
        let copies = surveyor.copies.clone();
        std::thread::spawn(move || {
            for loaded in queue {
                answers.is_busy.store(1, Ordering::Release);
                surveyor.answer(&loaded, answers);
                answers.is_busy.store(0, Ordering::Release);
                sys::wake(&answers.length);
            }
        });
        Planner {
            questions: Some(questions),
            copies,
        }
    }

    pub(crate) fn ask(&self, loaded: LoadedFile) {
        _ = self.questions.as_ref().map(|it| it.send(loaded));
    }

    /// The copies in a file that a process has asked about.
    pub(crate) fn copies(&self, file: FileKey) -> Finding {
        let found = self
            .copies
            .lock()
            .ok()
            .and_then(|it| it.get(&file).cloned());
        found.unwrap_or_else(|| Err("a file that took over 10 s".into()))
    }
}

/// The hooks for one inode, which is zeros if the file could not be read.
#[derive(Default)]
struct Survey {
    inode: [u64; 4],
    /// The number of its first copy.
    first: usize,
    copies: Vec<Arc<LoadedCopy>>,
    plans: Vec<Plan>,
}

#[derive(Default)]
struct Surveyor {
    surveys: HashMap<FileKey, Survey>,
    copies: Copies,
    count: usize,
}

impl Surveyor {
    fn answer(&mut self, loaded: &LoadedFile, answers: &Answers) {
        let question = loaded.question;
        let key = (question.file, question.malloc, question.is_program);
        if answers.find(question).is_some() {
            return;
        }
        // Another file may look the same, by chance or by design.
        let fits = |inode| question.room == 0 || inode == question.inode;
        let earlier = self.surveys.get(&key);
        if earlier.is_none_or(|it| !fits(it.inode)) {
            let first = earlier.map_or(self.count, |it| it.first);
            let survey = read(loaded, first, fits);
            let finding = (survey.as_ref().map(|it| it.copies.clone())).ok_or(loaded.name());
            let survey = survey.unwrap_or(Survey {
                first,
                ..Survey::default()
            });
            self.count = self.count.max(first + survey.copies.len());
            self.surveys.insert(key, survey);
            _ = (self.copies.lock()).map(|mut all| _ = all.entry(key).or_insert(finding));
        }
        let survey = &self.surveys[&key];
        let answer = match (question.room, lay_out(&survey.plans, question.room)) {
            // The process says that it has an unread file, as it would of one with a copy.
            (0, _) if survey.inode == [0; 4] => vec![0],
            _ if survey.copies.is_empty() => Vec::new(),
            (0, Some(words)) if !survey.plans.is_empty() => vec![8 * words[0]],
            (0, _) => vec![0],
            (_, words) => words.unwrap_or(vec![0]),
        };
        let words = [&question.words()[..], &[answer.len() as u64], &answer].concat();
        let start = answers.length.load(Ordering::Relaxed) as usize;
        let Some(places) = answers.words.get(start..start + words.len()) else {
            return answers.is_full.store(1, Ordering::Release);
        };
        (places.iter().zip(words)).for_each(|(to, word)| to.store(word, Ordering::Relaxed));
        (answers.length).store((start + places.len()) as u32, Ordering::Release);
    }
}

/// Surveys the file, if it can be found with an inode that `fits`. Its copies are numbered from `first`.
fn read(loaded: &LoadedFile, first: usize, fits: impl Fn([u64; 4]) -> bool) -> Option<Survey> {
    let question = loaded.question;
    [&loaded.seen_by_process()?, &loaded.path]
        .into_iter()
        .find_map(|path| {
            let (data, inode) = file::open(path).ok().filter(|it| fits(it.1))?;
            let file = ElfFile::parse(&data).filter(|it| it.fingerprint() == question.file)?;
            let (mut found, mut copies, mut plans) = (find(&file), Vec::new(), Vec::new());
            found.sort_by_key(|it| !it.prefix.is_empty());
            for (number, allocator) in (first..).zip(found) {
                let role = match (question.malloc != 0 && number == first, question.is_program) {
                    (true, true) => Role::LinkedMalloc,
                    (true, false) => Role::LoadedMalloc,
                    (false, _) => Role::FurtherHeap,
                };
                let own = match number < MAX_COPIES {
                    true => plan(&file, &allocator, role, number),
                    false => Err(format!("the recording has met {MAX_COPIES} others")),
                };
                let refusal = own.map(|it| plans.extend(it)).err();
                let path = loaded.name();
                copies.push(Arc::new(LoadedCopy {
                    allocator,
                    path,
                    number,
                    role,
                    refusal,
                }));
            }
            Some(Survey {
                inode,
                first,
                copies,
                plans,
            })
        })
}
