//! Finds the end of a struct by comparing it with the layouts of previously scanned structs.
//!
//! A struct's length depends only on its field headers, string lengths and collection sizes. If
//! those bytes equal a cached layout's, the lengths are equal, whatever the strings and numbers
//! contain. One masked comparison is many times faster than a scan.

use metafront::thrift::{Kind, Protocol, View};

const MAX_LAYOUTS: usize = 16;
const BLOCK_SIZE: usize = 128;

/// The layouts of one protocol, most recently used first.
#[derive(Default)]
pub struct LayoutCache {
    layouts: Vec<Layout>,
    misses: usize,
}

struct Layout {
    /// The bits that determine the layout.
    mask: Vec<u8>,
    /// The expected values of those bits.
    bits: Vec<u8>,
}

impl LayoutCache {
    /// Returns the length of the struct at the start of `bytes`, if it is complete and matches a
    /// cached layout.
    pub fn find_length(&mut self, bytes: &[u8]) -> Option<usize> {
        let index = self.layouts.iter().position(|layout| layout.matches(bytes))?;
        if index > 0 {
            self.layouts[..=index].rotate_right(1);
        }
        Some(self.layouts[0].mask.len())
    }

    /// Records a struct that had to be scanned, and may cache its layout. Building a layout costs
    /// several scans, so the first miss is skipped, and misses after the first `MAX_LAYOUTS` are
    /// sampled.
    pub fn record_miss(&mut self, protocol: Protocol, bytes: &[u8]) {
        self.misses += 1;
        if (2..=MAX_LAYOUTS).contains(&self.misses) || self.misses.is_multiple_of(64) {
            self.layouts.truncate(MAX_LAYOUTS - 1);
            self.layouts.insert(0, Layout::from_view(View::from_struct(protocol, bytes)));
        }
    }
}

impl Layout {
    fn from_view(root: View<'_>) -> Self {
        let mut mask = vec![0xff; root.raw.len()];
        unmask_contents(root, root, &mut mask);
        Self { bits: root.raw.iter().zip(&mask).map(|(byte, mask)| byte & mask).collect(), mask }
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        let Some(bytes) = bytes.get(..self.mask.len()) else { return false };
        let (head, blocks) = bytes.as_rchunks::<BLOCK_SIZE>();
        let (mask_head, masks) = self.mask.as_rchunks::<BLOCK_SIZE>();
        let (bits_head, bits) = self.bits.as_rchunks::<BLOCK_SIZE>();
        // Compares from the end, since a different length shifts all subsequent bytes.
        let mut blocks = blocks.iter().zip(masks).zip(bits).rev();
        blocks.all(|((block, mask), bits)| masked_eq(block, mask, bits))
            && masked_eq(head, mask_head, bits_head)
    }
}

/// Has no early exit, so that it compiles to vector instructions.
#[inline(always)]
fn masked_eq(bytes: &[u8], mask: &[u8], bits: &[u8]) -> bool {
    let differences = bytes.iter().zip(mask).zip(bits).map(|((byte, mask), bit)| byte & mask ^ bit);
    differences.fold(0, |combined, difference| combined | difference) == 0
}

fn unmask_contents(root: View<'_>, value: View<'_>, mask: &mut [u8]) {
    match value.kind {
        Kind::Struct => value.fields().for_each(|field| unmask_contents(root, field.value, mask)),
        Kind::List | Kind::Set => value.items().for_each(|item| unmask_contents(root, item, mask)),
        Kind::Map => value
            .entries()
            .flat_map(|(key, value)| [key, value])
            .for_each(|part| unmask_contents(root, part, mask)),
        Kind::Bytes => {
            if let Some(contents) = value.as_bytes() {
                mask[root.get_range(contents)].fill(0);
            }
        }
        // The top bit of each byte of a varint says whether another follows.
        Kind::I16 | Kind::I32 | Kind::I64 if value.protocol == Protocol::Compact => {
            mask[root.get_range(value.raw)].fill(0x80);
        }
        _ => mask[root.get_range(value.raw)].fill(0),
    }
}
