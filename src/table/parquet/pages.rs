//! A column chunk's pages: their limits, and where plain values lie in the file.

use std::collections::VecDeque;

use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;

use super::thrift;
use crate::io::{Fault, OpenFile, Parsed, Source, malformed};
use crate::progress::Progress;

const MOST_PAGE_BYTES: u64 = 1 << 30;
/// Snappy cannot do better than 64 bytes from 3.
const MOST_GROWTH: u64 = 22;
/// Of a chunk's values to the file's bytes. A run of a billion equal values takes six bytes.
const MOST_VALUES_PER_BYTE: u64 = 256;

// Parquet's numbers for kinds of page, and for encodings.
const DATA: u64 = 0;
const DICTIONARY: u64 = 2;
const DATA_V2: u64 = 3;
const PLAIN: u64 = 0;
const PLAIN_DICTIONARY: u64 = 2;
const RLE: u64 = 3;
const RLE_DICTIONARY: u64 = 8;

#[derive(Default)]
struct Header {
    kind: u64,
    /// Of the page's body in the file.
    start: u64,
    len: u64,
    unpacked_len: u64,
    values: u64,
    encoding: u64,
    level_encoding: u64,
    /// Stated by pages of version 2 only.
    level_bytes: u64,
    repeat_bytes: u64,
}

impl Header {
    fn read(file: &OpenFile, start: u64, end: u64) -> Parsed<Self> {
        let mut header = Self::default();
        let mut len = malformed("a page has no header");
        // Statistics can make a header as long as two values.
        for most in [512, 16 << 10, 16 << 20] {
            len = thrift::walk(&file.read(start, (end - start).min(most))?, &mut |ids, number| {
                *match ids {
                    [1] => &mut header.kind,
                    [2] => &mut header.unpacked_len,
                    [3] => &mut header.len,
                    [5 | 7 | 8, 1] => &mut header.values,
                    [5 | 7, 2] | [8, 4] => &mut header.encoding,
                    [5, 3] => &mut header.level_encoding,
                    [8, 5] => &mut header.level_bytes,
                    [8, 6] => &mut header.repeat_bytes,
                    _ => return,
                } = u64::from(number as u32);
            });
            if len.is_ok() {
                break;
            }
        }
        header.start = start + len? as u64;
        if header.start + header.len > end
            || header.unpacked_len > header.len * MOST_GROWTH
            || header.level_bytes + header.repeat_bytes > header.len
            || (header.kind == DICTIONARY && header.values > header.unpacked_len)
        {
            return malformed("it states sizes that cannot be");
        }
        Ok(header)
    }

    fn holds_plain_values(&self) -> bool {
        self.encoding == PLAIN || (self.kind == DICTIONARY && self.encoding == PLAIN_DICTIONARY)
    }

    fn check_size(&self) -> Parsed<()> {
        match self.len.max(self.unpacked_len) <= MOST_PAGE_BYTES {
            true => Ok(()),
            false => malformed("a page is over 1 GiB; write the file again with smaller row groups"),
        }
    }
}

/// One column of one row group, with sizes that are safe to allocate.
pub(super) struct Chunk {
    headers: Vec<Header>,
    is_compressed: bool,
    has_levels: bool,
}

impl Chunk {
    pub(super) fn open(file: &OpenFile, column: &ColumnChunkMetaData) -> Parsed<Self> {
        let is_compressed = match column.compression() {
            Compression::UNCOMPRESSED => false,
            Compression::SNAPPY => true,
            _ => {
                let codec = column.compression_codec();
                return malformed(format!(
                    "{codec:?} compression is not read; write the file with Snappy, or with none"
                ));
            }
        };
        if let Some(other) = column.file_path() {
            return malformed(format!("it lies in the other file {other:?}"));
        }
        let first = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        let (Ok(mut start), Ok(len)) = (u64::try_from(first), u64::try_from(column.compressed_size())) else {
            return malformed("its place in the file is negative");
        };
        let (end, mut headers, mut values) = (start + len, Vec::new(), 0);
        while start < end {
            let header = Header::read(file, start, end);
            let header = header.map_err(|fault| fault.within(format!("the page at byte {start} is damaged")))?;
            (start, values) = (header.start + header.len, values + header.values);
            if start > file.len() || values / MOST_VALUES_PER_BYTE > file.len() {
                return malformed("it states more than the file can hold");
            }
            headers.push(header);
        }
        Ok(Self { headers, is_compressed, has_levels: column.column_descr().max_def_level() > 0 })
    }

