use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::text::{decode, pieces};
use super::*;
use crate::train::Encoding;

const VOCABULARY: usize = 1000;

/// As llm.c's `write_datafile` does.
fn token_file(ids: impl ExactSizeIterator<Item = u32>, is_wide: bool) -> Vec<u8> {
    let (magic, version, id_bytes) = if is_wide { (20240801, 7, 4) } else { (20240520, 1, 2) };
    let mut bytes = [magic, version, ids.len() as u32].map(u32::to_le_bytes).concat();
    bytes.resize(1024, 0);
    bytes.extend(ids.flat_map(|id| id.to_le_bytes().into_iter().take(id_bytes)));
    bytes
}

/// Batches of 2 windows of 3. A text's tokens are its bytes.
fn open(files: &[Vec<u8>], change: impl FnOnce(&mut Settings)) -> Result<(Data, TempDir)> {
    let folder = TempDir::new()?;
    let data: Vec<_> = (0..files.len()).map(|it| folder.path().join(it.to_string())).collect();
    data.iter().zip(files).try_for_each(|(path, bytes)| fs::write(path, bytes))?;
    let mut settings = Settings::small(data);
    change(&mut settings);
    let encode = |text: &str| Ok(text.bytes().map(u32::from).collect());
    Ok((Data::open(&settings, 0, &encode, VOCABULARY)?, folder))
}

#[test]
fn unshuffled_windows_run_through_all_files_and_then_begin_again() {
    let files =
        [token_file(1..5, false), token_file(0..0, false), vec![5, 6], token_file(7..12, true)];
    let (data, _folder) = open(&files, |_| {}).unwrap();
    assert_eq!(data.training_batch(0, 0).unwrap().0, [1, 2, 3, 4, 5, 6, 2, 3, 4, 5, 6, 7]);
    assert_eq!(data.training_batch(2, 0).unwrap().0, [7, 8, 9, 1, 2, 3, 8, 9, 10, 2, 3, 4]);
}

#[test]
fn each_epoch_has_every_window_in_an_order_that_the_batch_does_not_change() {
    let firsts = |batch: usize, seed| {
        let change = |it: &mut Settings| (it.batch, it.seed, it.no_shuffle) = (batch, seed, false);
        let (data, _folder) = open(&[token_file(0..91, false)], change).unwrap();
        let batches = (0..60).step_by(batch).map(|first| data.training_batch(first, 0).unwrap().0);
        batches.flat_map(|it| it.into_iter().step_by(3).take(batch)).collect::<Vec<_>>()
    };
    let mut order = firsts(4, 0);
    assert_eq!(order, firsts(1, 0));
    assert_ne!(order, firsts(4, 1));
    assert_ne!(order[..30], order[30..]);
    for epoch in order.chunks_mut(30) {
        epoch.sort_unstable();
        assert!(epoch.iter().copied().eq((0..90).step_by(3)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn each_held_out_token_but_the_first_is_predicted_once(held_out in 2..30i32) {
        let change = |it: &mut Settings| it.validation = held_out.into();
        let (data, _folder) = open(&[token_file(0..40, false)], change).unwrap();
        let targets = data.validation_batches().flat_map(|it| it.unwrap().0.split_off(6));
        prop_assert!(targets.filter(|&it| it != NO_TARGET).eq(41 - held_out..40));
        let trained = (0..20).flat_map(|first| data.training_batch(first, 0).unwrap().0);
        prop_assert!(trained.max() < Some(40 - held_out));
    }

    #[test]
    fn cutting_a_text_changes_no_token(text in "[ \n\t'./aAs1é\u{a0}]{0,60}", least in 1..9usize) {
        for encoding in [Encoding::Gpt2, Encoding::O200kBase] {
            let cut = pieces(&text, least).into_iter().flat_map(|it| encoding.encode(it).unwrap());
            prop_assert_eq!(cut.collect::<Vec<_>>(), encoding.encode(&text).unwrap());
        }
    }
}

#[test]
fn a_text_reads_the_same_however_it_was_saved() {
    let windows = "\u{feff}naïve\r\n🙂\rend";
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    for bytes in [windows.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(decode(bytes).unwrap(), "naïve\n🙂\nend");
    }
}

#[test]
fn bad_data_is_refused_with_its_cause() {
    let good = token_file(0..20, false);
    let mut newer = good.clone();
    newer[4] = 2;
    for (bytes, cause) in [
        (good[..1030].to_vec(), "truncated"),
        (good[..6].to_vec(), "truncated"),
        ([&good[..], &[0]].concat(), "too long"),
        (newer, "version 2"),
        (token_file(990..1010, true), "token 10 has the id 1000"),
        (token_file(0..6, false), "it has 6 tokens, and one step needs 7"),
        (b"one\ncaf\xe9".to_vec(), "line 2 is not UTF-8"),
        (b"n\0o\0 \0m\0a\0r\0k\0".to_vec(), "zero bytes"),
        (b"\xff\xfea\0b".to_vec(), "UTF-16 is damaged"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
        (Vec::new(), "empty"),
    ] {
        let message = format!("{:#}", open(&[bytes], |_| {}).err().unwrap());
        assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    }
}
