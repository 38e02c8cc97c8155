"""Tiny random checkpoints of every family, and transformers' own results for them."""

import json
import re
import shutil
import string

import numpy as np
import pyarrow as pa
import tokenizers as tk
import torch
import transformers

from engine.model.calibration import shipped_sample

NLI = ("contradiction", "entailment", "neutral")
WINDOW = 128
TEXTS = [premise.string for premise in shipped_sample().premises[3:] if premise.string.isascii()]
WORDS = sorted(set(re.findall(r"[A-Za-z]{2,}", " ".join([*TEXTS, *shipped_sample().hypotheses, "zoo bank war"]))))
CHARACTERS = list(string.ascii_letters + string.digits + string.punctuation)
SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32, **SIZE}
V3 = {"position_buckets": 16, "share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False}
FAMILIES = {
    "deberta-v3": ("deberta-v2", DEBERTA | V3),
    "deberta-v2": ("deberta-v2", DEBERTA | {"type_vocab_size": 2, "max_relative_positions": 20}),
    "deberta-conv": ("deberta-v2", DEBERTA | V3 | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "bert": ("bert", SIZE | {"hidden_act": "gelu_new"}),
    "distilbert": ("distilbert", {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64}),
    "roberta": ("roberta", SIZE | {"type_vocab_size": 1}),
    "xlm-roberta": ("xlm-roberta", SIZE | {"type_vocab_size": 1, "hidden_act": "relu"}),
}
OTHERS = {"electra": ("electra", SIZE | {"embedding_size": 16})}


def make_tokenizer(model_type):
    roberta = "roberta" in model_type
    specials = ["<s>", "<pad>", "</s>", "<unk>"] if roberta else ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    cls, pad, sep, unk = specials
    if model_type in ("deberta-v2", "xlm-roberta"):
        pieces = [(f"▁{word}", -3.0) for word in WORDS] + [(piece, -8.0) for piece in ["▁", *CHARACTERS]]
        tokenizer = tk.Tokenizer(tk.models.Unigram([(name, 0.0) for name in specials] + pieces, 3))
        tokenizer.normalizer = tk.normalizers.Sequence([tk.normalizers.NFKC(), tk.normalizers.Strip()])
        tokenizer.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    elif roberta:
        alphabet = [*specials, *sorted(tk.pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he"]
        tokenizer = tk.Tokenizer(tk.models.BPE({c: i for i, c in enumerate(alphabet)}, [("Ġ", "t"), ("h", "e")]))
        tokenizer.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        pieces = specials + WORDS + CHARACTERS + [f"##{character}" for character in CHARACTERS]
        tokenizer = tk.Tokenizer(tk.models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token=unk))
        tokenizer.pre_tokenizer = tk.pre_tokenizers.BertPreTokenizer()
    pair = f"{cls} $A {sep} {sep} $B {sep}" if roberta else f"{cls} $A {sep} $B:1 {sep}:1"
    tokenizer.post_processor = tk.processors.TemplateProcessing(f"{cls} $A {sep}", pair, [(cls, 0), (sep, 2)])
    types = [] if roberta or model_type == "distilbert" else ["token_type_ids"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=WINDOW,
        model_input_names=["input_ids", *types, "attention_mask"],
        **{"cls_token": cls, "pad_token": pad, "sep_token": sep, "unk_token": unk},
    )


def make_checkpoint(folder, family, head=transformers.AutoModelForSequenceClassification, **changes):
    model_type, fields = (FAMILIES | OTHERS)[family]
    tokenizer = make_tokenizer(model_type)
    fields = fields | {
        "vocab_size": len(tokenizer),
        "pad_token_id": 1,
        "max_position_embeddings": WINDOW + 2 * ("roberta" in model_type),
        "id2label": dict(enumerate(NLI)),
        "label2id": {name: index for index, name in enumerate(NLI)},
    }
    torch.manual_seed(0)
    model = head.from_config(transformers.AutoConfig.for_model(model_type, **fields | changes))
    with torch.no_grad():  # fresh weights are so small, and biases so zero, that a wrong graph would pass
        for name, parameter in model.named_parameters():
            size = 1 if "word_embeddings" in name else 0.05 if parameter.ndim == 1 else 0.25
            parameter += size * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def edited(checkpoint, folder, file="config.json", **changes):
    shutil.copytree(checkpoint, folder)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def load(checkpoint):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, dtype=torch.float32)
    return model.eval(), transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint)


def pipeline_scores(model, tokenizer, texts, labels, multi_label=False):
    """[texts, labels], from the transformers pipeline."""
    pipe = transformers.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer, device="cpu")
    results = pipe(texts, labels, hypothesis_template="This text is about {}.", multi_label=multi_label)
    return np.array([[result["scores"][result["labels"].index(label)] for label in labels] for result in results])


def scores(table):
    """[rows, labels], from one of our outputs."""
    return np.column_stack([column.to_numpy() for column in table["scores"].flatten()])


def corpus(rows, seed=0, words=(3, 12)):
    """Distinct texts of random words."""
    random = np.random.default_rng(seed)
    return [f"{' '.join(random.choice(WORDS, random.integers(*words)))} {row}" for row in range(rows)]


def topics(rows, seed=0, names=("zoo", "bank", "war")):
    """Texts that name their own label among random words, which even a tiny model can learn."""
    random = np.random.default_rng(seed)
    labels = [names[row % len(names)] for row in range(rows)]
    filler = [word for word in WORDS[:40] if word not in names]
    texts = [" ".join(random.permutation([label, label, *random.choice(filler, 3)])) for label in labels]
    return pa.table({"text": texts, "label": labels})
