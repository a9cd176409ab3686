#!/usr/bin/env python3
"""Prints how many test cases of one Bazel run passed, failed and were skipped.

Bazel counts programs, and calls one that skips every case a pass. This reads each program's XML.

Usage: count_cases.py BUILD_EVENT_JSON_FILE
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_program(result: dict[str, Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
            counts.update(map(outcome, report.iter("testcase")))
    # A sanitizer can fail a program after its last case has passed, and a script after a skip.
    if result["status"] != "PASSED" and not counts["failed"]:
        counts["failed"] = 1
    return counts


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    counts: Counter[str] = Counter()
    for event in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
        if "testResult" in event:
            counts += count_program(event["testResult"])
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main()
