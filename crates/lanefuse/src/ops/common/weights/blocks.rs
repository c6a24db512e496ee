//! GGUF's block formats on the CPU, read in pieces of 32 weights. Each lane has a row of its own, so
//! scales are vectors too, and no sum crosses lanes.
//!
//! A block is a series of fields of up to four bytes. A packed panel has each field of eight rows side
//! by side, so that it is one load. Raw rows are transposed in registers.

use std::ops::Range;

use super::{Matrix, WeightFormat};
use crate::simd::{self, LaneRows, MAX_LANES, PANEL_ROWS, Simd, Words, read_field};

pub(crate) const PIECE_WEIGHTS: usize = 32;

const EACH_BYTE: u32 = 0x0101_0101;
const NIBBLES: u32 = 0x0f * EACH_BYTE;

/// The bytes in each field of a block, in order.
pub(super) fn field_widths(format: WeightFormat) -> Vec<usize> {
    use WeightFormat::*;
    let (before, after): (&[usize], &[usize]) = match format {
        Q4_0 | Q5_0 | Q8_0 => (&[2], &[]),
        Mxfp4 => (&[1], &[]),
        Q6K => (&[], &[2]),
        _ => (&[], &[]),
    };
    [before, &vec![4; format.block().1 / 4], after].concat()
}

/// Some rows of a matrix, one a lane. Offsets count bytes within a raw row.
///
/// Every method needs the rows to be valid host memory, and the offset to be that of such fields.
pub(crate) trait Fields<S: Simd> {
    /// Whether a field takes a load for each lane.
    const IS_SCATTERED: bool = false;

    unsafe fn one<const BYTES: usize>(&self, simd: S, offset: usize) -> S::Words;
    unsafe fn four_words(&self, simd: S, offset: usize) -> [S::Words; 4];

    /// Asks for the share of what follows that matches `bytes` of each row at this offset.
    fn prefetch_ahead(&self, offset: usize, bytes: usize);
}

pub(crate) struct RawRows {
    rows: LaneRows,
    /// The first row of the next lanes.
    ahead: *const u8,
    is_dense: bool,
}

impl RawRows {
    /// Lanes beyond `count` repeat the last row.
    #[inline(always)]
    pub(crate) fn new<S: Simd>(
        matrix: &Matrix,
        expert: usize,
        first: usize,
        count: usize,
        row_bytes: usize,
    ) -> Self {
        let mut rows = [std::ptr::null(); MAX_LANES];
        for (lane, row) in rows[..S::LANES].iter_mut().enumerate() {
            *row = matrix.row(expert, first + lane.min(count - 1));
        }
        Self {
            rows,
            ahead: matrix.row(expert, first + S::LANES),
            is_dense: matrix.row_step == row_bytes,
        }
    }
}

impl<S: Simd> Fields<S> for RawRows {
    const IS_SCATTERED: bool = S::LANES > 1;

    #[inline(always)]
    unsafe fn one<const BYTES: usize>(&self, simd: S, offset: usize) -> S::Words {
        // SAFETY: the caller vouches for the field.
        simd.words(|lane| unsafe { read_field::<BYTES>(self.rows[lane].add(offset)) })
    }

    #[inline(always)]
    unsafe fn four_words(&self, simd: S, offset: usize) -> [S::Words; 4] {
        // SAFETY: the caller vouches for the fields.
        unsafe { simd.load_transposed(&self.rows, offset) }
    }

    #[inline(always)]
    fn prefetch_ahead(&self, offset: usize, bytes: usize) {
        if self.is_dense {
            simd::prefetch_far(self.ahead.wrapping_add(offset * S::LANES), bytes * S::LANES);
        }
    }
}

pub(crate) struct Panels {
    /// The second is for lanes beyond the first's rows.
    starts: [*const u8; 2],
    /// The first lane's row within its panel.
    first: usize,
}

impl Panels {
    /// The rows of the first lane and of the ninth, which must be in whole panels.
    #[inline(always)]
    pub(crate) fn new(matrix: &Matrix, expert: usize, rows: [usize; 2]) -> Self {
        let start = |row: usize| matrix.row(expert, row / PANEL_ROWS * PANEL_ROWS);
        Self { starts: rows.map(start), first: rows[0] % PANEL_ROWS }
    }
}

