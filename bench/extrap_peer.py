"""Extra-P's side of bench/regions.py. It runs under the Python of Extra-P's own environment.

    python extrap_peer.py FILE OPTION < points.json

OPTION is default, negative (exponents) or strong (which models the time summed over the first parameter's
processes). It prints the CPU seconds of reading and modelling, and each region's predictions at the points.
"""

import json
import sys
import time
import warnings

from extrap.fileio.file_reader.text_file_reader import TextFileReader
from extrap.modelers.model_generator import ModelGenerator


def main(file: str, option: str) -> None:
    warnings.simplefilter("ignore")
    points = json.load(sys.stdin)
    start = time.process_time()
    experiment = TextFileReader().read_experiment(file)
    generator = ModelGenerator(experiment, use_median=True)
    if option == "negative":
        single = getattr(generator.modeler, "single_parameter_modeler", generator.modeler)
        single.allow_negative_exponents = True
    generator.model_all()
    seconds = time.process_time() - start
    predictions = {
        callpath.name: [
            float(model.hypothesis.function.evaluate(each if each[1:] else each[0])) for each in points
        ]
        for (callpath, _), model in generator.models.items()
    }
    json.dump({"cpu_seconds": seconds, "predictions": predictions}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
