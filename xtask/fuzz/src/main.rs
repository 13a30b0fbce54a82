//! `fuzzer TARGET CORPUS [OPTION]...` runs libFuzzer on one target.
#![allow(unsafe_code, reason = "libFuzzer has a C interface")]

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs, panic, process, slice};

static TARGET: OnceLock<fuzz::Target> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        run: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    fn LLVMFuzzerMutate(data: *mut u8, size: usize, room: usize) -> usize;
}

fn main() {
    let mut words: Vec<_> = env::args().collect();
    let name = words.remove(1);
    let (_, target) = fuzz::TARGETS.iter().find(|(known, _)| *known == name).expect("a target");
    TARGET.get_or_init(|| *target);
    let corpus = Path::new(&words[1]);
    if corpus.is_dir() {
        for (number, seed) in fuzz::seeds(&name).into_iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("writing a seed");
        }
    }

    // A panic in a task or on another thread is a finding too.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));

    let words: Vec<_> = words.into_iter().map(|word| CString::new(word).unwrap()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    let (mut count, mut first) = (pointers.len() as c_int, pointers.as_ptr());
    // SAFETY: these are `count` C strings that outlive the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut count, &mut first, run) });
}

unsafe extern "C" fn run(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer passes `size` bytes.
    let input = if size == 0 { &[] } else { unsafe { slice::from_raw_parts(data, size) } };
    TARGET.get().expect("main chose a target")(input);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    size: usize,
    room: usize,
    seed: u32,
) -> usize {
    // SAFETY: libFuzzer passes `size` bytes in a buffer of `room`.
    unsafe {
        match fuzz::mutate::mutate(slice::from_raw_parts(data, size), seed.into()) {
            Some(changed) if changed.len() <= room => {
                data.copy_from_nonoverlapping(changed.as_ptr(), changed.len());
                changed.len()
            }
            _ => LLVMFuzzerMutate(data, size, room),
        }
    }
}
