//! A stand-in for NCCL and RCCL, for the simulator, whose device memory is the host's.
//!
//! It is a non-blocking communicator: each call is in progress on a thread until the ranks have
//! swapped their data through files, and another call meanwhile is an error.
//!
//! With `STAND_IN_STUCK_UNTIL`, collectives are queued and never run. An abort makes that file.
//! `STAND_IN_LATER_STATUS` is then what the communicator reports once one has been queued.

#![allow(non_snake_case)]

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, slice};

const SUCCESS: i32 = 0;
const INVALID_ARGUMENT: i32 = 4;
const INVALID_USAGE: i32 = 5;
const IN_PROGRESS: i32 = 7;

#[repr(C)]
struct Id([u8; 128]);

#[repr(C)]
struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
}

struct Comm {
    prefix: String,
    rank: usize,
    ranks: usize,
    swaps: AtomicUsize,
    state: AtomicI32,
    is_aborted: AtomicBool,
    worker: Mutex<Option<JoinHandle<()>>>,
}

/// `None` if it was aborted.
type Job = Box<dyn FnOnce(&Comm) -> Option<()> + Send>;

thread_local!(static GROUP: RefCell<Option<Vec<(&'static Comm, Job)>>> = const { RefCell::new(None) });

impl Comm {
    /// Every rank's bytes.
    fn swap(&self, own: &[u8]) -> Option<Vec<Vec<u8>>> {
        let path = |swap: usize, rank| PathBuf::from(format!("{}-{swap}-{rank}", self.prefix));
        let swap = self.swaps.fetch_add(1, SeqCst);
        let draft = path(swap, self.rank).with_extension("draft");
        fs::write(&draft, own).and_then(|()| fs::rename(draft, path(swap, self.rank))).unwrap();
        let wait_for = |rank| loop {
            match fs::read(path(swap, rank)) {
                Ok(bytes) => return Some(bytes),
                Err(_) if self.is_aborted.load(SeqCst) => return None,
                Err(_) => thread::sleep(Duration::from_micros(200)),
            }
        };
        let all = (0..self.ranks).map(wait_for).collect::<Option<_>>()?;
        let _ = fs::remove_file(path(swap.wrapping_sub(1), self.rank));
        Some(all)
    }

    fn begin(&'static self, jobs: Vec<Job>) -> i32 {
        if env::var_os("STAND_IN_STUCK_UNTIL").is_some() {
            return SUCCESS;
        } else if self.state.swap(IN_PROGRESS, SeqCst) != SUCCESS {
            return INVALID_USAGE;
        }
        *self.worker.lock().unwrap() = Some(thread::spawn(move || {
            if jobs.into_iter().try_for_each(|job| job(self)).is_some() {
                self.state.store(SUCCESS, SeqCst);
            }
        }));
        IN_PROGRESS
    }

    fn queue(&'static self, job: impl FnOnce(&Comm) -> Option<()> + Send + 'static) -> i32 {
        GROUP.with_borrow_mut(|group| match group {
            Some(group) => {
                group.push((self, Box::new(job)));
                SUCCESS
            }
            None => self.begin(vec![Box::new(job)]),
        })
    }
}

fn memory<'a>(address: usize, bytes: usize) -> &'a mut [u8] {
    // SAFETY: the caller of the collective has left this memory to it.
    unsafe { slice::from_raw_parts_mut(address as *mut u8, bytes) }
}

fn size(datatype: i32) -> usize {
    [1, 1, 4, 4, 8, 8, 2, 4, 8, 2][datatype as usize]
}

fn decode(datatype: i32, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match datatype {
        1 | 3 | 5 => bits as f64,
        2 => (bits as i32).into(),
        4 => bits as i64 as f64,
        6 => {
            let single = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
            f64::from(f32::from_bits(single as u32)) * 2f64.powi(112)
        }
        7 => f32::from_bits(bits as u32).into(),
        9 => f32::from_bits((bits as u32) << 16).into(),
        _ => panic!("no type {datatype}"),
    }
}

/// 16-bit floats are cut off, not rounded.
fn encode(datatype: i32, value: f64) -> u64 {
    let single = |value: f64| u64::from((value as f32).to_bits());
    match datatype {
        1 | 3 | 5 => value as u64,
        2 | 4 => value as i64 as u64,
        6 => single(value) >> 16 & 0x8000 | single(value.abs() * 2f64.powi(-112)) >> 13,
        7 => single(value),
        _ => single(value) >> 16,
    }
}

/// Combines the ranks' `count` elements, and writes those that this rank `keeps`.
fn reduce(
    comm: &'static Comm,
    [from, to, count]: [usize; 3],
    [datatype, reduction]: [i32; 2],
    keeps: Range<usize>,
) -> i32 {
    let (size, combine): (_, fn(f64, f64) -> f64) = match reduction {
        0 => (size(datatype), |a, b| a + b),
        2 => (size(datatype), f64::max),
        3 => (size(datatype), f64::min),
        _ => return INVALID_ARGUMENT,
    };
    comm.queue(move |comm| {
        let all = comm.swap(memory(from, count * size))?;
        for (result, at) in memory(to, keeps.len() * size).chunks_mut(size).zip(keeps) {
            let values = all.iter().map(|it| decode(datatype, &it[at * size..][..size]));
            result
                .copy_from_slice(&encode(datatype, values.reduce(combine)?).to_le_bytes()[..size]);
        }
        Some(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut Id) -> i32 {
    let name = format!("swap-{}", UNIX_EPOCH.elapsed().unwrap().as_nanos());
    id.0 = [0; 128];
    id.0[100..][..name.len()].copy_from_slice(name.as_bytes());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    made: &mut Option<&'static Comm>,
    ranks: i32,
    id: Id,
    rank: i32,
    &Config { size, magic, version, blocking }: &Config,
) -> i32 {
    let name = CStr::from_bytes_until_nul(&id.0[100..]).unwrap().to_str().unwrap();
    if size < 20 || magic != 0xcafe_beef || version < 21_400 || blocking != 0 || name.is_empty() {
        return INVALID_ARGUMENT;
    }
    let comm = made.insert(Box::leak(Box::new(Comm {
        prefix: env::temp_dir().join(name).display().to_string(),
        rank: rank as usize,
        ranks: ranks as usize,
        swaps: 0.into(),
        state: SUCCESS.into(),
        is_aborted: false.into(),
        worker: None.into(),
    })));
    ncclCommFinalize(comm)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(comm: &'static Comm) -> i32 {
    comm.queue(|comm| comm.swap(&[]).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(comm: &Comm, state: &mut i32) -> i32 {
    *state = comm.state.load(SeqCst);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(comm: &Comm) -> i32 {
    comm.state.swap(INVALID_USAGE, SeqCst)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(comm: &Comm) -> i32 {
    comm.is_aborted.store(true, SeqCst);
    comm.worker.lock().unwrap().take().map(JoinHandle::join);
    env::var_os("STAND_IN_STUCK_UNTIL").map(|file| fs::write(file, ""));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> i32 {
    GROUP.set(Some(Vec::new()));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> i32 {
    let (comms, jobs): (Vec<_>, _) = GROUP.take().unwrap().into_iter().unzip();
    comms.first().map_or(SUCCESS, |comm| comm.begin(jobs))
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: usize,
    to: usize,
    count: usize,
    datatype: i32,
    reduction: i32,
    comm: &'static Comm,
    stream: usize,
) -> i32 {
    if env::var_os("STAND_IN_STUCK_UNTIL").is_some() {
        println!("QUEUED on stream {stream}: an all-reduce");
        let later = env::var("STAND_IN_LATER_STATUS");
        comm.state.store(later.map_or(SUCCESS, |it| it.parse().unwrap()), SeqCst);
    }
    reduce(comm, [from, to, count], [datatype, reduction], 0..count)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: usize,
    to: usize,
    each: usize,
    datatype: i32,
    reduction: i32,
    comm: &'static Comm,
) -> i32 {
    let own = comm.rank * each..(comm.rank + 1) * each;
    reduce(comm, [from, to, each * comm.ranks], [datatype, reduction], own)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    from: usize,
    to: usize,
    count: usize,
    datatype: i32,
    reduction: i32,
    root: i32,
    comm: &'static Comm,
) -> i32 {
    let kept = if comm.rank == root as usize { count } else { 0 };
    reduce(comm, [from, to, count], [datatype, reduction], 0..kept)
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: usize,
    to: usize,
    each: usize,
    datatype: i32,
    comm: &'static Comm,
) -> i32 {
    comm.queue(move |comm| {
        let all = comm.swap(memory(from, each * size(datatype)))?.concat();
        Some(memory(to, all.len()).copy_from_slice(&all))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: usize,
    to: usize,
    count: usize,
    datatype: i32,
    root: i32,
    comm: &'static Comm,
) -> i32 {
    let bytes = count * size(datatype);
    comm.queue(move |comm| {
        let all = comm.swap(memory(from, bytes))?;
        Some(memory(to, bytes).copy_from_slice(&all[root as usize]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_status: i32) -> *const c_char {
    c"as the stand-in says".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError() -> *const c_char {
    c"".as_ptr()
}