    /// Refuses a page that is too large to be read whole.
    pub(super) fn check_sizes(&self) -> Parsed<()> {
        self.headers.iter().try_for_each(Header::check_size)
    }

    pub(super) fn unpacked_len(&self) -> u64 {
        self.headers.iter().map(|header| header.unpacked_len).sum()
    }

    /// Whether each value is a range of the file.
    pub(super) fn is_plain(&self) -> bool {
        let is_plain = |header: &Header| {
            let has_known_levels = match header.kind {
                DATA => !self.has_levels || header.level_encoding == RLE,
                kind => matches!(kind, DICTIONARY | DATA_V2) && header.repeat_bytes == 0,
            };
            has_known_levels && matches!(header.encoding, PLAIN | PLAIN_DICTIONARY | RLE_DICTIONARY)
        };
        !self.is_compressed && self.headers.iter().all(is_plain)
    }

    /// The pages of a plain chunk of byte strings, with each string replaced by its range (see `range`). So only
    /// their lengths are read, and the crate still sees to nulls and dictionaries.
    pub(super) fn ranges(&self, file: &OpenFile, progress: &Progress) -> Parsed<Box<dyn PageReader>> {
        let pages = self.headers.iter().map(|header| self.page_of_ranges(file, header, progress));
        Ok(Box::new(Pages(pages.collect::<Parsed<_>>()?)))
    }

    fn page_of_ranges(&self, file: &OpenFile, header: &Header, progress: &Progress) -> Parsed<Page> {
        let (mut place, end) = (header.start, header.start + header.len);
        let mut body = Vec::new();
        if header.kind != DICTIONARY && self.has_levels {
            let len = if header.kind == DATA { length_at(file, &mut place, end)? } else { header.level_bytes };
            body.extend((len as u32).to_le_bytes());
            body.extend_from_slice(&file.read(place, len)?);
            place += len;
        } else {
            place += header.level_bytes;
        }
        let encoding = if header.holds_plain_values() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if header.holds_plain_values() {
            // The count takes in nulls, which have no bytes.
            for _ in 0..header.values {
                if end - place < 4 {
                    break;
                }
                let len = length_at(file, &mut place, end)?;
                body.extend(16_u32.to_le_bytes());
                body.extend_from_slice(bytemuck::bytes_of(&[place, len]));
                place += len;
                progress.advance(0).map_err(Fault::from)?;
            }
        } else {
            header.check_size()?;
            body.extend_from_slice(&file.read(place, end - place)?);
        }
        let (buf, num_values) = (body.into(), header.values as u32);
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        Ok(match header.kind {
            DICTIONARY => Page::DictionaryPage { buf, num_values, encoding, is_sorted: false },
            _ => Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None },
        })
    }
}

/// The offset and length that a value from `Chunk::ranges` stands for.
pub(super) fn range(value: &[u8]) -> Parsed<[u64; 2]> {
    bytemuck::try_pod_read_unaligned(value).or_else(|_| malformed("a page's values are out of step"))
}

/// Reads the length of what follows it, which has to end by `end`.
fn length_at(file: &OpenFile, place: &mut u64, end: u64) -> Parsed<u64> {
    let mut len = [0; 4];
    file.read_into(*place, &mut len)?;
    *place += 4;
    match u64::from(u32::from_le_bytes(len)) {
        len if *place + len <= end => Ok(len),
        _ => malformed(format!("the value at byte {place} runs past its page")),
    }
}

struct Pages(VecDeque<Page>);

impl Iterator for Pages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        Ok(self.0.pop_front())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        Ok(self.0.front().map(|page| {
            let is_dict = page.is_dictionary_page();
            PageMetadata { num_rows: None, num_levels: (!is_dict).then(|| page.num_values() as usize), is_dict }
        }))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.0.pop_front();
        Ok(())
    }
}
