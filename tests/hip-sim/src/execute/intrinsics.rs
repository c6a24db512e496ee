//! Models of AMD's intrinsics. To add one, write its function and give it a row in [`MODELS`].
//!
//! Each takes the intrinsic's arguments in order, and may leave out the last ones.

use std::arch::asm;

use super::dpp::{self, ROW, Source};
use super::mfma;
use super::round::{ROUND, Stop};
use super::thread::{DispatchPacket, HiddenArguments, STATE};

pub(crate) struct Model {
    /// The name after `llvm.amdgcn.`.
    pub intrinsic: &'static str,
    pub function: *const (),
    /// Whether threads meet here. If so, the function takes the call's site first.
    pub meets: bool,
}

const fn alone(intrinsic: &'static str, function: *const ()) -> Model {
    Model { intrinsic, function, meets: false }
}

const fn together(intrinsic: &'static str, function: *const ()) -> Model {
    Model { intrinsic, function, meets: true }
}

pub(crate) const MODELS: &[Model] = &[
    alone("workitem.id.x", thread_index as _),
    alone("workgroup.id.x", block_index as _),
    alone("dispatch.ptr", dispatch_packet as _),
    alone("implicitarg.ptr", hidden_arguments as _),
    alone("mbcnt.lo", count_low_lanes_before as _),
    alone("mbcnt.hi", count_high_lanes_before as _),
    alone("exp2.f32", exp2 as _),
    alone("log.f32", log2 as _),
    alone("rcp.f32", reciprocal as _),
    alone("rsq.f32", reciprocal_sqrt as _),
    alone("fmed3.f32", median as _),
    alone("cvt.pk.fp8.f32", pack_fp8 as _),
    alone("perm", permute_bytes as _),
    alone("sdot4", signed_dot as _),
    alone("sudot4", mixed_dot as _),
    // These only matter when some lanes are inactive, which no exchange here allows.
    alone("set.inactive.i32", unchanged as _),
    alone("strict.wwm.i32", unchanged as _),
    together("s.barrier", block_barrier as _),
    together("wave.barrier", wave_barrier as _),
    together("ballot.i32", ballot as _),
    together("ballot.i64", ballot as _),
    together("readlane.i32", read_lane as _),
    together("readlane.i64", read_wide_lane as _),
    together("readlane.f32", read_float_lane as _),
    together("readfirstlane.i32", read_first_lane as _),
    together("writelane.i32", write_lane as _),
    together("ds.bpermute", backward_permute as _),
    together("ds.swizzle", swizzle as _),
    together("update.dpp.i32", update_dpp as _),
    together("mov.dpp.i32", move_dpp as _),
    together("permlanex16.i32", permute_across_rows as _),
    together("mfma.f32.16x16x16f16", mfma::of_f16 as _),
    together("mfma.f32.16x16x16bf16.1k", mfma::of_bf16 as _),
];

/// LLVM's `i1`, of which only the lowest bit is defined.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Bit(u32);

