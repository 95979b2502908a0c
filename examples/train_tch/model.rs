//! A small transformer from filterbanks to text. Padding is masked, so a row's result does not depend on its batch.

use rankwise::tch::nn::{self, Module};
use rankwise::tch::{Kind, Tensor};

const WIDTH: i64 = 96;
const HEADS: i64 = 4;
/// So many frames make one position of the encoder.
const STACKED: i64 = 4;

fn linear(path: nn::Path, inputs: i64, outputs: i64) -> nn::Linear {
    nn::linear(path, inputs, outputs, nn::LinearConfig { ws_init: small(inputs), bias: false, bs_init: None })
}

fn small(inputs: i64) -> nn::Init {
    nn::Init::Randn { mean: 0.0, stdev: 0.7 / (inputs as f64).sqrt() }
}

fn norm(path: nn::Path) -> nn::LayerNorm {
    nn::layer_norm(path, vec![WIDTH], Default::default())
}

fn with_positions(sequence: Tensor) -> Tensor {
    let count = |len| Tensor::arange(len, (Kind::Float, sequence.device()));
    let angles = count(sequence.size()[1]).outer(&(count(WIDTH / 2) * (-12.0 / WIDTH as f64)).exp());
    &sequence + Tensor::cat(&[angles.sin(), angles.cos()], 1)
}

/// `[rows, len]`, true before each row's length.
pub fn within(lengths: &Tensor, len: i64) -> Tensor {
    Tensor::arange(len, (Kind::Int64, lengths.device())).lt_tensor(&lengths.unsqueeze(1))
}

struct Attention {
    norm: nn::LayerNorm,
    projections: [nn::Linear; 4],
}

impl Attention {
    fn new(path: nn::Path) -> Self {
        let projections = ["query", "key", "value", "out"].map(|name| linear(&path / name, WIDTH, WIDTH));
        Self { norm: norm(&path / "norm"), projections }
    }

    /// Attends to `memory`, or else to `input` itself, where `visible` is true.
    fn forward(&self, input: Tensor, memory: Option<&Tensor>, visible: &Tensor) -> Tensor {
        let ([query, key, value, out], normed) = (&self.projections, self.norm.forward(&input));
        let heads = |projection, of: &Tensor| of.apply(projection).unflatten(2, [HEADS, -1]).transpose(1, 2);
        let memory = memory.unwrap_or(&normed);
        let scores =
            heads(query, &normed).matmul(&heads(key, memory).transpose(2, 3)) / ((WIDTH / HEADS) as f64).sqrt();
        let shares = scores.masked_fill(&visible.logical_not(), f64::NEG_INFINITY).softmax(-1, None);
        input + shares.matmul(&heads(value, memory)).transpose(1, 2).flatten(2, 3).apply(out)
    }
}

fn feed_forward(path: nn::Path) -> nn::Sequential {
    let (up, down) = (linear(&path / "up", WIDTH, 2 * WIDTH), linear(&path / "down", 2 * WIDTH, WIDTH));
    nn::seq().add(norm(&path / "norm")).add(up).add_fn(|hidden| hidden.gelu("none")).add(down)
}

/// Encoded speech, and which of its positions are not padding.
pub struct Memory(Tensor, Tensor);

pub struct Model {
    frames: nn::Linear,
    listen: Attention,
    encode: nn::Sequential,
    encoded: nn::LayerNorm,
    words: nn::Embedding,
    look_back: Attention,
    attend: Attention,
    decode: nn::Sequential,
    logits: nn::Sequential,
}

impl Model {
    pub fn new(root: &nn::Path, bins: i64, vocabulary: i64) -> Self {
        Self {
            frames: linear(root / "frames", STACKED * bins, WIDTH),
            listen: Attention::new(root / "listen"),
            encode: feed_forward(root / "encode"),
            encoded: norm(root / "encoded"),
            words: nn::embedding(root / "words", vocabulary, WIDTH, Default::default()),
            look_back: Attention::new(root / "look_back"),
            attend: Attention::new(root / "attend"),
            decode: feed_forward(root / "decode"),
            logits: nn::seq().add(norm(root / "decoded")).add(linear(root / "logits", WIDTH, vocabulary)),
        }
    }

    pub fn encode(&self, features: &Tensor, lengths: &Tensor) -> Memory {
        let frames = features.size()[1];
        let heard = features.to_kind(Kind::Float) * within(lengths, frames).unsqueeze(2);
        let whole = heard.constant_pad_nd([0, 0, 0, (-frames).rem_euclid(STACKED)]);
        let stacked = whole.unflatten(1, [-1, STACKED]).flatten(2, 3);
        let visible = within(lengths, frames).slice(1, 0, frames, STACKED).unsqueeze(1).unsqueeze(1);
        let hidden = self.listen.forward(with_positions(stacked.apply(&self.frames)), None, &visible);
        Memory((hidden.apply(&self.encode) + hidden).apply(&self.encoded), visible)
    }

    /// The logits of what follows each of `tokens`.
    pub fn decode(&self, tokens: &Tensor, Memory(memory, visible): &Memory) -> Tensor {
        let len = tokens.size()[1];
        let earlier = Tensor::ones([len, len], (Kind::Bool, tokens.device())).tril(0);
        let hidden = self.look_back.forward(with_positions(tokens.apply(&self.words)), None, &earlier);
        let hidden = self.attend.forward(hidden, Some(memory), visible);
        (hidden.apply(&self.decode) + hidden).apply(&self.logits)
    }
}
