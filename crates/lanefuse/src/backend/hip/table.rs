//! Turns the list in `abi.rs` into a table of functions that are found at run time.

macro_rules! functions {
    ($($(#[$_since:ident])? fn $name:ident($($argument:ident: $type:ty),*);)*) => {
        use $crate::backend::library::Library;
        use $crate::error::{Error, Result};

        /// HIP's runtime, with every function present.
        #[allow(non_snake_case, reason = "these are HIP's names")]
        pub(super) struct Api {
            describe: Describe,
            take_last_error: TakeLastError,
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments, reason = "these are HIP's functions")]
        impl Api {
            pub(super) fn bind(library: &Library) -> Result<Self, String> {
                // SAFETY: the types are those of hip_runtime_api.h.
                unsafe {
                    Ok(Self {
                        describe: library.function("hipGetErrorString")?,
                        take_last_error: library.function("hipGetLastError")?,
                        $($name: library.function(stringify!($name))?,)*
                    })
                }
            }

            $(
                #[inline]
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller keeps HIP's rules for this function.
                    match unsafe { (self.$name)($($argument),*) } {
                        SUCCESS => Ok(()),
                        code => Err(self.failure(stringify!($name), code)),
                    }
                }
            )*

            #[cold]
            fn failure(&self, call: &'static str, code: c_int) -> Error {
                // SAFETY: HIP describes any code with a string that outlasts this call.
                let text = unsafe { std::ffi::CStr::from_ptr((self.describe)(code)) };
                let message = text.to_string_lossy().into();
                // HIP would otherwise report this error again, to the next library that asks.
                // SAFETY: it has no preconditions.
                unsafe { (self.take_last_error)() };
                Error::Driver { call, code, message }
            }
        }
    };
}
