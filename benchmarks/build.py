"""Build workloads from public models, on PyPI and on Hugging Face."""

import argparse
from pathlib import Path
from subprocess import CalledProcessError

from .builders import classifiers, encoders, g2p_gru, ppocr_rec, yolox_letters
from .workloads import Workload

BUILDERS = {
    "resnet18": classifiers.resnet18,
    "resnet50": classifiers.resnet50,
    "efficientnet_lite": classifiers.efficientnet_lite,
    "yolox_letters": yolox_letters.build,
    "vit_base": classifiers.vit_base,
    "distilbert_sst2": encoders.distilbert_sst2,
    "minilm_stsb": encoders.minilm_stsb,
    "g2p_gru": g2p_gru.build,
    "ppocr_rec": ppocr_rec.build,
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.build", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="gets a folder for each workload")
    add("names", nargs="*", metavar="NAME", help=f"of {', '.join(BUILDERS)} (default: all)")
    add("--pictures", type=Path, metavar="DIR", help="1,000 of them stand for ImageNet's classes")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.names if name not in BUILDERS]:
        parser.error(f"cannot build {', '.join(unknown)}; choose from {', '.join(BUILDERS)}")
    for name in args.names or BUILDERS:
        workload, builder = Workload(args.folder / name), BUILDERS[name]
        workload.folder.mkdir(parents=True, exist_ok=True)
        try:
            sources = builder(workload, args.pictures)
        except ModuleNotFoundError as error:
            raise SystemExit(f"{name} needs {error.name}: pip install '.[workloads]'") from None
        except CalledProcessError as error:
            raise SystemExit(f"{name} needs {error.cmd[-1]}, which pip cannot download.") from None
        (workload.folder / "SOURCES.md").write_text(sources)
        print(f"Built {workload.folder}\n{sources}", flush=True)


if __name__ == "__main__":
    main()
