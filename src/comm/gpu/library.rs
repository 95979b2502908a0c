//! Finding NCCL, and its functions.
//!
//! The types are cudarc's. Its loader is not used: it panics, and never tries `libnccl.so.2`, the only name that
//! PyTorch's wheels have.

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclUniqueId};
use libloading::Library;

use crate::error::{Error, Result};

const VARIABLE: &str = "RANKWISE_NCCL";
const NAME: &str = "libnccl.so.2";
/// The first with bfloat16.
const OLDEST_VERSION: c_int = 2_10_00;

/// An `ncclResult_t`, as a number because a later NCCL may have more of them.
pub(super) type Status = c_int;

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*) -> $result:ty;)*) => {
        pub(super) struct Nccl {
            $(pub(super) $field: unsafe extern "C" fn($($argument),*) -> $result,)*
            /// From 2.13 on.
            last_error: Option<unsafe extern "C" fn(ncclComm_t) -> *const c_char>,
            pub(super) version: c_int,
        }

        impl Nccl {
            fn bind(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is the function's in nccl.h, and the library is never unloaded.
                unsafe {
                    let last_error = library.get(c"ncclGetLastError").ok().map(|symbol| *symbol);
                    Ok(Self { $($field: *library.get($name)?,)* last_error, version: 0 })
                }
            }
        }
    };
}

functions! {
    get_version = c"ncclGetVersion" (*mut c_int) -> Status;
    error_string = c"ncclGetErrorString" (Status) -> *const c_char;
    unique_id = c"ncclGetUniqueId" (*mut ncclUniqueId) -> Status;
    init_rank = c"ncclCommInitRank" (*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> Status;
    async_error = c"ncclCommGetAsyncError" (ncclComm_t, *mut Status) -> Status;
    destroy = c"ncclCommDestroy" (ncclComm_t) -> Status;
    all_reduce = c"ncclAllReduce" (*const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, cudaStream_t) -> Status;
    broadcast = c"ncclBroadcast" (*const c_void, *mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, cudaStream_t) -> Status;
    all_gather = c"ncclAllGather" (*const c_void, *mut c_void, usize, ncclDataType_t, ncclComm_t, cudaStream_t) -> Status;
}

impl Nccl {
    /// The library, or why none is used. It is an error only if one was named and cannot be loaded.
    pub(super) fn find() -> Result<Result<&'static Self, &'static str>> {
        static FOUND: OnceLock<Result<Nccl, String>> = OnceLock::new();
        let named = std::env::var_os(VARIABLE).filter(|value| !value.is_empty());
        if named.as_ref().is_some_and(|value| value == "off") {
            return Ok(Err("RANKWISE_NCCL is off"));
        }
        let search = || {
            let mut cause = format!("there is no {NAME} on the library path or in the Python environment");
            for path in candidates(|name| std::env::var_os(name)) {
                match Self::open(&path) {
                    Ok(nccl) => return Ok(nccl),
                    Err(refusal) if path.is_file() => cause = refusal,
                    Err(_) => {}
                }
            }
            Err(format!("{cause}; {VARIABLE} can name it"))
        };
        match FOUND.get_or_init(|| named.as_ref().map_or_else(search, |path| Self::open(path.as_ref()))) {
            Err(cause) if named.is_some() => Err(Error::gpu(format!("{VARIABLE}: {cause}"))),
            found => Ok(found.as_ref().map_err(String::as_str)),
        }
    }

    fn open(path: &Path) -> Result<Self, String> {
        let refused = |error| format!("cannot load {}: {:#}", path.display(), anyhow::Error::new(error));
        // SAFETY: NCCL's initialisers have no precondition.
        let library = unsafe { Library::new(path) }.map_err(refused)?;
        let mut nccl = Self::bind(Box::leak(Box::new(library))).map_err(refused)?;
        // SAFETY: it writes only to `version`.
        unsafe { (nccl.get_version)(&mut nccl.version) };
        if nccl.version < OLDEST_VERSION {
            Err(format!("{} is older than NCCL 2.10", path.display()))
        } else {
            Ok(nccl)
        }
    }

    /// Names the call in an error.
    pub(super) fn checked(&self, action: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: both return a string that NCCL keeps, or null; the second does not use its argument.
        let texts = unsafe {
            [Some((self.error_string)(status)), self.last_error.map(|last| last(std::ptr::null_mut()))]
                .map(|text| text.filter(|text| !text.is_null()).map(|text| CStr::from_ptr(text).to_string_lossy()))
        };
        let texts: Vec<_> = texts.into_iter().flatten().filter(|text| !text.is_empty()).collect();
        Err(Error::gpu(format!("NCCL cannot {action}: {} (error {status})", texts.join(": ").trim_end())))
    }
}

/// The bare name comes first: it also finds the NCCL that torch has already loaded.
fn candidates(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let listed = |name| std::env::split_paths(&variable(name).unwrap_or_default()).collect::<Vec<_>>();
    let mut sites = Vec::new();
    let of_python = listed("PATH").into_iter().find(|folder| folder.join("python3").exists()).map(|bin| bin.join(".."));
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| variable(name).map(PathBuf::from));
    for folder in environments.chain(of_python).map(|prefix| prefix.join("lib")) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let versions = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
        sites.extend(versions.map(|version| version.path().join("site-packages")));
    }
    let beside_torch = listed("LD_LIBRARY_PATH").into_iter().filter(|folder| folder.ends_with("torch/lib"));
    sites.extend(beside_torch.map(|folder| folder.join("../..")));
    let in_wheels = sites.into_iter().map(|site| site.join("nvidia/nccl/lib").join(NAME));
    [NAME.into()].into_iter().chain(in_wheels).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs torch's wheels: run launch/test"]
    fn the_library_in_pytorchs_wheels_is_found_and_has_every_function() {
        let in_environment = candidates(|name| std::env::var_os(name).filter(|_| name == "VIRTUAL_ENV"));
        let nccl = Nccl::open(&in_environment[1]).unwrap();
        assert!(nccl.last_error.is_some());
        assert!(nccl.checked("start", 4).unwrap_err().to_string().contains("NCCL cannot start: invalid argument"));
    }
}
