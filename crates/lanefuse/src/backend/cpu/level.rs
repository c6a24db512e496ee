//! The vector instruction sets that CPU kernels are built for.

use std::fmt;

/// A vector instruction set. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// What every processor of the target has: SSE2 or NEON.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Level {
    /// Every level, lowest first.
    pub const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The highest level that this processor has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") {
                let avx512 =
                    has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if avx512 { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let alias = cfg!(target_arch = "x86_64") && name == "sse2";
        alias.then_some(Self::Portable).or(Self::ALL.into_iter().find(|level| level.name() == name))
    }

    /// The name in `LANEFUSE_BACKEND`, which is also that of the level's variants.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Dot products that some processors with AVX-512 have, and that no level includes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Extension {
    /// Of bytes.
    Vnni,
    Bf16,
}

impl Extension {
    pub(crate) fn is_present(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return match self {
            Self::Vnni => std::arch::is_x86_feature_detected!("avx512vnni"),
            Self::Bf16 => std::arch::is_x86_feature_detected!("avx512bf16"),
        };
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Also that of its variants.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Vnni => "vnni",
            Self::Bf16 => "bf16",
        }
    }
}
