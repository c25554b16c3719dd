"""Time scoring, ranking, coverage and promotion on a large trace sample.

python bench/promotion.py [TRACES GOLDENS]
"""

import itertools
import json
import random
import string
import sys
import tempfile
import time
from pathlib import Path

from harness import GOLDGATE, measure_process

from goldgate.production.capture.recorder import Recorder
from goldgate.production.settings import ProductionSettings
from goldgate.production.storage.store import TraceStore
from goldgate.production.trace import Trace

CHECKS = [{"type": "not-is-refusal"}, {"type": "regex", "value": r"\w"}, {"type": "not-icontains", "value": "stupid"}]
TRACES_COMMANDS = ("list", "score", "score", "rank", "coverage", "run --limit 500", "promote t1 --expected ok")
BATCH_SIZE = 5000


def generate_texts(rng):
    """Yield texts of 8 to 40 words indefinitely.

    Half of the words follow Zipf's law over a vocabulary of 30,000, and half come from one of 2,000 topics.
    """
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(30_000)]
    zipf_weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    topics = [rng.sample(words, 12) for _ in range(2000)]
    while True:
        half_length = rng.randint(4, 20)
        general_words = rng.choices(words, cum_weights=zipf_weights, k=half_length)
        topic_words = rng.choices(rng.choice(topics), k=half_length)
        yield " ".join(general_words + topic_words)


def write_inputs(directory, trace_count, golden_count):
    """Write the suite, `golden_count` cases, and a store of `trace_count` sampled traces of which 1% are errors."""
    rng = random.Random(1)
    texts = generate_texts(rng)
    lines = (json.dumps({"id": f"g{index}", "input": next(texts), "expected": "ok"}) for index in range(golden_count))
    (directory / "cases.jsonl").write_text("\n".join(lines))
    (directory / "goldgate.yaml").write_text(json.dumps({"providers": ["echo"], "defaultTest": {"assert": CHECKS}}))
    with TraceStore(directory / "home") as store:
        for start in range(0, trace_count, BATCH_SIZE):
            Recorder(store, ProductionSettings(sample_rate=1)).record(
                Trace(
                    id=f"t{index}",
                    timestamp=time.time() - index,
                    input=next(texts),
                    output=next(texts),
                    error="boom" if rng.random() < 0.01 else None,
                )
                for index in range(start, min(trace_count, start + BATCH_SIZE))
            )


def main(trace_count=100_000, golden_count=10_000):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_inputs(directory, trace_count, golden_count)
        measure_process([GOLDGATE, "goldens", "import", "cases.jsonl", "--name", "big"], directory, clear_store=False)
        print(f"{trace_count:,} sampled traces, {golden_count:,} goldens")
        for command_line in TRACES_COMMANDS:
            command = [GOLDGATE, "traces", *command_line.split(), "--json"]
            measurement = measure_process(command, directory, clear_store=False)
            if not measurement.stdout:
                sys.exit(
                    f"`goldgate traces {command_line}` exited with code {measurement.exit_code} and no output. "
                    "The timing is invalid."
                )
            print(f"  {command_line:<28}{measurement.seconds:7.2f} s{measurement.megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
