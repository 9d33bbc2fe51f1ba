//! Reads as much of the layout of DuckDB's file as it takes to find its metadata blocks, and to check them.
//!
//! Three headers come first: the file's own, and those of its last two checkpoints. Blocks of one size follow. Each
//! header and block starts with the checksum of its other bytes. A metadata block is divided into 64 parts, and each
//! part starts with a pointer to the part in which its contents go on.

use std::fs::File;
use std::os::unix::fs::FileExt;

const HEADER_SIZE: u64 = 4096;
const WORD: u64 = 8;
const PARTS: u64 = 64;
/// In the file's own header. The flag's bit is the lowest.
const ENCRYPTION_FLAG: usize = 20;
const LARGEST_BLOCK: u64 = 1 << 18;

/// The pointer that ends a chain of parts.
const NOWHERE: u64 = u64::MAX;

/// A header or a block, as it is in the file.
pub struct Block {
    pub location: u64,
    pub bytes: Vec<u8>,
}

impl Block {
    fn read(file: &File, location: u64, size: u64) -> Option<Self> {
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, location).ok().map(|()| Self { location, bytes })
    }

    fn words(&self) -> impl Iterator<Item = u64> {
        self.bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
    }

    pub fn computed_checksum(&self) -> u64 {
        self.words().skip(1).fold(5381, |sum, word| sum ^ word.wrapping_mul(0xbf58_476d_1ce4_e5b9))
    }

    pub fn is_intact(&self) -> bool {
        self.words().next() == Some(self.computed_checksum())
    }
}

pub struct MetadataBlock {
    pub number: u64,
    /// A checkpoint writes a block again only to fill such parts.
    pub has_free_parts: bool,
}

/// The last checkpoint that was finished.
pub struct Checkpoint<'f> {
    file: &'f File,
    block_size: u64,
    /// Points at its lists of blocks.
    lists: u64,
}

impl<'f> Checkpoint<'f> {
    /// `None` if the file is encrypted, or its headers are not what DuckDB writes.
    pub fn last_of(file: &'f File) -> Option<Self> {
        let header = |position: u64| Block::read(file, position * HEADER_SIZE, HEADER_SIZE).filter(Block::is_intact);
        let (own, checkpoints) = (header(0)?, [header(1)?, header(2)?]);
        let last: Vec<u64> = checkpoints.iter().max_by_key(|header| header.words().nth(1))?.words().collect();
        let [_checksum, _number, _catalog, lists, _blocks, block_size, ..] = last[..] else { return None };
        let is_known = own.bytes[ENCRYPTION_FLAG] & 1 == 0
            && block_size.is_power_of_two()
            && (HEADER_SIZE..=LARGEST_BLOCK).contains(&block_size);
        is_known.then_some(Self { file, block_size, lists })
    }

    fn location(&self, block: u64) -> Option<u64> {
        block.checked_mul(self.block_size)?.checked_add(3 * HEADER_SIZE)
    }

    pub fn block(&self, number: u64) -> Option<Block> {
        Block::read(self.file, self.location(number)?, self.block_size)
    }

    /// The contents of a chain of parts. A pointer has a part's position in its top byte, and the block's number below.
    fn chain(&self, mut pointer: u64) -> Option<Vec<u8>> {
        let part_size = (self.block_size - WORD) / PARTS / WORD * WORD;
        let (mut contents, mut seen) = (Vec::new(), std::collections::HashSet::new());
        while pointer != NOWHERE {
            let (position, block) = (pointer >> 56, pointer << 8 >> 8);
            if position >= PARTS || !seen.insert(pointer) {
                return None;
            }
            let part =
                Block::read(self.file, self.location(block)?.checked_add(WORD + position * part_size)?, part_size)?;
            pointer = part.words().next()?;
            contents.extend(&part.bytes[WORD as usize..]);
        }
        Some(contents)
    }

    /// They are the third list, after the free blocks and the blocks with several users.
    pub fn metadata_blocks(&self) -> Option<Vec<MetadataBlock>> {
        let contents = self.chain(self.lists)?;
        let mut rest = contents.as_slice();
        let mut next_list = |entry_size: usize| {
            let (count, after) = rest.split_first_chunk()?;
            let size = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(entry_size)?;
            let (entries, after) = after.split_at_checked(size)?;
            rest = after;
            Some(entries)
        };
        next_list(8)?;
        next_list(12)?;
        let entry = |[number, free_parts]: &[[u8; 8]; 2]| MetadataBlock {
            number: u64::from_le_bytes(*number),
            has_free_parts: *free_parts != [0; 8],
        };
        Some(next_list(16)?.as_chunks().0.as_chunks().0.iter().map(entry).collect())
    }
}
