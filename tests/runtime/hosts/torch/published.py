"""Published models, each in the class that people run it in, for the tests and the benchmark.

Each loader returns the torch module, and a function that does its job from raw input.
"""

import io
import re
import subprocess
import tempfile
import wave
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

_PROSE = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
SENTENCES = re.findall(r"(?<=\. )[A-Z][A-Za-z ,;()-]{30,250}\.", _PROSE)
# Of one to four sentences.
UNEVEN = [" ".join(SENTENCES[4 * i :][: 1 + i % 4]) for i in range(16)]
QUESTION = "When is an object collected as garbage?"
NEWS = [
    "Marie Curie left Warsaw for Paris in 1891, and later taught at the Sorbonne.",
    "The European Space Agency launched Rosetta from French Guiana.",
    "Ada Lovelace corresponded with Charles Babbage in London for nearly twenty years.",
    "Nokia was founded as a paper mill near Tampere, in Finland.",
]


def _pipeline(task, name, inputs, **options):
    pipeline = transformers.pipeline(task, name)
    return pipeline.model, lambda: pipeline(inputs(), **options)


def minilm():
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    return model, lambda: model.encode(SENTENCES[:64])


def ms_marco():
    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    passages = [" ".join(SENTENCES[i : i + 3]) for i in range(0, 96, 3)]
    return model, lambda: model.predict([(QUESTION, passage) for passage in passages])


def ner():
    return _pipeline("token-classification", "dslim/bert-base-NER", lambda: NEWS)


def sst2():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return _pipeline("text-classification", name, lambda: SENTENCES[:16], batch_size=8)


def roberta():
    masked = [text.replace(" in ", " <mask> ", 1) for text in NEWS if " in " in text]
    return _pipeline("fill-mask", "FacebookAI/roberta-base", lambda: masked, top_k=1)


def vit():
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photos = [Image.fromarray(each) for each in load_sample_images().images]
    return _pipeline("image-classification", "google/vit-base-patch16-224", lambda: photos, top_k=1)


def whisper():
    words = "The weather is fine today, and we are going for a walk."
    spoken = subprocess.run(["espeak-ng", "--stdout", words], capture_output=True, check=True)
    with wave.open(io.BytesIO(spoken.stdout)) as sound:
        step = sound.getframerate() / 16_000
        samples = np.frombuffer(sound.readframes(len(spoken.stdout)), np.int16) / 2**15
    times = np.arange(len(samples))
    audio = np.interp(np.arange(0, len(samples), step), times, samples).astype(np.float32)
    options = {"generate_kwargs": {"language": "en"}}
    return _pipeline("automatic-speech-recognition", "openai/whisper-tiny", audio.copy, **options)


def _encoding(model):
    return model, lambda: model.encode(UNEVEN)


def mpnet():
    return _encoding(SentenceTransformer("sentence-transformers/all-mpnet-base-v2"))


def _random_embedder(config, pooling):
    """With MiniLM's tokenizer."""
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2"
        )
        tokenizer.save_pretrained(folder)
        return SentenceTransformer(
            modules=[Transformer(folder), Pooling(config.hidden_size, pooling)]
        )


def modernbert():
    return _encoding(_random_embedder(transformers.ModernBertConfig(), "mean"))


def qwen3():
    """A quarter of Qwen3-Embedding-0.6B's layers."""
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 7,
        "vocab_size": 30522,
    }
    config = transformers.Qwen3Config(num_attention_heads=16, num_key_value_heads=8, **sizes)
    return _encoding(_random_embedder(config, "lasttoken"))


def _generating(kind, name, texts, new, dtype=torch.float32, **options):
    model = kind.from_pretrained(name, dtype=dtype)
    inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, return_tensors="pt", **options)
    return model, lambda: model.generate(
        **inputs, min_new_tokens=new, max_new_tokens=new, do_sample=False
    )


def flan_t5():
    texts = [f"Summarize: {text}" for text in UNEVEN[4:8]]
    return _generating(
        transformers.AutoModelForSeq2SeqLM, "google/flan-t5-small", texts, 24, padding=True
    )


def smollm2(dtype=torch.float32):
    name, kind = "HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM
    return _generating(kind, name, _PROSE[:2000], 64, dtype, truncation=True, max_length=128)


SMALL = {"minilm": minilm, "ms_marco": ms_marco}
LARGE = {"ner": ner, "sst2": sst2, "roberta": roberta, "vit": vit, "whisper": whisper}
LARGE |= {
    "mpnet": mpnet,
    "modernbert": modernbert,
    "qwen3": qwen3,
    "flan_t5": flan_t5,
    "smollm2": smollm2,
}
