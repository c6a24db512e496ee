//! Kernels as declarations: which device function, with which template arguments and launch bounds.

use std::ops::Range;

use crate::backend::BackendKind;
use crate::layout::DType;

/// The AMD processors for which `lane_strip.cuh` is written.
const WITH_MFMA: [&str; 3] = ["gfx90a", "gfx942", "gfx950"];
/// The shared memory that a block may have on every GPU from sm_80 on, and those that give more.
const COMMON_ROOM_BYTES: u32 = 99 << 10;
const WITH_MORE_ROOM: Range<u32> = 90..120;
const CUSTOM_PARAMS: &str = "custom::Params";

/// A kernel header, embedded in the library.
#[derive(Debug)]
pub(crate) struct Source {
    /// The name by which it is included.
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
    /// What it includes, other than the lane header.
    pub(crate) includes: &'static [&'static Source],
}

impl Source {
    /// Adds its name and text, and those of all that it includes, unless they are there already.
    pub(crate) fn collect_into(&self, headers: &mut Vec<(&'static str, &'static str)>) {
        if headers.iter().all(|&(name, _)| name != self.name) {
            headers.push((self.name, self.text));
            self.includes.iter().for_each(|included| included.collect_into(headers));
        }
    }
}

/// A kernel's one argument.
///
/// # Safety
///
/// The type must be `repr(C)`, with the same fields as the C++ struct `NAME`. That the two have
/// the same size is checked when the kernel is compiled.
pub(crate) unsafe trait Params: Copy {
    /// The struct's name within the namespace `lf`.
    const NAME: &'static str;
}

/// Whether a launch may begin before those ahead of it have ended.
#[derive(Debug, Clone, Copy)]
enum Start {
    InTurn,
    Early,
    EarlyWhenFull,
}

/// One specialisation of a device function, with all that is needed to compile it.
#[derive(Debug, Clone, Copy)]
pub struct Kernel {
    pub(crate) source: &'static Source,
    function: &'static str,
    /// The first template argument.
    pub(crate) dtype: Option<DType>,
    /// The template arguments after that.
    arguments: &'static str,
    params: &'static str,
    params_size: usize,
    pub(crate) threads: u32,
    blocks_per_unit: u32,
    /// The blocks in a cluster, if it is launched in clusters.
    cluster: Option<u32>,
    /// The oldest NVIDIA architecture that it compiles for, if it needs that vendor.
    capability: Option<u32>,
    start: Start,
    is_on_matrix_units: bool,
    /// The dynamic shared memory that it is given on NVIDIA GPUs.
    room_bytes: u32,
}

impl Kernel {
    /// `function` is named within the namespace `lf`, and takes a `const P&`.
    pub(crate) const fn new<P: Params>(
        source: &'static Source,
        function: &'static str,
        threads: u32,
    ) -> Self {
        Self::taking((P::NAME, size_of::<P>()), source, function, threads)
    }

    /// A user's, whose argument is a struct of so many bytes that the source declares.
    pub(crate) const fn custom(
        source: &'static Source,
        function: &'static str,
        threads: u32,
        bytes: usize,
    ) -> Self {
        Self::taking((CUSTOM_PARAMS, bytes), source, function, threads)
    }

    pub(crate) fn is_custom(&self) -> bool {
        self.params == CUSTOM_PARAMS
    }

