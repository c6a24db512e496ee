use std::fs;

use ::safetensors::{Dtype, SafeTensors};
use anyhow::Result;
use lanefuse::DType;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tempfile::{NamedTempFile, tempdir};

use super::{LoadedTensor, Output, TensorFile, types, write_safetensors};

fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length };
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

/// A header as NumPy writes it, padded so that a version 1 file's data is aligned.
fn npy_header(descr: &str, fortran_order: bool, shape: &[usize]) -> String {
    let order = if fortran_order { "True" } else { "False" };
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let dict = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    format!("{dict:117}\n")
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn entry(shape: &str, offsets: &str) -> String {
    format!(r#"{{"x":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}}}"#)
}

fn open(content: &[u8]) -> Result<TensorFile> {
    let file = NamedTempFile::new()?;
    fs::write(&file, content)?;
    TensorFile::open(file.path())
}

fn load(content: &[u8]) -> Result<Vec<LoadedTensor>> {
    let file = open(content)?;
    file.tensors().iter().map(|stored| file.load(stored)).collect()
}

#[track_caller]
fn assert_refused(content: &[u8], cause: &str) {
    let message = format!("{:#}", load(content).err().expect("the file should be refused"));
    assert!(message.contains(cause), "{message:?} should say {cause:?}");
}

/// Each `.npy` type, with the type that it is loaded as.
const NPY_TYPES: [(&str, Dtype, Dtype); 12] = [
    ("b1", Dtype::BOOL, Dtype::U8),
    ("u1", Dtype::U8, Dtype::U8),
    ("u2", Dtype::U16, Dtype::I32),
    ("u4", Dtype::U32, Dtype::U32),
    ("u8", Dtype::U64, Dtype::I64),
    ("i1", Dtype::I8, Dtype::I32),
    ("i2", Dtype::I16, Dtype::I32),
    ("i4", Dtype::I32, Dtype::I32),
    ("i8", Dtype::I64, Dtype::I64),
    ("f2", Dtype::F16, Dtype::F16),
    ("f4", Dtype::F32, Dtype::F32),
    ("f8", Dtype::F64, Dtype::F32),
];

/// The nearest value that `stored` can hold, as the little-endian bytes of `dtype`.
fn encode(value: i8, stored: Dtype, dtype: Dtype) -> Vec<u8> {
    let value = match stored {
        Dtype::BOOL => value & 1,
        Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => value.max(0),
        _ => value,
    };
    match dtype {
        Dtype::F16 => half::f16::from(value).to_le_bytes().into(),
        Dtype::F32 => f32::from(value).to_le_bytes().into(),
        Dtype::F64 => f64::from(value).to_le_bytes().into(),
        _ => i64::from(value).to_le_bytes()[..dtype.bitsize() / 8].into(),
    }
}

/// Row-major values rearranged so that the first axis varies fastest.
fn to_fortran_order(values: &[i8], shape: &[usize]) -> Vec<i8> {
    let reversed_coordinates = |mut index: usize| -> Vec<usize> {
        let coordinate = |&length: &usize| {
            let coordinate = index % length;
            index /= length;
            coordinate
        };
        shape.iter().rev().map(coordinate).collect()
    };
    let mut indices: Vec<usize> = (0..values.len()).collect();
    indices.sort_by_key(|&index| reversed_coordinates(index));
    indices.into_iter().map(|index| values[index]).collect()
}

fn arrays() -> impl Strategy<Value = (Vec<usize>, Vec<i8>)> {
    vec(0..5usize, 0..5).prop_flat_map(|shape| {
        let count: usize = shape.iter().product();
        (Just(shape), vec(any::<i8>(), count))
    })
}

fn valid_files() -> impl Strategy<Value = Vec<u8>> {
    select(vec![
        npy(1, &npy_header("<f4", false, &[2, 3]), &[1; 24]),
        npy(2, &npy_header(">f8", true, &[2, 3]), &[1; 48]),
        safetensors(&entry("[2,3]", "[0,24]"), &[1; 24]),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_npy_encoding_gives_the_same_values(
        (shape, values) in arrays(),
        (code, stored, loaded) in select(&NPY_TYPES[..]),
        version in 1..=3u8,
        (big_endian, fortran_order) in any::<(bool, bool)>(),
        padding in 0..8usize,
    ) {
        let order = if fortran_order { to_fortran_order(&values, &shape) } else { values.clone() };
        let mut data: Vec<u8> = order.iter().flat_map(|&v| encode(v, stored, stored)).collect();
        if big_endian {
            data.chunks_mut(stored.bitsize() / 8).for_each(<[u8]>::reverse);
        }
        let descr = format!("{}{code}", if big_endian { '>' } else { '<' });
        let header = npy_header(&descr, fortran_order, &shape) + &" ".repeat(padding);

        let tensor = load(&npy(version, &header, &data)).unwrap().remove(0);
        let expected: Vec<u8> = values.iter().flat_map(|&v| encode(v, stored, loaded)).collect();
        prop_assert_eq!(types::stored(tensor.dtype).unwrap(), loaded);
        prop_assert_eq!((&tensor.shape, tensor.bytes()), (&shape, &*expected));
        prop_assert_eq!(tensor.bytes().as_ptr().addr() % (loaded.bitsize() / 8), 0);
        prop_assert_eq!(tensor.note.is_some(), stored != loaded && stored != Dtype::BOOL);
    }

    #[test]
    fn safetensors_data_is_copied_only_if_misaligned(data: [u8; 24], padding in 0..8usize) {
        let header = entry("[2,3]", "[0,24]") + &" ".repeat(padding);
        let file = open(&safetensors(&header, &data)).unwrap();
        let tensor = file.load(&file.tensors()[0]).unwrap();
        let address = tensor.bytes().as_ptr();
        prop_assert_eq!(tensor.bytes(), data);
        prop_assert_eq!(address.addr() % 4, 0);
        prop_assert_eq!(file.map.as_ptr_range().contains(&address), header.len().is_multiple_of(4));
    }

    #[test]
    fn every_truncation_is_named(file in valid_files(), cut: Index) {
        assert_refused(&file[..1 + cut.index(file.len() - 1)], "truncated");
    }

    #[test]
    fn a_damaged_file_is_refused_or_consistent(
        mut file in valid_files(),
        damage in vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4),
    ) {
        for (index, byte) in damage {
            *index.get_mut(&mut file) = byte;
        }
        for tensor in load(&file).unwrap_or_default() {
            let bytes = tensor.shape.iter().product::<usize>() * tensor.dtype.size();
            prop_assert_eq!(tensor.bytes().len(), bytes);
        }
    }

    #[test]
    fn written_files_are_aligned_and_read_by_the_safetensors_crate(
        tensors in vec((vec(0..4usize, 0..4), select(&[DType::U8, DType::BF16, DType::I64])), 1..4),
    ) {
        let data: Vec<u8> = (0..=255).collect();
        let outputs: Vec<Output> = (tensors.iter().zip(["a", "b", "c"]).enumerate())
            .map(|(first, ((shape, dtype), name))| {
                let bytes = &data[first..][..shape.iter().product::<usize>() * dtype.size()];
                Output { name, dtype: *dtype, shape, bytes }
            })
            .collect();
        let path = NamedTempFile::new().unwrap();
        write_safetensors(path.path(), &outputs).unwrap();

        let file = TensorFile::open(path.path()).unwrap();
        let read = SafeTensors::deserialize(&file.map).unwrap();
        for Output { name, dtype, shape, bytes } in outputs {
            let view = read.tensor(name).unwrap();
            prop_assert_eq!(view.dtype().to_string(), dtype.name().to_uppercase());
            prop_assert_eq!((view.shape(), view.data()), (shape, bytes));
            prop_assert_eq!(view.data().as_ptr().addr() % dtype.size(), 0);
        }
    }
}

#[test]
fn a_plain_npy_file_is_used_in_place() {
    let file = open(&npy(1, &npy_header("<f4", false, &[2, 3]), &[0; 24])).unwrap();
    let tensor = file.load(&file.tensors()[0]).unwrap();
    assert_eq!(tensor.bytes().as_ptr(), file.map[128..].as_ptr());
}

#[test]
fn npy_headers_of_other_writers_are_read() {
    for header in [
        r#"{"shape":(2,3),"fortran_order":False,"descr":"<f4"}"#,
        "{'descr': '=f4', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        "{ 'descr' : 'f4' , 'fortran_order' : False , 'shape' : ( 2 , 3 , ) }",
    ] {
        let tensor = load(&npy(1, header, &[0; 24])).unwrap().remove(0);
        assert_eq!((tensor.dtype, tensor.shape), (DType::F32, vec![2, 3]), "{header}");
    }
}

#[test]
fn narrowing_reports_what_overflowed() {
    let data = [1e300, f64::INFINITY, 0.1].map(f64::to_le_bytes).concat();
    let tensor = load(&npy(1, &npy_header("<f8", false, &[3]), &data)).unwrap().remove(0);
    assert_eq!(tensor.bytes(), [f32::INFINITY, f32::INFINITY, 0.1].map(f32::to_le_bytes).concat());
    assert_eq!(tensor.note.unwrap(), "f64 was converted to f32; 1 of its values became infinite");
}

#[test]
fn bad_npy_files_are_refused_with_the_cause() {
    let file = |descr, shape: &[usize]| npy(1, &npy_header(descr, false, shape), &[0xff; 8]);
    assert_refused(&file("<f4", &[1 << 20, 1 << 20]), "4398046511104 bytes of data, and 8 follow");
    assert_refused(&file("<f4", &[1 << 40, 1 << 40]), "too large");
    assert_refused(&file("<f4", &[0, 1 << 40, 1 << 40]), "too large");
    assert_refused(&file("<f4", &[1]), "too long");
    assert_refused(&file("<f8", &[1; 65]), "65 axes");
    assert_refused(&file("<u8", &[1]), "does not fit i64");
    assert_refused(&file("<c8", &[1]), "\"<c8\" is not supported");
    assert_refused(&file("|O", &[1]), "pickled");
    assert_refused(&file("<V2", &[4]), "bf16");
    assert_refused(&npy(1, "{'descr': [('a', '<f4')]}", &[]), "structured");
    assert_refused(&npy(1, "{'shape': (-1,)}", &[]), "expected the length of an axis");
    assert_refused(&npy(1, "{'shape': (99999999999999999999,)}", &[]), "too large");
    assert_refused(&npy(1, "{'descr': '<f4', 'shape': ()}", &[]), "lacks `fortran_order`");
    assert_refused(&npy(4, "{}", &[]), "version 4");
    assert_refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "over the limit");
}

#[test]
fn bad_safetensors_files_are_refused_with_the_cause() {
    let file = |shape, offsets| safetensors(&entry(shape, offsets), &[0; 8]);
    assert_refused(&file("[1000000,1000000]", "[0,8]"), "tensor \"x\": F32 of shape");
    assert_refused(&file("[1000000,1000000]", "[0,4000000000000]"), "truncated");
    assert_refused(&file("[4294967296,4294967296]", "[0,0]"), "too large");
    assert_refused(&file("[2]", "[18446744073709551607,18446744073709551615]"), "truncated");
    assert_refused(&file("[2]", "[8,0]"), "offsets are 8 to 0");
    assert_refused(&file("[-2]", "[0,8]"), "-2");
    assert_refused(&file("[1]", "[0,4]"), "too long");
    assert_refused(&safetensors("{nonsense", &[]), "not valid JSON");
    assert_refused(b"\xff\xff\xff\xff\xff\xff\xff\xff{}", "over the limit");

    let info = r#"{"dtype":"F32","shape":[2],"data_offsets":[0,8]}"#;
    assert_refused(&safetensors(&format!(r#"{{"a":{info},"b":{info}}}"#), &[0; 8]), "overlaps");
}

#[test]
fn other_formats_are_named() {
    assert_refused(b"", "empty");
    assert_refused(b"PK\x03\x04\x2d\0\0\0\0\0", ".npz");
    assert_refused(b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "gzip");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    assert_refused(b"0.1,0.2,0.3\n", "neither a safetensors nor a .npy file");
}

#[test]
fn writing_over_a_mapped_file_leaves_the_mapping_and_no_litter() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("data");
    let write = |bytes| {
        write_safetensors(&path, &[Output { name: "x", dtype: DType::U8, shape: &[2], bytes }])
    };
    let first_tensor = |file: &TensorFile| file.load(&file.tensors()[0]).unwrap().bytes().to_vec();

    write(&[1, 2]).unwrap();
    let before = TensorFile::open(&path).unwrap();
    write(&[3, 4]).unwrap();
    write(&[5]).expect_err("one byte does not fill the shape");

    assert_eq!(first_tensor(&before), [1, 2]);
    assert_eq!(first_tensor(&TensorFile::open(&path).unwrap()), [3, 4]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
