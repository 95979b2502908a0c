//! One row's tensors, and their form in a cache.

use crate::tensor::{DType, Tensor, Value};

/// Part of a cache's fingerprint. Raise it when a row's stored values change by more than rounding.
pub(super) const VERSION: u32 = 1;

pub(super) struct Item {
    pub(super) id: String,
    /// `[frames, bins]`.
    pub(super) fbank: Tensor,
    /// eos, language, tokens, eos; and so are the units.
    pub(super) text: Tensor,
    pub(super) units: Option<Tensor>,
}

/// What came of loading a row.
pub(super) enum Loaded {
    Item(Item),
    Failed { id: String, cause: String },
}

impl Loaded {
    pub(super) fn into_stored(self) -> Vec<Value> {
        vec![match self {
            Self::Failed { id, cause } => Value::dict([("id", id.into()), ("error", cause.into())]),
            Self::Item(Item { id, fbank, text, units }) => {
                let always = [("id", id.into()), ("fbank", fbank.into()), ("text_tokens", text.into())];
                Value::dict(always.into_iter().chain(units.map(|units| ("unit_tokens", units.into()))))
            }
        }]
    }

    /// `None` if this is no speech item.
    pub(super) fn from_stored(values: &[Value]) -> Option<Self> {
        let [fields] = values else { return None };
        let id = fields.get("id")?.as_str()?.into();
        if let Some(cause) = fields.get("error") {
            return Some(Self::Failed { id, cause: cause.as_str()?.into() });
        }
        let is_sequence =
            |tokens: &&Tensor| tokens.dtype() == DType::I64 && matches!(tokens.shape(), &[len] if len >= 3);
        let sequence = |value: &Value| value.as_tensor().filter(is_sequence).cloned();
        Some(Self::Item(Item {
            id,
            fbank: fields.get("fbank")?.as_tensor().filter(|fbank| fbank.shape().len() == 2)?.clone(),
            text: sequence(fields.get("text_tokens")?)?,
            units: match fields.get("unit_tokens") {
                Some(units) => Some(sequence(units)?),
                None => None,
            },
        }))
    }
}
