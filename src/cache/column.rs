//! A batch is columns; a file holds items.

use crate::error::{Error, Result};
use crate::tensor::{Buffer, DType, Tensor, Value, stack};

/// One part of a batch, with an entry for each item.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Column {
    /// A tensor whose first dimension runs over the items.
    Stacked(Tensor),
    /// A value for each item. Tensors are loaded this way when their shapes or dtypes differ.
    Values(Vec<Value>),
}

impl Column {
    /// The column as one tensor, if it is one.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Stacked(tensor) => Some(tensor),
            Self::Values(_) => None,
        }
    }

    /// A value for each item, whichever kind the column is. Tensors share their bytes.
    pub fn to_values(&self) -> Result<Vec<Value>> {
        match self {
            Self::Values(values) => Ok(values.clone()),
            Self::Stacked(tensor) => {
                let scalar = || Error::invalid("a tensor with no dimensions cannot be a column");
                (0..*tensor.shape().first().ok_or_else(scalar)?).map(|row| tensor.row(row).map(Value::Tensor)).collect()
            }
        }
    }
}

impl From<Tensor> for Column {
    fn from(tensor: Tensor) -> Self {
        Self::Stacked(tensor)
    }
}

impl From<Vec<Value>> for Column {
    fn from(values: Vec<Value>) -> Self {
        Self::Values(values)
    }
}

pub(super) fn to_items(columns: &[Column]) -> Result<Vec<Vec<Value>>> {
    let mut items: Vec<Vec<Value>> = Vec::new();
    for (number, column) in columns.iter().enumerate() {
        let values = column.to_values()?;
        if number == 0 {
            items.resize(values.len(), Vec::new());
        } else if values.len() != items.len() {
            return Err(Error::mismatch(format!("the items of column {number}"), items.len(), values.len()));
        }
        items.iter_mut().zip(values).for_each(|(item, value)| item.push(value));
    }
    Ok(items)
}

/// Columns that grow an item at a time. A tensor is stacked at once, while it is in the core's cache, and its buffer
/// then serves the next.
pub(super) struct Columns {
    columns: Vec<Growing>,
    taken: usize,
    items: usize,
    /// The bytes that may be set aside on the first item's word.
    room: usize,
}

enum Growing {
    /// Each item's dtype and shape, and a place for all of them.
    Stack(DType, Vec<usize>, Buffer),
    Values(Vec<Value>),
}

impl Columns {
    pub(super) fn new(items: usize, file_bytes: u64) -> Self {
        Self { columns: Vec::new(), taken: 0, items, room: file_bytes as usize }
    }

    pub(super) fn push(&mut self, item: Vec<Value>) -> Result<()> {
        if self.taken == 0 {
            self.columns = item.iter().map(|first| self.start(first)).collect::<Result<_>>()?;
        } else if item.len() != self.columns.len() {
            return Err(Error::mismatch(format!("the values of item {}", self.taken), self.columns.len(), item.len()));
        }
        for (column, value) in self.columns.iter_mut().zip(item) {
            match (&mut *column, &value) {
                (Growing::Values(values), _) => values.push(value),
                (Growing::Stack(dtype, shape, all), Value::Tensor(row))
                    if (*dtype, &shape[..]) == (row.dtype(), row.shape()) =>
                {
                    all[self.taken * row.as_bytes().len()..][..row.as_bytes().len()].copy_from_slice(row.as_bytes())
                }
                (Growing::Stack(dtype, shape, all), _) => {
                    let rows = all.chunks_exact(all.len() / self.items).take(self.taken);
                    let rows = rows.map(|row| Tensor::from_bytes(*dtype, shape, row).map(Value::Tensor));
                    *column = Growing::Values(rows.chain([Ok(value)]).collect::<Result<_>>()?);
                }
            }
        }
        self.taken += 1;
        Ok(())
    }

    fn start(&mut self, first: &Value) -> Result<Growing> {
        if let Value::Tensor(row) = first
            && let len @ 1.. = row.as_bytes().len().saturating_mul(self.items)
            && let Some(room) = self.room.checked_sub(len)
        {
            self.room = room;
            return Ok(Growing::Stack(row.dtype(), row.shape().into(), Buffer::for_overwrite(len)?));
        }
        Ok(Growing::Values(Vec::new()))
    }

    /// Every item has been pushed.
    pub(super) fn finish(self) -> Result<Vec<Column>> {
        let finish = |column| match column {
            Growing::Stack(dtype, shape, all) => {
                Tensor::from_shared(dtype, [&[self.items], &shape[..]].concat(), all.freeze()).map(Column::Stacked)
            }
            Growing::Values(values) => {
                let tensors: Option<Vec<&Tensor>> = values.iter().map(Value::as_tensor).collect();
                Ok(stack(&tensors.unwrap_or_default())?.map_or(Column::Values(values), Column::Stacked))
            }
        };
        self.columns.into_iter().map(finish).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_stacked_only_if_all_its_tensors_are_alike() {
        let row = |values: &[i16]| Value::Tensor(Tensor::vector(values.to_vec()));
        let last = [row(&[5, 6]), row(&[5]), Value::None, Tensor::vector(vec![5u8, 6]).into()];
        // With no room, stacking waits for the end.
        for room in [0, 1000] {
            let mut columns = Columns::new(3, room);
            for item in [vec![row(&[1, 2]); 4], vec![row(&[3, 4]); 4], last.to_vec()] {
                columns.push(item).unwrap();
            }
            assert!(columns.push(Vec::new()).is_err());
            let mut expected = last.clone().map(|last| Column::Values(vec![row(&[1, 2]), row(&[3, 4]), last]));
            expected[0] = Tensor::from_vec(vec![1i16, 2, 3, 4, 5, 6], &[3, 2]).unwrap().into();
            assert_eq!(columns.finish().unwrap(), expected);
        }
    }
}
