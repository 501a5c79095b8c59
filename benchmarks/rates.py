"""Measures the kernel rates of a target's runtime on this machine, and prints them as a table.

python -m benchmarks.rates [--target NAME] [--threads N]

The output is the Python that quantizer/targets/rates.py holds. Run it on an idle machine.
"""

import argparse
from dataclasses import asdict
from statistics import median

from quantizer import QuantizerConfig
from quantizer.core.choices import Target
from quantizer.evaluation.kernel_rates import measure_rates
from quantizer.runtime.cpu import find_cpu

RUNS = 9


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", type=Target, default=Target.CPU, choices=list(Target))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args(argv)
    config = QuantizerConfig(target=arguments.target, threads=arguments.threads)
    runs = [asdict(measure_rates(config)) for _ in range(RUNS)]
    print(f"# {find_cpu()}\nRates(")
    for name in runs[0]:
        print(f"    {name}={median(run[name] for run in runs):.3g},")
    print(")")


if __name__ == "__main__":
    main()
