//! MIT's GSS-API library, loaded on first use so that only Kerberos requires it.
//! The signatures are those of RFC 2744 and of MIT's `gssapi_ext.h`.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Deref;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;

use crate::security::error::sanitize_message;
use crate::security::{Result, SecurityError};

const LIBRARY: &str = "libgssapi_krb5.so.2";

/// The Kerberos mechanism (1.2.840.113554.1.2.2), and its principal name type.
const KERBEROS: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
const PRINCIPAL_NAME: Oid = Oid::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

const CONTINUE_NEEDED: u32 = 1;
const INDEFINITE: u32 = u32::MAX;
const MUTUAL: u32 = 2;
const SEQUENCE: u32 = 8;
const CONFIDENTIALITY: u32 = 16;
const INTEGRITY: u32 = 32;
const ANONYMOUS: u32 = 64;

type Handle = *mut c_void;
/// An optional argument that is always null.
type Unused = *mut c_void;

#[repr(C)]
struct Oid {
    length: u32,
    elements: *const u8,
}

impl Oid {
    const fn new(encoded: &'static [u8]) -> Self {
        Self { length: encoded.len() as u32, elements: encoded.as_ptr() }
    }
}

/// The layout of a buffer, of a set of OIDs and of a credential store.
#[repr(C)]
struct CountedSlice<Count, Item> {
    count: Count,
    items: *const Item,
}

type Buffer = CountedSlice<usize, u8>;

fn borrow_slice<T>(items: &[T]) -> CountedSlice<usize, T> {
    CountedSlice { count: items.len(), items: items.as_ptr() }
}

/// Every function takes the minor status first, and returns the major one.
macro_rules! declare_api {
    ($($name:ident($($argument:ty),*);)*) => {
        struct Api {
            $($name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        impl Api {
            fn load(file: &str) -> Result<Self, libloading::Error> {
                // SAFETY: loading MIT's library has no preconditions, each symbol has the type
                // that its header gives it, and the library lives as long as the pointers.
                unsafe {
                    let library = Library::new(file)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

declare_api! {
    gss_import_name(*const Buffer, *const Oid, *mut Handle);
    gss_canonicalize_name(Handle, *const Oid, *mut Handle);
    gss_display_name(Handle, *mut Buffer, Unused);
    gss_acquire_cred_from(
        Handle, u32, *const CountedSlice<usize, Oid>, c_int,
        *const CountedSlice<u32, [*const c_char; 2]>, *mut Handle, Unused, Unused
    );
    gss_init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, Unused, *const Buffer, Unused,
        *mut Buffer, Unused, Unused
    );
    gss_accept_sec_context(
        *mut Handle, Handle, *const Buffer, Unused, *mut Handle, Unused, *mut Buffer, *mut u32,
        Unused, Unused
    );
    gss_wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    gss_unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, Unused);
    gss_wrap_size_limit(Handle, c_int, u32, u32, *mut u32);
    gss_display_status(u32, c_int, *const Oid, *mut u32, *mut Buffer);
    gss_release_buffer(*mut Buffer);
    gss_release_name(*mut Handle);
    gss_release_cred(*mut Handle);
    gss_delete_sec_context(*mut Handle, Unused);
}

static API: OnceLock<Api> = OnceLock::new();

fn load_api(file: &str) -> Result<Api> {
    Api::load(file).map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        SecurityError::Kerberos(format!(
            "cannot load the MIT GSS-API library ({cause}): install libgssapi-krb5-2 (Debian) or \
             krb5-libs (Red Hat)"
        ))
    })
}

fn get_api() -> Result<&'static Api> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    let loaded = load_api(LIBRARY)?;
    Ok(API.get_or_init(|| loaded))
}

/// Calls a function, and returns its major status if that is 0 or `$other_success`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?) $(, $other_success:ident)?) => {{
        let mut minor = 0;
        let function = get_api()?.$name;
        // SAFETY: each pointer is null where the API allows, or else borrowed for this call. Each
        // handle is null or came from the library, and its owner releases it only when dropped.
        let major = unsafe { function(&mut minor, $($argument),*) };
        let is_success = major == 0 $(|| major == $other_success)?;
        if is_success { Ok(major) } else { Err(build_error(major, minor)) }
    }};
}

