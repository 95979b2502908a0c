//! The numbers in a struct of Thrift's compact protocol. The crate keeps page headers to itself.

use crate::format::Cursor;
use crate::io::{Parsed, malformed};

const STRUCT: u8 = 12;
const MOST_DEPTH: usize = 16;

/// Gives `each` every integer, and a 0 where a struct starts, with the ids of the fields that lead to it. Returns the
/// struct's length.
pub(super) fn walk(bytes: &[u8], each: &mut dyn FnMut(&[i64], i64)) -> Parsed<usize> {
    let mut walk = Walk { cursor: Cursor::new(bytes), ids: Vec::new(), each };
    walk.value(STRUCT, 0)?;
    Ok(bytes.len() - walk.cursor.rest().len())
}

struct Walk<'a, 'b> {
    cursor: Cursor<'a>,
    ids: Vec<i64>,
    each: &'b mut dyn FnMut(&[i64], i64),
}

impl Walk<'_, '_> {
    fn unsigned(&mut self) -> Parsed<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte: u8 = self.cursor.read()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        malformed("a number is too long")
    }

    fn signed(&mut self) -> Parsed<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn value(&mut self, kind: u8, depth: usize) -> Parsed<()> {
        match kind {
            _ if depth > MOST_DEPTH => return malformed("it is nested too deeply"),
            // A byte, or a boolean in a list.
            1..=3 => _ = self.cursor.take(1)?,
            4..=6 => {
                let number = self.signed()?;
                (self.each)(&self.ids, number);
            }
            7 => _ = self.cursor.take(8)?,
            8 => {
                let len = self.unsigned()?;
                self.cursor.take(len)?;
            }
            // A list or a set. Each element takes a byte at least, so a false count soon fails.
            9 | 10 => {
                let head: u8 = self.cursor.read()?;
                let count = if head >> 4 == 15 { self.unsigned()? } else { (head >> 4).into() };
                for _ in 0..count {
                    self.value(head & 15, depth + 1)?;
                }
            }
            STRUCT => self.fields(depth)?,
            _ => return malformed(format!("it has a field of the unknown type {kind}")),
        }
        Ok(())
    }

    fn fields(&mut self, depth: usize) -> Parsed<()> {
        (self.each)(&self.ids, 0);
        let mut id = 0_i64;
        loop {
            let head: u8 = self.cursor.read()?;
            if head == 0 {
                return Ok(());
            }
            id = if head >> 4 == 0 { self.signed()? } else { id.saturating_add((head >> 4).into()) };
            // A boolean field's value is its type.
            if !matches!(head & 15, 1 | 2) {
                self.ids.push(id);
                self.value(head & 15, depth + 1)?;
                self.ids.pop();
            }
        }
    }
}
