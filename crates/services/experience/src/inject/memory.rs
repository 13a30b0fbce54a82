//! A map that forgets what has not been used for longest.

use std::collections::HashMap;

use parking_lot::Mutex;

/// How many other keys may be used before an unused one can be forgotten.
const GENERATION: usize = 8192;

/// The young generation, and the old.
pub struct Memory<T>(Mutex<[HashMap<u64, T>; 2]>);

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memory<T> {
    pub fn get(&self, key: u64) -> Option<T> {
        self.update(key, |known| known)
    }

    pub fn get_or(&self, key: u64, make: impl FnOnce() -> T) -> T {
        self.update(key, |known| known.or_else(|| Some(make()))).expect("it has just been made")
    }

    pub fn set(&self, key: u64, value: T) {
        self.update(key, |_| Some(value));
    }

    fn update(&self, key: u64, change: impl FnOnce(Option<T>) -> Option<T>) -> Option<T> {
        let [young, old] = &mut *self.0.lock();
        let value = change(young.remove(&key).or_else(|| old.remove(&key)))?;
        if young.len() >= GENERATION {
            *old = std::mem::take(young);
        }
        young.insert(key, value.clone());
        Some(value)
    }
}
