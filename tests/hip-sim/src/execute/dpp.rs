//! Which lane a DPP control reads. A wave is made of rows of 16 lanes.

pub(super) const ROW: usize = 16;

pub(super) enum Source {
    Lane(usize),
    /// The control points outside the row or the wave.
    Nowhere,
    /// Hardware with this wave size has no such control.
    Unsupported,
}

#[inline(always)]
pub(super) fn source(control: usize, lane: usize, wave: usize) -> Source {
    let (row, place, amount) = (lane / ROW * ROW, lane % ROW, control % ROW);
    let only_if =
        |exists: bool, lane: usize| if exists { Source::Lane(lane) } else { Source::Nowhere };
    match (control, wave) {
        // quad_perm
        (0x000..=0x0ff, _) => Source::Lane(lane / 4 * 4 + (control >> (lane % 4 * 2)) % 4),
        // row_shl, row_shr, row_ror
        (0x101..=0x10f, _) => only_if(place + amount < ROW, lane + amount),
        (0x111..=0x11f, _) => only_if(place >= amount, lane.wrapping_sub(amount)),
        (0x121..=0x12f, _) => Source::Lane(row + (place + ROW - amount) % ROW),
        // wave_shl:1, wave_rol:1, wave_shr:1, wave_ror:1
        (0x130, 64) => only_if(lane + 1 < wave, lane + 1),
        (0x134, 64) => Source::Lane((lane + 1) % wave),
        (0x138, 64) => only_if(lane >= 1, lane.wrapping_sub(1)),
        (0x13c, 64) => Source::Lane((lane + wave - 1) % wave),
        // row_mirror, row_half_mirror
        (0x140, _) => Source::Lane(lane ^ 15),
        (0x141, _) => Source::Lane(lane ^ 7),
        // row_bcast:15, row_bcast:31
        (0x142, 64) => only_if(row > 0, row.wrapping_sub(1)),
        (0x143, 64) => only_if(lane >= 32, 31),
        // row_share, row_xmask
        (0x150..=0x15f, 32) => Source::Lane(row + amount),
        (0x160..=0x16f, 32) => Source::Lane(lane ^ amount),
        _ => Source::Unsupported,
    }
}
