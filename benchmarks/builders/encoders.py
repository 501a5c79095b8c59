"""Text encoders, on unlabelled sentences. They are judged by their agreement with float."""

import re
import shutil
from pydoc_data.topics import topics

import numpy as np

from ..feeds import Feed, write_feeds
from ..workloads import Workload
from .exports import export

_SOURCE = "- Sentences: Python's language reference, as it ships with Python (PSF licence).\n"
_WARMUP_FEEDS, _ALL_FEEDS, _TOKENS = 128, 640, 64


def _write_data(workload: Workload, repo: str, names: tuple[str, ...], rows: int) -> Feed:
    from transformers import AutoTokenizer

    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][\w ,'\"()-]{30,250}\.", text)))
    sentences = np.random.default_rng(0).permutation(sentences).tolist()
    tokens = AutoTokenizer.from_pretrained(repo)(
        sentences,
        padding="max_length",
        truncation=True,
        max_length=_TOKENS,
        return_tensors="np",
        return_token_type_ids=True,
    )
    starts = range(0, len(sentences) - rows, rows)[:_ALL_FEEDS]
    feeds = [{n: tokens[n][at : at + rows].astype(np.int64) for n in names} for at in starts]
    write_feeds(workload.warmup, feeds[:_WARMUP_FEEDS])
    write_feeds(workload.evaluation, feeds[_WARMUP_FEEDS:])
    return feeds[0]


def distilbert_sst2(workload: Workload, _: object) -> str:
    from transformers import AutoModelForSequenceClassification

    repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    feed = _write_data(workload, repo, ("input_ids", "attention_mask"), rows=1)
    net = AutoModelForSequenceClassification.from_pretrained(repo, attn_implementation="eager")
    export(net, workload.model, feed, "logits")
    return f"- Model: {repo} on Hugging Face.\n{_SOURCE}"


def minilm_stsb(workload: Workload, _: object) -> str:
    from huggingface_hub import hf_hub_download

    repo = "Xenova/all-MiniLM-L6-v2"
    _write_data(workload, repo, ("input_ids", "attention_mask", "token_type_ids"), rows=2)
    shutil.copyfile(hf_hub_download(repo, "onnx/model.onnx"), workload.model)
    return f"- Model: {repo} on Hugging Face.\n{_SOURCE}"
