"""The entry points of the vLLM and SGLang plugins. See docs/engines.md.

An engine loads these wherever allsum is installed, so nothing more is imported until they are on.
"""

import importlib
import importlib.metadata
import os

_TESTED_VERSIONS = {"vllm": "0.36.0", "sglang": "1.0.1"}

_OFF = ("", "0", "off", "false", "no")
_ON = ("1", "on", "true", "yes")


def _install(engine: str) -> None:
    setting = os.environ.get("ALLSUM_PLUGIN", "").strip().lower()
    if setting in _OFF:
        return
    if setting not in (*_ON, "force"):
        raise ValueError(f"ALLSUM_PLUGIN is {setting!r}; expected on, off or force")
    version, tested = importlib.metadata.version(engine), _TESTED_VERSIONS[engine]
    if version.partition("+")[0] != tested and setting != "force":
        raise ValueError(
            f"it was written for version {tested}, and this is {version}; "
            "ALLSUM_PLUGIN=force tries anyway"
        )
    importlib.import_module(f"{__name__}._{engine}").install()


def _install_or_exit(engine: str) -> None:
    try:
        _install(engine)
    except Exception as error:
        # SGLang would log an Exception, and start without the plugin or with half of it.
        raise SystemExit(f"allsum's plugin for {engine} cannot start: {error}") from error


def vllm() -> None:
    _install_or_exit("vllm")


def sglang() -> None:
    _install_or_exit("sglang")