    const fn taking(
        (params, params_size): (&'static str, usize),
        source: &'static Source,
        function: &'static str,
        threads: u32,
    ) -> Self {
        Self {
            source,
            function,
            dtype: None,
            arguments: "",
            params,
            params_size,
            threads,
            blocks_per_unit: 1,
            cluster: None,
            capability: None,
            start: Start::InTurn,
            is_on_matrix_units: false,
            room_bytes: 0,
        }
    }

    /// Limits registers so that this many blocks share a multiprocessor.
    pub(crate) const fn blocks_per_unit(self, blocks_per_unit: u32) -> Self {
        Self { blocks_per_unit, ..self }
    }

    /// The blocks that are sure to have registers at once.
    pub(crate) fn resident_blocks(&self, units: usize) -> usize {
        units * self.blocks_per_unit as usize
    }

    /// Makes each run of this many blocks a cluster. Launches must be of whole clusters.
    pub(crate) const fn in_clusters(self, blocks: u32) -> Self {
        Self { cluster: Some(blocks), capability: Some(90), ..self }
    }

    /// For a kernel that uses `lane_bulk.cuh`, with so much dynamic shared memory.
    pub(crate) const fn copying_in_bulk(self, room_bytes: u32) -> Self {
        Self { capability: Some(90), room_bytes, ..self }
    }

    /// For a kernel that uses `lane_matrix.cuh`.
    pub(crate) const fn on_tensor_cores(self) -> Self {
        Self { capability: Some(80), ..self }
    }

    /// A kernel that uses `lane_strip.cuh`, with blocks of four waves. `room_bytes` is the size of
    /// what it asks `matrix::room` for on NVIDIA GPUs.
    pub(crate) const fn on_matrix_units<P: Params>(
        source: &'static Source,
        function: &'static str,
        room_bytes: u32,
    ) -> Self {
        let kernel = Self::new::<P>(source, function, 128).on_tensor_cores().with_room(room_bytes);
        Self { is_on_matrix_units: true, ..kernel }
    }

    /// For a kernel that asks `matrix::room` for so many bytes on NVIDIA GPUs.
    pub(crate) const fn with_room(self, bytes: u32) -> Self {
        const ALIGNMENT: u32 = 1024;
        Self { room_bytes: bytes + ALIGNMENT, ..self }
    }

    /// A block's threads, and its dynamic shared memory.
    pub(crate) fn block_on(&self, kind: BackendKind) -> (u32, u32) {
        match kind {
            BackendKind::Hip if self.is_on_matrix_units => (2 * self.threads, 0),
            _ => (self.threads, self.room_bytes),
        }
    }

    /// Lets it start before the launches ahead of it have ended, where the GPU can. Every block must
    /// call `await_earlier_launches` before it reads or writes memory, and before it ends.
    pub(crate) const fn starting_early(self) -> Self {
        Self { start: Start::Early, ..self }
    }

    /// The same, but only for launches that fill the GPU. Early blocks crowd onto the multiprocessors
    /// that come free first, which slows a smaller launch if arithmetic bounds it.
    pub(crate) const fn starting_early_when_full(self) -> Self {
        Self { start: Start::EarlyWhenFull, ..self }
    }

    pub(crate) fn starts_early(&self, blocks: usize, units: usize) -> bool {
        match self.start {
            Start::InTurn => false,
            Start::Early => true,
            Start::EarlyWhenFull => blocks >= self.resident_blocks(units),
        }
    }

    /// Whether it can be compiled for an architecture such as `sm_90` or `gfx942`.
    pub fn suits(&self, arch: &str) -> bool {
        let capability = || arch.strip_prefix("sm_")?.parse().ok();
        self.capability.is_none()
            || capability() >= self.capability
                && (self.room_bytes <= COMMON_ROOM_BYTES
                    || capability().is_some_and(|it| WITH_MORE_ROOM.contains(&it)))
            || self.is_on_matrix_units
                && WITH_MFMA.iter().any(|it| arch.split(':').next() == Some(it))
    }

    /// The GPUs that it [suits](Self::suits), for people.
    pub(crate) fn needs(&self) -> String {
        if self.room_bytes > COMMON_ROOM_BYTES {
            return format!(
                "sm_{} or later, before sm_{}",
                WITH_MORE_ROOM.start, WITH_MORE_ROOM.end
            );
        }
        let of_amd = if self.is_on_matrix_units { ", or CDNA 2 or later" } else { "" };
        self.capability
            .map_or("gpu".into(), |capability| format!("sm_{capability} or later{of_amd}"))
    }

    pub(crate) const fn arguments(self, arguments: &'static str) -> Self {
        Self { arguments, ..self }
    }

    pub(crate) const fn for_each_float(self) -> [Self; 3] {
        [
            Self { dtype: Some(DType::F32), ..self },
            Self { dtype: Some(DType::F16), ..self },
            Self { dtype: Some(DType::BF16), ..self },
        ]
    }

    pub(crate) const fn for_each_16_bit_float(self) -> [Self; 2] {
        let [_, narrow @ ..] = self.for_each_float();
        narrow
    }

    /// The member of a family that was built for `dtype`, which validation has let through.
    pub(crate) fn for_dtype(family: &'static [Self], dtype: DType) -> &'static Self {
        let found = family.iter().find(|kernel| kernel.dtype == Some(dtype));
        found.expect("a family covers the types that its op accepts")
    }

    /// Without those that stood earlier, since variants share kernels.
    pub fn distinct(kernels: impl IntoIterator<Item = &'static Self>) -> Vec<&'static Self> {
        let mut seen = std::collections::HashSet::new();
        kernels.into_iter().filter(|&kernel| seen.insert(std::ptr::from_ref(kernel))).collect()
    }

    pub(crate) fn takes<P: Params>(&self) -> bool {
        self.params == P::NAME
    }

    /// The function with its template arguments.
    fn instance(&self) -> String {
        let arguments = [self.dtype.map_or("", DType::name), self.arguments];
        let arguments: Vec<_> = arguments.into_iter().filter(|text| !text.is_empty()).collect();
        match arguments.join(", ").as_str() {
            "" => self.function.into(),
            list => format!("{}<{list}>", self.function),
        }
    }

    /// The symbol in compiled code, and so the name that profilers show.
    pub fn entry_point(&self) -> String {
        let instance = self.instance();
        let words = instance.split(|c: char| !c.is_ascii_alphanumeric());
        ["lf"]
            .into_iter()
            .chain(words.filter(|word| !word.is_empty()))
            .collect::<Vec<_>>()
            .join("_")
    }

    /// The C++ that defines the entry point.
    pub fn definition(&self) -> String {
        let Self { params, params_size, blocks_per_unit, .. } = self;
        let threads = if self.is_on_matrix_units {
            "lf::matrix::THREADS".into()
        } else {
            self.threads.to_string()
        };
        let cluster = self.cluster.map(|blocks| format!(" LF_CLUSTER({blocks})"));
        format!(
            "#include \"{header}\"\n\
             static_assert(sizeof(lf::{params}) == {params_size}, \"the host's {params} differs\");\n\
             LF_KERNEL({threads}, {blocks_per_unit}){cluster}\n\
             void {entry}(const lf::{params} params) {{\n\
             \x20   using namespace lf;\n\
             \x20   lf::{instance}(params);\n\
             }}\n",
            header = self.source.name,
            cluster = cluster.unwrap_or_default(),
            entry = self.entry_point(),
            instance = self.instance(),
        )
    }
}