impl<S: Simd> Fields<S> for Panels {
    #[inline(always)]
    unsafe fn one<const BYTES: usize>(&self, simd: S, offset: usize) -> S::Words {
        let within =
            offset * PANEL_ROWS + if S::LANES < PANEL_ROWS { self.first * BYTES } else { 0 };
        // SAFETY: the caller vouches for the field, which each of the panels' rows has.
        unsafe { simd.load_fields::<BYTES>(self.starts[0].add(within), self.starts[1].add(within)) }
    }

    #[inline(always)]
    unsafe fn four_words(&self, simd: S, offset: usize) -> [S::Words; 4] {
        let mut words = [simd.splat_word(0); 4];
        for (at, word) in words.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the fields.
            *word = unsafe { self.one::<4>(simd, offset + 4 * at) };
        }
        words
    }

    #[inline(always)]
    fn prefetch_ahead(&self, offset: usize, bytes: usize) {
        for start in &self.starts[..S::LANES.div_ceil(PANEL_ROWS)] {
            simd::prefetch_stream(start.wrapping_add(offset * PANEL_ROWS), bytes * PANEL_ROWS);
        }
    }
}

/// One block of raw rows, a word at a time. The pieces of a K-quant share most of their words, and
/// would each transpose them anew.
struct Transposed<S: Simd>([S::Words; WeightFormat::Q6K.block().1.div_ceil(4)]);

impl<S: Simd> Transposed<S> {
    /// The rows must have a block of so many bytes at this offset: fours of words, and perhaps a half.
    #[inline(always)]
    unsafe fn fill(&mut self, simd: S, rows: &impl Fields<S>, offset: usize, bytes: usize) {
        // SAFETY: the caller vouches for the block.
        unsafe {
            for (at, four) in self.0[..bytes / 4].as_chunks_mut().0.iter_mut().enumerate() {
                *four = rows.four_words(simd, offset + 16 * at);
            }
            if !bytes.is_multiple_of(4) {
                self.0[bytes / 4] = rows.one::<2>(simd, offset + bytes - 2);
            }
        }
    }
}

impl<S: Simd> Fields<S> for Transposed<S> {
    #[inline(always)]
    unsafe fn one<const BYTES: usize>(&self, _: S, offset: usize) -> S::Words {
        self.0[offset / 4]
    }

    #[inline(always)]
    unsafe fn four_words(&self, _: S, offset: usize) -> [S::Words; 4] {
        let words = &self.0[offset / 4..][..4];
        [words[0], words[1], words[2], words[3]]
    }

    #[inline(always)]
    fn prefetch_ahead(&self, _: usize, _: usize) {}
}

/// Weight i is `scales[i / 16] * (code - zero) + offset`, with byte i of the codes.
pub(crate) struct Piece<S: Simd> {
    pub(crate) codes: [S::Words; 8],
    pub(crate) scales: [S::Vector; 2],
    pub(crate) offset: S::Vector,
}

/// The code of a weight of zero. Only q8_0's codes may be signed.
#[inline(always)]
pub(crate) const fn zero_code<S: Simd>(format: WeightFormat) -> u8 {
    match format {
        WeightFormat::Q4_0 => 8,
        WeightFormat::Mxfp4 => 12,
        WeightFormat::Q5_0 => 16,
        WeightFormat::Q6K => 32,
        WeightFormat::Q8_0 => S::SIGNED_BIAS,
        _ => 0,
    }
}

/// What a kernel knows of a block format when it is compiled.
pub(crate) struct Blocks<const FORMAT: usize>;

impl<const FORMAT: usize> Blocks<FORMAT> {
    pub(crate) const FORMAT: WeightFormat = WeightFormat::ALL[FORMAT];
    pub(crate) const BYTES: usize = Self::FORMAT.block().1;
    pub(crate) const PIECES: usize = Self::FORMAT.block().0 / PIECE_WEIGHTS;
    pub(crate) const HAS_OFFSET: bool = {
        use WeightFormat::*;
        matches!(Self::FORMAT, Q4_1 | Q5_1 | Q4K | Q5K)
    };

