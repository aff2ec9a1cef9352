"""`make bench`: every figure as a ratio to a baseline that is measured in the same run."""

import argparse
import tempfile
from pathlib import Path

from raywarden.platform import logs
from tests.bench import backlog, bounds, deletion, fleet, kuberay, process, scale, standalone
from tests.support.etcd import use_current_etcd

BENCHMARKS = {
    each.__name__: each
    for each in (
        kuberay.kuberay,
        kuberay.serving,
        deletion.latency,
        scale.cleanup,
        deletion.burst,
        fleet.fleet,
        standalone.standalone_latency,
        backlog.backlog,
        backlog.slow_server,
        process.full_redis,
        process.idle_update,
        process.cold_start,
        scale.serve_cache,
        bounds.crowds,
        bounds.serve_crowd,
        bounds.growth,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    logs.silence()
    use_current_etcd()
    print(
        "| Measure; its baseline | raywarden | Baseline | Ratio | Target |\n|---|---|---|---|---|"
    )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            BENCHMARKS[name](Path(folder))


if __name__ == "__main__":
    main()
