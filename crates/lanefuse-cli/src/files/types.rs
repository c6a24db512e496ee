//! How the types in files map to the types that ops take. `Dtype` names a stored type, in `.npy`
//! files too.

use anyhow::{Context, Result};
use lanefuse::DType;
use safetensors::Dtype;

/// The types that are the same in files and in ops.
const SHARED: [(Dtype, DType); 7] = [
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::I32, DType::I32),
    (Dtype::U32, DType::U32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
];

/// The type whose bytes mean the same as the stored type's, if there is one.
pub fn equivalent(stored: Dtype) -> Option<DType> {
    let stored = if stored == Dtype::BOOL { Dtype::U8 } else { stored };
    SHARED.iter().find(|(shared, _)| *shared == stored).map(|&(_, dtype)| dtype)
}

/// The type that ops are given for a stored one.
pub fn loaded(stored: Dtype) -> Result<DType> {
    match stored {
        Dtype::F64 => Ok(DType::F32),
        Dtype::I8 | Dtype::I16 | Dtype::U16 => Ok(DType::I32),
        Dtype::U64 => Ok(DType::I64),
        _ => equivalent(stored).with_context(|| format!("no op takes the type {stored}")),
    }
}

/// The type that an output is written as.
pub fn stored(dtype: DType) -> Result<Dtype> {
    let dtype = if matches!(dtype, DType::E4M3FN | DType::E4M3FNUZ) { DType::U8 } else { dtype };
    let pair = SHARED.iter().find(|(_, shared)| *shared == dtype);
    pair.map(|&(stored, _)| stored).with_context(|| format!("files cannot hold the type {dtype}"))
}
