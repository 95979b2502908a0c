//! The pickle stack machine. It builds a graph, since a pickle can share a value and change it afterwards.

use super::op;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};
use crate::tensor::Construction;

/// A node's place in its graph.
pub(in crate::format) type Id = usize;

pub(in crate::format) enum Node<'a> {
    None,
    Bool(bool),
    Int(i64),
    BigInt(&'a [u8]),
    Float(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    List(Vec<Id>),
    Tuple(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global(&'a str, &'a str),
    Instance(Box<Instance<'a>>),
    /// A reference to something stored outside the pickle.
    Persistent(Id),
}

pub(in crate::format) struct Instance<'a> {
    pub(in crate::format) module: &'a str,
    pub(in crate::format) name: &'a str,
    pub(in crate::format) construction: Construction,
    /// A tuple.
    pub(in crate::format) args: Id,
    pub(in crate::format) state: Option<Id>,
    pub(in crate::format) items: Vec<Id>,
    /// Keys and values in turn.
    pub(in crate::format) entries: Vec<Id>,
}

pub(in crate::format) struct Graph<'a> {
    pub(in crate::format) nodes: Vec<Node<'a>>,
    pub(in crate::format) root: Id,
    /// The pickle's size in bytes.
    pub(super) len: usize,
}

impl<'a> Graph<'a> {
    /// Reads one pickle, and leaves `input` just past it.
    pub(in crate::format) fn parse(input: &mut Cursor<'a>) -> Parsed<Self> {
        let available = input.rest().len();
        let mut machine =
            Machine { nodes: Vec::with_capacity(128), stack: Vec::with_capacity(64), ..Machine::default() };
        loop {
            let position = available - input.rest().len();
            let stopped = input.read().and_then(|opcode| match opcode {
                op::STOP => machine.pop().map(Some),
                _ => machine.step(opcode, input).map(|()| None),
            });
            if let Some(root) = stopped.map_err(|fault| fault.within(format_args!("the pickle, at byte {position}")))? {
                return Ok(Self { nodes: machine.nodes, root, len: position + 1 });
            }
        }
    }

    pub(in crate::format) fn str(&self, id: Id) -> Option<&'a str> {
        if let Node::Str(text) = self.nodes[id] { Some(text) } else { None }
    }

    pub(in crate::format) fn count(&self, id: Id) -> Option<usize> {
        if let Node::Int(number) = self.nodes[id] { number.try_into().ok() } else { None }
    }

    pub(in crate::format) fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Node::Tuple(items) | Node::List(items) = &self.nodes[id] { Some(items) } else { None }
    }
}

#[derive(Default)]
struct Machine<'a> {
    nodes: Vec<Node<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Vec<Option<Id>>,
}

fn sized<'a, Len: bytemuck::Pod + TryInto<usize>>(input: &mut Cursor<'a>) -> Parsed<&'a [u8]> {
    let len = input.read::<Len>()?;
    input.take(len)
}

fn text(bytes: &[u8]) -> Parsed<&str> {
    str::from_utf8(bytes).or_else(|_| malformed("a string is not UTF-8"))
}

