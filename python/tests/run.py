"""Runs test modules on every rank of a group of processes, and counts the cases.

A case passes if it passes on all ranks. With fewer GPUs than ranks, start this under tools/mps.sh.
"""

import argparse
import ctypes
import faulthandler
import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

OUTCOMES = ("passed", "skipped", "failed")  # from best to worst


class Result(unittest.TextTestResult):
    outcomes: dict[str, str] = {}  # noqa: RUF012

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self.problems_before = len(self.errors), len(self.failures)
        self.outcomes[test.id()] = "passed"

    def stopTest(self, test: unittest.TestCase) -> None:
        # At once, since a failure on one rank may leave another waiting until it is killed.
        errors, failures = self.problems_before
        for case, traceback in self.errors[errors:] + self.failures[failures:]:
            self.stream.writeln(f"\n{case}\n{traceback}")
            self.outcomes[test.id()] = "failed"
        super().stopTest(test)

    def printErrors(self) -> None:
        for case, traceback in self.errors:
            if case.id() not in self.outcomes and not isinstance(case, unittest.TestCase):
                self.stream.writeln(f"\n{case}\n{traceback}")
                self.outcomes[case.id()] = "failed"

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        super().addSkip(test, reason)
        self.outcomes[test.id()] = "skipped"


def run_rank(options: argparse.Namespace) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(options.timeout, exit=True)
    if options.simulator:
        ctypes.CDLL(options.simulator)  # its soname satisfies the package's dependency
    import ranks

    ranks.start(options.rank, options.ranks, options.folder, on_cpu=bool(options.simulator))
    suite = unittest.defaultTestLoader.loadTestsFromNames(options.modules)
    verbosity = 2 if options.rank == 0 else 0
    unittest.TextTestRunner(verbosity=verbosity, resultclass=Result).run(suite)
    (options.folder / f"{options.rank}.json").write_text(json.dumps(Result.outcomes))
    ranks.stop()


def launch(options: argparse.Namespace, folder: Path) -> Counter[str]:
    # The rank comes first: after a user's "--" it would be no option, and ranks would launch ranks.
    command = [sys.executable, "-u", sys.argv[0], "--folder", str(folder), "--rank"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if options.simulator:  # the ranks share their machine through a file that ends with this run
        machine = ctypes.CDLL(None).memfd_create(b"allsum-sim", 0)  # not every Python has it in os
        environment["ALLSUM_SIM_MACHINE"] = f"/proc/{os.getpid()}/fd/{machine}"
    processes = [
        subprocess.Popen([*command, str(rank), *sys.argv[1:]], env=environment)
        for rank in range(options.ranks)
    ]
    statuses = [process.wait() for process in processes]
    outcomes = {}
    reports = list(folder.glob("*.json"))
    if any(statuses) or len(reports) < options.ranks:
        print(f"the ranks exited with {statuses}, and {len(reports)} of them reported")
        outcomes["exit"] = "failed"
    for report in reports:
        for case, outcome in json.loads(report.read_text()).items():
            outcomes[case] = max(outcome, outcomes.get(case, "passed"), key=OUTCOMES.index)
    return Counter(outcomes.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="+", help="such as test_ops, or test_ops.Fusions")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for the whole run")
    parser.add_argument("--simulator", help="liballsum_sim.so, to run on the CPU")
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        run_rank(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        counts = launch(options, Path(folder))
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    sys.exit(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    main()
