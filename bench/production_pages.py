"""Time the dashboard's production pages, by default on a store of ten million traces with a 1% sample.

One day of traffic is simulated and recorded. The earlier days are copies of it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import goldgate
from goldgate.production.storage.aggregate import DAY, HOUR
from goldgate.production.storage.store import TraceStore
from tests.support import shop_traffic

DAY_COUNT = 30
PAGE_PATHS = (
    "/",
    "/production",
    "/production?range=6h",
    "/production?range=30d",
    "/traces",
    "/traces?among=all&show=failed",
    "/traces?q=nothing+says+this",
    "/traces?among=all&tool=never_called",
    "/traces/review",
    "/traces/coverage",
    "/traces/show?id={sampled_id}",
)
COPY_STATEMENTS = (
    """INSERT INTO traces SELECT key + :key_offset, key + :key_offset, series, id || '-' || :key_offset,
        timestamp - :time_offset, failed, refused, length, latency_ms, input_tokens, output_tokens, cost, tools,
        stored, checksum FROM traces WHERE key <= :last_key""",
    """INSERT INTO contents SELECT trace + :key_offset, series, timestamp - :time_offset, stored, review, body
        FROM contents WHERE trace <= :last_key""",
    """INSERT INTO scores SELECT trace + :key_offset, name, series, timestamp - :time_offset, value, passed, body
        FROM scores WHERE trace <= :last_key""",
    """INSERT INTO buckets SELECT step, series, start - :time_offset, traces, stored, body
        FROM buckets WHERE start >= :start""",
)


def populate_store(trace_count):
    """Store a golden set and about `trace_count` traces that span `DAY_COUNT` days."""
    end = int(time.time() // HOUR * HOUR)
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, shop_traffic.GOLDENS)))
    goldgate.golden_sets.import_file("cases.jsonl", "support")
    traffic = shop_traffic.generate_traffic(end, 24, trace_count / DAY_COUNT / 24, bad_hours=2)
    daily_count = shop_traffic.record_traffic(traffic, sample_rate=0.01).added
    shop_traffic.score_sample()
    with TraceStore() as store:
        for day in range(1, DAY_COUNT):
            parameters = {
                "key_offset": day * daily_count,
                "time_offset": day * DAY,
                "last_key": daily_count,
                "start": end - DAY,
            }
            with store.transaction() as connection:
                for statement in COPY_STATEMENTS:
                    connection.execute(statement, parameters)


def time_request(url):
    """Return the seconds that a GET of `url` takes, and whether part of the page is still loading."""
    start_time = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        is_loading = b"<progress></progress>" in response.read()
    return time.perf_counter() - start_time, is_loading


def time_page(url):
    """Return the seconds to the first response, to the complete page, and of the median response after that."""
    start_time = time.perf_counter()
    first_seconds, is_loading = time_request(url)
    while is_loading:
        time.sleep(0.5)
        _, is_loading = time_request(url)
    complete_seconds = time.perf_counter() - start_time
    median_seconds = statistics.median(time_request(url)[0] for _ in range(5))
    return first_seconds, complete_seconds, median_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=10_000_000, help="number of traces in the store")
    parser.add_argument("--folder", dest="directory", help="directory in which to keep the store for reuse")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(options.directory or temporary_directory)
        os.environ["GOLDGATE_HOME"] = str(Path("home").absolute())
        if not Path("home").exists():
            populate_store(options.traces)
        with TraceStore() as store:
            ((sampled_id, trace_count),) = store.query(
                "SELECT id, (SELECT max(key) FROM traces) FROM traces WHERE key = (SELECT min(trace) FROM contents)"
            )
        server = subprocess.Popen([sys.executable, "-m", "goldgate", "serve", "-p", "0"], stdout=subprocess.PIPE)
        try:
            base_url = server.stdout.readline().decode().split()[-1].rstrip("/")
            print(f"{trace_count:,} traces\n{'Page':40}{'First response':>14}{'Complete':>14}{'Repeated':>14}")
            for path in PAGE_PATHS:
                timings = time_page(base_url + path.format(sampled_id=sampled_id))
                print(f"{path:40}" + "".join(f"{1000 * seconds:11,.0f} ms" for seconds in timings), flush=True)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
