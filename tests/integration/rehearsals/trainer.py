"""transformers' Trainer trains BERT. The argument says whether batches are `padded` to one length."""

import sys

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

is_padded = sys.argv[1] == "padded"
lengths = [128 if is_padded else 40 + 8 * (number // 8) for number in range(64)]
examples = [{"input_ids": torch.ones(length, dtype=torch.long), "labels": 0} for length in lengths]


class InOrder(Trainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SequentialSampler(examples)


arguments = TrainingArguments("out", num_train_epochs=1, logging_steps=4, report_to=[], optim="adamw_torch")
InOrder(BertForSequenceClassification(BertConfig()), arguments, train_dataset=examples).train()