/// Must run on the thread of the failed call, because the library's error details are thread-local.
fn build_error(major: u32, minor: u32) -> SecurityError {
    let (status, status_type) = if minor == 0 { (major, 1) } else { (minor, 2) };
    let mut message = Output::default();
    if let Some(api) = API.get() {
        // SAFETY: the pointers are borrowed for this call, and the mechanism may be null.
        unsafe {
            (api.gss_display_status)(&mut 0, status, status_type, null(), &mut 0, &mut message.0)
        };
    }
    SecurityError::Kerberos(sanitize_message(&message).trim().to_owned())
}

macro_rules! impl_drop {
    ($owner:ident, $name:ident $(, $argument:expr)?) => {
        // SAFETY: the library's objects have no thread affinity.
        unsafe impl Send for $owner {}

        impl Drop for $owner {
            fn drop(&mut self) {
                if let Some(api) = API.get() {
                    // SAFETY: this is the only owner, and releasing a null handle is a no-op.
                    unsafe { (api.$name)(&mut 0, &mut self.0 $(, $argument)?) };
                }
            }
        }
    };
}

/// Bytes that the library allocated.
pub struct Output(Buffer);
impl_drop!(Output, gss_release_buffer);

impl Default for Output {
    fn default() -> Self {
        Self(Buffer { count: 0, items: null() })
    }
}

impl Deref for Output {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        if self.0.items.is_null() {
            return &[];
        }
        // SAFETY: the library wrote this many bytes, which remain valid until `self` is dropped.
        unsafe { std::slice::from_raw_parts(self.0.items, self.0.count) }
    }
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

pub struct Name(Handle);
impl_drop!(Name, gss_release_name);

impl Name {
    pub fn new(principal: &str) -> Result<Self> {
        let mut name = Self(null_mut());
        call!(gss_import_name(&borrow_slice(principal.as_bytes()), &PRINCIPAL_NAME, &mut name.0))?;
        Ok(name)
    }

    /// Returns the full principal name, with the default realm if it had none.
    pub fn canonicalize(&self) -> Result<String> {
        let (mut canonical, mut text) = (Self(null_mut()), Output::default());
        call!(gss_canonicalize_name(self.0, &KERBEROS, &mut canonical.0))?;
        call!(gss_display_name(canonical.0, &mut text.0, null_mut()))?;
        String::from_utf8(text.to_vec())
            .map_err(|_| SecurityError::Kerberos("a principal is not UTF-8".into()))
    }
}

#[derive(Clone, Copy)]
pub enum Usage {
    Initiate = 1,
    Accept = 2,
}

