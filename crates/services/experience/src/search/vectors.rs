//! Vectors, and exact search by cosine.

use std::sync::LazyLock;

use rten_simd::{Isa, SimdOp};

use crate::catalog::Slot;

/// The threads that one query may use. The work is small, so more would only wait for each other.
pub static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)));

/// Fewer rows are scanned sooner than a thread starts.
const ROWS_FOR_A_THREAD: usize = if cfg!(test) { 4 } else { 16_384 };

/// A direction, at one byte a dimension, which ranks as well as four and scans four times as fast.
#[derive(Clone)]
pub struct Direction(Vec<i8>);

impl Direction {
    pub fn of(vector: &[f32]) -> Self {
        let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, x| x.abs().max(largest));
        Self(vector.iter().map(|x| (x / largest * 127.0).round() as i8).collect())
    }

    /// The middle of several directions. Matching a lesson by the middle of its text and its keys
    /// finds more than matching each, since what they share adds up and their accidents do not.
    /// The first, which is the lesson's own text, counts twice, so keys do not drown it.
    pub fn middle(directions: &[&Self]) -> Self {
        if let [only] = directions {
            return Self::clone(only);
        }
        let mut sum = vec![0.0; directions.first().map_or(0, |first| first.0.len())];
        for direction in directions.iter().chain(directions.first()) {
            let scale = direction.scale();
            sum.iter_mut().zip(&direction.0).for_each(|(sum, x)| *sum += f32::from(*x) * scale);
        }
        Self::of(&sum)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes.into_iter().map(u8::cast_signed).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().map(|x| x.cast_unsigned()).collect()
    }

    /// What makes it one unit long.
    fn scale(&self) -> f32 {
        (dot(&self.0, &self.0).max(1) as f32).sqrt().recip()
    }
}

/// One direction for each lesson that has one, side by side in memory.
#[derive(Default)]
pub struct Matrix {
    width: usize,
    values: Vec<i8>,
    /// Not a number where a lesson has no direction.
    scales: Vec<f32>,
}

impl Matrix {
    pub fn is_empty(&self) -> bool {
        self.width == 0
    }

    pub fn set(&mut self, slot: Slot, direction: &Direction) {
        self.width = direction.0.len();
        self.scales.resize(self.scales.len().max(slot + 1), f32::NAN);
        self.values.resize(self.scales.len() * self.width, 0);
        self.scales[slot] = direction.scale();
        self.values[slot * self.width..][..self.width].copy_from_slice(&direction.0);
    }

    pub fn get(&self, slot: Slot) -> Option<Direction> {
        self.scales.get(slot).filter(|scale| !scale.is_nan())?;
        Some(Direction(self.values[slot * self.width..][..self.width].to_vec()))
    }

    /// The cosine of `query` with each of `lessons`, or not a number where there is no direction.
    pub fn cosines(&self, query: &Direction, lessons: usize) -> Vec<f32> {
        let mut cosines = vec![f32::NAN; lessons];
        if self.is_empty() {
            return cosines;
        }
        let threads = (lessons / ROWS_FOR_A_THREAD).clamp(1, *THREADS);
        let rows = lessons.div_ceil(threads).max(1);
        let parts = self.values.chunks(rows * self.width).zip(self.scales.chunks(rows));
        let mut scans = parts
            .zip(cosines.chunks_mut(rows))
            .map(|((values, scales), cosines)| Scan { values, scales, query, cosines });
        std::thread::scope(|scope| {
            let own = scans.next();
            scans.for_each(|scan| drop(scope.spawn(|| scan.dispatch())));
            own.map(Scan::dispatch)
        });
        cosines
    }
}

/// A plain loop, which `dispatch` has compiled for the widest instructions that the CPU has.
struct Scan<'a> {
    values: &'a [i8],
    scales: &'a [f32],
    query: &'a Direction,
    cosines: &'a mut [f32],
}

impl SimdOp for Scan<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let Self { values, scales, query, cosines } = self;
        let scale = query.scale();
        let query: Vec<i16> = query.0.iter().map(|x| i16::from(*x)).collect();
        let rows = values.chunks_exact(query.len()).zip(scales);
        for (cosine, (row, row_scale)) in cosines.iter_mut().zip(rows) {
            *cosine = dot(row, &query) as f32 * row_scale * scale;
        }
    }
}

#[inline(always)]
fn dot<T: Copy + Into<i32>>(a: &[i8], b: &[T]) -> i32 {
    let mut sum = 0;
    for (a, b) in a.iter().zip(b) {
        sum += i32::from(*a) * (*b).into();
    }
    sum
}

/// The vectors that clients have uploaded for one model, each one unit long.
#[derive(Default)]
pub struct Uploaded(Vec<Option<Vec<f32>>>);

impl Uploaded {
    pub fn set(&mut self, slot: Slot, vector: Option<Vec<f32>>) {
        self.0.resize(self.0.len().max(slot + 1), None);
        self.0[slot] = vector.map(|vector| unit(&vector));
    }

    pub fn get(&self, slot: Slot) -> Option<&[f32]> {
        self.0.get(slot)?.as_deref()
    }

    /// The cosine of `query` with each vector of the same length.
    pub fn cosines(&self, query: &[f32]) -> impl Iterator<Item = (Slot, f32)> {
        let query = unit(query);
        self.0.iter().enumerate().filter_map(move |(slot, vector)| {
            let vector = vector.as_ref().filter(|vector| vector.len() == query.len())?;
            Some((slot, vector.iter().zip(&query).map(|(a, b)| a * b).sum()))
        })
    }
}

fn unit(vector: &[f32]) -> Vec<f32> {
    let length = vector.iter().map(|x| f64::from(*x).powi(2)).sum::<f64>().sqrt();
    vector.iter().map(|x| (f64::from(*x) / length.max(f64::MIN_POSITIVE)) as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::{Direction, Matrix};

    #[test]
    fn a_shared_scan_gives_each_lesson_its_own_cosine() {
        let at = |slot: usize| Direction::of(&[(slot as f32).cos(), (slot as f32).sin()]);
        let has_vector = |slot: &usize| *slot != 5 && *slot < 19;
        let mut matrix = Matrix::default();
        (0..23).filter(has_vector).for_each(|slot| matrix.set(slot, &at(slot)));
        for (slot, cosine) in matrix.cosines(&at(0), 23).into_iter().enumerate() {
            assert_eq!(cosine.is_nan(), !has_vector(&slot));
            assert!(cosine.is_nan() || (cosine - (slot as f32).cos()).abs() < 0.01);
        }
    }
}
