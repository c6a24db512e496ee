use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::Message;
use crate::checkpoint::{Part, Role};
use crate::testing::{Gguf, assert_refused, seeded};

const MODELS: [&str; 4] = ["gpt2", "llama", "qwen2", "granitemoe"];
const QUERY: &str = "blk.0.attn_q.weight";
/// Where the fields of a matrix's entry lie behind its name.
const COLUMNS: usize = 4;
const ROWS: usize = 12;
const FORMAT: usize = 20;
const OFFSET: usize = 24;

fn llama() -> Gguf {
    Gguf::of("llama")
}

fn overwritten(start: usize, bytes: &[u8]) -> Gguf {
    let mut file = llama();
    file.0[start..][..bytes.len()].copy_from_slice(bytes);
    file
}

fn array(kind: u32, length: usize, elements: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &length.to_le_bytes(), elements].concat()
}

/// Single bytes, and whole numbers of the sizes at which arithmetic overflows.
fn damage() -> impl Strategy<Value = Vec<u8>> {
    let edge = (0..64u32, -1..=1i64).prop_map(|(bit, by)| (1u64 << bit).wrapping_add_signed(by));
    let number = (edge, select(&[4, 8])).prop_map(|(edge, size)| edge.to_le_bytes()[..size].into());
    prop_oneof![vec(any::<u8>(), 1), vec(0..42u8, 1), number]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_truncation_is_named(model in select(&MODELS), cut: Index, is_early: bool) {
        let mut file = Gguf::of(model);
        let span = if is_early { file.after("output_norm.weight") } else { file.0.len() - 1 };
        file.0.truncate(1 + cut.index(span));
        assert_refused(file.open(), "truncated");
    }

    #[test]
    fn a_damaged_file_is_refused_or_consistent(
        model in select(&MODELS),
        places in vec((0..3usize, any::<Index>(), damage()), 1..4),
    ) {
        let mut file = Gguf::of(model);
        // The settings, the vocabulary and the table of tensors get equal shares.
        let marks = ["tokenizer.ggml.tokens", "tokenizer.ggml.bos_token_id", "output_norm.weight"];
        let ends = marks.map(|mark| file.after(mark) + 24);
        for (part, index, bytes) in places {
            let start = if part == 0 { 0 } else { ends[part - 1] };
            let at = start + index.index(ends[part] - start);
            file.0[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        let Ok(pretrained) = file.open() else { return Ok(()) };
        for role in [Role::TokenEmbedding, Role::Layer(0, Part::Value), Role::Layer(1, Part::Up)] {
            pretrained.opened.checkpoint.matrix(role).unwrap().append_to(&mut Vec::new()).unwrap();
            pretrained.opened.checkpoint.bias(role).unwrap();
        }
        if let Ok(tokenizer) = pretrained.tokenizer() {
            tokenizer.decode(&tokenizer.encode("It's  2024 <é>> 🙂<|end|>\n").unwrap()).unwrap();
            let _ = tokenizer.encode_chat(&[Message::user("Hello")]);
        }
    }
}

#[test]
fn version_2_and_every_type_of_metadata_are_read() {
    let mut file = overwritten(4, &[2]);
    let sizes =
        [(0, 1), (1, 1), (2, 2), (3, 2), (4, 4), (5, 4), (6, 4), (7, 1), (10, 8), (11, 8), (12, 8)];
    for (kind, size) in sizes {
        file = file.with(&format!("one.{kind}"), kind, &vec![1; size]);
        file = file.with(&format!("three.{kind}"), 9, &array(kind, 3, &vec![1; 3 * size]));
    }
    let nested = array(9, 1, &array(8, 1, &Gguf::text("deep")));
    file.with("nested", 9, &nested).open().unwrap().tokenizer().unwrap();
}

#[test]
fn bad_headers_are_refused_with_the_cause() {
    let huge = (1u64 << 60).to_le_bytes();
    let deep = (0..20).fold(array(0, 0, &[]), |inner, _| array(9, 1, &inner));
    for (file, cause) in [
        (Gguf(vec![]), "empty"),
        (Gguf(b"version https://git-lfs.github.com/spec/v1\n".into()), "Git LFS"),
        (overwritten(0, b"ggml"), "neither a GGUF file"),
        (overwritten(4, &[1]), "version 1"),
        (overwritten(4, &[0, 0, 0, 3]), "big-endian"),
        (overwritten(8, &huge), "tensors, over the limit"),
        (overwritten(16, &huge), "keys, over the limit"),
        (overwritten(24, &huge), "bytes of text, over the limit"),
        (llama().patched("tokenizer.ggml.tokens", 8, &huge), "elements, over the limit"),
        (llama().with("odd", 13, &[]), "\"odd\": its type 13"),
        (llama().with("deep", 9, &deep), "nested"),
        (llama().with("llama.block_count", 0, &[2]), "appears twice"),
        (llama().with("general.alignment", 0, &[24]), "no power of two"),
        (llama().with("general.alignment", 0, &[0]), "`general.alignment` is 0"),
        (llama().with("split.count", 2, &[3, 0]), "one of 3 parts"),
        (Gguf([llama().0, vec![0; 100]].concat()), "too long"),
    ] {
        assert_refused(file.open(), cause);
    }
}

#[test]
fn bad_tensors_are_refused_by_name() {
    let patched = |field, number: u64| llama().patched(QUERY, field, &number.to_le_bytes());
    let format = |code: u8| llama().patched(QUERY, FORMAT, &[code]);
    for (file, cause) in [
        (format(10), "\"blk.0.attn_q.weight\": its format q2_k is not supported"),
        (format(99), "format number 99"),
        (format(12), "rows of 32 are no whole number of q4_k blocks"),
        (format(2), "the sizes of those before it"),
        (llama().patched(QUERY, 0, &[5]), "5 axes"),
        (patched(COLUMNS, 1 << 62), "too large"),
        (patched(ROWS, 1 << 62), "too large"),
        (patched(ROWS, 1 << 30), "truncated"),
        (patched(OFFSET, u64::MAX), "too large"),
        (patched(OFFSET, 0), "the sizes of those before it"),
        (
            patched(COLUMNS, 64).patched(QUERY, ROWS, &[32]),
            "[32, 64], but the settings call for [64, 32]",
        ),
        (llama().renamed(QUERY, "blk.0.attn_k.weight"), "appears twice"),
        (llama().renamed(QUERY, "blk.0.attn_x.weight"), "lacks the tensor \"blk.0.attn_q.weight\""),
        (llama().renamed("output.weight", "strange.thing"), "\"strange.thing\" has no place"),
    ] {
        assert_refused(file.open(), cause);
    }
}

#[test]
fn unsupported_settings_are_refused_by_name() {
    let number = |key, value: u32| llama().patched(key, 4, &value.to_le_bytes());
    for (file, cause) in [
        (llama().renamed("llama", "mamba"), "architecture \"mamba\""),
        (llama().renamed("llama.block_count", "other.block_count"), "lacks `llama.block_count`"),
        (number("llama.block_count", 1 << 29), "lacks the tensor \"blk.2."),
        (number("llama.attention.head_count", 0), "`llama.attention.head_count` is 0"),
        (number("llama.attention.key_length", 1 << 29), "over the limit"),
        (number("llama.attention.value_length", 16), "value_length` is 16"),
        (number("llama.rope.freq_base", f32::NAN.to_bits()), "freq_base` is \"NaN\""),
        (llama().with("llama.rope.scaling.type", 8, &Gguf::text("yarn")), "is \"yarn\""),
        (llama().with("llama.rope.dimension_count", 0, &[16]), "dimension_count` is 16"),
        (llama().with("llama.attention.sliding_window", 0, &[8]), "sliding_window` is 8"),
        (llama().with("llama.attention.causal", 7, &[0]), "causal` is false"),
        (llama().with("llama.expert_count", 0, &[8]), "expert_count` is 8"),
        (llama().with("llama.vocab_size", 9, &array(0, 1, &[1])), "an array of 1"),
    ] {
        assert_refused(file.open(), cause);
    }
}

#[test]
fn a_tokenizer_that_is_not_supported_fails_only_when_it_is_asked_for() {
    for (file, cause) in [
        (llama().renamed("gpt2", "bert"), "not byte-level BPE"),
        (llama().renamed("llama-bpe", "chameleon"), "`tokenizer.ggml.pre` is \"chameleon\""),
        (llama().renamed("tokenizer.ggml.merges", "tokenizer.ggml.others"), "lacks the array"),
        (llama().patched("tokenizer.ggml.bos_token_id", 4, &[0, 9]), "beyond the vocabulary"),
    ] {
        assert_refused(file.open().unwrap().tokenizer(), cause);
    }
}
