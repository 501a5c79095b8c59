"""Record Whisper as it transcribes your files, and quantize its encoder and its decoder.

pip install '.[demo]' transformers
python -m examples.whisper speech.wav [more.wav ...]
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime as ort
from scipy.io import wavfile
from scipy.signal import resample_poly

import quantizer

REPOSITORY, RATE = "Xenova/whisper-tiny", 16000
FILES = {"encoder": "onnx/encoder_model.onnx", "decoder": "onnx/decoder_model_merged.onnx"}
PROMPT, END = [50258, 50259, 50359, 50363], 50257  # English, transcribe, no timestamps
LONGEST = 64  # tokens


def transcribe(encoder, decoder, mel):
    """An ordinary decoding loop. It knows nothing of quantizing."""
    heard = encoder.run(None, {"input_features": mel})[0]
    pasts = [each for each in decoder.get_inputs() if each.name.startswith("past")]
    cache = {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in pasts}
    names, tokens = [output.name for output in decoder.get_outputs()], []
    while len(tokens) < LONGEST and END not in tokens:
        feed = {
            "input_ids": np.array([tokens[-1:] or PROMPT]),
            "use_cache_branch": np.array([bool(tokens)]),
            "encoder_hidden_states": heard,
        }
        result = dict(zip(names, decoder.run(None, feed | cache), strict=True))
        for name in cache:  # the encoder's keys and values come from the first call alone
            if "decoder" in name or not tokens:
                cache[name] = result[name.replace("past_key_values", "present")]
        tokens.append(int(result["logits"][0, -1, : END + 1].argmax()))
    return tokens


def read_clips(path):
    """Up to 30 seconds each, in one channel at Whisper's rate."""
    rate, samples = wavfile.read(path)
    mono = samples.reshape(len(samples), -1).mean(1)
    signal = resample_poly(mono - mono.mean(), RATE, rate)
    signal = (0.5 * signal / (np.abs(signal).max() or 1)).astype(np.float32)
    return np.split(signal, range(30 * RATE, len(signal), 30 * RATE))


def main():
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer, WhisperFeatureExtractor

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="WAV files with English speech")
    parser.add_argument("--out", type=Path, default=Path("whisper-int8"), help="gets the models")
    parser.add_argument("--effort", choices=("fast", "balanced"), default="balanced")
    args = parser.parse_args()
    clips = [clip for file in args.files for clip in read_clips(file)]
    mels = WhisperFeatureExtractor()(clips, sampling_rate=RATE, return_tensors="np").input_features
    models = {name: hf_hub_download(REPOSITORY, file) for name, file in FILES.items()}

    sessions = [ort.InferenceSession(path) for path in models.values()]
    with quantizer.record() as calls:
        before = [transcribe(*sessions, mel[None]) for mel in mels]

    sessions = []
    for name, path in models.items():
        result = quantizer.quantize(path, quantizer.QuantizerConfig(effort=args.effort), calls)
        result.save(args.out / f"{name}.onnx")
        sessions.append(result.session())
        print(f"{args.out / name}.onnx\n{result.report}\n")

    tokenizer = AutoTokenizer.from_pretrained("openai/whisper-tiny")
    for mel, tokens in zip(mels, before, strict=True):
        for label, said in (("float", tokens), ("INT8", transcribe(*sessions, mel[None]))):
            print(f"{label:>5}:{tokenizer.decode(said, skip_special_tokens=True)}")


if __name__ == "__main__":
    main()
