//! A vendor's run-time compiler. NVRTC and hipRTC differ only in the names of their functions.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use super::program::Program;
use crate::backend::library::Library;
use crate::error::{Error, Result};

type Handle = *mut c_void;
type Text = *const c_char;

/// Machine code, and what the compiler said while making it.
#[derive(Debug, Clone)]
pub struct Compiled {
    /// A cubin or a code object.
    pub image: Vec<u8>,
    /// Warnings, and any report that the options asked for.
    pub log: String,
}

/// The pair of functions through which a compiler hands out a log or an image.
#[derive(Debug, Clone, Copy)]
struct Getter {
    size: unsafe extern "C" fn(Handle, *mut usize) -> c_int,
    read: unsafe extern "C" fn(Handle, *mut c_char) -> c_int,
}

/// A loaded compiler. It needs no GPU.
#[derive(Debug, Clone)]
pub struct Compiler {
    prefix: &'static str,
    version: (c_int, c_int),
    /// What else decides its output, where the version does not tell.
    build: Option<String>,
    create: unsafe extern "C" fn(*mut Handle, Text, Text, c_int, *const Text, *const Text) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, *const Text) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> Text,
    log: Getter,
    image: Getter,
}

impl Compiler {
    /// `prefix` starts each function's name, and `image` is the vendor's word for machine code.
    pub(crate) fn bind(
        library: &Library,
        prefix: &'static str,
        image: &str,
    ) -> Result<Self, String> {
        // SAFETY: the types are those of nvrtc.h and hiprtc.h, and the call only writes two integers.
        unsafe {
            let getter = |what: &str| -> Result<Getter, String> {
                Ok(Getter {
                    size: library.function(&format!("{prefix}Get{what}Size"))?,
                    read: library.function(&format!("{prefix}Get{what}"))?,
                })
            };
            let get_version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
                library.function(&format!("{prefix}Version"))?;
            let mut version = (0, 0);
            get_version(&mut version.0, &mut version.1);
            Ok(Self {
                prefix,
                version,
                build: None,
                create: library.function(&format!("{prefix}CreateProgram"))?,
                compile: library.function(&format!("{prefix}CompileProgram"))?,
                destroy: library.function(&format!("{prefix}DestroyProgram"))?,
                describe: library.function(&format!("{prefix}GetErrorString"))?,
                log: getter("ProgramLog")?,
                image: getter(image)?,
            })
        }
    }

    pub(crate) fn with_build(self, build: String) -> Self {
        Self { build: Some(build), ..self }
    }

    /// The major and minor version.
    pub fn version(&self) -> (i32, i32) {
        self.version
    }

    /// The name and version, such as `nvrtc 13.0`.
    pub fn identity(&self) -> String {
        let build = self.build.as_ref().map(|build| format!(" ({build})")).unwrap_or_default();
        format!("{} {}.{}{build}", self.prefix, self.version.0, self.version.1)
    }

    /// Compiles a program to machine code.
    pub fn compile(&self, program: &Program) -> Result<Compiled> {
        self.try_compile(program).map_err(|log| Error::Compile {
            compiler: self.identity(),
            kernel: program.name.clone(),
            arch: program.arch.clone(),
            log,
        })
    }

    fn try_compile(&self, program: &Program) -> Result<Compiled, String> {
        let main = TextList::new([program.text.as_str(), "lanefuse.cu"])?;
        let names = TextList::new(program.headers.iter().map(|header| header.0))?;
        let headers = TextList::new(program.headers.iter().map(|header| header.1))?;
        let options = TextList::new(program.options.iter().map(String::as_str))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the lists outlive the program, and it is used only between creation and destruction.
        unsafe {
            self.check((self.create)(
                &mut handle,
                main.pointers[0],
                main.pointers[1],
                headers.count(),
                headers.pointers.as_ptr(),
                names.pointers.as_ptr(),
            ))?;
            let status = (self.compile)(handle, options.count(), options.pointers.as_ptr());
            let image = self.check(status).and_then(|()| self.fetch(handle, self.image));
            let log = self.fetch(handle, self.log).unwrap_or_default();
            (self.destroy)(&mut handle);
            let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
            match image {
                Ok(image) => Ok(Compiled { image, log }),
                Err(failure) => Err(format!("{failure}\n{log}")),
            }
        }
    }

    /// # Safety
    ///
    /// `handle` must be a live program of this compiler.
    unsafe fn fetch(&self, handle: Handle, getter: Getter) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the buffer has the size that the compiler asks for, and a byte for a terminator.
        unsafe {
            self.check((getter.size)(handle, &mut size))?;
            let mut bytes = vec![0u8; size + 1];
            self.check((getter.read)(handle, bytes.as_mut_ptr().cast()))?;
            bytes.truncate(size);
            Ok(bytes)
        }
    }

    fn check(&self, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both compilers return a static string for any status.
        Err(unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy().into())
    }
}

/// An array of C strings.
struct TextList {
    pointers: Vec<Text>,
    _owners: Vec<CString>,
}

impl TextList {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let owners: Result<Vec<_>, _> = texts.into_iter().map(CString::new).collect();
        let owners = owners.map_err(|_| "the source has a NUL byte")?;
        Ok(Self { pointers: owners.iter().map(|text| text.as_ptr()).collect(), _owners: owners })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }
}
