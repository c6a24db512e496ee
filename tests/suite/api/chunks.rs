//! Reading a tensor back in chunks.

use lanefuse::{Device, Error, Result, Tensor};

use crate::support::{assert_error, assert_refused_in_capture, assert_usable, counting};

pub const TESTS: crate::Tests = tests![chunks_come_whole_and_in_order, a_failure_ends_the_reading];

/// Three chunks, so that a buffer is used again, of which the last is short.
fn chunks_come_whole_and_in_order(device: &Device) -> Result<()> {
    let mut bytes = Vec::from_iter(0..251u8).repeat(140_000);
    bytes.truncate((32 << 20) + 1001);
    let (tensor, mut rest) = (Tensor::from_slice(device, &bytes, [bytes.len()])?, &bytes[1..]);
    tensor.view().narrow(0, 1..)?.read_in_chunks::<Error>(|chunk| {
        assert!(chunk.len() <= 16 << 20 && rest.starts_with(chunk));
        rest = &rest[chunk.len()..];
        Ok(())
    })?;
    assert!(rest.is_empty());
    Ok(())
}

fn a_failure_ends_the_reading(device: &Device) -> Result<()> {
    let tensor = counting(device, [4, 4])?;
    let full = tensor.view().read_in_chunks::<Box<dyn std::error::Error>>(|_| Err("full".into()));
    assert_eq!(full.unwrap_err().to_string(), "full");
    assert_error(tensor.view().narrow(1, ..2)?.read_in_chunks(|_| Ok(())), &["contiguous"]);
    assert_refused_in_capture(device.capture(|| tensor.view().read_in_chunks(|_| Ok(()))));
    assert_usable(device)
}
