//! What differs between the SQL of the database engines.

pub(super) struct Syntax {
    /// Makes the session read-only, limits each statement to a second, and enables quoted names.
    pub session_setup: &'static [&'static str],
    /// Selects a value that is not NULL on a replica, and the commit token. The token differs
    /// after every commit that has become visible. It is NULL if the server has none that is exact.
    pub status_query: &'static str,
    pub text_type: &'static str,
    /// Returns the placeholder of the parameter with this number, which counts from 1.
    pub format_placeholder: fn(usize) -> String,
}
