//! A batch is columns; a file holds items.

use crate::error::{Error, Result};
use crate::tensor::{Tensor, Value, stack};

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

    fn from_values(values: Vec<Value>) -> Result<Self> {
        let tensors: Option<Vec<&Tensor>> = values.iter().map(Value::as_tensor).collect();
        Ok(stack(&tensors.unwrap_or_default())?.map_or(Self::Values(values), Self::Stacked))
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

/// Swaps rows and columns. `row` names a row, and `unit` what it holds, where their lengths differ.
fn transpose(rows: Vec<Vec<Value>>, row: &str, unit: &str) -> Result<Vec<Vec<Value>>> {
    let mut columns: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(|_| Vec::with_capacity(rows.len())).collect();
    for (number, values) in rows.into_iter().enumerate() {
        if values.len() != columns.len() {
            return Err(Error::mismatch(format!("the {unit} of {row} {number}"), columns.len(), values.len()));
        }
        columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
    }
    Ok(columns)
}

pub(super) fn to_items(columns: &[Column]) -> Result<Vec<Vec<Value>>> {
    transpose(columns.iter().map(Column::to_values).collect::<Result<_>>()?, "column", "items")
}

pub(super) fn to_columns(items: Vec<Vec<Value>>) -> Result<Vec<Column>> {
    transpose(items, "item", "values")?.into_iter().map(Column::from_values).collect()
}
