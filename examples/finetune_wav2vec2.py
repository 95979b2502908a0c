"""Fine-tunes wav2vec2 with CTC on a corpus as it lies, and reports the word error rate. It needs transformers.

torchrun --nproc-per-node 2 finetune_wav2vec2.py train-clean-100 dev-clean --checkpoint saved.pt --steps 100
torchrun --nproc-per-node 3 finetune_wav2vec2.py train-clean-100 dev-clean --checkpoint saved.pt --steps 200
"""

from typing import Any

import torch
from torch import Tensor
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

import finetuning
from finetuning import Batch, Task
from rankwise.utils import length_to_mask


def wav2vec2(name: str) -> Task:
    # DistributedDataParallel wants every layer in every step; and the default model has no trained mask vector.
    model: Any = Wav2Vec2ForCTC.from_pretrained(name, layerdrop=0.0, mask_time_prob=0.0)
    model.freeze_feature_encoder()
    processor: Any = Wav2Vec2Processor.from_pretrained(name)
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    spell = str.upper if "E" in tokenizer.get_vocab() else str.lower

    def tokenize(batch: Batch) -> Batch:
        texts = [spell(" ".join(finetuning.words(text or ""))) for text in batch["text"]]
        found = tokenizer(texts, padding=True, return_attention_mask=True, return_tensors="pt")
        return batch | {"labels": found.input_ids.long(), "labels_lengths": found.attention_mask.sum(1).long()}

    def hear(wrapped: torch.nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits, and how many frames of each row are not padding."""
        audio, frames = batch["audio"], batch["audio_lengths"]
        # Models that were trained with no mask hear the padding, so a row's result depends a little on its batch.
        mask = length_to_mask(frames, audio.shape[1]).long() if extractor.return_attention_mask else None
        for kernel, stride in zip(model.config.conv_kernel, model.config.conv_stride, strict=True):
            frames = (frames - kernel) // stride + 1
        return wrapped(audio, attention_mask=mask).logits, frames

    def losses(wrapped: torch.nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, frames = hear(wrapped, batch)
        scores, labels, lengths = logits.log_softmax(2).transpose(0, 1), batch["labels"], batch["labels_lengths"]
        blank = model.config.pad_token_id
        return torch.nn.functional.ctc_loss(scores, labels, frames, lengths, blank, "none", zero_infinity=True), lengths

    def transcribe(batch: Batch) -> list[str]:
        logits, frames = hear(model, batch)
        return [tokenizer.decode(row[:count]) for row, count in zip(logits.argmax(2).tolist(), frames, strict=True)]

    outputs = {"audio": {"type": "waveform", "normalize": extractor.do_normalize}, "text": "column"}
    settings = {"outputs": outputs, "sample_rate": extractor.sampling_rate, "min_seconds": 0.1}
    return Task(model, settings, tokenize, losses, transcribe)


def main(words: list[str] | None = None) -> None:
    arguments = finetuning.parser(__doc__, "facebook/wav2vec2-base-960h").parse_args(words)
    finetuning.run(wav2vec2(arguments.model), arguments)


if __name__ == "__main__":
    main()