    /// Calls `visit(number, piece)` along the rows. Each piece asks for its share of what follows,
    /// since a whole block's lines at once would wait for each other. That starts a block further
    /// on, as a block's first piece may read its last bytes.
    ///
    /// `IS_LIGHT` says that a visit costs no more than reading its piece.
    ///
    /// # Safety
    ///
    /// The rows must be valid, and have these blocks of this format.
    #[inline(always)]
    pub(crate) unsafe fn for_each_piece<const IS_LIGHT: bool, S: Simd, R: Fields<S>>(
        simd: S,
        rows: &R,
        blocks: Range<usize>,
        mut visit: impl FnMut(usize, Piece<S>),
    ) {
        let (transposes, share) = (R::IS_SCATTERED && Self::PIECES > 1, Self::BYTES / Self::PIECES);
        let mut transposed = Transposed([simd.splat_word(0); _]);
        for block in blocks {
            let offset = block * Self::BYTES;
            if transposes {
                // SAFETY: the caller vouches for the block.
                unsafe { transposed.fill(simd, rows, offset, Self::BYTES) };
            }
            Self::for_each_place(
                // This saves shifts. With panels it was measured to lose.
                const { IS_LIGHT && R::IS_SCATTERED && Self::PIECES == 8 },
                #[inline(always)]
                |place| {
                    rows.prefetch_ahead(offset + Self::BYTES + place * share, share);
                    // SAFETY: the caller vouches for the block.
                    let piece = unsafe {
                        match transposes {
                            true => Self::piece(simd, &transposed, 0, place),
                            false => Self::piece(simd, rows, offset, place),
                        }
                    };
                    visit(block * Self::PIECES + place, piece);
                },
            );
        }
    }

    #[inline(always)]
    fn for_each_place(unrolls_eight: bool, mut visit: impl FnMut(usize)) {
        if unrolls_eight {
            let _ =
                [visit(0), visit(1), visit(2), visit(3), visit(4), visit(5), visit(6), visit(7)];
        } else {
            for place in 0..Self::PIECES {
                visit(place);
            }
        }
    }

