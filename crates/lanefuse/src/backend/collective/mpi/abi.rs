//! MPI's two binary interfaces. MPICH's handles are fixed integers, and Open MPI's are addresses of
//! its symbols. Both travel in one register, so one table of functions serves.

use std::ffi::{c_char, c_int};
use std::path::PathBuf;
use std::{env, fs};

use crate::backend::collective::Reduction;
use crate::backend::library::{Library, PATH_VARIABLE};
use crate::backend::select::Obstacle;
use crate::layout::DType;

/// MPICH reads and writes only the low half.
pub(super) type Handle = usize;

pub(super) const SUCCESS: c_int = 0;
pub(super) const THREAD_FUNNELED: c_int = 1;
pub(super) const THREAD_MULTIPLE: c_int = 3;
/// More than `MPI_MAX_ERROR_STRING` of either.
pub(super) const MESSAGE_BYTES: usize = 1024;
/// Room for an `MPI_Status` of either.
pub(super) type Status = [usize; 8];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Intel's MPI and MVAPICH have its interface too.
    Mpich,
    OpenMpi,
}

impl Family {
    fn file_names(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12"],
            Self::OpenMpi => &["libmpi.so.40"],
        }
    }
}

/// A handle by its value in MPICH, and its symbol in Open MPI.
type Constant = (Handle, &'static str);

const WORLD: Constant = (0x4400_0000, "ompi_mpi_comm_world");
const ERRORS_RETURN: Constant = (0x5400_0001, "ompi_mpi_errors_return");

fn reduction(reduction: Reduction) -> Constant {
    match reduction {
        Reduction::Max => (0x5800_0001, "ompi_mpi_op_max"),
        Reduction::Min => (0x5800_0002, "ompi_mpi_op_min"),
        Reduction::Sum => (0x5800_0003, "ompi_mpi_op_sum"),
    }
}

/// MPI has no floats narrower than 32 bits, so those travel as `f32`.
fn datatype(dtype: DType) -> Constant {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => (0x4c00_040a, "ompi_mpi_float"),
        DType::U8 | DType::E4M3FN | DType::E4M3FNUZ => (0x4c00_013b, "ompi_mpi_uint8_t"),
        DType::I32 => (0x4c00_0439, "ompi_mpi_int32_t"),
        DType::U32 => (0x4c00_043d, "ompi_mpi_uint32_t"),
        DType::I64 => (0x4c00_083a, "ompi_mpi_int64_t"),
        DType::U64 => (0x4c00_083e, "ompi_mpi_uint64_t"),
    }
}

functions! {
    fn MPI_Initialized(answer: *mut c_int);
    fn MPI_Finalized(answer: *mut c_int);
    fn MPI_Query_thread(level: *mut c_int);
    fn MPI_Init_thread(count: usize, arguments: usize, wanted: c_int, level: *mut c_int);
    fn MPI_Finalize();
    fn MPI_Error_string(code: c_int, text: *mut c_char, length: *mut c_int);

    fn MPI_Comm_dup(ranks: Handle, copy: *mut Handle);
    fn MPI_Comm_free(ranks: *mut Handle);
    fn MPI_Comm_set_errhandler(ranks: Handle, handler: Handle);
    fn MPI_Comm_rank(ranks: Handle, rank: *mut c_int);
    fn MPI_Comm_size(ranks: Handle, count: *mut c_int);

    fn MPI_Iallreduce(
        from: *const u8, to: *mut u8, count: c_int, datatype: Handle, reduction: Handle,
        ranks: Handle, request: *mut Handle
    );
    fn MPI_Ireduce_scatter_block(
        from: *const u8, to: *mut u8, count: c_int, datatype: Handle, reduction: Handle,
        ranks: Handle, request: *mut Handle
    );
    fn MPI_Iallgather(
        from: *const u8, count: c_int, datatype: Handle, to: *mut u8, each: c_int, to_type: Handle,
        ranks: Handle, request: *mut Handle
    );
    fn MPI_Ibcast(
        data: *mut u8, count: c_int, datatype: Handle, root: c_int,
        ranks: Handle, request: *mut Handle
    );
    fn MPI_Test(request: *mut Handle, is_done: *mut c_int, status: *mut Status);
}

pub(super) struct Api {
    pub(super) functions: Functions,
    pub(super) library: Library,
    family: Family,
}

impl Api {
    pub(super) fn load(families: &[Family]) -> Result<Self, Obstacle> {
        let names: Vec<_> = families.iter().flat_map(|it| it.file_names()).copied().collect();
        let load = || {
            let library = Library::find_with(&names, &beside_the_launcher())?;
            let is_open_mpi = library.address(WORLD.1).is_ok();
            let family = if is_open_mpi { Family::OpenMpi } else { Family::Mpich };
            // SAFETY: the types are those of mpi.h, but for the width of MPICH's handles.
            Ok(Self { functions: unsafe { Functions::bind(&library) }?, library, family })
        };
        load().map_err(|cause: String| {
            let cure = format!(
                "install the MPICH or Open MPI that the launcher belongs to, or name its `lib` \
                 folder in {PATH_VARIABLE}"
            );
            Obstacle::new(format!("they need MPI, and {cause}"), cure)
        })
    }

    pub(super) fn world(&self) -> Result<Handle, String> {
        self.handle(WORLD)
    }

    pub(super) fn errors_return(&self) -> Result<Handle, String> {
        self.handle(ERRORS_RETURN)
    }

    pub(super) fn reduction(&self, wanted: Reduction) -> Result<Handle, String> {
        self.handle(reduction(wanted))
    }

    pub(super) fn datatype(&self, dtype: DType) -> Result<Handle, String> {
        self.handle(datatype(dtype))
    }

    fn handle(&self, (value, symbol): Constant) -> Result<Handle, String> {
        match self.family {
            Family::Mpich => Ok(value),
            Family::OpenMpi => self.library.address(symbol),
        }
    }
}

/// A launcher works only with its own MPI, and a machine may have several.
fn beside_the_launcher() -> Vec<PathBuf> {
    #[cfg(unix)]
    let parent = Some(PathBuf::from(format!("/proc/{}/exe", std::os::unix::process::parent_id())));
    #[cfg(not(unix))]
    let parent = None;
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).map(|bin| bin.join("mpirun"));
    let programs = parent.into_iter().chain(on_path).filter_map(|it| fs::canonicalize(it).ok());
    let prefixes = programs.filter_map(|program| Some(program.parent()?.parent()?.to_owned()));
    prefixes.flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]).collect()
}