/// The locations of keys and tickets, keyed by MIT's names such as `keytab` and `ccache`.
pub type Store = Vec<(&'static CStr, CString)>;

pub struct Credentials(Handle);
impl_drop!(Credentials, gss_release_cred);
// SAFETY: the library protects each credential with a mutex.
unsafe impl Sync for Credentials {}

impl Credentials {
    /// Blocks on file I/O, and on the KDC if a new ticket is needed.
    pub fn acquire(principal: Option<&str>, usage: Usage, store: &Store) -> Result<Self> {
        let name = principal.map_or(Ok(Name(null_mut())), Name::new)?;
        let pairs: Vec<_> =
            store.iter().map(|(key, value)| [key.as_ptr(), value.as_ptr()]).collect();
        let store = CountedSlice { count: pairs.len() as u32, items: pairs.as_ptr() };
        let mut credentials = Self(null_mut());
        call!(gss_acquire_cred_from(
            name.0,
            INDEFINITE,
            &borrow_slice(&[KERBEROS]),
            usage as c_int,
            if pairs.is_empty() { null() } else { &store },
            &mut credentials.0,
            null_mut(),
            null_mut(),
        ))?;
        Ok(credentials)
    }
}

pub struct Context(Handle);
impl_drop!(Context, gss_delete_sec_context, null_mut());

impl Context {
    pub fn new() -> Self {
        Self(null_mut())
    }

    /// Performs one of the client's two steps, and returns the token to send. The first step can
    /// block on the KDC. The second authenticates the server.
    pub fn initiate(
        &mut self,
        credentials: &Credentials,
        server: &Name,
        input: &[u8],
    ) -> Result<Vec<u8>> {
        let is_first = self.0.is_null();
        let mut output = Output::default();
        let status = call!(
            gss_init_sec_context(
                credentials.0,
                &mut self.0,
                server.0,
                &KERBEROS,
                MUTUAL | SEQUENCE | CONFIDENTIALITY | INTEGRITY,
                0,
                null_mut(),
                &borrow_slice(input),
                null_mut(),
                &mut output.0,
                null_mut(),
                null_mut(),
            ),
            CONTINUE_NEEDED
        )?;
        if is_first != (status == CONTINUE_NEEDED) {
            return Err(SecurityError::Kerberos(
                "mutual authentication of the server failed".into(),
            ));
        }
        Ok(output.to_vec())
    }

    /// Returns the client's principal and the reply token. Blocks on the keytab and replay cache.
    pub fn accept(credentials: &Credentials, ticket: &[u8]) -> Result<(Self, String, Vec<u8>)> {
        let (mut context, mut client) = (Self::new(), Name(null_mut()));
        let (mut output, mut flags) = (Output::default(), 0);
        call!(gss_accept_sec_context(
            &mut context.0,
            credentials.0,
            &borrow_slice(ticket),
            null_mut(),
            &mut client.0,
            null_mut(),
            &mut output.0,
            &mut flags,
            null_mut(),
            null_mut(),
        ))?;
        if flags & ANONYMOUS != 0 {
            return Err(SecurityError::Kerberos("the ticket is anonymous".into()));
        }
        Ok((context, client.canonicalize()?, output.to_vec()))
    }

    pub fn wrap(&mut self, plaintext: &[u8], encrypt: bool) -> Result<Output> {
        let (mut output, mut encrypted) = (Output::default(), 0);
        call!(gss_wrap(
            self.0,
            encrypt.into(),
            0,
            &borrow_slice(plaintext),
            &mut encrypted,
            &mut output.0
        ))?;
        Self::check_encryption(output, encrypt, encrypted)
    }

    /// Also fails for a replayed or reordered message. The library overwrites `wrapped` in place.
    pub fn unwrap(&mut self, wrapped: &mut [u8], decrypt: bool) -> Result<Output> {
        let input = Buffer { count: wrapped.len(), items: wrapped.as_mut_ptr() };
        let (mut output, mut encrypted) = (Output::default(), 0);
        call!(gss_unwrap(self.0, &input, &mut output.0, &mut encrypted, null_mut()))?;
        Self::check_encryption(output, decrypt, encrypted)
    }

    fn check_encryption(
        output: Output,
        needs_encryption: bool,
        encrypted: c_int,
    ) -> Result<Output> {
        if needs_encryption && encrypted == 0 {
            return Err(SecurityError::Kerberos("a message is not encrypted".into()));
        }
        Ok(output)
    }

    /// Returns the maximum plaintext length whose wrapped form fits in `size` bytes.
    pub fn get_wrap_size_limit(&mut self, size: u32, encrypt: bool) -> Result<usize> {
        let mut capacity = 0;
        call!(gss_wrap_size_limit(self.0, encrypt.into(), 0, size, &mut capacity))?;
        Ok(capacity as usize)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn missing_library_error_names_the_package_to_install() {
        let error = super::load_api("libabsent.so.2").err().unwrap().to_string();
        assert!(error.contains("libabsent.so.2") && error.contains("libgssapi-krb5-2"), "{error}");
    }
}