    /// Piece `place` of the block at `block`.
    ///
    /// # Safety
    ///
    /// The rows must be valid, and have a block of this format at that offset.
    #[inline(always)]
    pub(crate) unsafe fn piece<S: Simd>(
        simd: S,
        rows: &impl Fields<S>,
        block: usize,
        place: usize,
    ) -> Piece<S> {
        // SAFETY: the caller's promises are passed on.
        let (codes, (scales, offset)) = unsafe {
            (Self::codes(simd, rows, block, place), Self::scales(simd, rows, block, place))
        };
        Piece { codes, scales, offset }
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(
        simd: S,
        rows: &impl Fields<S>,
        block: usize,
        place: usize,
    ) -> [S::Words; 8] {
        use WeightFormat::*;
        /// Twice the values, which are then whole, plus 12.
        const MXFP4: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

        // SAFETY: each offset is that of fields in the format's block, which the caller vouches for.
        unsafe {
            let mut codes = match Self::FORMAT {
                Q8_0 => {
                    let mut codes = eight_words(simd, rows, block + 2);
                    for codes in &mut codes {
                        *codes = codes.xor(simd.splat_word(u32::from(S::SIGNED_BIAS) * EACH_BYTE));
                    }
                    return codes;
                }
                Q4K | Q5K => {
                    let words =
                        eight_words(simd, rows, block + Self::BYTES - 128 + 32 * (place / 2));
                    bit_fields(words, 4 * (place % 2), NIBBLES)
                }
                Q6K => {
                    let words =
                        eight_words(simd, rows, block + 64 * (place / 4) + 32 * (place % 2));
                    bit_fields(words, 4 * (place % 4 / 2), NIBBLES)
                }
                _ => {
                    let [a, b, c, d] = rows.four_words(simd, block + Self::BYTES - 16);
                    bit_fields(
                        [a, b, c, d, a.right(4), b.right(4), c.right(4), d.right(4)],
                        0,
                        NIBBLES,
                    )
                }
            };
            let high = match Self::FORMAT {
                Q5K => bit_fields(eight_words(simd, rows, block + 16), place, EACH_BYTE),
                Q6K => bit_fields(
                    eight_words(simd, rows, block + 128 + 32 * (place / 4)),
                    2 * (place % 4),
                    3 * EACH_BYTE,
                ),
                Q5_0 | Q5_1 => {
                    let mut high = [rows.one::<4>(simd, block + Self::BYTES - 20); 8];
                    for (at, high) in high.iter_mut().enumerate() {
                        // The product moves each of four bits to a byte of its own.
                        *high = high.right(4 * at as u32).and(15).times(0x0020_4081).and(EACH_BYTE);
                    }
                    high
                }
                Mxfp4 => {
                    for codes in &mut codes {
                        *codes = codes.look_up(&MXFP4);
                    }
                    return codes;
                }
                _ => return codes,
            };
            for at in 0..8 {
                codes[at] = codes[at].or(high[at].left(4));
            }
            codes
        }
    }

    /// The scales, and the offset.
    #[inline(always)]
    unsafe fn scales<S: Simd>(
        simd: S,
        rows: &impl Fields<S>,
        block: usize,
        place: usize,
    ) -> ([S::Vector; 2], S::Vector) {
        use WeightFormat::*;
        use simd::Vector;

        let (zero, byte) = (simd.splat(0.0), 8 * (place % 4) as u32);
        // SAFETY: each offset is that of fields in the format's block, which the caller vouches for.
        unsafe {
            match Self::FORMAT {
                Q4_1 | Q5_1 => {
                    let both = rows.one::<4>(simd, block);
                    ([simd.widen_f16(both); 2], simd.widen_f16(both.right(16)))
                }
                Mxfp4 => {
                    // The bits of 2^-127 are not those that an exponent of 0 gives.
                    let power = simd.reinterpret(rows.one::<1>(simd, block).left(23));
                    let power = power.max(simd.splat(f32::MIN_POSITIVE / 2.0)) * simd.splat(0.5);
                    ([power.min(simd.splat(f32::from_bits(254 << 23))); 2], zero)
                }
                Q4K | Q5K => {
                    let [both, scales, minima, late] = rows.four_words(simd, block);
                    let scale = simd.widen_f16(both) * simd.convert(six_bits(scales, late, place));
                    let minimum = simd.convert(six_bits(minima, late.right(4), place));
                    ([scale; 2], (zero - simd.widen_f16(both.right(16))) * minimum)
                }
                Q6K => {
                    let scale = simd.widen_f16(rows.one::<2>(simd, block + 208));
                    let two =
                        rows.one::<4>(simd, block + 192 + 4 * (place / 2)).right(2 * byte % 32);
                    let (first, second) =
                        (two.left(24).right_signed(24), two.left(16).right_signed(24));
                    ([scale * simd.convert(first), scale * simd.convert(second)], zero)
                }
                _ => ([simd.widen_f16(rows.one::<2>(simd, block)); 2], zero),
            }
        }
    }
}

#[inline(always)]
unsafe fn eight_words<S: Simd>(simd: S, rows: &impl Fields<S>, offset: usize) -> [S::Words; 8] {
    // SAFETY: the caller vouches for the fields.
    let ([a, b, c, d], [e, f, g, h]) =
        unsafe { (rows.four_words(simd, offset), rows.four_words(simd, offset + 16)) };
    [a, b, c, d, e, f, g, h]
}

#[inline(always)]
fn bit_fields<W: Words>(mut words: [W; 8], shift: usize, mask: u32) -> [W; 8] {
    for word in &mut words {
        *word = word.right(shift as u32).and(mask);
    }
    words
}

/// A piece's scale or minimum. The last four pieces have their low bits in `late`, and their top bits
/// above the first four's.
#[inline(always)]
fn six_bits<W: Words>(early: W, late: W, place: usize) -> W {
    let four = if place < 4 { early } else { late.and(NIBBLES).or(early.right(2).and(!NIBBLES)) };
    four.right(8 * (place % 4) as u32).and(63)
}

/// Evaluates `$body` with the constant `$FORMAT` as the number of a format of blocks.
macro_rules! with_blocks {
    ($format:expr, $FORMAT:ident => $body:expr) => {
        with_blocks!($format, $FORMAT => $body; Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Mxfp4 Q4K Q5K Q6K)
    };
    ($format:expr, $FORMAT:ident => $body:expr; $($name:ident)*) => {
        match $format {
            $($crate::WeightFormat::$name => {
                const $FORMAT: usize = $crate::WeightFormat::$name as usize;
                $body
            })*
            _ => unreachable!("floats have no blocks"),
        }
    };
}
pub(crate) use with_blocks;
