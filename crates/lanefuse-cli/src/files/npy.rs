//! The header of a `.npy` file, versions 1 to 3: magic, version, length, then a Python dict.

use anyhow::{Context, Result, anyhow, bail, ensure};
use lanefuse_model::internals::sizes::{byte_count, check_data_length, header_end};
use safetensors::Dtype;

use super::stored::StoredTensor;

pub const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub fn read_header(file: &[u8]) -> Result<StoredTensor> {
    let (start, length) = match file[MAGIC.len()..] {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]).into()),
        [major @ (0 | 4..), ..] => bail!(".npy version {major} is unknown; 1 to 3 are supported"),
        _ => bail!("it is truncated before its header"),
    };
    let data_start = header_end(start, length, MAX_HEADER_BYTES, file.len())?;

    let text = String::from_utf8_lossy(&file[start..data_start]);
    let Fields { descr, fortran_order, shape } =
        Parser { rest: &text }.fields().context("its .npy header is not usable")?;
    let (dtype, big_endian) = element_type(descr)?;
    check_data_length(byte_count(dtype, &shape)?, file.len() - data_start)
        .map_err(|error| anyhow!("{error} (shape {shape:?})"))?;

    let range = data_start..file.len();
    Ok(StoredTensor { name: None, dtype, shape, range, big_endian, fortran_order })
}

/// The type that a descriptor such as `<f4` names, and whether it is big-endian.
fn element_type(descr: &str) -> Result<(Dtype, bool)> {
    let dtype = match descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr) {
        "b1" | "?" => Dtype::BOOL,
        "u1" => Dtype::U8,
        "u2" => Dtype::U16,
        "u4" => Dtype::U32,
        "u8" => Dtype::U64,
        "i1" => Dtype::I8,
        "i2" => Dtype::I16,
        "i4" => Dtype::I32,
        "i8" => Dtype::I64,
        "f2" => Dtype::F16,
        "f4" => Dtype::F32,
        "f8" => Dtype::F64,
        "V2" => bail!("its type {descr:?} is raw bytes; save bf16 as safetensors"),
        "O" => bail!("it holds pickled Python objects; save an array of numbers"),
        _ => bail!("its type {descr:?} is not supported; save floats, integers or booleans"),
    };
    Ok((dtype, descr.starts_with('>')))
}

struct Fields<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, in any order and spacing.
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn fields(mut self) -> Result<Fields<'a>> {
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        self.sequence("{", "}", |parser| {
            let key = parser.string()?;
            parser.expect(":")?;
            match key {
                "descr" if parser.accept("[") => bail!("structured arrays are not supported"),
                "descr" => descr = Some(parser.string()?),
                "fortran_order" => fortran_order = Some(parser.boolean()?),
                "shape" => shape = Some(parser.sequence("(", ")", Self::length)?),
                _ => bail!("the key {key:?} is unknown"),
            }
            Ok(())
        })?;
        Ok(Fields {
            descr: descr.context("it lacks `descr`")?,
            fortran_order: fortran_order.context("it lacks `fortran_order`")?,
            shape: shape.context("it lacks `shape`")?,
        })
    }

    fn sequence<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if !self.accept(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.accept(quote));
        let split = quote.and_then(|quote| self.rest.split_once(quote));
        let (string, rest) = split.with_context(|| self.expected("a string"))?;
        self.rest = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool> {
        let value = self.accept("True");
        ensure!(value || self.accept("False"), self.expected("True or False"));
        Ok(value)
    }

    fn length(&mut self) -> Result<usize> {
        let text = self.rest.trim_start();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text[..text.len() - rest.len()];
        ensure!(!digits.is_empty(), self.expected("the length of an axis"));
        // Python 2 wrote long integers with a suffix.
        self.rest = rest.strip_prefix('L').unwrap_or(rest);
        digits.parse().ok().with_context(|| format!("an axis of {digits:.40} is too large"))
    }

    fn accept(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.accept(token), self.expected(&format!("`{token}`")));
        Ok(())
    }

    fn expected(&self, what: &str) -> String {
        let found: String = self.rest.trim().chars().take(20).collect();
        format!("expected {what}, found {found:?}")
    }
}
