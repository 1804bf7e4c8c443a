//! Text and HTML reports, and the thresholds that set the exit status.

mod chart;
mod format;
mod html;
mod tables;
mod text;
mod thresholds;

pub use format::{format_count, format_milliseconds, format_number, sanitize_line};
pub use html::render_html;
pub use text::render_text;
pub use thresholds::Thresholds;
