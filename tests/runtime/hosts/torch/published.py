"""Published models, each in the class that people run it in, for the tests and the benchmark.

Each loader returns the torch module, and a function that does its job from raw input.
"""

import io
import re
import subprocess
import wave
from pydoc_data.topics import topics

import numpy as np
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

_PROSE = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types")).split())
SENTENCES = re.findall(r"(?<=\. )[A-Z][A-Za-z ,;()-]{30,250}\.", _PROSE)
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


SMALL = {"minilm": minilm, "ms_marco": ms_marco}
LARGE = {"ner": ner, "sst2": sst2, "roberta": roberta, "vit": vit, "whisper": whisper}
