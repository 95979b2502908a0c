//! The fields of a record.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::tensor::{DType, Tensor, TensorRef, byte_len};

/// A record's tensors, by their fields' names.
pub type Record = BTreeMap<String, Tensor>;

/// The named fields that every record of a store has. They are stored in the order of their names.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, StoredField>", into = "BTreeMap<String, StoredField>")]
pub struct Schema {
    fields: Vec<Field>,
    record_bytes: usize,
}

#[derive(Clone, PartialEq, Eq)]
struct Field {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    dtype: String,
    shape: Vec<usize>,
}

impl Schema {
    /// From each field's name, dtype and shape. An empty shape is a scalar's.
    pub fn new(fields: impl IntoIterator<Item = (impl Into<String>, DType, impl Into<Vec<usize>>)>) -> Result<Self> {
        let mut schema = Self { fields: Vec::new(), record_bytes: 0 };
        for (name, dtype, shape) in fields {
            let (name, shape) = (name.into(), shape.into());
            let bytes = byte_len(dtype, &shape).filter(|bytes| schema.record_bytes + bytes <= isize::MAX as usize);
            let bytes = bytes.ok_or_else(|| Error::invalid(format!("the field {name:?} is too large")))?;
            match schema.place(&name) {
                Ok(_) => return Err(Error::invalid(format!("two fields are named {name:?}"))),
                Err(place) => schema.fields.insert(place, Field { name, dtype, shape, bytes }),
            }
            schema.record_bytes += bytes;
        }
        if schema.record_bytes == 0 { Err(Error::invalid("a record needs at least one element")) } else { Ok(schema) }
    }

    /// Each field's name, dtype and shape, in the order stored.
    pub fn fields(&self) -> impl Iterator<Item = (&str, DType, &[usize])> {
        self.fields.iter().map(|field| (field.name.as_str(), field.dtype, field.shape.as_slice()))
    }

    /// The size of one record.
    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    fn place(&self, name: &str) -> Result<usize, usize> {
        self.fields.binary_search_by(|field| field.name.as_str().cmp(name))
    }

    /// Checks a whole record, and returns its fields' bytes in order.
    pub(crate) fn encode<'a>(
        &self,
        record: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorRef<'a>>)>,
    ) -> Result<Vec<&'a [u8]>> {
        let mut parts = vec![None; self.fields.len()];
        for (name, tensor) in record {
            let (name, tensor) = (name.as_ref(), tensor.into());
            let place =
                self.place(name).map_err(|_| Error::invalid(format!("there is no field {name:?} in {self:?}")))?;
            let Field { dtype, shape, .. } = &self.fields[place];
            if (tensor.dtype, tensor.shape) != (*dtype, shape) {
                return Err(Error::mismatch(
                    format!("the field {name:?}"),
                    format!("{dtype}{shape:?}"),
                    format!("{tensor:?}"),
                ));
            }
            if parts[place].replace(tensor.bytes).is_some() {
                return Err(Error::invalid(format!("the record has the field {name:?} twice")));
            }
        }
        let lacks = |field: &Field| Error::invalid(format!("the record lacks the field {:?}", field.name));
        parts.into_iter().zip(&self.fields).map(|(part, field)| part.ok_or_else(|| lacks(field))).collect()
    }

    pub(crate) fn decode(&self, mut record: Bytes) -> Result<Record> {
        let tensor = |field: &Field| {
            Ok((
                field.name.clone(),
                Tensor::from_shared(field.dtype, field.shape.clone(), record.split_to(field.bytes))?,
            ))
        };
        self.fields.iter().map(tensor).collect()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = formatter.debug_map();
        self.fields().for_each(|(name, dtype, shape)| _ = map.entry(&name, &format_args!("{dtype}{shape:?}")));
        map.finish()
    }
}

impl From<Schema> for BTreeMap<String, StoredField> {
    fn from(schema: Schema) -> Self {
        let stored = |field: Field| (field.name, StoredField { dtype: field.dtype.to_string(), shape: field.shape });
        schema.fields.into_iter().map(stored).collect()
    }
}

impl TryFrom<BTreeMap<String, StoredField>> for Schema {
    type Error = Error;

    fn try_from(stored: BTreeMap<String, StoredField>) -> Result<Self> {
        let field = |(name, StoredField { dtype, shape })| Ok((name, dtype.parse()?, shape));
        Self::new(stored.into_iter().map(field).collect::<Result<Vec<(String, _, _)>>>()?)
    }
}
