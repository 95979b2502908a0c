//! Writing protocol 2, with only the opcodes that `torch.load(weights_only=True)` accepts.

use super::{MAX_DEPTH, op};
use crate::error::{Error, Result};
use crate::tensor::{Construction, Object, Tensor, Value};

/// Writes the tensor that is the `usize`-th in the pickle.
type WriteTensor = fn(&mut Pickler, &Tensor, usize) -> Result<()>;

pub(in crate::format) struct Pickler {
    out: Vec<u8>,
    tensors: Vec<Tensor>,
    write_tensor: WriteTensor,
}

impl Pickler {
    /// The pickle, and the tensors that it refers to, in order.
    pub(in crate::format) fn dump(value: &Value, write_tensor: WriteTensor) -> Result<(Vec<u8>, Vec<Tensor>)> {
        let mut pickler = Self { out: Vec::with_capacity(1024), tensors: Vec::new(), write_tensor };
        pickler.out.extend([op::PROTO, 2]);
        pickler.value(value, 0)?;
        pickler.out.push(op::STOP);
        Ok((pickler.out, pickler.tensors))
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        // Bytes take one level more in the pickle, and what is written has to be readable.
        if depth >= MAX_DEPTH {
            return Err(Error::invalid(format!("cannot save values that nest {MAX_DEPTH} deep")));
        }
        match value {
            Value::None => self.out.push(op::NONE),
            Value::Bool(flag) => self.bool(*flag),
            Value::Int(number) => self.int(*number),
            Value::BigInt(bytes) => match u8::try_from(bytes.len()) {
                Ok(len) => self.out.extend([op::LONG1, len].iter().chain(bytes)),
                Err(_) => self.sized(op::LONG4, bytes)?,
            },
            Value::Float(number) => self.out.extend([op::BINFLOAT].into_iter().chain(number.to_be_bytes())),
            Value::Str(text) => self.str(text)?,
            Value::Bytes(bytes) => self.call("_codecs", "encode", |pickler| {
                pickler.str(&bytes.iter().copied().map(char::from).collect::<String>())?;
                pickler.str("latin1")
            })?,
            Value::List(items) => {
                self.out.push(op::EMPTY_LIST);
                self.fill(items.iter(), op::APPENDS, depth)?;
            }
            Value::Tuple(items) => self.tuple(|pickler| pickler.values(items.iter(), depth))?,
            Value::Dict(entries) => {
                self.out.push(op::EMPTY_DICT);
                self.fill(flatten(entries), op::SETITEMS, depth)?;
            }
            Value::Tensor(tensor) => {
                (self.write_tensor)(self, tensor, self.tensors.len())?;
                self.tensors.push(tensor.clone());
            }
            Value::Object(object) => self.object(object, depth)?,
        }
        Ok(())
    }

    fn values<'v>(&mut self, mut values: impl Iterator<Item = &'v Value>, depth: usize) -> Result<()> {
        values.try_for_each(|value| self.value(value, depth + 1))
    }

    /// Adds `values` to the container on top of the stack.
    fn fill<'v>(&mut self, values: impl Iterator<Item = &'v Value>, opcode: u8, depth: usize) -> Result<()> {
        let mut values = values.peekable();
        if values.peek().is_some() {
            self.out.push(op::MARK);
            self.values(values, depth)?;
            self.out.push(opcode);
        }
        Ok(())
    }

    fn object(&mut self, object: &Object, depth: usize) -> Result<()> {
        self.global(&object.module, &object.name)?;
        let opcode = match object.construction {
            Construction::Call => op::REDUCE,
            Construction::New => op::NEWOBJ,
            Construction::Reference
                if *object == Object::new(&object.module, &object.name, Construction::Reference) =>
            {
                return Ok(());
            }
            Construction::Reference => {
                return Err(Error::invalid(format!("a reference to {} cannot have content", object.name)));
            }
        };
        self.tuple(|pickler| pickler.values(object.args.iter(), depth))?;
        self.out.push(opcode);
        self.fill(object.items.iter(), op::APPENDS, depth)?;
        self.fill(flatten(&object.entries), op::SETITEMS, depth)?;
        if let Some(state) = &object.state {
            self.value(state, depth + 1)?;
            self.out.push(op::BUILD);
        }
        Ok(())
    }

    fn sized(&mut self, opcode: u8, bytes: &[u8]) -> Result<()> {
        let len = u32::try_from(bytes.len()).map_err(|_| Error::invalid("cannot save a string of 4 GiB or more"))?;
        self.out.push(opcode);
        self.out.extend(len.to_le_bytes());
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    pub(in crate::format) fn bool(&mut self, flag: bool) {
        self.out.push(if flag { op::NEWTRUE } else { op::NEWFALSE });
    }

    pub(in crate::format) fn int(&mut self, number: i64) {
        let (opcodes, len): (&[u8], _) = match number {
            0..=0xff => (&[op::BININT1], 1),
            0x100..=0xffff => (&[op::BININT2], 2),
            -0x8000_0000..=0x7fff_ffff => (&[op::BININT], 4),
            _ => (&[op::LONG1, 8], 8),
        };
        self.out.extend(opcodes.iter().chain(&number.to_le_bytes()[..len]));
    }

    pub(in crate::format) fn str(&mut self, text: &str) -> Result<()> {
        self.sized(op::BINUNICODE, text.as_bytes())
    }

    pub(in crate::format) fn global(&mut self, module: &str, name: &str) -> Result<()> {
        self.out.push(op::GLOBAL);
        for part in [module, name] {
            if part.is_empty() || part.contains('\n') {
                return Err(Error::invalid(format!("{part:?} cannot name a Python module or class")));
            }
            self.out.extend_from_slice(part.as_bytes());
            self.out.push(b'\n');
        }
        Ok(())
    }

    pub(in crate::format) fn tuple(&mut self, items: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.push(op::MARK);
        items(self).map(|()| self.out.push(op::TUPLE))
    }

    pub(in crate::format) fn call(
        &mut self,
        module: &str,
        name: &str,
        args: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.global(module, name)?;
        self.tuple(args).map(|()| self.out.push(op::REDUCE))
    }

    pub(in crate::format) fn persistent(&mut self, id: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.tuple(id).map(|()| self.out.push(op::BINPERSID))
    }
}

fn flatten(entries: &[(Value, Value)]) -> impl Iterator<Item = &Value> {
    entries.iter().flat_map(|(key, value)| [key, value])
}
