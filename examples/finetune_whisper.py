"""Fine-tunes Whisper on a corpus as it lies, and reports the word error rate. It needs transformers.

torchrun --nproc-per-node 2 finetune_whisper.py train-clean-100 dev-clean --checkpoint saved.pt --steps 100
torchrun --nproc-per-node 3 finetune_whisper.py train-clean-100 dev-clean --checkpoint saved.pt --steps 200
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer, WhisperForConditionalGeneration

import finetuning
from finetuning import Batch, Task

IGNORED = -100


def whisper(name: str, language: str) -> Task:
    model: Any = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    model.model.encoder.embed_positions.requires_grad_(False)  # they are fixed sinusoids
    # The models for English alone take no language.
    prompt = {"language": language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    tokenizer.set_prefix_tokens(**prompt, predict_timestamps=False)

    def tokenize(batch: Batch) -> Batch:
        texts = [f" {text}" if text else "" for text in batch["text"]]  # Whisper starts each word with a space
        found = tokenizer(texts, padding=True, return_tensors="pt")
        # The model puts the first token back itself.
        labels = found.input_ids.masked_fill(found.attention_mask == 0, IGNORED)[:, 1:]
        return batch | {"labels": labels[:, : model.config.max_target_positions].contiguous()}

    def losses(wrapped: torch.nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        labels = batch["labels"]
        logits = wrapped(batch["input_features"], labels=labels).logits
        each = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, ignore_index=IGNORED, reduction="none")
        return each.sum(1), (labels != IGNORED).sum(1)

    def transcribe(batch: Batch) -> list[str]:
        return list(tokenizer.batch_decode(model.generate(batch["input_features"], **prompt), skip_special_tokens=True))

    outputs = {"input_features": {"type": "whisper", "bins": model.config.num_mel_bins}, "text": "column"}
    return Task(model, {"outputs": outputs}, tokenize, losses, transcribe)


def main(words: list[str] | None = None) -> None:
    parser = finetuning.parser(__doc__, "openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    arguments = parser.parse_args(words)
    finetuning.run(whisper(arguments.model, arguments.language), arguments)


if __name__ == "__main__":
    main()
