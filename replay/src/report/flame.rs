//! The allocation flame graph: the stacks as a tree of functions, cut down to what can be seen.

use hashbrown::HashMap;
use serde::Serialize;

use indexmap::IndexSet;

use super::shorten;
use crate::sites::{NO_STACK, Names, Tally, Totals};

const MAX_NODES: usize = 5000;
/// The tree grows no further than this before it is cut. The widest stacks go in first.
const MAX_GROWN_NODES: usize = 1 << 20;
const ROOT: usize = 0;

#[derive(Default)]
struct Node {
    parent: usize,
    name: usize,
    calls: u64,
    bytes: u64,
}

#[derive(Serialize)]
pub(super) struct Flame {
    names: Vec<String>,
    /// Parent, name, calls and bytes. The root is first, and parents precede their children.
    nodes: Vec<(usize, usize, u64, u64)>,
}

impl Flame {
    pub(super) fn new(tally: &Tally, names: &Names) -> Flame {
        let mut functions = IndexSet::new();
        let mut nodes = vec![Node {
            name: functions.insert_full("all".to_owned()).0,
            ..Node::default()
        }];
        let mut children = HashMap::new();
        let mut stacks: Vec<_> = tally.by_stack().collect();
        let add = |node: &mut Node, totals: &Totals| {
            node.calls += totals.calls;
            node.bytes = node.bytes.saturating_add(totals.bytes);
        };
        stacks.iter().for_each(|(_, it)| add(&mut nodes[ROOT], it));
        let stack_width = |it: &Totals| width(it.calls, it.bytes, &nodes[ROOT]);
        stacks.sort_by(|(_, one), (_, other)| stack_width(other).total_cmp(&stack_width(one)));
        for (stack, totals) in stacks {
            let frames = names.frames(tally.stacks().places(stack));
            let path = frames.iter().rev().map(|frame| frame.name());
            let path = path.chain(frames.is_empty().then(|| NO_STACK.to_owned()));
            let mut node = ROOT;
            for name in path.map(|function| functions.insert_full(function).0) {
                if nodes.len() >= MAX_GROWN_NODES && !children.contains_key(&(node, name)) {
                    break;
                }
                node = *children.entry((node, name)).or_insert_with(|| {
                    nodes.push(Node {
                        parent: node,
                        name,
                        ..Node::default()
                    });
                    nodes.len() - 1
                });
                add(&mut nodes[node], totals);
            }
        }
        Flame::widest(&nodes, &functions)
    }

    /// No node is wider than its parent or comes before it, so the widest ones form a tree.
    fn widest(nodes: &[Node], functions: &IndexSet<String>) -> Flame {
        let width = |node: &Node| width(node.calls, node.bytes, &nodes[ROOT]);
        let mut kept: Vec<usize> = (0..nodes.len()).collect();
        kept.sort_by(|&one, &other| width(&nodes[other]).total_cmp(&width(&nodes[one])));
        kept.truncate(MAX_NODES);
        kept.sort_unstable();
        let mut shown = IndexSet::new();
        let renumbered = |&index: &usize| {
            let Node {
                parent,
                name,
                calls,
                bytes,
            } = nodes[index];
            let parent = kept.partition_point(|&earlier| earlier < parent);
            (
                parent,
                shown.insert_full(shorten(functions[name].clone())).0,
                calls,
                bytes,
            )
        };
        Flame {
            nodes: kept.iter().map(renumbered).collect(),
            names: shown.into_iter().collect(),
        }
    }
}

/// The greater of its two shares of the whole.
fn width(calls: u64, bytes: u64, root: &Node) -> f64 {
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    share(calls, root.calls).max(share(bytes, root.bytes))
}
