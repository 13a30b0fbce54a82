//! The tasks in memory: those under way here, and the latest to come to rest, as callers were
//! given them. Without a record, they are all the tasks there are.

use std::collections::{HashMap, VecDeque};

use pillion_wire::Text;

use super::Held;

const MAX_TASKS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Recent {
    tasks: HashMap<Text, Held>,
    /// Tasks that are over, and tasks that wait, which traffic must not crowd out.
    over: Line,
    waiting: Line,
}

/// Ids in the order in which they came to rest, each with its count of turns and its size.
#[derive(Default)]
struct Line {
    places: VecDeque<(Text, usize, usize)>,
    bytes: usize,
}

impl Recent {
    pub fn get(&self, id: &str) -> Option<Held> {
        self.tasks.get(id).cloned()
    }

    pub fn all(&self) -> Vec<Held> {
        self.tasks.values().cloned().collect()
    }

    pub fn keep(&mut self, id: Text, task: Held) {
        self.tasks.insert(id, task);
    }

    pub fn forget(&mut self, id: &str) {
        self.tasks.remove(id);
    }

    /// Notes that `task` has come to rest, and forgets the oldest that have.
    pub fn rested(&mut self, task: &Held) {
        let task = task.borrow();
        let over = task.state().is_over();
        let line = if over { &mut self.over } else { &mut self.waiting };
        line.places.push_back((task.id.clone(), task.turns, task.size));
        line.bytes += task.size;
        drop(task);
        while line.places.len() > 1
            && (line.places.len() > MAX_TASKS || line.bytes > MAX_BYTES)
            && let Some((id, turns, size)) = line.places.pop_front()
        {
            line.bytes -= size;
            // A task that has waited may have gone on since.
            let unmoved = |task: &Held| {
                let task = task.borrow();
                task.turns == turns && task.state().is_waiting()
            };
            if over || self.tasks.get(&id).is_some_and(unmoved) {
                self.tasks.remove(&id);
            }
        }
    }
}