fn integer(bytes: &[u8]) -> Node<'_> {
    let mut padded = [if bytes.last().is_some_and(|byte| byte & 0x80 != 0) { 0xff } else { 0 }; 8];
    let Some(low) = padded.get_mut(..bytes.len()) else { return Node::BigInt(bytes) };
    low.copy_from_slice(bytes);
    Node::Int(i64::from_le_bytes(padded))
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8, input: &mut Cursor<'a>) -> Parsed<()> {
        let node = match opcode {
            op::NONE => Node::None,
            op::NEWTRUE | op::NEWFALSE => Node::Bool(opcode == op::NEWTRUE),
            op::BININT1 => Node::Int(input.read::<u8>()?.into()),
            op::BININT2 => Node::Int(input.read::<u16>()?.into()),
            op::BININT => Node::Int(input.read::<i32>()?.into()),
            op::LONG1 => integer(sized::<u8>(input)?),
            op::LONG4 => integer(sized::<u32>(input)?),
            op::BINFLOAT => Node::Float(f64::from_be_bytes(input.read()?)),
            op::SHORT_BINUNICODE | op::SHORT_BINSTRING => Node::Str(text(sized::<u8>(input)?)?),
            op::BINUNICODE | op::BINSTRING => Node::Str(text(sized::<u32>(input)?)?),
            op::BINUNICODE8 => Node::Str(text(sized::<u64>(input)?)?),
            op::SHORT_BINBYTES => Node::Bytes(sized::<u8>(input)?),
            op::BINBYTES => Node::Bytes(sized::<u32>(input)?),
            op::BINBYTES8 => Node::Bytes(sized::<u64>(input)?),
            op::EMPTY_LIST => Node::List(Vec::new()),
            op::EMPTY_DICT => Node::Dict(Vec::new()),
            op::EMPTY_TUPLE => Node::Tuple(Vec::new()),
            op::TUPLE => Node::Tuple(self.pop_to_mark()?),
            op::TUPLE1..=op::TUPLE3 => Node::Tuple(self.pop_many(usize::from(opcode - op::TUPLE1) + 1)?),
            op::BYTEARRAY8 => self.builtin("bytearray", Node::Bytes(sized::<u64>(input)?)),
            op::EMPTY_SET => self.builtin("set", Node::List(Vec::new())),
            op::FROZENSET => self.pop_to_mark().map(|items| self.builtin("frozenset", Node::List(items)))?,
            op::GLOBAL => Node::Global(text(input.line()?)?, text(input.line()?)?),
            op::STACK_GLOBAL => match [self.pop()?, self.pop()?].map(|id| &self.nodes[id]) {
                [Node::Str(name), Node::Str(module)] => Node::Global(module, name),
                _ => return malformed("a class is not named by two strings"),
            },
            op::REDUCE | op::NEWOBJ => match (self.pop()?, self.pop().map(|id| &self.nodes[id])?) {
                (args, &Node::Global(module, name)) if matches!(self.nodes[args], Node::Tuple(_)) => instance(
                    module,
                    name,
                    if opcode == op::REDUCE { Construction::Call } else { Construction::New },
                    args,
                ),
                _ => return malformed("an object is made by something other than a named class or function"),
            },
            op::BINPERSID => Node::Persistent(self.pop()?),
            _ => return self.rearrange(opcode, input),
        };
        let id = self.add(node);
        self.stack.push(id);
        Ok(())
    }

    /// The opcodes that make no new value.
    fn rearrange(&mut self, opcode: u8, input: &mut Cursor<'a>) -> Parsed<()> {
        match opcode {
            op::PROTO => input.take(1).map(drop),
            op::FRAME => input.take(8).map(drop),
            op::POP => self.pop().map(drop),
            op::POP_MARK => self.pop_to_mark().map(drop),
            op::MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            op::BINPUT => self.remember(input.read::<u8>()?.into()),
            op::LONG_BINPUT => self.remember(input.read::<u32>()? as usize),
            op::MEMOIZE => self.remember(self.memo.len()),
            op::BINGET => self.recall(input.read::<u8>()?.into()),
            op::LONG_BINGET => self.recall(input.read::<u32>()? as usize),
            op::APPEND | op::APPENDS | op::ADDITEMS => {
                let new = if opcode == op::APPEND { self.pop_many(1)? } else { self.pop_to_mark()? };
                let mut target = self.top()?;
                // A set is held as protocol 2 holds it: a call with one list.
                if let (op::ADDITEMS, Node::Instance(set)) = (opcode, &self.nodes[target])
                    && let Node::Tuple(args) = &self.nodes[set.args]
                {
                    target = args.first().copied().unwrap_or(target);
                }
                match &mut self.nodes[target] {
                    Node::List(items) => items.extend(new),
                    Node::Instance(instance) => instance.items.extend(new),
                    _ => return malformed("items are appended to something that is no list"),
                }
                Ok(())
            }
            op::SETITEM | op::SETITEMS => {
                let new = if opcode == op::SETITEM { self.pop_many(2)? } else { self.pop_to_mark()? };
                match self.top().map(|id| &mut self.nodes[id])? {
                    _ if new.len() % 2 != 0 => return malformed("a key has no value"),
                    Node::Dict(entries) => entries.extend(new),
                    Node::Instance(instance) => instance.entries.extend(new),
                    _ => return malformed("entries are set in something that is no dict"),
                }
                Ok(())
            }
            op::BUILD => match (self.pop()?, self.top().map(|id| &mut self.nodes[id])?) {
                (state, Node::Instance(instance)) if instance.state.is_none() => {
                    instance.state = Some(state);
                    Ok(())
                }
                _ => malformed("state is given to something that cannot take it"),
            },
            _ => malformed(format!("opcode {opcode:#04x} is not supported")),
        }
    }

    fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn builtin(&mut self, name: &'static str, argument: Node<'a>) -> Node<'a> {
        let args = Node::Tuple(vec![self.add(argument)]);
        instance("builtins", name, Construction::Call, self.add(args))
    }

    fn top(&self) -> Parsed<Id> {
        self.stack.last().map_or_else(|| malformed("the stack is empty"), |&id| Ok(id))
    }

    fn pop(&mut self) -> Parsed<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_many(&mut self, count: usize) -> Parsed<Vec<Id>> {
        self.stack
            .len()
            .checked_sub(count)
            .map_or_else(|| malformed("the stack is empty"), |start| Ok(self.stack.split_off(start)))
    }

    fn pop_to_mark(&mut self) -> Parsed<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        mark.map_or_else(|| malformed("a mark is missing"), |mark| Ok(self.stack.split_off(mark)))
    }

    fn remember(&mut self, slot: usize) -> Parsed<()> {
        // Picklers number slots as they go, so a slot far ahead would only size an allocation.
        if slot > self.nodes.len() + 256 {
            return malformed("a memo slot is out of range");
        }
        self.memo.resize(self.memo.len().max(slot + 1), None);
        self.memo[slot] = Some(self.top()?);
        Ok(())
    }

    fn recall(&mut self, slot: usize) -> Parsed<()> {
        let Some(&Some(id)) = self.memo.get(slot) else { return malformed("a memo slot is empty") };
        self.stack.push(id);
        Ok(())
    }
}

fn instance<'a>(module: &'a str, name: &'a str, construction: Construction, args: Id) -> Node<'a> {
    Node::Instance(Box::new(Instance {
        module,
        name,
        construction,
        args,
        state: None,
        items: Vec::new(),
        entries: Vec::new(),
    }))
}