impl Bit {
    fn is_set(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Ends the launch, as an illegal instruction does on hardware.
fn trap() -> ! {
    // SAFETY: the signal handler abandons this fiber, whose frames own nothing.
    unsafe { asm!("ud2", options(noreturn)) }
}

extern "C" fn thread_index() -> u32 {
    ROUND.thread() as u32
}

extern "C" fn block_index() -> u32 {
    STATE.block.get() as u32
}

extern "C" fn dispatch_packet() -> *const DispatchPacket {
    STATE.dispatch.as_ptr()
}

extern "C" fn hidden_arguments() -> *const HiddenArguments {
    STATE.hidden.as_ptr()
}

fn count_lanes_before(mask: u64) -> u32 {
    (mask & ((1 << ROUND.lane()) - 1)).count_ones()
}

extern "C" fn count_low_lanes_before(mask: u32, sum: u32) -> u32 {
    sum.wrapping_add(count_lanes_before(u64::from(mask)))
}

extern "C" fn count_high_lanes_before(mask: u32, sum: u32) -> u32 {
    sum.wrapping_add(count_lanes_before(u64::from(mask) << 32))
}

/// The hardware's approximations neither take nor give subnormal values.
fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

extern "C" fn exp2(x: f32) -> f32 {
    flush(x.exp2())
}

extern "C" fn log2(x: f32) -> f32 {
    flush(x).log2()
}

extern "C" fn reciprocal(x: f32) -> f32 {
    flush(flush(x).recip())
}

extern "C" fn reciprocal_sqrt(x: f32) -> f32 {
    flush(x).sqrt().recip()
}

/// With a NaN among them, it is the least of the others.
extern "C" fn median(a: f32, b: f32, c: f32) -> f32 {
    match a.is_nan() || b.is_nan() || c.is_nan() {
        true => a.min(b).min(c),
        false => a.min(b).max(a.max(b).min(c)),
    }
}

/// As on gfx942: e4m3fnuz, rounded to nearest even, and NaN for what is beyond its range.
fn to_fp8(x: f32) -> u32 {
    const NAN: u32 = 0x80;
    const LEAST_NORMAL_LOG2: i32 = -7;
    if x.is_nan() || x.abs() >= 248.0 {
        return NAN;
    }
    let binade = ((x.abs().to_bits() >> 23) as i32 - 127).max(LEAST_NORMAL_LOG2);
    let eighths = (x.abs() * 2f32.powi(3 - binade)).round_ties_even() as u32;
    let code = eighths + 8 * (binade - LEAST_NORMAL_LOG2) as u32;
    if code != 0 && x < 0.0 { code | 0x80 } else { code }
}

extern "C" fn pack_fp8(a: f32, b: f32, old: u32, is_high_half: Bit) -> u32 {
    let shift = if is_high_half.is_set() { 16 } else { 0 };
    old & !(0xffff << shift) | (to_fp8(a) | to_fp8(b) << 8) << shift
}

/// Only the selectors below 8, which name a byte.
extern "C" fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let table = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    let pick = |selector: u8| table.get(usize::from(selector)).copied().unwrap_or_else(|| trap());
    u32::from_le_bytes(selectors.to_le_bytes().map(pick))
}

extern "C" fn signed_dot(a: u32, b: u32, sum: i32, saturate: Bit) -> i32 {
    mixed_dot(Bit(1), a, Bit(1), b, sum, saturate)
}

extern "C" fn mixed_dot(
    a_signed: Bit,
    a: u32,
    b_signed: Bit,
    b: u32,
    sum: i32,
    saturate: Bit,
) -> i32 {
    let byte = |word: u32, signed: Bit, at: u32| match (word >> (8 * at)) as u8 {
        byte if signed.is_set() => i32::from(byte as i8),
        byte => i32::from(byte),
    };
    let dot = (0..4).map(|at| byte(a, a_signed, at) * byte(b, b_signed, at)).sum();
    if saturate.is_set() { sum.saturating_add(dot) } else { sum.wrapping_add(dot) }
}

extern "C" fn unchanged(value: u32) -> u32 {
    value
}

extern "C" fn block_barrier(site: u32) {
    ROUND.wait_at(Stop::BlockBarrier { site });
}

extern "C" fn wave_barrier(site: u32) {
    ROUND.wait_at(Stop::WaveBarrier { site });
}

extern "C" fn ballot(site: u32, vote: Bit) -> u64 {
    STATE.exchange(site, 0, vote.is_set().into());
    STATE.votes()
}

extern "C" fn read_lane(site: u32, value: u32, source: u32) -> u32 {
    let source = source & (STATE.wave.get() as u32 - 1);
    STATE.exchange(site, source, value)[source as usize].get()
}

extern "C" fn read_float_lane(site: u32, value: f32, source: u32) -> f32 {
    f32::from_bits(read_lane(site, value.to_bits(), source))
}

/// The compiler joins the reads of an address's two halves into this.
extern "C" fn read_wide_lane(site: u32, value: u64, source: u32) -> u64 {
    let [low, high] = [0, 32].map(|shift| read_lane(site, (value >> shift) as u32, source));
    u64::from(high) << 32 | u64::from(low)
}

extern "C" fn read_first_lane(site: u32, value: u32) -> u32 {
    read_lane(site, value, 0)
}

extern "C" fn write_lane(site: u32, value: u32, target: u32, old: u32) -> u32 {
    let value = STATE.exchange(site, target, value)[0].get();
    if ROUND.lane() == target as usize { value } else { old }
}

extern "C" fn backward_permute(site: u32, byte_address: u32, value: u32) -> u32 {
    let lanes = STATE.exchange(site, 0, value);
    lanes[(byte_address as usize / 4) & (lanes.len() - 1)].get()
}

/// Only the mode that masks lane numbers within each 32 lanes.
extern "C" fn swizzle(site: u32, value: u32, pattern: u32) -> u32 {
    if pattern >> 15 != 0 {
        trap();
    }
    let lanes = STATE.exchange(site, 0, value);
    let [and, or, xor] = [0, 5, 10].map(|shift| (pattern as usize >> shift) % 32);
    let lane = ROUND.lane();
    lanes[lane / 32 * 32 + ((lane & and | or) ^ xor)].get()
}

extern "C" fn update_dpp(
    site: u32,
    old: u32,
    value: u32,
    control: u32,
    rows: u32,
    banks: u32,
    zero_fill: Bit,
) -> u32 {
    let lanes = STATE.exchange(site, 0, value);
    let lane = ROUND.lane();
    let enabled = (rows >> (lane / ROW)) & (banks >> (lane % ROW / 4)) & 1 == 1;
    match dpp::source(control as usize, lane, lanes.len()) {
        Source::Unsupported => trap(),
        Source::Lane(source) if enabled => lanes[source].get(),
        Source::Nowhere if enabled && zero_fill.is_set() => 0,
        _ => old,
    }
}

extern "C" fn move_dpp(
    site: u32,
    value: u32,
    control: u32,
    rows: u32,
    banks: u32,
    zero_fill: Bit,
) -> u32 {
    const UNDEFINED: u32 = u32::MAX;
    update_dpp(site, UNDEFINED, value, control, rows, banks, zero_fill)
}

extern "C" fn permute_across_rows(site: u32, _old: u32, value: u32, low: u32, high: u32) -> u32 {
    let lanes = STATE.exchange(site, 0, value);
    let lane = ROUND.lane();
    let places = u64::from(high) << 32 | u64::from(low);
    let place = (places >> (lane % ROW * 4)) as usize % ROW;
    lanes[(lane ^ ROW) / ROW * ROW + place].get()
}
