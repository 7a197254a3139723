"""A sentence embedding model that runs on this computer."""

import os
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings

from ..common.errors import UsageError, describe
from ..common.extras import require

_FILES = ("tokenizer.json", "onnx/model.onnx")
_MOST_TOKENS = 256  # what all-MiniLM-L6-v2 was published to read
_BATCH = 16


class LocalEmbeddings(Embeddings):
    """all-MiniLM-L6-v2 on the CPU, as LangChain `Embeddings`. Needs the `embeddings` extra.

    `model` is a Hugging Face repository, downloaded once, or a folder. It must hold `tokenizer.json`
    and `onnx/model.onnx`, and be trained for mean pooling.
    """

    def __init__(self, model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2") -> None:
        # Both libraries report usage unless told otherwise before they are imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        runtime, tokenizers = require("onnxruntime", "embeddings"), require("tokenizers", "embeddings")
        runtime.disable_telemetry_events()
        self.model = os.fspath(model)
        vocabulary, weights = (self._find(name) for name in _FILES)
        tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
        tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(_MOST_TOKENS), tokenizers.Padding()
        self._tokenizer = tokenizer.compile()
        self._session = runtime.InferenceSession(weights, providers=["CPUExecutionProvider"])

    def _find(self, name: str) -> str:
        if Path(self.model, name).is_file():
            return str(Path(self.model, name))
        if Path(self.model).is_dir():
            raise UsageError(f"The folder {self.model!r} has no {name}. It needs {' and '.join(_FILES)}.")
        hub = require("huggingface_hub", "embeddings")
        # Looking in the cache first spares the request that asks for a newer version.
        if isinstance(cached := hub.try_to_load_from_cache(self.model, name), str):
            return cached
        try:
            return str(hub.hf_hub_download(self.model, name))
        except Exception as error:
            raise UsageError(
                f"Could not download {name} of {self.model!r} ({describe(error)}). Check the name and the "
                f"network, or pass a folder that holds {' and '.join(_FILES)}."
            ) from error

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # A batch is padded to its longest text, so texts of like length go together.
        order = sorted(range(len(texts)), key=lambda position: len(texts[position]))
        vectors: dict[int, list[float]] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            vectors.update(zip(batch, self._embed([texts[position] for position in batch]), strict=True))
        return [vectors[position] for position in range(len(texts))]

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]

    def _embed(self, texts: list[str]) -> list[list[float]]:
        encoded = self._tokenizer.encode_batch([text.encode(errors="replace").decode() for text in texts])
        ids = np.array([item.ids for item in encoded], dtype=np.int64)
        mask = np.array([item.attention_mask for item in encoded], dtype=np.int64)
        offered = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        inputs = {needed.name: offered[needed.name] for needed in self._session.get_inputs()}
        summed = (self._session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        return list((summed / np.linalg.norm(summed, axis=1, keepdims=True)).tolist())
