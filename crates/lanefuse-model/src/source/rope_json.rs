//! config.json's rope settings: `rope_theta` and `rope_scaling`, or transformers 5's
//! `rope_parameters`.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};

use crate::config::rotary_frequencies;
use crate::files::settings::Settings;

const DEFAULT_BASE: f32 = 10_000.0;
const COMMON_KEYS: [&str; 4] = ["rope_type", "type", "rope_theta", "partial_rotary_factor"];
const LLAMA3_KEYS: [&str; 4] =
    ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];

#[derive(Clone, Copy)]
enum Scaling {
    None,
    Linear,
    Llama3,
}

const SCALINGS: [(&str, Scaling); 3] =
    [("default", Scaling::None), ("linear", Scaling::Linear), ("llama3", Scaling::Llama3)];

pub fn frequencies(settings: &Settings, head_size: usize, context: usize) -> Result<Vec<f32>> {
    // As in transformers, the old spelling wins if there are both, unless it is empty.
    let old = settings.within("rope_scaling")?.filter(|old| !old.is_empty());
    let rope = old.or(settings.within("rope_parameters")?);
    let rope = rope.unwrap_or_default();
    settings.only("rope_interleaved", false)?;
    settings.only("partial_rotary_factor", 1)?;
    rope.only("partial_rotary_factor", 1)?;

    let base = rope.positive("rope_theta")?.or(settings.positive("rope_theta")?);
    let plain = rotary_frequencies(base.unwrap_or(DEFAULT_BASE), head_size)?;
    let scaling = rope.choice("rope_type", &SCALINGS)?.or(rope.choice("type", &SCALINGS)?);
    let (own_keys, scaled): (&[&str], _) = match scaling.unwrap_or(Scaling::None) {
        Scaling::None => (&[], plain),
        Scaling::Linear => {
            let factor = rope.need("factor", Settings::positive)?;
            (&["factor"], plain.iter().map(|frequency| frequency / factor).collect())
        }
        Scaling::Llama3 => (&LLAMA3_KEYS, llama3(&rope, &plain, context)?),
    };
    rope.refuse_all_but(&[&COMMON_KEYS, own_keys].concat())?;
    Ok(scaled)
}

/// Pairs that turn often within the original context keep their speed, those that turn seldom are
/// slowed by the factor, and those between get a blend.
fn llama3(rope: &Settings, plain: &[f32], context: usize) -> Result<Vec<f32>> {
    let number = |key| rope.need(key, Settings::positive);
    let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
    ensure!(low < high, "rope's `low_freq_factor` of {low} is not below its `high_freq_factor`");
    let factor = number("factor")?;
    let original = rope.size("original_max_position_embeddings")?.unwrap_or(context) as f32;
    let scaled = |&frequency: &f32| {
        let turns = original * frequency / TAU;
        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
        (1.0 - kept) * frequency / factor + kept * frequency
    };
    Ok(plain.iter().map(scaled).collect())
}
