use std::io::Cursor;

use super::*;

const SAMPLE: &[u8] = include_bytes!("sample-v1.pack");

fn sample() -> PackBuilder {
    let mut pack = PackBuilder::default();
    pack.add_keyed(1, [10, 11], b"two entry points");
    pack.add_keyed(2, [20], b"another architecture");
    pack
}

/// Each record's keys and image.
fn read_all(pack: &[u8]) -> Result<Vec<(u128, u128, Vec<u8>)>, Flaw> {
    let mut file = Cursor::new(pack);
    let records = read_records(&mut file)?;
    let images_start = file.position();
    let read = |it: &Record| Ok((it.target, it.kernel, it.image.read(&mut file, images_start)?));
    records.iter().map(read).collect()
}

#[test]
fn a_stored_pack_of_version_1_opens() {
    let expected = [
        (1, 10, b"two entry points".to_vec()),
        (1, 11, b"two entry points".to_vec()),
        (2, 20, b"another architecture".to_vec()),
    ];
    assert_eq!(read_all(SAMPLE).unwrap(), expected);
    assert_eq!(sample().to_bytes(), SAMPLE, "a new format needs a new version and sample");
}

#[test]
fn every_truncation_is_found_on_opening() {
    for length in MAGIC.len()..SAMPLE.len() {
        let outcome = read_records(&mut Cursor::new(&SAMPLE[..length]));
        assert!(matches!(outcome, Err(Flaw::Truncated)), "{length}: {outcome:?}");
    }
}

#[test]
fn every_flipped_bit_is_found() {
    for bit in 0..SAMPLE.len() * 8 {
        let mut damaged = SAMPLE.to_vec();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(read_all(&damaged).is_err(), "{bit}");
    }
}

#[test]
fn another_version_is_told_from_another_kind_of_file() {
    let newer = [b"lanefuse-pack-2\n", &SAMPLE[MAGIC.len()..]].concat();
    assert!(matches!(read_all(&newer), Err(Flaw::OtherFormat)));
    for other in [&b""[..], b"lanefuse", b"lanefuse-kern-1\n and so on"] {
        assert!(matches!(read_all(other), Err(Flaw::NotAPack)));
    }
}

#[test]
fn huge_claims_are_refused_before_anything_is_allocated() {
    let mut endless = SAMPLE.to_vec();
    endless[MAGIC.len()..][..8].fill(0xff);
    assert!(matches!(read_all(&endless), Err(Flaw::Damaged)));

    let claiming = |offset, bytes| {
        let mut pack = sample();
        pack.records[0].image = Extent { offset, bytes, checksum: 0 };
        read_all(&pack.to_bytes())
    };
    assert!(matches!(claiming(0, u64::MAX), Err(Flaw::Damaged)));
    assert!(matches!(claiming(u64::MAX, 1), Err(Flaw::Truncated)));
}
